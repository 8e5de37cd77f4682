//! Findings.

use anyhow::{Context, Result};
use ledger::findings::silence::Silence;
use ledger::findings::{Evidence, Finding, Pace, Paging, number};
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, PgExecutor, Postgres, Transaction};

use super::Store;
use super::outbox::{Letter, post};
use super::timestamp::Stamp;

/// A finding's answer from when it opened, from when it paged if that page arrived, and the latest.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Answers {
    pub when_opened: Option<Evidence>,
    pub when_paged: Option<Evidence>,
    pub latest: Option<Evidence>,
}

/// Which findings to read.
pub enum Which<'a> {
    /// The live ones, and those that were seen since then.
    Watched(Time),
    During(Span, Option<&'a [String]>),
    ToReconsider(Time),
    Numbered(i64),
}

async fn read(executor: impl PgExecutor<'_>, which: Which<'_>) -> Result<Vec<Finding>> {
    let none = Span::default();
    let (condition, span, link, id) = match which {
        Which::Watched(since) => ("live OR ended_at > $1 ORDER BY id", Span::new(since, since), None, 0),
        Which::During(span, link) => (
            "(live OR ended_at > $1) AND began_at < $2 AND ($3 IS NULL OR link = ANY($3)) ORDER BY id DESC LIMIT 100000",
            span,
            link,
            0,
        ),
        Which::ToReconsider(now) => {
            ("reconsider_at <= $1 ORDER BY reconsider_at LIMIT 4", Span::new(now, now), None, 0)
        }
        Which::Numbered(id) => ("id = $4", none, None, id),
    };
    let select = sqlx::query_as(AssertSqlSafe(format!("SELECT body, memory FROM findings WHERE {condition}")));
    let rows: Vec<(String, String)> =
        select.bind(Stamp(span.start)).bind(Stamp(span.end)).bind(link).bind(id).fetch_all(executor).await?;
    let finding = |(body, memory): &(String, String)| {
        Ok(serde_json::from_str::<Finding>(body)?.with_memory(serde_json::from_str(memory)?))
    };
    rows.iter().map(finding).collect::<Result<_>>().context("a stored finding cannot be read")
}

async fn answers(executor: impl PgExecutor<'_>, finding: &Finding) -> Result<Answers> {
    let select = sqlx::query_as("SELECT when_opened, when_paged, latest FROM findings WHERE id = $1");
    let (opened, paged, latest): (Option<String>, _, _) = select.bind(number(&finding.id)).fetch_one(executor).await?;
    let read = |json: Option<String>| json.as_deref().map(serde_json::from_str).transpose();
    let is_only_for_the_webhook =
        matches!(finding.paging, Paging::WouldHavePaged | Paging::ForTeam) && finding.delivered().next().is_some();
    let paged = read(paged)?.filter(|_| finding.has_paged() || is_only_for_the_webhook);
    Ok(Answers { when_opened: read(opened)?, when_paged: paged, latest: read(latest)? })
}

/// The sole right to change findings, until it is committed or dropped.
pub struct Desk {
    transaction: Transaction<'static, Postgres>,
    pub looked_at: Time,
    pub last_finding: i64,
}

impl Desk {
    pub(super) async fn within(mut transaction: Transaction<'static, Postgres>) -> Result<Self> {
        let select = sqlx::query_as("SELECT looked_at, last_finding FROM watch FOR UPDATE");
        let (Stamp(looked_at), last_finding) = select.fetch_one(&mut *transaction).await?;
        Ok(Self { transaction, looked_at, last_finding })
    }

    pub async fn findings(&mut self, which: Which<'_>) -> Result<Vec<Finding>> {
        read(&mut *self.transaction, which).await
    }

    pub async fn answers(&mut self, finding: &Finding) -> Result<Answers> {
        answers(&mut *self.transaction, finding).await
    }

    pub async fn save(&mut self, finding: &Finding, evidence: Option<&Evidence>, pace: Pace) -> Result<()> {
        let save = "INSERT INTO findings VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL, $9)
                    ON CONFLICT (id) DO UPDATE SET link = $2, live = $3, began_at = $4, ended_at = $5, reconsider_at = $6, body = $7,
                        memory = $8, when_opened = coalesce(findings.when_opened, $9), latest = coalesce($9, findings.latest)";
        sqlx::query(save)
            .bind(number(&finding.id))
            .bind(&finding.subject.link)
            .bind(finding.state.is_live())
            .bind(Stamp(finding.start))
            .bind(Stamp(finding.end))
            .bind(finding.reconsider_at(pace).map(Stamp))
            .bind(serde_json::to_string(finding)?)
            .bind(serde_json::to_string(&finding.memory)?)
            .bind(evidence.map(serde_json::to_string).transpose()?)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    /// Keeps the answer that its page was made of.
    pub async fn save_page(&mut self, finding: &Finding, answer: &Evidence) -> Result<()> {
        let update = sqlx::query("UPDATE findings SET when_paged = $2 WHERE id = $1").bind(number(&finding.id));
        update.bind(serde_json::to_string(answer)?).execute(&mut *self.transaction).await?;
        Ok(())
    }

    pub async fn save_silence(&mut self, silence: &Silence) -> Result<()> {
        super::silences::rewrite(&mut *self.transaction, silence).await
    }

    pub async fn post(&mut self, letter: &Letter) -> Result<i64> {
        post(&mut *self.transaction, letter).await
    }

    /// Whether no webhook event of this id has been taken before.
    pub async fn is_first_hearing(&mut self, event: &str, now: Time) -> Result<bool> {
        let insert = sqlx::query("INSERT INTO webhook_events VALUES ($1, $2) ON CONFLICT DO NOTHING")
            .bind(event)
            .bind(Stamp(now));
        Ok(insert.execute(&mut *self.transaction).await?.rows_affected() == 1)
    }

    pub async fn commit(mut self) -> Result<()> {
        let update = sqlx::query("UPDATE watch SET looked_at = $1, last_finding = $2").bind(Stamp(self.looked_at));
        update.bind(self.last_finding).execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }
}

impl Store {
    pub async fn desk(&self) -> Result<Desk> {
        Desk::within(self.pool.begin().await?).await
    }

    /// When this database was first used for findings, and the time that they are up to.
    pub async fn watched(&self) -> Result<Span> {
        let (Stamp(start), Stamp(end)) =
            sqlx::query_as("SELECT installed_at, looked_at FROM watch").fetch_one(&self.pool).await?;
        Ok(Span::new(start, end))
    }

    pub async fn findings(&self, which: Which<'_>) -> Result<Vec<Finding>> {
        read(&self.pool, which).await
    }

    pub async fn answers(&self, finding: &Finding) -> Result<Answers> {
        answers(&self.pool, finding).await
    }
}
