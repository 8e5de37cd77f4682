//! Looks at a host once a second, and enters what it finds in a journal.
//!
//! There are three watchers, each meant for a thread of its own, because each can be held up by just what it is there to
//! see: a driver's statistics block while the device is reset, and the files of cgroups and processes block while a
//! core is stuck in the kernel. The cores' figures and the kernel's log must be read on time through both.

mod cgroups;
pub mod cores;
mod counters;
pub mod devices;
pub mod facts;
mod files;
mod holders;
mod interrupts;
mod log;
mod namespace;
mod nics;
mod pollers;
mod recorder;
mod routes;
mod shared_tables;
mod socket_tables;
mod sockets;
mod stack;
pub mod stacks;
mod symbols;
mod syslog;
mod throttling;
mod tracer;
mod zombies;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ledger::collect::drops::{Asked, Traced};
use ledger::model::host_health::Burst;
use ledger::model::host_health::journal::Journal;
use ledger::model::owner::Owner;
use ledger::model::time::{Span, Time};

use crate::ethtool::Driver;
use files::Root;

/// An interface to watch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watched {
    pub index: u32,
    pub name: String,
    pub driver: Driver,
}

#[derive(Clone, Copy, Debug)]
pub struct Tick<'a> {
    pub at: Time,
    pub interfaces: &'a [Watched],
    /// A report is wanted now, so what is read only now and then is read too.
    pub urgent: bool,
}

pub trait Watcher: Send {
    /// Returns whether a device was reset.
    fn tick(&mut self, tick: Tick, journal: &Mutex<Journal>) -> bool;
}

/// The owner of a running process.
pub type Namer = Arc<dyn Fn(u32) -> Option<Owner> + Send + Sync>;
/// An interface's peaks in a span that has just ended, if they are kept.
pub type PeakReader = Box<dyn FnMut(u32, Span) -> Option<Vec<Burst>> + Send>;
/// What the kernel's tracepoints saw dropped since the last call, unless that cannot be read.
pub type DropReader = Box<dyn FnMut(&Asked) -> Option<Vec<Traced>> + Send>;

pub struct Setup {
    /// Where `proc`, `sys` and `dev` are.
    pub root: PathBuf,
    /// The cgroup that this host's processes are under, if not all are its own.
    pub cgroup: Option<PathBuf>,
    pub devices: Box<dyn devices::Devices>,
    pub stacks: Option<Box<dyn stacks::Stacks>>,
    pub peaks: Option<PeakReader>,
    pub drops: Option<DropReader>,
    pub namer: Namer,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something that is done only once in a while.
struct Every {
    period: std::time::Duration,
    last: Option<Time>,
}

impl Every {
    const fn seconds(seconds: u64) -> Self {
        Self { period: std::time::Duration::from_millis(seconds * 1000 - 500), last: None }
    }

    fn is_due(&mut self, at: Time, anyway: bool) -> bool {
        let due = anyway || self.last.is_none_or(|last| last.distance(at) >= self.period);
        self.last = if due { Some(at) } else { self.last };
        due
    }
}

struct Kernel(cores::Cores, log::Log);

impl Watcher for Kernel {
    fn tick(&mut self, tick: Tick, journal: &Mutex<Journal>) -> bool {
        let mut vitals = self.0.read(tick);
        vitals.join(self.1.read(tick));
        let reset = vitals.has_reset();
        lock(journal).add(vitals);
        reset
    }
}

struct Workloads {
    survey: cgroups::Survey,
    stack: stack::Stack,
    throttling: throttling::Throttling,
    zombies: zombies::Zombies,
    recorder: Option<recorder::Recorder>,
}

impl Watcher for Workloads {
    fn tick(&mut self, tick: Tick, journal: &Mutex<Journal>) -> bool {
        // First, since it needs processes that may be about to end.
        if let Some(recorder) = &mut self.recorder {
            recorder.record(tick.at, journal);
        }
        let trees = self.survey.take(tick);
        let mut vitals = self.stack.read(tick, trees.as_ref());
        let throttles = self.throttling.read(tick.at, trees.as_ref(), &vitals.sockets);
        vitals.join(throttles);
        vitals.join(self.zombies.read(tick.at, trees.as_ref()));
        lock(journal).add(vitals);
        false
    }
}

/// Whether the watchers under `root` can read the kernel's log.
pub fn check_log(root: PathBuf) -> std::io::Result<()> {
    log::Feed::open(&Root::new(root)).map(drop)
}

/// In the order in which they are to be run, when they are run together.
pub fn watchers(setup: Setup) -> [Box<dyn Watcher>; 3] {
    let Setup { root, cgroup, devices, stacks, peaks, drops, namer } = setup;
    let root = Root::new(root);
    let mounts = cgroups::Mounts::find(&root, cgroup.as_deref());
    let workloads = Workloads {
        stack: stack::Stack::new(root.clone(), &mounts, Arc::clone(&namer), drops),
        throttling: throttling::Throttling::new(&mounts),
        zombies: zombies::Zombies::new(root.clone(), &mounts, Arc::clone(&namer)),
        recorder: stacks.map(|stacks| recorder::Recorder::new(root.clone(), stacks, namer)),
        survey: cgroups::Survey::new(mounts),
    };
    [
        Box::new(Kernel(cores::Cores::new(&root), log::Log::open(&root))),
        Box::new(nics::Nics::new(root, devices, peaks)),
        Box::new(workloads),
    ]
}
