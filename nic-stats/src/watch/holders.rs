//! Which process holds a socket.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ledger::model::owner::Owner;

use super::Namer;
use super::cgroups::Mounts;
use super::files::Root;

const MAX_HOLDERS: usize = 1024;
/// Looking through every process's descriptors takes at most one part in this many of the time.
const SEARCH_SHARE: u32 = 50;

#[derive(Clone)]
pub struct Holder {
    pub pid: u32,
    pub owner: Option<Owner>,
    pub cgroup: Option<String>,
}

pub struct Holders {
    root: Root,
    namer: Namer,
    cpu_is_v2: bool,
    holders: HashMap<u64, Option<Holder>>,
    next_search: Instant,
}

impl Holders {
    pub fn new(root: Root, mounts: &Mounts, namer: Namer) -> Self {
        let cpu_is_v2 = mounts.cpu.as_ref().is_none_or(|cpu| cpu.is_v2);
        Self { root, namer, cpu_is_v2, holders: HashMap::new(), next_search: Instant::now() }
    }

    fn describe(&self, pid: u32) -> Holder {
        let cgroups = self.root.read(&format!("proc/{pid}/cgroup")).unwrap_or_default();
        let cgroup = cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let limits_cpu =
                if self.cpu_is_v2 { controllers.is_empty() } else { controllers.split(',').any(|one| one == "cpu") };
            limits_cpu.then(|| path.to_owned())
        });
        Holder { pid, owner: (self.namer)(pid), cgroup }
    }

    /// Where several processes hold a socket, it was handed to the youngest.
    fn search(&mut self, inodes: &[u64]) {
        let (began, mut youngest) = (Instant::now(), HashMap::<u64, (Option<u64>, u32)>::new());
        for pid in self.root.processes() {
            let descriptors = fs::read_dir(self.root.path(&format!("proc/{pid}/fd"))).into_iter().flatten().flatten();
            let inode =
                |target: PathBuf| target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok();
            for held in descriptors
                .filter_map(|one| inode(fs::read_link(one.path()).ok()?))
                .filter(|held| inodes.contains(held))
            {
                let started = self.root.stat(pid).map(|stat| stat.starttime);
                let known = youngest.entry(held).or_default();
                *known = (*known).max((started, pid));
            }
        }
        self.next_search = Instant::now() + (began.elapsed() * SEARCH_SHARE).min(Duration::from_secs(60));
        if self.holders.len() > MAX_HOLDERS {
            self.holders.clear();
        }
        for inode in inodes {
            self.holders.insert(*inode, youngest.get(inode).map(|&(_, pid)| self.describe(pid)));
        }
    }

    /// Looks for the holders of these sockets that are not known yet, unless it has only just looked.
    pub fn learn(&mut self, inodes: impl Iterator<Item = u64>) {
        let is_gone = |holder: &Holder| !self.root.path(&format!("proc/{}", holder.pid)).exists();
        let is_unknown =
            |inode: &u64| self.holders.get(inode).is_none_or(|holder| holder.as_ref().is_some_and(is_gone));
        let unknown: Vec<u64> = inodes.collect::<BTreeSet<_>>().into_iter().filter(is_unknown).collect();
        unknown.iter().for_each(|inode| drop(self.holders.remove(inode)));
        if !unknown.is_empty() && Instant::now() >= self.next_search {
            self.search(&unknown);
        }
    }

    pub fn of(&self, inode: u64) -> Option<&Holder> {
        self.holders.get(&inode)?.as_ref()
    }
}
