//! Where some queue pairs' bytes went, as far as that is certain.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Moved, Seen};
use crate::model::host_sample::Peer;
use crate::model::traffic::{Traffic, apportion, total};

/// The sizes that RoCE's payload can have, and what Ethernet, IP, UDP and its own headers add over IPv4.
const PAYLOADS: [u64; 5] = [4096, 2048, 1024, 512, 256];
const HEADERS: u64 = 58;
/// Sequence numbers stand for bytes if they account for them to one part in this many.
const CLOSE: u64 = 33;
/// A direction that has this many times fewer bytes than the other holds its acknowledgements.
const ACKNOWLEDGEMENTS: u64 = 16;

/// The packets to or from each peer, if they were all full. Then no sequence number wrapped and none stood for a read.
fn weights(packets: &BTreeMap<IpAddr, [u64; 2]>, moved: &Moved, way: usize) -> Option<Vec<u64>> {
    let mtu = moved.mtu?;
    let full = PAYLOADS.into_iter().find(|payload| payload + HEADERS <= mtu)? + HEADERS;
    let (own, bytes): (Vec<u64>, _) = (packets.values().map(|both| both[way]).collect(), moved.traffic[way].bytes);
    (bytes > 0 && total(own.iter().copied()).saturating_mul(full).abs_diff(bytes) <= bytes / CLOSE).then_some(own)
}

fn by_sequence(users: &[&Seen], moved: &Moved) -> Option<Vec<(Peer, [Traffic; 2])>> {
    let mut packets: BTreeMap<IpAddr, [u64; 2]> = BTreeMap::new();
    for seen in users {
        let (sum, rise) = (packets.entry(seen.latest.peer?).or_default(), seen.rise()?);
        *sum = [0, 1].map(|way| sum[way] + rise[way]);
    }
    let share = |way: usize| {
        let Traffic { bytes, frames, .. } = moved.traffic[way];
        let only_acknowledges = bytes <= moved.traffic[1 - way].bytes / ACKNOWLEDGEMENTS;
        let weights =
            weights(&packets, moved, way).or(weights(&packets, moved, 1 - way).filter(|_| only_acknowledges))?;
        let each = apportion(bytes, &weights).into_iter().zip(apportion(frames, &weights));
        Some(each.map(|(bytes, frames)| Traffic { bytes, frames, padding: 0 }))
    };
    let both = share(0)?.zip(share(1)?).map(Into::into);
    Some(packets.keys().copied().map(Peer::Address).zip(both).collect())
}

/// The one peer of them all, or the one place in which all their peers are.
fn common(users: &[&Seen], mut place: impl FnMut(IpAddr) -> Option<Peer>) -> Option<Peer> {
    let mut places = users.iter().map(|seen| place(seen.latest.peer?));
    let first = places.next()??;
    places.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

pub(super) fn divide(users: &[&Seen], moved: &mut Moved) -> Vec<(Peer, [Traffic; 2])> {
    let traffic = moved.traffic;
    let whole = |peer| vec![(peer, traffic)];
    let mut parts = (common(users, |address| Some(Peer::Address(address))).map(whole))
        .or_else(|| by_sequence(users, moved))
        .or_else(|| common(users, &mut moved.fold).map(whole))
        .unwrap_or_else(|| whole(Peer::Unknown));
    parts.retain(|(_, both)| both.iter().any(|traffic| !traffic.is_empty()));
    parts
}
