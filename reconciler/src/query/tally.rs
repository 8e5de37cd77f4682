//! How all links and sources did in exactly some span.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use ledger::answer::Verdict;
use ledger::daily_report::{LISTED, ends};
use ledger::model::time::{Span, Time};
use ledger::query::records::Records;
use ledger::summary::attendance::Attendance;
use ledger::summary::tally::Tally;

use super::link::Stored;
use super::links;
use crate::state::Server;
use crate::store::packing::unpack;
use crate::store::summaries::Kind;

/// The worse of the two directions of the link of that name in `span`.
async fn verdict(server: &Arc<Server>, name: &str, span: Span, now: Time) -> Result<Option<Verdict>> {
    let topology = server.topology_at(span.end);
    let Some(bundle) = topology.find_bundle(name) else { return Ok(None) };
    let work = move |records: &Stored| {
        let record = records.record(span, None)?;
        Ok(Some(Verdict::worst(&[0, 1].map(|from| records.asked().judge(&record, from).reason.verdict()))))
    };
    links::with_records(server, links::link(server, topology, bundle, span.end, span), now, work).await
}

/// `middle` is the tally of the span's whole five minutes.
async fn of_end(server: &Arc<Server>, end: Span, middle: &Tally, now: Time) -> Result<Tally> {
    let mut minutes = Attendance::default();
    for minute in server.store.fleet_summaries(Kind::Attendance, end).await? {
        minutes.merge(unpack(&minute.body)?);
    }
    // Sources take a few windows to find a server that is back.
    let margin = server.config.timing.window * 3;
    let downtime = server.downtime(end.widen(margin)).await?.widen(margin);
    let mut tally = ends::tally_of_end(end, server.store.tally(end).await?, minutes, &downtime);
    // Their trouble may have been in the rest of these five minutes.
    let doubtful: BTreeSet<String> = &(&tally.gap - &middle.gap) | &(&tally.overclaimed - &middle.overclaimed);
    for name in doubtful.iter().take(LISTED).filter(|_| end.start >= server.oldest_sample(now)) {
        if let Some(verdict) = verdict(server, name, end, now).await? {
            ends::restate(&mut tally, name, verdict);
        }
    }
    Ok(tally)
}

/// `span` has passed by `now`.
pub async fn of(server: &Arc<Server>, span: Span, now: Time) -> Result<Tally> {
    let middle = match ends::middle(span) {
        Some(whole) => server.store.tally(whole).await?,
        None => Tally::default(),
    };
    let mut parts = Vec::new();
    for end in ends::ends(span) {
        parts.push(of_end(server, end, &middle, now).await?);
    }
    parts.push(middle);
    Ok(ends::join(parts))
}
