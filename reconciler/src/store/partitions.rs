//! Makes and removes the hourly partitions without making inserts wait for readers.
//!
//! `CREATE TABLE .. PARTITION OF` and `DROP TABLE` both lock the parent, so a partition is made apart and then
//! attached, and detached concurrently before it is dropped. Citus cannot detach one concurrently. There it is emptied,
//! which locks only itself, and dropped at a moment when the parent's lock can be had almost at once.

use std::time::Duration;

use anyhow::Result;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ledger::model::time::{HOUR, Time};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::citus::ONE_AT_A_TIME;
use super::timestamp::Stamp;
use super::{Lock, Store};

/// Where reports wait to be sealed.
pub(super) const UNSEALED: [&str; 2] = ["host_reports", "switch_reports"];
const TABLES: [&str; 6] = [UNSEALED[0], UNSEALED[1], "sealed_reports", "flow_reports", "summaries", "link_minutes"];
const SUFFIX: &str = "%Y%m%d_%H%M";
/// An insert waits no longer than this behind a statement that waits for its lock.
const BRIEFLY: &str = "SET LOCAL lock_timeout = '200ms'";
const ATTEMPTS: u32 = 30;

fn hour_of(partition: &str, table: &str) -> Option<Time> {
    let start = DateTime::strptime(SUFFIX, partition.strip_prefix(table)?.strip_prefix('_')?).ok()?;
    TimeZone::UTC.to_timestamp(start).ok().map(Time::from)
}

/// Each by itself, since Citus sends its workers the whole text that a statement came in.
async fn run_each<const N: usize>(connection: &mut PgConnection, statements: [&str; N]) -> sqlx::Result<()> {
    for statement in statements {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Returns false if it gave up waiting for its lock.
async fn unless_busy(connection: &mut PgConnection, statement: &str) -> Result<bool> {
    let mut transaction = connection.begin().await?;
    match run_each(&mut transaction, [BRIEFLY, ONE_AT_A_TIME, statement]).await {
        Ok(()) => Ok(transaction.commit().await.map(|()| true)?),
        Err(error) if super::has_code(&error, "55P03") => Ok(transaction.rollback().await.map(|()| false)?),
        Err(error) => Err(error.into()),
    }
}

/// One that is in use all this time is left for the next round.
async fn drop_between_readers(connection: &mut PgConnection, name: &str) -> Result<()> {
    let mut steps = [format!("TRUNCATE {name}"), format!("DROP TABLE {name}")].into_iter().peekable();
    for _ in 0..ATTEMPTS {
        let Some(step) = steps.peek() else { break };
        if unless_busy(connection, step).await? {
            steps.next();
        } else {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}

/// `pending` is `None` if it has been detached already, and true if that was begun.
async fn detach_and_drop(connection: &mut PgConnection, table: &str, name: &str, pending: Option<bool>) -> Result<()> {
    let how = pending.map(|pending| if pending { "FINALIZE" } else { "CONCURRENTLY" });
    let detach = how.map(|how| format!("ALTER TABLE {table} DETACH PARTITION {name} {how}"));
    for statement in detach.into_iter().chain([format!("DROP TABLE {name}")]) {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *connection).await?;
    }
    Ok(())
}

impl Store {
    /// Makes sure that there are partitions for a report that starts at `time`.
    pub async fn prepare_for(&self, time: Time) -> Result<()> {
        let hour = time.floor(HOUR);
        if self.hours.lock().await.contains(&hour) {
            return Ok(());
        }
        let name_in = |table| format!("{table}_{}", hour.timestamp().strftime(SUFFIX));
        // `to_regclass` answers from a cache, which lacks what another made while this one waited for the lock.
        let is_missing = "SELECT count(*) = 0 FROM pg_class
                          WHERE relname = $1::name AND relnamespace = current_schema()::regnamespace";
        let is_missing = |table| sqlx::query_scalar::<_, bool>(is_missing).bind(name_in(table));
        let any_missing = sqlx::query_scalar("SELECT bool_or(to_regclass(name) IS NULL) FROM unnest($1) AS name");
        if any_missing.bind(TABLES.map(name_in)).fetch_one(&self.pool).await? {
            self.layout().check_all()?;
            let mut transaction = self.pool.begin().await?;
            sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(Lock::Making.key()).execute(&mut *transaction).await?;
            for table in TABLES {
                if is_missing(table).fetch_one(&mut *transaction).await? {
                    let name = name_in(table);
                    let end = hour + HOUR;
                    // Those are emptied whole once they are sealed, which costs less than vacuuming them.
                    let options = if UNSEALED.contains(&table) { "WITH (autovacuum_enabled = false)" } else { "" };
                    let make = format!("CREATE TABLE {name} (LIKE {table} INCLUDING STORAGE) {options}");
                    let attach =
                        format!("ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM ('{hour}') TO ('{end}')");
                    run_each(&mut transaction, [ONE_AT_A_TIME, &make, &attach]).await?;
                }
            }
            transaction.commit().await?;
        }
        self.hours.lock().await.insert(hour);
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
                match hour_of(&name, table).filter(|&hour| hour + HOUR <= oldest) {
                    None => {}
                    Some(_) if self.layout().is_distributed() => drop_between_readers(&mut connection, &name).await?,
                    Some(_) => detach_and_drop(&mut connection, table, &name, pending).await?,
                }
            }
        }
        for delete in [
            "DELETE FROM long_reports WHERE window_end < $1",
            "DELETE FROM clock_faults WHERE finish < $1",
            "DELETE FROM minutes_due WHERE minute < $1",
            "DELETE FROM link_records WHERE seconds = 60 AND start < $1",
            "DELETE FROM fleet_summaries WHERE start < date_bin('1 hour', $1, 'epoch')",
            "DELETE FROM worker_outages WHERE finish < $1",
        ] {
            sqlx::query(delete).bind(Stamp(oldest)).execute(&mut connection).await?;
        }
        Ok(connection.close().await?)
    }

    /// Gives back the disk of the hours before `until` whose reports have all been sealed. One that is in use is left.
    pub async fn reclaim(&self, until: Time) -> Result<()> {
        let size = if self.layout().is_distributed() { "citus_relation_size" } else { "pg_relation_size" };
        for table in UNSEALED {
            let listing = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = $1::regclass";
            let names: Vec<String> = sqlx::query_scalar(listing).bind(table).fetch_all(&self.pool).await?;
            for name in names.iter().filter(|name| hour_of(name, table).is_some_and(|hour| hour + HOUR <= until)) {
                let takes_room = format!("SELECT coalesce({size}(to_regclass($1)) > 0, false)");
                if sqlx::query_scalar(AssertSqlSafe(takes_room)).bind(name).fetch_one(&self.pool).await? {
                    self.truncate_if_empty(name).await?;
                }
            }
        }
        Ok(())
    }

    async fn truncate_if_empty(&self, name: &str) -> Result<()> {
        let first =
            || sqlx::raw_sql(AssertSqlSafe(format!("SELECT 1 FROM {name} ORDER BY slot_of(window_start) LIMIT 1")));
        // The first look, which takes no lock, finds most of the rows dead and makes the second quick.
        if !first().fetch_all(&self.pool).await?.is_empty() {
            return Ok(());
        }
        let mut transaction = self.pool.begin().await?;
        // A backup that has begun and not yet locked it would find it empty.
        let is_free = Lock::Copying.try_shared(&mut transaction).await?
            && unless_busy(&mut transaction, &format!("LOCK {name}")).await?;
        if is_free && first().fetch_all(&mut *transaction).await?.is_empty() {
            sqlx::raw_sql(AssertSqlSafe(format!("TRUNCATE {name}"))).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}
