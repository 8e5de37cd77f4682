//! Gathers what bounds one direction's unclaimed bytes: the claims, the drops on either side, and the timing.

use std::collections::BTreeSet;

use super::bounds::Evidence;
use super::envelope::Envelope;
use crate::attribute::entries::Part;
use crate::attribute::link_claims::Crossing;
use crate::measure::link::{Measurement, Meter};
use crate::model::port_sample::Field;
use crate::model::time::Span;
use crate::model::traffic::Rate;
use crate::samples::books::Books;
use crate::topology::{Bundle, End, PortRole};

/// Tolerated when the capacity is unknown, for the chatter of the switches themselves.
const CHATTER: Rate = Rate(50_000);

/// The most bytes that the switches in `sites` can have dropped, other than at `bundle`.
pub fn dropped_within(books: &Books, sites: &BTreeSet<String>, bundle: &Bundle) -> Vec<(Span, u64)> {
    let mut dropped = Vec::new();
    for (name, _) in books.topology.switches.iter().filter(|(_, switch)| sites.contains(&switch.site)) {
        for port in books.distinct_ports(name) {
            let is_a_copy = matches!(books.topology.role(&port), Some(PortRole::Mirror | PortRole::Ignored));
            if !is_a_copy && !bundle.members.iter().flat_map(|link| link.switch_ports()).any(|own| *own == port) {
                dropped.extend(Meter::at(books, &End::Switch(port)).dropped(&[Field::OutDiscards]));
            }
        }
    }
    dropped
}

/// The most that can have been dropped on either side of a link, and when.
#[derive(Clone, Default)]
pub struct Drops {
    pub before: Vec<(Span, u64)>,
    pub after: Vec<(Span, u64)>,
    /// Damaged on the link itself: after the sending port's counter, and before the receiving one's.
    damaged: Vec<(Span, u64)>,
}

impl Drops {
    pub fn around(books: &Books, bundle: &Bundle, from: usize, crossing: &Crossing) -> Self {
        let (before, after) = (crossing.dropped_by_senders.clone(), crossing.dropped_by_receivers.clone());
        let mut drops = Self { before, after, damaged: Vec::new() };
        for link in &bundle.members {
            let [sender, receiver] = [from, 1 - from].map(|end| Meter::at(books, &link.ends[end]));
            drops.before.extend(sender.dropped(&[Field::OutDiscards, Field::OutErrors]));
            drops.after.extend(receiver.dropped(&[Field::InDiscards]));
            drops.damaged.extend(receiver.dropped(&[Field::InErrors]));
        }
        drops
    }
}

/// Below this rate a lasting difference is not a finding.
pub fn tolerance(seen: &Measurement, capacity: Option<u64>) -> Rate {
    capacity
        .map_or(Rate::of(seen.bytes(), seen.duration()).scaled(1, 200).max(CHATTER), |capacity| Rate(capacity / 200))
}

pub fn evidence(
    books: &Books,
    seen: &Measurement,
    crossing: &Crossing,
    drops: &Drops,
    capacity: Option<u64>,
) -> Evidence {
    // A drop after the link hides bytes only from a receiver's agent, and one before it only misleads a sender's.
    let counted = crossing.entries.accounts.all.iter().filter(|entry| entry.part != Part::Bid);
    let [by_receivers, by_senders] =
        [true, false].map(|received| counted.clone().any(|entry| entry.received == received));
    let at_the_receiver = seen.parts.iter().any(|part| !part.sending);
    let after = drops.after.iter().chain(&drops.damaged).filter(|_| by_receivers);
    let before = drops.before.iter().chain(drops.damaged.iter().filter(|_| at_the_receiver)).filter(|_| by_senders);
    let doubtful = crossing.late.iter().chain(&crossing.unplaced).chain(crossing.unrouted.values().flatten());
    // Members that count frames differently are converted as the first one does.
    let spread = seen
        .parts
        .iter()
        .map(|part| part.framing.per_frame.abs_diff(seen.parts[0].framing.per_frame))
        .max()
        .unwrap_or(0);
    let misframed = crossing
        .raw
        .iter()
        .filter(|_| spread > 0)
        .map(|(window, raw)| (*window, raw.frames.saturating_mul(spread.into())));
    let either_way: Vec<(Span, u64)> = crossing.unsure.iter().copied().chain(misframed).collect();
    Evidence {
        claims: Envelope::new(crossing.counted(), Some(seen.ceiling())),
        dropped_after: Envelope::new(after.chain(&either_way).copied(), None),
        dropped_before: Envelope::new(before.chain(&either_way).copied(), None),
        doubtful: Envelope::new(doubtful.copied(), None),
        cache_age: seen.habits().cache_age,
        clock_error: books.timing.clock_error + crossing.lag + seen.skew,
        tolerance: tolerance(seen, capacity),
    }
}
