//! Folds the news of a switch's ports into one report a window, within fixed limits.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ledger::model::counters::{Limit, Odometer, Reading};
use ledger::model::port_names;
use ledger::model::port_sample::{Field, Habits, Labels, Neighbour, PortSample, PortSamples, SHUT_DOWN, SwitchReport};
use ledger::model::time::{Span, Time};
use ledger::model::traffic::total;
use ledger::topology::discovery::Outlet;

use crate::news::{News, Queue};

pub const MAX_PORTS: usize = 4096;
/// With subinterfaces'. A switch that keeps changing them has them learnt anew.
const MAX_INDEXES: usize = MAX_PORTS * 16;
const MAX_QUEUES: usize = 64;
const MAX_NEIGHBOURS: usize = 8;
/// For one port in one window. Counters are cumulative, so keeping only the newest of the rest loses no bytes.
const MAX_SAMPLES: usize = 64;
/// Different counters that are read this close together make one sample.
const ONE_INSTANT: Duration = Duration::from_millis(5);
/// The time of a port's last change may move by this much between readings with no new one.
const ROUNDING: Duration = Duration::from_secs(1);
const BYTES: [Field; 2] = [Field::InOctets, Field::OutOctets];
/// LLDP alone moves a port's counters several times in this long.
const FROZEN: Duration = Duration::from_mins(3);
/// A port that is not heard of for this long is forgotten.
const MEMORY: Duration = Duration::from_hours(1);
/// Labels are stored this often, and when they change.
const LABEL_EVERY: Duration = ledger::samples::books::MAX_WINDOW;

#[derive(Debug, Default)]
struct Port {
    samples: Vec<PortSample>,
    /// Speed, state and MTU as last heard. They come apart from the counters, and are stored with them.
    state: PortSample,
    is_shut_down: bool,
    /// As last heard, and the fewest transitions that explain how it has moved.
    last_change: Option<(Duration, u64)>,
    /// When it was last said to be down, since the last report.
    said_down: Option<Time>,
    /// In and out. A switch that gives a total has no need of them.
    by_cast: [[Option<u64>; 3]; 2],
    gives_total: [bool; 2],
    queues: Vec<(String, Queue, Odometer)>,
    /// The queues' rises added up, so that a queue that comes or goes makes no jump.
    queue_drops: u64,
    description: Option<String>,
    alias: Option<String>,
    /// These with when they were last heard of.
    lag: Option<(String, Time)>,
    neighbours: Vec<(String, Neighbour, Time)>,
    addresses: Vec<IpAddr>,
    /// The latest of bytes in and out.
    bytes: [Option<Reading>; 2],
    /// Its timestamps have gone back or stand still, so its readings are timed by their arrival.
    is_mistimed: bool,
    heard: Time,
    /// What was last in a report, and when.
    labelled: Option<(Labels, Time)>,
}

impl Port {
    fn push(&mut self, sample: PortSample) {
        let fits = |kept: &PortSample| {
            kept.at == sample.at
                || (kept.at.distance(sample.at) <= ONE_INSTANT
                    && sample.fields().all(|(field, _)| kept.get(field).is_none()))
        };
        if let Some(kept) = self.samples.iter_mut().rev().take(8).find(|kept| fits(kept)) {
            sample.fields().for_each(|(field, value)| kept.set(field, value));
        } else {
            if self.samples.len() == MAX_SAMPLES {
                self.samples.remove(MAX_SAMPLES / 2);
            }
            // Most ports have one sample a window.
            self.samples.reserve_exact(1);
            self.samples.push(sample);
        }
    }

    fn add_up_packets(&mut self, sample: &mut PortSample, by_cast: [[Option<u64>; 3]; 2], omits_zeros: bool) {
        for (side, field) in [Field::InPackets, Field::OutPackets].into_iter().enumerate() {
            self.gives_total[side] |= sample.get(field).is_some();
            let kept = &mut self.by_cast[side];
            *kept = [0, 1, 2].map(|cast| by_cast[side][cast].or(kept[cast]).or(omits_zeros.then_some(0)));
            // The three can come apart, and their sum is taken at the time of the largest.
            let largest = (0..3).rev().max_by_key(|&cast| kept[cast]).unwrap_or(0);
            if let ([Some(a), Some(b), Some(c)], Some(_), false) =
                (*kept, by_cast[side][largest], self.gives_total[side])
            {
                sample.set(field, total([a, b, c]));
            }
        }
    }

    /// Returns whether drops were among them.
    fn add_queues(&mut self, queues: Vec<(String, Queue)>, at: Time) -> bool {
        let (mut dropping, limit) = (false, Limit { rate: Habits::LINUX.ceiling(None), cache_age: Duration::ZERO });
        for (name, new) in queues {
            let known = self.queues.iter().position(|(known, ..)| *known == name).unwrap_or(self.queues.len());
            if known == self.queues.len() && known < MAX_QUEUES {
                self.queues.reserve_exact(1);
                self.queues.push((name, Queue::default(), Odometer::default()));
            }
            let Some((_, queue, odometer)) = self.queues.get_mut(known) else { continue };
            queue.octets = new.octets.or(queue.octets);
            for (kept, new) in queue.drops.iter_mut().zip(new.drops).filter(|(_, new)| new.is_some()) {
                if std::mem::replace(kept, new).is_none() {
                    *odometer = Odometer::default();
                }
            }
            if new.drops.iter().any(Option::is_some) {
                let reading = Reading { at, raw: total(queue.drops.into_iter().flatten()) };
                self.queue_drops = self.queue_drops.saturating_add(odometer.advance(reading, limit).unwrap_or(0));
                dropping = true;
            }
        }
        dropping
    }

    fn add_neighbours(&mut self, departed: &[Option<String>], heard: Vec<(String, Neighbour)>) {
        self.neighbours.retain(|(id, ..)| !departed.iter().any(|gone| gone.as_ref().is_none_or(|gone| gone == id)));
        for (id, new) in heard {
            let known = self.neighbours.iter().position(|(known, ..)| *known == id);
            let old = known.map(|known| self.neighbours.remove(known).1).unwrap_or_default();
            let latest = |new: Option<String>, old: Option<String>| new.or(old).filter(|text| !text.is_empty());
            let neighbour = Neighbour {
                system: latest(new.system, old.system),
                chassis: latest(new.chassis, old.chassis),
                port: latest(new.port, old.port),
                port_description: latest(new.port_description, old.port_description),
            };
            if self.neighbours.len() < MAX_NEIGHBOURS && neighbour != Neighbour::default() {
                self.neighbours.reserve_exact(1);
                self.neighbours.insert(known.unwrap_or(self.neighbours.len()), (id, neighbour, self.heard));
            }
        }
    }

    fn count_transitions(&mut self, last_change: Duration, was_up: bool) -> u64 {
        let (known, count) = self.last_change.unwrap_or((last_change, 0));
        let is_as_it_was = was_up == (self.state.get(Field::Up) == Some(1));
        let more = if known.abs_diff(last_change) > ROUNDING { 1 + u64::from(is_as_it_was) } else { 0 };
        self.last_change.insert((last_change, count + more)).1
    }

    /// When a sample was read. A counter cannot have been higher at an earlier time, as it seems once a clock is set back.
    fn time_of(&mut self, sample: &PortSample, stamped: Time) -> Time {
        let new = BYTES.map(|field| sample.get(field));
        let is_impossible = |(new, last): (Option<u64>, Option<Reading>)| {
            let (raw, last) = new.zip(last)?;
            Some((stamped < last.at && raw >= last.raw) || (stamped == last.at && raw > last.raw))
        };
        let judged = new.into_iter().zip(self.bytes).filter_map(is_impossible).reduce(|one, other| one || other);
        self.is_mistimed = judged.unwrap_or(self.is_mistimed);
        let at = if self.is_mistimed { self.heard.max(stamped) } else { stamped };
        self.bytes = [0, 1].map(|side| new[side].map(|raw| Reading { at, raw }).or(self.bytes[side]));
        at
    }

    fn add(&mut self, news: News, stamped: Time, omits_zeros: bool) {
        let at = self.time_of(&news.sample, stamped);
        let (mut sample, was_up) = (PortSample::new(at), self.state.get(Field::Up) == Some(1));
        for (field, value) in news.sample.fields() {
            if field.is_counter() { sample.set(field, value) } else { self.state.set(field, value) }
        }
        self.add_up_packets(&mut sample, news.by_cast, omits_zeros);
        if self.add_queues(news.queues, at) {
            sample.set(Field::QueueDrops, self.queue_drops);
        }
        if let Some(last_change) = news.last_change {
            sample.set(Field::Transitions, self.count_transitions(last_change, was_up));
        }
        if was_up && self.state.get(Field::Up) == Some(0) {
            sample.set(Field::Up, 0);
        }
        self.said_down = news.sample.get(Field::Up).map_or(self.said_down, |up| (up == 0).then_some(at));
        self.is_shut_down = news.enabled.map_or(self.is_shut_down, |enabled| !enabled);
        if sample != PortSample::new(at) {
            self.push(sample);
        }
        if let Some(description) = news.description {
            self.description = Some(description).filter(|text| !text.is_empty());
        }
        self.alias = news.alias.or(self.alias.take());
        if let Some(lag) = news.lag {
            self.lag = Some((lag, self.heard)).filter(|(lag, _)| !lag.is_empty());
        }
        self.add_neighbours(&news.departed, news.neighbours);
    }

    fn labels(&self) -> Labels {
        let mut names = self.neighbours.iter().filter_map(|(_, neighbour, _)| neighbour.system.as_ref());
        // With several devices on a port, the name of one would be wrong for the others.
        let neighbour = names.next().filter(|first| names.all(|other| other == *first)).cloned();
        let lag = self.lag.clone().map(|(lag, _)| lag);
        Labels { neighbour, description: self.description.clone(), lag, addresses: self.addresses.clone() }
    }

    /// The samples since the last call, the last of them with the port's state.
    fn take(&mut self, omits_zeros: bool) -> Vec<PortSample> {
        let mut samples = std::mem::take(&mut self.samples);
        // Some switches stop sending the counters of a port that is down.
        let said_down = self.said_down.take().filter(|_| samples.is_empty() && self.labelled.is_some());
        samples.extend(said_down.map(PortSample::new));
        samples.sort_by_key(|sample| sample.at);
        let is_read = |sample: &&mut PortSample| sample.get(Field::InOctets).or(sample.get(Field::OutOctets)).is_some();
        for sample in samples.iter_mut().filter(|_| omits_zeros).filter(is_read) {
            let zeros = [Field::InDiscards, Field::OutDiscards, Field::InErrors, Field::OutErrors];
            for field in zeros.into_iter().filter(|&field| self.state.get(field).is_none()) {
                sample.set(field, sample.get(field).unwrap_or(0));
            }
        }
        if let Some(last) = samples.last_mut() {
            let state = self.state.fields().filter(|(field, _)| !field.is_counter());
            *last =
                state.chain(last.fields()).fold(PortSample::new(last.at), |all, (field, value)| all.with(field, value));
        }
        for sample in samples.iter_mut().filter(|sample| self.is_shut_down && sample.get(Field::Up) == Some(0)) {
            sample.set(Field::Up, SHUT_DOWN);
        }
        samples
    }
}

#[derive(Debug, Default)]
pub struct Gatherer {
    /// Boxed, since half of a map's room can be empty.
    ports: BTreeMap<String, Box<Port>>,
    /// The port that last had each ifIndex, if those are wanted.
    pub(crate) indexes: Option<BTreeMap<u32, String>>,
    pub(crate) omits_zeros: bool,
    /// A port, a neighbour or an aggregate that has not been mentioned for this long, while counters came, is gone.
    pub(crate) label_life: Duration,
    /// When a byte counter of any port last changed.
    moved: Time,
}

impl Gatherer {
    fn note_indexes(&mut self, name: &str, indexes: &[u32]) {
        let Some(known) = &mut self.indexes else { return };
        if known.len() > MAX_INDEXES {
            known.clear();
        }
        known.extend(indexes.iter().map(|&index| (index, name.into())));
    }

    /// Says whether a port's bytes were among the news.
    pub fn add(&mut self, all: Vec<News>, at: Time, arrived: Time) -> bool {
        let mut counted = false;
        for mut news in all {
            let indexes = std::mem::take(&mut news.indexes);
            self.note_indexes(&news.name, &indexes);
            // An ifIndex alone does not make a port of an interface.
            if !indexes.is_empty() && !news.has_bytes() && news == News::of(&news.name) {
                continue;
            }
            if self.ports.len() < MAX_PORTS || self.ports.contains_key(&news.name) {
                counted |= news.has_bytes();
                let port = self.ports.entry(std::mem::take(&mut news.name)).or_default();
                port.heard = arrived;
                // A counter that has been seen is not zero when a message leaves it out.
                let seen = news.sample.fields().filter(|(field, _)| self.omits_zeros && field.is_counter());
                seen.for_each(|(field, value)| port.state.set(field, value));
                let raw = |port: &Port| port.bytes.map(|reading| reading.map(|reading| reading.raw));
                let before = raw(port);
                port.add(news, at, self.omits_zeros);
                self.moved = if raw(port) == before { self.moved } else { arrived };
            }
        }
        counted
    }

    /// All that was added since the last call.
    pub fn take(&mut self, span: Span) -> SwitchReport {
        let mut ports = Vec::new();
        self.ports.retain(|name, port| {
            let samples = port.take(self.omits_zeros);
            if !samples.is_empty() {
                let is_current = |heard: Time| port.heard.since(heard) <= self.label_life;
                port.neighbours.retain(|(.., heard)| is_current(*heard));
                port.lag.take_if(|(_, heard)| !is_current(*heard));
                let labels = port.labels();
                let is_due = port
                    .labelled
                    .as_ref()
                    .is_none_or(|(said, at)| *said != labels || span.start.distance(*at) >= LABEL_EVERY);
                if is_due {
                    port.labelled = Some((labels.clone(), span.start));
                }
                // Every minute's books need the addresses, however short a part of it they are made for.
                let has_its_turn = span.start.floor(span.duration().max(Duration::from_millis(1)) * 2) == span.start;
                let addresses = if has_its_turn { port.addresses.clone() } else { Vec::new() };
                let labels = if is_due { labels } else { Labels { addresses, ..Labels::default() } };
                ports.push(PortSamples { name: name.clone(), samples, labels });
            }
            span.start.since(port.heard) < MEMORY
        });
        SwitchReport { span, ports, routes: None }
    }

    /// By the port's name. They take all switches' tables to work out.
    pub fn set_addresses(&mut self, mut all: BTreeMap<String, Vec<IpAddr>>) {
        self.ports.iter_mut().for_each(|(name, port)| port.addresses = all.remove(name).unwrap_or_default());
    }

    pub(crate) fn members_of(&self, aggregate: &str) -> impl Iterator<Item = &str> {
        let key = port_names::key(aggregate);
        let is_in_it = move |port: &Port| port.lag.as_ref().is_some_and(|(lag, _)| port_names::key(lag) == key);
        self.ports.iter().filter(move |(_, port)| is_in_it(port)).map(|(name, _)| name.as_str())
    }

    /// Of the ports that the switch still tells of.
    pub fn outlets(&self) -> BTreeMap<String, Outlet> {
        let outlet = |port: &Port| Outlet {
            description: port.description.clone(),
            alias: port.alias.clone(),
            lag: port.lag.clone().map(|(lag, _)| lag),
            neighbours: port.neighbours.iter().map(|(_, neighbour, _)| neighbour.clone()).collect(),
        };
        let latest = self.ports.values().map(|port| port.heard).max().unwrap_or_default();
        let present = self.ports.iter().filter(|(_, port)| latest.since(port.heard) <= self.label_life);
        present.map(|(name, port)| (name.clone(), outlet(port))).collect()
    }

    /// What is wrong with its byte counters as a whole, with the fix.
    pub fn warning(&self) -> Option<String> {
        let latest = [0, 1].map(|side| self.ports.values().filter_map(|port| Some(port.bytes[side]?.at)).max());
        let newest = latest.into_iter().max()??;
        let is_lacking = |side: &usize| !self.omits_zeros && latest[*side].is_none_or(|at| newest.since(at) > FROZEN);
        if let Some(side) = (0..2).find(is_lacking) {
            let way = ["in", "out"][side];
            return Some(format!(
                "no port gives its bytes {way}, so that way is measured only at a link's other end; check that its \
                 {way}-octets are in this user's view, and its profile"
            ));
        }
        let is_cabled = |port: &Port| port.bytes != [None; 2] && !port.neighbours.is_empty();
        (newest.since(self.moved) > FROZEN && self.ports.values().any(|port| is_cabled(port))).then(|| {
            "its byte counters have all stood still for minutes, though LLDP comes in, so its links look idle; check that \
             it still polls its counters"
                .into()
        })
    }

    pub fn indexes(&self) -> BTreeMap<u32, String> {
        self.indexes.clone().unwrap_or_default()
    }

    pub fn neighbour_count(&self) -> usize {
        self.ports.values().map(|port| port.neighbours.len()).sum()
    }

    /// A port's speed, state and MTU, and its queues, as last heard.
    pub fn details(&self, name: &str) -> (PortSample, Vec<(String, Queue)>) {
        let queues = |port: &Port| port.queues.iter().map(|(name, queue, _)| (name.clone(), queue.clone())).collect();
        self.ports.get(name).map(|port| (port.state, queues(port))).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests;
