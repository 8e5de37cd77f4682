//! The nightly reports with all their revisions, and which monthly ones have been mailed.

use anyhow::{Context, Result};
use ledger::daily_report::Report;
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Store;
use super::outbox::{Letter, post};
use super::timestamp::Stamp;

/// A day's latest revision.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Edition {
    pub date: String,
    pub revision: i32,
    pub made_at: Time,
    pub summary: String,
}

/// The days whose records or findings may have changed since they were checked, but not since `$1`.
const STALE: &str = "
    SELECT day FROM (SELECT DISTINCT ON (day) * FROM reports ORDER BY day, revision DESC) AS report
    WHERE finish > $2 AND (SELECT max(made_at) FROM tallies WHERE seconds = 300
                           AND start >= report.start AND start < report.finish) BETWEEN checked_at AND $1";

impl Store {
    /// The latest day first.
    pub async fn editions(&self) -> Result<Vec<Edition>> {
        let select = sqlx::query_as(
            "SELECT DISTINCT ON (day) day, revision, made_at, summary FROM reports ORDER BY day DESC, revision DESC",
        );
        let edition = |(date, revision, Stamp(made_at), summary)| Edition { date, revision, made_at, summary };
        Ok(select.fetch_all(&self.pool).await?.into_iter().map(edition).collect())
    }

    /// That revision, or else the latest.
    pub async fn report(&self, day: &str, revision: Option<i32>) -> Result<Option<Report>> {
        let select = "SELECT body FROM reports WHERE day = $1 AND revision = coalesce($2, revision) ORDER BY revision DESC LIMIT 1";
        let body: Option<String> =
            sqlx::query_scalar(select).bind(day).bind(revision).fetch_optional(&self.pool).await?;
        body.as_deref().map(serde_json::from_str).transpose().context("a stored report cannot be read")
    }

    /// Keeps a revision and posts its mail, unless another server has been first.
    pub async fn add_report(&self, report: &Report, mail: Option<Letter>) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let insert = sqlx::query("INSERT INTO reports VALUES ($1, $2, $3, $4, $5, $5, $6, $7) ON CONFLICT DO NOTHING")
            .bind(&report.date)
            .bind(report.revision.map(u32::cast_signed))
            .bind(Stamp(report.start))
            .bind(Stamp(report.end))
            .bind(Stamp(report.made_at))
            .bind(&report.summary)
            .bind(serde_json::to_string(report)?);
        if let (1, Some(mail)) = (insert.execute(&mut *transaction).await?.rows_affected(), mail) {
            post(&mut *transaction, &mail).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// `month` is such as `2026-12`.
    pub async fn has_monthly_report(&self, month: &str) -> Result<bool> {
        let select = sqlx::query_scalar("SELECT EXISTS (SELECT FROM monthly_reports WHERE month = $1)");
        Ok(select.bind(month).fetch_one(&self.pool).await?)
    }

    /// Posts its mail, unless another server has been first.
    pub async fn add_monthly_report(&self, month: &str, mail: &Letter) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let insert = sqlx::query("INSERT INTO monthly_reports VALUES ($1, $2) ON CONFLICT DO NOTHING");
        if insert.bind(month).bind(Stamp(mail.at)).execute(&mut *transaction).await?.rows_affected() == 1 {
            post(&mut *transaction, mail).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The days since `oldest` that late data has come for, and none since `quiet_since`.
    pub async fn stale_reports(&self, oldest: Time, quiet_since: Time) -> Result<Vec<String>> {
        let select = sqlx::query_scalar(STALE).bind(Stamp(quiet_since)).bind(Stamp(oldest));
        Ok(select.fetch_all(&self.pool).await?)
    }

    pub async fn mark_checked(&self, day: &str, at: Time) -> Result<()> {
        sqlx::query("UPDATE reports SET checked_at = $2 WHERE day = $1")
            .bind(day)
            .bind(Stamp(at))
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
