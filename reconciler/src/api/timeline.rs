//! A link by time.

use std::time::Duration;

use ledger::answer::Grouping;
use ledger::model::time::{SLOT, Span, Time};
use ledger::query::records::Records;
use ledger::query::timeline::Timeline;
use ledger::query::timeline::draw::Drawing;
use ledger::topology::Port;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, Refusal, asked};
use crate::pipeline::Rhythm;
use crate::query::link::Stored;
use crate::query::links;

const WEEK: Duration = Duration::from_hours(7 * 24);
const LONGEST: Duration = Duration::from_hours(62 * 24);
/// Up to these, a link that many hosts share is drawn window by window: in a small fleet, and in a large one.
const IN_WINDOWS: [Duration; 2] = [Duration::from_hours(3), Duration::from_mins(20)];
const MOST_PORTS: usize = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    link: String,
    start: Time,
    end: Time,
    by: Option<Grouping>,
    /// Up to eight of `SWITCH:PORT`, with commas between, to lay over any gap.
    ports: Option<String>,
}

pub async fn timeline(api: Api, Question { link, start, end, by, ports }: Question) -> Result<Timeline, Refusal> {
    let server = &api.server;
    let options = api.grouped(by)?;
    let span = asked::span_of_any_length(None, Some(start), Some(end), terminal::now())?;
    if span.duration() > LONGEST {
        return Err(Refusal::bad("a chart is of at most 62 days; choose a shorter range, or see a report"));
    }
    let link = api.link(&link, span.end, span).await?;
    let is_shared = link.topology.is_shared(&link.bundle);
    let now = if is_shared { links::present(server).await? } else { terminal::now() };
    if !is_shared {
        asked::span(None, Some(start), Some(end), now)?;
    }
    let changes = link.changes.iter().filter(|change| change.at > span.start).cloned().collect();
    let ports: Vec<Port> =
        ports.iter().flat_map(|all| all.split(',')).filter_map(Port::parse).take(MOST_PORTS).collect();
    let is_cheap = Rhythm::of(server).await?.is_cheap();
    let turn = api.turn().await?;
    let draw = move |records: &Stored| {
        let _turn = turn;
        let drawing = Drawing {
            records,
            asked: records.asked(),
            options: &options,
            in_windows: if is_shared { IN_WINDOWS[usize::from(!is_cheap)] } else { asked::MAX_SPAN },
            oldest_sample: if is_shared { records.oldest_sample() } else { Time::MIN },
            ports: &ports,
        };
        let mut timeline = drawing.timeline(span)?;
        if is_shared {
            let then = Span::new((timeline.start - WEEK).floor(SLOT), (span.end - WEEK).ceil(SLOT));
            timeline.compare(&records.past(then, by)?, WEEK);
        }
        Ok(timeline)
    };
    Ok(Timeline { changes, ..links::with_records(server, link, now, draw).await? })
}
