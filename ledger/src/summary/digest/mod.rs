//! A large fleet's books of one minute, without its hosts' reports.
//!
//! A link between sites is explained from the reports of every host, and those of a large fleet are too many to read
//! for a question. So which claims cross each such link is worked out once, a minute at a time. An answer from digests
//! has the same bytes as one from reports; its round-trip times are by the minute, and its suspects are sought among the
//! busiest ports without an agent.
//!
//! Digests are stored: add fields with defaults, and rename none.

mod legs;
pub mod sieve;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

pub use legs::Digest;
use serde::{Deserialize, Serialize};

use super::rollup;
use crate::answer::{Confidence, Direction};
use crate::attribute::link_claims::{Crossing, Scope};
use crate::model::time::{Span, Time};
use crate::model::traffic::Traffic;
use crate::query::coverage::{Coverage, Opening};
use crate::samples::books::Timing;
use crate::topology::{Bundle, Topology};

pub const MINUTE: Duration = Duration::from_secs(60);
/// The ports without an agent that are kept of a minute, and that are looked at for suspects.
pub const BUSIEST: usize = 200;

/// The minutes that `span` reaches into.
pub fn minutes(span: Span) -> impl Iterator<Item = Span> {
    let starts = std::iter::successors(Some(span.start.floor(MINUTE)), |&start| Some(start + MINUTE));
    starts.take_while(move |&start| start < span.end).map(|start| Span::new(start, start + MINUTE))
}

/// When a minute was digested, and whether reports were then awaited.
#[derive(Clone, Copy, Debug)]
pub struct Made {
    pub at: Time,
    pub awaited: bool,
}

impl Made {
    /// It holds all of its minute, and the window after that says which agents went on.
    pub fn is_whole(self, minute: Span, timing: Timing) -> bool {
        timing.horizon(self.at) >= minute.end + timing.window
    }

    /// Whether to make it again, for somebody who can do with what was known `patience` ago.
    pub fn is_stale(self, minute: Span, timing: Timing, now: Time, patience: Duration) -> bool {
        if self.is_whole(minute, timing) {
            self.awaited && now >= self.at + timing.grace / 2 + patience
        } else {
            timing.horizon(now - patience) > timing.horizon(self.at)
        }
    }
}

/// What all links of a minute have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Edges {
    /// With the [`BUSIEST`] openings.
    pub coverage: Coverage,
    /// What agents received from and sent to each appliance's address, in the windows that end in the minute.
    appliances: Vec<(IpAddr, Span, [Traffic; 2])>,
}

/// Digests at hand, in order of time.
#[derive(Debug, Default)]
pub struct Digested {
    /// By [`rollup::key`].
    pub links: BTreeMap<String, Vec<Digest>>,
    pub edges: Vec<Edges>,
}

impl Digested {
    pub(crate) fn crossing(
        &self,
        topology: &Topology,
        bundle: &Bundle,
        from: usize,
        scope: Scope,
    ) -> Option<Crossing<'_>> {
        let (key, is_turned) = rollup::key(topology, bundle)?;
        Some(legs::join(self.links.get(&key)?, from ^ usize::from(is_turned), scope))
    }

    pub(crate) fn with_appliances(&self) -> impl Iterator<Item = (IpAddr, Span, [Traffic; 2])> {
        self.edges.iter().flat_map(|edges| edges.appliances.iter().copied())
    }

    /// Of the whole minutes that `span` reaches into.
    pub fn coverage(&self, span: Span) -> Coverage {
        let each = self.edges.iter().map(|edges| &edges.coverage);
        let (mut all, mut openings) = (None::<Coverage>, BTreeMap::<&str, Opening>::new());
        for minute in each.filter(|one| Span::new(one.start, one.end).overlap(span).is_some()) {
            let all = all.get_or_insert(Coverage { start: minute.start, ..Coverage::default() });
            (all.end, all.ports) = (minute.end, all.ports.max(minute.ports));
            all.ports_with_agents = all.ports_with_agents.max(minute.ports_with_agents);
            all.bytes = all.bytes.saturating_add(minute.bytes);
            all.bytes_with_agents = all.bytes_with_agents.saturating_add(minute.bytes_with_agents);
            for one in &minute.openings {
                let sum = openings.entry(&one.occupant.port).or_insert(Opening { unnamed_bytes: 0, ..one.clone() });
                sum.unnamed_bytes = sum.unnamed_bytes.saturating_add(one.unnamed_bytes);
            }
        }
        let all = all.unwrap_or(Coverage { start: span.start, end: span.end, ..Coverage::default() });
        Coverage { openings: openings.into_values().collect(), ..all }.busiest()
    }

    /// Says which ports were not looked at. No suspect is strong if one of those may have carried as much.
    pub(crate) fn qualify(&self, direction: &mut Direction) {
        if self.links.is_empty() {
            return;
        }
        let openings = self.coverage(Span::new(direction.start, direction.end)).openings;
        let left_out = openings.get(BUSIEST - 1).map_or(0, |least| least.unnamed_bytes);
        for suspect in direction.suspects.iter_mut().filter(|one| one.bytes <= left_out) {
            suspect.confidence = Confidence::Possible;
            suspect.evidence += ", among the ports that were looked at";
        }
        direction.not_seen.push(format!("suspects other than the {BUSIEST} busiest ports that have no agent"));
    }
}
