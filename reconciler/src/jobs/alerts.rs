//! Checks every link, host and source as each window or minute comes in, and keeps the findings in step.

mod shares;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::diagnose::rules::{self, Case};
use ledger::findings::evaluate::{Seen, Survey};
use ledger::findings::hosts::HostSighting;
use ledger::findings::links::Look;
use ledger::findings::paging::NEWS;
use ledger::findings::renames::Renames;
use ledger::findings::silence::Silence;
use ledger::findings::{
    Evidence, Finding, Pace, Paging, Sighting, Watch, certificates, database, lifecycle, number, services,
};
use ledger::model::intervals::Intervals;
use ledger::model::time::{Span, Time};
use ledger::query::figures::Options;
use ledger::samples::books::Books;
use ledger::summary::attendance::Attendance;
use ledger::topology::discovery::Names;
use ledger::topology::{Bundle, Topology};
use terminal::now;
use tokio::time::{Instant, sleep};

use super::host_causes;
use super::record::Step;
use crate::failure::describe;
use crate::notify::routing_keys;
use crate::pipeline::{self, Rhythm};
use crate::query::check::{self, Check};
use crate::query::links;
use crate::query::samples::Reading;
use crate::state::{Latest, Live, Server};
use crate::store::packing::unpack;
use crate::store::summaries::Kind;
use crate::store::{Source, Which, Whose, roster};

/// The most answers that one look works out in full. The others keep their brief ones until a later look.
const EXAMINED: usize = 16;

/// What one look has in hand.
struct Round {
    pub now: Time,
    /// When the look before was.
    looked_at: Time,
    pub pace: Pace,
    pub topology: Arc<Topology>,
    pub findings: Vec<Finding>,
    silences: Vec<Silence>,
    /// Since the look before, and the silences that have other scopes for that.
    renames: Renames,
    moved: Vec<Silence>,
    downtime: Intervals,
}

impl Round {
    pub fn watch<'a>(&'a self, server: &'a Server) -> Watch<'a> {
        Watch {
            now: self.now,
            started: server.started,
            downtime: &self.downtime,
            pace: self.pace,
            topology: &self.topology,
            policy: &server.config.telling.policy,
            silences: &self.silences,
            findings: &self.findings,
        }
    }

    /// The stored findings, after all that happened to them since the look before.
    fn take_up(&self, server: &Server, stored: &[Finding]) -> Vec<Finding> {
        let renamed: Vec<_> = stored.iter().map(|finding| self.renames.of_finding(finding.clone(), self.now)).collect();
        lifecycle::resume(&Watch { findings: &renamed, ..self.watch(server) }, self.looked_at)
    }
}

impl Server {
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
    let answer = links::explain(server, link, span, options.clone(), now).await?;
    links::with_detours(server, answer, &options, now).await
}

/// Adds who was squeezed where the traffic of a link that is down has overloaded others, which a brief answer leaves out.
async fn examine_failovers(server: &Arc<Server>, answers: &mut links::Answers, until: Time) {
    let options = Options { rows: 10, ..Options::default() };
    for (_, answer) in answers.iter_mut().filter(|(_, one)| one.moved_away().any(|moved| !moved.overloaded.is_empty()))
    {
        if let Ok(in_full) = links::with_detours(server, answer.clone(), &options, until).await {
            *answer = in_full;
        }
    }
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
    let (theirs, _) = server.store.within_reach(&theirs);
    if theirs.is_empty() {
        return Ok(Vec::new());
    }
    let (own, shared) = (Arc::clone(server), Arc::clone(round));
    let reading = Reading::of(&round.topology, &theirs, span, round.now).unasked();
    server.with_books(reading, move |books| services::sightings(books, &shared.watch(&own))).await
}

/// What one look has made out.
#[derive(Default)]
struct Sighted {
    sightings: Vec<Sighting>,
    /// By the finding's key.
    evidence: BTreeMap<String, Evidence>,
    unseen: BTreeSet<String>,
}

impl Sighted {
    fn add(&mut self, sighting: Sighting, explanation: Option<&Explanation>) {
        let evidence = explanation.map(|answer| Evidence { explanation: Some(answer.clone()), ..Evidence::default() });
        self.evidence.extend(evidence.map(|evidence| (sighting.key.clone(), evidence)));
        self.sightings.push(sighting);
    }

    /// Those of the servers and their database.
    async fn add_own_troubles(&mut self, server: &Server, watch: &Watch<'_>) -> Result<()> {
        let notes = server.all_notes().await?;
        let in_use: Vec<_> =
            notes.certificates().into_iter().map(|(_, one)| (one.file.clone(), one.validity)).collect();
        self.sightings.extend(certificates::sightings(&in_use, watch));
        let outages = server.store.outages(watch.now - watch.pace.look).await?;
        self.sightings.extend(database::sightings(&outages, watch));
        self.unseen.extend(database::out_of_sight(&outages, watch));
        Ok(())
    }

    async fn add_links(&mut self, server: &Arc<Server>, watch: &Watch<'_>, answers: &links::Answers, until: Time) {
        let mut budget = 0..EXAMINED;
        for (bundle, answer) in answers {
            let look = Look { bundle, answer };
            let examined = match look.to_examine(watch).filter(|_| budget.next().is_some()) {
                // A span that is too much to read costs only the suspects and the squeezed.
                Some(span) => {
                    let examined = examine(server, bundle.clone(), Span::new(span.start, until), until).await;
                    Some(examined.unwrap_or_else(|_| answer.clone()))
                }
                None => None,
            };
            for sighting in look.sightings(watch, examined.as_ref()) {
                let in_full = examined.as_ref().filter(|_| sighting.headline.is_some());
                let explanation = in_full.or(watch.finding(&sighting).is_none().then_some(answer));
                self.add(sighting, explanation);
            }
        }
    }

    async fn add_hosts(&mut self, server: &Server, round: &Round, sources: &[Source], mut all: Vec<HostSighting>) {
        let watch = round.watch(server);
        all.sort_by_key(|one| std::cmp::Reverse(one.sighting.parts.iter().map(|part| part.severity).max()));
        let mut budget = 0..EXAMINED;
        for HostSighting { sighting, host, span } in all {
            let finding = watch.finding(&sighting);
            let is_news = finding.is_none_or(|finding| sighting.parts.iter().any(|part| part.span.end > finding.end));
            if is_news && watch.wants_evidence(finding) && budget.next().is_some() {
                let found = server.diagnose(round, &host, sources, span).await;
                self.evidence.extend(found.map(|found| (sighting.key.clone(), found)));
            }
            self.sightings.push(sighting);
        }
    }
}

/// The ids of the findings whose page was refused, and whose routing key has been changed since.
async fn with_new_keys(server: &Server, watch: &Watch<'_>) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for finding in watch.findings.iter().filter(|one| one.state.is_live() && one.paging == Paging::Refused) {
        let sent_with = server.store.routing_key_of(number(&finding.id).unwrap_or(0)).await?;
        let both = watch.rules(&finding.subject).route.zip(sent_with);
        if both.is_some_and(|(route, sent_with)| routing_keys::has_changed(&route, &sent_with)) {
            ids.push(finding.id.clone());
        }
    }
    Ok(ids)
}

/// Returns false if it is given up, as another server has looked, or a person has moved a finding meanwhile.
async fn conclude(server: &Server, round: &Round, mut sighted: Sighted) -> Result<bool> {
    let since = Round::since(round.now, round.pace);
    let watch = round.watch(server);
    let Round { now, looked_at, .. } = *round;
    let mended = with_new_keys(server, &watch).await?;
    let mut desk = server.store.desk().await?;
    let mut before = desk.findings(Which::Watched(since)).await?;
    let is_unmoved =
        before.iter().map(|one| (&one.id, one.state)).eq(round.findings.iter().map(|one| (&one.id, one.state)));
    if desk.looked_at != looked_at || (now <= looked_at && looked_at <= terminal::now()) || !is_unmoved {
        return Ok(false);
    }
    before.iter_mut().filter(|one| mended.contains(&one.id)).for_each(Finding::retry_now);
    let mut last = desk.last_finding;
    let new_id = || {
        last += 1;
        format!("F-{last}")
    };
    let findings = round.take_up(server, &before);
    let (mut after, actions) =
        lifecycle::advance(&Watch { findings: &findings, ..watch }, sighted.sightings, &sighted.unseen, new_id);
    for (place, finding) in after.iter_mut().enumerate() {
        let was_live = before.get(place).is_none_or(|before| before.state.is_live());
        let found = was_live.then(|| sighted.evidence.remove(&finding.key)).flatten();
        let found = found.or((place >= before.len()).then(Evidence::default));
        if let Some(found) = &found {
            finding.examined(now, found.explanation.as_ref().is_some_and(|answer| answer.provisional));
        }
        if before.get(place) != Some(finding) {
            let evidence = found.map(|found| Evidence { at: now, summary: finding.summary.clone(), ..found });
            let step = Step { evidence, action: actions.get(&place).copied(), ..Step::default() };
            server.record(&mut desk, finding, step).await?;
        }
    }
    for silence in &round.moved {
        desk.save_silence(silence).await?;
    }
    desk.looked_at = now;
    desk.last_finding = last;
    desk.commit().await.map(|()| true)
}

/// The time of this server's last look, and the topology that it had: a reload can be dated before a look that missed it.
type Last = Option<(Time, Arc<Topology>)>;

impl Round {
    /// Findings that ended after this may still be taken up again.
    fn since(now: Time, pace: Pace) -> Time {
        now - pace.look - pace.fresh - NEWS
    }

    async fn read(server: &Server, now: Time, looked_at: Time, last: &Last) -> Result<Self> {
        let store = &server.store;
        let pace = server.pace().after(now.since(looked_at));
        let since = Self::since(now, pace);
        let findings = store.findings(Which::Watched(since)).await?;
        let topology = server.topology_at(now);
        let changed_at = server.eras.start(now);
        let is_the_last = |(at, _): &(Time, _)| at.distance(looked_at) < Duration::from_millis(1);
        let before = last.clone().filter(is_the_last).map_or_else(|| server.topology_at(looked_at), |(_, own)| own);
        let renames =
            if Arc::ptr_eq(&before, &topology) { Renames::default() } else { Renames::between(&before, &topology) };
        let mut silences = store.silences(since).await?;
        let mut moved = Vec::new();
        for silence in silences.iter_mut().filter(|silence| silence.made_at < changed_at) {
            if let Some(scope) = renames.of_scope(&silence.scope) {
                silence.scope = scope;
                moved.push(silence.clone());
            }
        }
        let downtime = server.downtime(Span::new(since, Time::MAX)).await?;
        let mut round =
            Self { now, looked_at, pace, topology, findings: Vec::new(), silences, moved, renames, downtime };
        round.findings = round.take_up(server, &findings);
        Ok(round)
    }
}

/// For when a check has failed. If a worker of the database is why, that must page, whatever else cannot be seen.
async fn look_at_the_workers_alone(server: &Server, last: &Last) -> Result<()> {
    let outages = server.store.outages(now() - server.pace().fresh).await?;
    if !outages.is_empty() {
        let round = Round::read(server, now(), server.store.watched().await?.end, last).await?;
        let mut sighted = Sighted::default();
        sighted.add_own_troubles(server, &round.watch(server)).await?;
        conclude(server, &round, sighted).await?;
        server.posted.notify_waiters();
    }
    Ok(())
}

async fn look(server: &Arc<Server>, now: Time, looked_at: Time, last: &mut Last) -> Result<()> {
    let store = &server.store;
    let pace = server.pace().after(now.since(looked_at));
    let span = Span::new(now - pace.look, now);
    pipeline::catch_up(server, span, pipeline::Which::All, Instant::now() + pace.look).await?;
    let sources = server.recent_sources().await?;
    note_uptime(server).await?;
    let changed_at = server.eras.start(now);
    let round = Arc::new(Round::read(server, now, looked_at, last).await?);
    let lately = Span::new(now - NEWS.max(pace.look), now);
    let hosts =
        if store.occurrences(lately).await?.is_empty() { Vec::new() } else { server.fleet(&sources, lately).await? };
    let fleet: Vec<_> = hosts.into_iter().map(|(_, host)| host).collect();
    let known_until = links::present(server).await?.min(now);
    let mut answers = check::answers(server, span.start, known_until).await?;
    for (bundle, answer) in answers.iter_mut().filter(|_| changed_at > span.start && changed_at < known_until) {
        if (Look { bundle, answer }).was_regrouped() {
            let since_then = examine(server, bundle.clone(), Span::new(changed_at, known_until), known_until).await;
            since_then.into_iter().for_each(|own| *answer = own);
        }
    }
    examine_failovers(server, &mut answers, known_until).await;
    let mut attendance = Attendance::default();
    for minute in store.fleet_summaries(Kind::Attendance, span).await? {
        attendance.merge(unpack(&minute.body)?);
    }
    let watch = round.watch(server);
    let mut books = Books::new(&round.topology, server.config.timing, now);
    books.roster.extend(roster(sources.iter()));
    let seen =
        Seen { books: &books, attendance: &attendance, fleet: &fleet, teams: &server.config.teams, links: &answers };
    let survey = Survey::of(seen, &watch);

    let mut sighted = Sighted { unseen: survey.unseen, ..Sighted::default() };
    for sighting in survey.others {
        let link = sighting.subject.link.as_ref().filter(|_| watch.wants_evidence(watch.finding(&sighting)));
        let answer = link.and_then(|link| answers.iter().find(|(bundle, _)| bundle.has(link)));
        let is_current = sighting.parts.iter().any(|part| now.since(part.span.end) <= pace.fresh);
        let answer = answer.filter(|_| is_current || watch.finding(&sighting).is_none());
        sighted.add(sighting, answer.map(|(_, answer)| answer));
    }
    sighted.add_own_troubles(server, &watch).await?;
    sighted.sightings.extend(misreported(server, &round, &sources, span).await?);
    sighted.add_links(server, &watch, &answers, known_until).await;
    sighted.add_shares(server, &round, &answers, Span::new(span.start, known_until)).await?;
    sighted.add_hosts(server, &round, &sources, survey.hosts).await;
    if conclude(server, &round, sighted).await? {
        *last = Some((now, Arc::clone(&round.topology)));
    }
    if now >= server.started {
        let links = check::without_bundles(answers);
        let mut listed = server.listed.lock().await;
        Check::of(span, known_until, &links).publish(server).await?;
        *listed = (span, links);
        server.latest.send_replace(Latest { at: Some(now), error: None });
    }
    Ok(())
}

/// Explains a few earlier gaps again, and retracts those that late reports have closed.
async fn reconsider(server: &Arc<Server>, now: Time) -> Result<()> {
    for finding in server.store.findings(Which::ToReconsider(now)).await? {
        let span = finding.evidence_span();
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
            server.record(&mut desk, &mut finding, Step { evidence, action, ..Step::default() }).await?;
        }
        desk.commit().await?;
    }
    Ok(())
}

/// Returns when to look next: at once, while it is looking at what was missed when no server ran.
async fn step(server: &Arc<Server>, last: &mut Last) -> Result<Time> {
    let looked_at = server.store.watched().await?.end;
    let next = (looked_at + server.pace().look / 2).max(now() - server.config.retention);
    let is_past = next < server.started;
    if !Rhythm::of(server).await?.is_shared() {
        host_causes::catch_up(server, Whose::All, server.config.timing.window).await?;
    }
    let at = if is_past { next } else { now() };
    look(server, at, looked_at, last).await?;
    reconsider(server, at).await?;
    if is_past {
        return Ok(at);
    }
    server.posted.notify_waiters();
    // For no more than a third of the time, unless that would leave some of it unwatched.
    let pause = (now().since(at) * 2).min(server.pace().look / 6);
    Ok(Rhythm::of(server).await?.next(now() + pause))
}

/// While a server hangs its switches are not read, and their silence is not their fault.
async fn note_uptime(server: &Server) -> Result<()> {
    if server.are_all_running() { server.store.note_uptime(server.started, now()).await } else { Ok(()) }
}

async fn keep_noting_uptime(live: &Live) {
    loop {
        let server = live.now();
        // A look that fails for the same reason says why.
        note_uptime(&server).await.ok();
        drop(server);
        sleep(Duration::from_secs(1)).await;
    }
}

pub async fn keep_watch(live: &Live) {
    tokio::join!(keep_noting_uptime(live), keep_looking(live));
}

async fn keep_looking(live: &Live) {
    let mut last = None;
    loop {
        let server = live.now();
        let outcome = server.store.unless_a_worker_goes(step(&server, &mut last)).await;
        if outcome.is_err() {
            look_at_the_workers_alone(&server, &last).await.ok();
        }
        let next = outcome.unwrap_or_else(|error| {
            tracing::warn!("cannot look for findings: {}", describe(&*error));
            server.latest.send_modify(|latest| latest.error = Some(ledger::model::text::fit(&describe(&*error), 300)));
            now() + server.config.timing.window.max(Duration::from_secs(1))
        });
        drop(server);
        sleep(next.since(now())).await;
    }
}
