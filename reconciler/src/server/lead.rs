//! Every server takes reports and answers questions. One leads: it reads the switches, looks for findings, sums up and
//! keeps house. All of that is safe to do twice, so it does no harm that two lead for a moment.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};

use crate::state::{Lasting, Live};

const BEAT: Duration = Duration::from_secs(1);

impl Lasting {
    pub fn is_leading(&self) -> bool {
        *self.leading.borrow()
    }

    /// While the database is away nobody else can lead either, so things stay as they are.
    pub(super) async fn stand(&self) -> Option<PgConnection> {
        let lock = timeout(BEAT * 10, self.store.try_to_lead()).await.ok()?.ok()?;
        let changed = self.leading.send_if_modified(|leading| std::mem::replace(leading, lock.is_some()) != *leading);
        if changed {
            tracing::info!("{}", if lock.is_some() { "this server leads" } else { "another server leads now" });
        }
        lock
    }
}

pub async fn keep_standing(live: &Live, mut lock: Option<PgConnection>) {
    loop {
        sleep(BEAT).await;
        let is_held = match &mut lock {
            // A ping would not count as use of the session.
            Some(connection) => {
                matches!(timeout(BEAT * 15, sqlx::query("SELECT").execute(connection)).await, Ok(Ok(_)))
            }
            None => false,
        };
        if !is_held {
            if let Some(connection) = lock.take() {
                timeout(BEAT, connection.close()).await.ok();
            }
            lock = live.now().stand().await;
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
