//! The few routes of a router that bear on the sites' prefixes. The rest are passed over as they arrive.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use ledger::model::port_sample::RouteTable;
use ledger::model::prefixes::Prefixes;

/// Beyond this many, the most specific are left out.
pub const MAX_ROUTES: usize = 4096;
/// Of next hops, and of their groups. Beyond it, those that no kept route uses are forgotten.
const MAX_NEXT_HOPS: usize = 65_536;
const MAX_MEMBERS: usize = 128;
/// A group that this many of the other routes use is a way to the Internet.
const MANY_ROUTES: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NextHop {
    pub interface: Option<String>,
    pub address: Option<IpAddr>,
}

#[derive(Debug, Default)]
pub struct Group {
    members: BTreeSet<u64>,
    pub backup: Option<u64>,
    pub is_on_backup: bool,
    /// How many routes that were passed over have named it.
    others: u32,
}

#[derive(Debug, Default)]
pub struct Fib {
    wanted: Prefixes,
    /// Where those start, but for a default route.
    starts: BTreeSet<IpAddr>,
    /// Each with its group, the shortest first.
    routes: BTreeMap<(u8, IpNet), u64>,
    groups: HashMap<u64, Group>,
    next_hops: HashMap<u64, NextHop>,
    /// The router has sent all that it has, and has not said that its table is still being filled.
    pub is_sent: bool,
    pub is_filling: bool,
}

impl Group {
    pub fn add(&mut self, member: u64) {
        if self.members.len() < MAX_MEMBERS {
            self.members.insert(member);
        }
    }

    pub fn remove(&mut self, member: Option<u64>) {
        self.members.retain(|&own| member.is_some_and(|gone| gone != own));
    }

    /// Before the router says all of it again.
    pub fn clear(&mut self) {
        *self = Self { others: self.others, ..Self::default() };
    }
}

impl Fib {
    pub fn for_prefixes(prefixes: &[IpNet]) -> Self {
        Self {
            wanted: Prefixes::new(prefixes.iter().map(|&prefix| (prefix, String::new()))),
            starts: prefixes.iter().filter(|prefix| prefix.prefix_len() > 0).map(IpNet::network).collect(),
            ..Self::default()
        }
    }

    fn bears_on_a_site(&self, route: IpNet) -> bool {
        route.prefix_len() == 0
            || self.starts.range(route.network()..=route.broadcast()).next().is_some()
            || self.wanted.find(route).is_some_and(|(prefix, _)| prefix.prefix_len() > 0)
    }

    pub fn set_route(&mut self, route: IpNet, group: u64) {
        if self.bears_on_a_site(route) {
            self.routes.insert((route.prefix_len(), route.trunc()), group);
            if self.routes.len() > MAX_ROUTES {
                self.routes.pop_last();
            }
        } else if self.wanted.find(route).is_some() {
            let others = &mut self.group(group).others;
            *others = others.saturating_add(1);
        }
    }

    /// For a table that has no groups: one more next hop of a route.
    pub fn add_route(&mut self, route: IpNet, next_hop: NextHop) {
        if self.bears_on_a_site(route) && self.next_hops.len() < MAX_NEXT_HOPS {
            let id = self.next_hops.len() as u64;
            let group = self.routes.get(&(route.prefix_len(), route.trunc())).copied().unwrap_or(id);
            self.next_hops.insert(id, next_hop);
            self.set_route(route, group);
            self.group(group).add(id);
        }
    }

    pub fn remove_route(&mut self, route: IpNet) {
        self.routes.remove(&(route.prefix_len(), route.trunc()));
    }

    pub fn keep_routes(&mut self, wanted: impl Fn(IpNet) -> bool) {
        self.routes.retain(|&(_, route), _| wanted(route));
    }

    /// `None` removes all.
    pub fn remove_group(&mut self, id: Option<u64>) {
        match id {
            Some(id) => drop(self.groups.remove(&id)),
            None => self.groups.clear(),
        }
    }

    pub fn remove_next_hop(&mut self, id: Option<u64>) {
        match id {
            Some(id) => drop(self.next_hops.remove(&id)),
            None => self.next_hops.clear(),
        }
    }

    pub fn group(&mut self, id: u64) -> &mut Group {
        if self.groups.len() >= MAX_NEXT_HOPS && !self.groups.contains_key(&id) {
            let mut used: BTreeSet<u64> = self.routes.values().copied().collect();
            used.extend(Vec::from_iter(used.iter().filter_map(|id| self.groups.get(id)?.backup)));
            self.groups.retain(|id, group| used.contains(id) || group.others >= MANY_ROUTES);
        }
        self.groups.entry(id).or_default()
    }

    pub fn next_hop(&mut self, id: u64) -> &mut NextHop {
        if self.next_hops.len() >= MAX_NEXT_HOPS && !self.next_hops.contains_key(&id) {
            let used = self.routes.values().flat_map(|&group| self.members(group));
            let used: BTreeSet<u64> = used.take(MAX_NEXT_HOPS / 2).collect();
            self.next_hops.retain(|id, _| used.contains(id));
        }
        self.next_hops.entry(id).or_default()
    }

    fn members(&self, group: u64) -> impl Iterator<Item = u64> {
        let group = self.groups.get(&group);
        let backup = group.filter(|own| own.is_on_backup).and_then(|own| self.groups.get(&own.backup?));
        backup.or(group).into_iter().flat_map(|group| group.members.iter().copied())
    }

    /// `None` until it is whole. `ports` gives those that a next hop is behind. Ids are resolved only now, since a
    /// failover may change just a group, and an id may come before its entry.
    pub fn table(&self, ports: impl Fn(&NextHop) -> Vec<String>) -> Option<RouteTable> {
        if !self.is_sent || self.is_filling {
            return None;
        }
        let of_group = |group: u64| self.members(group).filter_map(|id| self.next_hops.get(&id)).flat_map(&ports);
        let mut table: RouteTable =
            self.routes.iter().map(|(&(_, route), &group)| (route, of_group(group).collect())).collect();
        let much_used = self.groups.iter().filter(|(_, group)| group.others >= MANY_ROUTES);
        let onward: Vec<String> = much_used.flat_map(|(&id, _)| of_group(id)).collect();
        for (everything, _) in self.wanted.iter().filter(|(prefix, _)| prefix.prefix_len() == 0 && !onward.is_empty()) {
            table.entry(everything).or_default().extend(onward.iter().cloned());
        }
        Some(table)
    }
}
