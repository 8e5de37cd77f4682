//! Reports: those that are kept, and any other span's.

use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use jiff::civil::Date;
use ledger::daily_report::{Report, calendar};
use ledger::model::text::bounded;
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::routes::{self, Nothing};
use super::{Api, Refusal, asked};
use crate::jobs::host_causes;
use crate::pipeline;
use crate::query::report;
use crate::render::report::{Format, Shown};
use crate::store::Edition;

/// How long a question waits for the latest samples to be summed up.
pub const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// `2026-12-15`, `today` or `yesterday`, which is the default; or two of them as `A..B`, with both included.
    date: Option<String>,
    start: Option<Time>,
    end: Option<Time>,
    revision: Option<i32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileQuestion {
    /// As for `report`.
    date: Option<String>,
    start: Option<Time>,
    end: Option<Time>,
    revision: Option<i32>,
    /// The one to write times in, such as `America/Chicago`; by default that of the server's reports.
    zone: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reports {
    pub zone: String,
    pub reports: Vec<Edition>,
}

pub async fn list(api: Api, _: Nothing) -> Result<Reports, Refusal> {
    Ok(Reports {
        zone: api.server.config.telling.zone.iana_name().unwrap_or("UTC").into(),
        reports: api.server.store.editions().await?,
    })
}

pub async fn report(api: Api, Question { date, start, end, revision }: Question) -> Result<Report, Refusal> {
    let (server, zone, now) = (&api.server, &api.server.config.telling.zone, now());
    let day = |text: &str| {
        let date = match text.trim().to_lowercase().as_str() {
            "today" => Some(calendar::date_of(now, zone)),
            "yesterday" => calendar::date_of(now, zone).yesterday().ok(),
            text => Date::strptime("%Y-%m-%d", text).ok(),
        };
        let day = date.and_then(|date| Some((date, calendar::day(date, zone)?)));
        day.ok_or_else(|| {
            Refusal::bad(format!("\"{}\" is not a date; write it like 2026-12-15, today or yesterday", bounded(text)))
        })
    };
    let unclear = || Refusal::bad("give either date, or both start and end");
    let whole_days = date.as_ref().is_some_and(|text| text.contains(".."));
    let (date, span) = match (date.as_deref(), start.or(end)) {
        (Some(_), Some(_)) => return Err(unclear()),
        (None, Some(_)) => (None, start.zip(end).map(|(start, end)| Span::new(start, end)).ok_or_else(unclear)?),
        (text, None) => match text.and_then(|text| text.split_once("..")) {
            Some((first, last)) => (None, Span::new(day(first)?.1.start, day(last)?.1.end)),
            None => day(text.unwrap_or("yesterday")).map(|(date, span)| (Some(date), span))?,
        },
    };
    let span = asked::long_span(None, Some(span.start), Some(span.end), now)?;
    if span.start >= now {
        return Err(Refusal::bad("that time has not come yet"));
    }
    let name = date.map(|date| date.to_string()).unwrap_or_default();
    if let Some(number) = revision {
        let missing = || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                format!("there is no revision {number} of that; only a past day's report has revisions"),
            )
        };
        return server.store.report(&name, revision).await?.ok_or_else(missing);
    }
    let _turn = api.turn().await?;
    let is_whole = pipeline::complete(server, span, PATIENCE).await?
        && host_causes::catch_up(server, crate::store::Whose::All, Duration::from_secs(1)).await? == 0;
    Ok(match server.store.report(&name, None).await? {
        Some(kept) if is_whole && report::stale(server, terminal::now()).await?.contains(&name) => {
            report::revise(server, kept).await?
        }
        Some(kept) => kept,
        None => Report { whole_days, ..report::make(server, span, date).await? },
    })
}

pub async fn file(
    format: Format,
    State(api): State<Api>,
    question: Result<Query<FileQuestion>, QueryRejection>,
) -> Result<impl IntoResponse, Refusal> {
    let FileQuestion { date, start, end, revision, zone } = question?.0;
    let zone = zone.as_deref().map(routes::zone).transpose()?;
    let report = report(api, Question { date, start, end, revision }).await?;
    let shown = Shown::new(&report, zone);
    let name = format!("inline; filename=\"{}\"", shown.file_name(format));
    let policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_TYPE, format.media_type().into()),
        (header::CONTENT_DISPOSITION, name),
        (header::CONTENT_SECURITY_POLICY, policy.into()),
    ];
    Ok((headers, shown.render(format)?))
}
