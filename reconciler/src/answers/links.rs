//! The list of all links.

use ledger::answer::Explanation;
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Links {
    pub start: Time,
    pub end: Time,
    pub links: Vec<Explanation>,
}
