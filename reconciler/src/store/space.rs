//! How much disk the database takes, and how fast that grows.

use anyhow::Result;
use ledger::model::time::Time;

use super::Store;
use super::timestamp::Stamp;

/// What the latest sealed slot left behind, with a tenth more for rows' headers and indexes.
const GROWTH: &str = "
    SELECT (288 * 1.1 * (
        (SELECT sum(pg_column_size(body)) FROM sealed_reports WHERE slot = latest AND slot > $1)
        + (SELECT coalesce(sum(pg_column_size(body)), 0) FROM summaries
        WHERE start >= latest AND start < latest + interval '5 minutes' AND start > $1 AND seconds <= 300)
    + (SELECT coalesce(sum(pg_column_size(body) + pg_column_size(owners)), 0) FROM link_minutes
        WHERE start >= latest AND start < latest + interval '5 minutes' AND start > $1)
    + (SELECT coalesce(sum(pg_column_size(body)), 0) FROM flow_reports
        WHERE minute >= latest AND minute < latest + interval '5 minutes' AND minute > $1)
    + (SELECT coalesce(sum(pg_column_size(body)), 0) FROM owner_slots WHERE slot = latest)
    ))::bigint
    FROM (SELECT max(slot) AS latest FROM sealed_reports WHERE slot > $1) AS found";

impl Store {
    pub async fn size(&self) -> Result<u64> {
        let bytes: i64 =
            sqlx::query_scalar("SELECT pg_database_size(current_database())").fetch_one(&self.pool).await?;
        Ok(bytes.unsigned_abs())
    }

    /// Bytes a day, before anything expires; `None` unless something has been sealed since `since`.
    pub async fn growth(&self, since: Time) -> Result<Option<u64>> {
        let select = sqlx::query_scalar::<_, Option<i64>>(GROWTH).persistent(false).bind(Stamp(since));
        Ok(select.fetch_one(&self.pool).await?.map(i64::unsigned_abs))
    }
}
