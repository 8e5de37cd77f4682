//! The information elements that are read, and their values in one record.

use std::net::IpAddr;

/// The enterprise number of the reverse half of a biflow (RFC 5103).
const REVERSE: u32 = 29305;
const JUNIPER: u32 = 2636;
/// Juniper repeats one element for several properties, and tells them apart by the top bits of the value.
pub const JUNIPER_PROPERTIES: [Field; 4] =
    [Field::JuniperProperty1, Field::JuniperProperty2, Field::JuniperProperty3, Field::JuniperProperty4];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Bytes,
    Packets,
    PostBytes,
    PostPackets,
    FrameBytes,
    PostFrameBytes,
    Frames,
    InitiatorBytes,
    InitiatorPackets,
    ResponderBytes,
    ResponderPackets,
    ReverseBytes,
    ReversePackets,
    ReverseFrameBytes,
    TotalBytes,
    SourceV4,
    DestinationV4,
    SourceV6,
    DestinationV6,
    Protocol,
    SourcePort,
    DestinationPort,
    Input,
    Output,
    PhysicalInput,
    PhysicalOutput,
    Direction,
    ForwardingStatus,
    JuniperProperty1,
    JuniperProperty2,
    JuniperProperty3,
    JuniperProperty4,
    FrameLength,
    FrameSection,
    IpSection,
    StartUptime,
    EndUptime,
    StartSeconds,
    EndSeconds,
    StartMs,
    EndMs,
    StartNtp,
    EndNtp,
    StartAgeMicros,
    EndAgeMicros,
    ObservedSeconds,
    ObservedMs,
    ObservedNtp,
    DurationMs,
    DurationMicros,
    BootMs,
    Sampler,
    Interval,
    RandomInterval,
    PacketsTaken,
    PacketsPassed,
    SampleSize,
    Population,
    Probability,
    SystemScope,
    DomainScope,
    TemplateScope,
}

const FIELDS: usize = Field::TemplateScope as usize + 1;

impl Field {
    /// By the numbers of IANA's IPFIX registry, which NetFlow v9 shares.
    pub fn of(enterprise: u32, element: u16) -> Option<Self> {
        Some(match (enterprise, element) {
            (0, 1) => Self::Bytes,
            (0, 2) => Self::Packets,
            (0, 4) => Self::Protocol,
            (0, 7) => Self::SourcePort,
            (0, 8) => Self::SourceV4,
            (0, 10) => Self::Input,
            (0, 11) => Self::DestinationPort,
            (0, 12) => Self::DestinationV4,
            (0, 14) => Self::Output,
            (0, 21) => Self::EndUptime,
            (0, 22) => Self::StartUptime,
            (0, 23) => Self::PostBytes,
            (0, 24) => Self::PostPackets,
            (0, 27) => Self::SourceV6,
            (0, 28) => Self::DestinationV6,
            (0, 34) => Self::Interval,
            (0, 48 | 302) => Self::Sampler,
            (0, 50) => Self::RandomInterval,
            (0, 61) => Self::Direction,
            (0, 85 | 171 | 353) => Self::TotalBytes,
            (0, 89) => Self::ForwardingStatus,
            (0, 104 | 315) => Self::FrameSection,
            (0, 150) => Self::StartSeconds,
            (0, 151) => Self::EndSeconds,
            (0, 152) => Self::StartMs,
            (0, 153) => Self::EndMs,
            (0, 154 | 156) => Self::StartNtp,
            (0, 155 | 157) => Self::EndNtp,
            (0, 158) => Self::StartAgeMicros,
            (0, 159) => Self::EndAgeMicros,
            (0, 160) => Self::BootMs,
            (0, 161) => Self::DurationMs,
            (0, 162) => Self::DurationMicros,
            (0, 231) => Self::InitiatorBytes,
            (0, 232) => Self::ResponderBytes,
            (0, 252) => Self::PhysicalInput,
            (0, 253) => Self::PhysicalOutput,
            (0, 298) => Self::InitiatorPackets,
            (0, 299) => Self::ResponderPackets,
            (0, 305) => Self::PacketsTaken,
            (0, 306) => Self::PacketsPassed,
            (0, 309) => Self::SampleSize,
            (0, 310) => Self::Population,
            (0, 311) => Self::Probability,
            (0, 312) => Self::FrameLength,
            (0, 313) => Self::IpSection,
            (0, 322) => Self::ObservedSeconds,
            (0, 323) => Self::ObservedMs,
            (0, 324 | 325) => Self::ObservedNtp,
            (0, 352) => Self::FrameBytes,
            (0, 417) => Self::PostFrameBytes,
            (0, 430) => Self::Frames,
            (REVERSE, 1) => Self::ReverseBytes,
            (REVERSE, 2) => Self::ReversePackets,
            (REVERSE, 352) => Self::ReverseFrameBytes,
            (JUNIPER, 137) => Self::JuniperProperty1,
            _ => return None,
        })
    }

    pub fn of_ipfix_scope(enterprise: u32, element: u16) -> Option<Self> {
        match (enterprise, element) {
            (0, 130 | 131) => Some(Self::SystemScope),
            (0, 145) => Some(Self::TemplateScope),
            (0, 149) => Some(Self::DomainScope),
            _ => Self::of(enterprise, element),
        }
    }

    /// NetFlow v9 numbers its scopes apart from its fields. A line card or a cache stands for the domain.
    pub fn of_v9_scope(kind: u16) -> Option<Self> {
        match kind {
            1 => Some(Self::SystemScope),
            2 => Some(Self::Input),
            5 => Some(Self::TemplateScope),
            _ => None,
        }
    }
}

/// Where each field lies in the record in hand. A field that the record lacks is empty.
pub struct Values<'a>([&'a [u8]; FIELDS]);

impl<'a> Values<'a> {
    pub fn new() -> Self {
        Self([&[]; FIELDS])
    }

    pub fn set(&mut self, field: Field, bytes: &'a [u8]) {
        self.0[field as usize] = bytes;
    }

    pub fn bytes(&self, field: Field) -> Option<&'a [u8]> {
        Some(self.0[field as usize]).filter(|bytes| !bytes.is_empty())
    }

    /// An unsigned number of any size up to 8 bytes.
    #[inline]
    pub fn number(&self, field: Field) -> Option<u64> {
        match *self.bytes(field)? {
            [a] => Some(a.into()),
            [a, b] => Some(u16::from_be_bytes([a, b]).into()),
            [a, b, c, d] => Some(u32::from_be_bytes([a, b, c, d]).into()),
            [a, b, c, d, e, f, g, h] => Some(u64::from_be_bytes([a, b, c, d, e, f, g, h])),
            ref odd => (odd.len() < 8).then(|| odd.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))),
        }
    }

    /// A number, if it fits the type.
    #[inline]
    pub fn get<T: TryFrom<u64>>(&self, field: Field) -> Option<T> {
        self.number(field)?.try_into().ok()
    }

    pub fn address<const N: usize>(&self, field: Field) -> Option<IpAddr>
    where
        IpAddr: From<[u8; N]>,
    {
        <[u8; N]>::try_from(self.bytes(field)?).ok().map(IpAddr::from)
    }
}
