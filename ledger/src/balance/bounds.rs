//! The verdict on the books: can timing and drops explain the difference between a counter and the claims?
//!
//! Every pair of readings is tried, not only the first and last, so a short gap shows in a long span. The bound for
//! a pair depends only on its two ends: uncertainties of the windows between are never added up.

use std::time::Duration;

use super::envelope::Envelope;
use crate::answer::Proof;
use crate::model::counters::{Reading, Stretch};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, clamp};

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
    /// A lasting difference below this rate is not a finding.
    pub tolerance: Rate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    /// The unclaimed bytes over the whole span lie between these.
    pub lowest: i128,
    pub highest: i128,
    pub gap: Option<Proof>,
    /// A gap that remains even if all the doubtful bytes crossed the link.
    pub certain_gap: Option<Proof>,
    pub overclaim: Option<Proof>,
}

/// What a difference had come to by one reading: at least, and at most.
#[derive(Clone, Copy)]
struct Level {
    at: Time,
    low: i128,
    high: i128,
}

impl Evidence {
    /// The least and most of `envelope` that had passed when `reading` was really taken.
    fn passed(&self, envelope: &Envelope, reading: Reading) -> (i128, i128) {
        let earliest = reading.at - self.cache_age - self.clock_error;
        (envelope.at_least(earliest), envelope.at_most(reading.at + self.clock_error))
    }

    /// `sign` times the unclaimed bytes, less everything in `excuses`.
    fn levels(&self, stretch: &Stretch, sign: i128, excuses: &[&Envelope]) -> Vec<Level> {
        let level = |&reading: &Reading| {
            let (least, most) = self.passed(&self.claims, reading);
            let (a, b) = (sign * (i128::from(reading.raw) - most), sign * (i128::from(reading.raw) - least));
            let mut level = Level { at: reading.at, low: a.min(b), high: a.max(b) };
            for (least, most) in excuses.iter().map(|excuse| self.passed(excuse, reading)) {
                level.low -= most;
                level.high -= least;
            }
            level
        };
        stretch.readings().iter().map(level).collect()
    }

    /// The pair of readings between which the level certainly rose most, beyond the tolerance.
    fn prove(&self, levels: &[Level]) -> Option<Proof> {
        let allowed = |level: &Level| i128::from(self.tolerance.bytes_in(level.at.since(levels[0].at)));
        let mut from = &levels[0];
        let mut best = (0, None);
        for level in &levels[1..] {
            let excess = (level.low - allowed(level)) - (from.high - allowed(from));
            if excess > best.0 {
                best =
                    (excess, Some(Proof { span: Span::new(from.at, level.at), bytes: clamp(level.low - from.high) }));
            }
            if level.high - allowed(level) <= from.high - allowed(from) {
                from = level;
            }
        }
        best.1
    }

    pub fn balance(&self, stretches: &[Stretch]) -> Balance {
        let larger = |a: Option<Proof>, b: Option<Proof>| a.into_iter().chain(b).max_by_key(|proof| proof.bytes);
        let whole = |levels: &[Level]| levels[levels.len() - 1].low - levels[0].high;
        let mut balance = Balance::default();
        for stretch in stretches {
            let gap = self.levels(stretch, 1, &[&self.dropped_after]);
            let certain = self.levels(stretch, 1, &[&self.dropped_after, &self.doubtful]);
            let over = self.levels(stretch, -1, &[&self.dropped_before]);
            balance.lowest += whole(&gap);
            balance.highest -= whole(&over);
            balance.gap = larger(balance.gap, self.prove(&gap));
            balance.certain_gap = larger(balance.certain_gap, self.prove(&certain));
            balance.overclaim = larger(balance.overclaim, self.prove(&over));
        }
        balance
    }
}
