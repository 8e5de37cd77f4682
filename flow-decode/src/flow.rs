//! What the decoder gives out, in the same terms for every format.

use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    pub flows: Vec<Flow>,
    pub discards: Vec<Discard>,
}

impl Decoded {
    /// Empties both lists and keeps their memory.
    pub fn clear(&mut self) {
        self.flows.clear();
        self.discards.clear();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Format {
    Sflow,
    Ipfix,
    NetflowV9,
}

/// Where the packet was observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seen {
    Ingress,
    Egress,
    /// The record has no direction, or the sFlow data source is neither the input nor the output.
    Unknown,
}

/// What a count of bytes includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layer {
    /// The IP header and its payload.
    Ip,
    /// The Ethernet header and its payload, without the FCS, and without the VLAN tags that could be seen.
    Ethernet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    /// Source and destination. Both are 0 if the protocol has none, they were cut off, or this is a later fragment.
    pub ports: [u16; 2],
}

/// One sampled packet, or one direction of a flow record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub format: Format,
    /// Unix time on the receiver's clock. Never after `end_ms`.
    pub start_ms: i64,
    /// Never after the datagram's arrival.
    pub end_ms: i64,
    /// An ifIndex. `None` for the device itself, several ports, or an unknown one.
    pub input: Option<u32>,
    pub output: Option<u32>,
    /// The physical input and output, where the record names them as well.
    pub physical: [Option<u32>; 2],
    pub seen: Seen,
    /// The switch says that it discarded this traffic.
    pub dropped: bool,
    /// The outer IP header. `None` if the traffic is not IP or the header is unreadable; the bytes still count.
    pub packet: Option<Packet>,
    /// The packet inside VXLAN or Geneve, if the sampled header reaches that far.
    pub inner: Option<Packet>,
    /// As exported, not scaled. 0 if the exporter gives no packet count.
    pub packets: u64,
    /// As exported, not scaled, in the terms of `layer`.
    pub bytes: u64,
    pub layer: Layer,
    /// VLAN tags that the sampled frame had, and that were taken off `bytes`.
    pub tags: u8,
    /// One packet in this many was sampled. `None` if the exporter has not said.
    pub rate: Option<u32>,
}

/// A packet that the switch reports as discarded. Reports are rate-limited, not sampled: never scale them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discard {
    pub input: Option<u32>,
    pub output: Option<u32>,
    /// See [`discard_reason`](crate::discard_reason).
    pub reason: u32,
    /// The queue, ACL, function, hardware trap or Linux reason, in printable ASCII.
    pub detail: Option<String>,
    pub packet: Option<Packet>,
    /// As [`Flow::bytes`]. 0 if the report has no length.
    pub bytes: u64,
}

/// An ifIndex, unless the number stands for no single port: 0, the device itself, or one of the all-ones marks.
pub(crate) fn port(index: u64) -> Option<u32> {
    u32::try_from(index).ok().filter(|index| !matches!(index, 0 | 0x3FFF_FFFF | 0x7FFF_FFFF..))
}

/// TCP, UDP, DCCP, SCTP and UDP-Lite.
pub(crate) fn has_ports(protocol: u8) -> bool {
    matches!(protocol, 6 | 17 | 33 | 132 | 136)
}
