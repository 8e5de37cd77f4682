//! Folds the small claims between the agents of a large fleet's fabric, before its shards are merged.
//!
//! A group's uplinks count its own agents' claims, so the totals lose nothing. Only a name can: what a server sent to
//! a small client stays the server's.

use std::cmp::Reverse;
use std::net::IpAddr;

use foldhash::HashMap;

use crate::attribute::fabric::seats::{Seats, interfaces};
use crate::model::host_sample::{Claim, Peer, Rack};
use crate::model::owner::Role;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Fare, Rate, total};
use crate::samples::books::Books;
use crate::topology::Topology;
use crate::topology::fabric::GroupId;

/// The claims of one window that keep their peers for their rank, over all hosts; and the fewest of one interface.
const KEPT: usize = 10_000;
const FEWEST: usize = 1;
/// A claim of this rate always keeps its peer.
const LARGE: Rate = Rate(100_000_000);

#[derive(Clone)]
pub struct Thinning {
    /// Of the agents that reported to the end of the time in question, and whose cables are known.
    seats: Seats,
    /// When those of them began that did so within it.
    started: HashMap<IpAddr, Time>,
    /// For each interface.
    kept: usize,
}

impl Thinning {
    /// By the roster of `books` alone.
    pub fn of(books: &Books, span: Span) -> Self {
        let due = Span::new(span.start, span.end.min(books.now - books.timing.grace).max(span.start));
        let steady = books.roster.iter().filter(|(_, known)| {
            due.end <= known.reported.end + if known.stopped { Default::default() } else { books.timing.grace }
        });
        let steady = steady.filter(|_| !books.topology.fabric.is_empty());
        let new = steady.clone().map(|(_, known)| known).filter(|known| known.reported.start > due.start);
        let started = new
            .flat_map(|known| {
                known.interfaces.iter().flat_map(|own| &own.addresses).map(|&one| (one, known.reported.start))
            })
            .collect();
        let agents: Vec<_> = steady.flat_map(|(host, known)| interfaces(host, &known.interfaces)).collect();
        let bare = Books::new(books.topology, books.timing, books.now);
        Self { seats: Seats::of(&bare, &agents), started, kept: (KEPT / books.roster.len().max(1)).max(FEWEST) }
    }

    /// `claims` are of an interface under the group `own`, and may be folded.
    pub fn thin(&self, topology: &Topology, own: GroupId, window: Span, claims: Vec<&Claim>) -> Vec<Claim> {
        let fabric = &topology.fabric;
        let size = |claim: &Claim| total([claim.rx.bytes, claim.tx.bytes]);
        // A claim is ranked by all its ports, which its agent lists together.
        let wholes = claims.chunk_by(|a, b| (a.owner, a.role, &a.peer) == (b.owner, b.role, &b.peer));
        let mut wholes: Vec<_> = wholes.map(|ports| (total(ports.iter().map(|claim| size(claim))), ports)).collect();
        // Only the end that opened a connection has a name for the other end's uplinks.
        wholes.sort_by_key(|&(bytes, ports)| (ports[0].role != Role::Opened, Reverse(bytes)));
        let large = LARGE.bytes_in(window.duration());
        let mut kept: Vec<Claim> = Vec::new();
        let mut folded: Vec<Claim> = Vec::new();
        let ranked = wholes.into_iter().enumerate();
        for (rank, bytes, &claim) in
            ranked.flat_map(|(rank, (bytes, ports))| ports.iter().map(move |one| (rank, bytes, one)))
        {
            let seat = match claim.peer {
                Peer::Address(address) if rank >= self.kept && bytes < large => {
                    let had_begun = self.started.get(&address).is_none_or(|&since| since <= window.start);
                    let group = self.seats.group_of_agent(address).filter(|_| had_begun);
                    group.filter(|&group| fabric.groups[group].site == fabric.groups[own].site).zip(Some(address))
                }
                _ => None,
            };
            let Some((group, address)) = seat else {
                kept.push(claim.clone());
                continue;
            };
            let rack = Rack::Beyond(fabric.steps_out(own, group));
            let is_its_sum = |sum: &&mut Claim| {
                (sum.owner, sum.role, sum.port) == (claim.owner, claim.role, claim.port)
                    && matches!(&sum.peer, Peer::Folded { rack: own, prefix, .. } if *own == rack && prefix.contains(&address))
            };
            if let Some(sum) = folded.iter_mut().find(is_its_sum) {
                sum.rx += claim.rx;
                sum.tx += claim.tx;
            } else {
                let prefix = topology.prefixes.folding(address);
                let site = &fabric.groups[group].site;
                let site = (topology.prefixes.site(prefix) != Some(site)).then(|| site.clone());
                let peer = Peer::Folded { prefix, has_agent: true, site, rack };
                folded.push(Claim { peer, fare: Fare::default(), ..*claim });
            }
        }
        kept.append(&mut folded);
        kept
    }
}
