//! Traces the kernel's NFS client, from when it is first used. Its tracepoints are in modules, which may load at any time.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{HashMap, IterableMap, MapData, RingBuf};
use aya::programs::{ProgramError, RawTracePoint};
use bytemuck::{Pod, Zeroable};
use ledger::collect::nfs::Account;
use ledger::model::host_sample::Hook;

use crate::layout::{self, Who};
use crate::modules::{self, Globals};
use crate::{Error, HookName, Names, syscalls, tables};

const OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/nfs.bpf.o"));
/// Each program, and its tracepoint's names from the newest back. Sending is attached last, so that all that is awaited is seen to end.
const PROGRAMS: [(&str, &[&str]); 6] = [
    ("reconcile_dirty", &["writeback_dirty_folio", "writeback_dirty_page"]),
    ("reconcile_call", &["rpc_task_begin"]),
    ("reconcile_fetch", &["nfs_initiate_read"]),
    ("reconcile_store", &["nfs_initiate_write"]),
    ("reconcile_reply", &["rpc_stats_latency"]),
    ("reconcile_send", &["rpc_xdr_sendto"]),
];

/// A call that has been awaited for so many windows, with nothing else of its owner's, is forgotten.
const PATIENCE: u32 = 30;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Sum {
    /// Received and sent.
    bytes: [u64; 2],
    awaited: [i64; 2],
    caller: Caller,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Caller {
    owner: u64,
    address: [u8; 16],
    family: u32,
    pub device: u32,
}

impl Caller {
    pub fn who(&self) -> Who {
        layout::decode_owner(self.owner).0
    }

    pub fn server(&self) -> IpAddr {
        let [a, b, c, d, ..] = self.address;
        if self.family == libc::AF_INET6.cast_unsigned() {
            IpAddr::from(self.address).to_canonical()
        } else {
            [a, b, c, d].into()
        }
    }
}

/// Whether this network namespace has an NFS server mounted.
pub fn is_in_use() -> bool {
    fs::read_to_string("/proc/thread-self/net/nfsfs/servers").is_ok_and(|table| table.lines().count() > 1)
}

pub struct Tracer {
    pub ebpf: Ebpf,
    sums: HashMap<MapData, u64, [u8; size_of::<Sum>()]>,
    ring: RingBuf<MapData>,
    /// With the windows since each was last used.
    accounts: BTreeMap<Caller, (Account, u32)>,
}

impl Tracer {
    fn attach(globals: Globals) -> Result<Self, Error> {
        let mut ebpf = modules::load(OBJECT, "sunrpc", globals)?;
        for (name, tracepoints) in PROGRAMS {
            let mut attach = || {
                let program: &mut RawTracePoint =
                    ebpf.program_mut(name).ok_or(ProgramError::UnexpectedProgramType)?.try_into()?;
                program.load()?;
                program
                    .attach(tracepoints[0])
                    .or_else(|error| tracepoints.get(1).map_or(Err(error), |older| program.attach(older)))
            };
            attach().map_err(|error| Error::kernel("trace NFS", &error))?;
        }
        let (sums, ring) = (tables::take(&mut ebpf, "sums")?, tables::take(&mut ebpf, "processes")?);
        Ok(Self { ebpf, sums, ring, accounts: BTreeMap::new() })
    }

    pub fn catch_up(&mut self, names: &Names) {
        names.catch_up(&mut self.ring);
    }

    fn read(&mut self) {
        let enter = |_, sum: &Sum| {
            let (account, idle) = self.accounts.entry(sum.caller).or_default();
            account.enter(sum.bytes, sum.awaited);
            *idle = 0;
        };
        syscalls::drain(self.sums.map().fd().as_fd(), enter).ok();
    }

    /// Ends the window, just before the wire's counts do.
    pub fn cut(&mut self) {
        self.read();
        self.accounts.retain(|_, (account, idle)| {
            *idle += 1;
            account.cut() && *idle <= PATIENCE
        });
    }

    /// All who may have a part in the wire's counts.
    pub fn accounts(&mut self, names: &Names) -> Vec<(Caller, &mut Account)> {
        self.read();
        self.catch_up(names);
        self.accounts.iter_mut().map(|(caller, (account, _))| (*caller, account)).collect()
    }
}

pub enum Nfs {
    Off,
    /// For NFS to be used. `true` once its bytes have been seen, which may be a container's.
    Waiting(bool),
    Tracing(Box<Tracer>),
    Failed(String, std::time::Instant),
}

impl Nfs {
    pub fn is_due(&self) -> bool {
        match self {
            Self::Waiting(seen) => *seen || is_in_use(),
            Self::Failed(_, at) => at.elapsed() > Duration::from_mins(10),
            Self::Off | Self::Tracing(_) => false,
        }
    }

    pub fn start(globals: Globals) -> Self {
        let started = Tracer::attach(globals);
        syscalls::release_memory();
        started.map_or_else(
            |error| Self::Failed(error.to_string(), std::time::Instant::now()),
            |tracer| Self::Tracing(tracer.into()),
        )
    }

    /// `None` on a host that has no use for it.
    pub fn hook(&self) -> Option<Hook> {
        match self {
            Self::Off => Some(HookName::Nfs.off()),
            Self::Waiting(_) => None,
            Self::Tracing(_) => Some(HookName::Nfs.active("tracepoints")),
            Self::Failed(why, _) => Some(HookName::Nfs.failed(why)),
        }
    }
}
