//! Divides each encrypted tunnel's bytes on the wire among the owners of what went through it. The total stays the wire's.

mod gateways;
mod ipsec;
mod routes;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::cardinality::Owners;
use super::classify::{Addresses, Count, Counts, Ends, StandIn};
use crate::model::host_sample::Peer;
use crate::model::owner::{Kind, Owner};
use crate::model::prefixes::is_routable;
use routes::Learned;
use shares::{Carried, Inside, Wire};

#[derive(Clone, Debug)]
pub struct Tunnel {
    /// Its device's.
    pub index: u32,
    pub name: String,
    pub carrier: Carrier,
}

#[derive(Clone, Debug)]
pub enum Carrier {
    /// The kernel's, with the endpoint that each inner prefix is reached by.
    WireGuard(Vec<(IpNet, IpAddr)>),
    /// The sockets of the program that holds a tun device.
    Program(Box<Owner>),
}

/// What one window's division needs of those before it.
#[derive(Debug, Default)]
pub struct Divider {
    /// By tunnel and far end.
    carried: BTreeMap<(String, IpAddr), Carried>,
    /// By the name of a program's first tunnel.
    learned: BTreeMap<String, Learned>,
    ipsec: ipsec::Memory,
}

/// Where a window's counts are, and what is needed to read them.
pub struct Window<'a> {
    pub counts: &'a mut Counts,
    pub owners: &'a mut Owners,
    pub host: &'a Addresses,
    /// What the server has said of an address: its site's prefix, and whether it has an agent.
    pub fold: &'a mut dyn FnMut(IpAddr) -> Option<Peer>,
}

/// What came out of IPsec.
#[derive(Debug, Default)]
pub struct Decrypted {
    /// With the tunnel's far end as their peer.
    pub by_far_end: Counts,
    /// The same packets with their own addresses.
    pub inner: Vec<Count>,
}

/// The tunnel's own: its handshakes, and whatever cannot be divided.
fn itself(tunnel: &str) -> Owner {
    Owner { tunnel: Some(tunnel.into()), ..Owner::of_kind(Kind::Kernel) }
}

fn peer_of(count: &Count) -> Option<IpAddr> {
    if let Ends::Ip { peer, .. } = count.ends { Some(peer) } else { None }
}

fn local_of(count: &Count) -> Option<IpAddr> {
    if let Ends::Ip { local, .. } = count.ends { Some(local) } else { None }
}

impl Window<'_> {
    /// Removes the host's own counts that are `wanted`, and gives them by their far end.
    fn take(&mut self, wanted: impl Fn(&Count, Option<&Owner>) -> bool) -> BTreeMap<IpAddr, Wire> {
        let mut taken: BTreeMap<IpAddr, Wire> = BTreeMap::new();
        for (&interface, counts) in self.counts.iter_mut() {
            counts.retain(|count| {
                let Ends::Ip { local, peer } = count.ends else { return true };
                let owner = count.owner.map(|owner| &self.owners.list()[owner]);
                // A guest's or a neighbour's own tunnel can be on the same port.
                let is_taken = wanted(count, owner) && (owner.is_some() || self.host.is_own(local));
                if is_taken {
                    taken.entry(peer).or_default().0.push((interface, *count));
                }
                !is_taken
            });
        }
        taken
    }

    fn inside(&self, count: &Count, tunnel: &str) -> Inside {
        let is_forwarded = |local: IpAddr| is_routable(local) && !local.is_multicast() && !self.host.is_own(local);
        let kind = match count.ends {
            Ends::Ip { local, .. } if is_forwarded(local) => Kind::Forwarded,
            _ => Kind::Kernel,
        };
        let owner = count.owner.map_or(Owner::of_kind(kind), |owner| self.owners.list()[owner].clone());
        Inside {
            owner: Owner { tunnel: Some(tunnel.into()), ..owner },
            role: count.role,
            port: count.port,
            local: local_of(count),
            peer: peer_of(count),
            is_counted_elsewhere: false,
            traffic: [count.rx, count.tx],
            fare: count.fare,
        }
    }
}

impl Divider {
    pub fn divide(&mut self, mut window: Window, tunnels: &[Tunnel], decrypted: Decrypted) {
        let mut carried = std::mem::take(&mut self.carried);
        // One program's sockets do not say which of its devices they carry.
        let mut by_carrier: BTreeMap<Result<&Owner, u32>, Vec<&Tunnel>> = BTreeMap::new();
        for tunnel in tunnels {
            let carrier = if let Carrier::Program(owner) = &tunnel.carrier { Ok(&**owner) } else { Err(tunnel.index) };
            by_carrier.entry(carrier).or_default().push(tunnel);
        }
        for (carrier, group) in by_carrier {
            let Tunnel { name, carrier: kind, .. } = group[0];
            let mut insides = Vec::new();
            for tunnel in group {
                let counts = window.counts.remove(&tunnel.index).unwrap_or_default();
                insides.extend(counts.iter().map(|count| window.inside(count, &tunnel.name)));
            }
            let wires = window.take(|count, owner| match carrier {
                Ok(program) => owner == Some(program),
                Err(index) => count.stand_in == Some(StandIn::WireGuard(index)),
            });
            let (mut by_end, astray) = match kind {
                Carrier::WireGuard(allowed) => routes::by_table(insides, allowed),
                Carrier::Program(_) => self.learned.entry(name.clone()).or_default().by_size(insides, &wires),
            };
            let unexplained = wires.iter().filter(|(end, _)| !by_end.contains_key(end)).map(|(_, wire)| wire);
            let rest = shares::owner_of_the_rest(&astray, unexplained, itself(name));
            for (end, wire) in wires {
                let key = (name.clone(), end);
                let earlier = carried.remove(&key).unwrap_or_default();
                let insides = by_end.remove(&end).unwrap_or_default();
                // A program that holds a tun can have traffic of its own too, with other hosts.
                let is_the_programs = carrier.is_ok() && insides.is_empty() && earlier.is_empty();
                let rest = match &rest {
                    Some(rest) if insides.is_empty() => rest.clone(),
                    None if is_the_programs => {
                        wire.0
                            .into_iter()
                            .for_each(|(index, count)| window.counts.entry(index).or_default().push(count));
                        continue;
                    }
                    _ => itself(name),
                };
                let insides = insides.into_iter().map(|inside| window.settle(inside, end)).collect();
                self.carried.insert(key, wire.divide(insides, earlier, &rest, &mut window));
            }
            for (end, insides) in by_end {
                let key = (name.clone(), end);
                let earlier = carried.remove(&key).unwrap_or_default();
                let insides = insides.into_iter().map(|inside| window.settle(inside, end)).collect();
                self.carried.insert(key, earlier.behind(insides));
            }
        }
        self.learned.retain(|name, _| tunnels.iter().any(|tunnel| tunnel.name == *name));
        self.ipsec.divide(&mut window, decrypted);
    }
}
