//! The state folder: the spool, the server's last map, and the NICs' last counters.
//!
//! Only the spool matters. Without the other two an agent merely starts less well informed.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ledger::model::port_sample::{PortSample, PortSamples, SwitchReport};
use ledger::model::time::{Span, Time};
use wire::proto;

pub struct State {
    folder: PathBuf,
    /// Counters mean nothing after a reboot or in another network namespace.
    epoch: Vec<u8>,
    _lock: File,
}

impl State {
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .and_then(|()| File::create(folder.join("lock")));
        let lock =
            lock.with_context(|| format!("cannot write to {}; run as root or pass --state-dir", folder.display()))?;
        lock.try_lock()
            .map_err(|_| anyhow!("another agent is using {}; give this one its own --state-dir", folder.display()))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let epoch = format!("{} {}\n", boot.trim(), namespace.display()).into_bytes();
        Ok(Self { folder: folder.into(), epoch, _lock: lock })
    }

    pub fn spool_folder(&self) -> PathBuf {
        self.folder.join("spool")
    }

    fn replace(&self, name: &str, bytes: &[u8]) {
        let (draft, path) = (self.folder.join(format!("{name}.new")), self.folder.join(name));
        if fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path)).is_err() {
            // Old counters would book as unseen what has been reported since.
            fs::remove_file(path).ok();
        }
    }

    pub fn map(&self) -> Option<proto::PeerMap> {
        wire::unpack(&fs::read(self.folder.join("map")).ok()?).ok()
    }

    pub fn save_map(&self, map: &proto::PeerMap) {
        self.replace("map", &wire::pack(map));
    }

    /// When the last run's last window ended, and each interface's counters then.
    pub fn counters(&self) -> Option<(Time, Vec<PortSamples>)> {
        let saved =
            wire::switch::unpack(fs::read(self.folder.join("counters")).ok()?.strip_prefix(&self.epoch[..])?).ok()?;
        Some((saved.span.end, saved.ports))
    }

    pub fn save_counters<'a>(&self, at: Time, samples: impl Iterator<Item = (&'a str, PortSample)>) {
        let ports = samples
            .map(|(name, sample)| PortSamples { name: name.into(), samples: vec![sample], ..PortSamples::default() })
            .collect();
        let packed = wire::switch::pack(&SwitchReport { span: Span::new(at, at), ports, routes: None });
        self.replace("counters", &[&self.epoch[..], &packed].concat());
    }
}
