//! A host's incidents, from the causes that are on record.

use anyhow::Result;
use ledger::diagnose::history::{self, Incident};
use ledger::model::time::{SLOT, Span, Time};

use crate::state::Server;
use crate::store::{FactHistory, Source};

/// The most records of harm, and the most of warnings, that one question reads. Each is one cause in five minutes.
const RECORDS: usize = 10_000;
/// The same for the time before the span, and how many incidents are kept of those.
const EARLIER_RECORDS: usize = 2000;
const EARLIER: usize = 5;

/// The latest first.
pub struct OnRecord {
    pub within: Vec<Incident>,
    /// If there were too many records to read, the time from which all were.
    pub complete_from: Option<Time>,
    /// The last few that did harm before the span.
    pub earlier: Vec<Incident>,
}

pub async fn on_record(server: &Server, host: &Source, facts: &FactHistory, span: Span) -> Result<OnRecord> {
    let store = &server.store;
    let slots = Span::new(span.start - SLOT, span.end);
    let harm = store.causes_of(host, slots, false, RECORDS).await?;
    let warnings = store.causes_of(host, slots, true, RECORDS).await?;
    let cut = [&harm, &warnings].into_iter().filter(|records| records.len() == RECORDS);
    let complete_from = cut.filter_map(|records| records.last()).map(|oldest| oldest.end).max();
    let before = store.causes_of(host, Span::new(Time::default(), slots.start), false, EARLIER_RECORDS).await?;

    let records: Vec<_> = [harm, warnings, before].into_iter().flatten().collect();
    let all = history::incidents(&records, |at| server.with_zone(host, facts.at(host, at)));
    let (within, mut earlier): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| one.span.overlap(span).is_some());
    earlier.retain(|one| !one.warning && one.span.end <= span.start);
    // Slight ones must not push the last grave one out.
    let grave = earlier.iter().position(|one| !one.minor).filter(|&place| place >= EARLIER);
    grave.into_iter().for_each(|place| earlier.swap(EARLIER - 1, place));
    earlier.truncate(EARLIER);
    Ok(OnRecord { within, complete_from, earlier })
}
