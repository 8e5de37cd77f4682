//! Reads the first bytes of a sampled packet, which may be cut off anywhere.

use std::net::IpAddr;

use crate::flow::{Packet, has_ports};
use crate::reader::Reader;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86DD;
const MPLS: u16 = 0x8847;
const MPLS_MULTICAST: u16 = 0x8848;
const BRIDGED_ETHERNET: u16 = 0x6558;
const UDP: u8 = 17;
const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;
const MOST_TAGS: u8 = 8;
const SHORTEST_FRAME: u64 = 60;
pub const FCS: u64 = 4;
pub const TAG: u64 = 4;

#[derive(Clone, Copy, Default)]
pub struct Header {
    pub packet: Option<Packet>,
    pub inner: Option<Packet>,
    pub tags: u8,
    /// The whole packet's length, as its IP header gives it.
    pub ip_length: Option<u64>,
    /// The bytes before the IP header.
    ip_offset: u64,
}

impl Header {
    pub fn of_ethernet(bytes: &[u8]) -> Self {
        let mut reader = Reader(bytes);
        let mut tags = 0;
        let ip = ethernet(&mut reader, &mut tags).and_then(|ether_type| find_ip(reader, ether_type));
        let Some(ip) = ip else { return Self { tags, ..Self::default() } };
        Self { tags, ip_offset: (bytes.len() - ip.len()) as u64, ..Self::of_ip(ip) }
    }

    pub fn of_mpls(bytes: &[u8]) -> Self {
        find_ip(Reader(bytes), MPLS).map(Self::of_ip).unwrap_or_default()
    }

    pub fn of_ip(bytes: &[u8]) -> Self {
        let Some(ip) = read_ip(bytes) else { return Self::default() };
        Self { packet: Some(ip.packet), inner: tunnelled(&ip), ip_length: ip.length, ..Self::default() }
    }

    /// Whether a frame of this length ends in an FCS. `None` if the IP header's length does not settle it.
    pub fn has_fcs(&self, frame_length: u64) -> Option<bool> {
        if frame_length < SHORTEST_FRAME + FCS {
            return Some(false);
        }
        let unpadded = self.ip_offset + self.ip_length?;
        if frame_length == unpadded {
            return Some(false);
        }
        (frame_length == unpadded.max(SHORTEST_FRAME) + FCS).then_some(true)
    }
}

struct Ip<'a> {
    packet: Packet,
    length: Option<u64>,
    /// Empty for a later fragment.
    transport: &'a [u8],
}

/// Passes the addresses and the VLAN tags, and gives the EtherType.
fn ethernet(reader: &mut Reader, tags: &mut u8) -> Option<u16> {
    reader.take(12)?;
    loop {
        match reader.u16()? {
            0x8100 | 0x88A8 | 0x9100 if *tags < MOST_TAGS => {
                *tags += 1;
                reader.take(2)?;
            }
            // An 802.3 length. Only LLC with SNAP goes on to an EtherType.
            ..=1500 => return (reader.array()? == [0xAA, 0xAA, 3, 0, 0, 0]).then(|| reader.u16())?,
            ether_type => return Some(ether_type),
        }
    }
}

fn find_ip(mut reader: Reader<'_>, mut ether_type: u16) -> Option<&[u8]> {
    if matches!(ether_type, MPLS | MPLS_MULTICAST) {
        while reader.u32()? & 0x100 == 0 {}
        // MPLS does not name its payload. A first nibble of 0 is the control word of an Ethernet pseudowire.
        if reader.0.first()? >> 4 != 0 {
            return Some(reader.0);
        }
        reader.take(4)?;
        ether_type = ethernet(&mut reader, &mut 0)?;
    }
    matches!((ether_type, reader.0.first()? >> 4), (IPV4, 4) | (IPV6, 6)).then_some(reader.0)
}

fn read_ip(bytes: &[u8]) -> Option<Ip<'_>> {
    let mut ip = match bytes.first()? >> 4 {
        4 => ipv4(bytes)?,
        6 => ipv6(bytes)?,
        _ => return None,
    };
    let mut transport = Reader(ip.transport);
    if has_ports(ip.packet.protocol)
        && let Some(ports) = transport.u16().zip(transport.u16())
    {
        ip.packet.ports = ports.into();
    }
    Some(ip)
}

fn ipv4(bytes: &[u8]) -> Option<Ip<'_>> {
    let mut reader = Reader(bytes);
    let header_length = usize::from(reader.u8()? & 0x0F) * 4;
    reader.take(1)?;
    let length = usize::from(reader.u16()?);
    reader.take(2)?;
    let is_later_fragment = reader.u16()? & 0x1FFF != 0;
    reader.take(1)?;
    let protocol = reader.u8()?;
    reader.take(2)?;
    let source = IpAddr::from(reader.array::<4>()?);
    let destination = IpAddr::from(reader.array::<4>()?);
    // Segmentation offload leaves a length of 0.
    if header_length < 20 || (1..header_length).contains(&length) {
        return None;
    }
    let end = if length == 0 { bytes.len() } else { length.min(bytes.len()) };
    Some(Ip {
        packet: Packet { source, destination, protocol, ports: [0; 2] },
        length: (length != 0).then_some(length as u64),
        transport: bytes.get(header_length..end).filter(|_| !is_later_fragment).unwrap_or_default(),
    })
}

fn ipv6(bytes: &[u8]) -> Option<Ip<'_>> {
    const NO_NEXT_HEADER: u8 = 59;
    let mut reader = Reader(bytes);
    reader.take(4)?;
    let payload_length = reader.u16()?;
    let mut protocol = reader.u8()?;
    reader.take(1)?;
    let source = IpAddr::from(reader.array::<16>()?);
    let destination = IpAddr::from(reader.array::<16>()?);
    // Jumbograms and segmentation offload leave a length of 0.
    let length = (payload_length != 0 || protocol == NO_NEXT_HEADER).then_some(40 + u64::from(payload_length));
    if length.is_some() {
        reader.0 = reader.0.get(..usize::from(payload_length)).unwrap_or(reader.0);
    }
    let transport = pass_extensions(reader, &mut protocol).unwrap_or_default();
    Some(Ip { packet: Packet { source, destination, protocol, ports: [0; 2] }, length, transport })
}

/// Leaves in `protocol` the last header that is named, even if the bytes end before it.
fn pass_extensions<'a>(mut reader: Reader<'a>, protocol: &mut u8) -> Option<&'a [u8]> {
    const HOP_BY_HOP: u8 = 0;
    const ROUTING: u8 = 43;
    const FRAGMENT: u8 = 44;
    const DESTINATION_OPTIONS: u8 = 60;
    loop {
        match *protocol {
            HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => {
                *protocol = reader.u8()?;
                let length = usize::from(reader.u8()?) * 8 + 6;
                reader.take(length)?;
            }
            FRAGMENT => {
                *protocol = reader.u8()?;
                reader.take(1)?;
                if reader.u16()? >> 3 != 0 {
                    return None;
                }
                reader.take(4)?;
            }
            _ => return Some(reader.0),
        }
    }
}

fn tunnelled(outer: &Ip) -> Option<Packet> {
    if outer.packet.protocol != UDP {
        return None;
    }
    let mut reader = Reader(outer.transport);
    reader.take(8)?;
    let [first, _, type_high, type_low, ..] = reader.array::<8>()?;
    let mut ether_type = match outer.packet.ports[1] {
        VXLAN_PORT if first & 0x08 != 0 => BRIDGED_ETHERNET,
        GENEVE_PORT if first >> 6 == 0 => {
            reader.take(usize::from(first) * 4)?;
            u16::from_be_bytes([type_high, type_low])
        }
        _ => return None,
    };
    if ether_type == BRIDGED_ETHERNET {
        ether_type = ethernet(&mut reader, &mut 0)?;
    }
    Some(read_ip(find_ip(reader, ether_type)?)?.packet)
}
