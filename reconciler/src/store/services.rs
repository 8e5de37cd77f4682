//! Services' points.

use anyhow::Result;
use ledger::attribute::services::{Batch, LONGEST};
use ledger::model::time::{Span, Time};
use ledger::summary::rollup::SLOT;

use super::Store;
use super::rollups::slots_of;
use super::timestamp::Stamp;

/// A service with more points than this in a question's time is left undivided, so that it cannot cost the answer.
const MAX_POINTS: i64 = 2_000_000;

const ADD: &str = "
    WITH late AS (
        INSERT INTO slots_due (slot) SELECT unnest($6) ON CONFLICT (slot) DO UPDATE SET mark = slots_due.mark + 1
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

impl Store {
    /// All or none. Each batch's points end within one slot. What ends before `late_before` may be in a slot that has been closed.
    pub async fn add_services(&self, batches: &[(String, Batch)], late_before: Time) -> Result<()> {
        let spans: Vec<Span> = batches.iter().map(|(_, batch)| span(batch)).collect();
        // A counter's point also tells of the minutes since its last.
        let late = spans.iter().filter(|span| span.start < late_before);
        let touched = late.map(|span| Span::new(span.start - SLOT, span.end.min(late_before)));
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
            .bind(slots_of(touched))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Packed, and oldest first.
    pub async fn service_reports(&self, span: Span) -> Result<Vec<(String, Vec<u8>)>> {
        let select =
            sqlx::query_as(READ).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(Stamp(span.end + LONGEST + SLOT));
        Ok(select.bind(MAX_POINTS).fetch_all(&self.pool).await?)
    }

    pub async fn expire_services(&self, oldest: Time) -> Result<()> {
        sqlx::query("DELETE FROM service_reports WHERE finish < $1").bind(Stamp(oldest)).execute(&self.pool).await?;
        Ok(())
    }
}
