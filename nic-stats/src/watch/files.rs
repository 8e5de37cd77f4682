//! The files of `/proc` and `/sys`, under a root that a test can choose.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
use procfs_core::FromRead;
use procfs_core::process::Stat;

#[derive(Clone, Debug)]
pub struct Root(Arc<PathBuf>);

/// Names in these files are whatever bytes a user chose.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The number after `key` in lines of `key number`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', '\t'])?.trim().parse().ok())
}

impl Root {
    pub fn new(path: PathBuf) -> Self {
        Self(Arc::new(path))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// For a path as this process has it, which in a container may lead into the root already.
    pub fn within(&self, path: &Path) -> PathBuf {
        if path.starts_with(&*self.0) { path.into() } else { self.0.join(path.strip_prefix("/").unwrap_or(path)) }
    }

    /// Whether it is the running kernel's, and not a folder of recorded files.
    pub fn is_live(&self) -> bool {
        statfs(&self.path("proc")).is_ok_and(|found| found.filesystem_type() == PROC_SUPER_MAGIC)
    }

    pub fn read(&self, path: &str) -> Option<String> {
        read(self.path(path))
    }

    pub fn hold(&self, path: &str) -> Held {
        Held(File::open(self.path(path)).ok())
    }

    pub fn stat(&self, pid: u32) -> Option<Stat> {
        Stat::from_file(self.path(&format!("proc/{pid}/stat"))).ok()
    }

    pub fn processes(&self) -> Vec<u32> {
        let entries = fs::read_dir(self.path("proc")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }
}

/// A file that is read every second, and so is kept open.
#[derive(Debug)]
pub struct Held(Option<File>);

impl Held {
    pub fn read<'a>(&self, buffer: &'a mut Vec<u8>) -> Option<&'a str> {
        const SHORT: usize = 256;
        let (file, mut filled) = (self.0.as_ref()?, 0);
        loop {
            buffer.resize(buffer.len().max(filled * 2).max(16_384), 0);
            let more = file.read_at(&mut buffer[filled..], filled as u64).ok()?;
            filled += more;
            // The kernel hands a table over a page at a time, so only a very short read is surely the last.
            if more == 0 || filled < SHORT {
                return std::str::from_utf8(&buffer[..filled]).ok();
            }
        }
    }
}
