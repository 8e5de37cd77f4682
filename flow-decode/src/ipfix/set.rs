//! Reads one data set, of flows or of options.

use super::clock::Arrival;
use super::domains::Known;
use super::fields::{Field, Values};
use super::held::HeldSet;
use super::message::DomainId;
use super::rates::{Origin, Scope, stated_rate};
use super::{Exporter, record};
use crate::Seen;
use crate::decoder::Sink;
use crate::reader::Reader;

impl Exporter {
    /// Gives the number of records, unless the set is damaged or has to wait for its template.
    pub(super) fn read_set(&mut self, arrival: Arrival, id: u16, bytes: &[u8], sink: &mut Sink) -> Option<u32> {
        let of = arrival.heading.domain;
        if let Some(known) = self.domains.all.get_mut(&of).and_then(|domain| domain.templates.get_mut(&id)) {
            if let Some(count) = count_records(known, bytes, self.domains.messages) {
                known.heard_ms = Some(sink.now_ms);
                known.is_used = true;
                let set = Set { arrival, id, bytes, count };
                match known.template.is_of_options() {
                    true => self.read_options(set, sink)?,
                    false => self.read_flows(set, sink)?,
                }
                return count.try_into().ok();
            }
            if !known.is_restored() {
                sink.is_damaged = true;
                return None;
            }
            self.domains.drop_restored(of, sink.counts);
        }
        self.held_sets.hold(HeldSet { arrival, template: id, bytes: bytes.into() }, sink.counts);
        None
    }

    fn read_flows(&mut self, set: Set, sink: &mut Sink) -> Option<()> {
        let of = set.arrival.heading.domain;
        let domain = self.domains.all.get_mut(&of)?;
        let template = &domain.templates.get(&set.id)?.template;
        let export = domain.clock.export(set.arrival);
        let mut reader = Reader(set.bytes);
        let mut values = Values::new();
        for _ in 0..set.count {
            template.read(&mut reader, &mut values)?;
            sink.counts.records += 1;
            let span = domain.clock.span(&values, export, sink.counts);
            let mut flow = record::forward(of.format, &values, span);
            let port = if flow.seen == Seen::Egress { flow.output } else { flow.input };
            let origin = Origin { domain: of, template: set.id, sampler: values.number(Field::Sampler), port };
            flow.rate = flow.rate.or_else(|| self.rates.find(origin));
            let reverse = record::reverse(&values, &flow);
            if flow.bytes == 0 && reverse.is_none() {
                match record::has_only_totals(&values) {
                    true => sink.counts.only_totals += 1,
                    false => sink.counts.without_bytes += 1,
                }
            }
            let mut give = |flow: crate::Flow| match flow.rate {
                Some(_) => sink.push(flow),
                None => {
                    let since_ms = *domain.waiting_since_ms.get_or_insert(sink.now_ms);
                    self.held_flows.hold_or_pass(flow, origin, since_ms, sink);
                }
            };
            if flow.bytes > 0 {
                give(flow);
            }
            if let Some(reverse) = reverse {
                give(reverse);
            }
        }
        Some(())
    }

    fn read_options(&mut self, set: Set, sink: &mut Sink) -> Option<()> {
        let of = set.arrival.heading.domain;
        let domain = self.domains.all.get_mut(&of)?;
        let template = &domain.templates.get(&set.id)?.template;
        let mut reader = Reader(set.bytes);
        let mut values = Values::new();
        for _ in 0..set.count {
            template.read(&mut reader, &mut values)?;
            domain.clock.boot_ms = values.get(Field::BootMs).or(domain.clock.boot_ms);
            let Some(rate) = stated_rate(&values) else { continue };
            let about = values.get(Field::DomainScope).map_or(of, |number| DomainId { number, ..of });
            let scope = Scope::of(&values, template.has_system_scope);
            self.has_new_rate |= self.rates.learn(about, scope, rate, Some(sink.now_ms), sink.counts);
        }
        Some(())
    }
}

struct Set<'a> {
    arrival: Arrival,
    id: u16,
    bytes: &'a [u8],
    count: usize,
}

/// `None` if the set does not fit the template: what is left after its records is no padding. Exporters pad with
/// zeros, or with up to 3 bytes of anything. A saved template gets less benefit of the doubt, and one from the same
/// message cannot be out of date.
fn count_records(known: &Known, set: &[u8], message: u64) -> Option<usize> {
    let (count, rest) = known.template.measure(set)?;
    let is_zeros = Reader(rest).only_zeros_remain();
    let fits = match known.announced_in {
        None => is_zeros && rest.len() < 8,
        Some(announced_in) => is_zeros || rest.len() < 4 || announced_in == message && count > 0,
    };
    fits.then_some(count)
}
