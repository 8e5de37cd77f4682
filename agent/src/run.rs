//! `reconcile-agent run`: one report a window, to the spool and from there to the server.
//!
//! Sampling has its own thread, so that neither a slow server nor a slow disk can move a window's edge.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use ledger::fold::{Owners, fold};
use ledger::owner::Kind;
use ledger::peers::PeerMap;
use ledger::report::{HookState, HostReport, InterfaceReport};
use ledger::residue::between;
use ledger::text::printable;
use ledger::time::Span;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use wire::proto::{AgentStatus, UploadRequest};

use crate::sampler::{Sampler, Window};
use crate::spool::Spool;
use crate::state::State;
use crate::upload::{self, Server};
use crate::{BadInput, Counting, cost, interface, now};

/// Until the server says otherwise.
const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
/// Time down for longer than this is left as a hole instead of being booked as unseen.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);
/// How long a stopping agent tries to deliver what is left.
const FAREWELL: Duration = Duration::from_secs(3);
const RETRY: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(10);

#[derive(Args, Clone)]
pub struct Options {
    #[command(flatten)]
    upload: upload::Options,
    /// The name to report under [default: the host's name]
    #[arg(long, value_name = "HOST")]
    name: Option<String>,
    /// Where reports wait for the server
    #[arg(long, value_name = "DIR", default_value = "/var/lib/reconcile-agent")]
    state_dir: PathBuf,
    /// The most disk that waiting reports take; past it the oldest are given up
    #[arg(long, value_name = "MB", default_value_t = 256, value_parser = value_parser!(u64).range(1..=100_000))]
    spool_size: u64,
    #[command(flatten)]
    counting: Counting,
}

/// What the server last said; `None` before it ever has.
type Guidance = Option<(PeerMap, Duration)>;

/// A packed report, and the agent's state when it was made.
type Sampled = (Vec<u8>, AgentStatus);

/// What the NICs counted between the last run's last window and this run's first.
fn while_down(state: &State, sampler: &Sampler) -> Option<HostReport> {
    let (ended, before) = state.counters()?;
    let span =
        Some(Span::new(ended, sampler.opened())).filter(|span| !span.is_empty() && span.duration() < LONGEST_OUTAGE)?;
    let mut owners = Owners::default();
    let interfaces = sampler.samples().filter_map(|(name, now)| {
        let then = before.iter().find(|port| port.name == name)?.samples.first()?;
        let claims = interface::unplaced(Kind::Unseen, None, between(then, &now)?, &mut owners).into_iter().collect();
        Some(InterfaceReport {
            name: name.into(),
            addresses: sampler.addresses(name),
            samples: vec![*then, now],
            claims,
        })
    });
    let interfaces: Vec<_> = interfaces.collect();
    (!interfaces.is_empty()).then(|| HostReport {
        span,
        owners: owners.list().into(),
        interfaces,
        ..HostReport::default()
    })
}

fn report_of(window: Window, map: Option<&PeerMap>) -> HostReport {
    let Window { span, lag, mut owners, mut interfaces, mut hooks } = window;
    for interface in &mut interfaces {
        interface.claims = fold(std::mem::take(&mut interface.claims), &mut owners, map);
    }
    let owners = owners.keep_used(interfaces.iter_mut().flat_map(|interface| &mut interface.claims));
    hooks.retain(|hook| hook.state != HookState::Active);
    // The reasons travel once, in the agent's status, and not in every stored report.
    hooks.iter_mut().for_each(|hook| hook.detail.clear());
    HostReport { span, lag, owners, interfaces, blind: hooks, ..HostReport::default() }
}

async fn sample(
    counting: &Counting,
    state: &State,
    mut guidance: watch::Receiver<Guidance>,
    out: mpsc::Sender<Sampled>,
) -> Result<()> {
    let mut stop = std::pin::pin!(crate::stop_signal()?);
    let mut sampler = Sampler::start(counting, false).await?;
    sampler.warn();
    tracing::info!(
        "counting on {}",
        printable(&sampler.samples().map(|(name, _)| name).collect::<Vec<_>>().join(", "))
    );
    let (run, mut sequences) = (fastrand::u64(..), 0..);
    let mut pack = |report| wire::host::pack(&HostReport { run, sequence: sequences.next().unwrap_or(0), ..report });
    let outage = while_down(state, &sampler);
    // The counters are saved before each report is, so a crash between the two leaves a hole and never a double count.
    state.save_counters(sampler.opened(), sampler.samples());
    if let Some(report) = outage {
        out.send((pack(report), AgentStatus::default())).await?;
    }
    let mut meter = cost::Meter::start();
    loop {
        let length = guidance.borrow_and_update().as_ref().map_or(DEFAULT_WINDOW, |(_, length)| *length);
        let edge = sampler.opened().min(now()).floor(length) + length;
        let last = tokio::select! {
            () = sleep(edge.since(now())) => false,
            () = &mut stop => true,
            Ok(()) = guidance.changed() => continue,
            () = sampler.new_device() => {
                sampler.survey().await?;
                continue;
            }
        };
        if !last && now() < edge && edge.since(now()) < length {
            continue; // The wall clock is being slowed, and has not reached the edge yet.
        }
        let window = sampler.close((!last).then_some(edge)).await?;
        let hooks = window.hooks.iter().map(wire::host::encode_hook).collect();
        let report = report_of(window, guidance.borrow().as_ref().map(|(map, _)| map));
        state.save_counters(sampler.opened(), sampler.samples());
        let status = AgentStatus { hooks, cost: Some(meter.read(sampler.accountant())), ..AgentStatus::default() };
        out.send((pack(HostReport { last, ..report }), status)).await?;
        if last {
            return Ok(());
        }
    }
}

struct Courier {
    host: String,
    server: Server,
    spool: Spool,
    state: Arc<State>,
    status: AgentStatus,
    map_version: u64,
    guidance: watch::Sender<Guidance>,
}

impl Courier {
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
    async fn run(&mut self, url: &str, mut sampled: mpsc::Receiver<Sampled>) {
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

pub async fn run(options: Options) -> Result<()> {
    let host = match options.name {
        Some(name) => name,
        None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
    };
    wire::check_name(&host)
        .map_err(|why| BadInput(format!("cannot report as \"{host}\": {why}; pass another --name")))?;
    let server = Server::new(&options.upload)?;
    let state = Arc::new(State::open(&options.state_dir)?);
    let spool = Spool::open(&state.spool_folder(), options.spool_size * 1_000_000).context("cannot open the spool")?;
    let (guidance, guided) = watch::channel(None);
    let mut courier = Courier {
        host,
        server,
        spool,
        state: Arc::clone(&state),
        status: AgentStatus::default(),
        map_version: 0,
        guidance,
    };
    if let Some(map) = state.map() {
        courier.adopt(&map);
    }
    let (out, sampled) = mpsc::channel(360);
    let sampling =
        std::thread::spawn(move || crate::runtime()?.block_on(sample(&options.counting, &state, guided, out)));
    courier.run(&options.upload.server, sampled).await;
    sampling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
