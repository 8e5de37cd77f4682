//! PostgreSQL: the schema is in `migrations/`.

mod causes;
mod partitions;
pub mod private;
mod read;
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

pub use causes::{Due, SLOT};
pub use partitions::HOUR;
pub use read::{Source, TooMuch};
pub use write::{HostUpload, SwitchWindow};

const OLDEST_POSTGRES: u32 = 150_000;

pub struct Store {
    pool: PgPool,
    /// The hours that are known to have partitions.
    hours: Mutex<HashSet<Time>>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(options: PgConnectOptions) -> Result<Self> {
        let place = format!("{}:{}", options.get_host(), options.get_port());
        // Agents delete what is acknowledged, so a commit must be on disk whatever the database's default.
        let options = options.application_name("reconcile").options([("synchronous_commit", "on")]);
        let connected = tokio::time::timeout(Duration::from_secs(10), PgConnection::connect_with(&options)).await;
        let mut first = connected.map_err(|_| "no answer in 10 s".to_owned()).and_then(|c| c.map_err(|e| e.to_string())).map_err(|cause| {
            anyhow!("cannot connect to PostgreSQL at {place} ({cause}); check database_url, or remove it for a private database")
        })?;
        if first.server_version_num().is_some_and(|version| version < OLDEST_POSTGRES) {
            bail!("the PostgreSQL at {place} is too old; use version 15 or later");
        }
        match sqlx::migrate!("../migrations").run(&mut first).await {
            Err(MigrateError::VersionMissing(_)) => {
                bail!("the database was written by a newer release; upgrade reconcile")
            }
            done => done.context("cannot bring the database's schema up to date")?,
        }
        first.close().await.ok();
        let pool =
            PgPoolOptions::new().max_connections(12).acquire_timeout(Duration::from_secs(5)).connect_lazy_with(options);
        Ok(Self { pool, hours: Mutex::default() })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.pool.acquire().await?.ping().await?)
    }

    pub async fn size(&self) -> Result<u64> {
        let bytes: i64 =
            sqlx::query_scalar("SELECT pg_database_size(current_database())").fetch_one(&self.pool).await?;
        Ok(bytes.unsigned_abs())
    }
}
