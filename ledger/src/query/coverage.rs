//! Where the next agents would name the most bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::{Confidence, Explanation, Occupant, Suspect};
use crate::model::series::whole;
use crate::model::time::{Span, Time, share_within};
use crate::model::traffic::{add, total};
use crate::summary::port_rates::{PortRates, PortTotals};
use crate::topology::PortRole;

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

/// Adds up the minutes of a span.
pub struct Counting {
    coverage: Coverage,
    /// By port: what is on it, and its unclaimed bytes.
    openings: BTreeMap<String, (Occupant, f64)>,
}

impl Counting {
    pub fn new(Span { start, end }: Span) -> Self {
        Self { coverage: Coverage { start, end, ..Coverage::default() }, openings: BTreeMap::new() }
    }

    pub fn add(&mut self, minute: PortRates) {
        let coverage = &mut self.coverage;
        let span = Span::new(coverage.start, coverage.end);
        let grid = minute.grid();
        let windows = || (0..grid.len).map(|step| grid.span(step..step + 1));
        let within =
            |own: &PortTotals| total(windows().zip(&own.bytes).map(|(one, &bytes)| share_within(span, one, bytes)));
        coverage.ports = coverage.ports.max(minute.all.ports);
        coverage.ports_with_agents = coverage.ports_with_agents.max(minute.with_agents.ports);
        add(&mut coverage.bytes, within(&minute.all));
        add(&mut coverage.bytes_with_agents, within(&minute.with_agents));
        let seconds: Vec<f64> = windows().map(|one| one.overlap(span).map_or(0.0, Span::seconds)).collect();
        for port in minute.ports.into_iter().filter(|port| !port.occupant.has_agent && port.onward.is_none()) {
            let rates = port.unclaimed.iter().flat_map(|rates| rates.iter().zip(&seconds));
            let bytes: f64 = rates.filter(|(rate, _)| !rate.is_nan()).map(|(&rate, time)| f64::from(rate) * time).sum();
            let sum = self.openings.get(&port.occupant.port).map_or(0.0, |(_, sum)| *sum);
            self.openings.insert(port.occupant.port.clone(), (port.occupant, sum + bytes));
        }
    }

    /// `answers` are those of the links between sites, whose gaps may have been traced to some of the ports.
    pub fn finish(self, answers: &[Explanation]) -> Coverage {
        let suspects = answers.iter().flat_map(|answer| &answer.directions).flat_map(|direction| &direction.suspects);
        let opening = |(occupant, bytes): (Occupant, f64)| {
            let is_traced = |one: &&Suspect| one.confidence == Confidence::Strong && one.occupant.port == occupant.port;
            let gap_bytes = total(suspects.clone().filter(is_traced).map(|one| one.bytes)).min(whole(bytes));
            Opening { occupant, unnamed_bytes: whole(bytes), gap_bytes }
        };
        let mut openings: Vec<Opening> = self.openings.into_values().map(opening).collect();
        openings.retain(|opening| opening.unnamed_bytes > 0);
        openings.sort_by_key(|one| (one.occupant.role == Some(PortRole::Appliance), Reverse(one.unnamed_bytes)));
        Coverage { openings, ..self.coverage }
    }
}
