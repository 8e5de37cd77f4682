//! Whether the server keeps up, and how long its disk and its certificates will last.

use anyhow::Result;
use ledger::model::time::{SLOT, Span, Time};

use crate::answers::status::{Certificate, Disk, Lag};
use crate::state::Server;
use crate::state::notes::AllNotes;
use crate::store::Source;

pub fn certificates(all: &AllNotes, now: Time) -> Vec<Certificate> {
    let each = all.certificates().into_iter().map(|(server, own)| {
        let problems = [own.refusal.clone(), own.validity.problem(now)].into_iter().flatten();
        let problem = problems.reduce(|refusal, end| format!("{refusal}. And {end}"));
        Certificate {
            file: own.file.clone(),
            days_left: own.validity.days_left(now),
            problem: problem.map(|problem| all.said_by(server, &problem)),
        }
    });
    each.collect()
}

pub async fn lag(server: &Server, sources: &[Source], now: Time) -> Result<Lag> {
    let overdue = Span::new(server.oldest_sample(now), (now - SLOT * 2 - server.config.timing.grace).floor(SLOT));
    let overdue = server.store.slots_due(overdue).await?;
    let latest = sources.iter().filter_map(|source| Some(source.enrolment.as_ref()?.reported.end)).max();
    Ok(Lag {
        ingest_seconds: latest.map(|end| now.since(end).as_secs_f64()),
        spooled_reports: ledger::model::traffic::total(sources.iter().map(|source| source.status.spooled_reports)),
        overdue_slots: overdue.len() as u64,
        overdue_since: overdue.first().copied(),
    })
}

pub fn disk(server: &Server, sources: &[Source], size: u64, growth_bytes_per_day: Option<u64>, now: Time) -> Disk {
    let seen = server.data_dir.as_ref().and_then(|folder| nix::sys::statvfs::statvfs(folder).ok());
    let seen = seen.map(|disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
    let free_bytes = seen.into_iter().chain(server.config.database_size.map(|most| most.saturating_sub(size))).min();
    let days_left = free_bytes.zip(growth_bytes_per_day).map(|(free, growth)| free as f64 / growth.max(1) as f64);
    let first =
        sources.iter().filter_map(|source| Some(source.enrolment.as_ref()?.reported.start)).min().unwrap_or(now);
    // Even then a day is wanted in hand, for a fleet that grows and for reports that wait to be sealed.
    let growing = server.config.retention.saturating_sub(now.since(first)).as_secs_f64() / 86_400.0;
    Disk { free_bytes, growth_bytes_per_day, days_left, will_fill: days_left.map(|days| days < growing.max(1.0)) }
}
