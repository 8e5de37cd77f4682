//! Charges each byte to the end that opened the connection: the person who pulls a dataset, not the file server.
//!
//! Bytes that were accepted from agents form a pool, which the senders that opened share pro rata, each capped at
//! what it sent. A wrong role can therefore move a name but never a total.

use std::collections::{BTreeMap, BTreeSet};

use crate::census::Far;
use crate::crossing::{Entry, Part};
use crate::explanation::{ClaimRow, PeerShare};
use crate::grouping::to_sites;
use crate::owner::{Kind, Owner, Role};
use crate::report::Peer;
use crate::traffic::{apportion, total};

/// Peers listed under one claim.
const PEERS: usize = 5;

struct Account<'a> {
    entry: Entry<'a>,
    /// What is still pooled, or still bid.
    open: u64,
    charged: u64,
}

#[derive(Default)]
struct Charged<'a> {
    by_site: BTreeMap<&'a str, u64>,
    by_peer: BTreeMap<Option<String>, u64>,
    served: u64,
}

/// Moves what it can from the pooled accounts among `members` to the bidding ones.
fn settle(accounts: &mut [Account], members: &[usize]) {
    let (bids, pool): (Vec<usize>, Vec<usize>) = members.iter().partition(|&&at| accounts[at].entry.part == Part::Bid);
    let open = |side: &[usize]| side.iter().map(|&at| accounts[at].open).collect::<Vec<u64>>();
    let (offered, pooled) = (open(&bids), open(&pool));
    let moved = total(offered.iter().copied()).min(total(pooled.iter().copied()));
    for (&at, share) in bids.iter().zip(apportion(moved, &offered)) {
        accounts[at].open = accounts[at].open.saturating_sub(share);
        accounts[at].charged += share;
    }
    for (&at, share) in pool.iter().zip(apportion(moved, &pooled)) {
        accounts[at].open = accounts[at].open.saturating_sub(share);
    }
}

fn settle_by<'a, K: Ord>(accounts: &mut [Account<'a>], pool: impl Fn(&Entry<'a>) -> Option<K>) {
    let mut pools: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    for (at, account) in accounts.iter().enumerate().filter(|(_, account)| account.entry.part != Part::Own) {
        if let Some(key) = pool(&account.entry) {
            pools.entry(key).or_default().push(at);
        }
    }
    for members in pools.values() {
        settle(accounts, members);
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

/// One row for each owner on each host, largest first.
pub fn charge<'a>(entries: impl Iterator<Item = (Entry<'a>, u64)>) -> Vec<ClaimRow> {
    let mut sums: BTreeMap<Entry, u64> = BTreeMap::new();
    for (entry, bytes) in entries.filter(|(_, bytes)| *bytes > 0) {
        let sum = sums.entry(entry).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut accounts: Vec<_> = sums.into_iter().map(|(entry, open)| Account { entry, open, charged: 0 }).collect();

    // Where both ends know the other's name, the pool is theirs alone. What is left of it joins the pool of the site
    // pair only if the other host folded some of its peers, and so may hold the rest.
    settle_by(&mut accounts, |entry| match entry.far {
        Far::Host(far) => Some(if entry.received { (far, entry.host) } else { (entry.host, far) }),
        Far::Peer(_) => None,
    });
    let vague = accounts.iter().map(|account| account.entry);
    let vague = vague.filter(|entry| entry.part != Part::Own && matches!(entry.far, Far::Peer(_)));
    let vague: BTreeSet<_> = vague.map(|entry| (entry.host, entry.sites)).collect();
    settle_by(&mut accounts, |entry| match entry.far {
        Far::Host(far) if !vague.contains(&(far, entry.sites)) => None,
        _ => Some(entry.sites),
    });

    let mut rows: BTreeMap<(&str, &Owner, bool), Charged> = BTreeMap::new();
    for Account { entry, open, charged } in accounts {
        let bytes = if entry.part == Part::Bid { charged } else { open };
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
    listed
}
