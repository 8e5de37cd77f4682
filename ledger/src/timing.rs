//! When reports are made, and by when they are due.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::time::Time;

/// Agents take their turns this far apart, so that each turn's reports are still enough to share a commit.
const TURN: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub window: Duration,
    /// How far apart the clocks of agents and switches may be.
    pub clock_error: Duration,
    /// How long a silent agent is waited for before its host counts as having none.
    pub grace: Duration,
    /// The time after a window's end over which agents take turns to send it.
    pub spread: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [window, clock_error, grace] = [10, 1, 120].map(Duration::from_secs);
        Self { window, clock_error, grace, spread: Duration::ZERO }
    }
}

impl Timing {
    /// The end of the last window whose reports should have arrived by `now`.
    pub fn horizon(self, now: Time) -> Time {
        (now - self.spread - Duration::from_millis(750)).floor(self.window)
    }

    /// How long after a window's end it is this host's turn.
    pub fn delay(self, host: &str) -> Duration {
        let mut hasher = DefaultHasher::new();
        host.hash(&mut hasher);
        let turn = u128::from(hasher.finish()) % (self.spread.as_millis() / TURN.as_millis() + 1);
        TURN * u32::try_from(turn).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn hosts_share_the_turns_evenly_and_none_is_due_before_its_own() {
        let (timing, end) = (Timing { spread: Duration::from_secs(7), ..Timing::default() }, Time::default());
        let mut turns = BTreeMap::<Duration, usize>::new();
        (0..10_000).for_each(|host| *turns.entry(timing.delay(&format!("host-{host}"))).or_default() += 1);
        assert!(turns.len() == 29 && turns.values().all(|hosts| (250..450).contains(hosts)), "{turns:?}");
        assert!(turns.keys().all(|&delay| timing.horizon(end + timing.window + delay) == end));
        assert_eq!(Timing::default().delay("host-1"), Duration::ZERO);
    }
}
