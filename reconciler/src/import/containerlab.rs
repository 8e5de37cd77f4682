//! A containerlab topology. Its nodes' ports are renamed to what each kind calls them inside.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;
use switch_clients::profile::Profile;
use terminal::BadInput;

use super::inventory::{Inventory, address};
use crate::config::sources::Source;

/// A part of a kind's name, its profile, and what it calls the container's `eth1`, `eth2` and so on: the first number, the
/// step between two, and the text before them.
const KINDS: [(&str, &str, u32, u32, &str); 14] = [
    ("srl", "srlinux", 1, 1, "ethernet-1/"),
    ("ceos", "eos", 1, 1, "Ethernet"),
    ("veos", "eos", 1, 1, "Ethernet1/"),
    ("evolved", "junos", 0, 1, "et-0/0/"),
    ("vqfx", "junos", 0, 1, "xe-0/0/"),
    ("vjunos", "junos", 0, 1, "ge-0/0/"),
    ("vmx", "junos", 0, 1, "ge-0/0/"),
    ("vsrx", "junos", 0, 1, "ge-0/0/"),
    ("xr", "iosxr", 0, 1, "GigabitEthernet0/0/0/"),
    ("n9kv", "nxos", 1, 1, "Ethernet1/"),
    ("sros", "sros", 1, 1, "1/1/"),
    ("sonic", "sonic", 0, 4, "Ethernet"),
    ("cvx", "cumulus", 1, 1, "swp"),
    ("cumulus", "cumulus", 1, 1, "swp"),
];

fn port(kind: &str, name: &str) -> String {
    let Some(&(_, profile, first, step, start)) = KINDS.iter().find(|(part, ..)| kind.contains(part)) else {
        return name.into();
    };
    let number = name.strip_prefix("eth").and_then(|digits| digits.parse::<u16>().ok()?.checked_sub(1));
    match (profile, number) {
        (_, Some(number)) => format!("{start}{}", first + u32::from(number) * step),
        ("srlinux", _) if !name.starts_with("eth") => {
            format!("ethernet-{}", name.trim_start_matches('e').replace('-', "/"))
        }
        ("eos", _) if name.contains('_') => {
            format!("Ethernet{}", name.trim_start_matches(char::is_alphabetic).replace('_', "/"))
        }
        ("iosxr", _) => name.replace('-', "/"),
        _ => name.into(),
    }
}

fn end(value: &Value) -> Option<(&str, &str)> {
    value.as_str().and_then(|text| text.split_once(':')).or(value["node"].as_str().zip(value["interface"].as_str()))
}

pub fn read(source: &Source, inventory: &mut Inventory) -> Result<()> {
    let document = super::yaml(source)?;
    let wrong = |cause: String| BadInput(format!("{}: {cause}", source.path.display()));
    let (topology, lab) = (
        &document["topology"],
        document["name"].as_str().ok_or_else(|| wrong("it has no name, so it is no containerlab topology".into()))?,
    );
    let nodes = topology["nodes"].as_object().ok_or_else(|| wrong("it has no topology.nodes".into()))?;
    let prefix = match document["prefix"].as_str().unwrap_or("clab") {
        "" => String::new(),
        "__lab-name" => format!("{lab}-"),
        prefix => format!("{prefix}-{lab}-"),
    };
    inventory.default_site.get_or_insert_with(|| lab.into());
    let mut kinds = BTreeMap::new();
    for (name, own) in nodes {
        let levels = [own, &topology["groups"][own["group"].as_str().unwrap_or_default()], &topology["defaults"]];
        let kind = levels.iter().find_map(|level| level["kind"].as_str()).unwrap_or_default();
        let Some(profile) = KINDS
            .iter()
            .find(|(part, ..)| kind.contains(part))
            .and_then(|(_, profile, ..)| Profile::named(profile).ok())
        else {
            match kind {
                "linux" => _ = kinds.insert(name.as_str(), kind),
                _ => inventory.note(name, "left out with its links, since its kind is no switch that is known"),
            }
            continue;
        };
        let host =
            own["mgmt-ipv4"].as_str().or(own["mgmt-ipv6"].as_str()).map_or(format!("{prefix}{name}"), String::from);
        let mut keys = vec![(
            "gnmi",
            address(&host, Some(profile.port)).map_err(|cause| wrong(format!("the node {name}: {cause}")))?,
        )];
        keys.extend(kind.contains("ceos").then(|| ("tls", "off".into())));
        inventory
            .add_switch(name, levels.iter().find_map(|level| level["labels"]["site"].as_str()), keys)
            .map_err(wrong)?;
        kinds.insert(name, kind);
    }
    for (link, number) in topology["links"].as_array().into_iter().flatten().zip(1..) {
        let known = |side: usize| {
            end(&link["endpoints"][side]).and_then(|(node, name)| Some((node, port(kinds.get(node)?, name))))
        };
        match known(0).zip(known(1)).filter(|(a, b)| inventory.switch(a.0).or(inventory.switch(b.0)).is_some()) {
            Some((a, b)) => inventory
                .add_link([(a.0, Some(&a.1)), (b.0, Some(&b.1))], Vec::new())
                .map_err(|cause| wrong(format!("link {number}: {cause}")))?,
            None => inventory
                .note(&format!("link {number}"), "left out, since it does not join a switch to another or to a host"),
        }
    }
    Ok(())
}
