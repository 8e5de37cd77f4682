//! Whose bytes they were.

use std::net::IpAddr;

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
    /// Packets for or from an address that is not the host's, with no local socket. They are a router's, unless
    /// `guest` says that they are a virtual machine's whose process is not known.
    Forwarded,
    /// Counted when the agent's tables were full, so neither owner nor peer is known.
    Overflow,
    /// Seen by the NIC but never by the kernel's stack: RDMA, XDP, SR-IOV.
    Bypass,
    /// Seen by the NIC while the agent was down or its hooks were off.
    Unseen,
    /// Sent by one end of a link and never received by the other.
    LostInTransit,
    /// The headers that switches put around the agents' frames, as VXLAN between leaves does.
    Encapsulation,
    /// What a list leaves out, or a kind from a newer agent.
    #[default]
    #[serde(other)]
    Other,
}

impl Kind {
    /// Whether it is what the link itself did with some bytes, and no agent's claim.
    pub fn is_the_links(self) -> bool {
        matches!(self, Self::LostInTransit | Self::Encapsulation)
    }
}

/// Which end of a connection a socket was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Unknown,
    /// It connected, or sent the first datagram.
    Opened,
    Accepted,
}

/// The user, program and workload behind a claim. Every name is at most [`crate::model::text::NAME_LIMIT`] bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub kind: Kind,
    pub uid: Option<u32>,
    /// The account's name, or its number if it has none.
    pub user: Option<String>,
    pub program: Option<String>,
    /// The transport that `program` started to move its bytes, such as `ssh`; or [`RDMA`].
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
    /// [`NFS`], or the service that moved these bytes on the user's behalf. For a service, `program` is its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
    /// The export, as `server:/path`, or what the service says was moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataset: Option<String>,
    /// No agent saw these bytes: they are the service's own figure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_reported: bool,
    /// The virtual machine that moved them: its name, or else its address. `user` and `program` are those that run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<Box<str>>,
    /// The guest's own address. Behind NAT the wire had its host's. An agent in the guest counts the same bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest_address: Option<IpAddr>,
    /// The encrypted tunnel that they went through: its device, or [`IPSEC`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Box<str>>,
    /// The jobs that used an RDMA device together, where nothing tells how many of its bytes each moved.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub shared_by: Box<[String]>,
}

pub const IPSEC: &str = "IPsec";
/// The `via` of a program's RDMA, and the program of what no one job is known to have moved.
pub const RDMA: &str = "RDMA";
/// The most names in `shared_by`. The last of so many says how many more there were.
pub const MAX_SHARERS: usize = 16;

/// The program of the kernel's NFS client, and what its users' bytes are `through`.
pub const NFS: &str = "NFS";

impl Owner {
    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Whether there is somebody to ask about these bytes.
    pub fn is_named(&self) -> bool {
        let has_a_user = self.uid.is_some() || (self.through.is_some() && self.user.is_some());
        (self.kind == Kind::Process && has_a_user) || self.guest.is_some()
    }

    /// Whether it is a program or a guest, and not the host's own or its lack of knowledge.
    pub fn is_a_workload(&self) -> bool {
        self.kind == Kind::Process || self.guest.is_some()
    }

    pub fn is_rdma(&self) -> bool {
        let transport = if self.kind == Kind::Bypass { &self.program } else { &self.via };
        transport.as_deref() == Some(RDMA)
    }

    pub fn bypasses_the_kernel(&self) -> bool {
        self.kind == Kind::Bypass || self.is_rdma()
    }

    /// Whether it is a share of a service's bytes.
    pub fn is_served(&self) -> bool {
        self.through.as_deref().is_some_and(|through| through != NFS)
    }

    /// Whether it is what is left of the NFS client's bytes, once its users have had theirs.
    pub fn is_kernel_nfs(&self) -> bool {
        self.kind == Kind::Kernel && self.program.as_deref() == Some(NFS)
    }

    /// NFS, or the program of the service, that it went through.
    pub fn carrier(&self) -> Option<&str> {
        self.program.as_deref().filter(|_| self.is_served()).or(self.through.as_deref())
    }

    /// The user, for a column.
    pub fn who(&self) -> &str {
        self.user.as_deref().unwrap_or(if self.kind == Kind::Other { "others" } else { "no owner" })
    }

    /// The program, or what stands in for one, with the tunnel that it used.
    pub fn what(&self) -> String {
        match (&self.tunnel, self.kind, &self.program) {
            (None, ..) => self.mover(),
            (Some(tunnel), Kind::Kernel, None) if self.guest.is_none() => format!("tunnel {tunnel}"),
            (Some(tunnel), ..) => format!("{} in tunnel {tunnel}", self.mover()),
        }
    }

    fn mover(&self) -> String {
        let stand_in = match self.kind {
            _ if self.guest.is_some() => "unknown program",
            Kind::Process => "unknown program",
            Kind::Kernel => "kernel",
            Kind::Forwarded => "forwarded",
            Kind::Overflow => "table overflow",
            Kind::Bypass => "kernel bypass",
            Kind::Unseen => "unseen",
            Kind::LostInTransit => "lost in transit",
            Kind::Encapsulation => "tunnel headers",
            Kind::Other => "",
        };
        if let Some(carrier) = self.carrier() {
            let own = self.program.as_ref().filter(|_| !self.is_served()).map(|program| format!("{program} "));
            return format!(
                "{}through {carrier}{}",
                own.unwrap_or_default(),
                if self.self_reported { ", self-reported" } else { "" }
            );
        }
        match (&self.program, &self.via, self.kind) {
            (None, ..) => stand_in.into(),
            (Some(program), Some(via), _) => format!("{program} through {via}"),
            (Some(program), None, Kind::Process | Kind::Other) => program.clone(),
            (Some(program), None, _) => format!("{stand_in} {program}"),
        }
    }

    /// "u1001's rsync", or "u1002 through mirrord".
    pub fn of_user(&self, user: &str) -> String {
        let what = self.what();
        if self.through.is_some() && what.starts_with("through ") {
            format!("{user} {what}")
        } else {
            format!("{user}'s {what}")
        }
    }

    /// The most telling of guest, job, pod, container and unit; or the jobs that shared an RDMA device.
    pub fn workload(&self) -> Option<String> {
        let labelled = |label: &str, name: &Option<String>| name.as_ref().map(|name| format!("{label} {name}"));
        let shared = || (!self.shared_by.is_empty()).then(|| format!("shared by {}", self.shared_by.join(", ")));
        let guest = self.guest.as_ref().map(|name| format!("guest {name}"));
        guest
            .or_else(shared)
            .or_else(|| labelled("job", &self.job))
            .or_else(|| labelled("pod", &self.pod))
            .or_else(|| labelled("container", &self.container))
            .or_else(|| self.unit.clone())
    }
}
