//! Simulated agents, each with a connection of its own, that speak to the server as real ones do.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use ledger::model::time::Time;
use tonic::transport::{Channel, Endpoint};
use wire::proto::ingest_client::IngestClient;
use wire::proto::{AgentStatus, Cost, EnrolRequest, Hook, UploadRequest};
use wire::secret;

use super::model::{Model, WINDOW};
use crate::harness::waiting::now;

#[derive(Clone)]
pub struct Agent {
    host: usize,
    endpoint: Arc<Endpoint>,
    client: IngestClient<Channel>,
    credential: String,
    map_version: u64,
}

/// What all of them have done so far.
#[derive(Default)]
pub struct Progress {
    /// By the end of each window, the agents whose report of it has been acknowledged.
    reached: Mutex<BTreeMap<Time, usize>>,
    pub reports: AtomicUsize,
    pub failures: AtomicUsize,
}

impl Progress {
    pub fn have_all_reached(&self, end: Time, agents: usize) -> bool {
        self.reached.lock().is_ok_and(|reached| reached.get(&end) == Some(&agents))
    }
}

impl Agent {
    /// Call it within a runtime.
    pub fn new(host: usize, server: &Endpoint) -> Self {
        let endpoint = server.clone().connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(30));
        let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(20));
        Self {
            host,
            client: IngestClient::new(endpoint.connect_lazy()),
            endpoint: Arc::new(endpoint),
            credential: secret::make(secret::AGENT),
            map_version: 0,
        }
    }

    pub async fn enrol(&mut self, token: &str) -> Result<()> {
        let request =
            EnrolRequest { host: Model::name(self.host), proof: token.into(), credential: self.credential.clone() };
        Ok(self.client.enrol(request).await.map(drop)?)
    }

    pub async fn upload(&mut self, reports: Vec<Vec<u8>>) -> Result<()> {
        let hook = |name: &str| Hook { name: name.into(), state: 1, detail: "attached by tcx".into() };
        let cost = Cost {
            process_cpu: Some(0.003),
            bpf_cpu: Some(0.001),
            resident_bytes: Some(20 << 20),
            map_bytes: Some(10 << 20),
        };
        let hooks = ["packets", "sockets", "senders", "receivers", "readers", "nfs"].map(hook).into();
        let status =
            Some(AgentStatus { version: "simulated".into(), hooks, cost: Some(cost), ..AgentStatus::default() });
        let (host, map_version) = (Model::name(self.host), self.map_version);
        let is_backlog = reports.len() > wire::FRESH_REPORTS;
        let mut client = if is_backlog { IngestClient::new(self.endpoint.connect_lazy()) } else { self.client.clone() };
        let mut request =
            tonic::Request::new(UploadRequest { host, reports, map_version, sent_at: now().nanos(), status });
        request.metadata_mut().insert("authorization", format!("Bearer {}", self.credential).parse()?);
        let reply = client.upload(request).await?.into_inner();
        // The version comes first, and the rest is of no use here.
        let version = reply.map.and_then(|map| Some(u64::from_le_bytes(map.get(1..9)?.try_into().ok()?)));
        self.map_version = version.unwrap_or(map_version);
        ensure!(reply.refused.is_empty(), "the server refused {:?}", reply.refused);
        Ok(())
    }

    /// Sends the same again until it is acknowledged, with a real agent's pauses.
    pub async fn deliver(&mut self, reports: &[Vec<u8>], progress: &Progress) {
        let mut pause = Duration::from_millis(250);
        while self.upload(reports.into()).await.is_err() {
            progress.failures.fetch_add(1, Ordering::Relaxed);
            pause = (pause * 2).min(Duration::from_secs(10));
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
        progress.reports.fetch_add(reports.len(), Ordering::Relaxed);
    }

    /// Reports each window from `start` on, as it ends.
    pub async fn run(mut self, mut start: Time, model: Arc<Model>, progress: Arc<Progress>) {
        loop {
            tokio::time::sleep((start + WINDOW).since(now())).await;
            self.deliver(&[wire::host::pack(&model.report(self.host, start))], &progress).await;
            start = start + WINDOW;
            progress.reached.lock().into_iter().for_each(|mut reached| *reached.entry(start).or_default() += 1);
        }
    }
}
