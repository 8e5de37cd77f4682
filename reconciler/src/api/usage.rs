//! Usage, change and growth.

use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::ToSpan;
use jiff::tz::TimeZone;
use ledger::model::time::{DAY, Span, Time};
use ledger::usage::diff::Diff;
use ledger::usage::growth::{Growth, HISTORY};
use ledger::usage::names::By;
use ledger::usage::{Usage, months};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, Refusal, asked, routes};
use crate::query::link::Link;
use crate::query::links;
use crate::query::usage::{self, Asking};
use crate::render;

const DEFAULT_ROWS: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// By default all links between sites.
    link: Option<String>,
    /// By default this month, and for growth the 90 days before `end` or now.
    start: Option<Time>,
    end: Option<Time>,
    #[serde(default)]
    by: By,
    /// By default 50, and all teams; in CSV all rows.
    rows: Option<usize>,
    /// Whose days and months are meant; by default the report's.
    zone: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TwoTimes {
    link: String,
    /// One time, as `explain` takes it; by default now.
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    /// The other; by default the same time the day before, in `zone`. Whichever is earlier is `before` in the answer.
    against_at: Option<Time>,
    against_start: Option<Time>,
    against_end: Option<Time>,
    #[serde(default)]
    by: By,
    rows: Option<usize>,
    zone: Option<String>,
}

/// Without the part that is still to come.
fn so_far(span: Span, now: Time) -> Result<Span, Refusal> {
    span.overlap(Span::new(Time::MIN, now)).ok_or_else(|| Refusal::bad("that time is in the future"))
}

/// By the clock, which on two days of the year is not 24 hours. For a month it is the one before, and for
/// any other span of over a day, as long a time just before.
fn day_before(span: Span, zone: &TimeZone) -> Span {
    if months::around(span.start, zone) == Some(span) {
        return months::around(span.start - DAY, zone).unwrap_or(span);
    } else if span.duration() > asked::MAX_SPAN {
        return Span::new(span.start - span.duration(), span.start);
    }
    let back = |at: Time| {
        let local = at.timestamp().to_zoned(zone.clone()).checked_sub(1.day());
        local.map_or(at - DAY, |earlier| earlier.timestamp().into())
    };
    let start = back(span.start);
    Span::new(start, if span.duration() < DAY / 2 { start + span.duration() } else { back(span.end) })
}

impl Api {
    fn zone(&self, name: Option<&str>) -> Result<TimeZone, Refusal> {
        name.map_or_else(|| Ok(self.server.config.telling.zone.clone()), routes::zone)
    }

    /// One that few hosts use has only its samples to answer from.
    async fn link_for(&self, name: &str, spans: &[Span]) -> Result<Link, Refusal> {
        let all = spans.iter().copied().reduce(Span::hull).unwrap_or_default();
        let link = self.link(name, all.end, all).await?;
        let longest = spans.iter().map(|span| span.duration()).max().unwrap_or(Duration::ZERO);
        if longest > asked::MAX_SPAN && !link.topology.is_shared(&link.bundle) {
            let why = "only links between sites and uplinks keep their history; ask about at most 25 h of this one";
            return Err(Refusal::bad(why));
        }
        Ok(link)
    }

    async fn asking(&self, question: &Question, usual: impl Fn(Time, &TimeZone) -> Time) -> Result<Asking, Refusal> {
        self.grouped(Some(question.by.grouping()))?;
        let zone = self.zone(question.zone.as_deref())?;
        let now = links::present(&self.server).await?;
        let end = question.end.unwrap_or(now.max(question.start.unwrap_or(now) + Duration::from_nanos(1)));
        let start = question.start.unwrap_or_else(|| usual(end.min(now), &zone));
        let span = so_far(asked::long_span(None, Some(start), Some(end), now)?, now)?;
        let rows = question.rows.unwrap_or(if question.by == By::Team { usize::MAX } else { DEFAULT_ROWS });
        Ok(Asking { span, by: question.by, zone, rows, in_detail: false, now })
    }
}

pub async fn usage(api: Api, question: Question) -> Result<Usage, Refusal> {
    sum(api, question, false).await
}

async fn sum(api: Api, question: Question, in_detail: bool) -> Result<Usage, Refusal> {
    let this_month = |end: Time, zone: &TimeZone| {
        months::around(end - Duration::from_nanos(1), zone).map_or(end - DAY * 30, |month| month.start)
    };
    let asking = Asking { in_detail, ..api.asking(&question, this_month).await? };
    let mut links = usage::between_sites(&api.server, asking.span);
    if let Some(name) = &question.link {
        links.retain(|link| link.bundle.name == *name);
        if links.is_empty() {
            links.push(api.link_for(name, &[asking.span]).await?);
        }
    }
    let _turn = api.turn().await?;
    Ok(usage::usage(&api.server, links, asking).await?)
}

pub async fn csv(
    State(api): State<Api>,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<Response, Refusal> {
    let question = question?.0;
    let zone = api.zone(question.zone.as_deref())?;
    let answer = sum(api, Question { rows: question.rows.or(Some(usize::MAX)), ..question }, true).await?;
    let name = format!("attachment; filename=\"{}\"", render::usage::file_name(&answer, &zone));
    let headers = [(header::CONTENT_TYPE, "text/csv; charset=utf-8".into()), (header::CONTENT_DISPOSITION, name)];
    Ok((headers, render::usage::csv(&answer)?).into_response())
}

pub async fn growth(api: Api, question: Question) -> Result<Growth, Refusal> {
    let asking = api.asking(&question, |end, _| (end - HISTORY).floor(DAY)).await?;
    let links = match &question.link {
        Some(name) => vec![api.link_for(name, &[asking.span]).await?],
        None => usage::still_there(&api.server, asking.span),
    };
    let _turn = api.turn().await?;
    Ok(usage::growth(&api.server, links, asking).await?)
}

pub async fn diff(api: Api, question: TwoTimes) -> Result<Diff, Refusal> {
    api.grouped(Some(question.by.grouping()))?;
    let zone = api.zone(question.zone.as_deref())?;
    let now = links::present(&api.server).await?;
    let one = so_far(asked::long_span(question.at, question.start, question.end, now)?, now)?;
    let other = match (question.against_at, question.against_start, question.against_end) {
        (None, None, None) => day_before(one, &zone),
        (at, start, end) => so_far(asked::long_span(at, start, end, now)?, now)?,
    };
    let before = one.min(other);
    let after = one.max(other);
    let link = api.link_for(&question.link, &[before, after]).await?;
    let rows = question.rows.unwrap_or(DEFAULT_ROWS);
    let asking = Asking { span: after, by: question.by, zone, rows, in_detail: false, now };
    let _turn = api.turn().await?;
    Ok(usage::diff(&api.server, link, before, asking).await?)
}
