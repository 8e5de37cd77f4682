//! Points to bytes over spans, without repeats and through resets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Batch, LONGEST, Labels, Point};
use crate::model::counters::{Limit, Odometer, Reading};
use crate::model::port_sample::Habits;
use crate::model::time::{Span, Time};

#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub labels: &'a Labels,
    pub span: Span,
    pub bytes: u64,
}

/// `batches` are one service's, oldest first, and hold all its points from `since` on.
pub fn rows<'a>(batches: impl Iterator<Item = &'a Batch>, since: Time) -> Vec<Row<'a>> {
    let mut points: BTreeMap<(u64, Time, Option<Time>), (&Labels, &Point)> = BTreeMap::new();
    for (batch, point) in batches.flat_map(|batch| batch.points.iter().map(move |point| (batch, point))) {
        points.insert(
            (point.series, point.span.end, (!point.cumulative).then_some(point.span.start)),
            (&batch.labels[point.labels], point),
        );
    }
    let limit = Limit { rate: Habits::LINUX.ceiling(None), cache_age: Duration::ZERO };
    let (mut before, mut odometer, mut rows) = (None::<&Point>, Odometer::default(), Vec::new());
    for (labels, point) in points.into_values() {
        let (last, reading) = (
            before.filter(|last| last.series == point.series).map(|last| last.span.end),
            Reading { at: point.span.end, raw: point.bytes },
        );
        let began = !point.span.is_empty() && point.span.start >= last.unwrap_or(since);
        if point.cumulative && (began || last.is_none()) {
            odometer = Odometer::default();
        }
        let rise = point.cumulative.then(|| odometer.advance(reading, limit)).flatten();
        let row = if began || !point.cumulative {
            Some((point.span, point.bytes))
        } else {
            last.map(|last| Span::new(last, reading.at)).zip(rise)
        };
        rows.extend(row.filter(|(span, _)| !span.is_empty() && span.duration() <= LONGEST).map(|(span, bytes)| Row {
            labels,
            span,
            bytes,
        }));
        before = point.cumulative.then_some(point);
    }
    rows
}
