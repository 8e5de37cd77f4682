//! The 95th percentile of five-minute rates, by nearest rank as carriers bill: the highest once the top 5% are set aside.

use foldhash::HashMap;

use super::names::Name;
use super::rates::Rates;
use crate::model::series::whole;
use crate::model::time::SLOT;
use crate::model::traffic::Rate;
use crate::summary::record::Way;

/// How many of so many rates are set aside.
fn set_aside(count: usize) -> usize {
    count - (count * 95).div_ceil(100)
}

fn of_all(mut rates: Vec<u64>) -> Option<u64> {
    rates.sort_unstable();
    rates.iter().rev().nth(set_aside(rates.len())).copied()
}

/// Of one direction.
pub fn of_way(way: &Way) -> Option<u64> {
    let whole = way.slots.values().filter(|slot| slot.time >= SLOT / 2);
    of_all(whole.map(|slot| Rate::of(slot.bytes, slot.time).0).collect())
}

/// A row's highest rates, so that a year of them need not be held.
#[derive(Default)]
struct Highest {
    rates: Vec<f32>,
    /// No rate up to this can matter any more.
    floor: f32,
}

impl Highest {
    fn nth(&mut self, place: usize) -> f32 {
        if place < self.rates.len() { *self.rates.select_nth_unstable_by(place, |a, b| b.total_cmp(a)).1 } else { 0.0 }
    }

    fn add(&mut self, rate: f32, needed: usize) {
        if rate > self.floor {
            self.rates.push(rate);
            if self.rates.len() >= needed * 2 {
                self.floor = self.nth(needed - 1);
                self.rates.truncate(needed);
            }
        }
    }
}

/// Of each row, taken a day at a time.
pub struct Percentiles {
    needed: usize,
    measured: Vec<u64>,
    rows: HashMap<Name, Highest>,
}

impl Percentiles {
    /// For at most so many steps.
    pub fn new(steps: usize) -> Self {
        Self { needed: set_aside(steps) + 1, measured: Vec::new(), rows: HashMap::default() }
    }

    pub fn add(&mut self, day: &Rates) {
        self.measured.extend(day.measured.iter().flatten());
        for (name, rates) in &day.rows {
            let highest = self.rows.entry(name.clone()).or_default();
            let known = rates.iter().zip(&day.measured).filter(|(_, measured)| measured.is_some());
            known.for_each(|(&rate, _)| highest.add(rate, self.needed));
        }
    }

    pub fn measured(&self) -> Option<u64> {
        of_all(self.measured.clone())
    }

    /// A row that moved nothing in a step that was measured has a rate of zero there.
    pub fn of_row(&mut self, name: &Name) -> Option<u64> {
        let place = set_aside(self.measured.len());
        let rate = self.rows.get_mut(name).map_or(0.0, |highest| highest.nth(place));
        (!self.measured.is_empty()).then(|| whole(rate.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_rates_alone_give_the_percentile_of_all() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let count = random.usize(1..900);
            let top = random.u16(1..2000);
            let rates: Vec<u16> = (0..count).map(|_| random.u16(0..top) * u16::from(random.bool())).collect();
            let needed = set_aside(count + random.usize(0..300)) + 1;
            let mut highest = Highest::default();
            rates.iter().for_each(|&rate| highest.add(rate.into(), needed));
            let mut sorted = rates;
            sorted.sort_unstable();
            assert_eq!(highest.nth(set_aside(count)), f32::from(sorted[(count * 95).div_ceil(100) - 1]));
        }
    }
}
