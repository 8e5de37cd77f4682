//! Incidents: times when a link was full, with no more than short breaks.

use std::time::Duration;

use super::figures::Asked;
use super::records::Records;
use crate::answer::Grouping;
use crate::model::intervals::Intervals;
use crate::model::time::{DAY, HOUR, MINUTE, Span, Time};
use crate::summary::record::{Record, Way};

/// Those of any of these directions or of their members, in order.
pub fn incidents<'a>(ways: impl IntoIterator<Item = &'a Way>, window: Duration) -> Vec<Span> {
    let usages = ways.into_iter().flat_map(|way| way.members.iter().map(|member| &member.usage).chain([&way.usage]));
    let full: Intervals = usages.flat_map(|usage| usage.full.spans()).copied().collect();
    let mut incidents: Vec<Span> = Vec::new();
    for &span in full.spans() {
        match incidents.last_mut() {
            Some(last) if span.start <= last.end + 3 * window => *last = last.hull(span),
            _ => incidents.push(span),
        }
    }
    incidents
}

/// What an instant stands for. Each span holds it.
pub enum Around {
    Incident(Span),
    /// In the counter's samples.
    Hole(Span),
    Nothing,
}

/// The incident that `at` is in, followed for an hour each way; or else its hole; or else the nearest incident, if that is close.
pub fn around<R: Records>(records: &R, asked: Asked, at: Time) -> Result<Around, R::Error> {
    let (window, instant) = (asked.timing.window, Span::new(at, at + Duration::from_nanos(1)));
    let close = asked.reach() + 4 * window;
    let record = |reach: Duration| {
        records.past(Span::new((at - reach).floor(MINUTE), (at + reach).ceil(MINUTE)), Some(Grouping::Program))
    };
    let near = |record: &Record| -> Vec<Span> {
        incidents(&record.ways, window).into_iter().filter(|span| span.widen(close).contains(at)).collect()
    };
    let nearby = record(close + MINUTE)?;
    let mut all = near(&nearby);
    if !all.is_empty() {
        all = near(&record(HOUR)?);
    }
    all.retain(|span| span.duration() >= 3 * window || span.contains(at));
    let nearest = all.into_iter().min_by_key(|span| at.clamp(span.start, span.end).distance(at));
    let hole = nearby.ways.iter().flat_map(|way| way.usage.holes.spans()).find(|hole| hole.contains(at));
    Ok(match (nearest, hole) {
        (_, Some(hole)) if nearest.is_none_or(|span| !span.contains(at)) => Around::Hole(hole.widen(window)),
        // A sample more each way takes in the start and the end of the traffic that filled it.
        (Some(span), _) if span.duration() >= 3 * window => {
            let span = span.hull(instant);
            Around::Incident(Span::new(span.start - window / 2, span.end + window * 3 / 2))
        }
        _ => Around::Nothing,
    })
}

/// When the incident that holds `at` began, as far as a week back. `from` is the direction.
pub fn onset<R: Records>(records: &R, asked: Asked, from: usize, at: Time) -> Result<Time, R::Error> {
    let slack = asked.timing.window * 3;
    let mut onset = at;
    for reach in [MINUTE * 10, HOUR * 2, DAY, DAY * 7] {
        let search = Span::new((at - reach).floor(MINUTE), at.ceil(MINUTE));
        let record = records.past(search, Some(Grouping::Program))?;
        let all = incidents([&record.ways[from]], asked.timing.window);
        onset = all.iter().find(|span| span.widen(slack).contains(at)).map_or(at, |span| span.start.min(at));
        if onset > search.start + slack {
            break;
        }
    }
    Ok(onset)
}
