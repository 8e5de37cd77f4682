//! What has come from one switch, shared between its connection and whoever reads it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ledger::model::time::Time;

use crate::failure::Failure;
use crate::gather::Gatherer;
use crate::news::News;
use crate::profile::{Profile, Stream};

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The profile that the switch's own answer points to.
    pub detected: Option<&'static Profile>,
    /// Since when counters have come without a failure.
    pub streaming_since: Option<Time>,
    /// It stands until counters come again.
    pub failure: Option<Failure>,
    /// How far the switch's clock is behind ours, in nanoseconds.
    pub clock_offset: Option<i64>,
    /// The streams other than the counters that have failed, and why.
    pub missing: BTreeMap<Stream, Failure>,
}

#[derive(Debug, Default)]
pub struct Received {
    pub health: Health,
    pub ports: Gatherer,
}

impl Received {
    pub(crate) fn begin(&mut self, profile: &Profile, interval: Duration) {
        self.ports.omits_zeros = profile.omits_zeros;
        self.ports.label_life = crate::target::seldom(interval) * 4 + Duration::from_secs(5);
    }

    /// Says whether a port's bytes were among the news.
    pub fn add(&mut self, news: Vec<News>, at: Time, arrived: Time) -> bool {
        let counted = self.ports.add(news, at, arrived);
        if counted && (self.health.failure.take().is_some() || self.health.streaming_since.is_none()) {
            self.health.streaming_since = Some(arrived);
        }
        counted
    }

    /// Whether it has streamed for so long that what it has not said is not so.
    pub fn is_settled(&self, now: Time) -> bool {
        self.health.failure.is_none()
            && self.health.streaming_since.is_some_and(|since| now.since(since) > self.ports.label_life)
    }
}

#[derive(Debug, Default)]
pub struct Feed(Mutex<Received>);

impl Feed {
    pub fn lock(&self) -> MutexGuard<'_, Received> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
