//! What the kernel's own stack dropped, and how full its tables were.
//!
//! A drop is kept under the kernel's name for it, since the numbers of its reasons move from one release to the next.

use std::net::IpAddr;

use crate::model::owner::Owner;
use crate::model::time::{Span, Time};

/// Seconds, one after another, in which the kernel dropped packets of one kind.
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
    pub table: super::Table,
    pub at: Time,
    pub used: u64,
    pub limit: u64,
    pub namespace: Option<String>,
}
