//! How much disk the database takes, and how fast that grows.

use anyhow::Result;
use ledger::model::time::{SLOT, Time};
use sqlx::AssertSqlSafe;

use super::Store;
use super::timestamp::Stamp;

/// What five minutes leave behind: each table, its column of time, the bytes of a row, and the rows that count.
const KEPT: [[&str; 4]; 6] = [
    ["sealed_reports", "slot", "pg_column_size(body)", "true"],
    ["summaries", "start", "pg_column_size(body)", "seconds <= 300"],
    ["fleet_summaries", "start", "pg_column_size(body)", "seconds <= 300"],
    ["link_minutes", "start", "pg_column_size(body) + pg_column_size(owners)", "true"],
    ["flow_reports", "minute", "pg_column_size(body)", "true"],
    ["owner_slots", "slot", "pg_column_size(body)", "true"],
];

impl Store {
    /// On a cluster, that of the coordinator.
    pub async fn size(&self) -> Result<u64> {
        let bytes: i64 =
            sqlx::query_scalar("SELECT pg_database_size(current_database())").fetch_one(&self.pool).await?;
        Ok(bytes.unsigned_abs())
    }

    /// Bytes a day, before anything expires; `None` unless something has been sealed since `since`, and every worker is up.
    pub async fn growth(&self, since: Time) -> Result<Option<u64>> {
        if !self.layout().is_whole() {
            return Ok(None);
        }
        // The latest may be only partly sealed, by one of several servers.
        let latest = "SELECT slot FROM sealed_reports WHERE slot > $1
                      AND slot >= (SELECT max(slot) FROM sealed_reports WHERE slot > $1) - interval '5 minutes'
                      GROUP BY slot ORDER BY count(*) DESC, slot DESC LIMIT 1";
        let latest = sqlx::query_scalar(latest).persistent(false).bind(Stamp(since)).fetch_optional(&self.pool);
        let Some(Stamp(slot)) = latest.await? else { return Ok(None) };
        let mut bytes = 0;
        for [table, time, size, rows] in KEPT {
            let sum = format!(
                "SELECT coalesce(sum({size}), 0)::bigint FROM {table} WHERE {time} >= $1 AND {time} < $2 AND {rows}"
            );
            let sum = sqlx::query_scalar::<_, i64>(AssertSqlSafe(sum)).persistent(false).bind(Stamp(slot));
            bytes += sum.bind(Stamp(slot + SLOT)).fetch_one(&self.pool).await?.unsigned_abs();
        }
        // A tenth more, for rows' headers and indexes.
        Ok(Some(bytes * 288 * 11 / 10))
    }
}
