//! What a host may keep of a small peer in place of its address: for the agents, and for the shards of a large fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;

use super::placement::{Interface, Placement, Spot};
use crate::model::host_sample::{KnownInterface, Rack};
use crate::model::prefixes::{PeerMap, Seat};
use crate::samples::books::Books;
use crate::topology::fabric::GroupId;
use crate::topology::{Port, Topology};

/// With more known addresses than this, an agent is told only of those that it asks about.
pub const LISTED: usize = 512;

#[derive(Clone, Debug, Default, Hash)]
struct Known {
    has_agent: bool,
    site: Option<String>,
    group: Option<GroupId>,
}

/// Every address that has an agent or a place in a fabric.
#[derive(Clone, Debug, Default)]
pub struct Seats {
    known: HashMap<IpAddr, Known>,
    /// The groups of each agent's interfaces.
    homes: HashMap<String, Vec<GroupId>>,
    /// The prefixes that those addresses fold into.
    prefixes: BTreeSet<IpNet>,
}

pub fn interfaces<'a>(host: &'a str, all: &'a [KnownInterface]) -> impl Iterator<Item = Interface<'a>> {
    all.iter().map(move |own| Interface { host, name: &own.name, addresses: &own.addresses, is_only: all.len() == 1 })
}

/// The same for the same contents.
impl Hash for Seats {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        BTreeMap::from_iter(&self.known).hash(hasher);
        BTreeMap::from_iter(&self.homes).hash(hasher);
    }
}

impl Seats {
    /// Of these `agents`, and of the addresses that the ports of the switches in `books` show.
    pub fn of(books: &Books, agents: &[Interface]) -> Self {
        let topology = books.topology;
        let edges = if topology.fabric.is_empty() { BTreeMap::new() } else { books.edge_traffic(books.span()) };
        let placement = Placement::of(topology, agents.iter().copied(), &edges);
        let group = |spot| if let Some(Spot::In(group)) = spot { Some(group) } else { None };
        let mut seats = Self::default();
        for &address in edges.values().flat_map(|own| &own.addresses) {
            seats.known.insert(address, Known { group: group(placement.shown(address)), ..Known::default() });
        }
        for &interface in agents {
            let Interface { host, name, addresses, .. } = interface;
            let site = topology.site_of_interface(&Port { device: host.into(), name: name.into() }, addresses);
            for &address in addresses {
                let site = site.filter(|&site| topology.prefixes.site(address) != Some(site)).map(String::from);
                seats.known.insert(address, Known { has_agent: true, site, group: group(placement.shown(address)) });
            }
            if let Some(group) = group(placement.shown_interface(interface)) {
                seats.homes.entry(host.into()).or_default().push(group);
            }
        }
        seats.prefixes = seats.known.keys().map(|&address| topology.prefixes.folding(address)).collect();
        seats
    }

    pub fn addresses(&self) -> usize {
        self.known.len()
    }

    pub fn home(&self, host: &str) -> &[GroupId] {
        self.homes.get(host).map_or(&[], Vec::as_slice)
    }

    /// The group of an address that has an agent.
    pub fn group_of_agent(&self, address: IpAddr) -> Option<GroupId> {
        self.known.get(&address).filter(|known| known.has_agent)?.group
    }

    /// A peer's own agent speaks for the uplinks that it is behind, so only its distance matters. One without an agent
    /// keeps its switch.
    fn rack(topology: &Topology, home: &[GroupId], known: &Known) -> Rack {
        let (fabric, Some(group)) = (&topology.fabric, known.group) else { return Rack::Unknown };
        let steps: BTreeSet<u8> = home.iter().map(|&own| fabric.steps_out(own, group)).collect();
        match crate::only(steps) {
            Some(steps) if known.has_agent || steps == 0 => Rack::Beyond(steps),
            _ if known.has_agent && home.is_empty() => Rack::Unknown,
            _ => fabric.groups[group].top.first().map_or(Rack::Unknown, |switch| Rack::Under(switch.as_str().into())),
        }
    }

    /// What the agent on `host` is told.
    pub fn map_for(&self, topology: &Topology, host: &str, asked: &[IpAddr]) -> PeerMap {
        let is_small = self.known.len() <= LISTED;
        let listed = if is_small { self.known.keys().copied().collect() } else { asked.to_vec() };
        let seat = |address: IpAddr| {
            let known = self.known.get(&address).cloned().unwrap_or_default();
            let rack = Self::rack(topology, self.home(host), &known);
            (address, Seat { has_agent: known.has_agent, site: known.site, rack })
        };
        PeerMap {
            prefixes: topology.prefixes.clone(),
            seats: listed.into_iter().map(seat).collect(),
            unlisted: if is_small { BTreeSet::new() } else { self.prefixes.clone() },
        }
    }
}
