//! Who was squeezed: an owner who was moving bytes when the link filled, kept trying, and got clearly less.

use std::collections::BTreeMap;
use std::ops::Range;

use super::figures::Options;
use super::windows::Windows;
use crate::answer::{ClaimRow, Direction, Shift, Squeezed};
use crate::attribute::grouping::Key;
use crate::attribute::rows::Rows;
use crate::measure::utilisation::{self, Usage};
use crate::model::series::{Grid, Series, mean, percentile, whole};
use crate::model::time::{Span, Time};
use crate::summary::link_samples::LinkSamples;

/// A fall to this share of the earlier rate is more than traffic varies by itself.
const FALLEN: f64 = 0.75;
/// Below this share of its earlier rate a flow has ended, and what is left is keep-alives.
const ENDED: f64 = 0.01;
/// Owners with less than this share of the link are not worth a line.
const SMALLEST: f64 = 0.005;
/// An owner that grew by this share of the link had a hand in filling it.
const SQUEEZING: f64 = 0.1;

struct Crowding<'a> {
    grid: &'a Grid,
    /// When the link was full, before the span too.
    full: &'a [Span],
    span: Span,
    /// Bytes a second.
    capacity: f64,
    owners: BTreeMap<Key, Series>,
    unclaimed: &'a [f64],
}

/// The step at which a series last rose to its level in `during`.
fn rise(series: &[f64], during: Range<usize>) -> usize {
    let level = percentile(series[during.clone()].iter().copied(), 75) / 4.0;
    let first_high = during.clone().find(|&step| series[step] >= level).unwrap_or(during.start);
    (0..first_high).rev().find(|&step| series[step] < level).map_or(0, |low| low + 1)
}

impl Crowding<'_> {
    fn is_full(&self, step: usize) -> bool {
        let span = self.grid.span(step..step + 1);
        self.full.iter().filter_map(|full| full.overlap(span)).map(Span::seconds).sum::<f64>() >= span.seconds() / 2.0
    }

    /// The steps from when the crowding began to when it last held. `None` if it began before what is known.
    ///
    /// One flow can fill a link alone for hours, and be squeezed only when a second comes. So it begins when the link
    /// filled or when its largest user arrived, whichever was later.
    fn steps(&self) -> Option<Range<usize>> {
        let asked = self.grid.place(self.span.start)..self.grid.place(self.span.end);
        let (first, last) =
            (asked.clone().find(|&step| self.is_full(step))?, asked.rev().find(|&step| self.is_full(step))?);
        let filled = (0..first).rev().find(|&step| !self.is_full(step)).map_or(0, |step| step + 1);
        let users = self.owners.values().map(Vec::as_slice).chain([self.unclaimed]);
        let big = users.filter(|series| mean(&series[first..=last]) >= SQUEEZING * self.capacity);
        let late = |series: &[f64]| mean(&series[first + (last - first) / 2..=last]);
        let arrived = big.max_by(|a, b| late(a).total_cmp(&late(b))).map_or(0, |series| rise(series, first..last + 1));
        Some(if arrived > filled + 1 && arrived + 2 < last { arrived } else { filled }..last + 1)
            .filter(|steps| steps.start >= 2)
    }

    /// Bytes a second, and the steps that they are of; `None` unless it was active up to the onset and after it.
    fn shift(&self, series: &[f64], steps: &Range<usize>) -> Option<Shift<(f64, Range<usize>)>> {
        // The step before the onset may already have been crowded, and a flow's first and last are only partly its own.
        let lead = steps.start.saturating_sub(1).max(2);
        let first = series[..lead].iter().position(|&rate| rate > 0.0)?;
        let before = if lead - first > 1 { first + 1 } else { first }..lead;
        let usual = mean(&series[before.clone()]);
        let last = steps.clone().rev().find(|&step| series[step] > usual * ENDED)?;
        let ended = series.get(last + 1).is_some_and(|&rate| rate <= usual * ENDED);
        let during = steps.start + 1..if ended { last } else { last + 1 };
        let crowded: Vec<f64> = during.clone().filter(|&step| self.is_full(step)).map(|step| series[step]).collect();
        // One that is mostly silent has its own rhythm, and a shorter turn is no sign of harm.
        let kept_trying = crowded.iter().filter(|&&rate| rate > usual * ENDED).count() * 5 >= crowded.len() * 4;
        (crowded.len() >= 2 && kept_trying).then(|| Shift { before: (usual, before), during: (mean(&crowded), during) })
    }

    /// Lists the squeezed, most harmed first, and marks among `claims` those who squeezed them.
    fn find(&self, steps: &Range<usize>, rows: Rows, claims: &mut [ClaimRow]) -> Vec<Squeezed> {
        let calm = self.grid.span(0..steps.start.saturating_sub(1).max(2));
        let [before, during]: [BTreeMap<Key, ClaimRow>; 2] =
            [calm, self.grid.span(steps.start + 1..steps.end)].map(|span| rows.grouped(span).into_iter().collect());
        let mut squeezed = Vec::new();
        for row in claims.iter_mut().filter(|row| row.owner.is_a_workload()) {
            let key = &Key::of(row, rows.by);
            let Some(series) = self.owners.get(key) else { continue };
            // One that had reached its rate before the link filled did not fill it, however lately it began.
            let lead = steps.start - 1;
            let earlier = mean(&series[..lead]).max(mean(&series[lead.saturating_sub(3)..lead]));
            row.squeezing = mean(&series[steps.clone()]) - earlier >= SQUEEZING * self.capacity;
            let Some(Shift { before: (usual, _), during: (now, _) }) = self.shift(series, steps) else { continue };
            let shift = |part: fn(&ClaimRow) -> Option<f64>| {
                Some(Shift { before: part(before.get(key)?)?, during: part(during.get(key)?)? })
            };
            let (rtt, resent) = (shift(|row| row.rtt_ms), shift(|row| row.retransmitted));
            // A flow that waits no longer and loses no more has slowed down for reasons of its own.
            let is_at_ease = rtt
                .zip(resent)
                .is_some_and(|(rtt, resent)| rtt.during < rtt.before * 1.1 && resent.during < resent.before + 0.0005);
            if usual >= SMALLEST * self.capacity && now <= usual * FALLEN && !is_at_ease {
                row.squeezing = false;
                let rate_shift_bps = Shift { before: whole(usual * 8.0), during: whole(now * 8.0) };
                squeezed.push(Squeezed {
                    row: row.clone(),
                    rate_shift_bps,
                    rtt_shift_ms: rtt,
                    retransmit_shift: resent,
                });
            }
        }
        squeezed.sort_by_key(|one| std::cmp::Reverse(one.rate_shift_bps.before - one.rate_shift_bps.during));
        squeezed
    }
}

/// Keeps those who were still getting less while the link was full in the direction's own span, with their rates then.
fn still_squeezed(direction: &mut Direction) {
    let Some(full) = &direction.while_full else { return direction.squeezed.clear() };
    direction.squeezed.retain_mut(|one| {
        let bytes = full.claims.iter().find(|row| row.is_same_owner(&one.row)).map_or(0, |row| row.bytes);
        let rate = bytes as f64 * 8.0 / full.seconds;
        one.rate_shift_bps.during = whole(rate);
        (ENDED..=FALLEN).contains(&(rate / one.rate_shift_bps.before as f64))
    });
}

/// Sets the squeezed of `direction` by how the crowding in `focus` began, and marks who squeezed them. Returns until
/// when the link was calm; `None` if the crowding began before the samples.
pub fn find(
    samples: &LinkSamples,
    from: usize,
    focus: Span,
    direction: &mut Direction,
    options: &Options,
) -> Option<Time> {
    let window = samples.timing.window;
    let windows = Windows::of(samples, from, direction.transit.is_some_and(|transit| transit.lost_bytes > 0));
    let history = windows.with_history(focus)?;
    let load = utilisation::Direction {
        members: &samples.members,
        from,
        span: history,
        window,
        reach: windows.measuring.reach,
    };
    let of_member =
        |place: usize| Usage::of(&utilisation::Direction { members: &load.members[place..=place], ..load }, &[], &[]);
    let with_speed =
        |(place, member): (usize, &crate::answer::Member)| Usage { capacity: member.capacity_bps, ..of_member(place) };
    let members: Vec<Usage> = direction.members.iter().take(load.members.len()).enumerate().map(with_speed).collect();
    let usage = Usage::of(&load, &windows.measuring.over(history), &Vec::from_iter(&members));
    let full: Vec<Span> = usage.full.spans().iter().chain(&direction.full).copied().collect();
    let grid = Grid::over(history, window, window, 240);
    let rows = Rows { crossing: &samples.ways[from].crossing, by: options.by, teams: &options.teams };
    let crowding = Crowding {
        grid: &grid,
        full: &full,
        span: focus,
        capacity: direction.capacity_bps? as f64 / 8.0,
        owners: rows.series(&grid),
        unclaimed: &windows.unclaimed(&grid),
    };
    let steps = crowding.steps()?;
    direction.squeezed = crowding.find(&steps, rows, &mut direction.claims);
    if focus.start < direction.start {
        still_squeezed(direction);
    }
    Some(grid.span(0..steps.start - 1).end)
}
