//! A switch's ARP, neighbour and MAC tables, within fixed limits.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ledger::model::port_names;
use ledger::model::port_sample::Mac;
use ledger::model::prefixes::is_routable;
use ledger::model::time::Time;
use ledger::topology::discovery::addresses::Tables;

/// Of each table.
pub const MAX_ENTRIES: usize = 65_536;

/// Each entry has its interface, and when it was last heard of.
#[derive(Debug, Default)]
pub struct Neighbours {
    arp: BTreeMap<IpAddr, (Mac, String, Time)>,
    macs: BTreeMap<Mac, (String, Time)>,
}

impl Neighbours {
    pub fn add_address(&mut self, address: IpAddr, mac: Mac, interface: &str, at: Time) {
        // A link-local address is kept too, since a route may have it for its next hop.
        if !address.is_multicast() && (self.arp.len() < MAX_ENTRIES || self.arp.contains_key(&address)) {
            self.arp.insert(address, (mac, interface.into(), at));
        }
    }

    /// One that was learnt through a tunnel is on some other switch.
    pub fn add_mac(&mut self, mac: Mac, interface: &str, at: Time) {
        let port = port_names::parent(interface).unwrap_or(interface);
        if port_names::is_logical(port) && !port_names::is_aggregate(port) {
            self.macs.remove(&mac);
        } else if self.macs.len() < MAX_ENTRIES || self.macs.contains_key(&mac) {
            self.macs.insert(mac, (port.into(), at));
        }
    }

    pub fn remove_address(&mut self, address: IpAddr) {
        self.arp.remove(&address);
    }

    pub fn remove_mac(&mut self, mac: Mac) {
        self.macs.remove(&mac);
    }

    /// The port that its MAC was learnt on, or else the interface that it was.
    pub fn port_of(&self, address: IpAddr) -> Option<&str> {
        let (mac, interface, _) = self.arp.get(&address)?;
        Some(self.macs.get(mac).map_or(interface, |(port, _)| port))
    }

    /// Forgets what has not been heard of for `life`.
    pub fn tables(&mut self, now: Time, life: Duration) -> Tables {
        self.arp.retain(|_, (.., heard)| now.since(*heard) <= life);
        self.macs.retain(|_, (_, heard)| now.since(*heard) <= life);
        let routable = self.arp.iter().filter(|(address, _)| is_routable(**address));
        Tables {
            arp: routable.map(|(&address, (mac, interface, _))| (address, *mac, interface.clone())).collect(),
            macs: self.macs.iter().map(|(&mac, (port, _))| (mac, port.clone())).collect(),
        }
    }
}
