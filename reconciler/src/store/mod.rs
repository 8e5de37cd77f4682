//! PostgreSQL: the schema is in `migrations/`.

mod access;
mod audit;
pub mod backup;
mod causes;
mod citus;
mod clear_keys;
mod cluster_checks;
mod connect;
pub mod due;
mod findings;
mod flows;
mod inventory;
mod latest_check;
mod link_samples;
mod outbox;
mod owners;
pub mod packing;
mod partitions;
pub mod private;
mod programs;
mod read;
pub mod records;
mod reports;
mod sealed;
mod seat;
mod services;
mod sessions;
mod silences;
mod space;
pub mod summaries;
mod switches;
mod test_pages;
#[cfg(test)]
mod tests;
mod timestamp;
mod topologies;
mod upgrade;
mod uptime;
mod vault;
mod watches;
mod workers;
mod write;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ledger::leases::ServerId;
use ledger::model::time::Time;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

pub use access::{Credential, JoinToken};
pub use audit::Deed;
pub use causes::{Due, FactHistory, Whose};
pub use citus::{Layout, WorkerDown};
pub use cluster_checks::Cluster;
use connect::connect;
pub use findings::{Answers, Desk, Which};
pub use flows::{FlowLease, PackedFlows, Progress};
pub use inventory::Traits;
pub use outbox::{Delivery, Letter, Outcome, Taken};
pub use read::{MAX_BYTES, Packed, Reach, Source, TooMuch, UNASKED, roster};
pub use reports::Edition;
pub use sealed::put_in_order;
pub use seat::{Greeting, Member, Seat};
pub use services::Said;
pub use sessions::StoredSession;
pub use switches::SwitchWindow;
pub use test_pages::TestLetter;
pub use vault::{StoredKey, Vault};
pub use workers::{CHECK_THE_WORKER, Probe, Worker};
pub use write::{Arrival, ClockFault, HostUpload};

static MIGRATIONS: Migrator = sqlx::migrate!("../migrations");

pub struct Store {
    pool: PgPool,
    /// The hours that are known to have partitions.
    hours: Mutex<HashSet<Time>>,
    enrolled: Mutex<write::Enrolled>,
    /// Random for each start. Its connections carry it in their names.
    pub server_id: ServerId,
    has_citus: bool,
    layout: watch::Sender<Arc<Layout>>,
}

/// Whether a server could use this database. It changes nothing.
/// Returns how far this machine's clock is ahead of the database's.
pub async fn examine(options: &PgConnectOptions) -> Result<Option<ledger::clocks::Ahead>> {
    let may_create = sqlx::query_scalar::<_, Option<bool>>("SELECT has_schema_privilege(current_schema(), 'CREATE')");
    let mut connection = connect(options).await?;
    cluster_checks::refuse_a_worker(&mut connection).await?;
    if sqlx::query_scalar("SELECT current_setting('transaction_read_only')::boolean").fetch_one(&mut connection).await?
    {
        bail!("it is {READ_ONLY}");
    } else if may_create.fetch_one(&mut connection).await? != Some(true) {
        bail!("its user may not make tables; run GRANT CREATE ON SCHEMA public TO {}", options.get_username());
    }
    Ok(connect::clock_ahead(&mut connection).await?)
}

/// A single PostgreSQL has no workers.
pub async fn examine_cluster(options: &PgConnectOptions) -> Result<Cluster> {
    cluster_checks::examine(&mut connect(options).await?).await
}

/// Whether a backup of it could be made here.
pub async fn check_backups(options: &PgConnectOptions) -> Result<()> {
    programs::find("pg_dump", backup::version(options).await?, "it").map(drop)
}

/// Whether PostgreSQL refused a statement with this SQLSTATE.
fn has_code(error: &sqlx::Error, code: &str) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|own| own == code)
}

pub const READ_ONLY: &str = "read-only, so nothing can be stored; if it is a standby, promote it or put the primary in \
                             database_url, and otherwise turn default_transaction_read_only off";

/// Whether a statement failed because the database is read-only.
pub fn is_read_only(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error| has_code(error, "25006"))
}

/// Whether a statement gave up waiting for a lock.
pub fn is_locked_out(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error| has_code(error, "55P03"))
}

/// Work that is done source by source goes with the lease of this shard. `id` is a column of sources' ids.
fn lot_of(id: &str) -> String {
    format!("({id} / 16 % {})", ledger::summary::shards::SHARDS)
}

/// Advisory locks, so that several servers take turns.
#[derive(Clone, Copy)]
enum Lock {
    Making = 1,
    Expiring,
    Sealing,
    Leading,
    Converting,
    Silencing,
    /// A backup is being made.
    Copying,
    /// Each of these is one of many locks: on a server's id, a minute, an hour or a shard. So is `Sealing`.
    Serving,
    Summarising,
    Folding,
    Extracting,
}

impl Lock {
    fn key(self) -> i64 {
        0x7265_636f_6e00_0000 + self as i64
    }

    /// The first of two keys.
    fn class(self) -> i32 {
        0x7265_6300 + self as i32
    }

    /// Until the transaction ends.
    async fn try_shared(self, transaction: &mut PgConnection) -> Result<bool> {
        let lock = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock_shared($1)").bind(self.key());
        Ok(lock.fetch_one(transaction).await?)
    }

    /// Waits for those with these second keys, until the transaction ends. All take them in one order.
    async fn take_each(self, keys: BTreeSet<i32>, transaction: &mut PgConnection) -> Result<()> {
        let lock = sqlx::query("SELECT pg_advisory_xact_lock($1, key) FROM unnest($2) AS key").bind(self.class());
        lock.bind(Vec::from_iter(keys)).execute(transaction).await?;
        Ok(())
    }
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(options: PgConnectOptions) -> Result<Self> {
        let mut first = connect(&options).await?;
        connect::settle(&mut first).await?;
        cluster_checks::refuse_a_worker(&mut first).await?;
        match MIGRATIONS.run(&mut first).await {
            Err(MigrateError::VersionMissing(_)) => {
                bail!("the database was written by a newer release; upgrade reconcile")
            }
            Err(error) => {
                let cause = examine(&options).await.err().unwrap_or(error.into());
                return Err(cause.context("cannot bring the database's schema up to date"));
            }
            Ok(()) => {}
        }
        let has_citus = citus::is_installed(&mut first).await?;
        if has_citus {
            citus::distribute(&mut first).await.context("the reports were left on the coordinator")?;
        }
        let server_id = fastrand::i32(1..);
        let layout = watch::Sender::<Arc<Layout>>::default();
        let latest = layout.subscribe();
        let pool = PgPoolOptions::new().after_release(move |connection, _| {
            // It would otherwise keep buffers as large as the most that it ever sent or read.
            connection.shrink_buffers();
            // One whose query was given up may be waiting for a worker that hangs, and would keep its place in the pool.
            let may_hang = !latest.borrow().is_whole();
            Box::pin(async move { Ok(!may_hang || timeout(Duration::from_secs(1), connection.ping()).await.is_ok()) })
        });
        let pool = pool.after_connect(move |connection, _| Box::pin(connect::settle_for(server_id, connection)));
        let pool = pool.max_connections(connect::POOLED).acquire_timeout(Duration::from_secs(5));
        let pool = pool.connect_lazy_with(connect::plain(&options));
        let store = Self { pool, hours: Mutex::default(), enrolled: Mutex::default(), server_id, has_citus, layout };
        store.read_layout(&mut first).await?;
        first.close().await.ok();
        store.convert_rollups().await.context("cannot bring the database's history up to date")?;
        Ok(store)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.pool.acquire().await?.ping().await?)
    }

    /// Removes what was derived or sent long ago.
    pub async fn expire_records(&self, now: Time) -> Result<()> {
        // Thirteen months, so that a month can be set against the same one a year before.
        let [year, month] = [396, 31].map(|days| timestamp::Stamp(now - Duration::from_hours(24 * days)));
        for (statement, oldest) in [
            ("DELETE FROM host_causes WHERE slot < $1", year),
            ("DELETE FROM host_watches WHERE finish < $1", year),
            ("DELETE FROM link_records WHERE seconds IN (300, 3600, 86400) AND start < $1", year),
            ("DELETE FROM tallies WHERE seconds IN (300, 3600) AND start < $1", year),
            // Until then a host that has ended is among those that `hosts` compares for an earlier time.
            (
                "WITH ended AS (DELETE FROM sources WHERE kind = 'host' AND greatest(last_end, heard_at) < $1 RETURNING id)
                DELETE FROM host_facts WHERE source IN (SELECT id FROM ended)",
                year,
            ),
            ("DELETE FROM findings WHERE NOT live AND ended_at < $1", year),
            ("DELETE FROM silences WHERE ends_at < $1", year),
            ("DELETE FROM uptime WHERE finish < $1", year),
            ("DELETE FROM reports WHERE finish < $1", year),
            ("DELETE FROM audit WHERE at < $1", year),
            ("DELETE FROM host_holes WHERE finish < $1", year),
            ("DELETE FROM join_tokens WHERE expires_at < $1", month),
            ("DELETE FROM webhook_events WHERE heard_at < $1", year),
            // A trigger stays until something follows it, since its resolve needs its routing key.
            (
                "DELETE FROM outbox AS own WHERE done_at < $1 AND (action <> 'trigger' OR EXISTS (SELECT FROM outbox WHERE target = own.target AND key = own.key AND id > own.id AND action = 'resolve' AND done_at IS NOT NULL))",
                month,
            ),
        ] {
            sqlx::query(statement).bind(oldest).execute(&self.pool).await?;
        }
        Ok(())
    }
}
