//! Summarises one shard: makes the records of its own links, and takes out what shared links need of it.
//!
//! Whether a claim crosses a link between sites, and whose it is on a leaf's uplinks, depends on its other end, which
//! another shard has. So a shard hands on the claims that may cross such a link, and [`super::merge`] decides.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::attendance::Attendance;
use super::link_samples::Links;
use super::owners::Keep;
use super::port_rates::{PORTS, PortRates};
use super::presence::Gathering;
use super::record::Record;
use super::shards::Shard;
use super::summarise::Summariser;
use super::thinning::Thinning;
use crate::attribute::edge_ports::{by_address, edges};
use crate::attribute::fabric::edges::edge_traffic;
use crate::flows::points;
use crate::model::flow_sample::{FlowPort, FlowReport, NO_PORT};
use crate::model::host_health::Vitals;
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::owner::Kind;
use crate::model::port_sample::{Field, PortSample, PortSamples, SwitchReport, around};
use crate::model::time::Span;
use crate::model::traffic::Traffic;
use crate::samples::books::{Books, Distrust};
use crate::samples::edge_traffic::EdgeTraffic;
use crate::samples::margins::Margins;
use crate::topology::{OR, Port, Topology};

/// What the whole fleet's answers need of a shard, other than samples.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    pub attendance: Attendance,
    pub ports: PortRates,
    /// What its hosts received from and sent to each appliance.
    pub appliances: BTreeMap<IpAddr, BTreeMap<Span, [Traffic; 2]>>,
    pub distrusted: Vec<(String, Span, Distrust)>,
    /// Its hosts' addresses that are not in their prefix's site.
    pub displaced: BTreeSet<IpAddr>,
    /// Of its switches that are in a fabric.
    #[serde(default)]
    pub edges: BTreeMap<String, EdgeTraffic>,
    /// Of its switches' ports on shared links.
    #[serde(default)]
    pub flows: BTreeMap<String, Vec<FlowReport>>,
}

/// Of one shard and one minute.
#[derive(Clone, Debug, Default)]
pub struct Extract {
    /// With only the claims that may cross a shared link.
    pub hosts: Vec<(String, Vec<HostReport>)>,
    /// With only the routes, and the ports that are on shared links or dropped something.
    pub switches: Vec<(String, SwitchReport)>,
    pub notes: Notes,
}

/// What every shard is told of the whole fleet.
#[derive(Clone)]
pub struct Fleet {
    /// The agents' addresses that are not in their prefix's site. A claim on one leaves the site although it seems not to.
    pub displaced: BTreeSet<IpAddr>,
    shared_ports: BTreeSet<Port>,
    thinning: Thinning,
    appliances: BTreeSet<IpAddr>,
    ports_of_a_shard: usize,
}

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
fn joined<'a>(reports: impl Iterator<Item = &'a HostReport>) -> Vec<HostReport> {
    let is_idle =
        |one: &HostReport| one.vitals.nics.is_empty() && one.interfaces.iter().all(|own| own.claims.is_empty());
    let mut all: Vec<HostReport> = Vec::new();
    for next in reports {
        let continues = |last: &&mut HostReport| {
            (last.span.end, last.run, last.last) == (next.span.start, next.run, false)
                && (is_idle(last) && is_idle(next))
                && (&last.interfaces, &last.blind) == (&next.interfaces, &next.blind)
        };
        match all.last_mut().filter(continues) {
            Some(last) => {
                last.span.end = next.span.end;
                last.last = next.last;
                last.lag = last.lag.max(next.lag);
            }
            None => all.push(next.clone()),
        }
    }
    all
}

impl Fleet {
    /// By the roster of `books`, for summarising `span`.
    pub fn of(books: &Books, span: Span, shards: usize) -> Self {
        let Books { topology, roster, .. } = books;
        let known = roster.iter().flat_map(|(host, known)| known.interfaces.iter().map(move |own| (host, own)));
        let known = known.flat_map(|(host, own)| {
            displaced(topology, site(topology, host, &own.name, &own.addresses), &own.addresses)
        });
        Self {
            displaced: known.collect(),
            shared_ports: topology.shared_bundles().flat_map(|bundle| bundle.switch_ports()).collect(),
            thinning: Thinning::of(books, span),
            appliances: topology.ports.values().flat_map(|port| port.addresses.iter().copied()).collect(),
            ports_of_a_shard: PORTS * 2 / shards.max(1),
        }
    }

    fn filter_interface(
        &self,
        topology: &Topology,
        host: &str,
        report: &HostReport,
        own: &InterfaceReport,
    ) -> InterfaceReport {
        let InterfaceReport { name, addresses, guests, .. } = own;
        let site = site(topology, host, name, addresses);
        // Whether an agent saw any peer at all says whether its own figures or its peers' count.
        let keeps_all = site.is_some_and(|site| site.contains(OR))
            || own.claims.iter().any(|claim| report.owners[claim.owner].kind == Kind::Unseen);
        let may_leave = |claim: &Claim| match &claim.peer {
            Peer::Local => false,
            Peer::Address(address) => topology.prefixes.site(*address) != site || self.displaced.contains(address),
            Peer::Folded { prefix, site: said, .. } => said.as_deref().or(topology.prefixes.site(*prefix)) != site,
            Peer::Group { .. } | Peer::Unknown => true,
        };
        let is_kept = |claim: &&Claim| {
            let owner = &report.owners[claim.owner];
            keeps_all
                || claim.is_bypassed(owner)
                || topology.is_a_services(owner)
                || (site.is_some() && may_leave(claim))
        };
        let in_a_fabric = site.is_some_and(|site| topology.fabric.whole(site).is_some());
        let link = in_a_fabric.then(|| topology.link_at(&Port { device: host.into(), name: name.clone() })).flatten();
        let group = link.and_then(|link| topology.fabric.group_of(&link.switch_ports().next()?.device));
        let (kept, mut others): (Vec<&Claim>, Vec<&Claim>) = own.claims.iter().partition(is_kept);
        others.retain(|claim| in_a_fabric && claim.peer != Peer::Local);
        let mut claims: Vec<Claim> = match group {
            Some(group) => self.thinning.thin(topology, group, report.span, others),
            None => others.into_iter().cloned().collect(),
        };
        claims.extend(kept.into_iter().cloned());
        // A service's payload is worked out with the interface's MTU.
        let is_served = claims.iter().any(|claim| topology.is_a_services(&report.owners[claim.owner]));
        let samples = if is_served { own.samples.clone() } else { Vec::new() };
        InterfaceReport {
            name: name.clone(),
            addresses: addresses.clone(),
            guests: guests.clone(),
            samples,
            claims,
            mac: None,
        }
    }

    fn filter(&self, topology: &Topology, host: &str, report: &HostReport) -> HostReport {
        let filter = |own| self.filter_interface(topology, host, report, own);
        let mut interfaces: Vec<_> = report.interfaces.iter().map(filter).collect();
        let mut owners = Vec::new();
        let mut places = vec![None; report.owners.len()];
        for claim in interfaces.iter_mut().flat_map(|own| &mut own.claims) {
            claim.owner = *places[claim.owner].get_or_insert_with(|| {
                owners.push(report.owners[claim.owner].clone());
                owners.len() - 1
            });
        }
        let nics = report.vitals.nics.iter().filter(|nic| !nic.rises.is_empty()).cloned().collect();
        let HostReport { span, run, sequence, last, lag, .. } = *report;
        let vitals = Vitals { nics, ..Vitals::default() };
        let blind = report.blind.clone();
        HostReport { span, run, sequence, last, lag, owners, interfaces, blind, vitals, ..HostReport::default() }
    }

    fn add_host(&self, books: &Books, margins: Margins, host: &str, extracts: &mut [(Span, Extract)]) {
        let topology = books.topology;
        let filtered: Vec<HostReport> = books.reports(host).map(|report| self.filter(topology, host, report)).collect();
        let is_serving = filtered.iter().flat_map(|report| &report.owners).any(|owner| topology.is_a_services(owner));
        for (span, Extract { hosts, notes, .. }) in extracts {
            let needed = if is_serving { margins.service_hosts(*span) } else { margins.hosts(*span) };
            let reports = joined(filtered.iter().filter(|report| report.span.overlap(needed).is_some()));
            for own in reports.iter().flat_map(|report| &report.interfaces) {
                notes.displaced.extend(displaced(
                    topology,
                    site(topology, host, &own.name, &own.addresses),
                    &own.addresses,
                ));
            }
            hosts.extend((!reports.is_empty()).then(|| (host.into(), reports)));
            let distrusted = books.distrusted.get(host).into_iter().flatten();
            notes
                .distrusted
                .extend(distrusted.filter_map(|&(own, why)| Some((host.into(), own.overlap(needed)?, why))));
            let near =
                books.reports(host).filter(|one| !self.appliances.is_empty() && one.span.overlap(needed).is_some());
            for (address, window, both) in near.flat_map(by_address).filter(|(far, ..)| self.appliances.contains(far)) {
                let sums = notes.appliances.entry(address).or_default().entry(window).or_default();
                sums.iter_mut().zip(both).for_each(|(sum, more)| *sum += more);
            }
        }
    }

    fn shared_ports_of(&self, switch: &str) -> impl Iterator<Item = &Port> {
        let first = Port { device: switch.into(), name: String::new() };
        self.shared_ports.range(first..).take_while(move |own| own.device == switch)
    }

    fn flows(&self, books: &Books, switch: &str, needed: Span) -> Option<Vec<FlowReport>> {
        let reports = books.flows.get(switch)?;
        let keys: BTreeSet<String> = self.shared_ports_of(switch).flat_map(|port| points::keys(books, port)).collect();
        let is_needed = |window: Span| window.overlap(needed).is_some();
        let port = |(key, port): &(String, FlowPort)| {
            let flows = port.flows.iter().filter(|one| is_needed(one.window)).cloned().collect();
            (key.clone(), FlowPort { flows, discards: port.discards.clone() })
        };
        let report = |whole: &FlowReport| FlowReport {
            ports: whole.ports.iter().filter(|(key, _)| key == NO_PORT || keys.contains(key)).map(port).collect(),
            exporting: whole.exporting.clone(),
            ..*whole
        };
        (!keys.is_empty()).then(|| reports.iter().filter(|whole| is_needed(whole.minute)).map(report).collect())
    }

    fn switch(&self, books: &Books, switch: &str, needed: Span) -> Vec<SwitchReport> {
        let port = |name: &str| Port { device: switch.into(), name: name.into() };
        let mut shared = self.shared_ports_of(switch).peekable();
        let has_any = shared.peek().is_some();
        // Every name is kept if one of those is missing, so that the likely one can be suggested.
        let lacks_one = shared.any(|own| books.ports(switch).all(|(name, _)| name != own.name));
        let kept = |(name, samples): (&str, &[PortSample])| {
            let samples = around(samples, needed);
            let is_needed = has_dropped(samples) || (has_any && self.shared_ports.contains(&port(name)));
            (is_needed || lacks_one).then(|| PortSamples {
                name: name.into(),
                samples: if is_needed { samples.into() } else { Vec::new() },
                labels: books.labels(&port(name)).cloned().unwrap_or_default(),
            })
        };
        let ports: Vec<PortSamples> = books.ports(switch).filter_map(kept).collect();
        let tables = books.routes.get(switch).into_iter().flatten().filter(|(span, _)| span.overlap(needed).is_some());
        let mut all: Vec<SwitchReport> = Vec::new();
        for (&span, table) in tables {
            match all.last_mut().filter(|last| last.span.end == span.start && last.routes.as_ref() == Some(table)) {
                Some(last) => last.span.end = span.end,
                None => all.push(SwitchReport { span, ports: Vec::new(), routes: Some(table.clone()) }),
            }
        }
        all.extend((!ports.is_empty()).then_some(SwitchReport { span: needed, ports, routes: None }));
        all
    }

    /// One for each of `minutes`. Services' claims must not have been divided yet.
    pub fn extracts(&self, books: &Books, shard: &Shard, minutes: &[Span]) -> Vec<Extract> {
        let margins = Margins::of(books.topology, books.timing);
        let edges = edges(books, |switch| shard.own.contains(switch));
        let mut extracts = Vec::new();
        for &span in minutes {
            let switch = |name: &String| repeat(name.clone()).zip(self.switch(books, name, margins.switches(span)));
            let switches =
                shard.own.iter().filter(|name| books.switches.contains_key(*name)).flat_map(switch).collect();
            let flows = |name: &String| Some((name.clone(), self.flows(books, name, margins.switches(span))?));
            let notes = Notes {
                flows: shard.own.iter().filter_map(flows).collect(),
                attendance: Attendance::of(books, &shard.own, span),
                ports: PortRates::of(books, &edges, span, self.ports_of_a_shard),
                edges: edge_traffic(books, shard.own.iter(), &edges, span),
                ..Notes::default()
            };
            extracts.push((span, Extract { hosts: Vec::new(), switches, notes }));
        }
        for host in shard.own.iter().filter(|name| !books.topology.switches.contains_key(*name)) {
            self.add_host(books, margins, host, &mut extracts);
        }
        extracts.into_iter().map(|(_, extract)| extract).collect()
    }
}

/// For each of `minutes`, the records of the shard's own links.
pub fn records(links: &Links, shard: &Shard, minutes: &[Span]) -> Vec<Vec<Record>> {
    let mut all = vec![Vec::new(); minutes.len()];
    for bundle in &shard.bundles {
        let samples = links.samples(bundle, false);
        let summariser = Summariser::of(&samples);
        for (records, &span) in all.iter_mut().zip(minutes) {
            let mut record = summariser.record(span);
            record.fold(Keep::Few);
            records.push(record);
        }
    }
    all
}

/// Where each owner in the shard was. Services' users are left to the merge, which has all of a service's hosts.
pub fn owners(books: &Books, shard: &Shard, span: Span) -> Gathering {
    Gathering::of(books, shard.own.iter().map(String::as_str), span, |owner| !books.topology.is_a_services(owner))
}
