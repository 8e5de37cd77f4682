//! Which users, programs, jobs and pods there were, and where.

use anyhow::{Context, Result};
use ledger::model::text::printable;
use ledger::model::time::SLOT;
use ledger::model::time::{Span, Time};
use ledger::query::owner_usage::qualified;
use ledger::summary::presence::Presence;

use super::Store;
use super::summaries::Deriving;
use super::timestamp::Stamp;

const ADD: &str = "
    WITH fresh AS (SELECT * FROM unnest($2, $3, $4) AS fresh (name, kind, body)),
    stored AS (INSERT INTO owner_slots SELECT name, $1, kind, body FROM fresh)
    INSERT INTO owner_names SELECT DISTINCT name, kind, $1 FROM fresh ORDER BY name, kind
    ON CONFLICT (name, kind) DO UPDATE SET last_slot = $1 WHERE owner_names.last_slot < $1";

impl Deriving {
    pub async fn replace_owners(&mut self, slot: Time, owners: &[Presence]) -> Result<()> {
        let connection = &mut *self.transaction;
        sqlx::query("DELETE FROM owner_slots WHERE slot = $1").bind(Stamp(slot)).execute(&mut *connection).await?;
        sqlx::query(ADD)
            .bind(Stamp(slot))
            .bind(owners.iter().map(|one| printable(&one.name)).collect::<Vec<_>>())
            .bind(owners.iter().map(|one| one.kind.as_str()).collect::<Vec<_>>())
            .bind(owners.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?)
            .execute(connection)
            .await?;
        Ok(())
    }
}

impl Store {
    /// In order of time. `wanted` can say what sort of name it is.
    pub async fn presences(&self, wanted: &str, span: Span) -> Result<Vec<(Time, Presence)>> {
        let (wanted, select) = (
            printable(wanted),
            "SELECT slot, body FROM owner_slots WHERE (name = $1 OR (kind = $2 AND name = $3)) AND slot > $4 AND slot < $5 ORDER BY slot",
        );
        let (kind, name) = qualified(&wanted).unzip();
        let select = sqlx::query_as(select).bind(&wanted).bind(kind).bind(name).bind(Stamp(span.start - SLOT));
        let rows: Vec<(Stamp, String)> = select.bind(Stamp(span.end)).fetch_all(&self.pool).await?;
        let read = |(Stamp(slot), body): (Stamp, String)| Ok((slot, serde_json::from_str(&body)?));
        rows.into_iter().map(read).collect::<Result<_>>().context("a stored owner cannot be read")
    }

    /// The names that hold `text`, best first, each with its sort and when it was last seen.
    pub async fn owner_names(&self, text: &str, most: i64) -> Result<Vec<(String, String, Time)>> {
        let select = "SELECT name, kind, last_slot FROM owner_names WHERE strpos(lower(name), lower($1)) > 0
                      ORDER BY lower(name) <> lower($1), strpos(lower(name), lower($1)) > 1, last_slot DESC, name LIMIT $2";
        let rows: Vec<(String, String, Stamp)> =
            sqlx::query_as(select).bind(printable(text)).bind(most).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(name, kind, Stamp(slot))| (name, kind, slot + SLOT)).collect())
    }

    pub async fn expire_owners(&self, oldest: Time) -> Result<()> {
        for statement in ["DELETE FROM owner_slots WHERE slot < $1", "DELETE FROM owner_names WHERE last_slot < $1"] {
            sqlx::query(statement).bind(Stamp(oldest)).execute(&self.pool).await?;
        }
        Ok(())
    }
}
