//! IPsec keeps the socket of what it sends, so only what it receives has to be divided.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::shares::Wire;
use super::{Window, itself, peer_of};
use crate::collect::classify::{Count, Counts, Ends, StandIn};
use crate::model::owner::{IPSEC, Kind, Owner};
use crate::model::service_port::{ServicePort, UDP};
use crate::model::traffic::{Traffic, total};

const ESP: u8 = 50;
/// ESP goes in UDP where there is NAT. Other programs can use this port too.
const THROUGH_NAT: ServicePort = ServicePort { protocol: UDP, port: 4500 };

/// The encrypted frames that came from each far end in the last window.
#[derive(Debug, Default)]
pub(super) struct Memory(BTreeMap<IpAddr, u64>);

/// Gives back what was sent, under its sender's name, and keeps what was received.
fn received(wire: Wire, window: &mut Window) -> Wire {
    let mut received = Wire::default();
    for (interface, count) in wire.0 {
        if !count.rx.is_empty() {
            received.0.push((interface, Count { tx: Traffic::default(), ..count }));
        }
        if !count.tx.is_empty() {
            let kind = if count.stand_in == Some(StandIn::Forwarded) { Kind::Forwarded } else { Kind::Kernel };
            let sender = count.owner.map_or(Owner::of_kind(kind), |owner| window.owners.list()[owner].clone());
            let owner = Some(window.owners.intern(&Owner { tunnel: Some(IPSEC.into()), ..sender }));
            window.counts.entry(interface).or_default().push(Count { owner, rx: Traffic::default(), ..count });
        }
    }
    received
}

impl Memory {
    pub fn divide(&mut self, window: &mut Window, decrypted: Counts) {
        let mut by_end: BTreeMap<IpAddr, Vec<(u32, Count)>> = BTreeMap::new();
        for (interface, count) in
            decrypted.into_iter().flat_map(|(index, all)| all.into_iter().map(move |one| (index, one)))
        {
            if let Some(end) = peer_of(&count) {
                by_end.entry(end).or_default().push((interface, count));
            }
        }
        let host = window.host;
        let mut wires = window.take(|count, owner| {
            let is_an_end = || peer_of(count).is_some_and(|end| by_end.contains_key(&end) || self.0.contains_key(&end));
            let is_ipsec = |port: ServicePort| port.protocol == ESP || (port == THROUGH_NAT && is_an_end());
            let is_forwarded = count.stand_in == Some(StandIn::Forwarded);
            // A guest's or a container's own IPsec is that one's already.
            let is_ours = matches!(count.ends, Ends::Ip { local, .. } if host.is_own(local));
            is_ours
                && owner.is_none_or(|owner| owner.guest.is_none())
                && (count.port.is_some_and(is_ipsec) || is_forwarded)
        });
        let before = std::mem::take(&mut self.0);
        for &end in by_end.keys() {
            wires.entry(end).or_default();
        }
        for (end, wire) in wires {
            let (wire, plain) = (received(wire, window), by_end.remove(&end).unwrap_or_default());
            let arrived = wire.traffic()[0].frames;
            let lately = total([arrived, before.get(&end).copied().unwrap_or(0)]);
            let port = wire.0.first().and_then(|(_, count)| count.port);
            let mut insides = Vec::new();
            // Where the NIC or GRO decrypts, the packets pass tc only once, and are the wire's own count.
            let is_offloaded = lately < total(plain.iter().map(|(_, count)| count.rx.frames)).div_ceil(2);
            for (interface, count) in &plain {
                let mut inside = window.inside(count, IPSEC);
                inside.port = port;
                inside.traffic[0].padding = 0;
                if is_offloaded {
                    let owner = Some(window.owners.intern(&inside.owner));
                    window.counts.entry(*interface).or_default().push(Count { owner, ..*count });
                } else {
                    insides.push(inside);
                }
            }
            if !plain.is_empty() || port.is_some_and(|port| port.protocol == ESP) {
                self.0.insert(end, arrived);
            }
            wire.divide(insides, Vec::new(), &itself(IPSEC), window);
        }
    }
}
