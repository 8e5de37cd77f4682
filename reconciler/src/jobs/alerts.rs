//! Checks every link, host and source as each window or minute comes in, and keeps the findings in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::diagnose::rules::{self, Case};
use ledger::findings::evaluate::Survey;
use ledger::findings::lifecycle::{self, Action, NEWS};
use ledger::findings::links::Look;
use ledger::findings::silence::Silence;
use ledger::findings::{Evidence, Finding, Pace, Sighting, Watch, number, services};
use ledger::model::time::{Span, Time};
use ledger::query::figures::Options;
use ledger::samples::books::Books;
use ledger::summary::attendance::Attendance;
use ledger::topology::discovery::Names;
use ledger::topology::{Bundle, Topology};
use terminal::now;
use tokio::time::{Instant, sleep};

use super::host_causes;
use crate::notify;
use crate::pipeline::{self, Rhythm};
use crate::query::links;
use crate::query::samples::Reading;
use crate::state::{Latest, Live, Server};
use crate::store::packing::unpack;
use crate::store::summaries::Kind;
use crate::store::{Desk, Source, Which, roster};

/// The most answers that one look works out in full. The others keep their brief ones until a later look.
const EXAMINED: usize = 16;

/// With more reports than this, a look takes the links inside sites from their stored minutes.
const MOST_REPORTS: f64 = 5000.0;

/// What one look has in hand.
struct Round {
    pub now: Time,
    pub pace: Pace,
    pub topology: Arc<Topology>,
    pub findings: Vec<Finding>,
    silences: Vec<Silence>,
}

impl Round {
    pub fn watch<'a>(&'a self, server: &'a Server) -> Watch<'a> {
        let (policy, Self { now, pace, silences, findings, .. }) = (&server.config.telling.policy, self);
        Watch { now: *now, started: server.started, pace: *pace, policy, silences, findings }
    }
}

impl Server {
    /// Saves a finding, and posts what is to be sent of it.
    pub async fn record(
        &self,
        desk: &mut Desk,
        finding: &Finding,
        evidence: Option<&Evidence>,
        action: Option<Action>,
    ) -> Result<()> {
        desk.save(finding, evidence, self.pace()).await?;
        let Some(action) = action else { return Ok(()) };
        tracing::info!("{} {}: {}", finding.id, action.name(), finding.summary);
        let latest = desk.answers(finding).await?.latest;
        for letter in notify::letters(&self.config, finding, action, latest.as_ref(), now()) {
            desk.post(&letter).await?;
        }
        Ok(())
    }

    async fn diagnose(&self, round: &Round, host: &str, sources: &[Source], span: Span) -> Result<Evidence> {
        let Some(source) = sources.iter().find(|source| source.is_host && source.name == host) else {
            return Ok(Evidence::default());
        };
        let (facts, span) =
            (self.with_zone(source, self.store.facts(&[source]).await?.at(source, span.end)), span.widen(rules::LEAD));
        let (involved, name, span) = (
            host_causes::with_its_switches(&round.topology, source, sources),
            host.to_owned(),
            Span::new(span.start, span.end.min(round.now)),
        );
        let diagnose = move |books: &mut Books| rules::diagnose(&Case::from_books(books, &name, span, facts));
        let diagnosis = self.with_books(Reading::of(&round.topology, &involved, span, round.now), diagnose).await?;
        Ok(Evidence { host: Some(host.into()), diagnosis: Some(diagnosis), ..Evidence::default() })
    }
}

/// One link's answer in full, just as `explain` gives it.
async fn examine(server: &Arc<Server>, bundle: Bundle, span: Span, now: Time) -> Result<Explanation> {
    let options = Options { rows: 10, teams: server.config.teams.clone(), ..Options::default() };
    let link = links::link(server, server.topology_at(span.end), bundle, span.end, span);
    links::explain(server, link, span, options, now).await
}

/// Of the services' own hosts alone.
async fn misreported(
    server: &Arc<Server>,
    round: &Arc<Round>,
    sources: &[Source],
    span: Span,
) -> Result<Vec<Sighting>> {
    let batches = server.store.said(&round.topology, span).await?.batches;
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

/// It is given up if the time that findings are up to is no longer `looked_at` when it is done.
async fn look(server: &Arc<Server>, now: Time, looked_at: Time) -> Result<()> {
    let store = &server.store;
    let pace = server.pace();
    let span = Span::new(now - pace.look, now);
    pipeline::catch_up(server, span, pipeline::Which::All, Instant::now() + pace.look).await?;
    let since = span.start - pace.fresh - NEWS;
    let sources = server.recent_sources().await?;
    let (findings, silences) = (store.findings(Which::Watched(since)).await?, store.silences(since).await?);
    let round = Arc::new(Round { now, pace, topology: server.topology_at(now), findings, silences });
    let lately = Span::new(now - NEWS.max(pace.look), now);
    let hosts =
        if store.occurrences(lately).await?.is_empty() { Vec::new() } else { server.fleet(&sources, lately).await? };
    let hosts: Vec<_> = hosts.into_iter().map(|(_, host)| host).collect();
    let known_until = links::present(server).await?.min(now);
    let answers =
        links::all(server, Span::new(span.start, known_until), &Survey::options(), known_until, MOST_REPORTS).await?;
    let mut attendance = Attendance::default();
    for minute in store.fleet_summaries(Kind::Attendance, span).await? {
        attendance.merge(unpack(&minute.body)?);
    }
    let watch = round.watch(server);
    let mut books = Books::new(&round.topology, server.config.timing, now);
    books.roster.extend(roster(sources.iter()));
    let survey = Survey::of(&books, &attendance, &hosts, &watch, &answers);
    let mut sightings = [survey.others, misreported(server, &round, &sources, span).await?].concat();
    let mut evidence = BTreeMap::new();
    let mut budget = 0..EXAMINED;
    for (bundle, answer) in &answers {
        let look = Look { topology: &round.topology, bundle, answer };
        let examined = match look.to_examine(&watch).filter(|_| budget.next().is_some()) {
            // A span that is too much to read costs only the suspects and the squeezed.
            Some(span) => {
                let span = Span::new(span.start, known_until);
                Some(examine(server, bundle.clone(), span, known_until).await.unwrap_or_else(|_| answer.clone()))
            }
            None => None,
        };
        for sighting in look.sightings(&watch, examined.as_ref()) {
            let explanation = examined
                .clone()
                .filter(|_| sighting.headline.is_some())
                .or_else(|| watch.live(&sighting.subject).is_none().then(|| answer.clone()));
            evidence.extend(
                explanation.map(|answer| {
                    (sighting.subject.key(), Evidence { explanation: Some(answer), ..Evidence::default() })
                }),
            );
            sightings.push(sighting);
        }
    }
    for (sighting, host, span) in survey.hosts {
        if watch.wants_evidence(&sighting.subject) && watch.is_news(&sighting) {
            evidence.extend(
                server.diagnose(&round, &host, &sources, span).await.map(|found| (sighting.subject.key(), found)),
            );
        }
        sightings.push(sighting);
    }

    let mut desk = store.desk().await?;
    // Another server may have looked since, and people may have acknowledged things.
    if desk.looked_at == looked_at && (now > looked_at || looked_at > terminal::now()) {
        let (before, mut last) = (desk.findings(Which::Watched(since)).await?, desk.last_finding);
        let new_id = || {
            last += 1;
            format!("F-{last}")
        };
        let seen: BTreeSet<String> = sightings.iter().map(|sighting| sighting.subject.key()).collect();
        let (mut after, actions) =
            lifecycle::advance(&Watch { findings: &before, ..watch }, sightings, &survey.unseen, new_id);
        for (place, finding) in after.iter_mut().enumerate() {
            let is_new = place >= before.len() && seen.contains(&finding.key);
            let found = evidence
                .get(&finding.key)
                .filter(|_| is_new || finding.state.is_live())
                .cloned()
                .or(is_new.then(Evidence::default));
            found.iter().for_each(|found| {
                finding.examined(now, found.explanation.as_ref().is_some_and(|answer| answer.provisional))
            });
            if before.get(place) != Some(finding) {
                let found = found.map(|found| Evidence { at: now, summary: finding.summary.clone(), ..found });
                server.record(&mut desk, finding, found.as_ref(), actions.get(&place).copied()).await?;
            }
        }
        (desk.looked_at, desk.last_finding) = (now, last);
        desk.commit().await?;
    }
    if now >= server.started {
        let links = Arc::new(answers.into_iter().map(|(_, answer)| answer).collect());
        server.latest.send_replace(Latest { at: Some(now), links, error: None });
    }
    Ok(())
}

/// Explains a few earlier gaps again, and retracts those that late reports have closed.
async fn reconsider(server: &Arc<Server>, now: Time) -> Result<()> {
    for finding in server.store.findings(Which::ToReconsider(now)).await? {
        let span = Span::new(finding.start, finding.end);
        let answer =
            match finding.subject.link.as_deref().and_then(|link| server.topology_at(span.end).find_bundle(link)) {
                Some(bundle) => examine(server, bundle, span, now).await.ok(),
                None => None,
            };
        let mut desk = server.store.desk().await?;
        for mut finding in desk.findings(Which::Numbered(number(&finding.id).unwrap_or(0))).await? {
            let action = finding.reconsider(answer.as_ref(), span, now);
            let evidence = answer.clone().map(|answer| Evidence {
                at: now,
                summary: finding.summary.clone(),
                explanation: Some(answer),
                ..Evidence::default()
            });
            server.record(&mut desk, &finding, evidence.as_ref(), action).await?;
        }
        desk.commit().await?;
    }
    Ok(())
}

/// Returns when to look next: at once, while it is looking at what was missed when no server ran.
async fn step(server: &Arc<Server>) -> Result<Time> {
    let looked_at = server.store.watched().await?.end;
    let next = (looked_at + server.pace().look / 2).max(now() - server.config.retention);
    let is_past = next < server.started;
    host_causes::catch_up(server, server.config.timing.window).await?;
    let at = if is_past { next } else { now() };
    look(server, at, looked_at).await?;
    reconsider(server, at).await?;
    if is_past {
        return Ok(at);
    }
    server.posted.notify_waiters();
    // For no more than a third of the time, unless that would leave some of it unwatched.
    let pause = (now().since(at) * 2).min(server.pace().look / 6);
    Ok(Rhythm::of(server, &server.recent_sources().await?).next(now() + pause))
}

pub async fn keep_watch(live: &Live) {
    loop {
        let server = live.now();
        let next = step(&server).await.unwrap_or_else(|error| {
            tracing::warn!("cannot look for findings: {error:#}");
            server
                .latest
                .send_modify(|latest| latest.error = Some(ledger::model::text::fit(&format!("{error:#}"), 300)));
            now() + server.config.timing.window.max(Duration::from_secs(1))
        });
        drop(server);
        sleep(next.since(now())).await;
    }
}
