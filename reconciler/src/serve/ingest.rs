//! Takes agents' reports, and acknowledges them once they are committed.

use std::sync::Arc;
use std::time::Duration;

use ledger::report::HostReport;
use ledger::text::{self, bounded};
use ledger::time::Time;
use terminal::now;
use tokio::sync::watch;
use tonic::{Request, Response, Status};
use wire::proto::ingest_server::{Ingest, IngestServer};
use wire::proto::{AgentStatus, PeerMap, Refusal, UploadReply, UploadRequest};

use super::Live;
use crate::store::HostUpload;

/// A report that ends further ahead than this comes from a wrong clock.
const FUTURE: Duration = Duration::from_secs(600);

pub struct Service {
    live: Live,
    map: watch::Receiver<Arc<PeerMap>>,
}

pub fn service(live: Live, map: watch::Receiver<Arc<PeerMap>>) -> IngestServer<Service> {
    IngestServer::new(Service { live, map }).max_decoding_message_size(wire::MAX_UPLOAD)
}

fn tidy(status: AgentStatus) -> AgentStatus {
    let hooks = status.hooks.iter().take(wire::host::MAX_INTERFACES + 16).map(wire::host::decode_hook);
    AgentStatus {
        version: bounded(&status.version),
        hooks: hooks.map(|hook| wire::host::encode_hook(&hook)).collect(),
        ..status
    }
}

fn check_time(report: HostReport, now: Time, retention: Duration) -> Result<HostReport, String> {
    if report.span.start < now - retention {
        Err(format!("it is older than the retention of {}", text::duration(retention)))
    } else if report.span.end > now + FUTURE {
        Err(format!("it ends {} in the future; set the host's clock", text::duration(report.span.end.since(now))))
    } else {
        Ok(report)
    }
}

#[tonic::async_trait]
impl Ingest for Service {
    async fn upload(&self, request: Request<UploadRequest>) -> Result<Response<UploadReply>, Status> {
        let (UploadRequest { host, reports, map_version, sent_at, status }, heard_at) = (request.into_inner(), now());
        let server = self.live.now();
        let config = &server.config;
        wire::check_name(&host).map_err(Status::invalid_argument)?;
        if config.topology.switches.contains_key(&host) {
            return Err(Status::invalid_argument(format!("{host} is the name of a switch; pass another --name")));
        }
        if reports.len() > wire::MAX_REPORTS_PER_UPLOAD {
            return Err(Status::invalid_argument("an upload holds at most 256 reports"));
        }
        let (mut accepted, mut refused) = (Vec::new(), Vec::new());
        for (body, index) in reports.into_iter().zip(0..) {
            let unpacked = match wire::host::unpack(&body) {
                // Not refused: the agent keeps it until this server is upgraded.
                Err(newer @ wire::Error::Format(wire::FORMAT..)) => {
                    return Err(Status::unimplemented(format!("a report: {newer}")));
                }
                unpacked => unpacked.map_err(|error| error.to_string()),
            };
            match unpacked.and_then(|report| check_time(report, heard_at, config.retention)) {
                Ok(report) => accepted.push((report, body)),
                Err(reason) => refused.push(Refusal { index, reason }),
            }
        }
        if let Some(first) = refused.first() {
            tracing::warn!("refused {} from {host}, because {}", text::count(refused.len(), "report"), first.reason);
        }
        let clock_offset_ns = (sent_at != 0).then(|| heard_at.nanos().saturating_sub(sent_at));
        let status = status.map(|status| wire::pack(&tidy(status)));
        if let Err(error) = server
            .store
            .add_host(&HostUpload {
                host,
                reports: accepted,
                heard_at,
                late_before: heard_at - config.timing.grace,
                clock_offset_ns,
                status,
            })
            .await
        {
            tracing::warn!("cannot store an agent's reports: {error}");
            return Err(Status::unavailable("the server cannot reach its database"));
        }
        let map = Arc::clone(&self.map.borrow());
        Ok(Response::new(UploadReply { map: (map.version != map_version).then(|| PeerMap::clone(&map)), refused }))
    }
}
