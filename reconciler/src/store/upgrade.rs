//! The part of migration 11 that SQL cannot do: converts the rollups of format 1 to records, once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ledger::model::time::{HOUR, SLOT, Span, Time};
use ledger::summary::record::Record;
use ledger::summary::rollup::Rollup;
use ledger::topology::history::History;

use super::records::{PackedRecord, Published};
use super::timestamp::Stamp;
use super::{Lock, Store};

const TAKE: &str = "
DELETE FROM rollups_to_convert WHERE (link, hourly, start) IN (
    SELECT link, hourly, start FROM rollups_to_convert ORDER BY link, hourly, start LIMIT 1000
) RETURNING link, hourly, start, body";

type Ports = [BTreeSet<String>; 2];

/// Finds the ports of a rollup, which was kept under its two sites and its bundle.
struct Labels {
    history: History,
    /// From each change of the configuration on.
    ports: BTreeMap<Time, Option<BTreeMap<String, Ports>>>,
}

impl Labels {
    fn of_era(&mut self, era: Time, label: &str) -> Option<Ports> {
        let all = self.ports.get_mut(&era)?.get_or_insert_with(|| {
            let topology = self.history.at(era);
            let labelled = topology.wan_bundles().filter_map(|bundle| {
                let (label, is_turned) = topology.label(&bundle)?;
                let mut ports = bundle.port_keys();
                ports.rotate_left(is_turned.into());
                Some((label, ports))
            });
            labelled.collect()
        });
        all.get(label).cloned()
    }

    /// By the configuration of that time, or else the nearest that has it. One that none has still shows in the views.
    fn ports(&mut self, label: &str, at: Time) -> Ports {
        let eras: Vec<Time> =
            self.ports.range(..=at).rev().chain(self.ports.range(at..)).map(|(era, _)| *era).collect();
        let known = eras.into_iter().find_map(|era| self.of_era(era, label));
        known.unwrap_or_else(|| [[label.to_owned()].into(), BTreeSet::new()])
    }
}

impl Store {
    /// It can be interrupted, and goes on where it was.
    pub(super) async fn convert_rollups(&self) -> Result<()> {
        let mut labels = None;
        loop {
            let mut transaction = self.pool.begin().await?;
            sqlx::query("SELECT pg_advisory_xact_lock($1)")
                .bind(Lock::Converting.key())
                .execute(&mut *transaction)
                .await?;
            let is_done = sqlx::query_scalar("SELECT to_regclass('rollups_to_convert') IS NULL").persistent(false);
            if is_done.fetch_one(&mut *transaction).await? {
                return Ok(transaction.commit().await?);
            }
            let rows: Vec<(String, bool, Stamp, String)> = sqlx::query_as(TAKE).fetch_all(&mut *transaction).await?;
            if rows.is_empty() {
                let finish = "INSERT INTO folds_due (seconds, start)
                        SELECT DISTINCT 86400, date_bin('1 day', start, 'epoch') FROM link_records ON CONFLICT DO NOTHING;
                    DROP TABLE rollups_to_convert";
                sqlx::raw_sql(finish).execute(&mut *transaction).await?;
            } else if labels.is_none() {
                tracing::info!("converting the history of the links between sites");
                let versions = super::topologies::versions(&mut *transaction).await?;
                let history = History { versions, cables: self.cables().await? };
                let eras = history.turns(Span::ALWAYS).into_iter().chain([Time::MIN]);
                labels = Some(Labels { ports: eras.map(|era| (era, None)).collect(), history });
            }
            for (label, hourly, Stamp(start), json) in rows {
                let step = if hourly { HOUR } else { SLOT };
                let unreadable = || format!("the rollup of {label} at {start} cannot be read");
                let mut record: Record = serde_json::from_str::<Rollup>(&json).with_context(unreadable)?.into();
                record.ports = labels.as_mut().map(|labels| labels.ports(&label, start + step)).unwrap_or_default();
                let mut packed = PackedRecord::of(record, start, step)?;
                packed.published = Some(Published { label, json });
                packed.put(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
    }
}
