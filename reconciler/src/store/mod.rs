//! PostgreSQL: the schema is in `migrations/`.

mod causes;
mod findings;
mod inventory;
mod outbox;
mod owners;
mod partitions;
pub mod private;
mod read;
mod reports;
mod rollups;
mod services;
mod timestamp;
mod topologies;
mod write;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ledger::time::Time;
use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool};
use tokio::sync::Mutex;

pub use causes::Due;
pub use findings::{Answers, Desk, Which};
pub use inventory::Traits;
pub use outbox::{Delivery, Letter, Outcome, Taken};
pub use partitions::HOUR;
pub use read::{MAX_REPORTS, Source, TooMuch};
pub use reports::Edition;
pub use write::{HostUpload, SwitchWindow};

const OLDEST_POSTGRES: u32 = 150_000;

pub struct Store {
    pool: PgPool,
    /// The hours that are known to have partitions.
    hours: Mutex<HashSet<Time>>,
}

async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    let place = format!("{}:{}", options.get_host(), options.get_port());
    let connected = tokio::time::timeout(Duration::from_secs(10), PgConnection::connect_with(options)).await;
    let first = connected.map_err(|_| "no answer in 10 s".to_owned()).and_then(|c| c.map_err(|e| e.to_string())).map_err(|cause| {
            anyhow!("cannot connect to PostgreSQL at {place} ({cause}); check database_url, or remove it for a private database")
        })?;
    if first.server_version_num().is_some_and(|version| version < OLDEST_POSTGRES) {
        bail!("the PostgreSQL at {place} is too old; use version 15 or later");
    }
    Ok(first)
}

/// Whether a server could use this database. It changes nothing.
pub async fn examine(options: &PgConnectOptions) -> Result<()> {
    let may_create = sqlx::query_scalar::<_, Option<bool>>("SELECT has_schema_privilege(current_schema(), 'CREATE')");
    if may_create.fetch_one(&mut connect(options).await?).await? != Some(true) {
        bail!("its user may not make tables; run GRANT CREATE ON SCHEMA public TO {}", options.get_username());
    }
    Ok(())
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(options: PgConnectOptions) -> Result<Self> {
        // Agents delete what is acknowledged, so a commit must be on disk whatever the database's default.
        let options = options.application_name("reconcile").options([("synchronous_commit", "on")]);
        let mut first = connect(&options).await?;
        match sqlx::migrate!("../migrations").run(&mut first).await {
            Err(MigrateError::VersionMissing(_)) => {
                bail!("the database was written by a newer release; upgrade reconcile")
            }
            done => done.context("cannot bring the database's schema up to date")?,
        }
        first.close().await.ok();
        let pool =
            PgPoolOptions::new().max_connections(20).acquire_timeout(Duration::from_secs(5)).connect_lazy_with(options);
        Ok(Self { pool, hours: Mutex::default() })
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
            ("DELETE FROM rollups WHERE start < $1", year),
            ("DELETE FROM findings WHERE NOT live AND ended_at < $1", year),
            ("DELETE FROM silences WHERE ends_at < $1", year),
            ("DELETE FROM reports WHERE finish < $1", year),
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

    pub async fn size(&self) -> Result<u64> {
        let bytes: i64 =
            sqlx::query_scalar("SELECT pg_database_size(current_database())").fetch_one(&self.pool).await?;
        Ok(bytes.unsigned_abs())
    }
}
