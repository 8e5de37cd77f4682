//! The five-minute and hourly sums that outlive the samples.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ledger::model::time::{Span, Time};
use ledger::samples::books::MAX_WINDOW;
use ledger::summary::rollup::tally::Tally;
use ledger::summary::rollup::{Closed, Rollup, SLOT, ceil};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::PgConnection;

use super::timestamp::Stamp;
use super::{HOUR, Store};

/// The name that tallies are kept under.
const TALLY: &str = "";

const MARK_THE_MISSING: &str = "
    INSERT INTO slots_due (slot)
    SELECT slot FROM generate_series($1, $2, interval '5 minutes') AS slot
    WHERE slot > (SELECT least(min(first_start), (SELECT installed_at FROM watch)) FROM sources) - interval '5 minutes'
        AND NOT EXISTS (SELECT FROM rollups WHERE link = '' AND NOT hourly AND start = slot)
    ON CONFLICT DO NOTHING";

/// The slots whose books samples of these times can change.
pub fn slots_of(spans: impl Iterator<Item = Span>) -> Vec<Stamp> {
    let each = |Span { start, end }| {
        std::iter::successors(Some(Time::floor(start, SLOT)), |&slot| Some(slot + SLOT))
            .take_while(move |&slot| slot < end)
    };
    spans.map(|span| span.widen(MAX_WINDOW)).flat_map(each).collect::<BTreeSet<_>>().into_iter().map(Stamp).collect()
}

async fn put(
    connection: &mut PgConnection,
    (link, hourly, start): (&str, bool, Time),
    body: &impl Serialize,
) -> Result<()> {
    let insert = "INSERT INTO rollups VALUES ($1, $2, $3, $4, $5)
                  ON CONFLICT (link, hourly, start) DO UPDATE SET derived_at = $4, body = $5 WHERE rollups.body <> $5";
    let insert = sqlx::query(insert).bind(link).bind(hourly).bind(Stamp(start)).bind(Stamp(terminal::now()));
    insert.bind(serde_json::to_string(body)?).execute(connection).await?;
    Ok(())
}

/// The rows that cover `span`, moved out to whole slots: hours where `hours` allows and they fit, and otherwise slots.
async fn get<T: DeserializeOwned>(
    connection: &mut PgConnection,
    link: &str,
    span: Span,
    hours: bool,
) -> Result<Vec<(Span, T)>> {
    let span = Span::new(span.start.floor(SLOT), ceil(span.end));
    let inner = Span::new((span.start + HOUR - SLOT).floor(HOUR), span.end.floor(HOUR));
    let inner = if hours && !inner.is_empty() { inner } else { Span::new(span.end, span.end) };
    let part = |hourly, from, to| {
        format!(
            "SELECT start, hourly, body FROM rollups WHERE link = $1 AND hourly = {hourly} AND start >= ${from} AND start < ${to}"
        )
    };
    let select =
        format!("{} UNION ALL {} UNION ALL {} ORDER BY start", part(false, 2, 3), part(true, 3, 4), part(false, 4, 5));
    let edges = [span.start, inner.start, inner.end, span.end];
    let select = edges
        .into_iter()
        .fold(sqlx::query_as(sqlx::AssertSqlSafe(select)).bind(link), |select, edge| select.bind(Stamp(edge)));
    let read = |(Stamp(start), hourly, body): (Stamp, bool, String)| {
        Ok((
            Span::new(start, start + if hourly { HOUR } else { SLOT }),
            serde_json::from_str(&body).context("a stored rollup cannot be read")?,
        ))
    };
    select.fetch_all(connection).await?.into_iter().map(read).collect()
}

fn bodies<T>(rows: Vec<(Span, T)>) -> impl Iterator<Item = T> {
    rows.into_iter().map(|(_, body)| body)
}

impl Store {
    /// The slots within `span` that are due, each with its mark, the latest first. Any since `oldest` that has no rollup is.
    pub async fn rollups_due(&self, span: Span, oldest: Time, now: Time) -> Result<Vec<(Time, i64)>> {
        sqlx::query(MARK_THE_MISSING).bind(Stamp(ceil(oldest))).bind(Stamp(now)).execute(&self.pool).await?;
        let select =
            sqlx::query_as("SELECT slot, mark FROM slots_due WHERE slot > $1 AND slot < $2 ORDER BY slot DESC");
        let rows: Vec<(Stamp, i64)> =
            select.bind(Stamp(span.start - SLOT)).bind(Stamp(span.end.min(now))).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(Stamp(slot), mark)| (slot, mark)).collect())
    }

    /// Whether any slot that starts within `span` is due.
    pub async fn is_due(&self, span: Span) -> Result<bool> {
        let select = sqlx::query_scalar("SELECT EXISTS (SELECT FROM slots_due WHERE slot >= $1 AND slot < $2)");
        Ok(select.bind(Stamp(span.start)).bind(Stamp(span.end)).fetch_one(&self.pool).await?)
    }

    /// How many slots that start before `until` are due, and the first of them.
    pub async fn arrears(&self, until: Time) -> Result<(u64, Option<Time>)> {
        let select = sqlx::query_as("SELECT count(*), min(slot) FROM slots_due WHERE slot < $1").bind(Stamp(until));
        let (count, first): (i64, Option<Stamp>) = select.fetch_one(&self.pool).await?;
        Ok((count.unsigned_abs(), first.map(|stamp| stamp.0)))
    }

    /// Replaces a slot's rollups and its hour's. With a `mark` the slot is no longer due, unless late data has come meanwhile.
    pub async fn roll_up(&self, slot: Time, mark: Option<i64>, derived: Option<Closed>) -> Result<()> {
        let (mut transaction, hour) = (self.pool.begin().await?, slot.floor(HOUR));
        // An hour is the sum of its slots, so two servers must not each miss the other's.
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(hour.nanos()).execute(&mut *transaction).await?;
        if let Some(Closed { links, tally, owners, .. }) = derived {
            let (connection, whole) = (&mut *transaction, Span::new(hour, hour + HOUR));
            super::owners::replace(connection, slot, &owners).await?;
            for (link, rollup) in links {
                put(connection, (&link, false, slot), &rollup).await?;
                let sum = Rollup::join(bodies(get(connection, &link, whole, false).await?)).condensed();
                put(connection, (&link, true, hour), &sum).await?;
            }
            put(connection, (TALLY, false, slot), &tally).await?;
            let sum = Tally::join(bodies(get(connection, TALLY, whole, false).await?));
            put(connection, (TALLY, true, hour), &sum).await?;
        }
        sqlx::query("DELETE FROM slots_due WHERE slot = $1 AND mark = $2")
            .bind(Stamp(slot))
            .bind(mark)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// A link's rollups in order, each with its slot or hour.
    pub async fn rollups(&self, link: &str, span: Span, hours: bool) -> Result<Vec<(Span, Rollup)>> {
        get(&mut *self.pool.acquire().await?, link, span, hours).await
    }

    pub async fn tally(&self, span: Span) -> Result<Tally> {
        Ok(Tally::join(bodies(get(&mut *self.pool.acquire().await?, TALLY, span, true).await?)))
    }
}
