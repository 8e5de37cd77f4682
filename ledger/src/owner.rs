//! Whose bytes they were.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What sort of thing a claim belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A program's socket.
    Process,
    /// The host's own traffic with no socket behind it: ARP, neighbour discovery, packets to a closed port.
    Kernel,
    /// Packets for or from an address that is not the host's, with no local socket: a router, a virtual machine.
    Forwarded,
    /// Counted when the agent's tables were full, so neither owner nor peer is known.
    Overflow,
    /// Seen by the NIC but never by the kernel's stack: RDMA, XDP, SR-IOV.
    Bypass,
    /// Seen by the NIC while the agent was down or its hooks were off.
    Unseen,
    /// Sent by one end of a link and never received by the other.
    LostInTransit,
    /// What a list leaves out, or a kind from a newer agent.
    #[default]
    #[serde(other)]
    Other,
}

/// Which end of a connection a socket was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    #[default]
    Unknown,
    /// It connected, or sent the first datagram.
    Opened,
    Accepted,
}

/// The user, program and workload behind a claim. Every name is at most [`crate::text::NAME_LIMIT`] bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub kind: Kind,
    pub uid: Option<u32>,
    /// The account's name, or its number if it has none.
    pub user: Option<String>,
    pub program: Option<String>,
    /// The transport that `program` started to move its bytes, such as `ssh`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// `namespace/name`, or the pod's uid where the host does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

impl Owner {
    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Whether there is somebody to ask about these bytes.
    pub fn is_named(&self) -> bool {
        self.kind == Kind::Process && self.uid.is_some()
    }

    /// The user, for a column.
    pub fn who(&self) -> &str {
        self.user.as_deref().unwrap_or(if self.kind == Kind::Other { "others" } else { "no owner" })
    }

    /// The program, or what stands in for one.
    pub fn what(&self) -> String {
        let stand_in = match self.kind {
            Kind::Process => "unknown program",
            Kind::Kernel => "kernel",
            Kind::Forwarded => "forwarded",
            Kind::Overflow => "table overflow",
            Kind::Bypass => "kernel bypass",
            Kind::Unseen => "unseen",
            Kind::LostInTransit => "lost in transit",
            Kind::Other => "",
        };
        match (&self.program, &self.via, self.kind) {
            (None, ..) => stand_in.into(),
            (Some(program), Some(via), _) => format!("{program} through {via}"),
            (Some(program), None, Kind::Process | Kind::Other) => program.clone(),
            (Some(program), None, _) => format!("{stand_in} {program}"),
        }
    }

    /// The most telling of job, pod, container and unit.
    pub fn workload(&self) -> Option<String> {
        let labelled = |label: &str, name: &Option<String>| name.as_ref().map(|name| format!("{label} {name}"));
        labelled("job", &self.job)
            .or_else(|| labelled("pod", &self.pod))
            .or_else(|| labelled("container", &self.container))
            .or_else(|| self.unit.clone())
    }
}
