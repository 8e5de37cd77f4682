//! How long after its first packet a switch's record comes, and so up to when all its records should be in.

use std::time::Duration;

use crate::model::time::{Span, Time};

/// Delays are told apart in steps of a quarter, from one second to over an hour.
const STEPS: usize = 40;
const LENGTHS: [Duration; STEPS] = {
    let mut all = [Duration::ZERO; STEPS];
    let mut millis = 1000;
    let mut step = 1;
    while step < STEPS {
        all[step] = Duration::from_millis(millis);
        millis += millis / 4;
        step += 1;
    }
    all
};
/// The share of the bytes that may come later than is allowed for.
const STRAGGLERS: f64 = 0.01;
/// A switch that sends nothing for this long beyond its delay has stopped exporting.
const SILENCE: Duration = Duration::from_mins(2);

/// The bytes of the records that took each time: lately, and in the time before that.
#[derive(Debug)]
struct Times([[f64; STEPS]; 2]);

impl Default for Times {
    fn default() -> Self {
        Self([[0.0; STEPS]; 2])
    }
}

impl Times {
    fn note(&mut self, time: Duration, bytes: f64) {
        self.0[0][LENGTHS.iter().position(|&length| time <= length).unwrap_or(STEPS - 1)] += bytes;
    }

    fn turn(&mut self) {
        self.0 = [[0.0; STEPS], self.0[0]];
    }

    /// But for the stragglers.
    fn longest(&self) -> Duration {
        let with = |step: usize| self.0[0][step] + self.0[1][step];
        let mut allowed = (0..STEPS).map(with).sum::<f64>() * STRAGGLERS;
        let is_too_much = |step: &usize| {
            allowed -= with(*step);
            allowed < 0.0
        };
        LENGTHS[(0..STEPS).rev().find(is_too_much).unwrap_or(0)]
    }
}

#[derive(Debug, Default)]
pub struct Lateness {
    delays: Times,
    lengths: Times,
    turned: Time,
    heard: Option<Time>,
    /// The time up to which the reports have been said to be complete, or else the start of the first record.
    complete: Option<Time>,
    has_begun: bool,
}

impl Lateness {
    /// Of a record that came `now`.
    pub fn note(&mut self, record: Span, bytes: f64, now: Time) {
        self.delays.note(now.since(record.start), bytes);
        self.lengths.note(record.duration(), bytes);
        self.heard = Some(now);
        if !self.has_begun {
            self.complete = Some(self.complete.map_or(record.start, |first| first.min(record.start)));
        }
    }

    pub fn delay(&self) -> Duration {
        self.delays.longest()
    }

    pub fn length(&self) -> Duration {
        self.lengths.longest()
    }

    /// The time that has become complete since the last call, for a collector that has been listening since `since`.
    pub fn advance(&mut self, since: Time, window: Duration, now: Time) -> Option<Span> {
        let delay = self.delay();
        if now.since(self.turned) > SILENCE.max(delay * 2) {
            self.delays.turn();
            self.lengths.turn();
            self.turned = now;
        }
        let heard = self.heard?;
        if now.since(heard) > SILENCE + delay {
            self.heard = None;
            self.complete = None;
            self.has_begun = false;
            return None;
        }
        let start = self.complete?.floor(window).max(since);
        let new = Span::new(start, (now - delay).min(heard + window).floor(window));
        if new.is_empty() {
            return None;
        }
        self.complete = Some(new.end);
        self.has_begun = true;
        Some(new)
    }
}
