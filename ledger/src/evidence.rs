//! Gathers what bounds one direction's unclaimed bytes: the claims, the drops on either side, and the timing.

use std::collections::BTreeSet;

use crate::balance::Evidence;
use crate::books::Books;
use crate::crossing::{Crossing, Part};
use crate::envelope::Envelope;
use crate::measure::{Measurement, Meter};
use crate::ports::Field;
use crate::routes;
use crate::time::Span;
use crate::topology::{End, Link};
use crate::traffic::Rate;

/// Tolerated when the capacity is unknown, for the chatter of the switches themselves.
const CHATTER: Rate = Rate(50_000);

/// The most bytes that the switches in `sites` can have dropped, other than at `link`.
fn dropped_within(books: &Books, sites: &BTreeSet<&str>, link: &Link) -> Vec<(Span, u64)> {
    let mut dropped = Vec::new();
    for (name, switch) in books.topology.switches.iter().filter(|(_, s)| sites.contains(s.site.as_str())) {
        let on_link = |port: &str| link.ends.iter().filter_map(End::port).any(|p| p.device == *name && p.name == port);
        for (_, samples) in books.ports(name).filter(|(port, _)| !on_link(port)) {
            dropped.extend(Meter::new(&End::Unknown, switch.habits, samples.to_vec()).dropped(&[Field::OutDiscards]));
        }
    }
    dropped
}

pub fn evidence(
    books: &Books,
    link: &Link,
    from: usize,
    seen: &Measurement,
    crossing: &Crossing,
    capacity: Option<u64>,
) -> Evidence {
    let [sender, receiver] = [from, 1 - from].map(|end| Meter::at(books, &link.ends[end]));
    let mut after = receiver.dropped(&[Field::InDiscards, Field::InErrors]);
    let mut before = sender.dropped(&[Field::OutDiscards, Field::OutErrors]);
    if !seen.sending {
        before.extend(receiver.dropped(&[Field::InErrors]));
    }
    if let Ok(sides) = routes::sides(books.topology, link) {
        before.extend(dropped_within(books, &sides[from], link));
        after.extend(dropped_within(books, &sides[1 - from], link));
    }
    // A drop after the link hides bytes only from a receiver's agent, and one before it only misleads a sender's.
    let counted = crossing.entries.iter().filter(|(entry, ..)| entry.part != Part::Bid);
    let by_end = |received: bool| counted.clone().any(|(entry, ..)| entry.received == received);
    let mean = Rate::of(seen.bytes(), seen.duration());
    Evidence {
        claims: Envelope::new(crossing.counted(), Some(seen.meter.ceiling())),
        dropped_after: Envelope::new(after.into_iter().filter(|_| by_end(true)), None),
        dropped_before: Envelope::new(before.into_iter().filter(|_| by_end(false)), None),
        doubtful: Envelope::new(crossing.late.iter().chain(&crossing.unplaced).copied(), None),
        cache_age: seen.meter.habits.cache_age,
        clock_error: books.timing.clock_error + crossing.lag,
        tolerance: capacity.map_or(mean.scaled(1, 200).max(CHATTER), |capacity| Rate(capacity / 200)),
    }
}
