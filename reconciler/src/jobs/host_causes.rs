//! Keeps the table of hosts' causes up to date with their samples.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::diagnose::{incidents, rules};
use ledger::model::time::SLOT;
use ledger::model::time::Span;
use ledger::samples::books::Books;
use ledger::topology::{Link, Port, Topology};
use terminal::now;
use tokio::time::Instant;

use crate::failure::describe;
use crate::state::Server;
use crate::store::{Due, Reach, Source, Whose, WorkerDown};

const BATCH: i64 = 10_000;

/// The switches' ports that a host is cabled to.
pub fn ports_of(topology: &Topology, host: &str) -> Vec<Port> {
    let links = topology.links().iter().filter(|link| link.host().is_some_and(|port| port.device == host));
    links.flat_map(Link::switch_ports).cloned().collect()
}

/// A host, and the switches that it is cabled to.
pub fn with_its_switches<'a>(topology: &Topology, host: &'a Source, sources: &'a [Source]) -> Vec<&'a Source> {
    let ports = ports_of(topology, &host.name);
    sources
        .iter()
        .filter(|source| !source.is_host && ports.iter().any(|port| port.device == source.name))
        .chain([host])
        .collect()
}

async fn derive(server: &Arc<Server>, due: Due, sources: &[Source]) -> Result<()> {
    let slot = Span::new(due.slot, due.slot + SLOT);
    // Once the samples are gone, what was derived from them is all there is.
    let Some(host) =
        sources.iter().find(|source| due.is_of(source)).filter(|_| slot.end > now() - server.config.retention)
    else {
        return server.store.settle(due, None).await;
    };
    let span = slot.widen(rules::LEAD);
    let topology = server.topology_at(slot.end);
    let packed = server
        .store
        .reports(&with_its_switches(&topology, host, sources), Reach::around(span.widen(rules::LEAD)), 1)
        .await?;
    let (timing, name) = (server.config.timing, host.name.clone());
    let ports = ports_of(&topology, &name).iter().map(Port::key).collect();
    let found = tokio::task::spawn_blocking(move || {
        let mut books = Books::new(&topology, timing, now());
        packed.enter_ports(&mut books, &ports);
        anyhow::Ok(incidents::occurrences(&books, &name, slot))
    });
    let found = found.await.map_err(anyhow::Error::from).flatten();
    // A slot that cannot be derived must not hold up the others for ever.
    let found = found
        .inspect_err(|error| tracing::warn!("cannot derive the causes of {}: {}", host.name, describe(&**error)))
        .ok();
    server.store.settle(due, found.as_deref()).await
}

/// As [`catch_up`], for one host. It reads no other host, so it takes no longer in a large fleet.
pub async fn catch_up_on(server: &Arc<Server>, host: &Source, patience: Duration) -> Result<usize> {
    let deadline = Instant::now() + patience;
    let all = server.store.causes_due(BATCH, Whose::Host(host)).await?;
    for (done, &due) in all.iter().enumerate() {
        if Instant::now() >= deadline {
            return Ok(all.len() - done);
        }
        let ports = ports_of(&server.topology_at(due.slot + SLOT), &host.name);
        let names: Vec<&str> = ports.iter().map(|port| port.device.as_str()).chain([host.name.as_str()]).collect();
        derive(server, due, &server.store.sources_named(&names).await?).await?;
    }
    Ok(0)
}

/// Derives the slots that are due now, for as long as `patience` lasts. Returns how many are left.
pub async fn catch_up(server: &Arc<Server>, whose: Whose<'_>, patience: Duration) -> Result<usize> {
    let (deadline, all) = (Instant::now() + patience, server.store.causes_due(BATCH, whose).await?);
    let sources = if all.is_empty() { Arc::default() } else { server.sources().await? };
    let mut left = all.len();
    for due in all.into_iter().take_while(|_| Instant::now() < deadline) {
        match derive(server, due, &sources).await {
            Err(error) if error.is::<WorkerDown>() => {}
            outcome => left -= outcome.map(|()| 1)?,
        }
    }
    Ok(left)
}
