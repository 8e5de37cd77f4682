//! The lock of the one server that leads. It lasts as long as the connection that took it.

use anyhow::Result;
use sqlx::{Connection, PgConnection};

use super::connect::{SharedSessions, backend, connect};
use super::{Lock, Store};

pub struct Lead {
    connection: PgConnection,
    /// PostgreSQL's process for the session that has the lock.
    backend: i32,
}

impl Lead {
    /// Asking also counts as use of the session, which a ping would not.
    pub async fn is_held(&mut self) -> bool {
        backend(&mut self.connection).await.is_ok_and(|now| now == self.backend)
    }

    pub async fn give_up(self) {
        self.connection.close().await.ok();
    }
}

impl Store {
    /// `None` if another server has it. PostgreSQL ends a session that is silent for 20 s, so a server that hangs or is cut
    /// off loses it too.
    pub async fn try_to_lead(&self) -> Result<Option<Lead>> {
        let mut connection = self.pool.acquire().await?;
        // If this is cut short, a lock that it got must not stay in the pool.
        connection.close_on_drop();
        if !sqlx::query_scalar("SELECT pg_try_advisory_lock($1)")
            .bind(Lock::Leading.key())
            .fetch_one(&mut *connection)
            .await?
        {
            return Ok(None);
        }
        sqlx::query("SET idle_session_timeout = '20s'").execute(&mut *connection).await?;
        let backend = backend(&mut connection).await?;
        Ok(Some(Lead { connection: connection.detach(), backend }))
    }

    /// Fails only if a pooler has begun to share sessions. One client's prepared statement is then run for another's.
    pub async fn check_pooler(&self) -> Result<()> {
        match connect(&self.pool.connect_options()).await {
            Err(error) if error.is::<SharedSessions>() => Err(error),
            _ => Ok(()),
        }
    }
}
