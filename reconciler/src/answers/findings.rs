//! Findings, and what became of a test page.

use ledger::findings::Finding;
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::store::Answers;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Findings {
    pub start: Time,
    pub end: Time,
    pub total: usize,
    /// Live ones first, the gravest first; at most 1,000.
    pub findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingAnswer {
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(flatten)]
    pub answers: Answers,
    /// What to type for the same answer.
    pub command: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sent {
    pub target: String,
    pub delivered: bool,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TestPage {
    pub sent: Vec<Sent>,
    pub resolves_at: Time,
}
