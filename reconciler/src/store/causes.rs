//! Hosts' facts, and the causes that were derived from their samples.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use ledger::diagnose::diagnosis::{CauseKind, Loss};
use ledger::diagnose::fleet_correlation::{Instance, Occurrence};
use ledger::model::host_health::Facts;
use ledger::model::time::SLOT;
use ledger::model::time::{Span, Time};

use super::timestamp::Stamp;
use super::{Source, Store};

/// The slots whose causes something in `span` can change: a stall in one can explain a loss in the next.
pub fn slots(span: Span) -> impl Iterator<Item = Time> {
    let Span { start, end } = span.widen(ledger::diagnose::rules::LEAD);
    BTreeSet::from([start.floor(SLOT), end.floor(SLOT)]).into_iter()
}

#[derive(Clone, Copy)]
pub enum Whose<'a> {
    All,
    Host(&'a Source),
    /// The hosts that go with these shards' leases.
    Shards(&'a [i16]),
}

/// A slot that waits to be derived.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    source: i32,
    pub slot: Time,
    mark: i64,
}

impl Due {
    pub fn is_of(&self, source: &Source) -> bool {
        self.source == source.id
    }
}

/// Each host's facts, oldest first.
pub struct FactHistory(HashMap<i32, Vec<(Time, Facts)>>);

impl FactHistory {
    /// What it was up to `at`. The first that are known stand for the time before them too.
    pub fn at(&self, host: &Source, at: Time) -> Facts {
        let history = self.0.get(&host.id).map_or(&[][..], Vec::as_slice);
        history
            .iter()
            .rfind(|(since, _)| *since < at)
            .or(history.first())
            .map(|(_, facts)| facts.clone())
            .unwrap_or_default()
    }
}

/// The latest time that each host had each cause.
pub struct Occurrences(HashMap<i32, Vec<Occurrence>>);

impl Occurrences {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, host: &Source) -> Vec<Occurrence> {
        self.0.remove(&host.id).unwrap_or_default()
    }
}

type Row = (i32, String, bool, Stamp, Stamp, String, String, String, Option<String>);

fn occurrence(row: Row) -> Result<Occurrence> {
    let (_, cause, warning, Stamp(start), Stamp(end), summary, root, loss, instances) = row;
    let [cause, root] = [cause, root].map(|name| CauseKind::named(&name).unwrap_or(CauseKind::Unexplained));
    let loss = serde_json::from_value(loss.into()).unwrap_or(Loss::Possible);
    let instances: Vec<Instance> = instances.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
    let minor = !instances.is_empty() && instances.iter().all(|one| one.minor);
    Ok(Occurrence { cause, root, loss, warning, start, end, summary, minor, facts: Facts::new(), instances })
}

impl Store {
    pub async fn facts(&self, hosts: &[&Source]) -> Result<FactHistory> {
        let select = "SELECT source, since, facts::text FROM host_facts WHERE source = ANY($1) ORDER BY since";
        let ids: Vec<i32> = hosts.iter().map(|host| host.id).collect();
        let mut history: HashMap<i32, Vec<_>> = HashMap::new();
        for (source, Stamp(since), facts) in
            sqlx::query_as::<_, (i32, Stamp, String)>(select).bind(ids).fetch_all(&self.pool).await?
        {
            history.entry(source).or_default().push((since, serde_json::from_str(&facts)?));
        }
        Ok(FactHistory(history))
    }

    /// The latest first, since people ask about those.
    pub async fn causes_due(&self, limit: i64, whose: Whose<'_>) -> Result<Vec<Due>> {
        let (host, shards) = match whose {
            Whose::All => (None, None),
            Whose::Host(host) => (Some(host.id), None),
            Whose::Shards(shards) => (None, Some(shards)),
        };
        let select = format!(
            "SELECT source, slot, mark FROM host_slots_due WHERE ($2 IS NULL OR source = $2) AND ($3 IS NULL OR {} = ANY($3))
             ORDER BY slot DESC LIMIT $1",
            super::lot_of("source")
        );
        let select = sqlx::query_as(sqlx::AssertSqlSafe(select)).bind(limit).bind(host).bind(shards);
        let rows: Vec<(i32, Stamp, i64)> = select.fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(source, Stamp(slot), mark)| Due { source, slot, mark }).collect())
    }

    /// Replaces a slot's causes. If a report has come meanwhile it stays due; if another server was first, nothing changes.
    pub async fn settle(&self, due: Due, found: Option<&[Occurrence]>) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let run = |statement: &'static str| sqlx::query(statement).bind(due.source).bind(Stamp(due.slot));
        let held = run("SELECT FROM host_slots_due WHERE source = $1 AND slot = $2 FOR UPDATE")
            .fetch_optional(&mut *transaction)
            .await?;
        if let Some(found) = found.filter(|_| held.is_some()) {
            run("DELETE FROM host_causes WHERE source = $1 AND slot = $2").execute(&mut *transaction).await?;
            for Occurrence { cause, root, loss, warning, start, end, summary, instances, .. } in found {
                let insert = run("INSERT INTO host_causes VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)")
                    .bind(cause.name())
                    .bind(warning);
                insert
                    .bind(Stamp(*start))
                    .bind(Stamp(*end))
                    .bind(summary.replace('\0', ""))
                    .bind(root.name())
                    .bind(serde_json::to_value(loss)?.as_str())
                    .bind(serde_json::to_string(instances)?)
                    .execute(&mut *transaction)
                    .await?;
            }
        }
        run("DELETE FROM host_slots_due WHERE source = $1 AND slot = $2 AND mark = $3")
            .bind(due.mark)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn occurrences(&self, span: Span) -> Result<Occurrences> {
        let select = "SELECT DISTINCT ON (source, cause, warning) source, cause, warning, began_at, ended_at, summary,
                          root, loss, instances
                      FROM host_causes WHERE slot > $3 AND slot < $2 AND began_at < $2 AND ended_at > $1
                      ORDER BY source, cause, warning, ended_at DESC, began_at";
        let select =
            sqlx::query_as(select).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(Stamp(span.start - SLOT));
        let rows: Vec<Row> = select.fetch_all(&self.pool).await?;
        let mut by_host: HashMap<i32, Vec<Occurrence>> = HashMap::new();
        for row in rows {
            by_host.entry(row.0).or_default().push(occurrence(row)?);
        }
        by_host.values_mut().for_each(|found| found.sort_by_key(|one| (one.warning, one.cause)));
        Ok(Occurrences(by_host))
    }

    /// One host's records of harm, or of warnings, for the slots that start within `slots`; the latest first.
    pub async fn causes_of(&self, host: &Source, slots: Span, warning: bool, limit: usize) -> Result<Vec<Occurrence>> {
        let select =
            "SELECT source, cause, warning, began_at, ended_at, summary, root, loss, instances FROM host_causes
                      WHERE source = $1 AND slot >= $2 AND slot < $3 AND warning = $4 ORDER BY slot DESC LIMIT $5";
        let select = sqlx::query_as(select).bind(host.id).bind(Stamp(slots.start)).bind(Stamp(slots.end));
        let rows: Vec<Row> = select.bind(warning).bind(i64::try_from(limit)?).fetch_all(&self.pool).await?;
        rows.into_iter().map(occurrence).collect()
    }
}
