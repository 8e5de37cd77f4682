//! The whole pipeline over books in memory, with no database: for the simulator and the tests.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use super::coverage::{Counting, Coverage};
use super::explain::{AROUND, explain as explain_from, explain_instant};
use super::figures::{Asked, Options};
use super::records::Records;
use crate::answer::flows::FlowCheck;
use crate::answer::{Explanation, Grouping};
use crate::attribute::services::Batch;
use crate::model::time::{MINUTE, SLOT, Span, Time};
use crate::samples::books::Books;
use crate::samples::margins::Margins;
use crate::summary::attendance::Attendance;
use crate::summary::extract::Fleet;
use crate::summary::link_minute::LinkMinute;
use crate::summary::link_samples::{LinkSamples, Links};
use crate::summary::merge::{Merged, Merging};
use crate::summary::port_rates::PortRates;
use crate::summary::record::Record;
use crate::summary::shards::{Shard, shards};
use crate::summary::summarise::Summariser;
use crate::topology::discovery::FleetNames;
use crate::topology::{Bundle, End, Link};

pub struct Pipeline<'a> {
    books: &'a Books<'a>,
    /// What services said, if the books have not been divided by it.
    pub services: &'a [(String, Batch)],
    shards: Vec<Shard>,
    hosts: Arc<FleetNames>,
    /// The time that has samples.
    sampled: Span,
    minutes: RefCell<BTreeMap<Time, Rc<Merged>>>,
}

impl<'a> Pipeline<'a> {
    /// `shard_count` is a power of two.
    pub fn new(books: &'a Books<'a>, shard_count: u16) -> Self {
        let hosts: BTreeSet<String> = books.hosts().map(String::from).chain(books.roster.keys().cloned()).collect();
        let shards = shards(books.topology, hosts.iter().map(String::as_str), shard_count);
        let hosts = FleetNames::of(hosts.iter().map(String::as_str)).into();
        Self { books, services: &[], shards, hosts, sampled: books.span(), minutes: RefCell::default() }
    }

    fn summarise(&self, minutes: &[Span]) -> Vec<Merged> {
        let Books { topology, timing, now, .. } = *self.books;
        let margins = Margins::of(topology, timing);
        let span = minutes[0].hull(minutes[minutes.len() - 1]);
        let mut fleet = Fleet::of(self.books, span, self.shards.len());
        loop {
            let start = |&minute: &Span| {
                let mut books = Books::new(topology, timing, now);
                books.roster.clone_from(&self.books.roster);
                books.retired.clone_from(&self.books.retired);
                books.self_reported.clone_from(&self.books.self_reported);
                Merging::new(books, minute)
            };
            let mut merging: Vec<Merging> = minutes.iter().map(start).collect();
            for shard in &self.shards {
                let mut books = self.books.part(&shard.devices(), margins.service_hosts(span), margins.switches(span));
                books.elsewhere = Arc::clone(&self.hosts);
                merging.iter_mut().zip(fleet.extracts(&books, shard, minutes)).for_each(|(all, one)| all.add(one));
            }
            let known = fleet.displaced.len();
            fleet.displaced.extend(merging.iter().flat_map(|one| &one.displaced));
            if fleet.displaced.len() == known {
                merging.iter_mut().for_each(|one| one.books.divide_services(self.services, Time::default()));
                return merging.into_iter().map(Merging::finish).collect();
            }
        }
    }

    fn minutes(&self, span: Span) -> Vec<Rc<Merged>> {
        let wanted: Vec<Span> = span.overlap(self.sampled).into_iter().flat_map(|span| span.steps(MINUTE)).collect();
        let mut made = self.minutes.borrow_mut();
        let missing: Vec<Span> = wanted.iter().copied().filter(|minute| !made.contains_key(&minute.start)).collect();
        for run in missing.chunk_by(|a, b| a.start.floor(SLOT) == b.start.floor(SLOT)) {
            made.extend(run.iter().map(|minute| minute.start).zip(self.summarise(run).into_iter().map(Rc::new)));
        }
        wanted.iter().map(|minute| Rc::clone(&made[&minute.start])).collect()
    }

    pub fn ports(&self, span: Span) -> Vec<PortRates> {
        self.minutes(span).iter().map(|minute| minute.ports.clone()).collect()
    }

    pub fn attendance(&self, span: Span) -> Attendance {
        let devices = self.shards.iter().flat_map(|shard| shard.own.iter().cloned()).collect();
        Attendance::of(self.books, &devices, span)
    }

    /// For an instant, `span` is the time that it stands for outside any incident.
    fn ask(&self, bundle: &Bundle, instant: Option<Time>, span: Span, options: &Options) -> Explanation {
        fn ask(
            records: &impl Records<Error = Infallible>,
            asked: Asked,
            instant: Option<Time>,
            span: Span,
            options: &Options,
        ) -> Explanation {
            let Ok(answer) = match instant {
                Some(at) => explain_instant(records, asked, at, span, options),
                None => explain_from(records, asked, span, options),
            };
            answer
        }
        let Books { topology, timing, now, .. } = *self.books;
        let asked = Asked { topology, bundle, timing, now };
        if topology.is_shared(bundle) {
            ask(&Shared { pipeline: self, ports: bundle.port_keys() }, asked, instant, span, options)
        } else {
            let links = Links::of(self.books, self.sampled.hull(span));
            ask(&Summariser::of(&links.samples(bundle, true)), asked, instant, span, options)
        }
    }

    pub fn explain(&self, bundle: &Bundle, span: Span, options: &Options) -> Explanation {
        self.ask(bundle, None, span, options)
    }

    pub fn explain_instant(&self, bundle: &Bundle, at: Time, options: &Options) -> Explanation {
        self.ask(bundle, Some(at), Span::new(at, at).widen(AROUND / 2), options)
    }

    /// In full, with all their rows.
    pub fn between_sites(&self, span: Span) -> Vec<Explanation> {
        let options = Options { rows: usize::MAX, ..Options::default() };
        let mut all: Vec<_> = self.books.topology.wan_bundles().map(|one| self.explain(&one, span, &options)).collect();
        super::detours::follow_all(all.iter_mut());
        all
    }
}

struct Shared<'a> {
    pipeline: &'a Pipeline<'a>,
    ports: [BTreeSet<String>; 2],
}

impl Shared<'_> {
    fn own<'m>(&self, minutes: &'m [Rc<Merged>]) -> impl Iterator<Item = &'m (LinkMinute, Record)> {
        minutes.iter().flat_map(|minute| &minute.links).filter(|(_, record)| record.ports == self.ports)
    }
}

impl Records for Shared<'_> {
    type Error = Infallible;

    fn record(&self, span: Span, _: Option<Grouping>) -> Result<Record, Infallible> {
        let minutes = self.pipeline.minutes(span);
        let part = |(minute, record): &(LinkMinute, Record)| {
            if span.holds(minute.span) { Some(record.clone()) } else { minute.record(span) }
        };
        Ok(Record::of_all(self.own(&minutes).filter_map(part)))
    }

    fn samples<T>(&self, span: Span, _: bool, work: impl FnOnce(&LinkSamples) -> T) -> Result<Option<T>, Infallible> {
        let minutes = self.pipeline.minutes(span);
        let own: Vec<&LinkMinute> = self.own(&minutes).map(|(minute, _)| minute).collect();
        Ok(LinkMinute::samples(&own).map(|samples| work(&samples)))
    }

    fn ports(&self, span: Span) -> Result<Vec<PortRates>, Infallible> {
        Ok(self.pipeline.ports(span))
    }
}

/// With one shard.
pub fn explain(books: &Books, bundle: &Bundle, span: Span, options: &Options) -> Explanation {
    Pipeline::new(books, 1).explain(bundle, span, options)
}

/// Of both directions of each of a switch's ports that is sampled, the busiest first.
pub fn flow_checks(books: &Books, switch: &str, span: Span) -> Vec<FlowCheck> {
    let Books { topology, timing, now, .. } = *books;
    let links = Links::of(books, span);
    let mut ways = Vec::new();
    for port in books.distinct_ports(switch) {
        let link = topology.link_at(&port).cloned().unwrap_or_else(|| Link::loose(End::Switch(port)));
        let bundle = Bundle { name: link.name.clone(), members: vec![link] };
        let record = Summariser::of(&links.samples(&bundle, false)).record(span);
        let asked = Asked { topology, bundle: &bundle, timing, now };
        ways.extend([0, 1].map(|from| asked.totals(&record, from, span, &Options::default())));
    }
    ways.sort_by_key(|way| std::cmp::Reverse(way.measured_bytes));
    ways.into_iter().filter_map(|way| way.flow_check).collect()
}

pub fn coverage(books: &Books, span: Span) -> Coverage {
    let pipeline = Pipeline::new(books, 1);
    let mut counting = Counting::new(span);
    pipeline.ports(span).into_iter().for_each(|minute| counting.add(minute));
    counting.finish(&pipeline.between_sites(span))
}
