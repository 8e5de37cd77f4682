//! The claims on a link between sites, written down for one minute and joined again for many.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::attribute::address_map::Far;
use crate::attribute::entries::{Entry, Numbered, Part};
use crate::attribute::link_claims::{Crossing, Passage, Scope};
use crate::measure::link::{Measurement, share_within};
use crate::model::host_sample::Peer;
use crate::model::owner::{Owner, Role};
use crate::model::time::Span;
use crate::model::traffic::{Fare, Framing, Traffic};
use crate::query::explain::Explainer;
use crate::samples::missing_reports::Absence;
use crate::summary::rollup;
use crate::topology::Bundle;

type Amounts = Vec<(Span, u64)>;

/// An [`Entry`]: its part, host, owner, whether it received, its role, far end and sites.
#[derive(Debug, Serialize, Deserialize)]
struct Account(Part, usize, usize, bool, Role, Result<usize, Peer>, [usize; 2]);

/// A [`Crossing`], with all that reaches into the minute. Names, owners, accounts and windows are by their numbers.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Leg {
    framing: Framing,
    accounts: Vec<Account>,
    windows: Vec<Span>,
    amounts: Vec<(usize, usize, u64)>,
    /// Each with its frames, retransmits, summed round trips and their number, over the minute.
    fares: Vec<(Account, [u64; 4])>,
    raw: Vec<(Span, Traffic)>,
    /// In the order of [`doubts`].
    doubts: [Amounts; 6],
    late: Amounts,
    unrouted: Vec<([usize; 2], Amounts)>,
    reporting: Vec<usize>,
    reported: Vec<Span>,
    absent: Vec<(usize, Span, bool)>,
    blind: Vec<(usize, Vec<usize>)>,
    lag: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Digest {
    minute: Span,
    names: Vec<String>,
    owners: Vec<Owner>,
    /// The first is from the site whose name sorts first.
    legs: [Leg; 2],
}

fn doubts<'c>(crossing: &'c mut Crossing) -> [&'c mut Amounts; 6] {
    let Crossing { unplaced, unsure, dropped_by_receivers, dropped_by_senders, outside, bypassed, .. } = crossing;
    [unplaced, unsure, dropped_by_receivers, dropped_by_senders, outside, bypassed]
}

/// One for each span that reaches into `minute`.
fn summed(amounts: impl IntoIterator<Item = (Span, u64)>, minute: Span) -> Amounts {
    let mut sums: BTreeMap<Span, u64> = BTreeMap::new();
    for (span, bytes) in amounts.into_iter().filter(|(span, _)| span.overlap(minute).is_some()) {
        let sum = sums.entry(span).or_default();
        *sum = sum.saturating_add(bytes);
    }
    sums.into_iter().collect()
}

#[derive(Default)]
struct Writer<'a> {
    names: Numbered<&'a str>,
    owners: Numbered<&'a Owner>,
}

impl<'a> Writer<'a> {
    fn account(&mut self, entry: &Entry<'a>) -> Account {
        let far = match entry.far {
            Far::Host(host) => Ok(self.names.place(host)),
            Far::Peer(peer) => Err(peer.clone()),
        };
        let [host, from, to] = [entry.host, entry.sites.0, entry.sites.1].map(|name| self.names.place(name));
        Account(entry.part, host, self.owners.place(entry.owner), entry.received, entry.role, far, [from, to])
    }

    fn fares(&mut self, passages: &[Passage<'a>]) -> Vec<(Account, [u64; 4])> {
        let (mut entries, mut sums) = (Numbered::default(), Vec::<[u64; 4]>::new());
        for &Passage { entry, frames, fare, .. } in passages {
            let place = entries.place(entry);
            sums.resize(entries.all.len(), [0; 4]);
            let more = [frames, fare.retransmits, fare.rtt_micros, fare.samples];
            sums[place].iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
        }
        entries.all.iter().map(|entry| self.account(entry)).zip(sums).collect()
    }

    fn leg(&mut self, mut crossing: Crossing<'a>, minute: Span, framing: Framing) -> Leg {
        let doubts = doubts(&mut crossing).map(|amounts| summed(amounts.drain(..), minute));
        // An absence has no end of its own while it lasts, so each minute keeps its own part.
        let late = crossing
            .late
            .iter()
            .filter_map(|&(span, most)| Some((span.overlap(minute)?, share_within(minute, span, most))));
        let absences = crossing.absent.iter().flat_map(|(&host, all)| all.iter().map(move |one| (host, one)));
        let Crossing { entries, unrouted, blind, .. } = &crossing;
        let is_within = |&(_, window, _): &(usize, usize, u64)| entries.windows.all[window].overlap(minute).is_some();
        Leg {
            framing,
            accounts: entries.accounts.all.iter().map(|entry| self.account(entry)).collect(),
            windows: entries.windows.all.clone(),
            amounts: entries.amounts.iter().copied().filter(is_within).collect(),
            fares: self.fares(&crossing.passages),
            raw: crossing
                .raw
                .iter()
                .filter(|(span, _)| span.overlap(minute).is_some())
                .map(|(s, t)| (*s, *t))
                .collect(),
            doubts,
            late: summed(late, minute),
            unrouted: unrouted
                .iter()
                .map(|(&(a, b), all)| ([a, b].map(|site| self.names.place(site)), summed(all.iter().copied(), minute)))
                .collect(),
            reporting: crossing.reporting.iter().map(|host| self.names.place(host)).collect(),
            reported: crossing.reported.spans().iter().filter_map(|span| span.overlap(minute)).collect(),
            absent: absences
                .filter_map(|(host, one)| Some((self.names.place(host), one.span.overlap(minute)?, one.awaited)))
                .collect(),
            blind: blind
                .iter()
                .map(|(hook, hosts)| {
                    (self.names.place(hook), hosts.iter().map(|host| self.names.place(host)).collect())
                })
                .collect(),
            lag: crossing.lag,
        }
    }
}

impl Digest {
    /// With its link's key. The explainer's span must hold the minute, and its books a window more on each side.
    pub fn of(explainer: &Explainer, bundle: &Bundle, minute: Span) -> Option<(String, Self)> {
        let ((key, is_turned), mut writer) = (rollup::key(explainer.books.topology, bundle)?, Writer::default());
        let legs = [0, 1].map(|leg| {
            let from = leg ^ usize::from(is_turned);
            let seen = Measurement::take(explainer.books, &bundle.members, from, minute.widen(super::MINUTE));
            let scope = Scope { asked: minute, strict: true, ..explainer.scope(seen.as_ref()) };
            writer.leg(explainer.claims(bundle, from, scope).unwrap_or_default().0, minute, scope.framing)
        });
        let names = writer.names.all.into_iter().map(String::from).collect();
        Some((key, Self { minute, names, owners: writer.owners.all.into_iter().cloned().collect(), legs }))
    }

    /// Some agent's reports were still awaited.
    pub fn is_awaiting(&self) -> bool {
        self.legs.iter().any(|leg| !leg.late.is_empty())
    }

    fn entry<'a>(&'a self, Account(part, host, owner, received, role, far, [from, to]): &'a Account) -> Entry<'a> {
        Entry {
            part: *part,
            host: &self.names[*host],
            owner: &self.owners[*owner],
            received: *received,
            role: *role,
            far: far.as_ref().map_or_else(Far::Peer, |host| Far::Host(&self.names[*host])),
            sites: (&self.names[*from], &self.names[*to]),
        }
    }

    /// What reaches into several minutes is in each, and is taken from the one that it ends in, or else the last.
    fn add_to<'a>(&'a self, crossing: &mut Crossing<'a>, leg: &'a Leg, is_last: bool, scope: Scope) {
        let (is_own, name) =
            (|span: Span| is_last || span.end <= self.minute.end, |at: &usize| self.names[*at].as_str());
        let own = |amounts: &'a Amounts| amounts.iter().copied().filter(move |(span, _)| is_own(*span));
        let entries = &mut crossing.entries;
        let accounts: Vec<usize> = leg.accounts.iter().map(|one| entries.accounts.place(self.entry(one))).collect();
        let windows: Vec<_> =
            leg.windows.iter().map(|&span| is_own(span).then(|| entries.windows.place(span))).collect();
        let amounts = leg.amounts.iter();
        entries
            .amounts
            .extend(amounts.filter_map(|&(one, window, bytes)| Some((accounts[one], windows[window]?, bytes))));
        crossing.passages.extend(leg.fares.iter().map(|(account, [frames, retransmits, rtt_micros, samples])| {
            let fare = Fare { retransmits: *retransmits, rtt_micros: *rtt_micros, samples: *samples };
            Passage { entry: self.entry(account), window: self.minute, frames: *frames, fare }
        }));
        for &(window, raw) in leg.raw.iter().filter(|(span, _)| is_own(*span)) {
            *crossing.raw.entry(window).or_default() += raw;
            // The link may now be measured at its other end.
            let misframed = leg.framing.bytes(raw).abs_diff(scope.framing.bytes(raw));
            crossing.unsure.extend((misframed > 0).then_some((window, misframed)));
        }
        doubts(crossing).into_iter().zip(&leg.doubts).for_each(|(all, more)| all.extend(own(more)));
        for ([from, to], amounts) in &leg.unrouted {
            crossing.unrouted.entry((name(from), name(to))).or_default().extend(own(amounts));
        }
        crossing.late.extend(&leg.late);
        crossing.reported.extend(leg.reported.iter().copied());
        crossing.lag = crossing.lag.max(leg.lag);
        for &(host, span, awaited) in leg.absent.iter().filter(|(_, span, _)| span.overlap(scope.asked).is_some()) {
            crossing.absent.entry(name(&host)).or_default().push(Absence { span, awaited });
        }
        if self.minute.overlap(scope.asked).is_some() {
            crossing.reporting.extend(leg.reporting.iter().map(name));
            for (hook, hosts) in &leg.blind {
                crossing.blind.entry(name(hook)).or_default().extend(hosts.iter().map(name));
            }
        }
    }
}

/// `digests` are of minutes in a row.
pub(super) fn join<'a>(digests: &'a [Digest], leg: usize, scope: Scope) -> Crossing<'a> {
    let mut crossing = Crossing::default();
    crossing.entries.amounts.reserve(digests.iter().map(|digest| digest.legs[leg].amounts.len()).sum());
    crossing.passages.reserve(digests.iter().map(|digest| digest.legs[leg].fares.len()).sum());
    for (place, digest) in digests.iter().enumerate() {
        digest.add_to(&mut crossing, &digest.legs[leg], place + 1 == digests.len(), scope);
    }
    crossing
}
