//! When a server was listening.

use std::time::Duration;

use anyhow::Result;
use ledger::model::intervals::Intervals;
use ledger::model::time::{Span, Time};

use super::Store;
use super::timestamp::Stamp;

/// A server that has not said for this long that it is up was not, or could not use its database.
const LAPSE: Duration = Duration::from_secs(10);

const EXTEND: &str = "
    WITH extended AS (UPDATE uptime SET finish = greatest(finish, $2) WHERE server = $1 AND finish > $3 RETURNING 1)
    INSERT INTO uptime SELECT $1, $2, $2 WHERE NOT EXISTS (SELECT FROM extended)";

impl Store {
    /// Of the server whose process began at `server`.
    pub async fn note_uptime(&self, server: Time, now: Time) -> Result<()> {
        sqlx::query(EXTEND).bind(Stamp(server)).bind(Stamp(now)).bind(Stamp(now - LAPSE)).execute(&self.pool).await?;
        Ok(())
    }

    /// The times within `span` at which no server was listening, up to the last at which one was.
    pub async fn downtime(&self, span: Span) -> Result<Intervals> {
        let select = sqlx::query_as("SELECT start, finish FROM uptime WHERE finish >= $1 ORDER BY start");
        let rows: Vec<(Stamp, Stamp)> = select.bind(Stamp(span.start)).fetch_all(&self.pool).await?;
        let last = rows.iter().map(|(_, finish)| finish.0).max().unwrap_or(span.start);
        let up = rows.iter().map(|(start, finish)| Span::new(start.0, finish.0));
        Ok(Span::new(span.start, span.end.min(last)).without(up).into_iter().collect())
    }
}
