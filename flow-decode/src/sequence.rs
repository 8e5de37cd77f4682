//! Tells loss from reordering and renumbering, by sequence numbers.
//!
//! A gap is counted only when it has stayed open for a while, so that the count of losses never has to go down.

use crate::limits::{LONGEST_GAP, REORDER_DATAGRAMS, REORDER_MS};

#[derive(Default)]
pub struct Sequence {
    /// The number that should come next. Unknown at first, and after a message whose records could not be counted.
    next: Option<u32>,
    /// What `next` was before a stray number, in case that was only a very late datagram.
    before_stray: Option<u32>,
    gaps: Vec<Gap>,
    arrivals: u64,
}

#[derive(Clone, Copy)]
struct Gap {
    first: u32,
    length: u32,
    opened_ms: i64,
    opened_at_arrival: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Expected,
    /// After a gap, or with nothing to compare with.
    Ahead,
    /// It fills a gap.
    Late,
    /// Behind, or too far ahead: a restart, or a datagram that is very late.
    Stray,
}

impl Sequence {
    pub fn order_of(&self, number: u32) -> Order {
        if self.gap_with(number).is_some() {
            return Order::Late;
        }
        match self.distance_to(number) {
            Some(0) => Order::Expected,
            Some(1..=LONGEST_GAP) | None => Order::Ahead,
            Some(_) => Order::Stray,
        }
    }

    /// Notes a datagram that uses up `count` numbers from `number` on, and gives how many are now known to be lost.
    pub fn advance(&mut self, number: u32, count: Option<u32>, now_ms: i64) -> u64 {
        self.arrivals += 1;
        if let Some(index) = self.gap_with(number) {
            self.fill(index, number, count);
            return self.settle(now_ms);
        }
        let distance = self.distance_to(number);
        self.before_stray = None;
        match distance {
            Some(0) | None => {}
            Some(length @ 1..=LONGEST_GAP) => {
                let first = number.wrapping_sub(length);
                self.gaps.push(Gap { first, length, opened_ms: now_ms, opened_at_arrival: self.arrivals });
            }
            Some(_) => self.before_stray = self.next,
        }
        self.next = count.map(|count| number.wrapping_add(count));
        self.settle(now_ms)
    }

    /// Goes on from `next`, with no gap before it.
    pub fn resume_at(&mut self, next: u32) {
        self.next = Some(next);
    }

    /// Closes the gaps that have been open too long, and gives their sum.
    pub fn settle(&mut self, now_ms: i64) -> u64 {
        let is_old = |gap: &mut Gap| {
            (now_ms - gap.opened_ms).abs() >= REORDER_MS || self.arrivals - gap.opened_at_arrival >= REORDER_DATAGRAMS
        };
        self.gaps.extract_if(.., is_old).map(|gap| u64::from(gap.length)).sum()
    }

    /// Forgets the numbering, and gives the sum of the gaps that it left open.
    pub fn restart(&mut self) -> u64 {
        std::mem::take(self).gaps.iter().map(|gap| u64::from(gap.length)).sum()
    }

    fn distance_to(&self, number: u32) -> Option<u32> {
        let distance = number.wrapping_sub(self.next?);
        Some(self.before_stray.map_or(distance, |next| distance.min(number.wrapping_sub(next))))
    }

    fn gap_with(&self, number: u32) -> Option<usize> {
        self.gaps.iter().position(|gap| number.wrapping_sub(gap.first) < gap.length)
    }

    /// An unknown count is taken to fill the rest of the gap.
    fn fill(&mut self, index: usize, number: u32, count: Option<u32>) {
        let gap = self.gaps.swap_remove(index);
        let before = number.wrapping_sub(gap.first);
        let after = count.map_or(0, |count| (gap.length - before).saturating_sub(count));
        let first_after = gap.first.wrapping_add(gap.length - after);
        let parts = [Gap { length: before, ..gap }, Gap { first: first_after, length: after, ..gap }];
        self.gaps.extend(parts.into_iter().filter(|part| part.length > 0));
    }
}
