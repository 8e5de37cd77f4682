//! Remembers what each process number stands for, within fixed limits, and completes the names.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use ledger::collect::naming::program::{self, Seen};
use ledger::collect::naming::workload::{Job, Workload};
use ledger::model::owner::{Kind, Owner};
use ledger::model::text::bounded;
use nix::unistd::Pid;

use crate::HostRoot;
use crate::directory::{Directory, lock};
use crate::layout::{self, Who};
use crate::lookups::{Lookups, Question};

const MAX_PROCESSES: usize = 65_536;
/// Users choose their programs' names. Past these numbers of different ones, a process is known only by its user.
const MAX_SKETCHES: usize = 8192;
const MAX_SKETCHES_PER_USER: usize = 1024;
/// A process that has ended is remembered this long after its last byte.
const MEMORY: Duration = Duration::from_secs(600);
const TIDY_EVERY: Duration = Duration::from_secs(60);
/// How long a window or a burst waits for a name that is being looked up.
const PATIENCE: Duration = Duration::from_millis(200);

/// An owner before the slow lookups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sketch {
    uid: u32,
    program: Option<String>,
    via: Option<String>,
    workload: Workload,
}

impl Sketch {
    pub fn new(uid: u32, seen: Seen, workload: Workload) -> Self {
        let (program, via) = program::name(seen);
        Self { uid, program: Some(program), via, workload }
    }
}

/// The workload in the text of /proc/PID/cgroup, from whichever hierarchies have one.
pub fn workload_in(cgroups: &str) -> Workload {
    let paths = cgroups.lines().rev().filter_map(|line| line.splitn(3, ':').nth(2));
    paths.map(Workload::of).reduce(Workload::or).unwrap_or_default()
}

struct Known {
    sketch: Arc<Sketch>,
    pid: u32,
    used: Instant,
}

struct Processes {
    by_number: HashMap<u64, Known>,
    sketches: HashSet<Arc<Sketch>>,
    per_user: HashMap<u32, usize>,
    tidied: Instant,
}

impl Processes {
    fn insert(&mut self, number: u64, pid: u32, mut sketch: Sketch) {
        if self.by_number.len() >= MAX_PROCESSES {
            self.tidy(MAX_PROCESSES / 2);
        }
        let of_user = self.per_user.entry(sketch.uid).or_default();
        if !self.sketches.contains(&sketch)
            && (*of_user >= MAX_SKETCHES_PER_USER || self.sketches.len() >= MAX_SKETCHES)
        {
            sketch = Sketch { uid: sketch.uid, ..Sketch::default() };
        }
        let sketch = self.sketches.get(&sketch).cloned().unwrap_or_else(|| Arc::new(sketch));
        *of_user += usize::from(self.sketches.insert(Arc::clone(&sketch)));
        self.by_number.insert(number, Known { sketch, pid, used: Instant::now() });
    }

    /// Forgets processes that ended long ago, and then the least likely to be needed until `keep` are left.
    fn tidy(&mut self, keep: usize) {
        let alive = |known: &Known| {
            nix::sys::signal::kill(Pid::from_raw(known.pid.cast_signed()), None) != Err(nix::Error::ESRCH)
        };
        self.by_number.retain(|_, known| known.used.elapsed() < MEMORY || alive(known));
        if self.by_number.len() > keep {
            let mut ranked: Vec<_> = self.by_number.iter().map(|(&n, known)| (alive(known), known.used, n)).collect();
            ranked.sort_unstable();
            for (.., number) in &ranked[..ranked.len() - keep] {
                self.by_number.remove(number);
            }
        }
        self.sketches.retain(|sketch| Arc::strong_count(sketch) > 1);
        self.per_user.clear();
        for sketch in &self.sketches {
            *self.per_user.entry(sketch.uid).or_default() += 1;
        }
        self.tidied = Instant::now();
    }
}

/// Names processes as owners.
pub struct Names {
    root: PathBuf,
    processes: Mutex<Processes>,
    users: Directory<u32>,
    workloads: Directory<Question>,
    /// Controllers are on cgroup v1, whose paths the kernel's announcement does not carry.
    hybrid: bool,
}

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

impl Names {
    pub fn of(host: HostRoot) -> Self {
        Self::new("/".into(), host.clone(), host)
    }

    /// For the host whose `/proc` and `/var` are under `root`.
    pub fn under(root: PathBuf) -> Self {
        Self::new(root.clone(), HostRoot::at(root), HostRoot::default())
    }

    fn new(root: PathBuf, files: HostRoot, accounts: HostRoot) -> Self {
        let hybrid = crate::cgroup::open(crate::cgroup::USUAL_MOUNT.as_ref()).is_err();
        let lookups = Lookups { root: root.clone(), files, cgroups: crate::cgroup::root().unwrap_or_default() };
        let (by_number, sketches, per_user) = Default::default();
        Self {
            processes: Mutex::new(Processes { by_number, sketches, per_user, tidied: Instant::now() }),
            users: Directory::new(move |&uid| accounts.user(uid).as_deref().map(bounded)),
            workloads: Directory::new(move |question| lookups.answer(question)),
            hybrid,
            root,
        }
    }

    /// A running process, whether or not it has a socket.
    pub fn of_process(&self, pid: u32) -> Option<Owner> {
        let (_, sketch) = crate::inherited::describe(&self.root.join(format!("proc/{pid}")))?;
        self.complete(&sketch);
        self.settle();
        Some(self.complete(&sketch))
    }

    /// The process of a running thread.
    pub fn of_thread(&self, id: u32) -> Option<Owner> {
        let status = fs::read(self.root.join(format!("proc/{id}/status"))).ok()?;
        let status = String::from_utf8_lossy(&status);
        self.of_process(status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?)
    }

    fn settle(&self) {
        let deadline = Instant::now() + PATIENCE;
        self.users.settle(deadline);
        self.workloads.settle(deadline);
    }

    pub(crate) fn learn(&self, number: u64, pid: u32, sketch: Sketch) {
        self.complete(&sketch);
        lock(&self.processes).insert(number, pid, sketch);
    }

    /// Learns of the processes that were announced in a ring.
    pub(crate) fn catch_up(&self, ring: &mut RingBuf<MapData>) {
        while let Some(record) = ring.next() {
            bytemuck::try_pod_read_unaligned(&record).iter().for_each(|process| self.learn_announced(process));
        }
    }

    fn learn_announced(&self, process: &layout::Process) {
        let (Who::Process(number), _) = layout::decode_owner(process.owner) else { return };
        let folders =
            process.cgroup.get(..process.cgroup_length as usize).unwrap_or_default().rsplit(|&byte| byte == 0);
        let path = folders.map(text).collect::<Vec<_>>().join("/");
        let mut workload = Workload::of(&path);
        if self.hybrid {
            // The same place in cgroup v2 shows that the PID has not gone to another workload.
            let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", process.pid)).unwrap_or_default();
            if cgroups
                .lines()
                .any(|line| line.strip_prefix("0::").is_some_and(|v2| v2.trim_matches('/') == path.trim_matches('/')))
            {
                workload = workload_in(&cgroups);
            }
        }
        let seen = Seen {
            comm: &text(&process.comm),
            parent_comm: &text(&process.parent_comm),
            executable: &text(&process.executable),
            arguments: process.arguments.get(..process.arguments_length as usize).unwrap_or_default(),
        };
        self.learn(number, process.pid, Sketch::new(process.uid, seen, workload));
    }

    /// The best names known now; those that are not are asked for.
    fn complete(&self, sketch: &Sketch) -> Owner {
        let Workload { unit, container, job, pod } = &sketch.workload;
        let named =
            |question: Question, fallback: &str| self.workloads.get(&question).unwrap_or_else(|| bounded(fallback));
        Owner {
            kind: Kind::Process,
            uid: Some(sketch.uid),
            user: Some(self.users.get(&sketch.uid).unwrap_or_else(|| sketch.uid.to_string())),
            program: sketch.program.clone(),
            via: sketch.via.clone(),
            unit: unit.clone(),
            container: container.as_ref().map(|id| named(Question::Container(id.clone()), &id[..12])),
            pod: pod.as_ref().map(|uid| named(Question::Pod(uid.clone()), uid)),
            job: job.as_ref().map(|job| match job {
                Job::Number(number) => number.clone(),
                Job::Opaque(path) => named(Question::SlurmJob(path.clone()), path.rsplit('/').next().unwrap_or(path)),
            }),
            ..Owner::default()
        }
    }

    /// Right after a process is announced, its user may be only a number here.
    fn owner(&self, who: Who) -> Owner {
        let kernel = |program: &str| Owner { program: Some(program.into()), ..Owner::of_kind(Kind::Kernel) };
        match who {
            Who::Nobody => Owner::of_kind(Kind::Kernel),
            Who::NfsClient => kernel(ledger::model::owner::NFS),
            Who::NfsServer => kernel("NFS server"),
            Who::User(uid) => self.complete(&Sketch { uid, ..Sketch::default() }),
            Who::Process(number) => {
                let sketch = lock(&self.processes).by_number.get_mut(&number).map(|known| {
                    known.used = Instant::now();
                    Arc::clone(&known.sketch)
                });
                sketch.map_or(Owner::of_kind(Kind::Process), |sketch| self.complete(&sketch))
            }
        }
    }

    /// Hands over the owner of each number, in order, once the lookups under way have had their time.
    pub(crate) fn resolve(&self, all: &[Who], mut each: impl FnMut(Owner)) {
        // Announced processes have been asked about already.
        all.iter().filter(|who| matches!(who, Who::User(_))).for_each(|&who| drop(self.owner(who)));
        self.settle();
        all.iter().for_each(|&who| each(self.owner(who)));
        let mut processes = lock(&self.processes);
        if processes.tidied.elapsed() > TIDY_EVERY {
            processes.tidy(MAX_PROCESSES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_fill_memory_with_names_or_crowd_out_another() {
        let names = Names::under("/nonexistent".into());
        let learn = |number: u64, uid, pid| {
            let seen = Seen { comm: &format!("p{number}"), ..Seen::default() };
            names.learn(number, pid, Sketch::new(uid, seen, Workload::default()));
        };
        learn(0, 0, std::process::id());
        (1..=70_000).for_each(|number| learn(number, 1001, i32::MAX.cast_unsigned()));
        learn(70_001, 1002, 1);

        let processes = lock(&names.processes);
        assert!(processes.by_number.len() <= MAX_PROCESSES && processes.sketches.len() <= MAX_SKETCHES_PER_USER + 3);
        drop(processes);
        let named = |number| Some(names.owner(Who::Process(number))).map(|owner| (owner.uid, owner.program)).unwrap();
        assert_eq!(named(0), (Some(0), Some("p0".into())));
        assert_eq!(named(70_000), (Some(1001), None));
        assert_eq!(named(70_001), (Some(1002), Some("p70001".into())));
    }

    #[test]
    fn a_job_on_cgroup_v1_wins_over_the_unit_that_started_it() {
        let workload = workload_in("5:freezer:/slurm/uid_7/job_31/step_0\n1:cpu:/\n0::/system.slice/slurmd.service\n");
        assert_eq!(workload, Workload { job: Some(Job::Number("31".into())), ..Workload::default() });
    }
}
