//! Reads the samples that links' records rest on: with their margins, the far sides of holes, and clocks that were wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{HOUR, SLOT, Span, Time};
use ledger::samples::books::Distrust;
use ledger::samples::books::MAX_WINDOW;
use ledger::samples::margins::Margins;

use super::timestamp::Stamp;
use super::write::column;
use super::{MAX_BYTES, Packed, Reach, Source, Store, put_in_order, roster};

/// The slots in which each of some switches has reports.
const SLOTS: &str = "
SELECT * FROM (
    SELECT source, slot FROM sealed_reports WHERE slot = ANY($2) AND source = ANY($1) AND slot >= $3 AND slot < $4
    UNION SELECT source, slot_of(window_start) FROM switch_reports
    WHERE slot_of(window_start) = ANY($2) AND source = ANY($1) AND window_start >= $3 AND window_start < $4
) AS found";

/// When some sources' clocks were wrong, and with no figure, when they could not report because their worker was down.
const DISTRUSTED: &str = "
SELECT name, start, finish, seconds_behind FROM clock_faults JOIN sources ON id = source
WHERE finish > $1 AND start < $2 AND source = ANY($3)
UNION ALL SELECT name, start - $4, coalesce(finish + $4, $2), NULL FROM worker_outages JOIN sources ON hashint4(id)::bigint <@ hashes
WHERE coalesce(finish + $4, $2) > $1 AND start - $4 < $2 AND id = ANY($3) AND last_end > start - $4";

/// Reports from this long before a worker went down may have been on their way. Agents take as long to find it back.
const AROUND_AN_OUTAGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Before,
    After,
}

impl Store {
    /// The slot nearest to `within`'s end on that side in which each switch has reports, if it has any in there.
    async fn nearest_slots(&self, switches: &[&Source], within: Span, side: Side) -> Result<BTreeMap<i32, Time>> {
        let mut found = BTreeMap::new();
        let mut left = within;
        let mut length = HOUR;
        while !left.is_empty() && found.len() < switches.len() {
            let near = match side {
                Side::Before => Span::new((left.end - length).max(left.start), left.end),
                Side::After => Span::new(left.start, (left.start + length).min(left.end)),
            };
            let ids: Vec<i32> = switches.iter().map(|one| one.id).filter(|id| !found.contains_key(id)).collect();
            let select = sqlx::query_as(SLOTS)
                .persistent(false)
                .bind(ids)
                .bind(column(near.steps(SLOT), |one| Stamp(one.start)));
            let select = select.bind(Stamp(near.start.floor(SLOT))).bind(Stamp(near.end.ceil(SLOT)));
            let rows: Vec<(i32, Stamp)> = select.fetch_all(&self.pool).await?;
            for (id, Stamp(slot)) in rows {
                let nearest: &mut Time = found.entry(id).or_insert(slot);
                *nearest = if side == Side::Before { slot.max(*nearest) } else { slot.min(*nearest) };
            }
            left = left.without([near]).pop().unwrap_or_default();
            length *= 2;
        }
        Ok(found)
    }

    /// Adds the two reports that are nearest to `read` on one side, for the switches that have none on that side of `span`.
    async fn add_neighbours(
        &self,
        packed: &mut Packed,
        sources: &[&Source],
        spans: [Span; 3],
        side: Side,
    ) -> Result<()> {
        let [span, read, kept] = spans;
        let beyond = match side {
            Side::Before => Span::new(kept.start, read.start),
            Side::After => Span::new(read.end, kept.end),
        };
        // A hole that ends in the margin bears on the span too, so only a report at the margin's far end will do.
        let is_on_side = |own: Span| match side {
            Side::Before => own.end <= span.start && own.start - own.duration() <= read.start,
            Side::After => own.start >= span.end && own.end + own.duration() >= read.end,
        };
        let mut lacking: Vec<usize> = (0..sources.len()).filter(|&place| !sources[place].is_host).collect();
        lacking.retain(|&place| {
            sources[place].enrolment.as_ref().is_some_and(|known| known.reported.overlap(beyond).is_some())
                && !packed.sources[place].reports.iter().any(|body| wire::span_of(body).is_ok_and(is_on_side))
        });
        let switches: Vec<&Source> = lacking.iter().map(|&place| sources[place]).collect();
        let reported = switches.iter().filter_map(|one| Some(one.enrolment.as_ref()?.reported)).reduce(Span::hull);
        let Some(within) = reported.and_then(|reported| reported.overlap(beyond)) else { return Ok(()) };
        // The slot that `read` ends in may have its reports on the wrong side, so the search starts at the next.
        let slot = Span::new(read.start.floor(SLOT), read.end.ceil(SLOT));
        let mut slots = BTreeMap::new();
        for further in within.without([slot]) {
            slots = self.nearest_slots(&switches, further, side).await?;
        }
        for place in lacking {
            let further = slots.get(&sources[place].id).map(|&start| Span::new(start, start + SLOT));
            let mut reports = Vec::new();
            for near in slot.overlap(beyond).into_iter().chain(further) {
                let mut found = self.reports(&sources[place..=place], Reach { hosts: near, switches: near }, 1).await?;
                reports.append(&mut found.sources[0].reports);
            }
            put_in_order(&mut reports);
            let nearest = if side == Side::Before {
                reports.len().saturating_sub(2)..reports.len()
            } else {
                0..reports.len().min(2)
            };
            // One that cannot be read is told of with its own time.
            reports
                .drain(nearest)
                .filter(|body| wire::span_of(body).is_ok())
                .for_each(|body| packed.sources[place].push(span.start.floor(SLOT), body));
        }
        Ok(())
    }

    /// All that the records of `span` rest on. `kept` is the time that has samples. Fails past `times` a question's limits.
    /// A source whose worker is down has no samples, and is distrusted.
    pub async fn link_samples(
        &self,
        sources: &[&Source],
        span: Span,
        margins: Margins,
        kept: Span,
        times: usize,
    ) -> Result<Packed> {
        // What is on a port is stored only once in this time, which a minute that is not over may lack.
        let labelled = Span::new(span.start.min(span.end.min(kept.end) - MAX_WINDOW), span.end);
        let reach = Reach { hosts: margins.service_hosts(span), switches: margins.switches(labelled) };
        let (sources, unreachable) = self.within_reach(sources);
        let sources = &sources[..];
        let mut packed = self.reports(sources, reach, times).await?;
        packed.roster.extend(roster(unreachable.iter().copied()));
        let all = reach.hosts.hull(reach.switches);
        packed.distrusted.extend(unreachable.iter().map(|one| (one.name.clone(), all, Distrust::WorkerDown)));
        for side in [Side::Before, Side::After] {
            self.unless_a_worker_goes(self.add_neighbours(&mut packed, sources, [span, reach.switches, kept], side))
                .await?;
        }
        packed.flows = self.unless_a_worker_goes(self.flows(sources, reach.switches, MAX_BYTES * times)).await?;
        let select = sqlx::query_as(DISTRUSTED).bind(Stamp(reach.hosts.start)).bind(Stamp(reach.hosts.end));
        let select = select.bind(column(sources, |one| one.id)).bind(AROUND_AN_OUTAGE);
        let rows: Vec<(String, Stamp, Stamp, Option<i64>)> = select.fetch_all(&self.pool).await?;
        for (source, Stamp(start), Stamp(end), behind) in rows {
            let why = behind.map_or(Distrust::WorkerDown, |seconds_behind| Distrust::Clock { seconds_behind });
            packed.distrusted.push((source, Span::new(start, end), why));
        }
        Ok(packed)
    }

    /// For `status`. Each is a source's name and the five minutes of its report.
    pub async fn note_unreadable(&self, all: &[(String, Time)]) -> Result<()> {
        for (name, slot) in all {
            let update = "UPDATE sources SET unreadable_at = $2 WHERE name = $1 AND (unreadable_at < $2) IS NOT FALSE";
            sqlx::query(update).bind(name).bind(Stamp(*slot)).execute(&self.pool).await?;
        }
        Ok(())
    }
}
