//! What is asked of the kernel about a device. It is behind a trait so that a recording can answer instead.

mod queues;

use ledger::model::traffic::Rate;
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage, Stats64};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};

use super::Watched;
use crate::Error;
use crate::ethtool::{Ethtool, Values};

/// The kernel's own statistics of a link, by their names there, and the kind of its root qdisc.
#[derive(Clone, Debug, Default)]
pub struct LinkStatistics {
    pub values: Vec<(&'static str, u64)>,
    pub qdisc: String,
    pub mtu: Option<u32>,
    /// That of a veth's other end.
    pub far_mtu: Option<u32>,
}

pub trait Devices: Send {
    /// `None` if the device is gone.
    fn link(&mut self, device: &Watched) -> Option<LinkStatistics>;
    fn speed(&mut self, device: &Watched) -> Option<Rate>;
    /// The names of the driver's statistics; `None` if they could not be read.
    fn names(&mut self, device: &Watched) -> Option<Vec<String>>;
    /// Their values; `None` if they could not be read, or there are no longer `count` of them.
    fn values(&mut self, device: &Watched, count: usize) -> Option<Values<'_>>;
}

/// The devices of the network namespace that it was opened in.
pub struct Live {
    netlink: Socket,
    sequence: u32,
    ethtool: Ethtool,
    buffer: Vec<u8>,
    /// `None` on a kernel that has no queue statistics.
    queues: Option<queues::Queues>,
}

const HEADER: usize = 16;
/// The kernel fills no more than this in one reply of a dump.
const REPLY: usize = 32_768;

fn stats(link: &LinkMessage) -> Option<&Stats64> {
    link.attributes
        .iter()
        .find_map(|attribute| if let LinkAttribute::Stats64(stats) = attribute { Some(stats) } else { None })
}

fn mtu(link: &LinkMessage) -> Option<u32> {
    link.attributes.iter().find_map(|attribute| if let LinkAttribute::Mtu(mtu) = attribute { Some(*mtu) } else { None })
}

impl Live {
    pub fn open() -> Result<Self, Error> {
        let netlink =
            Socket::new(NETLINK_ROUTE).and_then(|socket| socket.connect(&SocketAddr::new(0, 0)).map(|()| socket));
        let netlink = netlink.map_err(|cause| Error::Call { call: "opening an rtnetlink socket".into(), cause })?;
        Ok(Self { netlink, sequence: 0, ethtool: Ethtool::open()?, buffer: Vec::new(), queues: queues::Queues::open() })
    }

    /// The first reply whose body is `wanted`. The others are not parsed: a host with many pods has thousands of qdiscs.
    fn ask(
        &mut self,
        request: RouteNetlinkMessage,
        flags: u16,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Option<RouteNetlinkMessage> {
        let mut request = NetlinkMessage::from(request);
        self.sequence = self.sequence.wrapping_add(1);
        (request.header.flags, request.header.sequence_number) = (NLM_F_REQUEST | flags, self.sequence);
        request.finalize();
        let (mut bytes, mut answer) = (vec![0; request.buffer_len()], None);
        request.serialize(&mut bytes);
        self.netlink.send(&bytes, 0).ok()?;
        let mut replies = Vec::with_capacity(REPLY);
        loop {
            replies.clear();
            self.netlink.recv(&mut replies, 0).ok()?;
            let mut rest = &replies[..];
            while let Some(header) = rest.first_chunk::<HEADER>() {
                let word = |at: usize| u32::from_ne_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
                let (message, kind) = (
                    rest.get(..(word(0) as usize).max(HEADER))?,
                    i32::from(u16::from_ne_bytes([header[4], header[5]])),
                );
                rest = rest.get(message.len().next_multiple_of(4)..).unwrap_or_default();
                if word(8) != self.sequence {
                    continue;
                }
                let is_last = kind == libc::NLMSG_DONE || kind == libc::NLMSG_ERROR;
                if !is_last
                    && answer.is_none()
                    && wanted(&message[HEADER..])
                    && let Ok(NetlinkPayload::InnerMessage(inner)) =
                        NetlinkMessage::deserialize(message).map(|whole| whole.payload)
                {
                    answer = Some(inner);
                }
                if is_last || flags == 0 {
                    return answer;
                }
            }
        }
    }

    fn get_link(&mut self, index: u32, namespace: Option<i32>) -> Option<LinkMessage> {
        let mut request = LinkMessage::default();
        request.header.index = index;
        request.attributes.push(LinkAttribute::ExtMask(Vec::<LinkExtentMask>::new()));
        request.attributes.extend(namespace.map(LinkAttribute::IfNetnsId));
        match self.ask(RouteNetlinkMessage::GetLink(request), 0, |_| true)? {
            RouteNetlinkMessage::NewLink(link) => Some(link),
            _ => None,
        }
    }

    /// The other end of a veth.
    fn peer(&mut self, link: &LinkMessage) -> Option<LinkMessage> {
        let peer =
            link.attributes.iter().find_map(|a| if let LinkAttribute::Link(peer) = a { Some(*peer) } else { None })?;
        let namespace =
            link.attributes.iter().find_map(|a| if let LinkAttribute::LinkNetNsId(id) = a { Some(*id) } else { None });
        self.get_link(peer, namespace)
    }

    /// The root's drops hold those of its children.
    fn qdisc(&mut self, index: u32) -> Option<(String, u64)> {
        let is_root = |body: &[u8]| {
            body.get(4..8) == Some(&index.to_ne_bytes())
                && body.get(12..16) == Some(&u32::from(TcHandle::ROOT).to_ne_bytes())
        };
        let request = RouteNetlinkMessage::GetQueueDiscipline(TcMessage::default());
        let RouteNetlinkMessage::NewQueueDiscipline(qdisc) = self.ask(request, NLM_F_DUMP, is_root)? else {
            return None;
        };
        let kind = qdisc
            .attributes
            .iter()
            .find_map(|a| if let TcAttribute::Kind(kind) = a { Some(kind.clone()) } else { None })?;
        let drops = qdisc
            .attributes
            .iter()
            .find_map(|a| if let TcAttribute::Stats(stats) = a { Some(stats.drops) } else { None })?;
        Some((kind, drops.into()))
    }
}

impl Devices for Live {
    fn link(&mut self, device: &Watched) -> Option<LinkStatistics> {
        let link = self.get_link(device.index, None)?;
        let stats = stats(&link)?;
        let mut values = vec![
            ("rx_packets", stats.rx_packets),
            ("tx_packets", stats.tx_packets),
            ("rx_dropped", stats.rx_dropped),
            ("tx_dropped", stats.tx_dropped),
            ("rx_missed_errors", stats.rx_missed_errors),
            ("rx_over_errors", stats.rx_over_errors),
            ("rx_crc_errors", stats.rx_crc_errors),
            ("rx_frame_errors", stats.rx_frame_errors),
            ("rx_errors", stats.rx_errors),
            ("rx_fifo_errors", stats.rx_fifo_errors),
            ("rx_length_errors", stats.rx_length_errors),
            ("tx_errors", stats.tx_errors),
        ];
        // Other drivers have the same counts among their own statistics.
        if let Some(queues) = self.queues.as_mut().filter(|_| device.driver.name == "virtio_net") {
            values.extend(queues.drops(device.index));
        }
        let downs = link
            .attributes
            .iter()
            .find_map(|a| if let LinkAttribute::CarrierDownCount(downs) = a { Some(*downs) } else { None });
        values.extend(downs.map(|downs| ("carrier_down_count", downs.into())));
        let peer = (device.driver.name == "veth").then(|| self.peer(&link)).flatten();
        values.extend(peer.as_ref().and_then(self::stats).map(|far| ("peer_tx_dropped", far.tx_dropped)));
        let (qdisc, drops) = self.qdisc(device.index).unzip();
        values.extend(drops.map(|drops| ("qdisc", drops)));
        let far_mtu = peer.as_ref().and_then(mtu);
        Some(LinkStatistics { values, qdisc: qdisc.unwrap_or_default(), mtu: mtu(&link), far_mtu })
    }

    fn speed(&mut self, device: &Watched) -> Option<Rate> {
        self.ethtool.speed(&device.name)
    }

    fn names(&mut self, device: &Watched) -> Option<Vec<String>> {
        self.ethtool.names(&device.name).ok()?
    }

    fn values(&mut self, device: &Watched, count: usize) -> Option<Values<'_>> {
        self.ethtool.values(&device.name, count, &mut self.buffer).ok()?
    }
}
