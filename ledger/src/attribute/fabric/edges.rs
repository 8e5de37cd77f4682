//! Sums up the ports of each switch that have no agent.

use std::collections::BTreeMap;

use crate::attribute::edge_ports::Edge;
use crate::measure::meter::Meter;
use crate::model::port_names;
use crate::model::port_sample::Field;
use crate::model::time::{MINUTE, Span};
use crate::model::traffic::{Rate, add};
use crate::samples::books::Books;
use crate::samples::edge_traffic::EdgeTraffic;
use crate::topology::discovery::Names;
use crate::topology::{End, Port, PortRole};

/// Below this rate a port carries only its switch's own chatter.
const BUSY: Rate = Rate(50_000);

fn moved(meter: &Meter, span: Span) -> [u64; 2] {
    [Field::InOctets, Field::OutOctets].map(|field| meter.rise(field, &[span]).unwrap_or(0))
}

fn is_busy(meter: &Meter, span: Span) -> bool {
    moved(meter, span).into_iter().any(|bytes| bytes > BUSY.bytes_in(span.duration()))
}

/// The ports that lead to other switches and are in no link, each with that switch if it is known.
fn unlinked(books: &Books, switch: &str, switches: &Names, span: Span) -> Vec<(String, Option<String>)> {
    let topology = books.topology;
    let far = |port: &Port| books.labels(port)?.neighbour.as_deref().and_then(|name| switches.find(name));
    let leads_on = |port: &Port| match topology.role(port) {
        None => far(port).is_some() && !port_names::is_management(&port.name),
        Some(role) => role == PortRole::Uplink,
    };
    let is_loose = |port: &Port| leads_on(port) && topology.link_at(port).is_none();
    if !books.ports(switch).any(|(name, _)| is_loose(&Port { device: switch.into(), name: name.into() })) {
        return Vec::new();
    }
    let ports = books.distinct_ports(switch).into_iter().filter(is_loose);
    let busy = ports.filter(|port| is_busy(&Meter::at(books, &End::Switch(port.clone())), span));
    busy.map(|port| (port.to_string(), far(&port).map(String::from))).collect()
}

/// Of those among `switches` that are in a fabric. `edges` must hold theirs.
pub fn edge_traffic<'a>(
    books: &Books,
    switches: impl Iterator<Item = &'a String>,
    edges: &[Edge],
    span: Span,
) -> BTreeMap<String, EdgeTraffic> {
    let topology = books.topology;
    let names = std::cell::LazyCell::new(|| Names::of(topology.switches.keys().map(String::as_str)));
    let start = |switch: &String| {
        let traffic = EdgeTraffic {
            without_agents: span.steps(MINUTE).filter_map(|one| Some((one.overlap(span)?, [0; 2]))).collect(),
            is_open: books.ports(switch).next().is_none(),
            unlinked: unlinked(books, switch, &names, span),
            ..EdgeTraffic::default()
        };
        (switch.clone(), traffic)
    };
    let mut all: BTreeMap<_, _> = switches.filter(|name| topology.fabric.group_of(name).is_some()).map(start).collect();
    for edge in edges.iter().filter(|edge| edge.onward.is_none() && !port_names::is_management(&edge.port.name)) {
        let Some(traffic) = all.get_mut(&edge.port.device) else { continue };
        traffic.addresses.extend(&edge.occupant.addresses);
        if edge.meter.samples.iter().any(|sample| sample.get(Field::Up).is_some_and(|state| state != 1)) {
            traffic.unplugged_addresses.extend(&edge.occupant.addresses);
            traffic.unplugged_hosts.extend(edge.agent.map(|(host, _)| host.into()));
        }
        if let Some((host, interface)) = edge.agent {
            traffic.hosts.extend(interface.is_none().then(|| host.into()));
            continue;
        }
        for (minute, sums) in &mut traffic.without_agents {
            sums.iter_mut().zip(moved(&edge.meter, *minute)).for_each(|(sum, more)| add(sum, more));
        }
        let has_a_neighbour = books.labels(&edge.port).is_some_and(|labels| labels.neighbour.is_some());
        let is_a_stranger = has_a_neighbour && edge.occupant.role.is_none() && topology.link_at(&edge.port).is_none();
        let may_open = !traffic.is_open && edge.occupant.addresses.is_empty();
        if (is_a_stranger || may_open || !traffic.is_busy) && is_busy(&edge.meter, span) {
            traffic.is_busy = true;
            traffic.is_open |= may_open;
            traffic.strangers.extend(is_a_stranger.then(|| edge.port.to_string()));
        }
    }
    all
}
