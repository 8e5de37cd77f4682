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
    switch: String,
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
    INSERT INTO flow_reports SELECT minute, id, $1, sequence, body
    FROM unnest($2, $3, $4, $5) AS new (name, minute, sequence, body) JOIN sources USING (name) WHERE kind = 'switch'
    ON CONFLICT DO NOTHING";

impl Store {
    pub async fn add_flows(&self, run: i64, reports: &[PackedFlows]) -> Result<()> {
        for hour in reports.iter().map(|one| one.minute.floor(HOUR)).collect::<BTreeSet<_>>() {
            self.prepare_for(hour).await?;
        }
        let mut transaction = self.pool.begin().await?;
        sqlx::query(ADD)
            .bind(run)
            .bind(column(reports, |one| one.switch.as_str()))
            .bind(column(reports, |one| Stamp(one.minute)))
            .bind(column(reports, |one| one.sequence))
            .bind(column(reports, |one| &one.body[..]))
            .execute(&mut *transaction)
            .await?;
        let now = terminal::now();
        let due: Marks = reports.iter().filter(|one| now > one.due.0).flat_map(|one| &one.due.1).copied().collect();
        mark(&mut *transaction, &due, now).await?;
        Ok(transaction.commit().await?)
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
        let mut packed = Packed::default();
        packed.flows = self.flows(sources, span, MAX_BYTES).await?;
        Ok(packed)
    }

    /// By the switch's name.
    pub async fn flow_templates(&self) -> Result<BTreeMap<String, Vec<u8>>> {
        let rows = sqlx::query_as("SELECT name, body FROM flow_templates").fetch_all(&self.pool).await?;
        Ok(rows.into_iter().collect())
    }

    pub async fn set_flow_templates(&self, all: &BTreeMap<String, Vec<u8>>) -> Result<()> {
        let put = "INSERT INTO flow_templates SELECT * FROM unnest($1, $2) ON CONFLICT (name) DO UPDATE SET body = excluded.body";
        let put = sqlx::query(put).bind(column(all.keys(), String::as_str)).bind(column(all.values(), Vec::as_slice));
        put.execute(&self.pool).await?;
        Ok(())
    }
}
