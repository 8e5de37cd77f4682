//! Stores switches' samples, many switches' in one transaction. Repeating it is harmless.

use std::collections::BTreeSet;

use anyhow::Result;
use ledger::model::time::{HOUR, Span, Time};

use super::Store;
use super::causes::slots;
use super::timestamp::Stamp;
use super::write::column;

/// What came from a switch in one window, which may be nothing but an error.
#[derive(Clone)]
pub struct SwitchWindow {
    pub switch: String,
    pub span: Span,
    /// The packed report and the number of its ports, if any port was heard of.
    pub report: Option<(Vec<u8>, i32)>,
    pub run: i64,
    pub sequence: i64,
    pub clock_offset_ns: Option<i64>,
    pub error: Option<String>,
    /// The hosts whose ports dropped or damaged something.
    pub troubled_hosts: Vec<String>,
    /// The shards that its samples bear on, and the time that they do.
    pub shards: BTreeSet<u16>,
    pub touched: Span,
}

const ADD_REPORTS: &str = "
    INSERT INTO switch_reports (source, window_start, run, sequence, body) SELECT * FROM unnest($1, $2, $3, $4, $5)";

/// `due` is in the order of the statement for hosts, so that the two take their locks alike. The last part is for a report
/// that was held up, or that ends a hole: the minutes of the hole then get the bytes that moved in it.
const NOTE: &str = "
    WITH new AS (
        SELECT name, last_end AS before, new.* FROM unnest($1, $2, $3, $4, $5, $6) AS new (id, start, finish, ports, behind, error)
        JOIN sources USING (id)
    ), heard AS (
        UPDATE sources SET
            first_start = least(first_start, start), last_end = greatest(last_end, finish), heard_at = greatest(heard_at, finish),
            ports = coalesce(new.ports, sources.ports), clock_offset_ns = behind, error = new.error
        FROM new WHERE sources.id = new.id
    ), due AS (
        INSERT INTO host_slots_due (source, slot)
        SELECT id, slot FROM unnest($7, $8) AS troubled (name, slot) JOIN sources USING (name) WHERE kind = 'host' ORDER BY id, slot
        ON CONFLICT (source, slot) DO UPDATE SET mark = host_slots_due.mark + 1
    )
    INSERT INTO minutes_due (minute, shard, due_at)
    SELECT minute, shard, $13 FROM new JOIN unnest($9, $10, $11, $12) AS touched (name, shard, first, last) USING (name),
        generate_series(date_bin('1 minute', greatest(least(before - (start - first), first), $14), 'epoch'), least(last, $13), interval '1 minute') AS minute
    WHERE start - before > finish - start OR $13 - finish > finish - start";

impl SwitchWindow {
    fn reported(&self) -> Option<Span> {
        self.report.as_ref().map(|_| self.span)
    }
}

impl Store {
    /// No switch may come twice.
    pub async fn add_switches(&self, windows: &[SwitchWindow], retention: std::time::Duration) -> Result<()> {
        for hour in windows.iter().map(|one| one.span.start.floor(HOUR)).collect::<BTreeSet<_>>() {
            self.prepare_for(hour).await?;
        }
        let hosts = windows.iter().flat_map(|one| one.troubled_hosts.iter().map(|host| (host.as_str(), one.span)));
        let due: BTreeSet<(&str, Time)> =
            hosts.flat_map(|(host, span)| slots(span).map(move |slot| (host, slot))).collect();
        let (names, now) = (column(windows, |one| one.switch.as_str()), terminal::now());
        let touched: Vec<_> =
            windows.iter().flat_map(|one| one.shards.iter().map(move |&shard| (one, shard))).collect();
        let ids = column(self.keys(&names, "switch").await?, |key| key.id);
        let reports = ids.iter().zip(windows).filter_map(|(&id, one)| Some((id, one, &one.report.as_ref()?.0)));
        let reports: Vec<_> = reports.collect();
        let insert = sqlx::query(ADD_REPORTS)
            .bind(column(&reports, |(id, ..)| *id))
            .bind(column(&reports, |(_, one, _)| Stamp(one.span.start)))
            .bind(column(&reports, |(_, one, _)| one.run))
            .bind(column(&reports, |(_, one, _)| one.sequence))
            .bind(column(&reports, |(.., body)| &body[..]));
        let mut transaction = self.begin_with_reports(vec![insert]).await?;
        sqlx::query(NOTE)
            .bind(ids)
            .bind(column(windows, |one| one.reported().map(|span| Stamp(span.start))))
            .bind(column(windows, |one| one.reported().map(|span| Stamp(span.end))))
            .bind(column(windows, |one| one.report.as_ref().map(|(_, ports)| *ports)))
            .bind(column(windows, |one| one.clock_offset_ns))
            .bind(column(windows, |one| one.error.as_deref()))
            .bind(column(&due, |(host, _)| *host))
            .bind(column(&due, |(_, slot)| Stamp(*slot)))
            .bind(column(&touched, |(one, _)| one.switch.as_str()))
            .bind(column(&touched, |(_, shard)| shard.cast_signed()))
            .bind(column(&touched, |(one, _)| Stamp(one.touched.start)))
            .bind(column(&touched, |(one, _)| Stamp(one.touched.end)))
            .bind(Stamp(now))
            .bind(Stamp(now - retention))
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }
}
