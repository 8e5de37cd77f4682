//! Turns the values of one flow record into flows.

use std::net::IpAddr;

use super::clock::Span;
use super::fields::{Field, JUNIPER_PROPERTIES, Values};
use super::rates::stated_rate;
use crate::flow::{has_ports, port};
use crate::header::{FCS, Header, TAG};
use crate::{Flow, Format, Layer, Packet, Seen};

/// A count of bytes, with the count of packets that belongs to it.
struct Counter {
    bytes: Field,
    packets: Field,
    layer: Layer,
}

/// They count the same traffic in different ways, so only the first that is not zero is taken.
const FORWARD: [Counter; 5] = [
    Counter { bytes: Field::Bytes, packets: Field::Packets, layer: Layer::Ip },
    Counter { bytes: Field::FrameBytes, packets: Field::Frames, layer: Layer::Ethernet },
    Counter { bytes: Field::PostBytes, packets: Field::PostPackets, layer: Layer::Ip },
    Counter { bytes: Field::PostFrameBytes, packets: Field::PostPackets, layer: Layer::Ethernet },
    Counter { bytes: Field::InitiatorBytes, packets: Field::InitiatorPackets, layer: Layer::Ip },
];

const REVERSE: [Counter; 3] = [
    Counter { bytes: Field::ReverseBytes, packets: Field::ReversePackets, layer: Layer::Ip },
    Counter { bytes: Field::ReverseFrameBytes, packets: Field::ReversePackets, layer: Layer::Ethernet },
    Counter { bytes: Field::ResponderBytes, packets: Field::ResponderPackets, layer: Layer::Ip },
];

struct Amount {
    bytes: u64,
    packets: u64,
    layer: Layer,
    tags: u8,
}

impl Amount {
    const NOTHING: Self = Self { bytes: 0, packets: 0, layer: Layer::Ip, tags: 0 };

    fn counted(values: &Values, counters: &[Counter], other_packets: Field) -> Option<Self> {
        counters.iter().find_map(|counter| {
            let bytes = values.number(counter.bytes).filter(|bytes| *bytes > 0)?;
            let packets = values.number(counter.packets).or_else(|| values.number(other_packets)).unwrap_or(0);
            Some(Self { bytes, packets, layer: counter.layer, tags: 0 })
        })
    }

    /// A record of a single packet. RFC 7133 leaves the FCS out of the length, but not every exporter does.
    fn sampled(values: &Values, header: Option<&Header>) -> Option<Self> {
        let Some(length) = values.number(Field::FrameLength).filter(|length| *length > 0) else {
            return Some(Self { bytes: header?.ip_length?, packets: 1, ..Self::NOTHING });
        };
        let has_fcs = header.and_then(|header| header.has_fcs(length)).unwrap_or(false);
        let tags = header.map_or(0, |header| header.tags);
        let bytes = length.saturating_sub(u64::from(has_fcs) * FCS + u64::from(tags) * TAG);
        Some(Self { bytes, packets: 1, layer: Layer::Ethernet, tags })
    }
}

/// The record's own direction. It has no bytes if the record tells of none.
pub fn forward(format: Format, values: &Values, span: Span) -> Flow {
    let frame = values.bytes(Field::FrameSection).map(Header::of_ethernet);
    let header = frame.or_else(|| values.bytes(Field::IpSection).map(Header::of_ip));
    let amount = Amount::counted(values, &FORWARD, Field::Packets)
        .or_else(|| Amount::sampled(values, header.as_ref()))
        .unwrap_or(Amount::NOTHING);
    Flow {
        format,
        start_ms: span.start_ms,
        end_ms: span.end_ms,
        input: interface(values, Field::Input),
        output: interface(values, Field::Output),
        physical: [interface(values, Field::PhysicalInput), interface(values, Field::PhysicalOutput)],
        seen: match values.number(Field::Direction) {
            Some(0) => Seen::Ingress,
            Some(1) => Seen::Egress,
            _ => Seen::Unknown,
        },
        dropped: is_dropped(values),
        packet: header.and_then(|header| header.packet).or_else(|| packet(values)),
        inner: header.and_then(|header| header.inner),
        packets: amount.packets,
        bytes: amount.bytes,
        layer: amount.layer,
        tags: amount.tags,
        rate: stated_rate(values),
    }
}

/// The answering traffic of a record that counts both directions. It passed the same port the other way.
pub fn reverse(values: &Values, forward: &Flow) -> Option<Flow> {
    let amount = Amount::counted(values, &REVERSE, Field::ReversePackets)?;
    let turn = |packet: Packet| Packet {
        source: packet.destination,
        destination: packet.source,
        protocol: packet.protocol,
        ports: [packet.ports[1], packet.ports[0]],
    };
    Some(Flow {
        input: forward.output,
        output: forward.input,
        physical: [forward.physical[1], forward.physical[0]],
        seen: match forward.seen {
            Seen::Ingress => Seen::Egress,
            Seen::Egress => Seen::Ingress,
            Seen::Unknown => Seen::Unknown,
        },
        dropped: false,
        packet: forward.packet.map(turn),
        inner: forward.inner.map(turn),
        packets: amount.packets,
        bytes: amount.bytes,
        layer: amount.layer,
        tags: amount.tags,
        ..*forward
    })
}

pub fn has_only_totals(values: &Values) -> bool {
    values.bytes(Field::TotalBytes).is_some() && FORWARD.iter().all(|counter| values.bytes(counter.bytes).is_none())
}

fn is_dropped(values: &Values) -> bool {
    // Juniper's property 2 is a forwarding exception, whose code is 0 for none.
    let is_exception = |property: u64| property >> 10 == 2 && property & 0x3FF != 0;
    values.number(Field::ForwardingStatus).is_some_and(|status| status >> 6 == 0b10)
        || JUNIPER_PROPERTIES.into_iter().map_while(|field| values.number(field)).any(is_exception)
}

fn interface(values: &Values, field: Field) -> Option<u32> {
    // All ones is no port in two bytes either.
    port(values.number(field)?).filter(|_| values.bytes(field) != Some(&[0xFF, 0xFF]))
}

fn packet(values: &Values) -> Option<Packet> {
    // A template for all traffic has both families, and zeros in those that a record does not use.
    let is_used = |(source, destination): &(IpAddr, IpAddr)| !source.is_unspecified() || !destination.is_unspecified();
    let v4 = values.address::<4>(Field::SourceV4).zip(values.address::<4>(Field::DestinationV4));
    let v6 = || values.address::<16>(Field::SourceV6).zip(values.address::<16>(Field::DestinationV6));
    let (source, destination) = v4.filter(is_used).or_else(|| v6().filter(is_used))?;
    let protocol = values.get(Field::Protocol);
    // For ICMP, exporters put the type and the code in the ports.
    let ports = match protocol.is_none_or(has_ports) {
        true => [values.get(Field::SourcePort).unwrap_or(0), values.get(Field::DestinationPort).unwrap_or(0)],
        false => [0; 2],
    };
    Some(Packet { source, destination, protocol: protocol.unwrap_or(0), ports })
}
