//! Stores reports. Each write is one statement, so it is all committed or not at all, and repeating it is harmless.

use std::collections::BTreeSet;

use anyhow::Result;
use ledger::books::MAX_WINDOW;
use ledger::ports::SwitchReport;
use ledger::report::HostReport;
use ledger::time::Time;

use super::Store;
use super::causes::slots;
use super::rollups::slots_of;
use super::timestamp::Stamp;

pub struct HostUpload {
    pub host: String,
    /// Each as it was understood and as it came.
    pub reports: Vec<(HostReport, Vec<u8>)>,
    pub heard_at: Time,
    /// A report that ended before this may belong to a slot that has been closed.
    pub late_before: Time,
    pub clock_offset_ns: Option<i64>,
    /// A packed `AgentStatus`.
    pub status: Option<Vec<u8>>,
}

/// What came from a switch in one window, which may be nothing but an error.
pub struct SwitchWindow {
    pub report: SwitchReport,
    pub run: i64,
    pub sequence: i64,
    pub clock_offset_ns: Option<i64>,
    pub error: Option<String>,
    /// The hosts whose ports dropped or damaged something.
    pub troubled_hosts: Vec<String>,
}

const ADD_HOST: &str = "
    WITH source AS (
        UPDATE sources SET
            first_start = least(first_start, $2), last_end = greatest(last_end, $3),
            stopped = CASE WHEN $3 >= coalesce(last_end, $3) THEN $4 ELSE stopped END,
            interfaces = CASE WHEN $3 >= coalesce(last_end, $3) THEN $5 ELSE interfaces END,
            heard_at = $6, clock_offset_ns = $7, status = coalesce($8, status)
        WHERE name = $1 AND kind = 'host' RETURNING id
    ), stored AS (
        INSERT INTO host_reports (window_start, run, sequence, long_until, body, source)
        SELECT report.*, source.id FROM unnest($9, $10, $11, $12, $13) AS report, source
        ON CONFLICT DO NOTHING
    ), due AS (
        INSERT INTO host_slots_due (source, slot) SELECT id, slot FROM unnest($14) AS slot, source
        ON CONFLICT (source, slot) DO UPDATE SET mark = host_slots_due.mark + 1
    ), late AS (
        INSERT INTO slots_due (slot) SELECT slot FROM unnest($17) AS slot, source
        ON CONFLICT (slot) DO UPDATE SET mark = slots_due.mark + 1
    ), described AS (
        INSERT INTO host_facts SELECT id, said.since, said.facts::jsonb FROM unnest($15, $16) AS said (since, facts), source
        WHERE said.facts::jsonb IS DISTINCT FROM
            (SELECT facts FROM host_facts WHERE source = id AND since <= said.since ORDER BY since DESC LIMIT 1)
        ON CONFLICT DO NOTHING
    )
    SELECT id FROM source";

const ADD_SWITCH: &str = "
    WITH source AS (
        UPDATE sources SET
            first_start = least(first_start, $2), last_end = greatest(last_end, $3), heard_at = greatest(heard_at, $3),
            ports = coalesce($4, ports), clock_offset_ns = $5, error = $6
        WHERE name = $1 AND kind = 'switch' RETURNING id
    ), stored AS (
        INSERT INTO switch_reports (window_start, run, sequence, body, source)
        SELECT $2, $7, $8, $9, id FROM source WHERE $2 IS NOT NULL
        ON CONFLICT DO NOTHING
    ), late AS (
        INSERT INTO slots_due (slot) SELECT slot FROM unnest($12) AS slot, source
        ON CONFLICT (slot) DO UPDATE SET mark = slots_due.mark + 1
    ), due AS (
        INSERT INTO host_slots_due (source, slot)
        SELECT id, slot FROM sources, unnest($11) AS slot WHERE name = ANY($10) AND kind = 'host' ORDER BY id, slot
        ON CONFLICT (source, slot) DO UPDATE SET mark = host_slots_due.mark + 1
    )
    SELECT id FROM source";

impl Store {
    /// Apart from the writes, because an insert that conflicts still uses up an id.
    async fn enrol(&self, name: &str, kind: &str) -> Result<()> {
        let insert = sqlx::query("INSERT INTO sources (name, kind) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(name).bind(kind).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn add_host(&self, upload: &HostUpload) -> Result<()> {
        let reports = || upload.reports.iter().map(|(report, _)| report);
        for report in reports() {
            self.prepare_for(report.span.start).await?;
        }
        let latest = reports().max_by_key(|report| report.span.end);
        let long_until = |report: &HostReport| (report.span.duration() > MAX_WINDOW).then_some(Stamp(report.span.end));
        let eventful = reports().filter(|report| report.vitals.is_eventful());
        let due: BTreeSet<Time> = eventful.flat_map(|report| slots(report.span)).collect();
        let described = || reports().filter(|report| !report.facts.is_empty());
        let facts = described().map(|report| serde_json::to_string(&report.facts)).collect::<Result<Vec<_>, _>>()?;
        let add = || {
            sqlx::query(ADD_HOST)
                .bind(&upload.host)
                .bind(reports().map(|report| report.span.start).min().map(Stamp))
                .bind(latest.map(|report| Stamp(report.span.end)))
                .bind(latest.map(|report| report.last))
                .bind(latest.map(wire::host::pack_interfaces))
                .bind(Stamp(upload.heard_at))
                .bind(upload.clock_offset_ns)
                .bind(&upload.status)
                .bind(reports().map(|report| Stamp(report.span.start)).collect::<Vec<_>>())
                .bind(reports().map(|report| report.run.cast_signed()).collect::<Vec<_>>())
                .bind(reports().map(|report| report.sequence.cast_signed()).collect::<Vec<_>>())
                .bind(reports().map(long_until).collect::<Vec<_>>())
                .bind(upload.reports.iter().map(|(_, body)| body.as_slice()).collect::<Vec<_>>())
                .bind(due.iter().copied().map(Stamp).collect::<Vec<_>>())
                .bind(described().map(|report| Stamp(report.span.start)).collect::<Vec<_>>())
                .bind(&facts)
                .bind(slots_of(reports().map(|report| report.span).filter(|span| span.end < upload.late_before)))
                // To the end of the results, which come only after the commit.
                .fetch_all(&self.pool)
        };
        while add().await?.is_empty() {
            self.enrol(&upload.host, "host").await?;
        }
        Ok(())
    }

    pub async fn add_switch(&self, switch: &str, window: &SwitchWindow) -> Result<()> {
        let report = Some(&window.report).filter(|report| !report.ports.is_empty());
        self.prepare_for(window.report.span.start).await?;
        let add = || {
            sqlx::query(ADD_SWITCH)
                .bind(switch)
                .bind(report.map(|report| Stamp(report.span.start)))
                .bind(report.map(|report| Stamp(report.span.end)))
                .bind(report.and_then(|report| i32::try_from(report.ports.len()).ok()))
                .bind(window.clock_offset_ns)
                .bind(&window.error)
                .bind(window.run)
                .bind(window.sequence)
                .bind(report.map(wire::switch::pack))
                .bind(&window.troubled_hosts)
                .bind(slots(window.report.span).map(Stamp).collect::<Vec<_>>())
                .bind(slots_of(
                    report.map(|report| report.span).into_iter().filter(|span| span.end + MAX_WINDOW < terminal::now()),
                ))
                .fetch_all(&self.pool)
        };
        while add().await?.is_empty() {
            self.enrol(switch, "switch").await?;
        }
        Ok(())
    }
}
