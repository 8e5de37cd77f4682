//! The records of the links between sites, their minutes' samples, and the tallies of all links.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use ledger::answer::Grouping;
use ledger::model::time::{HOUR, MINUTE, SLOT, Span, Time};
use ledger::summary::link_minute::LinkMinute;
use ledger::summary::owners::Rest;
use ledger::summary::record::Record;
use ledger::summary::tally::Tally;
use ledger::usage::names::By;
use ledger::usage::rates::StoredRates;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, Row};

use super::Store;
use super::due::{Cover, seconds};
use super::packing::{pack, unpack};
use super::summaries::Deriving;
use super::timestamp::Stamp;

fn all_ports(ports: &[BTreeSet<String>; 2]) -> Vec<String> {
    ports[0].union(&ports[1]).cloned().collect()
}

/// What the views show of a record.
pub struct Published {
    /// Its two sites in order of their names, and its bundle, with spaces between.
    pub label: String,
    pub json: String,
}

pub struct PackedRecord {
    pub start: Time,
    pub step: Duration,
    pub ports: Vec<String>,
    body: Vec<u8>,
    /// By each grouping; `None` if there is none, or it was not read.
    rest: [Option<Vec<u8>>; Rest::COUNT],
    /// Its ports were asked for, and it has none. Its smaller owners by user must then have been read too.
    lacks_ports: bool,
    /// By each of `By::STORED`, for an hour or a day; `None` if they were not read, or are yet to be made.
    rates: [Option<Vec<u8>>; By::STORED.len()],
    pub published: Option<Published>,
}

/// What is to be read beside a record's body.
#[derive(Clone, Copy, Default)]
pub struct Beside<'a> {
    /// The places of the groupings of its smaller owners.
    pub rests: &'a [usize],
    pub rates: &'a [By],
}

impl PackedRecord {
    /// It must have been folded.
    pub fn of(mut record: Record, start: Time, step: Duration) -> Result<Self> {
        let mut rest: [Option<Vec<u8>>; Rest::COUNT] = Default::default();
        for (place, packed) in rest.iter_mut().enumerate() {
            let own = record.take_rest(place);
            *packed = own.iter().any(|one| *one != Rest::default()).then(|| pack(&own)).transpose()?;
        }
        Ok(Self {
            start,
            step,
            ports: all_ports(&record.ports),
            body: pack(&record)?,
            rest,
            lacks_ports: false,
            rates: Default::default(),
            published: None,
        })
    }

    pub fn rates(&self, by: By) -> Result<Option<StoredRates>> {
        let own = By::STORED.iter().zip(&self.rates).find(|(own, _)| **own == by.stored());
        own.and_then(|(_, packed)| packed.as_deref()).map(unpack).transpose()
    }

    /// They are in the order of `By::STORED`.
    pub fn set_rates(&mut self, all: &[StoredRates]) -> Result<()> {
        for (packed, rates) in self.rates.iter_mut().zip(all) {
            *packed = Some(pack(rates)?);
        }
        Ok(())
    }

    /// With its smaller owners by the groupings that are `wanted`, of those that were read.
    pub fn unpack(&self, wanted: impl Fn(&Record, usize) -> bool) -> Result<Record> {
        let mut record: Record = unpack(&self.body)?;
        let lacks_ports = self.lacks_ports && wanted(&record, Rest::PORTS);
        let users = Rest::place(Some(Grouping::User));
        for (place, rest) in self.rest.iter().enumerate() {
            if let Some(rest) = rest.as_ref().filter(|_| wanted(&record, place) || (lacks_ports && place == users)) {
                record.put_rest(place, unpack(rest)?);
            }
        }
        if lacks_ports {
            record.mark_ports_unrecorded();
        }
        Ok(record)
    }

    /// Unless there is one of the same ports and time.
    pub(super) async fn put(&self, connection: &mut PgConnection) -> Result<()> {
        let insert = "INSERT INTO link_records
                (start, seconds, link, ports, body, rest_1, rest_2, rest_3, rest_4, rest_5, rest_6, rest_7,
                 rates_user, rates_program, rates_job, rates_port, label, published)
            VALUES ($1, $2, md5(array_to_string($3, ' ')), $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
            ON CONFLICT DO NOTHING";
        let insert =
            sqlx::query(insert).bind(Stamp(self.start)).bind(seconds(self.step)).bind(&self.ports).bind(&self.body);
        let insert = self.rest.iter().chain(&self.rates).fold(insert, |insert, rest| insert.bind(rest));
        let published = self.published.as_ref();
        insert.bind(published.map(|one| &one.label)).bind(published.map(|one| &one.json)).execute(connection).await?;
        Ok(())
    }
}

/// A `LinkMinute`.
pub struct PackedMinute {
    span: Span,
    ports: Vec<String>,
    body: Vec<u8>,
    /// `None` if they were not read.
    owners: Option<Vec<u8>>,
}

impl PackedMinute {
    pub fn of(minute: &LinkMinute) -> Result<Self> {
        Ok(Self {
            span: minute.span,
            ports: all_ports(&minute.ports),
            body: pack(minute)?,
            owners: Some(pack(&minute.owners)?),
        })
    }

    pub fn unpack(&self) -> Result<LinkMinute> {
        let mut minute: LinkMinute = unpack(&self.body)?;
        minute.owners = self.owners.as_deref().map(unpack).transpose()?.unwrap_or_default();
        Ok(minute)
    }
}

/// In order of time. `ports` are those of the one link that is wanted, if not all are.
async fn read(
    executor: impl PgExecutor<'_>,
    cover: &Cover,
    ports: Option<&[String]>,
    Beside { rests, rates }: Beside<'_>,
) -> Result<Vec<PackedRecord>> {
    let of_rates = |by: By| if rates.contains(&by) { format!("rates_{}", by.name()) } else { "NULL::bytea".into() };
    let rest = |place: usize| if rests.contains(&place) { format!("rest_{}", place + 1) } else { "NULL::bytea".into() };
    let select = format!(
        "SELECT {}, start, seconds, ports, body FROM link_records WHERE ($1 IS NULL OR ports && $1) AND {}",
        (0..Rest::COUNT).map(rest).chain(By::STORED.map(of_rates)).collect::<Vec<_>>().join(", "),
        cover.condition(),
    );
    let record = |row: PgRow| {
        let mut rest: [Option<Vec<u8>>; Rest::COUNT] = Default::default();
        let mut rates: [Option<Vec<u8>>; By::STORED.len()] = Default::default();
        for (place, packed) in rest.iter_mut().chain(&mut rates).enumerate() {
            *packed = row.try_get(place)?;
        }
        Ok(PackedRecord {
            start: row.try_get::<Stamp, _>("start")?.0,
            step: Duration::from_secs(row.try_get::<i32, _>("seconds")?.unsigned_abs().into()),
            ports: row.try_get("ports")?,
            body: row.try_get("body")?,
            lacks_ports: rests.contains(&Rest::PORTS) && rest[Rest::PORTS].is_none(),
            rest,
            rates,
            published: None,
        })
    };
    let rows = sqlx::query(AssertSqlSafe(select)).persistent(false).bind(ports).fetch_all(executor).await?;
    let mut all: Vec<PackedRecord> = rows.into_iter().map(record).collect::<Result<_>>()?;
    all.sort_by_key(|one| one.start);
    Ok(all)
}

async fn tally(executor: impl PgExecutor<'_>, cover: &Cover) -> Result<Tally> {
    let select = format!("SELECT body FROM tallies WHERE {} ORDER BY start", cover.condition());
    let bodies: Vec<String> = sqlx::query_scalar(AssertSqlSafe(select)).persistent(false).fetch_all(executor).await?;
    let parts = bodies.iter().map(|body| serde_json::from_str(body)).collect::<Result<Vec<Tally>, _>>();
    Ok(Tally::join(parts.context("a stored tally cannot be read")?))
}

impl Deriving {
    /// Of all links, with all their owners.
    pub async fn records(&mut self, cover: &Cover) -> Result<Vec<PackedRecord>> {
        read(&mut *self.transaction, cover, None, Beside { rests: &Vec::from_iter(0..Rest::COUNT), rates: &By::STORED })
            .await
    }

    /// In place of all of that step that start within `span`.
    pub async fn replace_records(&mut self, step: Duration, span: Span, records: &[PackedRecord]) -> Result<()> {
        let delete = sqlx::query("DELETE FROM link_records WHERE seconds = $1 AND start >= $2 AND start < $3");
        delete
            .bind(seconds(step))
            .bind(Stamp(span.start))
            .bind(Stamp(span.end))
            .execute(&mut *self.transaction)
            .await?;
        for record in records {
            record.put(&mut self.transaction).await?;
        }
        Ok(())
    }

    pub async fn replace_minutes(&mut self, span: Span, minutes: &[PackedMinute]) -> Result<()> {
        let delete = sqlx::query("DELETE FROM link_minutes WHERE start >= $1 AND start < $2").persistent(false);
        delete.bind(Stamp(span.start)).bind(Stamp(span.end)).execute(&mut *self.transaction).await?;
        for PackedMinute { span, ports, body, owners } in minutes {
            let insert =
                sqlx::query("INSERT INTO link_minutes VALUES ($1, $2, md5(array_to_string($3, ' ')), $3, $4, $5)");
            let insert = insert.bind(Stamp(span.start)).bind(Stamp(span.end)).bind(ports).bind(body).bind(owners);
            insert.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    async fn put_tally(&mut self, step: Duration, start: Time, tally: &Tally) -> Result<()> {
        let insert = "INSERT INTO tallies VALUES ($1, $2, $3, $4) ON CONFLICT (seconds, start) DO UPDATE SET made_at = $3, body = $4";
        let insert = sqlx::query(insert).bind(seconds(step)).bind(Stamp(start)).bind(Stamp(terminal::now()));
        insert.bind(serde_json::to_string(tally)?).execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// That of five minutes, and with it their hour's.
    pub async fn replace_tally(&mut self, slot: Time, own: &Tally) -> Result<()> {
        self.put_tally(SLOT, slot, own).await?;
        let hour = Span::new(slot.floor(HOUR), slot.floor(HOUR) + HOUR);
        let whole = tally(&mut *self.transaction, &Cover(vec![(SLOT, hour)])).await?;
        self.put_tally(HOUR, hour.start, &whole).await
    }
}

impl Store {
    /// Those with any of these ports.
    pub async fn records(&self, cover: &Cover, ports: &[String], beside: Beside<'_>) -> Result<Vec<PackedRecord>> {
        read(&self.pool, cover, Some(ports), beside).await
    }

    /// Has the latest few hours and days that were stored without rates folded again. Returns whether there were any.
    pub async fn mark_records_without_rates(&self) -> Result<bool> {
        let mark = "INSERT INTO folds_due (seconds, start)
            SELECT DISTINCT seconds, start FROM link_records AS own WHERE seconds > 300 AND rates_user IS NULL
                AND NOT EXISTS (SELECT FROM folds_due WHERE seconds = own.seconds AND start = own.start)
            ORDER BY start DESC, seconds LIMIT 25 ON CONFLICT DO NOTHING";
        Ok(sqlx::query(mark).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Those with any of these ports that reach into `span`, in order of time.
    pub async fn link_minutes(&self, span: Span, ports: &[String], with_owners: bool) -> Result<Vec<PackedMinute>> {
        let select = "SELECT start, finish, ports, body, CASE WHEN $5 THEN owners END FROM link_minutes
            WHERE start >= $1 AND start < $2 AND finish > $3 AND ports && $4 ORDER BY start";
        let select =
            sqlx::query_as(select).persistent(false).bind(Stamp(span.start.floor(MINUTE))).bind(Stamp(span.end));
        let rows = select.bind(Stamp(span.start)).bind(ports).bind(with_owners).fetch_all(&self.pool).await?;
        let minute = |(Stamp(start), Stamp(end), ports, body, owners)| PackedMinute {
            span: Span::new(start, end),
            ports,
            body,
            owners,
        };
        Ok(rows.into_iter().map(minute).collect())
    }

    /// Of the five minutes that `span` reaches into.
    pub async fn tally(&self, span: Span) -> Result<Tally> {
        let span = Span::new(span.start.floor(SLOT), span.end.ceil(SLOT));
        let hours = Span::new(span.start.ceil(HOUR), span.end.floor(HOUR)).overlap(span);
        let slots = span.without(hours).into_iter().map(|part| (SLOT, part));
        tally(&self.pool, &Cover(slots.chain(hours.map(|hours| (HOUR, hours))).collect())).await
    }
}
