//! The ends of a span that cut through five minutes, whose stored tallies would bring in time from outside it.

use std::collections::BTreeMap;

use crate::answer::Verdict;
use crate::model::intervals::Intervals;
use crate::model::time::{SLOT, Span};
use crate::summary::attendance::Attendance;
use crate::summary::tally::Tally;

/// The whole five minutes in `span`.
pub fn middle(span: Span) -> Option<Span> {
    Span::new(span.start.ceil(SLOT), span.end.floor(SLOT)).overlap(span)
}

/// What is left of `span`. Each part lies within one five minutes.
pub fn ends(span: Span) -> Vec<Span> {
    let first = Span::new(span.start, span.start.ceil(SLOT).min(span.end));
    let last = Span::new(span.end.floor(SLOT).max(first.end), span.end);
    [first, last].into_iter().filter(|part| !part.is_empty()).collect()
}

/// `slot` is the tally of the five minutes that `end` is in, and `minutes` is of those that it reaches into. Once the
/// minutes have expired, it is not known when a source was silent, and `end` gets its share of the five minutes' silence.
pub fn tally_of_end(end: Span, mut slot: Tally, mut minutes: Attendance, downtime: &Intervals) -> Tally {
    let Some(known) = minutes.span.overlap(end) else {
        let share = end.seconds() / SLOT.as_secs_f64();
        let silences = slot.silent_switches.values_mut().chain(slot.silent_agents.values_mut());
        silences.chain([&mut slot.seen]).for_each(|seconds| *seconds *= share);
        return slot;
    };
    minutes.span = known;
    let clip = |silent: &mut BTreeMap<String, Intervals>| {
        silent.values_mut().for_each(|times| *times = times.clipped(known).into_iter().collect());
    };
    clip(&mut minutes.silent_switches);
    clip(&mut minutes.silent_agents);
    let Tally { links, gap, overclaimed, unknown, .. } = slot;
    Tally { links, gap, overclaimed, unknown, ..Tally::of(minutes, downtime) }
}

/// Gives one of the links that `tally` counts another verdict.
pub fn restate(tally: &mut Tally, link: &str, verdict: Verdict) {
    let links = tally.links;
    for those in [&mut tally.gap, &mut tally.overclaimed, &mut tally.unknown] {
        those.remove(link);
    }
    tally.add_link(link, verdict);
    tally.links = links;
}

/// A part in which no link was judged leaves the unknown ones unknown.
pub fn join(parts: Vec<Tally>) -> Tally {
    let unknown = Tally::join(parts.iter().filter(|part| part.links > 0).cloned()).unknown;
    Tally { unknown, ..Tally::join(parts) }
}
