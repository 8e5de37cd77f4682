//! Runs the watchers of the host's health, each on a thread of its own, once a second.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use caps::Capability;
use host_ebpf::Names;
use ledger::collect::drops::Asked;
use ledger::model::host_health::Vitals;
use ledger::model::host_health::journal::Journal;
use ledger::model::time::Time;
use nic_stats::watch::devices::Live;
use nic_stats::watch::stacks::Stacks;
use nic_stats::watch::{self, DropReader, PeakReader, Setup, Tick, Watched, Watcher, lock};
use terminal::now;
use tokio::sync::{Notify, oneshot};

use crate::Counting;
use crate::sampler::Sampler;
use crate::startup;
use crate::unseen::Unseen;

const SECOND: Duration = Duration::from_secs(1);
/// How long before each whole second the watchers look, so that a window that ends on it has what they saw. The last
/// needs what the others found.
const AHEAD: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(100), Duration::from_millis(50)];
/// How long an urgent report waits for each watcher. One that is blocked is heard in the next.
const PATIENCE: Duration = Duration::from_millis(700);
/// How long the last look waits for each, since no report comes after it.
const LAST_PATIENCE: Duration = Duration::from_secs(20);
/// A watcher that has looked within this is not behind.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1250);

#[derive(Default)]
struct Shared {
    journal: Mutex<Journal>,
    interfaces: Mutex<Arc<[Watched]>>,
    reset: Notify,
    /// When each watcher began the last look that it has finished.
    looked: Mutex<[Time; 3]>,
}

/// The threads end when it is dropped.
pub struct Watch {
    shared: Arc<Shared>,
    /// Each asks one watcher to look now, and to say when it has.
    requests: Vec<mpsc::Sender<oneshot::Sender<()>>>,
    pub unseen: Vec<Unseen>,
}

fn keep_looking(
    mut watcher: Box<dyn Watcher>,
    place: usize,
    shared: &Shared,
    requests: &mpsc::Receiver<oneshot::Sender<()>>,
) {
    let ahead = AHEAD[place];
    let mut request = requests.recv().map_err(RecvTimeoutError::from);
    while !matches!(request, Err(RecvTimeoutError::Disconnected)) {
        let interfaces = Arc::clone(&lock(&shared.interfaces));
        let tick = Tick { at: now(), interfaces: &interfaces, urgent: request.is_ok() };
        if watcher.tick(tick, &shared.journal) && !tick.urgent {
            shared.reset.notify_one();
        }
        lock(&shared.looked)[place] = tick.at;
        request.map(|done| done.send(())).ok();
        // A look that would come right after this one is left out.
        let due = (now() + ahead + SECOND / 4).floor(SECOND) + SECOND - ahead;
        request = requests.recv_timeout(due.since(now()));
    }
}

impl Watch {
    /// Returns once the first readings are taken.
    pub async fn start(options: &Counting, stacks: startup::Stacks, sampler: &mut Sampler) -> Result<Self> {
        let mut unseen = Vec::new();
        let profiler = stacks.map_err(|why| unseen.extend(why.map(Unseen::stacks))).ok();
        if let Err(error) = watch::check_log(options.kernel_root()) {
            unseen.push(Unseen::log(&error, startup::has(Capability::CAP_SYSLOG)));
        }
        let names = Names::of(options.host());
        let watchers = watch::watchers(Setup {
            root: options.kernel_root(),
            cgroup: options.cgroup.clone(),
            devices: Box::new(Live::open()?),
            stacks: profiler.map(|profiler| Box::new(profiler) as Box<dyn Stacks>),
            peaks: sampler
                .take_peaks()
                .map(|mut peaks| Box::new(move |index, span| peaks.read(index, span)) as PeakReader),
            drops: sampler
                .trace_drops()
                .map(|mut drops| Box::new(move |asked: &Asked| drops.read(asked).ok()) as DropReader),
            namer: Arc::new(move |pid| names.of_process(pid)),
        });
        let mut watch = Self { shared: Arc::default(), requests: Vec::new(), unseen };
        watch.follow(sampler.watched());
        for (place, watcher) in watchers.into_iter().enumerate() {
            let (shared, (ask, asked)) = (Arc::clone(&watch.shared), mpsc::channel());
            std::thread::Builder::new()
                .name("watch".into())
                .spawn(move || keep_looking(watcher, place, &shared, &asked))?;
            watch.requests.push(ask);
        }
        watch.look(PATIENCE * 10).await;
        Ok(watch)
    }

    pub fn follow(&self, interfaces: Vec<Watched>) {
        *lock(&self.shared.interfaces) = interfaces.into();
    }

    /// Ends when a device has been reset. Safe to cancel.
    pub async fn reset(&self) {
        self.shared.reset.notified().await;
    }

    async fn look(&self, patience: Duration) {
        for watcher in &self.requests {
            let (done, looked) = oneshot::channel();
            if watcher.send(done).is_ok() {
                tokio::time::timeout(patience, looked).await.ok();
            }
        }
    }

    /// Brings the journal up to this instant.
    pub async fn look_now(&self, is_the_last: bool) {
        self.look(if is_the_last { LAST_PATIENCE } else { PATIENCE }).await;
    }

    /// What was seen since the last call.
    pub fn take(&self) -> Vitals {
        let slowest = lock(&self.shared.looked).into_iter().min().unwrap_or_default();
        lock(&self.shared.journal).take(slowest + BETWEEN_LOOKS)
    }
}
