//! How long after its first packet a switch's record comes, and so up to when all its records should be in.

use std::time::Duration;

use crate::model::time::{Span, Time};

/// Delays are told apart in steps of a quarter, from one second to over an hour.
const STEPS: usize = 40;
const GROWTH: f64 = 1.25;
/// The share of the bytes that may come later than is allowed for.
const STRAGGLERS: f64 = 0.01;
/// A switch that sends nothing for this long beyond its delay has stopped exporting.
const SILENCE: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub struct Lateness {
    /// The bytes that came with each delay: lately, and in the time before that.
    bytes: [[f64; STEPS]; 2],
    turned: Time,
    heard: Option<Time>,
    /// The time up to which the reports have been said to be complete, or else the start of the first record.
    complete: Option<Time>,
    has_begun: bool,
}

impl Default for Lateness {
    fn default() -> Self {
        Self { bytes: [[0.0; STEPS]; 2], turned: Time::default(), heard: None, complete: None, has_begun: false }
    }
}

fn longest(step: usize) -> Duration {
    let step = i32::try_from(step).unwrap_or(0);
    if step == 0 { Duration::ZERO } else { Duration::from_secs_f64(GROWTH.powi(step - 1)) }
}

impl Lateness {
    /// Of a record that began at `start` and came `now`.
    pub fn note(&mut self, start: Time, bytes: f64, now: Time) {
        let delay = now.since(start).as_secs_f64();
        let step = if delay == 0.0 { 0.0 } else { delay.max(1.0).log(GROWTH).ceil() + 1.0 };
        self.bytes[0][usize::try_from(crate::model::series::whole(step)).unwrap_or(STEPS).min(STEPS - 1)] += bytes;
        self.heard = Some(now);
        if !self.has_begun {
            self.complete = Some(self.complete.map_or(start, |first| first.min(start)));
        }
    }

    pub fn delay(&self) -> Duration {
        let with = |step: usize| self.bytes[0][step] + self.bytes[1][step];
        let mut allowed = (0..STEPS).map(with).sum::<f64>() * STRAGGLERS;
        let is_too_much = |step: &usize| {
            allowed -= with(*step);
            allowed < 0.0
        };
        longest((0..STEPS).rev().find(is_too_much).unwrap_or(0))
    }

    /// The time that has become complete since the last call, for a collector that has been listening since `since`.
    pub fn advance(&mut self, since: Time, window: Duration, now: Time) -> Option<Span> {
        let delay = self.delay();
        if now.since(self.turned) > SILENCE.max(delay * 2) {
            self.bytes = [[0.0; STEPS], self.bytes[0]];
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
