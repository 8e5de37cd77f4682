//! Raw counter readings to traffic. Switches and NICs both go through here.
//!
//! A counter that falls is never taken to have wrapped: 64 bits do not wrap in a port's life. What cannot be known
//! is left out between two stretches, so it is never a spike and never a zero.

use std::ops::Range;
use std::time::Duration;

use super::port_sample::{Field, PortSample};
use super::time::{Span, Time};
use super::traffic::{Rate, scale, total};

/// How much earlier or later than its timestamp a reading may be, on top of the cache age, before a rise that is too
/// fast for the port counts as bad data.
const TIMING_SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reading {
    pub at: Time,
    pub raw: u64,
}

/// At least two readings of a counter that ran without a break: in order, and never falling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch(Vec<Reading>);

impl Stretch {
    pub(crate) fn new(readings: Vec<Reading>) -> Option<Self> {
        (readings.len() >= 2).then_some(Self(readings))
    }

    pub fn readings(&self) -> &[Reading] {
        &self.0
    }

    pub fn span(&self) -> Span {
        Span::new(self.0[0].at, self.0[self.0.len() - 1].at)
    }

    pub fn rise(&self) -> u64 {
        self.0[self.0.len() - 1].raw - self.0[0].raw
    }

    /// Each pair of neighbouring readings, with the rise between them.
    pub fn steps(&self) -> impl Iterator<Item = (Span, u64)> {
        self.0.windows(2).map(|pair| (Span::new(pair[0].at, pair[1].at), pair[1].raw - pair[0].raw))
    }

    pub fn nearest(&self, at: Time) -> Reading {
        let next = self.0.partition_point(|reading| reading.at < at).clamp(1, self.0.len() - 1);
        std::cmp::min_by_key(self.0[next - 1], self.0[next], |reading| reading.at.distance(at))
    }

    /// The readings before and after `at`, or the nearest two.
    fn around(&self, at: Time) -> [Reading; 2] {
        let next = self.0.partition_point(|reading| reading.at < at).clamp(1, self.0.len() - 1);
        [self.0[next - 1], self.0[next]]
    }

    /// What the counter showed at `at`, supposing an even rate between readings.
    pub fn value(&self, at: Time) -> u64 {
        let [before, after] = self.around(at);
        let whole = after.at.nanos().abs_diff(before.at.nanos());
        let part = at.clamp(before.at, after.at).nanos().abs_diff(before.at.nanos());
        before.raw + scale(after.raw - before.raw, part, whole)
    }

    /// The rise over `span`, supposing the same.
    pub fn estimate(&self, span: Span) -> u64 {
        self.value(span.end).saturating_sub(self.value(span.start))
    }

    /// The numbers of the steps that reach into `span`. Step `n` runs from reading `n` to the next.
    pub fn steps_in(&self, span: Span) -> Range<usize> {
        let first = self.0.partition_point(|reading| reading.at <= span.start).saturating_sub(1);
        first..self.0.partition_point(|reading| reading.at < span.end).clamp(first, self.0.len() - 1)
    }

    pub fn step(&self, number: usize) -> Span {
        Span::new(self.0[number].at, self.0[number + 1].at)
    }

    pub fn last_reading_by(&self, at: Time) -> Option<Time> {
        Some(self.0[..self.0.partition_point(|reading| reading.at <= at)].last()?.at)
    }

    /// What is known of the counter at both ends of `span`, and at each reading between.
    pub fn points(&self, span: Span) -> Vec<Point> {
        let point = |at: Time| match self.around(at) {
            [exact, _] | [_, exact] if exact.at == at => Point { at, least: exact.raw, most: exact.raw },
            [before, after] => Point { at, least: before.raw, most: after.raw },
        };
        let between = self.steps_in(span).skip(1).map(|number| self.0[number].at);
        [span.start].into_iter().chain(between).chain([span.end]).map(point).collect()
    }
}

/// A counter at one instant. Between two readings, it is only known to lie between them.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub at: Time,
    pub least: u64,
    pub most: u64,
}

/// The most that a counter can rise.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub rate: Rate,
    pub cache_age: Duration,
}

impl Limit {
    fn allows(self, from: Reading, to: Reading) -> bool {
        let most = self.rate.bytes_in(to.at.since(from.at) + self.cache_age + TIMING_SLACK);
        to.raw.checked_sub(from.raw).is_some_and(|rise| rise <= most)
    }
}

/// The readings of one counter among `samples`.
pub fn readings(samples: &[PortSample], field: Field) -> Vec<Reading> {
    samples.iter().filter_map(|sample| Some(Reading { at: sample.at, raw: sample.get(field)? })).collect()
}

/// The stretches of one counter among `samples`. A port's drops are its own count or its queues', whichever rose more:
/// one may hold the other, so they cannot be added.
pub fn of_field(samples: &[PortSample], field: Field, limit: Limit) -> Vec<Stretch> {
    let own = stretches(readings(samples, field), limit);
    if field != Field::OutDiscards {
        return own;
    }
    std::cmp::max_by_key(stretches(readings(samples, Field::QueueDrops), limit), own, |all| known_rise(all))
}

/// The usual time between two changes of a busy byte counter, of which there must be three. Its cache is no older than that.
pub fn refresh_period(stretch: &Stretch) -> Option<Duration> {
    // An idle port's counter moves too, but only when LLDP, LACP or spanning tree sends a frame.
    const CHATTER: u64 = 3000;
    let changes: Vec<Time> = stretch.steps().filter(|(_, rise)| *rise > CHATTER).map(|(step, _)| step.end).collect();
    let gaps = u32::try_from(changes.len().checked_sub(1)?).ok().filter(|&gaps| gaps >= 2)?;
    Some(changes.last()?.since(changes[0]) / gaps)
}

/// Sorts readings into stretches, setting aside repeats, resets and bad values.
pub fn stretches(mut readings: Vec<Reading>, limit: Limit) -> Vec<Stretch> {
    readings.sort_unstable();
    readings.dedup_by_key(|reading| reading.at);
    let mut done = Vec::new();
    let mut current: Vec<Reading> = Vec::new();
    let mut rest = readings.as_slice();
    while let Some((&reading, later)) = rest.split_first() {
        rest = later;
        let Some(&last) = current.last().filter(|&&last| !limit.allows(last, reading)) else {
            current.push(reading);
            continue;
        };
        // Zeros are also what a driver returns for as long as a reset takes, so look past all of them.
        let later = &later[later.iter().take_while(|later| later.raw == 0).count()..];
        let recovery = later.iter().take(3).find(|&&later| limit.allows(last, later));
        let mut next = vec![reading];
        match recovery {
            // A dip or a wild value: the counter itself ran on.
            Some(&recovery) if reading.raw > last.raw / 2 || !limit.allows(reading, recovery) => continue,
            // A reset and a failed read look alike here, so the rise from zero cannot be trusted.
            Some(_) if reading.raw == 0 => (next, rest) = (Vec::new(), later),
            _ => {}
        }
        done.extend(Stretch::new(std::mem::replace(&mut current, next)));
    }
    done.extend(Stretch::new(current));
    done
}

/// Follows a counter one reading at a time, where [`stretches`] would have to wait for the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Odometer {
    last: Option<Reading>,
    /// Where the counter stood before a reading that did not follow from it. It may yet carry on from there.
    before: Option<Reading>,
}

impl Odometer {
    pub fn is_new(&self) -> bool {
        self.last.is_none()
    }

    /// The rise since the last reading, if that can be known.
    pub fn advance(&mut self, reading: Reading, limit: Limit) -> Option<u64> {
        let last = self.last.replace(reading)?;
        // Back from a dip, from zeros or from a wild value: the counter itself ran on.
        if let Some(before) = self.before.filter(|&before| limit.allows(before, reading)) {
            self.before = None;
            return Some(reading.raw - before.raw);
        }
        if limit.allows(last, reading) {
            // A counter that climbs from a fall has been reset. One that stays at zero may only be unreadable.
            let is_left_behind = |before: &mut Reading| last.raw <= before.raw / 2 || before.raw < last.raw;
            self.before.take_if(|before| reading.raw > last.raw && is_left_behind(before));
            let still_in_a_dip =
                self.before.is_some_and(|before| reading.raw > before.raw / 2 && reading.raw < before.raw);
            return Some(if still_in_a_dip { 0 } else { reading.raw - last.raw });
        }
        self.before = self.before.filter(|_| reading.raw == 0).or(Some(last));
        None
    }
}

/// All that the counter is known to have risen; `None` if nothing is known.
pub fn known_rise(stretches: &[Stretch]) -> Option<u64> {
    (!stretches.is_empty()).then(|| total(stretches.iter().map(Stretch::rise)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rise of each stretch, for readings 10 s apart on a 1 Gb/s port.
    fn rises(values: &[u64]) -> Vec<u64> {
        let readings = values.iter().zip(0..).map(|(&raw, n)| Reading { at: Time::from_secs(n * 10), raw }).collect();
        let limit = Limit { rate: Rate(1_000_000_000), cache_age: Duration::ZERO };
        stretches(readings, limit).iter().map(Stretch::rise).collect()
    }

    /// The same for an odometer, after its first reading.
    fn steps(values: &[u64]) -> Vec<Option<u64>> {
        let (mut odometer, limit) =
            (Odometer::default(), Limit { rate: Rate(1_000_000_000), cache_age: Duration::ZERO });
        let readings = values.iter().zip(0..).map(|(&raw, n)| Reading { at: Time::from_secs(n), raw });
        readings.map(|reading| odometer.advance(reading, limit)).skip(1).collect()
    }

    #[test]
    fn an_odometer_makes_no_spike_of_a_reset_a_dip_zeros_or_a_wild_value() {
        assert_eq!(steps(&[1000, 10, 30, 1100]), [None, Some(20), Some(1070)]);
        assert_eq!(steps(&[3_717_616_438, 3_717_611_343, 3_717_798_920]), [None, Some(182_482)]);
        assert_eq!(steps(&[1000, 990, 995, 1010]), [None, Some(0), Some(10)]);
        assert_eq!(steps(&[5000, 0, 0, 5070]), [None, Some(0), Some(70)]);
        assert_eq!(steps(&[5000, 0, 0, 70, 90]), [None, Some(0), Some(70), Some(20)]);
        assert_eq!(steps(&[100, HUGE, 300, 400]), [None, Some(200), Some(100)]);
        assert_eq!(steps(&[100, HUGE, HUGE + 5]), [None, Some(5)]);
    }

    const HUGE: u64 = 9_000_000_000_000;

    #[test]
    fn a_reboot_is_unknown_and_the_new_baseline_is_used() {
        assert_eq!(rises(&[HUGE, 500]), [0u64; 0]);
        assert_eq!(rises(&[HUGE, 500, 1500]), [1000]);
        assert_eq!(rises(&[HUGE, 0, 1500]), [1500]);
        assert_eq!(rises(&[0, 1000, 10, 2000]), [1000, 1990]);
    }

    #[test]
    fn a_small_dip_loses_nothing_and_adds_nothing() {
        assert_eq!(rises(&[1_000_000, 999_990, 1_000_100]), [100]);
        assert_eq!(rises(&[3_717_616_438, 3_717_611_343, 3_717_798_920]), [182_482]);
    }

    #[test]
    fn a_rise_faster_than_the_port_is_set_aside() {
        assert_eq!(rises(&[0, 100, 1_000_000_000_100, 1_000_000_000_300]), [100, 200]);
        assert_eq!(rises(&[0, 100, 1_000_000_000_100, 300]), [300]);
    }

    #[test]
    fn queue_drops_stand_in_for_discards_that_leave_them_out_and_are_never_added() {
        let limit = Limit { rate: Rate(1_000_000_000), cache_age: Duration::ZERO };
        let dropped = |discards: u64, queues: u64| {
            let at = |second, times: u64| {
                let sample = PortSample::new(Time::from_secs(second)).with(Field::OutDiscards, discards * times);
                sample.with(Field::QueueDrops, queues * times)
            };
            known_rise(&of_field(&[at(0, 1), at(10, 2)], Field::OutDiscards, limit))
        };
        assert_eq!([dropped(0, 70), dropped(75, 70)], [Some(70), Some(75)]);
    }

    #[test]
    fn stair_steps_give_the_caches_period() {
        let period = |values: &[u64]| {
            let readings = values.iter().zip(0..).map(|(&raw, n)| Reading { at: Time::from_secs(n), raw: raw * 100 });
            refresh_period(&Stretch(readings.collect()))
        };
        assert_eq!(period(&[0, 0, 300, 300, 300, 600, 600, 600, 900, 900]), Some(Duration::from_secs(3)));
        assert_eq!(period(&[0, 0, 300, 300, 300, 600]), None);
        assert_eq!(period(&[0, 0, 3, 3, 3, 6, 6, 6, 9, 9]), None, "an idle port's LLDP is no cache");
    }

    #[test]
    fn zeros_read_during_a_reset_do_not_book_the_lifetime_total() {
        assert_eq!(rises(&[HUGE, 0, 0, 0, 0, 0, HUGE + 70]), [70]);
        assert_eq!(rises(&[900, 1000, 0, 0, 1500, 1600]), [100, 100]);
    }
}
