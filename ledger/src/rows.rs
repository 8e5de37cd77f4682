//! The rows of a crossing for any part of its time: charged, with how their TCP fared, and grouped.

use std::collections::BTreeMap;

use crate::census::Far;
use crate::charge::charge;
use crate::crossing::Crossing;
use crate::explanation::ClaimRow;
use crate::grouping::{Grouping, Key, Teams, group};
use crate::measure::share_within;
use crate::owner::Owner;
use crate::series::{Grid, Series};
use crate::time::Span;
use crate::traffic::Fare;

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub crossing: &'a Crossing<'a>,
    pub by: Option<Grouping>,
    pub teams: &'a Teams,
}

/// With the frames that were sent.
type Sum = (Fare, u64);

fn add(sum: &mut Sum, (fare, frames): Sum) {
    sum.0 += fare;
    sum.1 = sum.1.saturating_add(frames);
}

impl Rows<'_> {
    /// Only a sender knows what it had to send again, so a row that received takes that from its peers' agents.
    fn add_fares(&self, rows: &mut [ClaimRow], span: Span) {
        let (mut own, mut between) =
            (BTreeMap::<(&str, &Owner, bool), Sum>::new(), BTreeMap::<(&str, &str), Sum>::new());
        for passage in self.crossing.passages.iter().filter(|passage| share_within(span, passage.window, 100) >= 50) {
            let (entry, sum) = (passage.entry, (passage.fare, passage.frames));
            add(own.entry((entry.host, entry.owner, entry.received)).or_default(), sum);
            if let (Far::Host(receiver), false) = (entry.far, entry.received) {
                add(between.entry((entry.host, receiver)).or_default(), sum);
            }
        }
        for row in rows.iter_mut().filter(|_| !own.is_empty()) {
            let Some(host) = row.host.as_deref() else { continue };
            let itself = own.get(&(host, &row.owner, row.received)).copied();
            let of_peers = row.peers.iter().filter_map(|share| between.get(&(share.peer.as_str(), host)).copied());
            let of_peers = of_peers.reduce(|mut sum, more| {
                add(&mut sum, more);
                sum
            });
            let senders = if row.received { of_peers } else { itself };
            row.rtt_ms = senders.or(itself).map(|(fare, _)| fare.rtt_micros as f64 / fare.samples as f64 / 1000.0);
            row.retransmitted = senders.map(|(fare, frames)| (fare.retransmits as f64 / frames.max(1) as f64).min(1.0));
        }
    }

    /// One for each owner and host. `share` says how much of a window's bytes fall within `span`.
    pub fn each(&self, span: Span, share: impl Fn(Span, u64) -> u64) -> Vec<ClaimRow> {
        let within = self.crossing.entries.iter().filter(|(_, window, _)| window.overlap(span).is_some());
        let mut rows = charge(within.map(|&(entry, window, bytes)| (entry, share(window, bytes))));
        self.add_fares(&mut rows, span);
        rows
    }

    pub fn grouped(&self, span: Span) -> Vec<(Key, ClaimRow)> {
        group(self.each(span, |window, bytes| share_within(span, window, bytes)), self.by, self.teams)
    }

    /// Each group's rate, step by step.
    pub fn series(&self, grid: &Grid) -> BTreeMap<Key, Series> {
        let mut steps = vec![Vec::new(); grid.len];
        for &(entry, window, bytes) in &self.crossing.entries {
            grid.shares(window)
                .for_each(|(step, share)| steps[step].push((entry, crate::series::whole(share * bytes as f64))));
        }
        let mut all: BTreeMap<Key, Series> = BTreeMap::new();
        for (step, entries) in steps.into_iter().enumerate() {
            for (key, row) in group(charge(entries.into_iter()), self.by, self.teams) {
                all.entry(key).or_insert_with(|| vec![0.0; grid.len])[step] =
                    row.bytes as f64 / grid.step.as_secs_f64();
            }
        }
        all
    }
}
