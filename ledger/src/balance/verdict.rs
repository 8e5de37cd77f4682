//! The verdict on one direction, from its counter and its claims.

use super::bounds::Balance;
use super::evidence::{Drops, evidence, tolerance};
use super::{calculation, encapsulation, host_link};
use crate::answer::{ClaimRow, Direction, Proof, Suggestion, Verdict};
use crate::attribute::entries::Part;
use crate::attribute::link_claims::Crossing;
use crate::measure::link::Measurement;
use crate::model::owner::{Kind, Owner};
use crate::model::text;
use crate::model::traffic::{Traffic, clamp, scale, total};
use crate::query::reasons::{late, no_agent, verdict};
use crate::samples::books::Books;
use crate::topology::routes::{Map, NoRoute, Way};
use crate::topology::{Bundle, End, PortRole, Route};

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub books: &'a Books<'a>,
    pub map: &'a Map<'a>,
    pub bundle: &'a Bundle,
    pub from: usize,
    pub seen: &'a Measurement<'a>,
    pub crossing: &'a Crossing<'a>,
    pub way: Option<&'a Way>,
}

impl Judge<'_> {
    /// A route that is missing for sites whose agents exchanged enough to matter.
    fn missing_route(&self, capacity: Option<u64>) -> Option<Route> {
        let moved =
            |amounts: &Vec<(_, u64)>| total(amounts.iter().map(|&(window, bytes)| self.seen.share(window, bytes)));
        let (&(from, to), bytes) = self
            .crossing
            .unrouted
            .iter()
            .map(|(sites, amounts)| (sites, moved(amounts)))
            .max_by_key(|(_, bytes)| *bytes)?;
        (bytes > tolerance(self.seen, capacity).bytes_in(self.seen.duration())).then(|| self.map.guess(from, to))
    }

    /// A port that never had an agent is a matter of coverage, unless it is declared to need one.
    fn without_an_agent(&self, direction: &mut Direction) {
        let link = &self.bundle.members[0];
        let role = link.switch_ports().find_map(|port| self.books.topology.role(port));
        let carried = self.seen.bytes() > tolerance(self.seen, direction.capacity_bps).bytes_in(self.seen.duration());
        direction.reason = match role {
            _ if !self.crossing.late.is_empty() => late(self.crossing),
            Some(PortRole::Agent) if carried => {
                (direction.verdict, direction.claimed_bytes, direction.named_bytes) = (Verdict::Gap, Some(0), Some(0));
                (direction.unclaimed_bytes, direction.uncertainty_bytes) =
                    (i64::try_from(self.seen.bytes()).ok(), Some(0));
                direction.proof = Some(Proof { span: self.seen.span(), bytes: self.seen.bytes() });
                format!("an agent is expected, but {}", no_agent(link))
            }
            _ if !self.crossing.absent.is_empty() => late(self.crossing),
            Some(PortRole::Appliance) => "this is an appliance, which has no agent".into(),
            _ => no_agent(link),
        };
    }

    /// The row for what was lost on the way and that no sender has claimed.
    fn lost_row(&self, direction: &Direction) -> Option<ClaimRow> {
        let lost = direction.transit.filter(|_| self.seen.parts.iter().all(|part| part.sending))?.lost_bytes;
        let by_senders = self.crossing.entries.by_window(|entry| entry.part == Part::Own && !entry.received);
        let by_senders = total(by_senders.into_iter().map(|(window, bytes)| self.seen.share(window, bytes)));
        let bytes = scale(lost, self.seen.bytes().saturating_sub(by_senders), self.seen.bytes());
        (bytes > 0).then(|| ClaimRow { owner: Owner::of_kind(Kind::LostInTransit), bytes, ..ClaimRow::default() })
    }

    /// The books by the far end's counter: what never arrived is no agent's to claim.
    fn at_the_far_end(&self, drops: &Drops, capacity: Option<u64>) -> Option<Balance> {
        let both_count =
            self.bundle.members.iter().all(|link| link.ends.iter().all(|end| matches!(end, End::Switch(_))));
        if !both_count || !self.seen.parts.iter().any(|part| part.sending) {
            return None;
        }
        let far = Measurement::received(self.books, &self.bundle.members, self.from, self.seen.span())?;
        let mut drops = drops.clone();
        // The claims are in the near end's framing.
        let more = u64::try_from(far.habits().framing.per_frame - self.seen.habits().framing.per_frame).unwrap_or(0);
        drops.after.extend(
            self.crossing
                .raw
                .iter()
                .filter(|_| more > 0)
                .map(|(window, raw)| (*window, raw.frames.saturating_mul(more))),
        );
        (far.duration() >= self.seen.duration() / 2)
            .then(|| evidence(self.books, &far, self.crossing, &drops, capacity).balance(&far.stretches))
    }

    /// Sets the verdict and all that goes with it. Returns the row for loss in transit, which is part of the claims.
    pub fn judge(&self, no_route: Option<NoRoute>, show_working: bool, direction: &mut Direction) -> Option<ClaimRow> {
        let (seen, capacity) = (self.seen, direction.capacity_bps);
        direction.working = show_working.then(|| calculation::counters(seen));
        if let Some(reason) = no_route.or_else(|| self.missing_route(capacity).map(NoRoute::Ambiguous)) {
            direction.reason = reason.to_string();
            if let NoRoute::Ambiguous(route) = reason {
                let why = format!(
                    "nothing says which way traffic goes from {} to {}; this is the shortest",
                    route.from, route.to
                );
                direction.suggestion = Some(Suggestion { why, add: route.lines() });
            }
            direction.unclaimed_bytes =
                direction.claimed_bytes.and_then(|claimed| seen.bytes().checked_signed_diff(claimed));
            return None;
        }
        let Some(by_agents) = direction.claimed_bytes else {
            self.without_an_agent(direction);
            return None;
        };
        let drops = Drops::around(self.books, self.bundle, self.from, self.crossing);
        let evidence = evidence(self.books, seen, self.crossing, &drops, capacity);
        let mut balance = evidence.balance(&seen.stretches);
        let (lost, near_gap) = (self.lost_row(direction), balance.certain_gap);
        let lost_bytes = lost.as_ref().map_or(0, |row| row.bytes);
        (balance.lowest, balance.highest) =
            (balance.lowest - i128::from(lost_bytes), balance.highest - i128::from(lost_bytes));
        // The far end's counter alone can prove a gap, and may have been read later than the near one's.
        let excess = seen.bytes().saturating_sub(by_agents);
        let is_suspect = balance.gap.is_some() || excess > evidence.tolerance.bytes_in(seen.duration());
        if let Some(far) = is_suspect.then(|| self.at_the_far_end(&drops, capacity)).flatten() {
            let is_first = balance.gap.is_none() && far.certain_gap.is_some_and(|proof| proof.bytes <= excess);
            if is_first || (balance.gap.is_some() && (far.gap.is_none() || lost.is_some())) {
                balance.lowest = balance.lowest.min(far.lowest);
                (balance.gap, balance.certain_gap) = (far.gap, far.certain_gap);
            }
            balance.certain_gap = balance.certain_gap.filter(|_| far.certain_gap.is_some());
        }
        let claimed = by_agents.saturating_add(lost_bytes);
        let unclaimed = i128::from(seen.bytes()) - i128::from(claimed);
        direction.claimed_bytes = Some(claimed);
        direction.unclaimed_bytes = i64::try_from(unclaimed).ok();
        direction.uncertainty_bytes =
            Some(clamp(if unclaimed >= 0 { unclaimed - balance.lowest } else { balance.highest - unclaimed }));
        (direction.verdict, direction.reason) = match near_gap.filter(|_| balance.gap.is_none() && lost.is_none()) {
            Some(proof) => {
                let size = text::volume(proof.bytes);
                (
                    Verdict::Unknown,
                    format!(
                        "at least {size} that was sent is unclaimed, but may have been lost in transit; a longer span would tell"
                    ),
                )
            }
            None => verdict(&balance, self.crossing, &self.bundle.members[0]),
        };

        direction.proof = match direction.verdict {
            Verdict::Gap => balance.certain_gap,
            Verdict::Overclaimed => balance.overclaim,
            _ => None,
        };

        let mut agents = Traffic::default();
        for (&window, raw) in self.crossing.raw.iter().filter(|(window, _)| window.overlap(seen.span()).is_some()) {
            let [bytes, frames, padding] =
                [raw.bytes, raw.frames, raw.padding].map(|amount| seen.share(window, amount));
            agents += Traffic { bytes, frames, padding };
        }
        if matches!(direction.verdict, Verdict::Gap | Verdict::Overclaimed) && lost.is_none() {
            let timing = direction.uncertainty_bytes.unwrap_or(0) as f64 / seen.bytes().max(1) as f64;
            direction.suggestion = encapsulation::suggest(direction, &self.bundle.members[0].name, agents, timing);
        }
        if self.bundle.is_a_hosts() {
            host_link::check(self.books, self.bundle, self.from, seen, agents.padding, direction);
        }
        direction.working = show_working.then(|| calculation::in_full(seen, (agents, by_agents), &evidence, &balance));
        lost
    }
}
