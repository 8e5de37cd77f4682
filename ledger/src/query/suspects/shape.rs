//! The gap without the noise of timing: a few steady levels, and the turns between them.
//!
//! A byte that one side books in this step and the other in the next makes the gap's rate swing wildly, but leaves its
//! running total nearly right. So straight lines are fitted to the total, as few as will do.

use crate::model::series::{Series, percentile};

/// A further line must remove this many times the noise's variance.
const PRICE: f64 = 14.0;

/// Running sums of 1, x, y, x², xy and y², from which the best line through any run of points follows at once.
struct Sums(Vec<[f64; 6]>);

impl Sums {
    fn of(points: &[f64]) -> Self {
        let mut sums = vec![[0.0; 6]];
        for (step, &y) in points.iter().enumerate() {
            let (x, last) = (step as f64, sums[step]);
            let terms = [1.0, x, y, x * x, x * y, y * y];
            sums.push(std::array::from_fn(|n| last[n] + terms[n]));
        }
        Self(sums)
    }

    /// The slope through the points `first..=last`, and the squared error that is left.
    fn line(&self, first: usize, last: usize) -> (f64, f64) {
        let [n, x, y, xx, xy, yy]: [f64; 6] = std::array::from_fn(|term| self.0[last + 1][term] - self.0[first][term]);
        let (spread, together) = (xx - x * x / n, xy - x * y / n);
        (together / spread, yy - y * y / n - together * together / spread)
    }
}

/// `rates` as steady levels, never below zero, and the noise of their running total. `floor` is the least noise to
/// allow for.
pub fn levels(rates: &[f64], floor: f64) -> (Series, f64) {
    let mut total = vec![0.0];
    for (step, rate) in rates.iter().enumerate() {
        // Where nothing was measured, the rate is taken to have stayed.
        let before = step.checked_sub(1).map_or(0.0, |before| total[step] - total[before]);
        total.push(total[step] + if rate.is_nan() { before } else { *rate });
    }
    // Second differences of white noise have six times its variance, and three quarters are within 1.15 deviations.
    let bends = total.windows(3).map(|three| (three[0] - 2.0 * three[1] + three[2]).abs());
    let noise = (percentile(bends, 75) / 1.15 / 6f64.sqrt()).max(floor);
    let (sums, price) = (Sums::of(&total), PRICE * noise * noise);
    // For each point, the cheapest way to reach it and where its last line starts. Neighbouring lines share a point.
    let mut best = vec![(0.0, 0)];
    for last in 1..total.len() {
        let ways = (0..last).map(|first| (best[first].0 + sums.line(first, last).1 + price, first));
        best.push(ways.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default());
    }
    let (mut levels, mut last) = (vec![0.0; rates.len()], rates.len());
    while last > 0 {
        let first = best[last].1;
        levels[first..last].fill(sums.line(first, last).0.max(0.0));
        last = first;
    }
    (levels, noise)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_booked_a_step_late_leave_one_turn() {
        let swing = |step: i32| f64::from(step * 7 % 5 * 20);
        let rates: Vec<f64> =
            (0..60).map(|step| if step < 30 { 0.0 } else { 100.0 } + swing(step + 1) - swing(step)).collect();
        let (levels, _) = levels(&rates, 1.0);
        assert!(
            levels[..29].iter().all(|level| *level < 3.0)
                && levels[31..].iter().all(|level| (level - 100.0).abs() < 3.0),
            "{levels:?}"
        );
    }
}
