//! `reconcile serve`: starts every part of the server, and stops them in order.

mod collect;
mod deliver;
pub mod derive;
mod ingest;
mod listen;
mod map;
mod nightly;
pub mod reading;
mod roll;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ledger::time::Time;
use ledger::topology::history::History;
use sqlx::postgres::PgConnectOptions;
use terminal::now;
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::api;
use crate::config::Config;
use crate::store::private::Private;
use crate::store::{HOUR, Store};

/// What every part of the server shares.
pub struct Server {
    pub config: Config,
    pub store: Store,
    pub history: History,
    started: Time,
    pub latest: Sender<watch::Latest>,
    pub heartbeat_error: Sender<Option<String>>,
    /// Something has been put in the outbox.
    pub posted: Notify,
    /// Held while a slot is summed up, and how long that has lately taken.
    rolling: Mutex<()>,
    roll_cost: Sender<Duration>,
    eras: reading::Eras,
    /// What to give an agent as `--server`.
    pub agent_url: String,
}

impl Server {
    /// The name that a link's findings are under, which is its bundle's.
    pub fn canonical_name(&self, link: &str) -> String {
        let topology = &self.config.topology;
        topology.find(link).map_or(link.into(), |link| topology.bundle_of(link).name)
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
async fn keep_house(server: &Server) {
    loop {
        // An hour's margin, so that a report that was just young enough to accept still finds its partition.
        let oldest = now() - server.config.retention - HOUR;
        let expired = server.store.expire(oldest).await.and(server.store.expire_owners(oldest).await);
        let expired = expired.and(server.store.expire_records(now()).await);
        if let Err(error) = expired.and(server.store.prepare_for(now() + HOUR).await) {
            tracing::warn!("cannot tidy the database: {error:#}");
        }
        sleep(Duration::from_secs(600)).await;
    }
}

async fn run(
    mut config: Config,
    sockets: listen::Sockets,
    database: PgConnectOptions,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let store = Store::open(database).await?;
    let history = store.adopt(&config.entries, now(), config.retention).await?;
    if config.telling.public_url.is_empty() {
        config.telling.public_url = format!("http://{}", sockets.api.local_addr()?);
    }
    let (latest, heartbeat_error, posted, rolling, roll_cost) = Default::default();
    let (eras, agent_url, started) = (reading::Eras::of(&history), sockets.agents.address(), now());
    let server = Arc::new(Server {
        store,
        config,
        history,
        started,
        latest,
        heartbeat_error,
        posted,
        rolling,
        roll_cost,
        eras,
        agent_url,
    });
    let (announce_stop, stopping) = channel(false);
    let stopping = Stopping(stopping);
    let (publish_map, map) = channel(Arc::new(map::current(&server).await?));
    let mut parts: JoinSet<Result<()>> = JoinSet::new();
    for switch in server.config.switches.iter().filter(|_| !server.config.simulated) {
        parts.spawn(collect::collect(Arc::clone(&server), switch.clone(), stopping.clone()));
    }
    let (address, agents_at) = (sockets.api.local_addr()?, sockets.agents.address());
    parts.spawn(sockets.agents.serve(ingest::service(Arc::clone(&server), map), stopping.clone().begun()));
    let http = axum::serve(sockets.api, api::router(Arc::clone(&server))).with_graceful_shutdown(stopping.begun());
    parts.spawn(async { http.await.context("the API failed") });
    tracing::info!("listening on http://{address}, and for agents on {agents_at}");

    let outcome = tokio::select! {
        () = stop => Ok(()),
        () = keep_house(&server) => Ok(()),
        () = watch::keep_watch(&server) => Ok(()),
        () = roll::keep_up(&server) => Ok(()),
        () = nightly::keep_reporting(&server) => Ok(()),
        () = deliver::keep_telling(&server) => Ok(()),
        () = map::keep_current(&server, publish_map) => Ok(()),
        Some(ended) = parts.join_next() => ended?,
    };
    announce_stop.send_replace(true);
    timeout(Duration::from_secs(5), parts.join_all()).await.ok();
    timeout(Duration::from_secs(2), server.store.close()).await.ok();
    outcome
}

pub async fn serve(config: &Path, data_dir: Option<PathBuf>) -> Result<()> {
    let config = Config::load(config)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let (stop, sockets) = (terminal::stop_signal()?, listen::Sockets::bind(&config).await?);
    if let Some(url) = &config.database_url {
        let database = url.parse()?;
        return run(config, sockets, database, stop).await;
    }
    let mut private = Private::start(&data_dir.unwrap_or_else(default_data_dir)).await?;
    let outcome = tokio::select! {
        outcome = run(config, sockets, private.options(), stop) => outcome,
        never = private.supervise() => match never {},
    };
    private.stop().await;
    outcome
}
