//! Brings some minutes up to date, each time in one transaction: all of them, or one server's shards.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{MINUTE, Span, Time};
use ledger::samples::margins::Margins;

use super::run::{Due, Run};
use crate::state::Server;
use crate::store::due::{Redo, Rows};
use crate::store::is_locked_out;
use crate::store::summaries::Deriving;

fn minutes(due: &Due) -> impl Iterator<Item = Span> {
    due.keys().map(|&start| Span::new(start, start + MINUTE))
}

/// The parts of the minutes, in runs that follow each other and have one configuration.
fn runs(server: &Server, due: &Due, now: Time) -> Vec<Vec<Span>> {
    let parts = minutes(due).flat_map(|minute| server.eras.parts(minute));
    let parts: Vec<Span> = parts.filter(|part| part.start < server.config.timing.horizon(now)).collect();
    let follows = |a: &Span, b: &Span| a.end == b.start && server.eras.start(a.start) == server.eras.start(b.start);
    parts.chunk_by(follows).map(Vec::from).collect()
}

/// A minute that more samples will come for falls due again with the next window.
async fn mark_open(server: &Server, deriving: &mut Deriving, due: &Due, now: Time) -> Result<()> {
    let timing = server.config.timing;
    let is_open = |minute: &Span| !Margins::of(&server.topology_at(minute.end), timing).is_final(*minute, now);
    let open = minutes(due).filter(is_open).map(|minute| (minute.start, Redo::All)).collect();
    deriving.mark(&open, timing.horizon(now) + timing.window + Duration::from_millis(750)).await
}

/// The minutes that start within `block`, which is within one hour, and have such `rows`. Returns whether there were any.
pub async fn summarise(server: Arc<Server>, block: Span, rows: Rows<'static>) -> Result<bool> {
    in_turn(&server, whole(Arc::clone(&server), block, rows)).await
}

/// The same for some `shards` alone, which leaves their minutes to be merged.
pub async fn summarise_shards(server: Arc<Server>, block: Span, shards: Vec<i16>) -> Result<bool> {
    in_turn(&server, some_shards(Arc::clone(&server), block, shards)).await
}

/// While a worker is down, a minute that is locked is left for later.
async fn in_turn(server: &Server, work: impl Future<Output = Result<bool>>) -> Result<bool> {
    let _turn = server.summarising.lock().await;
    match server.store.unless_a_worker_goes(work).await {
        Err(error) if is_locked_out(&error) => Ok(false),
        outcome => outcome,
    }
}

async fn whole(server: Arc<Server>, block: Span, rows: Rows<'static>) -> Result<bool> {
    server.store.prepare_for(block.start).await?;
    let mut deriving = server.store.derive_minutes(block).await?;
    let now = terminal::now();
    let due = deriving.due(block, rows, now).await?;
    if due.minutes.is_empty() {
        return Ok(false);
    }
    // After the marks, so that whatever made them is seen.
    let sources = server.sources().await?;
    for parts in runs(&server, &due.minutes, now) {
        let run = Arc::new(Run::new(&server, &sources, parts, now).await?);
        let unstored = run.summarise_all(&mut deriving, &due.minutes).await?;
        run.merge_shards(&mut deriving, unstored).await?;
    }
    // Otherwise the servers that made the shards have done so.
    if !matches!(rows, Rows::Merges) {
        mark_open(&server, &mut deriving, &due.minutes, now).await?;
    }
    deriving.commit_minutes(due).await.map(|()| true)
}

async fn some_shards(server: Arc<Server>, block: Span, shards: Vec<i16>) -> Result<bool> {
    server.store.prepare_for(block.start).await?;
    server.store.divide_minutes(block, terminal::now()).await?;
    let mut deriving = server.store.derive_shards(block, &shards).await?;
    let now = terminal::now();
    let due = deriving.due(block, Rows::Shards(&shards), now).await?;
    if due.minutes.is_empty() {
        return Ok(false);
    }
    let sources = server.sources().await?;
    for parts in runs(&server, &due.minutes, now) {
        Arc::new(Run::new(&server, &sources, parts, now).await?).summarise_some(&mut deriving, &due.minutes).await?;
    }
    mark_open(&server, &mut deriving, &due.minutes, now).await?;
    deriving.commit_shards(due).await.map(|()| true)
}
