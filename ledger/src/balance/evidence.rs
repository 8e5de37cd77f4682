//! Gathers what bounds one direction's unclaimed bytes: the claims, the drops on either side, and the timing.

use std::time::Duration;

use super::bounds::{Bounds, Evidence, Judged};
use super::envelope::Envelope;
use crate::attribute::link_claims::Crossing;
use crate::attribute::notes::Note;
use crate::measure::link::{Counter, Measurement, Member, Part};
use crate::measure::meter::Meter;
use crate::model::port_sample::Field;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Framing, FramingDoubt, Rate, Traffic};
use crate::samples::books::Books;
use crate::topology::{Bundle, End, PortRole};

/// Tolerated when the capacity is unknown, for the chatter of the switches themselves.
const CHATTER: Rate = Rate(50_000);

/// The most bytes that the switches that are `wanted` can have dropped, other than at `bundle`.
pub fn dropped_within(books: &Books, wanted: impl Fn(&str) -> bool, bundle: &Bundle) -> Vec<(Span, u64)> {
    let mut dropped = Vec::new();
    for name in books.switches.keys().filter(|name| wanted(name)) {
        for port in books.distinct_ports(name) {
            let is_a_copy = matches!(books.topology.role(&port), Some(PortRole::Mirror | PortRole::Ignored));
            if !is_a_copy && !bundle.members.iter().flat_map(|link| link.switch_ports()).any(|own| *own == port) {
                dropped.extend(Meter::at(books, &End::Switch(port)).dropped(&[Field::OutDiscards]));
            }
        }
    }
    dropped
}

/// Below this rate a lasting difference is not a finding.
pub fn tolerance(carried: Rate, capacity: Option<u64>) -> Rate {
    capacity.map_or(carried.scaled(1, 200).max(CHATTER), |capacity| Rate(capacity / 200))
}

/// That of a group's uplinks. They can have a hundred times the capacity that they use, so it is at most a tenth of what
/// they carried, or 0.01% of their capacity if that is more.
pub fn tolerance_of_uplinks(carried: Rate, capacity: Option<u64>) -> Rate {
    let least = Rate(capacity.unwrap_or(0) / 10_000).max(CHATTER);
    tolerance(carried, capacity).min(carried.scaled(1, 10).max(least))
}

/// The claims on one direction of a link.
pub struct Claimed<'a> {
    pub members: &'a [Member<'a>],
    pub from: usize,
    pub crossing: &'a Crossing<'a>,
    /// That in which the claims are counted.
    pub framing: Framing,
    pub clock_error: Duration,
    /// The end of the last window that has been reported.
    pub horizon: Time,
    /// They are a group's uplinks, which RDMA is likely to cross.
    pub are_uplinks: bool,
}

impl Claimed<'_> {
    pub fn against(&self, counter: &Counter) -> Evidence {
        let Self { members, from, crossing, .. } = *self;
        let dropped = |end: usize, fields: &[Field]| -> Vec<(Span, u64)> {
            members.iter().flat_map(|member| member.meters[end].dropped(fields)).collect()
        };
        // On the link itself: after the sending port's counter, and before the receiving one's.
        let damaged = dropped(1 - from, &[Field::InErrors]);
        // A port that counts frames otherwise than the claims do can differ from them by that much either way.
        // So can one whose framing is not sure, and then its padding is not either.
        let misframed = |doubt: fn(FramingDoubt) -> u32, pads_otherwise: bool| -> Vec<(Span, u64)> {
            let of_part = |part: &Part| {
                part.habits.framing.per_frame.abs_diff(self.framing.per_frame) + doubt(part.habits.framing_doubt)
            };
            let per_frame = u64::from(counter.parts.iter().map(of_part).max().unwrap_or(0));
            let is_unsure = counter.parts.iter().any(|part| doubt(part.habits.framing_doubt) > 0);
            let padding = |raw: &Traffic| if is_unsure && pads_otherwise { raw.padding } else { 0 };
            let frames = crossing.raw.iter().filter(|_| per_frame > 0);
            let bytes = frames
                .map(|(window, raw)| (*window, raw.frames.saturating_mul(per_frame).saturating_add(padding(raw))));
            crossing.unsure.iter().copied().chain(bytes).collect()
        };
        let mut after = misframed(|doubt| doubt.more, !self.framing.padded);
        let mut before = misframed(|doubt| doubt.fewer, self.framing.padded);
        // A drop after the link hides bytes only from a receiver's agent, and one before it only misleads a sender's.
        let mut unseen = None;
        if crossing.has_receivers {
            let discarded = dropped(1 - from, &[Field::InDiscards]);
            let drops = crossing.dropped_by_receivers.iter().chain(&damaged).chain(&discarded);
            after.extend(drops.clone());
            // What a port is still dropping is only an estimate until its counter catches up, and a burst can exceed it.
            let since = drops.filter(|(span, _)| span.end > self.horizon).map(|(span, _)| span.start).min();
            let span = since.filter(|&since| since < self.horizon).map(|since| Span::new(since, self.horizon));
            unseen = span.map(|span| (span, counter.ceiling().bytes_in(span.duration())));
        }
        if crossing.has_senders {
            before
                .extend(crossing.dropped_by_senders.iter().chain(damaged.iter().filter(|_| !counter.is_at_senders())));
            before.extend(dropped(from, &[Field::OutDiscards, Field::OutErrors]));
        }
        let doubtful = crossing.late.iter().chain(&crossing.unplaced).chain(crossing.unrouted.values().flatten());
        let in_doubt = crossing
            .notes
            .iter()
            .filter(|(note, _)| matches!(note, Note::Doubt(_) | Note::LostAfter(_)))
            .flat_map(|(_, all)| all);
        let doubtful = doubtful.chain(in_doubt).chain(crossing.bypassed.iter().filter(|_| self.are_uplinks));
        Evidence {
            claims: Envelope::new(crossing.counted.iter().copied(), Some(counter.ceiling())),
            dropped_after: Envelope::new(after, None),
            dropped_before: Envelope::new(before, None),
            doubtful: Envelope::new(doubtful.copied().chain(unseen), None),
            late: Envelope::new(crossing.late.iter().copied(), None),
            cache_age: counter.habits().cache_age,
            is_of_uplinks: self.are_uplinks,
            clock_error: self.clock_error + crossing.lag + counter.skew,
        }
    }
}

pub fn bounds(evidence: &Evidence, part: &Measurement, capacity: Option<u64>) -> Bounds {
    let mut shown = [0u64; 2];
    for readings in part.counter.parts.iter().map(|member| part.readings_of(member)) {
        shown = [0, 1].map(|end| shown[end].wrapping_add(readings[end].raw));
    }
    let tolerance = if evidence.is_of_uplinks { tolerance_of_uplinks } else { tolerance };
    let tolerance = tolerance(Rate::of(part.bytes(), part.span.duration()), capacity);
    evidence.bounds(&Judged { stretch: part.stretch, span: part.span, shown, tolerance })
}
