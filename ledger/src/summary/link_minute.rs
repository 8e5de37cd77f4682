//! The samples of a link between sites, or of a group's uplinks, for one minute, as they are stored.
//!
//! They stand for every host's reports, so any part of the minute has its record without those being read. They hold
//! the minute's margins too, and are kept as long as the reports.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link_samples::{Carries, Claims, LinkSamples, Misnamed};
use super::owners::StoredOwner;
use super::record::{Record, is_turned};
use super::summarise::Summariser;
use crate::attribute::address_map::Far;
use crate::attribute::entries::{Entry, Numbered, Part};
use crate::attribute::link_claims::{Crossing, Passage, Passages};
use crate::attribute::notes::Note;
use crate::flows::points::Sampling;
use crate::measure::link::Member;
use crate::measure::meter::Meter;
use crate::model::host_sample::Peer;
use crate::model::intervals::Intervals;
use crate::model::owner::{Owner, Role};
use crate::model::port_sample::{Habits, PortSample};
use crate::model::service_port::ServicePort;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Fare, Framing, Traffic, add};
use crate::samples::books::Timing;
use crate::samples::missing_reports::Absence;
use crate::topology::Link;

type Amounts = Vec<(Span, u64)>;

/// An [`Entry`]: its host, owner, whether it received, its role, far end, sites and port, with names by their numbers.
#[derive(Debug, Serialize, Deserialize)]
struct Account(usize, usize, bool, Role, Result<usize, Peer>, [usize; 2], #[serde(default)] Option<ServicePort>);

/// Whose one direction's claims are.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Charged {
    accounts: Vec<Account>,
    windows: Vec<Span>,
    amounts: Vec<(usize, usize, u64)>,
    /// Each an account and a window, with the frames, retransmits, summed round trips and their number.
    fares: Vec<(usize, usize, [u64; 4])>,
    /// The accounts that are a [`Part::StandIn`].
    #[serde(default)]
    stand_ins: BTreeSet<usize>,
}

/// Nearly all of a minute's size, and so stored apart from the rest.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MinuteOwners {
    names: Vec<String>,
    owners: Vec<StoredOwner>,
    ways: [Charged; 2],
    #[serde(default)]
    sampling: [Sampling; 2],
}

/// A [`Crossing`] without its owners.
#[derive(Debug, Serialize, Deserialize)]
struct Totals {
    carries: Carries,
    framing: Framing,
    /// In the order of [`amounts`].
    amounts: [Amounts; 9],
    unrouted: Vec<(String, String, Amounts)>,
    raw: Vec<(Span, Traffic)>,
    has_receivers: bool,
    has_senders: bool,
    agents: BTreeMap<Span, usize>,
    absent: Vec<(String, Vec<Absence>)>,
    reported: Intervals,
    blind: Vec<(String, String, Span)>,
    lag: Duration,
    #[serde(default)]
    notes: Vec<(Note, Amounts)>,
}

type EndSamples = (Habits, Vec<PortSample>);

#[derive(Debug, Serialize, Deserialize)]
pub struct LinkMinute {
    /// Less than a minute if the configuration changed within it.
    pub span: Span,
    pub ports: [BTreeSet<String>; 2],
    timing: Timing,
    horizon: Time,
    members: Vec<(Link, [EndSamples; 2])>,
    ways: [Totals; 2],
    misnamed: Option<Misnamed>,
    #[serde(skip)]
    pub owners: MinuteOwners,
}

fn amounts<'c>(crossing: &'c mut Crossing) -> [&'c mut Amounts; 9] {
    let Crossing {
        counted,
        by_senders,
        late,
        unplaced,
        unsure,
        outside,
        bypassed,
        dropped_by_receivers,
        dropped_by_senders,
        ..
    } = crossing;
    [counted, by_senders, late, unplaced, unsure, outside, bypassed, dropped_by_receivers, dropped_by_senders]
}

/// One for each span.
fn summed(amounts: &[(Span, u64)]) -> Amounts {
    let mut sums: BTreeMap<Span, u64> = BTreeMap::new();
    amounts.iter().for_each(|&(span, bytes)| add(sums.entry(span).or_default(), bytes));
    sums.into_iter().collect()
}

impl Totals {
    fn of(Claims { carries, crossing, framing, .. }: &mut Claims) -> Self {
        let unrouted = crossing.unrouted.iter().map(|(&(from, to), all)| (from.into(), to.into(), summed(all)));
        Self {
            carries: carries.clone(),
            framing: *framing,
            unrouted: unrouted.collect(),
            raw: crossing.raw.iter().map(|(span, raw)| (*span, *raw)).collect(),
            has_receivers: crossing.has_receivers,
            has_senders: crossing.has_senders,
            agents: crossing.agents.clone(),
            absent: crossing.absent.iter().map(|(&host, all)| (host.into(), all.clone())).collect(),
            reported: crossing.reported.clone(),
            blind: crossing.blind.iter().map(|(&(hook, host), &span)| (hook.into(), host.into(), span)).collect(),
            lag: crossing.lag,
            notes: crossing.notes.iter().map(|(note, all)| (note.clone(), summed(all))).collect(),
            amounts: amounts(crossing).map(|all| summed(all)),
        }
    }

    fn add_to<'a>(&'a self, crossing: &mut Crossing<'a>, is_own: impl Fn(Span) -> bool + Copy) {
        let own = |all: &'a Amounts| all.iter().copied().filter(move |(span, _)| is_own(*span));
        amounts(crossing).into_iter().zip(&self.amounts).for_each(|(all, more)| all.extend(own(more)));
        for (from, to, all) in &self.unrouted {
            crossing.unrouted.entry((from, to)).or_default().extend(own(all));
        }
        self.notes.iter().for_each(|(note, all)| crossing.notes.entry(note.clone()).or_default().extend(own(all)));
        crossing.raw.extend(self.raw.iter().copied().filter(|(span, _)| is_own(*span)));
        crossing.has_receivers |= self.has_receivers;
        crossing.has_senders |= self.has_senders;
        crossing.agents.clone_from(&self.agents);
        self.absent.iter().for_each(|(host, all)| crossing.absent.entry(host).or_default().extend(all));
        crossing.reported.merge(&self.reported);
        crossing.blind.extend(self.blind.iter().map(|(hook, host, span)| ((hook.as_str(), host.as_str()), *span)));
        crossing.lag = crossing.lag.max(self.lag);
    }
}

impl MinuteOwners {
    fn of<'a>(ways: &mut [Claims<'a>; 2]) -> Self {
        let mut names: Numbered<&'a str> = Numbered::default();
        let mut owners: Numbered<&'a Owner> = Numbered::default();
        let sampling = ways.each_mut().map(|way| std::mem::take(&mut way.sampling).into_owned());
        let ways = ways.each_mut().map(|Claims { crossing, .. }| {
            let mut entries = std::mem::take(&mut crossing.entries);
            let Passages { accounts, all: passages } = std::mem::take(&mut crossing.passages);
            let places: Vec<usize> = accounts.all.into_iter().map(|entry| entries.accounts.place(entry)).collect();
            let fare = |Passage { account, window, frames, fare }| {
                let figures = [frames, fare.retransmits, fare.rtt_micros, fare.samples];
                (places[account], entries.windows.place(window), figures)
            };
            let fares = passages.into_iter().map(fare).collect();
            let account = |entry: &Entry<'a>| {
                let far = match entry.far {
                    Far::Host(host) => Ok(names.place(host)),
                    Far::Peer(peer) => Err(peer.clone()),
                };
                let [host, from, to] = [entry.host, entry.sites.0, entry.sites.1].map(|name| names.place(name));
                Account(host, owners.place(entry.owner), entry.received, entry.role, far, [from, to], entry.port)
            };
            let accounts = entries.accounts.all.iter().map(account).collect();
            let stand_ins = (0..).zip(&entries.accounts.all).filter(|(_, entry)| entry.part == Part::StandIn);
            let stand_ins = stand_ins.map(|(place, _)| place).collect();
            Charged { accounts, windows: entries.windows.all, amounts: entries.amounts, fares, stand_ins }
        });
        let owners = owners.all.into_iter().cloned().map(StoredOwner).collect();
        Self { names: names.all.into_iter().map(String::from).collect(), owners, ways, sampling }
    }

    fn add_to<'a>(&'a self, way: usize, crossing: &mut Crossing<'a>, is_own: impl Fn(Span) -> bool) {
        let Charged { accounts, windows, amounts, fares, stand_ins } = &self.ways[way];
        let entry = |place, Account(host, owner, received, role, far, [from, to], port): &'a Account| Entry {
            part: if stand_ins.contains(&place) { Part::StandIn } else { Part::Own },
            host: &self.names[*host],
            owner: &self.owners[*owner].0,
            received: *received,
            role: *role,
            port: *port,
            far: far.as_ref().map_or_else(Far::Peer, |host| Far::Host(&self.names[*host])),
            sites: (&self.names[*from], &self.names[*to]),
        };
        let entries = &mut crossing.entries;
        let places: Vec<usize> =
            accounts.iter().enumerate().map(|(place, one)| entries.accounts.place(entry(place, one))).collect();
        let own: Vec<_> = windows.iter().map(|&span| is_own(span).then(|| entries.windows.place(span))).collect();
        let amounts =
            amounts.iter().filter_map(|&(account, window, bytes)| Some((places[account], own[window]?, bytes)));
        entries.amounts.extend(amounts);
        let (passages, mut among_passages) = (&mut crossing.passages, vec![None; accounts.len()]);
        passages.all.reserve(fares.len());
        for &(account, window, [frames, retransmits, rtt_micros, samples]) in
            fares.iter().filter(|one| own[one.1].is_some())
        {
            let entry = entries.accounts.all[places[account]];
            let account = *among_passages[account].get_or_insert_with(|| passages.accounts.place(entry));
            let fare = Fare { retransmits, rtt_micros, samples };
            passages.all.push(Passage { account, window: windows[window], frames, fare });
        }
    }
}

impl LinkMinute {
    pub fn of(mut samples: LinkSamples, span: Span) -> Self {
        let member = |Member { link, meters }: &Member| {
            ((*link).clone(), meters.each_ref().map(|meter| (meter.habits, meter.samples.to_vec())))
        };
        Self {
            span,
            ports: samples.port_keys(),
            timing: samples.timing,
            horizon: samples.horizon,
            members: samples.members.iter().map(member).collect(),
            ways: samples.ways.each_mut().map(Totals::of),
            owners: MinuteOwners::of(&mut samples.ways),
            misnamed: samples.misnamed,
        }
    }

    /// With its first end where `ports` has its first. `None` if it is of another link.
    pub fn facing(mut self, ports: &[BTreeSet<String>; 2]) -> Option<Self> {
        if is_turned(&self.ports, ports)? {
            self.ports.reverse();
            self.ways.reverse();
            self.owners.ways.reverse();
            self.owners.sampling.reverse();
            for (link, meters) in &mut self.members {
                link.ends.reverse();
                meters.reverse();
            }
        }
        Some(self)
    }

    /// Of the part of it that is in `span`.
    pub fn record(&self, span: Span) -> Option<Record> {
        Some(Summariser::of(&Self::samples(&[self])?).record_with_rates(span.overlap(self.span)?))
    }

    /// Of minutes in order of time, with the members of the last. A window that is in the margins of several is taken
    /// from the one that it ends in. Only a single minute has its flow samples. `None` if there are none.
    pub fn samples<'a>(minutes: &[&'a Self]) -> Option<LinkSamples<'a>> {
        let last = *minutes.last()?;
        let member = |(link, meters): &'a (Link, [(Habits, Vec<PortSample>); 2])| {
            let meter = |end: usize| {
                let all = minutes.iter().flat_map(|minute| &minute.members);
                let same = all.filter(|(other, _)| other.ends[end] == link.ends[end]);
                let mut samples: Vec<PortSample> = same.flat_map(|(_, meters)| meters[end].1.iter().copied()).collect();
                samples.sort_unstable();
                samples.dedup();
                Meter::of(link.ends[end].clone(), meters[end].0, samples.into())
            };
            Member { link, meters: [0, 1].map(meter) }
        };
        let ways = [0, 1].map(|way| {
            let mut crossing = Crossing::default();
            let mut after = Time::MIN;
            for (place, minute) in minutes.iter().enumerate() {
                let until = if place + 1 == minutes.len() { Time::MAX } else { minute.span.end };
                let is_own = move |window: Span| after < window.end && window.end <= until;
                minute.ways[way].add_to(&mut crossing, is_own);
                minute.owners.add_to(way, &mut crossing, is_own);
                after = until;
            }
            let sampling =
                crate::only(minutes).map(|only| Cow::Borrowed(&only.owners.sampling[way])).unwrap_or_default();
            Claims { carries: last.ways[way].carries.clone(), crossing, framing: last.ways[way].framing, sampling }
        });
        let members = last.members.iter().map(member).collect();
        Some(LinkSamples { timing: last.timing, horizon: last.horizon, members, ways, misnamed: last.misnamed.clone() })
    }
}
