//! NetBox's own tables. They list all its devices or cables, so a row that is of no use is noted, and is no mistake.

use std::collections::{HashMap, HashSet};

use ledger::model::port_names;

use super::{Columns, Row, Shape};
use crate::import::inventory::{Inventory, slug};
use crate::import::reach::{BY_SNMP, SNMP_PORT, address, profile_of};
use crate::import::roles::{OTHER_ROLE, Roles};

pub const DEVICES: Columns = &[
    ("name", &[]),
    ("status", &[]),
    ("site", &[]),
    ("role", &[]),
    ("manufacturer", &[]),
    ("platform", &[]),
    ("address", &["ipaddress"]),
    ("ipv4_address", &[]),
    ("ipv6_address", &[]),
    ("oob_ip", &[]),
];
const ADDRESSES: [&str; 4] = ["address", "ipv4_address", "ipv6_address", "oob_ip"];
/// As they are exported, and as they are written for its bulk import.
pub const CABLES: Columns = &[
    ("a", &["devicea", "sideadevice"]),
    ("b", &["deviceb", "sidebdevice"]),
    ("a_port", &["terminationa", "sideaname"]),
    ("b_port", &["terminationb", "sidebname"]),
    ("a_site", &["sitea", "sideasite"]),
    ("b_site", &["siteb", "sidebsite"]),
    ("a_type", &["sideatype"]),
    ("b_type", &["sidebtype"]),
    ("status", &[]),
];
/// Of its interface connections, or its interfaces. A connection is `DEVICE > INTERFACE`, at the far end of any panels.
pub const CONNECTIONS: Columns = &[
    ("a", &["device"]),
    ("a_port", &["interface", "name"]),
    ("connection", &[]),
    ("reachable", &[]),
    ("a_site", &["devicesite"]),
    ("management_only", &[]),
];
/// How ports start that are likely no interfaces.
const PASSIVE: [&str; 7] = ["front", "rear", "port", "ps", "power", "outlet", "inlet"];
/// The same for those that are for management, by their keys. Only the export of interfaces says which they are.
const MANAGING: [&str; 7] = ["management", "mgmteth", "fxp", "vme", "oob", "con", "aux"];

/// The columns that an export needs and lacks, as NetBox's usual view does.
pub fn missing(shape: Shape, known: &[Option<&str>]) -> Option<String> {
    let has = |wanted: &[&str]| known.iter().flatten().any(|own| wanted.contains(own));
    let lack = match shape {
        Shape::Devices if !has(&["platform"]) => "the column Platform, which gives each switch's port",
        Shape::Devices if !has(&ADDRESSES) => "the column IP Address",
        Shape::Cables if !has(&["a"]) || !has(&["b"]) => "the columns Device A and Device B",
        _ => return None,
    };
    Some(format!("this export lacks {lack}; in NetBox, choose Export and then All Data"))
}

pub fn add_device(row: &Row, roles: &Roles, inventory: &mut Inventory) -> Result<(), String> {
    let role = row.get("role").ok_or("it has no role")?;
    let name = slug(row.get("name").unwrap_or_default());
    let why = match (row.out_of_service(), ADDRESSES.iter().find_map(|column| row.get(column))) {
        _ if !roles.have(role) => {
            inventory.note(role, OTHER_ROLE);
            return Ok(());
        }
        (Some(why), _) => why,
        _ if name.is_empty() => "it has no name".into(),
        (_, None) => "it has no primary IP".into(),
        (_, Some(ip)) => {
            let profile = row.get("platform").and_then(profile_of);
            let (protocol, port) = profile.map_or(("snmp", SNMP_PORT), |profile| ("gnmi", profile.port));
            match inventory.add_switch(&name, row.get("site"), vec![(protocol, address(ip, Some(port))?)]) {
                Ok(()) if profile.is_none() => {
                    inventory.note(&name, BY_SNMP);
                    return Ok(());
                }
                Ok(()) => return Ok(()),
                Err(why) => why,
            }
        }
    };
    inventory.note(format!("{name} on line {}", row.line).trim_start(), &format!("left out, since {why}"));
    Ok(())
}

/// A device and its port.
type End<'a> = (&'a str, &'a str);

/// What can only be seen from all the rows.
#[derive(Default)]
pub struct Cabling<'a> {
    /// Devices in different sites may share a name.
    sites: HashMap<&'a str, HashSet<String>>,
    broken_out: HashSet<End<'a>>,
    managing: HashSet<End<'a>>,
}

/// A comma within a label's brackets parts nothing.
fn is_several(ports: &str) -> bool {
    let is_outside = |before: &str| before.matches('(').count() <= before.matches(')').count();
    ports.match_indices(',').any(|(at, _)| is_outside(&ports[..at]))
}

/// NetBox writes a port's label, and a device's asset tag, in brackets after its name.
fn bare(text: &str) -> &str {
    text.split_once(" (").filter(|_| text.ends_with(')') && !is_several(text)).map_or(text, |(name, _)| name)
}

fn ends_as_written<'a>(row: &Row<'a>) -> Option<[End<'a>; 2]> {
    let connected = row.get("connection").and_then(|text| text.split_once(" > "));
    Some([row.get("a").zip(row.get("a_port"))?, connected.or(row.get("b").zip(row.get("b_port")))?])
}

fn bare_end<'a>((device, port): End<'a>) -> End<'a> {
    (bare(device), bare(port))
}

/// The brackets may also be a part of the name.
fn device_name(written: &str, inventory: &mut Inventory) -> String {
    if bare(written) == written || inventory.switch(&slug(written)).is_some() {
        return slug(written);
    }
    inventory.note(written, "what is in brackets is taken for its asset tag");
    slug(bare(written))
}

fn is_for_management(port: &str) -> bool {
    let key = port_names::key(port);
    MANAGING.iter().any(|start| key.starts_with(start))
}

impl<'a> Cabling<'a> {
    pub fn of(rows: &[Row<'a>]) -> Self {
        let mut cabling = Self::default();
        for row in rows {
            for (device, site) in
                [("a", "a_site"), ("b", "b_site")].iter().filter_map(|own| row.get(own.0).zip(row.get(own.1)))
            {
                cabling.sites.entry(bare(device)).or_default().insert(slug(site).to_lowercase());
            }
            let Some([near, far]) = ends_as_written(row).map(|ends| ends.map(bare_end)) else { continue };
            cabling.broken_out.extend(is_several(far.1).then_some(near));
            let is_managing = row.get("management_only").is_some_and(|own| own.eq_ignore_ascii_case("true"));
            cabling.managing.extend(is_managing.then_some(near));
        }
        cabling
    }

    fn link(&self, row: &Row<'a>, inventory: &mut Inventory) -> Result<(), String> {
        row.out_of_service().map_or(Ok(()), Err)?;
        let written = ends_as_written(row).ok_or("it does not end at two devices; `import netbox` follows circuits")?;
        let ends = written.map(bare_end);
        let devices = written.map(|(device, _)| device_name(device, inventory));
        let types = ["a_type", "b_type"].map(|column| row.get(column));
        let are_interfaces = row.get("connection").is_some() || types.iter().all(Option::is_some);
        let looks_passive = |(_, port): &End| {
            port.parse::<u32>().is_ok() || PASSIVE.iter().any(|start| port.to_lowercase().starts_with(start))
        };
        let why = if types.iter().flatten().any(|own| !own.eq_ignore_ascii_case("dcim.interface")) {
            "it does not join two interfaces; `import netbox` follows patch panels"
        } else if row.get("reachable").is_some_and(|own| own.eq_ignore_ascii_case("false")) {
            "a cable on its path is not connected"
        } else if ends.iter().any(|end| is_several(end.1) || self.broken_out.contains(end)) {
            "its cable breaks out to several ports"
        } else if ends.iter().any(|end| self.managing.contains(end) || is_for_management(end.1)) {
            "its cable is for management"
        } else if ends.iter().any(|(device, _)| self.sites.get(device).is_some_and(|sites| sites.len() > 1)) {
            "devices in several sites have its device's name"
        } else if inventory.knows_switches() && devices.iter().any(|device| inventory.switch(device).is_none()) {
            "it does not join two of the configuration's switches; `import netbox` follows panels and stacks"
        } else if !inventory.knows_switches() && !are_interfaces && ends.iter().any(looks_passive) {
            "it may end at a patch panel or a power supply; pass --config, which names the switches"
        } else {
            return inventory.add_link([0, 1].map(|side| (devices[side].as_str(), Some(ends[side].1))), Vec::new());
        };
        Err(why.into())
    }

    pub fn add(&self, row: &Row<'a>, inventory: &mut Inventory) {
        let named = |device, port| Some(format!("{}:{}", row.get(device)?, row.get(port)?));
        let about = named("a", "a_port").or_else(|| named("b", "b_port")).unwrap_or(format!("line {}", row.line));
        if let Err(why) = self.link(row, inventory) {
            inventory.note(&about, &format!("left out, since {why}"));
        } else if row.get("connection").is_some() {
            inventory.note(
                "connections",
                "they name no circuits, so each link has its port's speed; `import netbox` has them",
            );
        }
    }
}
