//! Follows the kernel's log from its present end.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use ledger::model::host_health::{Source, Vitals};

use super::Tick;
use super::files::Root;
use super::syslog::Syslog;
use crate::kernel_log::{Found, Reader};

/// A flood is read over several seconds instead of holding up the cores' figures.
const READS_A_TICK: usize = 4096;

pub enum Feed {
    /// With what was read, but not yet up to the end of a line.
    Device(File, Vec<u8>),
    Call(Syslog),
}

impl Feed {
    pub fn open(root: &Root) -> io::Result<Self> {
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(root.path("dev/kmsg"));
        match opened.and_then(|mut file| file.seek(SeekFrom::End(0)).map(|_| file)) {
            Ok(file) => Ok(Self::Device(file, Vec::new())),
            Err(_) if root.is_live() => Syslog::open().map(Self::Call),
            Err(error) => Err(error),
        }
    }

    fn new_lines(&mut self) -> Option<String> {
        let (file, unread) = match self {
            Self::Device(file, unread) => (file, unread),
            Self::Call(syslog) => return syslog.read().ok(),
        };
        let mut record = [0; 8192];
        for _ in 0..READS_A_TICK {
            match file.read(&mut record) {
                Ok(length @ 1..) => unread.extend_from_slice(&record[..length]),
                // The ring has overwritten records that were not read yet.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => break,
            }
        }
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        Some(String::from_utf8_lossy(unread.drain(..whole).as_slice()).into_owned())
    }
}

pub struct Log {
    feed: Option<Feed>,
    reader: Reader,
}

impl Log {
    pub fn open(root: &Root) -> Self {
        Self { feed: Feed::open(root).ok(), reader: Reader::default() }
    }

    pub fn read(&mut self, tick: Tick) -> Vitals {
        let Some(text) = self.feed.as_mut().and_then(Feed::new_lines) else { return Vitals::default() };
        let ours = |Found { mut line, bus, .. }| {
            let is_meant = |own: &&super::Watched| {
                own.name == line.interface || (line.interface.is_empty() && !bus.is_empty() && own.driver.bus == bus)
            };
            if !line.event.is_the_hosts() {
                line.interface = tick.interfaces.iter().find(is_meant)?.name.clone();
            }
            Some(line)
        };
        let log = text.lines().filter_map(|line| self.reader.read(line, tick.at)).filter_map(ours).collect();
        Vitals { seen: Source::KernelLog.into(), log, ..Vitals::default() }
    }
}
