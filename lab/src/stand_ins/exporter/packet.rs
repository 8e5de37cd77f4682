//! An invented TCP segment over IPv4, on its way through a switch.

use std::net::SocketAddrV4;

pub const TCP: u8 = 6;
const ETHERNET_HEADER: u16 = 14;
/// How much of a frame switches usually copy into a sample.
const COPIED: u16 = 128;

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    /// With the IP header. At least 46, which fills the shortest frame.
    pub ip_bytes: u16,
    /// The ifIndex of the port where it came in.
    pub input: u32,
    /// That of the port where it left or was to leave, or 0.
    pub output: u32,
}

impl Packet {
    /// Without the frame check sequence.
    pub fn frame_bytes(&self) -> u16 {
        ETHERNET_HEADER + self.ip_bytes
    }

    /// The first bytes of its frame. The checksums are left at zero.
    pub fn header(&self) -> Vec<u8> {
        let mut frame = Vec::with_capacity(COPIED.into());
        frame.extend([2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x08, 0x00]);
        // RFC 791: five words of header, not to be fragmented, 64 hops to live.
        frame.extend([0x45, 0]);
        frame.extend(self.ip_bytes.to_be_bytes());
        frame.extend([0, 0, 0x40, 0, 64, TCP, 0, 0]);
        frame.extend(self.source.ip().octets());
        frame.extend(self.destination.ip().octets());
        // RFC 9293: five words of header, with ACK set.
        frame.extend(self.source.port().to_be_bytes());
        frame.extend(self.destination.port().to_be_bytes());
        frame.extend([0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x10, 0xff, 0xff, 0, 0, 0, 0]);
        frame.resize(self.frame_bytes().min(COPIED).into(), 0);
        frame
    }
}
