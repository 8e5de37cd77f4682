//! Prometheus's text format. Every label is from the configuration, a fixed list or the names of the servers, so their number is bounded.

use std::sync::Arc;

use axum::extract::State;
use ledger::answer::{Condition, Direction, Verdict};
use ledger::findings::{FindingKind, Severity};
use terminal::now;

use super::status::gather;
use super::{Api, Refusal};
use crate::answers::servers::{ServerStatus, WorkerStatus};
use crate::answers::status::{Health, Status};
use crate::query::check::Check;
use crate::state::Server;
use crate::store::Which;

/// A value that is not known has no line.
fn gauge(name: &str, help: &str, values: impl IntoIterator<Item = (String, Option<f64>)>) -> String {
    let line = |(labels, value): (String, Option<f64>)| {
        Some(format!(
            "reconcile_{name}{} {}\n",
            if labels.is_empty() { labels } else { format!("{{{labels}}}") },
            value?
        ))
    };
    format!("# HELP reconcile_{name} {help}\n# TYPE reconcile_{name} gauge\n")
        + &values.into_iter().filter_map(line).collect::<String>()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn of_servers(status: &Status) -> String {
    let each = |figure: fn(&ServerStatus) -> f64| {
        status.servers.iter().map(move |one| (format!("server={}", quoted(&one.name)), Some(figure(one))))
    };
    let is_up =
        |one: &WorkerStatus| (format!("worker={}", quoted(&one.name)), Some(f64::from(one.down_since.is_none())));
    [
        gauge(
            "server_lag_seconds",
            "How long the oldest minute that it has to summarise has waited.",
            each(|one| one.lag_seconds),
        ),
        gauge("server_agents", "The agents that reported to it in the last window.", each(|one| one.agents as f64)),
        gauge("server_switches", "The switches that it reads.", each(|one| one.switches as f64)),
        gauge("database_worker_up", "1 if that worker of a Citus cluster is up.", status.workers.iter().map(is_up)),
    ]
    .concat()
}

pub(super) async fn metrics(State(api): State<Api>) -> Result<String, Refusal> {
    let (status, server) = (gather(&api.server).await?, &api.server);
    let switches: Vec<Health> = status.switches.iter().map(|switch| switch.heard.state).collect();
    let sources = [("switch", switches), ("agent", status.agents.iter().map(|agent| agent.heard.state).collect())];
    let by_state = sources.iter().flat_map(|(kind, states)| {
        Health::ALL.map(|state| {
            (
                format!("kind=\"{kind}\",state=\"{}\"", state.word()),
                Some(states.iter().filter(|&&other| other == state).count() as f64),
            )
        })
    });
    let mut out = gauge("sources", "Switches and agents by state.", by_state);
    out +=
        &gauge("database_bytes", "The database's size on disk.", [(String::new(), Some(status.database_bytes as f64))]);
    out += &gauge(
        "look_age_seconds",
        "Since the last check for findings.",
        [(String::new(), Some(now().since(status.looked_at).as_secs_f64()))],
    );
    for (name, help, value) in [
        ("leading", "1 on the server that leads.", Some(f64::from(status.leading))),
        ("ingest_lag_seconds", "Since the end of the latest report.", status.lag.ingest_seconds),
        (
            "overdue_slots",
            "Five-minute steps that should have been summarised by now.",
            Some(status.lag.overdue_slots as f64),
        ),
        ("disk_days_left", "At the present growth, before anything expires.", status.disk.days_left),
    ] {
        out += &gauge(name, help, [(String::new(), value)]);
    }
    out += &of_servers(&status);
    let days = status.certificates.iter().map(|one| (format!("file={}", quoted(&one.file)), Some(one.days_left)));
    out += &gauge("certificate_days_left", "Until a listener's certificate expires.", days);
    let waiting =
        status.deliveries.iter().map(|one| (format!("target={}", quoted(&one.target)), Some(one.waiting as f64)));
    out += &gauge("outbox_waiting", "Pages and mails that are not yet delivered.", waiting);

    let findings = server.store.findings(Which::Watched(now())).await?;
    let live = FindingKind::NAMES.into_iter().flat_map(|(kind, _)| {
        [Severity::Info, Severity::Warning, Severity::Critical].map(|severity| {
            let those = findings
                .iter()
                .filter(|one| one.state.is_live() && (one.subject.kind, one.severity) == (kind, severity));
            (format!("kind=\"{}\",severity=\"{}\"", kind.name(), severity.name()), Some(those.count() as f64))
        })
    });
    out += &gauge("findings", "Open and acknowledged findings.", live);
    Ok(out + &server.store.if_workers_answer(of_links(server)).await?.unwrap_or_default())
}

async fn of_links(server: &Arc<Server>) -> anyhow::Result<String> {
    let check = Check::current(server).await?;
    let by_verdict = [
        ("balanced", Verdict::Balanced),
        ("gap", Verdict::Gap),
        ("overclaimed", Verdict::Overclaimed),
        ("unknown", Verdict::Unknown),
    ]
    .map(|(name, verdict)| {
        let count = check.verdicts.iter().find(|(own, _)| *own == verdict);
        (format!("verdict=\"{name}\""), count.map(|(_, count)| *count as f64))
    });
    let mut out = gauge("links", "All links by their latest verdict.", by_verdict);
    let links = &check.between_sites;
    type Figure = fn(&Direction) -> Option<f64>;
    let figures: [(&str, &str, Figure); 7] = [
        ("measured_bytes_per_second", "What the port counted.", |way| Some(way.measured_bytes? as f64 / way.seconds)),
        ("named_bytes_per_second", "The claims that have a user.", |way| Some(way.named_bytes? as f64 / way.seconds)),
        ("unclaimed_bytes_per_second", "Measured less claimed.", |way| Some(way.unclaimed_bytes? as f64 / way.seconds)),
        ("capacity_bytes_per_second", "What it can carry.", |way| Some(way.capacity_bps? as f64 / 8.0)),
        ("dropped_frames_per_second", "Discards at the sending port.", |way| {
            Some(way.dropped_frames? as f64 / way.seconds)
        }),
        ("gap", "1 if the verdict is a gap.", |way| {
            (way.verdict != Verdict::Unknown).then(|| f64::from(way.verdict == Verdict::Gap))
        }),
        ("full", "1 if it was full.", |way| way.utilisation.map(|_| f64::from(way.condition == Condition::Full))),
    ];
    for (name, help, figure) in figures {
        let ways = links.iter().flat_map(|link| link.directions.iter().map(move |way| (link, way)));
        let values =
            ways.map(|(link, way)| (format!("link={},from={}", quoted(&link.link), quoted(&way.from)), figure(way)));
        out += &gauge(&format!("link_{name}"), &format!("Between sites, over the last few minutes. {help}"), values);
    }
    let rates = super::team_metrics::rates(server, links).await?.into_iter().map(|one| {
        let [link, from, team] = [&one.link, &one.from, &one.team].map(|label| quoted(label));
        (format!("link={link},from={from},team={team}"), Some(one.bytes_per_second))
    });
    let help = "Between sites, over the last few minutes. A team's claims; with no team, those of all other users.";
    Ok(out + &gauge("link_team_bytes_per_second", help, rates))
}
