//! When minutes are summarised, and by whom. It is the only thing that the size of the fleet changes.

use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{MINUTE, SLOT, Span, Time};
use ledger::samples::books::Timing;
use ledger::samples::margins::Margins;

use crate::state::Server;

/// The reports a minute that can be summarised again each window at little cost.
const CHEAP: u64 = 2400;

#[derive(Clone, Copy, Debug)]
pub struct Rhythm {
    timing: Timing,
    pub(super) margins: Margins,
    reports_a_minute: u64,
    is_alone: bool,
    has_all_workers: bool,
}

impl Rhythm {
    pub async fn of(server: &Server) -> Result<Self> {
        let timing = server.config.timing;
        let count = server.fleet_size().await?;
        let reports_a_minute = u64::try_from(count as u128 * MINUTE.as_millis() / timing.window.as_millis().max(1));
        Ok(Self {
            timing,
            margins: server.margins,
            reports_a_minute: reports_a_minute.unwrap_or(u64::MAX),
            is_alone: server.is_alone(),
            has_all_workers: server.store.layout().is_whole(),
        })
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

    /// Whether each server summarises its own shards. Otherwise the one that needs a minute does all of it.
    pub fn is_shared(self) -> bool {
        !self.is_alone && !self.is_cheap()
    }

    /// When to summarise next: just after a window's reports are in, and in step with the minutes being complete.
    pub fn next(self, now: Time) -> Time {
        self.last(now) + self.interval()
    }

    /// The latest such time that has come.
    pub fn last(self, now: Time) -> Time {
        let for_uploads =
            Duration::from_millis(if self.is_cheap() { 800 } else { 3000 }).min(self.timing.window * 4 / 5);
        let delay = self.margins.delay() + for_uploads;
        (now - delay).floor(self.interval()) + delay
    }

    /// The minutes that start before this are worth summarising. One that is done only once waits until it is complete.
    pub fn until(self, now: Time) -> Time {
        let horizon = self.timing.horizon(now);
        if self.is_cheap() || self.interval() < MINUTE {
            horizon
        } else {
            (horizon - self.margins.delay()).floor(MINUTE)
        }
    }

    /// The minutes `within` some time that are summarised together with the one at `start`, so that their margins are
    /// decoded once.
    pub(super) fn block_of(self, start: Time, within: Span) -> Span {
        // While a worker is down one minute may stay locked, and must not hold up the others.
        let length = if !self.has_all_workers {
            MINUTE
        } else if self.is_cheap() {
            SLOT * 6
        } else {
            SLOT
        };
        let first = start.floor(length);
        Span::new(first.max(within.start), (first + length).min(within.end))
    }
}
