//! The time that a question is about, and the rows that it wants.

use std::time::Duration;

use ledger::model::text;
use ledger::model::time::{Span, Time};
use ledger::query::explain::AROUND;

use super::Refusal;

/// A day, even the one on which the clocks go back.
pub const MAX_SPAN: Duration = Duration::from_secs(25 * 3600);

/// The span that was given, or else the five minutes around the instant, moved back so as not to pass `now`.
pub fn span_of_any_length(
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    now: Time,
) -> Result<Span, Refusal> {
    let span = match (at, start, end) {
        (None, Some(start), Some(end)) => Span::new(start, end),
        (at, None, None) => {
            let at = at.unwrap_or(now);
            let end = if at > now + AROUND / 2 { at + AROUND / 2 } else { now.min(at + AROUND / 2) };
            Span::new(end - AROUND, end)
        }
        _ => return Err(Refusal::bad("give either at, or both start and end")),
    };
    if span.is_empty() {
        return Err(Refusal::bad("the span must end after it starts, and lie between the years 1678 and 2261"));
    }
    Ok(span)
}

/// The same, for a question that reads samples.
pub fn span(at: Option<Time>, start: Option<Time>, end: Option<Time>, now: Time) -> Result<Span, Refusal> {
    let span = span_of_any_length(at, start, end, now)?;
    if span.duration() > MAX_SPAN {
        return Err(Refusal::bad(format!(
            "a span is at most 25 h, except on a link between sites or for a host's incidents, and this one is {}",
            text::duration(span.duration())
        )));
    }
    Ok(span)
}

/// The same, for a question that stored records can answer.
pub fn long_span(at: Option<Time>, start: Option<Time>, end: Option<Time>, now: Time) -> Result<Span, Refusal> {
    let span = span_of_any_length(at, start, end, now)?;
    if span.duration() > Duration::from_hours(400 * 24) {
        return Err(Refusal::bad("a span is at most 400 days, since nothing older is kept"));
    }
    Ok(span)
}

/// The rows from `offset` on, and no more than `limit` of them.
pub fn page<T>(
    rows: impl IntoIterator<Item = T>,
    offset: Option<usize>,
    limit: Option<usize>,
) -> impl Iterator<Item = T> {
    rows.into_iter().skip(offset.unwrap_or(0)).take(limit.unwrap_or(usize::MAX))
}

/// Whether a name holds `text`, whatever the case.
pub fn holding(text: Option<&str>) -> impl Fn(&str) -> bool + use<> {
    let text = text.unwrap_or_default().trim().to_lowercase();
    move |name| text.is_empty() || name.to_lowercase().contains(&text)
}
