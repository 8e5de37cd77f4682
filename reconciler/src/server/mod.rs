//! `reconcile serve`: starts every part of the server, and stops them in order.

mod activity;
mod connection;
mod listen;
mod reload;
mod sharing;
mod socket_owner;
pub mod tunnel;

use std::net::{Ipv4Addr, SocketAddr};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use rustix::process::{getpriority_process, setpriority_process};
use sqlx::postgres::PgConnectOptions;
use terminal::now;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch::{Sender, channel};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api;
use crate::config::Config;
use crate::ingest::{self, address_map};
use crate::jobs;
use crate::state::{Background, Lasting, Live, Server, Stopping, gate, share, tls};
use crate::store::private::Private;
use crate::store::{MAX_BYTES, Store, Vault};

pub fn default_data_dir() -> PathBuf {
    let home = std::env::home_dir().filter(|_| !nix::unistd::Uid::effective().is_root());
    home.map_or("/var/lib/reconcile".into(), |home| home.join(".local/state/reconcile"))
}

/// Threads for as long as the process lasts, which give way to questions for the CPU.
fn lower_priority(name: &str, threads: usize) -> Result<&'static Handle> {
    let mut builder = Builder::new_multi_thread();
    // On Linux a priority is of one thread.
    let lower = getpriority_process(None)? + 5;
    let give_way = move || _ = setpriority_process(None, lower);
    let runtime = builder.worker_threads(threads).thread_name(name).on_thread_start(give_way).enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle())
}

/// `url` is where it listens. Several servers can run on one machine, at other ports or other addresses.
fn own_name(listen: SocketAddr, url: &str) -> String {
    let port = url.rsplit(':').next().unwrap_or_default();
    if listen.ip().is_unspecified() || listen.ip() == Ipv4Addr::LOCALHOST {
        let machine = nix::unistd::gethostname().unwrap_or_default();
        ledger::model::text::printable(&format!("{}:{port}", machine.to_string_lossy()))
    } else {
        url.rsplit('/').next().unwrap_or_default().into()
    }
}

/// What is ready before the database is.
struct Start {
    path: PathBuf,
    config: Config,
    sockets: listen::Sockets,
    hangups: Signal,
    vault: Vault,
}

async fn run(
    Start { path, config, sockets, hangups, vault }: Start,
    (database, data_dir): (PgConnectOptions, Option<PathBuf>),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let store = Store::open(database).await?;
    share::check_clock_now(&store, config.timing.clock_error).await?;
    let address = sockets.api.url.clone();
    store.encrypt_clear_keys(&vault, data_dir.is_some()).await.context("cannot encrypt the stored routing keys")?;
    let (latest, heartbeat_error, reload_error, disagreements, feeds, services, posted) = Default::default();
    let lasting = Lasting {
        store,
        vault,
        name: own_name(config.listen, &address),
        started: now(),
        latest,
        listed: Mutex::default(),
        uploads: Default::default(),
        stalls: Default::default(),
        heartbeat_error,
        webhook_error: Default::default(),
        reload_error,
        disagreements,
        feeds,
        tunnels: Arc::default(),
        exporters: Arc::default(),
        flow_address: sockets.flows.as_ref().map(|socket| socket.address()).transpose()?,
        services,
        posted,
        summarising: Mutex::default(),
        background: Background {
            summarise: lower_priority("summarise", 1)?,
            merge: lower_priority("merge", 1)?,
            fold: lower_priority("fold", 1)?,
            seal: lower_priority("seal", 1)?,
        },
        memory: Arc::new(Semaphore::new(MAX_BYTES)),
        roster: Sender::default(),
        share: Sender::default(),
        members: Sender::default(),
        is_database_read_only: Sender::default(),
        gate: gate::Gate::default(),
        data_dir,
        agent_url: sockets.agents.url.clone(),
        tls: sockets.tls(),
    };
    let (publish, live) = channel(Server::adopt(Arc::new(lasting), reload::reachable_at(config, &address)).await?);
    let ((announce_stop, stopping), live) = (channel(false), Live(live));
    let mut sharing = sharing::Sharing::default();
    // If it fails it is tried again each second.
    sharing.beat(&live.now()).await.ok();
    let (stopping, (publish_map, map)) =
        (Stopping(stopping), channel(Arc::new(address_map::current(&live.now()).await?)));
    // A fleet reports all at once, and a question would otherwise wait behind thousands of tasks at each of its steps.
    let inflow = lower_priority("inflow", std::thread::available_parallelism()?.get().div_ceil(2))?;
    let mut parts: JoinSet<Result<()>> = JoinSet::new();
    parts.spawn_on(ingest::switches::keep_collecting(live.clone(), stopping.clone()), inflow);
    let agents = axum::Router::new().fallback_service(ingest::agents::service(live.clone(), map));
    parts.spawn_on(sockets.agents.serve(agents, stopping.clone()), inflow);
    if let Some(listener) = sockets.services {
        tracing::info!("services can report to {}", listener.url);
        parts.spawn(listener.serve(api::services_router(live.clone()), stopping.clone()));
    }
    if let Some(listener) = sockets.tunnels {
        tracing::info!("switches can dial in to {}", listener.address()?);
        let serving = listener.serve(Arc::clone(&live.now().tunnels));
        let stop = stopping.clone().begun();
        let until_stopped = async {
            tokio::select! {
                never = serving => match never {},
                () = stop => Ok(()),
            }
        };
        parts.spawn_on(until_stopped, inflow);
    }
    if let Some(socket) = sockets.flows {
        tracing::info!("switches can export flows to {}", socket.address()?);
        parts.spawn_on(ingest::flows::keep_collecting(live.clone(), socket, stopping.clone()), inflow);
    }
    parts.spawn(sockets.api.serve(api::router(live.clone()), stopping));
    tracing::info!("listening on {address}, and for agents on {}", live.now().agent_url);

    let lead = || async {
        tokio::join!(
            crate::ingest::services::keep_scraping(&live),
            jobs::retention::keep_house(&live),
            jobs::alerts::keep_watch(&live),
            jobs::workers::keep_checking(&live),
            jobs::daily_report::keep_reporting(&live),
            jobs::monthly_report::keep_reporting(&live),
            jobs::deliver::keep_telling(&live),
        )
    };
    let work = async {
        tokio::select! {
            () = stop => Ok(()),
            () = reload::keep_current(&path, &address, hangups, &publish) => Ok(()),
            unsafe_to_use = sharing.keep_on(&live) => unsafe_to_use,
            () = sharing::while_leading(&live, lead) => Ok(()),
            () = jobs::summarise::keep_up(&live) => Ok(()),
            () = jobs::retention::keep_sealing(&live) => Ok(()),
            () = gate::keep_current(&live) => Ok(()),
            () = tls::keep_current(live.now().tls.clone()) => Ok(()),
            () = address_map::keep_current(&live, publish_map) => Ok(()),
            Some(ended) = parts.join_next() => ended?,
        }
    };
    let outcome = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(Ok(())) => Ok(()),
        // In a session that is shared, a statement may get the rows of another client's, and the driver panics at those.
        failed => {
            live.now().store.check_pooler().await.and_then(|()| failed.unwrap_or_else(|panic| resume_unwind(panic)))
        }
    };
    announce_stop.send_replace(true);
    timeout(Duration::from_secs(5), parts.join_all()).await.ok();
    timeout(Duration::from_secs(2), live.now().store.close()).await.ok();
    outcome
}

pub async fn serve(path: &Path, data_dir: Option<PathBuf>) -> Result<()> {
    let _log = terminal::log::never_wait();
    let (hangups, config) = (signal(SignalKind::hangup())?, Config::load(path)?);
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    crate::allow_many_files();
    let (stop, sockets) = (terminal::stop_signal()?, listen::Sockets::bind(&config).await?);
    let data_dir = data_dir.unwrap_or_else(default_data_dir);
    let start = Start { path: path.into(), config, sockets, hangups, vault: Vault::new(&data_dir) };
    if let Some(database) = start.config.database_url.as_deref().map(str::parse).transpose()? {
        return run(start, (database, None), stop).await;
    }
    let mut private = Private::start(&data_dir).await?;
    let outcome = tokio::select! {
        outcome = run(start, (private.options(), Some(data_dir)), stop) => outcome,
        never = private.supervise() => match never {},
    };
    private.stop().await;
    outcome
}
