//! Tells a restart from an exporter's uptime, which is in milliseconds and wraps after 49.7 days.

/// How far delay on the way can put an uptime off.
const SLACK_MS: i64 = 5_000;
/// The uptime of an exporter that has only just started.
const YOUNG_MS: i64 = 600_000;

/// An uptime, and when it was received.
#[derive(Clone, Copy)]
pub struct Uptime {
    pub ms: u32,
    pub at_ms: i64,
}

impl Uptime {
    /// Whether the exporter has started again since `earlier`.
    pub fn shows_restart_since(self, earlier: Self) -> bool {
        let elapsed = (self.at_ms - earlier.at_ms).max(0);
        // Clocks drift, by much less than a thousandth.
        let slack = SLACK_MS + elapsed / 1000;
        let is_as_expected = difference(self.ms, wrapped(i64::from(earlier.ms) + elapsed)).abs() <= slack;
        // Some exporters send the same uptime every time.
        if is_as_expected || self.ms == earlier.ms {
            return false;
        }
        let uptime = i64::from(self.ms);
        let is_wrap = (0..=60_000).contains(&difference(self.ms, earlier.ms)) && self.ms < earlier.ms;
        // An uptime of days that goes back by a minute is only an old datagram.
        let fell_to_little = uptime + slack < i64::from(earlier.ms) && uptime <= elapsed + YOUNG_MS;
        !is_wrap && (fell_to_little || uptime <= elapsed)
    }
}

/// `later - earlier`, for numbers that wrap.
pub fn difference(later: u32, earlier: u32) -> i64 {
    later.wrapping_sub(earlier).cast_signed().into()
}

/// The low 32 bits.
#[expect(clippy::cast_possible_truncation, reason = "the exporter's number wraps in the same way")]
pub fn wrapped(number: i64) -> u32 {
    number.cast_unsigned() as u32
}
