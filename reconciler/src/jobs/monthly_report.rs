//! Mails each month's usage once, on the first of the next.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{DAY, Span};
use ledger::usage::growth::HISTORY;
use ledger::usage::months;
use ledger::usage::names::By;
use terminal::now;
use tokio::time::sleep;

use crate::failure::describe;
use crate::notify::MAIL;
use crate::notify::mail::{File, MONTHLY, Mail};
use crate::query::usage::{self, Asking};
use crate::render;
use crate::render::monthly::Monthly;
use crate::state::{Live, Server};
use crate::store::Letter;

/// The users that the mail itself lists.
const LISTED: usize = 10;

async fn write(server: &Arc<Server>, month: Span, title: String) -> Result<Option<Mail>> {
    let telling = &server.config.telling;
    let zone = &telling.zone;
    let widest = if server.config.teams.is_empty() { By::User } else { By::Team };
    let asking = Asking { span: month, by: widest, zone: zone.clone(), rows: usize::MAX, in_detail: true, now: now() };
    let mut shown = Vec::new();
    let mut files = Vec::new();
    for by in [By::Team, By::User].into_iter().filter(|by| *by <= widest) {
        let mut answer =
            usage::usage(server, usage::between_sites(server, month), Asking { by, ..asking.clone() }).await?;
        files.push(File::csv(render::usage::file_name(&answer, zone), render::usage::csv(&answer)?));
        answer.shorten(if by == By::Team { usize::MAX } else { LISTED });
        shown.push(answer);
    }
    if shown[0].totals.measured_bytes.is_none() {
        return Ok(None);
    }
    let history = Span::new((month.end - HISTORY).floor(DAY), month.end);
    let growth = usage::growth(server, usage::still_there(server, history), Asking { span: history, ..asking }).await?;
    let [start, end] = [month.start, month.end].map(|at| at.timestamp().as_second());
    let address = format!("{}/usage?by={}&range={start}..{end}", telling.public_url, widest.name());
    let report = Monthly { title, usage: &shown, growth: &growth, zone, address };
    let id = format!("usage.{start}.{}", now().nanos());
    Ok(Some(Mail { id, subject: report.subject(), text: report.text(), html: Some(report.html()), files }))
}

async fn mail_if_due(server: &Arc<Server>) -> Result<()> {
    let store = &server.store;
    let telling = &server.config.telling;
    let day =
        months::latest_due(now(), telling.report_at, &telling.zone).filter(|_| telling.monthly_to().next().is_some());
    let Some((day, month)) = day.and_then(|day| Some((day, months::month(day, &telling.zone)?))) else { return Ok(()) };
    let name = day.strftime("%Y-%m").to_string();
    if store.has_monthly_report(&name).await? || !store.slots_due(month).await?.is_empty() {
        return Ok(());
    }
    let letter = |mail: Mail| {
        let key = format!("the usage of {name}");
        let body = serde_json::to_string(&mail)?;
        anyhow::Ok(Letter { finding: None, target: MAIL, key, action: MONTHLY.into(), route: None, body, at: now() })
    };
    // A month with no data is looked at again, since a restored backup or a spool can still bring some.
    if let Some(mail) = write(server, month, day.strftime("%B %Y").to_string()).await? {
        store.add_monthly_report(&name, &letter(mail)?).await?;
        tracing::info!("made the usage report of {name}");
    }
    Ok(())
}

pub async fn keep_reporting(live: &Live) {
    loop {
        let server = &live.now();
        if let Err(error) = mail_if_due(server).await {
            tracing::warn!("cannot make the monthly report: {}", describe(&*error));
        }
        sleep((server.config.timing.window * 6).max(Duration::from_secs(5))).await;
    }
}
