//! Watches the workers of a Citus cluster.

use std::time::Duration;

use anyhow::Result;
use ledger::model::time::Time;
use terminal::now;
use tokio::time::{Instant, sleep, timeout};

use crate::failure::describe;
use crate::state::{Live, Server};
use crate::store::Probe;

const PAUSE: Duration = Duration::from_secs(2);
const MEASURE_EVERY: Duration = Duration::from_mins(1);
const PATIENCE: Duration = Duration::from_secs(15);

struct Watcher {
    /// `None` after a failure, which may have left it waiting.
    probe: Option<Probe>,
    last_checked: Time,
    measure_at: Instant,
}

impl Watcher {
    async fn check(&mut self, server: &Server) -> Result<()> {
        let started = now();
        let mut probe = match self.probe.take() {
            Some(probe) => probe,
            None => server.store.probe().await?,
        };
        probe.check(&server.store.layout(), self.last_checked, server.pace().look).await?;
        self.last_checked = started;
        if Instant::now() >= self.measure_at {
            self.measure_at = Instant::now() + MEASURE_EVERY;
            probe.measure().await?;
        }
        self.probe = Some(probe);
        Ok(())
    }
}

pub async fn keep_checking(live: &Live) {
    let mut watcher = Watcher { probe: None, last_checked: now(), measure_at: Instant::now() };
    loop {
        let server = live.now();
        if server.store.layout().is_distributed()
            && let Err(error) = timeout(PATIENCE, watcher.check(&server)).await.map_err(anyhow::Error::from).flatten()
        {
            tracing::warn!("cannot check the database's workers: {}", describe(&*error));
        }
        drop(server);
        sleep(PAUSE).await;
    }
}
