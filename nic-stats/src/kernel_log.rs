//! Lines of the kernel's log that tell of a stall or a reset. `kernel_log.toml` lists them.

use std::sync::LazyLock;
use std::time::Duration;

use ledger::model::host_health::{Event, LogLine};
use ledger::model::time::Time;
use regex_lite::Regex;
use serde::Deserialize;

/// Longer than any line that the kernel prints.
const LONGEST: usize = 2048;
const QUOTED: usize = 200;

struct Patterns {
    lines: Vec<(Event, Regex)>,
    device: Regex,
    watchdog: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        lines: Vec<(Event, String)>,
    }
    let regex = |pattern: &str| Regex::new(pattern).expect("the tests compile every pattern");
    let file: File = toml::from_str(include_str!("../kernel_log.toml")).expect("the tests read kernel_log.toml");
    Patterns {
        lines: file.lines.iter().map(|(event, pattern)| (*event, regex(pattern))).collect(),
        device: regex(
            r"(?<driver>\w+) (?<bus>[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|virtio\d+)(?: (?<name>[^\s:]+))?: ",
        ),
        watchdog: regex(r"NETDEV WATCHDOG: (?<name>\S+) \((?<driver>\w+)\)"),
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

/// Whatever comes before the message is passed over.
pub fn read(text: &str, at: Time) -> Option<Found> {
    // Most lines of a long log are nothing like these, and are passed over without a pattern being tried.
    let words = ["Tx", "TX", "tx c", "ransmit", "napi", "alive", "MSIX", "admin queue", "eset", "lockup"];
    if text.len() > LONGEST || !words.iter().any(|word| text.contains(word)) {
        return None;
    }
    let (event, parts) = PATTERNS.lines.iter().find_map(|(event, pattern)| Some((*event, pattern.captures(text)?)))?;
    let number = |group| parts.name(group).and_then(|digits| digits.as_str().parse::<u32>().ok());
    let prefix = PATTERNS.device.captures(text);
    let begins = prefix.as_ref().map_or(parts.get(0)?.start(), |prefix| prefix.get(0).map_or(0, |all| all.end()));
    let device = prefix.or_else(|| PATTERNS.watchdog.captures(text));
    let of_device =
        |group| device.as_ref().and_then(|device| device.name(group)).map_or("", |part| part.as_str()).to_owned();
    let message = text[begins..].trim_start_matches(": ").trim_end();
    let stuck = number("micros").map(|micros| Duration::from_micros(micros.into()));
    let line = LogLine {
        at,
        event,
        interface: of_device("name"),
        queue: number("queue"),
        core: number("core"),
        stuck: stuck.or(number("seconds").map(|seconds| Duration::from_secs(seconds.into()))).unwrap_or_default(),
        process: parts.name("process").map(|name| ledger::model::text::bounded(name.as_str())),
        pid: number("pid"),
        text: message[..message.floor_char_boundary(QUOTED)].into(),
        lines: 1,
    };
    Some(Found { line, driver: of_device("driver"), bus: of_device("bus") })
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
