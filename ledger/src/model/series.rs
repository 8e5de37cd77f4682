//! Rates in equal steps of time, for comparing one thing's rises and falls with another's.
//!
//! These are estimates: traffic is taken to be even within a window. No verdict rests on them.

use std::time::Duration;

use super::counters::Stretch;
use super::time::{Span, Time};

/// Bytes a second in each step; NaN where nothing was measured.
pub type Series = Vec<f64>;

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    start: Time,
    pub step: Duration,
    pub len: usize,
}

impl Grid {
    /// At most `most` steps within `span`, each a whole number of windows and no shorter than `shortest`.
    pub fn over(span: Span, window: Duration, shortest: Duration, most: u32) -> Self {
        let windows = (span.duration() / most).max(shortest).as_nanos().div_ceil(window.as_nanos()).max(1);
        let step = window * u32::try_from(windows).unwrap_or(u32::MAX);
        let end = span.end.floor(window);
        let len = u32::try_from(end.since(span.start).as_nanos() / step.as_nanos()).unwrap_or(0);
        Self { start: end - step * len, step, len: len as usize }
    }

    /// Steps that start on multiples of their length, so that they stay put as the span moves, and cover `span`.
    pub fn aligned(span: Span, unit: Duration, shortest: Duration, most: u32) -> Self {
        let step = Self::over(span, unit, shortest, most).step;
        let start = span.start.floor(step);
        let len = span.end.since(start).as_nanos().div_ceil(step.as_nanos());
        Self { start, step, len: usize::try_from(len).unwrap_or(0).max(1) }
    }

    /// The steps that start within `span`, on multiples of their length.
    pub fn of_steps(span: Span, step: Duration) -> Self {
        let start = span.start.ceil(step);
        let len = span.end.since(start).as_nanos().div_ceil(step.as_nanos());
        Self { start, step, len: usize::try_from(len).unwrap_or(0) }
    }

    /// Without the steps that end after `due`, which are not missing but still to come; unless that is all of them.
    pub fn up_to(self, due: Time) -> Self {
        Self { len: Some(self.place(due)).filter(|&len| len > 0).unwrap_or(self.len), ..self }
    }

    pub fn span(&self, steps: std::ops::Range<usize>) -> Span {
        let at = |step: usize| self.start + self.step * u32::try_from(step).unwrap_or(u32::MAX);
        Span::new(at(steps.start), at(steps.end))
    }

    /// The step that `at` is in, or the nearest end.
    pub fn place(&self, at: Time) -> usize {
        usize::try_from(at.since(self.start).as_nanos() / self.step.as_nanos()).unwrap_or(usize::MAX).min(self.len)
    }

    /// Each step that `window` reaches into, with its share of the window.
    pub fn shares(&self, window: Span) -> impl Iterator<Item = (usize, f64)> {
        let steps = self.place(window.start)..(self.place(window.end) + 1).min(self.len);
        steps.filter_map(move |step| {
            Some((step, self.span(step..step + 1).overlap(window)?.seconds() / window.seconds()))
        })
    }

    pub fn subtract(&self, series: &mut [f64], window: Span, bytes: u64) {
        self.shares(window).for_each(|(step, share)| series[step] -= share * bytes as f64 / self.step.as_secs_f64());
    }

    pub fn of_counter(&self, stretches: &[Stretch]) -> Series {
        let rate = |step: usize| {
            let span = self.span(step..step + 1);
            let (stretch, seen) = stretches
                .iter()
                .filter_map(|one| Some((one, one.span().overlap(span)?)))
                .max_by_key(|(_, seen)| seen.duration())?;
            (seen.duration() >= self.step / 2).then(|| stretch.estimate(seen) as f64 / seen.seconds())
        };
        (0..self.len).map(|step| rate(step).unwrap_or(f64::NAN)).collect()
    }
}

pub fn known(values: &[f64]) -> impl Iterator<Item = f64> + Clone {
    values.iter().copied().filter(|value| !value.is_nan())
}

/// NaN if nothing is known.
pub fn mean(values: &[f64]) -> f64 {
    known(values).sum::<f64>() / known(values).count() as f64
}

/// The value that this many hundredths of the known ones are below; 0 if none is known.
pub fn percentile(values: impl Iterator<Item = f64>, hundredths: usize) -> f64 {
    let mut values: Vec<f64> = values.filter(|value| !value.is_nan()).collect();
    let place = (values.len() * hundredths / 100).min(values.len().saturating_sub(1));
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(place, f64::total_cmp).1 }
}

/// An estimate as a count.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
pub fn whole(value: f64) -> u64 {
    value.round() as u64
}

/// Bytes a second as bits, with `None` for what was not measured.
pub fn in_bits(series: &[f64]) -> Vec<Option<u64>> {
    series.iter().map(|&rate| rate.is_finite().then(|| whole(rate * 8.0))).collect()
}
