//! A direction's bytes by team, in rows that add up to all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Direction;
use crate::attribute::grouping::Teams;
use crate::model::owner::Kind;
use crate::model::traffic::signed;
use crate::summary::owners::Owners;
use crate::summary::record::Way;
use crate::usage::names::{By, claims};

/// Whose some bytes were, in the order of their rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Whose {
    Team,
    /// Users who are in none.
    NoTeam,
    /// Claimed by an agent, but for no known user: the kernel's own, forwarded, or served to a host whose agent was not running.
    NoUser,
    /// Owners that were too small to be kept by name.
    SmallOwners,
    /// Lost in transit, and tunnels' headers.
    Overhead,
    /// Negative if agents claim more than was measured.
    Unclaimed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamRow {
    pub whose: Whose,
    pub team: Option<String>,
    pub bytes: i64,
    /// `None` if the link was never full, or it is not known who used it then.
    pub while_full_bytes: Option<i64>,
}

type Sums<'t> = BTreeMap<(Whose, Option<&'t String>), i128>;

fn sums<'t>(owners: &Owners, teams: &'t Teams) -> Sums<'t> {
    let mut sums = Sums::new();
    for (name, bytes) in claims(owners, By::User, teams) {
        let key = match name.user.map(|user| teams.get(&user)) {
            _ if name.kind == Kind::Other => (Whose::SmallOwners, None),
            Some(Some(team)) => (Whose::Team, Some(team)),
            Some(None) => (Whose::NoTeam, None),
            None => (Whose::NoUser, None),
        };
        *sums.entry(key).or_default() += i128::from(bytes);
    }
    sums
}

/// Adds the row that brings the sum to `whole`.
fn top_up(sums: &mut Sums, whose: Whose, whole: u64) {
    let rest = i128::from(whole) - sums.values().sum::<i128>();
    sums.insert((whose, None), rest);
}

/// They add up to what was measured or, if nothing was, to what was claimed. There are none if the claims are not known.
pub fn rows(way: &Way, direction: &Direction, teams: &Teams) -> Vec<TeamRow> {
    let Some(claimed) = direction.claimed_bytes else { return Vec::new() };
    let mut all = if claimed > 0 { sums(&way.claimed.owners, teams) } else { Sums::new() };
    top_up(&mut all, Whose::Overhead, claimed);
    top_up(&mut all, Whose::Unclaimed, direction.measured_bytes.unwrap_or(claimed));
    let while_full = direction.while_full.as_ref().map(|full| {
        let mut sums = sums(&way.full.owners, teams);
        top_up(&mut sums, Whose::Unclaimed, full.measured_bytes);
        sums
    });
    for &key in while_full.iter().flat_map(Sums::keys) {
        all.entry(key).or_default();
    }
    let row = |(key, bytes): ((Whose, Option<&String>), i128)| TeamRow {
        whose: key.0,
        team: key.1.cloned(),
        bytes: signed(bytes),
        while_full_bytes: while_full.as_ref().map(|sums| signed(sums.get(&key).copied().unwrap_or(0))),
    };
    let mut rows: Vec<TeamRow> = all.into_iter().map(row).collect();
    rows.retain(|row| row.bytes != 0 || row.while_full_bytes.is_some_and(|bytes| bytes != 0));
    rows.sort_by_key(|row| (row.whose, Reverse(row.bytes)));
    rows
}
