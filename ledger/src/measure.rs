//! What the hardware saw in one direction of a link.

use std::time::Duration;

use crate::books::Books;
use crate::counters::{self, Limit, Stretch};
use crate::ports::{Field, Habits, PortSample, latest};
use crate::time::Span;
use crate::topology::{End, Link};
use crate::traffic::{Rate, scale, total};

/// The largest frame that a port may have dropped, when it does not give its MTU.
const JUMBO_FRAME: u64 = 9216;

/// The counters at one end of a link.
pub struct Meter<'a> {
    pub end: &'a End,
    pub habits: Habits,
    pub speed: Option<Rate>,
    samples: Vec<PortSample>,
}

impl<'a> Meter<'a> {
    pub fn at(books: &Books, end: &'a End) -> Self {
        let habits = match end {
            End::Switch(port) => books.topology.switches.get(&port.device).map_or(Habits::LINUX, |s| s.habits),
            // Many drivers copy their counters from the hardware every second or two.
            _ => Habits { cache_age: Duration::from_secs(2), ..Habits::LINUX },
        };
        Self::new(end, habits, books.samples(end))
    }

    pub fn new(end: &'a End, habits: Habits, samples: Vec<PortSample>) -> Self {
        // The fastest, so that a port that was slowed down does not make its earlier traffic look impossible.
        let speed = samples.iter().filter_map(|sample| sample.get(Field::Speed)).max().filter(|&speed| speed > 0);
        Self { end, habits, speed: speed.map(Rate), samples }
    }

    pub fn ceiling(&self) -> Rate {
        self.habits.ceiling(self.speed)
    }

    pub fn stretches(&self, field: Field) -> Vec<Stretch> {
        let limit = Limit { rate: self.ceiling(), cache_age: self.habits.cache_age };
        counters::stretches(counters::readings(&self.samples, field), limit)
    }

    /// The rise of a counter over `spans`; `None` if the port does not give it.
    pub fn rise(&self, field: Field, spans: &[Span]) -> Option<u64> {
        let stretches = self.stretches(field);
        let parts = stretches.iter().flat_map(|stretch| spans.iter().map(|&span| stretch.estimate(span)));
        (!stretches.is_empty()).then(|| total(parts))
    }

    /// The most bytes that the drops in `fields` can have held, and when.
    pub fn dropped(&self, fields: &[Field]) -> Vec<(Span, u64)> {
        let frame = latest(&self.samples, Field::Mtu).map_or(JUMBO_FRAME, |mtu| mtu.saturating_add(22));
        let stretches: Vec<Stretch> = fields.iter().flat_map(|&field| self.stretches(field)).collect();
        let drops = stretches.iter().flat_map(Stretch::steps).filter(|(_, drops)| *drops > 0);
        let widen = |span: Span| Span::new(span.start - self.habits.cache_age, span.end);
        drops.map(|(span, drops)| (widen(span), drops.saturating_mul(frame))).collect()
    }

    /// Whether the port was seen down during `span`.
    pub fn was_down(&self, span: Span) -> bool {
        self.samples.iter().any(|sample| span.contains(sample.at) && sample.get(Field::Up) == Some(0))
    }
}

/// One direction's byte counter over a span that is snapped to its readings.
pub struct Measurement<'a> {
    pub meter: Meter<'a>,
    /// Whether the meter is at the sending end.
    pub sending: bool,
    /// All the counter's readings at hand.
    pub context: Vec<Stretch>,
    /// Those within the span. Never empty.
    pub stretches: Vec<Stretch>,
}

impl<'a> Measurement<'a> {
    /// Reads the traffic leaving `link.ends[from]`: at the sending switch, else the receiving one, else a host's NIC.
    pub fn take(books: &Books, link: &'a Link, from: usize, asked: Span) -> Option<Self> {
        let mut ends = [(&link.ends[from], true), (&link.ends[1 - from], false)];
        ends.sort_by_key(|(end, _)| !matches!(end, End::Switch(_)));
        let candidates = ends.into_iter().filter_map(|(end, sending)| {
            let meter = Meter::at(books, end);
            let context = meter.stretches(if sending { Field::OutOctets } else { Field::InOctets });
            let snapped = snap(books, &context, asked);
            let stretches: Vec<_> = context.iter().filter_map(|stretch| stretch.within(snapped)).collect();
            let overlaps = stretches.iter().any(|stretch| stretch.span().overlap(asked).is_some());
            overlaps.then_some(Self { meter, sending, context, stretches })
        });
        // A later candidate is used only if it saw clearly more of the span.
        let slack = reach(books) * 2;
        candidates.reduce(|best, next| if next.duration() > best.duration() + slack { next } else { best })
    }

    pub fn spans(&self) -> Vec<Span> {
        self.stretches.iter().map(Stretch::span).collect()
    }

    pub fn span(&self) -> Span {
        self.stretches[0].span().hull(self.stretches[self.stretches.len() - 1].span())
    }

    pub fn duration(&self) -> Duration {
        self.stretches.iter().map(|stretch| stretch.span().duration()).sum()
    }

    pub fn bytes(&self) -> u64 {
        total(self.stretches.iter().map(Stretch::rise))
    }

    pub fn frames(&self) -> Option<u64> {
        self.meter.rise(if self.sending { Field::OutPackets } else { Field::InPackets }, &self.spans())
    }

    /// The part of `bytes`, moved during `window`, that falls within the measured span.
    ///
    /// A window on the span's edge is split as the counter says its traffic was, or else by time.
    pub fn share(&self, window: Span, bytes: u64) -> u64 {
        let inside = || self.stretches.iter().filter_map(|stretch| Some((stretch, stretch.span().overlap(window)?)));
        let time: Duration = inside().map(|(_, part)| part.duration()).sum();
        if time.is_zero() || time == window.duration() {
            return if time.is_zero() { 0 } else { bytes };
        }
        let around = self.context.iter().find(|stretch| stretch.span().overlap(window) == Some(window));
        match around.map(|stretch| stretch.estimate(window)) {
            Some(whole) if whole > 0 => {
                scale(bytes, total(inside().map(|(stretch, part)| stretch.estimate(part))).min(whole), whole)
            }
            _ => share_by_time(time, window, bytes),
        }
    }
}

pub fn share_by_time(part: Duration, window: Span, bytes: u64) -> u64 {
    let nanos = |duration: Duration| u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
    scale(bytes, nanos(part), nanos(window.duration()))
}

/// How far a span's end may move to meet a reading.
pub fn reach(books: &Books) -> Duration {
    books.timing.window * 2 + Duration::from_secs(1)
}

/// Widens `asked` to the nearest readings, but never past the windows that agents have had time to report.
fn snap(books: &Books, stretches: &[Stretch], asked: Span) -> Span {
    let latest = books.timing.horizon(books.now) - books.timing.clock_error;
    let times = || stretches.iter().flat_map(Stretch::readings).map(|reading| reading.at);
    let before = times().filter(|&at| at <= asked.start && at >= asked.start - reach(books)).max();
    let after = times().filter(|&at| at >= asked.end && at <= asked.end + reach(books)).min();
    Span::new(before.unwrap_or(asked.start), after.unwrap_or(asked.end).min(latest))
}
