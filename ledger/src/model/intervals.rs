//! The times during which something held.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::{Span, Time};

/// Beyond this many, the two that are closest together become one.
const MOST: usize = 500;

/// In order and apart. Adding a span twice changes nothing, so evidence may be seen any number of times.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Intervals(Vec<Span>);

impl Intervals {
    pub fn add(&mut self, span: Span) {
        if span.is_empty() {
            return;
        }
        let touched =
            self.0.partition_point(|own| own.end < span.start)..self.0.partition_point(|own| own.start <= span.end);
        let joined = self.0[touched.clone()].iter().copied().fold(span, Span::hull);
        self.0.splice(touched, [joined]);
        if self.0.len() > MOST {
            let closest =
                (1..self.0.len()).min_by_key(|&next| self.0[next].start.since(self.0[next - 1].end)).unwrap_or(1);
            self.0[closest - 1].end = self.0.remove(closest).end;
        }
    }

    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn merge(&mut self, other: &Self) {
        self.extend(other.0.iter().copied());
    }

    /// From the first start to the last end.
    pub fn hull(&self) -> Option<Span> {
        Some(self.0.first()?.hull(*self.0.last()?))
    }

    /// The parts that are in `span`.
    pub fn clipped(&self, span: Span) -> Vec<Span> {
        self.0.iter().filter_map(|own| own.overlap(span)).collect()
    }

    /// The times that are in both.
    pub fn and(&self, other: &Self) -> Self {
        other.0.iter().flat_map(|&span| self.clipped(span)).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|span| span.without(other.0.iter().copied())).collect()
    }

    pub fn widen(&self, margin: Duration) -> Self {
        self.0.iter().map(|span| span.widen(margin)).collect()
    }

    /// The latest spans that follow one another with breaks of at most `pause`.
    pub fn last_run(&self, pause: Duration) -> &[Span] {
        self.0.chunk_by(|one, next| next.start.since(one.end) <= pause).next_back().unwrap_or_default()
    }

    pub fn end(&self) -> Option<Time> {
        self.0.last().map(|last| last.end)
    }

    pub fn length(&self) -> Duration {
        self.0.iter().map(|span| span.duration()).sum()
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.0.iter().any(|own| own.overlap(span).is_some())
    }

    pub fn within(&self, span: Span) -> Duration {
        self.0.iter().filter_map(|own| own.overlap(span)).map(Span::duration).sum()
    }

    /// Time held less time not held, kept from zero to `most`. Short breaks delay its reaching that, and something
    /// that holds less than half the time never does.
    pub fn pressure(&self, most: Duration) -> Duration {
        let step = |(level, last): (Duration, Time), span: &Span| {
            ((level.saturating_sub(span.start.since(last)) + span.duration()).min(most), span.end)
        };
        self.0.iter().fold(Default::default(), step).0
    }
}

impl Extend<Span> for Intervals {
    fn extend<I: IntoIterator<Item = Span>>(&mut self, spans: I) {
        spans.into_iter().for_each(|span| self.add(span));
    }
}

impl FromIterator<Span> for Intervals {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spells = Self::default();
        spells.extend(spans);
        spells
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(spans: impl IntoIterator<Item = (i64, i64)>) -> Intervals {
        spans.into_iter().map(|(start, end)| Span::new(Time::from_secs(start), Time::from_secs(end))).collect()
    }

    #[test]
    fn spans_join_in_any_order_and_their_number_is_bounded() {
        assert_eq!(of([(8, 9), (0, 2), (4, 6), (1, 4), (4, 6)]), of([(0, 6), (8, 9)]));
        assert_eq!(of((0..2000).map(|n| (n * 3, n * 3 + 1))).spans().len(), MOST);
    }

    #[test]
    fn a_short_break_delays_and_a_sometime_thing_never_lasts() {
        let most = Duration::from_secs(300);
        assert_eq!(of([(0, 200), (210, 310)]).pressure(most), Duration::from_secs(290));
        assert_eq!(of((0..100).map(|n| (n * 100, n * 100 + 45))).pressure(most), Duration::from_secs(45));
    }
}
