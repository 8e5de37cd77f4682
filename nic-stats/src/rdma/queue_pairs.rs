//! Lists a port's queue pairs with their processes and peers, and the driver's counters that they are bound to.

use std::collections::{BTreeMap, HashMap};
use std::io;

use ledger::collect::rdma::{BoundCounter, Listing, QueuePair, carries_data};
use ledger::model::owner::{Kind, Owner};
use ledger::model::text::bounded;
use ledger::model::traffic::Traffic;
use netlink_sys::protocols::NETLINK_RDMA;

use super::Port;
use crate::netlink::{Attributes, Connection, attribute};

// The commands and attributes of the kernel's rdma_netlink.h.
const NLDEV: u16 = 5 << 10;
const RES_GET: u16 = NLDEV | 9;
const RES_QP_GET: u16 = NLDEV | 10;
const RES_CM_ID_GET: u16 = NLDEV | 11;
const STAT_GET: u16 = NLDEV | 17;
const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const RES_SUMMARY: u16 = 15;
const SUMMARY_NAME: u16 = 17;
const SUMMARY_COUNT: u16 = 18;
const RES_QP: u16 = 19;
const LQPN: u16 = 21;
const RQPN: u16 = 22;
const RQ_PSN: u16 = 23;
const SQ_PSN: u16 = 24;
const RES_TYPE: u16 = 26;
const RES_PID: u16 = 28;
const KERN_NAME: u16 = 29;
const RES_CM_ID: u16 = 30;
const DST_ADDR: u16 = 34;
const STAT_RES: u16 = 75;
const STAT_COUNTER: u16 = 77;
const COUNTER_ID: u16 = 79;
const HWCOUNTERS: u16 = 80;
const HWCOUNTER_NAME: u16 = 82;
const HWCOUNTER_VALUE: u16 = 83;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub index: u32,
    pub queue_pairs: u64,
}

pub struct Lister(Connection);

fn queue_pair(entry: Attributes, owner_of: &mut dyn FnMut(u32) -> Option<Owner>) -> Option<QueuePair> {
    entry.number(RES_TYPE).filter(|&kind| carries_data(kind))?;
    let module = |name| Owner { program: Some(bounded(name)), ..Owner::of_kind(Kind::Kernel) };
    Some(QueuePair {
        number: entry.number(LQPN)?,
        thread: entry.number(RES_PID),
        remote: entry.number(RQPN).filter(|&number| number != 0),
        owner: entry.text(KERN_NAME).map(module).or_else(|| owner_of(entry.number(RES_PID)?)),
        peer: None,
        sequence: entry.number(RQ_PSN).zip(entry.number(SQ_PSN)).map(Into::into),
    })
}

/// `None` unless it counts bytes.
fn bound_counter(entry: Attributes) -> Option<(u32, BoundCounter)> {
    let value =
        |name| entry.list(HWCOUNTERS).find(|own| own.text(HWCOUNTER_NAME) == Some(name))?.number(HWCOUNTER_VALUE);
    let traffic = |bytes, frames| Some(Traffic { bytes: value(bytes)?, frames: value(frames)?, padding: 0 });
    let totals = [traffic("rdma_rx_bytes", "rdma_rx_packets")?, traffic("rdma_tx_bytes", "rdma_tx_packets")?];
    let queue_pairs = entry.list(RES_QP).filter_map(|own| own.number(LQPN)).collect();
    Some((entry.number(COUNTER_ID)?, BoundCounter { queue_pairs, totals }))
}

impl Lister {
    /// The kernel loads its RDMA modules for this, so it is only for a host that has a device.
    pub fn open() -> io::Result<Self> {
        Connection::open(NETLINK_RDMA).map(Self)
    }

    /// By name. This asks nothing of the hardware.
    pub fn devices(&mut self) -> io::Result<HashMap<String, Device>> {
        let mut devices = HashMap::new();
        let device = |reply: Attributes| {
            let queue_pairs =
                reply.list(RES_SUMMARY).find(|own| own.text(SUMMARY_NAME) == Some("qp"))?.number(SUMMARY_COUNT)?;
            Some((reply.text(DEV_NAME)?.to_owned(), Device { index: reply.number(DEV_INDEX)?, queue_pairs }))
        };
        self.0.dump(RES_GET, &[], |reply| devices.extend(device(reply)))?;
        Ok(devices)
    }

    /// `owner_of` is given the id of the thread that made a queue pair. A NIC is asked about each one.
    pub fn list(
        &mut self,
        device: Device,
        port: &Port,
        owner_of: &mut dyn FnMut(u32) -> Option<Owner>,
    ) -> io::Result<Listing> {
        let which =
            [attribute(DEV_INDEX, &device.index.to_ne_bytes()), attribute(PORT_INDEX, &port.number.to_ne_bytes())]
                .concat();
        let mut listing = Listing::default();
        self.0.dump(RES_QP_GET, &which, |reply| {
            listing.queue_pairs.extend(reply.list(RES_QP).filter_map(|entry| queue_pair(entry, owner_of)));
        })?;
        let mut peers = BTreeMap::new();
        self.0.dump(RES_CM_ID_GET, &which, |reply| {
            peers
                .extend(reply.list(RES_CM_ID).filter_map(|id| id.number::<u32>(LQPN).zip(id.socket_address(DST_ADDR))));
        })?;
        // One for datagrams can send anywhere.
        for own in listing.queue_pairs.iter_mut().filter(|own| own.remote.is_some()) {
            own.peer = peers.get(&own.number).copied().filter(|peer| !peer.is_unspecified());
        }
        let of_queue_pairs = [which, attribute(STAT_RES, &u32::from(RES_QP).to_ne_bytes())].concat();
        self.0.dump(STAT_GET, &of_queue_pairs, |reply| {
            listing.counters.extend(reply.list(STAT_COUNTER).filter_map(bound_counter))
        })?;
        Ok(listing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the kernel's `fill_res_counter_entry` writes one.
    fn counter(names: &[&str]) -> Vec<u8> {
        let value = |(name, value): (&&str, u64)| {
            let named = attribute(HWCOUNTER_NAME, format!("{name}\0").as_bytes());
            attribute(81, &[named, attribute(HWCOUNTER_VALUE, &value.to_ne_bytes())].concat())
        };
        let nested = 1 << 15;
        let values: Vec<u8> = names.iter().zip(1..).flat_map(value).collect();
        let bound = attribute(20 | nested, &attribute(LQPN, &300u32.to_ne_bytes()));
        [
            attribute(COUNTER_ID, &4u32.to_ne_bytes()),
            attribute(RES_QP | nested, &bound),
            attribute(HWCOUNTERS | nested, &values),
        ]
        .concat()
    }

    #[test]
    fn a_bound_counter_is_read_only_if_it_has_bytes() {
        let with_bytes =
            counter(&["out_of_buffer", "rdma_tx_packets", "rdma_tx_bytes", "rdma_rx_packets", "rdma_rx_bytes"]);
        let totals = [(5, 4), (3, 2)].map(|(bytes, frames)| Traffic { bytes, frames, padding: 0 });
        assert_eq!(bound_counter(Attributes(&with_bytes)), Some((4, BoundCounter { queue_pairs: vec![300], totals })));
        assert_eq!(bound_counter(Attributes(&counter(&["rx_write_requests", "out_of_buffer"]))), None);
    }
}
