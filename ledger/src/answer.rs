//! The answer about a link: the one value behind the command line and the API.

mod blame;
pub mod device;
pub mod flows;

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::device::Device;
use self::flows::{Discard, Flow, FlowCheck, OnMember};
use crate::model::owner::Owner;
use crate::model::service_port::{PortFields, ServicePort, as_fields};
use crate::model::time::{Span, Time};
use crate::model::traffic::Rate;
use crate::topology::history::Change;
use crate::topology::{LinkKind, PortRole};

/// About the books.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Balanced,
    Gap,
    Overclaimed,
    #[default]
    #[serde(other)]
    Unknown,
}

/// About harm. A full link can balance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ok,
    Full,
    Lossy,
    /// A member of the bundle is down.
    Degraded,
    Down,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PeerShare {
    /// A host's or an appliance's name, an address or a prefix.
    pub peer: String,
    pub bytes: u64,
}

/// What one owner is charged: on one host, or on all those of a job or another group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClaimRow {
    #[serde(flatten)]
    pub owner: Owner,
    /// `None` if there are several; then `hosts` has the largest of `host_count`.
    pub host: Option<String>,
    pub hosts: Vec<String>,
    pub host_count: usize,
    pub team: Option<String>,
    /// Only where the rows are grouped by port.
    #[serde(flatten, with = "as_fields")]
    #[schemars(with = "PortFields")]
    pub port: Option<ServicePort>,
    /// Whether the host received these bytes, or sent them.
    pub received: bool,
    /// Mostly on connections that the peers opened: this owner only answered.
    pub served: bool,
    pub bytes: u64,
    /// The part of them that it served to hosts whose agents were not running, so that who asked is not known.
    #[serde(skip_serializing_if = "is_zero")]
    pub for_unknown_bytes: u64,
    /// The largest of `peer_count` peers.
    pub peers: Vec<PeerShare>,
    pub peer_count: usize,
    /// On a link between sites, its bytes by the site that they were for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub to_sites: BTreeMap<String, u64>,
    /// How many rows this one stands for.
    pub owners: usize,
    /// `None` if there is nothing to compare with.
    pub usual_bps: Option<u64>,
    pub new: bool,
    /// It grew by a tenth of the link as the link filled.
    pub squeezing: bool,
    pub rtt_ms: Option<f64>,
    /// The share of its segments that were sent again.
    pub retransmitted: Option<f64>,
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

impl ClaimRow {
    /// Whether two rows of one answer are of the same owner. A job's hosts can differ from one time to another.
    pub fn is_same_owner(&self, other: &Self) -> bool {
        match self.owner.job {
            _ if self.port.or(other.port).is_some() => self.port == other.port,
            Some(_) => (&self.owner.job, &self.owner.user) == (&other.owner.job, &other.owner.user),
            None => (&self.owner, &self.host, &self.team) == (&other.owner, &other.host, &other.team),
        }
    }
}

/// A figure from before the link filled, and from while it was full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shift<T> {
    pub before: T,
    pub during: T,
}

/// An owner who kept trying and got less.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Squeezed {
    #[serde(flatten)]
    pub row: ClaimRow,
    pub rate_shift_bps: Shift<u64>,
    pub rtt_shift_ms: Option<Shift<f64>>,
    pub retransmit_shift: Option<Shift<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Sending,
    Receiving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    Strong,
    #[serde(other)]
    Possible,
}

/// What is on a switch's port, as far as anything tells.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Occupant {
    pub port: String,
    /// As declared, or else from its link, LLDP or description.
    pub name: Option<String>,
    pub role: Option<PortRole>,
    pub has_agent: bool,
    pub team: Option<String>,
    /// As declared, or else from the switches' ARP and MAC tables.
    #[serde(default)]
    pub addresses: Vec<IpAddr>,
}

/// A port through which a gap may have come or gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suspect {
    #[serde(flatten)]
    pub occupant: Occupant,
    pub side: Side,
    pub bytes: u64,
    pub confidence: Confidence,
    pub tied_with: Vec<String>,
    pub evidence: String,
}

/// One link of a bundle, in one direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub link: String,
    pub from: String,
    pub to: String,
    pub condition: Condition,
    pub measured_bytes: Option<u64>,
    pub capacity_bps: Option<u64>,
    pub utilisation: Option<f64>,
    pub dropped_frames: Option<u64>,
    /// As a direction's.
    #[serde(default)]
    pub down: Vec<Span>,
    #[serde(default)]
    pub ends_down: bool,
    #[serde(default)]
    pub shut_down: Vec<Span>,
    #[serde(default)]
    pub full: Vec<Span>,
    #[serde(default)]
    pub lossy: Vec<Span>,
    pub measured_frames: Option<u64>,
    pub transit: Option<Transit>,
    /// It is up and carried next to nothing, while the others were busy.
    #[serde(default)]
    pub idle: bool,
    /// The largest on it while it was full, by flow samples.
    #[serde(default)]
    pub while_full: Vec<OnMember>,
}

/// Traffic between two sites that took another path than its usual one. These are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Detour {
    pub from_site: String,
    pub to_site: String,
    /// The links of each path, in order.
    pub usual: Vec<String>,
    pub taken: Vec<String>,
    /// The link of the usual path that was down.
    pub down: Option<String>,
    /// It came onto the link in question. Otherwise it left it.
    pub is_added: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rerouted {
    #[serde(flatten)]
    pub detour: Detour,
    pub bytes: u64,
    pub during: Vec<Span>,
    /// For traffic that left: the links of the path taken that were full or dropping, and who was squeezed there.
    pub overloaded: Vec<String>,
    pub squeezed: Vec<Squeezed>,
}

impl Detour {
    /// "NY -> CHI".
    pub fn way(&self) -> String {
        format!("{} -> {}", self.from_site.to_uppercase(), self.to_site.to_uppercase())
    }

    /// "ny-lon then lon-chi".
    pub fn path(&self) -> String {
        self.taken.join(" then ")
    }
}

impl Rerouted {
    pub fn rate(&self) -> Rate {
        Rate::of(self.bytes, self.during.iter().map(|span| span.duration()).sum())
    }
}

/// What one end of a link sent and the other never got, beyond what timing can explain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transit {
    pub lost_bytes: u64,
    pub lost_frames: Option<u64>,
    /// When the loss is plainest.
    pub during: Option<Span>,
}

/// The least that the books are out by, during the span where that is plainest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub span: Span,
    pub bytes: u64,
}

/// A host's link at its three places of counting, in the port's terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Steps {
    pub switch_bytes: Option<u64>,
    pub driver_bytes: Option<u64>,
    pub ebpf_bytes: Option<u64>,
    /// `switch_to_driver` or `driver_to_ebpf`: the step at which the figures part.
    pub differs_at: Option<String>,
}

/// A byte counter's first and last reading of an unbroken stretch. They are texts, since they can pass 2^53.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CounterRise {
    pub port: String,
    pub counter: String,
    pub start: Time,
    pub end: Time,
    pub first: String,
    pub last: String,
    pub bytes: u64,
}

/// The arithmetic behind a verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Working {
    pub counters: Vec<CounterRise>,
    /// The agents' claims as they counted them, and what the port's framing adds.
    pub agent_bytes: u64,
    pub agent_frames: u64,
    pub framing_bytes: i64,
    pub cache_age_seconds: f64,
    pub clock_error_seconds: f64,
    pub tolerance_bps: u64,
    /// The most that drops after the link, drops before it, and late or unplaced claims can be.
    pub dropped_after_bytes: u64,
    pub dropped_before_bytes: u64,
    pub doubtful_bytes: u64,
    /// The unclaimed bytes lie between these.
    pub lowest_bytes: i64,
    pub highest_bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suggestion {
    pub why: String,
    /// Lines of TOML.
    pub add: String,
}

/// What `usual_bps` is taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// The same time of day, on up to three days before.
    EarlierDays,
    #[serde(other)]
    JustBefore,
}

/// The part of a span in which the link was full.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WhileFull {
    pub seconds: f64,
    pub measured_bytes: u64,
    pub claimed_bytes: u64,
    pub claims: Vec<ClaimRow>,
    /// Over all their jobs and hosts, however the claims are grouped.
    pub largest_user: Option<ClaimRow>,
}

impl WhileFull {
    pub fn unclaimed_bytes(&self) -> u64 {
        self.measured_bytes.saturating_sub(self.claimed_bytes)
    }

    /// The share of that time's traffic that these bytes are.
    pub fn share(&self, bytes: u64) -> f64 {
        bytes as f64 / self.measured_bytes.max(self.claimed_bytes).max(1) as f64
    }
}

/// The books of one direction. `measured_bytes = claimed_bytes + unclaimed_bytes`, exactly; what is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Direction {
    pub from: String,
    pub to: String,
    pub from_site: Option<String>,
    pub to_site: Option<String>,
    /// Snapped to the readings of the counter that measured this direction.
    pub start: Time,
    pub end: Time,
    /// The time that the figures cover: the span, less any breaks in the counter.
    pub seconds: f64,
    pub verdict: Verdict,
    pub reason: String,
    /// Of a gap or an overclaim.
    pub proof: Option<Proof>,
    pub condition: Condition,
    /// The port whose counter is `measured_bytes`.
    pub measured_at: Option<String>,
    pub measured_bytes: Option<u64>,
    pub measured_frames: Option<u64>,
    pub claimed_bytes: Option<u64>,
    /// The part of `claimed_bytes` that has a user.
    pub named_bytes: Option<u64>,
    pub unclaimed_bytes: Option<i64>,
    /// From `unclaimed_bytes` to its bound on the side of zero.
    pub uncertainty_bytes: Option<u64>,
    /// Added to the agents' bytes for each frame, to match the port.
    pub framing_bytes: i32,
    /// The least and the most that this may really be, if the switch's platforms differ. No verdict rests on the difference.
    #[serde(default)]
    pub framing_range: Option<[i32; 2]>,
    pub capacity_bps: Option<u64>,
    /// Shares of the capacity, counted on the wire.
    pub utilisation: Option<f64>,
    pub peak_utilisation: Option<f64>,
    /// When the link was full.
    pub full: Vec<Span>,
    /// When it became full, if that was before the span.
    pub full_since: Option<Time>,
    /// Who used it while it was full. `None` unless it was.
    pub while_full: Option<WhileFull>,
    /// When a port of it was seen down; for a bundle, one of every member.
    pub down: Vec<Span>,
    /// It had not come back by the end of the span.
    pub ends_down: bool,
    /// The part of `down` in which it was administratively down.
    pub shut_down: Vec<Span>,
    /// When it dropped over 0.1% of its frames.
    pub lossy: Vec<Span>,
    /// Times without counter samples, through which the counter ran on. Their bytes are counted, but when they moved is not known.
    pub unsampled: Vec<Span>,
    /// Frames that the sending port discarded.
    pub dropped_frames: Option<u64>,
    /// Parts of the span that was asked for in which nothing was measured.
    pub unmeasured: Vec<Span>,
    pub claims: Vec<ClaimRow>,
    pub suspects: Vec<Suspect>,
    /// The largest traffic that no agent claims, by flow samples that agree with the counter. With no agents, the top talkers.
    pub unclaimed_flows: Vec<Flow>,
    /// `None` unless the link is sampled.
    pub flow_check: Option<FlowCheck>,
    /// Most first.
    pub discards: Vec<Discard>,
    /// Workloads, however the claims are grouped.
    pub squeezed: Vec<Squeezed>,
    /// Where the claims are grouped: those of their rows that got less as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub squeezed_groups: Vec<Squeezed>,
    /// Empty unless the link is a bundle.
    pub members: Vec<Member>,
    /// The traffic that came onto it from another path, or left it for one. Largest first.
    pub rerouted: Vec<Rerouted>,
    /// `None` unless both ends counted.
    pub transit: Option<Transit>,
    pub steps: Option<Steps>,
    pub baseline: Option<Baseline>,
    pub usual_bps: Option<u64>,
    /// What to add to the configuration, where the data points to something.
    pub suggestion: Option<Suggestion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working: Option<Working>,
    /// What could not be seen, in words.
    pub not_seen: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Explanation {
    pub link: String,
    pub kind: LinkKind,
    /// In a site's fabric: the leaf, the MLAG pair or the pod's upper switches whose uplinks these are.
    pub uplinks_of: Vec<String>,
    pub start: Time,
    pub end: Time,
    /// The span is a time when the link was full, found around the instant that was asked for.
    pub incident: bool,
    /// Agents owe reports for this span, so the answer may change.
    pub provisional: bool,
    pub late_agents: Vec<String>,
    /// The hosts whose reports are missing because a worker of the database was down. Their bytes may be under the other end's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_up_agents: Vec<String>,
    /// The hosts that could have claimed bytes here, late ones included.
    pub agents: usize,
    pub directions: Vec<Direction>,
    pub findings: Vec<String>,
    /// What is on it, if it is a port at the edge of a site.
    pub device: Option<Device>,
    pub circuits: Vec<String>,
    /// To the configuration, from a day before the span to its end, as far as they bear on this link.
    pub changes: Vec<Change>,
    /// How the claims are grouped, if not by owner and job.
    pub by: Option<Grouping>,
    /// The span begins before the oldest samples, and is answered from five-minute sums.
    pub from_rollups: bool,
}

impl Direction {
    /// "NY -> CHI" between sites, or else the devices.
    pub fn way(&self) -> String {
        let device = |end: &'_ str| end.split(':').next().unwrap_or(end).to_owned();
        match (&self.from_site, &self.to_site) {
            (Some(from), Some(to)) if from != to => format!("{} -> {}", from.to_uppercase(), to.to_uppercase()),
            _ => format!("{} -> {}", device(&self.from), device(&self.to)),
        }
    }
}

impl Explanation {
    /// Whether many hosts share it: it is between sites, or the uplinks of a part of a fabric.
    pub fn is_shared(&self) -> bool {
        self.kind == LinkKind::Wan || !self.uplinks_of.is_empty()
    }

    /// The worse of its two verdicts.
    pub fn verdict(&self) -> Verdict {
        Verdict::worst(&self.directions.iter().map(|direction| direction.verdict).collect::<Vec<_>>())
    }
}

impl Verdict {
    pub fn worst(all: &[Self]) -> Self {
        [Self::Gap, Self::Overclaimed, Self::Unknown]
            .into_iter()
            .find(|one| all.contains(one))
            .unwrap_or(Self::Balanced)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    User,
    Program,
    Job,
    Host,
    Team,
    /// As by program, but with all that went through NFS or through one service together.
    Service,
    /// By protocol, and the port of the end that listens.
    Port,
}
