//! Keeps the database in order: partitions ahead, reports sealed, and nothing past its time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{DAY, HOUR, SLOT, Span};
use terminal::now;
use tokio::time::{Instant, sleep};

use crate::failure::describe;
use crate::state::share::check_clock_now;
use crate::state::{Live, Server};

/// A slot is sealed this long after its end. By then it and the next, which reads its margin, have been summed up.
const SETTLED: Duration = Duration::from_mins(10);
/// Looking through all partitions takes longer on a cluster. It is followed by a pause of this many times as long.
const REST: u32 = 100;

async fn expire(server: &Server) -> Result<Duration> {
    check_clock_now(&server.store, server.config.timing.clock_error).await?;
    // An hour's margin, so that a report that was just young enough to accept still finds its partition.
    let (store, oldest) = (&server.store, now() - server.config.retention - HOUR);
    let expired = store.expire(oldest).await.and(store.expire_owners(oldest).await);
    let expired = expired.and(store.expire_records(now()).await).and(store.expire_services(oldest).await);
    let expired = expired.and(store.expire_sessions(now()).await);
    // A cluster can make no partition while a worker is down, and the other workers need theirs.
    let ahead = if store.layout().is_distributed() { DAY } else { HOUR };
    for hour in Span::new(now(), now() + ahead).steps(HOUR) {
        store.prepare_for(hour.start).await?;
    }
    expired.map(|()| Duration::from_mins(10))
}

fn usual_pause(server: &Server) -> Duration {
    server.config.timing.window * 6
}

async fn reclaim(server: &Server) -> Result<Duration> {
    let started = Instant::now();
    server.store.reclaim((now() - SETTLED).floor(SLOT)).await?;
    Ok(usual_pause(server).max((started.elapsed() * REST).min(SETTLED)))
}

async fn seal(server: &Server) -> Result<Duration> {
    let (store, until) = (&server.store, (now() - SETTLED).floor(SLOT));
    let started = Instant::now();
    let mut next = store.next_unsealed(now() - server.config.retention, until).await?;
    let pause = usual_pause(server).max((started.elapsed() * REST).min(SLOT));
    while let Some(slot) = next {
        // While a backlog comes in or waits to be summed up, its reports are cheaper to read as they are.
        if store.slots_due(Span::new(slot, slot + SLOT).widen(SLOT)).await?.is_empty() {
            let own = Arc::clone(&server.lasting);
            server
                .background
                .seal
                .spawn(async move { own.store.unless_a_worker_goes(own.store.seal(slot, &own.share().shards)).await })
                .await??;
        }
        next = store.next_unsealed(slot + SLOT, until).await?;
    }
    Ok(pause)
}

/// `work` returns how long to wait before the next round. None of it can be done while a worker is down.
async fn repeat(live: &Live, what: &str, work: impl AsyncFn(&Server) -> Result<Duration>) {
    loop {
        let server = live.now();
        let mut pause = usual_pause(&server);
        if server.store.layout().is_whole() {
            match server.store.unless_a_worker_goes(work(&server)).await {
                Ok(wanted) => pause = wanted,
                Err(error) => tracing::warn!("cannot {what}: {}", describe(&*error)),
            }
        }
        drop(server);
        sleep(pause).await;
    }
}

/// For the server that leads.
pub async fn keep_house(live: &Live) {
    tokio::join!(repeat(live, "tidy the database", expire), repeat(live, "free the disk of sealed reports", reclaim));
}

/// Each server seals the reports that go with its shards.
pub async fn keep_sealing(live: &Live) {
    repeat(live, "seal reports", seal).await;
}
