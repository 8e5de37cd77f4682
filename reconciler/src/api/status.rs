//! How the server and its sources are doing.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ledger::answer::Direction;
use ledger::leases::Work;
use ledger::model::host_sample::{Hook, HookState};
use ledger::model::text::count;
use ledger::model::time::{Span, Time};
use ledger::routing;
use ledger::topology::Port;
use ledger::topology::routes::NoRoute;
use ledger::topology::unjudged::Unjudged;
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Refusal, asked, flow_status, servers, upkeep};
use crate::answers::status::{AgentStatus, Health, Heard, ServiceStatus, Status, SwitchStatus, Tally};
use crate::config::{Config, SwitchSource};
use crate::query::check::Check;
use crate::query::samples::Reading;
use crate::state::Server;
use crate::state::notes::{AllNotes, LeadersNotes, Notes};
use crate::store::{Member, Source};

/// How long after it was last seen a second agent of one name is told of.
const TWIN: Duration = Duration::from_mins(10);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// A part of the names of the switches and agents to list.
    name: Option<String>,
    /// Of the agents. With a limit, the sources that are in trouble come first.
    offset: Option<usize>,
    limit: Option<usize>,
}

fn points_of(all: &AllNotes, service: &str) -> Tally {
    all.each().filter_map(|notes| notes.services.get(service)).fold(Tally::default(), Tally::with)
}

fn service(all: &AllNotes, name: &str) -> ServiceStatus {
    let points = points_of(all, name);
    let scrapes = points.scrape_errors.iter().map(|(host, why)| format!("{host} cannot be scraped: {why}"));
    let others = [
        points
            .last_refusal
            .as_ref()
            .map(|why| format!("{} refused; the latest: {why}", count(points.refused, "point"))),
        (points.folded > 0).then(|| {
            "it has over 5,000 different users, jobs and datasets an hour, so some are unnamed; map fewer labels".into()
        }),
        (points.accepted == 0 && points.unmapped > 0)
            .then(|| "none of its metrics is mapped; check the name in its [[service.metric]]".into()),
        (points.accepted > 0 && points.nameless == points.accepted)
            .then(|| "no figure of it names a user, job or dataset; check the labels in its [[service.metric]]".into()),
    ];
    ServiceStatus { name: name.into(), problems: scrapes.chain(others.into_iter().flatten()).collect(), points }
}

pub fn heard(server: &Server, name: &str, source: Option<&Source>, now: Time) -> Heard {
    let shortest = server.topology.switches.get(name).map(|switch| switch.habits.shortest_interval);
    let known = source.and_then(|source| source.enrolment.as_ref());
    let state = match known {
        _ if source.is_some_and(|source| source.error.is_some()) => Health::Silent,
        None => Health::Waiting,
        Some(known) if known.stopped => Health::Stopped,
        Some(_) if source.is_some_and(|source| server.store.check_reach(&[source]).is_err()) => Health::Waiting,
        Some(known)
            if now.since(known.reported.end) <= server.config.timing.window.max(shortest.unwrap_or_default()) * 3 =>
        {
            Health::Reporting
        }
        Some(_) if server.is_database_read_only() => Health::Waiting,
        // It could not report to a server that was not running.
        Some(_) if now.since(server.serving_since()) <= server.config.timing.window * 3 && !server.config.simulated => {
            Health::Waiting
        }
        Some(_) => Health::Silent,
    };
    let clock_offset_seconds = source.and_then(|source| source.clock_offset_ns).map(|nanos| nanos as f64 / 1e9);
    Heard { name: name.into(), state, last_seen: known.map(|known| known.reported.end), clock_offset_seconds }
}

fn unreadable(server: &Server, source: &Source, now: Time) -> Option<String> {
    let slot = source.unreadable_at.filter(|&slot| now.since(slot) < server.config.retention)?.timestamp();
    Some(format!(
        "a stored report of it from the five minutes after {} UTC cannot be read, and is left out; check the database's disk",
        slot.strftime("%F %R")
    ))
}

pub fn agent(server: &Server, source: &Source, now: Time) -> AgentStatus {
    let (status, cost) = (&source.status, source.status.cost.unwrap_or_default());
    let heard = heard(server, &source.name, Some(source), now);
    let hooks: Vec<Hook> = status.hooks.iter().map(wire::host::decode_hook).collect();
    let failed = hooks.iter().filter(|hook| hook.state == HookState::Failed);
    let offset =
        heard.clock_offset_seconds.filter(|offset| offset.abs() > server.config.timing.clock_error.as_secs_f64());
    let others = [
        (heard.state == Health::Silent)
            .then(|| "it is silent; check that the agent runs and can reach agent_listen".into()),
        (status.lost_reports > 0)
            .then(|| format!("it gave up {}: its spool was full or damaged", count(status.lost_reports, "report"))),
        source
            .twin_at
            .filter(|&at| now.since(at) < TWIN)
            .map(|_| "two live agents use this name, so its figures may be both's; give each its own --name".into()),
        unreadable(server, source, now),
        offset.map(|offset| format!("its clock is {:.1} s off; set it by NTP", offset.abs())),
    ];
    AgentStatus {
        problems: failed
            .map(|hook| format!("the {} hook is not running: {}", hook.name, hook.detail))
            .chain(others.into_iter().flatten())
            .collect(),
        heard,
        version: status.version.clone(),
        interfaces: source.enrolment.iter().flat_map(|known| &known.interfaces).map(|i| i.name.clone()).collect(),
        hooks,
        holes: Vec::new(),
        spooled_reports: status.spooled_reports,
        lost_reports: status.lost_reports,
        process_cpu: cost.process_cpu,
        bpf_cpu: cost.bpf_cpu,
        resident_bytes: cost.resident_bytes,
        map_bytes: cost.map_bytes,
    }
}

pub fn hole_in_words(hole: Span, reports: u64) -> String {
    let [start, end] = [hole.start, hole.end].map(|at| at.timestamp().strftime("%F %T"));
    format!("its spool gave up {} between {start} and {end} UTC", count(reports, "report"))
}

/// Each switch of the configuration, with what has been heard of it.
pub fn switches<'a>(
    config: &'a Config,
    sources: &'a [Source],
) -> impl Iterator<Item = (&'a SwitchSource, Option<&'a Source>)> {
    let by_name: HashMap<&String, &Source> =
        sources.iter().filter(|source| !source.is_host).map(|source| (&source.name, source)).collect();
    config.switches.iter().map(move |switch| (switch, by_name.get(&switch.name).copied()))
}

/// An agent whose reports have all expired is no longer worth listing.
pub fn agents<'a>(config: &'a Config, sources: &'a [Source], now: Time) -> impl Iterator<Item = &'a Source> {
    sources
        .iter()
        .filter(move |source| source.is_host && source.heard_at.is_some_and(|at| now.since(at) < config.retention))
}

/// By the borders' latest reports.
async fn route_problems(server: &Server, sources: &[Source], now: Time) -> anyhow::Result<Vec<String>> {
    let (topology, window) = (&server.topology, server.config.timing.window);
    let ports: Vec<Port> = topology.wan_bundles().flat_map(|bundle| bundle.switch_ports()).collect();
    let is_a_border = |source: &&Source| !source.is_host && ports.iter().any(|port| port.device == source.name);
    let borders: Vec<&Source> = sources.iter().filter(is_a_border).collect();
    let (borders, _) = server.store.within_reach(&borders);
    let latest = Span::new(now.floor(window) - window * 2, now.floor(window) - window);
    let reading = Reading::of(topology, &borders, latest, now).only(&ports).unasked();
    let found = server.with_books(reading, move |books| routing::contradictions(books, latest)).await?;
    Ok(found.into_iter().map(|(sites, what)| format!("{sites}: {what}")).collect())
}

/// A missing route is left out while the switches make up for it.
fn unjudged(server: &Server, check: Option<&Check>) -> Vec<String> {
    let latest = check.map_or(&[][..], |check| &check.between_sites);
    let asks_for_a_route =
        |way: &Direction| way.suggestion.as_ref().is_some_and(|one| one.add.starts_with("[[route]]"));
    let is_made_up_for =
        |name: &String| latest.iter().any(|link| link.link == *name && !link.directions.iter().any(asks_for_a_route));
    let holds = |one: &Unjudged| !matches!(one.why, NoRoute::Ambiguous(_)) || !is_made_up_for(&one.bundle.name);
    let all = server.topology.unjudged().into_iter().filter(holds);
    all.take(1000).map(|one| one.words()).collect()
}

/// `reader` is the server that reads it.
fn switch(
    server: &Server,
    switch: &SwitchSource,
    source: Option<&Source>,
    reader: Option<&(Member, Notes)>,
    now: Time,
) -> SwitchStatus {
    let config = &server.config;
    let detected = server.detected(&switch.name);
    let habits = server.topology.switches.get(&switch.name).map_or_else(|| switch.habits(detected), |own| own.habits);
    let notes = reader.and_then(|(_, notes)| notes.switches.get(&switch.name)).cloned().unwrap_or_default();
    SwitchStatus {
        cache_age_seconds: habits.cache_age.as_secs_f64(),
        framing_bytes: habits.framing.per_frame,
        framing_range: habits.framing_doubt.around(habits.framing.per_frame),
        interval_seconds: (habits.shortest_interval > config.timing.window)
            .then_some(habits.shortest_interval.as_secs_f64()),
        warnings: notes.warnings,
        heard: heard(server, &switch.name, source, now),
        site: config.topology.switches[&switch.name].site.clone(),
        address: switch.target.address.clone(),
        profile: switch.target.profile_or(detected).name.clone(),
        profile_detected: switch.target.profile.is_none() && detected.is_some(),
        protocol: if switch.target.is_snmp() { "snmp" } else { "gnmi" }.into(),
        server: reader.map(|(member, _)| member.name.clone()),
        neighbours: notes.neighbours,
        routes: notes.routes,
        routes_error: notes.routes_error,
        lacks: notes.lacks,
        ports: source.and_then(|source| source.ports),
        error: source.and_then(|source| source.error.clone().or_else(|| unreadable(server, source, now))),
    }
}

pub async fn gather(server: &Server) -> anyhow::Result<Status> {
    let (config, sources, now) = (&server.config, server.sources().await?, now());
    let notes = server.all_notes().await?;
    let leases = server.store.leases().await?;
    let check = Check::latest(server).await?;
    let switches = switches(config, &sources).map(|(own, source)| {
        let holder = leases.get(&Work::Switch(own.name.clone()));
        switch(server, own, source, notes.0.iter().find(|(member, _)| Some(&member.id) == holder), now)
    });
    let mut agents: Vec<AgentStatus> = agents(config, &sources, now).map(|source| agent(server, source, now)).collect();
    let place = |agents: &[AgentStatus], name: &String| agents.binary_search_by(|one| one.heard.name.cmp(name)).ok();
    for (name, hole, reports) in server.store.holes(Span::new(now - config.retention, now)).await? {
        let Some(agent) = place(&agents, &name).map(|at| &mut agents[at]) else { continue };
        agent.holes.push(hole);
        agent.problems.extend((agent.holes.len() <= 3).then(|| hole_in_words(hole, reports)));
    }
    for at in server.store.revoked().await?.iter().filter_map(|name| place(&agents, name)).collect::<Vec<_>>() {
        agents[at].problems = vec!["it is revoked; a new join token enrols it again".into()];
    }
    let (route_problems, growth) = tokio::try_join!(
        server.store.if_workers_answer(route_problems(server, &sources, now)),
        server.store.if_workers_answer(server.store.growth(now - Duration::from_hours(3))),
    )?;
    let workers = servers::workers(server, now).await?;
    let database_bytes = server.store.size().await? + workers.iter().filter_map(|one| one.bytes).sum::<u64>();
    let LeadersNotes { look_error, heartbeat_error, disagreements } = notes.leader();
    // A check that fails may still have looked at the workers alone.
    let whole = Check::stored(server).await?.filter(|_| look_error.is_some());
    let looked_at = server.store.watched().await?.end.min(whole.map_or(Time::MAX, |check| check.asked.end));
    let refused_tunnels: BTreeSet<&String> = notes.each().flat_map(|own| &own.refused_tunnels).collect();
    Ok(Status {
        reload_error: notes.join(|own| own.reload_error.as_ref()),
        disagreements,
        route_problems: route_problems.unwrap_or_default(),
        unjudged: unjudged(server, check.as_ref()),
        refused_tunnels: refused_tunnels.into_iter().take(100).cloned().collect(),
        flows: flow_status::of(&notes, &leases, check.as_ref()),
        discovered_links: server.topology.links().iter().filter(|link| link.discovered).count(),
        services: config.services.iter().map(|own| service(&notes, &own.name)).collect(),
        stray_points: points_of(&notes, ""),
        simulated: config.simulated,
        looked_at,
        look_error,
        pages: config.telling.policy.all.route.is_some(),
        deliveries: server.store.deliveries(now).await?,
        heartbeat_error,
        webhook_error: notes.join(|own| own.webhook_error.as_ref()),
        version: env!("CARGO_PKG_VERSION").into(),
        now,
        window_seconds: config.timing.window.as_secs_f64(),
        clock_error_seconds: config.timing.clock_error.as_secs_f64(),
        retention_seconds: config.retention.as_secs(),
        private_database: config.database_url.is_none(),
        database_bytes,
        disk: upkeep::disk(server, &sources, database_bytes, growth.flatten(), now),
        lag: upkeep::lag(server, &sources, now).await?,
        certificates: upkeep::certificates(&notes, now),
        leading: server.is_leading(),
        servers: servers::servers(server, &notes, &leases, now).await?,
        workers,
        switches: switches.collect(),
        agents_matched: agents.len(),
        agents,
    })
}

pub(super) async fn status(api: Api, Question { name, offset, limit }: Question) -> Result<Status, Refusal> {
    let (mut status, holds) = (gather(&api.server).await?, asked::holding(name.as_deref()));
    status.switches.retain(|switch| holds(&switch.heard.name));
    status.flows.iter_mut().for_each(|flows| flows.exporters.retain(|one| holds(&one.name)));
    status.agents.retain(|agent| holds(&agent.heard.name));
    if limit.is_some() {
        status.switches.sort_by_key(|switch| switch.heard.state == Health::Reporting);
        status.agents.sort_by_key(|agent| (agent.problems.is_empty(), agent.heard.state == Health::Stopped));
    }
    Ok(Status {
        agents_matched: status.agents.len(),
        agents: asked::page(status.agents, offset, limit).collect(),
        ..status
    })
}
