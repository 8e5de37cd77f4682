//! Can timing and drops explain the difference between a counter and the claims?
//!
//! Every pair of readings is tried, not only the first and last, so a short gap shows in a long span. The bound for
//! a pair depends only on its two ends: uncertainties of the windows between are never added up. That also lets the
//! bounds of adjoining spans merge into just those of the whole.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::envelope::Envelope;
use crate::answer::Proof;
use crate::model::counters::{Point, Stretch};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, clamp, signed};

/// Everything that bounds the unclaimed bytes.
#[derive(Default)]
pub struct Evidence {
    pub claims: Envelope,
    /// Bytes that crossed the link but may have been dropped before an agent counted them.
    pub dropped_after: Envelope,
    /// Bytes that an agent counted but that may have been dropped before the link.
    pub dropped_before: Envelope,
    /// Bytes that agents may yet claim, or that they counted without knowing where to.
    pub doubtful: Envelope,
    pub cache_age: Duration,
    pub clock_error: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    /// The unclaimed bytes over the whole span lie between these.
    pub lowest: i64,
    pub highest: i64,
    pub gap: Option<Proof>,
    /// A gap that remains even if all the doubtful bytes crossed the link.
    pub certain_gap: Option<Proof>,
    pub overclaim: Option<Proof>,
}

impl Balance {
    pub fn merge(&mut self, other: Self) {
        let larger = |a: Option<Proof>, b: Option<Proof>| a.into_iter().chain(b).max_by_key(|proof| proof.bytes);
        self.lowest = self.lowest.saturating_add(other.lowest);
        self.highest = self.highest.saturating_add(other.highest);
        self.gap = larger(self.gap, other.gap);
        self.certain_gap = larger(self.certain_gap, other.certain_gap);
        self.overclaim = larger(self.overclaim, other.overclaim);
    }
}

/// What a difference had come to at one instant, and how much of that is tolerated. Both count from a run's start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Level {
    at: Time,
    bytes: i64,
    tolerated: i64,
}

impl Level {
    fn excess(self) -> i64 {
        self.bytes.saturating_sub(self.tolerated)
    }

    fn after(self, earlier: Self) -> Self {
        let bytes = self.bytes.saturating_add(earlier.bytes);
        Self { at: self.at, bytes, tolerated: self.tolerated.saturating_add(earlier.tolerated) }
    }
}

/// How one difference went over an unbroken run of a counter: all that is needed to find its largest certain rise,
/// whatever comes before or after.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Track {
    /// The most that it was at the start, and the least at the end.
    first: i64,
    last: i64,
    /// Where the next run counts from.
    base: Level,
    /// The lowest of its upper bounds and the highest of its lower bounds, less the tolerance.
    trough: Level,
    crest: Level,
    /// The strongest proof, with its bytes beyond the tolerance.
    best: Option<(i64, Proof)>,
}

impl Track {
    fn try_proof(&mut self, from: Level, to: Level) {
        let excess = to.excess().saturating_sub(from.excess());
        if from.at < to.at && excess > self.best.map_or(0, |(best, _)| best) {
            let bytes = clamp(i128::from(to.bytes) - i128::from(from.bytes));
            self.best = Some((excess, Proof { span: Span::new(from.at, to.at), bytes }));
        }
    }

    fn take_in(&mut self, trough: Level, crest: Level) {
        self.try_proof(self.trough, crest);
        if crest.excess() > self.crest.excess() {
            self.crest = crest;
        }
        if trough.excess() <= self.trough.excess() {
            self.trough = trough;
        }
    }

    fn merge(&mut self, later: &Self) {
        self.take_in(later.trough.after(self.base), later.crest.after(self.base));
        if later.best.map(|(excess, _)| excess) > self.best.map(|(excess, _)| excess) {
            self.best = later.best;
        }
        self.last = later.last.saturating_add(self.base.bytes);
        self.base = later.base.after(self.base);
    }

    fn least_rise(&self) -> i64 {
        self.last.saturating_sub(self.first)
    }
}

/// One end of a run. Two runs are one if the first ends as the second starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Joint {
    at: Time,
    counter: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    ends: [Joint; 2],
    gap: Track,
    /// `None` if nothing was doubtful, so that it is the same as `gap`.
    certain_gap: Option<Track>,
    overclaim: Track,
}

impl Run {
    fn merge(&mut self, later: &Self) {
        if self.certain_gap.is_some() || later.certain_gap.is_some() {
            self.certain_gap.get_or_insert(self.gap).merge(later.certain_gap.as_ref().unwrap_or(&later.gap));
        }
        self.gap.merge(&later.gap);
        self.overclaim.merge(&later.overclaim);
        self.ends[1] = later.ends[1];
    }

    fn balance(&self) -> Balance {
        let proof = |track: &Track| track.best.map(|(_, proof)| proof);
        Balance {
            lowest: self.gap.least_rise(),
            highest: self.overclaim.least_rise().saturating_neg(),
            gap: proof(&self.gap),
            certain_gap: proof(self.certain_gap.as_ref().unwrap_or(&self.gap)),
            overclaim: proof(&self.overclaim),
        }
    }
}

/// A part of a stored record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// The first and the last run, which others may continue.
    runs: Vec<Run>,
    /// The sum of the runs between them.
    between: Balance,
}

impl From<Balance> for Bounds {
    fn from(between: Balance) -> Self {
        Self { runs: Vec::new(), between }
    }
}

impl Bounds {
    /// `later` is of the time after.
    pub fn merge(&mut self, later: &Self) {
        self.between.merge(later.between);
        for run in &later.runs {
            match self.runs.last_mut().filter(|last| last.ends[1] == run.ends[0]) {
                Some(last) => last.merge(run),
                None => self.runs.push(run.clone()),
            }
        }
        while self.runs.len() > 2 {
            self.between.merge(self.runs.remove(1).balance());
        }
    }

    pub fn balance(&self) -> Balance {
        let mut balance = self.between;
        self.runs.iter().for_each(|run| balance.merge(run.balance()));
        balance
    }
}

/// A part of an unbroken counter.
pub struct Judged<'a> {
    pub stretch: &'a Stretch,
    pub span: Span,
    /// What the ports showed at its start and at its end.
    pub shown: [u64; 2],
    /// A lasting difference below this rate is not a finding.
    pub tolerance: Rate,
}

impl Evidence {
    /// The least and most of `envelope` that had passed when a sample of that time was really taken.
    fn passed(&self, envelope: &Envelope, at: Time) -> (i128, i128) {
        (envelope.at_least(at - self.cache_age - self.clock_error), envelope.at_most(at + self.clock_error))
    }

    /// Of `sign` times the unclaimed bytes, less everything in `excuses`.
    fn track(&self, judged: &Judged, points: &[Point], sign: i128, excuses: &[&Envelope]) -> Track {
        let Judged { stretch, span, tolerance, .. } = *judged;
        // Each side of a joint counts from the same figure: that by the windows that had ended by then.
        let nominal = |at: Time| {
            let excused: i128 = excuses.iter().map(|excuse| excuse.ended(at)).sum();
            sign * (i128::from(stretch.value(at)) - self.claims.ended(at)) - excused
        };
        let origin = nominal(span.start);
        let level = |at: Time, bytes: i128| {
            let tolerated = signed(tolerance.bytes_in(at.since(span.start)).into());
            Level { at, bytes: signed(bytes - origin), tolerated }
        };
        let range = |point: &Point| {
            let (least, most) = self.passed(&self.claims, point.at);
            let ends = [sign * (i128::from(point.least) - most), sign * (i128::from(point.most) - least)];
            let mut low = ends[0].min(ends[1]);
            let mut high = ends[0].max(ends[1]);
            for (least, most) in excuses.iter().map(|excuse| self.passed(excuse, point.at)) {
                low -= most;
                high -= least;
            }
            (level(point.at, low), level(point.at, high))
        };
        let (low, high) = range(&points[0]);
        let base = level(span.end, nominal(span.end));
        let mut track = Track { first: high.bytes, last: low.bytes, base, trough: high, crest: low, best: None };
        for (low, high) in points[1..].iter().map(range) {
            track.take_in(high, low);
            track.last = low.bytes;
        }
        track
    }

    pub fn bounds(&self, judged: &Judged) -> Bounds {
        let points = judged.stretch.points(judged.span);
        let has_doubts = self.doubtful.most_in(judged.span.widen(self.cache_age + self.clock_error)) > 0;
        let run = Run {
            ends: [(judged.span.start, judged.shown[0]), (judged.span.end, judged.shown[1])]
                .map(|(at, counter)| Joint { at, counter }),
            gap: self.track(judged, &points, 1, &[&self.dropped_after]),
            certain_gap: has_doubts.then(|| self.track(judged, &points, 1, &[&self.dropped_after, &self.doubtful])),
            overclaim: self.track(judged, &points, -1, &[&self.dropped_before]),
        };
        Bounds { runs: vec![run], between: Balance::default() }
    }
}
