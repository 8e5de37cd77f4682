//! What a switch's flow samples say of its ports.
//!
//! All of these are stored as MessagePack arrays: add a field only at the end of its struct, and with a default.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ranking::Ranking;
use super::service_port::ServicePort;
use super::time::Span;

/// The port of the records that name none, as those of a probe.
pub const NO_PORT: &str = "";

/// All that one address sends to another for one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Conversation {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub service: ServicePort,
    /// The ends of the VXLAN tunnel that it was seen in.
    pub tunnel: Option<[IpAddr; 2]>,
}

/// In two words, since every sample is hashed.
impl Hash for Conversation {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let bits = |address| match address {
            IpAddr::V4(own) => own.to_bits().into(),
            IpAddr::V6(own) => own.to_bits(),
        };
        hasher.write_u128(bits(self.source) ^ u128::from(self.service.port) << 64);
        hasher.write_u128(bits(self.destination));
    }
}

/// Where in a switch a packet was sampled. One that samples at both places shows each packet twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Seen {
    Ingress,
    Egress,
    Unknown,
}

/// One direction of a port in one window. Bytes are in the agents' terms: Ethernet header and payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortFlows {
    pub window: Span,
    pub inbound: bool,
    pub seen: Seen,
    /// One packet in so many was sampled. `None` if the switch has not said, and then nothing was scaled.
    pub rate: Option<u32>,
    pub flows: Ranking<Conversation>,
}

/// The packets that a port said it dropped for one reason. A switch limits how many it tells of, so they are never scaled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortDiscards {
    pub window: Span,
    pub inbound: bool,
    pub reason: String,
    pub victims: Ranking<Conversation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowPort {
    pub flows: Vec<PortFlows>,
    pub discards: Vec<PortDiscards>,
}

/// How a switch has been exporting of late.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exporting {
    pub seen: Vec<Seen>,
    /// The packets that its latest sample stood for.
    pub step: u32,
    /// From a record's first packet to its arrival, and to its last.
    pub delay: Duration,
    pub length: Duration,
    /// The share of its datagrams or records that never came.
    pub lost: f64,
}

/// What came from one switch at one time about one minute. A record comes when its flow ends or times out, so a minute can
/// have reports for long after.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowReport {
    pub minute: Span,
    /// With this report, all records of that time should be in.
    pub complete: Option<Span>,
    pub exporting: Exporting,
    /// By the key of the port's name.
    pub ports: Vec<(String, FlowPort)>,
}
