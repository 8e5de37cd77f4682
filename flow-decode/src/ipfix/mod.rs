//! IPFIX (RFC 7011) and NetFlow v9 (RFC 3954), which differ in little but their headings.

mod clock;
mod domains;
mod fields;
mod held;
mod message;
mod progress;
mod rates;
mod record;
mod saved;
mod set;
mod template;

use std::collections::BTreeMap;

use self::clock::Arrival;
use self::domains::Domains;
use self::held::{HeldFlows, HeldSets};
use self::message::{DomainId, Message, Part};
use self::progress::Progress;
use self::rates::Rates;
use crate::Format;
use crate::decoder::Sink;
use crate::limits::{EARLY_DOMAINS, TEMPLATE_WAIT_MS};
use crate::reader::Reader;

#[derive(Default)]
pub struct Exporter {
    domains: Domains,
    /// Domains with no template yet. Without their numbers, data that overtook its template would count as lost.
    early: BTreeMap<DomainId, Progress>,
    rates: Rates,
    held_sets: HeldSets,
    held_flows: HeldFlows,
    /// The datagram in hand brought a rate that held flows may be waiting for.
    has_new_rate: bool,
}

impl Exporter {
    /// `None` if the lengths in the datagram do not add up, and then nothing of it is used.
    pub fn decode(&mut self, format: Format, datagram: &[u8], sink: &mut Sink) -> Option<()> {
        let mut reader = Reader(datagram);
        let first = Message::read(format, &mut reader)?;
        let mut further = Vec::new();
        while !reader.only_zeros_remain() {
            further.push(Message::read(format, &mut reader)?);
        }
        for message in [first].into_iter().chain(further) {
            self.apply(message, sink);
        }
        if std::mem::take(&mut self.has_new_rate) {
            self.held_flows.pass_those_with_rates(&mut self.rates, sink);
        }
        Some(())
    }

    pub fn release(&mut self, sink: &mut Sink) {
        self.held_sets.give_up_old(sink);
        self.held_flows.pass_old(sink);
        for (id, domain) in &mut self.domains.all {
            domain.progress.settle(id.format, sink.now_ms, sink.counts);
        }
        self.early.retain(|id, progress| {
            progress.settle(id.format, sink.now_ms, sink.counts);
            progress.last.is_some_and(|last| (sink.now_ms - last.at_ms).abs() < TEMPLATE_WAIT_MS)
        });
        self.domains.make_room(sink.now_ms);
        self.rates.make_room(sink.now_ms);
    }

    fn apply(&mut self, message: Message, sink: &mut Sink) {
        let arrival = Arrival { heading: message.heading, at_ms: sink.now_ms };
        let of = message.heading.domain;
        if self.domains.all.get(&of).is_some_and(|domain| domain.progress.shows_restart(arrival)) {
            self.restart(of, sink);
        }
        self.domains.messages += 1;
        let mut records = Some(0);
        for part in message.parts {
            match part {
                Part::Template { id, definition } => {
                    self.domains.define(of, id, definition, self.held_sets.awaits(of, id), sink);
                    self.read_held(of, id, sink);
                }
                Part::Withdrawal { id } => self.domains.remove(of, id),
                Part::WithdrawalOfAll { of_options } => {
                    self.domains.remove_where(of, |known| known.template.is_of_options() == of_options);
                }
                Part::Data { id, bytes } => {
                    let count = self.read_set(arrival, id, bytes, sink);
                    records = records.zip(count).map(|(earlier, count)| earlier + count);
                }
            }
        }
        self.domains.drop_if_empty(of, sink.counts);
        if let Some(progress) = self.progress_of(of) {
            progress.advance(arrival, records, sink.counts);
        }
    }

    fn progress_of(&mut self, of: DomainId) -> Option<&mut Progress> {
        let Some(domain) = self.domains.all.get_mut(&of) else {
            let has_room = self.early.len() < EARLY_DOMAINS || self.early.contains_key(&of);
            return has_room.then(|| self.early.entry(of).or_default());
        };
        if let Some(early) = self.early.remove(&of) {
            domain.progress = early;
        }
        Some(&mut domain.progress)
    }

    fn read_held(&mut self, of: DomainId, id: u16, sink: &mut Sink) {
        if self.domains.all.get(&of).is_some_and(|domain| domain.templates.contains_key(&id)) {
            for set in self.held_sets.take(of, id) {
                self.read_set(set.arrival, id, &set.bytes, sink);
            }
        }
    }

    /// After a restart the same numbers may stand for other templates and other samplers.
    fn restart(&mut self, of: DomainId, sink: &mut Sink) {
        sink.counts.restarts += 1;
        self.domains.drop_restored(of, sink.counts);
        self.domains.remove_where(of, |_| true);
        self.domains.drop_if_empty(of, sink.counts);
        self.held_sets.give_up_domain(of, sink.counts);
        self.held_flows.pass_domain(of, sink);
        self.rates.forget(of);
    }
}
