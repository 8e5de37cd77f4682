//! Where the next agents would name the most bytes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::explain::{Explainer, Options};
use crate::answer::{Confidence, Explanation, Occupant, Suspect};
use crate::attribute::edge_ports::{by_address, edges};
use crate::measure::link::share_within;
use crate::model::port_sample::Field;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Traffic, total};
use crate::samples::books::Books;
use crate::topology::{Port, PortRole, Topology};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Opening {
    #[serde(flatten)]
    pub occupant: Occupant,
    /// Both ways, less what agents claim to and from its declared addresses.
    pub unnamed_bytes: u64,
    /// What gaps between sites were traced to it, with confidence.
    pub gap_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub start: Time,
    pub end: Time,
    /// The edge ports that were measured, and those of them that have an agent; then their bytes.
    pub ports: usize,
    pub ports_with_agents: usize,
    pub bytes: u64,
    pub bytes_with_agents: u64,
    /// The ports with no agent that carried anything: those that can have one first, the largest first.
    pub openings: Vec<Opening>,
}

/// Adds the edge ports at hand to the figures of each span. Nothing is yet taken off for claims on appliances.
pub(crate) fn count(books: &Books, spans: &mut [Coverage]) {
    for edge in edges(books, |_| true).into_iter().filter(|edge| edge.onward.is_none()) {
        let stretches = [Field::InOctets, Field::OutOctets].map(|field| edge.meter.stretches(field)).concat();
        for coverage in spans.iter_mut().filter(|_| !stretches.is_empty()) {
            let bytes = total(stretches.iter().map(|one| one.estimate(Span::new(coverage.start, coverage.end))));
            (coverage.ports, coverage.bytes) = (coverage.ports + 1, coverage.bytes.saturating_add(bytes));
            if edge.occupant.has_agent {
                coverage.ports_with_agents += 1;
                coverage.bytes_with_agents = coverage.bytes_with_agents.saturating_add(bytes);
            } else if bytes > 0 {
                coverage.openings.push(Opening { occupant: edge.occupant.clone(), unnamed_bytes: bytes, gap_bytes: 0 });
            }
        }
    }
}

impl Coverage {
    /// Takes off what agents received from and sent to appliances' addresses.
    pub(crate) fn less_claims(mut self, topology: &Topology, claims: &[(IpAddr, Span, [Traffic; 2])]) -> Self {
        let span = Span::new(self.start, self.end);
        for opening in &mut self.openings {
            let Some(own) = Port::parse(&opening.occupant.port).and_then(|port| topology.ports.get(&port)) else {
                continue;
            };
            let framing = topology.switches.get(&own.at.device).map(|switch| switch.habits.framing).unwrap_or_default();
            for address in &own.addresses {
                let those = claims.iter().filter(|(far, ..)| far == address);
                let bytes =
                    those.flat_map(|(_, window, both)| both.map(|one| share_within(span, *window, framing.bytes(one))));
                // An appliance on several ports is taken to use them evenly.
                let ports = topology.ports.values().filter(|port| port.addresses.contains(address)).count();
                opening.unnamed_bytes = opening.unnamed_bytes.saturating_sub(total(bytes) / ports as u64);
            }
        }
        self.openings.retain(|opening| opening.unnamed_bytes > 0);
        self
    }

    pub(crate) fn busiest(mut self) -> Self {
        self.openings.sort_by_key(|one| Reverse(one.unnamed_bytes));
        self.openings.truncate(crate::summary::digest::BUSIEST);
        self
    }

    /// Marks the ports that the gaps in `answers` were traced to, and puts the openings in order.
    pub fn with_gaps(mut self, answers: &[Explanation]) -> Self {
        let suspects = answers.iter().flat_map(|answer| &answer.directions).flat_map(|direction| &direction.suspects);
        for opening in &mut self.openings {
            let is_traced =
                |one: &&Suspect| one.confidence == Confidence::Strong && one.occupant.port == opening.occupant.port;
            opening.gap_bytes =
                total(suspects.clone().filter(is_traced).map(|one| one.bytes)).min(opening.unnamed_bytes);
        }
        self.openings.sort_by_key(|one| (one.occupant.role == Some(PortRole::Appliance), Reverse(one.unnamed_bytes)));
        self
    }
}

pub fn coverage(books: &Books, span: Span) -> Coverage {
    let (topology, mut only) = (books.topology, [Coverage { start: span.start, end: span.end, ..Coverage::default() }]);
    count(books, &mut only);
    let appliances: BTreeSet<&IpAddr> = topology.ports.values().flat_map(|port| &port.addresses).collect();
    let claims = books.hosts().flat_map(|host| books.reports(host)).flat_map(by_address);
    let claims: Vec<_> = claims.filter(|(address, ..)| appliances.contains(address)).collect();
    let (explainer, [coverage]) = (Explainer::new(books, span), only);
    let answers: Vec<_> =
        topology.wan_bundles().map(|bundle| explainer.explain(&bundle, &Options::default())).collect();
    coverage.less_claims(topology, &claims).with_gaps(&answers)
}
