//! The servers that share the database, and the workers of a database that is a cluster.

use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ServerStatus {
    /// Its machine's name and its port; or its `listen`, if that has a particular address.
    pub name: String,
    pub version: String,
    pub started: Time,
    /// Of `findings`, `merge` and `fold`, those that it does for the whole fleet.
    pub jobs: Vec<String>,
    /// The agents that reported to it in the last window.
    pub agents: u64,
    /// Those that it reads.
    pub switches: usize,
    /// Of the 256 groups of racks, those that it summarises when the fleet is large.
    pub shards: usize,
    /// How long the oldest minute that it has yet to summarise has waited.
    pub lag_seconds: f64,
    /// What is wrong with it, each with the fix.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct WorkerStatus {
    /// Its address, as the coordinator has it.
    pub name: String,
    /// Of the hosts and switches, the share whose reports it keeps: 0 to 1.
    pub share: f64,
    /// As last measured, which is each minute.
    pub bytes: Option<u64>,
    /// Null while it is up.
    pub down_since: Option<Time>,
    /// What is wrong with it, each with the fix.
    pub problems: Vec<String>,
}
