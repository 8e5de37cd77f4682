//! Switches' flow reports and templates. Storing a report again is harmless.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use futures_util::TryStreamExt;
use ledger::model::flow_sample::FlowReport;
use ledger::model::time::{HOUR, MINUTE, Span, Time};
use serde_bytes::ByteBuf;

use super::due::{Marks, mark};
use super::packing::{pack, unpack};
use super::timestamp::Stamp;
use super::write::column;
use super::{MAX_BYTES, Packed, Source, Store, TooMuch};

/// The report without its ports, and each port packed by itself, so that only those that are wanted are read.
type Stored = (FlowReport, Vec<(String, ByteBuf)>);

pub struct PackedFlows {
    pub switch: String,
    minute: Time,
    /// With `run`, which is random for each start of the server, it identifies the report.
    sequence: i64,
    pub body: Vec<u8>,
    /// What may be summarised without it, if it is stored after that time.
    due: (Time, Marks),
}

impl PackedFlows {
    pub fn of(switch: &str, mut report: FlowReport, sequence: i64, due: (Time, Marks)) -> Result<Self> {
        let ports = std::mem::take(&mut report.ports).into_iter();
        let ports = ports.map(|(key, port)| Ok((key, rmp_serde::to_vec(&port)?.into()))).collect::<Result<_>>()?;
        let minute = report.minute.start;
        let stored: Stored = (report, ports);
        Ok(Self { switch: switch.into(), minute, sequence, body: pack(&stored)?, due })
    }
}

pub(super) fn unpack_flows(body: &[u8], is_wanted: impl Fn(&str) -> bool) -> Result<FlowReport> {
    let (report, ports): Stored = unpack(body)?;
    let wanted = ports.into_iter().filter(|(key, _)| is_wanted(key));
    let ports = wanted.map(|(key, port)| Ok((key, rmp_serde::from_slice(&port)?))).collect::<Result<_>>()?;
    Ok(FlowReport { ports, ..report })
}

impl Packed {
    /// Each with its switch.
    pub fn flow_reports(&self) -> impl Iterator<Item = Result<(&str, FlowReport)>> {
        self.flows.iter().map(|(switch, _, body)| Ok((switch.as_str(), unpack_flows(body, |_| true)?)))
    }
}

const ADD: &str = "
    INSERT INTO flow_reports (run, source, minute, sequence, body) SELECT $1, * FROM unnest($2, $3, $4, $5)
    ON CONFLICT DO NOTHING";

/// How far a switch's flows have been stored: the windows that ended by `until`, of the datagrams that came before `taken_at`.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub until: Time,
    pub taken_at: Time,
}

/// What a server needs to go on with a switch's flows where another left off.
pub struct FlowLease {
    pub switch: String,
    pub templates: Vec<u8>,
    pub progress: Option<Progress>,
}

const LEASE: &str = "
    INSERT INTO flow_exporters (name, body, holder) SELECT name, '', $1 FROM unnest($2) AS name
    WHERE EXISTS (SELECT FROM leases WHERE work = 'switch:' || name AND server = $3) ORDER BY name
    ON CONFLICT (name) DO UPDATE SET holder = $1 RETURNING name, body, stored_until, taken_at";

const ADVANCE: &str = "
    UPDATE flow_exporters SET stored_until = new.until, taken_at = new.at FROM unnest($2, $3, $4) AS new (name, until, at)
    WHERE flow_exporters.name = new.name AND holder = $1 RETURNING new.name";

impl Store {
    /// From now on only this `run` can store the flows of those switches that are leased to this server. One that has just
    /// woken may not know yet that they are no longer.
    pub async fn lease_flows(&self, run: i64, switches: &[&String]) -> Result<Vec<FlowLease>> {
        let rows = sqlx::query_as(LEASE).bind(run).bind(switches).bind(self.server_id).fetch_all(&self.pool).await?;
        let lease = |(switch, templates, until, at): (_, _, Option<Stamp>, Option<Stamp>)| {
            let progress = until.zip(at).map(|(Stamp(until), Stamp(taken_at))| Progress { until, taken_at });
            FlowLease { switch, templates, progress }
        };
        Ok(rows.into_iter().map(lease).collect())
    }

    /// Stores the reports of those switches in `progress` that this `run` still has, and returns their names.
    pub async fn add_flows(
        &self,
        run: i64,
        reports: &[&PackedFlows],
        progress: &[(&String, &Progress)],
    ) -> Result<BTreeSet<String>> {
        for hour in reports.iter().map(|one| one.minute.floor(HOUR)).collect::<BTreeSet<_>>() {
            self.prepare_for(hour).await?;
        }
        let keys = self.keys(&column(reports, |one| one.switch.as_str()), "switch").await?;
        let mut transaction = self.pool.begin().await?;
        let advance = sqlx::query_scalar(ADVANCE)
            .bind(run)
            .bind(column(progress, |(switch, _)| *switch))
            .bind(column(progress, |(_, own)| Stamp(own.until)))
            .bind(column(progress, |(_, own)| Stamp(own.taken_at)));
        let held: BTreeSet<String> = advance.fetch_all(&mut *transaction).await?.into_iter().collect();
        let own = reports.iter().zip(keys).filter(|(one, _)| held.contains(&one.switch));
        let (reports, ids): (Vec<&PackedFlows>, Vec<i32>) = own.map(|(one, key)| (*one, key.id)).unzip();
        sqlx::query(ADD)
            .bind(run)
            .bind(ids)
            .bind(column(&reports, |one| Stamp(one.minute)))
            .bind(column(&reports, |one| one.sequence))
            .bind(column(&reports, |one| &one.body[..]))
            .execute(&mut *transaction)
            .await?;
        let now = terminal::now();
        let due: Marks = reports.iter().filter(|one| now > one.due.0).flat_map(|one| &one.due.1).copied().collect();
        mark(&mut *transaction, &due, now).await?;
        transaction.commit().await?;
        Ok(held)
    }

    /// The packed reports of the minutes that `span` reaches into, each with its switch and its minute. Fails past `most`
    /// bytes of them.
    pub(super) async fn flows(
        &self,
        sources: &[&Source],
        span: Span,
        most: usize,
    ) -> Result<Vec<(String, Time, Vec<u8>)>> {
        let switches: HashMap<i32, &String> =
            sources.iter().filter(|one| !one.is_host).map(|one| (one.id, &one.name)).collect();
        self.check_reach(sources)?;
        if switches.is_empty() {
            return Ok(Vec::new());
        }
        let select = "SELECT source, minute, body FROM flow_reports
            WHERE minute = ANY($1) AND source = ANY($2) AND minute >= $3 AND minute < $4 ORDER BY minute, source, sequence";
        let select = sqlx::query_as::<_, (i32, Stamp, Vec<u8>)>(select)
            .persistent(false)
            .bind(column(span.steps(MINUTE), |minute| Stamp(minute.start)))
            .bind(column(switches.keys(), |id| *id))
            .bind(Stamp(span.start.floor(MINUTE)))
            .bind(Stamp(span.end));
        let mut rows = select.fetch(&self.pool);
        let mut all = Vec::new();
        let mut bytes = 0;
        while let Some((source, Stamp(minute), body)) = rows.try_next().await? {
            bytes += body.len();
            anyhow::ensure!(bytes <= most, TooMuch);
            all.push((switches[&source].clone(), minute, body));
        }
        Ok(all)
    }

    pub async fn only_flows(&self, sources: &[&Source], span: Span) -> Result<Packed> {
        Ok(Packed {
            flows: self.unless_a_worker_goes(self.flows(sources, span, MAX_BYTES)).await?,
            ..Packed::default()
        })
    }

    /// By the switch's name.
    pub async fn set_flow_templates(&self, run: i64, all: &BTreeMap<String, Vec<u8>>) -> Result<()> {
        let put = "UPDATE flow_exporters SET body = new.body FROM unnest($2, $3) AS new (name, body)
                   WHERE flow_exporters.name = new.name AND holder = $1";
        let put = sqlx::query(put).bind(run).bind(column(all.keys(), String::as_str));
        put.bind(column(all.values(), Vec::as_slice)).execute(&self.pool).await?;
        Ok(())
    }
}
