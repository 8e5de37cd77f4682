//! `reconcile serve`: starts every part of the server, and stops them in order.

mod collect;
mod deliver;
pub mod derive;
mod discover;
mod ingest;
mod listen;
mod map;
mod nightly;
pub mod reading;
mod reload;
mod roll;
mod tls;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ledger::time::Time;
use ledger::topology::Topology;
use ledger::topology::discovery::Disagreement;
use ledger::topology::history::History;
use sqlx::postgres::PgConnectOptions;
use switch_clients::feed::Feed;
use terminal::now;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::api;
use crate::config::Config;
use crate::store::private::Private;
use crate::store::{HOUR, Store, Traits};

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
    /// What to give an agent as `--server`.
    pub agent_url: String,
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

fn default_data_dir() -> PathBuf {
    let home = std::env::home_dir().filter(|_| !nix::unistd::Uid::effective().is_root());
    home.map_or("/var/lib/reconcile".into(), |home| home.join(".local/state/reconcile"))
}

/// Keeps partitions ready for the next hour, and drops those past the retention.
async fn keep_house(live: &Live) {
    loop {
        let server = live.now();
        // An hour's margin, so that a report that was just young enough to accept still finds its partition.
        let oldest = now() - server.config.retention - HOUR;
        let expired = server.store.expire(oldest).await.and(server.store.expire_owners(oldest).await);
        let expired =
            expired.and(server.store.expire_records(now()).await).and(server.store.expire_services(oldest).await);
        if let Err(error) = expired.and(server.store.prepare_for(now() + HOUR).await) {
            tracing::warn!("cannot tidy the database: {error:#}");
        }
        sleep(Duration::from_secs(600)).await;
    }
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
    database: PgConnectOptions,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (store, address, agent_url) =
        (Store::open(database).await?, sockets.api.local_addr()?, sockets.agents.address());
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
        agent_url,
    };
    let (publish, live) = channel(Server::adopt(Arc::new(lasting), reload::reachable_at(config, address)).await?);
    let ((announce_stop, stopping), live) = (channel(false), Live(live));
    let (stopping, (publish_map, map)) = (Stopping(stopping), channel(Arc::new(map::current(&live.now()).await?)));
    let mut parts: JoinSet<Result<()>> = JoinSet::new();
    parts.spawn(collect::keep_collecting(live.clone(), stopping.clone()));
    parts.spawn(sockets.agents.serve(ingest::service(live.clone(), map), stopping.clone().begun()));
    if let Some(listener) = sockets.services {
        tracing::info!("services can report to {}", listener.url()?);
        parts.spawn(listener.serve(api::services_router(live.clone()), stopping.clone().begun()));
    }
    let http = axum::serve(sockets.api, api::router(live.clone())).with_graceful_shutdown(stopping.begun());
    parts.spawn(async { http.await.context("the API failed") });
    tracing::info!("listening on http://{address}, and for agents on {}", live.now().agent_url);

    let outcome = tokio::select! {
        () = stop => Ok(()),
        () = reload::keep_current(&path, address, hangups, &publish) => Ok(()),
        () = crate::services::keep_scraping(&live) => Ok(()),
        () = keep_house(&live) => Ok(()),
        () = watch::keep_watch(&live) => Ok(()),
        () = roll::keep_up(&live) => Ok(()),
        () = nightly::keep_reporting(&live) => Ok(()),
        () = deliver::keep_telling(&live) => Ok(()),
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
        return run(start, database, stop).await;
    }
    let mut private = Private::start(&data_dir.unwrap_or_else(default_data_dir)).await?;
    let outcome = tokio::select! {
        outcome = run(start, private.options(), stop) => outcome,
        never = private.supervise() => match never {},
    };
    private.stop().await;
    outcome
}
