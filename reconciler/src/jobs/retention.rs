//! Keeps the database in order: partitions ahead, reports sealed, and nothing past its time.

use std::time::Duration;

use anyhow::Result;
use ledger::model::time::SLOT;
use ledger::model::time::{HOUR, Span, Time};
use terminal::now;
use tokio::time::sleep;

use crate::state::{Live, Server};

/// A slot is sealed this long after its end. By then it and the next, which reads its margin, have been summed up.
const SETTLED: Duration = Duration::from_mins(10);

async fn expire(server: &Server) -> Result<()> {
    // An hour's margin, so that a report that was just young enough to accept still finds its partition.
    let (store, oldest) = (&server.store, now() - server.config.retention - HOUR);
    let expired = store.expire(oldest).await.and(store.expire_owners(oldest).await);
    let expired = expired.and(store.expire_records(now()).await).and(store.expire_services(oldest).await);
    expired.and(store.expire_sessions(now()).await).and(store.prepare_for(now() + HOUR).await)
}

async fn seal(server: &Server) -> Result<()> {
    let (store, until) = (&server.store, (now() - SETTLED).floor(SLOT));
    // First, so that a backup that began before an hour's last reports were sealed has had time to lock it.
    store.reclaim(until).await?;
    let mut from = now() - server.config.retention;
    while let Some(slot) = store.next_unsealed(from, until).await? {
        // While a backlog comes in or waits to be summed up, its reports are cheaper to read as they are.
        if store.slots_due(Span::new(slot, slot + SLOT).widen(SLOT)).await?.is_empty() {
            store.seal(slot, &store.sources().await?).await?;
        }
        from = Time::max(from, slot + SLOT);
    }
    Ok(())
}

async fn repeat(
    live: &Live,
    what: &str,
    pause: impl Fn(&Server) -> Duration,
    work: impl AsyncFn(&Server) -> Result<()>,
) {
    loop {
        if let Err(error) = work(&live.now()).await {
            tracing::warn!("cannot {what}: {error:#}");
        }
        sleep(pause(&live.now())).await;
    }
}

pub async fn keep_house(live: &Live) {
    tokio::join!(
        repeat(live, "tidy the database", |_| Duration::from_mins(10), expire),
        repeat(live, "seal reports", |server| server.config.timing.window * 6, seal),
    );
}
