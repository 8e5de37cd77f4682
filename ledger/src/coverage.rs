//! Where the next agents would name the most bytes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::books::Books;
use crate::edges::{self, edges};
use crate::explain::{Explainer, Options};
use crate::explanation::{Confidence, Occupant};
use crate::measure::share_within;
use crate::ports::Field;
use crate::time::{Span, Time};
use crate::topology::PortRole;
use crate::traffic::total;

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

pub fn coverage(books: &Books, span: Span) -> Coverage {
    let mut edges = edges(books, |_| true);
    edges.retain(|edge| edge.onward.is_none());
    let mut claimed = vec![0u64; edges.len()];
    for inbound in [true, false] {
        edges::claimed(books, &edges, inbound, |place, window, bytes| {
            claimed[place] = claimed[place].saturating_add(share_within(span, window, bytes))
        });
    }
    let explainer = Explainer::new(books, span);
    let answers: Vec<_> =
        books.topology.wan_bundles().map(|bundle| explainer.explain(&bundle, &Options::default())).collect();
    let suspects = || answers.iter().flat_map(|answer| &answer.directions).flat_map(|direction| &direction.suspects);
    let mut coverage = Coverage { start: span.start, end: span.end, ..Coverage::default() };
    for (edge, claimed) in edges.into_iter().zip(claimed) {
        let Some(bytes) = [Field::InOctets, Field::OutOctets]
            .into_iter()
            .filter_map(|field| edge.meter.rise(field, &[span]))
            .reduce(u64::saturating_add)
        else {
            continue;
        };
        (coverage.ports, coverage.bytes) = (coverage.ports + 1, coverage.bytes.saturating_add(bytes));
        if edge.occupant.has_agent {
            coverage.ports_with_agents += 1;
            coverage.bytes_with_agents = coverage.bytes_with_agents.saturating_add(bytes);
        } else if bytes > claimed {
            let traced = suspects()
                .filter(|one| one.confidence == Confidence::Strong && one.occupant.port == edge.occupant.port);
            let (unnamed_bytes, gap_bytes) = (bytes - claimed, total(traced.map(|one| one.bytes)));
            coverage.openings.push(Opening {
                occupant: edge.occupant,
                unnamed_bytes,
                gap_bytes: gap_bytes.min(unnamed_bytes),
            });
        }
    }
    coverage
        .openings
        .sort_by_key(|one| (one.occupant.role == Some(PortRole::Appliance), std::cmp::Reverse(one.unnamed_bytes)));
    coverage
}
