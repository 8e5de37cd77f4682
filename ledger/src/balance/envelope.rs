//! Hard bounds on how many bytes had passed by an instant, when only each window's total is known.
//!
//! Interpolating inside a window would be closer on average but wrong on bursty links, and an alarm must never be
//! wrong. So a window's bytes may lie anywhere in it, limited only by the line rate.

use std::collections::BTreeMap;

use crate::model::time::{Span, Time};
use crate::model::traffic::Rate;
use crate::samples::books::MAX_WINDOW;

#[derive(Debug, Default)]
pub struct Envelope {
    /// Ordinary windows by their end, each with the bytes of all before it.
    windows: Vec<(Span, u64, i128)>,
    all: i128,
    /// The rare spans longer than a window, which may straddle any instant.
    long: Vec<(Span, u64)>,
    line_rate: Option<Rate>,
}

impl Envelope {
    /// With no `line_rate`, a span's bytes may all have passed in any one instant of it.
    pub fn new(amounts: impl IntoIterator<Item = (Span, u64)>, line_rate: Option<Rate>) -> Self {
        let mut by_end: BTreeMap<(Time, Time), u64> = BTreeMap::new();
        for (span, bytes) in amounts {
            let sum = by_end.entry((span.end, span.start)).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let mut envelope = Self { line_rate, ..Self::default() };
        for ((end, start), bytes) in by_end {
            let span = Span::new(start, end);
            if span.duration() > MAX_WINDOW {
                envelope.long.push((span, bytes));
            } else {
                envelope.windows.push((span, bytes, envelope.all));
                envelope.all += i128::from(bytes);
            }
        }
        envelope
    }

    fn sum(&self, at: Time, partial: impl Fn(Span, u64, Option<Rate>) -> u64) -> i128 {
        let first_open = self.windows.partition_point(|(span, ..)| span.end <= at);
        let closed = self.windows.get(first_open).map_or(self.all, |&(.., before)| before);
        let open = self.windows[first_open..].iter().take_while(|(span, ..)| span.end < at + MAX_WINDOW);
        let open = open.map(|&(span, bytes, _)| (span, bytes)).chain(self.long.iter().copied());
        let passed = open.filter(|(span, _)| span.start < at).map(|(span, bytes)| {
            // Senders' figures can exceed the line rate when the link drops; then the rate bounds nothing.
            let rate = self.line_rate.filter(|rate| rate.bytes_in(span.duration()) >= bytes);
            i128::from(if span.end <= at { bytes } else { partial(span, bytes, rate) })
        });
        closed + passed.sum::<i128>()
    }

    /// The bytes of the spans that had ended by `at`.
    pub fn ended(&self, at: Time) -> i128 {
        self.sum(at, |_, _, _| 0)
    }

    /// The most that can have passed during `span`.
    pub fn most_in(&self, span: Span) -> u64 {
        crate::model::traffic::clamp(self.at_most(span.end) - self.at_least(span.start))
    }

    pub fn at_least(&self, at: Time) -> i128 {
        self.sum(at, |span, bytes, rate| rate.map_or(0, |rate| bytes.saturating_sub(rate.bytes_in(span.end.since(at)))))
    }

    pub fn at_most(&self, at: Time) -> i128 {
        self.sum(at, |span, bytes, rate| rate.map_or(bytes, |rate| bytes.min(rate.bytes_in(at.since(span.start)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Time {
        Time::from_secs(seconds)
    }

    #[test]
    fn the_line_rate_narrows_a_busy_window_and_closed_windows_are_exact() {
        let windows = [(Span::new(at(0), at(10)), 300), (Span::new(at(10), at(20)), 900)];
        let envelope = Envelope::new(windows, Some(Rate(800)));
        let bounds = |seconds| (envelope.at_least(at(seconds)), envelope.at_most(at(seconds)));
        assert_eq!([bounds(0), bounds(5), bounds(10)], [(0, 0), (0, 300), (300, 300)]);
        assert_eq!([bounds(15), bounds(99)], [(700, 800), (1200, 1200)]);
    }

    #[test]
    fn a_long_span_stays_open_under_the_windows_that_close_within_it() {
        let envelope = Envelope::new([(Span::new(at(0), at(900)), 50), (Span::new(at(10), at(20)), 7)], None);
        assert_eq!((envelope.at_least(at(30)), envelope.at_most(at(30))), (7, 57));
    }
}
