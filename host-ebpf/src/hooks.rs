//! The hooks, and the attaching of those that belong to a cgroup.

use std::fs::File;
use std::str::FromStr;

use aya::programs::{CgroupAttachMode, CgroupSkbAttachType, Program, ProgramError};
use aya::{Btf, Ebpf};
use ledger::model::host_sample::{Hook, HookState};

use crate::{Error, HostRoot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookName {
    Packets,
    Sockets,
    Senders,
    Receivers,
    Readers,
    Nfs,
    Guests,
    Tunnels,
    Rdma,
}

impl HookName {
    pub const ALL: [Self; 9] = [
        Self::Packets,
        Self::Sockets,
        Self::Senders,
        Self::Receivers,
        Self::Readers,
        Self::Nfs,
        Self::Guests,
        Self::Tunnels,
        Self::Rdma,
    ];

    /// Those that any host has a use for, beside `packets`.
    pub const OF_SOCKETS: [Self; 5] = [Self::Sockets, Self::Senders, Self::Receivers, Self::Readers, Self::Nfs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Packets => "packets",
            Self::Sockets => "sockets",
            Self::Senders => "senders",
            Self::Receivers => "receivers",
            Self::Readers => "readers",
            Self::Nfs => "nfs",
            Self::Guests => "guests",
            Self::Tunnels => "tunnels",
            Self::Rdma => "rdma",
        }
    }

    fn loss(self) -> &'static str {
        match self {
            Self::Packets => "bytes come from the NIC's counters and have no owner",
            Self::Sockets => "a new socket has a user but no program until it is used",
            Self::Senders => "what routed containers send has no owner, and a socket handed on may keep its first name",
            Self::Receivers => "received bytes have no owner until their socket sends",
            Self::Readers => "a socket handed to a process that only reads keeps its first owner's name",
            Self::Nfs => "NFS's bytes have their server but no user",
            Self::Guests => "a virtual machine's bytes are only forwarded, and have no owner",
            Self::Tunnels => "the bytes of WireGuard and of tun devices are not divided among their users",
            Self::Rdma => "RDMA's bytes have no owner and no peer",
        }
    }

    pub fn active(self, how: &str) -> Hook {
        Hook { name: self.name().into(), state: HookState::Active, detail: how.into() }
    }

    pub fn off(self) -> Hook {
        Hook { name: self.name().into(), state: HookState::Off, detail: self.loss().into() }
    }

    pub fn failed(self, why: impl std::fmt::Display) -> Hook {
        Hook { name: self.name().into(), state: HookState::Failed, detail: format!("{why}; meanwhile {}", self.loss()) }
    }

    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Sockets => &["reconcile_close", "reconcile_bind4", "reconcile_bind6", "reconcile_open"],
            Self::Senders => &["reconcile_send"],
            Self::Receivers => &["reconcile_recv"],
            Self::Packets | Self::Nfs | Self::Guests | Self::Tunnels | Self::Rdma => &[],
            Self::Readers => &[
                "reconcile_from4",
                "reconcile_from6",
                "reconcile_name4",
                "reconcile_name6",
                "reconcile_peer4",
                "reconcile_peer6",
            ],
        }
    }

    /// Attaches beside whatever else is on the cgroup. The links end with the process.
    pub(crate) fn attach(self, ebpf: &mut Ebpf, cgroup: &File) -> Hook {
        // On a cgroup, links always share; asking for that explicitly is refused.
        let mode = CgroupAttachMode::Single;
        let side = if self == Self::Senders { CgroupSkbAttachType::Egress } else { CgroupSkbAttachType::Ingress };
        let attach = |name: &&str| match ebpf.program_mut(name) {
            Some(Program::CgroupSock(program)) => program.load().and_then(|()| program.attach(cgroup, mode).map(drop)),
            Some(Program::CgroupSockAddr(program)) => {
                program.load().and_then(|()| program.attach(cgroup, mode).map(drop))
            }
            Some(Program::CgroupSkb(program)) => {
                let loaded = if program.fd().is_ok() { Ok(()) } else { program.load() };
                loaded.and_then(|()| program.attach(cgroup, side, mode).map(drop))
            }
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        match self.programs().iter().try_for_each(attach) {
            Ok(()) if self == Self::Readers => self.active("cgroup, on calls that return an address"),
            Ok(()) => self.active("cgroup"),
            Err(error) => self.failed(Error::kernel("attach it", &error)),
        }
    }
}

/// The better way of `readers`. Without the BPF security module its program would attach, and never run.
pub(crate) fn on_every_read(ebpf: &mut Ebpf, btf: &Btf, cgroup: &File, host: &HostRoot) -> Option<Hook> {
    host.text("sys/kernel/security/lsm")?.trim().split(',').find(|module| *module == "bpf")?;
    let Program::LsmCgroup(program) = ebpf.program_mut("reconcile_read")? else { return None };
    program.load("socket_recvmsg", btf).and_then(|()| program.attach(cgroup)).ok()?;
    Some(HookName::Readers.active("cgroup, on every read"))
}

/// Loads the program of `senders`, so that it can be attached at once when the first container comes.
pub(crate) fn prepare_senders(ebpf: &mut Ebpf) -> Hook {
    let Some(Program::CgroupSkb(program)) = ebpf.program_mut(HookName::Senders.programs()[0]) else {
        return HookName::Senders.failed(ProgramError::UnexpectedProgramType);
    };
    match program.load() {
        Ok(()) => HookName::Senders.active("tc; the cgroup too once there are containers"),
        Err(error) => HookName::Senders.failed(Error::kernel("load it", &error)),
    }
}

impl FromStr for HookName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || format!("the hooks are {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|hook| hook.name() == name).ok_or_else(known)
    }
}
