//! A server's place among those that share the database, and its leases. Both last as long as one connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use ledger::clocks::Ahead;
use ledger::leases::{Access, Leases, ServerId, Work};
use ledger::model::time::Time;
use sqlx::{Connection, PgConnection};

use super::connect::{SharedSessions, backend, clock_ahead, connect};
use super::timestamp::Stamp;
use super::write::column;
use super::{Lock, Store};

pub struct Seat {
    pub(super) connection: PgConnection,
    /// PostgreSQL's process for the session that has the locks.
    backend: i32,
    id: ServerId,
    is_leading: bool,
}

/// A server that is running.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: ServerId,
    pub name: String,
    pub started: Time,
    /// Since it last said so.
    pub silent_for: Duration,
    /// When its leases last changed.
    pub dealt_at: Option<Time>,
    pub clock: Option<Ahead>,
}

/// What a server says of itself, each second.
pub struct Greeting<'a> {
    pub name: &'a str,
    pub started: Time,
    pub access: &'a Access,
    /// `None` leaves them as they are.
    pub notes: Option<&'a [u8]>,
}

const GREET: &str = "
    INSERT INTO servers (id, name, started_at, access, notes, clock_ahead) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (id) DO UPDATE SET seen_at = now(), notes = coalesce($5, servers.notes),
        clock_ahead = coalesce($6, servers.clock_ahead),
        access = CASE WHEN servers.access = $4 THEN servers.access ELSE $4 END";

/// A server that hangs may be in the middle of a transaction, whose locks would hold up the one that takes its work.
const REMOVE_THE_DEAD: &str = "
    WITH dead AS (DELETE FROM servers WHERE id <> $2 AND pg_try_advisory_xact_lock_shared($1, id) RETURNING id, name)
    SELECT name, (
        SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE application_name = 'reconcile ' || id AND datname = current_database() AND usename = current_user
    ) FROM dead";

const DEAL: &str = "
    WITH gone AS (DELETE FROM leases WHERE work <> ALL($1)), told AS (UPDATE servers SET dealt_at = clock_timestamp())
    INSERT INTO leases SELECT * FROM unnest($1, $2)
    ON CONFLICT (work) DO UPDATE SET server = excluded.server WHERE leases.server <> excluded.server";

/// Cloned machines have one name, and are told apart by their numbers.
async fn members(executor: impl sqlx::PgExecutor<'_>) -> Result<Vec<Member>> {
    let select = "SELECT id, CASE WHEN count(*) OVER (PARTITION BY name) > 1 THEN name || '#' || id ELSE name END,
                      started_at, extract(epoch FROM now() - seen_at)::float8, dealt_at, clock_ahead
                  FROM servers ORDER BY servers.name, id";
    let rows = sqlx::query_as(select).fetch_all(executor).await?;
    let member =
        |(id, name, Stamp(started), seconds, dealt_at, clock): (_, _, _, _, Option<Stamp>, Option<f64>)| Member {
            id,
            name,
            started,
            silent_for: Duration::try_from_secs_f64(seconds).unwrap_or_default(),
            dealt_at: dealt_at.map(|stamp| stamp.0),
            clock: clock.map(Ahead),
        };
    Ok(rows.into_iter().map(member).collect())
}

async fn leases(executor: impl sqlx::PgExecutor<'_>, only: Option<ServerId>) -> Result<Leases> {
    let select = sqlx::query_as("SELECT work, server FROM leases WHERE server = $1 OR $1 IS NULL").bind(only);
    let rows: Vec<(String, ServerId)> = select.fetch_all(executor).await?;
    Ok(rows.into_iter().filter_map(|(work, server)| Some((Work::parse(&work)?, server))).collect())
}

impl Seat {
    /// Fails if the session is no longer the one that has the locks.
    pub async fn greet(&mut self, Greeting { name, started, access, notes }: Greeting<'_>) -> Result<()> {
        ensure!(backend(&mut self.connection).await? == self.backend, "its session has changed");
        let clock = clock_ahead(&mut self.connection).await?.map(|ahead| ahead.0);
        let greet = sqlx::query(GREET).bind(self.id).bind(name).bind(Stamp(started));
        greet.bind(serde_json::to_string(access)?).bind(notes).bind(clock).execute(&mut self.connection).await?;
        Ok(())
    }

    /// Whether this server leads. It does from when no other does.
    pub async fn try_to_lead(&mut self) -> Result<bool> {
        if !self.is_leading {
            let lock = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(Lock::Leading.key());
            self.is_leading = lock.fetch_one(&mut self.connection).await?;
        }
        Ok(self.is_leading)
    }

    /// Returns their names.
    pub async fn remove_the_dead(&mut self) -> Result<Vec<String>> {
        let remove = sqlx::query_scalar(REMOVE_THE_DEAD).bind(Lock::Serving.class()).bind(self.id);
        Ok(remove.fetch_all(&mut self.connection).await?)
    }

    pub async fn members(&mut self) -> Result<Vec<Member>> {
        members(&mut self.connection).await
    }

    /// It changes when a server comes or goes, or its access to the switches does.
    pub async fn digest(&mut self) -> Result<String> {
        let select = sqlx::query_scalar("SELECT md5(string_agg(id || access, '' ORDER BY id)) FROM servers");
        Ok(select.fetch_one(&mut self.connection).await?)
    }

    /// What a newer release says that this one cannot read counts as nothing.
    pub async fn access(&mut self) -> Result<BTreeMap<ServerId, Access>> {
        let rows: Vec<(ServerId, String)> =
            sqlx::query_as("SELECT id, access FROM servers").fetch_all(&mut self.connection).await?;
        Ok(rows.into_iter().map(|(id, json)| (id, serde_json::from_str(&json).unwrap_or_default())).collect())
    }

    pub async fn all_leases(&mut self) -> Result<Leases> {
        leases(&mut self.connection, None).await
    }

    pub async fn own_leases(&mut self) -> Result<BTreeSet<Work>> {
        Ok(leases(&mut self.connection, Some(self.id)).await?.into_keys().collect())
    }

    /// In place of all leases.
    pub async fn deal(&mut self, leases: &Leases) -> Result<()> {
        let deal = sqlx::query(DEAL).bind(column(leases.keys(), Work::to_string));
        deal.bind(column(leases.values(), |server| *server)).execute(&mut self.connection).await?;
        Ok(())
    }

    pub async fn give_up(self) {
        self.connection.close().await.ok();
    }
}

impl Store {
    /// PostgreSQL ends a session that is silent for 20 s, so a server that hangs or is cut off loses its seat too.
    pub async fn take_seat(&self) -> Result<Seat> {
        let mut connection = self.pool.acquire().await?.detach();
        let lock = sqlx::query_scalar("SELECT pg_try_advisory_lock($1, $2)").bind(Lock::Serving.class());
        let is_free: bool = lock.bind(self.server_id).fetch_one(&mut connection).await?;
        ensure!(is_free, "its earlier session has not ended yet");
        // What a crash loses of these writes is written again a second later.
        sqlx::raw_sql("SET idle_session_timeout = '20s'; SET synchronous_commit = off")
            .execute(&mut connection)
            .await?;
        let backend = backend(&mut connection).await?;
        Ok(Seat { connection, backend, id: self.server_id, is_leading: false })
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        members(&self.pool).await
    }

    pub async fn clock_ahead(&self) -> Result<Option<Ahead>> {
        Ok(clock_ahead(&mut *self.pool.acquire().await?).await?)
    }

    pub async fn leases(&self) -> Result<Leases> {
        leases(&self.pool, None).await
    }

    /// Those of the other servers.
    pub async fn notes(&self) -> Result<Vec<(ServerId, Vec<u8>)>> {
        let select = sqlx::query_as("SELECT id, notes FROM servers WHERE id <> $1 AND notes IS NOT NULL");
        Ok(select.bind(self.server_id).fetch_all(&self.pool).await?)
    }

    /// Fails only if a pooler has begun to share sessions. One client's prepared statement is then run for another's.
    pub async fn check_pooler(&self) -> Result<()> {
        match connect(&self.pool.connect_options()).await {
            Err(error) if error.is::<SharedSessions>() => Err(error),
            _ => Ok(()),
        }
    }
}
