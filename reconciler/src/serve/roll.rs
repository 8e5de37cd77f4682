//! Keeps the rollups up to date with the samples.

use std::time::Duration;

use anyhow::Result;
use ledger::books::MAX_WINDOW;
use ledger::rollup::{self, SLOT};
use ledger::time::{Span, Time};
use terminal::now;
use tokio::time::{Instant, sleep, timeout};

use super::Server;
use super::reading::Reading;

const PAUSE: Duration = Duration::from_secs(30);
/// A slot that takes longer than this to derive is not derived for the asking.
const CHEAP: Duration = Duration::from_secs(2);

impl Server {
    /// From then on, whatever comes for a slot is late and makes it due again.
    fn closing_time(&self, slot: Time) -> Time {
        slot + SLOT + MAX_WINDOW + self.config.timing.grace + self.config.timing.window * 2
    }

    async fn roll_up(&self, slot: Time, mark: i64) -> Result<()> {
        let (now, span) = (now(), Span::new(slot, slot + SLOT));
        // Once the samples are gone, what was derived from them is all there is.
        if slot < now - self.config.retention {
            return self.store.roll_up(slot, Some(mark), None).await;
        }
        let (topology, sources) = (self.topology_at(span.end.min(now)), self.store.sources().await?);
        let close = move |books: &mut ledger::books::Books| {
            books.tiled = true;
            rollup::close(books, slot)
        };
        let derived = match self
            .with_books(Reading::of(&topology, &sources.iter().collect::<Vec<_>>(), span, now).unasked(), close)
            .await
        {
            Err(error) if error.is::<sqlx::Error>() => return Err(error),
            // It must not hold up the others for ever. Its time counts as not measured.
            derived => derived
                .inspect_err(|error| tracing::warn!("cannot sum up the five minutes from {slot}: {error:#}"))
                .unwrap_or_default(),
        };
        self.store.roll_up(slot, (now >= self.closing_time(slot)).then_some(mark), Some(derived)).await
    }

    /// Derives the slots in `span` that are due. Returns whether any is still open.
    pub async fn roll(&self, span: Span) -> Result<bool> {
        let mut is_open = false;
        for (slot, mark) in self.store.rollups_due(span, now() - self.config.retention, now()).await? {
            // One slot at a time, so that a question gets its turn during a long backlog.
            let (_turn, started) = (self.rolling.lock().await, Instant::now());
            is_open |= now() < self.closing_time(slot);
            self.roll_up(slot, mark).await?;
            self.roll_cost.send_modify(|cost| *cost = started.elapsed().max(*cost * 3 / 4));
        }
        Ok(is_open)
    }

    /// The same for a question, which waits only for `patience`. Returns whether the rollups are up to date.
    pub async fn roll_for(&self, span: Span, patience: Duration) -> bool {
        let is_cheap = *self.roll_cost.borrow() <= CHEAP.min(patience);
        let roll = async { is_cheap && self.roll(span).await.is_ok() };
        let is_due = async || {
            self.store.rollups_due(span, now() - self.config.retention, now()).await.is_ok_and(|due| !due.is_empty())
        };
        !is_due().await || timeout(patience, roll).await.unwrap_or(false)
    }
}

pub async fn keep_up(live: &super::Live) {
    loop {
        let server = live.now();
        if let Err(error) = server.roll(Span::new(Time::default(), now())).await {
            tracing::warn!("cannot derive the rollups: {error:#}");
        }
        let cost = *server.roll_cost.borrow();
        sleep((cost * 20).clamp(PAUSE, SLOT)).await;
    }
}
