//! Whole days of a link's rollups, added up once and remembered, so that a month is not 700 hours to read each time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{Span, Time};
use ledger::summary::rollup::Rollup;

use super::Store;
use super::timestamp::Stamp;

const DAY: Duration = Duration::from_hours(24);
/// A shorter span is read by the hour, which keeps more of its small owners.
const LONG: Duration = Duration::from_hours(8 * 24);
/// Some 200 kB each.
const MOST: usize = 400;

/// How many hours a day has, and the sum of the times when they were derived. It changes whenever one of them does.
type Basis = (i64, String);
pub(super) type Days = BTreeMap<(String, Time), (Basis, Arc<Rollup>)>;

const BASES: &str = "
    SELECT date_bin('1 day', start, 'epoch') AS day, count(*), sum(extract(epoch FROM derived_at))::text FROM rollups
    WHERE link = $1 AND hourly AND start >= $2 AND start < $3 GROUP BY day ORDER BY day";

impl Store {
    async fn hours(&self, link: &str, span: Span) -> Result<Rollup> {
        Ok(Rollup::join(self.rollups(link, span, true).await?.into_iter().map(|(_, rollup)| rollup)))
    }

    async fn day(&self, link: &str, day: Time, basis: Basis) -> Result<Arc<Rollup>> {
        let key = (link.to_owned(), day);
        if let Some((_, sum)) = self.days.lock().await.get(&key).filter(|(known, _)| *known == basis) {
            return Ok(Arc::clone(sum));
        }
        let (sum, mut days) =
            (Arc::new(self.hours(link, Span::new(day, day + DAY)).await?.condensed()), self.days.lock().await);
        if days.len() >= MOST {
            days.clear();
        }
        days.insert(key, (basis, Arc::clone(&sum)));
        Ok(sum)
    }

    pub async fn rollup(&self, link: &str, span: Span) -> Result<Rollup> {
        if span.duration() <= LONG {
            return self.hours(link, span).await;
        }
        let inner = Span::new(span.start.floor(DAY) + DAY, span.end.floor(DAY));
        let select = sqlx::query_as(BASES).bind(link).bind(Stamp(inner.start)).bind(Stamp(inner.end));
        let bases: Vec<(Stamp, i64, String)> = select.fetch_all(&self.pool).await?;
        let mut parts = vec![self.hours(link, Span::new(span.start, inner.start)).await?];
        for (Stamp(day), hours, sum) in bases {
            parts.push(Rollup::clone(&*self.day(link, day, (hours, sum)).await?));
        }
        parts.push(self.hours(link, Span::new(inner.end, span.end)).await?);
        Ok(Rollup::join(parts))
    }
}
