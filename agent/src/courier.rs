//! Takes reports to the spool and from there to the server, and brings back the server's map.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::prefixes::PeerMap;
use ledger::model::text::printable;
use terminal::now;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use wire::proto::{AgentStatus, UploadRequest};

use crate::credential::Credential;
use crate::spool::Spool;
use crate::state::State;
use crate::upload::Server;

/// How long a stopping agent tries to deliver what is left.
const FAREWELL: Duration = Duration::from_secs(3);
const RETRY: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(10);
/// Between two batches of a backlog. A day of reports takes a minute or two.
const PACE: Duration = Duration::from_secs(2);

/// What the server last said; `None` before it ever has.
pub type Guidance = Option<(PeerMap, Duration)>;

/// A packed report, and the agent's state when it was made.
pub type Sampled = (Vec<u8>, AgentStatus);

pub struct Courier {
    host: String,
    server: Server,
    credential: Credential,
    spool: Spool,
    /// A report has been made since the last delivery. It goes by itself, ahead of any backlog.
    has_news: bool,
    state: Arc<State>,
    status: AgentStatus,
    map_version: u64,
    guidance: watch::Sender<Guidance>,
}

/// All that is sent with these reports.
pub fn upload(host: &str, reports: Vec<Vec<u8>>, status: AgentStatus, map_version: u64) -> UploadRequest {
    let status = Some(AgentStatus { version: env!("CARGO_PKG_VERSION").into(), ..status });
    UploadRequest { host: host.into(), reports, map_version, sent_at: now().nanos(), status }
}

impl Courier {
    /// Until the server answers, `guidance` has the map of the last run.
    pub fn new(
        host: String,
        (server, credential): (Server, Credential),
        spool: Spool,
        state: Arc<State>,
        guidance: watch::Sender<Guidance>,
    ) -> Self {
        let (status, has_news) = (AgentStatus::default(), true);
        let mut courier = Self { host, server, credential, spool, has_news, state, status, map_version: 0, guidance };
        if let Some(map) = courier.state.map() {
            courier.adopt(&map);
        }
        courier
    }

    fn accept(&mut self, (report, status): Sampled) {
        (self.status, self.has_news) = (status, true);
        if let Err(error) = self.spool.append(report) {
            tracing::warn!("cannot write to the spool ({error}); holding reports in memory");
        }
    }

    fn adopt(&mut self, map: &wire::proto::PeerMap) {
        match wire::map::decode(map) {
            Ok(guidance) => drop(self.guidance.send_replace(Some(guidance))),
            Err(error) => tracing::warn!("ignoring the server's map: {error}"),
        }
        self.map_version = map.version;
    }

    /// Waits for `work`, spooling whatever is sampled meanwhile.
    async fn meanwhile<T>(
        &mut self,
        sampled: &mut mpsc::Receiver<Sampled>,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                next = sampled.recv(), if !(sampled.is_closed() && sampled.is_empty()) => match next {
                    Some(next) => self.accept(next),
                    None => return Ok(timeout(FAREWELL, &mut work).await?),
                },
            }
        }
    }

    /// Sends one batch.
    async fn deliver(&mut self, sampled: &mut mpsc::Receiver<Sampled>) -> Result<()> {
        let mut server = self.server.clone();
        let credential = timeout(RETRY.end, self.credential.settle(&mut server, &self.host)).await??;
        let was_news = std::mem::take(&mut self.has_news);
        let batch = self.spool.batch(if was_news { wire::FRESH_REPORTS } else { wire::MAX_REPORTS_PER_UPLOAD });
        let status = AgentStatus {
            spooled_reports: self.spool.waiting().saturating_sub(batch.reports.len() as u64),
            lost_reports: self.spool.lost(),
            holes: batch.holes.clone(),
            ..self.status.clone()
        };
        if batch.reports.len() > wire::FRESH_REPORTS {
            server = server.apart();
        }
        let request = upload(&self.host, batch.reports.clone(), status, self.map_version);
        let reply = self.meanwhile(sampled, server.upload(request, credential)).await?.inspect_err(|failure| {
            self.has_news |= was_news;
            if failure.is_denial {
                self.credential.refused();
            }
        })?;
        if reply.renew
            && let Err(error) = self.credential.renew()
        {
            tracing::warn!("cannot write a new credential to the state folder: {error}");
        }
        self.spool.acknowledge(&batch);
        if let Some(first) = reply.refused.first() {
            tracing::warn!(
                "the server refused {} reports, the first because {}",
                reply.refused.len(),
                printable(&first.reason)
            );
        }
        if let Some(map) = reply.map.and_then(|bytes| wire::map::unpack(&bytes).ok()) {
            self.state.save_map(&map);
            self.adopt(&map);
        }
        Ok(())
    }

    /// Runs until sampling ends.
    pub async fn run(&mut self, url: &str, mut sampled: mpsc::Receiver<Sampled>) {
        // The first upload goes at once, even if empty, to learn the window.
        let (mut due, mut pause, mut outcome) = (Some(Instant::now()), RETRY.start, None);
        loop {
            tokio::select! {
                biased;
                next = sampled.recv() => {
                    let Some(next) = next else { break };
                    self.accept(next);
                    // It waits for no backlog, but does for a server that could not take the last fresh one.
                    due = due.filter(|_| pause > RETRY.start).or(Some(Instant::now()));
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let was_news = self.has_news;
                    let delivered = self.deliver(&mut sampled).await.map_err(|error| printable(&format!("{error:#}")));
                    match &delivered {
                        _ if outcome.as_ref() == Some(&delivered) || !(was_news || delivered.is_ok()) => {}
                        Ok(()) => tracing::info!("reporting to {url} as {}", self.host),
                        Err(why) => tracing::warn!("cannot deliver to {url} ({why}). Reports wait in the spool"),
                    }
                    pause = if delivered.is_err() && was_news { (pause * 2).min(RETRY.end) } else { RETRY.start };
                    let wait = match (&delivered, was_news) {
                        (Err(_), true) => pause,
                        _ if self.has_news => Duration::ZERO,
                        (Ok(()), true) => RETRY.start,
                        (Ok(()), false) => PACE,
                        (Err(_), false) => RETRY.end,
                    };
                    let has_more = delivered.is_err() || self.spool.waiting() > 0;
                    due = has_more.then(|| Instant::now() + wait.mul_f64(0.5 + fastrand::f64() / 2.0));
                    outcome = if was_news || delivered.is_ok() { Some(delivered) } else { outcome };
                }
            }
        }
        let flush = async { while self.spool.waiting() > 0 && self.deliver(&mut sampled).await.is_ok() {} };
        timeout(FAREWELL, flush).await.ok();
        self.spool.close();
    }
}

#[cfg(test)]
mod tests;
