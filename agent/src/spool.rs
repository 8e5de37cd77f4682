//! Reports that the server has not acknowledged, on disk.
//!
//! The spool is a folder of segments, named by a rising number in 16 hexadecimal digits and `.seg`. A segment is
//! `RSPL` and a format number, then records. A record is `RPRT`, the length, the CRC-32 and a packed report. Numbers
//! are 32 bits, little-endian. A damaged record is skipped by searching for the next `RPRT` whose checksum holds.
//!
//! Acknowledgements are not written down: a segment is deleted when all of it is acknowledged, and after a restart
//! the rest is sent again, which is harmless. Each run starts a new segment, so nothing follows a torn record.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const SEGMENT_MARK: &[u8; 4] = b"RSPL";
const FORMAT: u32 = 1;
const SEGMENT_HEADER: u64 = 8;
const RECORD_MARK: &[u8; 4] = b"RPRT";
const RECORD_HEADER: usize = 12;
const SEGMENT_BYTES: u64 = 256 << 10;
/// Reports held in memory while the disk refuses them.
const MAX_UNWRITTEN: usize = 360;

struct Segment {
    number: u64,
    bytes: u64,
    /// Where the unacknowledged records start, and how many there are.
    acknowledged: u64,
    waiting: u64,
}

/// Reports to send, and what to pass to [`Spool::acknowledge`] once the server has them.
pub struct Batch {
    pub reports: Vec<Vec<u8>>,
    origin: Origin,
}

enum Origin {
    Segment {
        number: u64,
        end: u64,
    },
    /// Up to this position among all that were ever held in memory.
    Memory {
        end: u64,
    },
}

pub struct Spool {
    folder: PathBuf,
    limit: u64,
    segments: VecDeque<Segment>,
    next_number: u64,
    /// The last segment, if it is still being written.
    open: Option<File>,
    unwritten: VecDeque<Vec<u8>>,
    left_memory: u64,
    lost: u64,
}

/// The sound records in `bytes`, each with where it ends.
fn records(bytes: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let record_at = |at: usize| {
        let (header, rest) = bytes[at..].strip_prefix(RECORD_MARK)?.split_first_chunk::<8>()?;
        let [length, checksum] = [0, 4].map(|n| u32::from_le_bytes(std::array::from_fn(|byte| header[n + byte])));
        let report =
            rest.get(..length as usize).filter(|report| !report.is_empty() && crc32fast::hash(report) == checksum)?;
        Some((report, at + RECORD_HEADER + report.len()))
    };
    let mut from = 0;
    std::iter::from_fn(move || (from..bytes.len()).find_map(record_at).inspect(|&(_, end)| from = end))
}

impl Spool {
    /// `limit` is in bytes. Past it the oldest reports are given up.
    pub fn open(folder: &Path, limit: u64) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let (segments, open, unwritten) = Default::default();
        let mut spool =
            Self { folder: folder.into(), limit, segments, next_number: 0, open, unwritten, left_memory: 0, lost: 0 };
        let names = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut numbers: Vec<u64> =
            names.filter_map(|name| u64::from_str_radix(name.strip_suffix(".seg")?, 16).ok()).collect();
        numbers.sort_unstable();
        for number in numbers {
            let path = spool.path(number);
            let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let format =
                bytes.strip_prefix(SEGMENT_MARK).and_then(|rest| rest.first_chunk()).map(|&n| u32::from_le_bytes(n));
            if let Some(format) = format.filter(|&format| format > FORMAT) {
                bail!("{} is in format {format}, from a newer release; upgrade this agent", path.display());
            }
            let (waiting, sound) = records(&bytes).fold((0, SEGMENT_HEADER), |(count, sound), (report, _)| {
                (count + 1, sound + (RECORD_HEADER + report.len()) as u64)
            });
            if sound < bytes.len() as u64 {
                tracing::warn!("skipping {} damaged bytes in {}", bytes.len() as u64 - sound, path.display());
                spool.lost += 1;
            }
            spool.segments.push_back(Segment { number, bytes: bytes.len() as u64, acknowledged: 0, waiting });
            spool.next_number = number.saturating_add(1);
        }
        Ok(spool)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:016x}.seg"))
    }

    pub fn waiting(&self) -> u64 {
        self.segments.iter().map(|segment| segment.waiting).sum::<u64>() + self.unwritten.len() as u64
    }

    /// At least this many reports were given up since opening, because the spool was full or damaged.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    fn write(&mut self, report: &[u8]) -> io::Result<()> {
        let has_room = self.segments.back().is_some_and(|last| last.bytes < SEGMENT_BYTES.min(self.limit / 4));
        let mut file = match self.open.take().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let number = self.next_number;
                self.next_number += 1;
                let mut file = File::create_new(self.path(number))?;
                self.segments.push_back(Segment { number, bytes: SEGMENT_HEADER, acknowledged: 0, waiting: 0 });
                file.write_all(&[*SEGMENT_MARK, FORMAT.to_le_bytes()].concat())?;
                File::open(&self.folder)?.sync_all()?;
                file
            }
        };
        let length = u32::try_from(report.len()).map_err(io::Error::other)?;
        let record = [RECORD_MARK, &length.to_le_bytes(), &crc32fast::hash(report).to_le_bytes(), report].concat();
        file.write_all(&record)?;
        file.sync_data()?;
        if let Some(last) = self.segments.back_mut() {
            last.bytes += record.len() as u64;
            last.waiting += 1;
        }
        self.open = Some(file);
        Ok(())
    }

    fn remove_oldest(&mut self) {
        if let Some(oldest) = self.segments.pop_front() {
            self.lost += oldest.waiting;
            fs::remove_file(self.path(oldest.number)).ok();
        }
        self.open.take_if(|_| self.segments.is_empty());
    }

    /// An error means that the report is held only in memory; it will still be sent.
    pub fn append(&mut self, report: Vec<u8>) -> io::Result<()> {
        let written = self.write(&report);
        if written.is_err() {
            if let Some(empty) = self.segments.pop_back_if(|last| last.bytes == SEGMENT_HEADER) {
                fs::remove_file(self.path(empty.number)).ok();
            }
            self.unwritten.push_back(report);
            if self.unwritten.len() > MAX_UNWRITTEN {
                self.unwritten.pop_front();
                self.left_memory += 1;
                self.lost += 1;
            }
        }
        while self.segments.len() > 1 && self.segments.iter().map(|segment| segment.bytes).sum::<u64>() > self.limit {
            self.remove_oldest();
        }
        written
    }

    /// The oldest reports on disk, or those in memory, which are the ones at risk.
    pub fn batch(&mut self) -> Batch {
        loop {
            if let Some(report) = self.unwritten.front() {
                return Batch { reports: vec![report.clone()], origin: Origin::Memory { end: self.left_memory + 1 } };
            }
            self.remove_acknowledged();
            let Some(oldest) = self.segments.front().filter(|oldest| oldest.waiting > 0) else {
                return Batch { reports: Vec::new(), origin: Origin::Memory { end: 0 } };
            };
            let mut bytes = Vec::new();
            let read = File::open(self.path(oldest.number)).and_then(|mut file| {
                file.seek(SeekFrom::Start(oldest.acknowledged)).and_then(|_| file.read_to_end(&mut bytes))
            });
            let found: Vec<_> = records(&bytes).take(wire::MAX_REPORTS_PER_UPLOAD).collect();
            if let Some(&(_, end)) = found.last() {
                let origin = Origin::Segment { number: oldest.number, end: oldest.acknowledged + end as u64 };
                return Batch { reports: found.into_iter().map(|(report, _)| report.to_vec()).collect(), origin };
            }
            let cause = read.map_or_else(|error| error.to_string(), |_| "it is damaged".into());
            tracing::warn!("giving up {} reports in {}: {cause}", oldest.waiting, self.path(oldest.number).display());
            self.remove_oldest();
        }
    }

    fn remove_acknowledged(&mut self) {
        while self.segments.front().is_some_and(|oldest| oldest.waiting == 0)
            && (self.segments.len() > 1 || self.open.is_none())
        {
            self.remove_oldest();
        }
    }

    pub fn acknowledge(&mut self, batch: &Batch) {
        match batch.origin {
            Origin::Memory { end } => {
                if self.left_memory < end && self.unwritten.pop_front().is_some() {
                    self.left_memory += 1;
                }
            }
            Origin::Segment { number, end } => {
                if let Some(segment) = self.segments.iter_mut().find(|segment| segment.number == number) {
                    segment.acknowledged = end;
                    segment.waiting = segment.waiting.saturating_sub(batch.reports.len() as u64);
                }
            }
        }
        self.remove_acknowledged();
    }

    /// Lets the last segment go too, if all of it is acknowledged.
    pub fn close(&mut self) {
        self.open = None;
        self.remove_acknowledged();
    }
}

#[cfg(test)]
mod tests;
