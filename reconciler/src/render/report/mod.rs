//! A report as text, HTML and CSV. All three take their words from here.

mod html;
pub mod sheet;

use std::time::Duration;

use jiff::tz::TimeZone;
use ledger::answer::Verdict;
use ledger::daily_report::{CauseCount, Exception, Report, Share, Silent, Trend, WanWay};
use ledger::model::text::{self, count, fit, number, percent, printable, some_of, table};
use ledger::model::time::Span;
use ledger::model::traffic::Rate;

pub use html::html;
pub use sheet::csv;

use super::{labelled, sentence, share, span, stamp};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Html,
    Csv,
}

impl Format {
    pub fn ending(self) -> &'static str {
        ["txt", "html", "csv"][self as usize]
    }

    pub fn media_type(self) -> &'static str {
        ["text/plain; charset=utf-8", "text/html; charset=utf-8", "text/csv; charset=utf-8"][self as usize]
    }

    pub fn render(self, report: &Report) -> anyhow::Result<String> {
        match self {
            Self::Text => Ok(text(report)),
            Self::Html => Ok(html(report)),
            Self::Csv => csv(report),
        }
    }
}

fn zone(report: &Report) -> TimeZone {
    TimeZone::get(&report.zone).unwrap_or(TimeZone::UTC)
}

fn length(seconds: f64) -> String {
    text::duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// "Reconcile Tue 15 Dec: 3 to act on; ny-chi full 47 min; 93% of WAN bytes named".
pub fn subject(report: &Report) -> String {
    let [first, last] = [report.start, report.end - Duration::from_secs(1)]
        .map(|at| at.timestamp().to_zoned(zone(report)).strftime("%a %-d %b").to_string());
    let days = if first == last { first } else { format!("{first} to {last}") };
    printable(&format!("Reconcile {days}{}: {}", if report.simulated { " (simulated)" } else { "" }, report.summary))
}

fn standfirst(report: &Report) -> String {
    let (zone, whole) = (zone(report), Span::new(report.start, report.end));
    let made = stamp(report.made_at, &zone);
    let edition =
        report.revision.map_or(format!("Made on request, {made}"), |number| format!("Revision {number}, made {made}"));
    let so_far = if report.made_at < report.end { " so far" } else { "" };
    format!("{}. {edition}. Data {} complete{so_far}.", span(whole, &zone), percent(report.completeness))
}

fn trend(report: &Report, one: &Exception) -> String {
    match one.trend {
        Trend::New => "NEW".into(),
        Trend::Worse => "WORSE".into(),
        Trend::Cleared => "CLEARED".into(),
        Trend::Ongoing if one.since >= report.start => "AGAIN".into(),
        Trend::Ongoing => format!("DAY {}", report.start.since(one.since).as_secs() / 86_400 + 2),
    }
}

/// How long it held, against the time before.
fn extent(report: &Report, one: &Exception) -> String {
    let size = |seconds, hosts| {
        format!("{}{}", length(seconds), if hosts > 1 { format!(" on {hosts} hosts") } else { String::new() })
    };
    let before = (one.seconds_before > 0.0).then(|| format!("{} before", size(one.seconds_before, one.hosts_before)));
    let episodes = if one.episodes > 1 { format!(" in {} episodes", one.episodes) } else { String::new() };
    let now = (one.seconds > 0.0).then(|| format!("{}{episodes}", size(one.seconds, one.hosts)));
    format!(
        "{}; from {}",
        [now, before].into_iter().flatten().collect::<Vec<_>>().join(", "),
        &stamp(one.since, &zone(report))[..16]
    )
}

const COLUMNS: [&str; 8] = ["Capacity", "P95", "Last week", "Min full", "Named", "Unclaimed", "Volume", "Measured"];

/// The tables of links that have any, each with its title.
fn sections(report: &Report) -> impl Iterator<Item = (&'static str, &[WanWay])> {
    [("WAN", &report.links[..]), ("Troubled uplinks", &report.fabric)].into_iter().filter(|(_, ways)| !ways.is_empty())
}

/// Uplinks are told apart by their own switches, at whichever end those are.
fn label(section: &str, way: &WanWay) -> String {
    let Some(switches) = way.link.strip_suffix(":uplinks").filter(|_| section != "WAN") else {
        return fit(&way.way, 18);
    };
    format!("{} {}", fit(switches, 18), if way.from.starts_with(switches) { "up" } else { "down" })
}

/// A direction's figures, under [`COLUMNS`].
fn figures(report: &Report, way: &WanWay) -> [String; 8] {
    let load =
        |rate: Option<u64>| share(rate, way.capacity_bps).map(percent).or(rate.map(|rate| text::rate(Rate(rate))));
    let whole = way.measured_bytes.max(way.claimed_bytes);
    let unclaimed = share(way.unclaimed_bytes.map(|bytes| bytes.max(0).unsigned_abs()), whole).map(percent);
    let due = Span::new(report.start, report.end.min(report.made_at)).seconds();
    [
        way.capacity_bps.map(|capacity| text::rate(Rate(capacity))),
        load(way.p95_bps),
        load(way.last_week_p95_bps),
        way.full_seconds.map(|seconds| {
            if seconds > 0.0 && seconds < 30.0 { "<1".into() } else { format!("{:.0}", seconds / 60.0) }
        }),
        share(way.named_bytes, whole).map(percent),
        unclaimed.map(|share| if way.verdict == Verdict::Gap { format!("GAP {share}") } else { share }),
        way.measured_bytes.map(text::volume),
        Some(format!("{:.0}%", (way.measured_seconds / due * 100.0).clamp(0.0, 100.0))),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}

fn top(way: &WanWay, shares: &[Share]) -> String {
    let part = |one: &Share| {
        format!(
            "{}{} {}",
            fit(&one.name, 24),
            one.through.as_ref().map(|carrier| format!(" through {}", fit(carrier, 24))).unwrap_or_default(),
            share(Some(one.bytes), way.measured_bytes.max(way.claimed_bytes)).map_or("-".into(), percent)
        )
    };
    shares.iter().map(part).collect::<Vec<_>>().join(", ")
}

fn cause(one: &CauseCount) -> String {
    let parts = [
        (one.affected.saturating_sub(one.minor), "affected"),
        (one.minor, "slightly affected"),
        (one.at_risk, "at risk"),
    ];
    let parts = parts.into_iter().filter(|(hosts, _)| *hosts > 0);
    let parts: Vec<String> = parts.map(|(hosts, how)| format!("{} {how}", count(hosts, "host"))).collect();
    let more = (one.affected + one.at_risk).saturating_sub(3);
    let names = one.hosts.iter().take(3).map(String::as_str).collect::<Vec<_>>().join(", ");
    let shared = one.shared.as_ref().map(|fact| format!("; all have {fact}")).unwrap_or_default();
    format!(
        "{}: {} ({names}{}){shared}",
        one.cause.name(),
        parts.join(", "),
        if more > 0 { format!(" and {more} more") } else { String::new() }
    )
}

fn outages(report: &Report, way: &WanWay) -> Option<String> {
    let failed = way.down.first().map(|first| {
        let times = if way.down.len() > 1 { format!(" in {} outages", way.down.len()) } else { String::new() };
        let time = length(way.down_seconds.unwrap_or(0.0));
        format!("down {time}{times}, from {}", &stamp(first.start, &zone(report))[..16])
    });
    let meant =
        (way.shut_down_seconds > 0.0).then(|| format!("administratively down {}", length(way.shut_down_seconds)));
    Some(format!("{} was {}", way.link, failed.into_iter().chain(meant).reduce(|a, b| format!("{a}, and {b}"))?))
}

/// An all-clear for the hosts if there is one, and what the search for causes did not reach.
fn hosts_checked(report: &Report) -> Vec<String> {
    let checked = report.hosts_checked.as_ref();
    let mut lines = Vec::from_iter(report.host_causes.is_empty().then(|| {
        match checked.map_or(report.blind.agents, |checked| checked.watched) {
            0 if report.blind.agents == 0 => "no agent reported".into(),
            0 => "unknown: no agent watched a host's health".into(),
            watched => format!("no cause found on {}", count(watched, "host")),
        }
    }));
    let Some(checked) = checked else { return lines };
    if checked.no_data > 0 {
        let names = checked.no_data_hosts.iter().take(3).map(String::as_str).collect::<Vec<_>>().join(", ");
        let more = if checked.no_data > 3 { format!(" and {} more", checked.no_data - 3) } else { String::new() };
        lines.push(format!("no data for {} ({names}{more})", count(checked.no_data, "host")));
    }
    lines.extend((!checked.not_checked.is_empty()).then(|| format!("not checked: {}", checked.not_checked.join("; "))));
    lines
}

/// The closing lines, each with its label.
fn notes(report: &Report) -> Vec<(&'static str, String)> {
    let (books, blind, pages) = (&report.books, &report.blind, &report.pages);
    let one_way = report.links.chunk_by(|a, b| a.link == b.link).map(|both| &both[0]);
    let mut notes: Vec<_> = one_way.filter_map(|way| Some(("Down", outages(report, way)?))).collect();
    notes.extend(report.host_causes.iter().map(|one| ("Hosts", cause(one))));
    notes.extend(hosts_checked(report).into_iter().map(|line| ("Hosts", line)));
    let accepted = if books.accepted > 0 { format!(" ({} accepted)", books.accepted) } else { String::new() };
    let [balanced, unknown] = [books.balanced, books.unknown].map(|links| number(links as u64));
    notes.extend((books.links > 0).then(|| {
        (
            "Books",
            format!(
                "{}: {balanced} balanced, {} gap{accepted}, {} overclaimed, {unknown} unknown",
                count(books.links, "link"),
                books.gap,
                books.overclaimed
            ),
        )
    }));
    let largest = report.links.iter().filter(|way| way.verdict == Verdict::Gap).max_by_key(|way| way.unclaimed_bytes);
    let largest = largest.and_then(|way| Some((way, u64::try_from(way.unclaimed_bytes?).ok()?)));
    notes.extend(
        largest.map(|(way, bytes)| {
            ("Largest", format!("unclaimed: {} on {}, {}", text::volume(bytes), way.link, way.way))
        }),
    );
    for way in report.links.iter().chain(&report.fabric) {
        let flows = way.unclaimed_flows.iter().take(3).map(|flow| flow.words());
        let lines = flows.chain(way.flow_problem.clone());
        notes.extend(lines.map(|line| ("Flows", format!("{}, {}: {line}", way.link, way.way))));
    }
    let silent = |some: usize, all: usize, noun: &str, longest: &[Silent]| {
        let names = longest.iter().take(3).map(|one| format!("{} {}", one.name, length(one.seconds)));
        (some > 0).then(|| format!("{some} of {} {noun} silent ({})", number(all as u64), some_of(names)))
    };
    let spots = [
        (blind.downtime_seconds >= 60.0)
            .then(|| format!("Reconcile itself was not running for {}", length(blind.downtime_seconds))),
        silent(blind.silent_switch_count, blind.switches, "switches", &blind.silent_switches),
        silent(blind.silent_agent_count, blind.agents, "agents", &blind.silent_agents),
        (blind.counters_only > 0).then(|| format!("{} on counters only", count(blind.counters_only, "agent"))),
        (report.completeness < 0.995).then(|| {
            format!("{} of the data is missing, and is left out of every figure", percent(1.0 - report.completeness))
        }),
    ];
    notes.push((
        "Blind",
        spots
            .into_iter()
            .flatten()
            .reduce(|a, b| format!("{a}; {b}"))
            .unwrap_or("nothing was silent for a minute or more".into()),
    ));
    notes.extend(
        (!report.changes.is_empty()).then(|| ("Changes", some_of(report.changes.iter().map(|change| &change.what)))),
    );
    let miscabled = report.disagreements.iter().map(|one| &one.port);
    notes.extend(
        (!report.disagreements.is_empty())
            .then(|| ("Cabling", format!("not as configured: {}. See `reconcile status`", some_of(miscabled)))),
    );
    let unsent = if pages.would_have_paged > 0 {
        format!(", {} that would have with a routing key", pages.would_have_paged)
    } else {
        String::new()
    };
    let failed = if pages.undelivered > 0 { format!(", {} NOT delivered", pages.undelivered) } else { String::new() };
    notes.push(("Pages", format!("{} sent{failed}{unsent}, {} silenced", pages.sent, pages.silenced)));
    notes.extend(
        report.revision.map(|_| {
            ("Restated", if report.restated.is_empty() { "nothing".into() } else { report.restated.join(", ") })
        }),
    );
    notes
}

pub fn text(report: &Report) -> String {
    let mut parts = vec![sentence(&subject(report)) + &sentence(&standfirst(report))];
    let exception = |one: &Exception| {
        labelled(&trend(report, one), 9, &format!("{}  {}", one.summary, one.finding))
            + &labelled("", 9, &extent(report, one))
    };
    parts.extend((!report.exceptions.is_empty()).then(|| report.exceptions.iter().take(100).map(exception).collect()));
    for (title, ways) in sections(report) {
        let heading = [title].into_iter().chain(COLUMNS).map(str::to_uppercase).collect();
        let row = |way: &WanWay| [label(title, way)].into_iter().chain(figures(report, way)).collect();
        parts.push(table(
            &[heading].into_iter().chain(ways.iter().map(row)).collect::<Vec<Vec<_>>>(),
            &[1, 2, 3, 4, 5, 6, 7, 8],
        ));
        let owners = |way: &WanWay| {
            let teams =
                if way.top_teams.is_empty() { String::new() } else { format!("; teams {}", top(way, &way.top_teams)) };
            let services = if way.top_services.is_empty() {
                String::new()
            } else {
                format!("; through {}", top(way, &way.top_services))
            };
            labelled(
                &label(title, way),
                if title == "WAN" { 20 } else { 25 },
                &format!("on {}: {}{teams}{services}", way.link, top(way, &way.top_users)),
            )
        };
        let owners: String = ways.iter().filter(|way| !way.top_users.is_empty()).map(owners).collect();
        parts.extend((!owners.is_empty()).then(|| format!("TOP USERS\n{owners}")));
    }
    parts.push(notes(report).iter().map(|(label, note)| labelled(&label.to_uppercase(), 10, note)).collect());
    parts.join("\n")
}
