//! How the switches' flow export is doing.

use std::net::IpAddr;

use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A switch that has sent flows, or has a `flow_exporter`. The counts are since the server started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExporterStatus {
    pub name: String,
    pub last_heard: Option<Time>,
    /// `sFlow`, `IPFIX` or `NetFlow v9`, as last heard.
    pub format: Option<String>,
    /// One packet in so many, as last used. `None` if it gives no rate.
    pub sampling: Option<u32>,
    /// How long after its first packet a record can come.
    pub delay_seconds: f64,
    pub datagrams: u64,
    /// Samples and flow records.
    pub records: u64,
    pub damaged: u64,
    /// By the sequence numbers: datagrams of sFlow and NetFlow v9, and records of IPFIX.
    pub lost_datagrams: u64,
    /// With the samples that the switch says it could not send.
    pub lost_records: u64,
    /// Sets of records whose template did not come in time.
    pub without_template: u64,
    pub refused_templates: u64,
    /// For want of room, or as over an hour old.
    pub refused_records: u64,
    /// Each with the fix.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnknownExporter {
    pub address: IpAddr,
    pub datagrams: u64,
    pub last_heard: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FlowStatus {
    pub listen: String,
    pub exporters: Vec<ExporterStatus>,
    /// The datagrams that came from no configured switch, and at most 20 of their senders in the last ten minutes.
    pub unknown_datagrams: u64,
    pub unknown_exporters: Vec<UnknownExporter>,
    /// The datagrams that came while the socket's buffer was full.
    pub overflowed_datagrams: u64,
    /// Those of no one switch, each with the fix.
    pub problems: Vec<String>,
}
