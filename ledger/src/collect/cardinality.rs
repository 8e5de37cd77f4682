//! Bounds a report's size without dropping a byte: small ports fold first, then small peers, and small owners last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;

use super::port_folding::{self, Whole};
use crate::model::host_sample::{Claim, Peer};
use crate::model::owner::{Kind, Owner, Role};
use crate::model::traffic::{add, total};

/// Claims on one interface that keep their peer's address.
pub const EXACT_CLAIMS: usize = 64;
/// Claims that dividing by port may add on one interface.
pub const CLAIMS_FOR_PORTS: usize = 64;
/// Owners on one interface that keep their name.
pub const NAMED_OWNERS: usize = 64;
/// Users who keep their name once their programs have been folded.
const NAMED_USERS: usize = 32;
/// No interface has more claims than this after folding.
pub const MAX_CLAIMS: usize = 2048;

/// The owners that a report's claims point to, each listed once.
#[derive(Debug, Default)]
pub struct Owners {
    list: Vec<Owner>,
    index: HashMap<Owner, usize>,
}

impl Owners {
    pub fn intern(&mut self, owner: &Owner) -> usize {
        self.index.get(owner).copied().unwrap_or_else(|| {
            self.list.push(owner.clone());
            self.index.insert(owner.clone(), self.list.len() - 1);
            self.list.len() - 1
        })
    }

    pub fn list(&self) -> &[Owner] {
        &self.list
    }

    /// The owners that `claims` use; their indexes are rewritten to match.
    pub fn keep_used<'a>(&self, claims: impl IntoIterator<Item = &'a mut Claim>) -> Vec<Owner> {
        let mut used = Self::default();
        for claim in claims {
            claim.owner = used.intern(&self.list[claim.owner]);
        }
        used.list
    }
}

fn size(claim: &Claim) -> u64 {
    total([claim.rx.bytes, claim.tx.bytes])
}

/// Adds up claims that differ at most in their ports, and puts the largest first.
fn merge(claims: impl IntoIterator<Item = Whole>) -> Vec<Whole> {
    let mut merged: HashMap<(usize, Role, Peer), usize> = HashMap::default();
    let mut out: Vec<Whole> = Vec::new();
    for whole in claims {
        let claim = &whole.claim;
        let at = *merged.entry((claim.owner, claim.role, claim.peer.clone())).or_insert(out.len());
        if let Some(sum) = out.get_mut(at) {
            sum.add(whole);
        } else {
            out.push(whole);
        }
    }
    out.sort_unstable_by(|Whole { claim: a, .. }, Whole { claim: b, .. }| size(b).cmp(&size(a)).then_with(|| a.cmp(b)));
    out
}

/// The `keep` keys with the most bytes.
fn largest<K: Ord + Copy>(sizes: impl Iterator<Item = (K, u64)>, keep: usize) -> BTreeSet<K> {
    let mut sums: BTreeMap<K, u64> = BTreeMap::new();
    for (key, bytes) in sizes {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, bytes)| Reverse(*bytes));
    sums.into_iter().take(keep).map(|(key, _)| key).collect()
}

/// The claims that differ at most in their ports.
struct Alike {
    bytes: u64,
    /// The place of one of them.
    first: usize,
}

/// A busy host has tens of thousands of claims, so they stay where they are, and only their sizes are ranked.
fn fold_peers(claims: &mut [Claim], mut folded: impl FnMut(IpAddr) -> Option<Peer>) {
    fn key(claim: &Claim) -> (usize, Role, &Peer) {
        (claim.owner, claim.role, &claim.peer)
    }
    let mut groups: Vec<Alike> = Vec::new();
    let mut places: HashMap<_, usize> = HashMap::with_capacity_and_hasher(claims.len(), Default::default());
    let mut firsts = Vec::with_capacity(claims.len());
    for (at, claim) in claims.iter().enumerate() {
        let place = *places.entry(key(claim)).or_insert(groups.len());
        groups.extend((place == groups.len()).then_some(Alike { bytes: 0, first: at }));
        add(&mut groups[place].bytes, size(claim));
        firsts.push(groups[place].first);
    }
    drop(places);
    if groups.len() <= EXACT_CLAIMS {
        return;
    }
    let order = |claims: &[Claim], a: &Alike, b: &Alike| {
        b.bytes.cmp(&a.bytes).then_with(|| key(&claims[a.first]).cmp(&key(&claims[b.first])))
    };
    groups.select_nth_unstable_by(EXACT_CLAIMS, |a, b| order(claims, a, b));
    let mut small = groups.split_off(EXACT_CLAIMS);
    small.retain(|group| {
        let peer = &mut claims[group.first].peer;
        let Peer::Address(address) = *peer else { return false };
        folded(address).map(|known| *peer = known).is_none()
    });
    small.sort_unstable_by(|a, b| order(claims, a, b));
    small.iter().skip(MAX_CLAIMS / 2 - EXACT_CLAIMS).for_each(|group| claims[group.first].peer = Peer::Unknown);
    for (at, first) in firsts.into_iter().enumerate().filter(|(at, first)| at != first) {
        claims[at].peer = claims[first].peer.clone();
    }
}

fn fold_owners(wholes: &mut [Whole], owners: &mut Owners) {
    let claims: Vec<&mut Claim> = wholes.iter_mut().map(|whole| &mut whole.claim).collect();
    let named = largest(claims.iter().map(|claim| (claim.owner, size(claim))), NAMED_OWNERS);
    let small = |claim: &Claim, owners: &Owners| {
        let owner = &owners.list[claim.owner];
        // Without its address a guest's bytes could be counted again by an agent within it.
        !named.contains(&claim.owner) && owner.kind == Kind::Process && owner.guest_address.is_none()
    };
    let by_user = claims.iter().filter(|c| small(c, owners)).map(|c| (owners.list[c.owner].uid, size(c)));
    let users = largest(by_user, NAMED_USERS);
    for claim in claims {
        if small(claim, owners) {
            let Owner { uid, user, .. } = owners.list[claim.owner].clone();
            let folded = if owners.list[claim.owner].is_rdma() {
                super::rdma::unnamed()
            } else if users.contains(&uid) {
                Owner { uid, user, ..Owner::of_kind(Kind::Process) }
            } else {
                Owner::of_kind(Kind::Other)
            };
            claim.owner = owners.intern(&folded);
        }
    }
}

/// One interface's claims, at most [`MAX_CLAIMS`] of them, with the same totals.
///
/// `folded` says what a small peer becomes. The largest of those that it does not know keep their addresses, and the rest
/// become unknown. Ports have no say in which peers and owners keep their names.
pub fn fold(mut claims: Vec<Claim>, owners: &mut Owners, folded: impl FnMut(IpAddr) -> Option<Peer>) -> Vec<Claim> {
    fold_peers(&mut claims, folded);
    let mut claims = merge(claims.into_iter().map(Whole::from));
    fold_owners(&mut claims, owners);
    let mut claims = merge(claims);
    if claims.len() > MAX_CLAIMS {
        // Each owner can be left with one claim of unknown peer, and one in each role that is local.
        let guests = owners.list.iter().filter(|owner| owner.guest_address.is_some()).count();
        let kept = (MAX_CLAIMS * 3 / 4).saturating_sub(4 * guests);
        for Whole { claim, .. } in claims.iter_mut().skip(kept).filter(|one| one.claim.peer != Peer::Local) {
            claim.peer = Peer::Unknown;
            claim.role = Role::Unknown;
        }
        claims = merge(claims);
    }
    let room = CLAIMS_FOR_PORTS.min(MAX_CLAIMS.saturating_sub(claims.len()));
    port_folding::divide(claims, room)
}
