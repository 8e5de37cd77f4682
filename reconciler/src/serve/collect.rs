//! Gathers one switch's samples into a report for each window, and stores them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::ports::{Field, SwitchReport, latest};
use ledger::time::Span;
use ledger::topology::{Port, Topology};
use switch_clients::gather::Gatherer;
use switch_clients::gnmi::{self, Event};
use terminal::now;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Server, Stopping};
use crate::config::SwitchSource;
use crate::store::SwitchWindow;

/// Windows held while the database is away. Counters are cumulative, so dropping more loses detail but no bytes.
const BACKLOG: usize = 360;

/// The hosts on ports whose discards or errors differ from those in `last`, which is brought up to date.
fn troubled_hosts(
    topology: &Topology,
    switch: &str,
    report: &SwitchReport,
    last: &mut HashMap<String, [Option<u64>; 2]>,
) -> Vec<String> {
    let troubled = report.ports.iter().filter_map(|port| {
        let host = topology.link_at(&Port { device: switch.into(), name: port.name.clone() })?.host()?;
        let faults = [Field::OutDiscards, Field::InErrors].map(|field| latest(&port.samples, field));
        (last.insert(port.name.clone(), faults).unwrap_or([Some(0); 2]) != faults).then(|| host.device.clone())
    });
    troubled.collect()
}

async fn gather(topology: &Topology, switch: &SwitchSource, windows: mpsc::Sender<SwitchWindow>, stopping: Stopping) {
    let (events, mut arriving) = mpsc::channel(1024);
    tokio::spawn(gnmi::follow(switch.target.clone(), events));
    let (name, length, run) = (&switch.name, switch.target.interval, fastrand::i64(..));
    let (mut gatherer, mut stop) = (Gatherer::default(), std::pin::pin!(stopping.begun()));
    let (mut clock_offset_ns, mut state, mut faults) = (None, None, HashMap::new());
    for sequence in 0.. {
        let start = now().floor(length);
        let mut edge = std::pin::pin!(sleep((start + length).since(now())));
        let last = loop {
            let event = tokio::select! {
                () = &mut edge => break false,
                () = &mut stop => break true,
                Some(event) = arriving.recv() => event,
            };
            let latest = match event {
                Event::Down(failure) => Err(ledger::text::printable(&failure.to_string())),
                Event::Labels(ports) => {
                    gatherer.label(ports);
                    continue;
                }
                Event::Samples { ports, clock_offset } => {
                    clock_offset_ns = clock_offset.or(clock_offset_ns);
                    if !gatherer.add(ports) {
                        continue;
                    }
                    Ok(())
                }
            };
            match &latest {
                _ if state.as_ref() == Some(&latest) => {}
                Ok(()) => tracing::info!("{name} is streaming"),
                Err(failure) => tracing::warn!("{name} at {}: {failure}", switch.target.address),
            }
            state = Some(latest);
        };
        let (report, error) = (gatherer.take(Span::new(start, start + length)), state.clone().and_then(Result::err));
        let troubled_hosts = troubled_hosts(topology, name, &report, &mut faults);
        windows.try_send(SwitchWindow { report, run, sequence, clock_offset_ns, error, troubled_hosts }).ok();
        if last {
            return;
        }
    }
}

pub async fn collect(server: Arc<Server>, switch: SwitchSource, stopping: Stopping) -> Result<()> {
    let (windows, mut gathered) = mpsc::channel::<SwitchWindow>(BACKLOG);
    let store = async {
        while let Some(window) = gathered.recv().await {
            while let Err(error) = server.store.add_switch(&switch.name, &window).await {
                tracing::warn!("cannot store the samples of {}: {error}", switch.name);
                if window.report.span.start < now() - server.config.retention {
                    break;
                }
                sleep(Duration::from_secs(2)).await;
            }
        }
    };
    tokio::join!(gather(&server.config.topology, &switch, windows, stopping), store);
    Ok(())
}
