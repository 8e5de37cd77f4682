//! How long the kernel's polling threads, ksoftirqd and NAPI's own, wait for a core.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ledger::model::host_health::Nic;
use ledger::model::host_health::strain::{LONG_WAIT, SATURATED, Ticks, polls};
use ledger::model::time::Span;
use procfs_core::process::{Stat, StatFlags};

use super::files::{Held, Root};
use super::{Every, Watched};

/// On no more busy cores than this is every thread's state looked up; on more, only where the kernel holds the core.
const FEW_CORES: usize = 16;

pub struct Wait {
    pub thread: String,
    pub core: u32,
    pub length: Duration,
}

struct Poller {
    name: String,
    core: u32,
    schedstat: Held,
    /// Nanoseconds running and waiting.
    last: Option<(u64, u64)>,
    /// It was ready at the last look. This much of its wait has been reported before the kernel booked it.
    ready: Option<Duration>,
}

pub struct Pollers {
    root: Root,
    search: Every,
    threads: BTreeMap<u32, Poller>,
    others: BTreeSet<u32>,
    buffer: Vec<u8>,
}

/// The core that it last ran on.
fn core_of(stat: &Stat) -> Option<u32> {
    stat.processor?.try_into().ok()
}

impl Pollers {
    pub fn new(root: Root) -> Self {
        let (threads, others, buffer) = Default::default();
        Self { root, search: Every::seconds(5), threads, others, buffer }
    }

    pub fn is_empty(&self) -> bool {
        self.threads.values().all(|thread| thread.last.is_none())
    }

    /// The interfaces that have threads of their own.
    pub fn threaded(&self, interfaces: &[Watched]) -> Vec<Nic> {
        let napi = || self.threads.values().filter(|thread| thread.name.starts_with("napi/"));
        let own = interfaces.iter().filter(|interface| napi().any(|thread| polls(&thread.name, &interface.name)));
        own.map(|interface| Nic { name: interface.name.clone(), threaded: true, ..Nic::default() }).collect()
    }

    fn find(&mut self) {
        // Kernel threads are the children of process 2.
        let listed = self.root.read("proc/2/task/2/children");
        let pids: BTreeSet<u32> = match listed {
            Some(listed) => listed.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect(),
            None => self.root.processes().into_iter().collect(),
        };
        self.others.retain(|pid| pids.contains(pid));
        for pid in pids {
            if self.threads.contains_key(&pid) || self.others.contains(&pid) {
                continue;
            }
            let Some(stat) = self.root.stat(pid).filter(|stat| stat.comm != "kthreadd") else { continue };
            let is_kernel_thread = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
            let polls = is_kernel_thread && (stat.comm.starts_with("ksoftirqd/") || stat.comm.starts_with("napi/"));
            if let Some(core) = core_of(&stat).filter(|_| polls) {
                let schedstat = self.root.hold(&format!("proc/{pid}/schedstat"));
                self.threads.insert(pid, Poller { name: stat.comm, core, schedstat, last: None, ready: None });
            } else {
                self.others.insert(pid);
            }
        }
    }

    /// The long waits in `span`, in which the cores spent `spent`.
    pub fn waits(&mut self, span: Span, spent: &BTreeMap<u32, Ticks>) -> Vec<Wait> {
        if self.search.is_due(span.end, false) {
            self.find();
        }
        let few_are_busy = spent.values().filter(|ticks| ticks.busy() >= SATURATED).count() <= FEW_CORES;
        let mut waits = Vec::new();
        self.threads.retain(|pid, thread| {
            let mut times = thread
                .schedstat
                .read(&mut self.buffer)
                .unwrap_or_default()
                .split(' ')
                .map(|time| time.parse::<u64>().ok());
            let Some(now) = times.next().flatten().zip(times.next().flatten()) else { return false };
            let Some((ran, waited)) = thread.last.replace(now) else { return true };
            let booked = Duration::from_nanos(now.1.saturating_sub(waited));
            let was_ready = thread.ready.take();
            let mut length = booked.saturating_sub(was_ready.unwrap_or_default());
            // A wait is booked only when it ends, so one that goes on shows as a thread that is ready and never runs.
            let is_suspect = |ticks: &Ticks| ticks.busy() >= SATURATED && (few_are_busy || ticks.system > ticks.user);
            if length < LONG_WAIT && was_ready.is_none() && !spent.get(&thread.core).is_some_and(is_suspect) {
                return true;
            }
            let Some(stat) = self.root.stat(*pid) else { return false };
            thread.core = core_of(&stat).unwrap_or(thread.core);
            if stat.state == 'R' {
                let never_ran = was_ready.filter(|_| now.0 == ran);
                length += never_ran.map_or(Duration::ZERO, |_| span.duration());
                thread.ready = Some(never_ran.map_or(Duration::ZERO, |reported| reported + span.duration()));
            }
            if length >= LONG_WAIT {
                waits.push(Wait { thread: thread.name.clone(), core: thread.core, length });
            }
            true
        });
        waits
    }
}
