//! `reconcile links` and `reconcile status`.

use std::time::Duration;

use jiff::tz::TimeZone;
use ledger::answer::{Condition, Direction, Explanation, Verdict};
use ledger::model::host_sample::HookState;
use ledger::model::text::{self, count, fit, percent, table};
use ledger::model::time::Span;
use ledger::model::traffic::Rate;
use ledger::query::link_list::Sort;

use super::{and_more, condition, labelled, mean_rate, sentence, share, span, verdict};
use crate::answers::links::Links;
use crate::answers::status::{AgentStatus, Health, Heard, Status};

fn heading(titles: &[&str]) -> Vec<Vec<String>> {
    vec![titles.iter().map(ToString::to_string).collect()]
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

/// What a list is sorted by, where that is not among its columns anyway.
struct Column {
    title: &'static str,
    cell: fn(&Direction) -> Option<String>,
}

fn sorted_column(sort: Sort) -> Option<Column> {
    match sort {
        Sort::Concern | Sort::Name | Sort::Load => None,
        Sort::Full => Some(Column {
            title: "FULL",
            cell: |way| Some(text::duration(Duration::try_from_secs_f64(way.full_seconds()?).ok()?)),
        }),
        Sort::Loss => Some(Column { title: "LOSS", cell: |way| way.loss().map(percent) }),
        Sort::Gap => Some(Column {
            title: "GAP",
            cell: |way| way.gap_bps().map(|bits| if bits == 0 { "none".into() } else { text::rate(Rate(bits)) }),
        }),
    }
}

/// Which links the list does not have.
fn unlisted(answer: &Links) -> String {
    let long = "Over a span this long or old, only links between sites and uplinks are listed.";
    let accepted = format!("{} hidden.", count(answer.accepted, "accepted gap"));
    let lines = [answer.only_wan.then_some(long), (answer.accepted > 0).then_some(accepted.as_str())];
    lines.into_iter().flatten().map(sentence).collect()
}

pub fn links(answer: &Links, zone: &TimeZone) -> String {
    let Links { links, total, verdicts, left_out, .. } = answer;
    let matched = links.len() + left_out.links;
    if *total == 0 && answer.only_wan {
        return sentence("There are no links to list.") + &unlisted(answer);
    } else if *total == 0 {
        return sentence(
            "There are no links. Add a [[link]] to the configuration, or ask `reconcile explain HOST:INTERFACE`.",
        );
    } else if matched == 0 {
        return sentence(&format!("No link matches, of {} in all.", text::number(*total as u64))) + &unlisted(answer);
    }
    let counted = |all: &[(usize, &str)]| {
        let some = all
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, what)| format!("{} {what}", text::number(*number as u64)));
        some.collect::<Vec<_>>().join(", ")
    };
    let tally = counted(&[
        (verdicts.balanced, "balanced"),
        (verdicts.gap, text::verb(verdicts.gap, "gap", "gaps")),
        (verdicts.overclaimed, "overclaimed"),
        (verdicts.unknown, "unknown"),
    ]);
    let of_all = if matched < *total { format!(" of {}", text::number(*total as u64)) } else { String::new() };
    let mut out = sentence(&format!("{}{of_all}: {tally}", count(matched, "link")));
    out += &sentence(&span(Span::new(answer.start, answer.end), zone));
    out += &unlisted(answer);

    let mut rows = heading(&["LINK", "WAY", "RATE", "LOAD", "STATE", "BOOKS", "NAMED"]);
    let sorted = sorted_column(answer.sort);
    rows[0].extend(sorted.as_ref().map(|column| column.title.into()));
    let room = if sorted.is_some() { 38 } else { 50 };
    // A name is whole if it can be, to be asked about. The ways have the rest of the line.
    let longest = links.iter().map(|link| text::width(&link.link)).max().unwrap_or(0).clamp(22, room - 16);
    let row = |link: &Explanation, name: &str, direction: &Direction| {
        let sender = direction.from.split([':', '+']).next().unwrap_or_default();
        let way = match &link.uplinks_of[..] {
            [] => direction.way(),
            below if below.iter().any(|switch| switch == sender) => "upwards".into(),
            _ => "downwards".into(),
        };
        let mut cells = vec![
            fit(name, longest),
            fit(&way, room - longest),
            or_dash(direction.measured_bytes.map(|bytes| text::rate(mean_rate(bytes, direction)))),
            or_dash(direction.utilisation.map(percent)),
            match direction.condition {
                Condition::Ok if !direction.rerouted.is_empty() => "rerouted".into(),
                other => condition(other).into(),
            },
            verdict(direction.verdict).into(),
            or_dash(share(direction.named_bytes, direction.measured_bytes.max(direction.claimed_bytes)).map(percent)),
        ];
        cells.extend(sorted.as_ref().map(|column| or_dash((column.cell)(direction))));
        cells
    };
    for link in links {
        rows.extend(
            link.directions.iter().zip([link.link.as_str(), ""]).map(|(direction, name)| row(link, name, direction)),
        );
    }
    let calm = left_out.links - left_out.in_trouble - left_out.idle;
    let is_unknown = |link: &&Explanation| link.verdict() == Verdict::Unknown;
    let are_judged = verdicts.unknown == links.iter().filter(is_unknown).count();
    let in_use = if are_judged { "in use" } else { "in use or unknown" };
    let rest = counted(&[(left_out.in_trouble, "in trouble"), (calm, in_use), (left_out.idle, "idle")]);
    let rest = (left_out.links > 0).then(|| format!("{}: {rest}. --rows lists more.\n", and_more(left_out.links)));
    let listed = (rows.len() > 1).then(|| table(&rows, &[2, 3, 6, 7]));
    [Some(out), listed, rest].into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn hooks(agent: &AgentStatus) -> Option<String> {
    let mut idle: Vec<&str> =
        agent.hooks.iter().filter(|hook| hook.state != HookState::Active).map(|hook| hook.name.as_str()).collect();
    idle.dedup();
    match idle.len() {
        _ if agent.hooks.is_empty() => None,
        0 => Some("all on".into()),
        _ if agent.hooks.iter().all(|hook| hook.state != HookState::Active) => Some("counters only".into()),
        _ => Some(fit(&format!("no {}", idle.join(", ")), 20)),
    }
}

fn upkeep(status: &Status) -> String {
    let (lag, disk) = (&status.lag, &status.disk);
    let age = lag.ingest_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(text::duration);
    let sums = match lag.overdue_since {
        Some(at) => format!(
            "{} to be summed up, from {} ago",
            text::count(lag.overdue_slots, "slot"),
            text::duration(status.now.since(at))
        ),
        None => "the sums are up to date".into(),
    };
    let lag = age.map(|age| {
        let spooled = if lag.spooled_reports == 0 { "none".into() } else { text::number(lag.spooled_reports) };
        format!("Lag: the latest report is {age} old; {spooled} in spools, as last reported; {sums}.")
    });
    let room = match (disk.free_bytes.map(text::volume), disk.growth_bytes_per_day.zip(disk.days_left)) {
        (None, _) => "Disk: not known; set database_size to see the days left.".into(),
        (Some(free), None) => format!("Disk: {free} free; days left are known once 15 min of reports are in."),
        (Some(free), Some((growth, days))) => {
            let days = if days < 1000.0 { format!("{days:.1}") } else { "over 1,000".into() };
            let end = if disk.will_fill == Some(true) {
                "It WILL FILL: add disk, or shorten retention"
            } else {
                "Retention keeps it from filling"
            };
            format!("Disk: {free} free, {days} days at {} a day. {end}.", text::volume(growth))
        }
    };
    [lag, Some(room)].into_iter().flatten().map(|line| sentence(&line)).collect()
}

/// `name` is the text that its switches and agents were chosen by.
pub fn status(status: &Status, name: Option<&str>) -> String {
    let reporting = |states: Vec<Health>, noun: &str| {
        let expected = states.iter().filter(|&&state| state != Health::Stopped).count();
        let reporting = states.iter().filter(|&&state| state == Health::Reporting).count();
        (expected > 0).then(|| (reporting, text::out_of(reporting, expected, noun)))
    };
    let switches = reporting(status.switches.iter().map(|switch| switch.heard.state).collect(), "switch");
    let agents = reporting(status.agents.iter().map(|agent| agent.heard.state).collect(), "agent");
    let named = name.map(|name| format!(" with \"{name}\" in the name")).unwrap_or_default();
    let reporting = match (switches, agents) {
        (Some((_, switches)), Some((_, agents))) => format!("{switches} and {agents}{named} are reporting."),
        (Some((some, switches)), None) => {
            format!("{switches}{named} {} reporting, and no agent.", text::verb(some, "is", "are"))
        }
        (None, Some((some, agents))) => {
            format!("{agents}{named} {} reporting, and no switch.", text::verb(some, "is", "are"))
        }
        (None, None) => format!("No switch or agent{named} is reporting."),
    };
    let database = if status.private_database { "private PostgreSQL" } else { "PostgreSQL" };
    let mut parts = vec![
        sentence(&reporting)
            + &sentence(&format!(
                "Reconcile {}; windows of {} s; {database} holds {} and keeps samples {}.",
                status.version,
                status.window_seconds,
                text::volume(status.database_bytes),
                text::duration(Duration::from_secs(status.retention_seconds)),
            ))
            + &upkeep(status),
    ];
    let common = |heard: &Heard| {
        let age = heard.last_seen.map(|at| format!("{} ago", text::duration(status.now.since(at))));
        vec![fit(&heard.name, 24), heard.state.word().into(), age.unwrap_or_else(|| "never".into())]
    };
    parts.extend(super::servers::tables(status));
    let mut problems: Vec<(&str, String)> = super::servers::problems(status).collect();
    let mut rows = heading(&["SWITCH", "STATE", "LAST SEEN", "PORTS", "NEIGHBOURS", "SITE", "PROFILE", "LACKS"]);
    for switch in &status.switches {
        let own = [
            or_dash(switch.ports.map(|ports| ports.to_string())),
            or_dash(switch.neighbours.map(|count| count.to_string())),
            fit(&switch.site, 12),
            fit(&format!("{}{}", switch.profile, if switch.protocol == "snmp" { ", SNMP" } else { "" }), 16),
            fit(&switch.lacks.join(", "), 24),
        ];
        rows.push([&common(&switch.heard), &own[..]].concat());
        problems.extend(
            switch.error.iter().map(|error| (switch.heard.name.as_str(), format!("{}: {error}", switch.address))),
        );
        problems.extend(switch.warnings.iter().map(|warning| (switch.heard.name.as_str(), warning.clone())));
    }
    parts.extend((rows.len() > 1).then(|| table(&rows, &[2, 3, 4])));
    parts.extend(
        (status.discovered_links > 0)
            .then(|| sentence(&format!("LLDP has added {}.", text::count(status.discovered_links, "link")))),
    );
    let slow =
        status.switches.iter().filter_map(|one| Some(format!("{} every {} s", one.heard.name, one.interval_seconds?)));
    let slow = Some(text::some_of(slow)).filter(|list| !list.is_empty());
    parts.extend(slow.map(|list| sentence(&format!("Counters come less often than the window: {list}."))));
    let routers = status.switches.iter().filter(|switch| switch.routes.is_some()).map(|switch| &switch.heard.name);
    let read = Some(text::some_of(routers))
        .filter(|names| !names.is_empty())
        .map(|names| format!("Routes are read from {names}."));
    let unread = status.switches.iter().filter_map(|switch| {
        let fix = if switch.protocol == "snmp" { "let it show IP-FORWARD-MIB" } else { "enable OpenConfig's AFT" };
        Some(format!(
            "{} gives no routes: {}; to follow reroutes by them, {fix}.",
            switch.heard.name,
            switch.routes_error.as_ref()?.trim_end_matches('.')
        ))
    });
    parts.extend(read.into_iter().chain(unread.take(5)).map(|line| sentence(&line)).reduce(|a, b| a + &b));
    problems.extend(status.disagreements.iter().map(|one| (one.port.as_str(), one.what.clone())));
    problems.extend(status.route_problems.iter().map(|what| ("routes", what.clone())));
    problems.extend(status.refused_tunnels.iter().map(|what| ("tunnels", what.clone())));
    problems.extend(status.unjudged.iter().map(|what| ("links", what.clone())));
    if let Some(flows) = &status.flows {
        parts.push(super::flows::exporters(flows, status.now));
        problems.extend(flows.problems.iter().map(|what| ("flows", what.clone())));
        for one in &flows.exporters {
            problems.extend(one.problems.iter().map(|what| (one.name.as_str(), what.clone())));
        }
    }
    let mut rows = heading(&["AGENT", "STATE", "LAST SEEN", "SPOOLED", "CPU", "MEMORY", "VERSION", "HOOKS"]);
    for agent in &status.agents {
        let cpu = agent.process_cpu.map(|own| percent(own + agent.bpf_cpu.unwrap_or(0.0)));
        let memory = agent.resident_bytes.map(|own| text::volume(own.saturating_add(agent.map_bytes.unwrap_or(0))));
        let own = [
            agent.spooled_reports.to_string(),
            or_dash(cpu),
            or_dash(memory),
            fit(&agent.version, 8),
            or_dash(hooks(agent)),
        ];
        rows.push([&common(&agent.heard), &own[..]].concat());
        problems.extend(agent.problems.iter().map(|problem| (agent.heard.name.as_str(), problem.clone())));
    }
    parts.push(if rows.len() > 1 {
        table(&rows, &[2, 3, 4, 5])
    } else if name.is_some() {
        sentence("No agent has that in its name.")
    } else {
        sentence("No agent has reported. The dashboard's first page has the commands that start one.")
    });
    let ago = |at| format!("{} ago", text::duration(status.now.since(at)));
    let mut rows = heading(&["SERVICE", "LAST SEEN", "POINTS", "UNMAPPED", "REFUSED", "FOLDED"]);
    for service in &status.services {
        let (own, first) =
            (&service.points, [fit(&service.name, 24), service.points.last_heard.map_or("never".into(), ago)]);
        rows.push([&first[..], &[own.accepted, own.unmapped, own.refused, own.folded].map(text::number)].concat());
        problems.extend(service.problems.iter().map(|problem| (service.name.as_str(), problem.clone())));
    }
    parts.extend((rows.len() > 1).then(|| table(&rows, &[1, 2, 3, 4, 5])));
    let stray = &status.stray_points;
    parts.extend(
        (stray.unmapped > 0)
            .then(|| sentence(&format!("Ignored, as no service's: {}.", text::count(stray.unmapped, "point")))),
    );
    problems.extend(stray.last_refusal.iter().map(|why| ("services", why.clone())));
    let paging =
        if status.pages { "" } else { " There is no routing key, so they only say that they would have paged." };
    let mut telling = sentence(&format!("Findings were last looked for {}.{paging}", ago(status.looked_at)));
    for one in &status.deliveries {
        let last =
            one.last_delivered.map_or("nothing delivered yet".into(), |at| format!("last delivered {}", ago(at)));
        let waiting = if one.waiting > 0 { format!("; {} waiting", one.waiting) } else { String::new() };
        let refused = if one.refused > 0 { format!("; {} refused in 24 h", one.refused) } else { String::new() };
        telling += &sentence(&format!("To {}: {last}{waiting}{refused}.", one.target));
        problems.extend(one.error.iter().map(|error| (one.target.as_str(), error.clone())));
    }
    parts.push(telling);
    problems.extend(status.certificates.iter().filter_map(|one| Some((one.file.as_str(), one.problem.clone()?))));
    problems.extend(
        [
            ("findings", &status.look_error),
            ("heartbeat", &status.heartbeat_error),
            ("PagerDuty's webhooks", &status.webhook_error),
            ("configuration", &status.reload_error),
        ]
        .into_iter()
        .filter_map(|(part, error)| Some((part, error.clone()?))),
    );
    if !problems.is_empty() {
        parts.push(
            problems.iter().fold("TO FIX\n".to_owned(), |all, (name, problem)| {
                all + &labelled("", 2, &format!("{name}: {problem}"))
            }),
        );
    }
    parts.join("\n")
}
