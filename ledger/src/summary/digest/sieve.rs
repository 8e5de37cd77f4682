//! Keeps of a fleet's samples, a lot at a time, only what bears on the links between sites.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashSet;

use super::{Digest, Edges, minutes};
use crate::attribute::edge_ports::by_address;
use crate::attribute::services::COUNTED_LATE;
use crate::model::host_health::Vitals;
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::owner::Kind;
use crate::model::port_sample::{Field, PortSample};
use crate::model::time::Span;
use crate::model::traffic::Traffic;
use crate::query::coverage::{self, Coverage};
use crate::query::explain::Explainer;
use crate::samples::books::Books;
use crate::topology::{OR, Port, Topology};

#[derive(Clone, Copy)]
pub struct Codec {
    pub pack: fn(&HostReport) -> Vec<u8>,
    pub unpack: fn(&[u8]) -> Option<HostReport>,
}

type Packed = Vec<(Span, Box<[u8]>)>;

pub struct Sieve<'a> {
    /// The ports that are kept, and of each host only when it reported. Its roster is the whole fleet's.
    pub books: Books<'a>,
    /// What is kept of each host's reports. Packed, they take a tenth of the memory.
    packed: Vec<(String, Packed)>,
    codec: Codec,
    /// The hosts that have claims of a service.
    serving: BTreeSet<String>,
    /// The agents' addresses that are not in their prefix's site.
    displaced: HashSet<IpAddr>,
    /// Those of them that only the reports told of. Claims on them may have been passed over, so the lots must be
    /// sifted again.
    pub surprises: Vec<IpAddr>,
    between_sites: BTreeSet<Port>,
    appliances: HashSet<IpAddr>,
    with_appliances: BTreeMap<(IpAddr, Span), [Traffic; 2]>,
    minutes: Vec<Coverage>,
}

/// A minute, with each link's digest by its key.
pub type Sifted = (Span, Edges, Vec<(String, Digest)>);

fn site<'a>(topology: &'a Topology, host: &str, name: &str, addresses: &[IpAddr]) -> Option<&'a str> {
    topology.site_of_interface(&Port { device: host.into(), name: name.into() }, addresses)
}

fn displaced<'a>(topology: &'a Topology, site: Option<&'a str>, all: &'a [IpAddr]) -> impl Iterator<Item = IpAddr> {
    all.iter().copied().filter(move |&address| site.is_some() && topology.prefixes.site(address) != site)
}

fn has_dropped(samples: &[PortSample]) -> bool {
    [Field::OutDiscards, Field::QueueDrops].into_iter().any(|field| {
        let mut values = samples.iter().filter_map(|sample| sample.get(field));
        values.next().is_some_and(|first| values.any(|value| value != first))
    })
}

/// Makes one of those that follow each other and say nothing but that their agent ran.
fn joined(reports: impl Iterator<Item = HostReport>) -> Vec<HostReport> {
    let is_idle =
        |one: &HostReport| one.vitals.nics.is_empty() && one.interfaces.iter().all(|own| own.claims.is_empty());
    let mut all: Vec<HostReport> = Vec::new();
    for next in reports {
        let continues = |last: &&mut HostReport| {
            (last.span.end, last.run, last.last) == (next.span.start, next.run, false)
                && (is_idle(last) && is_idle(&next))
                && (&last.interfaces, &last.blind, &last.owners) == (&next.interfaces, &next.blind, &next.owners)
        };
        match all.last_mut().filter(continues) {
            Some(last) => (last.span.end, last.last, last.lag) = (next.span.end, next.last, last.lag.max(next.lag)),
            None => all.push(next),
        }
    }
    all
}

fn attendance(report: &HostReport) -> HostReport {
    let owners = if report.is_counters_only() { report.owners.clone() } else { Vec::new() };
    let HostReport { span, run, sequence, last, .. } = *report;
    HostReport { span, run, sequence, last, owners, blind: report.blind.clone(), ..HostReport::default() }
}

impl<'a> Sieve<'a> {
    /// For the minutes of `span`. `surprises` are those of an earlier attempt.
    pub fn new(books: Books<'a>, span: Span, codec: Codec, surprises: &[IpAddr]) -> Self {
        let topology = books.topology;
        let known = books.roster.iter().flat_map(|(host, known)| known.interfaces.iter().map(move |own| (host, own)));
        let known = known.flat_map(|(host, own)| {
            displaced(topology, site(topology, host, &own.name, &own.addresses), &own.addresses)
        });
        Self {
            displaced: known.chain(surprises.iter().copied()).collect(),
            surprises: Vec::new(),
            between_sites: topology.wan_bundles().flat_map(|bundle| bundle.switch_ports()).collect(),
            appliances: topology.ports.values().flat_map(|port| port.addresses.iter().copied()).collect(),
            with_appliances: BTreeMap::new(),
            minutes: minutes(span).map(|Span { start, end }| Coverage { start, end, ..Coverage::default() }).collect(),
            books,
            packed: Vec::new(),
            serving: BTreeSet::new(),
            codec,
        }
    }

    fn interface(&mut self, host: &str, report: &HostReport, interface: &InterfaceReport) -> InterfaceReport {
        let (topology, InterfaceReport { name, addresses, .. }) = (self.books.topology, interface);
        let own = site(topology, host, name, addresses);
        self.surprises.extend(displaced(topology, own, addresses).filter(|&address| self.displaced.insert(address)));
        // Whether an agent saw any peer at all says whether its own figures or its peers' count.
        let keeps_all = own.is_some_and(|own| own.contains(OR))
            || interface.claims.iter().any(|claim| report.owners[claim.owner].kind == Kind::Unseen);
        let may_leave = |claim: &Claim| match &claim.peer {
            Peer::Local => false,
            Peer::Address(address) => topology.prefixes.site(*address) != own || self.displaced.contains(address),
            Peer::Folded { prefix, site, .. } => site.as_deref().or(topology.prefixes.site(*prefix)) != own,
            Peer::Group { .. } | Peer::Unknown => true,
        };
        let is_kept = |claim: &&Claim| {
            let owner = &report.owners[claim.owner];
            keeps_all
                || owner.kind == Kind::Bypass
                || topology.is_a_services(owner)
                || (own.is_some() && may_leave(claim))
        };
        let claims: Vec<Claim> = interface.claims.iter().filter(is_kept).cloned().collect();
        // A service's payload is worked out with the interface's MTU.
        let is_served = claims.iter().any(|claim| topology.is_a_services(&report.owners[claim.owner]));
        if is_served && !self.serving.contains(host) {
            self.serving.insert(host.into());
        }
        let samples = if is_served { interface.samples.clone() } else { Vec::new() };
        InterfaceReport { name: name.clone(), addresses: addresses.clone(), samples, claims, mac: None }
    }

    fn report(&mut self, host: &str, mut report: HostReport) -> HostReport {
        for (address, window, both) in by_address(&report).filter(|(address, ..)| self.appliances.contains(address)) {
            let sums = self.with_appliances.entry((address, window)).or_default();
            sums.iter_mut().zip(both).for_each(|(sum, more)| *sum += more);
        }
        let mut interfaces: Vec<_> = report.interfaces.iter().map(|own| self.interface(host, &report, own)).collect();
        let (mut owners, mut places) = (Vec::new(), vec![None; report.owners.len()]);
        for claim in interfaces.iter_mut().flat_map(|own| &mut own.claims) {
            claim.owner = *places[claim.owner].get_or_insert_with(|| {
                owners.push(std::mem::take(&mut report.owners[claim.owner]));
                owners.len() - 1
            });
        }
        let nics = report.vitals.nics.extract_if(.., |nic| !nic.rises.is_empty()).collect();
        let (vitals, facts) = (Vitals { nics, ..Vitals::default() }, BTreeMap::new());
        HostReport { owners, interfaces, vitals, facts, mounts: Vec::new(), ..report }
    }

    /// Takes in the samples of the devices that are the lot's `own`.
    pub fn take(&mut self, mut lot: Books, own: &BTreeSet<String>) {
        lot.switches.retain(|name, _| own.contains(name));
        coverage::count(&lot, &mut self.minutes);
        for minute in &mut self.minutes {
            *minute = std::mem::take(minute).busiest();
        }
        for (host, reports) in lot.hosts.into_iter().filter(|(name, _)| own.contains(name)) {
            let kept = joined(reports.into_values().map(|report| self.report(&host, *report)));
            joined(kept.iter().map(attendance)).into_iter().for_each(|report| self.books.add_host(&host, report));
            self.packed.push((host, kept.iter().map(|one| (one.span, (self.codec.pack)(one).into())).collect()));
        }
        for (switch, mut ports) in lot.switches {
            let port = |name: &String| Port { device: switch.clone(), name: name.clone() };
            // It stands for all in saying when the switch was heard.
            let witness = ports.iter().max_by_key(|(_, samples)| samples.len()).map(|(name, _)| name.clone());
            ports.retain(|name, samples| {
                witness.as_ref() == Some(name) || has_dropped(samples) || self.between_sites.contains(&port(name))
            });
            self.books.labels.extend(ports.keys().filter_map(|name| lot.labels.remove_entry(&port(name))));
            self.books.switches.insert(switch, ports);
        }
    }

    /// Of a minute or a part of one, once every lot is in. `prepare` gets its books first, to divide services' claims.
    pub fn digest(&mut self, minute: Span, prepare: impl FnOnce(&mut Books)) -> Sifted {
        let (attendance, around) = (std::mem::take(&mut self.books.hosts), minute.widen(self.books.timing.window));
        for (host, reports) in &self.packed {
            // A service's figure can be for the bytes of another minute.
            let around = if self.serving.contains(host) { around.widen(COUNTED_LATE) } else { around };
            let near = reports.iter().filter(|(span, _)| span.overlap(around).is_some());
            near.filter_map(|(_, bytes)| (self.codec.unpack)(bytes))
                .for_each(|report| self.books.add_host(host, report));
        }
        prepare(&mut self.books);
        let (explainer, topology) = (Explainer::new(&self.books, minute), self.books.topology);
        let links = topology.wan_bundles().filter_map(|bundle| Digest::of(&explainer, &bundle, minute)).collect();
        self.books.hosts = attendance;
        let within =
            self.with_appliances.iter().filter(|((_, own), _)| minute.start < own.end && own.end <= minute.end);
        let appliances: Vec<_> = within.map(|(&(address, window), &both)| (address, window, both)).collect();
        let coverage = self.minutes.iter().find(|own| own.start == minute.start).cloned().unwrap_or_default();
        (minute, Edges { coverage: coverage.less_claims(topology, &appliances), appliances }, links)
    }
}
