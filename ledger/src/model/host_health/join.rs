//! Joins the vitals of one time with those of the next, and bounds their size.

use std::cmp::Reverse;
use std::time::Duration;

use super::fault::FEWEST;
use super::reasons::Meaning;
use super::{
    Burst, Headroom, KernelDrops, Level, LogLine, Nic, Profile, Queues, Rise, SocketDrops, Strain, Task, Throttle,
    Vitals,
};
use crate::model::time::Span;

/// Readings that are this close follow one another.
const ADJACENT: Duration = Duration::from_millis(100);
/// Only this many of the latest are searched for one to continue, so that joining a day of reports stays quick.
const LOOK_BACK: usize = 256;

/// The most of each list that one report holds.
const MAX_RUNS: usize = 6;
const MAX_STRAINS: usize = 24;
const MAX_PROFILES: usize = 8;
const MAX_TASKS: usize = 6;
const MAX_STACKS: usize = 16;
const MAX_SOCKETS: usize = 16;
const MAX_THROTTLES: usize = 8;
const MAX_LINES: usize = 32;
const MAX_LEVELS: usize = 8;
/// Of the kernel's drops: those that keep their peers, and all.
const MAX_PEERS: usize = 16;
const MAX_DROPS: usize = 48;
/// TCP waits longer before each new try, and a resolver asks again after five seconds.
const RETRY: Duration = Duration::from_secs(7);

fn touches(earlier: Span, later: Span) -> bool {
    later.start <= earlier.end + ADJACENT && earlier.start <= later.end
}

trait Run: Sized {
    fn continues(&self, earlier: &Self) -> bool;
    fn extend(&mut self, later: Self);
}

fn join<T: Run>(runs: &mut Vec<T>, later: Vec<T>) {
    for next in later {
        match runs.iter_mut().rev().take(LOOK_BACK).find(|run| next.continues(run)) {
            Some(run) => run.extend(next),
            None => runs.push(next),
        }
    }
}

/// Keeps the `limit` with the greatest `weight`, in their order.
fn keep<T, K: Ord>(list: &mut Vec<T>, limit: usize, weight: impl Fn(&T) -> K) {
    if list.len() > limit {
        let mut ranked: Vec<(usize, T)> = list.drain(..).enumerate().collect();
        ranked.sort_by_key(|(_, item)| Reverse(weight(item)));
        ranked.truncate(limit);
        ranked.sort_by_key(|(place, _)| *place);
        list.extend(ranked.into_iter().map(|(_, item)| item));
    }
}

/// Past the limit a signal's last run takes in the later ones, so no count is lost.
fn bound_rises(rises: &mut Vec<Rise>, runs: usize) {
    for rise in std::mem::take(rises) {
        match rises.iter_mut().filter(|run| run.is_like(&rise)).nth(runs - 1) {
            Some(last) => last.extend(rise),
            None => rises.push(rise),
        }
    }
}

impl Run for Span {
    fn continues(&self, earlier: &Self) -> bool {
        touches(*earlier, *self)
    }

    fn extend(&mut self, later: Self) {
        *self = self.hull(later);
    }
}

impl Rise {
    fn is_like(&self, other: &Self) -> bool {
        self.signal == other.signal && (!self.signal.is_by_name() || self.counter == other.counter)
    }
}

impl Run for Rise {
    fn continues(&self, earlier: &Self) -> bool {
        self.is_like(earlier) && touches(earlier.span, self.span)
    }

    fn extend(&mut self, later: Self) {
        self.span = self.span.hull(later.span);
        self.total = self.total.saturating_add(later.total);
        self.packets = self.packets.saturating_add(later.packets);
        if later.worst > self.worst {
            (self.worst, self.place) = (later.worst, later.place);
        }
    }
}

impl Run for Strain {
    fn continues(&self, earlier: &Self) -> bool {
        let same_waiter = self.waiter == earlier.waiter || self.waiter.is_empty() || earlier.waiter.is_empty();
        self.core == earlier.core && same_waiter && touches(earlier.span, self.span)
    }

    fn extend(&mut self, later: Self) {
        self.span = self.span.hull(later.span);
        self.system = self.system.max(later.system);
        self.softirq = self.softirq.max(later.softirq);
        self.steal = self.steal.max(later.steal);
        self.host_busy = self.host_busy.max(later.host_busy);
        self.in_kernel = self.in_kernel.saturating_add(later.in_kernel);
        self.waited = self.waited.saturating_add(later.waited);
        self.processed = self.processed.saturating_add(later.processed);
        self.squeezed = self.squeezed.saturating_add(later.squeezed);
        if self.waiter.is_empty() {
            self.waiter = later.waiter;
        }
    }
}

impl Run for super::Stack {
    fn continues(&self, earlier: &Self) -> bool {
        self.frames == earlier.frames
    }

    fn extend(&mut self, later: Self) {
        self.samples = self.samples.saturating_add(later.samples);
    }
}

impl Run for Task {
    fn continues(&self, earlier: &Self) -> bool {
        self.pid == earlier.pid
    }

    fn extend(&mut self, later: Self) {
        self.samples = self.samples.saturating_add(later.samples);
        self.owner = self.owner.take().or(later.owner);
        join(&mut self.stacks, later.stacks);
    }
}

impl Run for Profile {
    fn continues(&self, earlier: &Self) -> bool {
        self.core == earlier.core && touches(earlier.span, self.span)
    }

    fn extend(&mut self, later: Self) {
        self.span = self.span.hull(later.span);
        self.samples = self.samples.saturating_add(later.samples);
        join(&mut self.tasks, later.tasks);
    }
}

impl Profile {
    /// Counts one more sample.
    pub fn add(&mut self, pid: u32, owner: Option<crate::model::owner::Owner>, frames: Vec<String>) {
        self.samples += 1;
        join(&mut self.tasks, vec![Task { pid, owner, samples: 1, stacks: vec![super::Stack { frames, samples: 1 }] }]);
    }
}

impl Run for SocketDrops {
    fn continues(&self, earlier: &Self) -> bool {
        (self.listener, self.port, self.pid) == (earlier.listener, earlier.port, earlier.pid)
            && touches(earlier.span, self.span)
    }

    fn extend(&mut self, later: Self) {
        self.span = self.span.hull(later.span);
        self.total = self.total.saturating_add(later.total);
        self.worst = self.worst.max(later.worst);
    }
}

impl Run for Throttle {
    fn continues(&self, earlier: &Self) -> bool {
        self.cgroup == earlier.cgroup && touches(earlier.span, self.span)
    }

    fn extend(&mut self, later: Self) {
        self.span = self.span.hull(later.span);
        self.periods = self.periods.saturating_add(later.periods);
        self.throttled = self.throttled.saturating_add(later.throttled);
    }
}

impl Run for LogLine {
    fn continues(&self, earlier: &Self) -> bool {
        self.repeats(earlier)
    }

    fn extend(&mut self, later: Self) {
        self.take_in(later);
    }
}

impl Run for KernelDrops {
    fn continues(&self, earlier: &Self) -> bool {
        self.is_like(earlier) && self.span.widen(RETRY).overlap(earlier.span).is_some()
    }

    fn extend(&mut self, later: Self) {
        // Two that were told apart before their details were given up are parts of the same seconds.
        if self.span.overlap(later.span).is_some() {
            self.worst = self.worst.saturating_add(later.worst);
            self.packets = self.packets.max(later.packets);
        } else {
            self.worst = self.worst.max(later.worst);
            self.packets = self.packets.saturating_add(later.packets);
        }
        self.span = self.span.hull(later.span);
        self.total = self.total.saturating_add(later.total);
    }
}

impl Run for Level {
    /// A report keeps the highest of a few seconds. Those of different times stay apart.
    fn continues(&self, earlier: &Self) -> bool {
        (self.table, &self.namespace) == (earlier.table, &earlier.namespace) && self.at.distance(earlier.at) < RETRY
    }

    fn extend(&mut self, later: Self) {
        if later.used > self.used {
            *self = later;
        }
    }
}

/// Keeps the `limit` that matter most as they are, and adds up the others once `forget` has made them alike.
fn fold(drops: &mut Vec<KernelDrops>, limit: usize, forget: impl Fn(KernelDrops) -> KernelDrops) {
    if drops.len() > limit {
        drops.sort_by_cached_key(|one| Reverse((one.wanted, one.may_matter(), one.total)));
        let mut sums = Vec::new();
        join(&mut sums, drops.split_off(limit).into_iter().map(forget).collect());
        drops.append(&mut sums);
    }
}

impl Headroom {
    fn and(self, other: Self) -> Self {
        Self { most: self.most.max(other.most), ..if other.least < self.least { other } else { self } }
    }
}

fn either<T>(first: Option<T>, second: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (first, second) {
        (Some(first), Some(second)) => Some(both(first, second)),
        (first, second) => first.or(second),
    }
}

impl Run for Nic {
    fn continues(&self, earlier: &Self) -> bool {
        self.name == earlier.name
    }

    fn extend(&mut self, later: Self) {
        self.mapped |= later.mapped;
        self.threaded |= later.threaded;
        self.known.add(later.known);
        self.speed = later.speed.or(self.speed);
        self.mtu = later.mtu.or(self.mtu);
        self.far_mtu = later.far_mtu.or(self.far_mtu);
        join(&mut self.rises, later.rises);
        join(&mut self.unread, later.unread);
        self.conntrack = either(self.conntrack, later.conntrack, Headroom::and);
        self.queues = either(self.queues, later.queues, |a, b| std::cmp::max_by_key(a, b, |q: &Queues| q.packets));
        self.bursts.extend(later.bursts);
        for serving in later.serving {
            if let Err(place) = self.serving.binary_search(&serving) {
                self.serving.insert(place, serving);
            }
        }
        if !later.driver.is_empty() {
            self.driver = later.driver;
        }
    }
}

impl Vitals {
    pub fn join(&mut self, later: Self) {
        join(&mut self.watched, later.watched);
        self.seen.add(later.seen);
        self.cores = self.cores.max(later.cores);
        join(&mut self.nics, later.nics);
        join(&mut self.rises, later.rises);
        join(&mut self.strains, later.strains);
        join(&mut self.profiles, later.profiles);
        join(&mut self.sockets, later.sockets);
        join(&mut self.throttles, later.throttles);
        join(&mut self.log, later.log);
        self.cgroups.extend(later.cgroups);
        join(&mut self.drops, later.drops);
        join(&mut self.levels, later.levels);
    }

    /// Cuts the kernel's drops down to what one report holds. A scan or a flood loses its addresses, and keeps its total.
    pub fn bound_drops(&mut self) {
        fold(&mut self.drops, MAX_PEERS, |one| KernelDrops { peer: None, ..one });
        fold(&mut self.drops, MAX_PEERS * 3 / 2, |one| KernelDrops { peer: None, port: None, protocol: 0, ..one });
        fold(&mut self.drops, MAX_PEERS * 2, |one| KernelDrops {
            peer: None,
            port: None,
            protocol: 0,
            owner: None,
            interface: None,
            namespace: one.namespace.map(|_| "other containers".into()),
            ..one
        });
        keep(&mut self.drops, MAX_DROPS, |one| (one.may_matter(), one.total));
    }

    /// Cuts these down to what one report holds: the worst of each kind. What is counted keeps its total.
    pub fn bound(&mut self) {
        let is_troubled = self.troubles().next().is_some();
        let runs = if is_troubled { MAX_RUNS } else { 1 };
        for nic in &mut self.nics {
            bound_rises(&mut nic.rises, runs);
            let kind = |burst: &Burst| (burst.outbound, burst.in_packets);
            nic.bursts.sort_by_key(|burst| (kind(burst), Reverse(burst.peak)));
            nic.bursts.dedup_by_key(|burst| kind(burst));
            nic.serving.retain(|serving| is_troubled || self.strains.iter().any(|strain| strain.core == serving.core));
        }
        bound_rises(&mut self.rises, runs);
        keep(&mut self.strains, MAX_STRAINS, |strain| (strain.waited, strain.in_kernel, strain.softirq));
        let waited = |core| self.strains.iter().filter(|s| s.core == core).map(|strain| strain.waited).max();
        keep(&mut self.profiles, MAX_PROFILES, |profile| (waited(profile.core), profile.samples));
        for profile in &mut self.profiles {
            keep(&mut profile.tasks, MAX_TASKS, |task| task.samples);
            profile.tasks.iter_mut().for_each(|task| keep(&mut task.stacks, MAX_STACKS, |stack| stack.samples));
        }
        if self.sockets.len() > MAX_SOCKETS {
            self.sockets.sort_by_key(|drops| Reverse(drops.total));
            let mut rest: [Option<SocketDrops>; 2] = [None, None];
            for SocketDrops { span, listener, total, worst, .. } in self.sockets.split_off(MAX_SOCKETS - 2) {
                let nameless = SocketDrops { span, listener, total, worst, ..SocketDrops::default() };
                match &mut rest[usize::from(listener)] {
                    Some(sum) => sum.extend(nameless),
                    none => *none = Some(nameless),
                }
            }
            self.sockets.extend(rest.into_iter().flatten());
        }
        let limits_a_reader = |throttle: &Throttle| self.sockets.iter().any(|drops| throttle.limits(drops));
        keep(&mut self.throttles, MAX_THROTTLES, |throttle| (limits_a_reader(throttle), throttle.throttled));
        keep(&mut self.log, MAX_LINES, |line| line.event != super::Event::TxOverdue);
        // Every host has a trickle of these, which would be in every report.
        let is_usual = |meaning| matches!(meaning, Meaning::NoSocket | Meaning::SocketBusy | Meaning::Other);
        self.drops.retain(|one| one.total >= FEWEST || !is_usual(one.meaning()));
        self.bound_drops();
        keep(&mut self.levels, MAX_LEVELS, |level| (level.is_high(), level.used));
        keep(&mut self.cgroups, 1, |count| count.span.end);
    }

    /// Leaves out all that does not reach into `span`.
    pub fn clip(&mut self, span: Span) {
        let inside = |other: Span| other.overlap(span).is_some();
        self.watched = self.watched.iter().filter_map(|watched| watched.overlap(span)).collect();
        for nic in &mut self.nics {
            nic.rises.retain(|rise| inside(rise.span));
            nic.unread.retain(|&unread| inside(unread));
            nic.bursts.retain(|burst| inside(burst.span));
        }
        self.rises.retain(|rise| inside(rise.span));
        self.sockets.retain(|drops| inside(drops.span));
        self.log.retain(|line| span.contains(line.at));
        self.drops.retain(|drops| inside(drops.span));
        self.levels.retain(|level| span.contains(level.at));
    }
}

impl Throttle {
    /// Whether the socket's owner is in this cgroup or beneath it.
    pub fn limits(&self, drops: &SocketDrops) -> bool {
        let rest = drops.cgroup.as_deref().and_then(|own| own.strip_prefix(self.cgroup.trim_end_matches('/')));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
