//! How the server and its sources are doing.

use std::collections::BTreeMap;

use ledger::model::host_sample::Hook;
use ledger::model::time::{Span, Time};
use ledger::topology::discovery::Disagreement;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flows::FlowStatus;
use super::servers::{ServerStatus, WorkerStatus};
use crate::store::Delivery;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Reporting,
    /// It has not been heard from yet, or cannot be: the servers have just started, or its worker of the database is down.
    Waiting,
    /// An agent that said goodbye.
    Stopped,
    #[serde(other)]
    Silent,
}

impl Health {
    pub const ALL: [Self; 4] = [Self::Reporting, Self::Waiting, Self::Stopped, Self::Silent];

    pub fn word(self) -> &'static str {
        match self {
            Self::Reporting => "reporting",
            Self::Waiting => "waiting",
            Self::Stopped => "stopped",
            Self::Silent => "silent",
        }
    }
}

/// What switches and agents have in common.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Heard {
    pub name: String,
    pub state: Health,
    /// The end of its latest report.
    pub last_seen: Option<Time>,
    /// How far its clock is behind the server's.
    pub clock_offset_seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchStatus {
    #[serde(flatten)]
    pub heard: Heard,
    pub site: String,
    pub address: String,
    pub profile: String,
    pub ports: Option<i32>,
    pub error: Option<String>,
    /// By its profile: how old its counters can be, and the bytes a frame that they hold beyond the agents'.
    pub cache_age_seconds: f64,
    pub framing_bytes: i32,
    /// The least and the most that `framing_bytes` may really be, if its platforms differ.
    #[serde(default)]
    pub framing_range: Option<[i32; 2]>,
    /// How often it sends its counters, if that is less often than the window.
    #[serde(default)]
    pub interval_seconds: Option<f64>,
    /// What it says that cannot be used as it stands, each with the fix.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// `gnmi` or `snmp`.
    #[serde(default)]
    pub protocol: String,
    /// Its profile is not set, and follows from what the switch says.
    #[serde(default)]
    pub profile_detected: bool,
    /// The one that reads it.
    #[serde(default)]
    pub server: Option<String>,
    /// By LLDP.
    pub neighbours: Option<usize>,
    /// What it has refused to give, such as LLDP. Its counters do not depend on these.
    #[serde(default)]
    pub lacks: Vec<String>,
    /// For a border: how many routes to the other sites' prefixes it gives, or why it gives none.
    pub routes: Option<usize>,
    pub routes_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentStatus {
    #[serde(flatten)]
    pub heard: Heard,
    pub version: String,
    pub interfaces: Vec<String>,
    pub hooks: Vec<Hook>,
    pub spooled_reports: u64,
    pub lost_reports: u64,
    /// Shares of one core.
    pub process_cpu: Option<f64>,
    pub bpf_cpu: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub map_bytes: Option<u64>,
    /// The times whose reports it gave up, within the retention.
    #[serde(default)]
    pub holes: Vec<Span>,
    /// What is wrong with it, each with the fix.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub now: Time,
    pub window_seconds: f64,
    pub clock_error_seconds: f64,
    pub retention_seconds: u64,
    pub private_database: bool,
    /// With its workers.
    pub database_bytes: u64,
    #[serde(default)]
    pub disk: Disk,
    #[serde(default)]
    pub lag: Lag,
    #[serde(default)]
    pub certificates: Vec<Certificate>,
    /// The server that answered is the one that looks for findings and pages.
    #[serde(default)]
    pub leading: bool,
    /// All that share the database.
    #[serde(default)]
    pub servers: Vec<ServerStatus>,
    /// Those of a Citus cluster.
    #[serde(default)]
    pub workers: Vec<WorkerStatus>,
    pub switches: Vec<SwitchStatus>,
    pub agents: Vec<AgentStatus>,
    /// Before `offset` and `limit`.
    pub agents_matched: usize,
    /// All of its data is made up.
    pub simulated: bool,
    /// The time that findings are up to, and why the latest look failed.
    pub looked_at: Time,
    pub look_error: Option<String>,
    /// Without a routing key, findings only say that they would have paged.
    pub pages: bool,
    pub deliveries: Vec<Delivery>,
    pub heartbeat_error: Option<String>,
    /// Why the latest of PagerDuty's webhooks was refused.
    pub webhook_error: Option<String>,
    /// Why the latest reload was refused.
    pub reload_error: Option<String>,
    /// Between the configuration and the switches; at most 1,000.
    #[serde(default)]
    pub disagreements: Vec<Disagreement>,
    /// Where the switches' routes go round or differ from a `[[route]]`, each with the fix.
    #[serde(default)]
    pub route_problems: Vec<String>,
    /// The links that the cabling, or the lack of a route, leaves without a verdict, each with the fix; at most 1,000.
    #[serde(default)]
    pub unjudged: Vec<String>,
    /// What dialled in to `tunnel_listen` in the last ten minutes and was turned away, each with the fix; at most 100.
    #[serde(default)]
    pub refused_tunnels: Vec<String>,
    /// `None` without `flow_listen`.
    #[serde(default)]
    pub flows: Option<FlowStatus>,
    /// The links that only LLDP tells of.
    #[serde(default)]
    pub discovered_links: usize,
    #[serde(default)]
    pub services: Vec<ServiceStatus>,
    /// The points that were no service's, or came without its token.
    #[serde(default)]
    pub stray_points: Tally,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceStatus {
    pub name: String,
    #[serde(flatten)]
    pub points: Tally,
    pub problems: Vec<String>,
}

/// Points since the servers started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub accepted: u64,
    /// Of metrics that the configuration does not map.
    pub unmapped: u64,
    pub refused: u64,
    /// Accepted without their names.
    pub folded: u64,
    /// Those that came with no user, job or dataset.
    pub nameless: u64,
    pub last_heard: Option<Time>,
    pub last_refusal: Option<String>,
    /// By host.
    pub scrape_errors: BTreeMap<String, String>,
}

impl Tally {
    /// Adds those that came to another server.
    pub fn with(mut self, other: &Self) -> Self {
        self.accepted += other.accepted;
        self.unmapped += other.unmapped;
        self.refused += other.refused;
        self.folded += other.folded;
        self.nameless += other.nameless;
        self.last_heard = self.last_heard.max(other.last_heard);
        self.last_refusal = self.last_refusal.or_else(|| other.last_refusal.clone());
        self.scrape_errors.extend(other.scrape_errors.clone());
        self
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Lag {
    /// Since the end of the latest report of any source.
    pub ingest_seconds: Option<f64>,
    /// What the agents last said was waiting in their spools.
    pub spooled_reports: u64,
    /// The five-minute slots that should have been summed up by now, and when the first of them starts.
    pub overdue_slots: u64,
    pub overdue_since: Option<Time>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// Null for a database of your own, unless `database_size` is set.
    pub free_bytes: Option<u64>,
    /// Before anything expires. Null until reports have been sealed, some 15 minutes after they begin.
    pub growth_bytes_per_day: Option<u64>,
    /// At that rate.
    pub days_left: Option<f64>,
    /// Whether it would fill before retention stops the growth.
    pub will_fill: Option<bool>,
}

/// One that a listener shows now.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Certificate {
    pub file: String,
    /// Below zero once it has expired.
    pub days_left: f64,
    /// With the fix, when its end is near or past, or what is now in its files cannot be used.
    pub problem: Option<String>,
}
