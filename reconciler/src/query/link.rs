//! One link's records, as the ledger's query asks for them: the stored ones, and for the rest the same from samples.

mod parts;

use std::cell::{Cell, RefCell};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Grouping;
use ledger::model::time::{DAY, HOUR, MINUTE, SLOT, Span, Time};
use ledger::query::figures::Asked;
use ledger::query::peer_names::Fleet;
use ledger::query::records::Records;
use ledger::samples::books::Books;
use ledger::samples::margins::Margins;
use ledger::summary::link_minute::LinkMinute;
use ledger::summary::link_samples::{LinkSamples, Links};
use ledger::summary::owners::Rest;
use ledger::summary::port_rates::PortRates;
use ledger::summary::record::{Record, is_turned};
use ledger::summary::shards::shard_of_link;
use ledger::summary::summarise::Summariser;
use ledger::topology::history::Change;
use ledger::topology::{Bundle, Port, Topology};
use ledger::usage::rates::Part;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::samples::fleet;
use crate::pipeline::{self, Rhythm};
use crate::state::Server;
use crate::store::packing::unpack;
use crate::store::records::{Beside, PackedRecord};
use crate::store::summaries::Kind;
use crate::store::{Source, UNASKED};

/// How long a question goes on summarising the minutes that it needs.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// In a fleet that is costly to summarise, a question does so only for a span up to this, and where it has nothing.
const SHORT: Duration = Duration::from_mins(30);
/// A link that few hosts use is worked out from its own few samples, this much at a time.
const AT_ONCE: Duration = Duration::from_hours(6);

type Ports = [BTreeSet<String>; 2];

/// A time in which the link's configuration stayed the same.
struct Era {
    span: Span,
    topology: Arc<Topology>,
    /// `None` if it was not configured then.
    bundle: Option<Bundle>,
    /// Those that it had then, or at the nearest time when it was.
    ports: Ports,
}

/// A link under the names that it was asked by.
#[derive(Clone)]
pub struct Link {
    pub topology: Arc<Topology>,
    pub bundle: Bundle,
    /// The time of that topology.
    pub at: Time,
    /// What changed for it around the time in question.
    pub changes: Vec<Change>,
}

impl Link {
    /// Follows it through each change, both ways from its own time.
    fn eras(&self, server: &Server) -> Vec<Era> {
        let turns: BTreeSet<Time> = self.changes.iter().map(|change| change.at).collect();
        let edges: Vec<Time> = [Time::MIN].into_iter().chain(turns).chain([Time::MAX]).collect();
        let spans: Vec<Span> = edges.windows(2).map(|pair| Span::new(pair[0], pair[1])).collect();
        let own = spans.partition_point(|span| span.end <= self.at).min(spans.len() - 1);
        let is_configured = self.topology.find(&self.bundle.members[0].name).is_some();
        let follow = |known: &mut Bundle, &span: &Span| {
            let topology =
                server.topology_at(if span.end <= self.at { span.end - Duration::from_nanos(1) } else { span.start });
            let bundle = if is_configured { topology.counterpart(known) } else { Some(known.clone()) };
            known.clone_from(bundle.as_ref().unwrap_or(&known.clone()));
            Some(Era { span, topology, bundle, ports: known.port_keys() })
        };
        let mut eras: Vec<Era> = spans[..own].iter().rev().scan(self.bundle.clone(), follow).collect();
        eras.reverse();
        let topology = Arc::clone(&self.topology);
        eras.push(Era {
            span: spans[own],
            topology,
            bundle: Some(self.bundle.clone()),
            ports: self.bundle.port_keys(),
        });
        eras.extend(spans[own + 1..].iter().scan(self.bundle.clone(), follow));
        eras
    }
}

/// Its methods block, so it is used on a thread of its own.
pub struct Stored<'a> {
    server: &'a Arc<Server>,
    runtime: Handle,
    link: &'a Link,
    eras: Vec<Era>,
    is_shared: bool,
    now: Time,
    is_cheap: bool,
    sources: Arc<Vec<Source>>,
    deadline: Instant,
    /// Some minute that was read is yet to be summarised.
    is_behind: Cell<bool>,
    /// The minutes at the edges of spans, which several spans of one question share.
    edges: RefCell<BTreeMap<Time, Vec<LinkMinute>>>,
}

impl<'a> Stored<'a> {
    pub fn new(server: &'a Arc<Server>, link: &'a Link, now: Time) -> Result<Self> {
        let runtime = Handle::current();
        let sources = runtime.block_on(server.recent_sources())?;
        Ok(Self {
            eras: link.eras(server),
            is_shared: link.topology.is_shared(&link.bundle),
            is_cheap: runtime.block_on(Rhythm::of(server))?.is_cheap(),
            sources,
            deadline: Instant::now() + PATIENCE,
            is_behind: Cell::new(false),
            edges: RefCell::default(),
            server,
            runtime,
            link,
            now,
        })
    }

    pub fn asked(&self) -> Asked<'a> {
        Asked {
            topology: &self.link.topology,
            bundle: &self.link.bundle,
            timing: self.server.config.timing,
            now: self.now,
        }
    }

    pub fn fleet(&self, span: Span) -> Fleet<'_> {
        fleet(&self.sources, &self.link.topology, span)
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind.get()
    }

    pub fn oldest_sample(&self) -> Time {
        self.server.oldest_sample(terminal::now())
    }

    /// Returns whether nothing of `span` is left to summarise.
    fn bring_up_to_date(&self, span: Span) -> Result<bool> {
        let deadline = if self.is_cheap || span.duration() <= SHORT { self.deadline } else { Instant::now() };
        let is_whole = self.runtime.block_on(pipeline::catch_up_for(self.server, span, self.now, deadline))?;
        if self.server.store.layout().down.iter().any(|(_, since)| *since < span.end) {
            return Ok(false);
        }
        // The latest minutes of such a fleet are always about to be done again.
        Ok(is_whole || (!self.is_cheap && span.start > terminal::now() - SLOT * 2))
    }

    fn all_ports(&self) -> Vec<String> {
        self.eras.iter().flat_map(|era| era.ports.iter().flatten()).cloned().collect()
    }

    /// The link's ports during `span`, if those of something stored are among them.
    fn own_ports(&self, span: Span, stored: &Ports) -> Option<&Ports> {
        let eras = self.eras.iter().filter(|era| era.span.overlap(span).is_some());
        eras.map(|era| &era.ports).find(|ports| is_turned(stored, ports).is_some())
    }

    fn own(&self, span: Span, mut record: Record) -> Option<Record> {
        record.face(self.own_ports(span, &record.ports)?);
        Some(record)
    }

    /// Of the whole minutes of `span`. None is longer than `longest`.
    fn packed(&self, span: Span, longest: Duration, beside: Beside) -> Result<Vec<PackedRecord>> {
        let cover = self.runtime.block_on(self.server.store.cover(span, longest))?;
        self.runtime.block_on(self.server.store.records(&cover, &self.all_ports(), beside))
    }

    /// The same unpacked, each with its start.
    fn stored(&self, span: Span, longest: Duration, by: Option<Grouping>) -> Result<Vec<(Time, Record)>> {
        let [asked, users] = [by, Some(Grouping::User)].map(Rest::place);
        // A page names the user who filled a link, and a report lists users beside services.
        let is_wanted = |record: &Record, place: usize| {
            place == asked || by == Some(Grouping::Service) || record.ways.iter().any(|way| !way.full.time.is_zero())
        };
        let mut all = Vec::new();
        for packed in self.packed(span, longest, Beside { rests: &[asked, users], rates: &[] })? {
            let record = self.own(Span::new(packed.start, packed.start + packed.step), packed.unpack(is_wanted)?);
            all.extend(record.map(|record| (packed.start, record)));
        }
        all.sort_by_key(|(start, record)| (*start, record.ways[0].usage.span()));
        Ok(all)
    }

    fn minutes(&self, span: Span, with_owners: bool) -> Result<Vec<LinkMinute>> {
        let mut all = Vec::new();
        for packed in self.runtime.block_on(self.server.store.link_minutes(span, &self.all_ports(), with_owners))? {
            let minute = packed.unpack()?;
            all.extend(self.own_ports(minute.span, &minute.ports).and_then(|ports| minute.facing(ports)));
        }
        Ok(all)
    }

    /// Of a span within one minute.
    fn edge(&self, span: Span) -> Result<Vec<Record>> {
        let start = span.start.floor(MINUTE);
        let mut edges = self.edges.borrow_mut();
        let minutes = match edges.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.minutes(Span::new(start, start + MINUTE), true)?),
        };
        Ok(minutes.iter().filter_map(|minute| minute.record(span)).collect())
    }

    /// Before the oldest samples, five minutes are the finest that there is.
    fn as_kept(&self, span: Span) -> Span {
        let coarse = |at: Time| if at < self.oldest_sample() { at.floor(SLOT) } else { at };
        let moved = Span::new(coarse(span.start), coarse(span.end));
        if moved.is_empty() { Span::new(moved.start, span.end.ceil(SLOT)) } else { moved }
    }

    /// Those of the whole minutes of `span`, which `read` gives, between those of its two ends.
    fn with_edges(&self, span: Span, read: impl FnOnce(Span) -> Result<Vec<Part>>) -> Result<Vec<Part>> {
        let edge = |span: Span| -> Result<Vec<Part>> {
            let records = if span.is_empty() { Vec::new() } else { self.edge(span)? };
            Ok(records.into_iter().map(|record| Part { start: span.start, record, rates: None }).collect())
        };
        let minutes = Span::new(span.start.ceil(MINUTE), span.end.floor(MINUTE));
        if minutes.end < minutes.start {
            return edge(span);
        }
        let mut parts = edge(Span::new(span.start, minutes.start))?;
        parts.extend(read(minutes)?);
        parts.extend(edge(Span::new(minutes.end, span.end))?);
        Ok(parts)
    }

    fn of_stored(&self, span: Span, by: Option<Grouping>) -> Result<Record> {
        let read = |minutes| {
            Ok(self
                .stored(minutes, DAY, by)?
                .into_iter()
                .map(|(start, record)| Part { start, record, rates: None })
                .collect())
        };
        Ok(Record::of_all(self.with_edges(self.as_kept(span), read)?.into_iter().map(|part| part.record)))
    }

    /// Has `span` summarised, and returns it as its records have it.
    pub fn prepare(&self, span: Span) -> Result<Span> {
        if !self.is_shared {
            return Ok(span);
        }
        let is_whole = self.bring_up_to_date(span)?;
        self.is_behind.set(self.is_behind.get() || !is_whole);
        Ok(self.as_kept(span))
    }

    /// Runs `work` on the samples of the link's own ends.
    fn with_own_samples<T>(
        &self,
        era: &Era,
        bundle: &Bundle,
        span: Span,
        work: impl FnOnce(&LinkSamples) -> T,
    ) -> Result<T> {
        let Server { config, lasting, .. } = &**self.server;
        let margins = Margins::of(&era.topology, config.timing);
        let sources = self.runtime.block_on(lasting.store.sources_named(&bundle.devices().collect::<Vec<_>>()))?;
        let sources: Vec<&Source> = sources.iter().collect();
        let kept = self.server.kept(terminal::now());
        let packed = self.runtime.block_on(lasting.store.link_samples(&sources, span, margins, kept, UNASKED))?;
        let said = self.runtime.block_on(lasting.store.said(&era.topology, margins.service_hosts(span)))?;
        let mut books = Books::new(&era.topology, config.timing, self.now);
        packed.enter_ports(&mut books, &bundle.switch_ports().iter().map(Port::key).collect());
        said.divide(&mut books);
        Ok(work(&Links::of(&books, span).samples(bundle, true)))
    }

    /// The link's eras that reach into `span`, each with its part of it and the link as it was then.
    fn configured(&self, span: Span) -> impl DoubleEndedIterator<Item = (&Era, &Bundle, Span)> {
        self.eras.iter().filter_map(move |era| Some((era, era.bundle.as_ref()?, era.span.overlap(span)?)))
    }

    fn of_own_samples(&self, span: Span) -> Result<Record> {
        let mut parts = Vec::new();
        for (era, bundle, span) in self.configured(span) {
            let chunks = std::iter::successors(Some(span.start), |&start| Some(start + AT_ONCE));
            for chunk in chunks.map_while(|start| Span::new(start, start + AT_ONCE).overlap(span)) {
                parts.push(self.with_own_samples(era, bundle, chunk, |samples| Summariser::of(samples).record(chunk))?);
            }
        }
        Ok(Record::of_all(parts))
    }

    /// From the records of its shard, which keep only its largest owners.
    fn of_its_shard(&self, span: Span) -> Result<Record> {
        let shard = shard_of_link(&self.link.topology, &self.link.bundle).cast_signed();
        let cover = self.runtime.block_on(self.server.store.cover(span, HOUR))?;
        let mut parts = Vec::new();
        for summary in self.runtime.block_on(self.server.store.link_summaries(&cover, shard..=shard))? {
            parts.extend(
                unpack::<Vec<Record>>(&summary.body)?.into_iter().filter_map(|one| self.own(summary.span, one)),
            );
        }
        Ok(Record::of_all(parts))
    }
}

impl Records for Stored<'_> {
    type Error = anyhow::Error;

    fn record(&self, span: Span, by: Option<Grouping>) -> Result<Record> {
        if !self.is_shared {
            return self.of_own_samples(span);
        }
        self.prepare(span)?;
        self.of_stored(span, by)
    }

    fn past(&self, span: Span, by: Option<Grouping>) -> Result<Record> {
        if self.is_shared {
            self.bring_up_to_date(span)?;
            self.of_stored(span, by)
        } else if span.duration() <= HOUR * 3 {
            self.of_own_samples(span)
        } else {
            self.of_its_shard(span)
        }
    }

    fn steps(&self, span: Span, step: Duration, by: Option<Grouping>) -> Result<Vec<Record>> {
        let steps: Vec<Span> = span.steps(step).collect();
        if !self.is_shared {
            return steps.into_iter().map(|step| self.of_own_samples(step)).collect();
        }
        let longest =
            [HOUR, SLOT].into_iter().find(|unit| step.as_secs().is_multiple_of(unit.as_secs())).unwrap_or(MINUTE);
        let mut parts = self.stored(span, longest, by)?.into_iter().peekable();
        let within = |step: Span| {
            Record::of_all(
                std::iter::from_fn(|| parts.next_if(|(start, _)| *start < step.end)).map(|(_, record)| record),
            )
        };
        Ok(steps.into_iter().map(within).collect())
    }

    fn samples<T>(&self, span: Span, with_owners: bool, work: impl FnOnce(&LinkSamples) -> T) -> Result<Option<T>> {
        if span.end <= self.oldest_sample() {
            return Ok(None);
        } else if !self.is_shared {
            let Some((era, bundle, _)) = self.configured(span).next_back() else { return Ok(None) };
            return self.with_own_samples(era, bundle, span, work).map(Some);
        }
        self.bring_up_to_date(span)?;
        let minutes = self.minutes(span, with_owners)?;
        Ok(LinkMinute::samples(&minutes.iter().collect::<Vec<_>>()).map(|samples| work(&samples)))
    }

    fn ports(&self, span: Span) -> Result<Vec<PortRates>> {
        if !self.is_shared {
            return Ok(Vec::new());
        }
        self.bring_up_to_date(span)?;
        let minutes = self.runtime.block_on(self.server.store.fleet_summaries(Kind::Ports, span))?;
        minutes.iter().map(|minute| unpack(&minute.body)).collect()
    }
}
