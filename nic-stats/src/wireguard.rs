//! A kernel WireGuard device's port, and the endpoint that each of its allowed prefixes is reached by.
//!
//! The kernel's reply holds the device's keys too, and there is no asking without them. They are never read out of it.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::netlink::{Generic, address, attribute};

const GET_DEVICE: u8 = 0;
const IFINDEX: u16 = 1;
const LISTEN_PORT: u16 = 6;
const PEERS: u16 = 8;
const ENDPOINT: u16 = 4;
const ALLOWED_IPS: u16 = 9;
const ADDRESS: u16 = 2;
const PREFIX_LENGTH: u16 = 3;
/// Only the first part of a peer has this, where its prefixes go on in the next message.
const LAST_HANDSHAKE: u16 = 6;

#[derive(Clone, Debug, Default)]
pub struct Device {
    /// 0 until it has one.
    pub port: u16,
    pub allowed: Vec<(IpNet, IpAddr)>,
}

/// Needs `CAP_NET_ADMIN`.
pub fn read(index: u32) -> io::Result<Device> {
    let (mut device, mut endpoint) = (Device::default(), None);
    Generic::open("wireguard")?.dump(GET_DEVICE, &attribute(IFINDEX, &index.to_ne_bytes()), |reply| {
        device.port = reply.number(LISTEN_PORT).unwrap_or(device.port);
        for peer in reply.list(PEERS) {
            if peer.bytes(LAST_HANDSHAKE).is_some() {
                endpoint = peer.socket_address(ENDPOINT);
            }
            device.allowed.extend(peer.list(ALLOWED_IPS).filter_map(|allowed| {
                Some((IpNet::new(address(allowed.bytes(ADDRESS)?)?, allowed.number(PREFIX_LENGTH)?).ok()?, endpoint?))
            }));
        }
    })?;
    Ok(device)
}
