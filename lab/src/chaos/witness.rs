//! Stands between agents and the server: notes what was offered and what was acknowledged, and can cut them off.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use ledger::model::host_sample::HostReport;
use ledger::model::time::Time;
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};
use wire::proto::ingest_client::IngestClient;
use wire::proto::ingest_server::{Ingest, IngestServer};
use wire::proto::{EnrolReply, EnrolRequest, UploadReply, UploadRequest};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cut {
    #[default]
    None,
    Requests,
    /// The server stores the reports, and the agent never hears.
    Replies,
}

#[derive(Default)]
pub struct Record {
    pub cut: Cut,
    /// By host, run and sequence number; each with whether the server acknowledged it.
    offered: BTreeMap<(String, u64, u64), (HostReport, bool)>,
    /// How many different reports of each host the agent was told are stored, and when the latest of them ends.
    pub told: BTreeMap<String, (usize, Time)>,
    pub repeats: usize,
}

#[derive(Clone)]
pub struct Witness(Arc<Mutex<Record>>, IngestClient<Channel>);

impl Witness {
    /// Call it within a runtime.
    pub fn start(socket: &Path, server: &Endpoint) -> Result<Self> {
        let witness = Self(Arc::default(), IngestClient::new(server.connect_lazy()));
        let incoming = tokio_stream::wrappers::UnixListenerStream::new(tokio::net::UnixListener::bind(socket)?);
        tokio::spawn(
            tonic::transport::Server::builder().serve_with_incoming(IngestServer::new(witness.clone()), incoming),
        );
        Ok(witness)
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[tonic::async_trait]
impl Ingest for Witness {
    async fn upload(&self, request: Request<UploadRequest>) -> Result<Response<UploadReply>, Status> {
        let (request, cut) = (request.into_inner(), self.record().cut);
        if cut == Cut::Requests {
            return Err(Status::unavailable("cut off"));
        }
        let mut keys = Vec::new();
        for (report, index) in
            request.reports.iter().zip(0..).filter_map(|(body, index)| Some((wire::host::unpack(body).ok()?, index)))
        {
            let key = (request.host.clone(), report.run, report.sequence);
            self.record().offered.entry(key.clone()).or_insert((report, false));
            keys.push((key, index));
        }
        let reply = self.1.clone().upload(request).await?.into_inner();
        let record = &mut *self.record();
        for (key, _) in
            keys.into_iter().filter(|(_, index)| reply.refused.iter().all(|refusal| refusal.index != *index))
        {
            let Some((report, is_acknowledged)) = record.offered.get_mut(&key) else { continue };
            let (count, latest) = record.told.entry(key.0).or_default();
            *(if std::mem::replace(is_acknowledged, true) { &mut record.repeats } else { count }) += 1;
            *latest = report.span.end.max(*latest);
        }
        if cut == Cut::Replies { Err(Status::unavailable("cut off")) } else { Ok(Response::new(reply)) }
    }

    async fn enrol(&self, request: Request<EnrolRequest>) -> Result<Response<EnrolReply>, Status> {
        self.1.clone().enrol(request.into_inner()).await
    }
}

impl Record {
    /// Each of a host's rows must be there as often as it was acknowledged, and no more often than it was offered.
    pub fn check(&self, host: &str, claims: &[Value], samples: &[Value]) -> Result<()> {
        let mut rows: BTreeMap<String, [usize; 3]> = BTreeMap::new();
        for (report, is_acknowledged) in self.offered.iter().filter(|((own, ..), _)| own == host).map(|(_, one)| one) {
            let run = format!("{:016x}", report.run);
            for own in &report.interfaces {
                let claims =
                    own.claims.iter().map(|claim| json!([run, report.sequence, claim.rx.bytes, claim.tx.bytes]));
                for row in claims.chain(own.samples.iter().map(|sample| json!([sample.at, own.name]))) {
                    let [least, _, most] = rows.entry(row.to_string()).or_default();
                    (*least, *most) = (*least + usize::from(*is_acknowledged), *most + 1);
                }
            }
        }
        let claims = claims.iter().map(|row| json!([row["run"], row["sequence"], row["rx_bytes"], row["tx_bytes"]]));
        for row in claims.chain(samples.iter().map(|row| json!([row["time"], row["port"]]))) {
            rows.entry(row.to_string()).or_default()[1] += 1;
        }
        for (row, [least, stored, most]) in rows {
            ensure!(
                (least..=most).contains(&stored),
                "{host}'s {row} was offered {most} times, acknowledged {least} and stored {stored}"
            );
        }
        Ok(())
    }

    /// The reports that were made before a later one of their run, and never acknowledged.
    pub fn missing(&self, host: &str) -> usize {
        let stored = self.offered.iter().filter(|((own, ..), (_, is_acknowledged))| own == host && *is_acknowledged);
        let stored: BTreeSet<(u64, u64)> = stored.map(|((_, run, sequence), _)| (*run, *sequence)).collect();
        let made: BTreeSet<(u64, u64)> =
            stored.iter().flat_map(|&(run, last)| (0..last).map(move |sequence| (run, sequence))).collect();
        made.difference(&stored).count()
    }
}
