//! The command line's words for an answer, so that a page says the same.

use jiff::tz::TimeZone;
use ledger::answer::Explanation;
use ledger::daily_report::Report;
use ledger::model::text::printable;
use ledger::query::owner_usage::Who;
use ledger::usage::Usage;
use ledger::usage::diff::Diff;
use ledger::usage::growth::Growth;
use schemars::JsonSchema;
use serde::Serialize;
use terminal::{diagnosis, now};

use super::explain::in_order;
use crate::answers::findings::{FindingAnswer, Findings};
use crate::answers::hosts::{HostAnswer, Hosts};

#[derive(Serialize, JsonSchema)]
pub struct Words {
    /// The answer in a few sentences.
    opening: Vec<String>,
    /// What to do about it, or how to read it. A line that is to be typed is indented.
    next: Vec<String>,
    /// All that the command prints.
    text: String,
}

fn words(opening: Vec<String>, next: Vec<String>, text: String) -> Words {
    let [opening, next] = [opening, next].map(|lines| lines.iter().map(|line| printable(line)).collect());
    Words { opening, next, text }
}

fn next(answer: &Explanation) -> Vec<String> {
    in_order(answer).map(|both| super::next::steps(answer, both)).unwrap_or_default()
}

pub fn explain(answer: &Explanation, zone: &TimeZone) -> Words {
    let opening = in_order(answer).map(|both| super::explain::opening(answer, both, zone, now()));
    words(opening.unwrap_or_default(), next(answer), super::explain(answer, zone, now()))
}

pub fn usage(answer: &Usage, zone: &TimeZone) -> Words {
    words(super::usage::opening(answer), super::usage::notes(answer), super::usage::text(answer, zone))
}

pub fn diff(answer: &Diff, zone: &TimeZone) -> Words {
    words(super::diff::opening(answer), vec![super::diff::no_change(answer).into()], super::diff::text(answer, zone))
}

pub fn growth(answer: &Growth, zone: &TimeZone) -> Words {
    words(super::growth::opening(answer), Vec::new(), super::growth::text(answer, zone))
}

pub fn host(answer: &HostAnswer, zone: &TimeZone) -> Words {
    let fixes = if answer.from_records { Vec::new() } else { diagnosis::remedies(&answer.diagnosis) };
    words(super::incidents::opening(answer, zone), fixes, super::host(answer, zone))
}

pub fn hosts(answer: &Hosts, zone: &TimeZone) -> Words {
    words(super::hosts::opening(answer), Vec::new(), super::hosts(answer, zone))
}

pub fn who(answer: &Who, zone: &TimeZone) -> Words {
    words(super::owners::opening(answer), Vec::new(), super::who(answer, zone))
}

pub fn findings(answer: &Findings, zone: &TimeZone) -> Words {
    words(Vec::new(), Vec::new(), super::findings(answer, zone))
}

pub fn finding(answer: &FindingAnswer, zone: &TimeZone) -> Words {
    let latest = answer.answers.latest.as_ref();
    let next =
        latest.and_then(|one| one.explanation.as_ref().map(next).or(one.diagnosis.as_ref().map(diagnosis::remedies)));
    words(vec![answer.finding.summary.clone()], next.unwrap_or_default(), super::finding(answer, zone, now()))
}

pub fn report(answer: &Report, zone: &TimeZone) -> Words {
    words(vec![answer.summary.clone()], Vec::new(), super::report::Shown::new(answer, Some(zone.clone())).text())
}
