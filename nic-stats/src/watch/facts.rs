//! What a host is, from its own files. No service is asked.

use std::path::Path;

use ledger::model::host_health::Facts;

use super::Watched;
use super::files::Root;

/// The value of `KEY=value` or `KEY="value"`.
fn setting(text: &str, key: &str) -> Option<String> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim().trim_matches('"').to_owned()))
}

/// From what cloud-init wrote down at boot.
fn from_cloud_init(file: impl Fn(&str) -> Option<String>) -> (Option<String>, Option<String>) {
    let data: serde_json::Value =
        file("run/cloud-init/instance-data.json").and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let text = |pointer| data.pointer(pointer)?.as_str().map(String::from);
    (text("/ds/meta-data/ami-id"), text("/v1/availability_zone"))
}

pub fn read(root: &Path, interfaces: &[Watched]) -> Facts {
    let root = Root::new(root.into());
    from_files(|path| root.read(path), interfaces)
}

/// `file` gives the text at a path from the host's root.
pub fn from_files(file: impl Fn(&str) -> Option<String>, interfaces: &[Watched]) -> Facts {
    let line = |path| file(path).map(|text| text.trim().to_owned());
    let release = file("etc/os-release").or_else(|| file("usr/lib/os-release")).unwrap_or_default();
    let kernel = line("proc/sys/kernel/osrelease");
    let built = setting(&release, "IMAGE_ID")
        .map(|id| [Some(id), setting(&release, "IMAGE_VERSION")].into_iter().flatten().collect::<Vec<_>>().join("-"));
    let (machine_image, zone) = from_cloud_init(&file);
    // A driver of the kernel's own tree has the kernel's version.
    let mut drivers: Vec<String> = interfaces
        .iter()
        .map(|Watched { driver, .. }| match &driver.version {
            own if own.is_empty() || kernel.as_ref().is_some_and(|kernel| kernel.starts_with(own)) => {
                driver.name.clone()
            }
            own => format!("{} {own}", driver.name),
        })
        .collect();
    drivers.sort();
    drivers.dedup();
    let cores = super::cores::parse_stat(&file("proc/stat").unwrap_or_default()).len();
    let facts = [
        ("image", built.or(machine_image).or_else(|| setting(&release, "PRETTY_NAME"))),
        ("kernel", kernel),
        ("driver", Some(drivers.join(", "))),
        ("zone", zone),
        ("instance_type", line("sys/class/dmi/id/product_name")),
        ("instance", line("sys/class/dmi/id/board_asset_tag").filter(|tag| tag.starts_with("i-"))),
        ("cores", (cores > 0).then(|| cores.to_string())),
    ];
    facts
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value.filter(|value| !value.is_empty())?)))
        .collect()
}
