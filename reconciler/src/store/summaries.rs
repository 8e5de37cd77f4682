//! What is derived by shard or for the whole fleet, and the transaction in which any derived data is replaced.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{HOUR, MINUTE, Span, Time};
use ledger::summary::shards::SHARDS;
use sqlx::{AssertSqlSafe, PgExecutor, Postgres, Transaction};

use super::due::{self, Cover, DueMinutes, FOLDS, Marks, Redo, Rows, seconds};
use super::timestamp::Stamp;
use super::write::column;
use super::{Layout, Lock, Store};

/// The shard of what is about the whole fleet.
pub const FLEET: i16 = -1;
pub const ALL_SHARDS: RangeInclusive<i16> = FLEET..=i16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// By shard: an `Extract`, the `Record`s of its own links, and a `Gathering`.
    Extract,
    Links,
    Owners,
    /// For the whole fleet: an `Attendance`, and `PortRates`.
    Attendance,
    Ports,
    /// `Contacts`: a minute's by shard, and a longer step's by part.
    Contacts,
}

impl Kind {
    const ALL: [Self; 6] = [Self::Extract, Self::Links, Self::Owners, Self::Attendance, Self::Ports, Self::Contacts];

    fn name(self) -> &'static str {
        ["extract", "links", "owners", "attendance", "ports", "contacts"][self as usize]
    }
}

pub struct Summary {
    pub kind: Kind,
    pub span: Span,
    pub shard: i16,
    pub version: i64,
    pub body: Vec<u8>,
}

/// Citus asks only the workers that have the shards in a list.
fn listed(shards: &[i16]) -> String {
    format!("shard IN ({})", column(shards, i16::to_string).join(", "))
}

/// Those of `wanted` that are not the fleet's.
fn real_shards(wanted: RangeInclusive<i16>) -> Vec<i16> {
    (0..SHARDS.cast_signed()).filter(|shard| wanted.contains(shard)).collect()
}

/// In order of time and shard.
async fn read(
    executor: impl PgExecutor<'_>,
    kind: Kind,
    cover: &Cover,
    with_fleet: bool,
    shards: &[i16],
) -> Result<Vec<Summary>> {
    let of = |table: &str, more: &str| {
        format!(
            "SELECT start, finish, shard, version, body FROM {table} WHERE kind = $1 AND {} {more}",
            cover.condition()
        )
    };
    let of_fleet = with_fleet.then(|| of("fleet_summaries", ""));
    let of_shards = (!shards.is_empty()).then(|| of("summaries", &format!("AND {}", listed(shards))));
    let selects: Vec<String> = of_fleet.into_iter().chain(of_shards).collect();
    if selects.is_empty() {
        return Ok(Vec::new());
    }
    let select = sqlx::query_as(AssertSqlSafe(selects.join(" UNION ALL "))).persistent(false).bind(kind.name());
    let summary = |(Stamp(start), Stamp(end), shard, version, body)| Summary {
        kind,
        span: Span::new(start, end),
        shard,
        version,
        body,
    };
    let mut all: Vec<Summary> = select.fetch_all(executor).await?.into_iter().map(summary).collect();
    all.sort_by_key(|one| (one.span.start, one.shard));
    Ok(all)
}

/// Fails if any of the `shards` is on a worker that is down.
async fn read_whole(
    executor: impl PgExecutor<'_>,
    layout: &Layout,
    kind: Kind,
    cover: &Cover,
    shards: RangeInclusive<i16>,
) -> Result<Vec<Summary>> {
    let with_fleet = shards.contains(&FLEET) && !matches!(kind, Kind::Extract | Kind::Links);
    let shards = if matches!(kind, Kind::Attendance | Kind::Ports) { Vec::new() } else { real_shards(shards) };
    shards.iter().try_for_each(|&shard| layout.check_shard(shard))?;
    read(executor, kind, cover, with_fleet, &shards).await
}

/// The sole right to change what is derived for some time, until it is committed or dropped.
pub struct Deriving {
    pub(super) transaction: Transaction<'static, Postgres>,
    pub layout: Arc<Layout>,
}

impl Deriving {
    pub async fn due(&mut self, span: Span, rows: Rows<'_>, now: Time) -> Result<DueMinutes> {
        due::due_minutes(&mut *self.transaction, span, rows, now).await
    }

    /// Those whose worker is up.
    fn reachable(&self, shards: RangeInclusive<i16>) -> Vec<i16> {
        real_shards(shards).into_iter().filter(|&shard| self.layout.has_shard(shard)).collect()
    }

    /// The start, shard and version of each extract that starts within `span`, and whose worker is up.
    pub async fn versions(&mut self, span: Span) -> Result<Vec<(Time, i16, i64)>> {
        let shards = self.reachable(ALL_SHARDS);
        if shards.is_empty() {
            return Ok(Vec::new());
        }
        let select = format!(
            "SELECT start, shard, version FROM summaries WHERE kind = 'extract' AND seconds = 60 AND start >= $1 AND start < $2 AND {}",
            listed(&shards)
        );
        let select = sqlx::query_as(AssertSqlSafe(select)).persistent(false).bind(Stamp(span.start));
        let rows: Vec<(Stamp, i16, i64)> = select.bind(Stamp(span.end)).fetch_all(&mut *self.transaction).await?;
        Ok(rows.into_iter().map(|(Stamp(start), shard, version)| (start, shard, version)).collect())
    }

    /// Those extracts themselves.
    pub async fn extracts(&mut self, span: Span) -> Result<Vec<Summary>> {
        let shards = self.reachable(ALL_SHARDS);
        read(&mut *self.transaction, Kind::Extract, &Cover(vec![(MINUTE, span)]), false, &shards).await
    }

    pub async fn summaries(&mut self, kind: Kind, cover: &Cover, shards: RangeInclusive<i16>) -> Result<Vec<Summary>> {
        read_whole(&mut *self.transaction, &self.layout, kind, cover, shards).await
    }

    async fn delete(&mut self, table: &str, step: Duration, span: Span, shards: &[i16]) -> Result<()> {
        if !shards.is_empty() {
            let rows = format!("kind = ANY($1) AND seconds = $2 AND start >= $3 AND start < $4 AND {}", listed(shards));
            let delete = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE {rows}"))).persistent(false);
            let delete = delete.bind(Kind::ALL.map(Kind::name)).bind(seconds(step));
            delete.bind(Stamp(span.start)).bind(Stamp(span.end)).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// Removes the rows of that step that start within `span`.
    pub async fn clear(&mut self, step: Duration, span: Span) -> Result<()> {
        self.delete("fleet_summaries", step, span, &[FLEET]).await?;
        self.delete("summaries", step, span, &self.reachable(ALL_SHARDS)).await
    }

    /// The same for some shards of a minute.
    pub async fn clear_shards(&mut self, minute: Span, shards: &[i16]) -> Result<()> {
        self.delete("summaries", MINUTE, minute, shards).await
    }

    pub async fn put(&mut self, step: Duration, all: &[Summary]) -> Result<()> {
        let (of_fleet, of_shards): (Vec<_>, Vec<_>) = all.iter().partition(|one| one.shard == FLEET);
        for (table, own) in [("fleet_summaries", of_fleet), ("summaries", of_shards)] {
            if own.is_empty() {
                continue;
            }
            let insert = format!(
                "INSERT INTO {table} (seconds, kind, start, finish, shard, version, body) SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7)
                ON CONFLICT (kind, seconds, start, shard) DO UPDATE SET finish = excluded.finish, version = excluded.version, body = excluded.body"
            );
            sqlx::query(AssertSqlSafe(insert))
                .bind(seconds(step))
                .bind(column(&own, |one| one.kind.name()))
                .bind(column(&own, |one| Stamp(one.span.start)))
                .bind(column(&own, |one| Stamp(one.span.end)))
                .bind(column(&own, |one| one.shard))
                .bind(column(&own, |one| one.version))
                .bind(column(&own, |one| &one.body[..]))
                .execute(&mut *self.transaction)
                .await?;
        }
        Ok(())
    }

    pub async fn mark(&mut self, marks: &Marks, due_at: Time) -> Result<()> {
        if marks.is_empty() { Ok(()) } else { due::mark(&mut *self.transaction, marks, due_at).await }
    }

    /// These shards are done. Their minutes are to be merged, and have been due for as long as the shards were.
    pub async fn commit_shards(mut self, done: DueMinutes) -> Result<()> {
        let statement = "WITH done AS (DELETE FROM minutes_due WHERE id = ANY($1))
            INSERT INTO minutes_due (minute, due_at, shard) SELECT *, $4 FROM unnest($2, $3)";
        let statement =
            sqlx::query(statement).bind(&done.rows).bind(column(done.since.keys(), |minute| Stamp(*minute)));
        let statement = statement.bind(column(done.since.values(), |since| Stamp(*since))).bind(Redo::Merge.number());
        statement.execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }

    /// These minutes are done, and the steps that hold them are out of date.
    pub async fn commit_minutes(mut self, done: DueMinutes) -> Result<()> {
        let folds = FOLDS
            .into_iter()
            .flat_map(|step| done.minutes.keys().map(move |minute| (seconds(step), minute.floor(step))));
        let folds: BTreeSet<(i32, Time)> = folds.collect();
        let statement = "WITH done AS (DELETE FROM minutes_due WHERE id = ANY($1))
            INSERT INTO folds_due (seconds, start) SELECT * FROM unnest($2, $3)
            ON CONFLICT (seconds, start) DO UPDATE SET mark = folds_due.mark + 1";
        let statement = sqlx::query(statement).bind(&done.rows).bind(column(&folds, |(seconds, _)| *seconds));
        statement.bind(column(&folds, |(_, start)| Stamp(*start))).execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }

    /// It changes whenever one of the step's minutes is written. `None` if the step is up to date.
    pub async fn fold_mark(&mut self, step: Span) -> Result<Option<i64>> {
        let select = sqlx::query_scalar("SELECT mark FROM folds_due WHERE seconds = $1 AND start = $2");
        Ok(select.bind(seconds(step.duration())).bind(Stamp(step.start)).fetch_optional(&mut *self.transaction).await?)
    }

    /// The step is up to date, unless one of its minutes has been written since it had that `mark`.
    pub async fn commit_fold(mut self, step: Span, mark: i64) -> Result<()> {
        let delete = sqlx::query("DELETE FROM folds_due WHERE seconds = $1 AND start = $2 AND mark = $3");
        let delete = delete.bind(seconds(step.duration())).bind(Stamp(step.start)).bind(mark);
        delete.execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }
}

/// The number of each step that `span` reaches into, as the key of its lock.
fn numbers(span: Span, step: Duration) -> Result<BTreeSet<i32>> {
    let number = |one: Span| Ok(i32::try_from(one.start.since(Time::default()).as_secs() / step.as_secs())?);
    span.steps(step).map(number).collect()
}

impl Store {
    async fn derive(&self) -> Result<Deriving> {
        let mut transaction = self.pool.begin().await?;
        // If a crash loses this, it loses the marks' removal too, and the work is done again.
        sqlx::query("SELECT set_config('synchronous_commit', 'off', true)").execute(&mut *transaction).await?;
        let layout = self.layout();
        if !layout.is_whole() {
            // What began before a worker hung keeps its minutes' locks until that worker is back.
            sqlx::query("SELECT set_config('lock_timeout', '100ms', true)").execute(&mut *transaction).await?;
        }
        Ok(Deriving { transaction, layout })
    }

    /// Waits until no other server is working on any part of the minutes of `span`.
    pub async fn derive_minutes(&self, span: Span) -> Result<Deriving> {
        let mut deriving = self.derive().await?;
        Lock::Summarising.take_each(numbers(span, MINUTE)?, &mut deriving.transaction).await?;
        Ok(deriving)
    }

    /// Waits until no other server is working on those `shards`, or on the whole of those minutes.
    pub async fn derive_shards(&self, span: Span, shards: &[i16]) -> Result<Deriving> {
        let mut deriving = self.derive().await?;
        // Minutes that are years apart have the same keys.
        let of_minute =
            |minute: i32| shards.iter().map(move |&shard| minute % (1 << 22) * i32::from(SHARDS) + i32::from(shard));
        let keys = numbers(span, MINUTE)?.into_iter().flat_map(of_minute).collect();
        Lock::Extracting.take_each(keys, &mut deriving.transaction).await?;
        let share = sqlx::query("SELECT pg_advisory_xact_lock_shared($1, key) FROM unnest($2) AS key");
        let share = share.bind(Lock::Summarising.class()).bind(Vec::from_iter(numbers(span, MINUTE)?));
        share.execute(&mut *deriving.transaction).await?;
        Ok(deriving)
    }

    /// Waits until no other server is folding anything that starts in the hour of `at`.
    pub async fn derive_fold(&self, at: Time) -> Result<Deriving> {
        let mut deriving = self.derive().await?;
        Lock::Folding.take_each(numbers(Span::new(at, at + MINUTE), HOUR)?, &mut deriving.transaction).await?;
        Ok(deriving)
    }

    /// Fails if any of the `shards` is on a worker that is down.
    pub async fn summaries(&self, kind: Kind, cover: &Cover, shards: RangeInclusive<i16>) -> Result<Vec<Summary>> {
        self.unless_a_worker_goes(read_whole(&self.pool, &self.layout(), kind, cover, shards)).await
    }

    /// The records of the links inside those `shards`. A shard whose worker is down has none, so its links are unknown.
    pub async fn link_summaries(&self, cover: &Cover, shards: RangeInclusive<i16>) -> Result<Vec<Summary>> {
        let layout = self.layout();
        let shards: Vec<i16> = real_shards(shards).into_iter().filter(|&shard| layout.has_shard(shard)).collect();
        self.unless_a_worker_goes(read(&self.pool, Kind::Links, cover, false, &shards)).await
    }

    /// Those of the minutes that `span` reaches into.
    pub async fn fleet_summaries(&self, kind: Kind, span: Span) -> Result<Vec<Summary>> {
        let cover = Cover(vec![(MINUTE, Span::new(span.start.floor(MINUTE), span.end))]);
        read(&self.pool, kind, &cover, true, &[]).await
    }

    /// The times that have been summarised, of the minutes that `span` reaches into.
    pub async fn summarised(&self, span: Span) -> Result<Vec<Span>> {
        let select = "SELECT start, finish FROM fleet_summaries
                      WHERE kind = 'attendance' AND seconds = 60 AND start >= $1 AND start < $2 ORDER BY start";
        let select = sqlx::query_as(select).bind(Stamp(span.start.floor(MINUTE))).bind(Stamp(span.end));
        let rows: Vec<(Stamp, Stamp)> = select.fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(start, end)| Span::new(start.0, end.0)).collect())
    }
}
