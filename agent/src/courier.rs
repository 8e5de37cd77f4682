//! Takes reports to the spool and from there to the server, and brings back the server's map.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::peers::PeerMap;
use ledger::text::printable;
use terminal::now;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use wire::proto::{AgentStatus, UploadRequest};

use crate::spool::Spool;
use crate::state::State;
use crate::upload::Server;

/// How long a stopping agent tries to deliver what is left.
const FAREWELL: Duration = Duration::from_secs(3);
const RETRY: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(10);

/// What the server last said; `None` before it ever has.
pub type Guidance = Option<(PeerMap, Duration)>;

/// A packed report, and the agent's state when it was made.
pub type Sampled = (Vec<u8>, AgentStatus);

pub struct Courier {
    host: String,
    server: Server,
    spool: Spool,
    state: Arc<State>,
    status: AgentStatus,
    map_version: u64,
    guidance: watch::Sender<Guidance>,
}

impl Courier {
    /// Until the server answers, `guidance` has the map of the last run.
    pub fn new(
        host: String,
        server: Server,
        spool: Spool,
        state: Arc<State>,
        guidance: watch::Sender<Guidance>,
    ) -> Self {
        let mut courier = Self { host, server, spool, state, status: AgentStatus::default(), map_version: 0, guidance };
        if let Some(map) = courier.state.map() {
            courier.adopt(&map);
        }
        courier
    }

    fn accept(&mut self, (report, status): Sampled) {
        self.status = status;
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

    /// Sends one batch, spooling whatever is sampled meanwhile.
    async fn deliver(&mut self, sampled: &mut mpsc::Receiver<Sampled>) -> Result<()> {
        let batch = self.spool.batch();
        let status = AgentStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            spooled_reports: self.spool.waiting().saturating_sub(batch.reports.len() as u64),
            lost_reports: self.spool.lost(),
            ..self.status.clone()
        };
        let (host, reports, map_version) = (self.host.clone(), batch.reports.clone(), self.map_version);
        let request = UploadRequest { host, reports, map_version, sent_at: now().nanos(), status: Some(status) };
        let mut server = self.server.clone();
        let mut upload = std::pin::pin!(server.upload(request));
        let reply = loop {
            tokio::select! {
                reply = &mut upload => break reply?,
                next = sampled.recv(), if !(sampled.is_closed() && sampled.is_empty()) => match next {
                    Some(next) => self.accept(next),
                    None => break timeout(FAREWELL, &mut upload).await??,
                },
            }
        };
        self.spool.acknowledge(&batch);
        if let Some(first) = reply.refused.first() {
            tracing::warn!(
                "the server refused {} reports, the first because {}",
                reply.refused.len(),
                printable(&first.reason)
            );
        }
        if let Some(map) = reply.map {
            self.state.save_map(&map);
            self.adopt(&map);
        }
        Ok(())
    }

    /// Runs until sampling ends.
    pub async fn run(&mut self, url: &str, mut sampled: mpsc::Receiver<Sampled>) {
        // The first upload goes at once, even if empty, to learn the window.
        let (mut due, mut pause, mut reachable) = (Some(Instant::now()), RETRY.start, None);
        loop {
            tokio::select! {
                biased;
                next = sampled.recv() => {
                    let Some(next) = next else { break };
                    self.accept(next);
                    due.get_or_insert_with(Instant::now);
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let delivered = self.deliver(&mut sampled).await;
                    match (&delivered, reachable.replace(delivered.is_ok())) {
                        (Ok(()), None | Some(false)) => tracing::info!("reporting to {url} as {}", self.host),
                        (Err(error), None | Some(true)) => tracing::warn!(
                            "cannot deliver to {url} ({}); check that `reconcile serve` has it as agent_listen. \
                             Reports wait in the spool",
                            printable(&error.to_string())
                        ),
                        _ => {}
                    }
                    pause = if delivered.is_ok() { RETRY.start } else { (pause * 2).min(RETRY.end) };
                    let retry = Instant::now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0);
                    due = if delivered.is_ok() { (self.spool.waiting() > 0).then(Instant::now) } else { Some(retry) };
                }
            }
        }
        let flush = async { while self.spool.waiting() > 0 && self.deliver(&mut sampled).await.is_ok() {} };
        timeout(FAREWELL, flush).await.ok();
        self.spool.close();
    }
}
