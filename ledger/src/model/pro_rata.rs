//! Divides a shared socket's traffic among its users, whose own figures are of payload. The parts add up to it exactly.

use std::net::IpAddr;

use super::host_sample::Peer;
use super::traffic::{Fare, Traffic, apportion, scale, total};

/// How much of each frame is not payload, and the most that is.
#[derive(Clone, Copy, Debug)]
pub struct Segments {
    header: u64,
    payload: u64,
}

impl Segments {
    /// Those of TCP with timestamps.
    pub fn of(is_ipv6: bool, mtu: Option<u64>) -> Self {
        let header = if is_ipv6 { 86 } else { 66 };
        Self { header, payload: mtu.unwrap_or(1500).clamp(576, 65_535) + 14 - header }
    }

    pub fn to(peer: &Peer, mtu: Option<u64>) -> Self {
        let address = match peer {
            Peer::Address(address) => Some(*address),
            Peer::Folded { prefix, .. } => Some(prefix.addr()),
            _ => None,
        };
        Self::of(address.as_ref().is_some_and(IpAddr::is_ipv6), mtu)
    }

    pub fn payload(self, traffic: Traffic) -> u64 {
        traffic.bytes.saturating_sub(traffic.frames.saturating_mul(self.header))
    }

    /// What `payload` makes on the wire, in full segments.
    pub fn wrap(self, payload: u64) -> Traffic {
        let frames = payload.div_ceil(self.payload);
        Traffic { bytes: payload.saturating_add(frames.saturating_mul(self.header)), frames, padding: 0 }
    }
}

/// As [`apportion`], but if no weight has anything the last gets all.
fn deal(amount: u64, weights: &[u64]) -> Vec<u64> {
    let mut shares = apportion(amount, weights);
    let left = amount - total(shares.iter().copied());
    shares.last_mut().into_iter().for_each(|last| *last += left);
    shares
}

/// A part for each of `payloads`, received and sent, and a last one for what they do not account for.
///
/// If they are more than there was, they shrink alike. Each has the headers of its own segments, and the
/// acknowledgements of what it moved the other way.
pub fn divide(both: [Traffic; 2], payloads: &[[u64; 2]], segments: Segments) -> Vec<[Traffic; 2]> {
    let own = [0, 1].map(|way| {
        let (whole, said): (_, Vec<u64>) =
            (segments.payload(both[way]), payloads.iter().map(|own| own[way].min(1 << 56)).collect());
        let mut parts = apportion(total(said.iter().copied()).min(whole), &said);
        parts.push(whole - total(parts.iter().copied()));
        parts
    });
    let [rx, tx] = [0, 1].map(|way| {
        let (traffic, full): (_, Vec<u64>) =
            (both[way], own[way].iter().map(|payload| payload.div_ceil(segments.payload)).collect());
        let carrying = total(full.iter().copied()).min(traffic.frames);
        let weights: Vec<u64> =
            own[way].iter().zip(&own[1 - way]).map(|(this, other)| other.saturating_add(this.div_ceil(20))).collect();
        let frames: Vec<u64> = deal(carrying, &full)
            .into_iter()
            .zip(deal(traffic.frames - carrying, &weights))
            .map(|(a, b)| a + b)
            .collect();
        let (headers, padding) =
            (deal(traffic.bytes - segments.payload(traffic), &frames), deal(traffic.padding, &frames));
        (0..frames.len())
            .map(|n| Traffic { bytes: own[way][n] + headers[n], frames: frames[n], padding: padding[n] })
            .collect::<Vec<_>>()
    });
    rx.into_iter().zip(tx).map(Into::into).collect()
}

/// All who share a socket have its round trip, and their share of what it sent again.
pub fn fare(whole: Fare, sent: Traffic, part: Traffic) -> Fare {
    Fare { retransmits: scale(whole.retransmits, part.frames, sent.frames), ..whole }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_has_its_own_acknowledgements_and_a_writer_none_of_them() {
        let segments = Segments::of(false, None);
        let (mut rx, mut tx) = (segments.wrap(1_448_000_000), segments.wrap(1_448_000));
        rx += Traffic { bytes: 500 * 66, frames: 500, padding: 0 };
        tx += Traffic { bytes: 500_000 * 66, frames: 500_000, padding: 0 };
        let parts = divide([rx, tx], &[[1_448_000_000, 0], [0, 1_448_000]], segments);
        assert!(
            parts[1][1].bytes.abs_diff(1_514_000) < 2000 && parts[0][1].bytes.abs_diff(33_000_000) < 2000,
            "{parts:?}"
        );
        assert_eq!(parts[2], [Traffic::default(); 2]);
    }
}
