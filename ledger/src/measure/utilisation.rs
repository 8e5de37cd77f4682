//! What the counters alone say of one direction: its bytes, and when it was full, lossy or down.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link::{Measurement, Member};
use crate::answer::Condition;
use crate::model::counters::{Reading, Stretch};
use crate::model::intervals::Intervals;
use crate::model::port_sample::{Field, SHUT_DOWN};
use crate::model::time::Span;
use crate::model::traffic::{Rate, add, known_sum, scale, total};

/// A link is full above this share of its capacity.
pub const FULL: f64 = 0.9;
/// A link that drops this share of its frames is lossy.
pub const LOSSY: f64 = 0.001;
/// A span is full or lossy if the link was for this long, or for half of it.
const LASTING: Duration = Duration::from_secs(30);

/// A part of a stored record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// When a counter ran, and for how long.
    pub measured: Intervals,
    pub time: Duration,
    pub bytes: u64,
    pub frames: Option<u64>,
    /// At the sending ports.
    pub dropped: Option<u64>,
    /// The latest.
    pub capacity: Option<u64>,
    /// The seconds with a known capacity, and as many at full load as would have carried the same.
    pub rated_seconds: f64,
    pub busy_seconds: f64,
    pub peak: f64,
    /// These may begin before `measured`, and holes may end after it.
    pub full: Intervals,
    pub lossy: Intervals,
    pub down: Intervals,
    pub holes: Intervals,
    /// The part of `down` in which a port was administratively down.
    #[serde(default)]
    pub shut_down: Intervals,
}

/// The time of at least `shortest` that ends with this step; or, where the stretch has just begun, that begins with it.
fn block(stretch: &Stretch, step: usize, shortest: Duration) -> Span {
    let end = stretch.step(step).end;
    match stretch.last_reading_by((end - shortest).min(stretch.step(step).start)) {
        Some(start) => Span::new(start, end),
        None => {
            let start = stretch.span().start;
            Span::new(start, stretch.step(stretch.steps_in(Span::new(start, start + shortest)).end.max(1) - 1).end)
        }
    }
}

/// The time over which the load at this step is known. A cached counter moves in jumps, so that takes four of its ages;
/// but one that rose at every reading was never older than one step.
fn known_over(part: &Measurement, step: usize, window: Duration) -> Span {
    let of_age = |age: Duration| block(part.stretch, step, ((age + part.counter.skew) * 4).max(window / 2));
    let cache_age = part.counter.habits().cache_age;
    // In a bundle's sum, one member's rise would hide another's standstill.
    if cache_age > window && part.counter.parts.len() == 1 {
        let (short, readings) = (of_age(window), part.stretch.readings());
        let steps = part.stretch.steps_in(short);
        let is_fresh = |pair: &[Reading]| pair[1].raw > pair[0].raw && pair[1].at <= pair[0].at + window * 5 / 4;
        if steps.start > 0 && readings[steps.start - 1..=steps.end].windows(2).all(is_fresh) {
            return short;
        }
    }
    of_age(cache_age)
}

fn dropped_share(dropped: u64, sent: u64) -> f64 {
    dropped as f64 / (dropped as f64 + sent as f64).max(1.0)
}

/// One direction of some links, and the span that is asked about.
pub struct Direction<'a> {
    pub members: &'a [Member<'a>],
    pub from: usize,
    pub span: Span,
    pub window: Duration,
    pub reach: Duration,
}

/// What a bundle's members could carry on average during `span`, for as much of it as each was up. If none was, all count.
fn capacity_in(members: &[&Usage], span: Span) -> Option<f64> {
    let when_up =
        |own: &&Usage| Some(own.capacity? as f64 * (1.0 - own.down.within(span).div_duration_f64(span.duration())));
    members.iter().map(when_up).sum::<Option<f64>>().filter(|&sum| sum > 0.0)
}

impl Usage {
    /// `members` are those of a bundle. A single link has a capacity of its own.
    pub fn of(direction: &Direction, parts: &[Measurement], members: &[&Self]) -> Self {
        let mut usage =
            Self { capacity: capacity(members.iter().copied()).filter(|_| !members.is_empty()), ..Self::default() };
        if let [only] = direction.members {
            let speed = parts.last().and_then(|part| part.counter.parts[0].meter.speed);
            usage.capacity = only.link.capacity.or(speed).map(|rate| rate.0);
            for meter in &only.meters {
                let times = |wanted| meter.times_in_state(direction.span, direction.window, wanted);
                usage.down.extend(times(|state| state != 1));
                usage.shut_down.extend(times(|state| state == SHUT_DOWN));
            }
        }
        for part in parts {
            usage.measured.add(part.span);
            usage.time += part.span.duration();
            add(&mut usage.bytes, part.bytes());
            usage.frames = known_sum(usage.frames, part.frames());
            usage.holes.extend(part.holes(direction.reach));
            usage.add_drops(direction, part);
            usage.add_load(direction, part, members);
        }
        usage
    }

    fn add_drops(&mut self, direction: &Direction, part: &Measurement) {
        let dropped_in = |span: Span| {
            let senders = direction.members.iter().map(|member| &member.meters[direction.from]);
            senders.map(|meter| meter.rise(Field::OutDiscards, &[span])).collect::<Option<Vec<u64>>>().map(total)
        };
        let dropped = dropped_in(part.span);
        self.dropped = known_sum(self.dropped, dropped);
        for step in part.stretch.steps_in(part.span).filter(|_| dropped > Some(0)) {
            let span = part.stretch.step(step);
            let both = dropped_in(span).zip(Measurement { span, ..*part }.frames());
            if both.is_some_and(|(dropped, sent)| dropped_share(dropped, sent) >= LOSSY) {
                self.lossy.extend(span.overlap(part.span));
            }
        }
    }

    fn add_load(&mut self, direction: &Direction, part: &Measurement, members: &[&Self]) {
        let Some(capacity) = self.capacity.filter(|&capacity| capacity > 0) else { return };
        let habits = part.counter.habits();
        let load = |span: Span| {
            let frames = Measurement { span, ..*part }.frames().filter(|_| habits.wire_overhead > 0);
            let overhead = scale(frames.unwrap_or(0), habits.wire_overhead.into(), 1);
            let rate = Rate::of(part.stretch.estimate(span).saturating_add(overhead), span.duration());
            rate.0 as f64 / capacity_in(members, span).unwrap_or(capacity as f64)
        };
        self.rated_seconds += part.span.seconds();
        self.busy_seconds += load(part.span) * part.span.seconds();
        for step in part.stretch.steps_in(part.span) {
            let block = known_over(part, step, direction.window);
            let load = load(block);
            self.peak = self.peak.max(load);
            if load >= FULL {
                self.full.add(Span::new(block.start, block.end.min(part.span.end)));
            }
        }
    }

    /// `later` is of the time after.
    pub fn merge(&mut self, later: &Self) {
        self.measured.merge(&later.measured);
        self.time += later.time;
        add(&mut self.bytes, later.bytes);
        self.frames = known_sum(self.frames, later.frames);
        self.dropped = known_sum(self.dropped, later.dropped);
        self.capacity = later.capacity.or(self.capacity);
        self.rated_seconds += later.rated_seconds;
        self.busy_seconds += later.busy_seconds;
        self.peak = self.peak.max(later.peak);
        self.full.merge(&later.full);
        self.lossy.merge(&later.lossy);
        self.down.merge(&later.down);
        self.holes.merge(&later.holes);
        self.shut_down.merge(&later.shut_down);
    }

    pub fn span(&self) -> Option<Span> {
        self.measured.hull()
    }

    pub fn utilisation(&self) -> Option<f64> {
        (self.rated_seconds > 0.0).then(|| self.busy_seconds / self.rated_seconds)
    }

    /// Within the time that was measured.
    pub fn full_spans(&self) -> Vec<Span> {
        self.span().map(|span| self.full.clipped(span)).unwrap_or_default()
    }

    pub fn time_full(&self) -> Duration {
        self.full.within(self.span().unwrap_or_default())
    }

    pub fn is_lasting(&self, time: Duration) -> bool {
        !time.is_zero() && time >= LASTING.min(self.time / 2)
    }

    /// Its mean says so, but the span is too short for a cached counter to show it.
    fn may_be_full(&self) -> bool {
        self.peak < FULL && self.utilisation() >= Some(FULL)
    }

    /// One rule for a span of any length. `lost` is the share that was lost in transit, over all of it or for a time.
    pub fn condition(&self, lost: f64) -> Condition {
        let dropped = self.dropped.zip(self.frames).map_or(0.0, |(dropped, sent)| dropped_share(dropped, sent));
        let is_in_a_hole = self.span().is_some_and(|span| self.holes.spans().iter().any(|hole| hole.holds(span)));
        if !self.down.is_empty() {
            Condition::Down
        } else if self.is_lasting(self.time_full()) {
            Condition::Full
        } else if dropped + lost >= LOSSY || self.is_lasting(self.lossy.length()) {
            Condition::Lossy
        } else if self.measured.is_empty() || is_in_a_hole || self.may_be_full() {
            Condition::Unknown
        } else {
            Condition::Ok
        }
    }
}

/// What the members of a bundle that are up can carry.
pub fn capacity<'a>(members: impl Iterator<Item = &'a Usage> + Clone) -> Option<u64> {
    let any_is_up = members.clone().any(|member| member.down.is_empty());
    let counted = members.filter(|member| member.down.is_empty() || !any_is_up);
    counted.map(|member| member.capacity).collect::<Option<Vec<u64>>>().map(total)
}

/// One full member harms the flows that are hashed to it, however empty the others are. `was_down` is whether all were at once.
pub fn of_bundle(whole: Condition, members: &[Condition], was_down: bool) -> Condition {
    let any = |wanted| whole == wanted || members.contains(&wanted);
    if was_down {
        Condition::Down
    } else if any(Condition::Full) {
        Condition::Full
    } else if any(Condition::Down) {
        Condition::Degraded
    } else if any(Condition::Lossy) {
        Condition::Lossy
    } else {
        whole
    }
}
