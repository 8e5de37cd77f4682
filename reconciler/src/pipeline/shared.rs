//! A large fleet on several servers: each summarises its own shards of a minute, and one then merges them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{MINUTE, Span, Time};
use terminal::now;
use tokio::time::{Instant, sleep};

use super::{Rhythm, Which, minutes, workable};
use crate::state::Server;
use crate::store::due::{DueMinute, Rows};

/// How often a server looks whether the others have done their part.
pub const POLL: Duration = Duration::from_millis(400);

/// The latest run of minutes whose turn has come. `wanted_since` says since when this server has had work to do on one.
///
/// The minutes that findings look at are done at the times that `rhythm` gives, so that all servers do them together. An
/// earlier one is done when no more of its backlog is arriving.
async fn next_block(
    server: &Server,
    rhythm: Rhythm,
    own: &[i16],
    wanted_since: impl Fn(&DueMinute) -> Option<Time>,
) -> Result<Option<Span>> {
    let now = now();
    let turn = rhythm.last(now);
    let span = workable(server, Span::new(Time::default(), rhythm.until(turn)), now);
    server.store.mark_new_minutes(server.oldest_sample(now), now).await?;
    let watched = (now - server.pace().look).floor(MINUTE);
    let has_its_turn = |minute: &DueMinute| {
        let is_quiet = now.since(minute.last_marked) >= server.config.timing.window / 4;
        wanted_since(minute).is_some_and(|since| if minute.start >= watched { since <= turn } else { is_quiet })
    };
    let due = server.store.minutes_due(span, own, now).await?;
    let mut latest_first = due.iter().skip_while(|minute| !has_its_turn(minute)).peekable();
    let Some(block) = latest_first.peek().map(|latest| rhythm.block_of(latest.start, span)) else { return Ok(None) };
    let run = latest_first.take_while(|minute| minute.start >= block.start && has_its_turn(minute));
    Ok(run.map(|minute| Span::new(minute.start, minute.start + MINUTE)).reduce(Span::hull))
}

/// Returns whether there was anything to do.
pub async fn summarise_own_shards(server: &Arc<Server>, rhythm: Rhythm) -> Result<bool> {
    let shards = server.share().shards.clone();
    let Some(block) = next_block(server, rhythm, &shards, |minute| minute.own_since).await? else { return Ok(false) };
    server.background.summarise.spawn(minutes::summarise_shards(Arc::clone(server), block, shards)).await?
}

/// Merges minutes of which no shard has been due for as long. Returns whether there were any.
pub async fn merge(server: &Arc<Server>, rhythm: Rhythm) -> Result<bool> {
    let is_ready = |minute: &DueMinute| minute.shards_since.is_none_or(|since| since > minute.since);
    let ready_since = |minute: &DueMinute| is_ready(minute).then_some(minute.since);
    let Some(block) = next_block(server, rhythm, &[], ready_since).await? else { return Ok(false) };
    server.background.merge.spawn(minutes::summarise(Arc::clone(server), block, Rows::Merges)).await?
}

/// Until the servers have done the minutes of `span` whose turn had come, or the `deadline`. Returns whether they have.
pub(super) async fn wait_for(
    server: &Server,
    rhythm: Rhythm,
    span: Span,
    which: Which,
    deadline: Instant,
) -> Result<bool> {
    let turn = rhythm.last(now());
    let span = Span::new(span.start, span.end.min(rhythm.until(turn)));
    loop {
        let mut due = server.store.minutes_due(span, &[], now()).await?;
        due.retain(|minute| minute.since <= turn || minute.start < turn - server.pace().look - MINUTE);
        let is_whole = due.is_empty();
        if which == Which::Missing && !is_whole {
            let summarised = server.store.summarised(span).await?;
            due.retain(|minute| summarised.iter().all(|done| done.start != minute.start));
        }
        if due.is_empty() || Instant::now() + POLL >= deadline {
            return Ok(is_whole);
        }
        sleep(POLL).await;
    }
}
