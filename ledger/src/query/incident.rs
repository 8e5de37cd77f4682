//! Incidents: times when a link was full, with no more than short breaks.

use std::time::Duration;

use super::figures::Asked;
use super::records::Records;
use crate::answer::Grouping;
use crate::model::intervals::Intervals;
use crate::model::time::{DAY, HOUR, MINUTE, Span, Time};
use crate::summary::record::Way;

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

/// The span that an instant stands for, if it is in or just after an incident, which is followed for an hour each way.
pub fn around<R: Records>(records: &R, asked: Asked, at: Time) -> Result<Option<Span>, R::Error> {
    let window = asked.timing.window;
    let find = |reach: Duration| {
        let search = Span::new((at - reach).floor(MINUTE), (at + reach).ceil(MINUTE));
        let all = incidents(&records.past(search, Some(Grouping::Program))?.ways, window).into_iter();
        Ok(all.filter(|span| span.widen(asked.reach() + 4 * window).contains(at)).collect::<Vec<Span>>())
    };
    if find(asked.reach() + 4 * window + MINUTE)?.is_empty() {
        return Ok(None);
    }
    let lasting = find(HOUR)?.into_iter().filter(|span| span.duration() >= 3 * window);
    // A sample more each way takes in the start and the end of the traffic that filled it.
    Ok(lasting
        .max_by_key(|span| span.duration())
        .map(|span| Span::new(span.start - window / 2, span.end + window * 3 / 2)))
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
