//! How the server and its sources are doing.

use ledger::report::Hook;
use ledger::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::routes::Nothing;
use super::{Api, Refusal};
use crate::config::Config;
use crate::serve::Server;
use crate::store::{Delivery, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Reporting,
    /// It has not been heard from yet.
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
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub now: Time,
    pub window_seconds: f64,
    pub clock_error_seconds: f64,
    pub retention_seconds: u64,
    pub private_database: bool,
    pub database_bytes: u64,
    pub switches: Vec<SwitchStatus>,
    pub agents: Vec<AgentStatus>,
    /// All of its data is made up.
    pub simulated: bool,
    /// The time that findings are up to, and why the latest look failed.
    pub looked_at: Time,
    pub look_error: Option<String>,
    /// Without a routing key, findings only say that they would have paged.
    pub pages: bool,
    pub deliveries: Vec<Delivery>,
    pub heartbeat_error: Option<String>,
}

pub fn heard(config: &Config, name: &str, source: Option<&Source>, now: Time) -> Heard {
    let known = source.and_then(|source| source.enrolment.as_ref());
    let state = match known {
        _ if source.is_some_and(|source| source.error.is_some()) => Health::Silent,
        None => Health::Waiting,
        Some(known) if known.stopped => Health::Stopped,
        Some(known) if now.since(known.reported.end) <= config.timing.window * 3 => Health::Reporting,
        Some(_) => Health::Silent,
    };
    let clock_offset_seconds = source.and_then(|source| source.clock_offset_ns).map(|nanos| nanos as f64 / 1e9);
    Heard { name: name.into(), state, last_seen: known.map(|known| known.reported.end), clock_offset_seconds }
}

pub fn agent(config: &Config, source: &Source, now: Time) -> AgentStatus {
    let (status, cost) = (&source.status, source.status.cost.unwrap_or_default());
    AgentStatus {
        heard: heard(config, &source.name, Some(source), now),
        version: status.version.clone(),
        interfaces: source.enrolment.iter().flat_map(|known| &known.interfaces).map(|i| i.name.clone()).collect(),
        hooks: status.hooks.iter().map(wire::host::decode_hook).collect(),
        spooled_reports: status.spooled_reports,
        lost_reports: status.lost_reports,
        process_cpu: cost.process_cpu,
        bpf_cpu: cost.bpf_cpu,
        resident_bytes: cost.resident_bytes,
        map_bytes: cost.map_bytes,
    }
}

pub async fn gather(server: &Server) -> anyhow::Result<Status> {
    let (config, sources, now) = (&server.config, server.store.sources().await?, now());
    let switches = config.switches.iter().map(|switch| {
        let source = sources.iter().find(|source| !source.is_host && source.name == switch.name);
        SwitchStatus {
            heard: heard(config, &switch.name, source, now),
            site: config.topology.switches[&switch.name].site.clone(),
            address: switch.target.address.clone(),
            profile: switch.profile.into(),
            ports: source.and_then(|source| source.ports),
            error: source.and_then(|source| source.error.clone()),
        }
    });
    // An agent whose reports have all expired is no longer worth listing.
    let recent =
        |source: &&Source| source.is_host && source.heard_at.is_some_and(|at| now.since(at) < config.retention);
    let agents = sources.iter().filter(recent).map(|source| agent(config, source, now));
    let (look_error, heartbeat_error) = (server.latest.borrow().error.clone(), server.heartbeat_error.borrow().clone());
    Ok(Status {
        simulated: config.simulated,
        looked_at: server.store.watched().await?.end,
        look_error,
        pages: config.telling.policy.all.route.is_some(),
        deliveries: server.store.deliveries(now).await?,
        heartbeat_error,
        version: env!("CARGO_PKG_VERSION").into(),
        now,
        window_seconds: config.timing.window.as_secs_f64(),
        clock_error_seconds: config.timing.clock_error.as_secs_f64(),
        retention_seconds: config.retention.as_secs(),
        private_database: config.database_url.is_none(),
        database_bytes: server.store.size().await?,
        switches: switches.collect(),
        agents: agents.collect(),
    })
}

pub(super) async fn status(api: Api, _: Nothing) -> Result<Status, Refusal> {
    Ok(gather(&api.server).await?)
}
