//! Why a host lost packets: the one value that the command line and the API show.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::host_health::Facts;
use crate::model::host_health::fault::Basis;
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::time::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    ZombieCgroups,
    CpuStarvation,
    DeviceReset,
    PhysicalErrors,
    ConntrackAllowance,
    LinklocalAllowance,
    BandwidthAllowance,
    PpsAllowance,
    PauseFrames,
    RingOverflow,
    BacklogOverflow,
    QdiscDrop,
    CpuThrottling,
    SlowReader,
    SwitchCongestion,
    FirewallDrop,
    ConntrackFull,
    ReversePath,
    NoRoute,
    NeighbourFailure,
    BadChecksum,
    MtuMismatch,
    MemoryPressure,
    LinkFlap,
    RdmaLoss,
    RdmaCongestion,
    /// Loss that no rule explains, or a cause from a newer release.
    #[serde(other)]
    Unexplained,
}

impl CauseKind {
    pub const NAMES: [(Self, &str); 27] = [
        (Self::ZombieCgroups, "zombie_cgroups"),
        (Self::CpuStarvation, "cpu_starvation"),
        (Self::DeviceReset, "device_reset"),
        (Self::PhysicalErrors, "physical_errors"),
        (Self::ConntrackAllowance, "conntrack_allowance"),
        (Self::LinklocalAllowance, "linklocal_allowance"),
        (Self::BandwidthAllowance, "bandwidth_allowance"),
        (Self::PpsAllowance, "pps_allowance"),
        (Self::PauseFrames, "pause_frames"),
        (Self::RingOverflow, "ring_overflow"),
        (Self::BacklogOverflow, "backlog_overflow"),
        (Self::QdiscDrop, "qdisc_drop"),
        (Self::CpuThrottling, "cpu_throttling"),
        (Self::SlowReader, "slow_reader"),
        (Self::SwitchCongestion, "switch_congestion"),
        (Self::FirewallDrop, "firewall_drop"),
        (Self::ConntrackFull, "conntrack_full"),
        (Self::ReversePath, "reverse_path"),
        (Self::NoRoute, "no_route"),
        (Self::NeighbourFailure, "neighbour_failure"),
        (Self::BadChecksum, "bad_checksum"),
        (Self::MtuMismatch, "mtu_mismatch"),
        (Self::MemoryPressure, "memory_pressure"),
        (Self::LinkFlap, "link_flap"),
        (Self::RdmaLoss, "rdma_loss"),
        (Self::RdmaCongestion, "rdma_congestion"),
        (Self::Unexplained, "unexplained"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether a chain that starts with it is within one program, and harms no other.
    pub fn is_a_programs(self) -> bool {
        matches!(self, Self::SlowReader | Self::CpuThrottling | Self::FirewallDrop)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Seen,
    #[default]
    #[serde(other)]
    Inferred,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// Packets were lost.
    Seen,
    /// Packets were held up or lost, and nothing tells which.
    Possible,
    /// None yet.
    #[default]
    #[serde(other)]
    None,
}

/// One step of a chain. `text` says it all; the other fields repeat parts of it for programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// `None` in pasted text.
    pub at: Option<Time>,
    pub certainty: Certainty,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
}

impl Step {
    pub fn seen(at: Time, text: impl Into<String>) -> Self {
        Self { at: Some(at), certainty: Certainty::Seen, text: text.into(), ..Self::default() }
    }

    pub fn inferred(at: Time, text: impl Into<String>) -> Self {
        Self { certainty: Certainty::Inferred, ..Self::seen(at, text) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub cause: CauseKind,
    /// Why, as a clause.
    pub summary: String,
    /// What came of it, as a clause.
    pub effect: String,
    /// The next cause in the list, if this one brought it about.
    pub leads_to: Option<CauseKind>,
    pub interface: Option<String>,
    /// `None` in pasted text.
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub loss: Loss,
    /// Packets, where a counter says how many.
    pub dropped: Option<u64>,
    /// Resets, for `device_reset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets: Option<u64>,
    /// The times that the link went down, for `link_flap`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaps: Option<u64>,
    /// The other ends of the packets that the kernel dropped; that of the most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<IpAddr>,
    /// It is too slight, or too little understood, to page anyone.
    #[serde(default)]
    pub minor: bool,
    pub core: Option<u32>,
    /// Whom to ask.
    pub owner: Option<Owner>,
    pub evidence: Vec<Step>,
    pub remedy: String,
    /// The times from `start` to `end` in which it was seen.
    #[serde(skip)]
    pub times: Intervals,
    /// None of the packets that were lost is TCP's.
    #[serde(skip)]
    pub spares_tcp: bool,
}

/// Each root cause, with what it led to.
pub fn chains(causes: &[Cause]) -> impl Iterator<Item = &[Cause]> {
    causes.split_inclusive(|cause| cause.leads_to.is_none())
}

/// The "what" of each "what: why".
pub(super) fn without_reasons(blind: &[String]) -> Vec<String> {
    blind.iter().filter_map(|line| line.split(": ").next()).map(String::from).collect()
}

impl Cause {
    pub(crate) fn new(cause: CauseKind, span: Span) -> Self {
        let (summary, effect, remedy, evidence) = Default::default();
        let (leads_to, interface, dropped, resets, core, owner) = Default::default();
        let (start, end, loss) = (Some(span.start), Some(span.end), Loss::Seen);
        Self {
            cause,
            summary,
            effect,
            leads_to,
            interface,
            start,
            end,
            loss,
            dropped,
            resets,
            flaps: None,
            peers: Vec::new(),
            minor: false,
            spares_tcp: false,
            core,
            owner,
            evidence,
            remedy,
            times: [span].into_iter().collect(),
        }
    }

    pub(crate) fn during(cause: CauseKind, spans: impl IntoIterator<Item = Span>) -> Self {
        let spans: Vec<Span> = spans.into_iter().collect();
        let whole = spans.iter().copied().reduce(Span::hull).unwrap_or_default();
        Self { times: spans.into_iter().collect(), ..Self::new(cause, whole) }
    }

    pub fn span(&self) -> Option<Span> {
        Some(Span::new(self.start?, self.end?))
    }
}

/// Someone who lost packets, or was using an interface while it did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hurt {
    /// `None` for the host as a whole.
    pub owner: Option<Owner>,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub basis: Basis,
    /// `None` for pasted text.
    pub start: Option<Time>,
    pub end: Option<Time>,
    /// The share of the span that was watched. At 0 an empty `causes` means nothing.
    pub coverage: Option<f64>,
    pub facts: Facts,
    /// Root causes before what they led to; the gravest chain first.
    pub causes: Vec<Cause>,
    /// What has done no harm yet.
    pub warnings: Vec<Cause>,
    pub hurt: Vec<Hurt>,
    pub ruled_out: Vec<String>,
    pub notes: Vec<String>,
    /// What could not be checked, each as "what: why".
    pub blind: Vec<String>,
    /// The same without the reasons.
    #[serde(default)]
    pub not_checked: Vec<String>,
    /// The NFS mounts that were used, the slowest first. Each is among the `notes` too.
    #[serde(default)]
    pub mounts: Vec<MountTime>,
    /// The hosts and appliances that have the addresses among its causes' `peers`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peer_names: BTreeMap<IpAddr, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Slow {
    Filer,
    Path,
    /// Its operations wait in the host before they are sent.
    Client,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MountTime {
    pub export: String,
    pub operations: u64,
    /// Means, for each operation: from being sent to being answered, and the wait before that.
    pub answer_ms: f64,
    pub queue_ms: f64,
    pub read_ms: Option<f64>,
    pub write_ms: Option<f64>,
    pub other_ms: Option<f64>,
    /// Of its TCP.
    pub rtt_ms: Option<f64>,
    /// `None` if nothing is slow.
    pub slow: Option<Slow>,
    pub text: String,
}
