//! Raw counter readings, from a switch port or a NIC.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize};

use super::time::{Span, Time};
use super::traffic::{Framing, FramingDoubt, Rate};

/// The state of a port that is administratively down.
pub const SHUT_DOWN: u64 = 2;

/// What can be read off a port. The numbers are stored: never reuse one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    InOctets = 0,
    OutOctets = 1,
    InPackets = 2,
    OutPackets = 3,
    InDiscards = 4,
    OutDiscards = 5,
    InErrors = 6,
    OutErrors = 7,
    /// Not a counter: bits a second.
    Speed = 8,
    /// Not a counter: 1 if the port is up, 0 if it is down, or [`SHUT_DOWN`].
    Up = 9,
    /// Not a counter: the largest packet, in bytes.
    Mtu = 10,
    /// Packets that the output queues dropped, which only some switches count in `OutDiscards` too.
    QueueDrops = 11,
    /// How often it went down or came up. It shows a flap that fell between two samples.
    Transitions = 12,
}

impl Field {
    pub const ALL: [Self; 13] = [
        Self::InOctets,
        Self::OutOctets,
        Self::InPackets,
        Self::OutPackets,
        Self::InDiscards,
        Self::OutDiscards,
        Self::InErrors,
        Self::OutErrors,
        Self::Speed,
        Self::Up,
        Self::Mtu,
        Self::QueueDrops,
        Self::Transitions,
    ];

    pub fn is_counter(self) -> bool {
        !matches!(self, Self::Speed | Self::Up | Self::Mtu)
    }
}

/// What a port showed at one instant. A field that the source did not give is absent, not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortSample {
    pub at: Time,
    present: u16,
    #[serde(deserialize_with = "stored_values")]
    values: [u64; Field::ALL.len()],
}

/// A stored sample has a value for each field that its release knew.
fn stored_values<'de, D: Deserializer<'de>>(from: D) -> Result<[u64; Field::ALL.len()], D::Error> {
    let stored = Vec::<u64>::deserialize(from)?;
    Ok(std::array::from_fn(|field| stored.get(field).copied().unwrap_or(0)))
}

impl PortSample {
    pub fn new(at: Time) -> Self {
        Self { at, ..Self::default() }
    }

    pub fn get(&self, field: Field) -> Option<u64> {
        (self.present & (1 << field as u16) != 0).then(|| self.values[field as usize])
    }

    pub fn set(&mut self, field: Field, value: u64) {
        self.present |= 1 << field as u16;
        self.values[field as usize] = value;
    }

    pub fn with(mut self, field: Field, value: u64) -> Self {
        self.set(field, value);
        self
    }

    pub fn fields(&self) -> impl Iterator<Item = (Field, u64)> {
        Field::ALL.into_iter().filter_map(|field| Some((field, self.get(field)?)))
    }
}

/// The last value of `field` among `samples`, which are in order.
pub fn latest(samples: &[PortSample], field: Field) -> Option<u64> {
    samples.iter().rev().find_map(|sample| sample.get(field))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortSamples {
    pub name: String,
    pub samples: Vec<PortSample>,
    /// Only in some reports, since they seldom change.
    pub labels: Labels,
}

/// What a switch says is on a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels {
    /// The system name of its LLDP neighbour.
    pub neighbour: Option<String>,
    pub description: Option<String>,
    /// The aggregate that it is a member of. An aggregate that nothing else marks as one has its own name here.
    pub lag: Option<String>,
    /// Those that the ARP and MAC tables show on it, in order, unless it leads to another switch.
    pub addresses: Vec<IpAddr>,
}

/// The routes of a router that bear on the sites' prefixes, each with the ports that it leads out of.
pub type RouteTable = BTreeMap<IpNet, BTreeSet<String>>;

pub type Mac = [u8; 6];

/// What an LLDP neighbour says of itself. An id that is a MAC address is written in hex.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Neighbour {
    pub system: Option<String>,
    pub chassis: Option<String>,
    pub port: Option<String>,
    pub port_description: Option<String>,
}

/// Six bytes in hex, grouped in any of the usual ways.
pub fn mac(text: &str) -> Option<Mac> {
    let digits = text.trim().replace([':', '-', '.', ' '], "");
    let is_one = digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let [_, _, mac @ ..] = u64::from_str_radix(&digits, 16).ok().filter(|&number| is_one && number != 0)?.to_be_bytes();
    Some(mac)
}

/// What arrived from one switch during one window.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SwitchReport {
    pub span: Span,
    pub ports: Vec<PortSamples>,
    /// At the window's end. `None` unless they were read, and whole.
    pub routes: Option<RouteTable>,
}

/// How a kind of device counts. Records store its fields by their order, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Habits {
    /// How much older than its timestamp a counter can be.
    pub cache_age: Duration,
    pub framing: Framing,
    /// Bytes that each frame takes on the wire beyond what is counted: preamble and gap.
    pub wire_overhead: u32,
    /// Whether the port's speed is only a label, as on a veth, and traffic can exceed it.
    pub nominal_speed: bool,
    /// It gives samples no more often than this, whatever the window.
    #[serde(default)]
    pub shortest_interval: Duration,
    #[serde(default)]
    pub framing_doubt: FramingDoubt,
}

impl Habits {
    /// A Linux network device: live counters, no FCS.
    pub const LINUX: Self = Self {
        cache_age: Duration::ZERO,
        framing: Framing { per_frame: 0, padded: false },
        framing_doubt: FramingDoubt { fewer: 0, more: 0 },
        wire_overhead: 0,
        nominal_speed: true,
        shortest_interval: Duration::ZERO,
    };

    /// For a switch that is known to count so many bytes a frame beyond the agents'.
    pub fn counting(self, per_frame: i32) -> Self {
        let FramingDoubt { fewer, more } = self.framing_doubt;
        // Within its platforms' range, what it counts more is not on the wire as well. The rest may be encapsulation.
        let counted = (per_frame - self.framing.per_frame).clamp(-fewer.cast_signed(), more.cast_signed());
        Self {
            // A counter that holds the FCS is the MAC's, which sees the padding.
            framing: Framing { per_frame, padded: self.framing.padded || (counted > 0 && per_frame >= 4) },
            framing_doubt: FramingDoubt::default(),
            wire_overhead: self.wire_overhead.saturating_add_signed(-counted),
            ..self
        }
    }

    /// The rate that a port of this speed cannot exceed.
    pub fn ceiling(self, speed: Option<Rate>) -> Rate {
        const FASTEST_PORT: Rate = Rate(1_600_000_000_000);
        speed.map_or(FASTEST_PORT, |speed| if self.nominal_speed { speed.scaled(20, 1) } else { speed })
    }
}

/// The samples within `span`, and the nearest two on each side, which show whether a counter ran on through a hole.
pub fn around(samples: &[PortSample], span: Span) -> &[PortSample] {
    let [first, last] = [span.start, span.end].map(|at| samples.partition_point(|sample| sample.at < at));
    &samples[first.saturating_sub(2)..(last + 2).min(samples.len())]
}
