//! The kernel's log as dmesg, syslog and the journal print it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use ledger::model::host_health::LogLine;
use ledger::model::time::Time;
use regex_lite::{Captures, Regex};

use super::NAMELESS;
use super::blocks::Block;
use crate::kernel_log::device::Device;
use crate::kernel_log::{Found, Reader};

const MONTHS: &str = "JanFebMarAprMayJunJulAugSepOctNovDec";
/// A line's stamp lies within this many bytes of its start.
const PREFIX: usize = 80;
/// The watchdog's line and the driver's are one complaint if they are this close.
const ONE_COMPLAINT: Duration = Duration::from_secs(10);

/// A date and time in digits, one with the month's name, seconds since boot, and seconds since the line before.
static STAMPS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r"\d{4}-(\d\d)-(\d\d)[T ](\d\d):(\d\d):(\d\d)",
        r"([A-Z][a-z]{2}) ?(\d\d?) (\d\d):(\d\d)(?::(\d\d))?",
        r"\[ ?(\d+)\.\d+\]|^\d+,\d+,(\d+)\d{6},|^(\d{10})\.\d+ ",
        r"\[ ?\+ ?(\d+\.\d+)\]",
    ]
    .map(|pattern| Regex::new(pattern).expect("it is a valid pattern"))
});

/// Only the distance between two lines matters, so this need not be the true time.
fn stamp(line: &str, before: Time) -> Option<Time> {
    let line = &line[..line.floor_char_boundary(PREFIX)];
    let number = |parts: &Captures, group| parts.get(group).and_then(|digits| digits.as_str().parse::<i64>().ok());
    let of_date = |parts: Captures| {
        let month = number(&parts, 1).or_else(|| i64::try_from(MONTHS.find(&parts[1])? / 3 + 1).ok())?;
        let [day, hour, minute, second] = [2, 3, 4, 5].map(|group| number(&parts, group).unwrap_or(0));
        Some(Time::from_secs((((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second))
    };
    let dated = STAMPS[..2].iter().find_map(|pattern| of_date(pattern.captures(line)?));
    let since_boot = || {
        STAMPS[2].captures(line).and_then(|parts| (1..=3).find_map(|group| number(&parts, group))).map(Time::from_secs)
    };
    let later = || Some(before + Duration::try_from_secs_f64(STAMPS[3].captures(line)?[1].parse().ok()?).ok()?);
    dated.or_else(since_boot).or_else(later)
}

#[derive(Debug, Default)]
pub struct Log {
    /// Oldest first. A line with no stamp has the time of the one before.
    pub found: Vec<Found>,
    /// Its stamps are dates, and not seconds since boot.
    pub is_dated: bool,
    /// The lines that are a log's, and tell of nothing that is known.
    pub passed_over: Vec<String>,
}

/// Whether a line begins as those of dmesg, syslog and the journal do.
fn is_logged(text: &str) -> bool {
    let stamp = text.split_once(']').and_then(|(start, _)| start.split_once('[')).filter(|(level, _)| level.len() < 16);
    let is_stamp = |inside: &str| inside.contains(['.', ':']) && inside.contains(|c: char| c.is_ascii_digit());
    let is_clock = |word: &str| {
        word.len() >= 8 && word.matches(':').count() >= 2 && word.starts_with(|c: char| c.is_ascii_digit())
    };
    stamp.is_some_and(|(_, inside)| is_stamp(inside))
        || text.contains("kernel: ")
        || (text.contains(": ") && text.split(' ').take(3).any(is_clock))
}

/// Gives the earlier lines of an interface the name that a line gives it now. Returns its bus address and that name.
fn rename(text: &str, found: &mut [Found]) -> Option<(String, String)> {
    let old = text.split_once(": renamed from ")?.1.split(' ').next()?;
    let device = Device::of(text).filter(|device| !device.name.is_empty() && !device.bus.is_empty())?;
    let own = found.iter_mut().filter(|one| one.line.interface == old && (one.bus.is_empty() || one.bus == device.bus));
    own.for_each(|one| one.line.interface = device.name.into());
    Some((device.bus.into(), device.name.into()))
}

/// Some lines name only the device's bus address, and a few nothing at all.
fn name_the_lines(found: &mut [Found], mut by_bus: HashMap<String, String>) {
    let named = || found.iter().filter(|one| !one.line.interface.is_empty() && !one.line.event.is_the_hosts());
    by_bus.extend(named().filter(|one| !one.bus.is_empty()).map(|one| (one.bus.clone(), one.line.interface.clone())));
    let first = named().next().map(|one| one.line.interface.clone());
    let only = first.filter(|first| named().all(|one| one.line.interface == *first));
    // The watchdog's older line has the interface and the driver, and the driver's line beside it only the bus address.
    for (watchdog, own) in found.windows(2).flat_map(|pair| [(&pair[0], &pair[1]), (&pair[1], &pair[0])]) {
        let are_together = watchdog.driver == own.driver && own.line.at.distance(watchdog.line.at) <= ONE_COMPLAINT;
        if are_together && watchdog.bus.is_empty() && !watchdog.line.interface.is_empty() && !own.bus.is_empty() {
            by_bus.entry(own.bus.clone()).or_insert_with(|| watchdog.line.interface.clone());
        }
    }
    for one in found.iter_mut().filter(|one| one.line.interface.is_empty() && !one.line.event.is_the_hosts()) {
        one.line.interface = match one.bus.is_empty() {
            true => only.clone().unwrap_or_else(|| NAMELESS.into()),
            false => by_bus.get(&one.bus).unwrap_or(&one.bus).clone(),
        };
    }
}

/// Takes the log's lines out of a text.
pub fn read(blocks: &mut [Block]) -> Log {
    let mut log = Log::default();
    let mut reader = Reader::default();
    let mut by_bus = HashMap::new();
    let mut at = Time::default();
    for line in blocks.iter_mut().flat_map(Block::open) {
        let text = line.text.as_str();
        let understood = reader.read(text, at);
        // `dmesg -H` gives each line's time as a step from the last, so those must all be followed.
        if understood.is_some() || text.starts_with('[') {
            at = stamp(text, at).unwrap_or(at);
        }
        by_bus.extend(rename(text, &mut log.found));
        if let Some(mut one) = understood {
            one.line.at = at;
            log.is_dated |=
                STAMPS[..2].iter().any(|pattern| pattern.is_match(&text[..text.floor_char_boundary(PREFIX)]));
            log.found.push(one);
        } else if is_logged(text) || text.split(' ').nth(1).is_some_and(|bus| bus.starts_with("0000:")) {
            log.passed_over.push(std::mem::take(&mut line.text));
        } else {
            continue;
        }
        line.taken = true;
    }
    // As `journalctl -r` prints it.
    if log.found.first().zip(log.found.last()).is_some_and(|(first, last)| first.line.at > last.line.at)
        && log.found.is_sorted_by_key(|one| std::cmp::Reverse(one.line.at))
    {
        log.found.reverse();
    }
    name_the_lines(&mut log.found, by_bus);
    log
}

/// The lines of several logs. Where dmesg and the journal both tell of an interface, the one that tells more is used.
pub fn together(logs: &[Log]) -> Vec<Found> {
    let mut told: HashMap<(&str, bool), usize> = HashMap::new();
    for log in logs {
        log.found.iter().for_each(|one| *told.entry((&one.line.interface, log.is_dated)).or_default() += 1);
    }
    let mut first_in: HashMap<(Time, &str, &str), usize> = HashMap::new();
    let mut all = Vec::new();
    for (number, log) in logs.iter().enumerate() {
        for one in &log.found {
            let LogLine { at, interface, text, .. } = &one.line;
            let tells = |is_dated| (told.get(&(interface.as_str(), is_dated)), is_dated);
            let is_new = *first_in.entry((*at, interface, text)).or_insert(number) == number;
            if is_new && tells(log.is_dated) > tells(!log.is_dated) {
                all.push(one.clone());
            }
        }
    }
    all
}

/// A driver prints a line for every overdue packet. Of each run, the one with the longest wait stands for all.
pub fn fold(lines: impl Iterator<Item = LogLine>) -> Vec<LogLine> {
    let mut folded: Vec<LogLine> = Vec::new();
    for line in lines {
        match folded.last_mut().filter(|last| line.repeats(last)) {
            Some(last) => last.take_in(line),
            None => folded.push(line),
        }
    }
    folded
}
