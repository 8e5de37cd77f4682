//! Divides a fleet into shards of whole racks, so that a host's link can be judged inside one.

use std::collections::{BTreeMap, BTreeSet};

use crate::topology::{Bundle, Link, Topology};

/// Stored data is kept by shard, so this never changes. A small fleet leaves most of them empty.
pub const SHARDS: u16 = 256;

#[derive(Clone, Debug, Default)]
pub struct Shard {
    pub number: u16,
    /// Hosts and switches. Each is one shard's own.
    pub own: BTreeSet<String>,
    /// The links that are judged in it, which are none that [many hosts share](Topology::is_shared).
    pub bundles: Vec<Bundle>,
}

impl Shard {
    /// Its own, and those at the other ends of its links.
    pub fn devices(&self) -> BTreeSet<&str> {
        self.own.iter().map(String::as_str).chain(self.bundles.iter().flat_map(Bundle::devices)).collect()
    }
}

/// A host is with the first switch that it is cabled to.
pub fn shard_of(topology: &Topology, device: &str) -> u16 {
    let cabled = || topology.links_of(device).flat_map(Link::switch_ports).map(|port| port.device.as_str()).min();
    let rack = if topology.switches.contains_key(device) { None } else { cabled() };
    let [low, high, ..] = crc32fast::hash(rack.unwrap_or(device).as_bytes()).to_le_bytes();
    u16::from_le_bytes([low, high]) % SHARDS
}

/// That of its host, or else of the switch with the fewest links.
pub fn shard_of_link(topology: &Topology, bundle: &Bundle) -> u16 {
    let host = bundle.members[0].host().map(|port| port.device.as_str());
    let switch = || bundle.devices().min_by_key(|&name| (topology.links_of(name).count(), name));
    shard_of(topology, host.or_else(switch).unwrap_or_default())
}

/// The shards that the records of a device's links are in, and its own.
pub fn shards_touched(topology: &Topology, device: &str) -> BTreeSet<u16> {
    let links = topology
        .links_of(device)
        .filter(|link| topology.sites_of(link).is_none() && topology.fabric.led_out_by(link).is_none());
    let others = links.filter(|_| topology.switches.contains_key(device));
    let others = others.map(|link| shard_of_link(topology, &topology.bundle_of(link)));
    others.chain([shard_of(topology, device)]).collect()
}

/// Those that have anything, in order of their numbers. `count` is [`SHARDS`] or a divisor of it.
pub fn shards<'a>(topology: &'a Topology, hosts: impl Iterator<Item = &'a str>, count: u16) -> Vec<Shard> {
    let mut all: BTreeMap<u16, Shard> = BTreeMap::new();
    for device in topology.switches.keys().map(String::as_str).chain(hosts) {
        all.entry(shard_of(topology, device) % count).or_default().own.insert(device.into());
    }
    for bundle in topology.watched().filter(|bundle| !topology.is_shared(bundle)) {
        all.entry(shard_of_link(topology, &bundle) % count).or_default().bundles.push(bundle);
    }
    all.into_iter().map(|(number, shard)| Shard { number, ..shard }).collect()
}
