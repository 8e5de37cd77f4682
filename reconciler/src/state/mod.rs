//! What every part of a running server shares.

pub mod eras;
pub mod exporter;
pub mod exporters;
pub mod gate;
pub mod notes;
pub mod peer;
pub mod services;
pub mod share;
pub mod stalls;
pub mod tls;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::findings::Pace;
use ledger::model::intervals::Intervals;
use ledger::model::time::{SLOT, Span, Time};
use ledger::samples::margins::Margins;
use ledger::topology::Topology;
use ledger::topology::discovery::Disagreement;
use ledger::topology::history::History;
use switch_clients::feed::Feed;
use switch_clients::tunnel::Tunnels;
use terminal::now;
use tokio::runtime::Handle;
use tokio::sync::watch::{Receiver, Sender};
use tokio::sync::{Mutex, Notify, Semaphore};

use crate::config::Config;
use crate::store::{Member, Source, Store, Traits, Vault};

/// With more sources than this, their list is slow to read.
const MANY_SOURCES: usize = 400;

/// This server's latest check for findings.
#[derive(Default)]
pub struct Latest {
    pub at: Option<Time>,
    pub error: Option<String>,
}

/// The sources as they were last read.
#[derive(Clone, Default)]
pub struct Roster {
    at: Time,
    sources: Arc<Vec<Source>>,
    /// How many of them were reporting or expected to.
    present: usize,
}

/// The sources that reported around `span`, or were expected to.
pub fn present(sources: &[Source], span: Span) -> impl Iterator<Item = &Source> {
    sources.iter().filter(move |source| {
        source.enrolment.as_ref().is_some_and(|known| {
            let expected = Duration::from_mins(if known.stopped { 10 } else { 24 * 60 });
            known.reported.start < span.end + Duration::from_mins(10) && span.start < known.reported.end + expected
        })
    })
}

/// Threads that give way to questions. Each kind of work has its own, so that `top -H` shows what it costs.
pub struct Background {
    pub summarise: &'static Handle,
    pub merge: &'static Handle,
    pub fold: &'static Handle,
    pub seal: &'static Handle,
}

/// What lasts as long as the process.
pub struct Lasting {
    pub store: Store,
    pub vault: Vault,
    /// Its machine's name and its port.
    pub name: String,
    pub started: Time,
    pub latest: Sender<Latest>,
    /// Every link's answer in a check for findings, with the time that it was of.
    pub listed: Mutex<(Span, Arc<Vec<Explanation>>)>,
    pub uploads: notes::Uploads,
    pub stalls: stalls::Stalls,
    pub heartbeat_error: Sender<Option<String>>,
    /// Why the latest of PagerDuty's webhooks was refused.
    pub webhook_error: Sender<Option<String>>,
    /// Why the configuration's file is not wholly in force.
    pub reload_error: Sender<Option<String>>,
    pub disagreements: Sender<Vec<Disagreement>>,
    /// By the switch's name.
    pub feeds: Sender<BTreeMap<String, Arc<Feed>>>,
    pub tunnels: Arc<Tunnels>,
    pub exporters: Arc<exporters::Exporters>,
    /// Where flows are listened for.
    pub flow_address: Option<SocketAddr>,
    pub services: services::Tallies,
    /// Something has been put in the outbox.
    pub posted: Notify,
    /// Held while minutes are summarised, which takes too much memory to do twice at once.
    pub summarising: Mutex<()>,
    pub background: Background,
    /// The packed bytes that may be unpacked at once.
    pub memory: Arc<Semaphore>,
    pub roster: Sender<Roster>,
    pub share: Sender<Arc<share::Share>>,
    /// The servers that share the database, this one too.
    pub members: Sender<Vec<Member>>,
    /// Whether the database refused this server's latest renewal of its leases for that reason.
    pub is_database_read_only: Sender<bool>,
    pub gate: gate::Gate,
    /// That of the private database.
    pub data_dir: Option<PathBuf>,
    /// What to give an agent as `--server`.
    pub agent_url: String,
    /// Of each listener that has TLS.
    pub tls: Vec<Arc<tls::Tls>>,
}

/// The server with one configuration and what had been discovered by then. A piece of work keeps the one that it began with.
pub struct Server {
    pub lasting: Arc<Lasting>,
    pub config: Arc<Config>,
    /// The configuration has logins, or had them and does not say `no_login`.
    pub needs_login: bool,
    pub traits: BTreeMap<String, Traits>,
    pub history: History,
    /// The network as it is now.
    pub topology: Arc<Topology>,
    pub eras: eras::Eras,
    /// Those of the network as it is now.
    pub margins: Margins,
}

impl std::ops::Deref for Server {
    type Target = Lasting;

    fn deref(&self) -> &Lasting {
        &self.lasting
    }
}

impl Server {
    pub fn topology_at(&self, at: Time) -> Arc<Topology> {
        self.eras.topology(&self.history, at)
    }

    /// When no server was listening within `span`. Simulated data is stored without one.
    pub async fn downtime(&self, span: Span) -> Result<Intervals> {
        if self.config.simulated { Ok(Intervals::default()) } else { self.store.downtime(span).await }
    }

    pub fn pace(&self) -> Pace {
        Pace::of(&self.topology, self.config.timing)
    }

    /// The start of the first five minutes that have all their samples.
    pub fn oldest_sample(&self, now: Time) -> Time {
        (now - self.config.retention).ceil(SLOT)
    }

    /// The time of which any sample may be stored.
    pub fn kept(&self, now: Time) -> Span {
        Span::new(now - self.config.retention - SLOT * 6, now)
    }

    /// As they are now.
    pub async fn sources(&self) -> Result<Arc<Vec<Source>>> {
        let sources = Arc::new(self.store.sources().await?);
        let at = now();
        let present = present(&sources, Span::new(at, at)).count();
        self.roster.send_replace(Roster { at, sources: Arc::clone(&sources), present });
        Ok(sources)
    }

    pub fn has_many_sources(&self) -> bool {
        self.roster.borrow().sources.len() > MANY_SOURCES
    }

    /// If they are many, they may be as they were read up to `age` ago.
    pub async fn sources_within(&self, age: Duration) -> Result<Arc<Vec<Source>>> {
        let Roster { at, sources, .. } = self.roster.borrow().clone();
        if self.has_many_sources() && now().distance(at) < age { Ok(sources) } else { self.sources().await }
    }

    /// For work that needs only who they are, which the latest minute's summary has read.
    pub async fn recent_sources(&self) -> Result<Arc<Vec<Source>>> {
        self.sources_within(Duration::from_secs(90)).await
    }

    /// How many hosts and switches are reporting, or expected to.
    pub async fn fleet_size(&self) -> Result<usize> {
        self.recent_sources().await?;
        Ok(self.roster.borrow().present)
    }

    /// Those that the findings about a link can be under.
    pub fn names_of(&self, link: &str) -> Vec<String> {
        [vec![self.topology.fails_as(link)], self.topology.names_in_book(link)].concat()
    }
}

/// The latest [`Server`].
#[derive(Clone)]
pub struct Live(pub Receiver<Arc<Server>>);

impl Live {
    pub fn now(&self) -> Arc<Server> {
        Arc::clone(&self.0.borrow())
    }
}

/// Tells each part that the server is stopping.
#[derive(Clone)]
pub struct Stopping(pub Receiver<bool>);

impl Stopping {
    pub async fn begun(mut self) {
        self.0.wait_for(|&stopping| stopping).await.ok();
    }
}
