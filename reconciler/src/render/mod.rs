//! Answers in words: the answer first, at most 100 columns, and nothing that a terminal would obey.

pub mod access;
mod changes;
mod claims;
mod detours;
mod device;
pub mod diff;
mod explain;
mod findings;
mod flows;
mod gap;
pub mod growth;
mod harm;
mod hosts;
mod incidents;
mod lists;
pub mod monthly;
mod next;
mod owners;
pub mod report;
mod servers;
mod silences;
mod talkers;
mod test_pages;
#[cfg(test)]
mod tests;
pub mod usage;
pub mod words;
mod working;

use ledger::answer::{Condition, Direction, Verdict};
use terminal::layout::{WIDTH, clock, labelled, sentence, span};

pub use changes::changes;
pub use explain::explain;
pub use findings::{command, evidence, finding, finding_line, findings};
pub use hosts::{host, hosts};
pub use lists::{links, status};
pub use owners::{coverage, who};
pub use silences::{silence, silences};
pub use test_pages::{test_pages, tested};

fn stamp(at: ledger::model::time::Time, zone: &jiff::tz::TimeZone) -> String {
    at.timestamp().to_zoned(zone.clone()).strftime("%F %T").to_string()
}

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Balanced => "balanced",
        Verdict::Gap => "GAP",
        Verdict::Overclaimed => "OVERCLAIMED",
        Verdict::Unknown => "unknown",
    }
}

fn condition(condition: Condition) -> &'static str {
    match condition {
        Condition::Ok => "ok",
        Condition::Full => "FULL",
        Condition::Lossy => "LOSSY",
        Condition::Degraded => "DEGRADED",
        Condition::Down => "DOWN",
        Condition::Unknown => "unknown",
    }
}

/// Whether something goes on, or is over.
#[derive(Clone, Copy, PartialEq)]
enum Tense {
    Present,
    Past,
}

impl Tense {
    /// Of what was last seen at `end`.
    fn of(end: ledger::model::time::Time, now: ledger::model::time::Time) -> Self {
        if now.since(end) < std::time::Duration::from_secs(90) { Self::Present } else { Self::Past }
    }

    fn only_if(self, goes_on: bool) -> Self {
        if goes_on { self } else { Self::Past }
    }

    fn verb<'a>(self, present: &'a str, past: &'a str) -> &'a str {
        if self == Self::Present { present } else { past }
    }
}

/// "And 1,200 more", of the rows that a list leaves out.
fn and_more(left_out: usize) -> String {
    format!("And {} more", ledger::model::text::number(left_out as u64))
}

/// `part` of `whole`, if both are known and there is a whole.
fn share(part: Option<u64>, whole: Option<u64>) -> Option<f64> {
    Some(part? as f64 / whole.filter(|&whole| whole > 0)? as f64)
}

fn mean_rate(bytes: u64, direction: &Direction) -> ledger::model::traffic::Rate {
    ledger::model::traffic::Rate::of(
        bytes,
        std::time::Duration::try_from_secs_f64(direction.seconds).unwrap_or_default(),
    )
}

fn rate(bytes: u64, direction: &Direction) -> String {
    ledger::model::text::rate(mean_rate(bytes, direction))
}

/// Quoted if a shell would not take it as it is.
pub fn argument(text: &str) -> String {
    let plain = text.chars().all(|c| c.is_alphanumeric() || "-_.:/".contains(c)) && !text.starts_with('-');
    if plain { text.into() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

/// `lines` under a heading; nothing if there are none.
fn under(heading: &str, lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| labelled("", 2, &line)).collect();
    if body.is_empty() { body } else { format!("{heading}\n{body}") }
}
