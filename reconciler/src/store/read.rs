//! Reads sources and reports back.

use std::collections::HashMap;

use anyhow::{Context, Result};
use ledger::books::{Books, Enrolment, MAX_WINDOW};
use ledger::time::{Span, Time};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};
use wire::proto::AgentStatus;

use super::Store;
use super::timestamp::Stamp;

/// The most reports that one question may read from either table.
pub const MAX_REPORTS: i64 = 400_000;

#[derive(Debug, thiserror::Error)]
#[error("that span holds more than {MAX_REPORTS} reports; ask for a shorter one")]
pub struct TooMuch;

/// A host or a switch.
#[derive(Debug)]
pub struct Source {
    pub(super) id: i32,
    pub name: String,
    pub is_host: bool,
    /// `None` until it has sent a report.
    pub enrolment: Option<Enrolment>,
    pub heard_at: Option<Time>,
    pub clock_offset_ns: Option<i64>,
    pub status: AgentStatus,
    pub ports: Option<i32>,
    pub error: Option<String>,
}

fn source(row: &PgRow) -> Result<Source> {
    let time = |column| row.try_get::<Option<Stamp>, _>(column).map(|stamp| stamp.map(|stamp| stamp.0));
    let packed = |column| row.try_get::<Option<&[u8]>, _>(column);
    let interfaces = packed("interfaces")?.map(wire::host::unpack_interfaces).transpose()?.unwrap_or_default();
    let (reported, stopped) = (time("first_start")?.zip(time("last_end")?), row.try_get("stopped")?);
    Ok(Source {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        is_host: row.try_get::<&str, _>("kind")? == "host",
        enrolment: reported.map(|(start, end)| Enrolment { reported: Span::new(start, end), stopped, interfaces }),
        heard_at: time("heard_at")?,
        clock_offset_ns: row.try_get("clock_offset_ns")?,
        status: packed("status")?.map(wire::unpack).transpose()?.unwrap_or_default(),
        ports: row.try_get("ports")?,
        error: row.try_get("error")?,
    })
}

/// Packed reports, not yet unpacked, since that is work for a thread of its own.
#[derive(Default)]
pub struct Packed {
    hosts: Vec<(i32, Vec<u8>)>,
    switches: Vec<(i32, Vec<u8>)>,
    names: HashMap<i32, String>,
    roster: Vec<(String, Enrolment)>,
}

impl Packed {
    pub fn enter(self, books: &mut Books) -> Result<()> {
        let unreadable = |id| format!("a stored report of {} cannot be read", self.names[&id]);
        for (id, body) in self.hosts {
            books.add_host(&self.names[&id], wire::host::unpack(&body).with_context(|| unreadable(id))?);
        }
        for (id, body) in self.switches {
            books.add_switch(&self.names[&id], wire::switch::unpack(&body).with_context(|| unreadable(id))?);
        }
        books.roster.extend(self.roster);
        Ok(())
    }
}

const IN_SPAN: &str = "window_start >= $1 AND window_start < $2 AND source = ANY($3)";

impl Store {
    pub async fn sources(&self) -> Result<Vec<Source>> {
        sqlx::query("SELECT * FROM sources ORDER BY name").fetch_all(&self.pool).await?.iter().map(source).collect()
    }

    async fn bodies(
        &self,
        table: &str,
        condition: &str,
        span: Span,
        ids: &[i32],
        most: i64,
    ) -> Result<Vec<(i32, Vec<u8>)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (from, to, rows) =
            (Stamp(span.start - MAX_WINDOW), Stamp(span.end), format!("FROM {table} WHERE {condition}"));
        let count = format!("SELECT count(*) FROM (SELECT {rows} LIMIT {}) AS counted", most + 1);
        // Planned afresh each time, so that only the span's partitions are locked and searched.
        let count = sqlx::query_scalar::<_, i64>(AssertSqlSafe(count)).persistent(false).bind(from).bind(to).bind(ids);
        if count.fetch_one(&self.pool).await? > most {
            return Err(TooMuch.into());
        }
        let select = sqlx::query_as(AssertSqlSafe(format!("SELECT source, body {rows} ORDER BY window_start")));
        Ok(select.persistent(false).bind(from).bind(to).bind(ids).fetch_all(&self.pool).await?)
    }

    /// Every report of `sources` that reaches into `span`, and a few before it.
    pub async fn reports(&self, sources: &[&Source], span: Span, most: i64) -> Result<Packed> {
        let ids = |is_host| {
            sources.iter().filter(|source| source.is_host == is_host).map(|source| source.id).collect::<Vec<_>>()
        };
        let mut hosts = self.bodies("host_reports", IN_SPAN, span, &ids(true), most).await?;
        let long = "window_start < $1 AND long_until > $1 AND $2 > $1 AND source = ANY($3)";
        hosts.extend(self.bodies("host_reports", long, span, &ids(true), most).await?);
        let enrolled = sources.iter().filter(|source| source.is_host);
        Ok(Packed {
            hosts,
            switches: self.bodies("switch_reports", IN_SPAN, span, &ids(false), most).await?,
            names: sources.iter().map(|source| (source.id, source.name.clone())).collect(),
            roster: enrolled.filter_map(|source| Some((source.name.clone(), source.enrolment.clone()?))).collect(),
        })
    }
}
