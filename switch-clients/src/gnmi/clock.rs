//! Puts a switch's timestamps on our clock.
//!
//! The switch's timestamp is better than the time of arrival, which a congested path delays, but its clock may be
//! wrong. The least delay seen lately is taken for the clocks' difference, and removed if it is large.

use std::time::Duration;

use ledger::time::Time;

/// A clock this close to ours is believed.
const AGREEMENT: i64 = 250_000_000;
/// The difference is forgotten after one to two of these, in case a clock is set.
const PERIOD: Duration = Duration::from_secs(120);
/// A timestamp older than this, on a live stream, is when the value last changed. It still holds.
const LAST_CHANGE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Clock {
    period: Time,
    /// The least of arrival less timestamp, in this period and the one before.
    least: [Option<i64>; 2],
}

impl Clock {
    /// How far the switch's clock is behind ours, in nanoseconds.
    pub fn offset(&self) -> Option<i64> {
        self.least.iter().flatten().copied().min()
    }

    pub fn place(&mut self, stamp: i64, arrived: Time) -> Time {
        if stamp <= 0 {
            return arrived;
        }
        if self.period != arrived.floor(PERIOD) {
            (self.period, self.least) = (arrived.floor(PERIOD), [None, self.least[0]]);
        }
        let delay = arrived.nanos().saturating_sub(stamp);
        self.least[0] = Some(self.least[0].map_or(delay, |least| least.min(delay)));
        let correction = self.offset().filter(|offset| offset.saturating_abs() > AGREEMENT).unwrap_or(0);
        let at = Time::from_nanos(stamp.saturating_add(correction));
        if arrived.since(at) > LAST_CHANGE { arrived } else { at }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where each (timestamp, arrival) is placed, all in seconds.
    fn placed(samples: &[(i64, i64)]) -> Vec<i64> {
        let mut clock = Clock::default();
        let place =
            |&(stamp, arrived): &(i64, i64)| clock.place(Time::from_secs(stamp).nanos(), Time::from_secs(arrived));
        samples.iter().map(place).map(|at| at.nanos() / 1_000_000_000).collect()
    }

    #[test]
    fn a_delayed_sample_keeps_its_time_even_from_a_wrong_clock() {
        assert_eq!(placed(&[(1000, 1000), (1010, 1017)]), [1000, 1010]);
        assert_eq!(placed(&[(4600, 1000), (4610, 1017)]), [1000, 1010]);
    }

    #[test]
    fn a_value_that_last_changed_days_ago_or_has_no_time_is_current() {
        assert_eq!(placed(&[(900_000, 900_000), (200_000, 900_001), (0, 900_002)]), [900_000, 900_001, 900_002]);
    }
}
