//! Follows the kernel's log from its present end.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use ledger::model::host_health::{Source, Vitals};

use super::Tick;
use super::files::Root;
use crate::kernel_log::{Found, Reader};

/// A flood is read over several seconds instead of holding up the cores' figures.
const READS_A_TICK: usize = 4096;

pub struct Log {
    file: Option<File>,
    /// Read, but not yet up to the end of a line.
    unread: Vec<u8>,
    reader: Reader,
}

impl Log {
    pub fn open(root: &Root) -> Self {
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(root.path("dev/kmsg"));
        Self {
            file: opened.and_then(|mut file| file.seek(SeekFrom::End(0)).map(|_| file)).ok(),
            unread: Vec::new(),
            reader: Reader::default(),
        }
    }

    pub fn read(&mut self, tick: Tick) -> Vitals {
        let Some(file) = &mut self.file else { return Vitals::default() };
        let mut record = [0; 8192];
        for _ in 0..READS_A_TICK {
            match file.read(&mut record) {
                Ok(length @ 1..) => self.unread.extend_from_slice(&record[..length]),
                // The ring has overwritten records that were not read yet.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => break,
            }
        }
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let text: Vec<u8> = self.unread.drain(..whole).collect();
        let ours = |Found { mut line, bus, .. }| {
            let is_meant = |own: &&super::Watched| {
                own.name == line.interface || (line.interface.is_empty() && !bus.is_empty() && own.driver.bus == bus)
            };
            if !line.event.is_the_hosts() {
                line.interface = tick.interfaces.iter().find(is_meant)?.name.clone();
            }
            Some(line)
        };
        let log = String::from_utf8_lossy(&text)
            .lines()
            .filter_map(|line| self.reader.read(line, tick.at))
            .filter_map(ours)
            .collect();
        Vitals { seen: Source::KernelLog.into(), log, ..Vitals::default() }
    }
}
