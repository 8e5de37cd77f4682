//! The drops among a device's queue statistics, by `qstats-get` of the generic netlink family `netdev` (Linux 6.10).

use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_GENERIC};
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NlasIterator};

use super::{HEADER, REPLY};

const CONTROLLER: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;
const QSTATS_GET: u8 = 12;
const IFINDEX: u16 = 1;
const DROPS: [(u16, &str); 4] =
    [(13, "rx_hw_drops"), (14, "rx_hw_drop_overruns"), (23, "rx_hw_drop_ratelimits"), (24, "tx_hw_drops")];
/// Netlink's header, and then the command and its version.
const HEADERS: usize = HEADER + 4;

struct Request<'a> {
    family: u16,
    command: u8,
    flags: u16,
    /// The only attribute.
    kind: u16,
    value: &'a [u8],
}

pub struct Queues {
    socket: Socket,
    family: u16,
    sequence: u32,
}

/// The attributes of a message that are numbers. The kernel sends each in as few bytes as hold it.
fn numbers(message: &[u8]) -> Vec<(u16, u64)> {
    let attributes = NlasIterator::new(message.get(HEADERS..).unwrap_or_default()).map_while(Result::ok);
    let number = |value: &[u8]| match value.len() {
        2 => value.try_into().ok().map(u16::from_ne_bytes).map(u64::from),
        4 => value.try_into().ok().map(u32::from_ne_bytes).map(u64::from),
        _ => value.try_into().ok().map(u64::from_ne_bytes),
    };
    attributes.filter_map(|attribute| Some((attribute.kind(), number(attribute.value())?))).collect()
}

fn drops(numbers: &[(u16, u64)]) -> Vec<(&'static str, u64)> {
    let value = |wanted| numbers.iter().find(|(kind, _)| *kind == wanted).map(|(_, value)| *value);
    DROPS.iter().filter_map(|&(kind, name)| Some((name, value(kind)?))).collect()
}

impl Request<'_> {
    fn bytes(&self, sequence: u32) -> Option<Vec<u8>> {
        let length = HEADERS + 4 + self.value.len().next_multiple_of(4);
        let mut bytes = [
            &u32::try_from(length).ok()?.to_ne_bytes()[..],
            &self.family.to_ne_bytes(),
            &(NLM_F_REQUEST | self.flags).to_ne_bytes(),
            &sequence.to_ne_bytes(),
            &[0; 4],
            &[self.command, 1, 0, 0],
            &u16::try_from(4 + self.value.len()).ok()?.to_ne_bytes(),
            &self.kind.to_ne_bytes(),
            self.value,
        ]
        .concat();
        bytes.resize(length, 0);
        Some(bytes)
    }
}

impl Queues {
    /// `None` if the kernel has no such family.
    pub fn open() -> Option<Self> {
        let socket = Socket::new(NETLINK_GENERIC).ok()?;
        socket.connect(&SocketAddr::new(0, 0)).ok()?;
        let mut queues = Self { socket, family: 0, sequence: 0 };
        let request =
            Request { family: CONTROLLER, command: GET_FAMILY, flags: 0, kind: FAMILY_NAME, value: b"netdev\0" };
        let (_, family) = queues.ask(&request)?.into_iter().find(|(kind, _)| *kind == FAMILY_ID)?;
        queues.family = family.try_into().ok()?;
        Some(queues)
    }

    /// The numbers in all of the reply, which are none if the kernel refuses.
    fn ask(&mut self, request: &Request) -> Option<Vec<(u16, u64)>> {
        self.sequence = self.sequence.wrapping_add(1);
        self.socket.send(&request.bytes(self.sequence)?, 0).ok()?;
        let mut answer = Vec::new();
        let mut replies = Vec::with_capacity(REPLY);
        loop {
            replies.clear();
            self.socket.recv(&mut replies, 0).ok()?;
            let mut rest = &replies[..];
            while let Some(header) = rest.first_chunk::<HEADER>() {
                let word = |at: usize| u32::from_ne_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
                let message = rest.get(..(word(0) as usize).max(HEADER))?;
                rest = rest.get(message.len().next_multiple_of(4)..).unwrap_or_default();
                if word(8) != self.sequence {
                    continue;
                } else if u16::from_ne_bytes([header[4], header[5]]) != request.family {
                    return Some(answer);
                }
                answer.extend(numbers(message));
                if request.flags == 0 {
                    return Some(answer);
                }
            }
        }
    }

    fn of_device(&mut self, index: u32) -> Vec<(u16, u64)> {
        let value = &index.to_ne_bytes();
        let request = Request { family: self.family, command: QSTATS_GET, flags: NLM_F_DUMP, kind: IFINDEX, value };
        self.ask(&request).unwrap_or_default()
    }

    /// The sums over all queues, of those that the device counts.
    pub fn drops(&mut self, index: u32) -> Vec<(&'static str, u64)> {
        drops(&self.of_device(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
        [&u16::try_from(4 + value.len()).unwrap().to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
    }

    #[test]
    fn a_count_is_read_in_either_width_and_one_that_is_missing_is_not_zero() {
        let message = [
            vec![0; HEADERS],
            attribute(IFINDEX, &2u32.to_ne_bytes()),
            attribute(13, &5_000_000_000u64.to_ne_bytes()),
            attribute(14, &70u32.to_ne_bytes()),
        ];
        assert_eq!(drops(&numbers(&message.concat())), [("rx_hw_drops", 5_000_000_000), ("rx_hw_drop_overruns", 70)]);
    }

    #[test]
    fn the_kernel_answers_for_each_virtio_device_and_refuses_for_loopback() {
        let Some(mut queues) = Queues::open() else { return };
        assert_eq!(queues.of_device(1), []);
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let version: Vec<u32> = release.split('.').take(2).map(|part| part.parse().unwrap_or(0)).collect();
        let ethtool = crate::ethtool::Ethtool::open().unwrap();
        for interface in nix::net::if_::if_nameindex().unwrap().iter().filter(|_| version[..] >= [6, 10][..]) {
            let driver = ethtool.driver(&interface.name().to_string_lossy());
            if driver.is_ok_and(|driver| driver.name == "virtio_net") {
                assert!(queues.of_device(interface.index()).contains(&(IFINDEX, interface.index().into())));
            }
        }
    }
}
