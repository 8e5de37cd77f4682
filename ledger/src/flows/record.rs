//! What a record keeps of one direction's flow samples, and how it is made from them.
//!
//! These are stored as MessagePack arrays: add a field only at the end of its struct, and with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::check::{Comparison, IN_A_MINUTE, Slack};
use super::points::{Point, Sampling, Spot, Talker, View, Window};
use crate::measure::link::{Measurement, Measuring, Member};
use crate::model::flow_sample::{Conversation, Exporting};
use crate::model::intervals::Intervals;
use crate::model::port_sample::Field;
use crate::model::ranking::{Estimate, Ranking};
use crate::model::time::{MINUTE, Span, Time};
use crate::samples::books::Timing;

/// A port that should have given this many samples in a minute and gave none is not sampled.
const DUE_SAMPLES: f64 = 12.0;
/// For a port that does not count its frames.
const USUAL_FRAME: f64 = 1500.0;
const REASONS: usize = 16;
const VICTIMS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PointRecord {
    /// The ports of the link's members that it shows, at the sending end.
    pub members: BTreeSet<String>,
    pub rate: Option<u32>,
    pub exporting: Exporting,
    /// Of the time whose records are all in: the minutes that agreed with the counter, and those that did not.
    pub agreeing: Comparison,
    pub differing: Comparison,
    /// Of the time that `talkers` is of, which leaves out the minutes that differed or were not sampled.
    pub covered: Comparison,
    pub talkers: Ranking<Talker>,
    /// With the owners too, while its member of a bundle was full.
    pub while_full: Ranking<Talker>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowRecord {
    pub points: BTreeMap<Spot, PointRecord>,
    /// By the port and the reason.
    pub discards: BTreeMap<(String, String), Ranking<Conversation>>,
    pub names: BTreeMap<IpAddr, String>,
}

impl FlowRecord {
    /// `later` is of the time after.
    pub fn merge(&mut self, later: Self) {
        for (spot, later) in later.points {
            let own = self.points.entry(spot).or_default();
            own.members.extend(later.members);
            if later.agreeing.sampled.samples + later.differing.sampled.samples + later.covered.sampled.samples > 0.0 {
                own.rate = later.rate;
            }
            own.exporting = Exporting { lost: own.exporting.lost.max(later.exporting.lost), ..later.exporting };
            own.agreeing.merge(&later.agreeing);
            own.differing.merge(&later.differing);
            own.covered.merge(&later.covered);
            own.talkers.merge(&later.talkers, 1.0);
            own.while_full.merge(&later.while_full, 1.0);
        }
        later
            .discards
            .into_iter()
            .for_each(|(key, victims)| self.discards.entry(key).or_default().merge(&victims, 1.0));
        self.names.extend(later.names);
    }

    fn conversations(&self) -> impl Iterator<Item = &Conversation> {
        let talkers = self.points.values().flat_map(|point| point.talkers.keys().chain(point.while_full.keys()));
        talkers.filter_map(Talker::unclaimed).chain(self.discards.values().flat_map(Ranking::keys))
    }

    fn name_from(&mut self, names: &BTreeMap<IpAddr, String>) {
        let addresses = self.conversations().flat_map(|one| [one.source, one.destination]);
        self.names = addresses.filter_map(|address| Some((address, names.get(&address)?.clone()))).collect();
    }

    /// Bounds its size, with the `most` largest talkers of each point.
    pub fn fold(&mut self, most: usize) {
        for point in self.points.values_mut() {
            point.talkers.fold(most);
            point.while_full.fold(most);
        }
        let mut discards: Vec<_> = std::mem::take(&mut self.discards).into_iter().collect();
        discards.sort_by(|a, b| b.1.total().samples.total_cmp(&a.1.total().samples));
        self.discards = discards.into_iter().take(REASONS).collect();
        self.discards.values_mut().for_each(|victims| victims.fold(VICTIMS));
        let names = std::mem::take(&mut self.names);
        self.name_from(&names);
    }
}

/// One point with its port's counter.
struct Metered<'a> {
    point: &'a Point,
    measuring: Measuring<'a>,
    timing: Timing,
}

impl Metered<'_> {
    fn windows(&self, span: Span) -> impl Iterator<Item = &Window> {
        let all = &self.point.windows;
        let near = &all[all.partition_point(|window| window.span.start < span.start - MINUTE)..];
        near.iter().take_while(move |window| window.span.start < span.end).filter(move |one| one.span.end > span.start)
    }

    /// What the counter may hold from before `at` and from after it, in place of each other.
    fn around(&self, at: Time) -> Slack {
        let Timing { window, clock_error, .. } = self.timing;
        let cache_age = self.measuring.counters[0].habits().cache_age + self.measuring.counters[0].skew;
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
        let checked = self.compare(self.point.complete.clipped(span));
        let covered = self.compare([span]);
        let is_silent = covered.counted * covered.counted >= DUE_SAMPLES * covered.variance || checked.seconds == 0.0;
        if covered.sampled.samples == 0.0 && covered.counted > 0.0 && is_silent {
            return;
        } else if !checked.agrees(IN_A_MINUTE) {
            return record.differing.merge(&checked);
        }
        record.agreeing.merge(&checked);
        record.covered.merge(&covered);
        self.add_talkers([span], &mut record.talkers);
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
            Some(Metered { point, measuring, timing })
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
