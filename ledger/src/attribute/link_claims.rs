//! Which claims cross a link, so that every byte is counted once.
//!
//! Between sites, bytes from A to B are all that B's agents received from A, and what A's agents sent to those of
//! B's addresses that have no agent. The receiver's figure is preferred because it leaves out what the link dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::address_map::{Census, Far};
use super::entries::{Entries, Entry, Part};
use super::initiator;
use super::nat::{Share, Translated};
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::intervals::Intervals;
use crate::model::owner::{Kind, Owner, Role};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Fare, Framing, Rate, Traffic, total};
use crate::samples::books::Timing;
use crate::samples::missing_reports::Absence;
use crate::topology::Port;
use crate::topology::routes::{Crosses, Way};

/// How one claim's TCP fared on its way across.
#[derive(Clone, Copy, Debug)]
pub struct Passage<'a> {
    pub entry: Entry<'a>,
    pub window: Span,
    pub frames: u64,
    pub fare: Fare,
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
    pub passages: Vec<Passage<'a>>,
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
    /// Bytes to or from addresses in no site, and bytes that bypassed the kernel. They excuse no gap, but may be it.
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
}

impl<'a> Crossing<'a> {
    /// Once every claim is in.
    fn settle(&mut self, timing: Timing) {
        self.counted = self.entries.by_window(|entry| entry.part != Part::Bid);
        self.by_senders = self.entries.by_window(|entry| entry.part == Part::Own && !entry.received);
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

    fn note_fare(&mut self, entry: Entry<'a>, window: Span, claim: &Claim) {
        // The acknowledgements of a transfer the other way say nothing of this one.
        let is_this_way =
            if entry.received { claim.rx.bytes > claim.tx.bytes } else { claim.tx.bytes >= claim.rx.bytes };
        if claim.fare.samples > 0 && is_this_way {
            self.passages.push(Passage { entry, window, frames: claim.tx.frames, fare: claim.fare });
        }
    }

    /// Drops inside a host, between its port and its agent's hooks.
    fn note_drops(&mut self, report: &HostReport, interface: &str, received: bool) {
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

    fn note_report(&mut self, host: &'a str, report: &'a HostReport) {
        self.lag = self.lag.max(report.lag);
        self.reported.add(report.span);
        for hook in &report.blind {
            let span = self.blind.entry((&hook.name, host)).or_insert(report.span);
            *span = span.hull(report.span);
        }
    }

    /// `most` is the rate that the host cannot have exceeded.
    fn note_host(&mut self, census: &Census<'a>, host: &'a str, most: Rate) {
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
    seat: &Seat<'a>,
    report: &'a HostReport,
    interface: &InterfaceReport,
    framing: Framing,
) {
    let Seat { host, received, .. } = *seat;
    let mut sums = vec![[Traffic::default(); 2]; report.owners.len()];
    for claim in &interface.claims {
        sums[claim.owner][usize::from(claim.role == Role::Accepted)] += if received { claim.rx } else { claim.tx };
    }
    for (owner, sums) in report.owners.iter().zip(sums) {
        for (role, traffic) in [Role::Unknown, Role::Accepted].into_iter().zip(sums).filter(|(_, sum)| !sum.is_empty())
        {
            let far = Far::Peer(&Peer::Unknown);
            let entry = Entry { part: Part::Own, host, owner, received, role, far, sites: ("", "") };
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
                count_without_peers(
                    &mut crossing,
                    &Seat { host, site: "", received },
                    report,
                    interface,
                    scope.framing,
                );
                continue;
            }
            for claim in &interface.claims {
                let owner = &report.owners[claim.owner];
                let far = census.place(&claim.peer, report.span).1;
                let entry = Entry { part: Part::Own, host, owner, received, role: claim.role, far, sites: ("", "") };
                crossing.count(entry, report.span, if received { claim.rx } else { claim.tx }, scope.framing);
                crossing.note_fare(entry, report.span, claim);
            }
        }
    }
    crossing.note_host(census, host, scope.line_rate);
    crossing.settle(census.books.timing);
    crossing
}

/// The traffic that takes one direction of a link between sites.
pub fn between<'a>(census: &Census<'a>, way: &Way, scope: Scope) -> Crossing<'a> {
    let (crossing, groups, sources, translated) = Default::default();
    let mut walk = Walk { census, way, scope, crossing, groups, sources, translated };
    let is_involved = |site: &&str| way.sends(site) || way.receives(site);
    for &host in census.absences.keys() {
        let mut involved = false;
        for report in census.books.reports(host) {
            for interface in &report.interfaces {
                if let Some(site) = census.site(host, &interface.name, &interface.addresses).filter(is_involved) {
                    walk.crossing.note_report(host, report);
                    let sides =
                        [(true, way.receives(site)), (false, way.sends(site))].into_iter().filter(|side| side.1);
                    sides.for_each(|(received, _)| walk.interface(&Seat { host, site, received }, report, interface));
                    involved = true;
                }
            }
        }
        let known = census.books.roster.get(host).into_iter().flat_map(|known| &known.interfaces);
        let placed = known.filter(|i| census.site(host, &i.name, &i.addresses).as_ref().is_some_and(is_involved));
        let speeds: Vec<u64> = placed.map(|interface| interface.speed.unwrap_or(scope.line_rate).0).collect();
        if involved || !speeds.is_empty() {
            let most = Some(total(speeds)).filter(|&sum| sum > 0).map_or(scope.line_rate, Rate);
            walk.crossing.note_host(census, host, most.min(scope.line_rate));
        }
    }
    walk.self_reported();
    walk.finish()
}

/// One host's place in one direction of a link between sites.
struct Seat<'a> {
    host: &'a str,
    site: &'a str,
    received: bool,
}

type Received<'a> = Vec<(Entry<'a>, Span, Traffic)>;

struct Walk<'a, 'b> {
    census: &'b Census<'a>,
    way: &'b Way,
    scope: Scope,
    crossing: Crossing<'a>,
    /// Multicast crosses once however many hosts receive it: what each got, by window, source and group.
    groups: BTreeMap<(Time, &'a Peer), BTreeMap<&'a str, Received<'a>>>,
    /// What was sent to a group from the sending side.
    sources: Vec<(Span, IpAddr, u64)>,
    translated: Translated<'a>,
}

impl<'a> Walk<'a, '_> {
    fn interface(&mut self, seat: &Seat<'a>, report: &'a HostReport, interface: &'a InterfaceReport) {
        self.crossing.note_drops(report, &interface.name, seat.received);
        for claim in &interface.claims {
            let traffic = if seat.received { claim.rx } else { claim.tx };
            if traffic.bytes > 0 {
                self.claim(seat, report.span, &report.owners[claim.owner], claim, traffic);
            }
        }
    }

    fn claim(&mut self, seat: &Seat<'a>, window: Span, owner: &'a Owner, claim: &'a Claim, traffic: Traffic) {
        let (crossing, framing) = (&mut self.crossing, self.scope.framing);
        let bytes = framing.bytes(traffic);
        match (owner.kind, &claim.peer) {
            (_, Peer::Local) => return,
            (_, Peer::Group { group, source: None }) => return self.sources.push((window, *group, bytes)),
            (Kind::Bypass, _) => return crossing.bypassed.push((window, bytes)),
            (_, Peer::Unknown) => return crossing.unplaced.push((window, bytes)),
            _ => {}
        }
        let (site, far, answered) = self.census.place(&claim.peer, window);
        let Some(site) = site else { return crossing.outside.push((window, bytes)) };
        let sites = if seat.received { (site, seat.site) } else { (seat.site, site) };
        match self.way.crosses(sites.0, sites.1) {
            Crosses::No => return,
            Crosses::Unrouted => return crossing.unrouted.entry(sites).or_default().push((window, bytes)),
            Crosses::Perhaps => return crossing.unplaced.push((window, bytes)),
            // The real end may have an agent of its own, and then this would count its bytes twice.
            Crosses::Yes if owner.kind == Kind::Forwarded => return crossing.unplaced.push((window, bytes)),
            Crosses::Yes => {}
        }
        let entry =
            |part| Entry { part, host: seat.host, owner, received: seat.received, role: claim.role, far, sites };
        let (opened, is_translated) = (claim.role == Role::Opened, self.census.is_translated(&claim.peer));
        crossing.note_fare(entry(Part::Own), window, claim);
        // Where a receiver's reports break off or resume, the senders' figures take over by clocks of their own.
        let receiver = if let (false, Far::Host(far)) = (seat.received, far) {
            Some(far)
        } else {
            seat.received.then_some(seat.host)
        };
        let mut absences = receiver.and_then(|host| self.census.absences.get(host)).into_iter().flatten();
        if absences.any(|absence| absence.span.end == window.start || absence.span.start == window.end) {
            crossing
                .unsure
                .push((window, bytes.min(self.scope.line_rate.bytes_in(self.census.books.timing.clock_error))));
        }
        if matches!(claim.peer, Peer::Group { .. }) {
            let key = (window.start.floor(self.census.books.timing.window), &claim.peer);
            self.groups.entry(key).or_default().entry(seat.host).or_default().push((entry(Part::Own), window, traffic));
        } else if seat.received {
            let is_known = is_translated || !answered.is_zero();
            self.translated.received(sites, if is_known { bytes } else { 0 });
            crossing.count(entry(if opened || !is_known { Part::Own } else { Part::Pooled }), window, traffic, framing);
        } else if is_translated {
            self.translated.sent_through(entry(Part::Own), window, traffic);
        } else if answered.is_zero() {
            crossing.count(entry(Part::Own), window, traffic, framing);
        } else {
            self.translated.sent_directly(sites, bytes);
            if answered < window.duration() {
                // The receiver's agent started or stopped in this window and may have missed any of these.
                crossing.unplaced.push((window, bytes));
            }
            if opened {
                crossing.count(entry(Part::Bid), window, traffic, framing);
            }
        }
    }

    /// A service says only roughly when its bytes moved, and nothing of their headers or acknowledgements.
    fn self_reported(&mut self) {
        for said in &self.census.books.self_reported {
            let (sites, bytes) =
                ((said.sites.0.as_str(), said.sites.1.as_str()), self.scope.framing.bytes(said.traffic));
            let doubt = (said.span, if said.is_rough { bytes } else { bytes / 20 });
            if matches!(self.way.crosses(sites.0, sites.1), Crosses::Yes) {
                let (host, owner, far) = (said.host.as_str(), &said.owner, Far::Peer(&Peer::Unknown));
                let entry =
                    Entry { part: Part::Own, host, owner, received: said.received, role: Role::Unknown, far, sites };
                self.crossing.count(entry, said.span, said.traffic, self.scope.framing);
                self.crossing.unsure.push(doubt);
                self.crossing.unplaced.push(doubt);
            } else if matches!(self.way.crosses(sites.1, sites.0), Crosses::Yes) {
                self.crossing.unplaced.push((said.span, bytes / 20));
            }
        }
    }

    fn finish(self) -> Crossing<'a> {
        let Self { mut crossing, groups, sources, translated, scope, census, .. } = self;
        let mut heard = BTreeSet::new();
        for ((window, peer), receivers) in groups {
            let largest =
                receivers.into_values().max_by_key(|got| total(got.iter().map(|(.., traffic)| traffic.bytes)));
            largest
                .into_iter()
                .flatten()
                .for_each(|(entry, span, traffic)| crossing.count(entry, span, traffic, scope.framing));
            heard.extend(if let Peer::Group { group, .. } = peer { Some((window, *group)) } else { None });
        }
        // Only a receiver shows that a group crosses, and it may have no agent.
        let unheard = sources
            .into_iter()
            .filter(|(window, group, _)| !heard.contains(&(window.start.floor(census.books.timing.window), *group)));
        crossing.unplaced.extend(unheard.map(|(window, _, bytes)| (window, bytes)));
        for Share { entry, window, traffic, unsure } in translated.settle(scope.framing) {
            crossing.count(entry, window, traffic, scope.framing);
            crossing.unsure.push((window, unsure));
        }
        crossing.settle(census.books.timing);
        crossing
    }
}
