//! gnmic's configuration, or a file of its targets alone.

use anyhow::Result;
use serde_json::{Map, Value};
use terminal::BadInput;

use super::inventory::{Inventory, address, slug};
use crate::config::sources::Source;

const USUAL_PORT: u16 = 57_400;

fn target(key: &str, own: &Value, top: &Value, inventory: &mut Inventory) -> Result<(), String> {
    let setting = |name: &str| {
        [own, top].into_iter().map(|level| &level[name]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
    };
    let port = setting("port")
        .as_u64()
        .or(setting("port").as_str().and_then(|text| text.parse().ok()))
        .and_then(|port| port.try_into().ok());
    let host = own["address"].as_str().and_then(|list| list.split(',').next()).unwrap_or(key).trim();
    let without_port = key
        .rsplit_once(':')
        .filter(|(host, port)| port.parse::<u16>().is_ok() && (!host.contains(':') || host.ends_with(']')));
    let name = slug(own["name"].as_str().or(without_port.map(|(host, _)| host)).unwrap_or(key));
    let mut keys = vec![("gnmi", address(host, port.or(Some(USUAL_PORT)))?)];
    if *setting("insecure") == true {
        keys.push(("tls", "off".into()));
    } else {
        let files = [
            ("ca_file", "tls-ca"),
            ("cert_file", "tls-cert"),
            ("key_file", "tls-key"),
            ("tls_name", "tls-server-name"),
        ];
        keys.extend(files.into_iter().filter_map(|(ours, theirs)| {
            Some((ours, setting(theirs).as_str().filter(|text| !text.is_empty())?.into()))
        }));
        if *setting("skip-verify") == true {
            inventory.note(&name, "skip-verify has no counterpart; `reconcile doctor` prints a fingerprint to pin");
        }
    }
    if let Some(username) = setting("username").as_str() {
        keys.push(("username", username.into()));
        inventory.note(&name, "passwords are not copied; name a password_file under [switch_defaults]");
    }
    let tagged = own["tags"].as_array().into_iter().flatten().find_map(|tag| tag.as_str()?.strip_prefix("site="));
    inventory.add_switch(&name, own["event-tags"]["site"].as_str().or(tagged), keys)
}

pub fn read(source: &Source, inventory: &mut Inventory) -> Result<()> {
    let (document, path) = (super::yaml(source)?, source.path.display());
    let listed = |list: &Value| {
        list.as_array()
            .into_iter()
            .flatten()
            .chain([list])
            .filter_map(Value::as_str)
            .flat_map(|text| text.split(','))
            .map(|key| (key.trim().into(), Value::Null))
            .collect()
    };
    let is_only_targets = |all: &&Map<String, Value>| {
        !["subscriptions", "outputs", "topology", "targets"].iter().any(|key| all.contains_key(*key))
            && all.values().all(|own| own.is_object() || own.is_null())
    };
    let targets: Map<String, Value> = document["targets"]
        .as_object()
        .or(document.as_object().filter(is_only_targets))
        .cloned()
        .unwrap_or_else(|| listed(&document["address"]));
    if targets.is_empty() {
        return Err(BadInput(format!("{path} has no targets")).into());
    }
    for (key, own) in &targets {
        target(key, own, &document, inventory)
            .map_err(|cause| BadInput(format!("{path}: the target {key}: {cause}")))?;
    }
    Ok(())
}
