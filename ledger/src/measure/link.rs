//! What the hardware saw in one direction of a link or a bundle.

use std::borrow::Cow;
use std::time::Duration;

use crate::model::counters::{self, Limit, Reading, Stretch};
use crate::model::port_sample::{Field, Habits, PortSample, latest};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Framing, Rate, scale, total};
use crate::samples::books::{Books, MAX_WINDOW};
use crate::topology::{End, Link};

/// The largest frame that a port may have dropped, when it does not give its MTU.
pub const JUMBO_FRAME: u64 = 9216;

/// The counters at one end of a link.
pub struct Meter<'a> {
    pub end: End,
    pub habits: Habits,
    pub speed: Option<Rate>,
    samples: Cow<'a, [PortSample]>,
}

impl<'a> Meter<'a> {
    pub fn at(books: &'a Books, end: &End) -> Self {
        let habits = match end {
            End::Switch(port) => books.topology.switches.get(&port.device).map_or(Habits::LINUX, |s| s.habits),
            // Many drivers copy their counters from the hardware every second or two.
            _ => Habits { cache_age: Duration::from_secs(2), ..Habits::LINUX },
        };
        let samples = books.samples(end);
        // The fastest, so that a port that was slowed down does not make its earlier traffic look impossible.
        let speed = samples.iter().filter_map(|sample| sample.get(Field::Speed)).max().filter(|&speed| speed > 0);
        Self { end: end.clone(), habits, speed: speed.map(Rate), samples }
    }

    pub fn ceiling(&self) -> Rate {
        self.habits.ceiling(self.speed)
    }

    /// How this end counts the frames of `link`.
    pub fn framing(&self, link: &Link) -> Framing {
        let per_frame = match self.end {
            End::Switch(_) => link.framing.unwrap_or(self.habits.framing.per_frame) + link.encapsulation,
            _ => self.habits.framing.per_frame,
        };
        Framing { per_frame, ..self.habits.framing }
    }

    pub fn stretches(&self, field: Field) -> Vec<Stretch> {
        let limit = Limit { rate: self.ceiling(), cache_age: self.habits.cache_age };
        counters::of_field(&self.samples, field, limit)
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
        let stretches: Vec<Stretch> = fields.iter().filter(moved).flat_map(|&field| self.stretches(field)).collect();
        let steps = stretches.iter().flat_map(Stretch::steps).filter(|(_, rise)| *rise > 0);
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

    /// Whether the port was seen down during `span`.
    pub fn was_down(&self, span: Span) -> bool {
        self.samples.iter().any(|sample| span.contains(sample.at) && sample.get(Field::Up) == Some(0))
    }
}

/// One member's byte counter.
pub struct Part<'a> {
    pub meter: Meter<'a>,
    /// Whether the meter is at the sending end.
    pub sending: bool,
    pub framing: Framing,
    context: Vec<Stretch>,
}

impl Part<'_> {
    /// The reading that stands for the instant `at`, with the number of its stretch.
    pub fn nearest(&self, at: Time) -> Option<(usize, Reading)> {
        self.context
            .iter()
            .map(|stretch| stretch.nearest(at))
            .enumerate()
            .min_by_key(|(_, reading)| reading.at.distance(at))
    }

    pub fn frames(&self, spans: &[Span]) -> Option<u64> {
        self.meter.rise(if self.sending { Field::OutPackets } else { Field::InPackets }, spans)
    }
}

/// One direction's byte counter, or the sum of a bundle's, over a span that is snapped to its readings.
pub struct Measurement<'a> {
    /// Never empty.
    pub parts: Vec<Part<'a>>,
    /// How far from the first member's readings those of the others were taken.
    pub skew: Duration,
    /// All the counter's readings at hand.
    pub context: Vec<Stretch>,
    /// Those within the span. Never empty.
    pub stretches: Vec<Stretch>,
}

/// The members' counters added up at the first one's readings, and how far off the others' were.
fn add_up(parts: &[Part], window: Duration) -> (Vec<Stretch>, Duration) {
    let (mut sums, mut skew) = (Vec::<(Vec<usize>, Vec<Reading>)>::new(), Duration::ZERO);
    for at in parts[0].context.iter().flat_map(Stretch::readings).map(|reading| reading.at) {
        let near =
            parts.iter().map(|part| part.nearest(at).filter(|(_, reading)| reading.at.distance(at) <= window * 3 / 4));
        let Some(near) = near.collect::<Option<Vec<_>>>() else { continue };
        skew = near.iter().map(|(_, reading)| reading.at.distance(at)).fold(skew, Duration::max);
        let own = parts
            .iter()
            .zip(&near)
            .map(|(part, (stretch, reading))| reading.raw - part.context[*stretch].readings()[0].raw);
        let (reading, unbroken) = (Reading { at, raw: total(own) }, near.iter().map(|(stretch, _)| *stretch).collect());
        match sums.last_mut().filter(|(same, _)| *same == unbroken) {
            Some((_, readings)) => readings.push(reading),
            None => sums.push((unbroken, vec![reading])),
        }
    }
    (sums.into_iter().filter_map(|(_, readings)| Stretch::new(readings)).collect(), skew)
}

impl<'a> Measurement<'a> {
    fn of(books: &Books, parts: Vec<Part<'a>>, asked: Span) -> Option<Self> {
        let (context, skew) = if let [only] = &parts[..] {
            (only.context.clone(), Duration::ZERO)
        } else {
            add_up(&parts, books.timing.window)
        };
        let snapped = snap(books, &context, asked, skew);
        let stretches: Vec<_> = context.iter().filter_map(|stretch| stretch.within(snapped)).collect();
        let overlaps = stretches.iter().any(|stretch| stretch.span().overlap(asked).is_some());
        overlaps.then_some(Self { parts, skew, context, stretches })
    }

    fn part(books: &'a Books, link: &Link, end: usize, sending: bool) -> Part<'a> {
        let meter = Meter::at(books, &link.ends[end]);
        let context = meter.stretches(if sending { Field::OutOctets } else { Field::InOctets });
        Part { framing: meter.framing(link), meter, sending, context }
    }

    /// Reads the traffic leaving each link's end `from`: at the sending switch, else the receiving one, else a host's NIC.
    pub fn take(books: &'a Books, links: &[Link], from: usize, asked: Span) -> Option<Self> {
        let best = |link: &Link| {
            let mut ends = [(from, true), (1 - from, false)];
            ends.sort_by_key(|&(end, _)| !matches!(link.ends[end], End::Switch(_)));
            let mut candidates = ends
                .into_iter()
                .filter_map(|(end, sending)| Self::of(books, vec![Self::part(books, link, end, sending)], asked));
            // The second is used only if it saw clearly more of the span.
            let (first, slack) = (candidates.next()?, reach(books) * 2);
            let second = (first.duration() + slack < asked.duration()).then(|| candidates.next()).flatten();
            Some(second.filter(|second| second.duration() > first.duration() + slack).unwrap_or(first))
        };
        match links {
            [only] => best(only),
            _ => Self::of(books, links.iter().map(|link| best(link)?.parts.pop()).collect::<Option<_>>()?, asked),
        }
    }

    /// The same at the receiving ends alone.
    pub fn received(books: &'a Books, links: &[Link], from: usize, asked: Span) -> Option<Self> {
        Self::of(books, links.iter().map(|link| Self::part(books, link, 1 - from, false)).collect(), asked)
    }

    /// Those of the first member, with the oldest cache of any.
    pub fn habits(&self) -> Habits {
        let cache_age = self.parts.iter().map(|part| part.meter.habits.cache_age).max().unwrap_or_default();
        Habits { cache_age, framing: self.parts[0].framing, ..self.parts[0].meter.habits }
    }

    pub fn ceiling(&self) -> Rate {
        Rate(total(self.parts.iter().map(|part| part.meter.ceiling().0)))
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

    /// A member's first and last reading for each stretch. Their rises add up to [`Self::bytes`].
    pub fn readings_of(&self, part: &Part) -> Vec<[Reading; 2]> {
        self.spans()
            .into_iter()
            .filter_map(|span| Some([part.nearest(span.start)?.1, part.nearest(span.end)?.1]))
            .collect()
    }

    pub fn frames(&self) -> Option<u64> {
        self.parts.iter().map(|part| part.frames(&self.spans())).collect::<Option<Vec<_>>>().map(total)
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

/// The part of `bytes`, moved evenly during `window`, that falls within `span`.
pub fn share_within(span: Span, window: Span, bytes: u64) -> u64 {
    window.overlap(span).map_or(0, |both| share_by_time(both.duration(), window, bytes))
}

/// How far a span's end may move to meet a reading.
pub fn reach(books: &Books) -> Duration {
    books.timing.window * 2 + Duration::from_secs(1)
}

/// Widens `asked` to the nearest readings, but never past the windows that agents have had time to report.
fn snap(books: &Books, stretches: &[Stretch], asked: Span, skew: Duration) -> Span {
    let latest = books.timing.horizon(books.now) - books.timing.clock_error - skew;
    let times = || stretches.iter().flat_map(Stretch::readings).map(|reading| reading.at);
    let before = |edge: Time| times().filter(|&at| at <= edge && at >= edge - reach(books)).max();
    let after = times().filter(|&at| at >= asked.end && at <= asked.end + reach(books)).min();
    let end = if books.tiled { before(asked.end) } else { after };
    Span::new(before(asked.start).unwrap_or(asked.start), end.unwrap_or(asked.end).min(latest))
}
