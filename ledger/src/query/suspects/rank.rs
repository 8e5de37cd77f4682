//! Which ports' traffic holds the gap.
//!
//! Traffic is mostly steady, with a few large jumps. Each turn of the gap is evidence: a port that holds the gap jumps
//! then, and *by the same amount*, which correlation would not ask. A port's score is the logarithm of how much likelier
//! its changes are with the gap taken out than as they stand, under a heavy-tailed law of its own scale.
//!
//! Among thousands of ports some fit by chance. How well is found from the same data, by moving the gap in time, so no
//! history is needed. A port is `strong` only if it beats that, and every port that could stand in for it.

use std::ops::Range;

use super::shape;
use crate::model::series::{Series, known, mean, percentile};

/// A way for a port to hold the gap.
#[derive(Clone, Copy)]
struct Theory {
    /// Its share of each turn that is its own, and the share of the turns that are.
    size: f64,
    turns: f64,
    /// The share of the gap that must fit under it at all times.
    room: f64,
    /// Taken off its score, as the less simple theory.
    doubt: f64,
}

/// All of it; an even part, as on a bond; or one of several senders that come and go.
const THEORIES: [Theory; 5] = [
    Theory { size: 1.0, turns: 0.9, room: 0.85, doubt: 0.0 },
    Theory { size: 0.5, turns: 0.9, room: 0.42, doubt: 3.0 },
    Theory { size: 0.33, turns: 0.9, room: 0.28, doubt: 3.5 },
    Theory { size: 0.25, turns: 0.9, room: 0.2, doubt: 4.0 },
    Theory { size: 1.0, turns: 0.4, room: 0.0, doubt: 3.0 },
];
const PLACEBOS: usize = 8;
const LISTED: usize = 5;
/// The steps that are compared on each side of a turn.
const SIDE: usize = 2;
// These were tuned on the simulator. Scores are logarithms, so a difference is a ratio of likelihoods.
/// A port whose score is within this of another's is its rival.
const MARGIN: f64 = 2.5;
/// A `strong` port beats chance by this much, and has at least that score.
const OVER_CHANCE: f64 = 1.5;
const LEAST: f64 = 5.0;
/// The weight of a like shape in the order of the list.
const LIKENESS: f64 = 15.0;

#[derive(Clone, Debug)]
pub struct Fit {
    pub port: usize,
    pub share: f64,
    score: f64,
    /// The score, and more for a like shape. It orders the list and never makes a port `strong`: several senders'
    /// turns blur into one another, and chance makes like shapes too.
    lead: f64,
    /// The gap's rises and falls, and those that the port shared.
    pub turns: usize,
    pub turns_matched: usize,
    /// It carried the gap and little else.
    pub is_same_size: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Strong,
    Possible,
}

/// The steps to compare before and after one of the gap's turns, how much it changed, and how far off that may be.
struct Turn {
    sides: [Range<usize>; 2],
    change: f64,
    error: f64,
}

fn change(series: &[f64], [before, after]: &[Range<usize>; 2]) -> f64 {
    mean(&series[after.clone()]) - mean(&series[before.clone()])
}

/// Means of three steps, less half of the one before, around zero: what is left is mostly the changes.
fn accents(series: &[f64]) -> Series {
    let means: Series = series.windows(3).map(mean).collect();
    let accents: Series = means.windows(4).map(|four| four[3] - four[0] / 2.0).collect();
    let middle = mean(&accents);
    accents.iter().map(|accent| if accent.is_nan() { 0.0 } else { accent - middle }).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

struct Port<'a> {
    accents: Series,
    number: usize,
    rates: &'a [f64],
    /// How much it usually changes over the width of a turn.
    scale: f64,
}

struct Gap {
    accents: Series,
    levels: Series,
    peak: f64,
    turns: Vec<Turn>,
    asked: Range<usize>,
}

impl Gap {
    fn new(levels: Series, peak: f64, noise: f64, asked: Range<usize>) -> Self {
        let starts: Vec<usize> = (0..levels.len())
            .filter(|&step| step == 0 || levels[step] != levels[step - 1])
            .chain([levels.len()])
            .collect();
        // A level of one step is a turn in progress. Counters are read at different moments, so the steps right beside a
        // turn are left out where there are others.
        let steady: Vec<Range<usize>> =
            starts.windows(2).map(|pair| pair[0]..pair[1]).filter(|level| level.len() >= 2).collect();
        let turn = |pair: &[Range<usize>]| {
            let [guard_before, guard_after] = [0, 1].map(|side| usize::from(pair[side].len() > 2));
            let (end, start) = (pair[0].end - guard_before, pair[1].start + guard_after);
            let sides = [
                end.saturating_sub(SIDE).max(pair[0].start + guard_before).min(end - 1)..end,
                start..(start + SIDE).min(pair[1].end - guard_after).max(start + 1),
            ];
            let brevity = pair.iter().map(|level| 1.0 / level.len() as f64).sum::<f64>();
            let change = change(&levels, &sides);
            // A few hundredths in any case, and more where the levels on either side are short.
            let error = 0.04 * change.abs() + (noise + 0.15 * change.abs()) * brevity;
            (change.abs() >= peak / 8.0).then_some(Turn { sides, change, error })
        };
        Self { accents: accents(&levels), turns: steady.windows(2).filter_map(turn).collect(), levels, peak, asked }
    }

    /// The largest share of the gap that fits under the port nearly all the time.
    fn room(&self, port: &[f64]) -> f64 {
        let least = |five: &[f64]| five.iter().copied().fold(f64::MAX, f64::min);
        let pairs = self.levels.windows(5).zip(port.windows(5)).map(|(gap, port)| (least(gap), mean(&port[1..4])));
        let shares: Series = pairs.filter(|(gap, _)| *gap > self.peak / 4.0).map(|(gap, port)| port / gap).collect();
        let overall = mean(&port[self.asked.clone()]) / mean(&self.levels[self.asked.clone()]);
        if shares.is_empty() { overall } else { percentile(shares.into_iter(), 4).min(overall) }
    }

    /// The port's best theory, with its score.
    fn fit(&self, port: &Port) -> Option<(Theory, f64)> {
        let changes: Series = self.turns.iter().map(|turn| change(port.rates, &turn.sides)).collect();
        let (volume, of_gap, room) =
            (mean(&port.rates[self.asked.clone()]), mean(&self.levels[self.asked.clone()]), self.room(port.rates));
        let odds =
            |own: f64, part: f64, scale: f64| (scale * scale + own * own) / (scale * scale + (own - part).powi(2));
        let score = |theory: &Theory| {
            let each = self.turns.iter().zip(&changes).filter(|(_, own)| !own.is_nan());
            let turns = each.map(|(turn, &own)| {
                let odds = odds(own, theory.size * turn.change, port.scale.hypot(turn.error));
                (1.0 - theory.turns + theory.turns * odds).ln()
            });
            // A port that carries just that much, and nothing else, is a sign too.
            let size =
                if theory.room > 0.0 { odds(volume, theory.size * of_gap, 0.2 * of_gap).ln() / 2.0 } else { 0.0 };
            turns.sum::<f64>() + size - theory.doubt
        };
        let possible =
            THEORIES.iter().filter(|theory| room >= theory.room && (theory.room > 0.0 || self.turns.len() >= 2));
        possible.map(|theory| (*theory, score(theory))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn describe(&self, port: &Port) -> Option<Fit> {
        let (theory, score) = self.fit(port)?;
        let shares =
            self.turns.iter().map(|turn| change(port.rates, &turn.sides) / turn.change).filter(|share| !share.is_nan());
        let (turns, turns_matched) =
            (shares.clone().count(), shares.filter(|&share| share >= theory.size / 2.0).count());
        let size = mean(&port.rates[self.asked.clone()]) / mean(&self.levels[self.asked.clone()]);
        let share =
            if theory.room > 0.0 { theory.size } else { (turns_matched as f64 / turns.max(1) as f64).min(size) };
        let energy = dot(&self.accents, &self.accents);
        let correlation =
            dot(&port.accents, &self.accents) / ((dot(&port.accents, &port.accents) + energy / 100.0) * energy).sqrt();
        let likeness = if self.turns.len() >= 3 { -(1.0 - correlation.max(0.0).powi(2)).ln() } else { 0.0 };
        let lead = score + LIKENESS * likeness;
        Some(Fit {
            port: port.number,
            share,
            score,
            lead,
            turns,
            turns_matched,
            is_same_size: (size - 1.0).abs() <= 0.1,
        })
    }
}

/// The ports that fit, best first, each with those that fit about as well. `asked` are the steps of the question.
pub fn rank(gap: &[f64], ports: &[Series], asked: Range<usize>) -> Vec<(Fit, Standing, Vec<usize>)> {
    let (levels, noise) = shape::levels(gap, percentile(known(&gap[asked.clone()]), 90).abs() / 20.0);
    let peak = percentile(known(&levels[asked.clone()]), 95);
    if known(&gap[asked.clone()]).count() < 2 || peak <= 0.0 {
        return Vec::new();
    }
    let could = |(_, rates): &(usize, &Series)| {
        known(rates).count() * 2 >= rates.len() && known(rates).any(|rate| rate >= peak / 6.0)
    };
    let with_scale = |(number, rates): (usize, &'_ Series)| {
        let changes = rates.windows(4).map(|four| (four[3] - four[0]).abs());
        (number, percentile(changes, 35))
    };
    let scales = ports.iter().enumerate().filter(could).map(with_scale);
    let candidates: Vec<Port> = scales
        .map(|(number, scale)| Port { number, rates: &ports[number], accents: accents(&ports[number]), scale })
        .collect();
    let own = Gap::new(levels.clone(), peak, noise, asked.clone());
    let mut fits: Vec<Fit> = candidates.iter().filter_map(|port| own.describe(port)).collect();
    fits.sort_by(|a, b| b.score.total_cmp(&a.score));
    let Some(best) = fits.first() else { return Vec::new() };
    let placebo = |n: usize| {
        let mut moved = levels.clone();
        moved.rotate_left(levels.len() * (n + 1) / (PLACEBOS + 1));
        let moved = Gap::new(moved, peak, noise, 0..levels.len());
        let others = candidates.iter().filter(|port| port.number != best.port);
        others.filter_map(|port| moved.fit(port)).map(|(_, score)| score).fold(0.0, f64::max)
    };
    let chance = if own.turns.is_empty() { 0.0 } else { (0..PLACEBOS).map(placebo).fold(0.0, f64::max) };
    let judge = |fit: &Fit| {
        let is_close =
            |other: &&Fit| other.port != fit.port && other.score > (fit.score - MARGIN).min(fit.score * 0.6).max(0.0);
        let rivals: Vec<&Fit> =
            fits.iter().filter(is_close).filter(|other| other.score > chance.min(fit.score - MARGIN)).collect();
        // Ports that each hold a part are not rivals, unless together they hold more than there is.
        let is_needed = rivals.iter().map(|other| other.share).sum::<f64>() + fit.share <= 1.2;
        let is_beyond_chance = fit.score > (chance + OVER_CHANCE).max(LEAST) && fit.turns_matched > 0;
        let is_alone = fit.is_same_size
            && fits.iter().all(|other| other.port == fit.port || other.score <= 0.0)
            && fit.turns_matched == fit.turns;
        let standing = if is_needed && (is_beyond_chance || (is_alone && fit.score > chance)) {
            Standing::Strong
        } else {
            Standing::Possible
        };
        let ties =
            rivals.iter().filter(|other| !is_needed && (other.score - fit.score).abs() < MARGIN.max(fit.score / 3.0));
        (fit.clone(), standing, ties.take(LISTED).map(|other| other.port).collect())
    };
    let front = fits.iter().map(|fit| fit.lead).fold(0.0, f64::max);
    let is_in_the_running = |fit: &&Fit| {
        fit.lead > 0.0
            && (fit.score > chance + MARGIN || fit.score > (best.score - MARGIN).max(0.0) || fit.lead > front - MARGIN)
    };
    let mut listed: Vec<_> = fits.iter().filter(is_in_the_running).take(LISTED * 10).map(judge).collect();
    listed
        .sort_by(|a, b| (b.1 == Standing::Strong).cmp(&(a.1 == Standing::Strong)).then(b.0.lead.total_cmp(&a.0.lead)));
    listed.truncate(LISTED);
    listed
}
