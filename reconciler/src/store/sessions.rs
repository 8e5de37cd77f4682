//! Browsers' sessions, and whether a login is needed at all.

use anyhow::Result;
use ledger::access::session::{REMEMBERED, Session};
use ledger::model::time::Time;
use wire::secret::Hash;

use super::Store;
use super::timestamp::Stamp;

/// A further sign-in with one token ends its oldest session, so that a viewer cannot fill the disk.
const MOST_OF_A_TOKEN: i64 = 1000;

pub struct StoredSession {
    pub token: Hash,
    pub session: Session,
}

impl Store {
    pub async fn start_session(&self, id: Hash, token: Hash, now: Time) -> Result<()> {
        let trim = "DELETE FROM sessions WHERE hash IN
                    (SELECT hash FROM sessions WHERE token_hash = $1 ORDER BY started_at DESC OFFSET $2)";
        sqlx::query(trim).bind(token).bind(MOST_OF_A_TOKEN - 1).execute(&self.pool).await?;
        let insert = sqlx::query("INSERT INTO sessions (hash, token_hash, started_at) VALUES ($1, $2, $3)");
        insert.bind(id).bind(token).bind(Stamp(now)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn session(&self, id: Hash) -> Result<Option<StoredSession>> {
        let select = "SELECT token_hash, started_at, signed_out_at, token_removed_at FROM sessions WHERE hash = $1";
        let row: Option<(Hash, Stamp, Option<Stamp>, Option<Stamp>)> =
            sqlx::query_as(select).bind(id).fetch_optional(&self.pool).await?;
        Ok(row.map(|(token, Stamp(started_at), signed_out_at, token_removed_at)| StoredSession {
            token,
            session: Session {
                started_at,
                signed_out_at: signed_out_at.map(|at| at.0),
                token_removed_at: token_removed_at.map(|at| at.0),
            },
        }))
    }

    pub async fn sign_out(&self, id: Hash, now: Time) -> Result<()> {
        let update = sqlx::query("UPDATE sessions SET signed_out_at = $2 WHERE hash = $1 AND signed_out_at IS NULL");
        update.bind(id).bind(Stamp(now)).execute(&self.pool).await?;
        Ok(())
    }

    /// Ends the sessions of every token but these.
    pub async fn keep_sessions_of(&self, tokens: &[Hash], now: Time) -> Result<()> {
        let update =
            "UPDATE sessions SET token_removed_at = $2 WHERE token_hash <> ALL($1) AND token_removed_at IS NULL";
        sqlx::query(update).bind(tokens).bind(Stamp(now)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn expire_sessions(&self, now: Time) -> Result<()> {
        let delete = sqlx::query("DELETE FROM sessions WHERE started_at < $1");
        delete.bind(Stamp(now - REMEMBERED)).execute(&self.pool).await?;
        Ok(())
    }

    /// Whether a login is needed: as the configuration says, or if it does not, as it last did.
    pub async fn settle_login_policy(&self, said: Option<bool>) -> Result<bool> {
        let update = sqlx::query("UPDATE login_policy SET is_needed = $1 WHERE is_needed <> $1");
        update.bind(said).execute(&self.pool).await?;
        let stored = sqlx::query_scalar("SELECT is_needed FROM login_policy").fetch_one(&self.pool).await?;
        Ok(said.unwrap_or(stored))
    }
}
