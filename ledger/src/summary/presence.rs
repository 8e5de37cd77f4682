//! Where each user, program, job and pod moved bytes in one slot, so that it is found without reading every host.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::owners::StoredOwner;
use crate::answer::PeerShare;
use crate::attribute::entries::Numbered;
use crate::attribute::grouping::largest;
use crate::model::host_sample::Peer;
use crate::model::owner::Owner;
use crate::model::time::Span;
use crate::model::time::share_within;
use crate::model::traffic::{add, total};
use crate::samples::books::Books;

/// Only this many of an owner's hosts, the busiest, are kept or examined.
pub const HOSTS_EXAMINED: usize = 500;
pub const PEERS: usize = 10;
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

/// The names of hosts' and appliances' addresses. One that several have has none.
pub struct Directory<'a>(HashMap<IpAddr, &'a str>);

impl<'a> Directory<'a> {
    pub fn of(books: &'a Books) -> Self {
        let hosts = books
            .roster
            .iter()
            .flat_map(|(name, known)| known.interfaces.iter().map(move |own| (name, &own.addresses)));
        let appliances = books.topology.ports.values().filter_map(|port| Some((port.name.as_ref()?, &port.addresses)));
        let mut names: HashMap<IpAddr, Option<&str>> = HashMap::default();
        for (name, address) in hosts.chain(appliances).flat_map(|(name, all)| all.iter().map(move |one| (name, one))) {
            names.entry(*address).or_insert(Some(name)).take_if(|other| *other != name);
        }
        Self(names.into_iter().filter_map(|(address, name)| Some((address, name?))).collect())
    }

    pub fn name(&self, address: IpAddr) -> Option<&'a str> {
        self.0.get(&address).copied()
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

/// The names that an owner goes by, each with what it is the name of.
pub fn names(owner: &Owner) -> impl Iterator<Item = (&'static str, String)> {
    let Owner { uid, user, program, job, pod, container, unit, through, guest, tunnel, .. } = owner.clone();
    // "train.py" for "python3 train.py", and a pod without its namespace.
    let last = |name: &Option<String>, mark| {
        name.as_ref().and_then(|name| name.rsplit_once(mark)).map(|(_, last): (&str, &str)| last.to_owned())
    };
    let all = [
        ("program", last(&program, ' ')),
        ("pod", last(&pod, '/')),
        ("user", uid.map(|uid| uid.to_string())),
        ("user", user),
        ("program", program),
        ("job", job),
        ("guest", guest.map(String::from)),
        ("pod", pod),
        ("container", container),
        ("unit", unit),
        ("service", through),
        ("tunnel", tunnel.map(String::from)),
    ];
    all.into_iter().filter_map(|(kind, name)| Some((kind, name?)))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Moved {
    hosts: BTreeMap<String, [u64; 2]>,
    peers: Vec<(Peer, u64)>,
}

/// Each owner's hosts and largest peers, in some shards and minutes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gathering(BTreeMap<StoredOwner, Moved>);

impl Gathering {
    pub fn of<'a>(
        books: &'a Books,
        hosts: impl Iterator<Item = &'a str>,
        span: Span,
        wanted: impl Fn(&Owner) -> bool,
    ) -> Self {
        let mut owners = Numbered::default();
        let mut moved: Vec<(Moved, HashMap<&Peer, u64>)> = Vec::new();
        for host in hosts {
            for report in books.reports(host).filter(|report| report.span.overlap(span).is_some()) {
                let is_wanted = |owner: &Owner| owner.is_a_workload() && wanted(owner);
                let places: Vec<_> =
                    report.owners.iter().map(|one| is_wanted(one).then(|| owners.place(one))).collect();
                moved.resize_with(owners.all.len(), Default::default);
                let mut sums = vec![[0; 2]; places.len()];
                let share =
                    |bytes| if span.holds(report.span) { bytes } else { share_within(span, report.span, bytes) };
                for claim in report.interfaces.iter().flat_map(|interface| &interface.claims) {
                    let Some(place) = places[claim.owner] else { continue };
                    let both = [claim.rx.bytes, claim.tx.bytes].map(share);
                    sums[claim.owner].iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
                    add(moved[place].1.entry(&claim.peer).or_default(), total(both));
                }
                for (place, both) in places.into_iter().zip(sums).filter_map(|(place, both)| Some((place?, both))) {
                    let sum = moved[place].0.hosts.entry(host.into()).or_default();
                    sum.iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
                }
            }
        }
        let with_peers = |(owner, (moved, peers)): (&Owner, (Moved, HashMap<&Peer, u64>))| {
            let mut peers: Vec<(&Peer, u64)> = peers.into_iter().collect();
            peers.sort_unstable_by_key(|&(peer, bytes)| (Reverse(bytes), peer));
            let peers = peers.into_iter().take(PEERS * 2).map(|(peer, bytes)| (peer.clone(), bytes)).collect();
            (StoredOwner(owner.clone()), Moved { peers, ..moved })
        };
        Self(owners.all.into_iter().zip(moved).map(with_peers).collect())
    }

    pub fn merge(&mut self, other: Self) {
        for (owner, more) in other.0 {
            let own = self.0.entry(owner).or_default();
            own.peers.extend(more.peers);
            for (host, both) in more.hosts {
                own.hosts.entry(host).or_default().iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
            }
        }
    }

    /// The roster of `books` names the peers.
    pub fn finish(self, books: &Books) -> Vec<Presence> {
        let mut owners: Vec<(&Owner, &Moved)> = self.0.iter().map(|(owner, moved)| (&owner.0, moved)).collect();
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
