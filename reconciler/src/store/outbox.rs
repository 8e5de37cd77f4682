//! What is to be sent, in order for each target and key.

use std::time::Duration;

use anyhow::Result;
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{PgExecutor, Postgres, Transaction};

use super::timestamp::Stamp;
use super::vault::StoredKey;
use super::{Desk, Store};

#[derive(Clone, Debug)]
pub struct Letter {
    pub target: &'static str,
    pub key: String,
    /// An `update` is a trigger that goes with the routing key of the one before.
    pub action: String,
    /// The number of the finding that is told what came of it.
    pub finding: Option<i64>,
    pub route: Option<String>,
    pub body: String,
    /// It is not sent before then.
    pub at: Time,
}

pub(super) async fn post(executor: impl PgExecutor<'_>, letter: &Letter) -> Result<i64> {
    let insert = "INSERT INTO outbox (target, key, action, route, body, made_at, next_at, finding) VALUES ($1, $2, $3, $4, $5, $6, $6, $7) RETURNING id";
    let insert =
        sqlx::query_scalar(insert).bind(letter.target).bind(&letter.key).bind(&letter.action).bind(&letter.route);
    Ok(insert.bind(&letter.body).bind(Stamp(letter.at)).bind(letter.finding).fetch_one(executor).await?)
}

pub(super) async fn set_routing_key(executor: impl PgExecutor<'_>, id: i64, key: &StoredKey) -> Result<()> {
    let update = sqlx::query("UPDATE outbox SET routing_key_hash = $2, routing_key_encrypted = $3 WHERE id = $1");
    update.bind(id).bind(&key.hash).bind(&key.encrypted).execute(executor).await?;
    Ok(())
}

pub enum Outcome {
    Delivered,
    /// It will never be taken.
    Refused(String),
    /// With the least time to wait, if the far end gave one.
    Retry(String, Option<Duration>),
}

/// A letter that no other server can take, until its outcome is known or this one dies.
pub struct Taken {
    transaction: Transaction<'static, Postgres>,
    id: i64,
    pub letter: Letter,
    pub attempts: u32,
    /// That of the latest trigger, which may be this letter.
    pub routing_key: Option<StoredKey>,
}

impl Taken {
    /// With no `retry_at` it is done with: delivered, or refused if there is an error. That is committed
    /// with the desk, on which its finding can be told.
    pub async fn settle(mut self, error: Option<&str>, retry_at: Option<Time>, now: Time) -> Result<Desk> {
        let update = "UPDATE outbox SET attempts = attempts + 1, error = $2, next_at = coalesce($3, next_at),
                          done_at = CASE WHEN $3 IS NULL THEN $4 END WHERE id = $1";
        let update = sqlx::query(update).bind(self.id).bind(error).bind(retry_at.map(Stamp)).bind(Stamp(now));
        update.execute(&mut *self.transaction).await?;
        Desk::within(self.transaction).await
    }

    /// Gives it back unsent, with the routing key that it and all that follows it must go with.
    pub async fn address(mut self, routing_key: &StoredKey) -> Result<()> {
        set_routing_key(&mut *self.transaction, self.id, routing_key).await?;
        Ok(self.transaction.commit().await?)
    }
}

/// How the letters to one target are faring.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    /// `pagerduty`, `webhook`, `mail`, `team_webhook` or `team_mail`.
    pub target: String,
    pub waiting: i64,
    pub waiting_since: Option<Time>,
    /// In the last 24 hours.
    pub refused: i64,
    pub last_delivered: Option<Time>,
    /// Of a letter that waits, or else of one that was refused in that time and has not been made good.
    pub error: Option<String>,
}

const NEXT: &str = "
    SELECT id, key, action, route, body, attempts, finding, paged.routing_key_hash, paged.routing_key_encrypted
    FROM outbox AS own LEFT JOIN LATERAL (
        SELECT routing_key_hash, routing_key_encrypted FROM outbox
        WHERE target = $1 AND key = own.key AND id <= own.id AND action = 'trigger' ORDER BY id DESC LIMIT 1
    ) AS paged ON true
    WHERE target = $1 AND done_at IS NULL AND next_at <= $2
        AND NOT EXISTS (SELECT FROM outbox WHERE target = $1 AND key = own.key AND id < own.id AND done_at IS NULL)
    ORDER BY attempts, id LIMIT 1 FOR UPDATE OF own SKIP LOCKED";

const FARING: &str = "
    SELECT target, count(*) FILTER (WHERE done_at IS NULL AND made_at <= $1), min(made_at) FILTER (WHERE done_at IS NULL AND made_at <= $1),
        count(error) FILTER (WHERE done_at > $2), max(done_at) FILTER (WHERE error IS NULL),
        (array_agg(key || ': ' || error ORDER BY done_at IS NULL DESC, action = 'resolve' AND finding IS NOT NULL DESC, id DESC)
        FILTER (WHERE CASE WHEN error IS NULL THEN false WHEN done_at IS NULL THEN true ELSE done_at > $2 AND NOT EXISTS (
            SELECT FROM outbox WHERE target = own.target AND done_at > own.done_at AND error IS NULL AND action = 'trigger'
                AND route IS NOT DISTINCT FROM own.route AND (own.finding IS NULL OR (key = own.key AND own.action = 'trigger'))
        ) END))[1]
    FROM outbox AS own GROUP BY target ORDER BY target";

impl Store {
    pub async fn take_letter(&self, target: &'static str, now: Time) -> Result<Option<Taken>> {
        let mut transaction = self.pool.begin().await?;
        type Row = (i64, String, String, Option<String>, String, i32, Option<i64>, Option<Vec<u8>>, Option<Vec<u8>>);
        let row: Option<Row> =
            sqlx::query_as(NEXT).bind(target).bind(Stamp(now)).fetch_optional(&mut *transaction).await?;
        Ok(row.map(|(id, key, action, route, body, attempts, finding, hash, encrypted)| {
            let routing_key = StoredKey::from_columns(hash, encrypted);
            let letter = Letter { target, key, action, finding, route, body, at: now };
            Taken { transaction, id, letter, attempts: attempts.unsigned_abs(), routing_key }
        }))
    }

    /// The routing key that a trigger went with; `None` until it has been tried.
    pub async fn routing_key(&self, id: i64) -> Result<Option<StoredKey>> {
        let select = sqlx::query_as("SELECT routing_key_hash, routing_key_encrypted FROM outbox WHERE id = $1");
        let row = select.bind(id).fetch_optional(&self.pool).await?;
        Ok(row.and_then(|(hash, encrypted)| StoredKey::from_columns(hash, encrypted)))
    }

    /// The same of a finding's latest trigger.
    pub async fn routing_key_of(&self, finding: i64) -> Result<Option<StoredKey>> {
        let select = "SELECT max(id) FROM outbox WHERE finding = $1 AND target = 'pagerduty' AND action = 'trigger'";
        let id: Option<i64> = sqlx::query_scalar(select).bind(finding).fetch_one(&self.pool).await?;
        self.routing_key(id.unwrap_or(0)).await
    }

    /// Whether a letter is done with, and its latest error.
    pub async fn fate(&self, id: i64) -> Result<(bool, Option<String>)> {
        Ok(sqlx::query_as("SELECT done_at IS NOT NULL, error FROM outbox WHERE id = $1")
            .bind(id)
            .fetch_one(&self.pool)
            .await?)
    }

    pub async fn deliveries(&self, now: Time) -> Result<Vec<Delivery>> {
        let select = sqlx::query_as(FARING).bind(Stamp(now)).bind(Stamp(now - Duration::from_hours(24)));
        let delivery =
            |(target, waiting, since, refused, last, error): (_, _, Option<Stamp>, _, Option<Stamp>, _)| Delivery {
                target,
                waiting,
                waiting_since: since.map(|stamp| stamp.0),
                refused,
                last_delivered: last.map(|stamp| stamp.0),
                error,
            };
        Ok(select.fetch_all(&self.pool).await?.into_iter().map(delivery).collect())
    }
}
