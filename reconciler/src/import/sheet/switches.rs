//! A row that is a switch.

use switch_clients::gnmi::Fingerprint;
use switch_clients::profile::Profile;

use super::{Columns, Row};
use crate::import::inventory::Inventory;
use crate::import::reach::{SNMP_PORT, address, profile_of};

pub const COLUMNS: Columns = &[
    ("name", &["switch", "switchname", "hostname", "device", "devicename"]),
    ("site", &["sitename"]),
    ("gnmi", &["gnmiaddress"]),
    ("snmp", &["snmpaddress"]),
    ("address", &["ip", "ipaddress", "host", "managementip", "mgmtip", "primaryip"]),
    ("port", &[]),
    ("protocol", &[]),
    ("profile", &[]),
    ("platform", &["os"]),
    ("tls", &[]),
    ("fingerprint", &[]),
    ("username", &["user"]),
    ("password_file", &[]),
    ("ca_file", &[]),
    ("community_file", &[]),
    ("status", &[]),
];

pub fn add(row: &Row, inventory: &mut Inventory) -> Result<(), String> {
    let cell = |key: &str| row.get(key);
    let name = cell("name").ok_or("it has no name")?;
    if let Some(why) = row.out_of_service() {
        inventory.note(name, &format!("left out, since {why}"));
        return Ok(());
    }
    let profile = cell("profile").map(Profile::named).transpose()?;
    let protocol = match (cell("gnmi"), cell("snmp"), cell("protocol").map(str::to_lowercase).as_deref()) {
        (Some(_), Some(_), _) => return Err(format!("{name} has both gnmi and snmp; keep one")),
        (None, Some(_), _) | (None, None, Some("snmp")) => "snmp",
        (.., None | Some("gnmi")) | (Some(_), ..) => "gnmi",
        (.., Some(other)) => return Err(format!("the protocol \"{other}\" is neither gnmi nor snmp")),
    };
    let port = cell("port")
        .map(|text| text.trim_end_matches(".0").parse().map_err(|_| format!("\"{text}\" is not a port's number")));
    let usual = if protocol == "snmp" {
        Some(SNMP_PORT)
    } else {
        profile.or(cell("platform").and_then(profile_of)).map(|own| own.port)
    };
    let host = cell(protocol).or(cell("address")).ok_or_else(|| format!("{name} has no address"))?;
    let port = port.transpose()?.or(usual);
    let unknown = |why: String| match cell("platform").filter(|_| port.is_none() && address(host, Some(1)).is_ok()) {
        Some(platform) => {
            format!("the platform \"{platform}\" has no profile; give {name} a port, or the protocol snmp")
        }
        None => why,
    };
    let mut keys = vec![(protocol, address(host, port).map_err(unknown)?)];
    keys.extend(profile.map(|profile| ("profile", profile.name.clone())));
    keys.extend(cell("fingerprint").map(Fingerprint::parse).transpose()?.map(|own| ("fingerprint", own.to_string())));
    match cell("tls").map(str::to_lowercase).as_deref() {
        Some("off" | "no" | "false") => keys.push(("tls", "off".into())),
        Some("verify" | "on" | "yes" | "true") => keys.push(("tls", "verify".into())),
        Some(other) => return Err(format!("tls: \"{other}\" is neither verify nor off")),
        None => {}
    }
    keys.extend(row.copied(&["username", "password_file", "ca_file", "community_file"]));
    inventory.add_switch(name, cell("site"), keys)
}
