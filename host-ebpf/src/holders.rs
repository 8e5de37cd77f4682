//! Finds the process that holds each tap and tun, in /proc. That can be slow or block, so it has a thread of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ledger::collect::naming::guest;
use ledger::model::owner::Owner;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::accountant::Registry;
use crate::directory::lock;
use crate::inherited;

/// A device whose holder is wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub index: u32,
    pub name: String,
    /// It is a tap, whose holder runs a guest.
    pub is_a_guests: bool,
}

struct Holder {
    owner: Owner,
    /// `None` once it is known to have ended.
    pid: Option<u32>,
}

/// The thread ends when this is dropped.
pub struct Holders {
    /// By the device's index.
    found: Arc<Mutex<BTreeMap<u32, Holder>>>,
    searches: Sender<(Vec<Held>, Sender<()>)>,
}

/// The devices among `wanted` that a process has open.
fn held_by<'a>(process: &Path, wanted: &'a [Held]) -> Vec<&'a Held> {
    let device = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?;
        if let Some(index) = target.to_str()?.strip_prefix("/dev/tap") {
            return wanted.iter().find(|held| index.parse() == Ok(held.index));
        }
        let details = target.ends_with("dev/net/tun").then(|| process.join("fdinfo").join(descriptor.file_name()))?;
        let details = fs::read_to_string(details).ok()?;
        let name = details.lines().find_map(|line| line.strip_prefix("iff:\t"))?;
        wanted.iter().find(|held| held.name == name)
    };
    fs::read_dir(process.join("fd")).into_iter().flatten().flatten().filter_map(device).collect()
}

/// A process that has a device open.
struct Candidate {
    started: u64,
    pid: u32,
    namespace: Option<PathBuf>,
}

/// Of several, the youngest was handed it. A device in another network namespace can have the same name, so a process
/// from elsewhere counts only if there is no other.
fn choose(mut all: Vec<Candidate>, own: Option<&PathBuf>) -> Option<u32> {
    if all.iter().any(|one| one.namespace.as_ref() == own) {
        all.retain(|one| one.namespace.as_ref() == own);
    }
    let youngest = all.iter().max_by_key(|one| (one.started, one.pid))?;
    all.iter().all(|one| one.namespace == youngest.namespace).then_some(youngest.pid)
}

fn search(wanted: &[Held], registry: &Registry) -> BTreeMap<u32, Holder> {
    let mut candidates: BTreeMap<u32, Vec<Candidate>> = BTreeMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let (Some(pid), process) = (entry.file_name().to_str().and_then(|name| name.parse().ok()), entry.path()) else {
            continue;
        };
        for held in held_by(&process, wanted) {
            let Some((started, _)) = inherited::describe(&process) else { continue };
            let namespace = fs::read_link(process.join("ns/net")).ok();
            candidates.entry(held.index).or_default().push(Candidate { started, pid, namespace });
        }
    }
    let own = fs::read_link("/proc/thread-self/ns/net").ok();
    let holder = |held: &Held| {
        let pid = choose(candidates.remove(&held.index)?, own.as_ref())?;
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let name = held.is_a_guests.then(|| guest::name(&read("cmdline"), &String::from_utf8_lossy(&read("cgroup"))));
        let owner = Owner { guest: name.flatten().map(Box::from), ..registry.names.of_process(pid)? };
        Some((held.index, Holder { owner, pid: Some(pid) }))
    };
    wanted.iter().filter_map(holder).collect()
}

impl Holders {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        let (searches, asked) = channel::<(Vec<Held>, Sender<()>)>();
        let found = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let shared = Arc::clone(&found);
        std::thread::spawn(move || {
            for (wanted, done) in asked {
                let holders = search(&wanted, &registry);
                lock(&shared).extend(holders);
                done.send(()).ok();
            }
        });
        Self { found, searches }
    }

    /// Looks for these devices' holders, and waits for that as long as `patience`. One that has ended is remembered.
    pub fn search(&self, wanted: Vec<Held>, patience: Duration) {
        let (done, finished) = channel();
        if !wanted.is_empty() && self.searches.send((wanted, done)).is_ok() {
            finished.recv_timeout(patience).ok();
        }
    }

    /// By the device's index.
    pub fn found(&self) -> BTreeMap<u32, Owner> {
        lock(&self.found).iter().map(|(&index, holder)| (index, holder.owner.clone())).collect()
    }

    /// The devices whose holders have ended since the last call.
    pub fn take_ended(&self) -> Vec<u32> {
        let has_ended = |pid: &mut u32| kill(Pid::from_raw(pid.cast_signed()), None) == Err(nix::Error::ESRCH);
        lock(&self.found)
            .iter_mut()
            .filter_map(|(&index, holder)| holder.pid.take_if(has_ended).map(|_| index))
            .collect()
    }

    pub fn forget(&self, index: u32) {
        lock(&self.found).remove(&index);
    }
}
