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
use terminal::{BadInput, now};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use wire::proto::AgentStatus;

use crate::courier::{Courier, Guidance, Sampled};
use crate::sampler::{Sampler, Window};
use crate::spool::Spool;
use crate::state::State;
use crate::upload::{self, Server};
use crate::{Counting, cost, interface};

/// Until the server says otherwise.
const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
/// Time down for longer than this is left as a hole instead of being booked as unseen.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);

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
    let mut stop = std::pin::pin!(terminal::stop_signal()?);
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
    let mut courier = Courier::new(host, server, spool, Arc::clone(&state), guidance);
    let (out, sampled) = mpsc::channel(360);
    let sampling =
        std::thread::spawn(move || crate::runtime()?.block_on(sample(&options.counting, &state, guided, out)));
    courier.run(&options.upload.server, sampled).await;
    sampling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
