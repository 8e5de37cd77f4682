//! From the tracer's sums to a second's drops: which end is the peer, and whether a program here missed the packets.
//!
//! A firewall drops scans and the strays of closed connections all day. Neither hurts anyone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::model::host_health::KernelDrops;
use crate::model::host_health::fault::FEWEST;
use crate::model::host_health::reasons::{self, Meaning};
use crate::model::owner::Owner;
use crate::model::service_port::{ROCE, TCP, UDP};
use crate::model::time::{Span, Time};

/// A peer that is dropped at this many ports that nothing listens on is scanning.
const PORTS_OF_A_SCAN: usize = 3;
/// A scanner's drops at one port count only if they are this many times those at its others.
const STANDS_OUT: u64 = 3;
/// A peer that tries fewer ports than this is a client once it has lost so many at listeners. A scan gives up sooner.
const PORTS_OF_A_CLIENT: usize = 16;
const TRIES_OF_A_CLIENT: u64 = 8;
/// The strays of a closed connection come at once. A peer that is still waiting sends again for longer than this.
const PERSISTENT: Duration = Duration::from_millis(500);
/// How long a scanner and a connection's strays are remembered, and how many of each.
const MEMORY: Duration = Duration::from_secs(30);
const REMEMBERED: usize = 4096;
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// What the tracer is to look at.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    /// The containers' network namespaces, by inode.
    pub namespaces: BTreeSet<u32>,
    /// Also the route lookups that fail. That costs every lookup, so it is asked for only while some do, or a
    /// route is there to make them.
    pub failed_lookups: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Received,
    Sent,
    /// To a container, or to another host.
    Passing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It needs no connection: a SYN, or anything that is not TCP.
    Opening,
    #[default]
    Open,
    Closing,
}

/// Packets of one kind that the kernel dropped on one core.
#[derive(Clone, Debug, Default)]
pub struct Traced {
    pub reason: String,
    /// The address of the code that dropped them, if they have no reason, and its function.
    pub site: u64,
    pub function: Option<String>,
    pub packets: u64,
    pub namespace: u32,
    pub interface: Option<String>,
    /// `None` where the table had no room for them. A port that is not known is 0.
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    /// That of their route, if they have no reason. They then have no `source`.
    pub gateway: Option<IpAddr>,
    pub protocol: u8,
    pub way: Way,
    pub stage: Stage,
    /// A broadcast or a multicast.
    pub to_all: bool,
    /// Netfilter had an entry for their connection.
    pub tracked: bool,
    /// The first and the last of them, on a clock of the kernel's.
    pub first: Duration,
    pub last: Duration,
    /// That of their socket, their flow or their listener.
    pub owner: Option<Owner>,
    /// They belong to no flow, but a socket listens on their [`Self::local_port`].
    pub has_listener: bool,
}

impl Traced {
    /// The port whose listener, if there is one, is who missed them.
    pub fn local_port(&self) -> Option<SocketAddr> {
        let end = match self.way {
            // The listener for what passes is a container's.
            Way::Received | Way::Passing => self.destination,
            // The answer to a SYN has no socket of its own yet.
            Way::Sent => self.source.filter(|_| self.protocol == TCP),
        };
        let could_listen = self.owner.is_none() && self.stage == Stage::Opening && self.reason != "NO_SOCKET";
        end.filter(|end| could_listen && end.port() != 0)
    }

    fn meaning(&self) -> Meaning {
        reasons::of_traced(&self.reason, self.function.as_deref())
    }

    /// Whether it is their destination that matters, even if they came from elsewhere.
    fn is_outbound(&self) -> bool {
        use Meaning::{NeighbourTableFull, NoNeighbour, NoRoute, QueueFull, TooBig};
        self.way == Way::Sent
            || matches!(self.meaning(), NoRoute | NoNeighbour | NeighbourTableFull | TooBig | QueueFull)
    }

    /// Its sockets are the kernel's, and have no owner.
    fn is_sent_by_soft_roce(&self) -> bool {
        (self.way, self.protocol, self.destination.map(|end| end.port())) == (Way::Sent, UDP, Some(ROCE))
    }

    fn service(&self) -> Option<u32> {
        let [from, to] = [self.source, self.destination].map(|end| end.map(|end| end.port()).filter(|port| *port != 0));
        let is_an_answer = |from: &u16| *from < FIRST_EPHEMERAL_PORT && to >= Some(FIRST_EPHEMERAL_PORT);
        from.filter(is_an_answer).or(to).map(u32::from)
    }
}

type Connection = (u32, Option<SocketAddr>, Option<SocketAddr>);

/// The packets of one connection that may be only its strays.
#[derive(Debug)]
struct Strays {
    first: Duration,
    /// Those that have not been reported yet, since it is not known what they are.
    held: u64,
    seen: Time,
}

#[derive(Debug, Default)]
struct Scanner {
    /// The most that it sent to one closed port in a second, and when.
    usual: u64,
    seen: Time,
    /// The most closed ports that it tried in a second.
    ports: usize,
    lost_at_listeners: u64,
}

impl Scanner {
    fn is_a_client_with(&self, packets: u64) -> bool {
        packets > self.usual.saturating_mul(STANDS_OUT)
            || (self.ports < PORTS_OF_A_CLIENT && self.lost_at_listeners >= TRIES_OF_A_CLIENT)
    }
}

#[derive(Debug, Default)]
pub struct Sorter {
    scanners: HashMap<IpAddr, Scanner>,
    strays: HashMap<Connection, Strays>,
}

impl Sorter {
    fn find_scanners(&mut self, traced: &[Traced], at: Time) {
        self.scanners.retain(|_, scanner| at.distance(scanner.seen) <= MEMORY);
        let mut knocks: BTreeMap<IpAddr, BTreeMap<SocketAddr, u64>> = BTreeMap::new();
        for one in traced.iter().filter(|one| one.way != Way::Sent && !one.has_listener && !one.to_all) {
            if let Some((source, port)) = one.source.zip(one.local_port()) {
                *knocks.entry(source.ip()).or_default().entry(port).or_default() += one.packets;
            }
        }
        for (peer, ports) in knocks.into_iter().filter(|(_, ports)| ports.len() >= PORTS_OF_A_SCAN) {
            if self.scanners.len() < REMEMBERED || self.scanners.contains_key(&peer) {
                let scanner = self.scanners.entry(peer).or_default();
                scanner.ports = scanner.ports.max(ports.len());
                scanner.usual = ports.into_values().max().unwrap_or(0);
                scanner.seen = at;
            }
        }
        for one in traced.iter().filter(|one| one.has_listener) {
            if let Some(scanner) = one.source.and_then(|peer| self.scanners.get_mut(&peer.ip())) {
                scanner.lost_at_listeners += one.packets;
            }
        }
    }

    /// How many packets to report now for a connection that is open: none until they are known not to be strays.
    fn persisting(&mut self, one: &Traced, at: Time) -> u64 {
        let connection = (one.namespace, one.source, one.destination);
        if self.strays.len() >= REMEMBERED && !self.strays.contains_key(&connection) {
            return 0;
        }
        let strays = self.strays.entry(connection).or_insert(Strays { first: one.first, held: 0, seen: at });
        strays.first = strays.first.min(one.first);
        strays.held += one.packets;
        strays.seen = at;
        if one.last.saturating_sub(strays.first) >= PERSISTENT { std::mem::take(&mut strays.held) } else { 0 }
    }

    fn is_wanted(&self, one: &Traced) -> bool {
        // Discovery protocols broadcast to ports that every host listens on, and that firewalls close on purpose.
        if one.stage == Stage::Closing || (one.to_all && one.packets < FEWEST) {
            return false;
        }
        match (one.has_listener, one.source) {
            (false, _) => one.owner.is_some() || one.is_sent_by_soft_roce(),
            (true, Some(peer)) => {
                self.scanners.get(&peer.ip()).is_none_or(|scanner| scanner.is_a_client_with(one.packets))
            }
            (true, None) => one.packets >= FEWEST,
        }
    }

    /// The drops of `span`, each with the inode of its namespace.
    pub fn sort(&mut self, traced: Vec<Traced>, span: Span) -> Vec<(u32, KernelDrops)> {
        self.find_scanners(&traced, span.end);
        self.strays.retain(|_, strays| span.end.distance(strays.seen) <= MEMORY);
        let mut sums: BTreeMap<(u32, KernelDrops), u64> = BTreeMap::new();
        for one in traced.into_iter().filter(|one| one.meaning() != Meaning::Routine) {
            let wanted = self.is_wanted(&one);
            let may_stray =
                wanted && one.meaning() == Meaning::Filtered && one.way != Way::Sent && one.stage == Stage::Open;
            let packets = if may_stray { self.persisting(&one, span.end) } else { one.packets };
            let outbound = one.is_outbound();
            let gateway = one.gateway.filter(|_| one.meaning() == Meaning::NoNeighbour);
            let kind = KernelDrops {
                span,
                traced: true,
                outbound,
                peer: gateway.or(if outbound { one.destination } else { one.source }.map(|end| end.ip())),
                protocol: if gateway.is_some() { 0 } else { one.protocol.into() },
                port: one.service().filter(|_| gateway.is_none()),
                wanted,
                owner: one.owner.filter(|_| wanted),
                reason: one.reason,
                function: one.function,
                interface: one.interface,
                ..KernelDrops::default()
            };
            *sums.entry((one.namespace, kind)).or_default() += packets;
        }
        let seconds = span.duration().as_secs().max(1);
        let counted = sums.into_iter().filter(|(_, total)| *total > 0);
        counted
            .map(|((namespace, kind), total)| {
                (namespace, KernelDrops { total, worst: total.div_ceil(seconds), ..kind })
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knock(peer: u8, port: u16, packets: u64) -> Traced {
        Traced {
            reason: "NETFILTER_DROP".into(),
            packets,
            source: Some(([198, 19, 0, peer], 0).into()),
            destination: Some(([198, 18, 1, 2], port).into()),
            protocol: 6,
            stage: Stage::Opening,
            has_listener: port == 22,
            ..Traced::default()
        }
    }

    fn wanted(sorter: &mut Sorter, second: i64, traced: Vec<Traced>) -> u64 {
        let sorted = sorter.sort(traced, Span::new(Time::from_secs(second), Time::from_secs(second + 1)));
        sorted.iter().filter(|(_, drops)| drops.wanted).map(|(_, drops)| drops.total).sum()
    }

    #[test]
    fn a_scan_that_passes_a_listener_hurts_nobody_but_a_client_does() {
        let sorter = &mut Sorter::default();
        assert_eq!(wanted(sorter, 0, (20..30).map(|port| knock(7, port, 2)).collect()), 0);
        assert_eq!(wanted(sorter, 1, vec![knock(7, 22, 2), knock(8, 22, 1)]), 1);
        assert_eq!(wanted(sorter, 2, vec![knock(7, 22, 500)]), 500);
        assert_eq!(wanted(sorter, 99, vec![knock(7, 22, 2)]), 2);
    }

    #[test]
    fn what_soft_roce_sends_is_no_scan_though_it_has_no_owner() {
        let sent = |port| vec![Traced { way: Way::Sent, protocol: 17, ..knock(7, port, 1) }];
        assert_eq!([ROCE, 9000].map(|port| wanted(&mut Sorter::default(), 0, sent(port))), [1, 0]);
    }

    #[test]
    fn a_peer_that_keeps_trying_a_few_ports_is_a_client() {
        let lost = |ports: u16| {
            let sorter = &mut Sorter::default();
            (0..10).map(|second| wanted(sorter, second, (22..22 + ports).map(|port| knock(7, port, 2)).collect())).sum()
        };
        assert_eq!([4, 100].map::<_, u64>(lost), [14, 0]);
    }

    #[test]
    fn the_strays_of_a_closed_connection_hurt_nobody_but_a_peer_that_keeps_sending_does() {
        let segments = |port, packets, millis| Traced {
            stage: Stage::Open,
            owner: Some(Owner::default()),
            first: Duration::from_millis(millis),
            last: Duration::from_millis(millis + 20),
            ..knock(7, port, packets)
        };
        let sorter = &mut Sorter::default();
        assert_eq!(wanted(sorter, 0, vec![segments(40_000, 300, 970), segments(40_001, 10, 900)]), 0);
        assert_eq!(wanted(sorter, 1, vec![segments(40_000, 200, 1000), segments(40_001, 1, 1500)]), 11);
        assert_eq!(wanted(sorter, 2, vec![Traced { stage: Stage::Closing, ..segments(40_000, 1, 2500) }]), 0);
    }
}
