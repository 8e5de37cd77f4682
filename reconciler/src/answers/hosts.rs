//! Why a host lost packets, and which others did for the same reason.

use std::collections::BTreeSet;

use ledger::diagnose::diagnosis::{CauseKind, Diagnosis};
use ledger::diagnose::fleet_correlation::{self, Group};
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::{AgentStatus, Health};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    pub key: String,
    pub value: String,
}

/// The other hosts that had the same root cause in the week up to now.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Elsewhere {
    pub cause: CauseKind,
    pub affected: usize,
    pub at_risk: usize,
    /// What they all share with this one, and some sound hosts do not.
    pub shared: Option<Fact>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HostAnswer {
    pub host: String,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    pub elsewhere: Option<Elsewhere>,
    pub agent: AgentStatus,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HostRow {
    #[serde(flatten)]
    pub host: fleet_correlation::Host,
    pub state: Health,
    pub last_seen: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Hosts {
    pub start: Time,
    pub end: Time,
    pub cause: Option<CauseKind>,
    pub by: Option<String>,
    /// Some of the latest reports have not been looked at yet.
    pub provisional: bool,
    /// All that reported in the span.
    pub total: usize,
    pub affected: usize,
    pub at_risk: usize,
    /// With `cause`, only those that had it or are at risk of it; `matched` counts them before `offset` and `limit`.
    pub hosts: Vec<HostRow>,
    pub matched: usize,
    /// The causes that any host had, and what hosts can be grouped by.
    pub causes: BTreeSet<CauseKind>,
    pub labels: Vec<String>,
    pub groups: Vec<Group>,
    pub shared: Option<Fact>,
}
