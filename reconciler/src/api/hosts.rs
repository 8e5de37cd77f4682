//! Questions about hosts: why one lost packets, and which others did for the same reason.

use std::collections::BTreeSet;
use std::time::Duration;

use ledger::diagnose::diagnosis::{CauseKind, Diagnosis};
use ledger::diagnose::history::{self, Incident};
use ledger::diagnose::vitals_chart::{HostVitals, picture};
use ledger::diagnose::watched::NoData;
use ledger::diagnose::{fleet_correlation, incidents, rules};
use ledger::model::text::{bounded, near_matches};
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Refusal, asked, status};
use crate::answers::hosts::{Elsewhere, Fact, HostAnswer, HostRow, Hosts};
use crate::jobs::host_causes;
use crate::query::incidents::{OnRecord, on_record};
use crate::query::samples::{Reading, fleet};
use crate::store::Source;

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// How far each way from an instant an incident is followed.
const INCIDENT_REACH: Duration = Duration::from_secs(1800);
/// How long a question waits for the latest reports to be derived.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most incidents that did harm in one answer, and the most warnings.
const INCIDENTS: usize = 200;
const WARNINGS: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostQuestion {
    host: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetQuestion {
    cause: Option<String>,
    by: Option<String>,
    /// What to group by if no host has the label `by`, which is otherwise refused.
    or_by: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    /// A part of the names of the hosts to list. The counts and groups are still of all.
    name: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Api {
    /// Every host that reported in `span` or near it, ended or not, and whether some of their reports are still to be derived.
    async fn fleet<'a>(
        &self,
        sources: &'a [Source],
        span: Span,
    ) -> Result<(Vec<&'a Source>, Vec<fleet_correlation::Host>, bool), Refusal> {
        let _turn = self.turn().await?;
        let is_behind = host_causes::catch_up(&self.server, crate::store::Whose::All, PATIENCE).await? > 0;
        let provisional = is_behind || self.server.store.layout().down.iter().any(|(_, since)| *since < span.end);
        let (members, hosts) = self.server.fleet(sources, span).await?.into_iter().unzip();
        Ok((members, hosts, provisional))
    }

    /// Those that it is cabled to. If there is no such host, all sources, among which to find what was meant.
    async fn host_and_switches(&self, host: &str, span: Span) -> anyhow::Result<Vec<Source>> {
        let (topology, store) = (self.server.topology_at(span.end), &self.server.store);
        let (ports, name) = (host_causes::ports_of(&topology, host), host.replace('\0', ""));
        let names: Vec<&str> = ports.iter().map(|port| port.device.as_str()).chain([name.as_str()]).collect();
        let found = store.sources_named(&names).await?;
        if found.iter().any(|one| one.is_host && one.name == host) { Ok(found) } else { store.sources().await }
    }

    async fn elsewhere(
        &self,
        host: &str,
        cause: CauseKind,
        sources: &[Source],
        now: Time,
    ) -> Result<Option<Elsewhere>, Refusal> {
        let (_, hosts, _) = self.fleet(sources, Span::new(now - WEEK, now)).await?;
        let others = || hosts.iter().filter(|other| other.name != host && other.no_data.is_none());
        let affected = others().filter(|other| other.is_affected(Some(cause))).count();
        let at_risk = others().filter(|other| other.is_at_risk(Some(cause))).count();
        let shared = fleet_correlation::telling_fact(&hosts, Some(cause)).map(|(key, value)| Fact { key, value });
        Ok(others().next().map(|_| Elsewhere { cause, affected, at_risk, shared }))
    }
}

pub(super) fn named<'a>(sources: &'a [Source], name: &str) -> Result<&'a Source, Refusal> {
    let hosts = || sources.iter().filter(|source| source.is_host);
    let unknown = || Refusal::unknown("host", name, hosts().map(|source| source.name.clone()), "reconcile hosts");
    hosts().find(|source| source.name == name).ok_or_else(unknown)
}

pub(super) async fn vitals(
    api: Api,
    HostQuestion { host, at, start, end }: HostQuestion,
) -> Result<HostVitals, Refusal> {
    let (name, now) = (host.unwrap_or_default(), now());
    let span = asked::span(at, start, end, now)?;
    let sources = api.host_and_switches(&name, span).await?;
    let topology = api.server.topology_at(span.end);
    let span = up_to(now, span);
    let involved = host_causes::with_its_switches(&topology, named(&sources, &name)?, &sources);
    let ports = host_causes::ports_of(&topology, &name);
    api.read(Reading::of(&topology, &involved, span, now).only(&ports), move |books| picture(books, &name, span)).await
}

/// With `follow`, the span is widened to the whole of any trouble that reaches into it.
async fn from_samples(
    api: &Api,
    sources: &[Source],
    host: &Source,
    span: Span,
    follow: bool,
) -> Result<Diagnosis, Refusal> {
    let now = now();
    let topology = api.server.topology_at(span.end);
    let involved = host_causes::with_its_switches(&topology, host, sources);
    let search = if follow { span.widen(INCIDENT_REACH) } else { span };
    let name = host.name.clone();
    let decide = move |books: &ledger::samples::books::Books| {
        let span = if follow { rules::incident_around(books, &name, span) } else { span };
        incidents::diagnose(books, &name, up_to(now, span), Default::default())
    };
    let ports = host_causes::ports_of(&topology, &host.name);
    api.read(Reading::of(&topology, &involved, search, now).only(&ports), decide).await
}

fn up_to(now: Time, span: Span) -> Span {
    Span::new(span.start, if span.start < now { span.end.min(now) } else { span.end })
}

fn listed(mut all: Vec<Incident>) -> Vec<Incident> {
    let mut harm = 0..INCIDENTS;
    let mut warnings = 0..WARNINGS;
    all.retain(|one| if one.warning { warnings.next() } else { harm.next() }.is_some());
    all
}

pub(super) async fn host(api: Api, question: HostQuestion) -> Result<HostAnswer, Refusal> {
    let HostQuestion { host, at, start, end } = question;
    let now = now();
    let server = &api.server;
    let name = host.ok_or_else(|| Refusal::bad("give host: the name that its agent reports under"))?;
    let asked = asked::long_span(at, start, end, now)?;
    let sources = api.host_and_switches(&name, asked).await?;
    let source = match named(&sources, &name) {
        Ok(source) => source,
        Err(unknown) => return Err(api.correct("host", &name, unknown).await),
    };
    let sampled = match asked.duration() <= asked::MAX_SPAN {
        true => Some(from_samples(&api, &sources, source, asked, start.is_none()).await?),
        false => None,
    };
    let span = sampled.as_ref().and_then(|own| Some(Span::new(own.start?, own.end?))).unwrap_or(up_to(now, asked));
    let is_old = span.start < now - server.config.retention;
    let has_expired = is_old && sampled.as_ref().is_some_and(|own| own.coverage == Some(0.0));

    let turn = api.turn().await?;
    let is_behind = host_causes::catch_up_on(server, source, PATIENCE).await? > 0;
    let facts = server.store.facts(&[source]).await?;
    let OnRecord { within, complete_from, earlier } = on_record(server, source, &facts, span).await?;
    drop(turn);
    let incident_count = within.iter().filter(|one| !one.warning).count();
    let incidents = listed(within);
    let from_records = sampled.is_none() || has_expired;
    let mut diagnosis = match sampled.filter(|_| !from_records) {
        Some(diagnosis) => diagnosis,
        None => {
            let watches = server.store.watches(span, server.config.timing.horizon(now), Some(source)).await?;
            let is_cabled = sources.iter().any(|one| !one.is_host);
            history::diagnosis(&incidents, span, watches.of(source), is_cabled)
        }
    };
    if has_expired {
        diagnosis.notes.push("the samples of that time have expired".into());
    }
    if from_records && is_behind {
        let what = "some reports, which the server is still working through";
        diagnosis.not_checked.insert(0, what.into());
        diagnosis.blind.insert(0, what.into());
    }
    let holes = server.store.holes(span).await?.into_iter().filter(|(host, ..)| *host == name);
    diagnosis.notes.extend(holes.take(3).map(|(_, hole, reports)| status::hole_in_words(hole, reports)));
    let root = diagnosis.causes.first().or(diagnosis.warnings.first());
    let then = root.and_then(|root| root.end).unwrap_or(span.end);
    let elsewhere = match root {
        Some(root) => api.elsewhere(&name, root.cause, &server.recent_sources().await?, now).await?,
        None => None,
    };
    fleet(&server.recent_sources().await?, &server.topology_at(span.end), span).name_peers_of_causes(&mut diagnosis);
    diagnosis.facts = server.with_zone(source, facts.at(source, then));
    Ok(HostAnswer {
        host: name,
        diagnosis,
        elsewhere,
        agent: status::agent(server, source, now),
        from_records,
        incidents,
        incident_count,
        incidents_complete_from: complete_from,
        earlier_incidents: earlier,
    })
}

fn cause_named(name: &str) -> Result<CauseKind, Refusal> {
    CauseKind::named(&name.trim().to_lowercase().replace(['-', ' '], "_")).ok_or_else(|| {
        let all = CauseKind::NAMES.map(|(_, name)| name.to_owned());
        let near = near_matches(name, all.clone());
        let hint = if near.is_empty() {
            format!("the causes are {}", all.join(", "))
        } else {
            format!("did you mean {}?", near.join(", "))
        };
        Refusal::bad(format!("there is no cause \"{}\"; {hint}", bounded(name)))
    })
}

/// Blind spots are listed before the sound hosts, and hosts that were not there after them.
fn place_of(no_data: Option<NoData>) -> u8 {
    no_data.map_or(1, |why| if why.is_a_blind_spot() { 0 } else { 2 })
}

pub(super) async fn hosts(api: Api, question: FleetQuestion) -> Result<Hosts, Refusal> {
    let (FleetQuestion { cause, by, or_by, at, start, end, name, offset, limit }, now) = (question, now());
    let span = match (at, start, end) {
        (None, None, None) => Span::new(now - WEEK, now),
        _ => asked::span_of_any_length(at, start, end, now)?,
    };
    let (cause, sources) = (cause.as_deref().map(cause_named).transpose()?, api.server.store.sources().await?);
    let (members, mut all, provisional) = api.fleet(&sources, span).await?;
    if let Some(cause) = cause {
        all.iter_mut().for_each(|host| host.narrow_to(cause));
    }
    let facts = all.iter().flat_map(|host| [&host.facts, host.facts_for(cause)]);
    let mut keys: BTreeSet<&str> = facts.flat_map(|facts| facts.keys()).map(String::as_str).collect();
    keys.extend(["image", "kernel", "driver", "zone"]);
    let by = by.map(|by| if keys.contains(by.as_str()) { by } else { or_by.unwrap_or(by) });
    if let Some(by) = by.as_deref().filter(|by| !keys.contains(by)) {
        let keys = keys.into_iter().collect::<Vec<_>>().join(", ");
        return Err(Refusal::bad(format!("no host has a label \"{}\"; group by one of {keys}", bounded(by))));
    }
    let groups = by.as_deref().map(|by| fleet_correlation::group(&all, cause, by)).unwrap_or_default();
    let shared =
        cause.and_then(|_| fleet_correlation::telling_fact(&all, cause)).map(|(key, value)| Fact { key, value });
    let no_data = all.iter().filter(|host| host.no_data.is_some()).count();
    let total = all.len() - no_data;
    let not_checked = fleet_correlation::not_checked(&all);
    let [affected, at_risk] = [fleet_correlation::Host::is_affected, fleet_correlation::Host::is_at_risk]
        .map(|test| all.iter().filter(|host| test(host, cause)).count());
    let causes = all.iter().flat_map(|host| &host.causes).map(|had| had.cause).collect();
    let (labels, holds) = (keys.into_iter().map(String::from).collect(), asked::holding(name.as_deref()));
    let mut wanted: Vec<_> = all.into_iter().zip(members).collect();
    wanted.retain(|(host, _)| {
        holds(&host.name) && (cause.is_none() || host.is_affected(cause) || host.is_at_risk(cause))
    });
    wanted.sort_by_key(|(host, _)| (!host.is_affected(cause), !host.is_at_risk(cause), place_of(host.no_data)));
    let row = |(mut host, source): (fleet_correlation::Host, &Source)| {
        let heard = status::heard(&api.server, &source.name, Some(source), now);
        let diagnose = host.latest(cause).map(|had| history::to_diagnose(Span::new(had.start, had.end), had.warning));
        host.facts = host.facts_for(cause).clone();
        let coverage = Some(host.watched.coverage());
        HostRow { host, state: heard.state, last_seen: heard.last_seen, coverage, diagnose }
    };
    let (matched, hosts, Span { start, end }) =
        (wanted.len(), asked::page(wanted, offset, limit).map(row).collect(), span);
    Ok(Hosts {
        start,
        end,
        cause,
        by,
        provisional,
        total,
        affected,
        at_risk,
        no_data,
        not_checked,
        hosts,
        matched,
        causes,
        labels,
        groups,
        shared,
    })
}
