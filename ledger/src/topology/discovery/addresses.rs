//! Which addresses are on each edge port, by the switches' ARP and MAC tables.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Agents, Names, Outlets};
use crate::model::port_names;
use crate::model::port_sample::Mac;
use crate::model::time::Time;
use crate::topology::{Port, PortRole, Topology};

/// A port with more is given none, since a part of them would be taken for all.
pub const MAX_ADDRESSES: usize = 256;
/// Tables forget a quiet device in minutes. It stays on its port for this long, unless it shows on another.
const REMEMBERED: Duration = Duration::from_hours(4);

/// One switch's, each entry with the interface that it was learnt on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tables {
    pub arp: Vec<(IpAddr, Mac, String)>,
    pub macs: Vec<(Mac, String)>,
}

/// What the switches say at one time.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub topology: &'a Topology,
    pub outlets: &'a Outlets,
    pub tables: &'a BTreeMap<String, Tables>,
    pub agents: &'a Agents<'a>,
}

impl Shown<'_> {
    /// For each interface of a switch that leads to no other switch: its own port, or an aggregate's members.
    fn edge_ports(&self, switch: &str, switches: &Names) -> BTreeMap<String, Vec<Port>> {
        let mut by_key: BTreeMap<String, Vec<Port>> = BTreeMap::new();
        let mut onward = Vec::new();
        for (name, outlet) in self.outlets.get(switch).into_iter().flatten() {
            let port = Port { device: switch.into(), name: name.clone() };
            let mut names = outlet.neighbours.iter().filter_map(|one| one.system.as_deref());
            let leads_on = self.topology.link_at(&port).is_some_and(|link| link.host().is_none())
                || names.any(|name| switches.find(name).is_some())
                || matches!(self.topology.role(&port), Some(PortRole::Uplink | PortRole::Mirror | PortRole::Ignored));
            let keys = [Some(name), outlet.lag.as_ref()].into_iter().flatten().map(|name| port_names::key(name));
            if leads_on || port_names::is_management(name) {
                onward.extend(keys);
            } else if !port_names::is_logical(name) || port_names::is_aggregate(name) {
                keys.for_each(|key| by_key.entry(key).or_default().push(port.clone()));
            }
        }
        by_key.retain(|key, _| !onward.contains(key));
        by_key
    }

    fn ports(&self) -> BTreeMap<IpAddr, BTreeSet<Port>> {
        let switches = Names::of(self.topology.switches.keys().map(String::as_str));
        let site = |switch: &str| self.topology.switches.get(switch).map(|own| own.site.as_str());
        // The switch that has a device's port need not be the one that routes for it.
        let mut addresses: BTreeMap<(Option<&str>, Mac), Vec<IpAddr>> = BTreeMap::new();
        for (switch, tables) in self.tables {
            tables
                .arp
                .iter()
                .for_each(|&(address, mac, _)| addresses.entry((site(switch), mac)).or_default().push(address));
        }
        for interface in self.agents.values().copied().flatten() {
            interface
                .mac
                .into_iter()
                .for_each(|mac| addresses.entry((None, mac)).or_default().extend(&interface.addresses));
        }
        let mut found: BTreeMap<IpAddr, BTreeSet<Port>> = BTreeMap::new();
        for (switch, tables) in self.tables.iter().filter(|(_, tables)| **tables != Tables::default()) {
            let edges = self.edge_ports(switch, &switches);
            let mut add = |address: IpAddr, interface: &str| {
                if let Some(ports) = edges.get(&port_names::key(port_names::parent(interface).unwrap_or(interface))) {
                    found.entry(address).or_default().extend(ports.iter().cloned());
                }
            };
            tables.arp.iter().for_each(|(address, _, interface)| add(*address, interface));
            for (mac, interface) in &tables.macs {
                let own = [site(switch), None].into_iter().filter_map(|site| addresses.get(&(site, *mac))).flatten();
                own.filter(|own| crate::model::prefixes::is_routable(**own))
                    .for_each(|&address| add(address, interface));
            }
        }
        found
    }
}

/// Each address with its ports, and when it last showed there.
#[derive(Debug, Default)]
pub struct Locator(BTreeMap<IpAddr, (BTreeSet<Port>, Time)>);

impl Locator {
    /// Gives the addresses on each switch's ports, in order.
    pub fn locate(&mut self, shown: Shown, now: Time) -> BTreeMap<String, BTreeMap<String, Vec<IpAddr>>> {
        // A port that has since turned out to lead to another switch never had it.
        let is_an_edge = |port: &Port| shown.topology.link_at(port).is_none_or(|link| link.host().is_some());
        self.0.retain(|_, (ports, seen)| now.since(*seen) < REMEMBERED && ports.iter().all(is_an_edge));
        self.0.extend(shown.ports().into_iter().map(|(address, ports)| (address, (ports, now))));
        let mut all: BTreeMap<String, BTreeMap<String, Vec<IpAddr>>> = BTreeMap::new();
        for (&address, (ports, _)) in &self.0 {
            for port in ports {
                all.entry(port.device.clone()).or_default().entry(port.name.clone()).or_default().push(address);
            }
        }
        all.values_mut().for_each(|ports| ports.retain(|_, addresses| addresses.len() <= MAX_ADDRESSES));
        all
    }
}
