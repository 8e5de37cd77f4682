//! Commits what many agents or switches sent together, since a commit for each would cost more than all else.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use ledger::model::text::printable;
use terminal::now;
use tokio::sync::{mpsc, oneshot};

use crate::failure::describe;
use crate::state::{Live, Server};
use crate::store::{HostUpload, SwitchWindow, WorkerDown};

/// What a parcel counts for, however small.
pub const LEAST: usize = 1024;
const BATCH: usize = 4 << 20;
/// While parcels come in crowds, a batch waits this long for more.
const LINGER: Duration = Duration::from_millis(25);

/// What one source sent at one time.
pub trait Parcel: Sized + Send + Sync + 'static {
    const WHOSE: &str;
    /// As in the table of sources.
    const KIND: &str;
    fn source(&self) -> &str;
    fn bytes(&self) -> usize;
    fn add(server: &Server, all: &[Self]) -> impl Future<Output = Result<()>> + Send;
}

impl Parcel for HostUpload {
    const WHOSE: &str = "agents' reports";
    const KIND: &str = "host";

    fn source(&self) -> &str {
        &self.host
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }

    async fn add(server: &Server, all: &[Self]) -> Result<()> {
        server.store.add_hosts(all).await
    }
}

impl Parcel for SwitchWindow {
    const WHOSE: &str = "switches' samples";
    const KIND: &str = "switch";

    fn source(&self) -> &str {
        &self.switch
    }

    fn bytes(&self) -> usize {
        self.report.as_ref().map_or(0, |(body, _)| body.len())
    }

    async fn add(server: &Server, all: &[Self]) -> Result<()> {
        server.store.add_switches(all, server.config.retention).await
    }
}

struct Waiting<P, H> {
    parcel: P,
    stored: oneshot::Sender<bool>,
    held: H,
}

/// An `H` is held for each parcel until that is stored or given up, even if its sender has gone.
pub struct Queue<P, H = ()>(mpsc::UnboundedSender<Waiting<P, H>>);

/// The database took offence at what is in one of the parcels, and would take the others.
fn is_bad_data(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<sqlx::Error>().and_then(|error| error.as_database_error()?.code());
    code.is_some_and(|code| code.starts_with("22") || code.starts_with("23"))
}

/// Whether each was stored.
async fn store<P: Parcel>(server: &Server, worker: &str, parcels: &[P]) -> Vec<bool> {
    if server.store.layout().check(worker).is_err() {
        return vec![false; parcels.len()];
    }
    server.stalls.begin(worker, P::KIND, now());
    let outcome = server.store.unless_a_worker_goes(P::add(server, parcels)).await;
    let why =
        outcome.as_ref().err().filter(|error| !error.is::<WorkerDown>()).map(|error| printable(&describe(&**error)));
    server.stalls.end(worker, P::KIND, why, now());
    let Err(error) = outcome else { return vec![true; parcels.len()] };
    tracing::warn!("cannot store {}: {}", P::WHOSE, describe(&*error));
    let mut stored = Vec::new();
    for parcel in parcels.chunks(1) {
        stored.push(parcels.len() > 1 && is_bad_data(&error) && P::add(server, parcel).await.is_ok());
    }
    stored
}

async fn keep_storing<P: Parcel, H>(live: Live, worker: String, mut queue: mpsc::UnboundedReceiver<Waiting<P, H>>) {
    let (mut left, mut was_a_crowd) = (Vec::new(), false);
    while !left.is_empty() || queue.recv_many(&mut left, 1).await > 0 {
        if was_a_crowd && left.len() == 1 && left[0].parcel.bytes() < BATCH / 64 && queue.len() < 256 {
            tokio::time::sleep(LINGER).await;
        }
        let (mut sources, mut bytes, mut batch) = (HashSet::new(), 0, Vec::new());
        let mut coming = std::mem::take(&mut left).into_iter();
        while let Some(next) = (bytes < BATCH).then(|| coming.next().or_else(|| queue.try_recv().ok())).flatten() {
            if sources.insert(next.parcel.source().to_owned()) {
                bytes += next.parcel.bytes().max(LEAST);
                batch.push(next);
            } else {
                left.push(next);
            }
        }
        left.extend(coming);
        // Sources with like names are mostly read together, and so share pages.
        batch.sort_unstable_by(|a, b| a.parcel.source().cmp(b.parcel.source()));
        was_a_crowd = batch.len() > 2;
        let (parcels, answers): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|one| (one.parcel, (one.stored, one.held))).unzip();
        for (is_stored, (answer, _held)) in store(&live.now(), &worker, &parcels).await.into_iter().zip(answers) {
            answer.send(is_stored).ok();
        }
    }
}

/// Each of the database's workers has a queue of its own, so that one that hangs holds up only its own sources. What is
/// dropped here counts as not stored.
async fn keep_sorting<P: Parcel, H: Send + 'static>(live: Live, mut queue: mpsc::UnboundedReceiver<Waiting<P, H>>) {
    let mut queues = HashMap::new();
    let mut arrived = Vec::new();
    while queue.recv_many(&mut arrived, 1000).await > 0 {
        let server = live.now();
        let names: Vec<&str> = arrived.iter().map(|one| one.parcel.source()).collect();
        let workers = server.store.workers_of(&names, P::KIND).await;
        let workers = workers
            .inspect_err(|error| tracing::warn!("cannot store {}: {}", P::WHOSE, describe(&**error)))
            .unwrap_or_default();
        let layout = server.store.layout();
        for (one, worker) in arrived.drain(..).zip(workers).filter(|(_, worker)| layout.check(worker).is_ok()) {
            let own = queues.entry(worker).or_insert_with_key(|worker| {
                let (waiting, own) = mpsc::unbounded_channel();
                tokio::spawn(keep_storing(live.clone(), worker.clone(), own));
                waiting
            });
            own.send(one).ok();
        }
    }
}

impl<P: Parcel, H: Send + 'static> Queue<P, H> {
    /// It stores until it is dropped.
    pub fn start(live: Live) -> Self {
        let (waiting, queue) = mpsc::unbounded_channel();
        tokio::spawn(keep_sorting(live, queue));
        Self(waiting)
    }

    /// Whether it was committed.
    pub async fn store(&self, parcel: P, held: H) -> bool {
        let (stored, answer) = oneshot::channel();
        self.0.send(Waiting { parcel, stored, held }).is_ok() && answer.await == Ok(true)
    }
}
