//! The verdict on one direction of a record, with its reason as a value.

use std::time::Duration;

use super::excuses::{self, Tunnel};
use crate::answer::{Proof, Transit, Verdict};
use crate::attribute::notes::Note;
use crate::balance::bounds::Balance;
use crate::balance::evidence::{tolerance, tolerance_of_uplinks};
use crate::balance::transit_loss::TransitLoss;
use crate::measure::utilisation;
use crate::model::time::Span;
use crate::model::traffic::{Rate, known_sum, scale, signed, total};
use crate::samples::books::Distrust;
use crate::summary::record::{Record, Unmeasured, Way};
use crate::topology::routes::{Map, NoRoute};
use crate::topology::{Bundle, PortRole, Topology};

/// A wrong cache age or clock makes claims run ahead of the counter and then behind it, each for no longer than this.
const TIMING_FAULT: Duration = Duration::from_mins(2);

/// Why bytes that are unclaimed may not be a gap.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    Late(Vec<String>),
    Distrusted(String, Distrust),
    Unplaced,
    /// The same inside a site.
    Unseated,
    Bypassed,
    /// At this link, while routes went round it.
    Lost(String),
    /// Traffic was moving between this link and another path.
    Moving,
    NotInYet,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Balanced,
    Gap(Proof),
    /// The port is declared to have an agent, and none reported.
    AgentExpected(Proof),
    Overclaimed(Proof),
    Unmeasured(Unmeasured),
    NoRoute(NoRoute),
    NoAgent,
    Appliance,
    /// The host's own reports are missing or cannot be used.
    NoReports(Doubt),
    InDoubt(Proof, Doubt),
    MaybeLost(Proof),
    AheadAndBehind,
    /// The span starts or ends in this hole in the counter's samples.
    CutsHole(Span),
    PartlyUnjudged(Duration),
    /// The claims match once the headers of a tunnel are added: this many bytes a frame.
    Tunnelled(u64),
    MaybeTunnelled(Proof),
    /// A link whose traffic cannot be told carried none to speak of.
    Idle,
    /// This port of the same ring is out by as much the other way.
    Rerouted(Proof, String),
    /// The claims are too many while traffic was moving between paths.
    Converging(Proof),
    PassesThrough(Proof),
    /// The claims are too many, and the rest may have taken these ports.
    OtherWaysOut(Proof, Vec<String>),
}

impl Reason {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Balanced | Self::Tunnelled(_) | Self::Idle => Verdict::Balanced,
            Self::Gap(_) | Self::AgentExpected(_) => Verdict::Gap,
            Self::Overclaimed(_) => Verdict::Overclaimed,
            _ => Verdict::Unknown,
        }
    }

    pub fn proof(&self) -> Option<Proof> {
        match *self {
            Self::Gap(proof) | Self::AgentExpected(proof) | Self::Overclaimed(proof) => Some(proof),
            _ => None,
        }
    }
}

pub struct Judgement {
    pub reason: Reason,
    /// `None` if the claims cannot be set against the counter.
    pub balance: Option<Balance>,
    /// What was lost in transit and no sender has claimed, which counts as claimed.
    pub lost_bytes: u64,
    /// So do the headers of a tunnel that nobody declared.
    pub header_bytes: u64,
    pub tolerance: Rate,
}

/// What the link, or the members of the bundle that are up, can carry.
pub fn capacity(way: &Way) -> Option<u64> {
    let is_a_bundle = !way.members.is_empty() && !way.is_measured();
    if is_a_bundle { utilisation::capacity(way.members.iter().map(|member| &member.usage)) } else { way.usage.capacity }
}

/// Of all members together.
pub fn transit(way: &Way) -> Option<Transit> {
    let all = way.members.iter().map(|member| &member.transit).chain([&way.transit]).flatten();
    all.map(|loss: &TransitLoss| loss.verdict().0).reduce(|a, b| Transit {
        lost_bytes: a.lost_bytes.saturating_add(b.lost_bytes),
        lost_frames: known_sum(a.lost_frames, b.lost_frames),
        during: a.during.into_iter().chain(b.during).reduce(Span::hull),
    })
}

pub struct Judge<'a> {
    pub topology: &'a Topology,
    pub bundle: &'a Bundle,
    pub record: &'a Record,
    pub way: &'a Way,
    pub back: &'a Way,
}

impl Judge<'_> {
    fn tolerance(&self) -> Rate {
        let (usage, rule) = (&self.way.usage, if self.is_of_a_group() { tolerance_of_uplinks } else { tolerance });
        rule(Rate::of(usage.bytes, usage.time), usage.capacity)
    }

    fn tolerated(&self) -> u64 {
        self.tolerance().bytes_in(self.way.usage.time)
    }

    /// A route that is missing for sites whose agents exchanged enough to matter.
    fn missing_route(&self) -> Option<NoRoute> {
        let ((from, to), &bytes) = self.way.claimed.unplaced.unrouted.iter().max_by_key(|(_, bytes)| **bytes)?;
        (bytes > self.tolerated()).then(|| NoRoute::Ambiguous(Map::of(self.topology).guess(from, to)))
    }

    fn path_in_doubt(&self) -> Option<NoRoute> {
        self.way.notes.iter().find_map(|(note, noted)| match note {
            Note::Doubt(why) if noted.bytes > self.tolerated() => Some(NoRoute::Fault(why.clone())),
            _ => None,
        })
    }

    fn is_of_a_group(&self) -> bool {
        self.topology.fabric.led_out_by(&self.bundle.members[0]).is_some()
    }

    /// What else it may be, on a ring or in a fabric. With the bytes of a tunnel's headers.
    fn excuse(&self, reason: Reason, balance: &Balance) -> (Reason, u64) {
        let way = self.way;
        let is_undeclared = self.is_of_a_group() && self.bundle.members.iter().all(|link| link.encapsulation == 0);
        let uncertainty = balance.highest.abs_diff(balance.lowest);
        let has_detours = way.notes.keys().any(|note| matches!(note, Note::Detour(_) | Note::RouteChange));
        let rerouted =
            |proof, is_gap| excuses::rerouted_at(way, proof, is_gap).map(|port| Reason::Rerouted(proof, port));
        let other = match reason {
            Reason::Gap(proof) if self.is_of_a_group() => match excuses::tunnel(way, proof, uncertainty)
                .filter(|_| is_undeclared)
            {
                Some(Tunnel::Headers(bytes)) => {
                    return (Reason::Tunnelled((bytes + way.claimed.raw.frames / 2) / way.claimed.raw.frames), bytes);
                }
                _ if excuses::passes_through(way, self.back, uncertainty) => Some(Reason::PassesThrough(proof)),
                Some(Tunnel::Perhaps) => Some(Reason::MaybeTunnelled(proof)),
                _ => None,
            },
            Reason::Gap(proof) => rerouted(proof, true).or_else(|| {
                excuses::is_at_the_edge_of_a_detour(way, proof).then_some(Reason::InDoubt(proof, Doubt::Moving))
            }),
            Reason::Overclaimed(proof) => {
                let strangers = Some(excuses::strangers(way)).filter(|ports| !ports.is_empty());
                let strangers = strangers.map(|ports| Reason::OtherWaysOut(proof, ports));
                let was_down = self.topology.is_shared(self.bundle) && !way.usage.down.is_empty();
                let was_moving = has_detours || was_down || excuses::lost_at(way, proof, false).is_some();
                rerouted(proof, false).or(strangers).or(was_moving.then_some(Reason::Converging(proof)))
            }
            _ => None,
        };
        (other.unwrap_or(reason), 0)
    }

    fn missing_reports(&self) -> Option<Doubt> {
        let distrusted =
            self.record.distrusted.first_key_value().map(|(host, why)| Doubt::Distrusted(host.clone(), *why));
        distrusted
            .or_else(|| (!self.record.late.is_empty()).then(|| Doubt::Late(self.record.late.iter().cloned().collect())))
    }

    /// A port that never had an agent is a matter of coverage, unless it is declared to need one.
    fn without_an_agent(&self, span: Span) -> Reason {
        let role = self.bundle.members[0].switch_ports().find_map(|port| self.topology.role(port));
        let is_expected = role == Some(PortRole::Agent) && self.way.usage.bytes > self.tolerated();
        match self.missing_reports() {
            Some(doubt) if self.way.is_awaiting || !is_expected => Reason::NoReports(doubt),
            _ if is_expected => Reason::AgentExpected(Proof { span, bytes: self.way.usage.bytes }),
            _ if role == Some(PortRole::Appliance) => Reason::Appliance,
            _ => Reason::NoAgent,
        }
    }

    fn lost_bytes(&self) -> u64 {
        let lost = transit(self.way).map_or(0, |transit| transit.lost_bytes);
        scale(lost, self.way.at_senders.saturating_sub(self.way.claimed.by_senders), self.way.at_senders)
    }

    /// What never arrived is no agent's to claim, so a gap must show at the far end's counter too.
    fn check_at_far_end(&self, balance: &mut Balance, has_lost: bool) {
        let way = self.way;
        let excess = way.usage.bytes.saturating_sub(way.claimed.bytes);
        let is_suspect = balance.gap.is_some() || excess > self.tolerated();
        if !is_suspect || way.at_senders == 0 || way.far_time < way.usage.time / 2 {
            return;
        }
        let far = way.far_bounds.balance();
        // That counter alone can prove a gap, and may have been read later than the near one.
        let is_first = balance.gap.is_none() && far.certain_gap.is_some_and(|proof| proof.bytes <= excess);
        if is_first || (balance.gap.is_some() && (far.gap.is_none() || has_lost)) {
            balance.lowest = balance.lowest.min(far.lowest);
            balance.gap = far.gap;
            balance.certain_gap = far.certain_gap;
        }
        balance.certain_gap = balance.certain_gap.filter(|_| far.certain_gap.is_some());
    }

    fn doubt(&self, proof: Proof) -> Doubt {
        let unplaced = &self.way.claimed.unplaced;
        let is_unplaced = total(unplaced.unrouted.values().copied().chain([unplaced.unknown_peer])) > 0;
        let lost = || excuses::lost_at(self.way, proof, true).map(Doubt::Lost);
        match self.missing_reports().filter(|_| self.way.is_awaiting).or_else(lost) {
            Some(doubt) => doubt,
            None if self.is_of_a_group() && unplaced.bypassed > unplaced.unknown_peer => Doubt::Bypassed,
            None if is_unplaced && self.is_of_a_group() => Doubt::Unseated,
            None if is_unplaced && !self.bundle.is_a_hosts() => Doubt::Unplaced,
            None => Doubt::NotInYet,
        }
    }

    fn reason(&self, balance: &Balance) -> Reason {
        // A gap in a part is a gap in the whole, unless one timing fault can have made both it and an overclaim.
        let outweighs = |gap: Proof, over: Proof| gap.span.duration() > TIMING_FAULT || gap.bytes / 2 > over.bytes;
        let gap = balance.gap.filter(|_| balance.overclaim.is_none() || balance.highest >= 0);
        let overclaim = balance.overclaim.filter(|_| balance.gap.is_none() || balance.lowest <= 0);
        match (gap, balance.certain_gap, overclaim) {
            (_, Some(gap), Some(over)) if outweighs(gap, over) => Reason::Gap(gap),
            (Some(_), _, Some(_)) => Reason::AheadAndBehind,
            (Some(_), Some(proof), None) => Reason::Gap(proof),
            (Some(proof), None, None) => Reason::InDoubt(proof, self.doubt(proof)),
            (None, _, Some(proof)) => Reason::Overclaimed(proof),
            (None, _, None) => Reason::Balanced,
        }
    }

    pub fn judge(&self) -> Judgement {
        let (way, tolerance) = (self.way, self.tolerance());
        let unjudged = |reason| Judgement { reason, balance: None, lost_bytes: 0, header_bytes: 0, tolerance };
        let Some(span) = way.usage.span() else { return unjudged(Reason::Unmeasured(way.unmeasured.clone())) };
        let mut balance = way.bounds.balance();
        let no_route = way.no_route.clone().or_else(|| self.path_in_doubt()).or_else(|| self.missing_route());
        match no_route {
            Some(NoRoute::PeerLink(_)) if way.usage.bytes <= self.tolerated() => return unjudged(Reason::Idle),
            Some(NoRoute::Loose) if self.topology.appliance_on(self.bundle).is_some() => {
                return unjudged(Reason::Appliance);
            }
            Some(why) if balance.certain_gap.is_none() => return unjudged(Reason::NoRoute(why)),
            _ if !way.claimed.is_known => return unjudged(self.without_an_agent(span)),
            _ => {}
        }
        let lost_bytes = self.lost_bytes();
        let near_gap = balance.certain_gap;
        balance.lowest = balance.lowest.saturating_sub(signed(lost_bytes.into()));
        balance.highest = balance.highest.saturating_sub(signed(lost_bytes.into()));
        self.check_at_far_end(&mut balance, lost_bytes > 0);
        let is_cut = |hole: &&Span| hole.overlap(span).is_some() && !span.holds(**hole);
        let reason = match (self.reason(&balance), near_gap, way.usage.holes.spans().iter().find(is_cut)) {
            (_, Some(proof), _) if balance.gap.is_none() && lost_bytes == 0 => Reason::MaybeLost(proof),
            (Reason::Balanced, _, Some(&hole)) => Reason::CutsHole(hole),
            (Reason::Balanced, ..) if !way.unjudged.is_zero() => Reason::PartlyUnjudged(way.unjudged),
            (reason, ..) => reason,
        };
        let (reason, header_bytes) = self.excuse(reason, &balance);
        balance.lowest = balance.lowest.saturating_sub(signed(header_bytes.into()));
        balance.highest = balance.highest.saturating_sub(signed(header_bytes.into()));
        Judgement { reason, balance: Some(balance), lost_bytes, header_bytes, tolerance }
    }
}
