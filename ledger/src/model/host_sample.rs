//! What an agent says about one window.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host_health::{Facts, Vitals};
use super::owner::{Kind, Owner, Role};
use super::port_sample::{Field, Mac, PortSample};
use super::service_port::ServicePort;
use super::time::Span;
use super::traffic::{Fare, Rate, Traffic};

/// Where in a site's fabric some folded peers are.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Rack {
    #[default]
    Unknown,
    /// On this switch, or on the other of its MLAG pair.
    Under(Box<str>),
    /// Outside this many of the groups that the host itself is in: 0 is under its own leaf, and 1 elsewhere in its pod.
    Beyond(u8),
}

/// The other end of some traffic.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Peer {
    /// Not IP, so it never left the local segment.
    #[default]
    Local,
    Address(IpAddr),
    /// Several small peers in one of the sites' prefixes, or outside all of them (a prefix of length 0).
    Folded {
        prefix: IpNet,
        has_agent: bool,
        /// Where their agents are, if that is not where the prefix is.
        site: Option<String>,
        #[serde(default)]
        rack: Rack,
    },
    /// A multicast group. Received traffic has a `source`.
    Group {
        group: IpAddr,
        source: Option<IpAddr>,
    },
    /// It may have gone anywhere.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    /// An index into the report's `owners`.
    pub owner: usize,
    pub role: Role,
    pub peer: Peer,
    /// `None` if it is not IP, or was not recorded.
    pub port: Option<ServicePort>,
    pub rx: Traffic,
    pub tx: Traffic,
    pub fare: Fare,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct InterfaceReport {
    pub name: String,
    /// The addresses whose traffic passes this interface's hooks.
    pub addresses: Vec<IpAddr>,
    /// Those of `addresses` that are its guests'. An agent in a guest comes before this one.
    pub guests: Vec<IpAddr>,
    /// The driver's counters at the end of the window, and in a run's first report also at the start.
    pub samples: Vec<PortSample>,
    pub claims: Vec<Claim>,
    /// By which LLDP may name it.
    pub mac: Option<Mac>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookState {
    Active,
    /// Switched off by the operator.
    Off,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    pub name: String,
    pub state: HookState,
    /// How it is attached, or why it is not and what is lost.
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostReport {
    pub span: Span,
    /// Random for each start of the agent. With `sequence` it identifies the report.
    pub run: u64,
    pub sequence: u64,
    /// The agent stopped on purpose after this report.
    pub last: bool,
    /// How long after `span.end` the counters were read.
    pub lag: Duration,
    pub owners: Vec<Owner>,
    pub interfaces: Vec<InterfaceReport>,
    /// The hooks that were not active.
    pub blind: Vec<Hook>,
    pub vitals: Vitals,
    /// Only in a run's first report, after a change, and once an hour.
    pub facts: Facts,
    /// Those that were used.
    pub mounts: Vec<Mount>,
}

impl Claim {
    /// Whether its bytes went past the kernel, to nobody knows where.
    pub fn is_bypassed(&self, owner: &Owner) -> bool {
        self.peer == Peer::Unknown && owner.bypasses_the_kernel()
    }

    /// Whether it asks for the bytes that its peer's agent counted.
    pub fn bids(&self, owner: &Owner) -> bool {
        self.role == Role::Opened && !owner.is_rdma()
    }

    /// Whether its bytes go to a peer that bids. RDMA's never do: no end of it is known to have opened, and they would
    /// be taken for those of some connection between the same hosts.
    pub fn yields(&self, owner: &Owner) -> bool {
        self.role != Role::Opened && !owner.is_rdma()
    }
}

impl InterfaceReport {
    /// At the end of the window.
    pub fn is_down(&self) -> bool {
        self.samples.last().is_some_and(|sample| sample.get(Field::Up) == Some(0))
    }
}

impl HostReport {
    pub fn has_no_link(&self) -> bool {
        !self.interfaces.is_empty() && self.interfaces.iter().all(InterfaceReport::is_down)
    }
}

pub const MAX_MOUNTS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Operations {
    pub count: u64,
    /// Sums over them: both ways, the wait to be sent, and from then to the answer.
    pub bytes: u64,
    pub queue_ms: u64,
    pub answer_ms: u64,
}

impl Operations {
    pub fn all(self) -> [u64; 4] {
        [self.count, self.bytes, self.queue_ms, self.answer_ms]
    }

    pub fn of([count, bytes, queue_ms, answer_ms]: [u64; 4]) -> Self {
        Self { count, bytes, queue_ms, answer_ms }
    }

    pub fn plus(self, other: Self) -> Self {
        Self::of(std::array::from_fn(|n| self.all()[n].saturating_add(other.all()[n])))
    }
}

/// What was done on an NFS mount.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mount {
    /// `server:/path`.
    pub export: String,
    pub server: Option<IpAddr>,
    /// Reads, writes and the rest.
    pub operations: [Operations; 3],
}

impl HostReport {
    /// Its agent saw bytes, and could place none of them.
    pub fn is_counters_only(&self) -> bool {
        !self.blind.is_empty() && !self.owners.is_empty() && self.owners.iter().all(|owner| owner.kind == Kind::Unseen)
    }
}

/// A host's interface as its latest report had it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KnownInterface {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub speed: Option<Rate>,
    pub mac: Option<Mac>,
}
