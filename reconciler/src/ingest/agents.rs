//! Takes agents' reports, and acknowledges them once they are committed.

use std::sync::Arc;
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimePrinter;
use ledger::clocks::FUTURE;
use ledger::model::host_sample::HostReport;
use ledger::model::text::{self, bounded};
use ledger::model::time::{Span, Time};
use ledger::samples::books::Timing;
use ledger::summary::shards::shard_of;
use terminal::now;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, Response, Status};
use wire::proto::ingest_server::{Ingest, IngestServer};
use wire::proto::{AgentStatus, EnrolReply, EnrolRequest, Refusal, UploadReply, UploadRequest};
use wire::secret;

use super::address_map::Directory;
use super::batch::{LEAST, Queue};
use crate::state::gate::{self, Papers};
use crate::state::share::check_clock_now;
use crate::state::{Live, Server};
use crate::store::due::{Marks, Redo, marks};
use crate::store::{Arrival, ClockFault, HostUpload};

const MAX_HOLES: usize = 64;
/// An upload can wait this long when a large fleet reports all at once, which looks like a clock that is behind.
const SLOW_UPLOAD: Duration = Duration::from_secs(10);
/// The bytes of reports that may wait to be stored: those that are fresh, and apart from them those of backlogs, which
/// so can never crowd out the present.
const ROOM: [usize; 2] = [48 << 20, 16 << 20];

pub struct Service {
    live: Live,
    queue: Queue<HostUpload, OwnedSemaphorePermit>,
    rooms: [Arc<Semaphore>; 2],
    /// A turn for each core to check a backlog's batch, which takes too long to do between fresh reports.
    checking: Arc<Semaphore>,
    map: watch::Receiver<Arc<Directory>>,
}

pub fn service(live: Live, map: watch::Receiver<Arc<Directory>>) -> IngestServer<Service> {
    let rooms = ROOM.map(|bytes| Arc::new(Semaphore::new(bytes)));
    let checking = Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
    IngestServer::new(Service { queue: Queue::start(live.clone()), rooms, checking, live, map })
        .max_decoding_message_size(wire::MAX_UPLOAD)
}

fn tidy(status: AgentStatus) -> AgentStatus {
    let hooks = status.hooks.iter().take(wire::host::MAX_INTERFACES + 16).map(wire::host::decode_hook);
    AgentStatus {
        version: bounded(&status.version),
        hooks: hooks.map(|hook| wire::host::encode_hook(&hook)).collect(),
        holes: Vec::new(),
        asked: Vec::new(),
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

fn check_host(server: &Server, host: &str) -> Result<(), Status> {
    wire::check_name(host).map_err(Status::invalid_argument)?;
    if server.config.topology.switches.contains_key(host) {
        return Err(Status::invalid_argument(format!("{host} is the name of a switch; pass another --name")));
    }
    Ok(())
}

/// `behind` is how much later an upload came than its host's clock said that it was sent. `reported` is its reports' time.
fn clock_fault(timing: Timing, reported: Span, behind: i64) -> Option<ClockFault> {
    let offset = Duration::from_nanos(behind.unsigned_abs());
    let really = Span::new(
        Time::from_nanos(reported.start.nanos().saturating_add(behind)),
        Time::from_nanos(reported.end.nanos().saturating_add(behind)),
    );
    let allowed = timing.clock_error + if behind < 0 { Duration::ZERO } else { SLOW_UPLOAD };
    // An agent gives an upload up after half a minute.
    let is_certain = behind < 0 || offset > allowed + Duration::from_secs(30);
    // A clock that is wrong by years would otherwise mark all the time between.
    let span = if offset <= FUTURE * 2 { reported.hull(really) } else { reported };
    (offset > allowed).then(|| ClockFault { span: span.widen(timing.window), is_certain })
}

/// What is to be stored of a request, and the reports that never will be.
fn read(server: &Server, request: UploadRequest, heard_at: Time) -> Result<(HostUpload, Vec<Refusal>), Status> {
    let (UploadRequest { host, reports, sent_at, status, .. }, config) = (request, &server.config);
    let (mut accepted, mut refused, mut latest) = (Vec::new(), Vec::new(), None::<HostReport>);
    for (body, index) in reports.into_iter().zip(0..) {
        let unpacked = match wire::host::unpack(&body) {
            // Not refused: the agent keeps it until this server is upgraded.
            Err(newer @ wire::Error::Format(wire::FORMAT..)) => {
                return Err(Status::unimplemented(format!("a report: {newer}")));
            }
            unpacked => unpacked.map_err(|error| error.to_string()),
        };
        match unpacked.and_then(|report| check_time(report, heard_at, config.retention)) {
            Ok(report) => {
                accepted.push(Arrival::of(&report, body));
                latest = latest.filter(|latest| latest.span.end > report.span.end).or(Some(report));
            }
            Err(reason) => refused.push(Refusal { index, reason }),
        }
    }
    if let Some(first) = refused.first() {
        tracing::warn!("refused {} from {host}, because {}", text::count(refused.len(), "report"), first.reason);
    }
    let holes = status.iter().flat_map(|status| &status.holes).filter(|hole| hole.start < hole.end);
    let clock_offset_ns = (sent_at != 0).then(|| heard_at.nanos().saturating_sub(sent_at));
    let reported = accepted.iter().map(Arrival::span).reduce(Span::hull);
    let clock_fault = reported.zip(clock_offset_ns).and_then(|(span, behind)| clock_fault(config.timing, span, behind));
    // By its start, since an agent that was paused sends all that time as one report.
    let late = accepted.iter().map(Arrival::span).filter(|span| span.start < heard_at - config.timing.window * 2);
    let mut due = Marks::new();
    for span in late.chain(clock_fault.as_ref().map(|fault| fault.span)) {
        let span = server.margins.touched(span);
        let shard = shard_of(&server.topology_at(span.start), &host);
        // Under another configuration the host may be in another shard.
        let redo = if server.eras.start(span.end) > span.start { Redo::All } else { Redo::Shard(shard) };
        due.extend(marks(Span::new(span.start, span.end.min(heard_at)), redo));
    }
    let upload = HostUpload {
        host,
        reports: accepted,
        latest: latest.map(|report| (report.last, wire::host::pack_interfaces(&report))),
        heard_at,
        due,
        clock_fault,
        clock_offset_ns,
        holes: holes.take(MAX_HOLES).copied().collect(),
        status: status.map(|status| wire::pack(&tidy(status))),
    };
    Ok((upload, refused))
}

/// hyper would otherwise add the date, and HTTP/2 keep the last 60 of them for each of the agents' connections.
fn dated<T>(reply: T) -> Response<T> {
    let mut response = Response::new(reply);
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&jiff::Timestamp::now());
    if let Some(mut date) = date.ok().and_then(|date| AsciiMetadataValue::try_from(date).ok()) {
        date.set_sensitive(true);
        response.metadata_mut().insert("date", date);
    }
    response
}

impl Service {
    /// `None` at once if there is none.
    fn room(&self, bytes: usize, is_backlog: bool) -> Option<OwnedSemaphorePermit> {
        let room = Arc::clone(&self.rooms[usize::from(is_backlog)]);
        room.try_acquire_many_owned(u32::try_from(bytes.max(LEAST)).ok()?).ok()
    }

    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        let turn = Arc::clone(&self.checking).acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn).0);
        done.await.map_err(|_| Status::internal("the server could not check the reports"))
    }
}

#[tonic::async_trait]
impl Ingest for Service {
    async fn upload(&self, request: Request<UploadRequest>) -> Result<Response<UploadReply>, Status> {
        let (server, heard_at, host) = (self.live.now(), now(), &request.get_ref().host);
        gate::check_user(&server, request.extensions().get()).await?;
        check_host(&server, host)?;
        let renew = server.config.agent_listen.needs_credentials()
            && server.gate.check(&server, host, &Papers::of(&request, host)).await?;
        server.gate.pace(host)?;
        let in_doubt = || Status::unavailable("the server is not sure of its own clock");
        server.check_clock().map_err(|_| in_doubt())?;
        let request = request.into_inner();
        if request.reports.len() > wire::MAX_REPORTS_PER_UPLOAD {
            return Err(Status::invalid_argument("an upload holds at most 256 reports"));
        }
        let is_backlog = request.reports.len() > wire::FRESH_REPORTS;
        let asked = request.status.as_ref().map_or(&[][..], |status| &status.asked);
        let directory = Arc::clone(&self.map.borrow());
        let map = directory.map_for(&request.host, asked, request.map_version);
        let room = self.room(request.reports.iter().map(Vec::len).sum(), is_backlog);
        let room = room.ok_or_else(|| Status::resource_exhausted("the server is busy with other agents' reports"))?;
        let window = server.config.timing.window;
        let read = move || read(&server, request, heard_at);
        let (upload, refused) = if is_backlog { self.in_turn(read).await? } else { read() }?;
        // The agent deletes what is refused.
        if !refused.is_empty() {
            let server = self.live.now();
            check_clock_now(&server.store, server.config.timing.clock_error).await.map_err(|_| in_doubt())?;
        }
        if !self.queue.store(upload, room).await {
            if self.live.now().is_database_read_only() {
                return Err(Status::unavailable("the server's database is read-only"));
            }
            let is_on_workers = self.live.now().store.layout().is_distributed();
            let worker = if is_on_workers { ", or the worker of it that stores this host" } else { "" };
            return Err(Status::unavailable(format!("the server cannot reach its database{worker}")));
        } else if !is_backlog {
            self.live.now().uploads.count(window, heard_at);
        }
        Ok(dated(UploadReply { map, refused, renew }))
    }

    async fn enrol(&self, request: Request<EnrolRequest>) -> Result<Response<EnrolReply>, Status> {
        let server = self.live.now();
        gate::check_user(&server, request.extensions().get()).await?;
        let EnrolRequest { host, proof, credential } = request.into_inner();
        check_host(&server, &host)?;
        if !secret::is_of(secret::AGENT, &credential) {
            return Err(Status::invalid_argument("a credential is rca_ and 64 hexadecimal digits"));
        }
        let (hashes, grace) = ([&proof, &credential].map(|text| secret::hash(text)), server.config.timing.grace);
        let admitted = server.store.enrol_agent(&host, hashes, (server.started, now()), grace).await;
        admitted.map_err(gate::unreachable)?.map_err(|denial| Status::permission_denied(denial.to_string()))?;
        server.gate.forget(&host);
        Ok(Response::new(EnrolReply {}))
    }
}
