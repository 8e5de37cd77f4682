//! What one look sees. In a large fleet that is the links between sites, those in trouble, and a share of the others.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::diagnose::fleet_correlation::Host;
use ledger::findings::evaluate::Survey;
use ledger::findings::services;
use ledger::model::time::{Span, Time};
use ledger::samples::books::Books;
use ledger::summary::lots;
use ledger::topology::discovery::Names;

use super::alerts::Round;
use crate::query::samples::Reading;
use crate::state::Server;
use crate::store::{Source, roster};

/// Every link of a large fleet has its turn within this.
const ROUND: Duration = Duration::from_mins(5);

/// How far the round of a large fleet's links has come.
#[derive(Default)]
pub struct Sweep {
    next: usize,
    last: Option<Time>,
}

impl Sweep {
    /// The places, among `count` lots, of those whose turn it is. The first look takes all.
    fn turn(&mut self, count: usize, now: Time) -> Vec<usize> {
        let passed = self.last.replace(now).map_or(ROUND, |last| now.since(last).min(ROUND));
        let share = usize::try_from((passed.as_millis() * count as u128).div_ceil(ROUND.as_millis())).unwrap_or(count);
        let first = self.next;
        self.next = (first + share) % count.max(1);
        (first..first + share).map(|place| place % count).collect()
    }
}

/// The latest answer for each link, of which `fresh` are the newest.
pub fn merged(round: &Round, earlier: Vec<Explanation>, fresh: Vec<Explanation>) -> Vec<Explanation> {
    let kept = earlier.into_iter().filter(|one| round.now.since(one.end) < ROUND * 2);
    let mut by_name: HashMap<String, Explanation> =
        kept.chain(fresh).map(|answer| (answer.link.clone(), answer)).collect();
    round.topology.watched().filter_map(|bundle| by_name.remove(&bundle.name)).collect()
}

/// Of the services' own hosts alone.
async fn misreported(
    server: &Arc<Server>,
    round: &Arc<Round>,
    sources: &[Source],
    span: Span,
) -> Result<Vec<ledger::findings::Sighting>> {
    let batches = server.said(&round.topology, span).await?.unpack()?;
    let names = Names::of(sources.iter().filter(|one| one.is_host && !batches.is_empty()).map(|one| one.name.as_str()));
    let labels = batches.iter().flat_map(|(_, batch)| &batch.labels);
    let hosts: BTreeSet<&str> = labels.filter_map(|labels| names.find(&labels.host)).collect();
    let theirs: Vec<&Source> = sources.iter().filter(|one| one.is_host && hosts.contains(one.name.as_str())).collect();
    if theirs.is_empty() {
        return Ok(Vec::new());
    }
    let (own, shared) = (Arc::clone(server), Arc::clone(round));
    let reading = Reading::of(&round.topology, &theirs, span, round.now).unasked();
    server.with_books(reading, move |books| services::sightings(books, &shared.watch(&own))).await
}

pub async fn take(
    server: &Arc<Server>,
    round: &Arc<Round>,
    (sources, hosts): (&Arc<Vec<Source>>, Vec<Host>),
    sweep: &mut Sweep,
) -> Result<Survey> {
    let (own, shared, now) = (Arc::clone(server), Arc::clone(round), round.now);
    let span = Span::new(now - round.pace.look, now);
    if !round.is_large {
        let all: Vec<&Source> = sources.iter().collect();
        let reading = Reading::of(&round.topology, &all, span, now).unasked();
        return server.with_books(reading, move |books| Survey::take(books, &hosts, &shared.watch(&own))).await;
    }
    let mut judged = server.wan_from_digests(sources, (span, &Survey::options()), (now, Duration::ZERO)).await?;
    let (all, mut moved) = (Arc::clone(sources), std::mem::take(sweep));
    let work = move |pass: &crate::query::lots::Pass| {
        let (topology, mut lots) = (pass.topology, pass.lots());
        let turn = if now < own.started { Vec::new() } else { moved.turn(lots.len(), now) };
        let mut due: Vec<_> = turn.into_iter().map(|place| std::mem::take(&mut lots[place])).collect();
        let troubled: BTreeSet<&String> =
            shared.findings.iter().filter(|one| one.state.is_live()).flat_map(|one| &one.subject.link).collect();
        let others = lots.into_iter().flat_map(|lot| lot.bundles).filter(|one| troubled.contains(&one.name));
        due.extend(lots::of_bundles(&others.collect::<Vec<_>>(), pass.size()));
        judged.extend(pass.judge(&due, |books, bundles| Survey::answers(books, bundles, shared.pace))?);

        let mut books = Books::new(topology, own.config.timing, now);
        books.roster.extend(roster(all.iter()));
        let switches = all.iter().filter(|one| !one.is_host);
        books.presume(switches.filter_map(|one| Some((one.name.as_str(), one.enrolment.as_ref()?.reported.end))));
        let (bundles, answers) = judged.into_iter().unzip();
        Ok((Survey::of(&books, &hosts, &shared.watch(&own), bundles, answers), moved))
    };
    let mut survey;
    (survey, *sweep) = server.pass(sources, (span, now), work).await?;
    survey.others.extend(misreported(server, round, sources, span).await?);
    Ok(survey)
}
