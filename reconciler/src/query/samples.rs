//! Loads samples for the ledger to work on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::attribute::services::Batch;
use ledger::diagnose::fleet_correlation;
use ledger::model::host_health::Facts;
use ledger::model::time::{Span, Time};
use ledger::query::explain::{HISTORY, Options};
use ledger::samples::books::Books;
use ledger::summary::rollup::{self, LONG};
use ledger::topology::LinkKind;
use ledger::topology::history::History;
use ledger::topology::{Bundle, End, Port, Topology};
use tokio::sync::OwnedSemaphorePermit;

use crate::state::Server;
use crate::store::{MAX_BYTES, MAX_REPORTS, Reach, Source, TooMuch};

/// The server's own work has nobody waiting, and may read more than a question.
pub const UNASKED: usize = 4;
/// In a large fleet, an answer that would take more reports than this comes from digests or rollups.
const QUICK: f64 = 30_000.0;

/// The samples that an answer needs.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub topology: &'a Arc<Topology>,
    pub sources: &'a [&'a Source],
    pub span: Span,
    /// This much of the time before the span too, unless that would be too much to read.
    pub history: Duration,
    pub now: Time,
    /// How many times the limits of a question it may read.
    pub most: usize,
    /// The only ports of the switches that are needed, if not all are.
    pub ports: Option<&'a [Port]>,
}

impl<'a> Reading<'a> {
    pub fn of(topology: &'a Arc<Topology>, sources: &'a [&'a Source], span: Span, now: Time) -> Self {
        Self { topology, sources, span, history: Duration::ZERO, now, most: 1, ports: None }
    }

    pub fn after(self, history: Duration) -> Self {
        Self { history, ..self }
    }

    pub fn only(self, ports: &'a [Port]) -> Self {
        Self { ports: Some(ports), ..self }
    }

    pub fn unasked(self) -> Self {
        Self { most: UNASKED, ..self }
    }
}

pub fn at_an_end<'a>(bundle: &Bundle, sources: &'a [Source]) -> Vec<&'a Source> {
    let ports = || bundle.members.iter().flat_map(|link| &link.ends).filter_map(End::port);
    sources.iter().filter(|source| ports().any(|port| port.device == source.name)).collect()
}

/// Those whose samples bear on a link's books.
pub fn involved<'a>(topology: &Topology, bundle: &Bundle, sources: &'a [Source]) -> Vec<&'a Source> {
    if topology.kind(bundle) == LinkKind::Wan { sources.iter().collect() } else { at_an_end(bundle, sources) }
}

/// Services' packed batches, which hold every point from `since` on.
pub struct Said {
    batches: Vec<(String, Vec<u8>)>,
    pub since: Time,
}

impl Said {
    pub fn unpack(&self) -> Result<Vec<(String, Batch)>> {
        self.batches.iter().map(|(service, body)| Ok((service.clone(), wire::service::unpack(body)?))).collect()
    }

    pub fn divide(&self, books: &mut Books) -> Result<()> {
        self.unpack().map(|batches| books.divide_services(&batches, self.since))
    }
}

/// The times between two changes of the topology, with that of the few that were last asked for.
pub struct Eras {
    turns: Vec<Time>,
    built: Mutex<BTreeMap<usize, Arc<Topology>>>,
}

impl Eras {
    pub fn of(history: &History, last: &Arc<Topology>) -> Self {
        let always = Span::new(Time::from_nanos(i64::MIN), Time::from_nanos(i64::MAX));
        let turns: Vec<Time> = history.turns(always).into_iter().collect();
        Self { built: Mutex::new([(turns.len(), Arc::clone(last))].into()), turns }
    }
}

impl Server {
    pub fn topology_at(&self, at: Time) -> Arc<Topology> {
        let era = self.eras.turns.partition_point(|&turn| turn <= at);
        let mut built = self.eras.built.lock().unwrap_or_else(PoisonError::into_inner);
        if built.len() >= 4 && !built.contains_key(&era) {
            built.pop_first();
        }
        Arc::clone(built.entry(era).or_insert_with(|| Arc::new(self.history.at(at))))
    }

    /// Runs `work` on a thread that may block.
    pub async fn with_books<T: Send + 'static>(
        &self,
        reading: Reading<'_>,
        work: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T> {
        let Reading { sources, history, now, most, .. } = reading;
        let (topology, timing) = (Arc::clone(reading.topology), self.config.timing);
        let span = reading.span.widen(Books::margin(&topology, timing));
        let whole = Span::new(span.start - history, span.end);
        let packed = match self.store.reports(sources, Reach::around(whole), most).await {
            Err(error) if error.is::<TooMuch>() && !history.is_zero() => {
                self.store.reports(sources, Reach::around(span), most).await?
            }
            packed => packed?,
        };
        let (said, memory) = (self.said(&topology, whole).await?, self.memory_for(packed.bytes).await?);
        let ports = reading.ports.map(|ports| ports.iter().map(Port::key).collect());
        let done = tokio::task::spawn_blocking(move || {
            let (_memory, mut books) = (memory, Books::new(&topology, timing, now));
            match ports {
                Some(ports) => packed.enter_ports(&mut books, &ports),
                None => packed.enter(&mut books),
            }?;
            said.divide(&mut books)?;
            Ok(work(&mut books))
        });
        done.await?
    }

    /// Waits until that many packed bytes can be unpacked beside the others.
    pub async fn memory_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        Ok(Arc::clone(&self.memory).acquire_many_owned(u32::try_from(bytes.min(MAX_BYTES))?).await?)
    }

    /// What the services said that bears on `span`.
    pub async fn said(&self, topology: &Topology, span: Span) -> Result<Said> {
        let around = span.widen(ledger::attribute::services::REACH);
        let batches =
            if topology.services.is_empty() { Vec::new() } else { self.store.service_reports(around).await? };
        Ok(Said { batches, since: around.start })
    }

    /// About how many reports an answer about `span` has to read.
    pub fn reports_for(&self, topology: &Topology, sources: &[Source], span: Span, now: Time) -> f64 {
        let (timing, due) = (self.config.timing, Span::new(span.start, span.end.min(now)));
        let read = due.widen(Books::margin(topology, timing));
        let of = |source: &Source| {
            Some(source.enrolment.as_ref()?.reported.overlap(read)?.seconds() / timing.window.as_secs_f64())
        };
        sources.iter().filter_map(of).sum()
    }

    /// Whether a link between sites is explained from digests, and an owner found by rollups.
    pub fn needs_digests(&self, topology: &Topology, sources: &[Source], span: Span, now: Time) -> bool {
        self.is_large(sources, span)
            && self.reports_for(topology, sources, Span::new(span.start - HISTORY, span.end), now) > QUICK
    }

    pub fn is_too_much(&self, topology: &Topology, sources: &[Source], span: Span, now: Time) -> bool {
        self.reports_for(topology, sources, span, now) > MAX_REPORTS as f64 * 0.8
    }

    /// Whether a link between sites is explained from rollups: its span is long, or its samples are gone or too many.
    pub fn needs_rollups(&self, topology: &Topology, sources: &[Source], span: Span, now: Time) -> bool {
        span.duration() > LONG
            || span.start < now - self.config.retention
            || (!self.is_large(sources, span) && self.is_too_much(topology, sources, span, now))
    }

    /// The books of every link between sites, from rollups as they are.
    pub async fn wan_from_rollups(&self, span: Span, options: &Options) -> Result<Vec<Explanation>> {
        let (topology, mut answers) = (self.topology_at(span.end), Vec::new());
        for bundle in topology.wan_bundles().collect::<Vec<_>>() {
            answers.extend(self.explain_from_rollups(&topology, &bundle, span, options).await?);
        }
        Ok(answers)
    }

    /// `None` unless the bundle is between sites.
    pub async fn explain_from_rollups(
        &self,
        topology: &Topology,
        bundle: &Bundle,
        span: Span,
        options: &Options,
    ) -> Result<Option<Explanation>> {
        let Some((key, _)) = rollup::key(topology, bundle) else { return Ok(None) };
        let due = Span::new(span.start, span.end.min(terminal::now()));
        Ok(Some(self.store.rollup(&key, span).await?.explain(
            topology,
            bundle,
            if due.is_empty() { span } else { due },
            options,
        )))
    }

    /// A host that names no zone is in its site.
    pub fn with_zone(&self, host: &Source, mut facts: Facts) -> Facts {
        let mut interfaces = host.enrolment.iter().flat_map(|known| &known.interfaces);
        let site = interfaces.find_map(|own| {
            self.topology.site_of_interface(&Port { device: host.name.clone(), name: own.name.clone() }, &own.addresses)
        });
        if let Some(site) = site.filter(|_| !facts.is_empty()) {
            facts.entry("zone".into()).or_insert_with(|| site.into());
        }
        facts
    }

    /// Every host that reported in `span`, ended or not, with its causes.
    pub async fn fleet<'a>(
        &self,
        sources: &'a [Source],
        span: Span,
    ) -> Result<Vec<(&'a Source, fleet_correlation::Host)>> {
        let reported = |source: &&Source| {
            source.is_host && source.enrolment.as_ref().is_some_and(|known| known.reported.overlap(span).is_some())
        };
        let members: Vec<&Source> = sources.iter().filter(reported).collect();
        let (history, mut occurrences) = (self.store.facts(&members).await?, self.store.occurrences(span).await?);
        let host = |source: &'a Source| {
            let causes = occurrences.take(source);
            let at = causes.iter().map(|cause| cause.end).max().unwrap_or(span.end);
            (
                source,
                fleet_correlation::Host {
                    name: source.name.clone(),
                    facts: self.with_zone(source, history.at(source, at)),
                    causes,
                },
            )
        };
        Ok(members.into_iter().map(host).collect())
    }
}
