//! Amounts of traffic, and how a port's way of counting differs from the agent's.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Frames as the agent counts them: Ethernet header and payload, without FCS, VLAN tag or padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Traffic {
    pub bytes: u64,
    pub frames: u64,
    /// What Ethernet adds to bring the short frames among these to 60 bytes.
    pub padding: u64,
}

impl Traffic {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            frames: self.frames.saturating_sub(other.frames),
            padding: self.padding.saturating_sub(other.padding),
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.frames = self.frames.saturating_add(other.frames);
        self.padding = self.padding.saturating_add(other.padding);
    }
}

/// How some TCP traffic fared, as its sockets saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fare {
    /// Segments that were sent again.
    pub retransmits: u64,
    /// The sum of this many samples of the round-trip time. With none, nothing is known of retransmits either.
    pub rtt_micros: u64,
    pub samples: u64,
}

impl AddAssign for Fare {
    fn add_assign(&mut self, other: Self) {
        self.retransmits = self.retransmits.saturating_add(other.retransmits);
        self.rtt_micros = self.rtt_micros.saturating_add(other.rtt_micros);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// How a counter's bytes differ from the agent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Framing {
    /// Bytes more (or fewer) for each frame: 4 for the FCS, 4 for a VLAN tag, 50 for VXLAN.
    pub per_frame: i32,
    pub padded: bool,
}

/// How many bytes a frame a counter may hold fewer or more than its framing says. A maker's platforms can count
/// differently with nothing to tell them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FramingDoubt {
    pub fewer: u32,
    pub more: u32,
}

impl FramingDoubt {
    /// The least and the most bytes a frame. `None` if there is no doubt.
    pub fn around(self, per_frame: i32) -> Option<[i32; 2]> {
        (self != Self::default()).then(|| [per_frame - self.fewer.cast_signed(), per_frame + self.more.cast_signed()])
    }
}

impl Framing {
    /// What a counter with this framing shows for `traffic`.
    pub fn bytes(self, traffic: Traffic) -> u64 {
        let padding = if self.padded { traffic.padding } else { 0 };
        let extra = i128::from(traffic.frames) * i128::from(self.per_frame);
        clamp(i128::from(traffic.bytes) + i128::from(padding) + extra)
    }
}

/// Bits a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rate(pub u64);

impl Rate {
    /// The bytes that this rate moves in `duration`.
    pub fn bytes_in(self, duration: Duration) -> u64 {
        let bits = u128::from(self.0).saturating_mul(duration.as_nanos());
        u64::try_from(bits / 8_000_000_000).unwrap_or(u64::MAX)
    }

    pub fn of(bytes: u64, duration: Duration) -> Self {
        Self(u64::try_from(u128::from(bytes) * 8_000_000_000 / duration.as_nanos().max(1)).unwrap_or(u64::MAX))
    }

    pub fn scaled(self, part: u64, whole: u64) -> Self {
        Self(scale(self.0, part, whole))
    }
}

pub(crate) fn clamp(value: i128) -> u64 {
    u64::try_from(value.max(0)).unwrap_or(u64::MAX)
}

/// `value * part / whole`, rounded down; nothing of an empty whole.
pub fn scale(value: u64, part: u64, whole: u64) -> u64 {
    let scaled = (u128::from(value) * u128::from(part)).checked_div(whole.into()).unwrap_or(0);
    u64::try_from(scaled).unwrap_or(u64::MAX)
}

/// A sum that stops at the top instead of wrapping.
pub fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

/// Divides `amount` in proportion to `weights`. The shares add up to `amount` exactly, unless all weights are zero,
/// and none exceeds its weight when `amount` is at most their sum.
pub fn apportion(amount: u64, weights: &[u64]) -> Vec<u64> {
    let (mut amount, mut remaining) = (amount, total(weights.iter().copied()));
    let share = |&weight: &u64| {
        let share = scale(amount, weight.min(remaining), remaining);
        amount -= share;
        remaining = remaining.saturating_sub(weight);
        share
    };
    weights.iter().map(share).collect()
}

/// The sum of what is known; `None` if neither is.
pub fn known_sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}

/// Adds, and stops at the top instead of wrapping.
pub fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

pub(crate) fn signed(value: i128) -> i64 {
    i64::try_from(value).unwrap_or(if value < 0 { i64::MIN } else { i64::MAX })
}
