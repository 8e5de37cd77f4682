//! How often a switch really sends its counters, which may be less often than it was asked to.

use std::time::Duration;

use tokio::time::Instant;

use super::ways::SLOWEST;

/// A measured interval is rounded up to one of these, so that it stays the same from one sample to the next.
const STEPS: [u64; 8] = [2, 3, 5, 10, 15, 20, 30, SLOWEST.as_secs()];
const KEPT: usize = 5;
/// Fewer gaps than are kept tell the interval only if they took this long.
const ENOUGH: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Pace {
    asked: Duration,
    /// One port stands for all. With when its latest sample came.
    watched: Option<(String, Instant)>,
    /// The latest times between its samples.
    gaps: Vec<Duration>,
}

impl Pace {
    pub fn new(asked: Duration) -> Self {
        Self { asked, watched: None, gaps: Vec::new() }
    }

    /// A port's byte counter came. Returns whether that ended a gap.
    pub fn note(&mut self, port: &str, now: Instant) -> bool {
        match &mut self.watched {
            Some((name, last)) if name == port => {
                let gap = now - *last;
                // Each leaf may have a message of its own.
                if gap < self.asked / 2 {
                    return false;
                }
                *last = now;
                self.gaps.drain(..usize::from(self.gaps.len() == KEPT));
                self.gaps.push(gap);
                return true;
            }
            Some((_, last)) if now - *last < SLOWEST * 2 => {}
            _ => self.watched = Some((port.into(), now)),
        }
        false
    }

    /// `None` until it has been seen. It is the interval that was asked for, unless the switch takes about twice as long.
    pub fn interval(&self) -> Option<Duration> {
        let mut gaps = self.gaps.clone();
        gaps.sort();
        // One late sample is no habit.
        let usual = *gaps.get(gaps.len().checked_sub(1)? / 2)?;
        let is_on_time = usual < self.asked.max(Duration::from_secs(1)).mul_f64(1.9);
        if is_on_time {
            // A switch may send all at once, and its first regular sample at any time after.
            return (gaps.len() > 1).then_some(self.asked);
        }
        let step = STEPS.map(Duration::from_secs).into_iter().find(|step| step.mul_f64(1.1) >= usual);
        (gaps.len() == KEPT || gaps.iter().sum::<Duration>() >= ENOUGH).then_some(step.unwrap_or(SLOWEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In seconds, from samples of two ports that come at those times, a leaf at a time.
    fn interval(asked: u64, times: &[f64]) -> Option<u64> {
        let (mut pace, start) = (Pace::new(Duration::from_secs(asked)), Instant::now());
        for at in times.iter().map(|&at| start + Duration::from_secs_f64(at)) {
            for (port, after) in [("a", 0), ("b", 1), ("a", 2), ("b", 3)] {
                pace.note(port, at + Duration::from_millis(after));
            }
        }
        pace.interval().map(|interval| interval.as_secs())
    }

    #[test]
    fn a_switch_that_takes_its_own_time_is_known_by_its_second_sample() {
        assert_eq!(interval(1, &[0.0]), None);
        assert_eq!(interval(1, &[0.0, 30.4]), Some(30));
        assert_eq!(interval(10, &[0.0, 29.0, 60.0]), Some(30));
        assert_eq!(interval(1, &[0.0, 5.0, 10.0]), None);
        assert_eq!(interval(1, &[0.0, 5.0, 10.0, 15.1]), Some(5));
    }

    #[test]
    fn a_stall_or_an_early_second_sample_does_not_change_it() {
        assert_eq!(interval(1, &[0.0, 1.0, 2.0, 9.0, 10.0]), Some(1));
        assert_eq!(interval(10, &[0.0, 14.0, 28.0]), Some(10));
        assert_eq!(interval(1, &[0.0, 1.0]), None);
        assert_eq!(interval(1, &[0.0, 1.0, 31.0, 61.0]), Some(30));
        assert_eq!(interval(1, &[0.0, 30.0, 60.0, 115.0, 120.0, 150.0]), Some(30));
    }
}
