//! Soft RoCE, whose packets have been counted at tc and need only their names.

use std::collections::BTreeMap;

use super::{Port, QueuePair, sole_owner};
use crate::collect::cardinality::Owners;
use crate::collect::classify::{Addresses, Count, Ends, StandIn};

impl Port {
    /// Names those of its interface's counts that are of one owner's queue pairs.
    pub fn name_packets(&mut self, counts: &mut [Count], host: &Addresses, owners: &mut Owners) {
        let peer_of = |count: &Count| match count.ends {
            Ends::Ip { local, peer } if host.is_own(local) => Some(peer),
            _ => None,
        };
        for count in counts.iter().filter(|count| count.rx.frames > 0) {
            if let (Some(StandIn::LocalQueuePair(number)), Some(peer)) = (count.stand_in, peer_of(count)) {
                self.heard_from.insert(number, peer);
            }
        }
        let mut local: BTreeMap<u32, Vec<&QueuePair>> = BTreeMap::new();
        let mut remote = local.clone();
        for own in self.seen.values().map(|seen| &seen.latest) {
            local.entry(own.number).or_default().push(own);
            own.remote.into_iter().for_each(|number| remote.entry(number).or_default().push(own));
        }
        for count in counts {
            let Some(peer) = peer_of(count) else { continue };
            // Two other hosts can have the same number for theirs.
            let leads_there = |own: &&QueuePair| {
                own.peer.or(self.heard_from.get(&own.number).copied()).is_none_or(|known| known == peer)
            };
            let owner = match count.stand_in {
                Some(StandIn::LocalQueuePair(number)) => sole_owner(local.get(&number).into_iter().flatten().copied()),
                Some(StandIn::RemoteQueuePair(number)) => {
                    sole_owner(remote.get(&number).into_iter().flatten().copied().filter(leads_there))
                }
                _ => continue,
            };
            count.owner = owner.map(|owner| owners.intern(&owner));
        }
    }
}
