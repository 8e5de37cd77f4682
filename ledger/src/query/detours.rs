//! What became of the traffic that left a link for another path.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::answer::{Direction, Explanation, Rerouted};
use crate::model::intervals::Intervals;
use crate::model::time::MINUTE;

impl Explanation {
    /// What left it for other paths, in either direction.
    pub fn moved_away(&self) -> impl Iterator<Item = &Rerouted> {
        self.directions.iter().flat_map(|way| &way.rerouted).filter(|one| !one.detour.is_added)
    }

    /// The names of the links that took it.
    pub fn detour_links(&self) -> BTreeSet<String> {
        self.moved_away().flat_map(|one| &one.detour.taken).cloned().collect()
    }

    /// Adds the harm that it did there. `others` must be of the same time.
    pub fn follow_detours<'a>(&mut self, others: impl Iterator<Item = &'a Self> + Clone) {
        for moved in self.directions.iter_mut().flat_map(|way| &mut way.rerouted).filter(|one| !one.detour.is_added) {
            let length: Duration = moved.during.iter().map(|span| span.duration()).sum();
            // Any link drops a few frames as traffic comes onto it all at once.
            let has_lasted = |(_, way): &(&Self, &Direction)| {
                Intervals::from_iter(way.full.iter().chain(&way.lossy).copied()).length() >= (length / 4).min(MINUTE)
            };
            let harmed = others.clone().filter_map(|other| Some((other, other.overloaded_by(moved)?)));
            let harmed: Vec<_> = harmed.filter(has_lasted).collect();
            moved.overloaded = harmed.iter().map(|(other, _)| other.link.clone()).collect();
            moved.squeezed.clear();
            for one in harmed.iter().flat_map(|(_, way)| &way.squeezed) {
                let is_new = moved.squeezed.iter().all(|known| !known.row.is_same_owner(&one.row));
                moved.squeezed.extend(is_new.then(|| one.clone()));
            }
        }
    }

    /// Its direction that a failover of that traffic filled, or made drop.
    pub fn overloaded_by(&self, moved: &Rerouted) -> Option<&Direction> {
        let carries_it = |way: &&Direction| {
            let is_it = |one: &Rerouted| one.detour.is_added && one.detour.way() == moved.detour.way();
            way.rerouted.iter().any(is_it) && way.failover().is_some_and(|one| one.detour.down == moved.detour.down)
        };
        self.directions.iter().find(carries_it)
    }
}

/// For answers of one time.
pub fn follow_all<'a>(answers: impl Iterator<Item = &'a mut Explanation>) {
    let mut rerouted: Vec<&mut Explanation> =
        answers.filter(|answer| answer.directions.iter().any(|way| !way.rerouted.is_empty())).collect();
    let others: Vec<Explanation> = rerouted.iter().map(|answer| Explanation::clone(answer)).collect();
    rerouted.iter_mut().for_each(|answer| answer.follow_detours(others.iter()));
}
