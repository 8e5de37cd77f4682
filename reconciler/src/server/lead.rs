//! Every server takes reports and answers questions. One leads: it reads the switches, looks for findings, sums up and
//! keeps house. All of that is safe to do twice, so it does no harm that two lead for a moment.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use crate::state::{Lasting, Live};
use crate::store::Lead;

const BEAT: Duration = Duration::from_secs(1);

impl Lasting {
    pub fn is_leading(&self) -> bool {
        *self.leading.borrow()
    }

    /// While the database is away nobody else can lead either, so things stay as they are.
    pub(super) async fn stand(&self) -> Result<Option<Lead>> {
        let lock = timeout(BEAT * 10, self.store.try_to_lead()).await??;
        let changed = self.leading.send_if_modified(|leading| std::mem::replace(leading, lock.is_some()) != *leading);
        if changed {
            tracing::info!("{}", if lock.is_some() { "this server leads" } else { "another server leads now" });
        }
        Ok(lock)
    }
}

/// Ends if the database is no longer safe to use.
pub async fn keep_standing(live: &Live, mut lock: Option<Lead>) -> Result<()> {
    loop {
        sleep(BEAT).await;
        if let Some(mut lead) = lock.take() {
            if timeout(BEAT * 15, lead.is_held()).await.unwrap_or(false) {
                lock = Some(lead);
                continue;
            }
            timeout(BEAT, lead.give_up()).await.ok();
            live.now().store.check_pooler().await?;
        }
        match live.now().stand().await {
            Ok(taken) => lock = taken,
            Err(_) => live.now().store.check_pooler().await?,
        }
    }
}

/// Runs `work` whenever this server leads.
pub async fn while_leading<F: Future>(live: &Live, work: impl Fn() -> F) {
    let mut leading = live.now().leading.subscribe();
    while leading.wait_for(|&leads| leads).await.is_ok() {
        tokio::select! {
            _ = work() => return,
            _ = async { leading.wait_for(|&leads| !leads).await.is_ok() } => {}
        }
    }
}
