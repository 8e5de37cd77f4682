//! Works a timeline out: from the samples where its steps are shorter than a minute, and otherwise from records.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;

use super::overlay::Overlay;
use super::{Chart, Gap, STEPS, Timeline, runs};
use crate::answer::{ClaimRow, Direction, Verdict};
use crate::attribute::grouping::{Key, merge};
use crate::attribute::rows::Rows;
use crate::model::intervals::Intervals;
use crate::model::port_sample::Field;
use crate::model::series::{Grid, Series, in_bits, whole};
use crate::model::time::{HOUR, MINUTE, SLOT, Span, Time};
use crate::model::traffic::{Rate, add};
use crate::query::figures::{Asked, Options};
use crate::query::records::Records;
use crate::query::windows::Windows;
use crate::summary::link_samples::LinkSamples;
use crate::summary::record::{Record, Way};
use crate::topology::Port;

/// The stretches of unclaimed traffic that are judged by themselves, the largest first.
const JUDGED: usize = 12;
/// Up to this a chart has steps of minutes; up to the next, steps of five.
const IN_MINUTES: Duration = Duration::from_hours(3);
const IN_SLOTS: Duration = Duration::from_hours(36);

pub struct Drawing<'a, R> {
    pub records: &'a R,
    pub asked: Asked<'a>,
    pub options: &'a Options,
    /// Up to this, a chart is drawn window by window.
    pub in_windows: Duration,
    /// No record is shorter than a slot before this.
    pub oldest_sample: Time,
    /// To lay over any gap.
    pub ports: &'a [Port],
}

/// An owner in the steps of a chart. It is described as it was in the first.
struct Seen<'a> {
    first_step: usize,
    first_rows: Vec<&'a ClaimRow>,
    bytes: u64,
    series: Series,
}

/// A counter that ran on unread has lost no bytes, but nothing says in which step they moved.
fn without_holes(mut series: Series, grid: &Grid, holes: &Intervals) -> Series {
    for &hole in holes.spans().iter().filter(|hole| hole.duration() > grid.step) {
        let is_most = |&(_, share): &(usize, f64)| share * hole.seconds() > grid.step.as_secs_f64() / 2.0;
        grid.shares(hole).filter(is_most).for_each(|(step, _)| series[step] = f64::NAN);
    }
    series
}

impl Chart {
    fn with_counters(self, grid: &Grid, measured: Series, dropped: Series, holes: &Intervals) -> Self {
        let dropped = without_holes(dropped, grid, holes).into_iter().map(|rate| rate.is_finite().then_some(rate));
        Self {
            measured_bps: in_bits(&without_holes(measured, grid, holes)),
            dropped_per_second: dropped.collect(),
            ..self
        }
    }
}

impl<R: Records> Drawing<'_, R> {
    fn by_window(&self, samples: &LinkSamples, from: usize, grid: &Grid, whole: &Way) -> Chart {
        let crossing = &samples.ways[from].crossing;
        let rows = Rows { crossing, by: self.options.by, teams: &self.options.teams };
        let mut series = rows.series(grid);
        let owners = rows.grouped(grid.span(0..grid.len)).into_iter();
        let owners = owners.filter_map(|(key, row)| Some((row, series.remove(&key)?))).collect();
        let mut is_claimable = vec![false; grid.len];
        for &reported in crossing.reported.spans() {
            grid.shares(reported).for_each(|(step, _)| is_claimable[step] = true);
        }
        let mut dropped = vec![0.0; grid.len];
        for member in &samples.members {
            let own = grid.of_counter(member.meters[from].stretches(Field::OutDiscards));
            dropped.iter_mut().zip(own).for_each(|(sum, more)| *sum += more);
        }
        let measured = Windows::of(samples, from, false).measured(grid);
        Chart::new(self.asked, from, owners, &is_claimable).with_counters(grid, measured, dropped, &whole.usage.holes)
    }

    fn by_record(&self, steps: &[Record], from: usize, grid: &Grid, whole: &Way) -> Chart {
        let mut owners: HashMap<Key, Seen> = HashMap::default();
        let Options { by, ref teams, .. } = *self.options;
        let [mut measured, mut dropped] = [(); 2].map(|()| vec![f64::NAN; grid.len]);
        let mut is_claimable = vec![false; grid.len];
        for (step, way) in steps.iter().map(|record| &record.ways[from]).enumerate().take(grid.len) {
            let span = grid.span(step..step + 1);
            let due = Span::new(span.start, span.end.min(self.asked.now - MINUTE)).seconds();
            let seconds = if way.is_measured() { way.usage.time.as_secs_f64() } else { span.seconds() };
            if seconds * 2.0 < due {
                continue;
            } else if way.is_measured() {
                measured[step] = way.usage.bytes as f64 / seconds;
                dropped[step] = way.usage.dropped.map_or(f64::NAN, |frames| frames as f64 / seconds);
            }
            is_claimable[step] = !way.claimed.reported.is_empty();
            for row in way.claimed.owners.ungrouped(by) {
                let new = || Seen { first_step: step, first_rows: Vec::new(), bytes: 0, series: vec![0.0; grid.len] };
                let seen = owners.entry(Key::in_teams(row, by, teams)).or_insert_with(new);
                seen.first_rows.extend((seen.first_step == step).then_some(row));
                add(&mut seen.bytes, row.bytes);
                seen.series[step] += row.bytes as f64 / seconds;
            }
        }
        let mut owners: Vec<(Key, Seen)> = owners.into_iter().collect();
        owners.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let layer = |(_, Seen { mut first_rows, bytes, series, .. }): (Key, Seen)| {
            first_rows.sort_by_key(|row| Reverse(row.bytes));
            (ClaimRow { bytes, for_unknown_bytes: 0, ..merge(&first_rows, teams) }, series)
        };
        let chart = Chart::new(self.asked, from, owners.into_iter().map(layer).collect(), &is_claimable);
        chart.with_counters(grid, measured, dropped, &whole.usage.holes)
    }

    /// A step is too short to be judged, so each run of steps that looks like a gap is.
    fn gaps(&self, from: usize, grid: &Grid, chart: &Chart, whole: &Direction) -> Result<Vec<Gap>, R::Error> {
        let excess = |step: usize| Some(chart.measured_bps[step]? as f64 - chart.claimed_bps[step].unwrap_or(0) as f64);
        let least = chart.capacity_bps.unwrap_or(0) as f64 / 200.0;
        // A change of rate that the two sides time differently makes an excess, and then as large a lack.
        let stands = |&step: &usize| {
            let around = step.saturating_sub(1)..(step + 2).min(grid.len);
            excess(step) > Some(least) && around.filter_map(excess).sum::<f64>() > least * 3.0
        };
        let slack = if grid.step < MINUTE { 4 } else { 0 };
        let mut candidates = runs((0..grid.len).filter(stands), slack);
        let size = |run: &Range<usize>| run.clone().filter_map(excess).sum::<f64>();
        candidates.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let gap = |span: Span, margin: Duration| {
            let judged = span.widen(margin);
            let direction = self.asked.totals(&self.records.record(judged, None)?, from, judged, self.options);
            let unclaimed = direction.unclaimed_bytes.and_then(|bytes| u64::try_from(bytes).ok());
            let both = unclaimed.zip(direction.uncertainty_bytes).filter(|_| direction.verdict == Verdict::Gap);
            Ok(both.map(|(unclaimed, uncertainty)| Gap {
                start: span.start,
                end: span.end,
                unclaimed_bps: Rate::of(unclaimed, span.duration()).0,
                uncertainty_bps: Rate::of(uncertainty, span.duration()).0,
            }))
        };
        let mut gaps = Vec::new();
        for run in candidates.into_iter().take(JUDGED) {
            gaps.extend(gap(grid.span(run), grid.step)?);
        }
        if let Some(proof) = whole.proof.filter(|_| gaps.is_empty()) {
            gaps.extend(gap(proof.span, Duration::ZERO)?);
        }
        gaps.sort_by_key(|gap| gap.start);
        Ok(gaps)
    }

    fn grid(&self, span: Span) -> Grid {
        let Asked { topology, bundle, timing, now } = self.asked;
        let unit = match span.duration() {
            length if length <= self.in_windows && span.start >= self.oldest_sample => timing.window,
            length if length > IN_SLOTS => HOUR,
            length if length > IN_MINUTES || span.start < self.oldest_sample => SLOT,
            _ => MINUTE,
        };
        let ages = bundle.devices().filter_map(|name| Some(topology.switches.get(name)?.habits.cache_age));
        // A counter that is refreshed seldom moves in steps of its own.
        let shortest = (ages.max().unwrap_or_default() * 2).min(span.duration() / 12);
        // The step that is still being measured is drawn if it is long.
        let grid = Grid::aligned(span, unit, shortest, STEPS);
        let unmeasured = if unit > timing.window { grid.step.saturating_sub(unit / 10) } else { Duration::ZERO };
        grid.up_to(timing.horizon(now) - timing.window + unmeasured)
    }

    pub fn timeline(&self, span: Span) -> Result<Timeline, R::Error> {
        let grid = self.grid(span);
        let drawn = grid.span(0..grid.len);
        let by = self.options.by;
        let whole = self.records.record(drawn, by)?;
        let by_window =
            |samples: &LinkSamples| [0, 1].map(|from| self.by_window(samples, from, &grid, &whole.ways[from]));
        let is_in_windows = span.duration() <= self.in_windows && span.start >= self.oldest_sample;
        let mut charts =
            match is_in_windows.then(|| self.records.samples(drawn, true, by_window)).transpose()?.flatten() {
                Some(charts) => charts,
                None => {
                    let steps = if is_in_windows { Vec::new() } else { self.records.steps(drawn, grid.step, by)? };
                    [0, 1].map(|from| self.by_record(&steps, from, &grid, &whole.ways[from]))
                }
            };
        let from_rollups = !is_in_windows && (span.duration() > IN_MINUTES || span.start < self.oldest_sample);
        for (from, chart) in charts.iter_mut().enumerate() {
            let direction = self.asked.totals(&whole, from, drawn, self.options);
            chart.capacity_bps = direction.capacity_bps;
            if direction.verdict == Verdict::Gap {
                chart.gaps = self.gaps(from, &grid, chart, &direction)?;
                let overlay = Overlay { records: self.records, ports: self.ports, direction: &direction, grid: &grid };
                if from_rollups {
                    let kept = Span::new(self.oldest_sample, self.asked.timing.horizon(self.asked.now));
                    overlay.over_gaps(chart, kept)?;
                } else {
                    overlay.throughout(chart)?;
                }
            }
        }
        Ok(Timeline { from_rollups, ..Timeline::new(self.asked.bundle, &grid, charts) })
    }
}

impl Timeline {
    /// Adds what each direction carried `earlier`, from the record of that time.
    pub fn compare(&mut self, then: &Record, earlier: Duration) {
        let step = Duration::from_secs_f64(self.step_seconds);
        for (chart, way) in self.ways.iter_mut().zip(&then.ways) {
            for (rate, place) in chart.last_week_bps.iter_mut().zip(0..) {
                let start = self.start + step * place - earlier;
                let span = Span::new(start, start + step);
                let [mut bits, mut seconds] = [0.0; 2];
                for (&start, slot) in way.slots.range(start.floor(SLOT)..span.end) {
                    let shared = Span::new(start, start + SLOT).overlap(span).map_or(0.0, Span::seconds);
                    let measured = shared * slot.time.as_secs_f64() / SLOT.as_secs_f64();
                    bits += Rate::of(slot.bytes, slot.time).0 as f64 * measured;
                    seconds += measured;
                }
                *rate = (seconds * 2.0 >= self.step_seconds).then(|| whole(bits / seconds));
            }
        }
    }
}
