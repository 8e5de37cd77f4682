//! Questions across all links: about one owner, and about the bytes that have none.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use ledger::findings::FindingKind;
use ledger::model::text::{bounded, near_matches};
use ledger::model::time::{Span, Time};
use ledger::query::coverage::Coverage;
use ledger::query::explain::{HISTORY, Options};
use ledger::query::owner_usage::{self, Who};
use ledger::samples::books::Books;
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Problem, Refusal, asked};
use crate::query::samples::Reading;
use crate::store::{Source, Which};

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
    async fn who_from_rollups(
        &self,
        wanted: &str,
        sources: &[Source],
        span: Span,
        options: Options,
    ) -> Result<Result<Who, Vec<String>>, Refusal> {
        let (_turn, server, store) = (self.turn().await?, &self.server, &self.server.store);
        server.roll_for(span, super::reports::PATIENCE).await;
        let (slots, mut occurrences) = (store.presences(wanted, span).await?, store.occurrences(span).await?);
        let links = server.wan_from_rollups(span, &Options { rows: usize::MAX, ..options }).await?;
        let mut examined = Vec::new();
        let findings = store.findings(Which::During(span, None)).await?;
        for finding in
            findings.iter().filter(|one| one.subject.kind == FindingKind::Full && one.end > span.start).take(50)
        {
            let answers = store.answers(finding).await?;
            examined.extend(
                [answers.when_opened, answers.when_paged, answers.latest]
                    .into_iter()
                    .filter_map(|one| one?.explanation),
            );
        }
        let hosts: HashMap<&str, &Source> =
            sources.iter().filter(|source| source.is_host).map(|source| (source.name.as_str(), source)).collect();
        let causes = |host: &str| hosts.get(host).map(|source| occurrences.take(source)).unwrap_or_default();
        Ok(match owner_usage::from_rollups(wanted, (span, now()), &slots, causes, (links, examined)) {
            Some(answer) => Ok(answer),
            None => {
                let name = owner_usage::qualified(wanted).map_or(wanted, |(_, name)| name);
                let like = store.owner_names(&name.chars().take(2).collect::<String>(), 1000).await?;
                Err(near_matches(name, like.into_iter().map(|(other, ..)| other).filter(|other| other != name)))
            }
        })
    }
}

pub async fn who(api: Api, question: Question) -> Result<Who, Refusal> {
    let (Question { name, at, start, end }, now) = (question, now());
    let name = name
        .filter(|name| !name.trim().is_empty())
        .ok_or_else(|| Refusal::bad("give name: a user, program, job or pod"))?;
    let (span, sources) = (asked::span_of_any_length(at, start, end, now)?, api.server.recent_sources().await?);
    let (wanted, options, topology) = (name.trim().to_owned(), api.grouped(None)?, api.server.topology_at(span.end));
    let answer = if span.duration() > LONGEST {
        return Err(Refusal::bad("a span is at most 8 days for a user or a job"));
    } else if span.duration() > asked::MAX_SPAN
        || api.server.is_too_much(&topology, &sources, span, now)
        || api.server.needs_digests(&topology, &sources, span, now)
    {
        api.who_from_rollups(&wanted, &sources, span, options).await?
    } else {
        let (own, given) = (wanted.clone(), options.clone());
        let work = move |books: &Books| owner_usage::who(books, &own, span, &given);
        match api
            .read(Reading::of(&topology, &sources.iter().collect::<Vec<_>>(), span, now).after(HISTORY), work)
            .await
        {
            Err(refusal) if refusal.is_too_much() => api.who_from_rollups(&wanted, &sources, span, options).await?,
            answer => answer?,
        }
    };
    answer.map_err(|near| {
        let hint = if near.is_empty() {
            "try another time, or a longer one with --for".into()
        } else {
            format!("did you mean {}?", near.join(", "))
        };
        let error =
            format!("no agent saw a user, program, job or pod \"{}\" move a byte in that time; {hint}", bounded(&name));
        Refusal(StatusCode::NOT_FOUND, Problem { error, near })
    })
}

pub async fn coverage(api: Api, question: Question) -> Result<Coverage, Refusal> {
    let (Question { name, at, start, end }, now) = (question, now());
    if name.is_some() {
        return Err(Refusal::bad("coverage is of all ports, and takes no name"));
    }
    let (span, sources) = (asked::span(at, start, end, now)?, api.server.recent_sources().await?);
    if api.server.needs_digests(&api.server.topology_at(span.end), &sources, span, now) {
        let _turn = api.turn().await?;
        return Ok(api.server.coverage_from_digests(&sources, span).await?);
    }
    let work = move |books: &Books| ledger::query::coverage::coverage(books, span);
    let (topology, all) = (api.server.topology_at(span.end), sources.iter().collect::<Vec<_>>());
    api.read(Reading::of(&topology, &all, span, now).after(HISTORY), work).await
}
