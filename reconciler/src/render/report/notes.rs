//! A report's closing lines: outages, hosts, books, blind spots, changes and pages.

use std::collections::BTreeSet;

use ledger::answer::Verdict;
use ledger::daily_report::{BookCounts, CauseCount, Pages, Report, Silent, WanWay};
use ledger::model::text::{self, count, number, percent, some_of};
use ledger::model::time::SLOT;

use super::{Shown, length};

/// The first three of `names`, which are some of `all`.
fn first_of(names: impl IntoIterator<Item = impl AsRef<str>>, all: usize) -> String {
    let more = if all > 3 { format!(" and {} more", number(all as u64 - 3)) } else { String::new() };
    some_of(names.into_iter().take(3)) + &more
}

fn cause(one: &CauseCount) -> String {
    let parts = [
        (one.affected.saturating_sub(one.minor), "affected"),
        (one.minor, "slightly affected"),
        (one.at_risk, "at risk"),
    ];
    let parts = parts.into_iter().filter(|(hosts, _)| *hosts > 0);
    let parts: Vec<String> = parts.map(|(hosts, how)| format!("{} {how}", count(hosts, "host"))).collect();
    let names = first_of(&one.hosts, one.affected + one.at_risk);
    let shared = one.shared.as_ref().map(|fact| format!("; all have {fact}")).unwrap_or_default();
    format!("{}: {} ({names}){shared}", one.cause.name(), parts.join(", "))
}

/// The causes, or an all-clear if there is one; and what the search for causes did not reach.
fn hosts(report: &Report) -> Vec<String> {
    let checked = report.hosts_checked.as_ref();
    let mut lines: Vec<String> = report.host_causes.iter().map(cause).collect();
    if lines.is_empty() {
        lines.push(match checked.map_or(report.blind.agents, |checked| checked.watched) {
            0 if report.blind.agents == 0 => "no agent reported".into(),
            0 => "unknown: no agent watched a host's health".into(),
            watched => format!("no cause found on {}", count(watched, "host")),
        });
    }
    let Some(checked) = checked else { return lines };
    if checked.no_data > 0 {
        let names = first_of(&checked.no_data_hosts, checked.no_data);
        lines.push(format!("no data for {} ({names})", count(checked.no_data, "host")));
    }
    lines.extend((!checked.not_checked.is_empty()).then(|| format!("not checked: {}", checked.not_checked.join("; "))));
    lines
}

fn books(books: &BookCounts) -> Option<String> {
    let accepted = if books.accepted > 0 { format!(" ({} accepted)", books.accepted) } else { String::new() };
    let parts = [
        (books.balanced, "balanced".to_owned()),
        (books.gap, format!("with a gap{accepted}")),
        (books.overclaimed, "overclaimed".into()),
        (books.unknown, "unknown".into()),
    ];
    let parts =
        parts.iter().filter(|(links, _)| *links > 0).map(|(links, how)| format!("{} {how}", number(*links as u64)));
    Some(format!("{}: {}", count(books.links, "link"), parts.reduce(|a, b| format!("{a}, {b}"))?))
}

fn largest_gap(report: &Report) -> Option<String> {
    let way = report.links.iter().filter(|way| way.verdict == Verdict::Gap).max_by_key(|way| way.unclaimed_bytes)?;
    let bytes = u64::try_from(way.unclaimed_bytes?).ok()?;
    Some(format!("the largest gap between sites: {} on {}, {}", text::volume(bytes), way.link, way.way))
}

fn flows(way: &WanWay) -> impl Iterator<Item = String> {
    let lines = way.unclaimed_flows.iter().take(3).map(|flow| flow.words()).chain(way.flow_problem.clone());
    lines.map(|line| format!("{}, {}: {line}", way.link, way.way))
}

fn blind(report: &Report) -> Vec<String> {
    let blind = &report.blind;
    let silent = |some: usize, all: usize, noun: &str, longest: &[Silent]| {
        let names = longest.iter().map(|one| format!("{} {}", one.name, length(one.seconds)));
        (some > 0)
            .then(|| format!("{some} of {} {noun} silent ({})", number(all.max(some) as u64), first_of(names, some)))
    };
    let not_running: BTreeSet<&String> = report.links.iter().flat_map(|way| &way.agents_not_running).collect();
    let spots = [
        (blind.downtime_seconds >= 60.0)
            .then(|| format!("Reconcile itself was not running for {}", length(blind.downtime_seconds))),
        silent(blind.silent_switch_count, blind.switches, "switches", &blind.silent_switches),
        silent(blind.silent_agent_count, blind.agents, "agents", &blind.silent_agents),
        (!not_running.is_empty()).then(|| format!("no agent ran on {} for some of the time", some_of(&not_running))),
        (blind.counters_only > 0).then(|| format!("{} on counters only", count(blind.counters_only, "agent"))),
        (report.completeness < 0.995).then(|| {
            format!("{} of the data is missing, and is never counted as idle", percent(1.0 - report.completeness))
        }),
    ];
    let spots: Vec<String> = spots.into_iter().flatten().collect();
    if spots.is_empty() { vec!["nothing was silent for a minute or more".into()] } else { spots }
}

fn pages(pages: &Pages) -> Option<String> {
    let parts = [
        (pages.sent, "sent"),
        (pages.undelivered, "NOT delivered"),
        (pages.would_have_paged, "not sent, since PagerDuty has no routing key"),
        (pages.silenced, "silenced"),
    ];
    let parts = parts.iter().filter(|(number, _)| *number > 0).map(|(number, how)| format!("{number} {how}"));
    parts.reduce(|a, b| format!("{a}; {b}"))
}

impl Shown<'_> {
    /// `state` is how it was down, and `lasts` whether it had not come up by the end of the span.
    fn outage(&self, link: &str, state: &str, time: &str, lasts: bool) -> String {
        if !lasts {
            format!("{link} was {state} {time}")
        } else if self.report.made_at.since(self.report.end) <= SLOT {
            format!("{link} is still {state}: {time}")
        } else {
            format!("{link} was still {state} at the end of the span: {time}")
        }
    }

    fn outages(&self, way: &WanWay) -> impl Iterator<Item = String> {
        let failed = way.down.first().map(|first| {
            let times = if way.down.len() > 1 { format!(" in {} outages", way.down.len()) } else { String::new() };
            let time = format!("{}{times}, from {}", length(way.down_seconds.unwrap_or(0.0)), self.minute(first.start));
            self.outage(&way.link, "down", &time, way.still_down)
        });
        let meant = (way.shut_down_seconds > 0.0).then(|| {
            self.outage(&way.link, "administratively down", &length(way.shut_down_seconds), way.still_shut_down)
        });
        failed.into_iter().chain(meant)
    }

    /// Each label with its lines.
    pub(super) fn notes(&self) -> Vec<(&'static str, Vec<String>)> {
        let report = self.report;
        let has_data = report.has_data();
        let one_way = report.links.chunk_by(|a, b| a.link == b.link).map(|both| &both[0]);
        let changes = report.changes.iter().map(|change| format!("{} {}", self.minute(change.at), change.what));
        let miscabled = some_of(report.disagreements.iter().map(|one| &one.port));
        let miscabled =
            (!miscabled.is_empty()).then(|| format!("not as configured: {miscabled}. See `reconcile status`"));
        let restated = if report.restated.is_empty() { "nothing".into() } else { report.restated.join(", ") };
        let all = [
            ("Down", one_way.flat_map(|way| self.outages(way)).collect()),
            ("Hosts", hosts(report)),
            ("Books", books(&report.books).into_iter().chain(largest_gap(report)).collect()),
            ("Flows", report.links.iter().chain(&report.fabric).flat_map(flows).collect()),
            ("Blind", blind(report)),
            ("Changes", Vec::from_iter((!report.changes.is_empty()).then(|| some_of(changes)))),
            ("Cabling", Vec::from_iter(miscabled)),
            ("Pages", Vec::from_iter(pages(&report.pages).or(has_data.then(|| "none".into())))),
            ("Restated", Vec::from_iter(report.revision.map(|_| restated))),
        ];
        all.into_iter().filter(|(_, lines)| !lines.is_empty()).collect()
    }
}
