//! `reconcile links` and `reconcile status`.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::tz::TimeZone;
use ledger::answer::{Direction, Explanation, Verdict};
use ledger::model::host_sample::HookState;
use ledger::model::text::{self, count, fit, percent, table};
use ledger::model::time::Span;
use ledger::topology::LinkKind;

use super::{condition, labelled, mean_rate, sentence, share, span, verdict};
use crate::answers::links::Links;
use crate::answers::status::{AgentStatus, Health, Heard, Status};

fn heading(titles: &[&str]) -> Vec<Vec<String>> {
    vec![titles.iter().map(ToString::to_string).collect()]
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

pub fn links(answer: &Links, zone: &TimeZone) -> String {
    if answer.links.is_empty() {
        return sentence(
            "There are no links. Add a [[link]] to the configuration, or ask `reconcile explain HOST:INTERFACE`.",
        );
    }
    let tally =
        [Verdict::Balanced, Verdict::Gap, Verdict::Overclaimed, Verdict::Unknown].into_iter().filter_map(|wanted| {
            let number = answer.links.iter().filter(|link| link.verdict() == wanted).count();
            (number > 0).then(|| format!("{number} {}", verdict(wanted).to_lowercase()))
        });
    let mut out = sentence(&format!("{}: {}", count(answer.links.len(), "link"), tally.collect::<Vec<_>>().join(", ")));
    out += &sentence(&span(Span::new(answer.start, answer.end), zone));

    let mut links: Vec<&Explanation> = answer.links.iter().collect();
    links.sort_by_key(|link| {
        (Reverse(link.directions.iter().map(Direction::concern).max()), link.kind != LinkKind::Wan, &link.link)
    });
    let mut rows = heading(&["LINK", "WAY", "RATE", "LOAD", "STATE", "BOOKS", "NAMED"]);
    let row = |name: &str, direction: &Direction| {
        vec![
            fit(name, 22),
            fit(&direction.way(), 28),
            or_dash(direction.measured_bytes.map(|bytes| text::rate(mean_rate(bytes, direction)))),
            or_dash(direction.utilisation.map(percent)),
            condition(direction.condition).into(),
            verdict(direction.verdict).into(),
            or_dash(share(direction.named_bytes, direction.measured_bytes.max(direction.claimed_bytes)).map(percent)),
        ]
    };
    for link in links {
        rows.extend(link.directions.iter().zip([link.link.as_str(), ""]).map(|(direction, name)| row(name, direction)));
    }
    format!("{out}\n{}", table(&rows, &[2, 3, 6]))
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
        format!("Lag: the latest report is {age} old; {} in spools; {sums}.", text::number(lag.spooled_reports))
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
    let role =
        (!status.leading).then(|| "Another server leads: it reads the switches, looks for findings and pages.".into());
    [lag, Some(room), role].into_iter().flatten().map(|line| sentence(&line)).collect()
}

pub fn status(status: &Status) -> String {
    let reporting = |states: Vec<Health>| {
        let expected = states.iter().filter(|&&state| state != Health::Stopped).count();
        format!("{} of {expected}", states.iter().filter(|&&state| state == Health::Reporting).count())
    };
    let switches = reporting(status.switches.iter().map(|switch| switch.heard.state).collect());
    let agents = reporting(status.agents.iter().map(|agent| agent.heard.state).collect());
    let database = if status.private_database { "private PostgreSQL" } else { "PostgreSQL" };
    let mut parts = vec![
        sentence(&format!("{switches} switches and {agents} agents are reporting."))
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
    let mut problems: Vec<(&str, String)> = Vec::new();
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
    }
    parts.extend((rows.len() > 1).then(|| table(&rows, &[2, 3, 4])));
    parts.extend(
        (status.discovered_links > 0)
            .then(|| sentence(&format!("LLDP has added {}.", text::count(status.discovered_links, "link")))),
    );
    problems.extend(status.disagreements.iter().map(|one| (one.port.as_str(), one.what.clone())));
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
    } else {
        sentence("No agent has reported. On each host: reconcile-agent run --server URL")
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
        telling +=
            &sentence(&format!("To {}: {last}; {} waiting, {} refused in 24 h.", one.target, one.waiting, one.refused));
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
