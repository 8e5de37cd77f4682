//! The kernel's log as dmesg, syslog and the journal print it.

use std::sync::LazyLock;
use std::time::Duration;

use ledger::model::time::Time;
use regex_lite::{Captures, Regex};

use super::tidy;
use crate::kernel_log::{self, Found};

const MONTHS: &str = "JanFebMarAprMayJunJulAugSepOctNovDec";
/// A line's stamp lies within this many bytes of its start.
const PREFIX: usize = 80;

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

/// The lines that tell of a stall or a reset, oldest first. One with no stamp has the time of the one before.
pub fn parse(text: &str) -> Vec<Found> {
    let (mut found, mut at) = (Vec::new(), Time::default());
    for line in tidy::lines(text) {
        let understood = kernel_log::read(&line, at);
        // `dmesg -H` gives each line's time as a step from the last, so those must all be followed.
        if understood.is_some() || line.starts_with('[') {
            at = stamp(&line, at).unwrap_or(at);
        }
        found.extend(understood.map(|mut one| {
            one.line.at = at;
            one
        }));
    }
    // As `journalctl -r` prints it.
    if found.first().zip(found.last()).is_some_and(|(first, last)| first.line.at > last.line.at)
        && found.is_sorted_by_key(|one| std::cmp::Reverse(one.line.at))
    {
        found.reverse();
    }
    found
}
