//! Keeps the stored records up to date with the samples. A job does so all the time, and a question for its own span.

mod fold;
mod minutes;
mod published;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use fold::fold;
use ledger::model::time::{MINUTE, SLOT, Span, Time};
use ledger::samples::books::Timing;
use ledger::samples::margins::Margins;
use terminal::now;
use tokio::time::Instant;

use crate::state::Server;
use crate::store::Source;

/// The reports a minute that can be summarised again each window at little cost.
const CHEAP: u64 = 2400;

/// The sources that reported around `span`, or were expected to.
pub fn present(sources: &[Source], span: Span) -> impl Iterator<Item = &Source> {
    sources.iter().filter(move |source| {
        source.enrolment.as_ref().is_some_and(|known| {
            let expected = Duration::from_mins(if known.stopped { 10 } else { 24 * 60 });
            known.reported.start < span.end + Duration::from_mins(10) && span.start < known.reported.end + expected
        })
    })
}

/// How often the latest minute is summarised. It is the only thing that the size of the fleet changes.
#[derive(Clone, Copy, Debug)]
pub struct Rhythm {
    timing: Timing,
    margins: Margins,
    reports_a_minute: u64,
}

impl Rhythm {
    pub fn of(server: &Server, sources: &[Source]) -> Self {
        let timing = server.config.timing;
        let count = present(sources, Span::new(now(), now())).count();
        let reports_a_minute = u64::try_from(count as u128 * MINUTE.as_millis() / timing.window.as_millis().max(1));
        Self {
            timing,
            margins: Margins::of(&server.topology, timing),
            reports_a_minute: reports_a_minute.unwrap_or(u64::MAX),
        }
    }

    /// From one window to a minute.
    pub fn interval(self) -> Duration {
        let wanted =
            self.timing.window * u32::try_from(self.reports_a_minute.div_ceil(CHEAP).max(1)).unwrap_or(u32::MAX);
        if wanted > MINUTE / 2 && !self.is_cheap() { MINUTE } else { wanted }
    }

    /// Whether a question may have the latest minute summarised for it.
    pub fn is_cheap(self) -> bool {
        self.reports_a_minute <= CHEAP
    }

    /// When to summarise next: just after a window's reports are in, and in step with the minutes being complete.
    pub fn next(self, now: Time) -> Time {
        let for_uploads =
            Duration::from_millis(if self.is_cheap() { 800 } else { 3000 }).min(self.timing.window * 4 / 5);
        let delay = self.margins.delay() + for_uploads;
        (now - delay).floor(self.interval()) + self.interval() + delay
    }

    /// The minutes that start before this are worth summarising. One that is done only once waits until it is complete.
    fn until(self, now: Time) -> Time {
        let horizon = self.timing.horizon(now);
        if self.is_cheap() || self.interval() < MINUTE {
            horizon
        } else {
            (horizon - self.margins.delay()).floor(MINUTE)
        }
    }

    /// The minutes that are summarised together, so that their margins are decoded once.
    fn block(self) -> Duration {
        if self.is_cheap() { SLOT * 6 } else { SLOT }
    }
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
    let rhythm = Rhythm::of(server, &server.recent_sources().await?);
    let now = now();
    let span = Span::new(span.start.floor(MINUTE).max(server.oldest_sample(now)), span.end.min(rhythm.until(now)));
    if span.is_empty() {
        return Ok(true);
    }
    server.store.mark_new_minutes(server.oldest_sample(now), now).await?;
    let mut due = server.store.minutes_due(span, now).await?;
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
    let blocks: BTreeSet<Time> = due.iter().map(|minute| minute.start.floor(rhythm.block())).collect();
    for start in blocks.into_iter().rev() {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        let block = Span::new(start.max(server.oldest_sample(now)), (start + rhythm.block()).min(rhythm.until(now)));
        let block = if rhythm.is_cheap() { block } else { block.overlap(span).unwrap_or(block) };
        // By itself, so that the work is not lost if the question is given up.
        server.background.spawn(minutes::summarise(Arc::clone(server), block)).await??;
    }
    Ok(due.len() == count)
}

/// The same for a question, whose present is `now`. A fleet that is costly to summarise does only what it has nothing
/// of, and never waits for the minute after that present, which the alerts are about to do.
pub async fn catch_up_for(server: &Arc<Server>, span: Span, now: Time, deadline: Instant) -> Result<bool> {
    if Rhythm::of(server, &server.recent_sources().await?).is_cheap() {
        catch_up(server, span, Which::AsOf(now), deadline).await
    } else {
        catch_up(server, Span::new(span.start, span.end.min(now.floor(MINUTE))), Which::Missing, deadline).await
    }
}

/// Also folds the five minutes that `span` reaches into, whose tallies and owners are then up to date.
pub async fn complete(server: &Arc<Server>, span: Span, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    if !Rhythm::of(server, &server.recent_sources().await?).is_cheap() {
        return Ok(server.store.slots_due(span).await?.is_empty());
    }
    let is_whole = catch_up(server, span, Which::All, deadline).await?;
    for due in server.store.folds_due(SLOT, span, now()).await? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        fold(server, due).await?;
    }
    Ok(is_whole)
}
