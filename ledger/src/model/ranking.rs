//! Amounts that are estimated from samples, and bounded lists of the largest.
//!
//! These are stored as MessagePack arrays: add a field only at the end of its struct, and with a default.

use std::hash::Hash;
use std::ops::AddAssign;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Every figure adds up over time, so the estimate of a span is the sum of its windows'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub samples: f64,
    pub frames: f64,
    pub bytes: f64,
    /// Of `bytes`.
    pub variance: f64,
}

impl Estimate {
    /// Of so many sampled frames with those bytes in all, each of which stands for `rate`.
    pub fn of(samples: f64, bytes: f64, rate: u32) -> Self {
        let rate = f64::from(rate);
        Self {
            samples,
            frames: samples * rate,
            bytes: bytes * rate,
            variance: rate * (rate - 1.0) * bytes * bytes / samples,
        }
    }

    pub fn times(self, share: f64) -> Self {
        let Self { samples, frames, bytes, variance } = self;
        Self { samples: samples * share, frames: frames * share, bytes: bytes * share, variance: variance * share }
    }

    /// The 95% error of `bytes`. A variance that is itself from few samples is too often too low, so it gets two more.
    pub fn error(self) -> f64 {
        1.96 * (self.variance * (1.0 + 2.0 / self.samples.max(1.0))).sqrt()
    }

    /// About the bytes that one sample stands for; 0 if every packet was counted.
    pub fn grain(self) -> f64 {
        self.variance / self.bytes.max(1.0)
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.frames += other.frames;
        self.bytes += other.bytes;
        self.variance += other.variance;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    estimate: Estimate,
    /// The part of the ranking's cutoff that is from times when this entry was kept.
    spared: f64,
}

/// The largest things by their bytes, and the rest as one sum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking<K: Eq + Hash> {
    each: HashMap<K, Entry>,
    pub rest: Estimate,
    /// The most bytes that any one thing has lost to `rest`.
    cutoff: f64,
}

impl<K: Eq + Hash> Default for Ranking<K> {
    fn default() -> Self {
        Self { each: HashMap::default(), rest: Estimate::default(), cutoff: 0.0 }
    }
}

/// One thing in a ranking.
#[derive(Clone, Copy, Debug)]
pub struct Ranked<'a, K> {
    pub key: &'a K,
    pub estimate: Estimate,
    /// The most bytes of it that are in the rest, from times when it was too small to keep.
    pub folded: f64,
}

impl<K: Clone + Ord + Hash> Ranking<K> {
    /// What has no key goes to the rest.
    pub fn add(&mut self, key: Option<K>, estimate: Estimate) {
        *key.map_or(&mut self.rest, |key| &mut self.each.entry(key).or_default().estimate) += estimate;
    }

    /// The same within a bounded room, from which the `most` largest can be taken at the end.
    pub fn add_within(&mut self, most: usize, key: Option<K>, estimate: Estimate) {
        self.add(key, estimate);
        if self.each.len() > most * 8 {
            self.fold(most * 2);
        }
    }

    pub fn len(&self) -> usize {
        self.each.len()
    }

    pub fn is_empty(&self) -> bool {
        self.each.is_empty() && self.rest.samples == 0.0
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.each.keys()
    }

    /// Largest first.
    pub fn ranked(&self) -> Vec<Ranked<'_, K>> {
        let one = |(key, entry): (_, &Entry)| Ranked {
            key,
            estimate: entry.estimate,
            folded: (self.cutoff - entry.spared).max(0.0),
        };
        let mut all: Vec<_> = self.each.iter().map(one).collect();
        all.sort_unstable_by(|a, b| b.estimate.bytes.total_cmp(&a.estimate.bytes).then_with(|| a.key.cmp(b.key)));
        all
    }

    pub fn total(&self) -> Estimate {
        let mut sum = self.rest;
        self.ranked().into_iter().for_each(|one| sum += one.estimate);
        sum
    }

    /// With what `change` makes of each thing. Those that it has no use for, and the rest, are left out.
    pub fn changed<J: Clone + Ord + Hash>(
        &self,
        mut change: impl FnMut(&K, Estimate) -> Option<(J, Estimate)>,
    ) -> Ranking<J> {
        let mut new = Ranking { cutoff: self.cutoff, ..Ranking::default() };
        for one in self.ranked() {
            let Some((key, estimate)) = change(one.key, one.estimate) else { continue };
            let entry: &mut Entry = new.each.entry(key).or_default();
            entry.estimate += estimate;
            entry.spared = entry.spared.max(self.cutoff - one.folded);
        }
        new
    }

    /// Adds a `share` of `other`.
    pub fn merge(&mut self, other: &Self, share: f64) {
        self.cutoff += other.cutoff * share;
        self.rest += other.rest.times(share);
        for (key, entry) in other.each.iter().filter(|_| share > 0.0) {
            let own = self.each.entry(key.clone()).or_default();
            own.estimate += entry.estimate.times(share);
            own.spared += entry.spared * share;
        }
    }

    /// Keeps the `most` largest. The total stays the same.
    pub fn fold(&mut self, most: usize) {
        if self.each.len() <= most {
            return;
        }
        let mut all: Vec<(K, Entry)> = self.each.drain().collect();
        all.select_nth_unstable_by(most, |a, b| {
            b.1.estimate.bytes.total_cmp(&a.1.estimate.bytes).then_with(|| a.0.cmp(&b.0))
        });
        let mut raised: f64 = 0.0;
        for (_, entry) in all.drain(most..) {
            self.rest += entry.estimate;
            raised = raised.max(entry.estimate.bytes - entry.spared);
        }
        self.cutoff += raised;
        self.each.extend(all.into_iter().map(|(key, entry)| (key, Entry { spared: entry.spared + raised, ..entry })));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn folding_keeps_the_total_and_says_how_much_each_thing_may_have_lost() {
        let mut random = fastrand::Rng::with_seed(20);
        let mut truth: BTreeMap<u32, f64> = BTreeMap::new();
        let mut whole = Ranking::default();
        for _ in 0..20 {
            let mut window = Ranking::default();
            for _ in 0..5000 {
                let largest = 1 << random.u32(0..20);
                let key = random.u32(0..largest);
                let bytes = f64::from(random.u32(60..1500));
                window.add_within(10, Some(key), Estimate::of(1.0, bytes, 1));
                *truth.entry(key).or_default() += bytes;
                assert!(window.len() <= 80);
            }
            window.fold(10);
            whole.merge(&window, 1.0);
        }
        assert_eq!(whole.total().bytes, truth.values().sum::<f64>());
        let ranked = whole.ranked();
        assert_eq!((*ranked[0].key, ranked[0].estimate.bytes, ranked[0].folded), (0, truth[&0], 0.0));
        assert!(ranked.iter().any(|one| one.estimate.bytes < truth[one.key]));
        for one in ranked {
            assert!((one.estimate.bytes..=one.estimate.bytes + one.folded).contains(&truth[one.key]), "{one:?}");
        }
    }
}
