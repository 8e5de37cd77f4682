//! Finds the cgroup v2 hierarchy.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};

use crate::Error;

pub const USUAL_MOUNT: &str = "/sys/fs/cgroup";

pub fn open(folder: &Path) -> Result<File, Error> {
    let is_v2 = |file: &File| fstatfs(file).is_ok_and(|stat| stat.filesystem_type() == CGROUP2_SUPER_MAGIC);
    File::open(folder).ok().filter(|file| is_v2(file) && folder.is_dir()).ok_or_else(|| Error::NotCgroup(folder.into()))
}

pub fn root() -> Result<PathBuf, Error> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mounted = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, folder, "cgroup2", ..] => Some(folder),
        _ => None,
    });
    [USUAL_MOUNT]
        .into_iter()
        .chain(mounted)
        .map(PathBuf::from)
        .find(|folder| open(folder).is_ok())
        .ok_or(Error::NoCgroups)
}

/// The processes in `folder` and below it.
pub fn processes(folder: &Path) -> Vec<u32> {
    let (mut pids, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    pids
}
