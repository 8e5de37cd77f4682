//! The tables of `bpf/guests.h`.

use std::net::IpAddr;

use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use ledger::model::port_sample::Mac;

use crate::{Error, layout, tables};

const BY_MAC: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    Tap = 0,
    BridgeOfTaps = 1,
    /// A veth, or a bridge of those.
    Other = 2,
}

/// A device by which guests' packets come into the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestPort {
    pub index: u32,
    pub kind: PortKind,
    /// What comes in by it is routed, and not bridged.
    pub is_routed: bool,
    /// A macvtap's, whose packets go straight to the NIC.
    pub mac: Option<Mac>,
}

pub(crate) struct Guests {
    ports: HashMap<MapData, u64, [u8; 8]>,
    addresses: HashMap<MapData, [u64; 3], u32>,
}

impl GuestPort {
    fn entry(&self) -> (u64, [u8; 8]) {
        let by_mac = |[a, b, c, d, e, f]: Mac| u64::from_ne_bytes([a, b, c, d, e, f, 0, 0]) | BY_MAC;
        let [a, b, c, d] = self.index.to_ne_bytes();
        (self.mac.map_or(self.index.into(), by_mac), [a, b, c, d, self.kind as u8, self.is_routed.into(), 0, 0])
    }
}

impl Guests {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self, Error> {
        Ok(Self { ports: tables::take(ebpf, "guest_ports")?, addresses: tables::take(ebpf, "guest_addresses")? })
    }

    pub fn set_ports(&mut self, ports: &[GuestPort]) {
        tables::replace(&mut self.ports, &ports.iter().map(GuestPort::entry).collect());
        let is_gone = |(_, index): &([u64; 3], u32)| ports.iter().all(|port| port.index != *index);
        let gone: Vec<_> = self.addresses.iter().flatten().filter(is_gone).collect();
        gone.iter().for_each(|(address, _)| drop(self.addresses.remove(address)));
    }

    pub fn addresses(&self) -> Vec<(IpAddr, u32)> {
        let address = |([high, low, family], port): ([u64; 3], u32)| {
            Some((layout::address(family.try_into().ok()?, [high, low])?, port))
        };
        self.addresses.iter().flatten().filter_map(address).collect()
    }
}
