//! Bytes that a NIC counted and the hooks could not: traffic that bypasses the kernel, and time without hooks.

use std::time::Duration;

use crate::model::counters::{self, Limit};
use crate::model::port_sample::{Field, Habits, PortSample};
use crate::model::traffic::{Rate, Traffic, clamp};

/// What was received and sent between two samples of one counter set; `None` if it was reset or is absent.
pub fn between(earlier: &PortSample, later: &PortSample) -> Option<[Traffic; 2]> {
    let rate = Habits::LINUX.ceiling(later.get(Field::Speed).map(Rate));
    let limit = Limit { rate, cache_age: Duration::from_secs(2) };
    let rise =
        |field| counters::known_rise(&counters::stretches(counters::readings(&[*earlier, *later], field), limit));
    let traffic = |bytes, frames| Some(Traffic { bytes: rise(bytes)?, frames: rise(frames)?, padding: 0 });
    Some([traffic(Field::InOctets, Field::InPackets)?, traffic(Field::OutOctets, Field::OutPackets)?])
}

/// What an XDP program consumed or sent in one direction: the driver's count less the hooks'.
///
/// The driver is read just before the hooks, and may be cached, so it runs behind them. That debt is carried forward
/// instead of being booked, and so timing alone never makes a residue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Residue {
    bytes: i128,
    frames: i128,
}

impl Residue {
    pub fn take(&mut self, driver: Traffic, hooks: Traffic) -> Traffic {
        self.bytes += i128::from(driver.bytes) - i128::from(hooks.bytes);
        self.frames += i128::from(driver.frames) - i128::from(hooks.frames);
        if self.frames <= 0 {
            // With every frame accounted for, a difference in bytes is the driver's framing.
            self.bytes = if self.frames == 0 { 0 } else { self.bytes.min(0) };
            return Traffic::default();
        }
        let Self { bytes, frames } = std::mem::take(self);
        Traffic { bytes: clamp(bytes), frames: clamp(frames), padding: 0 }
    }
}

/// Tells a hook that has stopped running from a driver that shows its frames late.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silence {
    /// Frames that the hook has seen and a driver with cached counters has yet to show.
    ahead: u64,
}

impl Silence {
    /// Whether, in one direction and window, the NIC moved too many frames for a running hook to have seen none.
    pub fn is_fault(&mut self, driver: Traffic, hook: Traffic) -> bool {
        const TOO_MANY: u64 = 20;
        let is_fault = hook.frames == 0 && driver.frames >= self.ahead + TOO_MANY;
        self.ahead = (self.ahead + hook.frames).saturating_sub(driver.frames);
        is_fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Time;

    fn frames(frames: u64) -> Traffic {
        Traffic { bytes: frames * 100, frames, padding: 0 }
    }

    #[test]
    fn a_driver_that_lags_and_catches_up_leaves_no_residue() {
        let mut residue = Residue::default();
        let taken =
            [(90, 100), (110, 100), (130, 100)].map(|(driver, hooks)| residue.take(frames(driver), frames(hooks)));
        assert_eq!(taken, [frames(0), frames(0), frames(30)]);
    }

    #[test]
    fn nothing_is_known_across_a_reset() {
        let sample =
            |at, value| Field::ALL[..4].iter().fold(PortSample::new(Time::from_secs(at)), |s, &f| s.with(f, value));
        assert_eq!(between(&sample(0, 900), &sample(10, 1000)).unwrap()[0].bytes, 100);
        assert_eq!(between(&sample(0, 900), &sample(10, 10)), None);
    }
}
