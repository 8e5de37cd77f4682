//! Whether a link is doing harm: full, lossy or down.

use std::time::Duration;

use super::link::Measurement;
use crate::answer::Condition;
use crate::model::counters::Stretch;
use crate::model::time::Span;
use crate::model::traffic::{Rate, scale};

/// A link is full above this share of its capacity.
const FULL: f64 = 0.9;
/// A span is full if the link was for this long, or for half of it.
const FULL_FOR: Duration = Duration::from_secs(30);
/// A link that drops this share of its frames is lossy.
const LOSSY: f64 = 0.001;

/// Traffic against capacity, counted on the wire.
#[derive(Debug, Default)]
pub struct Load {
    pub mean: f64,
    pub peak: f64,
    /// When the link was full, in order, with neighbours joined.
    pub full: Vec<Span>,
}

impl Load {
    pub fn of(measurement: &Measurement, capacity: Rate, window: Duration) -> Self {
        let (bytes, habits) = (measurement.bytes(), measurement.habits());
        let overhead = measurement.frames().unwrap_or(0).saturating_mul(habits.wire_overhead.into());
        let utilisation = |rise: u64, time: Duration| {
            Rate::of(rise.saturating_add(scale(overhead, rise, bytes)), time).0 as f64 / capacity.0 as f64
        };
        let mut load = Self { mean: utilisation(bytes, measurement.duration()), ..Self::default() };
        // A cached counter moves in steps, so its rate means something only over several cache ages.
        let shortest = ((habits.cache_age + measurement.skew) * 4).max(window / 2);
        for (span, rise) in measurement.stretches.iter().flat_map(|stretch| blocks(stretch, shortest)) {
            let utilisation = utilisation(rise, span.duration());
            load.peak = load.peak.max(utilisation);
            match load.full.last_mut() {
                _ if utilisation < FULL => {}
                Some(last) if last.end == span.start => last.end = span.end,
                _ => load.full.push(span),
            }
        }
        load
    }

    pub fn time_full(&self) -> Duration {
        self.full.iter().map(|span| span.duration()).sum()
    }
}

/// The stretch in parts of at least `shortest`, or whole if it is too short for two.
fn blocks(stretch: &Stretch, shortest: Duration) -> Vec<(Span, u64)> {
    let mut blocks: Vec<(Span, u64)> = Vec::new();
    for (step, rise) in stretch.steps() {
        match blocks.last_mut() {
            Some((span, sum)) if span.duration() < shortest || stretch.span().end.since(step.start) < shortest => {
                span.end = step.end;
                *sum += rise;
            }
            _ => blocks.push((step, rise)),
        }
    }
    blocks
}

/// One link's condition, or a bundle's as a whole. `loss` is the share of frames that were dropped or lost on the way.
pub fn condition(down: bool, load: Option<&Load>, measured: Duration, loss: Option<f64>) -> Condition {
    if down {
        Condition::Down
    } else if load.is_some_and(|load| load.time_full() >= FULL_FOR.min(measured / 2)) {
        Condition::Full
    } else if loss.is_some_and(|loss| loss >= LOSSY) {
        Condition::Lossy
    } else {
        Condition::Ok
    }
}

/// One full member harms the flows that are hashed to it, however empty the others are.
pub fn of_bundle(whole: Condition, members: &[Condition]) -> Condition {
    let any = |wanted| whole == wanted || members.contains(&wanted);
    if members.iter().all(|&member| member == Condition::Down) {
        Condition::Down
    } else if any(Condition::Full) {
        Condition::Full
    } else if any(Condition::Down) {
        Condition::Degraded
    } else if any(Condition::Lossy) {
        Condition::Lossy
    } else {
        whole
    }
}
