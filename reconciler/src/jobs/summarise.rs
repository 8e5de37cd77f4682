//! Works off this server's share of what the pipeline has yet to do. Unless the shards are shared, the latest minutes are
//! left to the alerts, which ask for them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{DAY, Span, Time};
use terminal::now;
use tokio::time::{Instant, sleep};

use super::host_causes;
use crate::failure::describe;
use crate::pipeline::{self, Rhythm, Which, shared};
use crate::state::{Live, Server};
use crate::store::Whose;
use crate::store::due::FOLDS;

/// How long minutes are worked on before folds have their turn, and the other way round.
const TURN: Duration = Duration::from_secs(10);
/// A step that has not ended is folded this often, if that is cheap, so that searches and the views are current.
const UNFINISHED: Duration = Duration::from_secs(30);

/// Returns whether work is left.
async fn fold(server: &Arc<Server>, rhythm: Rhythm, last_unfinished: &mut Time) -> Result<bool> {
    let deadline = Instant::now() + TURN;
    let with_unfinished = rhythm.is_cheap() && now().distance(*last_unfinished) >= UNFINISHED;
    if with_unfinished {
        *last_unfinished = now();
    }
    let mut is_behind = false;
    for step in FOLDS {
        for due in server.store.folds_due(step, Span::new(Time::default(), now()), now()).await? {
            let is_ready = if due.span.end <= now() { due.is_settled } else { with_unfinished && step < DAY };
            is_behind |= is_ready && Instant::now() >= deadline;
            if is_ready && Instant::now() < deadline {
                // A server that has all shards of a large fleet lacks the memory for both at once.
                let needs_a_turn = !rhythm.is_cheap() && !rhythm.is_shared();
                let _turn = if needs_a_turn { Some(server.summarising.lock().await) } else { None };
                pipeline::fold(server, due.span).await?;
            }
        }
    }
    // A few at a time, since questions read a step's shorter records while it is due.
    Ok(is_behind || server.store.mark_records_without_rates().await?)
}

/// The minutes that no server has a share of, and the folds. Returns whether work is left.
async fn whole_steps(server: &Arc<Server>, last_unfinished: &mut Time) -> Result<bool> {
    let rhythm = Rhythm::of(server).await?;
    let share = server.share();
    let started = Instant::now();
    if share.merges && !rhythm.is_shared() {
        let past = Span::new(Time::default(), now() - server.pace().look);
        pipeline::catch_up(server, past, Which::Quiet, started + TURN).await?;
    }
    let is_behind = started.elapsed() >= TURN;
    let can_fold = share.folds && server.store.layout().is_whole();
    Ok(can_fold && fold(server, rhythm, last_unfinished).await? || is_behind)
}

/// Returns whether work may be left.
async fn own_shards(server: &Arc<Server>, last_turn: &mut Time) -> Result<bool> {
    let rhythm = Rhythm::of(server).await?;
    if !rhythm.is_shared() {
        return Ok(false);
    }
    let share = server.share();
    // Before the shards, so that the causes are there when the alerts have the minute.
    if std::mem::replace(last_turn, rhythm.last(now())) != *last_turn {
        host_causes::catch_up(server, Whose::Shards(&share.shards), server.config.timing.window / 2).await?;
    }
    let has_summarised = shared::summarise_own_shards(server, rhythm).await?;
    Ok(share.merges && shared::merge(server, rhythm).await? || has_summarised)
}

async fn repeat(
    live: &Live,
    pause: impl Fn(&Server) -> Duration,
    mut step: impl AsyncFnMut(&Arc<Server>) -> Result<bool>,
) {
    loop {
        let server = live.now();
        let pause = match step(&server).await {
            Ok(true) => continue,
            Ok(false) => pause(&server),
            Err(error) => {
                tracing::warn!("cannot summarise the samples: {}", describe(&*error));
                usual_pause(&server)
            }
        };
        drop(server);
        sleep(pause).await;
    }
}

fn usual_pause(server: &Server) -> Duration {
    (server.config.timing.window / 4).max(Duration::from_secs(1))
}

pub async fn keep_up(live: &Live) {
    let mut last_unfinished = Time::default();
    let mut last_turn = Time::default();
    let between_polls = |server: &Server| if server.is_alone() { usual_pause(server) } else { shared::POLL };
    tokio::join!(
        repeat(live, usual_pause, async |server| whole_steps(server, &mut last_unfinished).await),
        repeat(live, between_polls, async |server| own_shards(server, &mut last_turn).await),
    );
}
