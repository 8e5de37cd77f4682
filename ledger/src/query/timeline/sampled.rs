//! A timeline from samples.

use std::ops::Range;

use super::{Chart, Gap, PortLine, STEPS, Timeline, runs};
use crate::answer::{Direction, Verdict};
use crate::attribute::edge_ports;
use crate::attribute::rows::Rows;
use crate::measure::link::{Measurement, Meter, reach};
use crate::model::counters::Stretch;
use crate::model::port_sample::Field;
use crate::model::series::{Grid, Series, in_bits};
use crate::model::time::Span;
use crate::model::traffic::Rate;
use crate::query::explain::{Explainer, Options};
use crate::samples::books::Books;
use crate::topology::routes::Way;
use crate::topology::{Bundle, Port};

/// The stretches of unclaimed traffic that are judged by themselves, the largest first.
const JUDGED: usize = 12;

/// Where the gaps are. A step is too short to be judged, so each run of steps that looks like one is.
fn gaps(grid: &Grid, chart: &Chart, whole: &Direction, mut judge: impl FnMut(Span) -> Direction) -> Vec<Gap> {
    let excess = |step: usize| Some(chart.measured_bps[step]? as f64 - chart.claimed_bps[step].unwrap_or(0) as f64);
    let least = chart.capacity_bps.unwrap_or(0) as f64 / 200.0;
    // A change of rate that the two sides time differently makes an excess, and then as large a lack.
    let stands = |&step: &usize| {
        let around = step.saturating_sub(1)..(step + 2).min(grid.len);
        excess(step) > Some(least) && around.filter_map(excess).sum::<f64>() > least * 3.0
    };
    let mut candidates = runs((0..grid.len).filter(stands), 4);
    let size = |run: &Range<usize>| run.clone().filter_map(excess).sum::<f64>();
    candidates.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let gap = |span: Span, direction: &Direction| {
        let unclaimed = u64::try_from(direction.unclaimed_bytes?).ok().filter(|_| direction.verdict == Verdict::Gap)?;
        let [unclaimed_bps, uncertainty_bps] =
            [unclaimed, direction.uncertainty_bytes?].map(|bytes| Rate::of(bytes, span.duration()).0);
        Some(Gap { start: span.start, end: span.end, unclaimed_bps, uncertainty_bps })
    };
    let spans = candidates.into_iter().take(JUDGED).map(|run| grid.span(run));
    let mut gaps: Vec<Gap> = spans.filter_map(|span| gap(span, &judge(span.widen(grid.step)))).collect();
    if gaps.is_empty() {
        gaps.extend(whole.proof.and_then(|proof| gap(proof.span, &judge(proof.span))));
    }
    gaps.sort_by_key(|gap| gap.start);
    gaps
}

/// A counter's rate. One that ran on unread has lost no bytes, but nothing says in which step they moved.
fn rate(books: &Books, grid: &Grid, stretches: &[Stretch]) -> Series {
    let mut series = grid.of_counter(stretches);
    let readings_apart = stretches.iter().flat_map(Stretch::steps).map(|(span, _)| span);
    for unread in readings_apart.filter(|span| span.duration() > grid.step + reach(books)) {
        let is_most = |&(_, share): &(usize, f64)| share * unread.seconds() > grid.step.as_secs_f64() / 2.0;
        grid.shares(unread).filter(is_most).for_each(|(step, _)| series[step] = f64::NAN);
    }
    series
}

fn lines(books: &Books, way: &Way, ports: &[Port], grid: &Grid) -> Vec<PortLine> {
    let side = |(inbound, sites): (bool, &std::collections::BTreeSet<String>)| {
        let mut edges = edge_ports::edges(books, |site| sites.contains(site));
        edges.retain(|edge| ports.contains(&edge.port));
        let series = edge_ports::unclaimed(books, &edges, inbound, grid);
        let line = |(edge, series): (&edge_ports::Edge, Vec<f64>)| PortLine {
            port: edge.port.to_string(),
            bps: in_bits(&series),
        };
        edges.iter().zip(series).map(line).collect::<Vec<_>>()
    };
    [(true, &way.senders), (false, &way.receivers)].into_iter().flat_map(side).collect()
}

/// `ports` are those to lay over any gap.
pub fn from_samples(books: &Books, bundle: &Bundle, span: Span, options: &Options, ports: &[Port]) -> Timeline {
    let meters = || bundle.members.iter().flat_map(|link| &link.ends).map(|end| Meter::at(books, end));
    // A counter that is refreshed seldom moves in steps of its own.
    let shortest =
        (meters().map(|meter| meter.habits.cache_age).max().unwrap_or_default() * 2).min(span.duration() / 12);
    let (window, horizon) = (books.timing.window, books.timing.horizon(books.now));
    let grid = Grid::aligned(span, window, shortest, STEPS).up_to(horizon - window);
    let (span, brief) = (grid.span(0..grid.len), Options { rows: 0, brief: true, ..Options::default() });
    let mut explainer = Explainer::new(books, span);
    let chart = |from: usize| {
        explainer.asked = span;
        let seen = Measurement::take(books, &bundle.members, from, span);
        let (crossing, way) = explainer.claims(bundle, from, explainer.scope(seen.as_ref())).unwrap_or_default();
        let rows = Rows { crossing: &crossing, by: options.by, teams: &options.teams };
        let mut series = rows.series(&grid);
        let owners =
            rows.grouped(span).into_iter().filter_map(|(key, row)| Some((row, series.remove(&key)?))).collect();
        let mut is_claimable = vec![false; grid.len];
        for &reported in crossing.reported.spans() {
            grid.shares(reported).for_each(|(step, _)| is_claimable[step] = true);
        }
        let drops = bundle.members.iter().map(|link| Meter::at(books, &link.ends[from]).stretches(Field::OutDiscards));
        let drops: Vec<_> = drops.map(|stretches| rate(books, &grid, &stretches)).collect();
        let (whole, _) = explainer.direction(bundle, from, &brief);
        let mut chart = Chart {
            capacity_bps: whole.capacity_bps,
            measured_bps: in_bits(&rate(books, &grid, seen.as_ref().map_or(&[], |seen| &seen.context))),
            dropped_per_second: (0..grid.len)
                .map(|step| Some(drops.iter().map(|own| own[step]).sum::<f64>()).filter(|sum| sum.is_finite()))
                .collect(),
            ..Chart::new((books.topology, bundle, from), owners, &is_claimable)
        };
        if whole.verdict == Verdict::Gap {
            chart.gaps = gaps(&grid, &chart, &whole, |part| {
                explainer.asked = part;
                explainer.direction(bundle, from, &brief).0
            });
            chart.ports =
                way.filter(|_| !ports.is_empty()).map(|way| lines(books, &way, ports, &grid)).unwrap_or_default();
        }
        chart
    };
    Timeline::new(bundle, &grid, [0, 1].map(chart))
}
