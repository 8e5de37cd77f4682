//! Works off what the pipeline has yet to do. The latest minutes are left to the alerts, which ask for them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{DAY, Span, Time};
use terminal::now;
use tokio::time::{Instant, sleep};

use crate::pipeline::{self, Rhythm, Which};
use crate::state::{Live, Server};
use crate::store::due::FOLDS;

/// How long minutes are worked on before folds have their turn, and the other way round.
const TURN: Duration = Duration::from_secs(10);
/// A step that has not ended is folded this often, if that is cheap, so that searches and the views are current.
const UNFINISHED: Duration = Duration::from_secs(30);

/// Returns whether work is left.
async fn step(server: &Arc<Server>, last_unfinished: &mut Time) -> Result<bool> {
    let rhythm = Rhythm::of(server, &server.recent_sources().await?);
    let past = Span::new(Time::default(), now() - server.pace().look);
    let started = Instant::now();
    pipeline::catch_up(server, past, Which::Quiet, started + TURN).await?;
    let mut is_behind = started.elapsed() >= TURN;

    let deadline = Instant::now() + TURN;
    let with_unfinished = rhythm.is_cheap() && now().distance(*last_unfinished) >= UNFINISHED;
    if with_unfinished {
        *last_unfinished = now();
    }
    for step in FOLDS {
        for due in server.store.folds_due(step, Span::new(Time::default(), now()), now()).await? {
            let is_ready = if due.span.end <= now() { due.is_settled } else { with_unfinished && step < DAY };
            is_behind |= is_ready && Instant::now() >= deadline;
            if is_ready && Instant::now() < deadline {
                pipeline::fold(server, due).await?;
            }
        }
    }
    // A few at a time, since questions read a step's shorter records while it is due.
    Ok(is_behind || server.store.mark_records_without_rates().await?)
}

pub async fn keep_up(live: &Live) {
    let mut last_unfinished = Time::default();
    loop {
        let server = live.now();
        match step(&server, &mut last_unfinished).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot summarise the samples: {error:#}"),
        }
        sleep((server.config.timing.window / 4).max(Duration::from_secs(1))).await;
    }
}
