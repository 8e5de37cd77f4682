//! A link by time.

use std::time::Duration;

use ledger::books::Books;
use ledger::grouping::Grouping;
use ledger::rollup::{self, SLOT};
use ledger::time::{Span, Time};
use ledger::timeline::{self, Timeline};
use ledger::topology::Port;
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Refusal, asked};
use crate::serve::reading::involved;
use crate::store::HOUR;

const WEEK: Duration = Duration::from_hours(7 * 24);
const LONGEST: Duration = Duration::from_hours(62 * 24);
/// Up to this, a chart from rollups has steps of minutes; beyond it, of hours.
const IN_MINUTES: Duration = Duration::from_hours(36);
/// A chart is wanted at once, and is drawn from rollups if it would take more reports than this.
const MOST_REPORTS: f64 = 100_000.0;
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
    let sources = server.store.sources().await?;
    let topology = [span.end, span.start]
        .map(|at| server.topology_at(at))
        .into_iter()
        .find(|then| then.find_bundle(&link).is_some());
    let topology = topology.unwrap_or_else(|| server.topology_at(span.end));
    let bundle = api.find(&topology, &link, &sources, span, now).await?;
    let key = rollup::key(&topology, &bundle).map(|(key, _)| key);
    let is_long = server.needs_rollups(&topology, &sources, span, now)
        || server.reports_for(&topology, &sources, span, now) > MOST_REPORTS;
    let mut answer = match key.as_ref().filter(|_| is_long) {
        Some(key) => {
            let (_turn, unit) = (api.turn().await?, if span.duration() > IN_MINUTES { HOUR } else { SLOT });
            server.roll_for(span, PATIENCE).await;
            // As far back as the first step can reach.
            let reach = Span::new((span.start - span.duration() / 100 - unit).floor(unit), span.end);
            let parts = server.store.rollups(key, reach, unit == HOUR).await?;
            timeline::from_rollups((&topology, &bundle), (span, unit), &parts, &options, now)
        }
        None => {
            let (span, own) = (asked::span(None, Some(start), Some(end), now)?, bundle.clone());
            let ports: Vec<Port> =
                ports.iter().flat_map(|all| all.split(',')).filter_map(Port::parse).take(MOST_PORTS).collect();
            let work = move |books: &Books| timeline::from_samples(books, &own, span, &options, &ports);
            api.with_books(
                &topology,
                &involved(&topology, &bundle, &sources),
                span.widen(span.duration() / 100),
                now,
                work,
            )
            .await?
        }
    };
    if let Some(key) = key {
        let earlier = server.store.rollup(&key, Span::new(answer.start - WEEK - SLOT, span.end - WEEK + SLOT)).await?;
        answer.compare(earlier.ways_of(&topology, &bundle), WEEK);
    }
    Ok(Timeline { changes: server.history.changes(&bundle, &topology, span), ..answer })
}
