//! Stores hosts' reports. Each write is one transaction, and repeating it is harmless.
//!
//! No statement writes both to a table of reports and to another. Citus 14.0.1 accepts such statements, but one of them
//! failed there again and again, with garbled values.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use ledger::diagnose::watched::Sight;
use ledger::model::host_health::Facts;
use ledger::model::host_sample::HostReport;
use ledger::model::time::{DAY, HOUR, SLOT, Span, Time};
use ledger::samples::books::MAX_WINDOW;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Execute, Postgres, SqlStr, Transaction};
use wire::proto::Hole;

use super::causes::slots;
use super::due::Marks;
use super::timestamp::Stamp;
use super::{Store, has_code, watches};

/// Citus gives this code for any row that a worker refuses while it is copied there, such as a repeat.
const REFUSED_BY_A_WORKER: &str = "XX000";

type Statement = Query<'static, Postgres, PgArguments>;

/// A report as it came, and what must be known of it to store it.
pub struct Arrival {
    span: Span,
    run: i64,
    sequence: i64,
    is_eventful: bool,
    sight: Option<Sight>,
    facts: Facts,
    body: Vec<u8>,
}

impl Arrival {
    pub fn of(report: &HostReport, body: Vec<u8>) -> Self {
        let [run, sequence] = [report.run, report.sequence].map(u64::cast_signed);
        // jsonb cannot hold a NUL.
        let facts = report.facts.iter().map(|(key, value)| (key.replace('\0', ""), value.replace('\0', ""))).collect();
        let sight = Sight::of(&report.vitals);
        let is_eventful = report.vitals.is_eventful() || report.has_no_link();
        Self { span: report.span, run, sequence, is_eventful, sight, facts, body }
    }

    pub fn span(&self) -> Span {
        self.span
    }

    pub fn end(&self) -> Time {
        self.span.end
    }
}

/// A host's clock is too far off for its reports to be used.
pub struct ClockFault {
    /// The time of its reports, both by its clock and by ours.
    pub span: Span,
    /// If not, the upload may only have been slow, and it counts only if the one before said the same.
    pub is_certain: bool,
}

pub struct HostUpload {
    pub host: String,
    pub reports: Vec<Arrival>,
    /// Of the report that ends last: whether the agent then stopped, and its packed interfaces.
    pub latest: Option<(bool, Vec<u8>)>,
    pub heard_at: Time,
    /// What may have been summarised without these reports.
    pub due: Marks,
    pub clock_fault: Option<ClockFault>,
    pub clock_offset_ns: Option<i64>,
    /// A packed `AgentStatus`.
    pub status: Option<Vec<u8>>,
    pub holes: Vec<Hole>,
}

impl HostUpload {
    pub fn bytes(&self) -> usize {
        self.reports.iter().map(|report| report.body.len()).sum()
    }

    fn last(&self) -> Option<&Arrival> {
        self.reports.iter().max_by_key(|report| report.end())
    }
}

/// Two runs that both report most of one window are two agents.
const NOTE_HOSTS: &str = "
    WITH heard AS (
        UPDATE sources SET
            first_start = least(first_start, new.first), last_end = greatest(last_end, new.finish),
            stopped = CASE WHEN new.finish >= coalesce(last_end, new.finish) THEN new.stopped ELSE sources.stopped END,
            interfaces = CASE WHEN new.finish >= coalesce(last_end, new.finish) THEN new.interfaces ELSE sources.interfaces END,
            run = CASE WHEN new.finish >= coalesce(last_end, new.finish) THEN new.run ELSE sources.run END,
            last_start = CASE WHEN new.finish >= coalesce(last_end, new.finish) THEN new.start ELSE last_start END,
            twin_at = CASE WHEN new.run <> sources.run
                AND least(new.finish, last_end) - greatest(new.start, last_start) > (new.finish - new.start) / 2
                THEN new.at ELSE twin_at END,
            heard_at = new.at, clock_offset_ns = new.behind, status = coalesce(new.status, sources.status)
        FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
            AS new (id, first, start, finish, run, stopped, interfaces, at, behind, status)
        WHERE sources.id = new.id
    ), due AS (
        INSERT INTO host_slots_due (source, slot) SELECT * FROM unnest($11, $12)
        ON CONFLICT (source, slot) DO UPDATE SET mark = host_slots_due.mark + 1
    ), late AS (
        INSERT INTO minutes_due (minute, shard, due_at) SELECT *, $18 FROM unnest($13, $17)
    ), watched AS (
        INSERT INTO host_watches AS own
        SELECT id, coalesce(earlier.start, new.start), max(new.finish), bit_or(new.sources), every(new.knows_drivers)
        FROM unnest($19, $20, $21, $22, $23) AS new (id, start, finish, sources, knows_drivers) LEFT JOIN LATERAL (
            SELECT start, finish, sources FROM host_watches WHERE source = id AND start <= new.start ORDER BY start DESC LIMIT 1
        ) AS earlier ON earlier.finish >= new.start AND earlier.sources IS NOT NULL
        GROUP BY 1, 2
        ON CONFLICT (source, start) DO UPDATE SET finish = greatest(own.finish, excluded.finish),
            sources = own.sources | excluded.sources, knows_drivers = own.knows_drivers AND excluded.knows_drivers
    )
    INSERT INTO host_facts SELECT id, said.since, said.facts::jsonb FROM unnest($14, $15, $16) AS said (id, since, facts)
    WHERE said.facts::jsonb IS DISTINCT FROM
        (SELECT facts FROM host_facts WHERE source = id AND since <= said.since ORDER BY since DESC LIMIT 1)
    ON CONFLICT DO NOTHING";

const ADD_CLOCK_FAULTS: &str = "
INSERT INTO clock_faults SELECT id, $1, start, finish, round(behind / 1e9)
FROM unnest($2, $3, $4, $5, $6) AS new (id, start, finish, behind, is_certain) JOIN sources USING (id)
WHERE is_certain OR abs(clock_offset_ns::numeric - behind) < 5e8
ON CONFLICT (source, slot) DO UPDATE SET start = least(clock_faults.start, excluded.start),
    finish = greatest(clock_faults.finish, excluded.finish), seconds_behind = excluded.seconds_behind";

const ADD_HOLE: &str = "
    INSERT INTO host_holes VALUES ($1, $2, $3, $4)
    ON CONFLICT (source, start) DO UPDATE SET finish = greatest(host_holes.finish, $3), reports = greatest(host_holes.reports, $4)";

pub(super) fn column<R, T>(rows: impl IntoIterator<Item = R>, value: impl Fn(R) -> T) -> Vec<T> {
    rows.into_iter().map(value).collect()
}

/// A source's id, and the hash by which Citus places its rows.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub(super) id: i32,
    pub(super) hash: i32,
}

/// The sources that have reported here on one day. An id changes only after a year of silence.
#[derive(Default)]
pub(super) struct Enrolled {
    day: Time,
    /// By kind and name.
    known: HashMap<&'static str, HashMap<String, Key>>,
}

impl Store {
    /// Apart from the writes, and only for those that are new, because an insert that conflicts still uses up an id.
    async fn enrol(&self, names: &[&str], kind: &str) -> Result<Vec<(String, Key)>> {
        let insert = "INSERT INTO sources (name, kind) SELECT new, $2 FROM unnest($1) AS new
                      WHERE NOT EXISTS (SELECT FROM sources WHERE name = new AND kind = $2) ORDER BY new ON CONFLICT DO NOTHING";
        sqlx::query(insert).bind(names).bind(kind).execute(&self.pool).await?;
        let select = sqlx::query_as("SELECT name, id, hashint4(id) FROM sources WHERE name = ANY($1) AND kind = $2");
        let rows = select.bind(names).bind(kind).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(name, id, hash)| (name, Key { id, hash })).collect())
    }

    pub(super) async fn keys(&self, names: &[&str], kind: &'static str) -> Result<Vec<Key>> {
        let Enrolled { day, known } = &mut *self.enrolled.lock().await;
        let today = terminal::now().floor(DAY);
        if std::mem::replace(day, today) != today {
            known.clear();
        }
        let known = known.entry(kind).or_default();
        let new: Vec<&str> = names.iter().copied().filter(|name| !known.contains_key(*name)).collect();
        if !new.is_empty() {
            known.extend(self.enrol(&new, kind).await?);
        }
        names.iter().map(|name| known.get(*name).copied().context("a source was not recorded")).collect()
    }

    /// The worker that stores each one's reports. `kind` is `host` or `switch`. A single PostgreSQL has no name.
    pub async fn workers_of(&self, names: &[&str], kind: &'static str) -> Result<Vec<String>> {
        let layout = self.layout();
        if !layout.is_distributed() {
            return Ok(vec![String::new(); names.len()]);
        }
        Ok(column(self.keys(names, kind).await?, |key| layout.worker_of(key.hash).into()))
    }

    /// Begins a transaction with `inserts`, leaving out the rows that are there already.
    ///
    /// For `ON CONFLICT` Citus opens a connection for each piece of the table, which costs twenty times what the insert
    /// does. Few reports are repeats, so there it is first tried without.
    pub(super) async fn begin_with_reports(&self, inserts: Vec<Statement>) -> Result<Transaction<'static, Postgres>> {
        let mut parts = Vec::new();
        for mut insert in inserts {
            let arguments = insert.take_arguments().map_err(sqlx::Error::Encode)?.unwrap_or_default();
            parts.push((insert.sql(), arguments));
        }
        if self.layout().is_distributed() {
            match self.begin_with(parts.clone(), "").await {
                Err(error) if has_code(&error, REFUSED_BY_A_WORKER) => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(self.begin_with(parts, "ON CONFLICT DO NOTHING").await?)
    }

    async fn begin_with(
        &self,
        inserts: Vec<(SqlStr, PgArguments)>,
        clause: &str,
    ) -> sqlx::Result<Transaction<'static, Postgres>> {
        let mut transaction = self.pool.begin().await?;
        for (insert, arguments) in inserts {
            let insert = AssertSqlSafe(format!("{} {clause}", insert.as_str()));
            sqlx::query_with(insert, arguments).execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    /// No host may come twice.
    pub async fn add_hosts(&self, uploads: &[HostUpload]) -> Result<()> {
        let ids = column(self.keys(&column(uploads, |one| one.host.as_str()), "host").await?, |key| key.id);
        let reports: Vec<(i32, &Arrival)> =
            ids.iter().zip(uploads).flat_map(|(&id, upload)| upload.reports.iter().map(move |one| (id, one))).collect();
        let hours: BTreeSet<Time> = reports.iter().map(|(_, one)| one.span.start.floor(HOUR)).collect();
        for hour in hours {
            self.prepare_for(hour).await?;
        }
        let holes: Vec<_> =
            ids.iter().zip(uploads).flat_map(|(id, upload)| upload.holes.iter().map(move |one| (id, one))).collect();
        for (id, hole) in holes {
            let [start, end] = [hole.start, hole.end].map(|nanos| Stamp(Time::from_nanos(nanos)));
            let count = i64::try_from(hole.reports).unwrap_or(i64::MAX);
            sqlx::query(ADD_HOLE).bind(id).bind(start).bind(end).bind(count).execute(&self.pool).await?;
        }
        self.add_clock_faults(&ids, uploads).await?;
        let (long, usual) = reports.iter().partition::<Vec<_>, _>(|(_, one)| one.span.duration() > MAX_WINDOW);
        let mut inserts = Vec::new();
        for (table, own) in [("host_reports", usual), ("long_reports", long)].iter().filter(|(_, own)| !own.is_empty())
        {
            let insert = format!(
                "INSERT INTO {table} (source, window_start, window_end, run, sequence, body)
                 SELECT * FROM unnest($1, $2, $3, $4, $5, $6)"
            );
            let insert = sqlx::query(AssertSqlSafe(insert))
                .bind(column(own, |(id, _)| *id))
                .bind(column(own, |(_, one)| Stamp(one.span.start)))
                .bind(column(own, |(_, one)| Stamp(one.span.end)))
                .bind(column(own, |(_, one)| one.run))
                .bind(column(own, |(_, one)| one.sequence))
                .bind(column(own, |(_, one)| &one.body[..]));
            inserts.push(insert);
        }
        let mut transaction = self.begin_with_reports(inserts).await?;
        Self::statement(&ids, uploads, &reports)?.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    async fn add_clock_faults(&self, ids: &[i32], uploads: &[HostUpload]) -> Result<()> {
        let faults = ids
            .iter()
            .zip(uploads)
            .filter_map(|(id, all)| Some((*id, all.clock_fault.as_ref()?, all.clock_offset_ns?)));
        let faults: Vec<_> = faults.collect();
        if !faults.is_empty() {
            sqlx::query(ADD_CLOCK_FAULTS)
                .bind(Stamp(terminal::now().floor(SLOT)))
                .bind(column(&faults, |(id, ..)| *id))
                .bind(column(&faults, |(_, fault, _)| Stamp(fault.span.start)))
                .bind(column(&faults, |(_, fault, _)| Stamp(fault.span.end)))
                .bind(column(&faults, |(.., behind)| *behind))
                .bind(column(&faults, |(_, fault, _)| fault.is_certain))
                .execute(&self.pool)
                .await?;
        }
        Ok(())
    }

    fn statement(ids: &[i32], uploads: &[HostUpload], reports: &[(i32, &Arrival)]) -> Result<Statement> {
        let eventful = reports.iter().filter(|(_, one)| one.is_eventful);
        let due: BTreeSet<(i32, Time)> =
            eventful.flat_map(|&(id, one)| slots(one.span).map(move |slot| (id, slot))).collect();
        let late: Marks = uploads.iter().flat_map(|all| &all.due).copied().collect();
        let described: Vec<_> = reports.iter().filter(|(_, one)| !one.facts.is_empty()).collect();
        let facts =
            described.iter().map(|(_, one)| serde_json::to_string(&one.facts)).collect::<Result<Vec<_>, _>>()?;
        let mut watched = Vec::new();
        for (&id, upload) in ids.iter().zip(uploads) {
            let looked = upload.reports.iter().filter_map(|one| Some((one.span, one.sight?)));
            watched.extend(watches::runs(looked).into_iter().map(|(span, sight)| (id, span, sight)));
        }
        Ok(sqlx::query(NOTE_HOSTS)
            .bind(ids)
            .bind(column(uploads, |all| all.reports.iter().map(|one| one.span.start).min().map(Stamp)))
            .bind(column(uploads, |all| all.last().map(|one| Stamp(one.span.start))))
            .bind(column(uploads, |all| all.last().map(|one| Stamp(one.span.end))))
            .bind(column(uploads, |all| all.last().map(|one| one.run)))
            .bind(column(uploads, |all| all.latest.as_ref().map(|(stopped, _)| *stopped)))
            .bind(column(uploads, |all| all.latest.as_ref().map(|(_, interfaces)| &interfaces[..])))
            .bind(column(uploads, |all| Stamp(all.heard_at)))
            .bind(column(uploads, |all| all.clock_offset_ns))
            .bind(column(uploads, |all| all.status.as_deref()))
            .bind(column(&due, |(id, _)| *id))
            .bind(column(&due, |(_, slot)| Stamp(*slot)))
            .bind(column(&late, |(minute, _)| Stamp(*minute)))
            .bind(column(&described, |(id, _)| *id))
            .bind(column(&described, |(_, one)| Stamp(one.span.start)))
            .bind(facts)
            .bind(column(&late, |(_, redo)| redo.number()))
            .bind(Stamp(terminal::now()))
            .bind(column(&watched, |(id, ..)| *id))
            .bind(column(&watched, |(_, span, _)| Stamp(span.start)))
            .bind(column(&watched, |(_, span, _)| Stamp(span.end)))
            .bind(column(&watched, |(.., sight)| sight.sources.0.cast_signed()))
            .bind(column(&watched, |(.., sight)| sight.knows_drivers)))
    }
}
