//! The questions that come after an incident: who used the links, what changed, and when a link will be full.
//!
//! All three read the records that `explain` reads, so their bytes are its bytes.

pub mod cost;
pub mod diff;
pub mod growth;
pub mod months;
pub mod names;
pub mod new_agents;
pub mod percentile;
pub mod rates;
pub mod sums;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::cost::Money;
use self::names::{By, Name};
use crate::answer::Verdict;
use crate::model::time::{Span, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "UsageRow")]
pub struct Row {
    #[serde(flatten)]
    pub name: Name,
    pub team: Option<String>,
    pub bytes: u64,
    /// Of the measured bytes.
    pub share: f64,
    /// Of its five-minute rates. `None` for the last row and the link's own losses, and if no five minutes were measured.
    pub p95_bps: Option<u64>,
    pub cost: Option<Money>,
}

/// One link's, or that of all. Both directions are added, and `rows` and `unclaimed_bytes` add up to `measured_bytes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "UsageTotals")]
pub struct Totals {
    /// `None` if nothing was measured.
    pub measured_bytes: Option<u64>,
    pub unclaimed_bytes: Option<i64>,
    /// These two add up to the span. Over several links, time is measured only if it is on all of them.
    pub measured_seconds: u64,
    pub unmeasured_seconds: u64,
    pub p95_bps: Option<u64>,
    /// The span's part of `monthly_cost`. The rows' costs and the next two, which nobody is charged, add up to it.
    pub cost: Option<Money>,
    pub unclaimed_cost: Option<Money>,
    pub unmeasured_cost: Option<Money>,
    /// Largest first. A last one of the kind `other` holds what the list leaves out.
    pub rows: Vec<Row>,
    /// How many rows were left out to shorten the list.
    pub more_rows: usize,
    /// The part of the last row that was too small to be stored by name.
    pub unlisted_bytes: u64,
}

/// One direction of a link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "UsageDirection")]
pub struct Load {
    pub from: String,
    pub to: String,
    /// Such as `NY -> CHI`.
    pub way: String,
    pub verdict: Verdict,
    pub reason: String,
    pub capacity_bps: Option<u64>,
    pub measured_bytes: Option<u64>,
    /// As a carrier bills it.
    pub p95_bps: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkUsage {
    pub link: String,
    pub circuits: Vec<String>,
    pub monthly_cost: Option<Money>,
    #[serde(flatten)]
    pub totals: Totals,
    pub directions: Vec<Load>,
    pub unmeasured: Vec<Span>,
    /// What may make its rows misleading.
    pub doubts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub start: Time,
    pub end: Time,
    pub by: By,
    /// Over all of `links`. Bytes that cross two of them count on both.
    #[serde(flatten)]
    pub totals: Totals,
    pub links: Vec<LinkUsage>,
    pub currency: Option<String>,
    /// Some of the span is yet to be summed up.
    pub provisional: bool,
    pub simulated: bool,
}
