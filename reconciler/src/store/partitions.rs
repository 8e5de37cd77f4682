//! Makes and removes the hourly partitions without making inserts wait for readers.
//!
//! `CREATE TABLE .. PARTITION OF` and `DROP TABLE` both lock the parent, so a partition is made apart and then
//! attached, and detached concurrently before it is dropped.

use anyhow::Result;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ledger::model::time::{HOUR, Time};
use sqlx::{AssertSqlSafe, Connection};

use super::timestamp::Stamp;
use super::{Lock, Store};

/// Where reports wait to be sealed.
pub(super) const UNSEALED: [&str; 2] = ["host_reports", "switch_reports"];
const TABLES: [&str; 6] = [UNSEALED[0], UNSEALED[1], "sealed_reports", "flow_reports", "summaries", "link_minutes"];
const SUFFIX: &str = "%Y%m%d_%H%M";

fn hour_of(partition: &str, table: &str) -> Option<Time> {
    let start = DateTime::strptime(SUFFIX, partition.strip_prefix(table)?.strip_prefix('_')?).ok()?;
    TimeZone::UTC.to_timestamp(start).ok().map(Time::from)
}

impl Store {
    /// Makes sure that there are partitions for a report that starts at `time`.
    pub async fn prepare_for(&self, time: Time) -> Result<()> {
        let (hour, mut known) = (time.floor(HOUR), self.hours.lock().await);
        if known.contains(&hour) {
            return Ok(());
        }
        let mut transaction = self.pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(Lock::Making.key()).execute(&mut *transaction).await?;
        for table in TABLES {
            let name = format!("{table}_{}", hour.timestamp().strftime(SUFFIX));
            let missing: bool =
                sqlx::query_scalar("SELECT to_regclass($1) IS NULL").bind(&name).fetch_one(&mut *transaction).await?;
            if missing {
                let end = hour + HOUR;
                // Those are emptied whole once they are sealed, which costs less than vacuuming them.
                let options = if UNSEALED.contains(&table) { "WITH (autovacuum_enabled = false)" } else { "" };
                let make = format!("CREATE TABLE {name} (LIKE {table} INCLUDING STORAGE) {options}");
                let attach =
                    format!("ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM ('{hour}') TO ('{end}')");
                sqlx::raw_sql(AssertSqlSafe(format!("{make}; {attach}"))).execute(&mut *transaction).await?;
            }
        }
        transaction.commit().await?;
        known.insert(hour);
        Ok(())
    }

    /// Drops the partitions that ended before `oldest`, also any that an interrupted attempt left half detached.
    pub async fn expire(&self, oldest: Time) -> Result<()> {
        // The lock ends with the connection, which therefore does not go back to the pool.
        let mut connection = self.pool.acquire().await?.detach();
        let ours: bool = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)")
            .bind(Lock::Expiring.key())
            .fetch_one(&mut connection)
            .await?;
        self.hours.lock().await.retain(|&hour| hour + HOUR > oldest);
        for table in TABLES.into_iter().filter(|_| ours) {
            let listing = "SELECT relname::text, inhdetachpending FROM pg_class LEFT JOIN pg_inherits ON inhrelid = oid
                           WHERE relkind = 'r' AND starts_with(relname, $1) AND relnamespace = current_schema()::regnamespace";
            let partitions: Vec<(String, Option<bool>)> =
                sqlx::query_as(listing).bind(table).fetch_all(&mut connection).await?;
            for (name, pending) in partitions {
                if hour_of(&name, table).is_some_and(|hour| hour + HOUR <= oldest) {
                    let how = pending.map(|pending| if pending { "FINALIZE" } else { "CONCURRENTLY" });
                    let detach = how.map(|how| format!("ALTER TABLE {table} DETACH PARTITION {name} {how}"));
                    for statement in detach.into_iter().chain([format!("DROP TABLE {name}")]) {
                        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
                    }
                }
            }
        }
        for delete in [
            "DELETE FROM long_reports WHERE window_end < $1",
            "DELETE FROM clock_faults WHERE finish < $1",
            "DELETE FROM minutes_due WHERE minute < $1",
            "DELETE FROM link_records WHERE seconds = 60 AND start < $1",
        ] {
            sqlx::query(delete).bind(Stamp(oldest)).execute(&mut connection).await?;
        }
        Ok(connection.close().await?)
    }

    /// Gives back the disk of the hours before `until` whose reports have all been sealed. One that is in use is left.
    pub async fn reclaim(&self, until: Time) -> Result<()> {
        for table in UNSEALED {
            let listing = "SELECT relname::text FROM pg_inherits JOIN pg_class ON inhrelid = oid
                           WHERE inhparent = $1::regclass AND pg_relation_size(oid) > 0";
            let names: Vec<String> = sqlx::query_scalar(listing).bind(table).fetch_all(&self.pool).await?;
            for name in names.iter().filter(|name| hour_of(name, table).is_some_and(|hour| hour + HOUR <= until)) {
                // The first look, which takes no lock, finds most of the rows dead and makes the second quick.
                let is_empty = format!(
                    "NOT EXISTS (SELECT FROM (SELECT FROM {name} ORDER BY slot_of(window_start) LIMIT 1) AS first)"
                );
                let empty = format!(
                    "DO $$ BEGIN IF {is_empty} THEN LOCK {name} NOWAIT; IF {is_empty} THEN TRUNCATE {name}; END IF; END IF;
                     EXCEPTION WHEN lock_not_available THEN END $$"
                );
                sqlx::raw_sql(AssertSqlSafe(empty)).execute(&self.pool).await?;
            }
        }
        Ok(())
    }
}
