//! Counts the memory cgroups that are removed but not freed, and finds out what keeps making them.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ledger::model::host_health::{Cgroups, Maker, Source, Vitals};
use ledger::model::owner::Owner;
use ledger::model::time::{Span, Time};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::Namer;
use super::cgroups::{self, Hierarchy, Mounts, Tree, Trees};
use super::files::{Root, field, read};

const HISTORY: Duration = Duration::from_secs(3600);
const MAX_WATCHES: usize = 2048;
const MAX_KINDS: usize = 256;
const MAKERS_SENT: usize = 3;
/// Below this nobody asks where they come from.
const WORTH_TRACING: u64 = 100;

/// The cgroups that were made in one folder under names that differ only in their ids.
#[derive(Default)]
struct Kind {
    /// As long as it has always been the same.
    only_name: Option<String>,
    /// How many were made before each count.
    made: VecDeque<(Time, u64)>,
    since_count: u64,
    owner: Option<Owner>,
}

pub struct Zombies {
    root: Root,
    hierarchy: Option<Hierarchy>,
    namer: Namer,
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, (PathBuf, u64)>,
    kinds: HashMap<(PathBuf, String), Kind>,
    counts: VecDeque<(Time, u64)>,
}

/// `docker-*.scope` for `docker-4f2a….scope`, and `job_*` for `job_31`.
fn without_ids(name: &str) -> String {
    let part = |part: &str| {
        let word = part.trim_end_matches(['-', '_', '.', '@', ':']);
        let is_id = word.bytes().any(|byte| byte.is_ascii_digit())
            && (word.len() >= 8 || word.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let stem = if is_id { "" } else { word.trim_end_matches(|c: char| c.is_ascii_digit()) };
        if stem.len() == word.len() { part.to_owned() } else { format!("{stem}*{}", &part[word.len()..]) }
    };
    name.split_inclusive(['-', '_', '.', '@', ':']).map(part).collect()
}

fn dying_in(folder: &Path) -> Option<u64> {
    let stat = read(folder.join("cgroup.stat"))?;
    field(&stat, "nr_dying_subsys_memory").or(field(&stat, "nr_dying_descendants"))
}

/// The deepest cgroup under `top` that more than half of the dying are under, unless they are spread over its children.
fn parent_of(top: &Path, dying: u64) -> Option<(PathBuf, u64)> {
    let mut found = (top.to_owned(), dying);
    loop {
        let children: Vec<_> =
            cgroups::children(&found.0).filter_map(|(child, _)| Some((dying_in(&child)?, child))).collect();
        let in_children: u64 = children.iter().map(|(own, _)| own).sum();
        match children.into_iter().max().filter(|(own, _)| own * 2 > dying) {
            Some((own, child)) => found = (child, own),
            None => return (found.0 != top || in_children * 2 < dying).then_some(found),
        }
    }
}

impl Zombies {
    pub fn new(root: Root, mounts: &Mounts, namer: Namer) -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        let (watches, kinds, counts) = Default::default();
        Self { root, hierarchy: mounts.memory.clone(), namer, inotify, watches, kinds, counts }
    }

    fn watch(&mut self, tree: &Tree) {
        let Some(inotify) = &self.inotify else { return };
        let mut wanted: HashMap<&PathBuf, u64> =
            tree.iter().take(MAX_WATCHES).map(|(folder, inode)| (folder, *inode)).collect();
        self.watches.retain(|&watch, (folder, inode)| {
            let is_the_same = wanted.get(folder) == Some(inode) && wanted.remove(folder).is_some();
            if !is_the_same {
                inotify.rm_watch(watch).ok();
            }
            is_the_same
        });
        // Removals are asked for only because the kernel merges equal events that follow one another.
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_ONLYDIR;
        for (folder, inode) in wanted {
            if let Ok(watch) = inotify.add_watch(folder, events) {
                self.watches.insert(watch, (folder.clone(), inode));
            }
        }
    }

    fn notice_new_cgroups(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut latest = HashMap::new();
        for event in std::iter::from_fn(|| inotify.read_events().ok()).take(256).flatten() {
            let (Some((folder, _)), Some(name)) = (self.watches.get(&event.wd), event.name) else { continue };
            let name = name.to_string_lossy().into_owned();
            let key = (folder.clone(), without_ids(&name));
            if event.mask.contains(AddWatchFlags::IN_CREATE | AddWatchFlags::IN_ISDIR)
                && (self.kinds.len() < MAX_KINDS || self.kinds.contains_key(&key))
            {
                let kind = self
                    .kinds
                    .entry(key.clone())
                    .or_insert_with(|| Kind { only_name: Some(name.clone()), ..Kind::default() });
                kind.only_name.take_if(|only| *only != name);
                kind.since_count += 1;
                latest.insert(key, folder.join(name));
            }
        }
        for (key, cgroup) in latest {
            if let Some(kind) = self.kinds.get_mut(&key).filter(|kind| kind.owner.is_none()) {
                kind.owner = cgroups::first_process(&cgroup).and_then(|pid| (self.namer)(pid));
            }
        }
    }

    /// Alive and dying. Cgroup v1 counts only both together, so the living are counted as folders.
    fn count(&self, hierarchy: &Hierarchy, tree: &Tree) -> Option<(u64, u64)> {
        if hierarchy.is_v2 {
            return Some((
                field(&read(hierarchy.top.join("cgroup.stat"))?, "nr_descendants")? + 1,
                dying_in(&hierarchy.top)?,
            ));
        }
        let table = self.root.read("proc/cgroups").filter(|_| Trees::is_whole(tree))?;
        let tracked: u64 =
            table.lines().find_map(|line| line.strip_prefix("memory\t")?.split('\t').nth(1)?.parse().ok())?;
        Some((tree.len() as u64, tracked.saturating_sub(tree.len() as u64)))
    }

    fn makers(&self, hierarchy: &Hierarchy, under: Option<&Path>) -> Vec<Maker> {
        let near = self.kinds.iter().filter(|((folder, _), _)| under.is_none_or(|under| folder.starts_with(under)));
        let mut makers: Vec<Maker> = near
            .map(|((folder, pattern), kind)| Maker {
                path: hierarchy.name(&folder.join(kind.only_name.as_ref().unwrap_or(pattern))),
                made: kind.made.iter().map(|(_, made)| made).sum(),
                owner: kind.owner.clone(),
            })
            .collect();
        makers.sort_by(|a, b| b.made.cmp(&a.made).then_with(|| a.path.cmp(&b.path)));
        makers.truncate(MAKERS_SENT);
        makers
    }

    pub fn read(&mut self, at: Time, trees: Option<&Trees>) -> Vitals {
        let Some(hierarchy) = self.hierarchy.clone() else { return Vitals::default() };
        self.notice_new_cgroups();
        let seen = self.counts.iter().take(1).map(|_| Source::MemoryCgroups).collect();
        let Some(Trees { memory: tree, .. }) = trees else { return Vitals { seen, ..Vitals::default() } };
        self.watch(tree);
        let Some((alive, dying)) = self.count(&hierarchy, tree) else { return Vitals::default() };
        self.counts.push_back((at, dying));
        while self.counts.pop_front_if(|(then, _)| at.distance(*then) > HISTORY).is_some() {}
        let (since, dying_before) = self.counts.front().copied().unwrap_or((at, dying));
        self.kinds.retain(|_, kind| {
            kind.made.extend(Some((at, std::mem::take(&mut kind.since_count))).filter(|(_, made)| *made > 0));
            while kind.made.pop_front_if(|(then, _)| *then <= since).is_some() {}
            !kind.made.is_empty()
        });
        let mut count = Cgroups { span: Span::new(since, at), alive, dying, dying_before, ..Cgroups::default() };
        if dying >= WORTH_TRACING && (count.is_leak() || dying >= 10 * WORTH_TRACING) {
            let parent = hierarchy.is_v2.then(|| parent_of(&hierarchy.top, dying)).flatten();
            count.makers = self.makers(&hierarchy, parent.as_ref().map(|(folder, _)| folder.as_path()));
            count.dying_in_parent = parent.as_ref().map_or(0, |(_, own)| *own);
            count.parent = parent.map(|(folder, _)| hierarchy.name(&folder));
        }
        Vitals { seen: Source::MemoryCgroups.into(), cgroups: vec![count], ..Vitals::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_their_ids_are_one_kind() {
        let names = ["docker-4f2a9be1c0d3.scope", "run-r0a1b2c3d4e.scope", "job_31", "crash7", "ecs-agent.service"];
        assert_eq!(names.map(without_ids), ["docker-*.scope", "run-*.scope", "job_*", "crash*", "ecs-agent.service"]);
    }
}
