//! Which seconds of a core are worth keeping.
//!
//! One core of 96 that is stuck for five seconds is a thousandth of the host's minute, so nothing here is averaged
//! over cores or over more than a second.

use std::time::Duration;

use super::{Permille, Strain};
use crate::model::time::Span;
use crate::model::traffic::scale;

/// A core that spends this much on one thing has time for little else.
pub const SATURATED: Permille = 900;
const STOLEN: Permille = 500;
/// Scheduling alone delays a poll by milliseconds, however busy the host.
pub const LONG_WAIT: Duration = Duration::from_millis(250);
/// The kernel counts in hundredths of a second, so fewer than these give no share worth the name.
const FEWEST_TICKS: u64 = 20;
const TICK: Duration = Duration::from_millis(10);

/// One core's line in `/proc/stat`, in hundredths of a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticks {
    pub user: u64,
    pub system: u64,
    pub idle: u64,
    /// With the time in hard interrupts.
    pub softirq: u64,
    pub steal: u64,
}

impl Ticks {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            system: self.system.saturating_sub(earlier.system),
            idle: self.idle.saturating_sub(earlier.idle),
            softirq: self.softirq.saturating_sub(earlier.softirq),
            steal: self.steal.saturating_sub(earlier.steal),
        }
    }

    fn share(self, part: u64) -> Permille {
        let all = crate::model::traffic::total([self.user, self.system, self.idle, self.softirq, self.steal]);
        if all < FEWEST_TICKS { 0 } else { Permille::try_from(scale(1000, part, all)).unwrap_or(1000) }
    }

    pub fn busy(self) -> Permille {
        self.share(crate::model::traffic::total([self.user, self.system, self.softirq, self.steal]))
    }
}

/// Whether a kernel thread with this name polls that interface. Older kernels cut the name to 15 bytes.
pub fn polls(thread: &str, interface: &str) -> bool {
    let prefix = format!("napi/{interface}-");
    let numbered = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit());
    thread.strip_prefix(&prefix).is_some_and(numbered) || (thread.len() == 15 && prefix.starts_with(thread))
}

impl Strain {
    /// A core's second, before what is known of its polling is added.
    pub fn of(core: u32, span: Span, ticks: Ticks) -> Self {
        let in_kernel = TICK.saturating_mul(u32::try_from(ticks.system).unwrap_or(u32::MAX)).min(span.duration());
        let [system, softirq, steal] = [ticks.system, ticks.softirq, ticks.steal].map(|part| ticks.share(part));
        Self { core, span, system, softirq, steal, in_kernel, ..Self::default() }
    }

    pub fn is_held(&self) -> bool {
        self.system >= SATURATED
    }

    /// For a core that is known to have kept a poll waiting: whether what it did instead was the kernel's work.
    pub fn is_mostly_kernel(&self) -> bool {
        self.system > 500
    }

    pub fn is_stolen(&self) -> bool {
        self.steal >= STOLEN
    }

    /// Work that was due on this core did not get done.
    pub fn is_stall(&self) -> bool {
        self.waited >= LONG_WAIT || self.is_stolen()
    }

    pub fn stands_out(&self) -> bool {
        self.is_stall() || self.is_held() || self.softirq >= SATURATED
    }

    /// The kernel books a wait only when it is over, so one can have begun before the seconds in which it shows.
    pub fn reach(&self) -> Span {
        Span::new(self.span.start.min(self.span.end - self.waited), self.span.end)
    }
}
