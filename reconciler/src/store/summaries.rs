//! What is derived by shard or for the whole fleet, and the transaction in which any derived data is replaced.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{HOUR, MINUTE, Span, Time};
use sqlx::{AssertSqlSafe, PgExecutor, Postgres, Transaction};

use super::Store;
use super::due::{self, Cover, DueFold, DueMinutes, FOLDS, Marks, seconds};
use super::timestamp::Stamp;
use super::write::column;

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

/// In order of time and shard.
async fn read(
    executor: impl PgExecutor<'_>,
    kind: Kind,
    cover: &Cover,
    shards: RangeInclusive<i16>,
) -> Result<Vec<Summary>> {
    let select = format!(
        "SELECT start, finish, shard, version, body FROM summaries WHERE kind = $1 AND shard BETWEEN $2 AND $3 AND {}",
        cover.condition()
    );
    let select = sqlx::query_as(AssertSqlSafe(select))
        .persistent(false)
        .bind(kind.name())
        .bind(shards.start())
        .bind(shards.end());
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

/// The sole right to change what is derived for one hour, until it is committed or dropped.
pub struct Deriving {
    pub(super) transaction: Transaction<'static, Postgres>,
}

impl Deriving {
    pub async fn due(&mut self, span: Span, now: Time) -> Result<DueMinutes> {
        due::due_minutes(&mut *self.transaction, span, now).await
    }

    /// The start, shard and version of each extract that starts within `span`.
    pub async fn extracts(&mut self, span: Span) -> Result<Vec<(Time, i16, i64)>> {
        let select = "SELECT start, shard, version FROM summaries WHERE kind = 'extract' AND seconds = 60 AND start >= $1 AND start < $2";
        let select = sqlx::query_as(select).persistent(false).bind(Stamp(span.start)).bind(Stamp(span.end));
        let rows: Vec<(Stamp, i16, i64)> = select.fetch_all(&mut *self.transaction).await?;
        Ok(rows.into_iter().map(|(Stamp(start), shard, version)| (start, shard, version)).collect())
    }

    pub async fn summaries(&mut self, kind: Kind, cover: &Cover, shards: RangeInclusive<i16>) -> Result<Vec<Summary>> {
        read(&mut *self.transaction, kind, cover, shards).await
    }

    /// Removes the rows of that step that start within `span`.
    pub async fn clear(&mut self, step: Duration, span: Span) -> Result<()> {
        let delete = "DELETE FROM summaries WHERE kind = ANY($1) AND seconds = $2 AND start >= $3 AND start < $4";
        let delete = sqlx::query(delete).persistent(false).bind(Kind::ALL.map(Kind::name)).bind(seconds(step));
        delete.bind(Stamp(span.start)).bind(Stamp(span.end)).execute(&mut *self.transaction).await?;
        Ok(())
    }

    pub async fn put(&mut self, step: Duration, all: &[Summary]) -> Result<()> {
        let insert = "INSERT INTO summaries (seconds, kind, start, finish, shard, version, body) SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7)
            ON CONFLICT (kind, seconds, start, shard) DO UPDATE SET finish = excluded.finish, version = excluded.version, body = excluded.body";
        sqlx::query(insert)
            .bind(seconds(step))
            .bind(column(all, |one| one.kind.name()))
            .bind(column(all, |one| Stamp(one.span.start)))
            .bind(column(all, |one| Stamp(one.span.end)))
            .bind(column(all, |one| one.shard))
            .bind(column(all, |one| one.version))
            .bind(column(all, |one| &one.body[..]))
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn mark(&mut self, marks: &Marks, due_at: Time) -> Result<()> {
        if marks.is_empty() { Ok(()) } else { due::mark(&mut *self.transaction, marks, due_at).await }
    }

    /// These minutes are done, and the steps that hold them are out of date.
    pub async fn commit_minutes(mut self, done: DueMinutes) -> Result<()> {
        let folds = FOLDS
            .into_iter()
            .flat_map(|step| done.minutes.keys().map(move |minute| (seconds(step), minute.floor(step))));
        let folds: std::collections::BTreeSet<(i32, Time)> = folds.collect();
        let statement = "WITH done AS (DELETE FROM minutes_due WHERE id = ANY($1))
            INSERT INTO folds_due (seconds, start) SELECT * FROM unnest($2, $3)
            ON CONFLICT (seconds, start) DO UPDATE SET mark = folds_due.mark + 1";
        let statement = sqlx::query(statement).bind(&done.rows).bind(column(&folds, |(seconds, _)| *seconds));
        statement.bind(column(&folds, |(_, start)| Stamp(*start))).execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }

    /// The step is up to date, unless one of its minutes has been written meanwhile.
    pub async fn commit_fold(mut self, fold: DueFold) -> Result<()> {
        let delete = sqlx::query("DELETE FROM folds_due WHERE seconds = $1 AND start = $2 AND mark = $3");
        let delete = delete.bind(seconds(fold.span.duration())).bind(Stamp(fold.span.start)).bind(fold.mark);
        delete.execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }
}

impl Store {
    /// Waits until no other server is deriving the hour of `at`.
    pub async fn derive(&self, at: Time) -> Result<Deriving> {
        let mut transaction = self.pool.begin().await?;
        // If a crash loses this, it loses the marks' removal too, and the work is done again.
        let lock = "SELECT pg_advisory_xact_lock($1), set_config('synchronous_commit', 'off', true)";
        sqlx::query(lock).bind(at.floor(HOUR).nanos()).execute(&mut *transaction).await?;
        Ok(Deriving { transaction })
    }

    pub async fn summaries(&self, kind: Kind, cover: &Cover, shards: RangeInclusive<i16>) -> Result<Vec<Summary>> {
        read(&self.pool, kind, cover, shards).await
    }

    /// Those of the minutes that `span` reaches into.
    pub async fn fleet_summaries(&self, kind: Kind, span: Span) -> Result<Vec<Summary>> {
        let cover = Cover(vec![(MINUTE, Span::new(span.start.floor(MINUTE), span.end))]);
        read(&self.pool, kind, &cover, FLEET..=FLEET).await
    }

    /// The times that have been summarised, of the minutes that `span` reaches into.
    pub async fn summarised(&self, span: Span) -> Result<Vec<Span>> {
        let select = "SELECT start, finish FROM summaries WHERE kind = 'attendance' AND seconds = 60 AND start >= $1 AND start < $2 ORDER BY start";
        let select =
            sqlx::query_as(select).persistent(false).bind(Stamp(span.start.floor(MINUTE))).bind(Stamp(span.end));
        let rows: Vec<(Stamp, Stamp)> = select.fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(start, end)| Span::new(start.0, end.0)).collect())
    }
}
