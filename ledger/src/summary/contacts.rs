//! Who exchanged bytes with each address, so that an address is found without reading every host.
//!
//! A shard keeps its own by the minute. Longer steps are kept in parts by address, of which a question reads one or
//! a few. They are stored as MessagePack arrays: add a field only at the end of its struct, and with a default.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::owners::StoredOwner;
use crate::model::host_sample::Peer;
use crate::model::intervals::Intervals;
use crate::model::owner::{Owner, Role};
use crate::model::prefixes::Prefixes;
use crate::model::service_port::ServicePort;
use crate::model::time::{Span, share_within};
use crate::model::traffic::{add, total};
use crate::samples::books::Books;
use crate::samples::missing_reports::absences;

/// The contacts that keep all their names in one step, over the whole fleet; and the fewest of one shard.
pub const KEPT: usize = 50_000;
pub const FEWEST: usize = 256;
/// Stored data is kept by part, so this never changes.
pub const PARTS: u8 = 64;
/// Hosts that are listed as owing reports.
const ABSENT: usize = 1000;

/// One owner on one host with one peer and port. Owners and hosts are known by their places in [`Contacts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Contact {
    /// One address, or the prefix that several were folded into.
    pub peer: IpNet,
    /// `None` once folded.
    pub owner: Option<u32>,
    pub host: Option<u32>,
    pub port: Option<ServicePort>,
    /// The peer opened the connection.
    pub served: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contacts {
    pub owners: Vec<StoredOwner>,
    pub hosts: Vec<String>,
    /// Each with the bytes that the host received and sent.
    pub amounts: Vec<(Contact, [u64; 2])>,
    /// Bytes whose peer is not known at all.
    pub unplaced: u64,
    /// When any agent reported.
    pub reported: Intervals,
    /// Hosts whose reports are missing or cannot be used.
    pub absent: BTreeSet<String>,
}

/// Things, each once, numbered as they came.
struct Places<T>(Vec<T>, HashMap<T, u32>);

impl<T> Default for Places<T> {
    fn default() -> Self {
        Self(Vec::new(), HashMap::default())
    }
}

impl<T: Clone + Eq + Hash> Places<T> {
    fn of(&mut self, thing: &T) -> u32 {
        self.1.get(thing).copied().unwrap_or_else(|| {
            let place = u32::try_from(self.0.len()).unwrap_or(u32::MAX);
            self.0.push(thing.clone());
            self.1.insert(thing.clone(), place);
            place
        })
    }
}

pub fn is_one_address(net: IpNet) -> bool {
    net.prefix_len() == net.max_prefix_len()
}

/// The addresses of a /24 or a /64 are in one part.
fn neighbourhood(address: IpAddr) -> u8 {
    if address.is_ipv4() { 24 } else { 64 }
}

fn part_of(address: IpAddr) -> u8 {
    let hash = match address {
        IpAddr::V4(v4) => crc32fast::hash(&v4.octets()[..3]),
        IpAddr::V6(v6) => crc32fast::hash(&v6.octets()[..8]),
    };
    hash.to_le_bytes()[0] % PARTS
}

/// The parts that may have addresses of `wanted`.
pub fn parts_with(wanted: IpNet) -> BTreeSet<u8> {
    let length = neighbourhood(wanted.addr()).max(wanted.prefix_len());
    match wanted.subnets(length) {
        Ok(all) if length - wanted.prefix_len() <= 8 => all.map(|net| part_of(net.addr())).collect(),
        _ => (0..PARTS).collect(),
    }
}

/// Where an address goes when there is no room for it. A group stays among groups.
fn folded(peer: IpNet, prefixes: &Prefixes) -> IpNet {
    match peer.addr() {
        _ if !is_one_address(peer) => peer,
        group if group.is_multicast() => IpNet::new_assert(group, if group.is_ipv4() { 4 } else { 8 }).trunc(),
        address => prefixes.folding(address),
    }
}

/// Contacts that are being added up.
#[derive(Default)]
pub struct Summing {
    owners: Places<Owner>,
    hosts: Places<String>,
    amounts: HashMap<Contact, [u64; 2]>,
    /// All but the above.
    rest: Contacts,
}

impl Summing {
    fn count(&mut self, contact: Contact, both: [u64; 2]) {
        self.amounts.entry(contact).or_default().iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
    }

    /// What `hosts` exchanged in `span` with the peers that are `wanted`. Received multicast is under both its source and its group.
    pub fn of<'a>(
        books: &Books,
        hosts: impl Iterator<Item = &'a str>,
        span: Span,
        wanted: impl Fn(IpNet) -> bool,
    ) -> Self {
        let mut all = Self::default();
        for name in hosts {
            let host = Some(all.hosts.of(&name.into()));
            all.rest.absent.extend((!absences(books, name, span).is_empty()).then(|| name.into()));
            for (report, during) in books.reports(name).filter_map(|one| Some((one, one.span.overlap(span)?))) {
                all.rest.reported.add(during);
                let mut owners = vec![None; report.owners.len()];
                let share = |bytes| if during == report.span { bytes } else { share_within(span, report.span, bytes) };
                for claim in report.interfaces.iter().flat_map(|interface| &interface.claims) {
                    let both = [claim.rx.bytes, claim.tx.bytes].map(share);
                    let peers = match claim.peer {
                        Peer::Address(address) => [Some(address.into()), None],
                        Peer::Folded { prefix, .. } => [Some(prefix), None],
                        Peer::Group { group, source } => [Some(group.into()), source.map(IpNet::from)],
                        Peer::Local => continue,
                        Peer::Unknown => {
                            add(&mut all.rest.unplaced, total(both));
                            continue;
                        }
                    };
                    for peer in peers.into_iter().flatten().filter(|&peer| both != [0; 2] && wanted(peer)) {
                        let owner =
                            *owners[claim.owner].get_or_insert_with(|| all.owners.of(&report.owners[claim.owner]));
                        let served = claim.role == Role::Accepted;
                        all.count(Contact { peer, owner: Some(owner), host, port: claim.port, served }, both);
                    }
                }
            }
        }
        all
    }

    /// Adds those of `more` whose peers are `wanted`.
    pub fn add(&mut self, more: &Contacts, wanted: impl Fn(IpNet) -> bool) {
        let mut owners = vec![None; more.owners.len()];
        let mut hosts = vec![None; more.hosts.len()];
        for &(contact, both) in more.amounts.iter().filter(|(contact, _)| wanted(contact.peer)) {
            let owner = contact.owner.map(|at| at as usize);
            let owner = owner.map(|at| *owners[at].get_or_insert_with(|| self.owners.of(&more.owners[at].0)));
            let host = contact.host.map(|at| at as usize);
            let host = host.map(|at| *hosts[at].get_or_insert_with(|| self.hosts.of(&more.hosts[at])));
            self.count(Contact { owner, host, ..contact }, both);
        }
        add(&mut self.rest.unplaced, more.unplaced);
        self.rest.reported.merge(&more.reported);
        let room = ABSENT.saturating_sub(self.rest.absent.len());
        self.rest.absent.extend(more.absent.iter().take(room).cloned());
    }

    pub fn contact_count(&self) -> usize {
        self.amounts.len()
    }

    /// Leaves `most` contacts as they are, and folds the others into at most twice as many and one for each prefix.
    ///
    /// Half are the largest. The other half go to as many addresses as can be, first those in no site, so that a little
    /// traffic to a stranger is not lost among a fleet's own. A kept address keeps its total, and the others their owners.
    pub fn bound(&mut self, most: usize, prefixes: &Prefixes) {
        if self.amounts.len() <= most {
            return;
        }
        let (mut all, mut small): (Vec<_>, Vec<_>) =
            self.amounts.drain().partition(|(contact, _)| contact.host.is_some());
        all.sort_unstable_by_key(|&(contact, both)| (Reverse(total(both)), contact));
        let mut ranks: HashMap<IpNet, (usize, bool)> = HashMap::default();
        let mut turn = |(place, (contact, _)): (usize, &(Contact, _))| {
            let (rank, is_in_a_site) =
                ranks.entry(contact.peer).or_insert_with(|| (0, prefixes.find(contact.peer).is_some()));
            *rank += 1;
            if place < most / 2 { (0, false, place) } else { (*rank, *is_in_a_site, place) }
        };
        let mut turns: Vec<_> = all.iter().enumerate().map(&mut turn).collect();
        turns.sort_unstable();
        let rest = turns.split_off(most.min(turns.len()));
        self.amounts.extend(turns.into_iter().map(|(.., place)| all[place]));
        small.extend(rest.into_iter().map(|(.., place)| all[place]));

        let kept: HashSet<IpNet> =
            self.amounts.keys().map(|one| one.peer).filter(|&peer| is_one_address(peer)).collect();
        let bare = |peer| Contact { peer, owner: None, host: None, port: None, served: false };
        let mut by_owner = Self::default();
        for (contact, both) in small {
            if kept.contains(&contact.peer) {
                self.count(bare(contact.peer), both);
            } else {
                by_owner.count(Contact { peer: folded(contact.peer, prefixes), host: None, ..contact }, both);
            }
        }
        let mut by_owner: Vec<_> = by_owner.amounts.into_iter().collect();
        by_owner.sort_unstable_by_key(|&(contact, both)| (Reverse(total(both)), contact));
        for (rank, (contact, both)) in by_owner.into_iter().enumerate() {
            self.count(if rank < most { contact } else { bare(contact.peer) }, both);
        }
    }

    /// With only the owners and hosts that `amounts` use.
    fn with(&self, mut amounts: Vec<(Contact, [u64; 2])>) -> Contacts {
        amounts.sort_unstable();
        let mut owners = Places::default();
        let mut hosts = Places::default();
        for (contact, _) in &mut amounts {
            contact.owner = contact.owner.map(|at| owners.of(&at));
            contact.host = contact.host.map(|at| hosts.of(&at));
        }
        Contacts {
            owners: owners.0.into_iter().map(|at| StoredOwner(self.owners.0[at as usize].clone())).collect(),
            hosts: hosts.0.into_iter().map(|at| self.hosts.0[at as usize].clone()).collect(),
            amounts,
            ..Contacts::default()
        }
    }

    pub fn finish(mut self) -> Contacts {
        let amounts = self.amounts.drain().collect();
        let Contacts { owners, hosts, amounts, .. } = self.with(amounts);
        Contacts { owners, hosts, amounts, ..self.rest }
    }

    /// Each part that has addresses, and under `None` what every question needs: the folded prefixes, and what is missing.
    pub fn into_parts(mut self) -> Vec<(Option<u8>, Contacts)> {
        let mut parts = vec![Vec::new(); PARTS.into()];
        for (contact, both) in self.amounts.extract_if(|contact, _| is_one_address(contact.peer)) {
            parts[usize::from(part_of(contact.peer.addr()))].push((contact, both));
        }
        let parts = (0..).zip(parts).filter(|(_, amounts)| !amounts.is_empty());
        let mut parts: Vec<_> = parts.map(|(part, amounts)| (Some(part), self.with(amounts))).collect();
        parts.push((None, self.finish()));
        parts
    }
}
