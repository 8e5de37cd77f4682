//! The devices that are switches, alone or in a stack.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::api::{Netbox, id, word};
use crate::import::inventory::{Inventory, slug};
use crate::import::reach::{BY_SNMP, SNMP_PORT, address, profile_of};
use crate::import::roles::{OTHER_ROLE, Roles};

const FIELDS: [&str; 9] =
    ["name", "status", "role", "device_role", "site", "platform", "primary_ip", "oob_ip", "virtual_chassis"];

pub struct Switch {
    pub name: String,
    pub site: String,
}

/// By NetBox's ids, since names need not be unique there.
#[derive(Default)]
pub struct Devices {
    /// Each member of a stack has the stack's name.
    pub switches: BTreeMap<u64, Switch>,
    pub stacked: HashSet<u64>,
    /// Switches that were not taken, and are no hosts either.
    pub left_out: HashSet<u64>,
}

fn role(device: &Value) -> &str {
    device["role"]["slug"].as_str().unwrap_or(word(&device["device_role"]["slug"]))
}

/// A stack's member may have no name.
fn name(device: &Value) -> Option<&str> {
    device["name"].as_str().or(device["virtual_chassis"]["name"].as_str())
}

fn label(device: &Value) -> String {
    device["name"].as_str().map_or(format!("device {}", id(device)), String::from)
}

fn ip(device: &Value) -> Option<&str> {
    ["primary_ip", "oob_ip"].iter().find_map(|key| device[key]["address"].as_str())
}

fn is_active(device: &Value) -> bool {
    device["status"]["value"] == "active"
}

/// The member that answers for each virtual chassis: its master, or else the first with an address.
fn heads(all: &[Value]) -> BTreeMap<u64, &Value> {
    let mut members: Vec<&Value> = all.iter().filter(|device| device["virtual_chassis"].is_object()).collect();
    members.retain(|device| is_active(device) && ip(device).is_some());
    members.sort_by_key(|&device| {
        (device["primary_ip"].is_null(), id(&device["virtual_chassis"]["master"]) != id(device))
    });
    members.into_iter().rev().map(|device| (id(&device["virtual_chassis"]), device)).collect()
}

fn add(device: &Value, inventory: &mut Inventory) -> Result<Switch, String> {
    let name = slug(name(device).ok_or("it has no name")?);
    let site = word(&device["site"]["slug"]);
    if !is_active(device) {
        return Err(format!("its status is {}", word(&device["status"]["value"])));
    }
    let ip = ip(device).ok_or("it has no primary IP")?;
    let profile = ["slug", "name"].iter().find_map(|key| profile_of(word(&device["platform"][key])));
    let (protocol, port) = profile.map_or(("snmp", SNMP_PORT), |profile| ("gnmi", profile.port));
    inventory.add_switch(&name, Some(site), vec![(protocol, address(ip, Some(port))?)])?;
    if profile.is_none() {
        inventory.note(&name, BY_SNMP);
    }
    Ok(Switch { name, site: site.into() })
}

pub async fn read(netbox: &Netbox, roles: &Roles, inventory: &mut Inventory) -> Result<Devices> {
    let all = netbox.list("dcim/devices", &FIELDS, "&exclude=config_context").await?;
    if all.is_empty() {
        inventory.note("NetBox", "it has no device that this token may view");
    }
    let heads = heads(&all);
    let is_wanted = |device: &Value| roles.have(role(device)) || roles.have(word(&device["role"]["name"]));
    for named in &roles.named {
        let only = Roles { named: vec![named.clone()] };
        if !all.iter().any(|device| only.have(role(device)) || only.have(word(&device["role"]["name"]))) {
            inventory.note(named, "no device has this role");
        }
    }
    let mut devices = Devices::default();
    let mut members = Vec::new();
    let mut taken = HashSet::new();
    for device in &all {
        let head = heads.get(&id(&device["virtual_chassis"])).filter(|head| id(head) != id(device));
        let own_name = slug(name(device).unwrap_or_default());
        // A member with an address of its own answers for itself, as those of an MLAG pair do.
        if let Some(head) = head.filter(|_| is_active(device) && device["primary_ip"].is_null()) {
            members.push((device, id(head)));
        } else if !is_wanted(device) {
            inventory.note(role(device), OTHER_ROLE);
        } else {
            let is_twin = taken.contains(&own_name.to_lowercase());
            match if is_twin { Err("an earlier device has its name".into()) } else { add(device, inventory) } {
                Ok(switch) => {
                    taken.insert(own_name.to_lowercase());
                    devices.switches.insert(id(device), switch);
                }
                Err(why) => {
                    let place = if is_twin { format!(" in {}", word(&device["site"]["slug"])) } else { String::new() };
                    inventory.note(&(label(device) + &place), &format!("left out, since {why}"));
                    devices.left_out.insert(id(device));
                }
            }
        }
    }
    // A switch that is written in the configuration needs no role or address here.
    for device in all.iter().filter(|device| is_active(device)) {
        let name = slug(word(&device["name"]));
        if inventory.switch(&name).is_some() && taken.insert(name.to_lowercase()) {
            devices.switches.insert(id(device), Switch { name, site: word(&device["site"]["slug"]).into() });
        }
    }
    for (member, head) in members {
        let Some(Switch { name, site }) = devices.switches.get(&head) else {
            inventory.note(&label(member), "left out, as the rest of its virtual chassis is");
            devices.left_out.extend(devices.left_out.contains(&head).then(|| id(member)));
            continue;
        };
        inventory.note(&label(member), "read through its virtual chassis's master, which has its links");
        devices.switches.insert(id(member), Switch { name: name.clone(), site: site.clone() });
        devices.stacked.extend([head, id(member)]);
    }
    Ok(devices)
}
