//! Data that came before its template or its sampling rate.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::clock::Arrival;
use super::message::DomainId;
use super::rates::{Origin, Rates};
use crate::decoder::Sink;
use crate::limits::{HELD_BYTES, HELD_FLOWS, HELD_SETS, RATE_WAIT_MS, TEMPLATE_WAIT_MS};
use crate::{Counts, Flow};

pub struct HeldSet {
    pub arrival: Arrival,
    pub template: u16,
    pub bytes: Box<[u8]>,
}

impl HeldSet {
    fn key(&self) -> (DomainId, u16) {
        (self.arrival.heading.domain, self.template)
    }
}

#[derive(Default)]
pub struct HeldSets {
    sets: VecDeque<HeldSet>,
    bytes: usize,
    /// How many sets wait for each template, so that a flood of templates does not search them all.
    awaited: HashMap<(DomainId, u16), usize>,
}

impl HeldSets {
    pub fn hold(&mut self, set: HeldSet, counts: &mut Counts) {
        self.bytes += set.bytes.len();
        *self.awaited.entry(set.key()).or_default() += 1;
        self.sets.push_back(set);
        while (self.sets.len() > HELD_SETS || self.bytes > HELD_BYTES)
            && let Some(oldest) = self.sets.pop_front()
        {
            self.note_removal(&oldest);
            counts.without_template += 1;
        }
    }

    pub fn awaits(&self, domain: DomainId, template: u16) -> bool {
        self.awaited.contains_key(&(domain, template))
    }

    pub fn take(&mut self, domain: DomainId, template: u16) -> VecDeque<HeldSet> {
        if self.awaits(domain, template) { self.remove(|set| set.key() == (domain, template)) } else { VecDeque::new() }
    }

    pub fn give_up_domain(&mut self, domain: DomainId, counts: &mut Counts) {
        counts.without_template += self.remove(|set| set.arrival.heading.domain == domain).len() as u64;
    }

    pub fn give_up_old(&mut self, sink: &mut Sink) {
        let old = self.remove(|set| (sink.now_ms - set.arrival.at_ms).abs() >= TEMPLATE_WAIT_MS);
        sink.counts.without_template += old.len() as u64;
    }

    fn remove(&mut self, is_removed: impl Fn(&HeldSet) -> bool) -> VecDeque<HeldSet> {
        if !self.sets.iter().any(&is_removed) {
            return VecDeque::new();
        }
        let (removed, kept): (VecDeque<_>, _) = std::mem::take(&mut self.sets).into_iter().partition(is_removed);
        self.sets = kept;
        removed.iter().for_each(|set| self.note_removal(set));
        removed
    }

    fn note_removal(&mut self, set: &HeldSet) {
        self.bytes -= set.bytes.len();
        if let Some(count) = self.awaited.remove(&set.key()).filter(|count| *count > 1) {
            self.awaited.insert(set.key(), count - 1);
        }
    }
}

struct HeldFlow {
    flow: Flow,
    origin: Origin,
    since_ms: i64,
}

#[derive(Default)]
pub struct HeldFlows(Vec<HeldFlow>);

impl HeldFlows {
    /// `since_ms` is when the flow's domain began to wait.
    pub fn hold_or_pass(&mut self, flow: Flow, origin: Origin, since_ms: i64, sink: &mut Sink) {
        if is_waiting(since_ms, sink.now_ms) && self.0.len() < HELD_FLOWS {
            self.0.push(HeldFlow { flow, origin, since_ms });
        } else {
            sink.push(flow);
        }
    }

    pub fn pass_those_with_rates(&mut self, rates: &mut Rates, sink: &mut Sink) {
        self.pass(sink, |held| {
            held.flow.rate = rates.find(held.origin);
            held.flow.rate.is_some()
        });
    }

    pub fn pass_old(&mut self, sink: &mut Sink) {
        let now_ms = sink.now_ms;
        self.pass(sink, |held| !is_waiting(held.since_ms, now_ms));
    }

    pub fn pass_domain(&mut self, domain: DomainId, sink: &mut Sink) {
        self.pass(sink, |held| held.origin.domain == domain);
    }

    fn pass(&mut self, sink: &mut Sink, is_passed: impl FnMut(&mut HeldFlow) -> bool) {
        self.0.extract_if(.., is_passed).for_each(|held| sink.push(held.flow));
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }
}

fn is_waiting(since_ms: i64, now_ms: i64) -> bool {
    (now_ms - since_ms).abs() < RATE_WAIT_MS
}
