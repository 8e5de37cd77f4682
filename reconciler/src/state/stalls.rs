//! Since when the database has not taken the reports that this server has for it. Their sources are then late, and not at fault.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use ledger::findings::database::Outage;
use ledger::model::time::Time;

use super::exporters::lock;

/// Agents try again sooner than this.
const RETRY: Duration = Duration::from_secs(15);

struct Stall {
    since: Time,
    /// When the latest attempt failed, and why. `None` while one is under way.
    failed_at: Option<Time>,
    error: Option<String>,
}

/// By the worker, and whose reports they are.
#[derive(Default)]
pub struct Stalls(Mutex<BTreeMap<(String, &'static str), Stall>>);

impl Stall {
    fn goes_on(&self, now: Time) -> bool {
        self.failed_at.is_none_or(|at| now.since(at) < RETRY)
    }
}

impl Stalls {
    pub fn begin(&self, worker: &str, kind: &'static str, now: Time) {
        let mut all = lock(&self.0);
        all.retain(|_, stall| stall.goes_on(now));
        all.entry((worker.into(), kind)).or_insert(Stall { since: now, failed_at: None, error: None }).failed_at = None;
    }

    pub fn end(&self, worker: &str, kind: &'static str, error: Option<String>, now: Time) {
        let mut all = lock(&self.0);
        let key = (worker.to_owned(), kind);
        if let Some(stall) = all.remove(&key).filter(|_| error.is_some()) {
            all.insert(key, Stall { failed_at: Some(now), error, ..stall });
        }
    }

    /// Until `now` this server could not use the coordinator, for which no worker is to blame.
    pub fn start_again(&self, now: Time) {
        lock(&self.0).values_mut().for_each(|stall| *stall = Stall { since: now, error: None, ..*stall });
    }

    /// Those that have lasted `at_least` so long, up to now.
    pub fn lasting(&self, at_least: Duration, now: Time) -> Vec<Outage> {
        let all = lock(&self.0);
        let lasting = all
            .iter()
            .filter(|(_, stall)| stall.goes_on(now) && stall.failed_at.unwrap_or(now).since(stall.since) >= at_least);
        let outage = |((worker, _), stall): (&(String, _), &Stall)| Outage {
            worker: worker.clone(),
            start: stall.since,
            finish: Some(stall.failed_at.unwrap_or(now)),
            reason: stall.error.clone().unwrap_or_else(|| {
                "writes to it are waiting, as for a lock, a slow disk, or CPU there or on a server".into()
            }),
        };
        lasting.map(outage).collect()
    }
}
