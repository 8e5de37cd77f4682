//! gnmic's configuration, or a file of its targets alone.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value};
use terminal::BadInput;

use super::document::{beside, items, parse, scalar, truth};
use super::inventory::{Inventory, Keys, slug};
use super::reach::address;
use super::variables::{Environment, expand, settled};
use crate::config::sources::{Source, read_text};

const USUAL_PORT: u16 = 57_400;
/// Keys that only a whole configuration has.
const SECTIONS: [&str; 9] = [
    "subscriptions",
    "outputs",
    "inputs",
    "processors",
    "topology",
    "targets",
    "loader",
    "tunnel-server",
    "api-server",
];
const FILES: [(&str, &str); 3] = [("ca_file", "tls-ca"), ("cert_file", "tls-cert"), ("key_file", "tls-key")];

type Targets = Map<String, Value>;

struct Gnmic<'a> {
    source: &'a Source,
    top: Value,
    environment: Environment<'a>,
}

fn without_port(name: &str) -> &str {
    let parts = name.rsplit_once(':');
    let parts =
        parts.filter(|(host, port)| port.parse::<u16>().is_ok() && (!host.contains(':') || host.ends_with(']')));
    parts.map_or(name, |(host, _)| host)
}

impl Gnmic<'_> {
    fn text(&self, value: &Value) -> Result<Option<String>, String> {
        let text = scalar(value).map(|text| settled(expand(&text, self.environment))).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    /// A target's own, or else the file's.
    fn setting(&self, own: &Value, key: &str) -> Result<Option<String>, String> {
        self.text(if own[key].is_null() { &self.top[key] } else { &own[key] }).map_err(|why| format!("{key}: {why}"))
    }

    fn is_set(&self, own: &Value, key: &str) -> Result<bool, String> {
        self.setting(own, key)?.map_or(Ok(false), |text| truth(&text).map_err(|why| format!("{key}: {why}")))
    }

    /// gnmic looks from where it is started, which is this folder if the file is not beside its configuration.
    fn path(&self, name: &str) -> PathBuf {
        let near = beside(self.source, name);
        Path::new(name).canonicalize().ok().filter(|_| !near.exists()).unwrap_or(near)
    }

    /// Addresses in a list, or apart by commas or spaces.
    fn listed(&self, list: &Value) -> Result<Targets, String> {
        let texts: Vec<Option<String>> =
            items(list).chain([list]).map(|one| self.text(one)).collect::<Result<_, _>>()?;
        let addresses = texts.iter().flatten().flat_map(|text| text.split([',', ' '])).filter(|one| !one.is_empty());
        Ok(addresses.map(|address| (address.into(), Value::Null)).collect())
    }

    fn written(&self, inventory: &mut Inventory) -> Result<Targets, String> {
        let is_only_targets = |all: &&Targets| {
            !SECTIONS.iter().any(|key| all.contains_key(*key))
                && all.values().all(|own| own.is_object() || own.is_null())
        };
        let targets = match self.top["targets"].as_object().or(self.top.as_object().filter(is_only_targets)) {
            Some(targets) => targets.clone(),
            None => self.listed(&self.top["targets"]).map_err(|why| format!("targets: {why}"))?,
        };
        let addresses = self.listed(&self.top["address"]).map_err(|why| format!("address: {why}"))?;
        if addresses.is_empty() {
            return Ok(targets);
        }
        targets
            .keys()
            .for_each(|key| inventory.note(key, "left out, since gnmic takes `address` in place of `targets`"));
        Ok(addresses)
    }

    /// The file that its loader reads. Any other loader is noted.
    fn loaders_file(&self, inventory: &mut Inventory) -> Result<Option<PathBuf>, String> {
        let loader = &self.top["loader"];
        let named = self.text(&self.top["targets-file"])?;
        let kind = if named.is_some() { Some("file".into()) } else { self.text(&loader["type"])? };
        let why = match (kind.as_deref(), named.map_or_else(|| self.text(&loader["path"]), |path| Ok(Some(path)))?) {
            (None, _) if loader.is_null() => return Ok(None),
            (None, _) => "it has no type".into(),
            (Some("file"), None) => "it has no path".into(),
            (Some("file"), Some(path)) if path.contains("://") || path == "-" => {
                "its file is not on this machine".into()
            }
            (Some("file"), _) if self.text(&loader["template"]) != Ok(None) => "its file needs a template".into(),
            (Some("file"), Some(path)) => return Ok(Some(self.path(&path))),
            (Some(other), _) => format!("it asks {other} for them"),
        };
        let fix = "save gnmic's /api/v1/config/targets to a file, and import that";
        inventory.note("the loader", &format!("its targets are left out, since {why}; {fix}"));
        Ok(None)
    }

    fn tls(&self, name: &str, own: &Value, inventory: &mut Inventory) -> Result<Keys, String> {
        if self.is_set(own, "insecure")? {
            return Ok(vec![("tls", "off".into())]);
        }
        let mut keys = Keys::from_iter(inventory.has_default("tls").then(|| ("tls", "verify".into())));
        for (ours, theirs) in FILES {
            match self.setting(own, theirs)? {
                Some(url) if url.contains("://") => {
                    inventory.note(name, &format!("its {theirs} is not on this machine; fetch it, and set {ours}"))
                }
                path => keys.extend(path.map(|path| (ours, self.path(&path).display().to_string()))),
            }
        }
        keys.extend(self.setting(own, "tls-server-name")?.map(|name| ("tls_name", name)));
        if self.is_set(own, "skip-verify")? {
            inventory.note(name, "skip-verify has no counterpart; `reconcile doctor` prints a fingerprint to pin");
        }
        Ok(keys)
    }

    fn name(&self, key: &str, own: &Value) -> Result<String, String> {
        self.text(&own["name"])?.map_or_else(|| settled(expand(key, self.environment)), Ok)
    }

    fn add(&self, name: &str, key: &str, own: &Value, inventory: &mut Inventory) -> Result<(), String> {
        if !own.is_object() && !own.is_null() {
            return Err("it must have keys under it, such as address, or nothing".into());
        }
        let hosts = self.text(&own["address"])?.map_or_else(|| settled(expand(key, self.environment)), Ok)?;
        if hosts.starts_with("unix://") || !own["tunnel-target-type"].is_null() {
            inventory.note(name, "left out, since it is reached by a Unix socket or a tunnel, and has no address");
            return Ok(());
        }
        let (host, others) = hosts.split_once(',').unwrap_or((&hosts, ""));
        if !others.is_empty() {
            inventory.note(name, "only the first of its addresses is taken");
        }
        let port = |text: String| text.parse().map_err(|_| format!("port: \"{text}\" is not a port's number"));
        let port = self.setting(own, "port")?.map_or(Ok(USUAL_PORT), port)?;
        let mut keys = vec![("gnmi", address(host.trim(), Some(port))?)];
        keys.extend(self.tls(name, own, inventory)?);
        match self.setting(own, "username") {
            Ok(Some(username)) => {
                keys.push(("username", username));
                inventory.note(name, "passwords are not copied; name a password_file under [switch_defaults]");
            }
            Ok(None) => {}
            Err(why) => inventory.note(name, &format!("taken without its {why}")),
        }
        for key in ["token", "proxy", "metadata"] {
            if [own, &self.top].iter().any(|level| !level[key].is_null() && level[key] != "") {
                inventory.note(name, &format!("taken without its {key}, which has no counterpart"));
            }
        }
        let tagged = items(&own["tags"]).find_map(|tag| tag.as_str()?.strip_prefix("site="));
        let site =
            self.text(&own["event-tags"]["site"])?.map_or_else(|| self.text(&tagged.into()), |site| Ok(Some(site)))?;
        inventory.add_switch(name, site.as_deref(), keys)
    }
}

pub fn read(source: &Source, environment: Environment, inventory: &mut Inventory) -> Result<()> {
    let gnmic = Gnmic { source, top: parse(source)?, environment };
    let wrong = |cause: String| BadInput(format!("{}: {cause}", source.path.display()));
    let mut targets: Vec<(String, Value)> = gnmic.written(inventory).map_err(wrong)?.into_iter().collect();
    if let Some(path) = gnmic.loaders_file(inventory).map_err(|why| wrong(format!("its loader: {why}")))? {
        let text = read_text(&path).map_err(|why| wrong(format!("its loader: {why}")))?;
        match parse(&Source { path: path.clone(), text })? {
            Value::Object(loaded) if !loaded.is_empty() => targets.extend(loaded),
            _ => inventory.note(&path.display().to_string(), "the loader's file has no targets, each as a key"),
        }
    }
    if !gnmic.top["tunnel-server"].is_null() {
        inventory
            .note("the tunnel server", "the switches that dial it are left out, since the file does not name them");
    }
    if targets.is_empty() {
        inventory.note(&source.path.display().to_string(), "it has nothing under `targets` or `address`");
    }
    let of_target = |key: &str, cause: String| wrong(format!("the target {key}: {cause}"));
    let names = targets.iter().map(|(key, own)| gnmic.name(key, own).map_err(|why| of_target(key, why)));
    let names: Vec<String> = names.collect::<Result<_, _>>()?;
    let mut firsts = HashMap::new();
    // Switches behind one address differ only in their ports.
    let shared: Vec<&str> = names
        .iter()
        .filter(|&name| *firsts.entry(without_port(name)).or_insert(name) != name)
        .map(|name| without_port(name))
        .collect();
    for ((key, own), name) in targets.iter().zip(&names) {
        let name = slug(Some(without_port(name)).filter(|host| !shared.contains(host)).unwrap_or(name));
        gnmic.add(&name, key, own, inventory).map_err(|why| of_target(key, why))?;
    }
    Ok(())
}
