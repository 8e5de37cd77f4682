//! IPsec keeps the socket of what it sends, so only what it receives has to be divided.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::shares::{Carried, ETHERNET, Inside, Wire};
use super::{Decrypted, Window, itself, local_of, peer_of};
use crate::collect::classify::{Count, Ends, StandIn};
use crate::model::owner::{IPSEC, Kind, Owner};
use crate::model::service_port::{ServicePort, UDP};
use crate::model::traffic::{Traffic, total};

const ESP: u8 = 50;
/// ESP goes in UDP where there is NAT. Other programs can use this port too.
const THROUGH_NAT: ServicePort = ServicePort { protocol: UDP, port: 4500 };

/// The encrypted frames that came from each far end in the last window.
#[derive(Debug, Default)]
pub(super) struct Memory(BTreeMap<IpAddr, u64>);

/// Gives back what was sent, under its sender's name, and keeps what was received. What was sent has no inner
/// addresses, so it is taken to be like the most of what its sender received.
fn received(wire: Wire, insides: &[Inside], window: &mut Window) -> Wire {
    let mut received = Wire::default();
    for (interface, count) in wire.0 {
        if !count.rx.is_empty() {
            received.0.push((interface, Count { tx: Traffic::default(), ..count }));
        }
        if !count.tx.is_empty() {
            let kind = if count.stand_in == Some(StandIn::Forwarded) { Kind::Forwarded } else { Kind::Kernel };
            let sender = count.owner.map_or(Owner::of_kind(kind), |owner| window.owners.list()[owner].clone());
            let sender = Owner { tunnel: Some(IPSEC.into()), ..sender };
            let own =
                insides.iter().filter(|inside| inside.owner == sender).max_by_key(|inside| inside.traffic[0].bytes);
            let ends = if own.is_some_and(|own| own.is_counted_elsewhere) { Ends::Unknown } else { count.ends };
            let owner = Some(window.owners.intern(&sender));
            window.counts.entry(interface).or_default().push(Count { owner, ends, rx: Traffic::default(), ..count });
        }
    }
    received
}

impl Memory {
    pub fn divide(&mut self, window: &mut Window, decrypted: Decrypted) {
        let mut by_end: BTreeMap<IpAddr, Vec<(u32, Count)>> = BTreeMap::new();
        for (interface, count) in
            decrypted.by_far_end.into_iter().flat_map(|(index, all)| all.into_iter().map(move |one| (index, one)))
        {
            if let Some(end) = peer_of(&count) {
                by_end.entry(end).or_default().push((interface, count));
            }
        }
        // Whom each address and owner mostly heard from inside. Transport mode has no other peer than the far end.
        let mut inner = decrypted.inner;
        inner.sort_by_key(|count| count.rx.bytes);
        let inner: BTreeMap<_, _> =
            inner.iter().map(|count| ((local_of(count), count.owner), peer_of(count))).collect();
        let host = window.host;
        let mut wires = window.take(|count, owner| {
            let is_an_end = || peer_of(count).is_some_and(|end| by_end.contains_key(&end) || self.0.contains_key(&end));
            let is_ipsec = |port: ServicePort| port.protocol == ESP || (port == THROUGH_NAT && is_an_end());
            let is_forwarded = count.stand_in == Some(StandIn::Forwarded);
            // A guest's or a container's own IPsec is that one's already.
            let is_ours = || matches!(count.ends, Ends::Ip { local, .. } if host.is_own(local));
            (count.port.is_some_and(is_ipsec) || is_forwarded)
                && is_ours()
                && owner.is_none_or(|own| own.guest.is_none())
        });
        let before = std::mem::take(&mut self.0);
        for &end in by_end.keys() {
            wires.entry(end).or_default();
        }
        for (end, wire) in wires {
            let plain = by_end.remove(&end).unwrap_or_default();
            let arrived = wire.traffic()[0].frames;
            let lately = total([arrived, before.get(&end).copied().unwrap_or(0)]);
            let port = wire.0.first().and_then(|(_, count)| count.port);
            let mut insides = Vec::new();
            // Where the NIC or GRO decrypts, the packets pass tc only once, and are the wire's own count.
            let is_offloaded = lately < total(plain.iter().map(|(_, count)| count.rx.frames)).div_ceil(2);
            for (interface, count) in &plain {
                let mut inside = window.inside(count, IPSEC);
                inside.port = port;
                if let Some(&peer) = inner.get(&(inside.local, count.owner)) {
                    let Traffic { bytes, frames, .. } = count.rx;
                    inside.peer = peer;
                    inside.traffic[0].bytes = bytes.saturating_sub(frames.saturating_mul(ETHERNET));
                }
                inside.traffic[0].padding = 0;
                let inside = window.settle(inside, end);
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
            received(wire, &insides, window).divide(insides, Carried::default(), &itself(IPSEC), window);
        }
    }
}
