//! Lines of the kernel's log that tell of a stall, a reset, a lost link or a drop. `kernel_log.toml` lists them.

pub mod device;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use std::time::Duration;

use ledger::model::host_health::{Event, LogLine};
use ledger::model::text::bounded;
use ledger::model::time::Time;
use regex_lite::Regex;
use serde::Deserialize;

use crate::drivers::TABLE;
use device::Device;

/// Longer than any line that the kernel prints.
const LONGEST: usize = 2048;
const QUOTED: usize = 200;
/// The call trace of a failed allocation ends within this many lines.
const TRACE: u32 = 80;
/// A host whose containers come and go has no end of interfaces.
const LINKS_REMEMBERED: usize = 1024;

struct Pattern {
    event: Event,
    /// Every line that matches has this, in lower case. Looking for it is far quicker than matching.
    word: String,
    regex: Regex,
}

struct Patterns {
    lines: Vec<Pattern>,
    receiving: Regex,
    unpolled: Vec<Regex>,
    repeated: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        lines: Vec<(Event, String, String)>,
        receiving: String,
        unpolled: Vec<String>,
    }
    let regex = |pattern: &str| Regex::new(pattern).expect("the tests compile every pattern");
    let file: File = toml::from_str(include_str!("../kernel_log.toml")).expect("the tests read kernel_log.toml");
    Patterns {
        lines: file
            .lines
            .into_iter()
            .map(|(event, word, pattern)| Pattern { event, word, regex: regex(&pattern) })
            .collect(),
        receiving: regex(&file.receiving),
        unpolled: file.unpolled.iter().map(|pattern| regex(pattern)).collect(),
        repeated: regex(r"message repeated (\d+) times: \["),
    }
});

/// A line that was understood, and the device that it is about.
#[derive(Clone, Debug)]
pub struct Found {
    pub line: LogLine,
    /// Both are empty if the line does not tell.
    pub driver: String,
    pub bus: String,
}

fn quoted(message: &str) -> String {
    let message = message.trim_start_matches([':', ' ']).trim_end();
    message[..message.floor_char_boundary(QUOTED)].into()
}

/// How long the queue's poll had not run, unless the line says that none was due.
fn unpolled(text: &str) -> Option<Duration> {
    let parts = PATTERNS.unpolled.iter().find_map(|pattern| pattern.captures(text))?;
    let number: u32 = parts["number"].parse().ok().filter(|_| !text.contains("napi scheduled: 0"))?;
    let length = if &parts["unit"] == "u" { Duration::from_micros } else { Duration::from_millis };
    Some(length(number.into()))
}

fn blank(at: Time, event: Event, message: &str) -> LogLine {
    LogLine {
        at,
        event,
        interface: String::new(),
        queue: None,
        core: None,
        stuck: Duration::ZERO,
        process: None,
        pid: None,
        text: quoted(message),
        lines: 1,
    }
}

/// One line, by itself. Whatever comes before the message is passed over.
fn read(text: &str, at: Time) -> Option<Found> {
    let lower = text.to_ascii_lowercase();
    let mut likely = PATTERNS.lines.iter().filter(|pattern| lower.contains(&pattern.word));
    let (event, parts) = likely.find_map(|pattern| Some((pattern.event, pattern.regex.captures(text)?)))?;
    let start = parts.get(0)?.start();
    let device = Device::of(text).filter(|device| !event.is_the_hosts() && device.starts <= start);
    let Device { driver, bus, name, ends, .. } = device.unwrap_or(Device { ends: start, ..Device::default() });
    let name = parts.name("name").map_or(name, |name| name.as_str());
    let driver = parts.name("driver").map_or(driver, |driver| driver.as_str());
    // Disks and buses also have links, timeouts and resets.
    let is_a_nics = !name.is_empty() || TABLE.driver(driver).is_some();
    // A ticket's own sentences can speak of a timeout too.
    let is_prose = event == Event::TxTimeout && text[..start].trim_end().ends_with(char::is_alphabetic);
    let says_so = driver.is_empty() && !is_prose && (parts.name("anyones").is_none() || text.contains("NIC Link"));
    if !(event.is_the_hosts() || is_a_nics || says_so) {
        return None;
    }
    let number = |group| parts.name(group).and_then(|digits| digits.as_str().parse::<u32>().ok());
    let locked = number("seconds").map(|seconds| Duration::from_secs(seconds.into()));
    let overdue = matches!(event, Event::TxOverdue | Event::TxTimeout).then(|| unpolled(text)).flatten();
    let repeats = PATTERNS.repeated.captures(text).and_then(|parts| parts[1].parse().ok());
    let line = LogLine {
        interface: bounded(name),
        queue: number("queue"),
        core: number("core"),
        stuck: locked.or(overdue).unwrap_or_default(),
        process: parts.name("process").map(|name| bounded(name.as_str())),
        pid: number("pid"),
        lines: repeats.unwrap_or(1),
        ..blank(at, event, &text[ends.min(start)..])
    };
    Some(Found { line, driver: bounded(driver), bus: bounded(bus) })
}

/// Reads a log line by line, for what takes more than one line to tell.
#[derive(Debug, Default)]
pub struct Reader {
    /// A failed allocation, and how many more lines can be of its call trace.
    allocation: Option<(String, u32)>,
    /// Each interface's last change of link, and whether it was its bond that told of it.
    links: HashMap<String, (Event, bool)>,
    /// The interfaces that hung, and whose link has not come up since.
    hung: HashSet<String>,
}

impl Reader {
    /// A failed allocation is the network's only if its call trace is that of receiving.
    fn follow_trace(&mut self, text: &str, at: Time) -> Option<Found> {
        if let Some(start) = text.find("page allocation failure") {
            self.allocation = Some((quoted(&text[start..]), TRACE));
            return None;
        }
        let (message, left) = self.allocation.take()?;
        // A frame after a question mark is only a leftover on the stack.
        if let Some(frame) = PATTERNS.receiving.captures(text).filter(|_| !text.contains("? ")) {
            let line = blank(at, Event::NoMemoryToReceive, &format!("{message}, in {}", &frame[1]));
            return Some(Found { line, driver: String::new(), bus: String::new() });
        }
        self.allocation = left.checked_sub(1).filter(|_| !text.contains("Mem-Info")).map(|left| (message, left));
        None
    }

    /// Whether a bond tells of the change that its member's driver told of, or the other way round.
    fn is_an_echo(&mut self, line: &LogLine) -> bool {
        if !matches!(line.event, Event::LinkDown | Event::LinkUp) {
            return false;
        }
        let by_bond = line.text.contains("link status definitely");
        if self.links.get(&line.interface) == Some(&(line.event, !by_bond)) {
            return true;
        }
        if self.links.len() >= LINKS_REMEMBERED {
            self.links.clear();
            self.hung.clear();
        }
        self.links.insert(line.interface.clone(), (line.event, by_bond));
        false
    }

    /// Intel's drivers reset a device whose link is lost, only to empty its queues. The fault is then the link's.
    fn only_clears_queues(&mut self, line: &LogLine) -> bool {
        if line.event.starts_a_reset() && self.hung.len() < LINKS_REMEMBERED {
            self.hung.insert(line.interface.clone());
        } else if line.event == Event::LinkUp {
            self.hung.remove(&line.interface);
        }
        let is_down = self.links.get(&line.interface).is_some_and(|(last, _)| *last == Event::LinkDown);
        line.text.starts_with("Reset adapter") && is_down && !self.hung.contains(&line.interface)
    }

    /// Whether the line is one that is understood, though it may tell nothing new.
    pub fn knows(text: &str) -> bool {
        text.len() <= LONGEST && read(text, Time::default()).is_some()
    }

    pub fn read(&mut self, text: &str, at: Time) -> Option<Found> {
        if text.len() > LONGEST {
            return None;
        }
        let found = self.follow_trace(text, at).or_else(|| read(text, at))?;
        (!self.only_clears_queues(&found.line) && !self.is_an_echo(&found.line)).then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_of_a_line_is_read_and_the_one_with_swapped_numbers_is_not() {
        let event = |message: &str| {
            let found = read(&format!("ena 0000:00:05.0 ens5: {message}"), Time::default())?;
            assert_eq!((found.line.interface.as_str(), found.line.text.as_str()), ("ens5", message));
            Some((found.line.event, found.line.queue))
        };
        for (message, expected) in [
            ("Found a Tx that wasn't completed on time, qid 3, index 7.", Some((Event::TxOverdue, Some(3)))),
            ("TX hasn't completed, qid 2, index 9. 5100 msecs since last interrupt", Some((Event::TxOverdue, Some(2)))),
            ("[1/2] 12 new missed TX completions", Some((Event::TxOverdue, None))),
            ("The number of lost tx completions is above the threshold (130 > 128).", Some((Event::TxLost, None))),
            ("Lost TX completions are above the threshold (130 > 128).", Some((Event::TxLost, None))),
            ("[1/2] Lost TX completions are above threshold (130 > 128).", Some((Event::TxLost, None))),
            ("[2/2] qid: 41, napi CPU: 5", None),
            ("Transmit time out", Some((Event::TxTimeout, None))),
            ("NETDEV WATCHDOG: CPU: 3: transmit queue 6 timed out 5012 ms", Some((Event::TxTimeout, Some(6)))),
            ("Keep alive watchdog timeout.", Some((Event::KeepAliveLost, None))),
            ("ENA admin queue is not in running state!", Some((Event::DeviceFault, None))),
            ("Potential MSIX issue on Rx side Queue = 4. Reset the device", Some((Event::InterruptLost, Some(4)))),
            ("Trigger refill for ring 2", None),
            ("total_resets: 4", None),
        ] {
            assert_eq!(event(message), expected, "{message}");
        }
    }
}
