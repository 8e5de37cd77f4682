//! The findings of a span: those that are still to act on, and how each compares with the time before.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnose::fleet_correlation::Host;
use crate::findings::{Finding, FindingKind, Paging, Severity, State, number};
use crate::model::intervals::Intervals;
use crate::model::time::{DAY, MINUTE, Span, Time};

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
    /// The id and the summary of the open one, or else of the gravest and longest. The length in the summary is of
    /// the report's span; for one that did not hold in that, it is of as long a time before.
    pub finding: String,
    pub summary: String,
    pub kind: FindingKind,
    pub severity: Severity,
    /// When the report was made. `None` in a report that an earlier release made.
    pub state: Option<State>,
    /// When it began, when it was last seen and when it was resolved, any of which can be outside the span.
    pub since: Time,
    pub last_seen: Option<Time>,
    pub resolved_at: Option<Time>,
    pub episodes: usize,
    /// How long it held and on how many hosts, in the span and in as long a time before.
    pub seconds: f64,
    pub seconds_before: f64,
    pub hosts: usize,
    pub hosts_before: usize,
}

impl Exception {
    pub fn is_open(&self) -> bool {
        self.state.map_or(self.trend != Trend::Cleared, State::is_live)
    }

    /// Which day of its life it had reached by `end`: the first is its first 24 hours.
    pub fn day(&self, end: Time) -> u64 {
        self.last_seen.map_or(end, |last| last.min(end)).since(self.since).as_secs() / DAY.as_secs() + 1
    }
}

/// The findings of one subject that held in some time.
struct Episodes<'a> {
    findings: Vec<&'a Finding>,
    seconds: f64,
}

impl<'a> Episodes<'a> {
    fn of(all: &[&'a Finding], time: Span) -> Self {
        let findings: Vec<&Finding> = all.iter().copied().filter(|one| one.spells.overlaps(time)).collect();
        let held: Intervals = findings.iter().flat_map(|one| one.spells.clipped(time)).collect();
        Self { findings, seconds: held.length().as_secs_f64() }
    }

    fn hosts(&self) -> BTreeSet<&'a str> {
        self.findings.iter().flat_map(|one| &one.hosts).map(String::as_str).collect()
    }

    fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|one| one.severity).max()
    }
}

fn trend(now: &Episodes, then: &Episodes, is_open: bool, span: Span) -> Trend {
    let is_one_episode = now.findings.len() == 1 && now.findings == then.findings;
    let has_grown =
        now.seconds > then.seconds * 1.5 || now.hosts().len() > then.hosts().len() || now.worst() > then.worst();
    match &now.findings[..] {
        // The data could not show whether it held.
        [] if is_open => Trend::Ongoing,
        [] => Trend::Cleared,
        // One that ran over midnight is not worse for having had more of this day than of the last.
        [only] if is_one_episode => {
            let has_ended = only.closed_at.is_some_and(|at| at < span.end) && now.seconds < then.seconds;
            if has_ended && !is_open { Trend::Cleared } else { Trend::Ongoing }
        }
        all if then.findings.is_empty() && all.iter().all(|one| one.start >= span.start) => Trend::New,
        _ if has_grown && !then.findings.is_empty() => Trend::Worse,
        _ => Trend::Ongoing,
    }
}

/// `all` are of one subject, and `fleet` are the hosts with the causes that they had in `span`.
fn exception(all: &[&Finding], span: Span, fleet: &[Host]) -> Option<Exception> {
    let before = Span::new(span.start - span.duration(), span.start);
    let now = Episodes::of(all, span);
    let then = Episodes::of(all, before);
    let open: Vec<&Finding> = all.iter().copied().filter(|one| one.state.is_live() && one.start < span.end).collect();
    let candidates = [&open, &now.findings, &then.findings].into_iter().find(|those| !those.is_empty())?;
    let main = *candidates.iter().max_by_key(|one| (one.severity, one.spells.within(span), one.spells.length()))?;
    // A finding lists the hosts of all its time.
    let mut hosts = now.hosts();
    if let Some(cause) = main.subject.cause.filter(|_| main.start < span.start || main.end > span.end) {
        let had_it = fleet.iter().filter(|host| host.causes.iter().any(|had| had.root == cause));
        hosts = had_it.filter_map(|host| hosts.get(host.name.as_str()).copied()).collect();
    }
    Some(Exception {
        trend: trend(&now, &then, !open.is_empty(), span),
        finding: main.id.clone(),
        summary: main.summary_within(if main.spells.overlaps(span) { span } else { before }),
        kind: main.subject.kind,
        severity: main.severity,
        state: Some(main.state),
        since: main.start,
        last_seen: Some(main.end),
        resolved_at: main.closed_at,
        episodes: now.findings.len(),
        seconds: now.seconds,
        seconds_before: then.seconds,
        hosts: hosts.len(),
        hosts_before: then.hosts().len(),
    })
}

/// Sites that go blind together have a finding each, and each of those names them all.
fn speaks_for(first: &Finding, other: &Finding) -> bool {
    number(&first.id) < number(&other.id)
        && other.subject.site.as_ref().is_some_and(|site| first.mentions_site(site))
        && (first.state.is_live(), first.severity) == (other.state.is_live(), other.severity)
        && first.start.distance(other.start).max(first.end.distance(other.end)) <= MINUTE
}

/// The open ones first, and of those the gravest.
pub fn of(findings: &[Finding], span: Span, lasting: Duration, fleet: &[Host]) -> Vec<Exception> {
    let matters = |one: &&Finding| {
        let was_due = one.paged_at.is_some() || one.paging == Paging::Late;
        one.state != State::Retracted
            && !matches!(one.paging, Paging::Accepted | Paging::Silenced)
            && (was_due || one.spells.length() >= lasting)
    };
    let mut by_key: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    let blind: Vec<&Finding> =
        findings.iter().filter(matters).filter(|one| one.subject.kind == FindingKind::Blind).collect();
    let is_its_own =
        |one: &&Finding| one.subject.kind != FindingKind::Blind || !blind.iter().any(|first| speaks_for(first, one));
    for finding in findings.iter().filter(matters).filter(is_its_own) {
        by_key.entry((finding.subject.key(), &finding.switches, &finding.links)).or_default().push(finding);
    }
    let mut all: Vec<Exception> = by_key.values().filter_map(|those| exception(those, span, fleet)).collect();
    all.sort_by_key(|one| {
        let ended_before = !one.is_open() && one.episodes == 0;
        let is_taken_on = one.state == Some(State::Acknowledged);
        (!one.is_open(), ended_before, Reverse(one.severity), is_taken_on, one.trend, one.kind, one.since)
    });
    all
}
