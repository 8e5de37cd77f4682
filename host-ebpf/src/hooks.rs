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
}

impl HookName {
    pub const ALL: [Self; 6] = [Self::Packets, Self::Sockets, Self::Senders, Self::Receivers, Self::Readers, Self::Nfs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Packets => "packets",
            Self::Sockets => "sockets",
            Self::Senders => "senders",
            Self::Receivers => "receivers",
            Self::Readers => "readers",
            Self::Nfs => "nfs",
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

    pub(crate) fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Packets => &[crate::tc::RECEIVE, crate::tc::TRANSMIT],
            Self::Sockets => &["reconcile_close", "reconcile_open"],
            Self::Senders => &["reconcile_send"],
            Self::Receivers => &["reconcile_recv"],
            Self::Nfs => &[],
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
    pub(crate) fn attach(self, ebpf: &mut Ebpf, btf: &Btf, cgroup: &File, host: &HostRoot) -> Hook {
        // On a cgroup, links always share; asking for that explicitly is refused.
        let mode = CgroupAttachMode::Single;
        let side = if self == Self::Senders { CgroupSkbAttachType::Egress } else { CgroupSkbAttachType::Ingress };
        let mut attach = |name: &&str| match ebpf.program_mut(name) {
            Some(Program::CgroupSock(program)) => program.load().and_then(|()| program.attach(cgroup, mode).map(drop)),
            Some(Program::CgroupSockAddr(program)) => {
                program.load().and_then(|()| program.attach(cgroup, mode).map(drop))
            }
            Some(Program::CgroupSkb(program)) => {
                program.load().and_then(|()| program.attach(cgroup, side, mode).map(drop))
            }
            Some(Program::LsmCgroup(program)) => {
                program.load("socket_recvmsg", btf).and_then(|()| program.attach(cgroup).map(drop))
            }
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        if self == Self::Readers && has_security_module(host) && attach(&"reconcile_read").is_ok() {
            return self.active("cgroup, on every read");
        }
        match self.programs().iter().try_for_each(attach) {
            Ok(()) if self == Self::Readers => self.active("cgroup, on calls that return an address"),
            Ok(()) => self.active("cgroup"),
            Err(error) => self.failed(Error::kernel("attach it", &error)),
        }
    }
}

/// Without the BPF security module its programs attach but never run.
fn has_security_module(host: &HostRoot) -> bool {
    host.text("sys/kernel/security/lsm").is_some_and(|list| list.trim().split(',').any(|module| module == "bpf"))
}

impl FromStr for HookName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || format!("the hooks are {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|hook| hook.name() == name).ok_or_else(known)
    }
}
