//! Which of several servers does which work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::time::Time;
use crate::summary::shards::{SHARDS, shard_of};
use crate::topology::Topology;

pub type ServerId = i32;

/// What one server at a time does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Joins the shards of each minute.
    Merge,
    /// Sums minutes into five minutes, hours and days.
    Fold,
    Shard(u16),
    /// Reads its counters, and stores its flows.
    Switch(String),
}

/// As it is stored.
impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Merge => f.write_str("merge"),
            Self::Fold => f.write_str("fold"),
            Self::Shard(number) => write!(f, "shard:{number}"),
            Self::Switch(name) => write!(f, "switch:{name}"),
        }
    }
}

impl Work {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("shard", number)) => number.parse().ok().map(Self::Shard),
            Some(("switch", name)) => Some(Self::Switch(name.into())),
            _ => [Self::Merge, Self::Fold].into_iter().find(|job| job.to_string() == text),
        }
    }
}

pub type Leases = BTreeMap<Work, ServerId>;

/// Which switches a server is better or worse placed to read than the others may be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// Their tunnels or their flows come to it.
    pub hears: BTreeSet<String>,
    /// It has lately failed to read them, or does not have them in its configuration.
    pub cannot_read: BTreeSet<String>,
}

impl Access {
    /// Counters matter more than flows.
    fn rank(&self, switch: &str) -> (bool, bool) {
        (!self.cannot_read.contains(switch), self.hears.contains(switch))
    }
}

/// What the work that cannot be divided costs, in percent of summarising all shards. `lab bench "each part"` measures it.
const LEADING: u64 = 35;
const JOBS: [(Work, u64); 2] = [(Work::Merge, 15), (Work::Fold, 10)];

/// The hosts and switches of each shard. One more stands for those that are cabled to no known port.
fn weights(topology: &Topology) -> Vec<u64> {
    let mut weights = vec![1; SHARDS.into()];
    let hosts: BTreeSet<&String> = topology.links().iter().filter_map(|link| Some(&link.host()?.device)).collect();
    for device in topology.switches.keys().chain(hosts) {
        weights[usize::from(shard_of(topology, device))] += 1;
    }
    weights
}

/// The largest first, each to the server that has the least so far. Nothing is lost when one of these moves.
fn deal_the_pipeline(topology: &Topology, servers: impl Iterator<Item = ServerId>, leader: ServerId) -> Leases {
    let weights = weights(topology);
    let percent = weights.iter().sum::<u64>().div_ceil(100);
    let mut shards: Vec<(Work, u64)> = (0..SHARDS).map(Work::Shard).zip(weights).collect();
    shards.sort_by_key(|(_, weight)| Reverse(*weight));
    let load = |server| if server == leader { LEADING * percent } else { 0 };
    let mut loads: BTreeSet<(u64, ServerId)> = servers.map(|server| (load(server), server)).collect();
    let mut leases = Leases::new();
    for (work, weight) in JOBS.map(|(job, share)| (job, share * percent)).into_iter().chain(shards) {
        let Some((load, server)) = loads.pop_first() else { break };
        loads.insert((load + weight, server));
        leases.insert(work, server);
    }
    leases
}

/// A switch that moves has to be connected to again, so it stays unless its server has too many or another is better placed.
fn deal_the_switches(topology: &Topology, servers: &BTreeMap<ServerId, Access>, held: &Leases) -> Leases {
    let best_placed = |switch: &String| {
        let best = servers.values().map(|access| access.rank(switch)).max();
        let those = servers.iter().filter(|(_, access)| Some(access.rank(switch)) == best);
        (Work::Switch(switch.clone()), those.map(|(server, _)| *server).collect::<Vec<_>>())
    };
    let mut switches: Vec<(Work, Vec<ServerId>)> = topology.switches.keys().map(best_placed).collect();
    switches.sort_by_key(|(_, choices)| choices.len());
    let mut counts: BTreeMap<ServerId, usize> = servers.keys().map(|&server| (server, 0)).collect();
    let holder = |work: &Work, choices: &[ServerId]| held.get(work).copied().filter(|one| choices.contains(one));
    for server in switches.iter().filter_map(|(work, choices)| holder(work, choices)) {
        *counts.entry(server).or_default() += 1;
    }
    let mut leases = Leases::new();
    // Those with no server come first, so that no other is moved to fill a gap that they would.
    switches.sort_by_key(|(work, choices)| holder(work, choices).is_some());
    for (work, choices) in switches {
        let present = holder(&work, &choices);
        present.into_iter().for_each(|server| *counts.entry(server).or_default() -= 1);
        let has_room = present.filter(|server| counts[server] < topology.switches.len() / servers.len());
        let least_busy = || choices.into_iter().min_by_key(|server| (counts[server], Some(*server) != present));
        let Some(server) = has_room.or_else(least_busy) else { continue };
        *counts.entry(server).or_default() += 1;
        leases.insert(work, server);
    }
    leases
}

/// All the work, among the `servers` that are alive. `held` is who has had it so far.
pub fn deal(topology: &Topology, servers: &BTreeMap<ServerId, Access>, leader: ServerId, held: &Leases) -> Leases {
    let mut leases = deal_the_pipeline(topology, servers.keys().copied(), leader);
    leases.extend(deal_the_switches(topology, servers, held));
    leases
}

/// A switch must fail for this long before another server is given it.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: [Duration; 2] = [Duration::from_mins(1), Duration::from_hours(1)];

#[derive(Clone, Copy, Debug)]
struct Failure {
    since: Time,
    last: Time,
    /// How long to leave it to others. It doubles with each failed attempt, since each makes a hole in the samples.
    pause: Duration,
}

/// The switches that one server has failed to read.
#[derive(Debug, Default)]
pub struct Failures(BTreeMap<String, Failure>);

impl Failures {
    pub fn note_success(&mut self, switch: &str) {
        self.0.remove(switch);
    }

    pub fn note_failure(&mut self, switch: &str, now: Time) {
        let first = Failure { since: now, last: now, pause: RETRY[0] };
        let own = self.0.entry(switch.into()).or_insert(first);
        if now.since(own.last) >= own.pause {
            *own = Failure { pause: (own.pause * 2).min(RETRY[1]), ..first };
        }
        own.last = now;
    }

    pub fn cannot_read(&self, now: Time) -> BTreeSet<String> {
        let stands = |one: &Failure| one.last.since(one.since) >= PATIENCE && now.since(one.last) < one.pause;
        self.0.iter().filter(|(_, one)| stands(one)).map(|(switch, _)| switch.clone()).collect()
    }
}
