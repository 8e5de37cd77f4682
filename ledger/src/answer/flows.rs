//! What an answer has from flow samples.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::text::{fit, volume};

/// What one address sent to another for one service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ends {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// From an agent, the inventory, or the port that ARP shows the address on.
    pub source_name: Option<String>,
    pub destination_name: Option<String>,
    /// Such as `tcp`, or the protocol's number.
    pub protocol: String,
    /// The destination's or the source's, whichever is not ephemeral. `None` if that cannot be told.
    pub port: Option<u16>,
    /// Both in words, with the port's usual service: `TCP 2049 (NFS)`.
    pub service: String,
}

impl Ends {
    /// "198.18.1.7 (ny-nas3)", and the same for the destination.
    pub fn named(&self) -> [String; 2] {
        [(self.source, &self.source_name), (self.destination, &self.destination_name)].map(|(address, name)| {
            name.as_ref().map_or_else(|| address.to_string(), |name| format!("{address} ({})", fit(name, 32)))
        })
    }

    /// "198.18.1.7 (ny-nas3) to 198.18.9.4, TCP 2049 (NFS)".
    pub fn words(&self) -> String {
        format!("{}, {}", self.named().join(" to "), self.service)
    }
}

/// Bytes that are estimated from samples, in the port's framing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Amount {
    pub bytes: u64,
    /// The truth is within this of `bytes` 95 times in 100.
    pub error_bytes: u64,
}

impl Amount {
    /// "38 GB +/- 2.1 GB".
    pub fn words(self) -> String {
        format!("{} +/- {}", volume(self.bytes), volume(self.error_bytes))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    #[serde(flatten)]
    pub ends: Ends,
    #[serde(flatten)]
    pub amount: Amount,
}

impl Flow {
    pub fn words(&self) -> String {
        format!("{}, {}", self.ends.words(), self.amount.words())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    Agrees,
    Differs,
    /// They differ, and the switch gives no sampling rate.
    NoRate,
    /// There are too few samples to tell, or they are not in yet.
    #[serde(other)]
    TooFew,
}

/// A port whose scaled samples are not what its counter shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    pub port: String,
    pub state: Agreement,
    /// The samples' bytes over the counter's.
    pub ratio: Option<f64>,
    /// With the likely cause and the fix.
    pub reason: String,
    /// Its sampling rate has been changed since.
    pub is_past: bool,
}

/// The scaled samples against the counter. Nobody is named unless they agree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlowCheck {
    pub state: Agreement,
    /// The samples' bytes over the counter's.
    pub ratio: Option<f64>,
    pub reason: String,
    /// The ports whose samples were used.
    pub sampled_at: Vec<String>,
    /// The share of the measured bytes that moved while and where they were taken.
    pub covered: f64,
    /// At either end, also if the other end's samples were used.
    pub mismatches: Vec<Mismatch>,
}

impl FlowCheck {
    pub fn is_partial(&self) -> bool {
        self.state == Agreement::Agrees && self.covered < 0.97
    }
}

/// Who was on one member of a bundle while that was full: an owner that agents name, or traffic that none claims.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OnMember {
    /// With a host alone, several of its owners share the two addresses that were sampled.
    pub host: Option<String>,
    pub user: Option<String>,
    pub program: Option<String>,
    pub workload: Option<String>,
    pub unclaimed: Option<Ends>,
    #[serde(flatten)]
    pub amount: Amount,
}

impl OnMember {
    /// "u1001's rsync (job 884213) on ny-gpu1".
    pub fn words(&self) -> String {
        if let Some(ends) = &self.unclaimed {
            return format!("{}, unclaimed", ends.words());
        }
        let user = self.user.as_ref().map(|user| format!("{user}'s ")).unwrap_or_default();
        let workload = self.workload.as_ref().map(|workload| format!(" ({workload})")).unwrap_or_default();
        let program = self.program.as_deref().unwrap_or("several owners");
        format!("{user}{program}{workload} on {}", self.host.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Victim {
    #[serde(flatten)]
    pub ends: Ends,
    pub packets: u64,
}

/// The drops that a switch told of by sFlow. It limits how many, so the port may have dropped more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Discard {
    pub port: String,
    pub reason: String,
    pub packets: u64,
    pub victims: Vec<Victim>,
}
