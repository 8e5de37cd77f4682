//! Whose an RDMA device's bytes are, from the queue pairs that it had in a window.
//!
//! A NIC counts only for the whole port, or for queue pairs that an administrator has bound to counters. Soft RoCE
//! passes tc, where each packet names its queue pair.

mod peers;
mod soft;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::cardinality::Owners;
use crate::model::host_sample::{Claim, Peer};
use crate::model::owner::{Kind, MAX_SHARERS, Owner, RDMA};
use crate::model::text::bounded;
use crate::model::traffic::Traffic;
pub use soft::name_packets;

/// The most queue pairs that one window keeps. With more, it names nobody.
const MOST_SEEN: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueuePair {
    pub number: u32,
    /// The one that made it, unless the kernel did.
    pub thread: Option<u32>,
    /// That of the other end, if it is connected.
    pub remote: Option<u32>,
    /// `None` if its process could not be found.
    pub owner: Option<Owner>,
    /// A listing has it only from the connection manager.
    pub peer: Option<IpAddr>,
    /// The next sequence numbers to be received and sent, if it is connected.
    pub sequence: Option<[u32; 2]>,
}

/// A counter of the driver's that some queue pairs are bound to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BoundCounter {
    pub queue_pairs: Vec<u32>,
    /// Received and sent since it was made.
    pub totals: [Traffic; 2],
}

/// What a port had at one instant.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub queue_pairs: Vec<QueuePair>,
    /// By their numbers.
    pub counters: BTreeMap<u32, BoundCounter>,
}

/// What is needed to make claims of a port's bytes.
pub struct Moved<'a> {
    /// Received, then sent.
    pub traffic: [Traffic; 2],
    /// That of its interface.
    pub mtu: Option<u64>,
    /// What a peer becomes when it is folded with its like.
    pub fold: &'a mut dyn FnMut(IpAddr) -> Option<Peer>,
}

/// A queue pair within one window.
#[derive(Clone, Debug)]
struct Seen {
    /// As it was last listed.
    latest: QueuePair,
    /// Its sequence numbers when the window began, if it was there then.
    began: Option<[u32; 2]>,
    /// It was in the last listing.
    lasts: bool,
    /// It was there as the window ended, so its last bytes can be in the next.
    outlasts: bool,
}

/// A number can be used again: by another thread, or for another peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    number: u32,
    thread: Option<u32>,
    /// Tells its earlier uses apart. It is 0 for the latest.
    earlier: usize,
}

/// One port of an RDMA device, followed from window to window.
#[derive(Debug, Default)]
pub struct Port {
    seen: BTreeMap<Key, Seen>,
    counters: BTreeMap<u32, BoundCounter>,
    counters_before: BTreeMap<u32, BoundCounter>,
    /// Some of this window's queue pairs may not be known.
    is_partial: bool,
    is_ending: bool,
    /// Its driver has been seen to move sequence numbers. Some give the first ones for ever.
    tells_sequences: bool,
    /// Where soft RoCE's packets for each queue pair came from.
    heard_from: BTreeMap<u32, IpAddr>,
}

/// Whether the bytes of a queue pair of this `ib_qp_type` are counted as RDMA. Those of the fabric's management and of
/// raw Ethernet are not.
pub fn carries_data(kind: u32) -> bool {
    ![0, 1, 8].contains(&kind)
}

/// RDMA of which no owner is known.
pub fn unnamed() -> Owner {
    Owner { program: Some(RDMA.into()), ..Owner::of_kind(Kind::Bypass) }
}

/// The one owner of all these, if they are of one job or one program.
fn sole_owner<'a>(mut all: impl Iterator<Item = &'a QueuePair>) -> Option<Owner> {
    let mut sole = all.next()?.owner.clone()?;
    for other in all {
        let other = other.owner.as_ref()?;
        if *other != sole {
            (sole.job.is_some() && (&sole.job, sole.uid) == (&other.job, other.uid)).then_some(())?;
            sole.program.take_if(|own| Some(&*own) != other.program.as_ref());
        }
    }
    Some(Owner { via: Some(RDMA.into()), ..sole })
}

/// "job 7 (u1001)", or "u1001's ib_write_bw".
fn label(owner: &Owner) -> String {
    bounded(&match (owner.job.as_ref().or(owner.pod.as_ref()).and(owner.workload()), &owner.user) {
        (Some(workload), Some(user)) => format!("{workload} ({user})"),
        (_, Some(user)) => owner.of_user(user),
        _ => owner.what(),
    })
}

fn shared(users: &[&Seen]) -> Owner {
    let name = |seen: &&Seen| seen.latest.owner.as_ref().map_or("a process that has ended".into(), label);
    let mut names: Vec<String> = users.iter().map(name).collect::<BTreeSet<_>>().into_iter().collect();
    if names.len() > MAX_SHARERS {
        let more = names.split_off(MAX_SHARERS - 1).len();
        names.push(format!("{more} more"));
    }
    let is_anybody_known = users.iter().any(|seen| seen.latest.owner.is_some());
    Owner { shared_by: if is_anybody_known { names.into() } else { Box::default() }, ..unnamed() }
}

impl Key {
    fn of(queue_pair: &QueuePair) -> Self {
        Self { number: queue_pair.number, thread: queue_pair.thread, earlier: 0 }
    }
}

impl Seen {
    /// The packets that it received and sent, unless it came or went in the window. The numbers have 24 bits.
    fn rise(&self) -> Option<[u64; 2]> {
        let (began, ended) = self.began.zip(self.latest.sequence).filter(|_| self.lasts)?;
        Some([0, 1].map(|way| u64::from(ended[way].wrapping_sub(began[way]) & 0xff_ffff)))
    }
}

impl Port {
    /// Takes in a queue pair that a program has made ready. It may have gone since, and so be in no listing.
    pub fn ready(&mut self, latest: QueuePair) {
        if self.seen.len() >= MOST_SEEN {
            return self.is_partial = true;
        }
        let key = Key::of(&latest);
        let led_elsewhere = |known: &QueuePair| {
            known.remote.is_some() && (known.remote, known.peer.or(latest.peer)) != (latest.remote, latest.peer)
        };
        if let Some(before) = self.seen.remove(&key).filter(|before| led_elsewhere(&before.latest)) {
            self.seen.insert(Key { earlier: self.seen.len() + 1, ..key }, Seen { lasts: false, ..before });
        }
        self.seen.insert(key, Seen { latest, began: None, lasts: true, outlasts: self.is_ending });
    }

    /// Takes in what it has now. `None` if that could not be listed.
    pub fn glance(&mut self, listing: Option<Listing>) {
        let Some(listing) = listing else { return self.is_partial = true };
        self.seen.values_mut().for_each(|seen| seen.lasts = false);
        for latest in listing.queue_pairs {
            let key = Key::of(&latest);
            let before = self.seen.remove(&key);
            // A queue pair that is being taken down loses its connection before it goes.
            let known = before.as_ref().map(|seen| &seen.latest);
            let peer = latest.peer.or(known.and_then(|known| known.peer));
            let remote = latest.remote.or(known.and_then(|known| known.remote));
            let owner = latest.owner.or_else(|| known?.owner.clone());
            let began = before.and_then(|seen| seen.began);
            let latest = QueuePair { peer, remote, owner, ..latest };
            self.seen.insert(key, Seen { latest, began, lasts: true, outlasts: self.is_ending });
        }
        self.counters.extend(listing.counters);
    }

    /// Call it just before the window's bytes are read. The listing that follows them comes a moment later.
    pub fn end(&mut self) {
        self.is_ending = true;
        self.seen.values_mut().for_each(|seen| seen.outlasts = seen.lasts);
    }

    /// Begins a window, with the last listing.
    pub fn open(&mut self) {
        self.seen.retain(|_, seen| std::mem::take(&mut seen.outlasts) || seen.lasts);
        self.seen.values_mut().for_each(|seen| seen.began = seen.latest.sequence);
        let numbers: BTreeSet<u32> = self.seen.keys().map(|key| key.number).collect();
        self.heard_from.retain(|number, _| numbers.contains(number));
        self.counters.retain(|_, counter| counter.queue_pairs.iter().any(|number| numbers.contains(number)));
        self.counters_before.clone_from(&self.counters);
        (self.is_partial, self.is_ending) = (false, false);
    }

    /// The claims on what a NIC's port counted since [`Self::open`]. They add up to it.
    pub fn claims(&mut self, mut moved: Moved, owners: &mut Owners) -> Vec<Claim> {
        self.tells_sequences |= self.seen.values().any(|seen| seen.rise().is_some_and(|rise| rise != [0; 2]));
        let is_idle = |seen: &&Seen| self.tells_sequences && seen.rise() == Some([0; 2]);
        let mut users: Vec<&Seen> = self.seen.values().filter(|seen| !is_idle(seen) && !self.is_partial).collect();
        let (mut claims, mut left) = (Vec::new(), moved.traffic);
        let mut claim = |users: &[&Seen], traffic| {
            let owner = sole_owner(users.iter().map(|seen| &seen.latest)).unwrap_or_else(|| shared(users));
            moved.traffic = traffic;
            for (peer, [rx, tx]) in peers::divide(users, &mut moved) {
                claims.push(Claim { owner: owners.intern(&owner), peer, rx, tx, ..Claim::default() });
            }
        };
        for (number, counter) in &self.counters {
            let before = self.counters_before.get(number).map(|before| before.totals).unwrap_or_default();
            let own = [0, 1].map(|way| {
                let rise = counter.totals[way].saturating_sub(before[way]);
                Traffic {
                    bytes: rise.bytes.min(left[way].bytes),
                    frames: rise.frames.min(left[way].frames),
                    padding: 0,
                }
            });
            // Of one that has gone, the last bytes are in no counter that was read.
            let is_bound = |seen: &Seen| counter.queue_pairs.contains(&seen.latest.number);
            let bound: Vec<&Seen> = users.iter().copied().filter(|seen| is_bound(seen)).collect();
            users.retain(|seen| !is_bound(seen) || !seen.lasts);
            left = [0, 1].map(|way| left[way].saturating_sub(own[way]));
            claim(&bound, own);
        }
        claim(&users, left);
        claims
    }
}
