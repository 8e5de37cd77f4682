//! Who or what filled a direction of a link.

use std::time::Duration;

use super::flows::Flow;
use super::{ClaimRow, Direction, Member, Rerouted};
use crate::model::owner::Kind;
use crate::model::time::Span;
use crate::model::traffic::Rate;

impl Direction {
    /// The largest owner while the link was full, other than those who were squeezed. But one that kept its rate gives
    /// way to one that came with a fifth of the traffic as the link filled.
    pub fn filler(&self) -> Option<&ClaimRow> {
        let full = self.while_full.as_ref()?;
        let is_squeezed =
            |row: &ClaimRow| self.squeezed.iter().chain(&self.squeezed_groups).any(|one| one.row.is_same_owner(row));
        let is_somebody = |row: &ClaimRow| row.owner.is_named() || (row.owners > 1 && row.owner.kind == Kind::Process);
        let mut rows = full.claims.iter().filter(|row| is_somebody(row) && !is_squeezed(row));
        rows.clone().find(|row| row.squeezing && full.share(row.bytes) >= 0.2).or_else(|| rows.next())
    }

    /// The members that were down while it was full, unless some owner grew to fill the rest.
    pub fn missed_members(&self) -> Vec<&Member> {
        let is_then = |down: &Span| self.full.iter().any(|full| full.overlap(*down).is_some());
        let has_grown = self.filler().is_some_and(|row| row.squeezing);
        self.members.iter().filter(|member| !has_grown && member.down.iter().any(is_then)).collect()
    }

    /// The filler; or where no owner has a fifth, a user whose many small jobs do. A failure is nobody's doing.
    pub fn culprit(&self) -> Option<&ClaimRow> {
        let full =
            self.while_full.as_ref().filter(|_| self.failover().is_none() && self.missed_members().is_empty())?;
        let has_a_fifth = |row: &&ClaimRow| full.share(row.bytes) >= 0.2;
        let is_no_victim = |user: &&ClaimRow| self.squeezed.iter().all(|one| one.row.owner.user != user.owner.user);
        let user = full.largest_user.as_ref().filter(has_a_fifth).filter(is_no_victim);
        // The row of all who are in no team names nobody.
        let has_a_name = |row: &&ClaimRow| {
            row.owner.user.is_some()
                || row.owner.program.is_some()
                || row.team.is_some()
                || row.host.is_some()
                || row.port.is_some()
        };
        self.filler().filter(has_a_fifth).filter(has_a_name).or(user).or(self.filler())
    }

    /// The traffic of a link that is down, if it [weighed on this one](Self::burdens).
    pub fn failover(&self) -> Option<&Rerouted> {
        self.burdens().find(|one| one.detour.down.is_some())
    }

    /// The traffic that came from another path, and was a fifth of this one's while that was full or dropping.
    pub fn burdens(&self) -> impl Iterator<Item = &Rerouted> {
        let usual = || Rate::of(self.measured_bytes.unwrap_or(0), Duration::from_secs_f64(self.seconds));
        let full =
            self.while_full.as_ref().map(|full| Rate::of(full.measured_bytes, Duration::from_secs_f64(full.seconds)));
        let is_then = |one: &Rerouted| {
            let mut harm = self.full.iter().chain(&self.lossy);
            harm.any(|span| one.during.iter().any(|own| own.overlap(*span).is_some()))
        };
        let least = full.unwrap_or_else(usual).0 / 5;
        self.rerouted.iter().filter(move |one| one.detour.is_added && is_then(one) && one.rate().0 >= least)
    }

    /// The largest of the unclaimed flows, if it has a tenth of what was unclaimed and the samples cover most of that.
    pub fn leading_flow(&self) -> Option<&Flow> {
        let unclaimed = self.measured_bytes?.saturating_sub(self.claimed_bytes.unwrap_or(0));
        let is_covered = self.flow_check.as_ref()?.covered >= 0.5;
        self.unclaimed_flows.first().filter(|flow| is_covered && flow.amount.bytes >= unclaimed / 10)
    }
}
