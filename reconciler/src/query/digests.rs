//! Answers about a large fleet's links between sites, from digests that are made as they are needed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::{Explanation, Verdict};
use ledger::model::time::{Span, Time};
use ledger::query::coverage::Coverage;
use ledger::query::explain::{self, HISTORY, Options};
use ledger::samples::books::{Books, MAX_WINDOW};
use ledger::summary::digest::{Digested, MINUTE, minutes};
use ledger::summary::rollup;
use ledger::topology::{Bundle, Port, Topology};
use terminal::now;

use crate::state::Server;
use crate::store::{Reach, Source, TooMuch};

/// A question makes do with digests of this age. The server's own looks renew them more often.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// The most minutes that are digested for one question.
const MOST: usize = 25;

/// One link's digests, at hand.
pub struct Dossier {
    topology: Arc<Topology>,
    sources: Arc<Vec<Source>>,
    bundle: Bundle,
    digested: Digested,
    /// What the ports' counters are needed for, and the time that the digests are up to.
    span: Span,
    now: Time,
}

impl Server {
    /// The minutes of `span` that have no digest or a stale one, and the time that the others are up to.
    async fn undigested(&self, span: Span, patience: Duration) -> Result<(Vec<Span>, Time)> {
        let (made, timing, now) = (self.store.digested(span).await?, self.config.timing, now());
        let (mut wanted, mut until) = (Vec::new(), now);
        for minute in minutes(Span::new(span.start, span.end.min(timing.horizon(now)))) {
            match made.get(&minute.start) {
                Some(made) if !made.is_stale(minute, timing, now, patience) => {
                    until = if made.is_whole(minute, timing) { until } else { until.min(made.at) };
                }
                None if timing.horizon(now - patience) <= minute.start => {
                    until = until.min(minute.start + Duration::from_secs(1))
                }
                _ => wanted.push(minute),
            }
        }
        Ok((wanted, until))
    }

    /// Makes the digests of `span`, which is of whole minutes, that are needed. Returns the time that they are up to.
    async fn digest(self: &Arc<Self>, span: Span, patience: Duration) -> Result<Time> {
        let (wanted, until) = self.undigested(span, patience).await?;
        if wanted.is_empty() {
            return Ok(until);
        } else if wanted.len() > MOST {
            return Err(TooMuch.into());
        }
        let server = Arc::clone(self);
        // By itself, so that the lock is held until the work ends even if the question is given up.
        let work = async move {
            let (_turn, now) = (server.digesting.lock().await, now());
            let ((wanted, until), sources) = (server.undigested(span, patience).await?, server.sources().await?);
            for run in wanted.chunk_by(|a, b| a.end == b.start).flat_map(|run| run.chunks(5)) {
                let run = run[0].hull(run[run.len() - 1]);
                server.pass(&sources, (run, now), |pass| pass.digest(None)).await?;
            }
            Ok(until.min(now))
        };
        tokio::spawn(work).await?
    }

    /// Fails with [`TooMuch`] if the digests of `span` cannot be had. Those of its `history` are taken if they can.
    pub async fn dossier(
        self: &Arc<Self>,
        (topology, bundle): (&Arc<Topology>, &Bundle),
        sources: &Arc<Vec<Source>>,
        (span, history): (Span, Duration),
        (now, patience): (Time, Duration),
    ) -> Result<Dossier> {
        let ((key, _), timing) = (rollup::key(topology, bundle).ok_or(TooMuch)?, self.config.timing);
        let needed = span.widen(Books::margin(topology, timing) - MAX_WINDOW);
        let whole = Span::new((needed.start - history).floor(MINUTE), needed.end);
        let until = self.digest(whole, patience).await?;
        let mut packed = self.store.digests(Some(&key), whole).await?;
        if packed.unbroken(&key).is_none_or(|start| start > needed.start) {
            return Err(TooMuch.into());
        }
        let memory = self.memory_for(packed.weight()).await?;
        let digested = tokio::task::spawn_blocking(move || packed.unpack().inspect(|_| drop(memory))).await??;
        let (topology, sources, span) =
            (Arc::clone(topology), Arc::clone(sources), Span::new(span.start - history, span.end));
        Ok(Dossier { topology, sources, bundle: bundle.clone(), digested, span, now: now.min(until) })
    }

    /// Runs `work` on books that have the digests, and the counters of the link's own ports and of `ports`.
    pub async fn with_dossier<T: Send + 'static>(
        &self,
        dossier: &mut Dossier,
        ports: Vec<Port>,
        work: impl FnOnce(&Books, &Bundle) -> T + Send + 'static,
    ) -> Result<T> {
        let (topology, bundle, timing, now) =
            (Arc::clone(&dossier.topology), dossier.bundle.clone(), self.config.timing, dossier.now);
        let ports: HashSet<Port> = ports.into_iter().chain(bundle.switch_ports()).map(|port| port.key()).collect();
        let switches: BTreeSet<&String> = ports.iter().map(|port| &port.device).collect();
        let sources: Vec<&Source> =
            dossier.sources.iter().filter(|one| !one.is_host && switches.contains(&one.name)).collect();
        let around = dossier.span.widen(Books::margin(&topology, timing));
        let packed =
            self.store.reports(&sources, Reach { hosts: around, switches: around }, super::samples::UNASKED).await?;
        let digested = std::mem::take(&mut dossier.digested);
        let done = tokio::task::spawn_blocking(move || {
            let mut books = Books::new(&topology, timing, now);
            packed.enter_ports(&mut books, &ports)?;
            books.digested = digested;
            anyhow::Ok((work(&books, &bundle), books.digested))
        });
        let answer;
        (answer, dossier.digested) = done.await??;
        Ok(answer)
    }

    /// A gap is explained a second time, with the ports that may hold it.
    pub async fn explain_from_digests(
        self: &Arc<Self>,
        link: (&Arc<Topology>, &Bundle),
        sources: &Arc<Vec<Source>>,
        (span, options): (Span, Options),
        when: (Time, Duration),
    ) -> Result<Explanation> {
        let (is_brief, history) = (options.brief, if options.brief { Duration::ZERO } else { HISTORY });
        let mut dossier = match self.dossier(link, sources, (span, history), when).await {
            Err(error) if error.is::<TooMuch>() && !is_brief => {
                self.dossier(link, sources, (span, Duration::ZERO), when).await?
            }
            dossier => dossier?,
        };
        let explain = move |books: &Books, bundle: &Bundle| explain::explain(books, bundle, span, &options);
        let answer = self.with_dossier(&mut dossier, Vec::new(), explain.clone()).await?;
        if is_brief || answer.directions.iter().all(|way| way.verdict != Verdict::Gap) {
            return Ok(answer);
        }
        let busiest = dossier.digested.coverage(span).openings;
        let ports = busiest.iter().filter_map(|one| Port::parse(&one.occupant.port)).collect();
        self.with_dossier(&mut dossier, ports, explain).await
    }

    pub async fn coverage_from_digests(self: &Arc<Self>, sources: &Arc<Vec<Source>>, span: Span) -> Result<Coverage> {
        let (whole, topology) = (Span::new(span.start.floor(MINUTE), span.end), self.topology_at(span.end));
        self.digest(whole, PATIENCE).await?;
        let (coverage, mut answers) = (self.store.digests(None, whole).await?.unpack()?.coverage(span), Vec::new());
        for bundle in topology.wan_bundles().collect::<Vec<_>>() {
            let asked = (span, Options::default());
            answers.push(self.explain_from_digests((&topology, &bundle), sources, asked, (now(), PATIENCE)).await?);
        }
        Ok(coverage.with_gaps(&answers))
    }

    /// Each link between sites in brief: from digests, or where those cannot be had from rollups.
    pub async fn wan_from_digests(
        self: &Arc<Self>,
        sources: &Arc<Vec<Source>>,
        (span, options): (Span, &Options),
        when: (Time, Duration),
    ) -> Result<Vec<(Bundle, Explanation)>> {
        let (topology, mut all) = (self.topology_at(span.end), Vec::new());
        for bundle in topology.watched_wan() {
            let answer =
                match self.explain_from_digests((&topology, &bundle), sources, (span, options.clone()), when).await {
                    Err(error) if error.is::<TooMuch>() => {
                        self.explain_from_rollups(&topology, &bundle, span, options).await?
                    }
                    answer => Some(answer?),
                };
            all.extend(answer.map(|answer| (bundle, answer)));
        }
        Ok(all)
    }
}
