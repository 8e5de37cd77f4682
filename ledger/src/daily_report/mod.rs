//! The report on a day or any other span: exceptions first, then the links between sites, hosts and blind spots.

pub mod calendar;
pub mod ends;
mod exceptions;
mod teams;
#[cfg(test)]
mod tests;
mod wan;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Verdict;
use crate::diagnose::diagnosis::CauseKind;
use crate::diagnose::fleet_correlation::{self, Host};
use crate::diagnose::watched::NoData;
use crate::findings::{Finding, FindingKind, Paging, Severity};
use crate::model::text::{self, count, percent};
use crate::model::time::{Span, Time};
use crate::summary::tally::Tally;
use crate::topology::history::Change;
pub use exceptions::{Exception, Trend};
pub use teams::{TeamRow, Whose};
pub use wan::{LinkSources, Share, WanWay, wan_ways};

/// The most names in one list.
pub const LISTED: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BookCounts {
    pub links: usize,
    pub balanced: usize,
    /// At any time in the span, and those of them that were accepted.
    pub gap: usize,
    pub accepted: usize,
    pub overclaimed: usize,
    /// Throughout.
    pub unknown: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CauseCount {
    pub cause: CauseKind,
    pub affected: usize,
    pub at_risk: usize,
    /// Those of the affected on which it was too slight to page anyone.
    #[serde(default)]
    pub minor: usize,
    /// The first few.
    pub hosts: Vec<String>,
    /// What they all have, such as `image gpu-2026.11`.
    pub shared: Option<String>,
}

/// How far the search for hosts' causes reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostsChecked {
    /// Those that an agent watched for any of the span.
    pub watched: usize,
    /// Those that were silent throughout or whose agent is too old to look, and the first few of them.
    pub no_data: usize,
    pub no_data_hosts: Vec<String>,
    /// On those that were watched.
    pub not_checked: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Silent {
    pub name: String,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BlindSpots {
    pub switches: usize,
    pub agents: usize,
    pub counters_only: usize,
    /// For how long no server was listening. That is not counted against any switch or agent.
    pub downtime_seconds: f64,
    /// Silent for a minute or more, and the longest of those.
    pub silent_switch_count: usize,
    pub silent_agent_count: usize,
    pub silent_switches: Vec<Silent>,
    pub silent_agents: Vec<Silent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pages {
    /// Those that PagerDuty took, and those that it refused or has not taken yet.
    pub sent: usize,
    pub undelivered: usize,
    pub would_have_paged: usize,
    pub silenced: usize,
}

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Report {
    /// `None` for a span that is not one day.
    pub date: Option<String>,
    /// It was asked for as the days from one date to another.
    pub whole_days: bool,
    /// The one that its dates are in.
    pub zone: String,
    pub start: Time,
    pub end: Time,
    /// From 1; `None` for a report that was made for the asking, and is not kept.
    pub revision: Option<u32>,
    pub made_at: Time,
    pub simulated: bool,
    pub summary: String,
    /// The share of the span for which there is data.
    pub completeness: f64,
    /// The open ones first, and of those the gravest.
    pub exceptions: Vec<Exception>,
    pub links: Vec<WanWay>,
    /// The uplinks inside sites that were full, dropped frames or had a gap: at most 20 directions, the worst first.
    pub fabric: Vec<WanWay>,
    pub books: BookCounts,
    pub host_causes: Vec<CauseCount>,
    /// `None` in a report that an earlier release made.
    pub hosts_checked: Option<HostsChecked>,
    pub blind: BlindSpots,
    pub changes: Vec<Change>,
    /// Between the configuration and the switches when it was first made, if that was within a day.
    #[serde(default)]
    pub disagreements: Vec<crate::topology::discovery::Disagreement>,
    pub pages: Pages,
    /// Earlier days that were revised since the report before this one.
    pub restated: Vec<String>,
}

pub struct Sources<'a> {
    pub span: Span,
    pub now: Time,
    /// Samples of any later time are not due yet.
    pub known_until: Time,
    pub links: Vec<WanWay>,
    /// Of exactly the span.
    pub tally: Tally,
    /// Those of the span, and of as long a time before it.
    pub findings: &'a [Finding],
    /// A finding that held for less is no exception, unless it paged.
    pub lasting: Duration,
    pub hosts: &'a [Host],
    pub downtime: Duration,
}

fn longest(silent: BTreeMap<String, f64>) -> (usize, Vec<Silent>) {
    let mut all: Vec<Silent> = silent
        .into_iter()
        .filter(|(_, seconds)| *seconds >= 60.0)
        .map(|(name, seconds)| Silent { name, seconds })
        .collect();
    all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    (all.len(), all.into_iter().take(LISTED).collect())
}

fn host_causes(hosts: &[Host]) -> Vec<CauseCount> {
    let of = |(cause, _): (CauseKind, &str)| {
        let is_root = |host: &&Host| host.causes.iter().any(|had| had.root == cause);
        let (affected, at_risk): (Vec<&Host>, Vec<&Host>) =
            hosts.iter().filter(is_root).partition(|host| host.is_affected(Some(cause)));
        let names: Vec<String> = affected.iter().chain(&at_risk).take(LISTED).map(|host| host.name.clone()).collect();
        (!names.is_empty()).then(|| {
            let shared =
                fleet_correlation::telling_fact(hosts, Some(cause)).map(|(key, value)| format!("{key} {value}"));
            let minor = affected.iter().filter(|host| host.latest(Some(cause)).is_some_and(|had| had.minor)).count();
            CauseCount { cause, affected: affected.len(), at_risk: at_risk.len(), minor, hosts: names, shared }
        })
    };
    CauseKind::NAMES.into_iter().filter_map(of).collect()
}

fn hosts_checked(hosts: &[Host]) -> HostsChecked {
    let unwatched = || hosts.iter().filter(|host| host.no_data.is_some_and(NoData::is_a_blind_spot));
    HostsChecked {
        watched: hosts.iter().filter(|host| host.no_data.is_none()).count(),
        no_data: unwatched().count(),
        no_data_hosts: unwatched().take(LISTED).map(|host| host.name.clone()).collect(),
        not_checked: fleet_correlation::not_checked(hosts),
    }
}

impl Report {
    pub fn of(
        Sources { span, now, known_until, links, mut tally, findings, lasting, hosts, downtime }: Sources,
    ) -> Self {
        // A gap that is too small for any five minutes shows in their sum.
        if tally.links > 0 {
            for way in links.iter().filter(|way| way.verdict == Verdict::Gap) {
                ends::restate(&mut tally, &way.link, Verdict::Gap);
            }
        }
        let within = || findings.iter().filter(|finding| finding.spells.overlaps(span));
        let paged = |wanted: fn(&Finding) -> bool| {
            findings.iter().filter(|one| wanted(one) && one.paged_at.is_some_and(|at| span.contains(at))).count()
        };
        let is_accepted = |link: &&String| {
            within().any(|one| {
                one.subject.kind == FindingKind::Gap
                    && one.paging == Paging::Accepted
                    && one.subject.link.as_ref() == Some(link)
            })
        };
        let [gap, overclaimed, unknown] = [&tally.gap, &tally.overclaimed, &tally.unknown].map(|links| links.len());
        let (balanced, accepted) =
            (tally.links.saturating_sub(gap + overclaimed + unknown), tally.gap.iter().filter(is_accepted).count());
        let [(silent_switch_count, silent_switches), (silent_agent_count, silent_agents)] =
            [tally.silent_switches, tally.silent_agents].map(longest);
        let Tally { switches, agents, counters_only, .. } = tally;
        let due = Span::new(span.start, span.end.min(known_until));
        let mut report = Self {
            start: span.start,
            end: span.end,
            made_at: now,
            completeness: if due.is_empty() { 0.0 } else { (tally.seen / due.seconds()).clamp(0.0, 1.0) },
            exceptions: exceptions::of(findings, span, lasting, hosts),
            links,
            books: BookCounts { links: tally.links, balanced, gap, accepted, overclaimed, unknown },
            host_causes: host_causes(hosts),
            hosts_checked: Some(hosts_checked(hosts)),
            blind: BlindSpots {
                switches,
                agents,
                counters_only,
                downtime_seconds: downtime.as_secs_f64(),
                silent_switch_count,
                silent_agent_count,
                silent_switches,
                silent_agents,
            },
            pages: Pages {
                sent: paged(Finding::has_paged),
                undelivered: paged(|one| matches!(one.paging, Paging::Sending | Paging::Refused)),
                would_have_paged: paged(|one| one.paging == Paging::WouldHavePaged),
                silenced: within().filter(|one| one.paging == Paging::Silenced).count(),
            },
            ..Self::default()
        };
        report.summary = report.sum_up();
        report
    }

    pub fn to_act_on(&self) -> impl Iterator<Item = &Exception> {
        self.exceptions.iter().filter(|exception| exception.is_open())
    }

    pub fn resolved(&self) -> impl Iterator<Item = &Exception> {
        self.exceptions.iter().filter(|exception| !exception.is_open())
    }

    /// Without any, it cannot say that anything was well.
    pub fn has_data(&self) -> bool {
        self.completeness > 0.0
            || self.links.iter().any(|way| way.measured_bytes.is_some() || way.claimed_bytes > Some(0))
            || self.hosts_checked.as_ref().is_some_and(|hosts| hosts.watched > 0)
    }

    /// "3 to act on (1 critical); 2 resolved; ny-chi full 47 min; 93% of WAN bytes named".
    fn sum_up(&self) -> String {
        let open = self.to_act_on().count();
        let to_act_on = match self.to_act_on().filter(|one| one.severity == Severity::Critical).count() {
            0 => (open > 0).then(|| format!("{open} to act on")),
            critical => Some(format!("{open} to act on ({critical} critical)")),
        };
        if !self.has_data() {
            return to_act_on.map_or("no data".into(), |open| format!("no data; {open}"));
        }
        let resolved = self.resolved().filter(|one| one.episodes > 0).count();
        let longest = |word: &str, seconds: fn(&WanWay) -> Option<f64>| {
            let each = self.links.iter().filter_map(|way| Some((seconds(way).filter(|&some| some >= 1.0)?, &way.link)));
            let (seconds, link) = each.max_by(|a, b| a.0.total_cmp(&b.0))?;
            Some(format!("{link} {word} {}", text::duration(Duration::from_secs_f64(seconds))))
        };
        let sum =
            |part: fn(&WanWay) -> Option<u64>| self.links.iter().filter_map(part).fold(0, u64::saturating_add) as f64;
        let whole = sum(WanWay::whole_bytes);
        let hosts = self.hosts_checked.clone().unwrap_or_default();
        let parts = [
            to_act_on.or(Some("nothing to act on".into())),
            (resolved > 0).then(|| format!("{resolved} resolved")),
            longest("down", |way| way.down_seconds),
            longest("full", |way| way.full_seconds),
            (whole > 0.0).then(|| format!("{} of WAN bytes named", percent(sum(|way| way.named_bytes) / whole))),
            (self.links.is_empty()).then(|| format!("{} watched", count(hosts.watched, "host"))),
            (hosts.no_data > 0).then(|| format!("no health data for {}", count(hosts.no_data, "host"))),
            (self.completeness < 0.95).then(|| format!("data only {} complete", percent(self.completeness))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// Whether the figures are the same, whenever the two were made.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let totals = |report: &Self| -> Vec<_> {
            report
                .links
                .iter()
                .chain(&report.fabric)
                .map(|way| (way.measured_bytes, way.claimed_bytes, way.named_bytes, way.verdict))
                .collect()
        };
        // That a finding has been resolved since is no change to the span's figures.
        let ids = |report: &Self| -> BTreeSet<String> {
            report.exceptions.iter().filter(|one| one.episodes > 0).map(|one| one.finding.clone()).collect()
        };
        let checked = self.hosts_checked.as_ref().zip(other.hosts_checked.as_ref());
        totals(self) == totals(other)
            && checked.is_none_or(|(own, other)| own.watched == other.watched)
            && ids(self) == ids(other)
            && (&self.books, &self.host_causes) == (&other.books, &other.host_causes)
            && (self.completeness - other.completeness).abs() < 0.0005
    }
}
