//! `reconcile serve`: starts every part of the server, and stops them in order.

mod batch;
mod collect;
mod deliver;
pub mod derive;
pub mod digests;
mod discover;
mod expiry;
mod gate;
mod house;
mod ingest;
mod lead;
mod listen;
mod lots;
mod map;
mod nightly;
pub mod reading;
mod reload;
mod roll;
mod survey;
mod tls;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use ledger::time::Time;
use ledger::topology::Topology;
use ledger::topology::discovery::Disagreement;
use ledger::topology::history::History;
use ledger::validity::Validity;
use rustix::process::{getpriority_process, setpriority_process};
use sqlx::postgres::PgConnectOptions;
use switch_clients::feed::Feed;
use terminal::now;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api;
use crate::config::Config;
use crate::store::private::Private;
use crate::store::{MAX_BYTES, Source, Store, Traits};

/// What lasts as long as the process.
pub struct Lasting {
    pub store: Store,
    started: Time,
    pub latest: Sender<watch::Latest>,
    pub heartbeat_error: Sender<Option<String>>,
    /// Why the configuration's file is not wholly in force.
    pub reload_error: Sender<Option<String>>,
    pub disagreements: Sender<Vec<Disagreement>>,
    /// By the switch's name.
    pub feeds: Sender<BTreeMap<String, Arc<Feed>>>,
    pub services: crate::services::Tallies,
    /// Something has been put in the outbox.
    pub posted: Notify,
    /// Held while a slot is summed up, and how long that has lately taken.
    rolling: Mutex<()>,
    roll_cost: Sender<Duration>,
    /// Held while minutes are digested, which takes too much memory to do twice at once.
    digesting: Mutex<()>,
    /// The packed bytes that may be unpacked at once.
    memory: Arc<Semaphore>,
    /// The fleet was large when it was last counted.
    was_large: AtomicBool,
    /// The sources as they were last read, and when.
    counted: Sender<(Time, Arc<Vec<Source>>)>,
    leading: Sender<bool>,
    pub gate: gate::Gate,
    /// That of the private database.
    pub data_dir: Option<PathBuf>,
    /// What to give an agent as `--server`.
    pub agent_url: String,
    /// Those that the listeners show, by their files.
    pub certificates: Vec<(PathBuf, Validity)>,
}

/// The server with one configuration and what had been discovered by then. A piece of work keeps the one that it began with.
pub struct Server {
    lasting: Arc<Lasting>,
    pub config: Arc<Config>,
    traits: BTreeMap<String, Traits>,
    pub history: History,
    /// The network as it is now.
    pub topology: Arc<Topology>,
    eras: reading::Eras,
}

impl std::ops::Deref for Server {
    type Target = Lasting;

    fn deref(&self) -> &Lasting {
        &self.lasting
    }
}

impl Server {
    /// The name that a link's findings are under, which is its bundle's.
    pub fn canonical_name(&self, link: &str) -> String {
        self.topology.find(link).map_or(link.into(), |link| self.topology.bundle_of(link).name)
    }
}

/// The latest [`Server`].
#[derive(Clone)]
pub struct Live(Receiver<Arc<Server>>);

impl Live {
    pub fn now(&self) -> Arc<Server> {
        Arc::clone(&self.0.borrow())
    }
}

/// Tells each part that the server is stopping.
#[derive(Clone)]
struct Stopping(Receiver<bool>);

impl Stopping {
    async fn begun(mut self) {
        self.0.wait_for(|&stopping| stopping).await.ok();
    }
}

pub fn default_data_dir() -> PathBuf {
    let home = std::env::home_dir().filter(|_| !nix::unistd::Uid::effective().is_root());
    home.map_or("/var/lib/reconcile".into(), |home| home.join(".local/state/reconcile"))
}

/// Threads for agents and switches, for as long as the process lasts. A fleet reports all at once, and a question would
/// otherwise wait behind thousands of their tasks at each of its steps. They also give way to it for the CPU.
fn inflow() -> Result<&'static Handle> {
    let (threads, mut builder) = (std::thread::available_parallelism()?.get().div_ceil(2), Builder::new_multi_thread());
    // On Linux a priority is of one thread.
    let lower = getpriority_process(None)? + 5;
    let give_way = move || _ = setpriority_process(None, lower);
    let runtime =
        builder.worker_threads(threads).thread_name("inflow").on_thread_start(give_way).enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle())
}

/// What is ready before the database is.
struct Start {
    path: PathBuf,
    config: Config,
    sockets: listen::Sockets,
    hangups: Signal,
}

async fn run(
    Start { path, config, sockets, hangups }: Start,
    (database, data_dir): (PgConnectOptions, Option<PathBuf>),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (store, address, agent_url) = (Store::open(database).await?, sockets.api.url()?, sockets.agents.address());
    let (latest, heartbeat_error, reload_error, disagreements, feeds, services, posted, rolling, roll_cost) =
        Default::default();
    let lasting = Lasting {
        store,
        started: now(),
        latest,
        heartbeat_error,
        reload_error,
        disagreements,
        feeds,
        services,
        posted,
        rolling,
        roll_cost,
        digesting: Mutex::default(),
        memory: Arc::new(Semaphore::new(MAX_BYTES)),
        was_large: AtomicBool::default(),
        counted: Sender::default(),
        leading: Sender::default(),
        gate: gate::Gate::default(),
        data_dir,
        agent_url,
        certificates: sockets.certificates,
    };
    let lock = lasting.stand().await;
    let (publish, live) = channel(Server::adopt(Arc::new(lasting), reload::reachable_at(config, &address)).await?);
    let ((announce_stop, stopping), live) = (channel(false), Live(live));
    let (stopping, (publish_map, map)) = (Stopping(stopping), channel(Arc::new(map::current(&live.now()).await?)));
    let (mut parts, inflow): (JoinSet<Result<()>>, _) = (JoinSet::new(), inflow()?);
    parts.spawn_on(collect::keep_collecting(live.clone(), stopping.clone()), inflow);
    parts.spawn_on(sockets.agents.serve(ingest::service(live.clone(), map), stopping.clone().begun()), inflow);
    if let Some(listener) = sockets.services {
        tracing::info!("services can report to {}", listener.url()?);
        parts.spawn(listener.serve(api::services_router(live.clone()), stopping.clone().begun()));
    }
    parts.spawn(sockets.api.serve(api::router(live.clone()), stopping.begun()));
    tracing::info!("listening on {address}, and for agents on {}", live.now().agent_url);

    let lead = || async {
        tokio::join!(
            crate::services::keep_scraping(&live),
            house::keep_house(&live),
            watch::keep_watch(&live),
            roll::keep_up(&live),
            nightly::keep_reporting(&live),
            deliver::keep_telling(&live),
        )
    };
    let outcome = tokio::select! {
        () = stop => Ok(()),
        () = reload::keep_current(&path, &address, hangups, &publish) => Ok(()),
        () = lead::keep_standing(&live, lock) => Ok(()),
        () = lead::while_leading(&live, lead) => Ok(()),
        () = gate::keep_current(&live) => Ok(()),
        () = map::keep_current(&live, publish_map) => Ok(()),
        Some(ended) = parts.join_next() => ended?,
    };
    announce_stop.send_replace(true);
    timeout(Duration::from_secs(5), parts.join_all()).await.ok();
    timeout(Duration::from_secs(2), live.now().store.close()).await.ok();
    outcome
}

pub async fn serve(path: &Path, data_dir: Option<PathBuf>) -> Result<()> {
    let (hangups, config) = (signal(SignalKind::hangup())?, Config::load(path)?);
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    crate::allow_many_files();
    let (stop, sockets) = (terminal::stop_signal()?, listen::Sockets::bind(&config).await?);
    let start = Start { path: path.into(), config, sockets, hangups };
    if let Some(database) = start.config.database_url.as_deref().map(str::parse).transpose()? {
        return run(start, (database, None), stop).await;
    }
    let data_dir = data_dir.unwrap_or_else(default_data_dir);
    let mut private = Private::start(&data_dir).await?;
    let outcome = tokio::select! {
        outcome = run(start, (private.options(), Some(data_dir)), stop) => outcome,
        never = private.supervise() => match never {},
    };
    private.stop().await;
    outcome
}
