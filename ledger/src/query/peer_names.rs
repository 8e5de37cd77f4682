//! Names for the addresses in an answer that was worked out from a few devices' samples, which know only their own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::answer::flows::Ends;
use crate::answer::{Direction, Explanation, PeerShare};
use crate::attribute::grouping::largest;
use crate::diagnose::diagnosis::Diagnosis;
use crate::model::time::Span;
use crate::samples::books::{Enrolment, MAX_WINDOW};
use crate::summary::contacts::is_one_address;
use crate::topology::Topology;

/// The whole fleet, for the time of one answer.
pub struct Fleet<'a> {
    pub hosts: Vec<(&'a str, &'a Enrolment)>,
    pub topology: &'a Topology,
    pub span: Span,
}

/// The address that a peer is, if it has no name yet and is not a whole prefix.
fn address(peer: &str) -> Option<IpAddr> {
    let as_prefix = || peer.parse::<IpNet>().ok().filter(|&prefix| is_one_address(prefix)).map(|one| one.addr());
    peer.parse().ok().or_else(as_prefix)
}

fn peers(direction: &mut Direction) -> impl Iterator<Item = &mut Vec<PeerShare>> {
    let while_full = direction.while_full.iter_mut().flat_map(|all| all.claims.iter_mut().chain(&mut all.largest_user));
    let squeezed = direction.squeezed.iter_mut().chain(&mut direction.squeezed_groups).map(|one| &mut one.row);
    direction.claims.iter_mut().chain(while_full).chain(squeezed).map(|row| &mut row.peers)
}

/// Each end of each sampled flow, with its name.
fn sampled(direction: &mut Direction) -> impl Iterator<Item = (IpAddr, &mut Option<String>)> {
    let flows = direction.unclaimed_flows.iter_mut().map(|flow| &mut flow.ends);
    let victims = direction.discards.iter_mut().flat_map(|all| &mut all.victims).map(|victim| &mut victim.ends);
    let on_members = direction.members.iter_mut().flat_map(|member| &mut member.while_full);
    let all = flows.chain(victims).chain(on_members.filter_map(|one| one.unclaimed.as_mut()));
    all.flat_map(|Ends { source, destination, source_name, destination_name, .. }| {
        [(*source, source_name), (*destination, destination_name)]
    })
}

impl Fleet<'_> {
    /// An address that several had in the span has no name, and one that a host had only at another time has not that host's.
    fn names(&self, wanted: &BTreeSet<IpAddr>) -> BTreeMap<IpAddr, String> {
        let around = self.span.widen(MAX_WINDOW);
        let present = self.hosts.iter().filter(|(_, known)| known.reported.overlap(around).is_some());
        let hosts = present.flat_map(|&(host, known)| known.interfaces.iter().map(move |own| (host, &own.addresses)));
        let declared = self.topology.ports.values().filter_map(|port| Some((port.name.as_deref()?, &port.addresses)));
        let mut holders: BTreeMap<IpAddr, BTreeSet<&str>> = BTreeMap::new();
        for (name, addresses) in hosts.chain(declared) {
            for address in addresses.iter().filter(|address| wanted.contains(address)) {
                holders.entry(*address).or_default().insert(name);
            }
        }
        holders.into_iter().filter_map(|(address, names)| Some((address, crate::only(names)?.into()))).collect()
    }

    pub fn name_peers(&self, answer: &mut Explanation) {
        let mut wanted = BTreeSet::new();
        for direction in &mut answer.directions {
            wanted.extend(peers(direction).flatten().filter_map(|share| address(&share.peer)));
            wanted.extend(sampled(direction).filter(|(_, name)| name.is_none()).map(|(address, _)| address));
        }
        if wanted.is_empty() {
            return;
        }
        let names = self.names(&wanted);
        for direction in &mut answer.directions {
            for (address, name) in sampled(direction).filter(|(_, name)| name.is_none()) {
                *name = names.get(&address).cloned();
            }
            for shares in peers(direction) {
                let named = shares.drain(..).map(|PeerShare { peer, bytes }| {
                    (address(&peer).and_then(|own| names.get(&own)).cloned().unwrap_or(peer), bytes)
                });
                // A host's IPv4 and IPv6 addresses are one peer.
                *shares = largest(named).into_iter().map(|(peer, bytes)| PeerShare { peer, bytes }).collect();
            }
        }
    }

    pub fn name_peers_of_causes(&self, diagnosis: &mut Diagnosis) {
        let causes = diagnosis.causes.iter().chain(&diagnosis.warnings);
        diagnosis.peer_names = self.names(&causes.flat_map(|cause| &cause.peers).copied().collect());
    }
}
