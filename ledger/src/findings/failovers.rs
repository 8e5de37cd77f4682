//! What a finding says of traffic that took another path, so that a failover is one page.

use std::collections::BTreeSet;

use super::{Finding, FindingKind, Watch};
use crate::answer::{Direction, Explanation, Rerouted};
use crate::model::intervals::Intervals;
use crate::model::text::{self, fit, some_of};
use crate::model::time::Span;
use crate::model::traffic::{Rate, total};

pub(super) const MOVED: &str = " moved to ";

/// How a page names a direction that its link's traffic has overloaded, by the end that it starts at.
fn scope(from: &str) -> String {
    format!("detour:{from}")
}

/// What left a direction for another path while nothing had failed. It is told of the first link that it left.
pub(super) fn moved_by_choice<'a>(link: &'a str, direction: &'a Direction) -> impl Iterator<Item = &'a Rerouted> {
    let has_not_failed = direction.down == direction.shut_down;
    direction.rerouted.iter().filter(move |Rerouted { detour, .. }| {
        let first_left = detour.usual.iter().find(|one| !detour.taken.contains(one));
        let is_its_own =
            first_left.is_some_and(|first| first == link) && detour.down.as_ref().is_none_or(|down| down == link);
        has_not_failed && !detour.is_added && is_its_own
    })
}

pub(super) fn times_rerouted(link: &str, direction: &Direction) -> Vec<Span> {
    let all: Intervals = moved_by_choice(link, direction).flat_map(|one| &one.during).copied().collect();
    all.spans().into()
}

/// "412 Mb/s moved to ny-lon then lon-chi, overloading ny-lon and squeezing u1002", of a link that is down.
pub(super) fn words(answer: &Explanation) -> Option<String> {
    let largest = answer.moved_away().max_by_key(|one| one.bytes)?;
    let during: Intervals = answer.moved_away().flat_map(|one| &one.during).copied().collect();
    let rate = Rate::of(total(answer.moved_away().map(|one| one.bytes)), during.length());
    let overloaded: BTreeSet<String> =
        answer.moved_away().flat_map(|one| &one.overloaded).map(|name| fit(name, 32)).collect();
    let squeezed = answer.moved_away().flat_map(|one| &one.squeezed).map(|one| fit(one.row.owner.who(), 24));
    let squeezed: BTreeSet<String> = squeezed.collect();
    let harm = match (overloaded.is_empty(), squeezed.is_empty()) {
        (true, _) => String::new(),
        (_, true) => format!(", overloading {}", some_of(overloaded)),
        _ => format!(", overloading {} and squeezing {}", some_of(overloaded), some_of(squeezed)),
    };
    Some(format!("{}{MOVED}{}{harm}", text::rate(rate), fit(&largest.detour.path(), 64)))
}

/// The scopes of the directions of `others` that the traffic of a link that is down has overloaded.
pub(super) fn mentions<'a>(answer: &Explanation, others: impl Iterator<Item = &'a Explanation>) -> Vec<String> {
    let harmed = others.flat_map(|other| answer.moved_away().filter_map(|moved| other.overloaded_by(moved)));
    harmed.map(|way| scope(&way.from)).collect()
}

impl Finding {
    /// Whether `other` is the harm of its failover, and came so soon that one page does for both.
    pub(super) fn moved_traffic_onto(&self, other: &Self, watch: &Watch) -> bool {
        let is_soon = match self.memory.told_at.and(self.paged_at) {
            Some(paged_at) => other.opened_at <= paged_at + watch.pace.look,
            None => self.may_page(),
        };
        let is_named = other.subject.from.as_ref().is_some_and(|from| self.memory.mentions.contains(&scope(from)));
        is_soon && is_named && matches!(other.subject.kind, FindingKind::Full | FindingKind::Lossy)
    }

    /// Takes note of the overloaded links that its page did not name, and says whether there are any.
    pub(super) fn learn_of_detours(&mut self) -> bool {
        let memory = &mut self.memory;
        let detours = memory.mentions.iter().filter(|one| one.starts_with(&scope("")));
        detours.filter(|&one| memory.stands_for.insert(one.clone())).count() > 0
    }
}
