//! The answer about a link: the one value behind the command line and the API.

use serde::{Deserialize, Serialize};

use crate::owner::Owner;
use crate::time::{Span, Time};

/// About the books.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Balanced,
    Gap,
    Overclaimed,
    #[default]
    #[serde(other)]
    Unknown,
}

/// About harm. A full link can balance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ok,
    Full,
    Lossy,
    Down,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    /// Between two sites.
    Wan,
    Host,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerShare {
    /// A host's name, an address or a prefix.
    pub peer: String,
    pub bytes: u64,
}

/// What one owner on one host is charged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRow {
    #[serde(flatten)]
    pub owner: Owner,
    pub host: Option<String>,
    /// Whether the host received these bytes, or sent them.
    pub received: bool,
    /// Mostly on connections that the peers opened: this owner only answered.
    pub served: bool,
    pub bytes: u64,
    /// The largest of `peer_count` peers.
    pub peers: Vec<PeerShare>,
    pub peer_count: usize,
    /// How many rows this one stands for.
    pub owners: usize,
}

/// A port through which a gap may have come or gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    pub port: String,
    pub side: String,
    pub bytes: u64,
    pub confidence: String,
    pub tied_with: Vec<String>,
}

/// The books of one direction. `measured_bytes = claimed_bytes + unclaimed_bytes`, exactly; what is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Direction {
    pub from: String,
    pub to: String,
    pub from_site: Option<String>,
    pub to_site: Option<String>,
    /// Snapped to the readings of the counter that measured this direction.
    pub start: Time,
    pub end: Time,
    /// The time that the figures cover: the span, less any breaks in the counter.
    pub seconds: f64,
    pub verdict: Verdict,
    pub reason: String,
    pub condition: Condition,
    /// The port whose counter is `measured_bytes`.
    pub measured_at: Option<String>,
    pub measured_bytes: Option<u64>,
    pub measured_frames: Option<u64>,
    pub claimed_bytes: Option<u64>,
    /// The part of `claimed_bytes` that has a user.
    pub named_bytes: Option<u64>,
    pub unclaimed_bytes: Option<i64>,
    /// From `unclaimed_bytes` to its bound on the side of zero.
    pub uncertainty_bytes: Option<u64>,
    /// Added to the agents' bytes for each frame, to match the port.
    pub framing_bytes: i32,
    pub capacity_bps: Option<u64>,
    /// Shares of the capacity, counted on the wire.
    pub utilisation: Option<f64>,
    pub peak_utilisation: Option<f64>,
    /// When the link was full.
    pub full: Vec<Span>,
    /// Frames that the sending port discarded.
    pub dropped_frames: Option<u64>,
    /// Parts of the span that was asked for in which nothing was measured.
    pub unmeasured: Vec<Span>,
    pub claims: Vec<ClaimRow>,
    pub suspects: Vec<Suspect>,
    pub squeezed: Vec<ClaimRow>,
    /// What could not be seen, in words.
    pub not_seen: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    pub link: String,
    pub kind: LinkKind,
    pub start: Time,
    pub end: Time,
    /// The span is a time when the link was full, found around the instant that was asked for.
    pub incident: bool,
    /// Agents owe reports for this span, so the answer may change.
    pub provisional: bool,
    pub late_agents: Vec<String>,
    /// The hosts that could have claimed bytes here, late ones included.
    pub agents: usize,
    pub directions: Vec<Direction>,
    pub findings: Vec<String>,
}
