//! The ports by which traffic enters and leaves a site, what is on them, and how much of their traffic agents claim.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::answer::Occupant;
use crate::measure::link::Meter;
use crate::model::host_sample::{HostReport, Peer};
use crate::model::port_sample::Field;
use crate::model::series::{Grid, Series};
use crate::model::time::Span;
use crate::model::traffic::Traffic;
use crate::samples::books::Books;
use crate::topology::discovery::Names;
use crate::topology::{End, Link, Port, PortRole};

pub struct Edge<'a> {
    pub port: Port,
    pub occupant: Occupant,
    pub meter: Meter<'a>,
    /// To a site whose own switches cannot be read.
    pub onward: Option<&'a Link>,
    /// The host whose agent counts on it, and the interface if that is known.
    agent: Option<(&'a str, Option<&'a str>)>,
}

fn edge<'a>(
    books: &'a Books,
    switches: &Names<'a>,
    hosts: impl Fn(&str) -> Option<&'a str>,
    port: Port,
) -> Option<Edge<'a>> {
    let topology = books.topology;
    let (declared, link, labels) = (topology.ports.get(&port), topology.link_at(&port), books.labels(&port));
    let neighbour = labels.and_then(|labels| labels.neighbour.as_deref());
    let to_a_switch = link.is_some_and(|link| link.switch_ports().count() == 2)
        || neighbour.is_some_and(|name| switches.find(name).is_some());
    match declared.map(|declared| declared.role) {
        Some(PortRole::Uplink | PortRole::Mirror | PortRole::Ignored) => return None,
        None if to_a_switch => return None,
        _ => {}
    }
    let cabled = link.and_then(Link::host).map(|end| (end.device.as_str(), Some(end.name.as_str())));
    let agent = cabled.or_else(|| Some((hosts(neighbour?)?, None)));
    let agent = agent.filter(|(host, _)| books.reports(host).next().is_some() || books.elsewhere.contains(*host));
    let beyond = link.and_then(|link| {
        link.ends.iter().find_map(|end| if let End::Site(site) = end { Some(site.as_str()) } else { None })
    });
    let name = declared
        .and_then(|declared| declared.name.as_deref())
        .or(cabled.map(|(host, _)| host))
        .or(beyond)
        .or(neighbour);
    let occupant = Occupant {
        port: port.to_string(),
        name: name.or(labels.and_then(|labels| labels.description.as_deref())).map(String::from),
        role: declared.map(|declared| declared.role),
        has_agent: agent.is_some(),
        team: declared.and_then(|declared| declared.team.clone()),
    };
    Some(Edge {
        meter: Meter::at(books, &End::Switch(port.clone())),
        port,
        occupant,
        onward: link.filter(|_| beyond.is_some()),
        agent,
    })
}

/// Those of the switches in the sites that are `wanted`.
pub fn edges<'a>(books: &'a Books, wanted: impl Fn(&str) -> bool) -> Vec<Edge<'a>> {
    let switches = books.topology.switches.iter().filter(|(_, switch)| wanted(&switch.site));
    let ports = switches.flat_map(|(name, _)| books.distinct_ports(name));
    let switches = Names::of(books.topology.switches.keys().map(String::as_str));
    let elsewhere = books.elsewhere.iter().map(String::as_str).filter(|host| !books.hosts.contains_key(*host));
    let hosts = std::cell::LazyCell::new(|| Names::of(books.hosts().chain(elsewhere)));
    ports.filter_map(|port| edge(books, &switches, |name| hosts.find(name), port)).collect()
}

/// Hands over what agents claim of each edge's traffic, `inbound` to the switch or out of it: the edge's place in
/// `edges`, a window and bytes. Bytes whose peer nobody knows are left out, since no link between sites claims them.
pub fn claimed(books: &Books, edges: &[Edge], inbound: bool, mut each: impl FnMut(usize, Span, u64)) {
    let mut appliances: BTreeMap<IpAddr, Vec<usize>> = BTreeMap::new();
    for (place, edge) in edges.iter().enumerate() {
        let declared = books.topology.ports.get(&edge.port).filter(|_| edge.agent.is_none());
        declared
            .iter()
            .flat_map(|declared| &declared.addresses)
            .for_each(|&address| appliances.entry(address).or_default().push(place));
        let Some((host, name)) = edge.agent else { continue };
        // Which of a host's interfaces an LLDP neighbour is, nothing says; so only one that has no other is known.
        for report in books.reports(host).filter(|report| name.is_some() || report.interfaces.len() == 1) {
            let claims = report
                .interfaces
                .iter()
                .filter(|own| name.is_none_or(|name| own.name == name))
                .flat_map(|own| &own.claims);
            for claim in claims.filter(|claim| claim.peer != Peer::Unknown) {
                each(place, report.span, edge.meter.habits.framing.bytes(if inbound { claim.tx } else { claim.rx }));
            }
        }
    }
    let at_hand = books.hosts().filter(|_| !appliances.is_empty()).flat_map(|host| books.reports(host));
    for (address, window, [rx, tx]) in at_hand.flat_map(by_address).chain(books.digested.with_appliances()) {
        let ports = appliances.get(&address);
        // An appliance on several ports is taken to use them evenly.
        for &place in ports.into_iter().flatten() {
            let bytes = edges[place].meter.habits.framing.bytes(if inbound { rx } else { tx });
            each(place, window, bytes / ports.map_or(1, Vec::len) as u64);
        }
    }
}

/// What a host received from and sent to each single address.
pub fn by_address(report: &HostReport) -> impl Iterator<Item = (IpAddr, Span, [Traffic; 2])> {
    report.interfaces.iter().flat_map(|interface| &interface.claims).filter_map(|claim| {
        let address = match claim.peer {
            Peer::Address(address) => address,
            Peer::Folded { prefix, .. } if prefix.prefix_len() == prefix.max_prefix_len() => prefix.addr(),
            _ => return None,
        };
        Some((address, report.span, [claim.rx, claim.tx]))
    })
}

/// Each edge's counter less what agents claim of it, step by step.
pub fn unclaimed(books: &Books, edges: &[Edge], inbound: bool, grid: &Grid) -> Vec<Series> {
    let field = if inbound { Field::InOctets } else { Field::OutOctets };
    let mut all: Vec<Series> = edges.iter().map(|edge| grid.of_counter(&edge.meter.stretches(field))).collect();
    claimed(books, edges, inbound, |place, window, bytes| grid.subtract(&mut all[place], window, bytes));
    all
}
