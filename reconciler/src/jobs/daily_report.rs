//! Makes each day's report once, and again when late data changes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::daily_report::{Report, calendar};
use ledger::model::time::Time;
use terminal::now;
use tokio::time::sleep;

use super::host_causes;
use crate::failure::describe;
use crate::notify::MAIL;
use crate::notify::mail::NIGHTLY;
use crate::query::report;
use crate::state::{Live, Server};
use crate::store::Letter;

async fn make_those_due(server: &Arc<Server>) -> Result<()> {
    let (store, telling) = (&server.store, &server.config.telling);
    let (watched, editions) = (store.watched().await?, store.editions().await?);
    let first = store.first_report().await?.into_iter().fold(watched.start, Time::min);
    let days = calendar::due(first, now(), telling.report_at, &telling.zone);
    for &(date, span) in days.iter().filter(|(date, _)| editions.iter().all(|kept| kept.date != date.to_string())) {
        // The day's findings, causes and slots must all be in.
        if watched.end < span.end
            || host_causes::catch_up(server, crate::store::Whose::All, Duration::from_secs(60)).await? > 0
            || !store.slots_due(span).await?.is_empty()
        {
            break;
        }
        let editions = store.editions().await?;
        let last_made = editions.iter().filter(|kept| kept.date < date.to_string()).map(|kept| kept.date.clone()).max();
        let since = match last_made {
            Some(day) => store.report(&day, Some(1)).await?.map(|report| report.made_at),
            None => None,
        };
        let restated = editions
            .into_iter()
            .filter(|kept| kept.revision > 1 && Some(kept.made_at) > since)
            .map(|kept| kept.date)
            .collect();
        let report = Report { revision: Some(1), restated, ..report::make(server, span, Some(date)).await? };
        // Days from before reports were made at all are filed, and not mailed.
        let is_news = span.end > watched.start || days.last().is_some_and(|(last, _)| *last == date);
        let body = serde_json::to_string(&report)?;
        let mail = Letter {
            finding: None,
            target: MAIL,
            key: format!("the report of {date}"),
            action: NIGHTLY.into(),
            route: None,
            body,
            at: now(),
        };
        store.add_report(&report, telling.smtp.as_ref().filter(|_| is_news).map(|_| mail)).await?;
        tracing::info!("made the report of {date}: {}", report.summary);
    }
    // A spool comes in batches, which are to make one revision.
    for day in report::stale(server, now() - server.config.timing.grace).await? {
        if let Some(kept) = store.report(&day, None).await? {
            report::revise(server, kept).await?;
        }
    }
    Ok(())
}

pub async fn keep_reporting(live: &Live) {
    loop {
        let server = &live.now();
        if let Err(error) = make_those_due(server).await {
            tracing::warn!("cannot make the report: {}", describe(&*error));
        }
        sleep(server.config.timing.window.max(Duration::from_secs(5))).await;
    }
}
