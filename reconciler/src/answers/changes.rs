//! What people changed: the network's configuration, and findings.

use ledger::findings::Happening;
use ledger::model::time::Span;
use ledger::topology::history::Change;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    #[serde(flatten)]
    pub change: Change,
    /// The settings that differ.
    pub before: Vec<String>,
    pub after: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deed {
    pub finding: String,
    #[serde(flatten)]
    pub happening: Happening,
}

/// The latest first, and at most 1,000 of each.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    #[serde(flatten)]
    pub span: Span,
    pub changes: Vec<Difference>,
    pub steps: Vec<Deed>,
}
