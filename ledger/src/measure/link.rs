//! What the hardware saw in one direction of a link or a bundle.
//!
//! Both ends of a span move back to a counter sample, so adjoining spans share one and their bytes add up exactly.
//! Where a switch was not read for a while and its counter ran on, the bytes are spread evenly over that hole.

use std::borrow::Cow;
use std::time::Duration;

use super::meter::Meter;
use crate::model::counters::{Reading, Stretch};
use crate::model::port_sample::{Field, Habits};
use crate::model::time::{Span, Time, share_by};
use crate::model::traffic::{Rate, scale, total};
use crate::samples::books::{Books, MAX_WINDOW, Timing};
use crate::topology::{End, Link};

/// One link of a bundle, with the counters at its ends.
pub struct Member<'a> {
    pub link: &'a Link,
    pub meters: [Meter<'a>; 2],
}

impl<'a> Member<'a> {
    pub fn of(books: &'a Books, link: &'a Link) -> Self {
        Self { link, meters: link.ends.each_ref().map(|end| Meter::at(books, end)) }
    }
}

/// One member's byte counter.
pub struct Part<'a> {
    pub meter: &'a Meter<'a>,
    /// Whether the meter is at the sending end.
    pub sending: bool,
    /// The meter's, on this link.
    pub habits: Habits,
    stretches: &'a [Stretch],
}

impl<'a> Part<'a> {
    fn of(member: &'a Member<'a>, from: usize, sending: bool) -> Self {
        let meter = &member.meters[if sending { from } else { 1 - from }];
        let stretches = meter.stretches(if sending { Field::OutOctets } else { Field::InOctets });
        Self { meter, sending, habits: meter.habits_on(member.link), stretches }
    }

    /// The reading that stands for the instant `at`, with the number of its stretch.
    fn nearest(&self, at: Time) -> Option<(usize, Reading)> {
        let each = self.stretches.iter().map(|stretch| stretch.nearest(at));
        each.enumerate().min_by_key(|(_, reading)| reading.at.distance(at))
    }

    pub fn frames(&self, span: Span) -> Option<u64> {
        self.meter.rise(if self.sending { Field::OutPackets } else { Field::InPackets }, &[span])
    }
}

/// One direction's byte counter, or the sum of a bundle's.
pub struct Counter<'a> {
    /// Never empty.
    pub parts: Vec<Part<'a>>,
    /// How far from the first member's readings those of the others were taken.
    pub skew: Duration,
    pub stretches: Cow<'a, [Stretch]>,
}

/// The members' counters added up at the first one's readings, and how far off the others' were.
fn add_up(parts: &[Part], window: Duration) -> (Vec<Stretch>, Duration) {
    let mut sums: Vec<(Vec<usize>, Vec<Reading>)> = Vec::new();
    let mut skew = Duration::ZERO;
    for at in parts[0].stretches.iter().flat_map(Stretch::readings).map(|reading| reading.at) {
        let near =
            parts.iter().map(|part| part.nearest(at).filter(|(_, reading)| reading.at.distance(at) <= window * 3 / 4));
        let Some(near) = near.collect::<Option<Vec<_>>>() else { continue };
        skew = near.iter().map(|(_, reading)| reading.at.distance(at)).fold(skew, Duration::max);
        let rise = |(part, (stretch, reading)): (&Part, &(usize, Reading))| {
            reading.raw - part.stretches[*stretch].readings()[0].raw
        };
        let reading = Reading { at, raw: total(parts.iter().zip(&near).map(rise)) };
        let unbroken = near.iter().map(|(stretch, _)| *stretch).collect();
        match sums.last_mut().filter(|(same, _)| *same == unbroken) {
            Some((_, readings)) => readings.push(reading),
            None => sums.push((unbroken, vec![reading])),
        }
    }
    (sums.into_iter().filter_map(|(_, readings)| Stretch::new(readings)).collect(), skew)
}

impl<'a> Counter<'a> {
    fn of(parts: Vec<Part<'a>>, window: Duration) -> Self {
        if let [only] = &parts[..] {
            return Self { stretches: only.stretches.into(), parts, skew: Duration::ZERO };
        }
        let (stretches, skew) = add_up(&parts, window);
        Self { parts, skew, stretches: stretches.into() }
    }

    /// Those of the first member, with the oldest cache of any.
    pub fn habits(&self) -> Habits {
        let cache_age = self.parts.iter().map(|part| part.meter.habits.cache_age).max().unwrap_or_default();
        Habits { cache_age, ..self.parts[0].habits }
    }

    pub fn ceiling(&self) -> Rate {
        Rate(total(self.parts.iter().map(|part| part.meter.ceiling().0)))
    }

    pub fn is_at_senders(&self) -> bool {
        self.parts.iter().all(|part| part.sending)
    }
}

/// A time for which one unbroken stretch of one counter is used.
#[derive(Clone, Copy)]
struct Segment {
    span: Span,
    counter: usize,
    stretch: usize,
}

/// Which counter measures a direction at each time.
pub struct Measuring<'a> {
    /// The first is the best.
    pub counters: Vec<Counter<'a>>,
    /// In order and apart.
    plan: Vec<Segment>,
    pub reach: Duration,
    /// Agents have not had time to report what came after.
    latest: Time,
}

/// The parts of a stretch between its steps of over `longest`.
fn sampled(stretch: &Stretch, longest: Duration) -> Vec<Span> {
    stretch.span().without(stretch.steps().map(|(step, _)| step).filter(|step| step.duration() > longest))
}

impl<'a> Measuring<'a> {
    /// The traffic that leaves the end `from`: at the sending switch, else the receiving one, else a host's NIC.
    pub fn of(members: &'a [Member<'a>], from: usize, timing: Timing, horizon: Time) -> Self {
        let in_order = |member: &'a Member<'a>| {
            let mut parts = [true, false].map(|sending| Part::of(member, from, sending));
            parts.sort_by_key(|part| (part.stretches.is_empty(), !matches!(part.meter.end, End::Switch(_))));
            parts.into()
        };
        let (best, others): (Vec<Part>, Vec<Part>) = members.iter().map(in_order).unzip();
        Self::by([best, others].map(|parts| Counter::of(parts, timing.window)).into(), timing, horizon)
    }

    /// The same at the sending or at the receiving ends alone.
    pub fn at_one_end(members: &'a [Member<'a>], from: usize, sending: bool, timing: Timing, horizon: Time) -> Self {
        let parts = members.iter().map(|member| Part::of(member, from, sending)).collect();
        Self::by(vec![Counter::of(parts, timing.window)], timing, horizon)
    }

    fn by(counters: Vec<Counter<'a>>, timing: Timing, horizon: Time) -> Self {
        let best = &counters[0];
        let slowest = best.parts.iter().map(|part| part.meter.habits.shortest_interval).max().unwrap_or_default();
        let reach = timing.reach(slowest);
        let longest = MAX_WINDOW.max(reach * 2);

        // The second counter stands in where the first was not read, unless it has the same hole.
        let mut plan = Vec::new();
        let unread = Span::ALWAYS.without(best.stretches.iter().flat_map(|stretch| sampled(stretch, longest)));
        for hole in unread.into_iter().filter(|hole| hole.duration() > reach * 2) {
            let ran_on = best.stretches.iter().any(|stretch| stretch.span().holds(hole));
            let inner = Span::new(hole.start + reach, hole.end - reach);
            for (number, stretch) in counters[1..].iter().flat_map(|second| second.stretches.iter()).enumerate() {
                let usable = if ran_on { sampled(stretch, longest) } else { vec![stretch.span()] };
                let spans = usable.into_iter().filter(|span| span.overlap(inner).is_some());
                let spans = spans.filter_map(|span| span.overlap(hole));
                plan.extend(spans.map(|span| Segment { span, counter: 1, stretch: number }));
            }
        }
        let taken: Vec<Span> = plan.iter().map(|segment| segment.span).collect();
        for (number, stretch) in best.stretches.iter().enumerate() {
            let spans = stretch.span().without(taken.iter().copied());
            plan.extend(spans.into_iter().map(|span| Segment { span, counter: 0, stretch: number }));
        }
        plan.sort_by_key(|segment| segment.span);
        Self { latest: horizon - timing.clock_error - best.skew, counters, plan, reach }
    }

    fn stretch(&self, segment: &Segment) -> &Stretch {
        &self.counters[segment.counter].stretches[segment.stretch]
    }

    /// Where a span that starts or ends at `at` is cut: at the last sample before, if that is within reach.
    fn cut(&self, at: Time) -> Time {
        let at = at.min(self.latest);
        let sample = self.plan[..self.plan.partition_point(|segment| segment.span.start <= at)].last().map(|last| {
            let reading = self.stretch(last).last_reading_by(at).filter(|_| at < last.span.end);
            reading.map_or(last.span.end, |reading| reading.max(last.span.start))
        });
        sample.filter(|&sample| at.since(sample) <= self.reach).unwrap_or(at)
    }

    /// Whether a counter was running at any time in `span`.
    pub fn reaches(&self, span: Span) -> bool {
        self.plan.iter().any(|segment| segment.span.overlap(span).is_some())
    }

    /// The unbroken parts of `span`, in order.
    pub fn over(&self, span: Span) -> Vec<Measurement<'_>> {
        self.exactly(Span::new(self.cut(span.start), self.cut(span.end)))
    }

    /// The same without moving its ends.
    pub fn exactly(&self, span: Span) -> Vec<Measurement<'_>> {
        let part = |segment: &Segment| {
            let span = segment.span.overlap(span)?;
            let counter = &self.counters[segment.counter];
            Some(Measurement { counter, choice: segment.counter, stretch: self.stretch(segment), span })
        };
        self.plan.iter().filter_map(part).collect()
    }
}

/// A time in which one counter ran without a break.
#[derive(Clone, Copy)]
pub struct Measurement<'a> {
    pub counter: &'a Counter<'a>,
    /// Its place among the counters.
    pub choice: usize,
    /// All of the counter's readings at hand, of which `span` is a part.
    pub stretch: &'a Stretch,
    pub span: Span,
}

impl Measurement<'_> {
    pub fn bytes(&self) -> u64 {
        self.stretch.estimate(self.span)
    }

    /// A bundle's are between the same readings of each member as its bytes.
    pub fn frames(&self) -> Option<u64> {
        if let [only] = &self.counter.parts[..] {
            return only.frames(self.span);
        }
        let of_member = |part: &Part| {
            let [first, last] = self.readings_of(part);
            part.frames(Span::new(first.at, last.at))
        };
        self.counter.parts.iter().map(of_member).collect::<Option<Vec<_>>>().map(total)
    }

    /// What one member's counter showed at the start and at the end.
    pub fn readings_of(&self, part: &Part) -> [Reading; 2] {
        [self.span.start, self.span.end].map(|at| {
            let sampled = part.nearest(at).filter(|_| self.stretch.nearest(at).at == at).map(|(_, reading)| reading);
            let around =
                || part.stretches.iter().min_by_key(|own| at.clamp(own.span().start, own.span().end).distance(at));
            sampled.unwrap_or_else(|| Reading { at, raw: around().map_or(0, |own| own.value(at)) })
        })
    }

    /// The part of `bytes`, moved during `window`, that falls within the span.
    ///
    /// A window on the span's edge is split as the counter says its traffic was, or else by time.
    pub fn share(&self, window: Span, bytes: u64) -> u64 {
        if self.span.holds(window) {
            return bytes;
        } else if self.span.overlap(window).is_none() {
            return 0;
        }
        let whole = Some(self.stretch.estimate(window)).filter(|&whole| whole > 0 && self.stretch.span().holds(window));
        let by = |at: Time| match whole {
            Some(whole) => scale(bytes, self.stretch.estimate(Span::new(window.start, at)).min(whole), whole),
            None => share_by(at, window, bytes),
        };
        by(self.span.end) - by(self.span.start)
    }

    /// The holes in the samples that reach into the span, each whole.
    pub fn holes(&self, reach: Duration) -> impl Iterator<Item = Span> {
        let steps = self.stretch.readings().len() - 1;
        let is_hole = move |&number: &usize| {
            let length = self.stretch.step(number).duration();
            // A switch that always samples more slowly than it was asked to has no holes.
            let mut beside = [number.wrapping_sub(1), number + 1].into_iter().filter(|&other| other < steps);
            let is_unusual =
                length > MAX_WINDOW * 5 / 4 || beside.all(|other| self.stretch.step(other).duration() * 2 < length);
            length > reach && is_unusual
        };
        self.stretch.steps_in(self.span).filter(is_hole).map(|number| self.stretch.step(number))
    }
}

/// The part of `bytes`, moved during `window`, that falls within any of `parts`.
pub fn share(parts: &[Measurement], window: Span, bytes: u64) -> u64 {
    total(parts.iter().map(|part| part.share(window, bytes))).min(bytes)
}
