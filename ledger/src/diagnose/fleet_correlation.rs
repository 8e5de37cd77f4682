//! Which hosts share a cause, and what sets them apart from those that do not.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnosis::{CauseKind, Diagnosis, Loss};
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    /// As they were at its latest occurrence, or else at the end of the span. Empty if its agent is too old to look.
    pub facts: Facts,
    /// For each cause, the latest.
    pub causes: Vec<Occurrence>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// `None` for the hosts that have no such fact.
    pub value: Option<String>,
    pub affected: Vec<String>,
    pub at_risk: Vec<String>,
    pub unaffected: u64,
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
}

/// The hosts that were checked, by their value of the fact `by`; the most affected group first.
pub fn group(hosts: &[Host], cause: Option<CauseKind>, by: &str) -> Vec<Group> {
    let mut groups: BTreeMap<Option<&String>, Group> = BTreeMap::new();
    for host in hosts {
        let value = host.facts.get(by);
        let group = groups.entry(value).or_insert_with(|| Group { value: value.cloned(), ..Group::default() });
        if host.is_affected(cause) {
            group.affected.push(host.name.clone());
        } else if host.is_at_risk(cause) {
            group.at_risk.push(host.name.clone());
        } else {
            group.unaffected += 1;
        }
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse((group.affected.len(), group.at_risk.len(), group.unaffected)));
    groups
}

/// The fact that all of the troubled hosts share and the fewest others do, if it leaves out any other host at all.
pub fn telling_fact(hosts: &[Host], cause: Option<CauseKind>) -> Option<(String, String)> {
    let (troubled, sound): (Vec<&Host>, Vec<&Host>) =
        hosts.iter().partition(|host| host.is_affected(cause) || host.is_at_risk(cause));
    let shared = troubled
        .get(1)?
        .facts
        .iter()
        .filter(|(key, value)| troubled.iter().all(|host| host.facts.get(*key) == Some(value)));
    let among_the_sound =
        |key: &str, value: &String| sound.iter().filter(|host| host.facts.get(key) == Some(value)).count();
    let ranked = shared.map(|(key, value)| (among_the_sound(key, value), key != "image", key, value));
    ranked.min().filter(|(also, ..)| *also < sound.len()).map(|(.., key, value)| (key.clone(), value.clone()))
}
