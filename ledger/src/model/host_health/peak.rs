//! The fullest instant of a second, and whose it was.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Burst, Permille};
use crate::model::time::Span;
use crate::model::traffic::{scale, total};

/// What one core counted in one slot of time.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub slot: u64,
    pub amount: u64,
    /// Somebody who is known to have had at least `lead` of it; 0 is nobody.
    pub leader: u64,
    pub lead: u64,
}

/// The peak among `tallies`, which cover `span`, in units a second. With it, the leader who certainly had more than
/// half of the slots that were at least half as full as the fullest: one slot alone could be chance.
pub fn find(tallies: &[Tally], slot: Duration, span: Span) -> Option<(Burst, Option<u64>)> {
    let mut slots: BTreeMap<u64, u64> = BTreeMap::new();
    tallies.iter().for_each(|tally| *slots.entry(tally.slot).or_default() += tally.amount);
    let fullest = slots.values().copied().max().filter(|&amount| amount > 0)?;
    let is_full = |amount: u64| amount * 2 >= fullest;
    let mut leads: BTreeMap<u64, u64> = BTreeMap::new();
    for tally in tallies.iter().filter(|tally| tally.leader != 0 && is_full(slots[&tally.slot])) {
        *leads.entry(tally.leader).or_default() += tally.lead;
    }
    let in_full_slots = total(slots.values().copied().filter(|&amount| is_full(amount)));
    let leader = leads.into_iter().max_by_key(|(_, lead)| *lead).filter(|(_, lead)| lead * 2 > in_full_slots);
    let share = leader.map_or(0, |(_, lead)| Permille::try_from(scale(1000, lead, in_full_slots)).unwrap_or(1000));
    let rate = |amount, over: Duration| scale(amount, 1_000_000, u64::try_from(over.as_micros()).unwrap_or(u64::MAX));
    let mean = rate(total(slots.into_values()), span.duration().max(slot));
    // The slots at the span's ends are not whole.
    let peak = rate(fullest, slot).max(mean);
    Some((Burst { span, slot, peak, mean, share, ..Burst::default() }, leader.map(|(leader, _)| leader)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Time;

    fn peak(tallies: &[(u64, u64, u64, u64)]) -> (u64, u64, Option<u64>) {
        let tallies: Vec<_> =
            tallies.iter().map(|&(slot, amount, leader, lead)| Tally { slot, amount, leader, lead }).collect();
        let (burst, leader) =
            find(&tallies, Duration::from_millis(10), Span::new(Time::from_secs(0), Time::from_secs(1))).unwrap();
        (burst.peak, burst.mean, leader)
    }

    #[test]
    fn a_burst_over_several_cores_is_added_up_and_is_not_blamed_on_the_steady_flow() {
        let steady = (0..100).map(|slot| (slot, 30, 7, 30));
        let tallies: Vec<_> = steady.chain([(40, 300, 9, 300), (40, 370, 9, 370)]).collect();
        assert_eq!(peak(&tallies), (70_000, 3670, Some(9)));
    }

    #[test]
    fn a_steady_flow_in_slots_that_the_span_cuts_has_no_peak_under_its_mean() {
        let steady: Vec<_> = (0..=100).map(|slot| (slot, 30, 7, 30)).collect();
        assert_eq!(peak(&steady), (3030, 3030, Some(7)));
    }

    #[test]
    fn a_peak_that_two_share_evenly_has_no_name() {
        assert_eq!(peak(&[(1, 500, 7, 500), (1, 500, 9, 500)]).2, None);
    }
}
