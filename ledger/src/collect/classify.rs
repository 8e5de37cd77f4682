//! Sorts the kernel's raw counts into claims: what kind each is, and who its peer was.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use foldhash::HashSet;
use ipnet::IpNet;

use super::cardinality::Owners;
use super::guests;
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
/// The most of them that are guests'. The bytes of any more count as forwarded.
pub const MAX_GUESTS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ends {
    NotIp,
    Ip {
        local: IpAddr,
        peer: IpAddr,
    },
    /// The table was too full to keep them.
    #[default]
    Unknown,
}

/// What the kernel knew of some packets that had no socket of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// They are of the guest on the tap with this index, or of the one that has this address on a bridge.
    Guest(u32),
    GuestAt(Ipv4Addr),
    /// They are on the port of the WireGuard device with this index.
    WireGuard(u32),
    /// They came in by another interface, and left in IPsec.
    Forwarded,
    /// They are RoCE's, and name this queue pair of this host or of the other.
    LocalQueuePair(u32),
    RemoteQueuePair(u32),
}

/// Each interface's, by its index.
pub type Counts = BTreeMap<u32, Vec<Count>>;

/// What an agent knows of its host's addresses.
#[derive(Debug, Default)]
pub struct Addresses {
    /// Those on any interface.
    pub own: Vec<IpNet>,
    /// Its guests' own, each with the index of its tap if that is known.
    pub guests: BTreeMap<IpAddr, Option<u32>>,
}

impl Addresses {
    pub fn is_own(&self, address: IpAddr) -> bool {
        self.own.iter().any(|net| net.addr() == address)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// An index into the window's owners; `None` if no socket sent or took these bytes.
    pub owner: Option<usize>,
    pub stand_in: Option<StandIn>,
    /// They are a guest's, whose TTL says that it passed them on: from a container of its own, or from another host.
    pub is_passed_on: bool,
    pub role: Role,
    pub ends: Ends,
    pub port: Option<ServicePort>,
    pub rx: Traffic,
    pub tx: Traffic,
    pub fare: Fare,
}

/// One interface's addresses: those configured on it, and those that sockets were seen to receive on through it,
/// such as a routed container's; and its guests'. Other agents' figures for these addresses are set aside in favour of this one's.
#[derive(Debug, Default)]
pub struct Sorter {
    learned: BTreeMap<IpAddr, Time>,
    guests: BTreeMap<IpAddr, Time>,
}

impl Sorter {
    pub fn sort(&mut self, counts: &[Count], host: &Addresses, owners: &mut Owners, now: Time) -> Vec<Claim> {
        let broadcasts =
            host.own.iter().filter(|net| net.addr().is_ipv4() && net.prefix_len() < 31).map(IpNet::broadcast);
        let broadcasts: HashSet<IpAddr> = broadcasts.collect();
        let stays_near = |address: IpAddr| !is_routable(address) || broadcasts.contains(&address);
        self.learned.retain(|_, seen| now.since(*seen) < ADDRESS_MEMORY);
        self.guests.retain(|_, seen| now.since(*seen) < ADDRESS_MEMORY);
        let is_a_sockets = |owner: &Owner| owner.guest.is_none() && owner.kind != Kind::Forwarded;
        let has_a_socket = |count: &&Count| count.owner.is_some_and(|owner| is_a_sockets(&owners.list()[owner]));
        let mut last = None;
        for count in counts.iter().filter(|count| count.rx.frames > 0).filter(has_a_socket) {
            if let Ends::Ip { local, .. } = count.ends
                && last.replace(local) != Some(local)
                && (self.learned.len() < MAX_ADDRESSES || self.learned.contains_key(&local))
                && !local.is_multicast()
                && !stays_near(local)
            {
                self.learned.insert(local, now);
            }
        }
        let own: HashSet<IpAddr> = host.own.iter().map(IpNet::addr).chain(self.learned.keys().copied()).collect();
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
            let mut owner = count.owner.unwrap_or_else(|| match count.ends {
                Ends::Ip { local, .. } if kind == Kind::Forwarded && host.guests.contains_key(&local) => {
                    owners.intern(&guests::by_address(local))
                }
                _ => owners.intern(&Owner::of_kind(kind)),
            });
            // Inside a tunnel, no other host sees its address.
            let Owner { guest_address, ref tunnel, .. } = owners.list()[owner];
            if let Some(address) = guest_address.filter(|_| tunnel.is_none()) {
                if self.guests.len() < MAX_GUESTS || self.guests.contains_key(&address) {
                    self.guests.insert(address, now);
                } else {
                    owner = owners.intern(&Owner::of_kind(Kind::Forwarded));
                }
            } else if tunnel.is_none()
                && owners.list()[owner].guest.is_some()
                && let Some(address) = guests::behind_nat(count, host)
            {
                // This host does not answer for it, since many can have a guest at the same one.
                owner = owners.intern(&Owner { guest_address: Some(address), ..owners.list()[owner].clone() });
            }
            Claim { owner, role: count.role, peer, port: count.port, rx: count.rx, tx: count.tx, fare: count.fare }
        };
        counts.iter().map(claim).collect()
    }

    /// `configured` first, since the first address places a host that no link does.
    pub fn addresses(&self, configured: &[IpAddr]) -> Vec<IpAddr> {
        let learned = self.learned.keys().filter(|address| !configured.contains(address));
        let own = configured.iter().chain(learned).copied().filter(|&address| is_routable(address));
        let guests = self.guests(configured);
        own.take(MAX_ADDRESSES - guests.len()).chain(guests).collect()
    }

    /// Those of [`Self::addresses`] that are guests'.
    pub fn guests(&self, configured: &[IpAddr]) -> Vec<IpAddr> {
        let is_the_hosts = |address: &IpAddr| configured.contains(address) || self.learned.contains_key(address);
        self.guests.keys().copied().filter(|address| !is_the_hosts(address)).collect()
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
        let count = Count { owner, ends, rx, ..Count::default() };
        let host = Addresses { own: vec!["198.18.1.2/24".parse().unwrap()], ..Addresses::default() };
        let claim = sorter.sort(&[count], &host, &mut owners, Time::default()).remove(0);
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
    fn a_guest_behind_nat_has_its_own_address_which_its_host_does_not_answer_for() {
        let (mut sorter, mut owners, private) = (Sorter::default(), Owners::default(), IpAddr::from([198, 18, 3, 9]));
        let owner = Some(owners.intern(&Owner { guest: Some("web1".into()), ..Owner::of_kind(Kind::Process) }));
        let ends = Ends::Ip { local: [198, 18, 1, 2].into(), peer: [198, 18, 2, 2].into() };
        let host = Addresses { own: vec!["198.18.1.2/24".parse().unwrap()], guests: [(private, Some(7))].into() };
        for stand_in in [StandIn::Guest(7), StandIn::GuestAt([198, 18, 3, 9].into())] {
            let count = Count { owner, ends, stand_in: Some(stand_in), ..Count::default() };
            let claim = sorter.sort(&[count], &host, &mut owners, Time::default()).remove(0);
            assert_eq!((owners.list()[claim.owner].guest_address, sorter.addresses(&[])), (Some(private), vec![]));
        }
    }

    #[test]
    fn a_routed_containers_address_becomes_the_hosts_but_a_group_does_not() {
        let mut sorter = Sorter::default();
        sort(&mut sorter, "198.18.9.9", "198.18.2.2", true);
        assert!(matches!(sort(&mut sorter, "239.1.1.1", "198.18.2.2", true).1, Peer::Group { source: Some(_), .. }));
        assert_eq!(sorter.addresses(&["fe80::1".parse().unwrap()]), ["198.18.9.9".parse::<IpAddr>().unwrap()]);
    }
}
