//! Makes a direction's flow record: each point's samples beside its counter, minute by minute.

use std::time::Duration;

use super::check::{Comparison, IN_A_MINUTE, Slack};
use super::points::{Point, Sampling, Talker, View, Window};
use super::record::{FlowRecord, PointRecord};
use crate::measure::link::{Measurement, Measuring, Member};
use crate::model::counters::Stretch;
use crate::model::intervals::Intervals;
use crate::model::port_sample::Field;
use crate::model::ranking::{Estimate, Ranking};
use crate::model::time::{MINUTE, Span, Time};
use crate::samples::books::Timing;

/// A port that should have given this many samples and gave none was not sampled then.
const DUE_SAMPLES: f64 = 12.0;
/// For a port that does not count its frames.
const USUAL_FRAME: f64 = 1500.0;

/// One point with its port's counter.
struct Metered<'a> {
    point: &'a Point,
    measuring: Measuring<'a>,
    timing: Timing,
    /// When the port carried traffic and no sample came, as when its switch had stopped exporting.
    silent: Intervals,
}

impl Metered<'_> {
    fn windows(&self, span: Span) -> impl Iterator<Item = &Window> {
        let all = &self.point.windows;
        let near = &all[all.partition_point(|window| window.span.start < span.start - MINUTE)..];
        near.iter().take_while(move |window| window.span.start < span.end).filter(move |one| one.span.end > span.start)
    }

    /// How old the counter can be at `at`. One that rose at every reading was never older than a window.
    fn cache_age(&self, at: Time) -> Duration {
        let counter = &self.measuring.counters[0];
        let window = self.timing.window;
        let age = counter.habits().cache_age;
        let before = Span::new(at - age, at);
        let is_fresh = |stretch: &Stretch| {
            let rose = |step: usize| {
                stretch.estimate(stretch.step(step)) > 0 && stretch.step(step).duration() <= window * 3 / 2
            };
            stretch.span().holds(before) && stretch.steps_in(before).all(rose)
        };
        let each_is_fresh = counter.parts.len() == 1 && counter.stretches.iter().any(is_fresh);
        counter.skew + if each_is_fresh { age.min(window) } else { age }
    }

    fn silences(&self) -> Intervals {
        let Some(all) = self.measuring.counters[0].stretches.iter().map(Stretch::span).reduce(Span::hull) else {
            return Intervals::default();
        };
        let was_busy = |run: &Span| {
            let error = self.timing.clock_error;
            let inside = Span::new(run.start + self.cache_age(run.start + self.timing.window) + error, run.end - error);
            // A step of the counter that reaches out of the run may have risen outside it.
            let steps = self.measuring.counters[0]
                .stretches
                .iter()
                .flat_map(|own| own.steps_in(inside).map(|step| own.step(step)));
            !inside.is_empty()
                && self.compare(steps.filter(|step| inside.holds(*step)).reduce(Span::hull)).expects(DUE_SAMPLES)
        };
        let sampled = self.point.windows.iter().filter(|window| window.all.samples > 0.0);
        all.without(sampled.map(|window| window.span)).into_iter().filter(was_busy).collect()
    }

    /// What the counter may hold from before `at` and from after it, in place of each other.
    fn around(&self, at: Time) -> Slack {
        let Timing { window, clock_error, .. } = self.timing;
        let cache_age = self.cache_age(at);
        let bytes_in = |span: Span| {
            let part = |one: &Window| one.span.overlap(span).map_or(0.0, |part| part.seconds() / one.span.seconds());
            self.windows(span).map(|one| one.all.bytes * part(one)).sum::<f64>()
        };
        // Within a window the bytes are taken to be even, which they are not where the rate changes.
        let [before, after] = [at - window, at].map(|start| bytes_in(Span::new(start, start + window)));
        let uneven = (before - after).abs() / 2.0;
        let [before, after] =
            [Span::new(at - cache_age - clock_error, at), Span::new(at, at + clock_error)].map(bytes_in);
        [before + uneven, after + uneven]
    }

    fn compare_part(&self, part: &Measurement) -> Comparison {
        let mut sampled = Estimate::default();
        self.windows(part.span).for_each(|window| sampled += window.all.times(share(part, window.span)));
        let counted = part.bytes() as f64;
        let frames = part.frames().filter(|&frames| frames > 0).map_or(counted / USUAL_FRAME, |frames| frames as f64);
        let frame = counted / frames.max(1.0);
        let grain = sampled.grain().max(f64::from(self.point.exporting.step.saturating_sub(1)) * frame);
        let grain = if sampled.samples >= DUE_SAMPLES { sampled.grain() } else { grain };
        let doubt = part.counter.habits().framing_doubt;
        let is_before_the_queue = self.point.spot.sending && self.point.spot.view != View::Here;
        let meters = part.counter.parts.iter().map(|member| member.meter).filter(|_| is_before_the_queue);
        let dropped: u64 = meters.filter_map(|meter| meter.rise(Field::OutDiscards, &[part.span])).sum();
        let [start, end] = [part.span.start, part.span.end].map(|at| self.around(at));
        Comparison {
            span: part.span,
            seconds: part.span.seconds(),
            counted,
            sampled,
            variance: grain * counted,
            edges: [start, [end[1], end[0]]],
            slack: [frames * f64::from(doubt.more), frames * f64::from(doubt.fewer)],
            dropped: dropped as f64 * frame,
        }
    }

    fn compare(&self, spans: impl IntoIterator<Item = Span>) -> Comparison {
        let mut whole = Comparison::default();
        spans
            .into_iter()
            .flat_map(|span| self.measuring.exactly(span))
            .for_each(|part| whole.merge(&self.compare_part(&part)));
        whole
    }

    fn add_talkers(&self, spans: impl IntoIterator<Item = Span>, ranking: &mut Ranking<Talker>) {
        for part in spans.into_iter().flat_map(|span| self.measuring.exactly(span)) {
            self.windows(part.span).for_each(|window| ranking.merge(&window.talkers, share(&part, window.span)));
        }
    }

    /// `span` is about a minute, or less.
    fn add(&self, span: Span, full: &Intervals, record: &mut PointRecord) {
        let heard = Intervals::from_iter([span]).without(&self.silent);
        let checked = self.compare(self.point.complete.and(&heard).clipped(span));
        let covered = self.compare(heard.clipped(span));
        let is_silent = covered.expects(DUE_SAMPLES) || checked.seconds == 0.0;
        if covered.sampled.samples == 0.0 && covered.counted > 0.0 && is_silent {
            return;
        } else if !checked.agrees(IN_A_MINUTE) {
            return record.differing.merge(&checked);
        }
        record.agreeing.merge(&checked);
        record.covered.merge(&covered);
        self.add_talkers(heard.clipped(span), &mut record.talkers);
        self.add_talkers(full.clipped(span), &mut record.while_full);
    }
}

fn share(part: &Measurement, window: Span) -> f64 {
    const PROBE: u64 = 1 << 40;
    part.share(window, PROBE) as f64 / PROBE as f64
}

/// Makes the flow records of one direction.
pub struct Recorder<'a> {
    sampling: &'a Sampling,
    members: &'a [Member<'a>],
    from: usize,
    points: Vec<Metered<'a>>,
}

impl<'a> Recorder<'a> {
    pub fn of(sampling: &'a Sampling, members: &'a [Member<'a>], from: usize, timing: Timing, horizon: Time) -> Self {
        let metered = |point: &'a Point| {
            let own = members.get(point.members.clone())?;
            let measuring = Measuring::at_one_end(own, from, point.spot.sending, timing, horizon);
            let metered = Metered { point, measuring, timing, silent: Intervals::default() };
            Some(Metered { silent: metered.silences(), ..metered })
        };
        Self { sampling, members, from, points: sampling.points.iter().filter_map(metered).collect() }
    }

    /// `measuring` cuts `span` where the link's books are cut. `full` says when each member of a bundle was.
    pub fn record(&self, measuring: &Measuring, span: Span, full: &[&Intervals]) -> FlowRecord {
        let mut record = FlowRecord::default();
        if self.points.is_empty() && self.sampling.discards.is_empty() {
            return record;
        }
        let minutes = span.steps(MINUTE).filter_map(|minute| minute.overlap(span));
        let parts: Vec<Span> = minutes.flat_map(|minute| measuring.over(minute)).map(|part| part.span).collect();
        for metered in &self.points {
            let Point { spot, members, rate, exporting, .. } = metered.point;
            let port = |member: &Member| member.link.ends[self.from].to_string();
            let mut own = PointRecord {
                members: self.members[members.clone()].iter().map(port).collect(),
                rate: *rate,
                exporting: exporting.clone(),
                ..PointRecord::default()
            };
            let never = Intervals::default();
            let full = full.get(members.start).filter(|_| members.len() == 1).map_or(&never, |full| *full);
            parts.iter().for_each(|&part| metered.add(part, full, &mut own));
            own.talkers =
                own.talkers.changed(|talker, estimate| talker.unclaimed().map(|_| (talker.clone(), estimate)));
            if own.covered.seconds + own.differing.seconds > 0.0 {
                record.points.insert(spot.clone(), own);
            }
        }
        for one in &self.sampling.discards {
            let middle = one.window.start + one.window.duration() / 2;
            if parts.iter().any(|part| (part.start..part.end).contains(&middle)) {
                record.discards.entry((one.port.clone(), one.reason.clone())).or_default().merge(&one.victims, 1.0);
            }
        }
        record.name_from(&self.sampling.names);
        record
    }
}
