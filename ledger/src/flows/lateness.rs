//! How long after its first packet a switch's record comes, and so up to when all its records should be in.

use std::time::Duration;

use crate::model::series::whole;
use crate::model::time::{Span, Time};

/// Delays are told apart in steps of a quarter, from one second to over an hour.
const STEPS: usize = 40;
const GROWTH: f64 = 1.25;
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
        let step = if time.is_zero() { 0.0 } else { time.as_secs_f64().max(1.0).log(GROWTH).ceil() + 1.0 };
        self.0[0][usize::try_from(whole(step)).unwrap_or(STEPS).min(STEPS - 1)] += bytes;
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
        let step = (1..STEPS).rev().find(is_too_much).and_then(|step| i32::try_from(step).ok());
        step.map_or(Duration::ZERO, |step| Duration::from_secs_f64(GROWTH.powi(step - 1)))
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
