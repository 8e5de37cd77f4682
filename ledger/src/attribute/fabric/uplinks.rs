//! Which claims cross the uplinks of a group, so that every byte is counted once.
//!
//! They are all that the group's own agents exchanged with anything outside it, and what agents outside exchanged with
//! those of its hosts that have none. So no agent or drop elsewhere can unsettle its books.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::placement::{Holds, Spot};
use super::sightings::{BothWays, Filed, Resident, Sightings, Visit};
use crate::attribute::address_map::{Census, Far};
use crate::attribute::entries::{Entry, Part};
use crate::attribute::link_claims::{Crossing, Scope};
use crate::attribute::notes::Note;
use crate::attribute::{black_holes, stand_ins};
use crate::model::host_sample::{Claim, HostReport, Peer, Rack};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, Traffic, scale, total};
use crate::topology::fabric::GroupId;

/// In a fleet of more hosts, a claim under this part of the uplinks' capacity keeps its owner, and loses its host and peer.
const LARGE_FLEET: usize = 1000;
const SLIGHT: u64 = 4000;

/// The frames that ports dropped, with when.
#[derive(Default)]
pub struct Drops {
    /// At the uplinks themselves, and at those of the groups within.
    pub own: Vec<(Span, u64)>,
    pub within: Vec<(Span, u64)>,
}

/// One direction of a group's uplinks.
#[derive(Clone, Copy)]
pub struct Uplinks<'a, 'b> {
    pub census: &'b Census<'a>,
    pub sightings: &'b Sightings<'a>,
    pub group: GroupId,
    pub inward: bool,
    pub scope: Scope,
    /// As far as it is known.
    pub capacity: Rate,
    /// Of what goes outward.
    pub drops: &'b Drops,
}

/// A sender, a receiver, and the end of a window.
type Pair<'a> = (&'a str, &'a str, Time);

/// What was sent and what was received of it, in the windows in which the uplinks dropped something.
#[derive(Default)]
struct Arrivals<'a> {
    pairs: HashMap<Pair<'a>, [Traffic; 2]>,
    /// The thousandths of the difference that were dropped on the way out, and at the uplinks themselves.
    dropped: u64,
    dropped_here: u64,
}

struct Walk<'a, 'b> {
    uplinks: Uplinks<'a, 'b>,
    crossing: Crossing<'a>,
    arrivals: Arrivals<'a>,
    /// The bytes in a window below which a claim is slight.
    slight: u64,
    /// For the spots that it has been asked of.
    holds: HashMap<Spot, Holds>,
    /// Multicast crosses once however many hosts receive it: the most that one claim has, by window, source and group.
    groups: BTreeMap<(Time, &'a Peer), Receivers<'a>>,
}

/// What each claim has, port by port.
type Receivers<'a> = BTreeMap<(Span, Entry<'a>), BTreeMap<Entry<'a>, Traffic>>;

impl<'a> Uplinks<'a, '_> {
    fn holds(&self, spot: Spot) -> Holds {
        self.sightings.placement.holds(self.group, spot)
    }

    fn pair(&self, sender: &'a str, receiver: &'a str, window: Span) -> Pair<'a> {
        (sender, receiver, window.end.ceil(self.census.books.timing.window))
    }

    fn is_dropping(&self, window: Span) -> bool {
        self.drops.own.iter().chain(&self.drops.within).any(|(span, _)| span.overlap(window).is_some())
    }

    /// A sender also counts what a full uplink drops. Its receiver does not.
    fn arrivals(&self, inside: &[(Spot, &Filed<'a>)]) -> Arrivals<'a> {
        let mut pairs: HashMap<Pair, [Traffic; 2]> = HashMap::default();
        if self.inward || (self.drops.own.is_empty() && self.drops.within.is_empty()) {
            return Arrivals::default();
        }
        let far = |claim: &'a Claim, window| match self.census.place(&claim.peer, window).1 {
            Far::Host(far) if matches!(claim.peer, Peer::Address(_)) => Some(far),
            _ => None,
        };
        let visits = inside.iter().flat_map(|(_, filed)| &filed.visits);
        for visit in visits.filter(|visit| self.holds(visit.from) == Holds::No && self.is_dropping(visit.report.span)) {
            if let Some(sender) = far(visit.claim, visit.report.span) {
                pairs.entry(self.pair(sender, visit.host, visit.report.span)).or_default()[1] += visit.claim.rx;
            }
        }
        let mut during: Option<Span> = None;
        for Resident { host, report, interface } in inside.iter().flat_map(|(_, filed)| &filed.residents) {
            for claim in &interface.claims {
                let pair = far(claim, report.span).map(|receiver| self.pair(host, receiver, report.span));
                if let Some([sent, _]) = pair.and_then(|pair| pairs.get_mut(&pair)) {
                    *sent += claim.tx;
                    during = Some(during.map_or(report.span, |span| span.hull(report.span)));
                }
            }
        }
        pairs.retain(|_, [sent, _]| sent.frames > 0);
        let [sent, received] = [0, 1].map(|end| total(pairs.values().map(|both| both[end].frames)));
        let lost = sent.saturating_sub(received).max(1);
        let share = |all: &[(Span, u64)]| {
            let near = all.iter().filter(|(span, _)| during.is_some_and(|during| during.overlap(*span).is_some()));
            scale(1000, total(near.map(|(_, frames)| *frames)).min(lost), lost)
        };
        let dropped_here = share(&self.drops.own);
        // Some ports count a whole aggregate as one drop.
        let dropped = Some(dropped_here + share(&self.drops.within)).filter(|&share| share < 500).unwrap_or(1000);
        Arrivals { pairs, dropped, dropped_here }
    }

    pub fn crossing(self) -> Crossing<'a> {
        let filed = || self.sightings.filed.iter().map(|(&spot, filed)| (spot, filed));
        let inside: Vec<(Spot, &Filed)> = filed().filter(|(spot, _)| self.holds(*spot) == Holds::Yes).collect();
        let books = self.census.books;
        let mut walk = Walk {
            slight: if books.roster.len() > LARGE_FLEET {
                self.capacity.bytes_in(books.timing.window) / SLIGHT
            } else {
                0
            },
            uplinks: self,
            crossing: Crossing::default(),
            arrivals: self.arrivals(&inside),
            holds: HashMap::default(),
            groups: BTreeMap::new(),
        };
        for &(spot, filed) in &inside {
            filed.residents.iter().for_each(|resident| walk.resident(spot, resident));
            filed.visits.iter().for_each(|visit| walk.visit(visit, true));
        }
        for (spot, filed) in filed().filter(|(spot, _)| self.holds(*spot) == Holds::Perhaps) {
            let amounts = walk.amounts(&filed.moved);
            walk.crossing.unplaced.extend(amounts);
            // A host on two leaves that are not joined: whoever opened its connections is still known.
            if self.sightings.placement.groups(&spot).len() == 2 {
                filed.visits.iter().for_each(|visit| walk.visit(visit, false));
            }
        }
        let hosts: std::collections::BTreeSet<&str> = inside.iter().flat_map(|(_, own)| &own.hosts).copied().collect();
        hosts.into_iter().for_each(|host| walk.host(host));
        walk.ports_without_agents();
        walk.finish()
    }
}

impl<'a> Walk<'a, '_> {
    fn holds(&mut self, spot: Spot) -> Holds {
        let uplinks = &self.uplinks;
        *self.holds.entry(spot).or_insert_with(|| uplinks.holds(spot))
    }

    fn amounts(&self, sums: &BothWays) -> Vec<(Span, u64)> {
        let Uplinks { inward, scope, .. } = self.uplinks;
        sums.iter().map(|(window, both)| (*window, scope.framing.bytes(both[usize::from(inward)]))).collect()
    }

    fn note_fare(&mut self, entry: Entry<'a>, window: Span, claim: &Claim) {
        if claim.rx.bytes.max(claim.tx.bytes) >= self.slight {
            self.crossing.note_fare(entry, window, claim);
        }
    }

    fn host(&mut self, host: &'a str) {
        let Uplinks { census, scope, .. } = self.uplinks;
        let interfaces = census.books.roster.get(host).into_iter().flat_map(|known| &known.interfaces);
        let most = Some(total(interfaces.map(|own| own.speed.unwrap_or(scope.line_rate).0))).filter(|&sum| sum > 0);
        self.crossing.note_host(census, host, most.map_or(scope.line_rate, Rate).min(scope.line_rate));
    }

    /// Whether the peer of a host at `spot`, which is in the group, is in it too.
    fn holds_peer(&mut self, spot: Spot, peer: &Peer) -> Holds {
        let Uplinks { census, sightings, group, .. } = self.uplinks;
        let depth = |group: GroupId| census.books.topology.fabric.groups[group].depth;
        match (peer, spot) {
            (Peer::Folded { rack: Rack::Beyond(steps), .. }, Spot::In(own)) => {
                if usize::from(*steps) <= depth(own) - depth(group) { Holds::Yes } else { Holds::No }
            }
            _ => sightings.placement.of_peer(peer).map_or(Holds::Perhaps, |far| self.holds(far)),
        }
    }

    /// The part of a sender's claim that got past the uplinks.
    fn past_the_drops(&mut self, entry: Entry<'a>, window: Span, traffic: Traffic) -> Traffic {
        let (uplinks, Far::Host(receiver)) = (self.uplinks, entry.far) else { return traffic };
        let Some(&[sent, received]) = self.arrivals.pairs.get(&uplinks.pair(entry.host, receiver, window)) else {
            return traffic;
        };
        let Arrivals { dropped, dropped_here, .. } = self.arrivals;
        let part = |own: u64, sent: u64, received: u64| {
            scale(own, 1000 - dropped, 1000).saturating_add(scale(scale(own, received, sent), dropped, 1000))
        };
        let passed = Traffic {
            bytes: part(traffic.bytes, sent.bytes, received.bytes),
            frames: part(traffic.frames, sent.frames, received.frames),
            padding: traffic.padding,
        };
        // What the uplinks did not drop was lost before or after them.
        let mut unsure = scale(traffic.bytes.saturating_sub(passed.bytes), 1000 - dropped_here, 1000);
        // Where the receiver's figures take over, they do so by a clock of their own.
        let timing = uplinks.census.books.timing;
        let beside = [window.start - timing.window, window.end].map(|start| Span::new(start, start + timing.window));
        if !beside.into_iter().all(|other| uplinks.is_dropping(other)) {
            unsure += traffic.bytes.min(uplinks.scope.line_rate.bytes_in(timing.clock_error));
        }
        self.crossing.unsure.push((window, unsure));
        passed
    }

    fn resident(&mut self, spot: Spot, &Resident { host, report, interface }: &Resident<'a>) {
        let Uplinks { census, inward, scope, .. } = self.uplinks;
        let window = report.span;
        self.crossing.note_report(host, report);
        self.crossing.note_drops(report, &interface.name, inward);
        for claim in interface.claims.iter().filter(|claim| claim.peer != Peer::Local) {
            let (owner, traffic) = (&report.owners[claim.owner], if inward { claim.rx } else { claim.tx });
            let amount = (window, scope.framing.bytes(traffic));
            let within = census.agent_behind_nat(host, owner, window);
            let is_anothers = census.only_passes_on(host, owner, window)
                || within.is_some_and(|agent| self.holds_peer(spot, &Peer::Address(agent)) == Holds::Yes);
            match (self.holds_peer(spot, &claim.peer), is_anothers) {
                _ if traffic.bytes == 0 => {}
                _ if claim.is_bypassed(owner) => self.crossing.bypassed.push(amount),
                (Holds::Yes, _) => {
                    self.crossing.note(Note::Stayed, amount);
                    if census.place(&claim.peer, window).2.is_zero() {
                        self.count_local_agentless(window, claim);
                    }
                }
                (Holds::Perhaps, _) | (_, true) => self.crossing.unplaced.push(amount),
                (Holds::No, _) => {
                    let (_, far, answered) = census.place(&claim.peer, window);
                    let part = if claim.yields(owner) && !answered.is_zero() { Part::Pooled } else { Part::Own };
                    let entry = Entry {
                        part,
                        host,
                        owner,
                        received: inward,
                        role: claim.role,
                        far,
                        port: claim.port,
                        sites: ("", ""),
                    };
                    self.count_own(entry, window, claim, traffic);
                }
            }
        }
    }

    /// What a host without an agent exchanged with one beside it passed its port, and no uplink.
    fn count_local_agentless(&mut self, window: Span, claim: &Claim) {
        let Uplinks { inward, scope, .. } = self.uplinks;
        self.crossing.note(Note::OfAgentless, (window, scope.framing.bytes(if inward { claim.tx } else { claim.rx })));
    }

    fn count_own(&mut self, entry: Entry<'a>, window: Span, claim: &'a Claim, traffic: Traffic) {
        let Uplinks { census, scope, .. } = self.uplinks;
        if matches!(claim.peer, Peer::Group { .. }) {
            let entry = Entry { part: Part::Own, ..entry };
            let all = self.groups.entry((window.start.floor(census.books.timing.window), &claim.peer)).or_default();
            let most = all.entry((window, entry.on_any_port())).or_default().entry(entry).or_default();
            *most = traffic.max(*most);
            return;
        }
        if matches!(claim.peer, Peer::Address(_)) {
            self.note_fare(Entry { part: Part::Own, ..entry }, window, claim);
        }
        self.crossing.note_handover(census, entry.host, (window, scope.framing.bytes(traffic)), scope);
        let traffic = self.past_the_drops(entry, window, traffic);
        self.crossing.count(entry, window, traffic, scope.framing);
    }

    /// `is_inside` unless its peer only may be.
    fn visit(&mut self, &Visit { host, from, report, claim }: &Visit<'a>, is_inside: bool) {
        let Uplinks { census, inward, scope, .. } = self.uplinks;
        let HostReport { span: window, ref owners, .. } = *report;
        let (owner, traffic) = (&owners[claim.owner], if inward { claim.tx } else { claim.rx });
        let side = self.holds(from);
        if traffic.bytes == 0 || side == Holds::Yes {
            return;
        }
        let (_, far, answered) = census.place(&claim.peer, window);
        let entry = |part| Entry {
            part,
            host,
            owner,
            received: !inward,
            role: claim.role,
            far,
            port: claim.port,
            sites: ("", ""),
        };
        let amount = (window, scope.framing.bytes(traffic));
        let is_plain = side == Holds::No
            && !census.only_passes_on(host, owner, window)
            && !matches!(claim.peer, Peer::Group { .. });
        if answered.is_zero() && is_inside && is_plain && census.agent_behind_nat(host, owner, window).is_none() {
            self.crossing.note(Note::OfAgentless, amount);
            self.crossing.of_visitors.push(amount);
            self.crossing.lag = self.crossing.lag.max(report.lag);
            self.crossing.reported.add(window);
            self.note_fare(entry(Part::Own), window, claim);
            return self.crossing.count(entry(Part::Own), window, traffic, scope.framing);
        }
        if answered < window.duration() && is_inside {
            self.crossing.unplaced.push(amount);
        }
        if !answered.is_zero() && is_plain && matches!(far, Far::Host(_)) {
            self.note_fare(entry(Part::Own), window, claim);
            if claim.bids(owner) {
                self.crossing.count(entry(Part::Bid), window, traffic, scope.framing);
            }
        }
    }

    /// What passed them may be claimed by reports that are late, or be the other end of bytes that have no peer.
    fn ports_without_agents(&mut self) {
        let Uplinks { census, sightings, group, inward, scope, .. } = self.uplinks;
        let group = &census.books.topology.fabric.groups[group];
        let mut by_minute: BTreeMap<Span, u64> = BTreeMap::new();
        for traffic in group.switches.iter().filter_map(|switch| sightings.edges.get(switch)) {
            for (minute, both) in &traffic.without_agents {
                crate::model::traffic::add(by_minute.entry(*minute).or_default(), both[usize::from(inward)]);
                traffic
                    .strangers
                    .iter()
                    .for_each(|port| self.crossing.note(Note::Stranger(port.clone()), (*minute, 0)));
            }
        }
        by_minute.iter().for_each(|(&minute, &bytes)| self.crossing.note(Note::WithoutAgents, (minute, bytes)));
        let busiest = by_minute.iter().map(|(minute, &bytes)| Rate::of(bytes, minute.duration())).max();
        // Its bursts can be far above its mean.
        let Some(most) = busiest.filter(|rate| rate.0 > 0).map(|rate| rate.scaled(6, 1).min(scope.line_rate)) else {
            return;
        };
        let at_most = |(window, bytes): (Span, u64)| (window, bytes.min(most.bytes_in(window.duration())));
        let bypassed = sightings.bypassed.get(group.site.as_str()).map(|sums| self.amounts(sums));
        self.crossing.bypassed.extend(bypassed.into_iter().flatten().map(at_most));
        let said = census
            .books
            .self_reported
            .iter()
            .filter(|said| group.site == *if inward { &said.sites.1 } else { &said.sites.0 });
        self.crossing.unplaced.extend(said.map(|said| at_most((said.span, scope.framing.bytes(said.traffic)))));
        self.crossing.note_late_visitors(census, most);
    }

    fn finish(self) -> Crossing<'a> {
        let Self { mut crossing, groups, uplinks, slight, .. } = self;
        let most = |all: Receivers<'a>| all.into_iter().max_by_key(|(_, got)| total(got.values().map(|one| one.bytes)));
        for ((window, _), got) in groups.into_values().filter_map(most) {
            got.into_iter().for_each(|(entry, traffic)| crossing.count(entry, window, traffic, uplinks.scope.framing));
        }
        black_holes::note(&mut crossing, uplinks.census, Some((uplinks.group, uplinks.inward)));
        crossing.settle(uplinks.census.books.timing);
        stand_ins::set_apart(&mut crossing, uplinks.census);
        if slight > 0 {
            crossing.entries.join_the_small(slight);
        }
        crossing
    }
}
