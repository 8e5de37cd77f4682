//! The one query: a link's answer for any span, for the API, the alerts and the reports.

use std::collections::BTreeMap;
use std::time::Duration;

use super::baseline::{Earlier, Past};
use super::figures::{Asked, Options};
use super::incident::Around;
use super::records::Records;
use super::{incident, reasons, squeezed, suspects};
use crate::answer::{ClaimRow, Condition, Direction, Explanation, Verdict};
use crate::attribute::grouping::Key;
use crate::model::time::{DAY, MINUTE, Span, Time};
use crate::summary::record::Record;

/// The span that a point in time stands for when there is no incident around it.
pub const AROUND: Duration = Duration::from_mins(5);
/// The time before a span that it is set against, for suspects, the squeezed and usual rates.
pub const HISTORY: Duration = Duration::from_mins(10);
/// The most of a span that is looked at window by window, for suspects and the squeezed.
const FOCUS: Duration = Duration::from_mins(30);
/// Usual rates are those of this many days before.
const USUAL_DAYS: u32 = 3;
const USUAL_HISTORY: Duration = Duration::from_hours(24 * USUAL_DAYS as u64);

struct Query<'a, R> {
    records: &'a R,
    asked: Asked<'a>,
    options: &'a Options,
    record: &'a Record,
    /// The records that both directions are compared with.
    past: BTreeMap<Span, Record>,
}

fn span_of(direction: &Direction) -> Span {
    Span::new(direction.start, direction.end)
}

impl<R: Records> Query<'_, R> {
    /// The minute from which `row`'s owner had moved a hundredth of what it did within `span`.
    fn arrival(&self, from: usize, row: &ClaimRow, span: Span) -> Result<Time, R::Error> {
        let start = span.start.floor(MINUTE);
        let key = Key::of(row, self.options.by);
        let moved_by = |end: Time| {
            let record = self.records.past(Span::new(start, end), self.options.by)?;
            let rows = record.ways[from].claimed.owners.rows(self.options.by, &self.options.teams);
            Ok(rows.into_iter().find(|(own, _)| *own == key).map_or(0, |(_, row)| row.bytes))
        };
        let mut search = Span::new(start, span.end.ceil(MINUTE));
        let least = moved_by(search.end)? / 100;
        while search.duration() > MINUTE {
            let middle = (search.start + search.duration() / 2).floor(MINUTE);
            if moved_by(middle)? > least { search.end = middle } else { search.start = middle }
        }
        Ok(search.start)
    }

    /// Looks for the squeezed where the crowding began. Returns when that was, if it was found.
    fn find_squeezed(&self, from: usize, direction: &mut Direction) -> Result<Option<Time>, R::Error> {
        let span = span_of(direction);
        let incidents = incident::incidents([&self.record.ways[from]], self.asked.timing.window);
        let Some(mut longest) = incidents.iter().copied().max_by_key(|one| one.duration()) else { return Ok(None) };
        if incidents[0].start <= span.start + self.asked.timing.window * 3 {
            let onset = incident::onset(self.records, self.asked, from, incidents[0].start)?;
            direction.full_since = (onset < span.start).then_some(onset);
            longest.start = if longest == incidents[0] { onset } else { longest.start };
        }
        let look = |focus: Span, direction: &mut Direction| {
            let samples = Span::new(focus.start - HISTORY, focus.end);
            self.records.samples(samples, true, |samples| squeezed::find(samples, from, focus, direction, self.options))
        };
        let mut looked = Vec::new();
        if span.duration() <= FOCUS {
            looked.push(look(span, direction)?);
        }
        // The crowding began before the span, or somewhere in a long one: when the link filled, or its largest user came.
        let is_open = |looked: &[Option<Option<Time>>], direction: &Direction| {
            direction.squeezed.is_empty() && (looked.is_empty() || direction.full_since.is_some())
        };
        let from_start = |start: Time| Span::new(start, (start + HISTORY).min(longest.end));
        if is_open(&looked, direction) {
            looked.push(look(from_start(longest.start), direction)?);
            if let Some(filler) = direction.filler().filter(|_| direction.squeezed.is_empty()) {
                let arrival = self.arrival(from, filler, longest)?;
                if arrival > longest.start + MINUTE {
                    looked.push(look(from_start(arrival - MINUTE), direction)?);
                }
            }
        }
        let began = looked.iter().rev().find_map(|one| one.flatten());
        if began.is_none() {
            let has_samples = looked.iter().all(Option::is_some);
            direction.not_seen.push(if has_samples { reasons::ALREADY_FULL } else { reasons::SAMPLES_EXPIRED }.into());
        }
        Ok(began)
    }

    /// The same workloads are squeezed however the claims are grouped, so they are found among the ungrouped ones.
    fn find_squeezed_in_groups(
        &self,
        from: usize,
        span: Span,
        direction: &mut Direction,
    ) -> Result<Option<Time>, R::Error> {
        let options = Options { by: None, ..self.options.clone() };
        let record = self.records.record(span, None)?;
        let mut plain = self.asked.direction(&record, from, span, &options);
        let ungrouped = Query { options: &options, record: &record, past: BTreeMap::new(), ..*self };
        let began = ungrouped.find_squeezed(from, &mut plain)?;
        self.find_squeezed(from, direction)?;
        direction.squeezed_groups = std::mem::replace(&mut direction.squeezed, plain.squeezed);
        let is_about_them = |note: &String| note == reasons::ALREADY_FULL;
        direction.not_seen.retain(|note| !is_about_them(note));
        direction.not_seen.extend(plain.not_seen.into_iter().filter(is_about_them));
        Ok(began)
    }

    fn find_suspects(&self, from: usize, direction: &mut Direction) -> Result<(), R::Error> {
        let span = span_of(direction);
        // In a long span: where the gap is plainest, from just before it begins.
        let start = direction.proof.map_or(span.start, |proof| proof.span.start - MINUTE).max(span.start);
        let focus = if span.duration() <= FOCUS { span } else { Span::new(start, (start + FOCUS).min(span.end)) };
        let history = Span::new(focus.start - HISTORY, focus.end);
        let ports = self.records.ports(history)?;
        let trace =
            suspects::Trace { topology: self.asked.topology, bundle: self.asked.bundle, from, focus, ports: &ports };
        if self.records.samples(history, false, |samples| trace.find(samples, direction))?.is_none() {
            direction.not_seen.push(reasons::SAMPLES_EXPIRED.into());
        }
        Ok(())
    }

    fn past(&mut self, from: usize, span: Span, is_long: bool) -> Result<Option<Past>, R::Error> {
        if !self.past.contains_key(&span) {
            let by = self.options.by;
            self.past.insert(span, if is_long { self.records.past(span, by) } else { self.records.record(span, by) }?);
        }
        Ok(Past::of(&self.past[&span].ways[from], self.asked.timing.window * 2, self.options))
    }

    /// `calm_until` is when the time of interest begins.
    fn earlier(&mut self, from: usize, span: Span, calm_until: Time) -> Result<Earlier, R::Error> {
        let middle = span.start + span.duration() / 2;
        let sample = Span::new(middle, middle).widen(span.duration().clamp(AROUND, HISTORY) / 2);
        let mut earlier = Earlier::default();
        for days in 1..=USUAL_DAYS {
            // A span of over a day is set against as many whole days before it.
            let then = if span.duration() > DAY { Span::new(span.start, span.start + DAY) } else { sample };
            let then = Span::new((then.start - DAY * days).floor(MINUTE), (then.end - DAY * days).floor(MINUTE));
            earlier.days.extend(self.past(from, then, false)?);
        }
        let calm = Span::new((calm_until - HISTORY).floor(MINUTE), calm_until);
        earlier.just_before = self.past(from, calm, false)?;
        earlier.history = self.past(from, Span::new((calm.start - USUAL_HISTORY).floor(DAY), calm.start), true)?;
        Ok(earlier)
    }

    /// Sets the span against other times.
    fn compare(&mut self, from: usize, span: Span, direction: &mut Direction) -> Result<(), R::Error> {
        let is_shared = self.asked.topology.is_shared(self.asked.bundle);
        if is_shared && direction.verdict == Verdict::Gap && direction.suggestion.is_none() {
            self.find_suspects(from, direction)?;
        }
        let crowded = match (direction.condition, self.options.by) {
            (Condition::Full, None) => self.find_squeezed(from, direction)?,
            (Condition::Full, Some(_)) => self.find_squeezed_in_groups(from, span, direction)?,
            _ => None,
        };
        // In a long span, what is usual is what came before all of it.
        let calm_until = crowded.map_or(span.start, |at| if span.duration() > FOCUS { at.min(span.start) } else { at });
        self.earlier(from, span, calm_until)?.mark(direction, self.options);
        let by = self.options.by;
        let marked: BTreeMap<Key, &ClaimRow> = direction.claims.iter().map(|row| (Key::of(row, by), row)).collect();
        for row in direction.while_full.iter_mut().flat_map(|full| &mut full.claims) {
            if let Some(same) = marked.get(&Key::of(row, by)) {
                row.usual_bps = same.usual_bps;
                row.new = same.new;
                row.squeezing = same.squeezing;
            }
        }
        Ok(())
    }
}

pub fn explain<R: Records>(records: &R, asked: Asked, span: Span, options: &Options) -> Result<Explanation, R::Error> {
    let record = records.record(span, options.by)?;
    let mut directions = [0, 1].map(|from| asked.direction(&record, from, span, options));
    let mut query = Query { records, asked, options, record: &record, past: BTreeMap::new() };
    for (from, direction) in directions.iter_mut().enumerate() {
        if !options.brief && direction.measured_bytes.is_some() && direction.claimed_bytes.is_some() {
            query.compare(from, span, direction)?;
        }
    }
    Ok(asked.finish(&record, directions, span, options))
}

/// The answer for an instant: for its incident or its hole, or else for `around` it; with any hole at the span's ends.
pub fn explain_instant<R: Records>(
    records: &R,
    asked: Asked,
    at: Time,
    around: Span,
    options: &Options,
) -> Result<Explanation, R::Error> {
    let (span, incident) = match incident::around(records, asked, at)? {
        Around::Incident(span) => (span, true),
        Around::Hole(span) => (span, false),
        Around::Nothing => (around, false),
    };
    let mut answer = explain(records, asked, span, options)?;
    let holes = answer.directions.iter().flat_map(|direction| &direction.unsampled);
    let whole = holes.fold(span, |whole, &hole| whole.hull(hole));
    if whole != span {
        answer = explain(records, asked, whole, options)?;
    }
    Ok(Explanation { incident, ..answer })
}
