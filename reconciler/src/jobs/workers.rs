//! Watches the workers of a Citus cluster.

use std::time::Duration;

use terminal::now;
use tokio::time::{Instant, sleep, timeout};

use crate::state::Live;

const PAUSE: Duration = Duration::from_secs(2);
const MEASURE_EVERY: Duration = Duration::from_mins(1);
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn keep_checking(live: &Live) {
    let mut last_checked = now();
    let mut measure_at = Instant::now();
    loop {
        let server = live.now();
        let started = now();
        let check = async {
            server.store.check_workers(last_checked, server.pace().look).await?;
            last_checked = started;
            if Instant::now() >= measure_at {
                measure_at = Instant::now() + MEASURE_EVERY;
                server.store.measure_workers().await?;
            }
            anyhow::Ok(())
        };
        if server.store.layout().is_distributed()
            && let Err(error) = timeout(PATIENCE, check).await.map_err(anyhow::Error::from).flatten()
        {
            tracing::warn!("cannot check the database's workers: {error:#}");
        }
        sleep(PAUSE).await;
    }
}
