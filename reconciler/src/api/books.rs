//! Questions about one link.

use std::sync::Arc;

use axum::http::StatusCode;
use ledger::answer::{Explanation, Grouping};
use ledger::model::time::{Span, Time};
use ledger::query::explain::{explain as explain_span, explain_instant};
use ledger::query::figures::Options;
use ledger::samples::books::Books;
use ledger::topology::{Bundle, End, Link, Port, PortUse, Topology};
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Refusal, asked};
use crate::query::link::{self, Stored};
use crate::query::links;
use crate::store::{Source, Which};

/// With more reports than this, a list takes the links inside sites from their stored minutes.
pub const MOST_REPORTS: f64 = 30_000.0;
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

impl Question {
    fn span(&self, now: Time) -> Result<Span, Refusal> {
        asked::span(self.at, self.start, self.end, now)
    }
}

impl Api {
    pub(super) fn options(&self, rows: usize, by: Option<Grouping>, working: bool) -> Result<Options, Refusal> {
        match rows {
            ..=MAX_ROWS => Ok(Options { rows, working, ..self.grouped(by)? }),
            _ => Err(Refusal::bad("rows is at most 1000")),
        }
    }

    pub(super) fn grouped(&self, by: Option<Grouping>) -> Result<Options, Refusal> {
        let teams = self.server.config.teams.clone();
        if by == Some(Grouping::Team) && teams.is_empty() {
            return Err(Refusal::bad(
                "there are no teams; add a [[team]] with its name and users to the configuration",
            ));
        }
        Ok(Options { by, teams, ..Options::default() })
    }

    /// The link of that name at the time `at`, or else at the start of `span` or now, for a question about `span`.
    pub(super) async fn link(&self, name: &str, at: Time, span: Span) -> Result<link::Link, Refusal> {
        let server = &self.server;
        let then = server.topology_at(at);
        for at in [at, span.start] {
            let topology = server.topology_at(at);
            if let Some(bundle) = topology.find_bundle(name) {
                return Ok(links::link(server, topology, bundle, at, span));
            }
        }
        let bundle = match server.topology.find_bundle(name).map(|bundle| then.counterpart(&bundle)) {
            Some(Some(bundle)) => Bundle { name: name.into(), ..bundle },
            Some(None) if Port::parse(name).is_none() && server.topology.links_of(name).next().is_none() => {
                let why = format!(
                    "the link {name} was configured after that time; if it was there already, give its entry a `since`"
                );
                return Err(Refusal::new(StatusCode::NOT_FOUND, why));
            }
            _ => match ledger::only(self.ports_of_device(name)) {
                Some(PortUse { at, .. }) => {
                    then.find_bundle(&at.to_string()).unwrap_or_else(|| Link::loose(End::Switch(at.clone())).into())
                }
                None => self.loose_port(&then, name, span).await?,
            },
        };
        Ok(links::link(server, then, bundle, at, span))
    }

    /// The ports that a switch reported at `at`, or when it was last heard.
    pub(super) async fn reported_ports(
        &self,
        topology: &Arc<Topology>,
        switch: &str,
        at: Option<Time>,
    ) -> Result<Vec<Port>, Refusal> {
        let sources = self.server.store.sources_named(&[switch]).await?;
        let sources: Vec<&Source> = sources.iter().filter(|source| !source.is_host).collect();
        let Some(at) = at.or(sources.first().and_then(|source| source.heard_at)) else { return Ok(Vec::new()) };
        let device = switch.to_owned();
        let ports = move |books: &Books| {
            books.ports(&device).map(|(name, _)| Port { device: device.clone(), name: name.into() }).collect()
        };
        self.with_books(topology, &sources, Span::new(at, at), now(), ports).await
    }

    /// A port of a known switch or host that is in no link.
    async fn loose_port(&self, topology: &Arc<Topology>, name: &str, span: Span) -> Result<Bundle, Refusal> {
        let sources = self.server.sources().await?;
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
            for at in [Some(span.start), None] {
                loose.extend(self.reported_ports(topology, &device, at).await?.into_iter().map(End::Switch));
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
        let unknown = Refusal::unknown("link", name, known, "reconcile links");
        // A host that is in no link has its interfaces suggested.
        Err(if unknown.1.near.iter().any(|near| near.starts_with(name)) {
            unknown
        } else {
            self.correct("link", name, unknown).await
        })
    }
}

pub async fn explain(api: Api, question: Question) -> Result<Explanation, Refusal> {
    let server = &api.server;
    let name = question
        .link
        .as_deref()
        .ok_or_else(|| Refusal::bad("give link: a link's name, SWITCH:PORT or HOST:INTERFACE"))?;
    let options = api.options(question.rows.unwrap_or(DEFAULT_ROWS), question.by, question.working)?;
    // Only a link that many hosts share waits for the whole fleet to be summarised.
    let is_shared = server.topology.find_bundle(name).is_some_and(|bundle| server.topology.is_shared(&bundle));
    let now = if is_shared { links::present(server).await? } else { now() };
    let span = asked::long_span(question.at, question.start, question.end, now)?;
    let instant = question.start.is_none().then(|| question.at.unwrap_or(now).min(span.end));
    let link = api.link(name, instant.unwrap_or(span.end), span).await?;
    if !link.topology.is_shared(&link.bundle) {
        question.span(now)?;
    }
    let changes = link.changes.clone();
    let device = api.device_on(&link, span).await?;
    let names = server.names_of(&link.bundle.name);
    let turn = api.turn().await?;
    let asked_for = options.clone();
    let work = move |records: &Stored| {
        let answer = match instant {
            Some(at) => explain_instant(records, records.asked(), at, span, &options),
            None => explain_span(records, records.asked(), span, &options),
        };
        Ok((links::qualified(answer?, records, span), turn))
    };
    let (answer, _turn) = links::with_records(server, link, now, work).await?;
    let answer = links::with_detours(server, answer, &asked_for, now).await?;
    let span = if answer.incident { Span::new(answer.start, answer.end) } else { span };
    let findings = server.store.findings(Which::During(span, Some(&names))).await?;
    let findings = findings.into_iter().filter(|one| one.end > span.start).map(|one| one.id).take(MAX_ROWS).collect();
    Ok(Explanation { changes, findings, device, ..answer })
}

/// The span that the figures of these links are of.
pub fn measured<'a>(links: impl IntoIterator<Item = &'a Explanation>) -> Option<Span> {
    let ways = links.into_iter().flat_map(|link| &link.directions).filter(|way| way.measured_bytes.is_some());
    ways.map(|way| Span::new(way.start, way.end)).reduce(Span::hull)
}
