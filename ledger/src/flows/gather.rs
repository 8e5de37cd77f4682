//! Scales one switch's flow records and sums them by port and window, within fixed limits.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::time::Duration;

use foldhash::HashMap;

use super::lateness::Lateness;
use crate::model::flow_sample::{
    Conversation, Exporting, FlowPort, FlowReport, NO_PORT, PortDiscards, PortFlows, Seen,
};
use crate::model::ranking::{Estimate, Ranking};
use crate::model::time::{HOUR, MINUTE, Span, Time};

/// The conversations that one direction of a port keeps of a window: on a link that many hosts share, and on any other.
pub const MANY: usize = 200;
pub const FEW: usize = 10;
const VICTIMS: usize = 5;
/// The most sums that are open at once, each of one port, direction and window; and the most conversations in all of them.
const MAX_SUMS: usize = 65_536;
const MAX_CONVERSATIONS: usize = 100_000;
const MAX_LATEST: usize = 3500;
const MAX_REASONS: usize = 1024;
/// What is older is summed by the minute and stored once a minute, so that a long record costs little.
const RECENT: Duration = Duration::from_mins(2);
/// For a record that gives no count of packets.
const USUAL_FRAME: u64 = 1500;
/// With VLAN tags and a tunnel's headers, at the usual MTUs.
const FULL_FRAMES: [f64; 2] = [1600.0, 9216.0];
/// Records in which to look for a factor that their packet counts have in common.
const TO_COMPARE: u32 = 32;

/// A sampled packet, or a record of several.
#[derive(Clone, Copy, Debug)]
pub struct Sampled {
    /// From its first packet to its last.
    pub span: Span,
    /// The ifIndexes that it came in by and left by.
    pub ports: [Option<u32>; 2],
    pub seen: Seen,
    /// `None` if it is not IP.
    pub conversation: Option<Conversation>,
    /// As they were exported. Bytes are of Ethernet header and payload.
    pub packets: u64,
    pub bytes: u64,
    pub rate: Option<u32>,
}

/// A packet that the switch says it dropped.
#[derive(Clone, Debug)]
pub struct Discarded {
    pub ports: [Option<u32>; 2],
    pub reason: String,
    pub conversation: Option<Conversation>,
    pub bytes: u64,
}

/// What an ifIndex is.
pub struct Interface {
    /// The key of its name.
    pub port: String,
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Place {
    window: Span,
    index: Option<u32>,
    inbound: bool,
}

/// A conversation on its way through the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Path {
    conversation: Option<Conversation>,
    ports: [Option<u32>; 2],
    seen: Seen,
    rate: Option<u32>,
}

impl Hash for Path {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.conversation.inspect(|own| own.hash(hasher));
        let [input, output] = self.ports.map(|index| u64::from(index.unwrap_or(0)));
        hasher.write_u64(input << 32 | output);
    }
}

/// The factor that the latest records' packet counts have in common. A switch that scales its own counts, as Open vSwitch
/// does, says nothing else of how many samples they rest on.
#[derive(Debug, Default)]
struct CommonFactor {
    factors: [u64; 2],
    records: u32,
}

fn step_at(at: Time, step: Duration) -> Span {
    Span::new(at.floor(step), at.floor(step) + step)
}

fn greatest_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_divisor(b, a % b) }
}

impl CommonFactor {
    fn with(&mut self, packets: u64) -> u32 {
        self.records += 1;
        if self.records > TO_COMPARE {
            *self = Self { factors: [0, self.factors[0]], records: 1 };
        }
        self.factors[0] = greatest_divisor(packets, self.factors[0]);
        u32::try_from(greatest_divisor(self.factors[0], self.factors[1])).unwrap_or(1)
    }
}

/// How much more a record's bytes vary than if its frames were all alike. It gives only their mean size, so this is halfway
/// between that and a mix of tiny and full frames, and at most twice.
fn unevenness(record: Estimate) -> f64 {
    let mean = record.bytes / record.frames;
    let full = FULL_FRAMES.into_iter().find(|&full| mean <= full).unwrap_or(mean);
    if record.samples <= 1.0 { 1.0 } else { ((1.0 + full / mean) / 2.0).min(2.0) }
}

#[derive(Debug)]
pub struct Gatherer {
    pub window: Duration,
    since: Time,
    /// The latest window, and its samples. Most repeat one before, so they are sorted by port only now and then.
    present: Span,
    latest: HashMap<Path, Estimate>,
    sums: HashMap<(Place, Seen), (Option<u32>, Ranking<Conversation>)>,
    conversations: usize,
    discards: HashMap<(Place, String), Ranking<Conversation>>,
    factor: CommonFactor,
    lateness: Lateness,
    seen: BTreeSet<Seen>,
    step: u32,
    /// When the sums of older minutes were last taken.
    took_all: Time,
    /// Records that there was no room for, or that were over an hour old.
    pub refused: u64,
    /// The ifIndexes in the latest reports that are no port's, if they had enough of the bytes to matter.
    pub unknown_indexes: BTreeSet<u32>,
}

impl Gatherer {
    /// For a collector that listens from `now` on.
    pub fn new(window: Duration, now: Time) -> Self {
        Self {
            window,
            since: now,
            present: Span::default(),
            latest: HashMap::default(),
            sums: HashMap::default(),
            conversations: 0,
            discards: HashMap::default(),
            factor: CommonFactor::default(),
            lateness: Lateness::default(),
            seen: BTreeSet::new(),
            step: 1,
            took_all: now,
            refused: 0,
            unknown_indexes: BTreeSet::new(),
        }
    }

    /// Takes the packet counts of records without a rate that are about to be added. By itself the first of them would
    /// pass for a single sample, with an error larger than itself.
    pub fn foresee(&mut self, counts: impl Iterator<Item = u64>) {
        if self.factor.records == 0 {
            self.factor.factors[0] = counts.fold(0, greatest_divisor);
        }
    }

    /// A record without a rate is not scaled. Only the port's counter can show whether it needed to be.
    fn estimate(&mut self, sampled: &Sampled) -> Estimate {
        let packets = if sampled.packets > 0 { sampled.packets } else { sampled.bytes.div_ceil(USUAL_FRAME) };
        self.step = sampled.rate.unwrap_or_else(|| self.factor.with(packets));
        let scaled_already = f64::from(if sampled.rate.is_some() { 1 } else { self.step });
        let estimate = Estimate::of(packets as f64 / scaled_already, sampled.bytes as f64 / scaled_already, self.step);
        Estimate { variance: estimate.variance * unevenness(estimate), ..estimate }
    }

    /// A window that does not divide a minute is cut at the minute's end.
    fn window_at(&self, at: Time) -> Span {
        step_at(at, self.window).overlap(step_at(at, MINUTE)).unwrap_or_default()
    }

    fn add_part(&mut self, path: &Path, window: Span, estimate: Estimate) {
        self.seen.insert(path.seen);
        // A probe gives no port, or the same one both ways.
        let is_placed = path.ports[0] != path.ports[1];
        let sides = [(path.ports[0], true), (path.ports[1], false)];
        let sides = sides.into_iter().filter(|(index, inbound)| if is_placed { index.is_some() } else { *inbound });
        for (index, inbound) in sides {
            let seen = if is_placed { path.seen } else { Seen::Unknown };
            let key = (Place { window, index: index.filter(|_| is_placed), inbound }, seen);
            if self.sums.len() >= MAX_SUMS && !self.sums.contains_key(&key) {
                self.refused += 1;
                continue;
            }
            let (rate, flows) = self.sums.entry(key).or_default();
            *rate = path.rate;
            self.conversations -= flows.len();
            flows.add_within(
                if self.conversations < MAX_CONVERSATIONS { MANY } else { 1 },
                path.conversation,
                estimate,
            );
            self.conversations += flows.len();
        }
    }

    fn sort_the_latest(&mut self) {
        for (path, estimate) in std::mem::take(&mut self.latest) {
            self.add_part(&path, self.present, estimate);
        }
    }

    /// A record's bytes are spread evenly from its start to its end.
    pub fn add(&mut self, sampled: &Sampled, now: Time) {
        let Span { start, end } = sampled.span;
        if sampled.bytes == 0 {
            return;
        } else if end < now - HOUR {
            self.refused += 1;
            return;
        }
        let estimate = self.estimate(sampled);
        self.lateness.note(sampled.span, estimate.bytes, now);
        let span = Span::new(start, end.max(start + Duration::from_nanos(1)));
        let path =
            Path { conversation: sampled.conversation, ports: sampled.ports, seen: sampled.seen, rate: sampled.rate };
        if self.present.end <= now || self.latest.len() >= MAX_LATEST {
            self.sort_the_latest();
            self.present = self.window_at(now);
        }
        if self.present.holds(span) {
            *self.latest.entry(path).or_default() += estimate;
            return;
        }
        let recent = (now - RECENT).floor(MINUTE);
        let mut at = start.max(now - HOUR);
        while at < span.end {
            let window = if at >= recent { self.window_at(at) } else { step_at(at, MINUTE) };
            let share = window.end.min(span.end).since(at).div_duration_f64(span.duration());
            self.add_part(&path, window, estimate.times(share));
            at = window.end;
        }
    }

    /// It counts at the port that it was to leave by, if that is known.
    pub fn add_discard(&mut self, Discarded { ports, reason, conversation, bytes }: Discarded, now: Time) {
        let window = self.window_at(now);
        let key = (Place { window, index: ports[1].or(ports[0]), inbound: ports[1].is_none() }, reason);
        if self.discards.len() >= MAX_REASONS && !self.discards.contains_key(&key) {
            self.refused += 1;
            return;
        }
        self.discards.entry(key).or_default().add_within(VICTIMS, conversation, Estimate::of(1.0, bytes as f64, 1));
    }

    pub fn delay(&self) -> Duration {
        self.lateness.delay()
    }

    /// Drops the sums of the windows that ended by `end`, which another collector has stored.
    pub fn skip(&mut self, end: Time) {
        self.took_all = end - MINUTE;
        self.take(|_| None, 0.0, end);
        self.unknown_indexes.clear();
    }

    /// One report for each minute that there is news of, up to the last window that has ended. `lost` is the share of
    /// the switch's exports that have lately not come.
    pub fn take(&mut self, interface: impl Fn(u32) -> Option<Interface>, lost: f64, now: Time) -> Vec<FlowReport> {
        self.sort_the_latest();
        let is_due = now.since(self.took_all) >= MINUTE;
        self.took_all = if is_due { now } else { self.took_all };
        let is_ready = |window: Span| window.end <= now && (is_due || window.end > now - RECENT);
        let mut minutes: BTreeMap<Time, BTreeMap<String, FlowPort>> = BTreeMap::new();
        let mut unknown = BTreeSet::new();
        let mut find = |index: Option<u32>| match index {
            None => Some(Interface { port: NO_PORT.into(), is_shared: true }),
            Some(index) => interface(index).or_else(|| {
                unknown.extend((unknown.len() < FEW).then_some(index));
                None
            }),
        };
        let mut bytes = [0.0; 2];
        for ((place, seen), (rate, mut flows)) in self.sums.extract_if(|(place, _), _| is_ready(place.window)) {
            self.conversations -= flows.len();
            let found = find(place.index);
            flows.fold(if found.as_ref().is_some_and(|one| one.is_shared) { MANY } else { FEW });
            bytes[usize::from(found.is_some())] += flows.total().bytes;
            let Some(Interface { port, .. }) = found else { continue };
            let own = minutes.entry(place.window.start.floor(MINUTE)).or_default().entry(port).or_default();
            own.flows.push(PortFlows { window: place.window, inbound: place.inbound, seen, rate, flows });
        }
        for ((place, reason), mut victims) in self.discards.extract_if(|(place, _), _| place.window.end <= now) {
            let Some(Interface { port, .. }) = find(place.index) else { continue };
            victims.fold(VICTIMS);
            let own = minutes.entry(place.window.start.floor(MINUTE)).or_default().entry(port).or_default();
            own.discards.push(PortDiscards { window: place.window, inbound: place.inbound, reason, victims });
        }
        if bytes != [0.0; 2] {
            self.unknown_indexes = if bytes[0] > bytes[1] / 10.0 { unknown } else { BTreeSet::new() };
        }
        minutes
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .for_each(|port| port.flows.sort_by_key(|one| (one.window, one.inbound, one.seen)));
        let is_holding = self.sums.keys().any(|(place, _)| place.window.end <= now);
        let complete = (!is_holding).then(|| self.lateness.advance(self.since, self.window, now)).flatten();
        complete
            .into_iter()
            .flat_map(|span| span.steps(MINUTE))
            .for_each(|one| _ = minutes.entry(one.start).or_default());
        let exporting = Exporting {
            seen: self.seen.iter().copied().collect(),
            step: self.step,
            delay: self.delay(),
            length: self.lateness.length(),
            lost,
        };
        let report = |(start, ports): (Time, BTreeMap<String, FlowPort>)| {
            let minute = Span::new(start, start + MINUTE);
            let complete = complete.and_then(|span| span.overlap(minute));
            FlowReport { minute, complete, exporting: exporting.clone(), ports: ports.into_iter().collect() }
        };
        minutes.into_iter().map(report).collect()
    }
}
