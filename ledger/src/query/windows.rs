//! One direction of a link window by window, for what needs the shape of its traffic and not only the sums.

use std::time::Duration;

use super::explain::HISTORY;
use crate::measure::link::{Measurement, Measuring};
use crate::model::series::{Grid, Series};
use crate::model::time::Span;
use crate::model::traffic::total;
use crate::summary::link_samples::LinkSamples;

pub struct Windows<'a> {
    pub samples: &'a LinkSamples<'a>,
    pub from: usize,
    pub measuring: Measuring<'a>,
}

impl<'a> Windows<'a> {
    /// If bytes were `lost` in transit, what arrived is measured, since nobody can claim the rest.
    pub fn of(samples: &'a LinkSamples<'a>, from: usize, lost: bool) -> Self {
        let LinkSamples { timing, horizon, ref members, .. } = *samples;
        let measuring = if lost {
            Measuring::at_one_end(members, from, false, timing, horizon)
        } else {
            Measuring::of(members, from, timing, horizon)
        };
        Self { samples, from, measuring }
    }

    /// `focus`, and as much before it as was measured and reported. Before that everything would look unclaimed and
    /// everyone new.
    pub fn with_history(&self, focus: Span) -> Option<Span> {
        let reported = self.samples.ways[self.from].crossing.reported.hull().unwrap_or_default();
        let span = Span::new((focus.start - HISTORY).max(reported.start).min(focus.start), focus.end);
        let parts = self.measuring.over(span);
        Some(Span::new(span.start.max(parts.first()?.span.start), span.end.min(parts.last()?.span.end)))
    }

    /// How long the counter's own steps are, which are no changes of the traffic.
    pub fn coarseness(&self) -> Duration {
        self.measuring.counters[0].habits().cache_age + self.measuring.counters[0].skew
    }

    pub fn measured(&self, grid: &Grid) -> Series {
        let rate = |step: usize| {
            let parts = self.measuring.exactly(grid.span(step..step + 1));
            let time: Duration = parts.iter().map(|part| part.span.duration()).sum();
            (time >= grid.step / 2).then(|| total(parts.iter().map(Measurement::bytes)) as f64 / time.as_secs_f64())
        };
        (0..grid.len).map(|step| rate(step).unwrap_or(f64::NAN)).collect()
    }

    pub fn unclaimed(&self, grid: &Grid) -> Series {
        let mut series = self.measured(grid);
        let counted = &self.samples.ways[self.from].crossing.counted;
        counted.iter().for_each(|&(window, bytes)| grid.subtract(&mut series, window, bytes));
        series
    }
}
