//! The report on a day or any other span.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::civil::Date;
use ledger::answer::{Explanation, Grouping, Verdict};
use ledger::daily_report::{LISTED, LinkSources, Report, Sources, WanWay, calendar, wan_ways};
use ledger::model::time::{DAY, SLOT, Span, Time};
use ledger::query::figures::Options;
use ledger::query::records::Records;
use ledger::topology::Bundle;
use terminal::now;

use super::link::Stored;
use super::{links, tally, uplinks};
use crate::state::Server;
use crate::store::Which;

/// From the very records that `explain` answers from.
async fn ways_of(server: &Arc<Server>, bundles: Vec<Bundle>, span: Span, date: Option<Date>) -> Result<Vec<WanWay>> {
    let now = links::present(server).await?;
    let at = span.end.min(now);
    let topology = server.topology_at(at);
    let last_week = calendar::week_before(span, date, &server.config.telling.zone);
    let window = server.config.timing.window;
    let mut ways = Vec::new();
    for bundle in bundles {
        let options =
            Options { rows: 0, by: Some(Grouping::Service), teams: server.config.teams.clone(), ..Options::default() };
        let work = move |records: &Stored| {
            let record = records.record(span, options.by)?;
            let earlier = records.past(Span::new(last_week.start.floor(SLOT), last_week.end.ceil(SLOT)), options.by)?;
            Ok(wan_ways(LinkSources {
                span: Span::new(span.start, at),
                record: &record,
                answer: &records.asked().brief(&record, span, &options),
                last_week: &earlier,
                teams: &options.teams,
                window,
            }))
        };
        let link = links::link(server, Arc::clone(&topology), bundle, at, span);
        ways.extend(links::with_records(server, link, now, work).await?);
    }
    Ok(ways)
}

/// The directions of the uplinks inside sites that had trouble.
async fn in_fabrics(server: &Arc<Server>, span: Span, date: Option<Date>) -> Result<Vec<WanWay>> {
    let options = Options { rows: 0, brief: true, claims_only_in_trouble: true, ..Options::default() };
    let mut all = uplinks::all(server, span, &options, links::present(server).await?, false).await?;
    let harm = |answer: &Explanation| {
        answer
            .directions
            .iter()
            .map(|way| (!way.full.is_empty(), way.dropped_frames, way.verdict == Verdict::Gap))
            .max()
    };
    all.sort_by_key(|(_, answer)| Reverse(harm(answer)));
    let mut ways =
        ways_of(server, all.into_iter().take(LISTED).map(|(bundle, _)| bundle).collect(), span, date).await?;
    ways.retain(|way| way.trouble().is_some());
    ways.sort_by_key(|way| Reverse(way.trouble()));
    ways.truncate(LISTED);
    Ok(ways)
}

pub async fn make(server: &Arc<Server>, span: Span, date: Option<Date>) -> Result<Report> {
    let store = &server.store;
    let telling = &server.config.telling;
    let now = now();
    let known_until = server.config.timing.horizon(links::present(server).await?);
    let sources = server.sources_within(server.config.timing.window).await?;
    let findings = store.findings(Which::During(Span::new(span.start - span.duration(), span.end), None)).await?;
    let hosts: Vec<_> = server.fleet(&sources, span).await?.into_iter().map(|(_, host)| host).collect();
    let between_sites = server.topology_at(span.end.min(now)).wan_bundles().collect();
    let links = ways_of(server, between_sites, span, date).await?;
    let tally = tally::of(server, Span::new(span.start, span.end.min(now)), now).await?;
    let lasting = telling.policy.rules(None, None).after;
    let installed = store.watched().await?.start;
    let downtime = server.downtime(Span::new(span.start.max(installed), span.end)).await?.length();
    let disagreements = server.all_notes().await?.leader().disagreements;
    Ok(Report {
        date: date.map(|date| date.to_string()),
        zone: telling.zone.iana_name().unwrap_or("UTC").into(),
        fabric: in_fabrics(server, span, date).await?,
        simulated: server.config.simulated,
        disagreements: disagreements
            .into_iter()
            .filter(|_| now.since(span.end) < Duration::from_hours(24))
            .take(50)
            .collect(),
        changes: server.history.all_changes(span).into_iter().take(50).collect(),
        ..Report::of(Sources {
            span,
            now,
            known_until,
            links,
            tally,
            findings: &findings,
            lasting,
            hosts: &hosts,
            downtime,
        })
    })
}

/// The kept report of a day, after a new revision if late data has changed it.
pub async fn revise(server: &Arc<Server>, kept: Report) -> Result<Report> {
    let date = kept.date.as_deref().unwrap_or_default();
    let fresh = make(server, Span::new(kept.start, kept.end), date.parse().ok()).await?;
    if fresh.agrees_with(&kept) {
        return server.store.mark_checked(date, fresh.made_at).await.map(|()| kept);
    }
    let revised = Report {
        revision: kept.revision.map(|number| number + 1),
        zone: kept.zone,
        restated: kept.restated,
        disagreements: kept.disagreements,
        ..fresh
    };
    server.store.add_report(&revised, None).await.map(|()| revised)
}

/// The days that late data has come for, and none since `quiet_since`.
pub async fn stale(server: &Server, quiet_since: Time) -> Result<Vec<String>> {
    server.store.stale_reports(now() - server.config.retention - DAY, quiet_since).await
}
