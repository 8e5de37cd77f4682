//! Divides claims by port, with what room is left once their peers and owners have been settled.

use std::cmp::Reverse;

use crate::model::host_sample::Claim;
use crate::model::service_port::ServicePort;
use crate::model::traffic::{Fare, Traffic, total};

/// The part of a claim that had one port.
#[derive(Clone, Copy)]
struct Part {
    port: Option<ServicePort>,
    rx: Traffic,
    tx: Traffic,
    fare: Fare,
}

impl Part {
    fn size(&self) -> u64 {
        total([self.rx.bytes, self.tx.bytes])
    }

    /// It keeps what the two have in common: the port, the protocol or nothing.
    fn add(&mut self, other: &Self) {
        if self.port != other.port {
            let same = self.port.zip(other.port).filter(|(own, other)| own.protocol == other.protocol);
            self.port = same.map(|(own, _)| ServicePort { port: 0, ..own });
        }
        self.rx += other.rx;
        self.tx += other.tx;
        self.fare += other.fare;
    }
}

/// A claim over all its ports.
pub struct Whole {
    /// It has no port.
    pub claim: Claim,
    parts: Vec<Part>,
}

impl From<Claim> for Whole {
    fn from(claim: Claim) -> Self {
        let Claim { port, rx, tx, fare, .. } = claim;
        Self { claim: Claim { port: None, ..claim }, parts: vec![Part { port, rx, tx, fare }] }
    }
}

impl Whole {
    pub fn add(&mut self, other: Self) {
        self.claim.rx += other.claim.rx;
        self.claim.tx += other.claim.tx;
        self.claim.fare += other.claim.fare;
        for part in other.parts {
            match self.parts.last_mut().filter(|last| last.port == part.port) {
                Some(last) => last.add(&part),
                None => self.parts.push(part),
            }
        }
    }

    /// Leaves one part for each port, the largest first.
    fn tidy(&mut self) {
        self.parts.sort_unstable_by_key(|part| part.port);
        self.parts.dedup_by(|next, sum| {
            let is_same = next.port == sum.port;
            if is_same {
                sum.add(next);
            }
            is_same
        });
        self.parts.sort_by_key(|part| Reverse(part.size()));
    }
}

/// A claim for each of `wholes`, and up to `room` more for the largest ports of those that had several.
pub fn divide(mut wholes: Vec<Whole>, room: usize) -> Vec<Claim> {
    wholes.iter_mut().for_each(Whole::tidy);
    // The last part needs no room, since it is all that the others leave.
    let mut wishes: Vec<(Reverse<u64>, usize)> = Vec::new();
    for (place, Whole { parts, .. }) in wholes.iter().enumerate() {
        wishes.extend(parts[..parts.len() - 1].iter().map(|part| (Reverse(part.size()), place)));
    }
    wishes.sort_unstable();
    let mut granted = vec![0; wholes.len()];
    wishes.into_iter().take(room).for_each(|(_, place)| granted[place] += 1);
    let mut claims = Vec::new();
    for (Whole { claim, mut parts }, apart) in wholes.into_iter().zip(granted) {
        for small in parts.split_off(apart + 1) {
            parts[apart].add(&small);
        }
        claims.extend(parts.into_iter().map(|Part { port, rx, tx, fare }| Claim {
            port,
            rx,
            tx,
            fare,
            ..claim.clone()
        }));
    }
    claims
}
