//! Loads samples, for the questions about hosts and owners.

use std::sync::Arc;

use anyhow::Result;
use ledger::diagnose::fleet_correlation;
use ledger::diagnose::watched::NoData;
use ledger::model::host_health::Facts;
use ledger::model::time::{Span, Time};
use ledger::query::peer_names::Fleet;
use ledger::samples::books::Books;
use ledger::samples::margins::COUNTED_LATE;
use ledger::topology::{Port, Topology};

use crate::state::Server;
use crate::store::{MAX_BYTES, Reach, Source, UNASKED};

/// The samples that an answer needs.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub topology: &'a Arc<Topology>,
    pub sources: &'a [&'a Source],
    pub span: Span,
    pub now: Time,
    /// How many times the limits of a question it may read.
    pub most: usize,
    /// The only ports of the switches that are needed, if not all are.
    pub ports: Option<&'a [Port]>,
}

impl<'a> Reading<'a> {
    pub fn of(topology: &'a Arc<Topology>, sources: &'a [&'a Source], span: Span, now: Time) -> Self {
        Self { topology, sources, span, now, most: 1, ports: None }
    }

    pub fn only(self, ports: &'a [Port]) -> Self {
        Self { ports: Some(ports), ..self }
    }

    pub fn unasked(self) -> Self {
        Self { most: UNASKED, ..self }
    }
}

/// To name the peers in an answer about `span`.
pub fn fleet<'a>(sources: &'a [Source], topology: &'a Topology, span: Span) -> Fleet<'a> {
    let hosts = sources.iter().filter(|source| source.is_host);
    let hosts = hosts.filter_map(|source| Some((source.name.as_str(), source.enrolment.as_ref()?)));
    Fleet { hosts: hosts.collect(), topology, span }
}

/// About how many hosts' and switches' reports an answer about `span` has to read.
pub fn reports_for(server: &Server, sources: &[Source], span: Span, now: Time) -> f64 {
    let read = server.margins.hosts(Span::new(span.start, span.end.min(now)));
    let seconds =
        sources.iter().filter_map(|source| Some(source.enrolment.as_ref()?.reported.overlap(read)?.seconds()));
    seconds.sum::<f64>() / server.config.timing.window.as_secs_f64()
}

impl Server {
    /// Runs `work` on a thread that may block.
    pub async fn with_books<T: Send + 'static>(
        &self,
        reading: Reading<'_>,
        work: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T> {
        let Reading { sources, now, most, .. } = reading;
        let topology = Arc::clone(reading.topology);
        let timing = self.config.timing;
        let span = self.margins.switches(reading.span).widen(COUNTED_LATE);
        let packed = self.store.reports(sources, Reach::around(span), most).await?;
        let said = self.store.said(&topology, span).await?;
        // Waits until they can be unpacked beside the others.
        let memory = Arc::clone(&self.memory).acquire_many_owned(u32::try_from(packed.bytes.min(MAX_BYTES))?).await?;
        let ports = reading.ports.map(|ports| ports.iter().map(Port::key).collect());
        let done = tokio::task::spawn_blocking(move || {
            let _memory = memory;
            let mut books = Books::new(&topology, timing, now);
            match ports {
                Some(ports) => packed.enter_ports(&mut books, &ports),
                None => packed.enter(&mut books),
            };
            said.divide(&mut books);
            work(&mut books)
        });
        Ok(done.await?)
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

    /// Every host that reported in `span` or near it, ended or not, with its causes. Its own facts are as at the span's end.
    pub async fn fleet<'a>(
        &self,
        sources: &'a [Source],
        span: Span,
    ) -> Result<Vec<(&'a Source, fleet_correlation::Host)>> {
        let reported = |source: &&Source| {
            source.is_host && source.enrolment.as_ref().is_some_and(|known| NoData::is_near(known.reported, span))
        };
        let members: Vec<&Source> = sources.iter().filter(reported).collect();
        let (history, mut occurrences) = (self.store.facts(&members).await?, self.store.occurrences(span).await?);
        let watches = self.store.watches(span, self.config.timing.horizon(terminal::now()), None).await?;
        let host = |source: &'a Source| {
            let facts_at = |at| self.with_zone(source, history.at(source, at));
            let facts = facts_at(span.end);
            let watched = watches.of(source);
            let mut causes = occurrences.take(source);
            causes.iter_mut().for_each(|had| had.facts = facts_at(had.end));
            let unwatched = source.enrolment.as_ref().filter(|_| watched.is_none() && causes.is_empty());
            let no_data = unwatched.map(|agent| NoData::why(agent, !facts.is_empty(), span));
            (source, fleet_correlation::Host { name: source.name.clone(), facts, causes, no_data, watched })
        };
        Ok(members.into_iter().map(host).collect())
    }
}
