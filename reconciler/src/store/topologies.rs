//! The network's configurations, past and present.

use std::time::Duration;

use anyhow::{Context, Result};
use ledger::model::time::SLOT;
use ledger::model::time::Time;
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

/// Oldest first.
pub(super) async fn versions(executor: impl sqlx::PgExecutor<'_>) -> Result<Vec<Version>> {
    let select = sqlx::query_as::<_, (Stamp, String)>("SELECT adopted, entries::text FROM topologies ORDER BY adopted");
    let version = |(Stamp(adopted), json): (Stamp, String)| {
        serde_json::from_str(&json).map(|entries| Version { adopted, entries })
    };
    let versions = select.fetch_all(executor).await?.into_iter().map(version).collect::<Result<_, _>>();
    versions.context("the database has a topology from a newer release; upgrade reconcile")
}

/// Only the minutes that have been summarised, and so still have their samples.
const SUMMARISE_AGAIN: &str = "
INSERT INTO minutes_due (minute, shard, due_at)
SELECT DISTINCT date_bin('1 minute', start, 'epoch'), -1, $2 FROM fleet_summaries WHERE kind = 'attendance' AND seconds = 60 AND finish > $1";

impl Store {
    /// Records `entries` as in force from `now`, unless they are already, and returns every version.
    pub async fn adopt(&self, entries: &[Dated], now: Time, retention: Duration) -> Result<Vec<Version>> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("LOCK topologies IN EXCLUSIVE MODE").execute(&mut *transaction).await?;
        let mut versions = versions(&mut *transaction).await?;
        if versions.last().is_none_or(|last| last.entries != entries) {
            // Later than the last even if the clock has been set back, and in the database's own precision.
            let tick = Duration::from_micros(1);
            let adopted = versions.last().map_or(now, |last| now.max(last.adopted + tick)).floor(tick);
            let insert = sqlx::query("INSERT INTO topologies VALUES ($1, $2::jsonb)").bind(Stamp(adopted));
            insert.bind(serde_json::to_string(entries)?).execute(&mut *transaction).await?;
            let is_new = |dated: &&Dated| versions.last().is_some_and(|last| !last.entries.contains(dated));
            if let Some(since) = entries.iter().filter(is_new).filter_map(|dated| dated.since).min() {
                sqlx::query(SUMMARISE_AGAIN).bind(Stamp(since)).bind(Stamp(now)).execute(&mut *transaction).await?;
            }
            for dated in entries.iter().filter(|dated| dated.since.is_some()).filter(is_new) {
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
