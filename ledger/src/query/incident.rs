//! Finds the incident that an instant belongs to.

use crate::measure::link::{Measurement, reach};
use crate::measure::utilisation::Load;
use crate::model::time::{Span, Time};
use crate::samples::books::Books;
use crate::topology::Bundle;

/// The time within `search` during which `bundle` or one of its members was full, either way, at or just before `at`.
pub fn incident_around(books: &Books, bundle: &Bundle, at: Time, search: Span) -> Option<Span> {
    let window = books.timing.window;
    let mut full: Vec<Span> = Vec::new();
    for (link, from) in bundle.members.iter().flat_map(|link| [(link, 0), (link, 1)]) {
        if let Some(measurement) = Measurement::take(books, std::slice::from_ref(link), from, search)
            && let Some(capacity) = link.capacity.or(measurement.parts[0].meter.speed)
        {
            full.extend(Load::of(&measurement, capacity, window).full);
        }
    }
    full.sort();
    let mut incidents: Vec<Span> = Vec::new();
    for span in full {
        match incidents.last_mut() {
            Some(last) if span.start <= last.end + 3 * window => *last = last.hull(span),
            _ => incidents.push(span),
        }
    }
    let lasting = incidents.into_iter().filter(|span| span.duration() >= 3 * window);
    let near = lasting.filter(|span| span.widen(reach(books) + 4 * window).contains(at));
    // One window more each way takes in the start and the end of the traffic that filled it.
    near.max_by_key(|span| span.duration()).map(|span| span.widen(window))
}
