//! Which hosts share a cause, and what sets them apart from those that do not.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnosis::{CauseKind, Diagnosis, Loss};
use super::watched::{self, NoData, Watched};
use crate::model::host_health::Facts;
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::time::{Span, Time};

/// A cause or a warning that a host had at some time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Occurrence {
    pub cause: CauseKind,
    /// The first of its chain.
    pub root: CauseKind,
    pub loss: Loss,
    /// It had done no harm yet.
    pub warning: bool,
    pub start: Time,
    pub end: Time,
    pub summary: String,
    /// It was too slight to page anyone.
    #[serde(default)]
    pub minor: bool,
    /// What the host was then.
    #[serde(default)]
    pub facts: Facts,
    /// One for each program or interface that had it.
    #[serde(skip)]
    pub instances: Vec<Instance>,
}

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub root: CauseKind,
    pub loss: Loss,
    pub times: Intervals,
    pub owner: Option<Owner>,
    pub summary: String,
    #[serde(default)]
    pub minor: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    /// Empty if its agent is too old to look.
    pub facts: Facts,
    /// For each cause, the latest.
    pub causes: Vec<Occurrence>,
    /// Why nothing can be said of it, if no agent watched it in the span.
    #[serde(default)]
    pub no_data: Option<NoData>,
    #[serde(skip)]
    pub watched: Watched,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// `None` for the hosts that have no such fact.
    pub value: Option<String>,
    pub affected: Vec<String>,
    pub at_risk: Vec<String>,
    /// Those that were watched, and had no such cause.
    pub unaffected: u64,
    #[serde(default)]
    pub no_data: u64,
}

/// What a diagnosis found that reaches into `span`, one for each kind.
pub fn occurrences(diagnosis: &Diagnosis, span: Span) -> Vec<Occurrence> {
    let mut found: Vec<Occurrence> = Vec::new();
    for (causes, warning) in [(&diagnosis.causes, false), (&diagnosis.warnings, true)] {
        let mut led_from = None;
        for cause in causes {
            let root = led_from.unwrap_or(cause.cause);
            led_from = cause.leads_to.map(|_| root);
            // A warning is about a state, which held throughout.
            let Some(Span { start, end }) = cause.span().filter(|own| warning || own.overlap(span).is_some()) else {
                continue;
            };
            let start = if warning { start.min(span.start) } else { start };
            let times = if warning { [Span::new(start, end)].into_iter().collect() } else { cause.times.clone() };
            let instance = Instance {
                root,
                loss: cause.loss,
                times,
                owner: cause.owner.clone(),
                summary: cause.summary.clone(),
                minor: cause.minor,
            };
            match found.iter_mut().find(|other| (other.cause, other.warning) == (cause.cause, warning)) {
                Some(other) => {
                    if start > other.end {
                        other.root = root;
                        other.summary.clone_from(&cause.summary);
                    }
                    other.minor &= cause.minor;
                    (other.start, other.end) = (other.start.min(start), other.end.max(end));
                    other.loss = if cause.loss == Loss::Seen { Loss::Seen } else { other.loss };
                    other.instances.push(instance);
                }
                None => {
                    found.push(Occurrence {
                        cause: cause.cause,
                        root,
                        loss: cause.loss,
                        warning,
                        start,
                        end,
                        summary: cause.summary.clone(),
                        minor: cause.minor,
                        facts: Facts::new(),
                        instances: vec![instance],
                    });
                }
            }
        }
    }
    found
}

impl Host {
    fn has(&self, cause: Option<CauseKind>, warning: bool) -> bool {
        self.causes.iter().any(|had| had.warning == warning && cause.is_none_or(|cause| had.cause == cause))
    }

    pub fn is_affected(&self, cause: Option<CauseKind>) -> bool {
        self.has(cause, false)
    }

    pub fn is_at_risk(&self, cause: Option<CauseKind>) -> bool {
        self.has(cause, true) && !self.is_affected(cause)
    }

    pub fn is_unaffected(&self, cause: Option<CauseKind>) -> bool {
        self.no_data.is_none() && !self.has(cause, false) && !self.has(cause, true)
    }

    /// Makes it one with no data if it could not have shown `cause`.
    pub fn narrow_to(&mut self, cause: CauseKind) {
        if self.is_unaffected(Some(cause)) && self.watched.sight.is_some_and(|sight| !sight.could_see(cause)) {
            self.no_data = Some(NoData::NotChecked);
        }
    }

    /// Of `cause`, or of any: harm before warnings, and then the latest.
    pub fn latest(&self, cause: Option<CauseKind>) -> Option<&Occurrence> {
        let asked = self.causes.iter().filter(|had| cause.is_none_or(|cause| had.cause == cause));
        asked.max_by_key(|had| (!had.warning, !had.minor, had.end))
    }

    /// What it was when it had `cause`, since it may have been given another image after that.
    pub fn facts_for(&self, cause: Option<CauseKind>) -> &Facts {
        self.latest(cause).map(|had| &had.facts).filter(|facts| !facts.is_empty()).unwrap_or(&self.facts)
    }
}

/// What was not checked on the hosts that were watched.
pub fn not_checked(hosts: &[Host]) -> Vec<String> {
    watched::not_checked(hosts.iter().map(|host| (host.name.as_str(), host.watched)))
}

/// The hosts by their value of the fact `by`; the most affected group first.
pub fn group(hosts: &[Host], cause: Option<CauseKind>, by: &str) -> Vec<Group> {
    let mut groups: BTreeMap<Option<&String>, Group> = BTreeMap::new();
    for host in hosts {
        let value = host.facts_for(cause).get(by);
        let group = groups.entry(value).or_insert_with(|| Group { value: value.cloned(), ..Group::default() });
        if host.is_affected(cause) {
            group.affected.push(host.name.clone());
        } else if host.is_at_risk(cause) {
            group.at_risk.push(host.name.clone());
        } else if host.no_data.is_some() {
            group.no_data += 1;
        } else {
            group.unaffected += 1;
        }
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse((group.affected.len(), group.at_risk.len(), group.unaffected)));
    groups
}

/// The fact that all of the troubled hosts share and the fewest sound ones do, if it leaves out any sound host at all.
pub fn telling_fact(hosts: &[Host], cause: Option<CauseKind>) -> Option<(String, String)> {
    let troubled = hosts.iter().filter(|host| host.latest(cause).is_some());
    let troubled: Vec<&Facts> = troubled.map(|host| host.facts_for(cause)).collect();
    let sound: Vec<&Facts> = hosts.iter().filter(|host| host.is_unaffected(cause)).map(|host| &host.facts).collect();
    let shared = troubled.get(1)?.iter().filter(|(key, value)| troubled.iter().all(|own| own.get(*key) == Some(value)));
    let among_the_sound = |key: &str, value: &String| sound.iter().filter(|own| own.get(key) == Some(value)).count();
    let ranked = shared.map(|(key, value)| (among_the_sound(key, value), key != "image", key, value));
    ranked.min().filter(|(also, ..)| *also < sound.len()).map(|(.., key, value)| (key.clone(), value.clone()))
}
