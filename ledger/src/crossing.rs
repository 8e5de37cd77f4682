//! Which claims cross a link, so that every byte is counted once.
//!
//! Between sites, bytes from A to B are all that B's agents received from A, and what A's agents sent to those of
//! B's addresses that have no agent. The receiver's figure is preferred because it leaves out what the link dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::attendance::Absence;
use crate::census::{Census, Far};
use crate::owner::{Kind, Owner, Role};
use crate::report::{Claim, HostReport, InterfaceReport, Peer};
use crate::time::Span;
use crate::topology::Port;
use crate::traffic::{Framing, Rate};

/// How a claim takes part in the books of one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// Counted, and charged to its own owner.
    Own,
    /// Counted, but accepted from an agent: charged to the sender if one says that it opened the connection.
    Pooled,
    /// Not counted, since the receiver's agent counts it; it says who opened.
    Bid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry<'a> {
    pub part: Part,
    pub host: &'a str,
    pub owner: &'a Owner,
    pub received: bool,
    pub role: Role,
    pub far: Far<'a>,
    /// The sending and the receiving site.
    pub sites: (&'a str, &'a str),
}

/// The claims on one direction of a link, in the measuring port's framing.
#[derive(Debug, Default)]
pub struct Crossing<'a> {
    pub entries: Vec<(Entry<'a>, Span, u64)>,
    /// Bytes that hosts on either side moved without knowing where to, or that late agents may yet claim.
    pub unplaced: Vec<(Span, u64)>,
    pub late: Vec<(Span, u64)>,
    /// Bytes to or from addresses in no site, and bytes that bypassed the kernel. They excuse no gap, but may be it.
    pub outside: Vec<(Span, u64)>,
    pub bypassed: Vec<(Span, u64)>,
    /// The hosts on either side that reported, and those that owe reports.
    pub reporting: BTreeSet<&'a str>,
    pub absent: BTreeMap<&'a str, Vec<Absence>>,
    /// The hooks that were not active, each with its hosts.
    pub blind: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The longest that an agent took to read its counters.
    pub lag: Duration,
}

impl<'a> Crossing<'a> {
    /// Each counted claim's window and bytes.
    pub fn counted(&self) -> impl Iterator<Item = (Span, u64)> {
        self.entries.iter().filter(|(entry, ..)| entry.part != Part::Bid).map(|&(_, span, bytes)| (span, bytes))
    }

    fn note_report(&mut self, host: &'a str, report: &'a HostReport, asked: Span) {
        self.lag = self.lag.max(report.lag);
        if report.span.overlap(asked).is_some() {
            self.reporting.insert(host);
            for hook in &report.blind {
                self.blind.entry(&hook.name).or_default().insert(host);
            }
        }
    }

    fn note_absences(&mut self, host: &'a str, absences: &[Absence], most: Rate, asked: Span) {
        for absence in absences {
            if absence.awaited {
                self.late.push((absence.span, most.bytes_in(absence.span.duration())));
            }
            if absence.span.overlap(asked).is_some() {
                self.absent.entry(host).or_default().push(*absence);
            }
        }
    }
}

/// The question that both kinds of link ask.
#[derive(Clone, Copy)]
pub struct Scope {
    /// The span whose claims are wanted, with room for timing error.
    pub asked: Span,
    pub framing: Framing,
    pub line_rate: Rate,
}

/// A host's link carries everything on its interface.
pub fn on_host_link<'a>(census: &Census<'a>, port: &'a Port, received: bool, scope: Scope) -> Crossing<'a> {
    let mut crossing = Crossing::default();
    let host = port.device.as_str();
    for report in census.books.reports(host) {
        for interface in report.interfaces.iter().filter(|interface| interface.name == port.name) {
            crossing.note_report(host, report, scope.asked);
            for claim in &interface.claims {
                let (owner, far) = (&report.owners[claim.owner], census.place(&claim.peer, report.span).1);
                let entry = Entry { part: Part::Own, host, owner, received, role: claim.role, far, sites: ("", "") };
                let bytes = scope.framing.bytes(if received { claim.rx } else { claim.tx });
                crossing.entries.push((entry, report.span, bytes));
            }
        }
    }
    let absences = census.absences.get(host).map_or(&[][..], Vec::as_slice);
    crossing.note_absences(host, absences, scope.line_rate, scope.asked);
    crossing
}

/// The traffic from the sites in `from` to those in `to`.
pub fn between<'a>(census: &Census<'a>, from: &BTreeSet<&str>, to: &BTreeSet<&str>, scope: Scope) -> Crossing<'a> {
    let mut walk = Walk { census, scope, crossing: Crossing::default(), groups: BTreeMap::new() };
    let on_a_side = |site: &&str| from.contains(site) || to.contains(site);
    for (&host, absences) in &census.absences {
        let mut involved = false;
        for report in census.books.reports(host) {
            for interface in &report.interfaces {
                if let Some(site) = census.site(host, &interface.name, &interface.addresses).filter(on_a_side) {
                    let received = to.contains(site);
                    let seat = Seat { host, site, received, other_side: if received { from } else { to } };
                    walk.interface(&seat, report, interface);
                    involved = true;
                }
            }
        }
        let known = census.books.roster.get(host).into_iter().flat_map(|known| &known.interfaces);
        let placed = known.filter(|i| census.site(host, &i.name, &i.addresses).as_ref().is_some_and(on_a_side));
        let speeds: Vec<u64> = placed.map(|interface| interface.speed.unwrap_or(scope.line_rate).0).collect();
        if involved || !speeds.is_empty() {
            let most = Some(crate::traffic::total(speeds)).filter(|&sum| sum > 0).map_or(scope.line_rate, Rate);
            walk.crossing.note_absences(host, absences, most.min(scope.line_rate), scope.asked);
        }
    }
    let Walk { mut crossing, groups, .. } = walk;
    crossing.entries.extend(groups.into_iter().map(|((span, _), (bytes, entry))| (entry, span, bytes)));
    crossing
}

/// One host's place in one direction of a link between sites.
struct Seat<'a, 'b> {
    host: &'a str,
    site: &'a str,
    received: bool,
    other_side: &'b BTreeSet<&'b str>,
}

struct Walk<'a, 'b> {
    census: &'b Census<'a>,
    scope: Scope,
    crossing: Crossing<'a>,
    /// Multicast crosses once however many hosts receive it: the largest figure per window, source and group.
    groups: BTreeMap<(Span, &'a Peer), (u64, Entry<'a>)>,
}

impl<'a> Walk<'a, '_> {
    fn interface(&mut self, seat: &Seat<'a, '_>, report: &'a HostReport, interface: &'a InterfaceReport) {
        self.crossing.note_report(seat.host, report, self.scope.asked);
        for claim in &interface.claims {
            let bytes = self.scope.framing.bytes(if seat.received { claim.rx } else { claim.tx });
            if bytes > 0 {
                self.claim(seat, report.span, &report.owners[claim.owner], claim, bytes);
            }
        }
    }

    fn claim(&mut self, seat: &Seat<'a, '_>, window: Span, owner: &'a Owner, claim: &'a Claim, bytes: u64) {
        let crossing = &mut self.crossing;
        match (owner.kind, &claim.peer) {
            (_, Peer::Local | Peer::Group { source: None, .. }) => return,
            (Kind::Bypass, _) => return crossing.bypassed.push((window, bytes)),
            (_, Peer::Unknown) => return crossing.unplaced.push((window, bytes)),
            _ => {}
        }
        let (site, far, answered) = self.census.place(&claim.peer, window);
        let Some(site) = site else { return crossing.outside.push((window, bytes)) };
        if !seat.other_side.contains(site) {
            return;
        }
        if owner.kind == Kind::Forwarded {
            // The real end may have an agent of its own, and then this would count its bytes twice.
            return crossing.unplaced.push((window, bytes));
        }
        let sites = if seat.received { (site, seat.site) } else { (seat.site, site) };
        let entry =
            |part| Entry { part, host: seat.host, owner, received: seat.received, role: claim.role, far, sites };
        let opened = claim.role == Role::Opened;
        if matches!(claim.peer, Peer::Group { .. }) {
            let largest = self.groups.entry((window, &claim.peer)).or_insert((0, entry(Part::Own)));
            *largest = (*largest).max((bytes, entry(Part::Own)));
        } else if seat.received {
            let part = if opened || answered.is_zero() { Part::Own } else { Part::Pooled };
            crossing.entries.push((entry(part), window, bytes));
        } else if answered.is_zero() {
            crossing.entries.push((entry(Part::Own), window, bytes));
        } else {
            if answered < window.duration() {
                // The receiver's agent started or stopped in this window and may have missed any of these.
                crossing.unplaced.push((window, bytes));
            }
            if opened {
                crossing.entries.push((entry(Part::Bid), window, bytes));
            }
        }
    }
}
