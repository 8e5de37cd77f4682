//! Sorts the kernel's raw counts into claims: what kind each is, and who its peer was.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::cardinality::Owners;
use crate::model::host_sample::{Claim, Peer};
use crate::model::owner::{Kind, Owner, Role};
use crate::model::prefixes::is_routable;
use crate::model::service_port::ServicePort;
use crate::model::time::Time;
use crate::model::traffic::{Fare, Traffic};

/// How long an address that is on no interface stays the host's after its last packet.
const ADDRESS_MEMORY: Duration = Duration::from_secs(600);
/// The most addresses that one interface reports.
pub const MAX_ADDRESSES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    NotIp,
    Ip {
        local: IpAddr,
        peer: IpAddr,
    },
    /// The table was too full to keep them.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// An index into the window's owners; `None` if no socket sent or took these bytes.
    pub owner: Option<usize>,
    pub role: Role,
    pub ends: Ends,
    pub port: Option<ServicePort>,
    pub rx: Traffic,
    pub tx: Traffic,
    pub fare: Fare,
}

/// One interface's addresses: those configured on it, and those that sockets were seen to receive on through it,
/// such as a routed container's. Other agents' figures for these addresses are set aside in favour of this one's.
#[derive(Debug, Default)]
pub struct Sorter {
    learned: BTreeMap<IpAddr, Time>,
}

impl Sorter {
    /// `host` is every address of the host, on any interface.
    pub fn sort(&mut self, counts: &[Count], host: &[IpNet], owners: &mut Owners, now: Time) -> Vec<Claim> {
        let broadcasts = host.iter().filter(|net| net.addr().is_ipv4() && net.prefix_len() < 31).map(IpNet::broadcast);
        let broadcasts: HashSet<IpAddr> = broadcasts.collect();
        let stays_near = |address: IpAddr| !is_routable(address) || broadcasts.contains(&address);
        self.learned.retain(|_, seen| now.since(*seen) < ADDRESS_MEMORY);
        for count in counts.iter().filter(|count| count.owner.is_some() && count.rx.frames > 0) {
            if let Ends::Ip { local, .. } = count.ends
                && (self.learned.len() < MAX_ADDRESSES || self.learned.contains_key(&local))
                && !local.is_multicast()
                && !stays_near(local)
            {
                self.learned.insert(local, now);
            }
        }
        let own: HashSet<IpAddr> = host.iter().map(IpNet::addr).chain(self.learned.keys().copied()).collect();
        let claim = |count: &Count| {
            let (peer, kind) = match count.ends {
                Ends::NotIp => (Peer::Local, Kind::Kernel),
                Ends::Unknown => (Peer::Unknown, Kind::Overflow),
                Ends::Ip { local, peer } if stays_near(local) || stays_near(peer) => (Peer::Local, Kind::Kernel),
                Ends::Ip { local, peer } if local.is_multicast() => {
                    (Peer::Group { group: local, source: Some(peer) }, Kind::Kernel)
                }
                Ends::Ip { local, peer } => (
                    if peer.is_multicast() { Peer::Group { group: peer, source: None } } else { Peer::Address(peer) },
                    if own.contains(&local) { Kind::Kernel } else { Kind::Forwarded },
                ),
            };
            let owner = count.owner.unwrap_or_else(|| owners.intern(&Owner::of_kind(kind)));
            Claim { owner, role: count.role, peer, port: count.port, rx: count.rx, tx: count.tx, fare: count.fare }
        };
        counts.iter().map(claim).collect()
    }

    /// `configured` first, since the first address places a host that no link does.
    pub fn addresses(&self, configured: &[IpAddr]) -> Vec<IpAddr> {
        let learned = self.learned.keys().filter(|address| !configured.contains(address));
        configured.iter().chain(learned).copied().filter(|&address| is_routable(address)).take(MAX_ADDRESSES).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(sorter: &mut Sorter, local: &str, peer: &str, owned: bool) -> (Kind, Peer) {
        let mut owners = Owners::default();
        let owner = owned.then(|| owners.intern(&Owner::of_kind(Kind::Process)));
        let ends = Ends::Ip { local: local.parse().unwrap(), peer: peer.parse().unwrap() };
        let rx = Traffic { bytes: 100, frames: 1, padding: 0 };
        let count =
            Count { owner, role: Role::Unknown, ends, port: None, rx, tx: Traffic::default(), fare: Fare::default() };
        let claim = sorter.sort(&[count], &["198.18.1.2/24".parse().unwrap()], &mut owners, Time::default()).remove(0);
        (owners.list()[claim.owner].kind, claim.peer)
    }

    #[test]
    fn unowned_packets_are_the_kernels_if_addressed_to_the_host_and_else_forwarded() {
        let (mut sorter, far) = (Sorter::default(), Peer::Address("198.18.2.2".parse().unwrap()));
        assert_eq!(sort(&mut sorter, "198.18.1.2", "198.18.2.2", false), (Kind::Kernel, far.clone()));
        assert_eq!(sort(&mut sorter, "198.18.9.9", "198.18.2.2", false), (Kind::Forwarded, far));
        assert_eq!(sort(&mut sorter, "198.18.1.255", "198.18.1.3", false), (Kind::Kernel, Peer::Local));
    }

    #[test]
    fn a_routed_containers_address_becomes_the_hosts_but_a_group_does_not() {
        let mut sorter = Sorter::default();
        sort(&mut sorter, "198.18.9.9", "198.18.2.2", true);
        assert!(matches!(sort(&mut sorter, "239.1.1.1", "198.18.2.2", true).1, Peer::Group { source: Some(_), .. }));
        assert_eq!(sorter.addresses(&["fe80::1".parse().unwrap()]), ["198.18.9.9".parse::<IpAddr>().unwrap()]);
    }
}
