//! Instants and spans, in nanoseconds since the Unix epoch.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::traffic::scale;

pub const MINUTE: Duration = Duration::from_mins(1);
/// The step of the history that outlives the samples.
pub const SLOT: Duration = Duration::from_mins(5);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

/// An instant. Arithmetic saturates, so a wild timestamp from a device cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000_000))
    }

    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// The latest multiple of `step` that is not after this instant.
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(nanos(step).max(1))))
    }

    /// The earliest multiple of `step` that is not before this instant.
    pub fn ceil(self, step: Duration) -> Self {
        (self - Duration::from_nanos(1)).floor(step) + step
    }

    /// How long after `earlier` this is; zero if it is before.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    pub fn distance(self, other: Self) -> Duration {
        Duration::from_nanos(self.0.abs_diff(other.0))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_nanosecond(self.0.into()).expect("64 bits of nanoseconds are within jiff's range")
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        let nanos = timestamp.as_nanosecond();
        Self(i64::try_from(nanos).unwrap_or(if nanos < 0 { i64::MIN } else { i64::MAX }))
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.timestamp().serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "date-time" })
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Timestamp::deserialize(deserializer).map(Self::from)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}

/// The time from `start` up to `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

impl Span {
    pub const ALWAYS: Self = Self::new(Time::MIN, Time::MAX);

    pub const fn new(start: Time, end: Time) -> Self {
        Self { start, end }
    }

    pub fn duration(self) -> Duration {
        self.end.since(self.start)
    }

    pub fn seconds(self) -> f64 {
        self.duration().as_secs_f64()
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time <= self.end
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self::new(self.start.max(other.start), self.end.min(other.end))).filter(|both| !both.is_empty())
    }

    pub fn holds(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The whole minutes, hours or other steps that it reaches into.
    pub fn steps(self, step: Duration) -> impl Iterator<Item = Self> {
        let starts = std::iter::successors(Some(self.start.floor(step)), move |&start| Some(start + step));
        starts.take_while(move |&start| start < self.end).map(move |start| Self::new(start, start + step))
    }

    /// The shortest span that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }

    pub fn widen(self, margin: Duration) -> Self {
        Self::new(self.start - margin, self.end + margin)
    }

    /// The parts of this span that none of `covered`, sorted by start, reaches.
    pub fn without(self, covered: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut holes = Vec::new();
        let mut from = self.start;
        for part in covered {
            holes.extend(Self::new(from, part.start).overlap(self));
            from = from.max(part.end);
        }
        holes.extend(Self::new(from, self.end).overlap(self));
        holes
    }
}

/// The part of `bytes`, moved evenly during `window`, that had moved by `at`.
pub fn share_by(at: Time, window: Span, bytes: u64) -> u64 {
    let since_start = |at: Time| at.nanos().abs_diff(window.start.nanos());
    scale(bytes, since_start(at.min(window.end).max(window.start)), since_start(window.end))
}

/// The part of `bytes`, moved evenly during `window`, that falls within `span`. The parts of adjoining spans add up.
pub fn share_within(span: Span, window: Span, bytes: u64) -> u64 {
    share_by(span.end, window, bytes).saturating_sub(share_by(span.start, window, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: i64, end: i64) -> Span {
        Span::new(Time::from_secs(start), Time::from_secs(end))
    }

    #[test]
    fn holes_are_what_overlapping_parts_leave() {
        let parts = [span(-5, 1), span(3, 6), span(4, 5), span(12, 20)];
        assert_eq!(span(0, 10).without(parts), [span(1, 3), span(6, 10)]);
    }

    #[test]
    fn the_ends_of_time_neither_overflow_nor_fail_to_print() {
        let last = Time::from_nanos(i64::MAX) + Duration::MAX;
        let first = Time::from_nanos(i64::MIN).floor(Duration::from_secs(10)) - Duration::MAX;
        assert!(last.to_string().starts_with("2262-") && first.to_string().starts_with("1677-"));
    }
}
