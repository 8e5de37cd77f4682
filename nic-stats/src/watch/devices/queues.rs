//! The drops among a device's queue statistics, by `qstats-get` of the generic netlink family `netdev` (Linux 6.10).

use crate::netlink::{Attributes, Generic, attribute};

const QSTATS_GET: u8 = 12;
const IFINDEX: u16 = 1;
const DROPS: [(u16, &str); 4] =
    [(13, "rx_hw_drops"), (14, "rx_hw_drop_overruns"), (23, "rx_hw_drop_ratelimits"), (24, "tx_hw_drops")];

pub struct Queues(Generic);

fn drops(attributes: Attributes) -> Vec<(&'static str, u64)> {
    DROPS.iter().filter_map(|&(kind, name)| Some((name, attributes.number(kind)?))).collect()
}

impl Queues {
    /// `None` if the kernel has no such family.
    pub fn open() -> Option<Self> {
        Generic::open("netdev").ok().map(Self)
    }

    /// The kernel refuses for a device that has no such statistics.
    fn ask(&mut self, index: u32, each: impl FnMut(Attributes)) {
        self.0.dump(QSTATS_GET, &attribute(IFINDEX, &index.to_ne_bytes()), each).ok();
    }

    /// The sums over all queues, of those that the device counts.
    pub fn drops(&mut self, index: u32) -> Vec<(&'static str, u64)> {
        let mut all = Vec::new();
        self.ask(index, |reply| all.extend(drops(reply)));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_read_in_either_width_and_one_that_is_missing_is_not_zero() {
        let message = [
            attribute(IFINDEX, &2u32.to_ne_bytes()),
            attribute(13, &5_000_000_000u64.to_ne_bytes()),
            attribute(14, &70u32.to_ne_bytes()),
        ];
        assert_eq!(drops(Attributes(&message.concat())), [("rx_hw_drops", 5_000_000_000), ("rx_hw_drop_overruns", 70)]);
    }

    #[test]
    fn the_kernel_answers_for_each_virtio_device_and_refuses_for_loopback() {
        let Some(mut queues) = Queues::open() else { return };
        let mut answers_for = |index: u32| {
            let mut all = Vec::new();
            queues.ask(index, |reply| all.extend(reply.number::<u32>(IFINDEX)));
            all
        };
        assert!(answers_for(1).is_empty());
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let version: Vec<u32> = release.split('.').take(2).map(|part| part.parse().unwrap_or(0)).collect();
        let ethtool = crate::ethtool::Ethtool::open().unwrap();
        for interface in nix::net::if_::if_nameindex().unwrap().iter().filter(|_| version[..] >= [6, 10][..]) {
            let driver = ethtool.driver(&interface.name().to_string_lossy());
            if driver.is_ok_and(|driver| driver.name == "virtio_net") {
                assert!(answers_for(interface.index()).contains(&interface.index()));
            }
        }
    }
}
