//! The network's configurations, past and present.

use std::time::Duration;

use anyhow::{Context, Result};
use ledger::model::time::{Span, Time};
use ledger::summary::rollup::SLOT;
use ledger::topology::Entry;
use ledger::topology::history::{Dated, Version};

use super::Store;
use super::timestamp::Stamp;

/// A host's causes depend on its cabling, so a correction of that makes the slots since then due again.
const DERIVE_AGAIN: &str = "
    INSERT INTO host_slots_due (source, slot)
    SELECT id, slot FROM sources, generate_series($2, last_end, interval '5 minutes') AS slot
    WHERE name = $1 AND kind = 'host' AND slot > first_start - interval '5 minutes'
    ON CONFLICT DO NOTHING";

impl Store {
    /// Records `entries` as in force from `now`, unless they are already, and returns every version.
    pub async fn adopt(&self, entries: &[Dated], now: Time, retention: Duration) -> Result<Vec<Version>> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("LOCK topologies IN EXCLUSIVE MODE").execute(&mut *transaction).await?;
        let select =
            sqlx::query_as::<_, (Stamp, String)>("SELECT adopted, entries::text FROM topologies ORDER BY adopted");
        let version = |(Stamp(adopted), json): (Stamp, String)| {
            serde_json::from_str(&json).map(|entries| Version { adopted, entries })
        };
        let versions =
            select.fetch_all(&mut *transaction).await?.into_iter().map(version).collect::<Result<Vec<_>, _>>();
        let mut versions = versions.context("the database has a topology from a newer release; upgrade reconcile")?;
        if versions.last().is_none_or(|last| last.entries != entries) {
            // Later than the last even if the clock has been set back, and in the database's own precision.
            let tick = Duration::from_micros(1);
            let adopted = versions.last().map_or(now, |last| now.max(last.adopted + tick)).floor(tick);
            let insert = sqlx::query("INSERT INTO topologies VALUES ($1, $2::jsonb)").bind(Stamp(adopted));
            insert.bind(serde_json::to_string(entries)?).execute(&mut *transaction).await?;
            let is_new = |dated: &&Dated| versions.last().is_some_and(|last| !last.entries.contains(dated));
            for dated in entries.iter().filter(|dated| dated.since.is_some()).filter(is_new) {
                let corrected = dated.since.map(|since| Span::new(since.max(now - retention), now));
                let again = "INSERT INTO slots_due (slot) SELECT start FROM rollups WHERE link = '' AND NOT hourly AND start = ANY($1)
                             ON CONFLICT (slot) DO UPDATE SET mark = slots_due.mark + 1";
                sqlx::query(again)
                    .bind(super::rollups::slots_of(corrected.into_iter()))
                    .execute(&mut *transaction)
                    .await?;
                if let (Entry::Link(link), Some(since)) = (&dated.entry, dated.since) {
                    let from = Stamp(since.max(now - retention).floor(SLOT));
                    sqlx::query(DERIVE_AGAIN)
                        .bind(link.host().map(|end| &end.device))
                        .bind(from)
                        .execute(&mut *transaction)
                        .await?;
                }
            }
            versions.push(Version { adopted, entries: entries.to_vec() });
        }
        transaction.commit().await?;
        Ok(versions)
    }
}
