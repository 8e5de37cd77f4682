//! What an agent notices about its host's health: the evidence from which a cause is named.
//!
//! The agent looks each second, and keeps only what stood out. Everything that it keeps has its own time, so the
//! vitals of two seconds, or of two windows, join into the vitals of both.

pub mod drops;
pub mod fault;
mod join;
pub mod journal;
pub mod nic;
pub mod peak;
pub mod reasons;
mod signal;
pub mod stack;
pub mod strain;

use std::collections::BTreeMap;
use std::time::Duration;

pub use drops::{KernelDrops, Level};
pub use signal::{Event, Set, Signal, Source, Table};

use super::owner::Owner;
use super::time::{Span, Time};

/// Thousandths of one core's time.
pub type Permille = u32;

/// What a host is: `image`, `kernel`, `driver`, `zone` and the like, and the operator's labels.
pub type Facts = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vitals {
    /// The time that was watched.
    pub watched: Vec<Span>,
    /// The [`Source`]s that could be read.
    pub seen: Set,
    pub cores: u32,
    pub nics: Vec<Nic>,
    /// Of the signals that are no interface's.
    pub rises: Vec<Rise>,
    pub strains: Vec<Strain>,
    pub profiles: Vec<Profile>,
    pub sockets: Vec<SocketDrops>,
    pub throttles: Vec<Throttle>,
    pub cgroups: Vec<Cgroups>,
    pub log: Vec<LogLine>,
    pub drops: Vec<KernelDrops>,
    /// Only of tables that were more than half full.
    pub levels: Vec<Level>,
}

/// Seconds, one after another, in which a counter rose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rise {
    pub signal: Signal,
    /// The source's own name for it.
    pub counter: String,
    /// The queue, or for the backlog the core, that had most of the worst second.
    pub place: Option<u32>,
    pub span: Span,
    pub total: u64,
    /// In the worst second.
    pub worst: u64,
    /// The packets that went the same way in those seconds; 0 if that is not known.
    pub packets: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nic {
    pub name: String,
    /// Empty if it is not known.
    pub driver: String,
    /// The driver's own statistics are understood.
    pub mapped: bool,
    /// It is polled by NAPI threads of its own, and not in soft interrupts.
    pub threaded: bool,
    /// The [`Signal`]s that could be read.
    pub known: Set,
    /// Bits a second.
    pub speed: Option<u64>,
    pub rises: Vec<Rise>,
    /// When counters were reset, or gave values that cannot be.
    pub unread: Vec<Span>,
    pub conntrack: Option<Headroom>,
    pub queues: Option<Queues>,
    pub serving: Vec<Serving>,
    pub bursts: Vec<Burst>,
    /// Its MTU and, for a veth, that of its other end. Only while something rose.
    pub mtu: Option<u32>,
    pub far_mtu: Option<u32>,
}

/// What is left of an allowance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Headroom {
    pub least: u64,
    pub at: Time,
    /// The most since the agent started, which stands in for the allowance itself.
    pub most: u64,
}

/// How evenly the receive queues were used while a counter rose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queues {
    pub count: u32,
    pub packets: u64,
    pub busiest: u32,
    pub busiest_packets: u64,
}

/// A queue, and the core that takes its interrupts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serving {
    pub queue: u32,
    pub core: u32,
}

/// The fullest instant of one second, in one direction.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Burst {
    pub span: Span,
    pub outbound: bool,
    /// The rates are in packets a second, and not in bits.
    pub in_packets: bool,
    /// How long an instant is.
    pub slot: Duration,
    pub peak: u64,
    pub mean: u64,
    /// Who had most of the fullest instants, and the least that their share can have been.
    pub owner: Option<Owner>,
    pub share: Permille,
}

/// Seconds, one after another, in which a core was hard pressed. Shares are those of the worst second.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Strain {
    pub core: u32,
    pub span: Span,
    pub system: Permille,
    pub softirq: Permille,
    pub steal: Permille,
    /// System time in all.
    pub in_kernel: Duration,
    /// How long the thread that polls for packets was ready and did not run, and its name.
    pub waited: Duration,
    pub waiter: String,
    /// The packets that the core took in, and how often its polling ran out of budget.
    pub processed: u64,
    pub squeezed: u64,
    /// The mean of all cores.
    pub host_busy: Permille,
}

/// What ran on a core during a stall.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    pub core: u32,
    pub span: Span,
    pub samples: u32,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub pid: u32,
    /// `None` if it ended before it could be named.
    pub owner: Option<Owner>,
    pub samples: u32,
    pub stacks: Vec<Stack>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    /// Kernel functions, innermost first; none if the task was in its own code.
    pub frames: Vec<String>,
    pub samples: u32,
}

/// Packets that reached a socket and found it full.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketDrops {
    pub span: Span,
    /// They were new connections for a listener, and not datagrams.
    pub listener: bool,
    pub total: u64,
    pub worst: u64,
    /// These are `None` if the socket was closed before it was found.
    pub port: Option<u32>,
    pub pid: Option<u32>,
    pub owner: Option<Owner>,
    /// The owner's place in the hierarchy that limits CPU.
    pub cgroup: Option<String>,
}

/// A cgroup that was stopped for having used its CPU quota.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Throttle {
    pub cgroup: String,
    pub span: Span,
    pub periods: u64,
    pub throttled: u64,
    pub quota: Permille,
}

/// The memory cgroups that the kernel tracks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroups {
    /// From the oldest count that is remembered to this one.
    pub span: Span,
    pub alive: u64,
    /// Removed, but still held by the kernel.
    pub dying: u64,
    pub dying_before: u64,
    /// The deepest cgroup that most of the dying ones are under. Only cgroup v2 tells.
    pub parent: Option<String>,
    pub dying_in_parent: u64,
    pub makers: Vec<Maker>,
}

/// Cgroups that are made again and again under one name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Maker {
    /// With `*` for the part that changes.
    pub path: String,
    /// During the count's span.
    pub made: u64,
    /// A process that was found in one.
    pub owner: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogLine {
    pub at: Time,
    pub event: Event,
    /// Empty if the line names none.
    pub interface: String,
    pub queue: Option<u32>,
    pub core: Option<u32>,
    /// How long the poll or the core had been stuck.
    pub stuck: Duration,
    pub process: Option<String>,
    pub pid: Option<u32>,
    pub text: String,
    /// The lines like it that it stands for, itself included.
    pub lines: u32,
}

impl LogLine {
    /// From when the poll or the core was stuck. It is never empty.
    pub fn span(&self) -> Span {
        Span::new(self.at - self.stuck.max(Duration::from_millis(1)), self.at)
    }

    /// Only the line that a driver prints for every overdue packet does.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.event == Event::TxOverdue
            && (self.event, &self.interface, self.queue) == (earlier.event, &earlier.interface, earlier.queue)
            && self.at.distance(earlier.at) <= Duration::from_secs(10)
    }

    /// The one with the longer wait stands for both.
    pub fn take_in(&mut self, later: Self) {
        let lines = self.lines.saturating_add(later.lines);
        if later.stuck > self.stuck {
            *self = later;
        }
        self.lines = lines;
    }
}

impl Cgroups {
    /// How many more are dying than at the start of the span.
    pub fn growth(&self) -> u64 {
        self.dying.saturating_sub(self.dying_before)
    }

    pub fn growth_a_day(&self) -> u64 {
        crate::model::traffic::scale(self.growth(), 86_400, self.span.duration().as_secs().max(1))
    }

    /// A few hundred are usual, from containers that have ended. Thousands make every walk over them slow.
    pub fn is_leak(&self) -> bool {
        self.dying >= 5000 || (self.dying >= 100 && self.growth() >= 50 && self.growth_a_day() >= 1000)
    }
}

impl Headroom {
    pub fn is_low(self) -> bool {
        self.least < 1000 || self.least < self.most / 10
    }
}

impl Throttle {
    /// Most cgroups with a quota touch it now and then. Only this much holds a reader back.
    pub fn is_heavy(&self) -> bool {
        self.throttled > 0 && self.throttled.saturating_mul(4) >= self.periods
    }
}

impl Vitals {
    pub fn all_rises(&self) -> impl Iterator<Item = &Rise> {
        self.nics.iter().flat_map(|nic| &nic.rises).chain(&self.rises)
    }

    pub fn has_reset(&self) -> bool {
        self.all_rises().any(|rise| rise.signal.means_reset()) || self.log.iter().any(|line| line.event.means_reset())
    }

    /// When anything happened that a cause could be named for.
    pub fn troubles(&self) -> impl Iterator<Item = Span> {
        let rises = self
            .all_rises()
            .filter(|rise| fault::may_matter(rise) || rise.signal == Signal::LinkLost)
            .map(|rise| rise.span);
        let drops = self.drops.iter().filter(|drops| drops.may_matter()).map(|drops| drops.span);
        let lines = self.log.iter().map(LogLine::span);
        rises.chain(lines).chain(drops).chain(self.sockets.iter().map(|drops| drops.span))
    }

    /// Whether a diagnosis could find a cause or a warning in these.
    pub fn is_eventful(&self) -> bool {
        self.troubles().next().is_some()
            || self.levels.iter().any(Level::is_high)
            || self.cgroups.iter().any(Cgroups::is_leak)
            || self.nics.iter().any(|nic| nic.conntrack.is_some_and(Headroom::is_low))
    }
}
