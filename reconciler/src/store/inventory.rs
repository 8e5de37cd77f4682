//! What the switches have said of themselves and of their neighbours.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use ledger::topology::discovery::Cable;

use super::Store;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    pub profile: Option<String>,
    /// How often it has been seen to send its counters, if that is less often than the window.
    pub interval: Option<Duration>,
    /// Each member's aggregate.
    pub lags: BTreeMap<String, String>,
}

impl Store {
    pub async fn cable_count(&self) -> Result<usize> {
        Ok(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM cables").fetch_one(&self.pool).await?.try_into()?)
    }

    /// Oldest first.
    pub async fn cables(&self) -> Result<Vec<Cable>> {
        let rows: Vec<String> =
            sqlx::query_scalar("SELECT cable::text FROM cables ORDER BY id").fetch_all(&self.pool).await?;
        let cables = rows.iter().map(|json| serde_json::from_str(json)).collect::<Result<_, _>>();
        cables.context("the database has a cable from a newer release; upgrade reconcile")
    }

    pub async fn add_cables(&self, cables: &[Cable]) -> Result<()> {
        let insert = "INSERT INTO cables (cable) SELECT value FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY ORDER BY ordinality";
        sqlx::query(insert).bind(serde_json::to_string(cables)?).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn traits(&self) -> Result<BTreeMap<String, Traits>> {
        let select = sqlx::query_as::<_, (String, Option<String>, String, Option<i32>)>(
            "SELECT name, profile, lags::text, interval_ms FROM switch_traits",
        );
        let traits = |(name, profile, lags, interval): (String, _, String, Option<i32>)| {
            let interval = interval.map(|millis| Duration::from_millis(millis.unsigned_abs().into()));
            Ok((name, Traits { profile, interval, lags: serde_json::from_str(&lags)? }))
        };
        select.fetch_all(&self.pool).await?.into_iter().map(traits).collect()
    }

    /// Of each switch whose row is not at the version that is `known`: its name, its version and its body.
    pub async fn new_neighbours(&self, known: &BTreeMap<String, i64>) -> Result<Vec<(String, i64, Vec<u8>)>> {
        let select = sqlx::query_as("SELECT name, version, body FROM switch_neighbours WHERE version <> ALL($1)");
        Ok(select.bind(Vec::from_iter(known.values().copied())).fetch_all(&self.pool).await?)
    }

    pub async fn set_neighbours(&self, switch: &str, body: &[u8]) -> Result<()> {
        let put = "INSERT INTO switch_neighbours (name, body) VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET version = excluded.version, body = $2";
        sqlx::query(put).bind(switch).bind(body).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn set_traits(&self, switch: &str, traits: &Traits) -> Result<()> {
        let upsert = "INSERT INTO switch_traits VALUES ($1, $2, $3::jsonb, $4)
            ON CONFLICT (name) DO UPDATE SET profile = $2, lags = $3::jsonb, interval_ms = $4";
        sqlx::query(upsert)
            .bind(switch)
            .bind(&traits.profile)
            .bind(serde_json::to_string(&traits.lags)?)
            .bind(traits.interval.map(|interval| i32::try_from(interval.as_millis())).transpose()?)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
