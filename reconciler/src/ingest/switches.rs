//! Reads each switch in a task of its own, and stores a report for each window.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::port_sample::{Field, SwitchReport, latest};
use ledger::model::time::Span;
use ledger::summary::shards::shards_touched;
use ledger::topology::{Port, Topology};
use switch_clients::feed::{Feed, Wanted};
use terminal::now;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::batch::Queue;
use crate::config::SwitchSource;
use crate::state::{Live, Stopping};
use crate::store::SwitchWindow;

/// Windows held while the database is away. Counters are cumulative, so dropping more loses detail but no bytes.
const BACKLOG: usize = 360;
const FAULTS: [Field; 3] = [Field::OutDiscards, Field::QueueDrops, Field::InErrors];

/// The hosts on ports whose discards or errors differ from those in `last`, which is brought up to date.
fn troubled_hosts(
    topology: &Topology,
    switch: &str,
    report: &SwitchReport,
    last: &mut HashMap<String, [u64; 3]>,
) -> Vec<String> {
    let troubled = report.ports.iter().filter_map(|port| {
        let before = last.get(&port.name).copied().unwrap_or_default();
        let faults = [0, 1, 2].map(|kind| latest(&port.samples, FAULTS[kind]).unwrap_or(before[kind]));
        (faults != before).then(|| last.insert(port.name.clone(), faults))?;
        Some(topology.link_at(&Port { device: switch.into(), name: port.name.clone() })?.host()?.device.clone())
    });
    troubled.collect()
}

/// A border is asked for its routes to the other sites. It and the switches of a fabric are asked for their neighbours.
pub fn tables_wanted(topology: &Topology, switch: &SwitchSource) -> Wanted {
    let Some(site) = topology.switches.get(&switch.name).map(|own| &own.site).filter(|_| switch.read_tables) else {
        return Wanted::default();
    };
    let is_a_border = topology.links_of(&switch.name).any(|link| topology.sites_of(link).is_some());
    let elsewhere = topology.prefixes.iter().filter(|(_, place)| is_a_border && place != site);
    Wanted {
        prefixes: elsewhere.map(|(prefix, _)| prefix).collect(),
        neighbours: is_a_border || topology.fabric.group_of(&switch.name).is_some(),
    }
}

/// Until `stop`'s sender is dropped.
async fn gather(
    live: &Live,
    switch: &SwitchSource,
    feed: &Feed,
    windows: mpsc::Sender<Box<SwitchWindow>>,
    mut stop: oneshot::Receiver<()>,
) {
    let (name, length, run) = (&switch.name, switch.target.interval, fastrand::i64(..));
    let (mut state, mut faults, mut following) = (None, HashMap::new(), std::pin::pin!(switch.target.follow(feed)));
    for sequence in 0.. {
        let start = now().floor(length);
        let last = tokio::select! {
            () = sleep((start + length).since(now())) => false,
            _ = &mut stop => true,
            never = &mut following => match never {},
        };
        let (report, health) = {
            let mut received = feed.lock();
            let ports = received.ports.take(Span::new(start, start + length));
            (SwitchReport { routes: received.routes(), ..ports }, received.health.clone())
        };
        let error = health.failure.map(|failure| ledger::model::text::printable(&failure.to_string()));
        let latest = error.clone().map(Err).or(health.streaming_since.map(|_| Ok(())));
        match &latest {
            Some(Ok(())) if state != latest => tracing::info!("{name} is streaming"),
            Some(Err(failure)) if state != latest => tracing::warn!("{name} at {}: {failure}", switch.target.address),
            _ => {}
        }
        state = latest;
        let server = live.now();
        let troubled_hosts = troubled_hosts(&server.topology, name, &report, &mut faults);
        let ports = i32::try_from(report.ports.len()).ok().filter(|&ports| ports > 0);
        let window = SwitchWindow {
            switch: name.clone(),
            span: report.span,
            report: ports.map(|ports| (wire::switch::pack(&report), ports)),
            run,
            sequence,
            clock_offset_ns: health.clock_offset,
            error,
            troubled_hosts,
            shards: shards_touched(&server.topology, name),
            touched: server.margins.touched(report.span),
        };
        drop(server);
        windows.try_send(Box::new(window)).ok();
        if last {
            return;
        }
    }
}

async fn collect(
    (live, queue): (Live, Arc<Queue<SwitchWindow>>),
    switch: SwitchSource,
    feed: Arc<Feed>,
    stop: oneshot::Receiver<()>,
) {
    let (windows, mut gathered) = mpsc::channel::<Box<SwitchWindow>>(BACKLOG);
    let store = async {
        while let Some(window) = gathered.recv().await {
            let is_wanted = || window.span.start >= now() - live.now().config.retention;
            while !queue.store(SwitchWindow::clone(&window), ()).await && is_wanted() {
                sleep(Duration::from_secs(2)).await;
            }
        }
    };
    tokio::join!(gather(&live, &switch, &feed, windows, stop), store);
}

/// Reads the switches that are leased to this server. A switch whose settings stay the same keeps its connection through a reload.
pub async fn keep_collecting(mut live: Live, stopping: Stopping) -> Result<()> {
    let (mut running, mut tasks) =
        (BTreeMap::<String, (SwitchSource, Arc<Feed>, oneshot::Sender<()>)>::new(), JoinSet::new());
    let (mut share, queue) = (live.now().share.subscribe(), Arc::new(Queue::start(live.clone())));
    loop {
        let own = Arc::clone(&share.borrow_and_update());
        let (server, mut before) = (live.now(), std::mem::take(&mut running));
        // Every server lets a switch dial in, and the switch is then leased to one that it has reached.
        server.tunnels.expect(server.config.tunnels());
        let is_read = |switch: &&SwitchSource| own.switches.contains(&switch.name) && !server.config.simulated;
        for switch in server.config.switches.iter().filter(is_read) {
            let kept =
                before.remove(&switch.name).filter(|(old, ..)| old.target == switch.target).unwrap_or_else(|| {
                    let feed =
                        Arc::new(Feed::by(Arc::clone(&server.tunnels)).with_indexes(server.flow_address.is_some()));
                    let (stop, stopped) = oneshot::channel();
                    tasks.spawn(collect(
                        (live.clone(), Arc::clone(&queue)),
                        switch.clone(),
                        Arc::clone(&feed),
                        stopped,
                    ));
                    (switch.clone(), feed, stop)
                });
            let wanted = tables_wanted(&server.topology, switch);
            kept.1.wanted.send_if_modified(|old| std::mem::replace(old, wanted.clone()) != wanted);
            running.insert(switch.name.clone(), kept);
        }
        server
            .feeds
            .send_replace(running.iter().map(|(name, (_, feed, _))| (name.clone(), Arc::clone(feed))).collect());
        drop((server, before));
        tokio::select! {
            Ok(()) = live.0.changed() => {}
            Ok(()) = share.changed() => {}
            Some(ended) = tasks.join_next() => ended?,
            () = stopping.clone().begun() => break,
        }
    }
    drop(running);
    tasks.join_all().await;
    Ok(())
}
