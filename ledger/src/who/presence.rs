//! Where each user, program, job and pod moved bytes in one slot, so that it is found without reading every host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{HOSTS_EXAMINED, names};
use crate::books::Books;
use crate::explanation::PeerShare;
use crate::grouping::largest;
use crate::measure::share_within;
use crate::owner::{Kind, Owner};
use crate::report::Peer;
use crate::time::Span;
use crate::traffic::total;

pub(super) const PEERS: usize = 10;
const OWNERS: usize = 5;

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    /// Such as `user` or `job`.
    pub kind: String,
    pub name: String,
    pub owners: Vec<Owner>,
    /// The busiest of `host_count`, each with the bytes that it received and sent.
    pub hosts: Vec<(String, [u64; 2])>,
    pub host_count: usize,
    pub peers: Vec<PeerShare>,
}

/// The names of hosts' and appliances' addresses.
pub(super) struct Directory<'a>(HashMap<IpAddr, &'a str>);

impl<'a> Directory<'a> {
    pub fn of(books: &'a Books) -> Self {
        let hosts = books
            .roster
            .iter()
            .flat_map(|(name, known)| known.interfaces.iter().map(move |own| (name, &own.addresses)));
        let appliances = books.topology.ports.values().filter_map(|port| Some((port.name.as_ref()?, &port.addresses)));
        Self(
            hosts
                .chain(appliances)
                .flat_map(|(name, all)| all.iter().map(|&address| (address, name.as_str())))
                .collect(),
        )
    }

    pub fn largest<'b>(&self, amounts: impl Iterator<Item = (&'b Peer, u64)>) -> Vec<PeerShare> {
        let mut sums: HashMap<&Peer, u64> = HashMap::new();
        amounts.for_each(|(peer, bytes)| add(sums.entry(peer).or_default(), bytes));
        let name = |address: IpAddr| self.0.get(&address).map_or_else(|| address.to_string(), |&name| name.into());
        let named = |(peer, bytes): (&Peer, u64)| match peer {
            _ if bytes == 0 => None,
            Peer::Address(address) | Peer::Group { group: address, .. } => Some((name(*address), bytes)),
            Peer::Folded { prefix, .. } if prefix.prefix_len() == prefix.max_prefix_len() => {
                Some((name(prefix.addr()), bytes))
            }
            Peer::Folded { prefix, .. } if prefix.prefix_len() > 0 => Some((prefix.to_string(), bytes)),
            _ => None,
        };
        largest(sums.into_iter().filter_map(named))
            .into_iter()
            .take(PEERS)
            .map(|(peer, bytes)| PeerShare { peer, bytes })
            .collect()
    }
}

pub(super) fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

#[derive(Default)]
struct Moved<'a> {
    hosts: BTreeMap<&'a str, [u64; 2]>,
    peers: HashMap<&'a Peer, u64>,
}

pub fn gather(books: &Books, span: Span) -> Vec<Presence> {
    let mut by_owner: HashMap<&Owner, Moved> = HashMap::new();
    for host in books.hosts() {
        for report in books.reports(host).filter(|report| report.span.overlap(span).is_some()) {
            let claims = report.interfaces.iter().flat_map(|interface| &interface.claims);
            for claim in claims.filter(|claim| report.owners[claim.owner].kind == Kind::Process) {
                let both = [claim.rx, claim.tx].map(|traffic| share_within(span, report.span, traffic.bytes));
                let moved = by_owner.entry(&report.owners[claim.owner]).or_default();
                moved.hosts.entry(host).or_default().iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
                add(moved.peers.entry(&claim.peer).or_default(), total(both));
            }
        }
    }
    let mut owners: Vec<(&Owner, Moved)> = by_owner.into_iter().collect();
    owners.sort_by_cached_key(|(owner, moved)| (Reverse(total(moved.hosts.values().flatten().copied())), *owner));
    let mut by_name: BTreeMap<(&str, String), Vec<usize>> = BTreeMap::new();
    for (place, (owner, _)) in owners.iter().enumerate() {
        names(owner).for_each(|name| by_name.entry(name).or_default().push(place));
    }
    let directory = Directory::of(books);
    let presence = |((kind, name), mut places): ((&str, String), Vec<usize>)| {
        // An account with no name goes by its number twice.
        places.dedup();
        let those = || places.iter().map(|&place| &owners[place]);
        let mut hosts: BTreeMap<&str, [u64; 2]> = BTreeMap::new();
        for (host, both) in those().flat_map(|(_, moved)| &moved.hosts) {
            hosts.entry(host).or_default().iter_mut().zip(both).for_each(|(sum, more)| add(sum, *more));
        }
        let mut hosts: Vec<_> = hosts.into_iter().collect();
        hosts.sort_by_key(|(_, both)| Reverse(total(*both)));
        Presence {
            kind: kind.into(),
            name,
            owners: those().take(OWNERS).map(|(owner, _)| (*owner).clone()).collect(),
            host_count: hosts.len(),
            hosts: hosts.into_iter().take(HOSTS_EXAMINED).map(|(host, both)| (host.into(), both)).collect(),
            peers: directory.largest(those().flat_map(|(_, moved)| &moved.peers).map(|(peer, bytes)| (*peer, *bytes))),
        }
    };
    by_name.into_iter().map(presence).collect()
}
