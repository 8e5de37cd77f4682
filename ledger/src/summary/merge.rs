//! Joins the shards of one minute, for the links between sites and the uplinks of fabrics.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::attendance::Attendance;
use super::extract::Extract;
use super::link_minute::LinkMinute;
use super::link_samples::Links;
use super::owners::Keep;
use super::port_rates::PortRates;
use super::presence::Gathering;
use super::record::Record;
use crate::attribute::edge_ports::by_address;
use crate::model::time::Span;
use crate::model::traffic::Traffic;
use crate::samples::books::Books;
use crate::topology::{End, Link};

/// A minute whose shards are being taken in.
pub struct Merging<'a> {
    /// They start with the whole fleet's roster.
    pub books: Books<'a>,
    span: Span,
    attendance: Attendance,
    ports: PortRates,
    appliances: BTreeMap<IpAddr, BTreeMap<Span, [Traffic; 2]>>,
    /// If any of these was not among [those that the shards were told of](super::extract::Fleet::displaced), they may
    /// have passed over claims, and must be summarised again.
    pub displaced: BTreeSet<IpAddr>,
}

/// All that is kept of a minute for the whole fleet.
pub struct Merged {
    pub links: Vec<(LinkMinute, Record)>,
    pub attendance: Attendance,
    pub ports: PortRates,
    pub service_owners: Gathering,
}

impl<'a> Merging<'a> {
    pub fn new(books: Books<'a>, span: Span) -> Self {
        Self {
            attendance: Attendance::of(&books, &BTreeSet::new(), span),
            ports: PortRates { span, window: books.timing.window, ..PortRates::default() },
            appliances: BTreeMap::new(),
            displaced: BTreeSet::new(),
            books,
            span,
        }
    }

    pub fn add(&mut self, Extract { hosts, switches, notes }: Extract) {
        for (host, reports) in hosts {
            reports.into_iter().for_each(|report| self.books.add_host(&host, report));
        }
        switches.into_iter().for_each(|(switch, report)| self.books.add_switch(&switch, report));
        notes.distrusted.into_iter().for_each(|(host, span, why)| self.books.distrust(&host, span, why));
        self.attendance.add_shard(notes.attendance);
        self.ports.merge(notes.ports);
        self.books.edges.get_or_insert_default().extend(notes.edges);
        self.displaced.extend(notes.displaced);
        notes.flows.into_iter().for_each(|(switch, reports)| self.books.add_flows(&switch, reports));
        for (address, windows) in notes.appliances {
            for (window, both) in windows {
                let sums = self.appliances.entry(address).or_default().entry(window).or_default();
                sums.iter_mut().zip(both).for_each(|(sum, more)| *sum += more);
            }
        }
    }

    /// Once every shard is in, and services' claims are divided.
    pub fn finish(self) -> Merged {
        let Self { books, span, attendance, mut ports, mut appliances, .. } = self;
        let topology = books.topology;
        // Which addresses the tables show is known only now. The shards have kept the claims on them.
        let without_agents = ports.ports.iter().filter(|port| !port.occupant.has_agent);
        let shown =
            without_agents.flat_map(|port| &port.occupant.addresses).filter(|own| !appliances.contains_key(own));
        let shown: BTreeSet<IpAddr> = shown.copied().collect();
        let reports = books.hosts().filter(|_| !shown.is_empty()).flat_map(|host| books.reports(host));
        for (address, window, both) in reports.flat_map(by_address).filter(|(far, ..)| shown.contains(far)) {
            let sums = appliances.entry(address).or_default().entry(window).or_default();
            sums.iter_mut().zip(both).for_each(|(sum, more)| *sum += more);
        }
        let mut links = Links::of(&books, span);
        let devices = ports.ports.iter().filter(|port| port.onward.is_none() && !books.flows.is_empty());
        links.occupants = devices.map(|port| port.occupant.clone()).collect();
        let onward = |link: &Link, inbound: bool| {
            let bundle = topology.bundle_of(link);
            let from = usize::from(matches!(bundle.members[0].ends[0], End::Site(_)) != inbound);
            links.samples(&bundle, true).ways[from].crossing.counted.clone()
        };
        ports.subtract(topology, &appliances, onward);
        ports.fold();
        let of_link = |bundle| (LinkMinute::of(links.samples(&bundle, true), span), Keep::of(topology.kind(&bundle)));
        let minutes: Vec<_> = topology.shared_bundles().map(of_link).collect();
        let serving = books.hosts().filter(|_| !topology.services.is_empty());
        let service_owners = Gathering::of(&books, serving, span, |owner| topology.is_a_services(owner));
        // The reports are most of the memory in use, and the records can have it.
        drop(links);
        drop(books);
        let with_record = |(minute, keep): (LinkMinute, Keep)| {
            // From what is stored, so that the records of its parts add up to just this.
            let mut record = minute.record(span)?;
            record.fold(keep);
            Some((minute, record))
        };
        Merged { links: minutes.into_iter().filter_map(with_record).collect(), service_owners, attendance, ports }
    }
}
