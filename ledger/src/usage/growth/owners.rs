//! Whose the growth of a busy hour is.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::attribute::grouping::Teams;
use crate::model::owner::Kind;
use crate::model::series::{mean, whole};
use crate::model::traffic::{Rate, total};
use crate::summary::record::Way;
use crate::usage::names::{Amounts, By, Name, add_claims};

const LISTED: usize = 5;
/// A rise is named if it is this many times its error, and this share of the whole.
const SURE: f64 = 2.5;
const NOTABLE: f64 = 0.05;

/// Mean rates in the trend's first busy hours, and in its last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grower {
    #[serde(flatten)]
    pub name: Name,
    pub team: Option<String>,
    pub before_bps: u64,
    pub after_bps: u64,
    /// Of the link's rise. It is over 1 if others shrank.
    pub share: f64,
}

/// One busy hour.
struct Hour<'a> {
    way: &'a Way,
    amounts: Amounts,
}

/// The mean of some hours' rates, and the square of its error.
struct Mean {
    bps: f64,
    variance: f64,
}

impl Mean {
    fn of(hours: &[Hour], bytes: impl Fn(&Hour) -> u64) -> Self {
        let rates: Vec<f64> = hours.iter().map(|hour| Rate::of(bytes(hour), hour.way.usage.time).0 as f64).collect();
        let bps = mean(&rates);
        let count = rates.len() as f64;
        Self { bps, variance: rates.iter().map(|rate| (rate - bps).powi(2)).sum::<f64>() / (count * (count - 1.0)) }
    }
}

/// The largest first. Traffic that has no known owner is the row `unclaimed`.
pub fn growers(first: &[Way], last: &[Way], by: By, teams: &Teams) -> Vec<Grower> {
    let unclaimed = Name { name: "unclaimed".into(), ..Name::others() };
    let [first, last] = [first, last].map(|ways| {
        let hour = |way| {
            let mut amounts = Amounts::default();
            add_claims(&mut amounts, way, by, teams);
            amounts.remove(&Name::unknown_asker());
            let left = way.usage.bytes.saturating_sub(total(amounts.values().copied()));
            amounts.insert(unclaimed.clone(), left);
            Hour { way, amounts }
        };
        ways.iter().filter(|way| way.is_measured()).map(hour).collect::<Vec<_>>()
    });
    let both = |bytes: &dyn Fn(&Hour) -> u64| [&first, &last].map(|hours| Mean::of(hours, bytes));
    let [all_before, all_after] = both(&|hour| hour.way.usage.bytes);
    let growth = all_after.bps - all_before.bps;
    // Traffic that only got its name, when agents were added, is no growth.
    let [nameless_before, nameless_after] = both(&|hour| hour.amounts[&unclaimed]);
    let named_since = (nameless_before.bps - nameless_after.bps).max(0.0);
    let grower = |name: &Name| {
        let [before, after] = both(&|hour| hour.amounts.get(name).copied().unwrap_or(0));
        let rise = after.bps - before.bps;
        let doubt = SURE * (before.variance + after.variance).sqrt();
        (growth > 0.0 && rise - named_since > doubt.max(growth * NOTABLE)).then(|| Grower {
            name: name.clone(),
            team: name.team(by, teams),
            before_bps: whole(before.bps),
            after_bps: whole(after.bps),
            share: rise / growth,
        })
    };
    let names = last.iter().flat_map(|hour| hour.amounts.keys());
    let names: BTreeSet<&Name> = names.filter(|name| name.kind != Kind::Other || **name == unclaimed).collect();
    let mut all: Vec<Grower> = names.into_iter().filter_map(grower).collect();
    all.sort_by(|a, b| b.share.total_cmp(&a.share));
    all.truncate(LISTED);
    all
}
