//! Simulated traffic: bytes sent as a function of time, in seconds from the start.

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;

/// Pieces of constant rate: each one's start, the bytes before it, and its bytes a second.
#[derive(Clone, Debug, Default)]
pub struct Curve(Vec<(f64, f64, f64)>);

pub fn between(random: &mut Rng, range: Range<f64>) -> f64 {
    range.start + random.f64() * (range.end - range.start)
}

fn exponential(random: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

/// With the shape 1.5, so it has a mean but no variance.
fn pareto(random: &mut Rng, mean: f64) -> f64 {
    mean / 3.0 / (1.0 - random.f64()).powf(1.0 / 1.5)
}

pub fn log_normal(random: &mut Rng, median: f64, sigma: f64) -> f64 {
    median * (sigma * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()).exp()
}

impl Curve {
    /// `next` gives each piece's length and rate, from its start. Outside `time` nothing is sent.
    pub fn of(time: Range<f64>, mut next: impl FnMut(f64) -> (f64, f64)) -> Self {
        let (mut pieces, mut at, mut sent) = (Vec::new(), time.start, 0.0);
        while at < time.end {
            let (length, rate) = next(at);
            let end = (at + length.max(0.01)).min(time.end);
            pieces.push((at, sent, rate));
            (at, sent) = (end, sent + rate * (end - at));
        }
        pieces.push((time.end, sent, 0.0));
        Self(pieces)
    }

    pub fn constant(time: Range<f64>, rate: f64) -> Self {
        Self::of(time, |_| (f64::MAX, rate))
    }

    fn on_and_off(time: Range<f64>, rate: f64, mut on: bool, mut length: impl FnMut(bool) -> f64) -> Self {
        Self::of(time, |_| {
            let piece = (length(on), if on { rate } else { 0.0 });
            on = !on;
            piece
        })
    }

    /// On and off for exponential times with these means. It starts on if `on`, and otherwise as chance has it.
    pub fn bursty(random: &mut Rng, time: Range<f64>, rate: f64, [on_for, off_for]: [f64; 2], on: bool) -> Self {
        let on = on || random.f64() < on_for / (on_for + off_for);
        Self::on_and_off(time, rate, on, |on| exponential(random, if on { on_for } else { off_for }))
    }

    pub fn heavy_tailed(random: &mut Rng, time: Range<f64>, rate: f64, mean: f64) -> Self {
        Self::on_and_off(time, rate, random.bool(), |_| pareto(random, mean))
    }

    /// Between 60% and all of `rate`, anew every few seconds.
    pub fn noisy(random: &mut Rng, time: Range<f64>, rate: f64) -> Self {
        Self::of(time, |_| (between(random, 2.0..18.0), rate * between(random, 0.6..1.0)))
    }

    /// Noisy, and high by day and low by night.
    pub fn daily(random: &mut Rng, time: Range<f64>, rate: f64) -> Self {
        Self::of(time, |at| {
            (
                between(random, 10.0..50.0),
                rate * (0.55 - 0.45 * (TAU * at / 86_400.0).cos()) * between(random, 0.7..1.0),
            )
        })
    }

    /// Starts on each multiple of `period`, as all hosts' cron jobs do, and runs for about `length`.
    pub fn cron(random: &mut Rng, time: Range<f64>, rate: f64, period: f64, length: f64) -> Self {
        Self::of(time, |at| match at.rem_euclid(period) {
            ..0.001 => (length * between(random, 0.7..1.3), rate),
            into => (period - into + 1e-6, 0.0),
        })
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|&(start, before, rate)| (start, before * factor, rate * factor)).collect())
    }

    pub fn sent_by(&self, at: f64) -> f64 {
        let piece = self.0.partition_point(|&(start, ..)| start <= at).checked_sub(1).map(|piece| self.0[piece]);
        piece.map_or(0.0, |(start, before, rate)| before + rate * (at - start))
    }
}
