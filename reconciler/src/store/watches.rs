//! When each host's health was watched.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use ledger::diagnose::watched::{Sight, Watched};
use ledger::model::host_health::Set;
use ledger::model::time::{Span, Time};

use super::timestamp::Stamp;
use super::{Source, Store};

const READ: &str = "
    SELECT source, (SELECT sum(extract(epoch FROM upper(run) - lower(run)))::float8 FROM unnest(runs) AS run), sources, knows
    FROM (
        SELECT source, range_agg(tstzrange(greatest(start, $1), least(finish, $2))) AS runs,
            CASE WHEN every(sources IS NOT NULL) THEN bit_and(sources) END AS sources, every(knows_drivers) AS knows
        FROM host_watches WHERE start < $2 AND finish > $1 AND source BETWEEN $3 AND $4 GROUP BY source
    ) AS own";

/// Joins the reports that follow one another.
pub(super) fn runs(reports: impl Iterator<Item = (Span, Sight)>) -> Vec<(Span, Sight)> {
    let mut runs: Vec<(Span, Sight)> = reports.filter(|(span, _)| !span.is_empty()).collect();
    runs.sort();
    runs.dedup_by(|next, run| {
        let follows = next.0.start <= run.0.end;
        if follows {
            *run = (run.0.hull(next.0), run.1.or(next.1));
        }
        follows
    });
    runs
}

/// How the hosts were watched in one span.
pub struct Watches {
    by_host: HashMap<i32, (Duration, Option<Sight>)>,
    /// The part of the span whose reports should have come.
    due: Duration,
}

impl Watches {
    pub fn of(&self, host: &Source) -> Watched {
        let (time, sight) = self.by_host.get(&host.id).copied().unwrap_or_default();
        Watched { time, missed: self.due.saturating_sub(time), sight }
    }
}

impl Store {
    /// Of all hosts, or `only` one. Reports from `horizon` on are still to come, and are not missed.
    pub async fn watches(&self, span: Span, horizon: Time, only: Option<&Source>) -> Result<Watches> {
        let (first, last) = only.map_or((i32::MIN, i32::MAX), |host| (host.id, host.id));
        let select = sqlx::query_as(READ).persistent(false).bind(Stamp(span.start)).bind(Stamp(span.end));
        type Row = (i32, Option<f64>, Option<i64>, Option<bool>);
        let rows: Vec<Row> = select.bind(first).bind(last).fetch_all(&self.pool).await?;
        let entry = |(source, seconds, sources, knows_drivers): Row| {
            let time = Duration::try_from_secs_f64(seconds.unwrap_or_default()).unwrap_or_default();
            let sight = sources.zip(knows_drivers);
            let sight = sight.map(|(bits, knows_drivers)| Sight { sources: Set(bits.cast_unsigned()), knows_drivers });
            (source, (time, sight))
        };
        Ok(Watches { by_host: rows.into_iter().map(entry).collect(), due: span.end.min(horizon).since(span.start) })
    }
}
