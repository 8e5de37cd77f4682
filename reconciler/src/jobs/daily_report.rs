//! Makes reports: each day's once, again when late data changes it, and any other when asked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::civil::Date;
use ledger::daily_report::{self, Report, Sources, calendar, wan_ways};
use ledger::model::time::{Span, Time};
use ledger::query::explain::{Explainer, Options};
use ledger::summary::rollup;
use ledger::topology::Bundle;
use terminal::now;
use tokio::time::sleep;

use super::host_causes;
use crate::notify::MAIL;
use crate::query::samples::Reading;
use crate::state::Server;
use crate::store::{Letter, Source, Which};

impl Server {
    /// Each link's totals are those of `explain`, by the same way in.
    async fn wan_ways(
        &self,
        sources: &[Source],
        span: Span,
        date: Option<Date>,
        now: Time,
    ) -> Result<Vec<daily_report::WanWay>> {
        let (topology, teams) = (self.topology_at(span.end.min(now)), &self.config.teams);
        let (bundles, options): (Vec<Bundle>, _) = (
            topology.wan_bundles().collect(),
            Options { rows: usize::MAX, brief: true, teams: teams.clone(), ..Options::default() },
        );
        let mut from_samples = Vec::new();
        if !bundles.is_empty() && !self.needs_rollups(&topology, sources, span, now) {
            let (bundles, options, all): (_, _, Vec<&Source>) =
                (bundles.clone(), options.clone(), sources.iter().collect());
            let explain = move |books: &mut ledger::samples::books::Books| {
                let explainer = Explainer::new(books, span);
                bundles.iter().map(|bundle| explainer.explain(bundle, &options)).collect()
            };
            from_samples = self.with_books(Reading::of(&topology, &all, span, now), explain).await?;
        }
        let (mut from_samples, mut ways) = (from_samples.into_iter(), Vec::new());
        let (last_week, due) =
            (calendar::week_before(span, date, &self.config.telling.zone), Span::new(span.start, span.end.min(now)));
        for (bundle, (key, _)) in bundles.iter().filter_map(|bundle| Some((bundle, rollup::key(&topology, bundle)?))) {
            let (sums, earlier) = (self.store.rollup(&key, span).await?, self.store.rollup(&key, last_week).await?);
            let answer = from_samples.next().unwrap_or_else(|| sums.explain(&topology, bundle, due, &options));
            ways.extend(wan_ways(
                &answer,
                span,
                sums.ways_of(&topology, bundle),
                earlier.ways_of(&topology, bundle),
                teams,
            ));
        }
        Ok(ways)
    }

    /// From the rollups as they are.
    pub async fn make_report(&self, span: Span, date: Option<Date>) -> Result<Report> {
        let (store, now, telling) = (&self.store, now(), &self.config.telling);
        let (sources, findings) = (
            store.sources().await?,
            store.findings(Which::During(Span::new(span.start - span.duration(), span.end), None)).await?,
        );
        let hosts: Vec<_> = self.fleet(&sources, span).await?.into_iter().map(|(_, host)| host).collect();
        let (links, tally, lasting) = (
            self.wan_ways(&sources, span, date, now).await?,
            store.tally(span).await?,
            telling.policy.rules(None, None).after,
        );
        Ok(Report {
            date: date.map(|date| date.to_string()),
            zone: telling.zone.iana_name().unwrap_or("UTC").into(),
            simulated: self.config.simulated,
            disagreements: self
                .disagreements
                .borrow()
                .iter()
                .filter(|_| now.since(span.end) < Duration::from_hours(24))
                .take(50)
                .cloned()
                .collect(),
            changes: self.history.all_changes(span).into_iter().take(50).collect(),
            ..Report::of(Sources { span, now, links, tally, findings: &findings, lasting, hosts: &hosts })
        })
    }

    /// The kept report of a day, after a new revision if late data has changed it.
    pub async fn revise(&self, kept: Report) -> Result<Report> {
        let date = kept.date.as_deref().unwrap_or_default();
        let fresh = self.make_report(Span::new(kept.start, kept.end), date.parse().ok()).await?;
        if fresh.agrees_with(&kept) {
            return self.store.mark_checked(date, fresh.made_at).await.map(|()| kept);
        }
        let revised = Report {
            revision: kept.revision.map(|number| number + 1),
            zone: kept.zone,
            restated: kept.restated,
            disagreements: kept.disagreements,
            ..fresh
        };
        self.store.add_report(&revised, None).await.map(|()| revised)
    }

    /// The days that late data has come for, and none since `quiet_since`.
    pub async fn stale_reports(&self, quiet_since: Time) -> Result<Vec<String>> {
        let topology = &self.topology;
        let links: Vec<String> =
            topology.wan_bundles().filter_map(|bundle| Some(rollup::key(topology, &bundle)?.0)).collect();
        self.store.stale_reports(&links, now() - self.config.retention - Duration::from_hours(24), quiet_since).await
    }
}

async fn make_those_due(server: &Arc<Server>) -> Result<()> {
    let (store, telling) = (&server.store, &server.config.telling);
    let (watched, editions) = (store.watched().await?, store.editions().await?);
    let first = store.first_report().await?.into_iter().fold(watched.start, Time::min);
    let days = calendar::due(first, now(), telling.report_at, &telling.zone);
    for &(date, span) in days.iter().filter(|(date, _)| editions.iter().all(|kept| kept.date != date.to_string())) {
        // The day's findings, causes and slots must all be in.
        if watched.end < span.end
            || host_causes::catch_up(server, Duration::from_secs(60)).await? > 0
            || server.is_open(span).await?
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
        let report = Report { revision: Some(1), restated, ..server.make_report(span, Some(date)).await? };
        // Days from before reports were made at all are filed, and not mailed.
        let is_news = span.end > watched.start || days.last().is_some_and(|(last, _)| *last == date);
        let body = serde_json::to_string(&report)?;
        let mail = Letter {
            target: MAIL,
            key: format!("the report of {date}"),
            action: "report".into(),
            route: None,
            body,
            at: now(),
        };
        store.add_report(&report, telling.smtp.as_ref().filter(|_| is_news).map(|_| mail)).await?;
        tracing::info!("made the report of {date}: {}", report.summary);
    }
    // A spool comes in batches, which are to make one revision.
    for day in server.stale_reports(now() - server.config.timing.grace).await? {
        if let Some(kept) = store.report(&day, None).await? {
            server.revise(kept).await?;
        }
    }
    Ok(())
}

pub async fn keep_reporting(live: &crate::state::Live) {
    loop {
        let server = &live.now();
        if let Err(error) = make_those_due(server).await {
            tracing::warn!("cannot make the report: {error:#}");
        }
        sleep(server.config.timing.window.max(Duration::from_secs(5))).await;
    }
}
