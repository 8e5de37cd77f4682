//! Keeps a host's incidents apart.
//!
//! The rules give one cause of each kind for a span, so two bursts a day apart would be one, with one owner. A harm that
//! came at separate times is therefore diagnosed again for each. Each harm is cut at its own quiet times, since one that
//! lasts all day would otherwise hold the others together.

use std::cmp::Reverse;
use std::time::Duration;

use super::diagnosis::{Cause, CauseKind, Diagnosis, Hurt, Loss, chains};
use super::fleet_correlation::{self, Occurrence};
use super::rules::{self, Case, LEAD};
use crate::model::host_health::{Facts, LogLine};
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::text::count;
use crate::model::time::{HOUR, MINUTE, Span};
use crate::samples::books::Books;

/// The most incidents that one answer diagnoses.
pub const MOST: usize = 20;

/// What a chain ends in. The rules give one chain for each.
#[derive(PartialEq)]
struct Harm<'a> {
    kind: CauseKind,
    interface: Option<&'a str>,
    program: Option<&'a Owner>,
}

/// One time that a harm was done, and the diagnosis of that time alone.
struct Part {
    /// The harm's place in the diagnosis of the whole span.
    harm: usize,
    span: Span,
    diagnosis: Diagnosis,
}

/// How long a cause must be absent for its return to be another incident.
pub(super) fn quiet(kind: CauseKind) -> Duration {
    // A bad cable shows in a count that builds up slowly.
    if matches!(kind, CauseKind::PhysicalErrors | CauseKind::LinkFlap) { HOUR } else { MINUTE }
}

/// `times`, with the breaks of at most `quiet` filled.
pub(super) fn runs(times: &Intervals, quiet: Duration) -> Vec<Span> {
    let runs = times.spans().chunk_by(|one, next| next.start.since(one.end) <= quiet);
    runs.filter_map(|run| run.iter().copied().reduce(Span::hull)).collect()
}

fn harm(chain: &[Cause]) -> Harm<'_> {
    let last = &chain[chain.len() - 1];
    let program = last.owner.as_ref().filter(|_| last.cause.is_a_programs());
    Harm { kind: last.cause, interface: last.interface.as_deref(), program }
}

fn extent(chain: &[Cause]) -> Span {
    chain.iter().filter_map(Cause::span).reduce(Span::hull).unwrap_or_default()
}

/// When a cause showed. A reset's own times run from the first to the last, and a leak has held all along.
fn moments(case: &Case, cause: &Cause) -> Vec<Span> {
    match cause.cause {
        CauseKind::ZombieCgroups => Vec::new(),
        CauseKind::DeviceReset => {
            let is_own = |name: &str| cause.interface.as_deref() == Some(name);
            let rises = case.vitals.nics.iter().filter(|nic| is_own(&nic.name)).flat_map(|nic| &nic.rises);
            let counted = rises.filter(|rise| rise.signal.means_reset()).map(|rise| rise.span);
            let lines = case.vitals.log.iter().filter(|line| line.event.means_reset() && is_own(&line.interface));
            let logged = lines.map(LogLine::span);
            counted.chain(logged).collect()
        }
        _ => cause.times.spans().to_vec(),
    }
}

/// Each harm of the whole span, with the separate times that it was done.
fn harms<'a>(case: &Case, whole: &'a Diagnosis) -> Vec<(Harm<'a>, Vec<Span>)> {
    let mut all: Vec<(Harm, Intervals)> = Vec::new();
    for chain in chains(&whole.causes) {
        let times = chain.iter().flat_map(|cause| moments(case, cause));
        match all.iter_mut().find(|(known, _)| *known == harm(chain)) {
            Some((_, known)) => known.extend(times),
            None => all.push((harm(chain), times.collect())),
        }
    }
    let apart = |(harm, times): (Harm<'a>, Intervals)| {
        let spans = runs(&times, quiet(harm.kind));
        (harm, spans)
    };
    all.into_iter().map(apart).collect()
}

/// The chains that take the place of the whole span's, each with its harm's place.
fn choose<'a>(whole: &'a Diagnosis, harms: &[(Harm, Vec<Span>)], parts: &'a [Part]) -> Vec<(usize, &'a [Cause])> {
    let found = parts.iter().flat_map(|part| chains(&part.diagnosis.causes).map(move |chain| (part, chain)));
    let found = found.filter(|(part, _)| harms[part.harm].1.len() > 1);
    let (own, others): (Vec<_>, Vec<_>) = found.partition(|(part, chain)| harm(chain) == harms[part.harm].0);
    let mut chosen: Vec<(usize, &[Cause])> = own.into_iter().map(|(part, chain)| (part.harm, chain)).collect();
    let unsplit = |place: usize| chains(&whole.causes).filter(move |chain| harm(chain) == harms[place].0);
    let once = (0..harms.len()).filter(|&place| harms[place].1.len() < 2);
    chosen.extend(once.flat_map(|place| unsplit(place).map(move |chain| (place, chain))));

    // Seen alone, an incident can have another cause than the worst of its kind had.
    for (part, chain) in others {
        let repeats = |(_, known): &(usize, &[Cause])| {
            let shares_a_kind = known.iter().any(|one| chain.iter().any(|other| one.cause == other.cause));
            shares_a_kind && extent(known).overlap(extent(chain)).is_some()
        };
        let has_its_own_parts = |(other, times): &(Harm, Vec<Span>)| {
            *other == harm(chain) && times.iter().any(|time| time.overlap(extent(chain)).is_some())
        };
        let is_new = !chosen.iter().any(repeats) && !harms.iter().any(has_its_own_parts);
        // What explains a timeout can lie before the part.
        let is_a_remnant = chain[0].cause == CauseKind::Unexplained
            && chains(&part.diagnosis.causes).any(|own| own[0].cause != CauseKind::Unexplained);
        if is_new && !is_a_remnant && extent(chain).overlap(part.span).is_some() {
            chosen.push((part.harm, chain));
        }
    }
    // Some harm is a fault only when all of it is added up.
    for place in 0..harms.len() {
        if chosen.iter().all(|(own, _)| *own != place) {
            chosen.extend(unsplit(place).map(|chain| (place, chain)));
        }
    }
    chosen.sort_by_key(|&(place, chain)| {
        let last = &chain[chain.len() - 1];
        (place, last.resets.is_none(), last.minor, last.loss != Loss::Seen, Reverse(last.end))
    });
    chosen
}

/// Each incident's own, since those of the whole span include whoever used the host between them.
fn hurt(whole: &Diagnosis, parts: &[Part]) -> Vec<Hurt> {
    let mut all: Vec<(Span, &Hurt)> = Vec::new();
    for part in parts {
        let is_told = |one: &Hurt| {
            let is_same = |(span, known): &(Span, &Hurt)| {
                *known == one || (known.owner == one.owner && span.widen(LEAD).overlap(part.span).is_some())
            };
            all.iter().any(is_same)
        };
        let new: Vec<&Hurt> = part.diagnosis.hurt.iter().filter(|one| one.owner.is_some() && !is_told(one)).collect();
        all.extend(new.into_iter().map(|one| (part.span, one)));
    }
    let of_the_host = whole.hurt.iter().filter(|one| one.owner.is_none());
    all.into_iter().map(|(_, one)| one).take(MOST).chain(of_the_host).cloned().collect()
}

/// As [`rules::diagnose`], with a chain for each incident: the gravest harm first, and of each the latest.
pub fn diagnose(books: &Books, host: &str, span: Span, facts: Facts) -> Diagnosis {
    let case = Case::from_books(books, host, span, facts);
    let whole = rules::diagnose(&case);
    let harms = harms(&case, &whole);
    if harms.iter().all(|(_, times)| times.len() < 2) {
        return whole;
    }
    let mut wanted: Vec<(usize, usize, Span)> = Vec::new();
    for (place, (_, times)) in harms.iter().enumerate() {
        wanted.extend(times.iter().rev().enumerate().map(|(age, &time)| (age, place, time)));
    }
    // The latest of every harm comes before the second of any, so that a frequent one hides no other.
    wanted.sort();
    let left_out = wanted.len().saturating_sub(MOST);
    let part = |&(_, harm, time): &(usize, usize, Span)| {
        let around = time.widen(LEAD).overlap(span).unwrap_or(span);
        let diagnosis = rules::diagnose(&Case::from_books(books, host, around, Facts::new()));
        Part { harm, span: time, diagnosis }
    };
    let parts: Vec<Part> = wanted.iter().take(MOST).map(part).collect();
    let causes: Vec<Cause> = choose(&whole, &harms, &parts).into_iter().flat_map(|(_, chain)| chain).cloned().collect();

    let mut answer = Diagnosis { causes, hurt: hurt(&whole, &parts), ..whole.clone() };
    answer.ruled_out.retain(|check| parts.iter().all(|part| part.diagnosis.ruled_out.contains(check)));
    answer.warnings.retain(|warning| answer.causes.iter().all(|cause| cause.cause != warning.cause));
    if left_out > 0 {
        let text = format!("no chain is shown for {}; ask for a shorter span", count(left_out, "earlier incident"));
        answer.notes.insert(0, text);
    }
    answer
}

/// What goes on record for five minutes.
pub fn occurrences(books: &Books, host: &str, slot: Span) -> Vec<Occurrence> {
    let span = slot.widen(LEAD);
    let mut diagnosis = diagnose(books, host, span, Facts::new());
    // The rules warn only of a leak that is there at the end, and a reboot ends one.
    let is_leak = |cause: &Cause| cause.cause == CauseKind::ZombieCgroups;
    let counts = books.reports(host).flat_map(|report| &report.vitals.cgroups).filter(|count| count.is_leak());
    let last = counts.map(|count| count.span.end).filter(|&at| slot.start < at && at <= slot.end).max();
    if let Some(end) = last.filter(|_| !diagnosis.causes.iter().chain(&diagnosis.warnings).any(is_leak)) {
        let before = rules::diagnose(&Case::from_books(books, host, Span::new(span.start, end), Facts::new()));
        diagnosis.warnings.extend(before.warnings.into_iter().filter(is_leak));
    }
    fleet_correlation::occurrences(&diagnosis, slot)
}
