//! Shares out what went between the two ends of a tunnel. Each owner has its own packets' headers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Window, itself};
use crate::collect::classify::{Count, Ends, StandIn};
use crate::model::owner::{Owner, Role};
use crate::model::service_port::ServicePort;
use crate::model::traffic::{Fare, Traffic, add, apportion, scale, total};

pub(super) const ETHERNET: u64 = 14;
/// The least and the most that a tunnel adds to a packet.
const LEAST_HEADERS: u64 = ETHERNET;
const MOST_HEADERS: u64 = 160;
/// No tunnel holds more packets than this while it encrypts. Any more were dropped.
const LONGEST_QUEUE: u64 = 2048;
const SENT: usize = 1;
/// What WireGuard adds over IPv4 and over IPv6, beside its padding; and how near a mean must come to be taken for that.
const WIREGUARD: [u64; 2] = [74, 94];
const NEAR: u64 = 3;
/// The two counts had the same packets if there were this many, and they agree to one in as many.
const ENOUGH: u64 = 100;

/// What a tunnel adds to each packet.
#[derive(Clone, Copy, Debug)]
struct Format {
    headers: u64,
    /// It pads as WireGuard does, which is what the counts inside it hold as their padding.
    pads: bool,
}

impl Format {
    /// From the packets' mean sizes.
    fn fit(inner: Traffic, wire: Traffic, known: Option<u64>) -> Self {
        let mean = |bytes: u64, frames: u64| bytes / frames.max(1);
        let added = mean(wire.bytes, wire.frames).saturating_sub(mean(inner.bytes, inner.frames));
        let unpadded = added.saturating_sub(mean(inner.padding, inner.frames));
        match known.or(WIREGUARD.into_iter().find(|headers| inner.padding > 0 && headers.abs_diff(unpadded) <= NEAR)) {
            Some(headers) => Self { headers, pads: true },
            None => Self { headers: added.clamp(LEAST_HEADERS, MOST_HEADERS), pads: false },
        }
    }

    fn size(self, traffic: Traffic) -> u64 {
        size(traffic, self.headers).saturating_add(if self.pads { traffic.padding } else { 0 })
    }
}

/// What one owner moved through a tunnel: received, then sent.
#[derive(Clone, Debug)]
pub(super) struct Inside {
    pub owner: Owner,
    pub role: Role,
    pub port: Option<ServicePort>,
    pub local: Option<IpAddr>,
    pub peer: Option<IpAddr>,
    /// An agent beyond the tunnel claims these packets, as they are without its headers.
    pub is_counted_elsewhere: bool,
    pub traffic: [Traffic; 2],
    pub fare: Fare,
}

/// The counts of the tunnel's packets to and from one far end, each with its interface.
#[derive(Debug, Default)]
pub(super) struct Wire(pub Vec<(u32, Count)>);

/// What one window leaves for the next, of one far end.
#[derive(Debug, Default)]
pub(super) struct Carried {
    /// What had been sent into the tunnel, and had yet to come out.
    queued: Vec<Inside>,
    /// As found when both counts last had the same packets.
    formats: [Option<Format>; 2],
}

impl Carried {
    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    /// For a window in which none of `sent` reached the wire.
    pub fn behind(self, sent: Vec<Inside>) -> Self {
        Self { queued: queue(sent), ..self }
    }
}

pub(super) fn sum(all: impl IntoIterator<Item = [Traffic; 2]>) -> [Traffic; 2] {
    all.into_iter().fold(Default::default(), |[mut rx, mut tx], more| {
        rx += more[0];
        tx += more[1];
        [rx, tx]
    })
}

pub(super) fn size(traffic: Traffic, headers: u64) -> u64 {
    traffic.bytes.saturating_add(traffic.frames.saturating_mul(headers))
}

/// The two counts are not of quite the same instant, so a quarter more on the wire is still the owners'.
pub(super) fn explains(inside: u64, wire: u64) -> bool {
    wire <= inside.saturating_add(inside / 4)
}

/// The same part of what each sent, and nothing of what it received.
fn part_of_the_sent(insides: &[Inside], part: u64, whole: u64) -> Vec<Inside> {
    let shrink = |inside: &Inside| {
        let Traffic { bytes, frames, padding } = inside.traffic[SENT];
        let [bytes, frames, padding] = [bytes, frames, padding].map(|all| scale(all, part.min(whole), whole));
        let traffic = [Traffic::default(), Traffic { bytes, frames, padding }];
        (bytes > 0).then(|| Inside { traffic, fare: Fare::default(), ..inside.clone() })
    };
    insides.iter().filter_map(shrink).collect()
}

/// As much of what was sent as can still be waiting in the tunnel.
fn queue(insides: Vec<Inside>) -> Vec<Inside> {
    let frames = total(insides.iter().map(|inside| inside.traffic[SENT].frames));
    part_of_the_sent(&insides, LONGEST_QUEUE, frames)
}

/// Whose are the `wires` that nothing is known to have gone by, given the `insides` whose far end is not known: their
/// one owner's, or else the `tunnel`'s. `None` if they are too few to have been what went there.
pub(super) fn owner_of_the_rest<'a>(
    insides: &[Inside],
    wires: impl Iterator<Item = &'a Wire>,
    tunnel: Owner,
) -> Option<Owner> {
    let mut sizes: BTreeMap<&Owner, u64> = BTreeMap::new();
    for inside in insides {
        add(sizes.entry(&inside.owner).or_default(), total(inside.traffic.map(|own| size(own, MOST_HEADERS))));
    }
    let all = total(sizes.values().copied());
    let on_the_wire = total(wires.flat_map(Wire::traffic).map(|own| own.bytes));
    let sole = sizes.into_iter().find(|&(_, own)| own >= all - all / 100 && explains(all, on_the_wire));
    (all > on_the_wire / 2).then(|| sole.map_or(tunnel, |(owner, _)| owner.clone()))
}

/// One for each owner, role and port.
fn merge(insides: impl IntoIterator<Item = Inside>) -> Vec<Inside> {
    let mut merged: BTreeMap<_, Inside> = BTreeMap::new();
    for inside in insides {
        let join = |own: &mut Inside| {
            own.traffic = sum([own.traffic, inside.traffic]);
            own.fare += inside.fare;
        };
        merged
            .entry((inside.owner.clone(), inside.role, inside.port, inside.is_counted_elsewhere))
            .and_modify(join)
            .or_insert(inside);
    }
    merged.into_values().collect()
}

/// How one direction is shared out: a weight for each inside, and a last for the rest.
struct Weights {
    bytes: Vec<u64>,
    frames: Vec<u64>,
}

impl Weights {
    fn of(insides: &[Inside], way: usize, format: Format, wire: Traffic) -> Self {
        let mut bytes: Vec<u64> = insides.iter().map(|inside| format.size(inside.traffic[way])).collect();
        let mut frames: Vec<u64> = insides.iter().map(|inside| inside.traffic[way].frames).collect();
        let (explained, counted) = (total(bytes.iter().copied()), total(frames.iter().copied()));
        let rest = if explains(explained, wire.bytes) { 0 } else { wire.bytes - explained };
        bytes.push(rest);
        frames.push(if rest > 0 || counted == 0 { wire.frames.saturating_sub(counted).max(1) } else { 0 });
        Self { bytes, frames }
    }

    fn share(&self, traffic: Traffic) -> Vec<Traffic> {
        let [frames, padding] = [traffic.frames, traffic.padding].map(|all| apportion(all, &self.frames));
        let each = apportion(traffic.bytes, &self.bytes).into_iter().zip(frames).zip(padding);
        each.map(|((bytes, frames), padding)| Traffic { bytes, frames, padding }).collect()
    }
}

impl Inside {
    /// Its `part` of the wire's bytes. What is counted elsewhere loses its peer, so that no shared link counts it again;
    /// but only this host has seen its headers.
    fn claim(&self, part: Count, formats: [Format; 2]) -> Vec<(Owner, Count)> {
        let own = Count { role: self.role, port: self.port, ..part };
        let Some(tunnel) = self.owner.tunnel.as_deref().filter(|_| self.is_counted_elsewhere) else {
            return vec![(self.owner.clone(), own)];
        };
        let [rx, tx] = [(0, part.rx), (1, part.tx)].map(|(way, all)| {
            let plain = size(self.traffic[way], ETHERNET);
            Traffic { bytes: scale(all.bytes, plain, formats[way].size(self.traffic[way])).min(all.bytes), ..all }
        });
        let headers =
            Count { role: Role::Unknown, rx: part.rx.saturating_sub(rx), tx: part.tx.saturating_sub(tx), ..part };
        vec![
            (self.owner.clone(), Count { ends: Ends::Unknown, rx, tx, ..own }),
            (itself(tunnel), Count { fare: Fare::default(), ..headers }),
        ]
    }
}

impl Wire {
    pub fn traffic(&self) -> [Traffic; 2] {
        sum(self.0.iter().map(|(_, count)| [count.rx, count.tx]))
    }

    /// Those of the kernel's WireGuard.
    fn known_headers(&self) -> Option<u64> {
        let (_, count) = self.0.iter().find(|(_, count)| matches!(count.stand_in, Some(StandIn::WireGuard(_))))?;
        Some(WIREGUARD[usize::from(super::peer_of(count)?.is_ipv6())])
    }

    /// Puts its bytes back in the window under their owners, with `rest` for what they do not account for.
    pub fn divide(self, fresh: Vec<Inside>, carried: Carried, rest: &Owner, window: &mut Window) -> Carried {
        let Carried { queued: earlier, formats: mut sound } = carried;
        let wire = self.traffic();
        let inner = sum(fresh.iter().chain(&earlier).map(|inside| inside.traffic));
        let formats = [0, 1].map(|way| {
            let fit = Format::fit(inner[way], wire[way], self.known_headers());
            if inner[way].frames >= ENOUGH && inner[way].frames.abs_diff(wire[way].frames) <= inner[way].frames / ENOUGH
            {
                sound[way] = Some(fit);
            }
            sound[way].unwrap_or(fit)
        });
        let sent = |insides: &[Inside]| total(insides.iter().map(|inside| formats[SENT].size(inside.traffic[SENT])));
        let (new, old) = (sent(&fresh), sent(&earlier));
        // What waited counts only as far as the wire has more than this window put in, since it may have been dropped.
        let waited = part_of_the_sent(&earlier, wire[SENT].bytes.saturating_sub(new), old);
        let waiting = queue(part_of_the_sent(&fresh, total([new, old]).saturating_sub(wire[SENT].bytes), new));
        let insides = merge(fresh.into_iter().chain(waited));
        let weights = [0, 1].map(|way| Weights::of(&insides, way, formats[way], wire[way]));
        let mut fares: Vec<Fare> = insides.iter().map(|inside| inside.fare).collect();
        for (interface, count) in self.0 {
            let parts = weights[0].share(count.rx).into_iter().zip(weights[1].share(count.tx));
            for (place, (rx, tx)) in parts.enumerate().filter(|(_, (rx, tx))| !rx.is_empty() || !tx.is_empty()) {
                let part = Count { stand_in: None, rx, tx, fare: Fare::default(), ..count };
                let parts = match insides.get(place) {
                    Some(inside) => inside.claim(Count { fare: std::mem::take(&mut fares[place]), ..part }, formats),
                    None => vec![(rest.clone(), Count { role: Role::Unknown, ..part })],
                };
                for (owner, part) in parts {
                    let owner = Some(window.owners.intern(&owner));
                    window.counts.entry(interface).or_default().push(Count { owner, ..part });
                }
            }
        }
        Carried { queued: waiting, formats: sound }
    }
}
