//! What changed against the time before: new, worse, still there, and cleared.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::findings::{Finding, FindingKind, Paging, Severity, State};
use crate::model::time::{Span, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    New,
    Worse,
    Cleared,
    #[default]
    #[serde(other)]
    Ongoing,
}

/// All the findings of one subject, on the same switches and links.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exception {
    pub trend: Trend,
    /// The id and the summary of the gravest and longest.
    pub finding: String,
    pub summary: String,
    pub kind: FindingKind,
    pub severity: Severity,
    pub since: Time,
    pub episodes: usize,
    /// How long it held and on how many hosts, in the span and in as long a time before.
    pub seconds: f64,
    pub seconds_before: f64,
    pub hosts: usize,
    pub hosts_before: usize,
}

pub fn of(findings: &[Finding], span: Span, lasting: Duration) -> Vec<Exception> {
    let before = Span::new(span.start - span.duration(), span.start);
    let matters = |one: &&Finding| {
        let was_due = one.paged_at.is_some() || one.paging == Paging::Late;
        one.state != State::Retracted
            && !matches!(one.paging, Paging::Accepted | Paging::Silenced)
            && (was_due || one.spells.length() >= lasting)
    };
    let mut by_key: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in findings.iter().filter(matters) {
        by_key.entry((finding.subject.key(), &finding.switches, &finding.links)).or_default().push(finding);
    }
    let exception = |all: Vec<&Finding>| {
        let [now, then] =
            [span, before].map(|time| all.iter().copied().filter(|one| one.spells.overlaps(time)).collect::<Vec<_>>());
        let size = |those: &[&Finding], time| {
            let hosts = those.iter().flat_map(|one| &one.hosts).collect::<BTreeSet<_>>().len();
            (those.iter().map(|one| one.spells.within(time).as_secs_f64()).sum::<f64>(), hosts)
        };
        let ((seconds, hosts), (seconds_before, hosts_before)) = (size(&now, span), size(&then, before));
        let worst = |those: &[&Finding]| those.iter().map(|one| one.severity).max();
        // One that ran over midnight is not worse for having had more of this day than of the last.
        let is_one_episode = now.len() == 1 && now == then;
        let trend = match () {
            () if now.is_empty() => Trend::Cleared,
            () if then.is_empty() => Trend::New,
            () if !is_one_episode
                && (seconds > seconds_before * 1.5 || hosts > hosts_before || worst(&now) > worst(&then)) =>
            {
                Trend::Worse
            }
            () if is_one_episode && now[0].closed_at.is_some_and(|at| at < span.end) && seconds < seconds_before => {
                Trend::Cleared
            }
            () => Trend::Ongoing,
        };
        let main =
            *if now.is_empty() { &then } else { &now }.iter().max_by_key(|one| (one.severity, one.spells.length()))?;
        Some(Exception {
            trend,
            finding: main.id.clone(),
            summary: main.summary.clone(),
            kind: main.subject.kind,
            severity: main.severity,
            since: main.start,
            episodes: now.len(),
            seconds,
            seconds_before,
            hosts,
            hosts_before,
        })
    };
    let mut all: Vec<Exception> = by_key.into_values().filter_map(exception).collect();
    all.sort_by_key(|one| (one.trend == Trend::Cleared, one.trend, Reverse(one.severity), one.kind));
    all
}
