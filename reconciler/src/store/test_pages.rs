//! The test pages in the outbox.

use anyhow::Result;
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Store;
use super::timestamp::Stamp;

/// A test page's trigger, to one target.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TestLetter {
    #[serde(skip)]
    pub id: i64,
    /// The file of its routing key.
    #[serde(skip)]
    pub route: Option<String>,
    /// When it was asked for, which is the same for each of its targets.
    pub at: Time,
    /// `pagerduty` or `webhook`.
    pub target: String,
    /// When it was delivered, or with an `error` refused; null while it waits.
    pub done_at: Option<Time>,
    pub error: Option<String>,
}

const LATEST: &str = "
    SELECT id, route, made_at, target, done_at, error FROM outbox
    WHERE key LIKE 'reconcile/test/%' AND action = 'trigger' ORDER BY made_at DESC, id LIMIT 40";

impl Store {
    /// The latest first.
    pub async fn test_letters(&self) -> Result<Vec<TestLetter>> {
        let letter = |(id, route, Stamp(at), target, done_at, error): (_, _, _, _, Option<Stamp>, _)| TestLetter {
            id,
            route,
            at,
            target,
            done_at: done_at.map(|stamp| stamp.0),
            error,
        };
        Ok(sqlx::query_as(LATEST).fetch_all(&self.pool).await?.into_iter().map(letter).collect())
    }
}
