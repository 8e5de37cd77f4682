//! Why a host lost packets, and which others did for the same reason.

use std::collections::BTreeSet;

use ledger::diagnose::diagnosis::{CauseKind, Diagnosis};
use ledger::diagnose::fleet_correlation::{self, Group};
use ledger::diagnose::history::Incident;
use ledger::model::time::{Span, Time};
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
    /// The span is over 25 hours or its samples have expired, so the causes are those on record, with no evidence.
    #[serde(default)]
    pub from_records: bool,
    /// Those on record that reach into the span, the latest first: at most 200 that did harm, and 20 warnings.
    #[serde(default)]
    pub incidents: Vec<Incident>,
    /// Those that did harm, listed or not.
    #[serde(default)]
    pub incident_count: usize,
    /// Set if the records before this time were too many to read.
    #[serde(default)]
    pub incidents_complete_from: Option<Time>,
    /// The last five that did harm before the span.
    #[serde(default)]
    pub earlier_incidents: Vec<Incident>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HostRow {
    /// Its `facts` are as when it had the cause that was asked about, or else at the end of the span.
    #[serde(flatten)]
    pub host: fleet_correlation::Host,
    pub state: Health,
    pub last_seen: Option<Time>,
    /// The share of the span in which an agent watched it.
    #[serde(default)]
    pub coverage: Option<f64>,
    /// The span to ask about for its latest incident of the cause that was asked about, or of any.
    #[serde(default)]
    pub diagnose: Option<Span>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Hosts {
    pub start: Time,
    pub end: Time,
    pub cause: Option<CauseKind>,
    pub by: Option<String>,
    /// Some of the latest reports have not been looked at yet, or wait for a worker of the database.
    pub provisional: bool,
    /// All that were watched in the span.
    pub total: usize,
    pub affected: usize,
    pub at_risk: usize,
    /// The others: silent, with an agent too old to look, or ended or begun within 7 days of the span.
    #[serde(default)]
    pub no_data: usize,
    /// On the hosts that were watched.
    #[serde(default)]
    pub not_checked: Vec<String>,
    /// With `cause`, only those that had it or are at risk of it; `matched` counts them before `offset` and `limit`.
    pub hosts: Vec<HostRow>,
    pub matched: usize,
    /// The causes that any host had, and what hosts can be grouped by.
    pub causes: BTreeSet<CauseKind>,
    pub labels: Vec<String>,
    pub groups: Vec<Group>,
    pub shared: Option<Fact>,
}
