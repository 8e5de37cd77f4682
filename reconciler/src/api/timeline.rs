//! A link by time.

use std::time::Duration;

use ledger::answer::Grouping;
use ledger::model::time::{Span, Time};
use ledger::query::timeline::{self, Timeline};
use ledger::samples::books::Books;
use ledger::summary::rollup::{self, SLOT};
use ledger::topology::{Bundle, Port};
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Refusal, asked};
use crate::query::digests;
use crate::query::samples::involved;
use crate::store::HOUR;

const WEEK: Duration = Duration::from_hours(7 * 24);
const LONGEST: Duration = Duration::from_hours(62 * 24);
/// Up to this, a chart from rollups has steps of minutes; beyond it, of hours.
const IN_MINUTES: Duration = Duration::from_hours(36);
/// A chart is wanted at once, and is drawn from rollups if it would take more reports than this.
const MOST_REPORTS: f64 = 50_000.0;
/// In a large fleet, up to this a chart is drawn from digests.
const IN_DETAIL: Duration = Duration::from_mins(20);
const PATIENCE: Duration = Duration::from_millis(300);
const MOST_PORTS: usize = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    link: String,
    start: Time,
    end: Time,
    by: Option<Grouping>,
    /// Up to eight of `SWITCH:PORT`, with commas between, to lay over any gap. Rollups have none.
    ports: Option<String>,
}

pub async fn timeline(api: Api, Question { link, start, end, by, ports }: Question) -> Result<Timeline, Refusal> {
    let (server, now, options) = (&api.server, now(), api.grouped(by)?);
    let span = asked::span_of_any_length(None, Some(start), Some(end), now)?;
    if span.duration() > LONGEST {
        return Err(Refusal::bad("a chart is of at most 62 days; choose a shorter range, or see a report"));
    }
    let sources = api.sources_for(&link).await?;
    let topology = [span.end, span.start]
        .map(|at| server.topology_at(at))
        .into_iter()
        .find(|then| then.find_bundle(&link).is_some());
    let topology = topology.unwrap_or_else(|| server.topology_at(span.end));
    let bundle = api.find(&topology, &link, &sources, span, now).await?;
    let key = rollup::key(&topology, &bundle).map(|(key, _)| key);
    let ports: Vec<Port> =
        ports.iter().flat_map(|all| all.split(',')).filter_map(Port::parse).take(MOST_PORTS).collect();
    let (drawn, is_old) = (span.widen(span.duration() / 100), server.needs_rollups(&topology, &sources, span, now));
    let is_heavy = key.is_some() && server.needs_digests(&topology, &sources, span, now);
    let dossier = if is_heavy && !is_old && span.duration() <= IN_DETAIL {
        server.dossier((&topology, &bundle), &sources, (drawn, Duration::ZERO), (now, digests::PATIENCE)).await.ok()
    } else {
        None
    };
    let is_long = is_old || is_heavy || server.reports_for(&topology, &sources, span, now) > MOST_REPORTS;
    let (given, own) = (options.clone(), ports.clone());
    let draw = move |books: &Books, bundle: &Bundle| timeline::from_samples(books, bundle, span, &given, &own);
    let mut answer = match (dossier, key.as_ref().filter(|_| is_long)) {
        (Some(mut dossier), _) => {
            let _turn = api.turn().await?;
            server.with_dossier(&mut dossier, ports, draw).await?
        }
        (None, Some(key)) => {
            let (_turn, unit) = (api.turn().await?, if span.duration() > IN_MINUTES { HOUR } else { SLOT });
            server.roll_for(span, PATIENCE).await;
            // As far back as the first step can reach.
            let reach = Span::new((span.start - span.duration() / 100 - unit).floor(unit), span.end);
            let parts = server.store.rollups(key, reach, unit == HOUR).await?;
            timeline::from_rollups((&topology, &bundle), (span, unit), &parts, &options, now)
        }
        (None, None) => {
            asked::span(None, Some(start), Some(end), now)?;
            let (own, involved) = (bundle.clone(), involved(&topology, &bundle, &sources));
            api.with_books(&topology, &involved, drawn, now, move |books| draw(books, &own)).await?
        }
    };
    if let Some(key) = key {
        let earlier = server.store.rollup(&key, Span::new(answer.start - WEEK - SLOT, span.end - WEEK + SLOT)).await?;
        answer.compare(earlier.ways_of(&topology, &bundle), WEEK);
    }
    Ok(Timeline { changes: server.history.changes(&bundle, &topology, span), ..answer })
}
