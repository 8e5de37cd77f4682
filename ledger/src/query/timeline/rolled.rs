//! A timeline from rollups.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Chart, Gap, STEPS, Timeline, runs};
use crate::answer::Grouping;
use crate::answer::{ClaimRow, Verdict};
use crate::attribute::grouping::{Key, group};
use crate::model::series::{Grid, Series, in_bits, whole};
use crate::model::time::{Span, Time};
use crate::query::explain::Options;
use crate::summary::rollup::{Beat, Rollup, Way};
use crate::topology::{Bundle, Topology};

fn chart(of: (&Topology, &Bundle, usize), grid: &Grid, parts: &[(Span, &Way)], options: &Options, now: Time) -> Chart {
    let parts: Vec<_> = parts.iter().filter(|(span, _)| span.start >= grid.span(0..0).start).collect();
    let mut beats: Vec<Vec<&Beat>> = vec![Vec::new(); grid.len];
    for beat in parts.iter().flat_map(|(_, way)| &way.beats) {
        beats.get_mut(grid.place(beat.slot)).into_iter().for_each(|step| step.push(beat));
    }
    let seconds = |step: usize| {
        let (span, measured) = (grid.span(step..step + 1), beats[step].iter().map(|beat| beat.seconds).sum::<f64>());
        let due = Span::new(span.start, span.end.min(now - Duration::from_secs(60)));
        if measured > 0.0 && measured * 2.0 >= due.seconds() { measured } else { f64::NAN }
    };
    let rate = |part: fn(&Beat) -> Option<u64>| -> Series {
        let sum = |step: usize| beats[step].iter().filter_map(|beat| part(beat)).reduce(u64::saturating_add);
        (0..grid.len).map(|step| sum(step).map_or(f64::NAN, |sum| sum as f64) / seconds(step)).collect()
    };
    let mut owners: BTreeMap<Key, (ClaimRow, Series)> = BTreeMap::new();
    for (step, way) in parts.iter().map(|(span, way)| (grid.place(span.start), way)) {
        if step < grid.len && seconds(step).is_finite() {
            for (key, row) in group(way.owners.clone(), options.by.or(Some(Grouping::Job)), &options.teams) {
                let bytes = row.bytes;
                let (sum, series) =
                    owners.entry(key).or_insert_with(|| (ClaimRow { bytes: 0, ..row }, vec![0.0; grid.len]));
                sum.bytes = sum.bytes.saturating_add(bytes);
                series[step] += bytes as f64 / seconds(step);
            }
        }
    }
    let is_gap = |beat: &&&Beat| beat.verdict == Verdict::Gap;
    let gap = |run: std::ops::Range<usize>| {
        let Span { start, end } = grid.span(run.clone());
        let all = || beats[run.clone()].iter().flatten();
        let mean = |part: fn(&Beat) -> u64| {
            whole(
                all().filter(is_gap).map(|beat| part(beat) as f64).sum::<f64>() * 8.0
                    / all().map(|beat| beat.seconds).sum::<f64>(),
            )
        };
        let unclaimed_bps = mean(|beat| beat.measured.saturating_sub(beat.claimed.unwrap_or(0)));
        Gap { start, end, unclaimed_bps, uncertainty_bps: mean(|beat| beat.uncertainty) }
    };
    let is_claimable: Vec<bool> = rate(|beat| beat.claimed).into_iter().map(f64::is_finite).collect();
    Chart {
        capacity_bps: beats.iter().flatten().rev().find_map(|beat| beat.capacity),
        measured_bps: in_bits(&rate(|beat| Some(beat.measured))),
        dropped_per_second: rate(|beat| beat.dropped)
            .into_iter()
            .map(|rate| rate.is_finite().then_some(rate))
            .collect(),
        gaps: runs((0..grid.len).filter(|&step| beats[step].iter().any(|beat| is_gap(&beat))), 0)
            .into_iter()
            .map(gap)
            .collect(),
        ..Chart::new(of, owners.into_values().collect(), &is_claimable)
    }
}

/// `parts` are the link's slots or hours, and `unit` the length of the longest.
pub fn from_rollups(
    (topology, bundle): (&Topology, &Bundle),
    (span, unit): (Span, Duration),
    parts: &[(Span, Rollup)],
    options: &Options,
    now: Time,
) -> Timeline {
    // The latest slot is still to be summed up, which is not the same as missing.
    let summed = parts.last().map_or(span.end, |(last, _)| last.end).max(now - unit);
    let grid = Grid::aligned(Span::new(span.start, span.end.min(summed).min(now.max(span.start))), unit, unit, STEPS);
    let way = |from: usize| {
        let own: Vec<_> = parts.iter().map(|(span, part)| (*span, part.ways_of(topology, bundle)[from])).collect();
        chart((topology, bundle, from), &grid, &own, options, now)
    };
    Timeline { from_rollups: true, ..Timeline::new(bundle, &grid, [0, 1].map(way)) }
}

impl Timeline {
    /// Adds what each direction carried `earlier`.
    pub fn compare(&mut self, ways: [&Way; 2], earlier: Duration) {
        let step = Duration::from_secs_f64(self.step_seconds);
        for (chart, way) in self.ways.iter_mut().zip(ways) {
            for (rate, place) in chart.last_week_bps.iter_mut().zip(0..) {
                let then = self.start + step * place - earlier;
                let after = &way.beats[way.beats.partition_point(|beat| beat.span.end <= then)..];
                let within =
                    after.iter().map_while(|beat| Some((beat, beat.span.overlap(Span::new(then, then + step))?)));
                let [bits, seconds] = within.fold([0.0; 2], |[bits, seconds], (beat, both)| {
                    [bits + beat.rate().0 as f64 * both.seconds(), seconds + both.seconds()]
                });
                *rate = (seconds * 2.0 >= self.step_seconds).then(|| whole(bits / seconds));
            }
        }
    }
}
