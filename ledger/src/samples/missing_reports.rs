//! Which agents and switches owe reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::books::{Books, Distrust};
use crate::model::time::Span;

/// An agent silent for longer than this is not expected back.
const FORGOTTEN: Duration = Duration::from_secs(24 * 3600);

/// Time for which a running agent's reports have not arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    pub span: Span,
    /// Still within the grace period. After it, the host counts as having no agent.
    pub awaited: bool,
    /// They have, but cannot be used.
    pub distrust: Option<Distrust>,
}

/// The reports that `host` owes within `span`. Time before a run's first report or after its last is not owed.
pub fn absences(books: &Books, host: &str, span: Span) -> Vec<Absence> {
    let reports: Vec<_> = books.reports(host).collect();
    let enrolment = books.roster.get(host);
    let owed = |hole: &Span| {
        let before = reports.iter().rev().find(|report| report.span.end <= hole.start);
        let after = reports.iter().find(|report| report.span.start >= hole.end);
        match (before, after) {
            (Some(before), _) if before.last => false,
            (_, Some(after)) => after.sequence > 0,
            (Some(_), None) => true,
            (None, None) => enrolment.is_some_and(|known| {
                let ended = known.reported.end + if known.stopped { Duration::ZERO } else { FORGOTTEN };
                known.reported.start < hole.end && hole.start < ended
            }),
        }
    };
    let due = Span::new(span.start, span.end.min(books.timing.horizon(books.now)));
    let holes = due.without(reports.iter().map(|report| report.span));
    // The grace period runs from when the agent fell silent.
    let recent = books.now - books.timing.grace;
    let silent_since = |hole: Span| {
        let last_word = enrolment.map(|known| known.reported.end).filter(|&end| end <= hole.start);
        last_word.unwrap_or(hole.start)
    };
    let distrusted = books.distrusted.get(host).map_or(&[][..], Vec::as_slice);
    let mut absences = Vec::new();
    for hole in holes {
        let set_aside = distrusted.iter().filter_map(|&(span, why)| Some((span.overlap(hole)?, why)));
        absences.extend(set_aside.map(|(span, why)| Absence { span, awaited: false, distrust: Some(why) }));
        let missing = hole.without(distrusted.iter().map(|(span, _)| *span)).into_iter().filter(owed);
        absences.extend(missing.map(|span| Absence { span, awaited: silent_since(span) > recent, distrust: None }));
    }
    absences
}

/// The times within `span` from which a switch has no samples at all.
pub fn unheard(books: &Books, switch: &str, span: Span) -> Vec<Span> {
    let shortest = books.topology.switches.get(switch).map(|switch| switch.habits.shortest_interval);
    let (window, due) = (
        books.timing.window.max(shortest.unwrap_or_default()),
        Span::new(span.start, span.end.min(books.timing.horizon(books.now))),
    );
    // Its ports are read together, so the one with the most samples stands for all.
    let samples =
        books.ports(switch).map(|(_, samples)| samples).max_by_key(|samples| samples.len()).unwrap_or_default();
    let reached = samples.iter().map(|sample| Span::new(sample.at - window, sample.at + window));
    let was_heard = samples.iter().any(|sample| due.contains(sample.at));
    let holes = due.without(reached.filter(|_| was_heard)).into_iter().filter(|hole| hole.duration() >= window);
    // A silence lasts until the sample that ends it.
    holes.map(|hole| Span::new(hole.start, (hole.end + window).min(due.end))).collect()
}
