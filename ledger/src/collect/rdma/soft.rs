//! Soft RoCE, whose packets have been counted at tc and need only their names.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Port, QueuePair, sole_owner};
use crate::collect::cardinality::Owners;
use crate::collect::classify::{Addresses, Count, Ends, StandIn};

/// Names those of an interface's counts that are of one owner's queue pairs. Several ports can share it, as on VLANs, and
/// each numbers its queue pairs from the start.
pub fn name_packets(mut ports: Vec<&mut Port>, counts: &mut [Count], host: &Addresses, owners: &mut Owners) {
    if ports.is_empty() || ports.iter().any(|port| port.is_partial) {
        return;
    }
    let peer_of = |count: &Count| match count.ends {
        Ends::Ip { local, peer } if host.is_own(local) => Some(peer),
        _ => None,
    };
    for count in counts.iter().filter(|count| count.rx.frames > 0) {
        if let (Some(StandIn::LocalQueuePair(number)), Some(peer)) = (count.stand_in, peer_of(count)) {
            ports.iter_mut().for_each(|port| _ = port.heard_from.insert(number, peer));
        }
    }
    // By the number at each end, with the address that it leads to.
    let mut local: BTreeMap<u32, Vec<(&QueuePair, Option<IpAddr>)>> = BTreeMap::new();
    let mut remote = local.clone();
    for port in &ports {
        for own in port.seen.values().map(|seen| &seen.latest) {
            local.entry(own.number).or_default().push((own, own.peer));
            let peer = own.peer.or(port.heard_from.get(&own.number).copied());
            own.remote.into_iter().for_each(|number| remote.entry(number).or_default().push((own, peer)));
        }
    }
    for count in counts {
        let Some(peer) = peer_of(count) else { continue };
        let numbered = match count.stand_in {
            Some(StandIn::LocalQueuePair(number)) => local.get(&number),
            Some(StandIn::RemoteQueuePair(number)) => remote.get(&number),
            _ => continue,
        };
        // Two other hosts can have the same number for theirs.
        let leading_there = numbered.into_iter().flatten().filter(|(_, known)| known.is_none_or(|known| known == peer));
        count.owner = sole_owner(leading_there.map(|(own, _)| *own)).map(|owner| owners.intern(&owner));
    }
}
