//! Where each user, program, job and pod moved bytes in one slot, so that it is found without reading every host.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{HOSTS_EXAMINED, names};
use crate::answer::PeerShare;
use crate::attribute::entries::Numbered;
use crate::attribute::grouping::largest;
use crate::measure::link::share_within;
use crate::model::host_sample::Peer;
use crate::model::owner::{Kind, Owner};
use crate::model::time::Span;
use crate::model::traffic::total;
use crate::samples::books::Books;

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
        let mut sums: HashMap<&Peer, u64> = HashMap::default();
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
struct Moved {
    hosts: BTreeMap<String, [u64; 2]>,
    peers: HashMap<Peer, u64>,
}

/// Each owner's hosts and peers so far.
#[derive(Default)]
pub(crate) struct Gathering(HashMap<Owner, Moved>);

impl Gathering {
    /// `wanted` takes a host and an owner on it.
    pub fn take(&mut self, books: &Books, span: Span, wanted: impl Fn(&str, &Owner) -> bool) {
        for host in books.hosts() {
            let (mut owners, mut sums) = (Numbered::default(), HashMap::<(usize, &Peer), [u64; 2]>::default());
            for report in books.reports(host).filter(|report| report.span.overlap(span).is_some()) {
                let is_wanted = |owner: &Owner| owner.kind == Kind::Process && wanted(host, owner);
                let places: Vec<_> =
                    report.owners.iter().map(|one| is_wanted(one).then(|| owners.place(one))).collect();
                let is_whole = span.overlap(report.span) == Some(report.span);
                for claim in report.interfaces.iter().flat_map(|interface| &interface.claims) {
                    let Some(place) = places[claim.owner] else { continue };
                    let share = |bytes| if is_whole { bytes } else { share_within(span, report.span, bytes) };
                    let sum = sums.entry((place, &claim.peer)).or_default();
                    sum.iter_mut().zip([claim.rx, claim.tx]).for_each(|(sum, more)| add(sum, share(more.bytes)));
                }
            }
            for ((place, peer), both) in sums {
                let moved = self.0.entry(owners.all[place].clone()).or_default();
                moved.hosts.entry(host.into()).or_default().iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
                add(moved.peers.entry(peer.clone()).or_default(), total(both));
            }
        }
    }

    /// The roster of `books` names the peers.
    pub fn finish(self, books: &Books) -> Vec<Presence> {
        let mut owners: Vec<(&Owner, &Moved)> = self.0.iter().collect();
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
                peers: directory
                    .largest(those().flat_map(|(_, moved)| &moved.peers).map(|(peer, bytes)| (peer, *bytes))),
            }
        };
        by_name.into_iter().map(presence).collect()
    }
}
