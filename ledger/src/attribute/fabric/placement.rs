//! Which group of switches each address is under: by its host's cable, by the switches' tables, or by elimination.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;

use crate::model::host_sample::{Peer, Rack};
use crate::samples::edge_traffic::EdgeTraffic;
use crate::topology::fabric::GroupId;
use crate::topology::{OR, Port, Topology};

/// Where something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Spot {
    /// The smallest group that it is under.
    In(GroupId),
    /// Under one of the groups of the set with that number.
    Among(usize),
    /// A private address that is in no site. It may be on any port whose addresses are not known.
    Unlisted,
    /// In no fabric.
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Yes,
    No,
    Perhaps,
}

/// An agent's interface.
#[derive(Clone, Copy)]
pub struct Interface<'a> {
    pub host: &'a str,
    pub name: &'a str,
    pub addresses: &'a [IpAddr],
    /// Its host has no other.
    pub is_only: bool,
}

pub struct Placement<'a> {
    topology: &'a Topology,
    sets: Vec<Vec<GroupId>>,
    by_address: HashMap<IpAddr, Spot>,
    /// By LLDP, which names no interface.
    by_host: HashMap<String, GroupId>,
    /// By each place of a prefix: where an address that nothing places can be, and where an agent can.
    by_place: HashMap<&'a str, [Spot; 2]>,
    /// The groups with a port on which any address may be.
    open: Vec<GroupId>,
    /// Those, and the others with a busy port that has no agent.
    busy: Vec<GroupId>,
    /// The agents whose cables were down, with all the groups that they may have been under since.
    by_unplugged_host: HashMap<String, Spot>,
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // With the ranges for carriers' NAT and for benchmarks.
        IpAddr::V4(v4) => v4.is_private() || matches!(v4.octets(), [100, 64..128, ..] | [198, 18 | 19, ..]),
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}

impl<'a> Placement<'a> {
    pub fn of<'b>(
        topology: &'a Topology,
        interfaces: impl Iterator<Item = Interface<'b>>,
        edges: &BTreeMap<String, EdgeTraffic>,
    ) -> Self {
        let fabric = &topology.fabric;
        let edges = || edges.iter().filter_map(|(switch, traffic)| Some((fabric.group_of(switch)?, traffic)));
        let by_host = edges().flat_map(|(group, own)| own.hosts.iter().map(move |host| (host.clone(), group)));
        let those = |wanted: fn(&EdgeTraffic) -> bool| {
            Vec::from_iter(BTreeSet::from_iter(edges().filter(|(_, own)| wanted(own)).map(|(group, _)| group)))
        };
        let mut placement = Self {
            topology,
            sets: Vec::new(),
            by_address: HashMap::default(),
            by_host: by_host.collect(),
            by_place: HashMap::default(),
            open: those(|own| own.is_open),
            busy: those(|own| own.is_open || own.is_busy),
            by_unplugged_host: HashMap::default(),
        };
        // What has left its port may be on any of its site that is new, until LLDP or a table says which.
        let newly_used = those(|own| own.is_open || !own.hosts.is_empty());
        let or_moved = |group: GroupId| {
            let is_near = move |other: &GroupId| fabric.groups[*other].site == fabric.groups[group].site;
            newly_used.iter().copied().filter(is_near).chain([group])
        };
        let unplugged: BTreeSet<&str> = edges().flat_map(|(_, own)| &own.unplugged_hosts).map(String::as_str).collect();
        let shown_under = |address: &IpAddr| {
            Vec::from_iter(edges().filter(|(_, own)| own.addresses.contains(address)).map(|one| one.0))
        };
        let mut cabled: Vec<(IpAddr, GroupId)> = Vec::new();
        for interface in interfaces {
            let mut groups = BTreeSet::from_iter(placement.cabled(interface));
            if let Some(&own) = groups.first().filter(|_| interface.is_only && unplugged.contains(interface.host)) {
                groups.extend(or_moved(own).chain(interface.addresses.iter().flat_map(shown_under)));
                let spot = placement.one_of(groups.iter().copied().collect());
                placement.by_unplugged_host.insert(interface.host.into(), spot);
            }
            cabled.extend(
                interface.addresses.iter().flat_map(|&address| groups.iter().map(move |&group| (address, group))),
            );
        }
        let declared =
            topology.ports.values().filter_map(|port| Some((fabric.group_of(&port.at.device)?, &port.addresses)));
        let left = edges().filter(|(_, own)| !own.unplugged_addresses.is_empty());
        let moved = left.flat_map(|(group, own)| or_moved(group).map(move |other| (other, &own.unplugged_addresses)));
        let shown = edges().map(|(group, own)| (group, &own.addresses)).chain(declared).chain(moved);
        let shown = shown.flat_map(|(group, all)| all.iter().map(move |&address| (address, group))).collect();
        // A cable is surer than a table, which keeps an address for a while after it has left.
        for mut pairs in [shown, cabled] {
            pairs.sort_unstable();
            pairs.dedup();
            for same in pairs.chunk_by(|a, b| a.0 == b.0) {
                let spot = placement.one_of(same.iter().map(|(_, group)| *group).collect());
                placement.by_address.insert(same[0].0, spot);
            }
        }
        for place in topology.prefixes.iter().map(|(_, place)| place).collect::<BTreeSet<_>>() {
            placement.add_place(place);
        }
        placement
    }

    fn one_of(&mut self, groups: Vec<GroupId>) -> Spot {
        match groups[..] {
            [] => Spot::Outside,
            [only] => Spot::In(only),
            _ => Spot::Among(self.sets.iter().position(|known| *known == groups).unwrap_or_else(|| {
                self.sets.push(groups);
                self.sets.len() - 1
            })),
        }
    }

    fn add_place(&mut self, place: &'a str) {
        let groups = &self.topology.fabric.groups;
        let all = Vec::from_iter((0..groups.len()).filter(|&one| place.split(OR).any(|site| groups[one].site == site)));
        let mut open = Vec::from_iter(all.iter().copied().filter(|group| self.busy.contains(group)));
        if open.is_empty() || place.contains(OR) {
            open.clone_from(&all);
        }
        let spots = [open, all].map(|groups| self.one_of(groups));
        self.by_place.insert(place, spots);
    }

    fn cabled(&self, interface: Interface) -> Option<GroupId> {
        let link = self.topology.link_at(&Port { device: interface.host.into(), name: interface.name.into() });
        match link {
            Some(link) => self.topology.fabric.group_of(&link.switch_ports().next()?.device),
            None => self.by_host.get(interface.host).copied().filter(|_| interface.is_only),
        }
    }

    /// Where a cable or a table shows it to be.
    pub fn shown(&self, address: IpAddr) -> Option<Spot> {
        self.by_address.get(&address).copied()
    }

    fn of_prefix(&self, prefix: IpNet, has_agent: bool) -> Spot {
        match self.topology.prefixes.site(prefix) {
            Some(place) => self.by_place[place][usize::from(has_agent)],
            None if is_private(prefix.addr()) => Spot::Unlisted,
            None => Spot::Outside,
        }
    }

    pub fn of_address(&self, address: IpAddr) -> Spot {
        self.shown(address).unwrap_or_else(|| self.of_prefix(address.into(), false))
    }

    /// By its cable or the tables alone.
    pub fn shown_interface(&self, interface: Interface) -> Option<Spot> {
        let cabled =
            self.by_unplugged_host.get(interface.host).copied().or_else(|| self.cabled(interface).map(Spot::In));
        cabled.or_else(|| interface.addresses.iter().find_map(|&own| self.shown(own)))
    }

    pub fn of_interface(&self, interface: Interface) -> Spot {
        self.shown_interface(interface).unwrap_or_else(|| {
            let port = Port { device: interface.host.into(), name: interface.name.into() };
            let site = self.topology.site_of_interface(&port, interface.addresses);
            site.and_then(|site| self.by_place.get(site)).map_or(Spot::Outside, |[open, _]| *open)
        })
    }

    /// `None` for one that is not IP, is not known, or is placed only by how far it is from its host.
    pub fn of_peer(&self, peer: &Peer) -> Option<Spot> {
        match peer {
            Peer::Address(address) | Peer::Group { source: Some(address), .. } => Some(self.of_address(*address)),
            Peer::Folded { rack: Rack::Beyond(_), .. } => None,
            Peer::Folded { prefix, .. } if prefix.prefix_len() == prefix.max_prefix_len() => {
                Some(self.of_address(prefix.addr()))
            }
            Peer::Folded { prefix, has_agent, site, rack } => {
                let under = if let Rack::Under(switch) = rack { self.topology.fabric.group_of(switch) } else { None };
                let by_site = || Some(self.by_place.get(site.as_deref()?).map_or(Spot::Outside, |[_, all]| *all));
                Some(under.map(Spot::In).or_else(by_site).unwrap_or_else(|| self.of_prefix(*prefix, *has_agent)))
            }
            Peer::Local | Peer::Unknown | Peer::Group { source: None, .. } => None,
        }
    }

    /// Those that it may be under.
    pub fn groups<'s>(&'s self, spot: &'s Spot) -> &'s [GroupId] {
        match spot {
            Spot::In(group) => std::slice::from_ref(group),
            Spot::Among(set) => &self.sets[*set],
            Spot::Unlisted => &self.open,
            Spot::Outside => &[],
        }
    }

    pub fn holds(&self, group: GroupId, spot: Spot) -> Holds {
        let groups = self.groups(&spot);
        match groups.iter().filter(|&&inner| self.topology.fabric.holds(group, inner)).count() {
            0 => Holds::No,
            inside if inside == groups.len() && spot != Spot::Unlisted => Holds::Yes,
            _ => Holds::Perhaps,
        }
    }
}
