//! Stores what each switch's flow export has come to, once a window.

pub mod socket;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use ledger::flows::gather::Interface;
use ledger::model::flow_sample::FlowReport;
use ledger::model::port_names;
use ledger::model::time::{Span, Time};
use ledger::summary::shards::shards_touched;
use ledger::topology::{Port, Topology};
use terminal::now;
use tokio::time::{sleep, timeout};

use crate::config::{Config, SwitchSource};
use crate::failure::describe;
use crate::state::exporter::Exporter;
use crate::state::exporters::lock;
use crate::state::{Live, Server, Stopping};
use crate::store::due::{Marks, Redo, marks};
use crate::store::{PackedFlows, Progress};

/// The packed reports that are held while the database is away. The oldest are given up first.
const BACKLOG: usize = 64 << 20;
/// How long samples wait for their switch to give its ifIndexes, from when it began to be read.
const FOR_INDEXES: Duration = Duration::from_secs(45);
const LOOK_UP_EVERY: Duration = Duration::from_mins(5);

/// The addresses that each switch is read at. One whose name does not resolve keeps those that are `known`.
pub async fn read_at(config: &Config, known: &mut BTreeMap<String, Vec<IpAddr>>) {
    let look_up = async |switch: &SwitchSource| {
        let found =
            timeout(Duration::from_secs(5), tokio::net::lookup_host(&switch.target.address)).await.ok()?.ok()?;
        let addresses: BTreeSet<IpAddr> = found.map(|one| one.ip().to_canonical()).collect();
        Some((switch.name.clone(), addresses.into_iter().collect()))
    };
    let wanted = config.switches.iter().filter(|one| one.flows.exporter.is_none() && one.target.tunnel().is_none());
    known.extend(join_all(wanted.map(look_up)).await.into_iter().flatten());
}

/// `indexes` has the switch's ports by their ifIndexes. A subinterface's traffic is its port's, unless a link is on it.
pub fn interfaces(
    topology: &Topology,
    switch: &str,
    indexes: BTreeMap<u32, String>,
) -> Option<impl Fn(u32) -> Option<Interface> + use<>> {
    let linked = topology.links_of(switch).flat_map(|link| link.switch_ports().map(move |port| (link, port)));
    let linked: BTreeMap<String, bool> = linked
        .filter(|(_, port): &(_, &Port)| port.device == switch)
        .map(|(link, port)| (port_names::key(&port.name), link.host().is_none()))
        .collect();
    (!indexes.is_empty()).then_some(move |index| {
        let name = indexes.get(&index)?;
        let parent = port_names::parent(name).filter(|_| !linked.contains_key(&port_names::key(name)));
        let port = port_names::key(parent.unwrap_or(name));
        let is_shared = linked.get(&port).copied().unwrap_or_else(|| port_names::is_aggregate(&port));
        Some(Interface { port, is_shared })
    })
}

/// The minutes that may be summarised without it, if it is stored after that time.
fn due(server: &Server, switch: &str, report: &FlowReport) -> (Time, Marks) {
    let windows = report.ports.iter().flat_map(|(_, port)| &port.flows).map(|one| one.window);
    let Some(span) = windows.chain(report.complete).reduce(Span::hull) else { return Default::default() };
    let past = server.margins.touched(span).overlap(Span::new(server.oldest_sample(now()), now()));
    let of_shard = |shard| past.into_iter().flat_map(move |span| marks(span, Redo::Shard(shard)));
    let all = shards_touched(&server.topology, switch).into_iter().flat_map(of_shard);
    (span.start + server.config.timing.window * 3 / 2, all.collect())
}

#[derive(Default)]
struct Waiting {
    /// Random for each start of the server.
    run: i64,
    reports: Vec<PackedFlows>,
    /// By the switch: how far those reports go.
    progress: BTreeMap<String, Progress>,
    templates: BTreeMap<String, Vec<u8>>,
    sequence: i64,
    /// Since when each switch has had no ifIndexes.
    unplaced: BTreeMap<String, Time>,
}

impl Waiting {
    fn give_up(&mut self, switch: &str, exporter: &mut Exporter) {
        if !exporter.is_standing_by() {
            self.reports.retain(|one| one.switch != switch);
            self.progress.remove(switch);
            self.templates.remove(switch);
            self.unplaced.remove(switch);
        }
        exporter.stand_by(now());
    }

    /// Only the server that reads a switch stores its flows.
    async fn follow_leases(&mut self, server: &Server) -> Result<()> {
        let share = server.share();
        let (own, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            server.exporters.all().into_iter().partition(|(name, _)| share.switches.contains(name));
        others.iter().for_each(|(name, exporter)| self.give_up(name, &mut lock(exporter)));
        let new: Vec<&String> =
            own.iter().filter(|(_, one)| lock(one).is_standing_by()).map(|(name, _)| name).collect();
        if !new.is_empty() {
            for lease in server.store.lease_flows(self.run, &new).await? {
                lock(&own[&lease.switch]).take_over(&lease, now());
            }
        }
        Ok(())
    }

    /// Of the windows that ended by `end`.
    fn take(&mut self, server: &Server, end: Time) -> Result<()> {
        let feeds = server.feeds.borrow().clone();
        for (name, exporter) in server.exporters.all().into_iter().filter(|(_, one)| !lock(one).is_standing_by()) {
            let feed = feeds.get(&name);
            let indexes = feed.map(|feed| feed.lock().ports.indexes()).unwrap_or_default();
            if !indexes.is_empty() {
                self.unplaced.remove(&name);
            } else if end.since(*self.unplaced.entry(name.clone()).or_insert(end)) < FOR_INDEXES {
                continue;
            }
            let interfaces = interfaces(&server.topology, &name, indexes);
            let mut exporter = lock(&exporter);
            let progress = Progress { until: end, taken_at: now() };
            let reports = exporter.take(interfaces, end);
            self.templates.extend(exporter.decoder.changed_templates().map(|saved| (name.clone(), saved)));
            drop(exporter);
            for report in reports {
                self.sequence += 1;
                let due = due(server, &name, &report);
                self.reports.push(PackedFlows::of(&name, report, self.sequence, due)?);
                self.progress.insert(name.clone(), progress);
            }
        }
        Ok(())
    }

    /// Each worker's by themselves, so that one that is down holds up no other.
    async fn store(&mut self, server: &Server) -> Result<()> {
        let mut room = BACKLOG;
        let mut fits = |one: &PackedFlows| room.checked_sub(one.body.len()).map(|left| room = left).is_some();
        let kept = self.reports.iter().rev().take_while(|one| fits(one)).count();
        self.reports.drain(..self.reports.len() - kept);
        let names: Vec<&str> = self.progress.keys().map(String::as_str).collect();
        let mut by_worker: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (name, worker) in names.iter().zip(server.store.workers_of(&names, "switch").await?) {
            by_worker.entry(worker).or_default().insert((*name).into());
        }
        for (_, switches) in by_worker.iter().filter(|(worker, _)| server.store.layout().check(worker).is_ok()) {
            let reports: Vec<_> = self.reports.iter().filter(|one| switches.contains(&one.switch)).collect();
            let progress: Vec<_> = self.progress.iter().filter(|(name, _)| switches.contains(*name)).collect();
            let held = server.store.add_flows(self.run, &reports, &progress).await?;
            self.reports.retain(|one| !switches.contains(&one.switch));
            self.progress.retain(|name, _| !switches.contains(name));
            for (name, exporter) in
                server.exporters.all().iter().filter(|(name, _)| switches.contains(*name) && !held.contains(*name))
            {
                self.give_up(name, &mut lock(exporter));
            }
        }
        if !self.templates.is_empty() {
            server.store.set_flow_templates(self.run, &self.templates).await?;
            self.templates.clear();
        }
        Ok(())
    }
}

pub async fn keep_collecting(live: Live, socket: socket::Socket, stopping: Stopping) -> Result<()> {
    let mut waiting = Waiting { run: fastrand::i64(..), ..Waiting::default() };
    let mut addresses = BTreeMap::new();
    let mut config = Arc::clone(&live.now().config);
    let mut share = live.now().share.subscribe();
    read_at(&config, &mut addresses).await;
    live.now().exporters.expect(&config, &addresses);
    waiting.follow_leases(&live.now()).await?;
    socket.serve(&live.now().exporters)?;
    let mut looked_up = now();
    loop {
        let window = config.timing.window;
        let end = now().floor(window) + window;
        let (is_due, is_last) = tokio::select! {
            () = sleep(end.since(now())) => (true, false),
            Ok(()) = share.changed() => (false, false),
            () = stopping.clone().begun() => (true, true),
        };
        let server = live.now();
        let work = async {
            let taken = if is_due { waiting.take(&server, end) } else { Ok(()) };
            // Before a switch is given up, since the server that gets it may not have been sent its flows.
            let stored = waiting.store(&server).await;
            taken.and(stored).and(waiting.follow_leases(&server).await)
        };
        if let Err(error) = server.store.unless_a_worker_goes(work).await {
            tracing::warn!("cannot store flow samples: {}", describe(&*error));
        }
        if is_last {
            return Ok(());
        } else if !Arc::ptr_eq(&config, &server.config) || now().since(looked_up) >= LOOK_UP_EVERY {
            config = Arc::clone(&server.config);
            looked_up = now();
            read_at(&config, &mut addresses).await;
            server.exporters.expect(&config, &addresses);
        }
    }
}
