//! How far below the top of its site each switch is, by the cables alone.
//!
//! The top is where the links to other sites are. Where there are none, it is what is farthest from the hosts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The switches of one site and the cables between them.
#[derive(Default)]
pub struct Cabling<'a> {
    pub neighbours: BTreeMap<&'a str, BTreeSet<&'a str>>,
    pub with_hosts: BTreeSet<&'a str>,
    pub borders: BTreeSet<&'a str>,
    /// Those at the far end of a port that is declared an uplink.
    pub declared_above: BTreeSet<&'a str>,
}

/// By switch; 0 is the top.
pub type Tiers<'a> = BTreeMap<&'a str, usize>;

impl<'a> Cabling<'a> {
    /// The hops from the nearest of `starts`, through the switches that are `open`.
    pub fn reach(&self, starts: impl IntoIterator<Item = &'a str>, open: impl Fn(&str) -> bool) -> Tiers<'a> {
        let mut found: Tiers = starts.into_iter().map(|switch| (switch, 0)).collect();
        let mut next: VecDeque<&str> = found.keys().copied().collect();
        while let Some(switch) = next.pop_front() {
            let hops = found[switch] + 1;
            for &other in self.neighbours[switch].iter().filter(|other| open(other)) {
                found.entry(other).or_insert_with(|| {
                    next.push_back(other);
                    hops
                });
            }
        }
        found
    }

    /// Whether all of `these` are neighbours of one switch that has hosts, as a leaf's spines are.
    fn are_above_a_leaf(&self, these: &BTreeSet<&str>) -> bool {
        let mut candidates = these.first().into_iter().flat_map(|first| &self.neighbours[first]);
        candidates.any(|leaf| self.with_hosts.contains(leaf) && these.is_subset(&self.neighbours[leaf]))
    }

    /// Of switches that are all joined to each other.
    fn top(&self, part: &Tiers<'a>) -> Vec<&'a str> {
        let among = |set: &BTreeSet<&'a str>| Vec::from_iter(part.keys().copied().filter(|one| set.contains(one)));
        let borders = among(&self.borders);
        if !borders.is_empty() {
            return borders;
        }
        let mut heights = self.reach(among(&self.with_hosts), |_| true);
        heights.retain(|switch, height| *height > 0 && !self.are_above_a_leaf(&self.neighbours[switch]));
        if let Some(&highest) = heights.values().max() {
            return heights.into_iter().filter(|(_, height)| *height == highest).map(|(switch, _)| switch).collect();
        }
        let rank = |&switch: &&'a str| {
            let is_named_so = ["spine", "core"].iter().any(|word| switch.to_lowercase().contains(word));
            (self.declared_above.contains(switch), self.neighbours[switch].len(), is_named_so, Reverse(switch))
        };
        let Some(best) = part.keys().copied().max_by_key(rank) else { return Vec::new() };
        part.keys().copied().filter(|other| self.neighbours[other] == self.neighbours[best]).collect()
    }

    /// A spine that is not cabled to the border is first reached from below, and so looks like a leaf without hosts.
    fn is_a_spine_from_below(&self, switch: &str, tiers: &Tiers) -> bool {
        let own = &self.neighbours[switch];
        let leads_to_hosts = |other: &&&str| {
            let mut below = self.neighbours[**other].iter().filter(|far| tiers[**far] > tiers[**other]);
            self.with_hosts.contains(**other) || below.any(|far| self.with_hosts.contains(far))
        };
        tiers[switch] >= 2
            && !self.with_hosts.contains(switch)
            && own.iter().all(|other| tiers[other] < tiers[switch])
            && own.iter().filter(leads_to_hosts).count() >= 2
            && !self.are_above_a_leaf(own)
    }

    pub fn tiers(&self) -> Tiers<'a> {
        let mut all = Tiers::new();
        for &switch in self.neighbours.keys() {
            if all.contains_key(switch) {
                continue;
            }
            let tiers = self.reach(self.top(&self.reach([switch], |_| true)), |_| true);
            let lifted = |(&switch, &tier): (&&'a str, &usize)| {
                (switch, if self.is_a_spine_from_below(switch, &tiers) { tier - 2 } else { tier })
            };
            all.extend(tiers.iter().map(lifted));
        }
        all
    }
}
