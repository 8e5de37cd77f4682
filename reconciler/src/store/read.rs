//! Reads sources and reports back.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use futures_util::TryStreamExt;
use ledger::model::port_names;
use ledger::model::port_sample::SwitchReport;
use ledger::model::time::SLOT;
use ledger::model::time::{Span, Time};
use ledger::samples::books::{Books, Distrust, Enrolment, MAX_WINDOW};
use ledger::topology::Port;
use sqlx::Row;
use sqlx::postgres::PgRow;
use wire::proto::AgentStatus;

use super::flows::unpack_flows;
use super::timestamp::Stamp;
use super::{Store, WorkerDown, sealed};

/// The most reports that one question may read, and the most bytes of them. Unpacked, they are some five times as large.
pub const MAX_REPORTS: usize = 400_000;
pub const MAX_BYTES: usize = 64 << 20;
/// The server's own work has nobody waiting, and may read this many times as much.
pub const UNASKED: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("that span holds more than {MAX_REPORTS} reports, or 64 MiB of them; ask for a shorter one")]
pub struct TooMuch;

/// A host or a switch.
#[derive(Debug)]
pub struct Source {
    pub(super) id: i32,
    /// By which Citus places its rows.
    pub(super) hash: i32,
    pub name: String,
    pub is_host: bool,
    /// `None` until it has sent a report.
    pub enrolment: Option<Enrolment>,
    pub heard_at: Option<Time>,
    pub clock_offset_ns: Option<i64>,
    pub status: AgentStatus,
    pub ports: Option<i32>,
    pub error: Option<String>,
    /// When a second agent last used its name.
    pub twin_at: Option<Time>,
    /// The five minutes of the latest of its stored reports that could not be read.
    pub unreadable_at: Option<Time>,
}

fn source(row: &PgRow) -> Result<Source> {
    let time = |column| row.try_get::<Option<Stamp>, _>(column).map(|stamp| stamp.map(|stamp| stamp.0));
    let packed = |column| row.try_get::<Option<&[u8]>, _>(column);
    let interfaces = packed("interfaces")?.and_then(|own| wire::host::unpack_interfaces(own).ok()).unwrap_or_default();
    let (reported, stopped) = (time("first_start")?.zip(time("last_end")?), row.try_get("stopped")?);
    Ok(Source {
        id: row.try_get("id")?,
        hash: row.try_get("hash")?,
        name: row.try_get("name")?,
        is_host: row.try_get::<&str, _>("kind")? == "host",
        enrolment: reported.map(|(start, end)| Enrolment { reported: Span::new(start, end), stopped, interfaces }),
        heard_at: time("heard_at")?,
        clock_offset_ns: row.try_get("clock_offset_ns")?,
        status: packed("status")?.and_then(|own| wire::unpack(own).ok()).unwrap_or_default(),
        ports: row.try_get("ports")?,
        error: row.try_get("error")?,
        twin_at: time("twin_at")?,
        unreadable_at: time("unreadable_at")?,
    })
}

/// The reports that are wanted: hosts' that reach into the one span, and switches' that start in the other.
#[derive(Clone, Copy)]
pub struct Reach {
    pub hosts: Span,
    pub switches: Span,
}

impl Reach {
    /// Every report that reaches into `span`, and a few before it.
    pub fn around(span: Span) -> Self {
        let span = Span::new(span.start - MAX_WINDOW, span.end);
        Self { hosts: span, switches: span }
    }
}

/// One source's packed reports. One may be there twice.
pub struct PackedSource {
    pub name: String,
    pub is_host: bool,
    pub reports: Vec<Vec<u8>>,
    /// The five minutes that each is stored under.
    slots: Vec<Time>,
}

impl PackedSource {
    pub(super) fn push(&mut self, slot: Time, report: Vec<u8>) {
        self.reports.push(report);
        self.slots.push(slot);
    }
}

/// Packed reports, not yet unpacked, since that is work for a thread of its own.
#[derive(Default)]
pub struct Packed {
    pub sources: Vec<PackedSource>,
    pub(super) roster: Vec<(String, Enrolment)>,
    pub(super) distrusted: Vec<(String, Span, Distrust)>,
    /// Each with its switch and its minute.
    pub(super) flows: Vec<(String, Time, Vec<u8>)>,
    pub bytes: usize,
}

impl Packed {
    /// A report that cannot be read costs only its own time. Returns the source and the five minutes of each such.
    pub fn enter(self, books: &mut Books) -> Vec<(String, Time)> {
        self.enter_with(books, |_, body| wire::switch::unpack(body), None)
    }

    /// Of the switches' ports, only those whose keys are `wanted`, and the first report's others for their names.
    pub fn enter_ports(self, books: &mut Books, wanted: &HashSet<Port>) -> Vec<(String, Time)> {
        let (mut last, mut known) = (String::new(), BTreeMap::<String, bool>::new());
        let of_switch = |switch: &str, body: &[u8]| {
            if last != switch {
                (last, known) = (switch.into(), BTreeMap::new());
                return wire::switch::unpack(body);
            }
            wire::switch::unpack_ports(body, |name| {
                known.get(name).copied().unwrap_or_else(|| {
                    let port = Port { device: switch.into(), name: name.into() };
                    *known.entry(name.into()).or_insert(wanted.contains(&port.key()))
                })
            })
        };
        self.enter_with(books, of_switch, Some(wanted))
    }

    fn enter_with(
        self,
        books: &mut Books,
        mut of_switch: impl FnMut(&str, &[u8]) -> Result<SwitchReport, wire::Error>,
        ports: Option<&HashSet<Port>>,
    ) -> Vec<(String, Time)> {
        let mut unreadable = Vec::new();
        for PackedSource { name, is_host, reports, slots } in self.sources {
            for (body, slot) in reports.into_iter().zip(slots) {
                let entered = if is_host {
                    wire::host::unpack(&body).map(|report| books.add_host(&name, report))
                } else {
                    of_switch(&name, &body).map(|report| books.add_switch(&name, report))
                };
                if entered.is_err() {
                    books.distrust(&name, Span::new(slot, slot + SLOT + books.timing.window), Distrust::Unreadable);
                    unreadable.push((name.clone(), slot));
                }
            }
        }
        for (switch, minute, body) in self.flows {
            let is_wanted = |key: &str| {
                let port = Port { device: switch.clone(), name: key.into() };
                ports.is_none_or(|all| all.contains(&port)) || port_names::is_aggregate(key)
            };
            match unpack_flows(&body, is_wanted) {
                Ok(report) => books.add_flows(&switch, [report]),
                Err(_) => unreadable.push((switch, minute.floor(SLOT))),
            }
        }
        self.distrusted.into_iter().for_each(|(host, span, why)| books.distrust(&host, span, why));
        books.roster.extend(self.roster);
        unreadable
    }
}

pub fn roster<'a>(sources: impl IntoIterator<Item = &'a Source>) -> impl Iterator<Item = (String, Enrolment)> {
    let hosts = sources.into_iter().filter(|source| source.is_host);
    hosts.filter_map(|source| Some((source.name.clone(), source.enrolment.clone()?)))
}

/// One statement, so that a report that is being sealed is seen once.
///
/// Partitions are too young for the planner to know anything of them. If PostgreSQL 15 or 16 saw how many sources are
/// wanted, it would read those of the whole fleet and throw most away. So the index gets each list from a subquery, and the
/// last line, which no index can use, tells Citus which workers to ask.
const READ: &str = "
    SELECT * FROM (
        SELECT source, false, body, slot_of(window_start) FROM host_reports
        WHERE slot_of(window_start) = ANY($8) AND source = ANY((SELECT $4)::integer[])
            AND window_start >= $1 AND window_start < $3 AND window_end > $2
        UNION ALL SELECT source, false, body, slot_of(window_start) FROM switch_reports
        WHERE slot_of(window_start) = ANY($8) AND source = ANY((SELECT $7)::integer[]) AND window_start >= $5 AND window_start < $6
        UNION ALL SELECT source, true, body, slot FROM sealed_reports
        WHERE slot = ANY($8) AND source = ANY((SELECT $11)::integer[]) AND slot >= $9 AND slot < $10
        UNION ALL SELECT source, false, body, slot_of(window_start) FROM long_reports
        WHERE window_end > $2 AND window_start < $3 AND source = ANY((SELECT $4)::integer[])
    ) AS found WHERE source = $11[1] OR source = ANY($11)";

impl Store {
    pub async fn sources(&self) -> Result<Vec<Source>> {
        let rows = sqlx::query("SELECT *, hashint4(id) AS hash FROM sources").fetch_all(&self.pool).await?;
        let mut sources: Vec<Source> = rows.iter().map(source).collect::<Result<_>>()?;
        sources.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(sources)
    }

    pub async fn sources_named(&self, names: &[&str]) -> Result<Vec<Source>> {
        sqlx::query("SELECT *, hashint4(id) AS hash FROM sources WHERE name = ANY($1)")
            .bind(names)
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(source)
            .collect()
    }

    /// When the first report of any source starts.
    pub async fn first_report(&self) -> Result<Option<Time>> {
        let first: Option<Stamp> =
            sqlx::query_scalar("SELECT min(first_start) FROM sources").fetch_one(&self.pool).await?;
        Ok(first.map(|stamp| stamp.0))
    }

    /// Fails if any of them is on a worker that is down.
    pub fn check_reach(&self, sources: &[&Source]) -> Result<(), WorkerDown> {
        let layout = self.layout();
        sources.iter().try_for_each(|source| layout.check(layout.worker_of(source.hash)))
    }

    /// Those whose reports can be read now, and the others.
    pub fn within_reach<'a>(&self, sources: &[&'a Source]) -> (Vec<&'a Source>, Vec<&'a Source>) {
        let layout = self.layout();
        sources.iter().partition(|source| layout.check(layout.worker_of(source.hash)).is_ok())
    }

    /// Fails with [`TooMuch`] past `times` the limits of a question.
    pub async fn reports(&self, sources: &[&Source], reach: Reach, times: usize) -> Result<Packed> {
        self.unless_a_worker_goes(self.read_reports(sources, reach, times)).await
    }

    async fn read_reports(
        &self,
        sources: &[&Source],
        Reach { hosts, switches }: Reach,
        times: usize,
    ) -> Result<Packed> {
        self.check_reach(sources)?;
        if sources.is_empty() {
            return Ok(Packed::default());
        }
        let places: HashMap<i32, usize> =
            sources.iter().enumerate().map(|(place, source)| (source.id, place)).collect();
        let ids = |is_host| sources.iter().filter(|one| one.is_host == is_host).map(|one| one.id).collect::<Vec<_>>();
        let earliest = hosts.start - MAX_WINDOW;
        // Planned afresh each time, so that only the span's partitions are locked and searched.
        let select =
            sqlx::query(READ).persistent(false).bind(Stamp(earliest)).bind(Stamp(hosts.start)).bind(Stamp(hosts.end));
        let select = select.bind(ids(true)).bind(Stamp(switches.start)).bind(Stamp(switches.end)).bind(ids(false));
        let (first, end) = (earliest.min(switches.start).floor(SLOT), hosts.end.max(switches.end));
        let slots = std::iter::successors(Some(first), |&slot| Some(slot + SLOT)).take_while(|&slot| slot < end);
        let select = select.bind(slots.map(Stamp).collect::<Vec<_>>()).bind(Stamp(first)).bind(Stamp(end));
        let select = select.bind([ids(true), ids(false)].concat());
        let mut packed = Packed {
            sources: sources
                .iter()
                .map(|source| PackedSource {
                    name: source.name.clone(),
                    is_host: source.is_host,
                    reports: Vec::new(),
                    slots: Vec::new(),
                })
                .collect(),
            roster: roster(sources.iter().copied()).collect(),
            ..Packed::default()
        };
        let (mut connection, mut count) = (self.pool.acquire().await?, 0);
        let mut rows = select.fetch(&mut *connection);
        while let Some(row) = rows.try_next().await? {
            let own = &mut packed.sources[places[&row.try_get(0)?]];
            let before = own.reports.len();
            let body: &[u8] = row.try_get(2)?;
            let Stamp(slot) = row.try_get(3)?;
            if row.try_get(1)? {
                let is_host = own.is_host;
                let is_wanted =
                    |span: Span| if is_host { span.overlap(hosts).is_some() } else { switches.contains(span.start) };
                // A block that cannot be read goes on as one report that cannot.
                let reports = sealed::open(body).unwrap_or_else(|_| vec![body.into()]).into_iter();
                reports
                    .filter(|report| wire::span_of(report).map_or(true, is_wanted))
                    .for_each(|one| own.push(slot, one));
            } else {
                own.push(slot, body.into());
            }
            count += own.reports.len() - before;
            packed.bytes += own.reports[before..].iter().map(Vec::len).sum::<usize>();
            if count > MAX_REPORTS * times || packed.bytes > MAX_BYTES * times {
                drop(rows);
                // Before it could be used again, it would have to take in the rest.
                connection.close_on_drop();
                return Err(TooMuch.into());
            }
        }
        Ok(packed)
    }

    /// The times within `span` whose reports were given up, in order, each with its host and their number.
    pub async fn holes(&self, span: Span) -> Result<Vec<(String, Span, u64)>> {
        let select = "SELECT name, start, finish, reports FROM host_holes JOIN sources ON id = source
                      WHERE finish > $1 AND start < $2 ORDER BY start LIMIT 100000";
        let rows: Vec<(String, Stamp, Stamp, i64)> =
            sqlx::query_as(select).bind(Stamp(span.start)).bind(Stamp(span.end)).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(name, start, end, count)| (name, Span::new(start.0, end.0), count.unsigned_abs()))
            .collect())
    }
}
