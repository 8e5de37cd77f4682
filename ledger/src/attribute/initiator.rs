//! Charges each byte to the end that opened the connection: the person who pulls a dataset, not the file server.
//!
//! Bytes that were accepted from agents form a pool, which the senders that opened share pro rata, each capped at
//! what it sent. A wrong role can therefore move a name but never a total.

use std::collections::{BTreeMap, BTreeSet};

use super::address_map::Far;
use super::entries::{Entry, Part};
use super::grouping::to_sites;
use crate::answer::{ClaimRow, PeerShare};
use crate::model::host_sample::Peer;
use crate::model::owner::{Kind, Owner, Role};
use crate::model::traffic::{apportion, total};

/// Peers listed under one claim.
const PEERS: usize = 5;

#[derive(Default)]
struct Charged<'a> {
    by_site: BTreeMap<&'a str, u64>,
    by_peer: BTreeMap<Option<String>, u64>,
    served: u64,
}

/// Which accounts settle with which, in order: each the bidding ones and the pooled ones.
pub struct Pools {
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
    pub fn of(entries: &[Entry]) -> Self {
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
    pub fn charged(&self, claimed: &[u64]) -> Vec<u64> {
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

fn describe(far: Far) -> Option<String> {
    match far {
        Far::Host(host) => Some(host.into()),
        Far::Peer(Peer::Address(address) | Peer::Group { group: address, .. }) => Some(address.to_string()),
        Far::Peer(Peer::Folded { prefix, .. }) if prefix.prefix_len() > 0 => Some(prefix.to_string()),
        Far::Peer(_) => None,
    }
}

/// One row for each owner on each host, largest first. No entry may come twice.
pub fn charge<'a>(entries: impl Iterator<Item = (Entry<'a>, u64)>) -> Vec<ClaimRow> {
    let mut accounts: Vec<(Entry, u64)> = entries.collect();
    accounts.sort_unstable();
    let (entries, claimed): (Vec<Entry>, Vec<u64>) = accounts.into_iter().unzip();
    let mut rows: BTreeMap<(&str, &Owner, bool), Charged> = BTreeMap::new();
    for (entry, bytes) in entries.iter().zip(Pools::of(&entries).charged(&claimed)) {
        if bytes > 0 {
            let row = rows.entry((entry.host, entry.owner, entry.received)).or_default();
            let sum = row.by_peer.entry(describe(entry.far)).or_default();
            *sum = sum.saturating_add(bytes);
            let sum = row.by_site.entry(entry.sites.1).or_default();
            *sum = sum.saturating_add(bytes);
            row.served = row.served.saturating_add(if entry.role == Role::Accepted { bytes } else { 0 });
        }
    }
    let row = |((host, owner, received), charged): ((&str, &Owner, bool), Charged)| {
        let bytes = total(charged.by_peer.values().copied());
        let named = charged.by_peer.into_iter().filter_map(|(peer, bytes)| Some(PeerShare { peer: peer?, bytes }));
        let mut peers: Vec<_> = named.collect();
        peers.sort_by_key(|peer| std::cmp::Reverse(peer.bytes));
        let (peer_count, served) = (peers.len(), charged.served > bytes / 2);
        peers.truncate(PEERS);
        ClaimRow {
            owner: owner.clone(),
            host: Some(host.into()),
            received,
            served,
            bytes,
            peers,
            peer_count,
            to_sites: charged
                .by_site
                .into_iter()
                .filter(|(site, _)| !site.is_empty())
                .map(|(site, bytes)| (site.into(), bytes))
                .collect(),
            owners: 1,
            host_count: 1,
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
    let lost: Vec<ClaimRow> = listed.extract_if(.., |row| row.owner.kind == Kind::LostInTransit).collect();
    rest.extend(listed.split_off(limit.min(listed.len())));
    listed.extend(lost);
    if !rest.is_empty() {
        let bytes = total(rest.iter().map(|row| row.bytes));
        let usual_bps = rest.iter().map(|row| row.usual_bps).collect::<Option<Vec<u64>>>().map(total);
        listed.push(ClaimRow {
            bytes,
            usual_bps,
            to_sites: to_sites(&rest),
            owners: rest.iter().map(|row| row.owners).sum(),
            ..ClaimRow::default()
        });
    }
    listed.shrink_to_fit();
    listed
}
