//! The ports by which traffic enters and leaves a site, what is on them, and how much of their traffic agents claim.

use std::net::IpAddr;

use crate::answer::Occupant;
use crate::measure::meter::Meter;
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
    pub(super) agent: Option<(&'a str, Option<&'a str>)>,
}

/// The device in a port's description: "ny-nas" of "to ny-nas" or "Link to: ny-nas". "to-db1" may be in Toronto.
fn described(description: &str) -> &str {
    fn after<'a>(text: &'a str, words: &[&str]) -> Option<&'a str> {
        let (first, rest) = text.split_once([' ', ':'])?;
        words.iter().any(|word| word.eq_ignore_ascii_case(first)).then(|| rest.trim_start())
    }
    let text = description.trim_matches([' ', '*', '#']);
    let text = after(text, &["link", "uplink", "downlink", "cable", "connected", "connection"]).unwrap_or(text);
    let name = after(text, &["to", "from", "towards"]).or_else(|| text.strip_prefix("->").or(text.strip_prefix("=>")));
    name.map(str::trim_start).filter(|name| !name.is_empty()).unwrap_or(description)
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
    let agent = agent.filter(|(host, _)| books.reports(host).next().is_some() || books.elsewhere.contains(host));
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
        name: name.or(labels.and_then(|labels| labels.description.as_deref()).map(described)).map(String::from),
        role: declared.map(|declared| declared.role),
        has_agent: agent.is_some(),
        team: declared.and_then(|declared| declared.team.clone()),
        addresses: declared
            .map(|declared| &declared.addresses)
            .filter(|addresses| !addresses.is_empty())
            .or(labels.map(|labels| &labels.addresses))
            .cloned()
            .unwrap_or_default(),
    };
    Some(Edge {
        meter: Meter::at(books, &End::Switch(port.clone())),
        port,
        occupant,
        onward: link.filter(|_| beyond.is_some()),
        agent,
    })
}

/// Those of the switches that are `wanted`.
pub fn edges<'a>(books: &'a Books, wanted: impl Fn(&str) -> bool) -> Vec<Edge<'a>> {
    let ports = books.switches.keys().filter(|name| wanted(name)).flat_map(|name| books.distinct_ports(name));
    let switches = Names::of(books.topology.switches.keys().map(String::as_str));
    let hosts = std::cell::LazyCell::new(|| Names::of(books.hosts()));
    ports.filter_map(|port| edge(books, &switches, |name| hosts.find_with(&books.elsewhere, name), port)).collect()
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

impl Edge<'_> {
    /// Its counter less what its host's agent claims, step by step: `inbound` to the switch, or out of it. Bytes whose
    /// peer nobody knows are not taken off, since no link between sites claims them.
    pub fn unclaimed(&self, books: &Books, inbound: bool, grid: &Grid) -> Series {
        let mut series =
            grid.of_counter(self.meter.stretches(if inbound { Field::InOctets } else { Field::OutOctets }));
        let Some((host, name)) = self.agent else { return series };
        // Which of a host's interfaces an LLDP neighbour is, nothing says; so only one that has no other is known.
        for report in books.reports(host).filter(|report| name.is_some() || report.interfaces.len() == 1) {
            let interfaces = report.interfaces.iter().filter(|own| name.is_none_or(|name| own.name == name));
            let mut sum = Traffic::default();
            for claim in interfaces.flat_map(|own| &own.claims).filter(|claim| claim.peer != Peer::Unknown) {
                sum += if inbound { claim.tx } else { claim.rx };
            }
            grid.subtract(&mut series, report.span, self.meter.habits.framing.bytes(sum));
        }
        series
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_names_its_device_without_the_words_that_lead_to_it() {
        let leading = ["to ny-nas", "TO: ny-nas", "Link to ny-nas", "*** connected to ny-nas ***", "-> ny-nas"];
        assert_eq!(leading.map(described), ["ny-nas"; 5]);
        let whole = ["to-db1", "toronto nas", "link 7", "to", "to "];
        assert_eq!(whole.map(described), whole);
    }
}
