//! What the kernel's own stack dropped, and how full its tables were.
//!
//! A drop is kept under the kernel's name for it, since the numbers of its reasons move from one release to the next.

use std::net::IpAddr;

use super::Table;
use super::fault::FEWEST;
use super::reasons::Meaning;
use crate::model::owner::Owner;
use crate::model::time::{Span, Time};

/// A program that loses this many has tried again, and lost again.
pub const REPEATED: u64 = 3;
/// Under this share of the packets, what TCP repairs and what no rule knows are the usual trickle.
pub const SLIGHT: f64 = 1e-3;

/// Seconds, close together, in which the kernel dropped packets of one kind.
///
/// One drop can be here twice: as the tracepoint saw it, and as a counter did. The rules never add the two.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelDrops {
    pub span: Span,
    /// If `traced`, the kernel's reason, such as `NETFILTER_DROP`; else a counter, such as `IpExtInNoRoutes`.
    pub reason: String,
    pub traced: bool,
    /// The function that dropped them, where the kernel gives no reason.
    pub function: Option<String>,
    pub total: u64,
    /// In the worst second.
    pub worst: u64,
    /// The packets that the namespace received and sent in those seconds; 0 if that is not known.
    pub packets: u64,
    /// Whose network namespace it was, if not the agent's.
    pub namespace: Option<String>,
    pub interface: Option<String>,
    /// They were on their way to `peer`, and not from it.
    pub outbound: bool,
    /// `None` if it is not known, or there were too many.
    pub peer: Option<IpAddr>,
    /// IP's number for it; 0 if it is not known.
    pub protocol: u32,
    /// The service's, which is the port that is not ephemeral.
    pub port: Option<u32>,
    /// A program on this host sent them or waits for them.
    pub wanted: bool,
    pub owner: Option<Owner>,
}

/// The fullest that one of the kernel's tables was.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub table: Table,
    pub at: Time,
    pub used: u64,
    pub limit: u64,
    pub namespace: Option<String>,
}

impl Level {
    /// Entries come and go, so a table that turns connections away need not be at its very limit when it is read.
    pub fn is_full(&self) -> bool {
        self.used >= self.limit - self.limit / 100
    }

    /// Whether to warn of it. The other tables are told of only when they are in trouble.
    pub fn is_high(&self) -> bool {
        self.table != Table::Conntrack || self.used >= self.limit - self.limit / 5
    }
}

impl KernelDrops {
    /// Of the packets in their seconds.
    pub fn share(&self) -> f64 {
        self.total as f64 / self.packets.max(self.total).max(1) as f64
    }

    /// Whether an agent's reading could be part of a cause. The rules ask for more.
    pub fn may_matter(&self) -> bool {
        use Meaning::*;
        let is_many = self.worst >= FEWEST;
        match self.meaning() {
            Routine | CountedElsewhere | NoSocket => false,
            Filtered => self.wanted,
            ReversePath | NoRoute | NoNeighbour | BadChecksum | TooBig => self.wanted || is_many,
            Untracked | Evicted | NeighbourTableFull | NoMemory | Pressure | BlackHole | Unanswered => true,
            Resent => is_many,
            Stalled => self.traced || self.total >= REPEATED,
            Timeout => self.total >= REPEATED && self.share() >= SLIGHT,
            NoRoom | SocketBusy | QueueFull | Other => is_many && self.share() >= SLIGHT,
        }
    }

    /// Whether they differ only in their counts and times.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.peer, self.port, self.protocol) == (other.peer, other.port, other.protocol)
            && (self.traced, self.outbound, self.wanted) == (other.traced, other.outbound, other.wanted)
            && (&self.reason, &self.function, &self.owner) == (&other.reason, &other.function, &other.owner)
            && (&self.namespace, &self.interface) == (&other.namespace, &other.interface)
    }
}
