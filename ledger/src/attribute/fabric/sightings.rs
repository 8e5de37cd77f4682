//! Every claim in the books, filed by where its host is and by where its peer is. It is made once for all groups.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::edges::edge_traffic;
use super::placement::{Interface, Placement, Spot};
use super::seats::interfaces;
use crate::attribute::address_map::Census;
use crate::attribute::edge_ports::edges;
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::time::Span;
use crate::model::traffic::Traffic;
use crate::samples::books::Books;
use crate::samples::edge_traffic::EdgeTraffic;

/// By the window: what went away from some place, and what went towards it.
pub type BothWays = BTreeMap<Span, [Traffic; 2]>;

pub struct Resident<'a> {
    pub host: &'a str,
    pub report: &'a HostReport,
    pub interface: &'a InterfaceReport,
}

/// A claim on a peer that is somewhere else.
pub struct Visit<'a> {
    pub host: &'a str,
    pub from: Spot,
    pub report: &'a HostReport,
    pub claim: &'a Claim,
}

/// All that is known of one spot.
#[derive(Default)]
pub struct Filed<'a> {
    /// Those with agents, reporting or not.
    pub hosts: BTreeSet<&'a str>,
    pub residents: Vec<Resident<'a>>,
    pub visits: Vec<Visit<'a>>,
    /// For a spot that is not one group: all that its agents claim, and that others claim of its hosts without one.
    pub moved: BothWays,
}

pub struct Sightings<'a> {
    pub placement: Placement<'a>,
    pub edges: Cow<'a, BTreeMap<String, EdgeTraffic>>,
    pub filed: BTreeMap<Spot, Filed<'a>>,
    /// By site: what its hosts received and sent past their kernels. Its other end may be any port without an agent.
    pub bypassed: BTreeMap<&'a str, BothWays>,
}

impl Books<'_> {
    /// Of every switch of a fabric, from its samples.
    pub fn edge_traffic(&self, span: Span) -> BTreeMap<String, EdgeTraffic> {
        let topology = self.topology;
        let edges = edges(self, |switch| topology.fabric.group_of(switch).is_some());
        edge_traffic(self, topology.switches.keys(), &edges, span)
    }
}

fn add(sums: &mut BothWays, window: Span, both: [Traffic; 2]) {
    sums.entry(window).or_default().iter_mut().zip(both).for_each(|(sum, more)| *sum += more);
}

/// Each report's interfaces, unless the one before had the same.
fn reported<'a>(books: &'a Books, host: &'a str) -> impl Iterator<Item = Interface<'a>> {
    let mut last: &[InterfaceReport] = &[];
    let is_new = move |report: &&'a HostReport| {
        let key = |own: &'a InterfaceReport| (&own.name, &own.addresses);
        !std::mem::replace(&mut last, &report.interfaces).iter().map(key).eq(report.interfaces.iter().map(key))
    };
    books.reports(host).filter(is_new).flat_map(move |report| {
        let is_only = report.interfaces.len() == 1;
        report.interfaces.iter().map(move |own| Interface { host, name: &own.name, addresses: &own.addresses, is_only })
    })
}

impl<'a> Sightings<'a> {
    pub fn of(census: &Census<'a>, span: Span) -> Self {
        let books = census.books;
        let edges = books.edges.as_ref().map_or_else(|| Cow::Owned(books.edge_traffic(span)), Cow::Borrowed);
        let awaited = books.roster.iter().filter(|(host, _)| {
            books.reports(host).next().is_none()
                && census.absences.get(host.as_str()).is_some_and(|all| !all.is_empty())
        });
        let awaited = awaited.flat_map(|(host, known)| interfaces(host, &known.interfaces));
        let all: Vec<Interface> = books.hosts().flat_map(|host| reported(books, host)).chain(awaited).collect();
        let placement = Placement::of(books.topology, all.iter().copied(), &edges);
        let mut sightings = Self { placement, edges, filed: BTreeMap::new(), bypassed: BTreeMap::new() };
        for own in all.chunk_by(|a, b| a.host == b.host) {
            let spots: Vec<_> = own.iter().map(|&one| (one.name, sightings.placement.of_interface(one))).collect();
            sightings.add_host(census, own[0].host, &spots);
        }
        sightings
    }

    /// `spots` are those of its interfaces, by name.
    fn add_host(&mut self, census: &Census<'a>, host: &'a str, spots: &[(&str, Spot)]) {
        spots.iter().for_each(|(_, spot)| _ = self.filed.entry(*spot).or_default().hosts.insert(host));
        for report in census.books.reports(host) {
            for interface in &report.interfaces {
                let from = spots.iter().rfind(|(name, _)| *name == interface.name).map_or(Spot::Outside, |one| one.1);
                if from != Spot::Outside {
                    self.filed.entry(from).or_default().residents.push(Resident { host, report, interface });
                }
                for claim in interface.claims.iter().filter(|claim| claim.peer != Peer::Local) {
                    self.add_claim(census, Visit { host, from, report, claim });
                }
            }
        }
    }

    fn add_claim(&mut self, census: &Census<'a>, visit: Visit<'a>) {
        let Visit { from, report, claim, .. } = visit;
        if matches!(from, Spot::Among(_)) {
            add(&mut self.filed.entry(from).or_default().moved, report.span, [claim.tx, claim.rx]);
        }
        if claim.is_bypassed(&report.owners[claim.owner]) {
            let Some(&group) = self.placement.groups(&from).first() else { return };
            let site = &census.books.topology.fabric.groups[group].site;
            return add(self.bypassed.entry(site).or_default(), report.span, [claim.rx, claim.tx]);
        }
        let to = self.placement.of_peer(&claim.peer).filter(|&to| to != Spot::Outside);
        let Some(to) = to.filter(|&to| to != from) else { return };
        let filed = self.filed.entry(to).or_default();
        if !matches!(to, Spot::In(_)) && census.place(&claim.peer, report.span).2 < report.span.duration() {
            add(&mut filed.moved, report.span, [claim.rx, claim.tx]);
        }
        filed.visits.push(visit);
    }
}
