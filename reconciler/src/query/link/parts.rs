//! A link's records over a long span, read so that they need not all be held: for usage and growth.

use std::time::Duration;

use anyhow::Result;
use ledger::answer::Grouping;
use ledger::model::time::{DAY, SLOT, Span};
use ledger::summary::owners::Rest;
use ledger::summary::record::Record;
use ledger::summary::summarise::Summariser;
use ledger::topology::Bundle;
use ledger::usage::names::By;
use ledger::usage::rates::{Part, Rates, StoredRates};

use super::{AT_ONCE, Stored};
use crate::store::records::Beside;

impl Stored<'_> {
    /// Of the whole minutes of a long span of a link that many hosts share.
    pub fn without_owners(&self, span: Span) -> Result<Record> {
        let mut all = Vec::new();
        for packed in self.packed(self.prepare(span)?, DAY, Beside::default())? {
            let mut record = packed.unpack(|_, _| false)?;
            record.drop_owners();
            all.extend(self.own(Span::new(packed.start, packed.start + packed.step), record));
        }
        Ok(Record::of_all(all))
    }

    /// For an hour or a day that has yet to get its own, from its five minutes.
    fn rates_of_shorter(&self, span: Span, whole: &Record, by: By) -> Result<StoredRates> {
        let mut parts = self.stored_parts(span, SLOT, by.stored())?;
        parts.retain(|part| part.record.ports == whole.ports);
        Ok(Rates::of(span, &parts, by.stored(), &Default::default()).stored_with(whole, by.stored()))
    }

    fn stored_parts(&self, span: Span, longest: Duration, by: By) -> Result<Vec<Part>> {
        let place = Rest::place(Some(by.grouping()));
        // A record from before ports were stored has its bytes by user.
        let rests = [place, if by == By::Port { Rest::place(Some(Grouping::User)) } else { place }];
        let mut parts = Vec::new();
        for packed in self.packed(span, longest, Beside { rests: &rests, rates: &[by.stored()] })? {
            let span = Span::new(packed.start, packed.start + packed.step);
            let Some(record) = self.own(span, packed.unpack(|_, own| own == place)?) else { continue };
            let rates = match packed.rates(by)? {
                None if packed.step > SLOT => Some(self.rates_of_shorter(span, &record, by)?),
                rates => rates,
            };
            parts.push(Part { start: packed.start, record, rates });
        }
        parts.sort_by_key(|part| (part.start, part.record.ways[0].usage.span()));
        Ok(parts)
    }

    /// The records of up to a day of a span that has been prepared, with what their percentiles need. None is longer
    /// than `longest`.
    pub fn parts(&self, span: Span, longest: Duration, by: By) -> Result<Vec<Part>> {
        if self.is_shared {
            return self.with_edges(span, |minutes| self.stored_parts(minutes, longest, by));
        }
        let mut parts = Vec::new();
        for (era, bundle, span) in self.configured(span) {
            for hours in span.steps(AT_ONCE).filter_map(|hours| hours.overlap(span)) {
                parts.extend(self.with_own_samples(era, bundle, hours, |samples| {
                    let summariser = Summariser::of(samples);
                    let part = |step: Span| Part {
                        start: step.start,
                        record: summariser.record_with_rates(step),
                        rates: None,
                    };
                    hours.steps(SLOT).filter_map(|step| step.overlap(hours)).map(part).collect::<Vec<_>>()
                })?);
            }
        }
        Ok(parts)
    }

    /// The link as it was in each part of `span`, in order.
    pub fn bundles(&self, span: Span) -> impl Iterator<Item = (Span, &Bundle)> {
        self.configured(span).map(|(_, bundle, time)| (time, bundle))
    }
}
