//! How much of a span a host's agent watched, and what it could read. These are on record after the samples have expired.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnosis::CauseKind;
use super::rules::{self, Case};
use crate::model::host_health::{Set, Source, Vitals};
use crate::model::text::{count, some_of};
use crate::model::time::{MINUTE, Span, Time};
use crate::samples::books::Enrolment;

/// A host that ended longer than this before a span, or began longer after it, is no part of that span's fleet.
const NEAR: Duration = Duration::from_hours(7 * 24);

/// Why nothing can be said of a host in a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoData {
    EndedBefore,
    BeganAfter,
    /// Its agent has never sent the host's health, as one that is too old does not.
    AgentTooOld,
    /// Its agent did not read what would show the cause that was asked about.
    NotChecked,
    #[serde(other)]
    Silent,
}

/// What an agent could read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sight {
    pub sources: Set,
    pub knows_drivers: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watched {
    pub time: Duration,
    /// The part of the span whose reports were due, and did not come or did not look.
    pub missed: Duration,
    /// What could be read throughout. `None` if that is not on record.
    pub sight: Option<Sight>,
}

impl NoData {
    pub fn is_near(reported: Span, span: Span) -> bool {
        span.start.since(reported.end) <= NEAR && reported.start.since(span.end) <= NEAR
    }

    pub fn why(agent: &Enrolment, has_ever_looked: bool, span: Span) -> Self {
        match agent.reported {
            reported if reported.start >= span.end => Self::BeganAfter,
            reported if reported.end <= span.start && agent.stopped => Self::EndedBefore,
            reported if reported.end > span.start && !has_ever_looked => Self::AgentTooOld,
            _ => Self::Silent,
        }
    }

    /// Whether the host was there, as far as is known, and should have been watched.
    pub fn is_a_blind_spot(self) -> bool {
        matches!(self, Self::Silent | Self::AgentTooOld | Self::NotChecked)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::EndedBefore => "it ended before",
            Self::BeganAfter => "it began after",
            Self::AgentTooOld => "its agent is too old",
            Self::NotChecked => "its agent does not look for this",
            Self::Silent => "it did not report",
        }
    }
}

impl Sight {
    /// `None` if the agent did not look.
    pub fn of(vitals: &Vitals) -> Option<Self> {
        let knows_drivers = vitals.nics.iter().all(|nic| nic.mapped);
        (!vitals.watched.is_empty()).then_some(Self { sources: vitals.seen, knows_drivers })
    }

    pub fn or(self, other: Self) -> Self {
        let sources = [self.sources, other.sources].into_iter().collect();
        Self { sources, knows_drivers: self.knows_drivers && other.knows_drivers }
    }

    /// Whether one of the kernel's own drops would have been seen. The other causes have several sources.
    pub fn could_see(self, cause: CauseKind) -> bool {
        use CauseKind::*;
        match cause {
            FirewallDrop => self.sources.has(Source::DropReasons),
            ConntrackFull | ReversePath | NoRoute | NeighbourFailure | BadChecksum => {
                self.sources.has(Source::StackCounters)
            }
            _ => true,
        }
    }

    /// In the rules' own words, which they give for a quiet host that lacks these sources.
    fn not_checked(self) -> Vec<String> {
        let lacking = |seen: Set| {
            let span = Span::new(Time::default(), Time::default() + MINUTE);
            let vitals = Vitals { watched: vec![span], seen, ..Vitals::default() };
            rules::diagnose(&Case { span, vitals, ..Case::default() }).not_checked
        };
        let in_any_case = lacking(Source::ALL.iter().copied().collect());
        let mut own = lacking(self.sources);
        own.retain(|what| !in_any_case.contains(what));
        own.extend((!self.knows_drivers).then(|| "the counters of a driver that is not known".into()));
        own
    }
}

impl Watched {
    pub fn is_none(self) -> bool {
        self.time.is_zero()
    }

    pub fn coverage(self) -> f64 {
        if self.is_none() { 0.0 } else { self.time.div_duration_f64(self.time + self.missed) }
    }

    /// A restart of the agent is not worth a mention.
    pub fn is_partial(self) -> bool {
        !self.is_none() && self.missed >= MINUTE
    }

    pub fn not_checked(self) -> Vec<String> {
        self.sight
            .map_or_else(|| vec!["what its agent could not read, which is not on record".into()], Sight::not_checked)
    }
}

/// What was not checked on hosts that were watched, each with the hosts that it goes for; the commonest first.
pub fn not_checked<'a>(hosts: impl IntoIterator<Item = (&'a str, Watched)>) -> Vec<String> {
    let mut by_sight: BTreeMap<Option<Sight>, Vec<&str>> = BTreeMap::new();
    let mut by_check: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, watched) in hosts.into_iter().filter(|(_, watched)| !watched.is_none()) {
        by_sight.entry(watched.sight).or_default().push(name);
        if watched.is_partial() {
            by_check.entry("part of the span".into()).or_default().push(name);
        }
    }
    for (sight, names) in by_sight {
        for what in (Watched { sight, ..Watched::default() }).not_checked() {
            by_check.entry(what).or_default().extend(&names);
        }
    }
    on_hosts(by_check)
}

/// "the kernel's log (on gpu-1, gpu-2)", for each check; the commonest first.
pub fn on_hosts(by_check: BTreeMap<String, Vec<&str>>) -> Vec<String> {
    let mut all: Vec<(String, Vec<&str>)> = by_check.into_iter().collect();
    all.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let words = |(what, names): (String, Vec<&str>)| {
        format!("{what} (on {})", if names.len() > 2 { count(names.len(), "host") } else { some_of(names) })
    };
    all.into_iter().map(words).collect()
}
