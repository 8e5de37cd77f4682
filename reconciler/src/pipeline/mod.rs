//! Keeps the stored records up to date with the samples. A job does so all the time, and a question for its own span.

mod fold;
mod minutes;
mod published;
mod rhythm;
mod run;
pub mod shared;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use fold::fold;
use ledger::model::time::{MINUTE, SLOT, Span, Time};
pub use rhythm::Rhythm;
use terminal::now;
use tokio::time::Instant;

use crate::state::Server;
use crate::store::due::Rows;

const WHILE_LOCKED: Duration = Duration::from_secs(3);

/// The whole minutes of `span` that can be summarised now. While a worker is down, an earlier minute would only lose by it.
fn workable(server: &Server, span: Span, now: Time) -> Span {
    let outage = server.store.layout().down.iter().map(|(_, since)| *since - server.pace().look).min();
    let first = span.start.max(outage.unwrap_or(span.start)).floor(MINUTE).max(server.oldest_sample(now));
    Span::new(first, span.end)
}

/// Which of the minutes that are due to summarise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Which {
    All,
    /// For a question with this present. A minute that is still open falls due again each window, and a question reads
    /// it many times: on a busy server, each of those would wait for data that it has no use for.
    AsOf(Time),
    /// Not those for which a backlog is still arriving.
    Quiet,
    /// Only those that have no records at all.
    Missing,
}

/// Summarises the minutes of `span` that are due, the latest first, until the `deadline`. Returns whether none is left.
pub async fn catch_up(server: &Arc<Server>, span: Span, which: Which, deadline: Instant) -> Result<bool> {
    let rhythm = Rhythm::of(server).await?;
    let now = now();
    let all = workable(server, Span::new(Time::default(), rhythm.until(now)), now);
    let Some(span) = all.overlap(Span::new(span.start.floor(MINUTE), span.end)) else { return Ok(true) };
    server.store.mark_new_minutes(server.oldest_sample(now), now).await?;
    if rhythm.is_shared() {
        // While a worker is down, a minute may stay locked.
        let deadline =
            if server.store.layout().is_whole() { deadline } else { deadline.min(Instant::now() + WHILE_LOCKED) };
        return shared::wait_for(server, rhythm, span, which, deadline).await;
    }
    let mut due = server.store.minutes_due(span, &[], now).await?;
    if let Which::AsOf(present) = which {
        let was_final = |start: Time| rhythm.margins.is_final(Span::new(start, start + MINUTE), present);
        due.retain(|minute| minute.since <= present || was_final(minute.start));
    }
    let count = due.len();
    match which {
        Which::Quiet => due.retain(|minute| now.since(minute.last_marked) >= server.config.timing.window / 4),
        Which::Missing if count > 0 => {
            let summarised = server.store.summarised(span).await?;
            due.retain(|minute| summarised.iter().all(|done| done.start != minute.start));
        }
        _ => {}
    }
    let within = if rhythm.is_cheap() { all } else { span };
    let blocks: BTreeSet<Span> = due.iter().map(|minute| rhythm.block_of(minute.start, within)).collect();
    for block in blocks.into_iter().rev() {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        // By itself, so that the work is not lost if the question is given up.
        server.background.summarise.spawn(minutes::summarise(Arc::clone(server), block, Rows::All)).await??;
    }
    Ok(due.len() == count)
}

/// The same for a question, whose present is `now`. A fleet that is costly to summarise does only what it has nothing
/// of, and never waits for the minute after that present, which the alerts are about to do.
pub async fn catch_up_for(server: &Arc<Server>, span: Span, now: Time, deadline: Instant) -> Result<bool> {
    if Rhythm::of(server).await?.is_cheap() {
        catch_up(server, span, Which::AsOf(now), deadline).await
    } else {
        catch_up(server, Span::new(span.start, span.end.min(now.floor(MINUTE))), Which::Missing, deadline).await
    }
}

/// Also folds the five minutes that `span` reaches into, whose tallies and owners are then up to date.
pub async fn complete(server: &Arc<Server>, span: Span, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    if !Rhythm::of(server).await?.is_cheap() || !server.store.layout().is_whole() {
        return Ok(server.store.slots_due(span).await?.is_empty());
    }
    let is_whole = catch_up(server, span, Which::All, deadline).await?;
    for due in server.store.folds_due(SLOT, span, now()).await? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        fold(server, due.span).await?;
    }
    Ok(is_whole)
}
