//! Divides the kernel NFS client's bytes among the users of its calls. The total stays what the wire had.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::cardinality::Owners;
use super::classify::{Count, Counts, Ends};
use crate::model::owner::{NFS, Owner};
use crate::model::pro_rata::{self, Segments};
use crate::model::service_port::ServicePort;
use crate::model::traffic::{Fare, Traffic, apportion, scale, total};

/// Bytes received and sent, with the headers of RPC but not those of TCP. It lasts while a call is awaited.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    /// Of the calls that ended in this window.
    ended: [u64; 2],
    /// Of those that have ended since. The wire's counts take a while to read, so they may have some of these.
    since: [u64; 2],
    /// Of the reads and writes that have begun and not ended.
    awaited: [u64; 2],
    /// What earlier windows gave for calls that had not ended in them.
    advance: [u64; 2],
}

impl Account {
    pub fn enter(&mut self, ended: [u64; 2], change_in_awaited: [i64; 2]) {
        self.since = [0, 1].map(|way| self.since[way].saturating_add(ended[way]));
        self.awaited = [0, 1].map(|way| self.awaited[way].saturating_add_signed(change_in_awaited[way]));
    }

    /// Ends a window, before the wire's counts are read. `false` if nothing is left in it.
    pub fn cut(&mut self) -> bool {
        self.ended = std::mem::take(&mut self.since);
        [self.ended, self.awaited] != [[0; 2]; 2]
    }

    fn under_way(&self, way: usize) -> u64 {
        self.awaited[way].saturating_add(self.since[way])
    }
}

/// One owner's calls to one server.
#[derive(Debug)]
pub struct Calls<'a> {
    /// `None` for the kernel's own. Its `dataset` is the export, where the calls say.
    pub owner: Option<Owner>,
    pub server: IpAddr,
    pub account: &'a mut Account,
}

/// Each one's part of the payload `seen`. What ended calls do not explain is advanced to those that are under way, and
/// taken off when they end.
fn settle(calls: &mut [&mut Calls], way: usize, seen: u64) -> Vec<u64> {
    let mut due = Vec::new();
    for Calls { account, .. } in calls.iter_mut() {
        due.push(account.ended[way].saturating_sub(account.advance[way]));
        account.advance[way] = account.advance[way].saturating_sub(account.ended[way]).min(account.under_way(way));
    }
    // An advance to the wrong one of them leaves another short, until that call's own bytes come.
    let advanced = total(calls.iter().map(|own| own.account.advance[way]));
    let short = apportion(total(due.iter().copied()).saturating_sub(seen).min(advanced), &due);
    for ((own, due), short) in calls.iter_mut().zip(&mut due).zip(short) {
        own.account.since[way] = own.account.since[way].saturating_add(short);
        *due = due.saturating_sub(short);
    }
    let room: Vec<u64> = calls.iter().map(|own| own.account.under_way(way) - own.account.advance[way]).collect();
    let early = seen.saturating_sub(total(due.iter().copied())).min(total(room.iter().copied()));
    for (((own, due), part), room) in calls.iter_mut().zip(&mut due).zip(apportion(early, &room)).zip(room) {
        own.account.advance[way] += part.min(room);
        *due = due.saturating_add(part);
    }
    due
}

/// A call that only looks something up does not say on which export. If its owner used only one, it was that.
fn users(calls: &mut [&mut Calls], seen: [u64; 2], only_export: Option<String>) -> Vec<(Option<Owner>, [u64; 2])> {
    let due = [0, 1].map(|way| settle(calls, way, seen[way]));
    let mut exports: BTreeMap<Owner, Option<&String>> = BTreeMap::new();
    let bare = |owner: &Owner| Owner { dataset: None, ..owner.clone() };
    for (owner, export) in
        calls.iter().filter_map(|own| Some((own.owner.as_ref()?, own.owner.as_ref()?.dataset.as_ref()?)))
    {
        exports
            .entry(bare(owner))
            .and_modify(|known| *known = known.filter(|known| *known == export))
            .or_insert(Some(export));
    }
    let mut sums: BTreeMap<Option<Owner>, [u64; 2]> = BTreeMap::new();
    for (n, own) in calls.iter().enumerate() {
        let owner = own.owner.as_ref().map(|owner| {
            let dataset =
                owner.dataset.as_ref().or(exports.get(owner).copied().flatten()).or(only_export.as_ref()).cloned();
            Owner { through: Some(NFS.into()), dataset, ..owner.clone() }
        });
        let sum = sums.entry(owner).or_default();
        *sum = [0, 1].map(|way| sum[way].saturating_add(due[way][n]));
    }
    sums.into_iter().collect()
}

/// An interface, the host's address, and the server's port.
type Way = (u32, IpAddr, Option<ServicePort>);

/// `only_export` gives a server's export, if the host has just one of them mounted.
pub fn divide(
    counts: &mut Counts,
    owners: &mut Owners,
    calls: &mut [Calls],
    only_export: impl Fn(IpAddr) -> Option<String>,
) {
    // Several connections and cores are one here: nothing says which of them a call took.
    // A server with no bytes in this window has its accounts settled too.
    let mut sockets: BTreeMap<IpAddr, BTreeMap<Way, Count>> =
        calls.iter().map(|own| (own.server, BTreeMap::new())).collect();
    for (&interface, counts) in counts.iter_mut().filter(|_| !calls.is_empty()) {
        counts.retain(|count| {
            let (Ends::Ip { local, peer }, Some(owner)) = (count.ends, count.owner) else { return true };
            if owners.list()[owner].is_kernel_nfs() {
                let empty = Count { rx: Traffic::default(), tx: Traffic::default(), fare: Fare::default(), ..*count };
                let sum = sockets.entry(peer).or_default().entry((interface, local, count.port)).or_insert(empty);
                sum.rx += count.rx;
                sum.tx += count.tx;
                sum.fare += count.fare;
            }
            !owners.list()[owner].is_kernel_nfs()
        });
    }
    for (server, sockets) in sockets {
        let segments = Segments::of(server.is_ipv6(), None);
        let payload = |count: &Count| [count.rx, count.tx].map(|traffic| segments.payload(traffic));
        let seen = [0, 1].map(|way| total(sockets.values().map(|own| payload(own)[way])));
        let mut own: Vec<_> = calls.iter_mut().filter(|own| own.server == server).collect();
        let users = users(&mut own, seen, only_export(server));
        // The calls stand for what TCP sent again too, unless they are so few that others must be missing.
        let whole = [0, 1].map(|way| {
            let said = total(users.iter().map(|(_, bytes)| bytes[way]));
            if said >= seen[way] / 2 { said } else { seen[way] }
        });
        for ((interface, ..), count) in sockets {
            let payloads: Vec<[u64; 2]> = users
                .iter()
                .map(|(_, bytes)| [0, 1].map(|way| scale(payload(&count)[way], bytes[way], whole[way])))
                .collect();
            let parts = pro_rata::divide([count.rx, count.tx], &payloads, segments);
            for (owner, [rx, tx]) in users
                .iter()
                .map(|(owner, _)| owner.as_ref())
                .chain([None])
                .zip(parts)
                .filter(|(_, parts)| *parts != [Traffic::default(); 2])
            {
                let (owner, fare) =
                    (owner.map(|owner| owners.intern(owner)).or(count.owner), pro_rata::fare(count.fare, count.tx, tx));
                counts.entry(interface).or_default().push(Count { owner, rx, tx, fare, ..count });
            }
        }
    }
}
