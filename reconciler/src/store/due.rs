//! What the pipeline has yet to do: the minutes to summarise, and the longer steps to fold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{DAY, HOUR, MINUTE, SLOT, Span, Time};
use ledger::summary::shards::SHARDS;
use sqlx::PgExecutor;

use super::Store;
use super::timestamp::Stamp;
use super::write::column;

/// The steps that minutes are folded into, the shortest first.
pub const FOLDS: [Duration; 3] = [SLOT, HOUR, DAY];

/// What of a minute is to be done again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Redo {
    All,
    /// Only the merge of its shards.
    Merge,
    Shard(u16),
}

impl Redo {
    pub(super) fn number(self) -> i16 {
        match self {
            Self::All => -1,
            Self::Merge => -2,
            Self::Shard(shard) => shard.cast_signed(),
        }
    }

    fn of(number: i16) -> Self {
        u16::try_from(number).map_or(if number == -2 { Self::Merge } else { Self::All }, Self::Shard)
    }
}

/// By the minute's start.
pub type Marks = BTreeSet<(Time, Redo)>;

/// Each minute that `span` reaches into.
pub fn marks(span: Span, redo: Redo) -> impl Iterator<Item = (Time, Redo)> {
    span.steps(MINUTE).map(move |minute| (minute.start, redo))
}

pub(super) fn seconds(step: Duration) -> i32 {
    i32::try_from(step.as_secs()).unwrap_or(i32::MAX)
}

pub(super) async fn mark(executor: impl PgExecutor<'_>, marks: &Marks, due_at: Time) -> Result<()> {
    let insert = sqlx::query("INSERT INTO minutes_due (minute, shard, due_at) SELECT *, $3 FROM unnest($1, $2)");
    let insert =
        insert.bind(column(marks, |(minute, _)| Stamp(*minute))).bind(column(marks, |(_, redo)| redo.number()));
    insert.bind(Stamp(due_at)).execute(executor).await?;
    Ok(())
}

/// What is due of some minutes, and the rows that say so.
#[derive(Default)]
pub struct DueMinutes {
    pub minutes: BTreeMap<Time, BTreeSet<Redo>>,
    /// By the minute: since when.
    pub(super) since: BTreeMap<Time, Time>,
    pub(super) rows: Vec<i64>,
}

/// Which rows of a minute are wanted.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    All,
    Merges,
    Shards(&'a [i16]),
}

/// On a cluster a row here is seen a moment before the reports or summaries that it was written with. Its transaction
/// holds its lock until they are seen too.
const DUE_ROWS: &str = "
SELECT id, minute, shard, due_at FROM minutes_due WHERE minute >= $1 AND minute < $2 AND due_at <= $3
AND ($4 IS NULL OR shard = ANY($4)) AND xmin NOT IN (SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid' AND pid <> pg_backend_pid())";

pub(super) async fn due_minutes(
    executor: impl PgExecutor<'_>,
    span: Span,
    rows: Rows<'_>,
    now: Time,
) -> Result<DueMinutes> {
    let shards = match rows {
        Rows::All => None,
        Rows::Merges => Some(vec![Redo::Merge.number()]),
        Rows::Shards(shards) => Some(shards.into()),
    };
    let select = sqlx::query_as(DUE_ROWS).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(Stamp(now));
    let rows: Vec<(i64, Stamp, i16, Stamp)> = select.bind(shards).fetch_all(executor).await?;
    let mut due = DueMinutes::default();
    for (id, Stamp(minute), shard, Stamp(due_at)) in rows {
        due.minutes.entry(minute).or_default().insert(Redo::of(shard));
        due.since.entry(minute).and_modify(|since| *since = due_at.min(*since)).or_insert(due_at);
        due.rows.push(id);
    }
    Ok(due)
}

/// A minute whose records are out of date.
#[derive(Clone, Copy, Debug)]
pub struct DueMinute {
    pub start: Time,
    /// When it became so, and when it last got another reason to be.
    pub since: Time,
    pub last_marked: Time,
    /// Since when any of its shards is due, and since when any of those that were asked about.
    pub shards_since: Option<Time>,
    pub own_since: Option<Time>,
}

/// A step whose records are out of date.
#[derive(Clone, Copy, Debug)]
pub struct DueFold {
    pub span: Span,
    /// None of its minutes is due, other than for reports that are still awaited.
    pub is_settled: bool,
}

const DUE_MINUTES: &str = "
SELECT minute, min(due_at), max(due_at), min(due_at) FILTER (WHERE shard <> -2), min(due_at) FILTER (WHERE shard = -1 OR shard = ANY($4))
FROM minutes_due WHERE minute >= $1 AND minute < $2 AND due_at <= $3 GROUP BY minute ORDER BY minute DESC";

const DIVIDE: &str = "
WITH whole AS (DELETE FROM minutes_due WHERE shard = -1 AND minute >= $1 AND minute < $2 AND due_at <= $3 RETURNING minute, due_at)
INSERT INTO minutes_due (minute, shard, due_at)
SELECT minute, shard, min(due_at) FROM whole, generate_series(0, $4 - 1) AS shard GROUP BY minute, shard";

const MARK_NEW: &str = "
WITH old AS (SELECT next_minute FROM pipeline WHERE next_minute <= $2 FOR UPDATE),
moved AS (UPDATE pipeline SET next_minute = $2 + interval '1 minute' FROM old)
INSERT INTO minutes_due (minute, shard, due_at)
SELECT minute, -1, minute FROM old, generate_series(greatest(next_minute, $1), $2, interval '1 minute') AS minute";

const DUE_FOLDS: &str = "
SELECT start, NOT EXISTS (
    SELECT FROM minutes_due WHERE minute >= start AND minute < start + seconds * interval '1 second' AND (shard = -1 OR due_at <= $4)
) FROM folds_due WHERE seconds = $1 AND start >= $2 AND start < $3 ORDER BY start DESC";

impl Store {
    /// Makes each minute due as it begins, from `oldest` on.
    pub async fn mark_new_minutes(&self, oldest: Time, now: Time) -> Result<()> {
        sqlx::query(MARK_NEW).bind(Stamp(oldest)).bind(Stamp(now.floor(MINUTE))).execute(&self.pool).await?;
        Ok(())
    }

    /// The minutes that start within `span` and are due, the latest first. `own` are the shards that are asked about.
    pub async fn minutes_due(&self, span: Span, own: &[i16], now: Time) -> Result<Vec<DueMinute>> {
        let select = sqlx::query_as(DUE_MINUTES).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(Stamp(now));
        type Row = (Stamp, Stamp, Stamp, Option<Stamp>, Option<Stamp>);
        let rows: Vec<Row> = select.bind(own).fetch_all(&self.pool).await?;
        let due = |(Stamp(start), Stamp(since), Stamp(last_marked), shards, own): Row| DueMinute {
            start,
            since,
            last_marked,
            shards_since: shards.map(|stamp| stamp.0),
            own_since: own.map(|stamp| stamp.0),
        };
        Ok(rows.into_iter().map(due).collect())
    }

    /// Makes each shard due by itself where a whole minute of `span` is, so that each server can take its own.
    pub async fn divide_minutes(&self, span: Span, now: Time) -> Result<()> {
        let divide = sqlx::query(DIVIDE).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(Stamp(now));
        divide.bind(i32::from(SHARDS)).execute(&self.pool).await?;
        Ok(())
    }

    /// Since when each part of the work has waited, of the minutes of `span`. A minute is not waited for before its end.
    pub async fn waiting_since(&self, span: Span, due_by: Time) -> Result<Vec<(Redo, Time)>> {
        let select = "SELECT shard, min(greatest(due_at, minute + interval '1 minute')) FROM minutes_due
                      WHERE minute >= $1 AND minute < $2 AND due_at <= $3 GROUP BY shard";
        let select = sqlx::query_as(select).bind(Stamp(span.start)).bind(Stamp(span.end)).bind(Stamp(due_by));
        let rows: Vec<(i16, Stamp)> = select.fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(shard, Stamp(since))| (Redo::of(shard), since)).collect())
    }

    /// Those of this length that reach into `span`, the latest first.
    pub async fn folds_due(&self, step: Duration, span: Span, now: Time) -> Result<Vec<DueFold>> {
        let select =
            sqlx::query_as(DUE_FOLDS).bind(seconds(step)).bind(Stamp(span.start.floor(step))).bind(Stamp(span.end));
        let rows: Vec<(Stamp, bool)> = select.bind(Stamp(now)).fetch_all(&self.pool).await?;
        let fold = |(Stamp(start), is_settled)| DueFold { span: Span::new(start, start + step), is_settled };
        Ok(rows.into_iter().map(fold).collect())
    }

    /// The five minutes that start within `span` and are yet to be summarised or folded, in order.
    pub async fn slots_due(&self, span: Span) -> Result<Vec<Time>> {
        let select = "SELECT slot_of(minute) FROM minutes_due WHERE minute >= $1 AND minute < $2
            UNION SELECT start FROM folds_due WHERE seconds = 300 AND start >= $1 AND start < $2 ORDER BY 1";
        let select = sqlx::query_scalar(select).bind(Stamp(span.start)).bind(Stamp(span.end));
        Ok(select.fetch_all(&self.pool).await?.into_iter().map(|Stamp(slot)| slot).collect())
    }

    /// The steps that cover the whole minutes of `span`: each as long as can be, up to `longest`, and not out of date.
    pub async fn cover(&self, span: Span, longest: Duration) -> Result<Cover> {
        let span = Span::new(span.start.ceil(MINUTE), span.end.floor(MINUTE));
        let mut stale = Vec::new();
        if longest > MINUTE && span.duration() >= SLOT {
            let select =
                sqlx::query_as("SELECT seconds, start FROM folds_due WHERE start >= $1 AND start < $2 ORDER BY start");
            stale = select.bind(Stamp(span.start)).bind(Stamp(span.end)).fetch_all(&self.pool).await?;
        }
        let mut cover = Cover::default();
        let mut left = span.without([]);
        for step in FOLDS.into_iter().rev().filter(|&step| step <= longest) {
            let stale = || {
                let own = stale.iter().filter(|(length, _): &&(i32, Stamp)| *length == seconds(step));
                own.map(|(_, start)| Span::new(start.0, start.0 + step))
            };
            let whole = left.iter().map(|part| Span::new(part.start.ceil(step), part.end.floor(step)));
            let taken: Vec<Span> = whole.flat_map(|part| part.without(stale())).collect();
            left = left.iter().flat_map(|part| part.without(taken.iter().copied())).collect();
            cover.0.extend(taken.into_iter().map(|span| (step, span)));
        }
        cover.0.extend(left.into_iter().map(|span| (MINUTE, span)));
        Ok(cover)
    }
}

/// Runs of steps, each with the length of its steps.
#[derive(Clone, Debug, Default)]
pub struct Cover(pub Vec<(Duration, Span)>);

impl Cover {
    /// The same in runs of at most so many steps.
    pub fn pieces(&self, steps: u32) -> Vec<Self> {
        let of_run = |&(step, span): &(Duration, Span)| {
            let starts = std::iter::successors(Some(span.start), move |&start| Some(start + step * steps));
            starts
                .map_while(move |start| Some(Self(vec![(step, Span::new(start, start + step * steps).overlap(span)?)])))
        };
        self.0.iter().flat_map(of_run).collect()
    }

    /// A condition on a row's `seconds` and `start`, with literals, so that only the right partitions are opened.
    pub(super) fn condition(&self) -> String {
        let run = |(step, span): &(Duration, Span)| {
            format!("(seconds = {} AND start >= '{}' AND start < '{}')", step.as_secs(), span.start, span.end)
        };
        let runs: Vec<String> = self.0.iter().map(run).collect();
        if runs.is_empty() { "false".into() } else { format!("({})", runs.join(" OR ")) }
    }
}
