//! The counters at one end of a link.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::Duration;

use crate::model::counters::{self, Limit, Stretch};
use crate::model::port_sample::{Field, Habits, PortSample, latest};
use crate::model::time::Span;
use crate::model::traffic::{Rate, total};
use crate::samples::books::{Books, MAX_WINDOW};
use crate::samples::margins::NIC_CACHE_AGE;
use crate::topology::{End, Link};

/// The largest frame that a port may have dropped, when it does not give its MTU.
pub const JUMBO_FRAME: u64 = 9216;

pub struct Meter<'a> {
    pub end: End,
    pub habits: Habits,
    pub speed: Option<Rate>,
    pub samples: Cow<'a, [PortSample]>,
    stretches: [OnceCell<Vec<Stretch>>; Field::ALL.len()],
}

impl<'a> Meter<'a> {
    pub fn habits_at(books: &Books, end: &End) -> Habits {
        match end {
            End::Switch(port) => books.topology.switches.get(&port.device).map_or(Habits::LINUX, |s| s.habits),
            _ => Habits { cache_age: NIC_CACHE_AGE, ..Habits::LINUX },
        }
    }

    pub fn at(books: &'a Books, end: &End) -> Self {
        Self::of(end.clone(), Self::habits_at(books, end), books.samples(end))
    }

    pub fn of(end: End, habits: Habits, mut samples: Cow<'a, [PortSample]>) -> Self {
        // Some switches give no counters for a port that is down. One that was down throughout carried nothing.
        let is_dead = |sample: &PortSample| {
            sample.get(Field::Up).is_some_and(|state| state != 1) && sample.get(Field::OutOctets).is_none()
        };
        if !samples.is_empty() && samples.iter().all(is_dead) {
            let counters = [Field::InOctets, Field::OutOctets, Field::InPackets, Field::OutPackets, Field::OutDiscards];
            samples.to_mut().iter_mut().for_each(|sample| counters.into_iter().for_each(|field| sample.set(field, 0)));
        }
        // The fastest, so that a port that was slowed down does not make its earlier traffic look impossible.
        let speed = samples.iter().filter_map(|sample| sample.get(Field::Speed)).max().filter(|&speed| speed > 0);
        Self { end, habits, speed: speed.map(Rate), samples, stretches: Default::default() }
    }

    pub fn ceiling(&self) -> Rate {
        self.habits.ceiling(self.speed)
    }

    /// How this end counts the frames of `link`.
    pub fn habits_on(&self, link: &Link) -> Habits {
        if matches!(self.end, End::Switch(_)) { link.as_counted_with(self.habits) } else { self.habits }
    }

    pub fn stretches(&self, field: Field) -> &[Stretch] {
        let limit = Limit { rate: self.ceiling(), cache_age: self.habits.cache_age };
        self.stretches[field as usize].get_or_init(|| counters::of_field(&self.samples, field, limit))
    }

    /// The rise of a counter over `spans`; `None` if the port does not give it.
    pub fn rise(&self, field: Field, spans: &[Span]) -> Option<u64> {
        let stretches = self.stretches(field);
        let parts = stretches.iter().flat_map(|stretch| spans.iter().map(|&span| stretch.estimate(span)));
        (!stretches.is_empty()).then(|| total(parts))
    }

    /// Each rise of the counters in `fields`, with the time in which it really happened.
    pub fn rises(&self, fields: &[Field]) -> Vec<(Span, u64)> {
        let has = |field| self.samples.iter().filter_map(|sample| sample.get(field)).any(|value| value > 0);
        let moved = |field: &&Field| has(**field) || (**field == Field::OutDiscards && has(Field::QueueDrops));
        let stretches = fields.iter().filter(moved).flat_map(|&field| self.stretches(field));
        let steps = stretches.flat_map(Stretch::steps).filter(|(_, rise)| *rise > 0);
        steps.map(|(span, rise)| (Span::new(span.start - self.habits.cache_age, span.end), rise)).collect()
    }

    /// The time between a counter's stretches, in which it may have risen by anything.
    pub fn breaks(&self, field: Field) -> Vec<Span> {
        let stretches = self.stretches(field);
        let Some(whole) = self.samples.first().zip(self.samples.last()).filter(|_| !stretches.is_empty()) else {
            return Vec::new();
        };
        let breaks = Span::new(whole.0.at, whole.1.at).without(stretches.iter().map(Stretch::span));
        breaks.into_iter().map(|span| Span::new(span.start - self.habits.cache_age, span.end)).collect()
    }

    /// The most bytes that the drops in `fields` can have held, and when.
    pub fn dropped(&self, fields: &[Field]) -> Vec<(Span, u64)> {
        let frame = || latest(&self.samples, Field::Mtu).map_or(JUMBO_FRAME, |mtu| mtu.saturating_add(22));
        let mut dropped = self.rises(fields);
        if !dropped.is_empty() {
            let frame = frame();
            dropped.iter_mut().for_each(|(_, drops)| *drops = drops.saturating_mul(frame));
            // A port that was dropping when it was last read has dropped more than its cached counter showed.
            if let Some(last) = self.samples.last().map(|sample| sample.at) {
                let stale = last - self.habits.cache_age;
                // Readings that jitter can miss a refresh, so look back over two.
                let latest = dropped
                    .iter()
                    .filter(|(span, _)| span.end >= stale - self.habits.cache_age)
                    .map(|(_, bytes)| *bytes)
                    .max();
                dropped.extend(latest.map(|bytes| (Span::new(stale, last + MAX_WINDOW), bytes.saturating_mul(2))));
            }
            // A port that drops may have done so while its counters were being reset.
            let unknown = fields.iter().flat_map(|&field| self.breaks(field));
            dropped.extend(unknown.map(|span| (span, self.ceiling().bytes_in(span.duration()))));
        }
        dropped
    }

    /// A time for each sample after the start of `span`, and up to its end, that shows the port in a `wanted` state:
    /// back to the sample before if that did too, and else one `window`.
    pub fn times_in_state(&self, span: Span, window: Duration, wanted: fn(u64) -> bool) -> impl Iterator<Item = Span> {
        let [first, last] = [span.start, span.end].map(|at| self.samples.partition_point(|sample| sample.at <= at));
        (first..last).filter(move |&place| self.samples[place].get(Field::Up).is_some_and(wanted)).map(move |place| {
            let at = self.samples[place].at;
            let before = self.samples[..place].iter().rev().find_map(|one| Some((one.at, one.get(Field::Up)?)));
            let since = before.filter(|&(_, state)| wanted(state)).map_or(at, |(since, _)| since);
            Span::new(since.min(at - window), at)
        })
    }
}
