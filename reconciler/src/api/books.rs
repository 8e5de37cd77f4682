//! Questions about the books: loads the samples that they need and hands them to the ledger.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use ledger::books::Books;
use ledger::explain::Explainer;
use ledger::explanation::Explanation;
use ledger::incident::incident_around;
use ledger::routes;
use ledger::time::{Span, Time};
use ledger::topology::{End, Link, Port};
use serde::{Deserialize, Serialize};
use terminal::now;

use super::{Api, Refusal, asked};
use crate::store::Source;

/// How far each way from an instant an incident is followed.
const INCIDENT_REACH: Duration = Duration::from_secs(3600);
const DEFAULT_ROWS: usize = 50;
const MAX_ROWS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    link: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    rows: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Links {
    pub start: Time,
    pub end: Time,
    pub links: Vec<Explanation>,
}

impl Question {
    fn span(&self, now: Time) -> Result<Span, Refusal> {
        asked::span(self.at, self.start, self.end, now)
    }

    fn rows(&self, usual: usize) -> Result<usize, Refusal> {
        Some(self.rows.unwrap_or(usual))
            .filter(|&rows| rows <= MAX_ROWS)
            .ok_or_else(|| Refusal::bad("rows is at most 1000"))
    }
}

impl Api {
    /// Runs `work` on the books of `sources` around `span`, on a thread that may block.
    pub(super) async fn with_books<T: Send + 'static>(
        &self,
        sources: &[&Source],
        span: Span,
        now: Time,
        work: impl FnOnce(&Books) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.turn().await?;
        let server = Arc::clone(&self.server);
        let margin = Books::margin(&server.config.topology, server.config.timing);
        let packed = server.store.reports(sources, span.widen(margin)).await?;
        let done = tokio::task::spawn_blocking(move || {
            let (_turn, mut books) = (turn, Books::new(&server.config.topology, server.config.timing, now));
            packed.enter(&mut books).map(|()| work(&books))
        });
        Ok(done.await.map_err(anyhow::Error::from)??)
    }

    /// A configured link, or else a port of a known switch or host.
    async fn find(&self, name: &str, sources: &[Source], span: Span, now: Time) -> Result<Link, Refusal> {
        let topology = &self.server.config.topology;
        if let Some(link) = topology.find(name) {
            return Ok(link.clone());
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
                loose.extend(self.with_books(&switch, Span::new(at, at), now, ports).await?);
            }
        }
        if let Some(end) = loose.iter().find(|end| end.to_string() == name) {
            return Ok(Link::loose(end.clone()));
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
}

pub async fn explain(
    State(api): State<Api>,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<Json<Explanation>, Refusal> {
    let (Query(question), now) = (question?, now());
    let name = question
        .link
        .as_deref()
        .ok_or_else(|| Refusal::bad("give link: a link's name, SWITCH:PORT or HOST:INTERFACE"))?;
    let (mut span, rows, sources) =
        (question.span(now)?, question.rows(DEFAULT_ROWS)?, api.server.store.sources().await?);
    let link = api.find(name, &sources, span, now).await?;
    let at_an_end = |source: &&Source| link.ends.iter().filter_map(End::port).any(|port| port.device == source.name);
    let ends: Vec<&Source> = sources.iter().filter(at_an_end).collect();
    let mut incident = None;
    if question.start.is_none() {
        let (at, link) = (question.at.unwrap_or(now), link.clone());
        let search = Span::new(at, at).widen(INCIDENT_REACH);
        incident = api.with_books(&ends, search, now, move |books| incident_around(books, &link, at, search)).await?;
        span = incident.unwrap_or(span);
    }
    let involved = if routes::is_wan(&api.server.config.topology, &link) { sources.iter().collect() } else { ends };
    let explanation =
        api.with_books(&involved, span, now, move |books| ledger::explain::explain(books, &link, span, rows)).await?;
    Ok(Json(Explanation { incident: incident.is_some(), ..explanation }))
}

pub async fn links(
    State(api): State<Api>,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<Json<Links>, Refusal> {
    let (Query(question), now) = (question?, now());
    if question.link.is_some() {
        return Err(Refusal::bad("for one link, ask /api/v1/explain"));
    }
    let (span, rows, sources) = (question.span(now)?, question.rows(1)?, api.server.store.sources().await?);
    let explain_all = move |books: &Books| {
        let explainer = Explainer::new(books, span);
        books.topology.links().iter().map(|link| explainer.explain(link, rows)).collect()
    };
    let links: Vec<Explanation> = api.with_books(&sources.iter().collect::<Vec<_>>(), span, now, explain_all).await?;
    let measured =
        links.iter().flat_map(|link| &link.directions).filter(|direction| direction.measured_bytes.is_some());
    let Span { start, end } =
        measured.map(|direction| Span::new(direction.start, direction.end)).reduce(Span::hull).unwrap_or(span);
    Ok(Json(Links { start, end, links }))
}
