//! `reconcile-agent run`: one report a window, to the spool and from there to the server.
//!
//! Sampling has its own thread, so that neither a slow server nor a slow disk can move a window's edge.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use ledger::collect::asking::Asking;
use ledger::collect::cardinality::{Owners, fold};
use ledger::collect::kernel_bypass::between;
use ledger::model::host_health::Facts;
use ledger::model::host_sample::{HookState, HostReport, InterfaceReport};
use ledger::model::owner::Kind;
use ledger::model::text::{NAME_LIMIT, printable};
use ledger::model::time::Span;
use nic_stats::watch::Watched;
use terminal::{BadInput, now};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use wire::proto::AgentStatus;

use crate::courier::{Courier, Guidance, Sampled};
use crate::credential::Credential;
use crate::sampler::{Fold, Sampler, Window};
use crate::spool::Spool;
use crate::startup::{self, Begun};
use crate::state::State;
use crate::unseen::Unseen;
use crate::upload::{self, Server};
use crate::watch::Watch;
use crate::{Counting, cost, interface};

/// Until the server says otherwise.
const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
/// Time down for longer than this is left as a hole instead of being booked as unseen.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);
const MAX_LABELS: usize = 32;

#[derive(Args, Clone)]
pub struct Options {
    #[command(flatten)]
    upload: upload::Options,
    /// Where reports are queued until the server has them
    #[arg(long, value_name = "DIR", default_value = "/var/lib/reconcile-agent")]
    state_dir: PathBuf,
    /// The most disk space for queued reports; beyond it the oldest are discarded
    #[arg(long, value_name = "MB", default_value_t = 256, value_parser = value_parser!(u64).range(1..=100_000))]
    spool_size: u64,
    #[command(flatten)]
    reporting: Reporting,
}

/// What goes into the reports.
#[derive(Args, Clone)]
pub struct Reporting {
    /// The name to report under [default: the host's name]
    #[arg(long, value_name = "HOST")]
    name: Option<String>,
    /// A label to group hosts by, such as rack=r12; it can also override a detected value, such as image or zone
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    counting: Counting,
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE, such as rack=r12")?;
    let (key, value) = (key.trim(), value.trim());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.' | '/');
    if key.is_empty() || key.len() > 63 || !key.chars().all(is_plain) {
        Err("a label's key has 1 to 63 letters, digits, '_', '-', '.' and '/'".into())
    } else if value.is_empty() || value.len() > NAME_LIMIT {
        Err(format!("a label's value has 1 to {NAME_LIMIT} bytes"))
    } else {
        Ok((key.into(), value.into()))
    }
}

/// Says what the host is when that may have changed, and once an hour in case the report that said so was lost.
#[derive(Default)]
struct Introduction {
    said: Option<(Vec<Watched>, Instant)>,
}

impl Introduction {
    fn facts(&mut self, watched: Vec<Watched>, options: &Reporting) -> Facts {
        if self.said.as_ref().is_some_and(|(of, at)| *of == watched && at.elapsed() < Duration::from_secs(3600)) {
            return Facts::new();
        }
        let facts = options.counting.facts(&watched).into_iter().chain(options.labels.iter().cloned()).collect();
        self.said = Some((watched, Instant::now()));
        facts
    }
}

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
            ..InterfaceReport::default()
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

fn report_of(window: Window, folded: Fold) -> HostReport {
    let Window { span, lag, mut owners, mut interfaces, mut hooks, mounts } = window;
    for interface in &mut interfaces {
        interface.claims = fold(std::mem::take(&mut interface.claims), &mut owners, &mut *folded);
    }
    let owners = owners.keep_used(interfaces.iter_mut().flat_map(|interface| &mut interface.claims));
    hooks.retain(|hook| hook.state != HookState::Active);
    // The reasons travel once, in the agent's status, and not in every stored report.
    hooks.iter_mut().for_each(|hook| hook.detail.clear());
    HostReport { span, lag, owners, interfaces, blind: hooks, mounts, ..HostReport::default() }
}

/// Until a signal, or until nobody takes the reports. Without a `state`, time down is not booked.
pub async fn sample(
    options: &Reporting,
    Begun { stacks, rdma }: Begun,
    state: Option<&State>,
    mut guidance: watch::Receiver<Guidance>,
    out: mpsc::Sender<Sampled>,
) -> Result<()> {
    let mut stop = std::pin::pin!(terminal::stop_signal()?);
    let mut sampler = Sampler::start(&options.counting, false, rdma).await?;
    sampler.warn();
    let watch = Watch::start(&options.counting, stacks, &mut sampler).await?;
    let unseen: Vec<_> = watch.unseen.iter().map(Unseen::hook).collect();
    unseen.iter().for_each(|hook| tracing::warn!("{}: {}", hook.name, hook.detail));
    let mut introduction = Introduction::default();
    tracing::info!("watching for drops and stalls");
    tracing::info!(
        "counting on {}",
        printable(&sampler.samples().map(|(name, _)| name).collect::<Vec<_>>().join(", "))
    );
    let (run, mut sequences) = (fastrand::u64(..), 0..);
    let mut pack = |report| wire::host::pack(&HostReport { run, sequence: sequences.next().unwrap_or(0), ..report });
    let outage = state.and_then(|state| while_down(state, &sampler));
    // The counters are saved before each report is, so a crash between the two leaves a hole and never a double count.
    state.inspect(|state| state.save_counters(sampler.opened(), sampler.samples()));
    if let Some(report) = outage {
        out.send((pack(report), AgentStatus::default())).await?;
    }
    let mut meter = cost::Meter::start();
    let mut asking = Asking::default();
    loop {
        let length = guidance.borrow_and_update().as_ref().map_or(DEFAULT_WINDOW, |(_, length)| *length);
        let edge = sampler.opened().min(now()).floor(length) + length;
        // After a reset the host may be about to be terminated, so the evidence does not wait for the window's end.
        let (last, early) = tokio::select! {
            () = sleep(edge.since(now())) => (false, false),
            () = &mut stop => (true, true),
            () = out.closed() => return Ok(()),
            () = watch.reset() => (false, true),
            Ok(()) = guidance.changed() => continue,
            () = sampler.new_device() => {
                sampler.survey().await?;
                watch.follow(sampler.watched());
                continue;
            }
        };
        if early {
            watch.look_now(last).await;
        } else if now() < edge && edge.since(now()) < length {
            continue; // The wall clock is being slowed, and has not reached the edge yet.
        }
        let mut fold = |peer| asking.fold(guidance.borrow().as_ref().map(|(map, _)| map), peer);
        let window = sampler.close((!early).then_some(edge), &mut fold).await?;
        watch.follow(sampler.watched());
        let hooks = window.hooks.iter().chain(&unseen).map(wire::host::encode_hook).collect();
        let report = report_of(window, &mut fold);
        // A busy window's counts take megabytes, for a moment.
        host_ebpf::release_memory();
        state.inspect(|state| state.save_counters(sampler.opened(), sampler.samples()));
        let asked = asking.question().map(wire::addresses::encode).collect();
        let status =
            AgentStatus { hooks, asked, cost: Some(meter.read(sampler.accountant())), ..AgentStatus::default() };
        let (vitals, facts) = (watch.take(), introduction.facts(sampler.watched(), options));
        out.send((pack(HostReport { last, vitals, facts, ..report }), status)).await?;
        if last {
            return Ok(());
        }
    }
}

impl Reporting {
    pub fn begin(&self) -> Result<Begun> {
        startup::begin(&self.counting, true)
    }

    /// Checks the options too.
    pub fn host(&self) -> Result<String> {
        if self.labels.len() > MAX_LABELS {
            return Err(BadInput(format!("give at most {MAX_LABELS} labels")).into());
        }
        let host = match self.name.clone() {
            Some(name) => name,
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        wire::check_name(&host)
            .map_err(|why| BadInput(format!("cannot report as \"{host}\": {why}; pass another --name")))?;
        Ok(host)
    }
}

pub async fn run(options: Options) -> Result<()> {
    let begun = options.reporting.begin()?;
    let _log = terminal::log::never_wait();
    let (host, server) = (options.reporting.host()?, Server::new(&options.upload)?);
    let state = Arc::new(State::open(&options.state_dir)?);
    let spool = Spool::open(&state.spool_folder(), options.spool_size * 1_000_000).context("cannot open the spool")?;
    let (guidance, guided) = watch::channel(None);
    let credential = Credential::load(&options.state_dir, options.upload.join_token_file.clone());
    let mut courier = Courier::new(host, (server, credential), spool, Arc::clone(&state), guidance);
    let (out, sampled) = mpsc::channel(360);
    let url = options.upload.server.clone();
    let sampling = std::thread::spawn(move || {
        crate::runtime()?.block_on(sample(&options.reporting, begun, Some(&state), guided, out))
    });
    courier.run(&url, sampled).await;
    sampling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
