//! The claims on one direction of a link, and those on a host's link.

use std::collections::BTreeMap;
use std::time::Duration;

use super::address_map::{Census, Far};
use super::entries::{Entries, Entry, Numbered, Part};
use super::initiator;
use super::notes::Note;
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::intervals::Intervals;
use crate::model::owner::Role;
use crate::model::time::Span;
use crate::model::traffic::{Fare, Framing, Rate, Traffic};
use crate::samples::books::Timing;
use crate::samples::missing_reports::Absence;
use crate::topology::Port;

/// How one claim's TCP fared on its way across.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    /// Its place in [`Passages::accounts`].
    pub account: usize,
    pub window: Span,
    pub frames: u64,
    pub fare: Fare,
}

#[derive(Debug, Default)]
pub struct Passages<'a> {
    pub accounts: Numbered<Entry<'a>>,
    pub all: Vec<Passage>,
}

/// The claims on one direction of a link, in the measuring port's framing.
#[derive(Debug, Default)]
pub struct Crossing<'a> {
    /// Each byte is under the owner that it is charged to.
    pub entries: Entries<'a>,
    /// The bytes of each window, and the part of them that the senders' agents counted.
    pub counted: Vec<(Span, u64)>,
    pub by_senders: Vec<(Span, u64)>,
    pub has_receivers: bool,
    pub has_senders: bool,
    /// The counted claims as the agents counted them.
    pub raw: BTreeMap<Span, Traffic>,
    pub passages: Passages<'a>,
    /// Bytes that hosts on either side moved without knowing where to, or that late agents may yet claim.
    pub unplaced: Vec<(Span, u64)>,
    pub late: Vec<(Span, u64)>,
    /// Counted bytes that may not have crossed, or may be counted twice.
    pub unsure: Vec<(Span, u64)>,
    /// The bytes of each pair of sites that has several paths and no route.
    pub unrouted: BTreeMap<(&'a str, &'a str), Vec<(Span, u64)>>,
    /// The most that hosts and the sites' switches can have dropped: after the link and before the receivers' agents
    /// counted, and between the senders' agents and the link.
    pub dropped_by_receivers: Vec<(Span, u64)>,
    pub dropped_by_senders: Vec<(Span, u64)>,
    /// Bytes to or from addresses in no site, and bytes that bypassed the kernel. They may be a gap, and excuse none
    /// between sites.
    pub outside: Vec<(Span, u64)>,
    pub bypassed: Vec<(Span, u64)>,
    /// How many hosts on either side had an agent for each time, and those that owe reports.
    pub agents: BTreeMap<Span, usize>,
    pub absent: BTreeMap<&'a str, Vec<Absence>>,
    /// When any of them reported.
    pub reported: Intervals,
    /// When each hook was not active on each host.
    pub blind: BTreeMap<(&'a str, &'a str), Span>,
    /// The longest that an agent took to read its counters.
    pub lag: Duration,
    pub notes: BTreeMap<Note, Vec<(Span, u64)>>,
    /// On a group's uplinks, the counted bytes that agents outside it claim. They are not stored.
    pub of_visitors: Vec<(Span, u64)>,
}

impl<'a> Crossing<'a> {
    /// Once every claim is in.
    pub(super) fn settle(&mut self, timing: Timing) {
        self.counted = self.entries.by_window(|entry| entry.part != Part::Bid);
        self.by_senders = self.entries.by_window(|entry| entry.part != Part::Bid && !entry.received);
        for entry in self.entries.accounts.all.iter().filter(|entry| entry.part != Part::Bid) {
            self.has_receivers |= entry.received;
            self.has_senders |= !entry.received;
        }
        initiator::settle(&mut self.entries, timing);
    }

    pub fn count(&mut self, entry: Entry<'a>, window: Span, traffic: Traffic, framing: Framing) {
        self.entries.push(entry, window, framing.bytes(traffic));
        if entry.part != Part::Bid {
            *self.raw.entry(window).or_default() += traffic;
        }
    }

    pub(super) fn note_fare(&mut self, entry: Entry<'a>, window: Span, claim: &Claim) {
        // The acknowledgements of a transfer the other way say nothing of this one.
        let is_this_way =
            if entry.received { claim.rx.bytes > claim.tx.bytes } else { claim.tx.bytes >= claim.rx.bytes };
        if claim.fare.samples > 0 && is_this_way {
            let account = self.passages.accounts.place(entry);
            self.passages.all.push(Passage { account, window, frames: claim.tx.frames, fare: claim.fare });
        }
    }

    /// Drops inside a host, between its port and its agent's hooks.
    pub(super) fn note_drops(&mut self, report: &HostReport, interface: &str, received: bool) {
        use crate::model::host_health::Signal::*;
        let rises = report.vitals.nics.iter().filter(|nic| nic.name == interface).flat_map(|nic| &nic.rises);
        for rise in rises {
            // A qdisc drops aggregates, and a NIC frames. A driver can show them two seconds late.
            let span = Span::new(rise.span.start - Duration::from_secs(2), rise.span.end);
            match (rise.signal, received) {
                (RingFull | NicBufferFull | NoMemory | DroppedIn | Corrupted, true) => {
                    self.dropped_by_receivers
                        .push((span, rise.total.saturating_mul(crate::measure::meter::JUMBO_FRAME)));
                }
                (QdiscDropped | DroppedOut, false) => {
                    self.dropped_by_senders.push((span, rise.total.saturating_mul(1 << 16)))
                }
                _ => {}
            }
        }
    }

    pub(super) fn note_report(&mut self, host: &'a str, report: &'a HostReport) {
        self.lag = self.lag.max(report.lag);
        self.reported.add(report.span);
        for hook in &report.blind {
            let span = self.blind.entry((&hook.name, host)).or_insert(report.span);
            *span = span.hull(report.span);
        }
    }

    pub fn note(&mut self, note: Note, (window, bytes): (Span, u64)) {
        let amounts = self.notes.entry(note).or_default();
        match amounts.last_mut().filter(|(last, _)| *last == window) {
            Some((_, sum)) => *sum = sum.saturating_add(bytes),
            None => amounts.push((window, bytes)),
        }
    }

    /// Where the reports of `host` break off or resume, its peers' figures take over by clocks of their own.
    pub(super) fn note_handover(&mut self, census: &Census, host: &str, (window, bytes): (Span, u64), scope: Scope) {
        let mut absences = census.absences.get(host).into_iter().flatten();
        if absences.any(|absence| absence.span.end == window.start || absence.span.start == window.end) {
            self.unsure.push((window, bytes.min(scope.line_rate.bytes_in(census.books.timing.clock_error))));
        }
    }

    /// Any agent that is awaited may yet claim what hosts without one moved, at up to the rate `most`.
    pub(super) fn note_late_visitors(&mut self, census: &Census, most: Rate) {
        let windows = census.awaited.spans().iter().flat_map(|span| span.steps(census.books.timing.window));
        self.late.extend(windows.map(|window| (window, most.bytes_in(window.duration()))));
    }

    /// `most` is the rate that the host cannot have exceeded.
    pub(super) fn note_host(&mut self, census: &Census<'a>, host: &'a str, most: Rate) {
        let absences = &census.absences[host];
        for absence in absences.iter().filter(|absence| absence.awaited || absence.distrust.is_some()) {
            // By the window, so that records of adjoining spans agree on when these bytes may have moved.
            let windows = absence.span.steps(census.books.timing.window).filter_map(|one| one.overlap(absence.span));
            self.late.extend(windows.map(|window| (window, most.bytes_in(window.duration()))));
        }
        if !absences.is_empty() {
            self.absent.insert(host, absences.clone());
        }
        let spans = census.books.reports(host).map(|report| report.span).chain(absences.iter().map(|one| one.span));
        if let Some(span) = spans.reduce(Span::hull) {
            *self.agents.entry(span).or_default() += 1;
        }
    }
}

/// The question that both kinds of link ask.
#[derive(Clone, Copy)]
pub struct Scope {
    pub framing: Framing,
    pub line_rate: Rate,
    /// On a host's link, each owner's peers and round trips are wanted, which takes several times as long.
    pub with_peers: bool,
}

/// One entry for each owner and role.
fn count_without_peers<'a>(
    crossing: &mut Crossing<'a>,
    host: &'a str,
    received: bool,
    report: &'a HostReport,
    interface: &InterfaceReport,
    framing: Framing,
) {
    let mut sums = vec![[Traffic::default(); 2]; report.owners.len()];
    for claim in &interface.claims {
        sums[claim.owner][usize::from(claim.role == Role::Accepted)] += if received { claim.rx } else { claim.tx };
    }
    for (owner, sums) in report.owners.iter().zip(sums) {
        for (role, traffic) in [Role::Unknown, Role::Accepted].into_iter().zip(sums).filter(|(_, sum)| !sum.is_empty())
        {
            let far = Far::Peer(&Peer::Unknown);
            let entry = Entry { part: Part::Own, host, owner, received, role, far, port: None, sites: ("", "") };
            crossing.count(entry, report.span, traffic, framing);
        }
    }
}

/// A host's link carries everything on its interface.
pub fn on_host_link<'a>(census: &Census<'a>, ports: &[&Port], received: bool, scope: Scope) -> Crossing<'a> {
    let mut crossing = Crossing::default();
    let Some((&host, _)) = ports.first().and_then(|port| census.absences.get_key_value(port.device.as_str())) else {
        return crossing;
    };
    for report in census.books.reports(host) {
        for interface in report.interfaces.iter().filter(|own| ports.iter().any(|port| port.name == own.name)) {
            crossing.note_report(host, report);
            crossing.note_drops(report, &interface.name, received);
            if !scope.with_peers {
                count_without_peers(&mut crossing, host, received, report, interface, scope.framing);
                continue;
            }
            for claim in &interface.claims {
                let owner = &report.owners[claim.owner];
                let far = census.place(&claim.peer, report.span).1;
                let entry = Entry {
                    part: Part::Own,
                    host,
                    owner,
                    received,
                    role: claim.role,
                    far,
                    port: claim.port,
                    sites: ("", ""),
                };
                crossing.count(entry, report.span, if received { claim.rx } else { claim.tx }, scope.framing);
                crossing.note_fare(entry, report.span, claim);
            }
        }
    }
    crossing.note_host(census, host, scope.line_rate);
    crossing.settle(census.books.timing);
    crossing
}
