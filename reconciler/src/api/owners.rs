//! Questions across all links: about one owner, and about the bytes that have none.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use ledger::answer::Explanation;
use ledger::model::text::{bounded, duration};
use ledger::model::time::{HOUR, SLOT, Span, Time};
use ledger::query::coverage::{Counting, Coverage};
use ledger::query::explain::HISTORY;
use ledger::query::figures::Options;
use ledger::query::owner_usage::{self, Who};
use ledger::samples::books::Books;
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;
use tokio::time::Instant;

use super::{Api, Problem, Refusal, asked};
use crate::pipeline;
use crate::query::link::PATIENCE;
use crate::query::samples::{Reading, reports_for};
use crate::query::{links, uplinks};
use crate::store::packing::unpack;
use crate::store::summaries::Kind;
use crate::store::{Source, TooMuch};

/// With more reports than this, an owner is found by five-minute sums.
pub(super) const MOST_REPORTS: f64 = 100_000.0;
const UPLINKS_EXAMINED: usize = 8;
const LONGEST: Duration = Duration::from_hours(8 * 24);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    name: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
}

impl Api {
    /// In full, with all their rows.
    async fn between_sites(&self, span: Span) -> Result<Vec<Explanation>, Refusal> {
        let _turn = self.turn().await?;
        let options = Options { rows: usize::MAX, ..self.grouped(None)? };
        let answers = links::between_sites(&self.server, span, &options, links::present(&self.server).await?).await?;
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    /// With all their rows; in full, the first few that were full while `wanted` used them.
    async fn uplinks(&self, wanted: &str, span: Span) -> Result<Vec<Explanation>, Refusal> {
        let (_turn, server) = (self.turn().await?, &self.server);
        let (options, now) = (Options { rows: usize::MAX, ..self.grouped(None)? }, links::present(server).await?);
        let is_exact = reports_for(server, &server.recent_sources().await?, span, now) <= MOST_REPORTS;
        let (mut all, mut budget) = (Vec::new(), 0..UPLINKS_EXAMINED);
        for (bundle, mut answer) in uplinks::all(server, span, &options, now, is_exact).await? {
            if owner_usage::was_in_a_crowd(&answer, wanted) && budget.next().is_some() {
                let at = span.end.min(now);
                let link = links::link(server, server.topology_at(at), bundle, at, span);
                answer = links::explain(server, link, span, options.clone(), now).await?;
            }
            all.push(answer);
        }
        Ok(all)
    }

    async fn who_from_rollups(
        &self,
        wanted: &str,
        sources: &[Source],
        span: Span,
        links: Vec<Explanation>,
    ) -> Result<Result<Who, Vec<String>>, Refusal> {
        let (_turn, server, store) = (self.turn().await?, &self.server, &self.server.store);
        pipeline::complete(server, span, super::reports::PATIENCE).await?;
        let (slots, mut occurrences) = (store.presences(wanted, span).await?, store.occurrences(span).await?);
        let hosts: HashMap<&str, &Source> =
            sources.iter().filter(|source| source.is_host).map(|source| (source.name.as_str(), source)).collect();
        let watches = store.watches(span, server.config.timing.horizon(now()), None).await?;
        let causes = |host: &str| {
            hosts.get(host).map(|source| (occurrences.take(source), watches.of(source))).unwrap_or_default()
        };
        Ok(match owner_usage::from_rollups(wanted, (span, now()), &slots, causes, links) {
            Some(answer) => Ok(answer),
            None => {
                let name = owner_usage::qualified(wanted).map_or(wanted, |(_, name)| name);
                let like = store.owner_names(&name.chars().take(2).collect::<String>(), 1000).await?;
                Err(owner_usage::near_names(wanted, like.iter().map(|(other, kind, _)| (kind.as_str(), other.clone()))))
            }
        })
    }

    /// `near` are the names that are like `wanted`. They are no help if it is rightly spelt.
    async fn nobody(&self, wanted: &str, mut near: Vec<String>) -> Result<Refusal, Refusal> {
        let (kind, name) = owner_usage::qualified(wanted).unzip();
        let name = name.unwrap_or(wanted);
        let known = self.server.store.owner_names(name, 20).await?.into_iter();
        let same = known.filter(|(own, sort, _)| own == name && kind.is_none_or(|kind| kind == sort));
        let certain = match same.map(|(.., last)| now().since(last)).min() {
            Some(ago) if ago <= SLOT => Some("it has moved some in the last few minutes, so try another time".into()),
            Some(ago) => Some(format!("it last moved some {} ago, so try that time", duration(ago))),
            None => self.what_else(wanted).await?,
        };
        near.retain(|_| certain.is_none());
        let hint = certain.unwrap_or_else(|| match near.is_empty() {
            true => "try another time, or a longer one with --for".into(),
            false => format!("did you mean {}?", near.join(", ")),
        });
        let error = format!(
            "no agent saw a user, program, job or pod \"{}\" move a byte in that time; {hint}",
            bounded(wanted)
        );
        Ok(Refusal(StatusCode::NOT_FOUND, Problem { error, near }))
    }
}

pub async fn who(api: Api, question: Question) -> Result<Who, Refusal> {
    let (Question { name, at, start, end }, now) = (question, now());
    let name = name
        .filter(|name| !name.trim().is_empty())
        .ok_or_else(|| Refusal::bad("give name: a user, program, job or pod, or an address or prefix"))?;
    let (span, sources) = (asked::span_of_any_length(at, start, end, now)?, api.server.recent_sources().await?);
    if span.duration() > LONGEST {
        return Err(Refusal::bad("a span is at most 8 days for a user, a job or an address"));
    }
    let wanted = name.trim();
    if let Some(address) = ledger::query::talkers::parse(wanted) {
        return super::talkers::who(&api, address.map_err(Refusal::bad)?, span, &sources).await;
    }
    let links = [api.between_sites(span).await?, api.uplinks(wanted, span).await?].concat();
    let with_history = Span::new(span.start - HISTORY, span.end);
    let mut answer = None;
    if span.duration() <= asked::MAX_SPAN && reports_for(&api.server, &sources, with_history, now) <= MOST_REPORTS {
        let topology = api.server.topology_at(span.end);
        let all: Vec<&Source> = sources.iter().collect();
        let (own, links) = (wanted.to_owned(), links.clone());
        let work = move |books: &mut Books| owner_usage::who(books, &own, span, links);
        let _turn = api.turn().await?;
        answer = match api.server.with_books(Reading::of(&topology, &all, with_history, now), work).await {
            Err(error) if error.is::<TooMuch>() => None,
            answer => Some(answer?),
        };
    }
    let answer = match answer {
        Some(answer) => answer,
        None => api.who_from_rollups(wanted, &sources, span, links).await?,
    };
    match answer {
        Ok(answer) => Ok(answer),
        Err(near) => Err(api.nobody(wanted, near).await?),
    }
}

pub async fn coverage(api: Api, question: Question) -> Result<Coverage, Refusal> {
    let (Question { name, at, start, end }, now) = (question, now());
    if name.is_some() {
        return Err(Refusal::bad("coverage is of all ports, and takes no name"));
    }
    let server = &api.server;
    let present = links::present(server).await?.min(now);
    let span = asked::span(at, start, end, present)?;
    let answers = api.between_sites(span).await?;
    let _turn = api.turn().await?;
    pipeline::catch_up_for(server, span, present, Instant::now() + PATIENCE).await?;
    let mut counting = Counting::new(span);
    for hour in span.steps(HOUR).filter_map(|hour| hour.overlap(span)) {
        let minutes = server.store.fleet_summaries(Kind::Ports, hour).await?;
        let count = move || {
            minutes
                .iter()
                .try_for_each(|minute| unpack(&minute.body).map(|rates| counting.add(rates)))
                .map(|()| counting)
        };
        counting = tokio::task::spawn_blocking(count).await.map_err(anyhow::Error::from)??;
    }
    Ok(counting.finish(&answers))
}
