//! Silences and accepted gaps.

use anyhow::Result;
use ledger::findings::silence::Silence;
use ledger::model::time::Time;

use super::Store;
use super::timestamp::Stamp;

impl Store {
    /// Those that end after `since`, the latest first.
    pub async fn silences(&self, since: Time) -> Result<Vec<Silence>> {
        let select = sqlx::query_as("SELECT id, ends_at, body FROM silences WHERE ends_at > $1 ORDER BY id DESC")
            .bind(Stamp(since));
        let silence = |(id, Stamp(end), body): (i64, Stamp, String)| {
            Ok(Silence { id: format!("S-{id}"), end, ..serde_json::from_str(&body)? })
        };
        select.fetch_all(&self.pool).await?.into_iter().map(silence).collect()
    }

    pub async fn add_silence(&self, silence: Silence) -> Result<Silence> {
        let insert = sqlx::query_scalar("INSERT INTO silences (ends_at, body) VALUES ($1, $2) RETURNING id")
            .bind(Stamp(silence.end));
        let ids: Vec<i64> = insert.bind(serde_json::to_string(&silence)?).fetch_all(&self.pool).await?;
        Ok(Silence { id: format!("S-{}", ids[0]), ..silence })
    }

    pub async fn end_silence(&self, id: i64, now: Time) -> Result<()> {
        sqlx::query("UPDATE silences SET ends_at = least(ends_at, $2) WHERE id = $1")
            .bind(id)
            .bind(Stamp(now))
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
