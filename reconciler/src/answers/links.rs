//! The list of all links.

use ledger::answer::Explanation;
use ledger::model::time::Time;
use ledger::query::link_list;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The links that a list can be kept to.
#[derive(Clone, Copy, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LinkSort")]
pub enum Sort {
    /// Between two sites
    Wan,
    /// Between two switches of one site
    Fabric,
    /// From a switch to a host
    Host,
    /// All that are neither wan nor host
    Other,
    /// All but those to hosts
    Switch,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Verdicts {
    pub balanced: usize,
    pub gap: usize,
    pub overclaimed: usize,
    pub unknown: usize,
}

/// The links that match and are past the limit.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub links: usize,
    pub in_trouble: usize,
    pub idle: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Links {
    pub start: Time,
    pub end: Time,
    /// In the order of `sort`: by default those that need attention first, and idle ones last.
    pub links: Vec<Explanation>,
    /// All that there are, whether they match or not.
    pub total: usize,
    /// Of all that match.
    pub verdicts: Verdicts,
    pub left_out: LeftOut,
    /// The span is longer or older than hosts' links are listed for. Those between sites and the uplinks are.
    #[serde(default)]
    pub only_wan: bool,
    /// Those that match, and are hidden since their only trouble is an accepted gap.
    #[serde(default)]
    pub accepted: usize,
    #[serde(default)]
    pub sort: link_list::Sort,
}
