//! Keeps the rollups up to date with the samples.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{Span, Time};
use ledger::samples::books::{Books, MAX_WINDOW};
use ledger::summary::rollup::{self, SLOT};
use terminal::now;
use tokio::time::{Instant, sleep, timeout};

use crate::query::samples::Reading;
use crate::state::Server;

const PAUSE: Duration = Duration::from_secs(30);
/// A slot that takes longer than this to derive is not derived for the asking.
const CHEAP: Duration = Duration::from_secs(2);

impl Server {
    /// From then on, whatever comes for a slot is late and makes it due again.
    fn closing_time(&self, slot: Time) -> Time {
        slot + SLOT + MAX_WINDOW + self.config.timing.grace + self.config.timing.window * 2
    }

    /// By then every report that bears on a slot has come, unless it is late.
    fn complete_time(&self, slot: Time) -> Time {
        slot + SLOT + (Books::margin(&self.topology, self.config.timing) - MAX_WINDOW) + self.config.timing.window
    }

    async fn roll_up(self: &Arc<Self>, slot: Time, mark: i64) -> Result<()> {
        let (now, span) = (now(), Span::new(slot, slot + SLOT));
        // Once the samples are gone, what was derived from them is all there is.
        if slot < now - self.config.retention {
            return self.store.roll_up(slot, Some(mark), None).await;
        }
        let (topology, sources) = (self.topology_at(span.end.min(now)), self.sources().await?);
        let is_large = self.is_large(&sources, span);
        let derived = if is_large {
            let _turn = self.digesting.lock().await;
            self.pass(&sources, (span, now), move |pass| pass.digest(Some(slot)).map(Option::unwrap_or_default)).await
        } else {
            let close = move |books: &mut Books| {
                books.tiled = true;
                rollup::close(books, slot)
            };
            self.with_books(Reading::of(&topology, &sources.iter().collect::<Vec<_>>(), span, now).unasked(), close)
                .await
        };
        let derived = match derived {
            Err(error) if error.is::<sqlx::Error>() => return Err(error),
            // It must not hold up the others for ever. Its time counts as not measured.
            derived => derived
                .inspect_err(|error| tracing::warn!("cannot sum up the five minutes from {slot}: {error:#}"))
                .unwrap_or_default(),
        };
        // It is costly to do again, and has no need to be if everybody has reported.
        let is_complete =
            is_large && now >= self.complete_time(slot) && !derived.is_awaiting && topology.services.is_empty();
        self.store.roll_up(slot, (is_complete || now >= self.closing_time(slot)).then_some(mark), Some(derived)).await
    }

    async fn due(&self, span: Span) -> Result<Vec<(Time, i64)>> {
        self.store.rollups_due(span, now() - self.config.retention, now()).await
    }

    /// One slot at a time, so that a question gets its turn during a long backlog.
    async fn roll_one(self: &Arc<Self>, (slot, mark): (Time, i64)) -> Result<()> {
        let (_turn, started) = (self.rolling.lock().await, Instant::now());
        self.roll_up(slot, mark).await?;
        self.roll_cost.send_modify(|cost| *cost = started.elapsed().max(*cost * 3 / 4));
        Ok(())
    }

    /// Derives the slots in `span` that are due. Returns whether any is still open.
    async fn roll(self: &Arc<Self>, span: Span) -> Result<bool> {
        let mut is_open = false;
        for due in self.due(span).await? {
            is_open |= now() < self.closing_time(due.0);
            self.roll_one(due).await?;
        }
        Ok(is_open)
    }

    /// Whether any slot in `span` is yet to be closed, after closing those that a small fleet can.
    pub async fn is_open(self: &Arc<Self>, span: Span) -> Result<bool> {
        if self.was_large.load(Ordering::Relaxed) {
            Ok(!self.due(span).await?.is_empty())
        } else {
            self.roll(span).await
        }
    }

    /// The same for a question, which waits only for `patience`. Returns whether the rollups are up to date.
    pub async fn roll_for(self: &Arc<Self>, span: Span, patience: Duration) -> bool {
        let is_cheap = *self.roll_cost.borrow() <= CHEAP.min(patience) && !self.was_large.load(Ordering::Relaxed);
        let roll = async { is_cheap && self.roll(span).await.is_ok() };
        !self.due(span).await.is_ok_and(|due| !due.is_empty()) || timeout(patience, roll).await.unwrap_or(false)
    }
}

/// A large fleet's slots are derived as seldom as can be: once their reports are in, and again only if some were not.
#[derive(Default)]
struct Thrift {
    /// What was due when it last asked. A slot whose mark has changed since is still getting its backlog.
    seen: Vec<(Time, i64)>,
    /// The open slots that have been derived once.
    tried: BTreeSet<Time>,
}

impl Thrift {
    /// Returns whether it derived a slot.
    async fn step(&mut self, server: &Arc<Server>) -> Result<bool> {
        let (due, now) = (server.due(Span::new(Time::default(), now())).await?, now());
        self.tried.retain(|&slot| now < server.closing_time(slot));
        let is_ready = |one: &&(Time, i64)| {
            let is_first = now < server.closing_time(one.0);
            now >= server.complete_time(one.0)
                && if is_first { !self.tried.contains(&one.0) } else { self.seen.contains(one) }
        };
        let next = due.iter().find(is_ready).copied();
        self.seen = due;
        let Some(next) = next else { return Ok(false) };
        server.roll_one(next).await?;
        self.tried.insert(next.0);
        Ok(true)
    }
}

pub async fn keep_up(live: &crate::state::Live) {
    let mut thrift = Thrift::default();
    loop {
        let server = live.now();
        let pause = if server.was_large.load(Ordering::Relaxed) {
            thrift.step(&server).await.map(|did| if did { Duration::ZERO } else { server.config.timing.window / 2 })
        } else {
            let rolled = server.roll(Span::new(Time::default(), now())).await;
            rolled.map(|_| (*server.roll_cost.borrow() * 20).clamp(PAUSE, SLOT))
        };
        let pause = pause.inspect_err(|error| tracing::warn!("cannot derive the rollups: {error:#}"));
        sleep(pause.unwrap_or(PAUSE)).await;
    }
}
