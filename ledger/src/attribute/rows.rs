//! The rows of a crossing for any part of its time: charged, with how their TCP fared, and grouped.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::address_map::Far;
use super::entries::{Entries, Entry};
use super::grouping::{Key, Teams, group};
use super::initiator::{self, RowKey};
use super::link_claims::{Crossing, Passages};
use crate::answer::ClaimRow;
use crate::answer::Grouping;
use crate::model::owner::Kind;
use crate::model::series::{Grid, Series, whole};
use crate::model::time::Span;
use crate::model::time::share_within;
use crate::model::traffic::{Fare, total};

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
    fn is_by_port(&self) -> bool {
        self.by == Some(Grouping::Port)
    }

    /// Only rows that are grouped by port are divided by it.
    fn as_asked<'e>(&self, entry: Entry<'e>) -> Entry<'e> {
        if self.is_by_port() { entry } else { entry.on_any_port() }
    }

    /// The smallest programs, which their agent folded, still have their ports. They are no list's last row.
    fn keep_its_port(&self, row: &mut ClaimRow) {
        if self.is_by_port() && row.owner.kind == Kind::Other {
            row.owner.kind = Kind::Process;
        }
    }

    /// Only a sender knows what it had to send again, so a row that received takes that from its peers' agents.
    fn add_fares(&self, rows: &mut [ClaimRow], span: Span) {
        let (mut own, mut between) = (HashMap::<RowKey, Sum>::default(), HashMap::<(&str, &str, _), Sum>::default());
        let Passages { accounts, all } = &self.crossing.passages;
        let mut sums: Vec<Option<Sum>> = vec![None; accounts.all.len()];
        for passage in all.iter().filter(|passage| share_within(span, passage.window, 100) >= 50) {
            add(sums[passage.account].get_or_insert_default(), (passage.fare, passage.frames));
        }
        for (entry, sum) in accounts.all.iter().zip(sums).filter_map(|(&entry, sum)| Some((self.as_asked(entry), sum?)))
        {
            add(own.entry((entry.host, entry.owner, entry.received, entry.port)).or_default(), sum);
            if let (Far::Host(receiver), false) = (entry.far, entry.received) {
                add(between.entry((entry.host, receiver, entry.port)).or_default(), sum);
            }
        }
        for row in rows.iter_mut().filter(|_| !own.is_empty()) {
            let Some(host) = row.host.as_deref() else { continue };
            let itself = own.get(&(host, &row.owner, row.received, row.port)).copied();
            let of_peers =
                row.peers.iter().filter_map(|share| between.get(&(share.peer.as_str(), host, row.port)).copied());
            let of_peers = of_peers.reduce(|mut sum, more| {
                add(&mut sum, more);
                sum
            });
            let senders = if row.received { of_peers } else { itself };
            row.rtt_ms = senders.or(itself).map(|(fare, _)| fare.rtt_micros as f64 / fare.samples as f64 / 1000.0);
            row.retransmitted = senders.map(|(fare, frames)| (fare.retransmits as f64 / frames.max(1) as f64).min(1.0));
        }
    }

    /// One for each owner and host, and by port for each port. `share` says how much of a window's bytes fall within `span`.
    pub fn each(&self, span: Span, share: impl Fn(Span, u64) -> u64) -> Vec<ClaimRow> {
        let accounts = self.crossing.entries.by_account(share);
        let mut rows = initiator::rows(accounts.map(|(entry, bytes)| (self.as_asked(entry), bytes)));
        self.add_fares(&mut rows, span);
        rows.iter_mut().for_each(|row| self.keep_its_port(row));
        rows
    }

    pub fn grouped(&self, span: Span) -> Vec<(Key, ClaimRow)> {
        group(&self.each(span, |window, bytes| share_within(span, window, bytes)), self.by, self.teams)
    }

    /// Each group's rate, step by step.
    pub fn series(&self, grid: &Grid) -> BTreeMap<Key, Series> {
        let Entries { accounts, windows, amounts } = &self.crossing.entries;
        let shares: Vec<Vec<(usize, f64)>> = windows.all.iter().map(|&window| grid.shares(window).collect()).collect();
        let mut steps = vec![vec![0u64; accounts.all.len()]; grid.len];
        for &(account, window, bytes) in amounts {
            for &(step, share) in &shares[window] {
                steps[step][account] = steps[step][account].saturating_add(whole(share * bytes as f64));
            }
        }
        let mut groups = BTreeMap::<Key, Vec<usize>>::new();
        for (account, entry) in accounts.all.iter().enumerate() {
            let (owner, host) = (entry.owner.clone(), (!entry.host.is_empty()).then(|| entry.host.into()));
            let mut row = ClaimRow { owner, host, port: entry.port, received: entry.received, ..ClaimRow::default() };
            self.keep_its_port(&mut row);
            groups.entry(Key::in_teams(&row, self.by, self.teams)).or_default().push(account);
        }
        let rates = |members: Vec<usize>| -> Series {
            let rate =
                |charged: &Vec<u64>| total(members.iter().map(|&at| charged[at])) as f64 / grid.step.as_secs_f64();
            steps.iter().map(rate).collect()
        };
        let all = groups.into_iter().map(|(key, members)| (key, rates(members)));
        all.filter(|(_, series)| series.iter().any(|&rate| rate > 0.0)).collect()
    }
}
