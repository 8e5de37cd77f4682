//! What every part of a running server shares.

pub mod gate;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ledger::access::certificate::Validity;
use ledger::model::time::Time;
use ledger::topology::Topology;
use ledger::topology::discovery::Disagreement;
use ledger::topology::history::History;
use switch_clients::feed::Feed;
use tokio::sync::watch::{Receiver, Sender};
use tokio::sync::{Mutex, Notify, Semaphore};

use crate::config::Config;
use crate::store::{Source, Store, Traits};

/// What lasts as long as the process.
pub struct Lasting {
    pub store: Store,
    pub started: Time,
    pub latest: Sender<crate::jobs::alerts::Latest>,
    pub heartbeat_error: Sender<Option<String>>,
    /// Why the configuration's file is not wholly in force.
    pub reload_error: Sender<Option<String>>,
    pub disagreements: Sender<Vec<Disagreement>>,
    /// By the switch's name.
    pub feeds: Sender<BTreeMap<String, Arc<Feed>>>,
    pub services: crate::ingest::services::Tallies,
    /// Something has been put in the outbox.
    pub posted: Notify,
    /// Held while a slot is summed up, and how long that has lately taken.
    pub rolling: Mutex<()>,
    pub roll_cost: Sender<Duration>,
    /// Held while minutes are digested, which takes too much memory to do twice at once.
    pub digesting: Mutex<()>,
    /// The packed bytes that may be unpacked at once.
    pub memory: Arc<Semaphore>,
    /// The fleet was large when it was last counted.
    pub was_large: AtomicBool,
    /// The sources as they were last read, and when.
    pub counted: Sender<(Time, Arc<Vec<Source>>)>,
    pub leading: Sender<bool>,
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
    pub lasting: Arc<Lasting>,
    pub config: Arc<Config>,
    pub traits: BTreeMap<String, Traits>,
    pub history: History,
    /// The network as it is now.
    pub topology: Arc<Topology>,
    pub eras: crate::query::samples::Eras,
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
