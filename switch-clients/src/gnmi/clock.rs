//! Puts a switch's timestamps on our clock.
//!
//! The switch's timestamp is better than the time of arrival, which a congested path delays, but its clock may be
//! wrong. The least delay seen lately is taken for the clocks' difference, and removed if it is large.

use std::time::Duration;

use ledger::model::time::Time;

use crate::profile::Timestamps;

/// A clock this close to ours is believed.
const AGREEMENT: Duration = Duration::from_millis(250);
/// The difference is forgotten after one to two of these, in case a clock is set.
const PERIOD: Duration = Duration::from_secs(120);
/// A timestamp older than this, on a live stream, is when the value last changed. It still holds.
const LAST_CHANGE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Clock {
    timestamps: Timestamps,
    interval: Duration,
    period: Time,
    /// The least of arrival less timestamp, in this period and the one before.
    least: [Option<i64>; 2],
    /// When the stream began, the latest timestamp so far, and when that last moved on after the first pass.
    began: Option<Time>,
    latest: i64,
    advanced: Option<Time>,
    /// When the latest message came, and the latest timestamp of the passes before its own.
    arrived: Time,
    settled: i64,
}

impl Clock {
    pub fn expect(&mut self, timestamps: Timestamps, interval: Duration) {
        (self.timestamps, self.interval, self.began) = (timestamps, interval, None);
    }

    /// The switch has turned out to sample this often.
    pub fn set_interval(&mut self, interval: Duration) {
        self.interval = interval;
    }

    fn least(&self) -> Option<i64> {
        self.least.iter().flatten().copied().min()
    }

    /// Whether a delay may be no more than the time since a value last changed.
    fn is_idleness(&self, delay: i64) -> bool {
        self.timestamps == Timestamps::LastChange
            && delay >= 0
            && Duration::from_nanos(delay.unsigned_abs()) <= self.interval * 3 / 2
    }

    /// How far the switch's clock is behind ours, in nanoseconds. Timestamps that stand still say nothing of that.
    pub fn offset(&self) -> Option<i64> {
        let is_moving = self.advanced.is_some_and(|at| self.arrived.since(at) < PERIOD);
        self.least().filter(|&least| is_moving && !self.is_idleness(least))
    }

    pub fn place(&mut self, stamp: i64, arrived: Time) -> Time {
        let stamp = in_nanoseconds(stamp, arrived);
        if stamp <= 0 {
            return arrived;
        }
        if arrived.distance(std::mem::replace(&mut self.arrived, arrived)) > self.interval / 2 {
            self.settled = self.latest;
        }
        if self.period != arrived.floor(PERIOD) {
            (self.period, self.least) = (arrived.floor(PERIOD), [None, self.least[0]]);
        }
        let delay = arrived.nanos().saturating_sub(stamp);
        self.least[0] = Some(self.least[0].map_or(delay, |least| least.min(delay)));
        let is_later_pass = arrived.since(*self.began.get_or_insert(arrived)) > self.interval / 2;
        self.advanced = if is_later_pass && stamp > self.latest { Some(arrived) } else { self.advanced };
        // A clock that has been set back is followed once its earlier difference is forgotten.
        self.latest = self.latest.max(stamp).min(arrived.nanos().saturating_sub(self.least().unwrap_or(0)));
        let is_off = |&least: &i64| Duration::from_nanos(least.unsigned_abs()) > AGREEMENT && !self.is_idleness(least);
        let at = Time::from_nanos(stamp.saturating_add(self.least().filter(is_off).unwrap_or(0)));
        let is_repeat = self.timestamps == Timestamps::LastChange && stamp <= self.settled;
        if is_repeat || arrived.since(at) > LAST_CHANGE { arrived } else { at }
    }
}

/// Some switches count in seconds, milliseconds or microseconds.
fn in_nanoseconds(stamp: i64, arrived: Time) -> i64 {
    let is_near = |scaled: &i64| Time::from_nanos(*scaled).distance(arrived) < Duration::from_hours(24 * 30);
    [1, 1000, 1_000_000, 1_000_000_000]
        .into_iter()
        .filter_map(|unit| stamp.checked_mul(unit))
        .find(is_near)
        .unwrap_or(stamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;
    const DAYS_AGO: i64 = -8 * 86_400;

    /// Where each (timestamp, arrival) is placed, and the offset after them, all in seconds from now.
    fn placed(timestamps: Timestamps, samples: &[(i64, i64)]) -> (Vec<i64>, Option<i64>) {
        let mut clock = Clock::default();
        clock.expect(timestamps, Duration::from_secs(10));
        let place = |&(stamp, arrived): &(i64, i64)| {
            clock.place(Time::from_secs(NOW + stamp).nanos(), Time::from_secs(NOW + arrived))
        };
        (
            samples.iter().map(place).map(|at| at.nanos() / 1_000_000_000 - NOW).collect(),
            clock.offset().map(|nanos| nanos / 1_000_000_000),
        )
    }

    #[test]
    fn a_delayed_sample_keeps_its_time_even_from_a_wrong_clock() {
        for timestamps in [Timestamps::Read, Timestamps::LastChange] {
            assert_eq!(placed(timestamps, &[(0, 0), (10, 17)]).0, [0, 10]);
            assert_eq!(placed(timestamps, &[(3600, 0), (3610, 17)]), (vec![0, 10], Some(-3600)));
            assert_eq!(placed(timestamps, &[(-3600, 0), (-3590, 17)]), (vec![0, 10], Some(3600)));
        }
    }

    #[test]
    fn a_value_that_last_changed_days_ago_is_current_and_no_sign_of_a_wrong_clock() {
        for timestamps in [Timestamps::Read, Timestamps::LastChange] {
            assert_eq!(placed(timestamps, &[(0, 0), (DAYS_AGO, 1), (-NOW, 2)]).0, [0, 1, 2]);
            assert_eq!(placed(timestamps, &[(DAYS_AGO, 0), (DAYS_AGO + 5, 0), (DAYS_AGO + 5, 70)]).1, None);
        }
        assert_eq!(
            placed(Timestamps::LastChange, &[(DAYS_AGO, 0), (DAYS_AGO, 10), (DAYS_AGO, 20)]),
            (vec![0, 10, 20], None)
        );
    }

    #[test]
    fn a_repeated_timestamp_is_an_idle_port_or_the_same_reading_as_the_profile_says() {
        let samples = [(0, 0), (7, 10), (7, 20), (28, 30)];
        assert_eq!(placed(Timestamps::LastChange, &samples), (vec![0, 7, 20, 28], None));
        assert_eq!(placed(Timestamps::Read, &samples).0, [0, 7, 7, 28]);
    }

    #[test]
    fn timestamps_in_another_unit_keep_their_spacing() {
        for unit in [1, 1000, 1_000_000] {
            let mut clock = Clock::default();
            let at = [(0, 0), (10, 17)]
                .map(|(stamp, arrived)| clock.place((NOW + stamp) * unit, Time::from_secs(NOW + arrived)));
            assert_eq!(at, [0, 10].map(|second| Time::from_secs(NOW + second)));
        }
    }
}
