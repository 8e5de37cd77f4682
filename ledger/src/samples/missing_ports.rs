//! The ports of configured links that a switch does not report, although it reports others.

use serde::{Deserialize, Serialize};

use super::books::Books;
use crate::model::intervals::Intervals;
use crate::model::port_names;
use crate::model::port_sample::{Field, PortSample};
use crate::model::time::{Span, Time};
use crate::topology::{End, Link, Port};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MissingPort {
    pub during: Intervals,
    /// What it is likely called now.
    pub new_name: Option<String>,
}

/// A port that is down need give no counters.
fn last_read(samples: &[PortSample]) -> Option<Time> {
    let is_read = |sample: &&PortSample| {
        sample.get(Field::InOctets).or(sample.get(Field::OutOctets)).is_some()
            || sample.get(Field::Up).is_some_and(|state| state != 1)
    };
    samples.iter().rfind(is_read).map(|sample| sample.at)
}

/// Among the ports that are in no configured link: the one that LLDP shows to reach the same device, or else by its name.
fn new_name(books: &Books, link: &Link, port: &Port, since: Time) -> Option<String> {
    let at = |name: &str| Port { device: port.device.clone(), name: name.into() };
    let is_free = |name: &str| books.topology.link_at(&at(name)).is_none_or(|link| link.discovered);
    let free = books.ports(&port.device).filter(|(name, samples)| last_read(samples) >= Some(since) && is_free(name));
    let free: Vec<&str> = free.map(|(name, _)| name).collect();
    let far = link.ends.iter().filter_map(End::port).find(|far| far.device != port.device);
    let reaches = |name: &&str| {
        far.is_some_and(|far| books.labels(&at(name)).is_some_and(|own| own.neighbour.as_ref() == Some(&far.device)))
    };
    let reaching: Vec<&str> = free.iter().copied().filter(reaches).collect();
    let by_name = |names: &[&str]| port_names::renamed(&port.name, names.iter().copied()).map(String::from);
    by_name(&reaching).or_else(|| by_name(&free)).or_else(|| crate::only(reaching).map(String::from))
}

/// Those that are missing at the end of the samples at hand, with the part of `span` for which they have been.
pub fn missing_ports(books: &Books, switch: &str, span: Span) -> Vec<(Port, MissingPort)> {
    let Some(latest) = books.ports(switch).filter_map(|(_, samples)| last_read(samples)).max() else {
        return Vec::new();
    };
    let shortest = books.topology.switches.get(switch).map(|own| own.habits.shortest_interval).unwrap_or_default();
    let reach = books.timing.reach(shortest);
    let mut missing = Vec::new();
    for link in books.topology.links_of(switch).filter(|link| !link.discovered) {
        for port in link.switch_ports().filter(|port| port.device == switch) {
            let last = books.switches.get(switch).and_then(|ports| last_read(ports.get(&port.name)?));
            let since = last.map_or(span.start, |last| last + reach);
            if let Some(during) = Span::new(since, latest + reach).overlap(span).filter(|_| since < latest) {
                let new_name = new_name(books, link, port, latest - reach);
                missing.push((port.clone(), MissingPort { during: [during].into_iter().collect(), new_name }));
            }
        }
    }
    missing
}
