//! Reads links' records for their usage, their change from one time to another, and their growth.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use ledger::model::time::{DAY, SLOT, Span, Time};
use ledger::model::traffic::total;
use ledger::query::figures::Options;
use ledger::query::records::Records;
use ledger::summary::record::{Way, is_turned};
use ledger::usage::Usage;
use ledger::usage::cost::Price;
use ledger::usage::diff::{self, Diff, Then};
use ledger::usage::growth::owners::growers;
use ledger::usage::growth::{Forecast, Growth};
use ledger::usage::names::By;
use ledger::usage::new_agents::NewAgents;
use ledger::usage::rates::Part;
use ledger::usage::sums::{Question, Sums};
use tokio::task::spawn_blocking;

use super::link::{Link, Stored};
use super::links;
use crate::state::Server;

/// An answer reads at most so many links' days in detail, and stops doing so past so many rows.
const DETAILED_DAYS: usize = 100;
const DETAILED_ROWS: usize = 250_000;

/// What is asked of some links.
#[derive(Clone)]
pub struct Asking {
    pub span: Span,
    pub by: By,
    pub zone: TimeZone,
    /// The most rows of each list.
    pub rows: usize,
    /// For a file: slower, with the names that only five-minute records keep.
    pub in_detail: bool,
    pub now: Time,
}

/// The links between sites at the end of `span`, and then those that were removed within it.
pub fn between_sites(server: &Server, span: Span) -> Vec<Link> {
    let mut all: Vec<Link> = Vec::new();
    for era in server.eras.parts(span).into_iter().rev() {
        let at = era.end - Duration::from_nanos(1);
        let topology = server.topology_at(at);
        for bundle in topology.wan_bundles() {
            let is_it = |known: &Link| {
                known.bundle.name == bundle.name || is_turned(&known.bundle.port_keys(), &bundle.port_keys()).is_some()
            };
            if !all.iter().any(is_it) {
                all.push(links::link(server, Arc::clone(&topology), bundle, at, span));
            }
        }
    }
    all
}

/// One link's records of `day`. While `detailed_days` last, a day that has lost names is read five minutes at a time.
fn parts(link: &Stored, day: Span, by: By, detailed_days: &mut Range<usize>) -> Result<Vec<Part>> {
    let long = link.parts(day, DAY, by)?;
    if !long.iter().any(|part| part.has_lost_names(by)) || detailed_days.next().is_none() {
        return Ok(long);
    }
    let short = link.parts(day, SLOT, by)?;
    let claimed = |parts: &[Part]| total(parts.iter().map(Part::claimed_bytes));
    // Retention can have taken the shorter records first.
    Ok(if claimed(&short) == claimed(&long) { short } else { long })
}

/// Each link's records of `day`. Two links that were one bundle then would both find its records, and the first has them.
fn parts_of_all(stored: &[Stored], day: Span, by: By, detailed_days: &mut Range<usize>) -> Result<Vec<Vec<Part>>> {
    let mut taken = BTreeSet::new();
    let mut is_new = |part: &Part| {
        let ports: BTreeSet<String> = part.record.ports.iter().flatten().cloned().collect();
        taken.insert((part.start, part.record.ways[0].usage.span(), ports))
    };
    stored
        .iter()
        .map(|link| Ok(parts(link, day, by, detailed_days)?.into_iter().filter(&mut is_new).collect()))
        .collect()
}

pub async fn usage(server: &Arc<Server>, links: Vec<Link>, asking: Asking) -> Result<Usage> {
    let server = Arc::clone(server);
    let work = move || {
        let config = &server.config;
        let stored = links.iter().map(|link| Stored::new(&server, link, asking.now)).collect::<Result<Vec<_>>>()?;
        let span = stored.first().map_or(Ok(asking.span), |first| first.prepare(asking.span))?;
        let question = Question { span, by: asking.by, teams: &config.teams, zone: &asking.zone };
        let price = |link: &Stored| {
            Price(link.bundles(span).filter_map(|(time, bundle)| Some((time, config.monthly_cost(bundle)?))).collect())
        };
        let mut sums = Sums::new(question, stored.iter().map(|link| (link.asked(), price(link))));
        let mut detailed_days = 0..if asking.in_detail { DETAILED_DAYS } else { 0 };
        for day in span.steps(DAY).filter_map(|day| day.overlap(span)) {
            sums.add(day, parts_of_all(&stored, day, asking.by, &mut detailed_days)?);
            if sums.rows() > DETAILED_ROWS {
                detailed_days = 0..0;
            }
        }
        Ok(Usage {
            currency: config.telling.currency.clone(),
            provisional: stored.iter().any(Stored::is_behind),
            simulated: config.simulated,
            ..sums.finish(asking.rows)
        })
    };
    spawn_blocking(work).await?
}

/// `asking` has the later time.
pub async fn diff(server: &Arc<Server>, link: Link, before: Span, asking: Asking) -> Result<Diff> {
    let sources = server.recent_sources().await?;
    let hosts = sources.iter().filter(|source| source.is_host);
    let new_agents = NewAgents::since(before.start, hosts.filter_map(|one| Some((&one.name, one.enrolment.as_ref()?))));
    let own = Arc::clone(server);
    let changes = link.changes.clone();
    let work = move |stored: &Stored| {
        let by = Some(asking.by.grouping());
        let before = stored.prepare(before)?;
        let after = stored.prepare(asking.span)?;
        let earlier = Then { span: before, record: &stored.record(before, by)? };
        let later = Then { span: after, record: &stored.record(after, by)? };
        let question =
            diff::Question { by: asking.by, teams: &own.config.teams, new_agents: &new_agents, rows: asking.rows };
        let answer = diff::diff(stored.asked(), &earlier, &later, &changes, &question);
        Ok(Diff { provisional: answer.provisional || stored.is_behind(), simulated: own.config.simulated, ..answer })
    };
    links::with_records(server, link, asking.now, work).await
}

fn forecasts(server: &Server, stored: &Stored, asking: &Asking) -> Result<Vec<Forecast>> {
    let asked = stored.asked();
    let record = stored.without_owners(asking.span)?;
    let forecast = |from: usize| {
        let direction = asked.totals(&record, from, asking.span, &Options::default());
        let forecast = Forecast::of(&asked.bundle.name, &direction, &record.ways[from], asking.span.end, &asking.zone);
        let Some([first, last]) = forecast.hours_to_compare() else { return Ok(forecast) };
        let read = |hours: Vec<Span>| -> Result<Vec<Way>> {
            let way = |hour| Ok(std::mem::take(&mut stored.record(hour, Some(asking.by.grouping()))?.ways[from]));
            hours.into_iter().map(way).collect()
        };
        Ok(Forecast { owners: growers(&read(first)?, &read(last)?, asking.by, &server.config.teams), ..forecast })
    };
    (0..2).map(forecast).collect()
}

pub async fn growth(server: &Arc<Server>, links: Vec<Link>, asking: Asking) -> Result<Growth> {
    let server = Arc::clone(server);
    let work = move || {
        let mut directions = Vec::new();
        for link in &links {
            directions.extend(forecasts(&server, &Stored::new(&server, link, asking.now)?, &asking)?);
        }
        directions.sort_by_key(Forecast::urgency);
        let Span { start, end } = asking.span;
        Ok(Growth { start, end, by: asking.by, directions, simulated: server.config.simulated })
    };
    spawn_blocking(work).await?
}

/// Those that there are at the end of `span`, since one that is gone has no future.
pub fn still_there(server: &Server, span: Span) -> Vec<Link> {
    let topology = server.topology_at(span.end);
    topology.wan_bundles().map(|bundle| links::link(server, Arc::clone(&topology), bundle, span.end, span)).collect()
}
