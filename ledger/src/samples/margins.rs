//! Which samples the record of a span rests on, and when they are all in.

use std::time::Duration;

use super::books::Timing;
use crate::model::time::{Span, Time};
use crate::topology::Topology;

/// Many drivers copy their counters from the hardware every second or two.
pub const NIC_CACHE_AGE: Duration = Duration::from_secs(2);
/// A service may count a byte this long after it was on the wire.
pub const COUNTED_LATE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Margins {
    timing: Timing,
    /// The oldest cache and the longest reach of any switch.
    cache_age: Duration,
    reach: Duration,
    services: Duration,
}

impl Margins {
    /// It reads every switch, so it is not for a loop over hosts or links.
    pub fn of(topology: &Topology, timing: Timing) -> Self {
        let habits = || topology.switches.values().map(|switch| switch.habits);
        Self {
            timing,
            cache_age: habits().map(|own| own.cache_age).max().unwrap_or_default(),
            reach: timing.reach(habits().map(|own| own.shortest_interval).max().unwrap_or_default()),
            services: if topology.services.is_empty() { Duration::ZERO } else { COUNTED_LATE },
        }
    }

    /// For the clocks, and for a bundle whose members are read at different moments.
    fn after(self) -> Duration {
        self.timing.clock_error + self.timing.window * 3 / 4
    }

    /// Hosts' reports that reach into this are needed.
    pub fn hosts(self, span: Span) -> Span {
        let before = self.reach + self.cache_age.max(NIC_CACHE_AGE) + self.timing.clock_error;
        Span::new(span.start - before, span.end + self.after())
    }

    /// The same for a host whose claims a service's figures divide.
    pub fn service_hosts(self, span: Span) -> Span {
        self.hosts(span).widen(self.services)
    }

    /// A cached counter's rate is known only over four of its ages, and its drops show an age late.
    pub fn switches(self, span: Span) -> Span {
        let start = self.hosts(span).start - self.cache_age * 3 - self.timing.window;
        Span::new(start, span.end + self.after().max(self.reach) + self.cache_age)
    }

    /// Whether every window that the record of `span` needs has been reported by `now`.
    pub fn is_reported(self, span: Span, now: Time) -> bool {
        self.timing.horizon(now) >= span.end + self.after()
    }

    /// Whether cached counters and services have caught up too. From then on only late samples change the record.
    pub fn is_final(self, span: Span, now: Time) -> bool {
        self.is_reported(span, now - self.cache_age.max(self.services))
    }

    /// How long after a minute's end it has been reported.
    pub fn delay(self) -> Duration {
        (Time::default() + self.after()).ceil(self.timing.window).since(Time::default())
    }

    /// The time whose records a sample of `span` can change.
    pub fn touched(self, span: Span) -> Span {
        let own = self.service_hosts(span);
        Span::new(span.start - own.end.since(span.end) - self.cache_age, span.end + span.start.since(own.start))
    }
}
