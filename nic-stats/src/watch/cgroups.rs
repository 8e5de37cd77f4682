//! Where the cgroup hierarchies are, and which cgroups they have. `memory.stat` is never read: that is the very walk
//! that stalls a host with leaked cgroups.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{self, Root};
use super::{Every, Tick};

/// A walk stops here.
const MAX_CGROUPS: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub mount: PathBuf,
    /// The mount, or the cgroup beneath it that this host's processes are under.
    pub top: PathBuf,
    pub is_v2: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Mounts {
    pub memory: Option<Hierarchy>,
    pub cpu: Option<Hierarchy>,
    /// For finding processes.
    pub any: Option<Hierarchy>,
    pub is_scoped: bool,
}

impl Hierarchy {
    /// As `/proc/PID/cgroup` has it.
    pub fn name(&self, folder: &Path) -> String {
        format!("/{}", folder.strip_prefix(&self.mount).unwrap_or(folder).display())
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.mount.join(name.trim_start_matches('/'))
    }
}

impl Mounts {
    pub fn find(root: &Root, scope: Option<&Path>) -> Self {
        let mounts = root.read("proc/self/mounts").unwrap_or_default();
        let mounted = |kind: &str, option: Option<&str>| {
            mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, folder, found, options, ..]
                    if found == kind && option.is_none_or(|wanted| options.split(',').any(|o| o == wanted)) =>
                {
                    Some(root.within(folder.as_ref()))
                }
                _ => None,
            })
        };
        let v2 = mounted("cgroup2", None).map(|mount| {
            let top = scope
                .and_then(|scope| Some(root.within(&scope.canonicalize().ok()?)))
                .filter(|scope| scope.starts_with(&mount));
            Hierarchy { top: top.unwrap_or(mount.clone()), mount, is_v2: true }
        });
        let with = |controller: &str| {
            let has_it = |v2: &Hierarchy| {
                files::read(v2.mount.join("cgroup.controllers"))
                    .is_some_and(|all| all.split_whitespace().any(|one| one == controller))
            };
            let v1 =
                mounted("cgroup", Some(controller)).map(|mount| Hierarchy { top: mount.clone(), mount, is_v2: false });
            v1.or(v2.clone().filter(has_it))
        };
        let (memory, cpu) = (with("memory"), with("cpu"));
        let any = if scope.is_some() { v2 } else { cpu.clone().or(v2) };
        Self { memory, cpu, any, is_scoped: scope.is_some() }
    }
}

/// Each cgroup's folder, and its inode, which is new each time that it is made.
pub type Tree = Arc<Vec<(PathBuf, u64)>>;

pub fn children(folder: &Path) -> impl Iterator<Item = (PathBuf, u64)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| (entry.path(), entry.ino()))
}

fn walk(top: &Path) -> Tree {
    let (mut found, mut next) = (vec![(top.to_owned(), 0)], 0);
    while let Some((folder, _)) = found.get(next).filter(|_| found.len() < MAX_CGROUPS) {
        // A folder with two links has no folders in it, which spares listing its dozens of files.
        if fs::metadata(folder).is_ok_and(|folder| folder.nlink() != 2) {
            found.extend(children(folder).collect::<Vec<_>>());
        }
        next += 1;
    }
    Arc::new(found)
}

pub struct Trees {
    pub memory: Tree,
    pub cpu: Tree,
    pub any: Tree,
}

impl Trees {
    pub fn is_whole(tree: &Tree) -> bool {
        tree.len() < MAX_CGROUPS
    }
}

pub struct Survey {
    mounts: Mounts,
    every: Every,
}

impl Survey {
    pub fn new(mounts: Mounts) -> Self {
        Self { mounts, every: Every::seconds(10) }
    }

    /// The trees, if it is time to walk them.
    pub fn take(&mut self, tick: Tick) -> Option<Trees> {
        self.every.is_due(tick.at, tick.urgent).then(|| {
            let mut walked: Vec<(&Path, Tree)> = Vec::new();
            let [memory, cpu, any] = [&self.mounts.memory, &self.mounts.cpu, &self.mounts.any].map(|hierarchy| {
                let Some(Hierarchy { top, .. }) = hierarchy else { return Tree::default() };
                let tree =
                    walked.iter().find(|(done, _)| done == top).map_or_else(|| walk(top), |(_, tree)| Arc::clone(tree));
                walked.push((top, Arc::clone(&tree)));
                tree
            });
            Trees { memory, cpu, any }
        })
    }
}

/// One of the processes in a cgroup.
pub fn first_process(folder: &Path) -> Option<u32> {
    use std::io::Read;
    let mut start = [0; 16];
    let length = fs::File::open(folder.join("cgroup.procs")).ok()?.read(&mut start).ok()?;
    std::str::from_utf8(&start[..length]).ok()?.lines().next()?.parse().ok()
}
