//! Looks at the latest books every window, and keeps the findings in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::diagnose::rules::{self, Case};
use ledger::findings::lifecycle::{self, Action, NEWS};
use ledger::findings::links::Look;
use ledger::findings::silence::Silence;
use ledger::findings::{Evidence, Finding, Pace, Watch, number};
use ledger::model::time::{Span, Time};
use ledger::query::explain::{self, HISTORY, Options};
use ledger::samples::books::Books;
use ledger::summary::digest::MINUTE;
use ledger::topology::LinkKind;
use ledger::topology::{Bundle, Topology};
use terminal::now;
use tokio::time::{Instant, sleep};

use super::host_causes;
use super::survey::{self, Sweep};
use crate::notify;
use crate::query::digests::PATIENCE;
use crate::query::samples::{Reading, involved};
use crate::state::{Live, Server};
use crate::store::{Desk, Source, Which};

/// The most answers that one look works out in full. The others keep their brief ones until a later look.
const EXAMINED: usize = 16;

/// The latest look, for questions about the present.
#[derive(Default)]
pub struct Latest {
    pub at: Option<Time>,
    pub links: Arc<Vec<Explanation>>,
    pub error: Option<String>,
}

impl Latest {
    /// None, if the look is older than `age`.
    pub fn fresh(&self, age: Duration) -> Arc<Vec<Explanation>> {
        self.at.filter(|&at| now().since(at) <= age).map(|_| Arc::clone(&self.links)).unwrap_or_default()
    }
}

/// What one look has in hand.
pub struct Round {
    pub now: Time,
    pub pace: Pace,
    pub topology: Arc<Topology>,
    pub is_large: bool,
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
    pub fn pace(&self) -> Pace {
        Pace::of(&self.topology, self.config.timing)
    }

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

    async fn examine(
        self: &Arc<Self>,
        topology: &Arc<Topology>,
        bundle: Bundle,
        sources: &Arc<Vec<Source>>,
        span: Span,
        now: Time,
    ) -> Result<Explanation> {
        let options = Options { rows: 10, teams: self.config.teams.clone(), ..Options::default() };
        if topology.kind(&bundle) == LinkKind::Wan && self.needs_digests(topology, sources, span, now) {
            return self.explain_from_digests((topology, &bundle), sources, (span, options), (now, PATIENCE)).await;
        }
        let sources = involved(topology, &bundle, sources);
        let reading = Reading { history: HISTORY, ..Reading::of(topology, &sources, span, now) };
        self.with_books(reading, move |books| explain::explain(books, &bundle, span, &options)).await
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

async fn look(server: &Arc<Server>, now: Time, sweep: &mut Sweep) -> Result<()> {
    let (store, pace) = (&server.store, server.pace());
    let (since, sources) = (now - pace.look - pace.fresh - NEWS, server.sources().await?);
    let (findings, silences) = (store.findings(Which::Watched(since)).await?, store.silences(since).await?);
    let is_large = server.is_large(&sources, Span::new(now, now));
    let round = Arc::new(Round { now, pace, topology: server.topology_at(now), is_large, findings, silences });
    let lately = Span::new(now - NEWS.max(pace.look), now);
    let hosts =
        if store.occurrences(lately).await?.is_empty() { Vec::new() } else { server.fleet(&sources, lately).await? };
    let hosts = hosts.into_iter().map(|(_, host)| host).collect();
    let survey = survey::take(server, &round, (&sources, hosts), sweep).await?;

    let (watch, mut sightings, mut evidence, mut budget) =
        (round.watch(server), survey.others, BTreeMap::new(), 0..EXAMINED);
    for (bundle, answer) in survey.bundles.iter().zip(&survey.answers) {
        let look = Look { topology: &round.topology, bundle, answer };
        let examined = match look.to_examine(&watch).filter(|_| budget.next().is_some()) {
            // A span that is too much to read costs only the suspects and the squeezed.
            Some(span) => Some(
                server
                    .examine(&round.topology, bundle.clone(), &sources, span, now)
                    .await
                    .unwrap_or_else(|_| answer.clone()),
            ),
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
    if now > desk.looked_at || desk.looked_at > terminal::now() {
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
        server.latest.send_modify(|latest| {
            let (earlier, fresh) = (std::mem::take(&mut latest.links), survey.answers);
            let links = if is_large { survey::merged(&round, Arc::unwrap_or_clone(earlier), fresh) } else { fresh };
            *latest = Latest { at: Some(now), links: Arc::new(links), error: None };
        });
    }
    Ok(())
}

/// Explains a few earlier gaps again, and retracts those that late reports have closed.
async fn reconsider(server: &Arc<Server>, now: Time) -> Result<()> {
    for finding in server.store.findings(Which::ToReconsider(now)).await? {
        let (span, topology, sources) =
            (Span::new(finding.start, finding.end), server.topology_at(finding.end), server.sources().await?);
        let answer = match finding.subject.link.as_deref().and_then(|link| topology.find_bundle(link)) {
            Some(bundle) if server.needs_rollups(&topology, &sources, span, now) => {
                server.explain_from_rollups(&topology, &bundle, span, &Options::default()).await?
            }
            Some(bundle) => server.examine(&topology, bundle, &sources, span, now).await.ok(),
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

/// Returns whether it is still looking at the past: at what was missed while no server ran.
async fn step(server: &Arc<Server>, sweep: &mut Sweep) -> Result<bool> {
    let next = (server.store.watched().await?.end + server.pace().look / 2).max(now() - server.config.retention);
    let is_past = next < server.started;
    host_causes::catch_up(server, server.config.timing.window).await?;
    let at = if is_past { next } else { now() };
    look(server, at, sweep).await?;
    reconsider(server, at).await.map(|()| is_past)
}

pub async fn keep_watch(live: &Live) {
    let mut sweep = Sweep::default();
    loop {
        let (server, started) = (&live.now(), Instant::now());
        let window = server.config.timing.window;
        match step(server, &mut sweep).await {
            Ok(true) => continue,
            Ok(false) => server.posted.notify_waiters(),
            Err(error) => {
                tracing::warn!("cannot look for findings: {error:#}");
                server
                    .latest
                    .send_modify(|latest| latest.error = Some(ledger::model::text::fit(&format!("{error:#}"), 300)));
            }
        }
        // Just after a window's reports are in, and for no more than a third of the time, or in a large fleet a twelfth.
        let is_large = server.was_large.load(Ordering::Relaxed);
        let pause = (started.elapsed() * if is_large { 12 } else { 2 }).min(server.pace().look / 3);
        // A minute can be digested for good one window after its end, so that is the best time.
        let (next, minute) = ((now() + pause).floor(window) + window, (now() - window).floor(MINUTE) + MINUTE + window);
        let next = if is_large && pause * 2 > MINUTE { minute } else { next };
        sleep((next + Duration::from_millis(if is_large { 3000 } else { 800 }).min(window * 4 / 5)).since(now())).await;
    }
}
