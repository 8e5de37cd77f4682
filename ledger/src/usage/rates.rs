//! Each row's rate in each five minutes, with both directions added: what percentiles are taken of.
//!
//! The record of an hour or a day has only each owner's sum, so these are stored beside it.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::names::{By, Name, claims};
use crate::attribute::grouping::Teams;
use crate::model::owner::Kind;
use crate::model::time::{SLOT, Span, Time};
use crate::model::traffic::{Rate, known_sum, total};
use crate::summary::record::Record;

/// The bits of an `f32` that a stored rate drops, and what is left of those of 1.0.
const DROPPED: u32 = 13;
const ONE: u32 = 1f32.to_bits() >> DROPPED;

/// With six bits of exponent and ten of fraction, so within 0.05%. Up to one bit a second is none.
fn encode(bps: f32) -> [u8; 2] {
    let rounded = (bps.to_bits() + (1 << (DROPPED - 1))) >> DROPPED;
    u16::try_from(rounded.saturating_sub(ONE)).unwrap_or(u16::MAX).to_le_bytes()
}

fn decode(code: [u8; 2]) -> f32 {
    match u16::from_le_bytes(code) {
        0 => 0.0,
        code => f32::from_bits((u32::from(code) + ONE) << DROPPED),
    }
}

/// One row's rates, from its first step with any traffic to its last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    name: Name,
    first: usize,
    #[serde(with = "serde_bytes")]
    codes: Vec<u8>,
}

/// As MessagePack arrays: add a field only at the end, and with a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRates {
    pub start: Time,
    measured: Vec<Option<u64>>,
    runs: Vec<Run>,
}

/// A record of one link. If it is longer than five minutes, it has its rates with it.
#[derive(Clone, Debug)]
pub struct Part {
    pub start: Time,
    pub record: Record,
    pub rates: Option<StoredRates>,
}

impl Part {
    pub fn claimed_bytes(&self) -> u64 {
        total(self.record.ways.iter().map(|way| way.claimed.bytes))
    }

    /// Whether it is longer than five minutes and has left out some names, which its five minutes may still have.
    pub fn has_lost_names(&self, by: By) -> bool {
        let mut rows = self.record.ways.iter().flat_map(|way| way.claimed.owners.ungrouped(Some(by.grouping())));
        self.rates.is_some() && rows.any(|row| row.owner.kind == Kind::Other && row.bytes > 0)
    }
}

/// Of up to a day, in bits a second.
#[derive(Clone, Debug)]
pub struct Rates {
    start: Time,
    /// `None` where under half of the five minutes was measured.
    pub(super) measured: Vec<Option<u64>>,
    pub(super) rows: HashMap<Name, Vec<f32>>,
}

impl Rates {
    fn none(span: Span) -> Self {
        Self { start: span.start.floor(SLOT), measured: vec![None; span.steps(SLOT).count()], rows: HashMap::default() }
    }

    /// `parts` are of one link, within `span` and in order of time, and have their owners by that grouping.
    pub fn of(span: Span, parts: &[Part], by: By, teams: &Teams) -> Self {
        let mut rates = Self::none(span);
        let is_one_step =
            |a: &Part, b: &Part| a.rates.is_none() && b.rates.is_none() && a.start.floor(SLOT) == b.start.floor(SLOT);
        for same in parts.chunk_by(is_one_step) {
            match same {
                [Part { rates: Some(stored), .. }] => rates.add_stored(stored, by, teams),
                [one] => rates.add_step(one.start, &one.record, by, teams),
                _ => {
                    let whole = Record::of_all(same.iter().map(|one| one.record.clone()));
                    rates.add_step(same[0].start, &whole, by, teams);
                }
            }
        }
        rates
    }

    fn place(&self, at: Time) -> usize {
        usize::try_from(at.since(self.start).as_secs() / SLOT.as_secs()).unwrap_or(usize::MAX)
    }

    fn row(&mut self, name: Name) -> &mut [f32] {
        self.rows.entry(name).or_insert_with(|| vec![0.0; self.measured.len()])
    }

    fn add_step(&mut self, at: Time, record: &Record, by: By, teams: &Teams) {
        let place = self.place(at);
        let slots = record.ways.each_ref().map(|way| way.slots.get(&at.floor(SLOT)).filter(|own| own.time >= SLOT / 2));
        let ([Some(there), Some(back)], Some(measured)) = (slots, self.measured.get_mut(place)) else { return };
        *measured = Some(Rate::of(there.bytes, there.time).0.saturating_add(Rate::of(back.bytes, back.time).0));
        for way in &record.ways {
            for (name, bytes) in claims(&way.claimed.owners, by, teams).filter(|(name, _)| name.kind != Kind::Other) {
                self.row(name)[place] += Rate::of(bytes, way.usage.time).0 as f32;
            }
        }
    }

    fn add_stored(&mut self, stored: &StoredRates, by: By, teams: &Teams) {
        let place = self.place(stored.start);
        // A link whose ports changed has two records of the same hour, each with its own part of it.
        self.measured.iter_mut().skip(place).zip(&stored.measured).for_each(|(own, stored)| *own = own.or(*stored));
        for run in &stored.runs {
            let own = self.row(run.name.clone().shown(by, teams)).iter_mut().skip(place + run.first);
            own.zip(run.codes.as_chunks().0).for_each(|(own, &code)| *own += decode(code));
        }
    }

    /// Of several links over the same span. A step counts if each link that was measured at all was measured in it.
    pub fn sum(all: Vec<Self>) -> Option<Self> {
        let mut measured = all.into_iter().filter(|one| one.measured.iter().any(Option::is_some));
        let mut sum = measured.next()?;
        for other in measured {
            for (own, more) in sum.measured.iter_mut().zip(other.measured) {
                *own = own.zip(more).and_then(|_| known_sum(*own, more));
            }
            for (name, more) in other.rows {
                sum.row(name).iter_mut().zip(more).for_each(|(own, more)| *own += more);
            }
        }
        Some(sum)
    }

    /// Of the rows that `record`, which is of the same time and has been folded, still has by name.
    pub fn stored_with(self, record: &Record, by: By) -> StoredRates {
        let rows = record.ways.iter().flat_map(|way| way.claimed.owners.ungrouped(Some(by.grouping())));
        let kept: HashSet<Name> = rows.flat_map(|row| Name::parts(row, by)).map(|(name, _)| name).collect();
        let run = |(name, rates): (Name, Vec<f32>)| {
            let is_busy = |rate: &f32| *rate > 0.0;
            let busy: Range<usize> = rates.iter().position(is_busy)?..rates.iter().rposition(is_busy)? + 1;
            Some(Run { name, first: busy.start, codes: rates[busy].iter().copied().flat_map(encode).collect() })
        };
        let mut runs: Vec<Run> =
            self.rows.into_iter().filter(|(name, _)| kept.contains(name)).filter_map(run).collect();
        runs.sort_by(|a, b| a.name.cmp(&b.name));
        StoredRates { start: self.start, measured: self.measured, runs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_rate_is_within_a_twentieth_of_a_percent_from_bits_to_petabits() {
        let mut rate = 2.0f32;
        while rate < 1e16 {
            assert!((decode(encode(rate)) / rate - 1.0).abs() <= 0.0005, "{rate}");
            rate *= 1.0137;
        }
        assert_eq!(decode(encode(0.0)), 0.0);
    }
}
