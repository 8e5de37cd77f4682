//! Services' points.

use anyhow::Result;
use ledger::attribute::services::{Batch, LONGEST, REACH};
use ledger::model::time::SLOT;
use ledger::model::time::{Span, Time};
use ledger::samples::books::Books;
use ledger::samples::margins::COUNTED_LATE;
use ledger::topology::Topology;

use super::Store;
use super::due::{Marks, Redo, marks};
use super::timestamp::Stamp;
use super::write::column;

/// A service with more points than this in a question's time is left undivided, so that it cannot cost the answer.
const MAX_POINTS: i64 = 2_000_000;

const ADD: &str = "
    WITH late AS (
        INSERT INTO minutes_due (minute, shard, due_at) SELECT *, $8 FROM unnest($6, $7)
    )
    INSERT INTO service_reports (start, finish, points, service, body) SELECT * FROM unnest($1, $2, $3, $4, $5)";

const READ: &str = "
    SELECT service, body FROM (
        SELECT id, service, body, sum(points) OVER (PARTITION BY service) AS all_points
        FROM service_reports WHERE finish >= $1 AND start <= $2 AND finish <= $3
    ) AS found WHERE all_points <= $4 ORDER BY id";

fn span(batch: &Batch) -> Span {
    let own = batch
        .points
        .iter()
        .map(|point| if point.cumulative { Span::new(point.span.end, point.span.end) } else { point.span });
    own.reduce(Span::hull).unwrap_or_default()
}

/// Services' batches, oldest first, which hold every point from `since` on.
pub struct Said {
    pub batches: Vec<(String, Batch)>,
    since: Time,
}

impl Said {
    pub fn divide(&self, books: &mut Books) {
        books.divide_services(&self.batches, self.since);
    }
}

impl Store {
    /// All or none. Each batch's points end within one slot.
    pub async fn add_services(&self, batches: &[(String, Batch)], now: Time) -> Result<()> {
        let spans: Vec<Span> = batches.iter().map(|(_, batch)| span(batch)).collect();
        // A counter's point also tells of the minutes since its last.
        let since = |batch: &Batch| if batch.points.iter().any(|point| point.cumulative) { SLOT } else { COUNTED_LATE };
        let touched =
            spans.iter().zip(batches).map(|(span, (_, batch))| Span::new(span.start - since(batch), span.end.min(now)));
        let due: Marks = touched.flat_map(|span| marks(span, Redo::Merge)).collect();
        sqlx::query(ADD)
            .bind(spans.iter().map(|span| Stamp(span.start)).collect::<Vec<_>>())
            .bind(spans.iter().map(|span| Stamp(span.end)).collect::<Vec<_>>())
            .bind(
                batches
                    .iter()
                    .map(|(_, batch)| i32::try_from(batch.points.len()).unwrap_or(i32::MAX))
                    .collect::<Vec<_>>(),
            )
            .bind(batches.iter().map(|(service, _)| service.as_str()).collect::<Vec<_>>())
            .bind(batches.iter().map(|(_, batch)| wire::service::pack(batch)).collect::<Vec<_>>())
            .bind(column(&due, |(minute, _)| Stamp(*minute)))
            .bind(column(&due, |(_, redo)| redo.number()))
            .bind(Stamp(now))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// What the services said that bears on `span`.
    pub async fn said(&self, topology: &Topology, span: Span) -> Result<Said> {
        let span = span.widen(REACH);
        let mut packed: Vec<(String, Vec<u8>)> = Vec::new();
        if !topology.services.is_empty() {
            let select = sqlx::query_as(READ)
                .bind(Stamp(span.start))
                .bind(Stamp(span.end))
                .bind(Stamp(span.end + LONGEST + SLOT));
            packed = select.bind(MAX_POINTS).fetch_all(&self.pool).await?;
        }
        // One that cannot be read leaves its bytes with the service.
        let unpack = |(service, body): (String, Vec<u8>)| Some((service, wire::service::unpack(&body).ok()?));
        let batches = tokio::task::spawn_blocking(move || packed.into_iter().filter_map(unpack).collect()).await?;
        Ok(Said { batches, since: span.start })
    }

    pub async fn expire_services(&self, oldest: Time) -> Result<()> {
        sqlx::query("DELETE FROM service_reports WHERE finish < $1").bind(Stamp(oldest)).execute(&self.pool).await?;
        Ok(())
    }
}
