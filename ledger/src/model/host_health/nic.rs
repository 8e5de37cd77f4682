//! One interface's readings to its vitals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{Headroom, Nic, Queues, Rise, Signal};
use crate::model::counters::{Limit, Odometer, Reading};
use crate::model::port_sample::Habits;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, total};

/// The slowest driver's statistics are this old.
const CACHE_AGE: Duration = Duration::from_secs(20);
const SMALLEST_FRAME: u64 = 64;
/// Of the counters that are kept by name, only this many of the greatest are.
const MOST_BY_NAME: usize = 8;

/// One of the statistics that make up a signal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    pub signal: Signal,
    pub name: String,
    /// The name with `N` for its number, if it is one of several.
    pub family: String,
    pub queue: Option<u32>,
    /// Counters of one view are added. Two views may count the same packets, so only the greater is used.
    pub view: usize,
}

fn is_outbound(signal: Signal, counter: &str) -> bool {
    let names_sending = || {
        let name = counter.to_lowercase();
        !name.contains("rx") && ["tx", "xmit", "transmit", "egress", "out_"].iter().any(|word| name.contains(word))
    };
    signal.is_outbound() || (signal.is_by_name() && names_sending())
}

impl Rise {
    /// Whether it is about what the interface sends, as opposed to receives.
    pub fn is_outbound(&self) -> bool {
        is_outbound(self.signal, &self.counter)
    }
}

impl Nic {
    /// Its name for a command. Pasted text may name no interface, or only a bus address.
    pub fn typed_name(&self) -> &str {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if self.name.len() < 16 && self.name.chars().all(is_plain) { &self.name } else { "IFACE" }
    }
}

/// Follows an interface's counters from one reading to the next.
#[derive(Debug, Default)]
pub struct Meter {
    counters: Vec<(Counter, Odometer)>,
    last: Option<Time>,
    most_conntrack: u64,
}

/// What the counters of one view rose by.
#[derive(Clone, Copy)]
struct Sum<'a> {
    total: u64,
    /// The counter that rose most, and by how much.
    leader: &'a Counter,
    most: u64,
}

/// The rises of one interval.
#[derive(Default)]
struct Tally<'a> {
    /// By signal, by name if the signal is kept so, and by view.
    sums: BTreeMap<(Signal, &'a str, usize), Sum<'a>>,
    queues: Queues,
}

impl<'a> Tally<'a> {
    fn add(&mut self, counter: &'a Counter, rise: u64) {
        if counter.signal == Signal::QueuePackets {
            let queues = &mut self.queues;
            (queues.count, queues.packets) = (queues.count + 1, queues.packets.saturating_add(rise));
            if rise > queues.busiest_packets {
                (queues.busiest, queues.busiest_packets) = (counter.queue.unwrap_or(0), rise);
            }
        } else if rise > 0 {
            let name = if counter.signal.is_by_name() { counter.family.as_str() } else { "" };
            let empty = Sum { total: 0, leader: counter, most: 0 };
            let sum = self.sums.entry((counter.signal, name, counter.view)).or_insert(empty);
            sum.total = sum.total.saturating_add(rise);
            if rise > sum.most {
                sum.leader = counter;
                sum.most = rise;
            }
        }
    }

    /// The greatest view of each signal or name.
    fn greatest(&self) -> Vec<Sum<'a>> {
        let mut sums: Vec<_> = self.sums.iter().collect();
        sums.sort_by_key(|((signal, name, _), sum)| (*signal, *name, Reverse(sum.total)));
        sums.dedup_by_key(|((signal, name, _), _)| (*signal, *name));
        let (mut by_name, others): (Vec<Sum>, Vec<Sum>) =
            sums.into_iter().map(|(_, sum)| *sum).partition(|sum| sum.leader.signal.is_by_name());
        by_name.sort_by_key(|sum| Reverse(sum.total));
        others.into_iter().chain(by_name.into_iter().take(MOST_BY_NAME)).collect()
    }

    fn enter(self, nic: &mut Nic, span: Span) {
        let sums = self.greatest();
        let moved = |signal| sums.iter().find(|sum| sum.leader.signal == signal).map_or(0, |sum| sum.total);
        let refused = total([Signal::RingFull, Signal::NicBufferFull, Signal::Oversized].map(moved));
        let received = match moved(Signal::Arrived) {
            0 => moved(Signal::PacketsIn),
            arrived => arrived.checked_sub(refused).unwrap_or(arrived),
        };
        let is_kept = |sum: &&Sum| match sum.leader.signal {
            Signal::PacketsIn | Signal::PacketsOut => false,
            Signal::Arrived => received == 0,
            _ => true,
        };
        nic.rises.extend(sums.iter().filter(is_kept).map(|&Sum { total, leader, most }| {
            let signal = leader.signal;
            let packets = if is_outbound(signal, &leader.family) { moved(Signal::PacketsOut) } else { received };
            let place = leader.queue.filter(|_| most > total / 2);
            Rise { signal, counter: leader.family.clone(), place, span, total, worst: total, packets }
        }));
        nic.queues = Some(self.queues).filter(|queues| queues.packets > 0 && !nic.rises.is_empty());
    }
}

impl Meter {
    /// Sets the counters that later readings hold. Those that were there before keep their history.
    pub fn watch(&mut self, counters: impl IntoIterator<Item = Counter>) {
        let mut before: HashMap<Counter, Odometer> = self.counters.drain(..).collect();
        let with_history = |counter| {
            let history = before.remove(&counter).unwrap_or_default();
            (counter, history)
        };
        self.counters = counters.into_iter().map(with_history).collect();
    }

    /// A device that does not answer shows zero for all its allowances, and for what is left of one as well.
    fn set_aside_a_failed_query(&self, values: &mut [Option<u64>]) {
        let is_queried = |signal| (Signal::BandwidthInExceeded..=Signal::ConntrackAvailable).contains(&signal);
        let queried = || self.counters.iter().enumerate().filter(|(_, (counter, _))| is_queried(counter.signal));
        if queried().any(|(_, (counter, _))| counter.signal == Signal::ConntrackAvailable)
            && queried().all(|(place, _)| values.get(place) == Some(&Some(0)))
        {
            queried().for_each(|(place, _)| values[place] = None);
        }
    }

    /// What happened since the last reading. `values` are in the order of the counters, `None` if unreadable.
    pub fn read(&mut self, at: Time, speed: Option<Rate>, mut values: Vec<Option<u64>>) -> Nic {
        self.set_aside_a_failed_query(&mut values);
        let span = self.last.replace(at).map(|last| Span::new(last, at));
        let rate = Habits::LINUX.ceiling(speed).scaled(1, SMALLEST_FRAME);
        let limit = Limit { rate, cache_age: CACHE_AGE };
        let (mut nic, mut doubtful) = (Nic { speed: speed.map(|speed| speed.0), ..Nic::default() }, false);
        let mut tally = Tally::default();
        for ((counter, odometer), value) in self.counters.iter_mut().zip(values) {
            let Some(raw) = value else {
                doubtful = true;
                continue;
            };
            nic.known.add(counter.signal);
            if counter.signal == Signal::ConntrackAvailable {
                self.most_conntrack = self.most_conntrack.max(raw);
                nic.conntrack = Some(Headroom { least: raw, at, most: self.most_conntrack });
                continue;
            }
            let is_new = odometer.is_new();
            match odometer.advance(Reading { at, raw }, limit) {
                Some(rise) => tally.add(counter, rise),
                None => doubtful |= !is_new,
            }
        }
        if let Some(span) = span {
            nic.unread.extend(doubtful.then_some(span));
            tally.enter(&mut nic, span);
        }
        nic
    }
}

/// What rose between two sets of values whose distance in time is not known, as if it had all been in `span`.
pub fn between(counters: &[Counter], before: &[Option<u64>], after: &[u64], span: Span) -> Nic {
    let mut nic = Nic::default();
    let mut tally = Tally::default();
    for ((counter, before), &after) in counters.iter().zip(before).zip(after) {
        if counter.signal == Signal::ConntrackAvailable {
            nic.known.add(counter.signal);
            nic.conntrack =
                (after > 0).then(|| Headroom { least: after, at: span.end, most: after.max(before.unwrap_or(0)) });
            continue;
        }
        let Some(rise) = before.and_then(|before| after.checked_sub(before)) else {
            nic.unread = vec![span];
            continue;
        };
        nic.known.add(counter.signal);
        tally.add(counter, rise);
    }
    tally.enter(&mut nic, span);
    nic
}
