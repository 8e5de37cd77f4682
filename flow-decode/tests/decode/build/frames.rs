//! Ethernet, IPv4 (RFC 791), IPv6 (RFC 8200), and what they carry.

use std::net::Ipv6Addr;

use super::{length, shorts};

pub const SOURCE_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
pub const DESTINATION_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);

/// `types` is the EtherType, after the type and the control word of each VLAN tag.
pub fn ethernet(types: &[u16], payload: &[u8]) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1], &shorts(types)[..], payload].concat()
}

/// From 192.0.2.1 to 192.0.2.2.
pub fn ipv4(protocol: u8, fragment: u16, payload: &[u8]) -> Vec<u8> {
    let start = shorts(&[0x4500, length(20 + payload.len()), 7, fragment]);
    [&start[..], &[64, protocol, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2], payload].concat()
}

pub fn ipv6(next_header: u8, payload: &[u8]) -> Vec<u8> {
    let start = shorts(&[0x6000, 0, length(payload.len())]);
    [&start[..], &[next_header, 64], &SOURCE_V6.octets(), &DESTINATION_V6.octets(), payload].concat()
}

/// From port 40000.
pub fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    [&shorts(&[40000, port, length(8 + payload.len()), 0])[..], payload].concat()
}

/// 1,028 bytes of IP, to port 53.
pub fn plain_ip() -> Vec<u8> {
    ipv4(17, 0, &udp(53, &[0; 1000]))
}

/// 1,042 bytes.
pub fn plain() -> Vec<u8> {
    ethernet(&[0x0800], &plain_ip())
}

pub fn in_tunnel(port: u16, header: &[u8], inner: &[u8]) -> Vec<u8> {
    ethernet(&[0x0800], &ipv4(17, 0, &udp(port, &[header, inner].concat())))
}
