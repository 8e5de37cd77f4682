//! Charges each byte to the end that opened the connection: the person who pulls a dataset, not the file server.
//!
//! Bytes that were accepted from agents form a pool, which the senders that opened share pro rata, each capped at
//! what it sent. A wrong role can therefore move a name but never a total.

use std::collections::{BTreeMap, BTreeSet};

use super::address_map::Far;
use super::entries::{Entries, Entry, Numbered, Part};
use super::grouping::to_sites;
use crate::answer::{ClaimRow, PeerShare};
use crate::model::host_sample::Peer;
use crate::model::owner::{Kind, Owner, Role};
use crate::model::service_port::ServicePort;
use crate::model::time::{Span, Time, share_within};
use crate::model::traffic::{add, apportion, total};
use crate::samples::books::Timing;

/// Peers listed under one claim.
const PEERS: usize = 5;

/// A host, an owner, whether it received, and a port.
pub(super) type RowKey<'a> = (&'a str, &'a Owner, bool, Option<ServicePort>);

#[derive(Default)]
struct Charged<'a> {
    by_site: BTreeMap<&'a str, u64>,
    by_peer: BTreeMap<Option<String>, u64>,
    served: u64,
    for_unknown: u64,
}

/// Which accounts settle with which, in order: each the bidding ones and the pooled ones.
struct Pools {
    parts: Vec<Part>,
    pools: Vec<[Vec<usize>; 2]>,
}

fn pools_by<'a, K: Ord>(entries: &[Entry<'a>], pool: impl Fn(&Entry<'a>) -> Option<K>) -> Vec<[Vec<usize>; 2]> {
    let mut pools: BTreeMap<K, [Vec<usize>; 2]> = BTreeMap::new();
    for (at, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.part != Part::Own) {
        if let Some(key) = pool(entry) {
            pools.entry(key).or_default()[usize::from(entry.part != Part::Bid)].push(at);
        }
    }
    pools.into_values().filter(|sides| sides.iter().all(|side| !side.is_empty())).collect()
}

impl Pools {
    /// Where both ends know the other's name, the pool is theirs alone. What is left of it joins the pool of the site
    /// pair only if the other host folded some of its peers, and so may hold the rest.
    fn of(entries: &[Entry]) -> Self {
        let mut pools = pools_by(entries, |entry| match entry.far {
            Far::Host(far) => Some(if entry.received { (far, entry.host) } else { (entry.host, far) }),
            Far::Peer(_) => None,
        });
        let vague = entries.iter().filter(|entry| entry.part != Part::Own && matches!(entry.far, Far::Peer(_)));
        let vague: BTreeSet<_> = vague.map(|entry| (entry.host, entry.sites)).collect();
        pools.extend(pools_by(entries, |entry| match entry.far {
            Far::Host(far) if !vague.contains(&(far, entry.sites)) => None,
            _ => Some(entry.sites),
        }));
        Self { parts: entries.iter().map(|entry| entry.part).collect(), pools }
    }

    /// What each account is charged, given what each claimed.
    fn charged(&self, claimed: &[u64]) -> Vec<u64> {
        let mut open = claimed.to_vec();
        for sides in &self.pools {
            let sum = |side: &Vec<usize>| total(side.iter().map(|&at| open[at]));
            let moved = sum(&sides[0]).min(sum(&sides[1]));
            for side in sides.iter().filter(|_| moved > 0) {
                if let [only] = side[..] {
                    open[only] -= moved;
                    continue;
                }
                let shares = apportion(moved, &side.iter().map(|&at| open[at]).collect::<Vec<_>>());
                side.iter().zip(shares).for_each(|(&at, share)| open[at] = open[at].saturating_sub(share));
            }
        }
        let each = self.parts.iter().zip(claimed).zip(open);
        each.map(|((&part, claimed), open)| if part == Part::Bid { claimed - open } else { open }).collect()
    }
}

/// What the accounts of one window claimed, and what of it is open: pooled bytes that no bid took, or bids that found none.
struct Window {
    claimed: Vec<u64>,
    open: Vec<u64>,
}

/// Leaves each byte of `entries` under the account that it is charged to, in the window in which it was counted.
///
/// Each window is settled by itself, so that an owner's bytes do not depend on the span that is asked about. Two hosts'
/// clocks differ and bytes take time to arrive, so what is left of its pools goes to the bids that are left in the
/// windows beside it, and then to those whose rate changed, up to what that change moves in the clocks' error.
pub fn settle(entries: &mut Entries, Timing { window, clock_error, .. }: Timing) {
    let Entries { accounts, windows, amounts } = &*entries;
    if accounts.all.iter().all(|entry| entry.part == Part::Own) {
        return;
    }
    let (pools, count) = (Pools::of(&accounts.all), accounts.all.len());
    let is_bid = |account: usize| pools.parts[account] == Part::Bid;
    let mut by_end: BTreeMap<Time, Vec<(usize, usize, u64)>> = BTreeMap::new();
    for &amount in amounts {
        by_end.entry(windows.all[amount.1].end.ceil(window)).or_default().push(amount);
    }
    let mut all: BTreeMap<Time, Window> = BTreeMap::new();
    let mut settled = Vec::new();
    for (&end, own) in &by_end {
        let mut claimed = vec![0; count];
        own.iter().for_each(|&(account, _, bytes)| add(&mut claimed[account], bytes));
        let mut charged = pools.charged(&claimed);
        let open = (0..count).map(|at| if is_bid(at) { claimed[at] - charged[at] } else { charged[at] }).collect();
        for &(account, window, bytes) in own.iter().filter(|(account, ..)| is_bid(*account)) {
            let share = bytes.min(charged[account]);
            settled.push((account, window, share));
            charged[account] -= share;
        }
        all.insert(end, Window { claimed, open });
    }
    for (&end, own) in &by_end {
        let mut left = all[&end].open.clone();
        let pooled = own.iter().filter(|(account, ..)| pools.parts[*account] == Part::Pooled);
        if let Some(&(_, counted_in, _)) = pooled.max_by_key(|one| one.2) {
            let mut offer = |bids: &mut [u64]| {
                let both: Vec<u64> = (0..count).map(|at| if is_bid(at) { bids[at] } else { left[at] }).collect();
                for (account, bytes) in pools.charged(&both).into_iter().enumerate() {
                    if !is_bid(account) {
                        left[account] = bytes;
                    } else if bytes > 0 {
                        bids[account] -= bytes;
                        settled.push((account, counted_in, bytes));
                    }
                }
            };
            let beside = [end - window, end + window];
            beside.iter().for_each(|end| all.get_mut(end).into_iter().for_each(|other| offer(&mut other.open)));
            let claims = [beside[0], end, beside[1]].map(|end| all.get(&end).map(|window| &window.claimed));
            let in_flight = |account: usize| {
                let [before, own, after] = claims.map(|claimed| claimed.map_or(0, |claimed| claimed[account]));
                let change = own.abs_diff(before).max(own.abs_diff(after));
                share_within(Span::new(end - clock_error, end), Span::new(end - window, end), change)
            };
            offer(&mut (0..count).map(in_flight).collect::<Vec<_>>());
        }
        for &(account, window, bytes) in own.iter().filter(|(account, ..)| !is_bid(*account)) {
            let share = bytes.min(left[account]);
            settled.push((account, window, share));
            left[account] -= share;
        }
    }
    let (mut own, mut places) = (Numbered::default(), vec![None; accounts.all.len()]);
    settled.retain(|&(.., bytes)| bytes > 0);
    for (account, ..) in &mut settled {
        let entry = Entry { part: Part::Own, ..accounts.all[*account] };
        *account = *places[*account].get_or_insert_with(|| own.place(entry));
    }
    entries.accounts = own;
    entries.amounts = settled;
}

fn describe(far: Far) -> Option<String> {
    match far {
        Far::Host(host) => Some(host.into()),
        Far::Peer(Peer::Address(address) | Peer::Group { group: address, .. }) => Some(address.to_string()),
        Far::Peer(Peer::Folded { prefix, .. }) if prefix.prefix_len() > 0 => Some(prefix.to_string()),
        Far::Peer(_) => None,
    }
}

/// One row for each owner on each host, and for each port that the entries have; largest first.
pub fn rows<'a>(entries: impl Iterator<Item = (Entry<'a>, u64)>) -> Vec<ClaimRow> {
    let mut rows: BTreeMap<RowKey, Charged> = BTreeMap::new();
    for (entry, bytes) in entries {
        if bytes > 0 {
            let row = rows.entry((entry.host, entry.owner, entry.received, entry.port)).or_default();
            let sum = row.by_peer.entry(describe(entry.far)).or_default();
            *sum = sum.saturating_add(bytes);
            let sum = row.by_site.entry(entry.sites.1).or_default();
            *sum = sum.saturating_add(bytes);
            row.served = row.served.saturating_add(if entry.role == Role::Accepted { bytes } else { 0 });
            add(&mut row.for_unknown, if entry.part == Part::StandIn { bytes } else { 0 });
        }
    }
    let row = |((host, owner, received, port), charged): (RowKey, Charged)| {
        let bytes = total(charged.by_peer.values().copied());
        let named = charged.by_peer.into_iter().filter_map(|(peer, bytes)| Some(PeerShare { peer: peer?, bytes }));
        let mut peers: Vec<_> = named.collect();
        peers.sort_by_key(|peer| std::cmp::Reverse(peer.bytes));
        let (peer_count, served) = (peers.len(), charged.served > bytes / 2);
        peers.truncate(PEERS);
        ClaimRow {
            owner: owner.clone(),
            host: (!host.is_empty()).then(|| host.into()),
            port,
            received,
            served,
            bytes,
            for_unknown_bytes: charged.for_unknown,
            peers,
            peer_count,
            to_sites: charged
                .by_site
                .into_iter()
                .filter(|(site, _)| !site.is_empty())
                .map(|(site, bytes)| (site.into(), bytes))
                .collect(),
            owners: 1,
            host_count: usize::from(!host.is_empty()),
            ..ClaimRow::default()
        }
    };
    let mut rows: Vec<ClaimRow> = rows.into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
    rows
}

/// The `limit` largest rows, and a last one of kind `other` that holds the rest.
pub fn shorten(rows: Vec<ClaimRow>, limit: usize) -> Vec<ClaimRow> {
    let (mut listed, mut rest): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.owner.kind != Kind::Other);
    let lost: Vec<ClaimRow> = listed.extract_if(.., |row| row.owner.kind.is_the_links()).collect();
    rest.extend(listed.split_off(limit.min(listed.len())));
    listed.extend(lost);
    if !rest.is_empty() {
        let bytes = total(rest.iter().map(|row| row.bytes));
        let usual_bps = rest.iter().map(|row| row.usual_bps).collect::<Option<Vec<u64>>>().map(total);
        listed.push(ClaimRow {
            bytes,
            for_unknown_bytes: total(rest.iter().map(|row| row.for_unknown_bytes)),
            usual_bps,
            to_sites: to_sites(&rest),
            owners: rest.iter().map(|row| row.owners).sum(),
            ..ClaimRow::default()
        });
    }
    // A copy, since an allocator may keep all the room of a list that is shrunk.
    let mut exact = Vec::with_capacity(listed.len());
    exact.append(&mut listed);
    exact
}
