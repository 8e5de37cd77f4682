//! Silences and accepted gaps.

use anyhow::Result;
use ledger::findings::silence::Silence;
use ledger::model::time::Time;
use sqlx::{PgExecutor, Postgres, Transaction};

use super::timestamp::Stamp;
use super::{Lock, Store};

type Row = (i64, Stamp, String);

/// One that was ended before its start held for no time, at the moment when it was ended.
fn silence((id, Stamp(end), body): Row) -> Result<Silence> {
    let made: Silence = serde_json::from_str(&body)?;
    Ok(Silence { id: format!("S-{id}"), start: made.start.min(end), end, ..made })
}

async fn read(executor: impl PgExecutor<'_>, since: Time) -> Result<Vec<Silence>> {
    let select = sqlx::query_as("SELECT id, ends_at, body FROM silences WHERE ends_at > $1 ORDER BY id DESC");
    select.bind(Stamp(since)).fetch_all(executor).await?.into_iter().map(silence).collect()
}

/// All but its end.
pub(super) async fn rewrite(executor: impl PgExecutor<'_>, silence: &Silence) -> Result<()> {
    let update = sqlx::query("UPDATE silences SET body = $2 WHERE 'S-' || id = $1").bind(&silence.id);
    update.bind(serde_json::to_string(silence)?).execute(executor).await?;
    Ok(())
}

/// The sole right to add silences, until it is committed or dropped.
pub struct Silencing(Transaction<'static, Postgres>);

impl Silencing {
    pub async fn silences(&mut self, since: Time) -> Result<Vec<Silence>> {
        read(&mut *self.0, since).await
    }

    pub async fn add(&mut self, new: &Silence) -> Result<Silence> {
        let insert = sqlx::query_as("INSERT INTO silences (ends_at, body) VALUES ($1, $2) RETURNING id, ends_at, body");
        silence(insert.bind(Stamp(new.end)).bind(serde_json::to_string(new)?).fetch_one(&mut *self.0).await?)
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}

impl Store {
    /// Those that end after `since`, the latest first.
    pub async fn silences(&self, since: Time) -> Result<Vec<Silence>> {
        read(&self.pool, since).await
    }

    pub async fn silencing(&self) -> Result<Silencing> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(Lock::Silencing.key()).execute(&mut *transaction).await?;
        Ok(Silencing(transaction))
    }

    /// One that has ended already stays as it is.
    pub async fn end_silence(&self, id: i64, now: Time) -> Result<Option<Silence>> {
        let update = "UPDATE silences SET ends_at = least(ends_at, $2) WHERE id = $1 RETURNING id, ends_at, body";
        // To the end of the results, which come only after the commit.
        let mut rows = sqlx::query_as(update).bind(id).bind(Stamp(now)).fetch_all(&self.pool).await?;
        rows.pop().map(silence).transpose()
    }
}
