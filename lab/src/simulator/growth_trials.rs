//! Trials of the growth forecast, on simulated five-minute rates whose true trend is known.

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use ledger::answer::Direction;
use ledger::model::series::{percentile, whole};
use ledger::model::time::{DAY, SLOT, Time};
use ledger::summary::record::{Slot, Way};
use ledger::usage::growth::Forecast;

use super::curve::{between, log_normal};
use super::{LINE, SPEED};

const START: Time = Time::from_secs(1_800_057_600);
const STEPS: u32 = 288;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// By the same amount each day, or by the same share.
    Straight,
    Compound,
    Flat,
    /// Flat, but for one jump.
    Step,
}

/// How the forecasts of some trials did.
#[derive(Debug, Default)]
pub struct Score {
    pub trials: usize,
    pub dated: usize,
    pub held: usize,
    /// Each range's length, over the time to the true date.
    widths: Vec<f64>,
}

/// Weekends, noise that lasts for days, incidents that fill the link, and days without data.
fn rates(random: &mut Rng, days: u32, busy_hour: impl Fn(f64) -> f64) -> Way {
    let weekend = between(random, 0.3..1.0);
    let first_weekday = random.u32(0..7);
    let noise = between(random, 0.02..0.1);
    let memory = between(random, 0.0..0.6);
    let peak = between(random, 0.3..0.7);
    let mut way = Way::default();
    let mut drift = log_normal(random, 1.0, noise).ln();
    for day in 0..days {
        drift = drift * memory + log_normal(random, 1.0, noise * (1.0 - memory * memory).sqrt()).ln();
        let level =
            busy_hour(f64::from(day) + 0.5) * drift.exp() * if (day + first_weekday) % 7 < 2 { weekend } else { 1.0 };
        let incident = (random.f64() < 0.03).then(|| random.u32(0..STEPS - 24));
        let is_lost = days > 20 && random.f64() < 0.03;
        for step in (0..STEPS).filter(|_| !is_lost) {
            let by_day = 0.6 + 0.4 * (TAU * (f64::from(step) / f64::from(STEPS) - peak)).cos();
            let is_full = incident.is_some_and(|first| (first..first + 24).contains(&step));
            let load = if is_full { 1.0 } else { (level * by_day * log_normal(random, 1.0, 0.05)).min(1.0) };
            let slot = Slot { time: SLOT, bytes: whole(load * LINE * SLOT.as_secs_f64()), gap: 0 };
            way.slots.insert(START + DAY * day + SLOT * step, slot);
        }
    }
    way
}

/// The forecast, and the day on which the busy hour truly is at 90%, counted from the end of the data.
fn trial(random: &mut Rng, shape: Shape, days: u32) -> (Forecast, f64) {
    let length = f64::from(days);
    let now = between(random, 0.45..0.75);
    // It has grown by a fifth or more, to twice what it was.
    let then = now / between(random, 1.2..2.0);
    let jump = between(random, 0.2..0.8) * length;
    let load = |day: f64| match shape {
        Shape::Straight => then + (now - then) * day / length,
        Shape::Compound => then * (now / then).powf(day / length),
        Shape::Step if day < jump => then,
        Shape::Flat | Shape::Step => now,
    };
    let full = if shape == Shape::Compound { (0.9 / now).ln() / (now / then).ln() } else { (0.9 - now) / (now - then) };
    let direction = Direction { capacity_bps: Some(SPEED), ..Direction::default() };
    (Forecast::of("ny-chi", &direction, &rates(random, days, load), START + DAY * days, &TimeZone::UTC), full * length)
}

pub fn score(seeds: Range<u64>, shape: Shape, days: Range<u32>) -> Score {
    let mut score = Score::default();
    for seed in seeds {
        let random = &mut Rng::with_seed(seed);
        let days = random.u32(days.clone());
        let (forecast, truth) = trial(random, shape, days);
        score.trials += 1;
        let Some(earliest) = forecast.earliest else { continue };
        let end = START + DAY * days;
        let from_now = |date: Date| {
            date.duration_since(TimeZone::UTC.to_datetime(end.timestamp()).date()).as_secs_f64() / 86_400.0
        };
        // A range with no end is counted as ending with the two years that are forecast.
        let range = from_now(earliest)..forecast.latest.map_or(730.0, from_now) + 1.0;
        score.dated += 1;
        score.held += usize::from(range.contains(&truth));
        score.widths.push((range.end - range.start) / truth);
    }
    score
}

/// Returns whether the targets were met.
pub fn table(first_seed: u64, trials: u64) -> bool {
    println!("Growth, {trials} links each: those given a date; those whose range held the true one; its median width");
    let mut seeds = (first_seed..).step_by(usize::try_from(trials).unwrap_or(1));
    let mut is_met = true;
    for shape in [Shape::Straight, Shape::Compound, Shape::Flat, Shape::Step] {
        for (days, seed) in [14..28, 28..56, 56..91].into_iter().zip(&mut seeds) {
            let Score { dated, held, widths, .. } = score(seed..seed + trials, shape, days.clone());
            let title = format!("  {shape:?}, {} to {} days: {dated} dated", days.start, days.end - 1);
            if matches!(shape, Shape::Flat | Shape::Step) {
                is_met &= shape == Shape::Step || dated == 0;
                println!("{title}");
                continue;
            }
            let [of_all, of_dated] = [trials as f64, dated as f64].map(|whole| held as f64 * 100.0 / whole);
            let width = percentile(widths.into_iter(), 50);
            is_met &= of_dated >= 80.0;
            println!(
                "{title}; held in {of_dated:.1}% of those (target 80) and {of_all:.1}% of all; {width:.2} of the time to go"
            );
        }
    }
    is_met
}
