//! The links at the switches' interfaces, through patch panels and circuits.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use ledger::model::port_names;
use serde_json::Value;

use super::api::{Netbox, id, word};
use super::circuits::{self, Circuits, Path, is_in};
use super::devices::{Devices, Switch};
use crate::import::document::items;
use crate::import::inventory::{Inventory, slug};

const FIELDS: [&str; 10] = [
    "name",
    "device",
    "type",
    "speed",
    "cable",
    "mgmt_only",
    "link_peers_type",
    "connected_endpoints",
    "connected_endpoints_type",
    "connected_endpoints_reachable",
];
const DEVICES_AT_ONCE: usize = 50;
const TRACES_AT_ONCE: usize = 4;

/// A device and its port, or a site.
struct End {
    place: String,
    port: Option<String>,
}

struct Cabling<'a> {
    devices: &'a Devices,
    takes_hosts: bool,
    /// The switches' cabled interfaces, and all those of stacks.
    interfaces: BTreeMap<u64, Value>,
    /// How many of a stack's members have a port of each name.
    namesakes: HashMap<(&'a str, String), usize>,
}

impl<'a> Cabling<'a> {
    fn switch(&self, interface: &Value) -> Option<&'a Switch> {
        self.devices.switches.get(&id(&interface["device"]))
    }

    /// Why one of a switch's interfaces can be in no link.
    fn check(&self, interface: &Value) -> Result<(), &'static str> {
        let name = self.switch(interface).map(|switch| (&*switch.name, port_names::key(word(&interface["name"]))));
        if interface["mgmt_only"] == true {
            Err("its cable is for management")
        } else if items(&interface["connected_endpoints"]).count() > 1 {
            Err("its cable breaks out to several ports; give each lane an interface, or leave it to LLDP")
        } else if name.and_then(|name| self.namesakes.get(&name)).is_some_and(|&members| members > 1) {
            Err("several members of a virtual chassis have a port of that name; name each as the switch does")
        } else {
            Ok(())
        }
    }

    /// The interface that a cable leads to. `None` if it leads to something else, which only its trace tells.
    fn far_interface(&self, own: &Value, inventory: &Inventory) -> Result<Option<End>, &'static str> {
        self.check(own)?;
        let far = &own["connected_endpoints"][0];
        if !far.is_null() && own["connected_endpoints_reachable"] == false {
            return Err("a cable on its path is not connected");
        } else if own["connected_endpoints_type"] != "dcim.interface" {
            return Ok(None);
        }
        self.interfaces.get(&id(far)).map_or(Ok(()), |far| self.check(far))?;
        let host = slug(word(&far["device"]["name"]));
        let is_in_stack = |switch: &Switch| {
            id(&far["device"]) != id(&own["device"]) && self.switch(own).is_some_and(|near| near.name == switch.name)
        };
        let place = match self.switch(far) {
            Some(switch) if is_in_stack(switch) => return Err("its cable is within a virtual chassis"),
            Some(switch) => switch.name.clone(),
            None if self.devices.left_out.contains(&id(&far["device"])) => return Err("its other switch is left out"),
            None if !self.takes_hosts => return Err("it leads to a host; LLDP finds such links, or pass --hosts"),
            None if host.is_empty() || inventory.switch(&host).is_some() => {
                return Err("its host has no name of its own");
            }
            None => host,
        };
        Ok(Some(End { place, port: Some(word(&far["name"]).into()) }))
    }

    /// Where a circuit leads that has no cable at its far side.
    fn far_site(&self, own: &Value, path: &Path, inventory: &Inventory) -> Result<End, String> {
        let site = match &path.end {
            network if is_in("provider-networks", network) => slug(word(&network["name"])).to_lowercase(),
            site if is_in("sites", site) => word(&site["slug"]).into(),
            _ => return Err("its path ends before it reaches an interface; complete it in NetBox".into()),
        };
        if self.switch(own).is_some_and(|switch| switch.site == site) {
            Err("its circuit ends in its own site, at no interface; complete it in NetBox".into())
        } else if inventory.has_site(&site) {
            Ok(End { place: site, port: None })
        } else {
            Err(format!("its circuit leads to {site}; add a [[site]] of that name, and import again with --config"))
        }
    }
}

fn label(interface: &Value) -> String {
    let device = &interface["device"];
    format!("{}:{}", device["name"].as_str().unwrap_or(word(&device["display"])), word(&interface["name"]))
}

async fn interfaces(netbox: &Netbox, devices: &Devices) -> Result<BTreeMap<u64, Value>> {
    let (stacked, single): (Vec<u64>, Vec<u64>) =
        devices.switches.keys().partition(|own| devices.stacked.contains(own));
    let mut all = BTreeMap::new();
    for (devices, filter) in [(stacked, ""), (single, "&cabled=true")] {
        for some in devices.chunks(DEVICES_AT_ONCE) {
            let query: String = some.iter().map(|id| format!("&device_id={id}")).collect();
            let found = netbox.list("dcim/interfaces", &FIELDS, &(query + filter)).await?;
            all.extend(found.into_iter().map(|interface| (id(&interface), interface)));
        }
    }
    Ok(all)
}

pub async fn read(netbox: &Netbox, devices: &Devices, takes_hosts: bool, inventory: &mut Inventory) -> Result<()> {
    let interfaces = interfaces(netbox, devices).await?;
    let mut cabling = Cabling { devices, takes_hosts, interfaces, namesakes: HashMap::new() };
    for interface in cabling.interfaces.values().filter(|own| devices.stacked.contains(&id(&own["device"]))) {
        let Some(switch) = cabling.switch(interface) else { continue };
        *cabling.namesakes.entry((&switch.name, port_names::key(word(&interface["name"])))).or_default() += 1;
    }
    let mut wanted = Vec::new();
    for own in cabling.interfaces.values().filter(|own| !own["cable"].is_null()) {
        let far = own["connected_endpoints"].get(0).filter(|_| own["connected_endpoints_type"] == "dcim.interface");
        let is_second_end = far.is_some_and(|far| id(far) < id(own) && cabling.interfaces.contains_key(&id(far)));
        match cabling.far_interface(own, inventory) {
            Err(why) => inventory.note(&label(own), &format!("left out, since {why}")),
            Ok(_) if is_second_end => {}
            Ok(end) => wanted.push((own, end)),
        }
    }
    let all = netbox.list("circuits/circuits", &circuits::FIELDS, "").await?;
    let mut circuits = Circuits { all: all.into_iter().map(|own| (id(&own), own)).collect(), carried: HashMap::new() };
    let path_from = async |own: &Value| match word(&own["link_peers_type"]) {
        "dcim.interface" => Ok(Path::default()),
        _ => netbox.trace(id(own)).await.map(|trace| Path::of(&trace)),
    };
    let paths = stream::iter(&wanted).map(|(own, _)| path_from(own)).buffered(TRACES_AT_ONCE);
    let paths: Vec<Path> = paths.try_collect().await?;
    for ((own, far), path) in wanted.into_iter().zip(paths) {
        let Some(switch) = cabling.switch(own) else { continue };
        let added = far.map_or_else(|| cabling.far_site(own, &path, inventory), Ok).and_then(|far| {
            let keys = circuits.keys(&path, own, inventory)?;
            inventory.add_link([(&switch.name, Some(word(&own["name"]))), (&far.place, far.port.as_deref())], keys)
        });
        if let Err(why) = added {
            let far = items(&own["connected_endpoints"]).filter(|far| is_in("interfaces", far));
            far.chain([own]).for_each(|end| inventory.note(&label(end), &format!("left out, since {why}")));
        }
    }
    Ok(())
}
