//! Who changed what. Rows are added before the change is made, so none is made unrecorded.

use anyhow::Result;
use ledger::model::text::printable;
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgExecutor;
use wire::secret;

use super::Store;
use super::timestamp::Stamp;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditEntry")]
pub struct Deed {
    pub at: Time,
    pub who: String,
    pub action: String,
    pub detail: String,
    /// As an HTTP status; null if the server ended before it was known.
    pub outcome: Option<i32>,
}

/// A token that was given by mistake, as in place of its id, is left out.
pub(super) async fn add(
    executor: impl PgExecutor<'_>,
    [who, action, detail]: [&str; 3],
    outcome: Option<u16>,
) -> Result<i64> {
    let insert = sqlx::query_scalar(
        "INSERT INTO audit (at, who, action, detail, outcome) VALUES ($1, $2, $3, $4, $5) RETURNING id",
    );
    let insert = [who, action, detail]
        .into_iter()
        .fold(insert.bind(Stamp(terminal::now())), |all, text| all.bind(printable(&secret::hide(text))));
    Ok(insert.bind(outcome.map(i32::from)).fetch_one(executor).await?)
}

impl Store {
    /// Who, what and the detail. Returns the row's id.
    pub async fn audit(&self, deed: [&str; 3], outcome: Option<u16>) -> Result<i64> {
        add(&self.pool, deed, outcome).await
    }

    pub async fn audit_outcome(&self, id: i64, outcome: u16) -> Result<()> {
        let update = sqlx::query("UPDATE audit SET outcome = $2 WHERE id = $1").bind(id).bind(i32::from(outcome));
        update.execute(&self.pool).await?;
        Ok(())
    }

    /// The latest first.
    pub async fn deeds(&self, span: Span, with_agents: bool, most: i64) -> Result<Vec<Deed>> {
        let select = "SELECT at, who, action, detail, outcome FROM audit
                      WHERE at >= $1 AND at <= $2 AND ($3 OR action <> 'enrol') ORDER BY id DESC LIMIT $4";
        let select = sqlx::query_as(select).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(with_agents).bind(most);
        let deed = |(Stamp(at), who, action, detail, outcome)| Deed { at, who, action, detail, outcome };
        Ok(select.fetch_all(&self.pool).await?.into_iter().map(deed).collect())
    }
}
