//! Which claims cross a link between sites, so that every byte is counted once.
//!
//! Bytes from A to B are all that B's agents received from A, and what A's agents sent to those of B's addresses that
//! have no agent. The receiver's figure is preferred because it leaves out what the link dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use super::address_map::{Census, Far};
use super::entries::{Entry, Part};
use super::link_claims::{Crossing, Scope};
use super::nat::{Share, Translated};
use super::notes::Note;
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::owner::{Owner, Role};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, Traffic, scale, total};
use crate::topology::OR;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Crosses {
    Yes,
    /// Its path was changing, and about this many thousandths did.
    Partly(u64),
    /// One of the places is a subnet whose sites differ in this.
    Perhaps,
    /// The two sites have several paths and no route.
    Unrouted,
    /// With why, and the fix.
    InDoubt(Rc<str>),
    No,
}

/// The pairs of sites whose traffic takes one direction of a bundle.
#[derive(Debug, Default)]
pub struct Way {
    /// Each with the time from which it holds.
    pairs: BTreeMap<String, BTreeMap<String, Vec<(Time, Crosses)>>>,
    pub senders: BTreeSet<String>,
    pub receivers: BTreeSet<String>,
}

impl Way {
    /// That of a link which all these would take.
    pub fn everything<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut way = Self::default();
        pairs.for_each(|(from, to)| way.add(from, to, vec![(Time::MIN, Crosses::Yes)]));
        way
    }

    pub fn add(&mut self, from: &str, to: &str, over_time: Vec<(Time, Crosses)>) {
        self.pairs.entry(from.into()).or_default().insert(to.into(), over_time);
        self.senders.insert(from.into());
        self.receivers.insert(to.into());
    }

    fn crosses(&self, from: &str, to: &str, window: Span) -> Crosses {
        let between = |from, to| {
            let all = self.pairs.get(from).and_then(|onward| onward.get(to)).map_or(&[][..], Vec::as_slice);
            let begun = &all[..all.partition_point(|(since, _)| *since < window.end)];
            begun.last().map_or(Crosses::No, |(_, crosses)| crosses.clone())
        };
        if !from.contains(OR) && !to.contains(OR) {
            return between(from, to);
        }
        let all = from.split(OR).flat_map(|from| to.split(OR).map(move |to| between(from, to)));
        all.reduce(|one, other| if one == other { one } else { Crosses::Perhaps }).unwrap_or(Crosses::No)
    }

    fn sends(&self, place: &str) -> bool {
        place.split(OR).any(|site| self.senders.contains(site))
    }

    fn receives(&self, place: &str) -> bool {
        place.split(OR).any(|site| self.receivers.contains(site))
    }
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
        match &claim.peer {
            Peer::Local => return,
            Peer::Group { group, source: None } => return self.sources.push((window, *group, bytes)),
            _ if claim.is_bypassed(owner) => return crossing.bypassed.push((window, bytes)),
            Peer::Unknown => return crossing.unplaced.push((window, bytes)),
            _ => {}
        }
        let (site, far, answered) = self.census.place(&claim.peer, window);
        let Some(site) = site else { return crossing.outside.push((window, bytes)) };
        let sites = if seat.received { (site, seat.site) } else { (seat.site, site) };
        let is_counted = seat.received || answered < window.duration();
        // Its host still bids for what a guest behind NAT sends, since the receiver knows only the host.
        let is_anothers = self.census.only_passes_on(seat.host, owner, window)
            || (is_counted && self.census.agent_behind_nat(seat.host, owner, window).is_some());
        let traffic = match self.way.crosses(sites.0, sites.1, window) {
            Crosses::No => return,
            Crosses::InDoubt(why) => return crossing.note(Note::Doubt((*why).into()), (window, bytes)),
            Crosses::Unrouted => return crossing.unrouted.entry(sites).or_default().push((window, bytes)),
            Crosses::Perhaps => return crossing.unplaced.push((window, bytes)),
            _ if is_anothers => return crossing.unplaced.push((window, bytes)),
            Crosses::Yes => traffic,
            Crosses::Partly(thousandths) => {
                crossing.unsure.extend(is_counted.then_some((window, bytes)));
                let [bytes, frames, padding] =
                    [traffic.bytes, traffic.frames, traffic.padding].map(|all| scale(all, thousandths, 1000));
                Traffic { bytes, frames, padding }
            }
        };
        let bytes = framing.bytes(traffic);
        let entry = |part| Entry {
            part,
            host: seat.host,
            owner,
            received: seat.received,
            role: claim.role,
            far,
            port: claim.port,
            sites,
        };
        let is_translated = self.census.is_translated(&claim.peer);
        crossing.note_fare(entry(Part::Own), window, claim);
        let receiver = if let (false, Far::Host(far)) = (seat.received, far) {
            Some(far)
        } else {
            seat.received.then_some(seat.host)
        };
        receiver.into_iter().for_each(|host| crossing.note_handover(self.census, host, (window, bytes), self.scope));
        if matches!(claim.peer, Peer::Group { .. }) {
            let key = (window.start.floor(self.census.books.timing.window), &claim.peer);
            self.groups.entry(key).or_default().entry(seat.host).or_default().push((entry(Part::Own), window, traffic));
        } else if seat.received {
            let is_known = is_translated || !answered.is_zero();
            self.translated.received(sites, if is_known { bytes } else { 0 });
            let part = if is_known && claim.yields(owner) { Part::Pooled } else { Part::Own };
            crossing.count(entry(part), window, traffic, framing);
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
            if claim.bids(owner) {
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
            if matches!(self.way.crosses(sites.0, sites.1, said.span), Crosses::Yes) {
                let (host, owner, far) = (said.host.as_str(), &said.owner, Far::Peer(&Peer::Unknown));
                let entry = Entry {
                    part: Part::Own,
                    host,
                    owner,
                    received: said.received,
                    role: Role::Unknown,
                    far,
                    port: None,
                    sites,
                };
                self.crossing.count(entry, said.span, said.traffic, self.scope.framing);
                self.crossing.unsure.push(doubt);
                self.crossing.unplaced.push(doubt);
            } else if matches!(self.way.crosses(sites.1, sites.0, said.span), Crosses::Yes) {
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
        super::black_holes::note(&mut crossing, census, None);
        crossing.settle(census.books.timing);
        super::stand_ins::set_apart(&mut crossing, census);
        crossing
    }
}
