//! The trend of a daily figure, and the days between which it will reach a limit.
//!
//! Only the busy days of the week count, since those fill first. A single odd day is left out, and a jump from one
//! level to another is no trend: only the time after it is used. The range allows for growth by a fixed amount and by a
//! fixed share, which weeks of data cannot tell apart.

use crate::model::series::percentile;

/// The fewest days that a trend is taken from.
pub const LEAST_DAYS: usize = 14;
/// A day of the week is busy from this share of the busiest.
const BUSY: f64 = 0.75;
/// In standard deviations of a normal distribution: what a slope must pass, the range's ends, and an odd day.
const SURE: f64 = 3.0;
const RANGE: f64 = 1.3;
const ODD: f64 = 4.0;
/// The least that a trend or a jump moves the figure by, as a share of it.
const NOTABLE: f64 = 0.12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// Counted from any day.
    pub day: u32,
    pub value: f64,
}

/// By least squares.
#[derive(Clone, Copy, Debug)]
struct Line {
    count: f64,
    mean_day: f64,
    mean: f64,
    /// Sums of squares and products, about the means.
    days: f64,
    both: f64,
    values: f64,
}

impl Line {
    fn of(points: &[Point]) -> Self {
        let count = points.len() as f64;
        let sum =
            |part: &dyn Fn(f64, f64) -> f64| points.iter().map(|one| part(one.day.into(), one.value)).sum::<f64>();
        let mean_day = sum(&|day, _| day) / count;
        let mean = sum(&|_, value| value) / count;
        Self {
            count,
            mean_day,
            mean,
            days: sum(&|day, _| (day - mean_day).powi(2)),
            both: sum(&|day, value| (day - mean_day) * (value - mean)),
            values: sum(&|_, value| (value - mean).powi(2)),
        }
    }

    fn slope(self) -> f64 {
        self.both / self.days
    }

    fn at(self, day: f64) -> f64 {
        self.mean + self.slope() * (day - self.mean_day)
    }

    /// The sum of the squared distances from it.
    fn misfit(self) -> f64 {
        (self.values - self.both * self.slope()).max(0.0)
    }
}

/// Student's t for the same odds as `z`, by the Cornish-Fisher expansion.
fn student(z: f64, freedom: f64) -> f64 {
    z + (z.powi(3) + z) / (4.0 * freedom) + (5.0 * z.powi(5) + 16.0 * z.powi(3) + 3.0 * z) / (96.0 * freedom.powi(2))
}

/// A line with its errors.
#[derive(Clone, Copy, Debug)]
struct Fit {
    line: Line,
    /// Of one day, and larger as busy days come in runs and so each tells less.
    deviation: f64,
}

impl Fit {
    fn of(points: &[Point]) -> Self {
        let line = Line::of(points);
        let off = |one: &Point| one.value - line.at(one.day.into());
        let products: f64 = points.windows(2).map(|pair| off(&pair[0]) * off(&pair[1])).sum();
        let seen = products / line.misfit().max(f64::MIN_POSITIVE);
        // A short series shows less of that than there is, and can show none by chance.
        let alike = (seen + (2.0 + 4.0 * seen) / line.count).clamp(0.4, 0.7);
        Self { line, deviation: (line.misfit() / (line.count - 2.0) * (1.0 + alike) / (1.0 - alike)).sqrt() }
    }

    fn slope_error(self, z: f64) -> f64 {
        student(z, self.line.count - 2.0) * self.deviation / self.line.days.sqrt()
    }

    /// The day on which it reaches `limit`, if both its level and its slope are `z` deviations higher.
    fn reaches(self, limit: f64, z: f64) -> f64 {
        let level = self.line.mean + z * self.deviation / self.line.count.sqrt();
        let slope = self.line.slope() + self.slope_error(z);
        if slope > 0.0 { self.line.mean_day + (limit - level) / slope } else { f64::INFINITY }
    }
}

/// The lower of two in the middle, so that one odd value of two does not decide.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    -percentile(values.map(|value| -value), 50)
}

fn on_busy_days(points: &[Point]) -> Vec<Point> {
    let usual = |weekday: u32| median(points.iter().filter(|one| one.day % 7 == weekday).map(|one| one.value));
    let week: Vec<f64> = (0..7).map(usual).collect();
    let busiest = week.iter().copied().fold(0.0, f64::max);
    points.iter().copied().filter(|one| week[one.day as usize % 7] >= busiest * BUSY).collect()
}

/// Without those that are far from their neighbours, as an incident or a holiday is.
fn without_odd_days(points: &[Point]) -> Vec<Point> {
    let moves = points.windows(2).map(|pair| (pair[1].value - pair[0].value).abs());
    // The median move between two normal values is 0.95 of their deviation.
    let deviation = median(moves) / 0.95;
    let is_usual = |place: &usize| {
        let first = place.saturating_sub(2).min(points.len().saturating_sub(5));
        let around = median(points[first..].iter().take(5).map(|one| one.value));
        (points[*place].value - around).abs() <= (deviation * ODD).max(around / 10.0)
    };
    (0..points.len()).filter(is_usual).map(|place| points[place]).collect()
}

/// The place of the first point after a jump, if two levels fit much better than one line does.
fn jump(points: &[Point]) -> Option<usize> {
    let whole = Line::of(points);
    let gain = |place: usize| {
        let [a, b] = [&points[..place], &points[place..]].map(Line::of);
        let level = a.values + b.values;
        let sloping = level - (a.both + b.both).powi(2) / (a.days + b.days);
        let is_large = (a.mean - b.mean).abs() > whole.mean * NOTABLE;
        let is_plain =
            sloping < whole.misfit() * 0.4 && (whole.misfit() - sloping) * (whole.count - 3.0) > sloping * 30.0;
        let is_two_levels = level < whole.misfit() * 0.75 && level < whole.values * 0.5;
        (is_large && (is_plain || is_two_levels)).then_some((place, sloping))
    };
    (3..points.len().saturating_sub(2)).filter_map(gain).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(place, _)| place)
}

/// Days, counted as the points' are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub earliest: f64,
    pub likeliest: f64,
    /// Infinite if it may never.
    pub latest: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trend {
    /// Those that it rests on.
    pub points: Vec<Point>,
    /// The first day after a jump.
    pub jumped: Option<u32>,
    /// That of the latest few.
    pub level: f64,
    /// A day, if it is beyond doubt.
    pub slope: Option<f64>,
}

impl Trend {
    /// `all` are in order, and at least [`LEAST_DAYS`].
    pub fn of(all: &[Point]) -> Self {
        let mut points = without_odd_days(&on_busy_days(all));
        let mut jumped = None;
        while let Some(place) = jump(&points) {
            points.drain(..place);
            jumped = Some(points[0].day);
        }
        let level = median(points.iter().rev().take(5).map(|one| one.value));
        let has_enough = points.len() >= 6 && all.iter().filter(|one| Some(one.day) >= jumped).count() >= LEAST_DAYS;
        let fit = has_enough.then(|| Fit::of(&points));
        let length = points.first().zip(points.last()).map_or(0, |(first, last)| last.day - first.day);
        let is_sure = |fit: &Fit| {
            let slope = fit.line.slope().abs();
            slope > fit.slope_error(SURE) && slope * f64::from(length) > fit.line.mean * NOTABLE
        };
        Self { slope: fit.filter(is_sure).map(|fit| fit.line.slope()), points, jumped, level }
    }

    /// `None` unless it is rising.
    pub fn reach(&self, limit: f64) -> Option<Reach> {
        self.slope.filter(|slope| *slope > 0.0)?;
        let logs: Vec<Point> = self.points.iter().map(|one| Point { value: one.value.max(1.0).ln(), ..*one }).collect();
        let by_amount = Fit::of(&self.points);
        let by_share = Fit::of(&logs);
        let days = |z: f64| [by_amount.reaches(limit, z), by_share.reaches(limit.ln(), z)];
        let curve: f64 =
            self.points.iter().map(|one| (one.value - by_share.line.at(one.day.into()).exp()).powi(2)).sum();
        let is_curved = curve < by_amount.line.misfit() * 0.9;
        Some(Reach {
            earliest: days(RANGE).into_iter().fold(f64::INFINITY, f64::min),
            likeliest: days(0.0)[usize::from(is_curved)],
            latest: days(-RANGE).into_iter().fold(0.0, f64::max),
        })
    }
}
