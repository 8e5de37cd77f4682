//! An sFlow flow sample, and the records that describe its packet.

use std::net::IpAddr;

use crate::flow::{has_ports, port};
use crate::header::{FCS, Header, TAG};
use crate::reader::Reader;
use crate::{Flow, Format, Layer, Packet, Seen};

const RAW_HEADER: u32 = 1;
const ETHERNET_DATA: u32 = 2;
const IPV4_DATA: u32 = 3;
const IPV6_DATA: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataSource {
    /// 0 for an ifIndex.
    pub class: u32,
    pub index: u32,
    pub of_discards: bool,
}

/// How many samples a data source has failed to send since it started.
pub struct Drops {
    pub source: DataSource,
    pub total: u32,
}

struct Interface {
    format: u32,
    value: u32,
}

impl Interface {
    const SINGLE: u32 = 0;
    const DISCARDED: u32 = 1;

    fn read(reader: &mut Reader, is_expanded: bool) -> Option<Self> {
        let word = reader.u32()?;
        Some(match is_expanded {
            true => Self { format: word, value: reader.u32()? },
            false => Self { format: word >> 30, value: word & 0x3FFF_FFFF },
        })
    }

    fn port(&self) -> Option<u32> {
        port(self.value.into()).filter(|_| self.format == Self::SINGLE)
    }
}

pub fn read(mut reader: Reader, is_expanded: bool, now_ms: i64) -> Option<(Flow, Drops)> {
    let _sequence = reader.u32()?;
    let word = reader.u32()?;
    let source = match is_expanded {
        true => DataSource { class: word, index: reader.u32()?, of_discards: false },
        false => DataSource { class: word >> 24, index: word & 0x00FF_FFFF, of_discards: false },
    };
    let rate = reader.u32()?;
    let _pool = reader.u32()?;
    let total = reader.u32()?;
    let input = Interface::read(&mut reader, is_expanded)?;
    let output = Interface::read(&mut reader, is_expanded)?;
    let sampled = Sampled::read(reader, |_, _| {})?;
    let seen = match source.class {
        0 if input.port() == Some(source.index) => Seen::Ingress,
        0 if output.port() == Some(source.index) => Seen::Egress,
        _ => Seen::Unknown,
    };
    let flow = Flow {
        format: Format::Sflow,
        start_ms: now_ms,
        end_ms: now_ms,
        input: input.port(),
        output: output.port(),
        physical: [None; 2],
        seen,
        dropped: output.format == Interface::DISCARDED,
        packet: sampled.packet,
        inner: sampled.inner,
        packets: 1,
        bytes: sampled.bytes,
        layer: sampled.layer,
        tags: sampled.tags,
        rate: (rate != 0).then_some(rate),
    };
    Some((flow, Drops { source, total }))
}

/// What a sample's records say of its packet.
pub struct Sampled {
    pub packet: Option<Packet>,
    inner: Option<Packet>,
    pub bytes: u64,
    layer: Layer,
    tags: u8,
}

impl Sampled {
    const NOTHING: Self = Self { packet: None, inner: None, bytes: 0, layer: Layer::Ethernet, tags: 0 };

    /// Reads a list of flow records, and hands those of other kinds to `other`.
    pub fn read<'a>(mut reader: Reader<'a>, mut other: impl FnMut(u32, Reader<'a>)) -> Option<Self> {
        let mut raw = None;
        let mut frame_length = None;
        let mut ip = None;
        for _ in 0..reader.u32()? {
            let kind = reader.u32()?;
            let mut body = Reader(reader.opaque()?);
            match kind {
                RAW_HEADER if raw.is_none() => raw = Some(Self::of_raw_header(body)?),
                ETHERNET_DATA => frame_length = Some(u64::from(body.u32()?)),
                IPV4_DATA => ip = Some(Self::of_ip_data::<4>(body)?),
                IPV6_DATA => ip = Some(Self::of_ip_data::<16>(body)?),
                _ => other(kind, body),
            }
        }
        let ip_packet = ip.as_ref().and_then(|ip| ip.packet);
        let frame = frame_length.map(|length| Self { bytes: length.saturating_sub(FCS), ..Self::NOTHING });
        let best = raw.or(frame.filter(|frame| frame.bytes > 0)).or(ip).unwrap_or(Self::NOTHING);
        Some(Self { packet: best.packet.or(ip_packet), ..best })
    }

    fn of_raw_header(mut reader: Reader) -> Option<Self> {
        const ETHERNET: u32 = 1;
        const IPV4: u32 = 11;
        const IPV6: u32 = 12;
        const MPLS: u32 = 13;
        let protocol = reader.u32()?;
        let length = u64::from(reader.u32()?);
        let stripped = u64::from(reader.u32()?);
        let bytes = reader.opaque()?;
        let header = match protocol {
            ETHERNET => return Some(Self::of_frame(Header::of_ethernet(bytes), length, stripped)),
            IPV4 | IPV6 => Header::of_ip(bytes),
            MPLS => Header::of_mpls(bytes),
            _ => Header::default(),
        };
        let bytes = header.ip_length.unwrap_or(length.saturating_sub(stripped));
        Some(Self { packet: header.packet, inner: header.inner, bytes, layer: Layer::Ip, tags: 0 })
    }

    /// The standard's length includes the FCS, and counts it as stripped. An agent that strips 4 or 8 bytes more has
    /// taken VLAN tags out of the header. One that gives any other number may have left the FCS out of the length.
    fn of_frame(header: Header, length: u64, stripped: u64) -> Self {
        let has_fcs = matches!(stripped, 4 | 8 | 12) || header.has_fcs(length).unwrap_or(true);
        let stripped_tags = match stripped {
            8 => 1,
            12 => 2,
            _ => 0,
        };
        let tags = header.tags + stripped_tags;
        let bytes = length.saturating_sub(u64::from(has_fcs) * FCS + u64::from(tags) * TAG);
        Self { packet: header.packet, inner: header.inner, bytes, layer: Layer::Ethernet, tags }
    }

    fn of_ip_data<const N: usize>(mut reader: Reader) -> Option<Self>
    where
        IpAddr: From<[u8; N]>,
    {
        let bytes = reader.u32()?.into();
        let protocol = u8::try_from(reader.u32()?).ok();
        let source = reader.array::<N>()?.into();
        let destination = reader.array::<N>()?.into();
        let ports = [reader.u32()?, reader.u32()?].map(|port| u16::try_from(port).unwrap_or(0));
        let packet = protocol.map(|protocol| {
            let ports = if has_ports(protocol) { ports } else { [0; 2] };
            Packet { source, destination, protocol, ports }
        });
        Some(Self { packet, bytes, layer: Layer::Ip, ..Self::NOTHING })
    }
}
