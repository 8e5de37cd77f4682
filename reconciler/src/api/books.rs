//! Questions about the books: loads the samples that they need and hands them to the ledger.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use ledger::answer::Explanation;
use ledger::answer::Grouping;
use ledger::model::text;
use ledger::model::time::{Span, Time};
use ledger::query::baseline::Past;
use ledger::query::explain::{self, AROUND, Explainer, HISTORY, Options};
use ledger::query::incident::incident_around;
use ledger::samples::books::Books;
use ledger::topology::LinkKind;
use ledger::topology::history::Change;
use ledger::topology::{Bundle, End, Link, Port, Topology};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::{Api, Refusal, asked};
use crate::query::digests::PATIENCE;
use crate::query::samples::{Reading, at_an_end, involved};
use crate::store::{Source, TooMuch, Which};

/// How far each way from an instant an incident is followed.
const INCIDENT_REACH: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
/// Usual rates are those of this many days before.
const USUAL_DAYS: u32 = 3;
const DEFAULT_ROWS: usize = 50;
const MAX_ROWS: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    link: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    rows: Option<usize>,
    by: Option<Grouping>,
    #[serde(default)]
    working: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Links {
    pub start: Time,
    pub end: Time,
    pub links: Vec<Explanation>,
    /// Each link is as its latest look for findings saw it, so their spans differ.
    #[serde(default)]
    pub from_looks: bool,
}

impl Question {
    fn span(&self, now: Time) -> Result<Span, Refusal> {
        asked::span(self.at, self.start, self.end, now)
    }

    fn options(&self, api: &Api, usual_rows: usize) -> Result<Options, Refusal> {
        match self.rows.unwrap_or(usual_rows) {
            rows @ ..=MAX_ROWS => Ok(Options { rows, working: self.working, ..api.grouped(self.by)? }),
            _ => Err(Refusal::bad("rows is at most 1000")),
        }
    }
}

impl Api {
    pub(super) fn grouped(&self, by: Option<Grouping>) -> Result<Options, Refusal> {
        let teams = self.server.config.teams.clone();
        if by == Some(Grouping::Team) && teams.is_empty() {
            return Err(Refusal::bad(
                "there are no teams; add a [[team]] with its name and users to the configuration",
            ));
        }
        Ok(Options { by, teams, ..Options::default() })
    }

    /// A link between sites makes do with a recent list.
    pub(super) async fn sources_for(&self, link: &str) -> anyhow::Result<Arc<Vec<Source>>> {
        let topology = &self.server.topology;
        let is_wan = topology.find(link).is_some_and(|link| topology.sites_of(link).is_some());
        if is_wan { self.server.recent_sources().await } else { self.server.sources().await }
    }

    /// Every link's brief answer, from samples.
    pub(super) async fn all_links(
        &self,
        sources: &Arc<Vec<Source>>,
        span: Span,
        options: Options,
        now: Time,
    ) -> Result<Vec<Explanation>, Refusal> {
        let (server, options) = (&self.server, Options { brief: true, ..options });
        if server.needs_digests(&server.topology_at(span.end), sources, span, now) {
            if server.is_too_much(&server.topology_at(span.end), sources, span, now) && span.duration() > 3 * AROUND {
                return Err(anyhow::Error::from(TooMuch).into());
            }
            let turn = self.turn().await?;
            let wan = server.wan_from_digests(sources, (span, &options), (now, PATIENCE)).await?;
            let judge = move |books: &Books, bundles: &[Bundle]| {
                let (explainer, _turn) = (Explainer::new(books, span), &turn);
                bundles.iter().map(|bundle| explainer.explain(bundle, &options)).collect()
            };
            let rest = server.pass(sources, (span, now), move |pass| pass.judge(&pass.lots(), judge)).await?;
            return Ok(wan.into_iter().chain(rest).map(|(_, answer)| answer).collect());
        }
        let explain_all = move |books: &Books| {
            let explainer = Explainer::new(books, span);
            books.topology.watched().map(|bundle| explainer.explain(&bundle, &options)).collect()
        };
        self.with_books(&self.server.topology_at(span.end), &sources.iter().collect::<Vec<_>>(), span, now, explain_all)
            .await
    }

    /// A configured link or bundle, or else a port of a known switch or host.
    pub(super) async fn find(
        &self,
        topology: &Arc<Topology>,
        name: &str,
        sources: &[Source],
        span: Span,
        now: Time,
    ) -> Result<Bundle, Refusal> {
        if let Some(bundle) = topology.find_bundle(name) {
            return Ok(bundle);
        } else if self
            .server
            .topology
            .links()
            .iter()
            .any(|link| link.name == name && topology.find(name).is_none() && Port::parse(name).is_none())
        {
            let why = format!(
                "the link {name} was configured after that time; if it was there already, give its entry a `since`"
            );
            return Err(Refusal::new(StatusCode::NOT_FOUND, why));
        }
        let hosts = sources
            .iter()
            .filter(|source| source.is_host)
            .filter_map(|source| Some((&source.name, source.enrolment.as_ref()?)));
        let interfaces = hosts.flat_map(|(host, known)| {
            known.interfaces.iter().map(|i| Port { device: host.clone(), name: i.name.clone() })
        });
        let mut loose: Vec<End> = interfaces.map(End::Host).collect();
        if let Some(Port { device, .. }) = Port::parse(name).filter(|port| topology.switches.contains_key(&port.device))
        {
            let switch: Vec<&Source> =
                sources.iter().filter(|source| !source.is_host && source.name == device).collect();
            let heard = switch.first().and_then(|source| source.heard_at).unwrap_or(now);
            for at in [span.start, heard] {
                let device = device.clone();
                let ports = move |books: &Books| -> Vec<End> {
                    books
                        .ports(&device)
                        .map(|(name, _)| End::Switch(Port { device: device.clone(), name: name.into() }))
                        .collect()
                };
                loose.extend(self.with_books(topology, &switch, Span::new(at, at), now, ports).await?);
            }
        }
        let is_respelt = |end: &&End| matches!(end, End::Switch(port) if Port::parse(name).is_some_and(|asked| asked.key() == port.key()));
        if let Some(end) = loose.iter().find(|end| end.to_string() == name).or_else(|| loose.iter().find(is_respelt)) {
            return Ok(Link::loose(end.clone()).into());
        }
        let ends = topology
            .links()
            .iter()
            .flat_map(|link| &link.ends)
            .chain(&loose)
            .filter_map(End::port)
            .map(Port::to_string);
        let known = topology.links().iter().map(|link| link.name.clone()).chain(ends);
        Err(Refusal::unknown("link", name, known, "reconcile links"))
    }

    /// From samples, or from digests where those are too many.
    async fn in_detail(
        &self,
        (topology, bundle): (&Arc<Topology>, &Bundle),
        sources: &Arc<Vec<Source>>,
        span: Span,
        mut options: Options,
        now: Time,
    ) -> Result<Explanation, Refusal> {
        let involved = involved(topology, bundle, sources);
        let is_large =
            topology.kind(bundle) == LinkKind::Wan && self.server.needs_digests(topology, sources, span, now);
        options.days = self.earlier_days(bundle, &involved, (span, is_large), &options, now).await;
        if is_large {
            let _turn = self.turn().await?;
            return Ok(self
                .server
                .explain_from_digests((topology, bundle), sources, (span, options), (now, PATIENCE))
                .await?);
        }
        let bundle = bundle.clone();
        let work = move |books: &Books| explain::explain(books, &bundle, span, &options);
        self.read(Reading::of(topology, &involved, span, now).after(HISTORY), work).await
    }

    /// Each direction at the same time of day on the days before, as far as the samples go back.
    async fn earlier_days(
        &self,
        bundle: &Bundle,
        sources: &[&Source],
        (span, is_large): (Span, bool),
        options: &Options,
        now: Time,
    ) -> [Vec<Past>; 2] {
        let middle = span.start + span.duration() / 2;
        let sample = Span::new(middle, middle).widen(span.duration().clamp(AROUND, HISTORY) / 2);
        let first =
            sources.iter().filter_map(|source| Some(source.enrolment.as_ref()?.reported.start)).min().unwrap_or(now);
        let days = (1..=USUAL_DAYS).map(|days| Span::new(sample.start - DAY * days, sample.end - DAY * days));
        let mut found = [Vec::new(), Vec::new()];
        for then in days.filter(|then| then.start >= first.max(now - self.server.config.retention)) {
            let topology = self.server.topology_at(then.end);
            let Some(same) =
                topology.find_bundle(&bundle.name).filter(|same| same.members[0].ends[0] == bundle.members[0].ends[0])
            else {
                continue;
            };
            let (options, by) =
                (Options { rows: usize::MAX, brief: true, working: false, ..options.clone() }, options.by);
            // A day that cannot be read costs only the comparison with it.
            let answer = if is_large {
                self.server.explain_from_rollups(&topology, &same, then, &options).await.ok().flatten()
            } else {
                let work = move |books: &Books| explain::explain(books, &same, then, &options);
                self.with_books(&topology, sources, then, now, work).await.ok()
            };
            for (days, direction) in found.iter_mut().zip(answer.map(|answer| answer.directions).unwrap_or_default()) {
                days.extend(Past::from_answer(&direction, by));
            }
        }
        found
    }
}

/// The part of `span` that no change cuts through: the one that holds `at`, or else the longest.
fn unchanged_part(span: Span, changes: &[Change], at: Option<Time>) -> Span {
    let cuts = changes.iter().map(|change| change.at).filter(|&cut| span.start < cut && cut < span.end);
    let edges: Vec<Time> = [span.start].into_iter().chain(cuts).chain([span.end]).collect();
    let parts = edges.windows(2).map(|pair| Span::new(pair[0], pair[1]));
    parts.max_by_key(|part| (at.is_some_and(|at| part.contains(at)), part.duration())).unwrap_or(span)
}

pub async fn explain(api: Api, question: Question) -> Result<Explanation, Refusal> {
    let now = now();
    let name = question
        .link
        .as_deref()
        .ok_or_else(|| Refusal::bad("give link: a link's name, SWITCH:PORT or HOST:INTERFACE"))?;
    let mut span = asked::long_span(question.at, question.start, question.end, now)?;
    let (options, sources) = (question.options(&api, DEFAULT_ROWS)?, api.sources_for(name).await?);
    let at = question.start.is_none().then(|| question.at.unwrap_or(now).min(span.end));
    let mut topology = api.server.topology_at(at.unwrap_or(span.end));
    if topology.find_bundle(name).is_none() && api.server.topology_at(span.start).find_bundle(name).is_some() {
        topology = api.server.topology_at(span.start);
    }
    let mut bundle = api.find(&topology, name, &sources, span, now).await?;
    let mut incident = None;
    if let Some(at) = at {
        let (search, own) = (Span::new(at, at).widen(INCIDENT_REACH), bundle.clone());
        let (ends, ports) = (at_an_end(&bundle, &sources), bundle.switch_ports());
        let reading = Reading::of(&topology, &ends, search, now).only(&ports);
        incident = api.read(reading, move |books| incident_around(books, &own, at, search)).await?;
        span = incident.unwrap_or(span);
    }
    let changes = api.server.history.changes(&bundle, &topology, Span::new(span.start - DAY, span.end));
    let findings =
        api.server.store.findings(Which::During(span, Some(&api.server.canonical_name(&bundle.name)))).await?;
    let findings = findings.into_iter().filter(|one| one.end > span.start).map(|one| one.id).take(MAX_ROWS).collect();
    let (is_wan, incident) = (topology.kind(&bundle) == LinkKind::Wan, incident.is_some());
    if !(is_wan && api.server.needs_rollups(&topology, &sources, span, now)) {
        let part = unchanged_part(asked::span(None, Some(span.start), Some(span.end), now)?, &changes, at);
        if part != span {
            topology = api.server.topology_at(part.start);
            bundle = api.find(&topology, name, &sources, part, now).await?;
        }
        match api.in_detail((&topology, &bundle), &sources, part, options.clone(), now).await {
            Err(refusal) if is_wan && refusal.is_too_much() => {}
            answer => {
                let (mut answer, rest) = (answer?, text::duration(span.duration() - part.duration()));
                let note = format!(
                    "{rest} of the span, on the other side of a change to the configuration; ask for it by itself"
                );
                answer.directions.iter_mut().filter(|_| part != span).for_each(|way| way.not_seen.push(note.clone()));
                return Ok(Explanation { incident, changes, findings, ..answer });
            }
        }
    }
    let (_turn, is_whole) = (api.turn().await?, api.server.roll_for(span, super::reports::PATIENCE).await);
    let answer = api.server.explain_from_rollups(&topology, &bundle, span, &options).await?.unwrap_or_default();
    Ok(Explanation { incident, provisional: answer.provisional || !is_whole, changes, findings, ..answer })
}

pub async fn links(api: Api, question: Question) -> Result<Links, Refusal> {
    let now = now();
    if question.link.is_some() {
        return Err(Refusal::bad("for one link, ask /api/v1/explain"));
    }
    let (span, options) = (question.span(now)?, question.options(&api, 1)?);
    let (server, sources) = (&api.server, api.server.sources().await?);
    let is_plain = matches!(question, Question { at: None, start: None, rows: None, by: None, working: false, .. });
    let looks = server.latest_links();
    let from_looks = is_plain
        && server.is_large(&sources, span)
        && server.topology.watched().map(|bundle| bundle.name).eq(looks.iter().map(|link| link.link.as_str()));
    let links =
        if from_looks { Arc::unwrap_or_clone(looks) } else { api.all_links(&sources, span, options, now).await? };
    let Span { start, end } = measured(&links).unwrap_or(span);
    Ok(Links { start, end, links, from_looks })
}

/// The span that the figures of these links are of.
pub fn measured<'a>(links: impl IntoIterator<Item = &'a Explanation>) -> Option<Span> {
    let ways = links.into_iter().flat_map(|link| &link.directions).filter(|way| way.measured_bytes.is_some());
    ways.map(|way| Span::new(way.start, way.end)).reduce(Span::hull)
}
