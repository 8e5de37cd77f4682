//! Questions across all links: about one owner, and about the bytes that have none.

use axum::http::StatusCode;
use ledger::books::Books;
use ledger::coverage::Coverage;
use ledger::explain::{HISTORY, Options};
use ledger::text::bounded;
use ledger::time::Time;
use ledger::who::Who;
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Problem, Refusal, asked};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    name: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
}

pub async fn who(api: Api, question: Question) -> Result<Who, Refusal> {
    let (Question { name, at, start, end }, now) = (question, now());
    let name = name
        .filter(|name| !name.trim().is_empty())
        .ok_or_else(|| Refusal::bad("give name: a user, program, job or pod"))?;
    let (span, sources) = (asked::span(at, start, end, now)?, api.server.store.sources().await?);
    let (wanted, options) =
        (name.trim().to_owned(), Options { teams: api.server.config.teams.clone(), ..Options::default() });
    let work = move |books: &Books| ledger::who::who(books, &wanted, span, &options);
    let answer = api
        .with_history(
            &api.server.topology_at(span.end),
            &sources.iter().collect::<Vec<_>>(),
            (span, HISTORY),
            now,
            work,
        )
        .await?;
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
    let (span, sources) = (asked::span(at, start, end, now)?, api.server.store.sources().await?);
    let work = move |books: &Books| ledger::coverage::coverage(books, span);
    let (topology, all) = (api.server.topology_at(span.end), sources.iter().collect::<Vec<_>>());
    api.with_history(&topology, &all, (span, HISTORY), now, work).await
}
