//! Reports that the server has not acknowledged, on disk.
//!
//! The spool is a folder of segments, named by a rising number in 16 hexadecimal digits and `.seg`. A segment is
//! `RSPL` and a format number, then records. A record is `RPRT`, the length, the CRC-32 and a packed report. Numbers
//! are 32 bits, little-endian. A damaged record is skipped by searching for the next `RPRT` whose checksum holds.
//!
//! Acknowledgements are not written down: a segment is deleted when all of it is acknowledged, and after a restart
//! the rest is sent again, which is harmless. Each run starts a new segment, so nothing follows a torn record.
//!
//! The file `holes` has a packed `Holes`: the times of the reports that were given up, until the server has heard.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ledger::model::time::Span;
use wire::proto::{Hole, Holes};

const SEGMENT_MARK: &[u8; 4] = b"RSPL";
const FORMAT: u32 = 1;
const SEGMENT_HEADER: u64 = 8;
const RECORD_MARK: &[u8; 4] = b"RPRT";
const RECORD_HEADER: usize = 12;
const SEGMENT_BYTES: u64 = 256 << 10;
/// Reports held in memory while the disk refuses them.
const MAX_UNWRITTEN: usize = 360;

/// More holes than this are joined.
const MAX_HOLES: usize = 64;
const BATCH_BYTES: usize = 256 << 10;

/// A report that is not acknowledged.
#[derive(Clone, Copy)]
struct Waiting {
    /// Where its record is, and how long.
    at: u64,
    length: usize,
    span: Option<Span>,
}

struct Segment {
    number: u64,
    bytes: u64,
    waiting: Vec<Waiting>,
}

/// Reports to send, and what to pass to [`Spool::acknowledge`] once the server has them.
pub struct Batch {
    pub reports: Vec<Vec<u8>>,
    pub holes: Vec<Hole>,
    origin: Origin,
}

enum Origin {
    Segment {
        number: u64,
        records: Range<u64>,
    },
    /// Its number among all that were ever held in memory.
    Memory(u64),
    Nowhere,
}

pub struct Spool {
    folder: PathBuf,
    limit: u64,
    segments: VecDeque<Segment>,
    next_number: u64,
    /// The last segment, if it is still being written.
    open: Option<File>,
    unwritten: VecDeque<(u64, Vec<u8>)>,
    ever_unwritten: u64,
    lost: u64,
    holes: Vec<Hole>,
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
        let (segments, open, unwritten, [next_number, ever_unwritten, lost]) = Default::default();
        let holes = fs::read(folder.join("holes")).ok().and_then(|bytes| wire::unpack::<Holes>(&bytes).ok());
        let (folder, holes) = (folder.to_owned(), holes.unwrap_or_default().holes);
        let mut spool = Self { folder, limit, segments, next_number, open, unwritten, ever_unwritten, lost, holes };
        let mut damaged = Vec::new();
        let names = fs::read_dir(&spool.folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut numbers: Vec<u64> =
            names.filter_map(|name| u64::from_str_radix(name.strip_suffix(".seg")?, 16).ok()).collect();
        numbers.sort_unstable();
        for number in numbers {
            let path = spool.path(number);
            let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let format =
                bytes.strip_prefix(SEGMENT_MARK).and_then(|rest| rest.first_chunk()).map(|&n| u32::from_le_bytes(n));
            if let Some(format) = format.filter(|&format| format > FORMAT) {
                bail!(
                    "{} is in format {format}, from a newer release; upgrade this agent, or move the file away",
                    path.display()
                );
            }
            let waiting = |(report, end): (&[u8], usize)| {
                let length = RECORD_HEADER + report.len();
                Waiting { at: (end - length) as u64, length, span: wire::span_of(report).ok() }
            };
            let waiting: Vec<Waiting> = records(&bytes).map(waiting).collect();
            let sound = SEGMENT_HEADER + waiting.iter().map(|one| one.length as u64).sum::<u64>();
            if sound < bytes.len() as u64 {
                tracing::warn!("skipping {} damaged bytes in {}", bytes.len() as u64 - sound, path.display());
                spool.lost += 1;
                let apart = waiting.windows(2).filter(|pair| pair[0].at + pair[0].length as u64 != pair[1].at);
                damaged.extend(apart.filter_map(|pair| Some(Span::new(pair[0].span?.end, pair[1].span?.start))));
            }
            spool.segments.push_back(Segment { number, bytes: bytes.len() as u64, waiting });
            spool.next_number = number.wrapping_add(1);
        }
        // Only now, since a spool that is refused must be left as it is.
        damaged.into_iter().for_each(|span| spool.note_hole(span, 1));
        Ok(spool)
    }

    fn save_holes(&self) {
        let (draft, path) = (self.folder.join("holes.new"), self.folder.join("holes"));
        if self.holes.is_empty() {
            fs::remove_file(path).ok();
        } else {
            let packed = wire::pack(&Holes { holes: self.holes.clone() });
            fs::write(&draft, packed).and_then(|()| fs::rename(&draft, path)).ok();
        }
    }

    fn note_hole(&mut self, span: Span, reports: u64) {
        let (start, end, is_full) = (span.start.nanos(), span.end.nanos(), self.holes.len() >= MAX_HOLES);
        match self.holes.last_mut().filter(|last| last.end == start || is_full) {
            Some(last) => {
                (last.start, last.end, last.reports) =
                    (last.start.min(start), last.end.max(end), last.reports.saturating_add(reports))
            }
            None => self.holes.push(Hole { start, end, reports }),
        }
        self.save_holes();
    }

    fn give_up(&mut self, spans: impl ExactSizeIterator<Item = Option<Span>>) {
        let count = spans.len() as u64;
        self.lost += count;
        spans.flatten().reduce(Span::hull).into_iter().for_each(|span| self.note_hole(span, count));
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:016x}.seg"))
    }

    pub fn waiting(&self) -> u64 {
        self.segments.iter().map(|segment| segment.waiting.len()).chain([self.unwritten.len()]).sum::<usize>() as u64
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
                self.next_number = number.wrapping_add(1);
                let mut file = File::create_new(self.path(number))?;
                self.segments.push_back(Segment { number, bytes: SEGMENT_HEADER, waiting: Vec::new() });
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
            last.waiting.push(Waiting { at: last.bytes, length: record.len(), span: wire::span_of(report).ok() });
            last.bytes += record.len() as u64;
        }
        self.open = Some(file);
        Ok(())
    }

    fn remove(&mut self, place: usize) {
        self.open.take_if(|_| place + 1 == self.segments.len());
        if let Some(segment) = self.segments.remove(place) {
            // First, since on a full disk that makes the room to write the hole down.
            fs::remove_file(self.path(segment.number)).ok();
            self.give_up(segment.waiting.iter().map(|one| one.span));
        }
    }

    /// An error means that the report is held only in memory; it will still be sent.
    pub fn append(&mut self, report: Vec<u8>) -> io::Result<()> {
        let written = self.write(&report);
        if written.is_err() {
            if let Some(empty) = self.segments.pop_back_if(|last| last.bytes == SEGMENT_HEADER) {
                fs::remove_file(self.path(empty.number)).ok();
            }
            self.ever_unwritten += 1;
            self.unwritten.push_back((self.ever_unwritten, report));
            if self.unwritten.len() > MAX_UNWRITTEN {
                let oldest = self.unwritten.pop_front();
                self.give_up(oldest.iter().map(|(_, report)| wire::span_of(report).ok()));
            }
        }
        while self.segments.len() > 1 && self.segments.iter().map(|segment| segment.bytes).sum::<u64>() > self.limit {
            self.remove(0);
        }
        written
    }

    fn read(&self, number: u64, some: &[Waiting]) -> io::Result<Vec<Option<Vec<u8>>>> {
        let file = File::open(self.path(number))?;
        let read = |one: &Waiting| {
            let mut record = vec![0; one.length];
            file.read_exact_at(&mut record, one.at).ok()?;
            records(&record).next().map(|(report, _)| report.to_vec())
        };
        Ok(some.iter().map(read).collect())
    }

    /// The newest reports, at most `most` of them: people ask about the present. Those in memory are the ones at risk.
    pub fn batch(&mut self, most: usize) -> Batch {
        self.remove_acknowledged();
        let (reports, origin) = loop {
            if let Some((number, report)) = self.unwritten.back() {
                break (vec![report.clone()], Origin::Memory(*number));
            }
            let Some(place) = self.segments.iter().rposition(|segment| !segment.waiting.is_empty()) else {
                break (Vec::new(), Origin::Nowhere);
            };
            let (number, waiting, mut bytes) = (self.segments[place].number, &self.segments[place].waiting, 0);
            let fit = waiting.iter().rev().take(most).take_while(|one| {
                bytes += one.length;
                bytes - one.length < BATCH_BYTES
            });
            let some = waiting[waiting.len() - fit.count()..].to_vec();
            let read = self.read(number, &some).unwrap_or_else(|_| vec![None; some.len()]);
            if let Some(reports) = read.iter().cloned().collect() {
                break (reports, Origin::Segment { number, records: some[0].at..some[some.len() - 1].at + 1 });
            }
            for (damaged, _) in some.iter().zip(read).filter(|(_, report)| report.is_none()) {
                tracing::warn!("giving up a report in {}: it cannot be read back", self.path(number).display());
                self.segments[place].waiting.retain(|one| one.at != damaged.at);
                self.give_up([damaged.span].into_iter());
            }
        };
        Batch { reports, holes: self.holes.clone(), origin }
    }

    fn remove_acknowledged(&mut self) {
        let closed = self.segments.len() - usize::from(self.open.is_some());
        for place in (0..closed).rev() {
            if self.segments[place].waiting.is_empty() {
                self.remove(place);
            }
        }
    }

    pub fn acknowledge(&mut self, batch: &Batch) {
        match &batch.origin {
            Origin::Memory(number) => self.unwritten.retain(|(own, _)| own != number),
            Origin::Segment { number, records } => {
                let those = self.segments.iter_mut().filter(|segment| segment.number == *number);
                those.for_each(|segment| segment.waiting.retain(|one| !records.contains(&one.at)));
            }
            Origin::Nowhere => {}
        }
        if !batch.holes.is_empty() {
            self.holes.retain(|hole| !batch.holes.contains(hole));
            self.save_holes();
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
