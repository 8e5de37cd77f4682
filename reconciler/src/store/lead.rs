//! The lock of the one server that leads. It lasts as long as the connection that took it.

use anyhow::Result;
use sqlx::PgConnection;

use super::{Lock, Store};

impl Store {
    /// The connection that holds the lock, unless another server has it. PostgreSQL ends one that is silent for 20 s,
    /// so a server that hangs or is cut off loses it too.
    pub async fn try_to_lead(&self) -> Result<Option<PgConnection>> {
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
        Ok(Some(connection.detach()))
    }
}
