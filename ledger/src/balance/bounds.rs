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
    /// Bytes that agents may yet claim, that they counted without knowing where to, or whose drop may not show yet.
    pub doubtful: Envelope,
    /// The first kind alone.
    pub late: Envelope,
    pub cache_age: Duration,
    pub is_of_uplinks: bool,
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

    /// The late bytes from before `span`, and from after it, that a sample at `at` may have counted. The records on
    /// either side are made at other times, and may hold those bytes as claims where this one still awaits them.
    fn late_beyond(&self, span: Span, at: Time) -> (i128, i128) {
        let (least, most) = self.passed(&self.late, at);
        ((self.late.ended(span.start) - least).max(0), (most - self.late.ended(span.end)).max(0))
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
            (low, high)
        };
        // A certain gap needs no such room, since all late bytes excuse it.
        let widened = |point: &Point| {
            let (low, high) = range(point);
            let (before, after) = if sign < 0 { self.late_beyond(span, point.at) } else { (0, 0) };
            (level(point.at, low - before), level(point.at, high + after))
        };
        let [first, last] = [range(&points[0]).1, range(&points[points.len() - 1]).0].map(|end| signed(end - origin));
        let (crest, trough) = widened(&points[0]);
        let mut track = Track { first, last, base: level(span.end, nominal(span.end)), trough, crest, best: None };
        for (low, high) in points[1..].iter().map(widened) {
            track.take_in(high, low);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::counters::Reading;

    fn span(start: i64, end: i64) -> Span {
        Span::new(Time::from_secs(start), Time::from_secs(end))
    }

    /// The port counts 100 bytes a second. The claims are `claimed` for each window, or `None` while they are awaited.
    fn bounds(during: Span, cache_age: u64, claimed: Option<u64>) -> Bounds {
        let reading = |at: u64| Reading { at: Time::from_secs(at.cast_signed()), raw: (at - at % cache_age) * 100 };
        let stretch = Stretch::new((8..300).step_by(10).map(reading).collect()).unwrap();
        let each = |bytes: Option<u64>| (0..30).filter_map(move |n| Some((span(n * 10, n * 10 + 10), bytes?)));
        let evidence = Evidence {
            claims: Envelope::new(each(claimed), Some(Rate(8 * claimed.unwrap_or(1000) / 10))),
            late: Envelope::new(each(claimed.is_none().then_some(1000)), None),
            doubtful: Envelope::new(each(claimed.is_none().then_some(1000)), None),
            cache_age: Duration::from_secs(cache_age),
            ..Evidence::default()
        };
        let shown = [during.start, during.end].map(|at| stretch.value(at));
        evidence.bounds(&Judged { stretch: &stretch, span: during, shown, tolerance: Rate(8) })
    }

    fn joined(cache_age: u64, [earlier, later]: [Option<u64>; 2]) -> Balance {
        let mut all = bounds(span(58, 118), cache_age, earlier);
        all.merge(&bounds(span(118, 178), cache_age, later));
        all.balance()
    }

    #[test]
    fn neighbours_that_differ_on_whether_an_agent_is_awaited_prove_nothing() {
        for cache_age in [1, 3, 30] {
            for claimed in [[Some(1000), None], [None, Some(1000)]] {
                let balance = joined(cache_age, claimed);
                assert_eq!((balance.certain_gap, balance.overclaim), (None, None), "{cache_age} {claimed:?}");
            }
        }
    }

    #[test]
    fn an_overclaim_beside_an_awaited_agent_is_still_found() {
        assert!(joined(2, [Some(2000), None]).overclaim.is_some());
        assert!(joined(2, [None, Some(2000)]).overclaim.is_some());
    }
}
