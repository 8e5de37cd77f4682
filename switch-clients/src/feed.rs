//! What has come from one switch, shared between its connection and whoever reads it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ipnet::IpNet;
use ledger::model::port_names;
use ledger::model::port_sample::RouteTable;
use ledger::model::time::Time;
use ledger::topology::discovery::addresses::Tables;
use tokio::sync::watch;

use crate::aliases::Aliases;
use crate::failure::Failure;
use crate::fib::{Fib, NextHop};
use crate::gather::Gatherer;
use crate::neighbours::Neighbours;
use crate::news::News;
use crate::profile::{Profile, Stream};
use crate::tunnel::Tunnels;

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The profile that the switch's own answer points to.
    pub detected: Option<&'static Profile>,
    /// Since when counters have come without a failure.
    pub streaming_since: Option<Time>,
    /// How often they really come, once that has been seen by gNMI.
    pub interval: Option<Duration>,
    /// It stands until counters come again.
    pub failure: Option<Failure>,
    /// What the failure will be if no counter comes.
    pub suspicion: Option<Failure>,
    /// How far the switch's clock is behind ours, in nanoseconds.
    pub clock_offset: Option<i64>,
    /// The streams other than the counters that have failed, and why.
    pub missing: BTreeMap<Stream, Failure>,
    /// Why its routes cannot be read, if they were asked for.
    pub no_routes: Option<Failure>,
    /// What it says that cannot be used as it stands, each with the fix.
    pub warnings: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Received {
    pub health: Health,
    pub ports: Gatherer,
    pub fib: Fib,
    pub neighbours: Neighbours,
    /// `None` unless its counters go by them.
    aliases: Option<Aliases>,
}

/// Which of its forwarding tables a switch is asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// The routes to these.
    pub prefixes: Vec<IpNet>,
    /// ARP, IPv6 neighbours and MACs.
    pub neighbours: bool,
}

impl Received {
    pub(crate) fn begin(&mut self, profile: &Profile, interval: Duration) {
        self.ports.omits_zeros = profile.omits_zeros;
        self.ports.label_life = Duration::ZERO;
        self.expect_labels_every(crate::target::seldom(interval));
        self.aliases = profile.counts_by_alias.then(|| self.aliases.take().unwrap_or_default());
    }

    pub(crate) fn expect_labels_every(&mut self, interval: Duration) {
        self.ports.label_life = self.ports.label_life.max(interval * 4 + Duration::from_secs(5));
    }

    pub(crate) fn set_interval(&mut self, interval: Duration) {
        self.health.interval = Some(interval);
        self.expect_labels_every(interval);
    }

    /// Says whether a port's bytes were among the news.
    pub fn add(&mut self, mut news: Vec<News>, at: Time, arrived: Time) -> bool {
        if let Some(aliases) = &mut self.aliases {
            aliases.resolve(&mut news);
        }
        let counted = self.ports.add(news, at, arrived);
        if counted && (self.health.failure.take().is_some() || self.health.streaming_since.is_none()) {
            self.health.streaming_since = Some(arrived);
        }
        counted
    }

    /// Each with its ports. Those of an aggregate are its members too.
    pub fn routes(&self) -> Option<RouteTable> {
        self.fib.table(|NextHop { interface, address }| {
            let own = interface.as_deref().map(|name| port_names::parent(name).unwrap_or(name));
            let is_a_port = own.is_some_and(|name| !port_names::is_logical(name) || port_names::is_aggregate(name));
            let learnt = address.filter(|_| !is_a_port).and_then(|address| self.neighbours.port_of(address));
            let members = learnt.or(own).into_iter().flat_map(|name| self.ports.members_of(name));
            learnt.or(interface.as_deref()).into_iter().chain(members).map(String::from).collect()
        })
    }

    pub fn tables(&mut self, now: Time) -> Tables {
        self.neighbours.tables(now, self.ports.label_life)
    }

    /// Whether it has streamed for so long that what it has not said is not so.
    pub fn is_settled(&self, now: Time) -> bool {
        self.health.failure.is_none()
            && self.health.streaming_since.is_some_and(|since| now.since(since) > self.ports.label_life)
    }
}

#[derive(Debug, Default)]
pub struct Feed {
    received: Mutex<Received>,
    pub wanted: watch::Sender<Wanted>,
    pub(crate) tunnels: Arc<Tunnels>,
}

impl Feed {
    /// For a switch that may dial in to one of `tunnels`.
    pub fn by(tunnels: Arc<Tunnels>) -> Self {
        Self { received: Mutex::default(), wanted: watch::Sender::default(), tunnels }
    }

    /// Whether its ports' ifIndexes are asked for and kept. Flow samples name ports by them.
    pub fn with_indexes(self, are_wanted: bool) -> Self {
        self.lock().ports.indexes = are_wanted.then(BTreeMap::new);
        self
    }

    pub fn lock(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
