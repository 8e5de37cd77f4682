//! Interfaces, their addresses and their link statistics, over rtnetlink.

use std::net::IpAddr;
use std::pin::Pin;

use futures_util::{Stream, StreamExt, TryStreamExt};
use ipnet::IpNet;
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::time::Time;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoGeneve, InfoKind, InfoVxlan, LinkAttribute, LinkExtentMask, LinkFlags, LinkInfo, LinkLayerType,
    LinkMessage, LinkXdp, Stats64, VfInfo, VfStats, XdpAttached,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::{Handle, MulticastGroup};

use crate::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A device with no software driver's kind: a NIC.
    #[default]
    Physical,
    Veth,
    /// A bond or team.
    Bond,
    Bridge,
    /// A VLAN, macvlan or the like, on top of its `parent`.
    Child,
    Vxlan(u16),
    Geneve(u16),
    /// Like a veth, but never taken for a namespace's NIC.
    Netkit,
    Tap,
    MacVtap,
    Tun,
    WireGuard,
    /// An xfrm or VTI device.
    Ipsec,
    /// Loopback, a switch's stand-in for a virtual function, and the rest.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub kind: Kind,
    /// Its frames have Ethernet headers.
    pub ethernet: bool,
    pub controller: Option<u32>,
    /// The device that it is stacked on, if that is in this namespace.
    pub parent: Option<u32>,
    pub xdp: bool,
    /// The permanent one if it has one, since the members of a bond share the other.
    pub mac: Option<ledger::model::port_sample::Mac>,
    /// Counters, state and MTU. The caller says when they were read.
    pub sample: PortSample,
    /// The counters of each SR-IOV virtual function.
    pub functions: Vec<PortSample>,
}

fn statistics(sample: &mut PortSample, stats: &Stats64) {
    for (field, value) in [
        (Field::InOctets, stats.rx_bytes),
        (Field::OutOctets, stats.tx_bytes),
        (Field::InPackets, stats.rx_packets),
        (Field::OutPackets, stats.tx_packets),
        (Field::InDiscards, stats.rx_dropped.saturating_add(stats.rx_missed_errors)),
        (Field::OutDiscards, stats.tx_dropped),
        (Field::InErrors, stats.rx_errors),
        (Field::OutErrors, stats.tx_errors),
    ] {
        sample.set(field, value);
    }
}

fn function(details: &[VfInfo], at: Time) -> PortSample {
    let stats = details.iter().filter_map(|detail| if let VfInfo::Stats(stats) = detail { Some(stats) } else { None });
    stats.flatten().fold(PortSample::new(at), |sample, stat| match *stat {
        VfStats::RxBytes(value) => sample.with(Field::InOctets, value),
        VfStats::TxBytes(value) => sample.with(Field::OutOctets, value),
        VfStats::RxPackets(value) => sample.with(Field::InPackets, value),
        VfStats::TxPackets(value) => sample.with(Field::OutPackets, value),
        _ => sample,
    })
}

fn kind(details: &[LinkInfo]) -> Option<Kind> {
    let tunnel = details.iter().find_map(|detail| match detail {
        LinkInfo::Data(InfoData::Vxlan(data)) => {
            data.iter().find_map(|item| if let InfoVxlan::Port(port) = item { Some(Kind::Vxlan(*port)) } else { None })
        }
        LinkInfo::Data(InfoData::Geneve(data)) => data
            .iter()
            .find_map(|item| if let InfoGeneve::Port(port) = item { Some(Kind::Geneve(*port)) } else { None }),
        _ => None,
    });
    tunnel.or(details.iter().find_map(|detail| match detail {
        LinkInfo::Kind(InfoKind::Veth) => Some(Kind::Veth),
        LinkInfo::Kind(InfoKind::Bond | InfoKind::Team) => Some(Kind::Bond),
        LinkInfo::Kind(InfoKind::Bridge) => Some(Kind::Bridge),
        LinkInfo::Kind(InfoKind::Vlan | InfoKind::MacVlan | InfoKind::IpVlan | InfoKind::MacSec) => Some(Kind::Child),
        LinkInfo::Kind(InfoKind::Netkit) => Some(Kind::Netkit),
        LinkInfo::Kind(InfoKind::Tun) => Some(Kind::Tun),
        LinkInfo::Kind(InfoKind::MacVtap) => Some(Kind::MacVtap),
        LinkInfo::Kind(InfoKind::Wireguard) => Some(Kind::WireGuard),
        LinkInfo::Kind(InfoKind::Xfrm | InfoKind::Vti) => Some(Kind::Ipsec),
        LinkInfo::Kind(other) if other.to_string() == "vti6" => Some(Kind::Ipsec),
        LinkInfo::Kind(_) => Some(Kind::Other),
        _ => None,
    }))
}

impl Link {
    /// For a tap or a tun, whether a process holds it.
    pub fn is_up(&self) -> bool {
        self.sample.get(Field::Up) == Some(1)
    }

    pub fn from_message(message: &LinkMessage, at: Time) -> Self {
        let header = &message.header;
        let mut link = Self {
            index: header.index,
            ethernet: header.link_layer_type == LinkLayerType::Ether,
            kind: if header.flags.contains(LinkFlags::Loopback) { Kind::Other } else { Kind::Physical },
            sample: PortSample::new(at).with(Field::Up, header.flags.contains(LinkFlags::LowerUp).into()),
            ..Self::default()
        };
        let mut parent_elsewhere = false;
        for attribute in &message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name.clone_from(name),
                LinkAttribute::Address(address) => link.mac = link.mac.or(address[..].try_into().ok()),
                LinkAttribute::PermAddress(address) => link.mac = address[..].try_into().ok().or(link.mac),
                LinkAttribute::Controller(index) => link.controller = Some(*index),
                LinkAttribute::Link(index) => link.parent = Some(*index),
                LinkAttribute::LinkNetNsId(_) => parent_elsewhere = true,
                LinkAttribute::Mtu(mtu) => link.sample.set(Field::Mtu, (*mtu).into()),
                LinkAttribute::Stats64(stats) => statistics(&mut link.sample, stats),
                LinkAttribute::LinkInfo(details) => link.kind = kind(details).unwrap_or(link.kind),
                LinkAttribute::PhysPortName(port) if port.contains("pf") => link.kind = Kind::Other,
                LinkAttribute::VfInfoList(list) => link.functions = list.iter().map(|vf| function(&vf.0, at)).collect(),
                LinkAttribute::Xdp(details) => {
                    link.xdp =
                        details.iter().any(|d| matches!(d, LinkXdp::Attached(mode) if *mode != XdpAttached::None));
                }
                _ => {}
            }
        }
        if link.kind == Kind::Tun && link.ethernet {
            link.kind = Kind::Tap;
        }
        link.parent = link.parent.filter(|&parent| !parent_elsewhere && parent != link.index);
        link
    }
}

fn address(message: &AddressMessage) -> Option<(u32, IpNet)> {
    // On a point-to-point link `Address` is the far end, and only `Local` is ours.
    let find = |local: bool| {
        message.attributes.iter().find_map(|attribute| match attribute {
            AddressAttribute::Local(address) if local => Some(*address),
            AddressAttribute::Address(address) if !local => Some(*address),
            _ => None,
        })
    };
    let address: IpAddr = find(true).or_else(|| find(false))?;
    Some((message.header.index, IpNet::new(address, message.header.prefix_len).ok()?))
}

/// A change in this namespace.
#[derive(Debug)]
pub enum Change {
    /// An interface appeared or changed.
    Link(Box<Link>),
    /// Anything else, or so many changes that some were missed.
    Other,
}

pub type Changes = Pin<Box<dyn Stream<Item = Change> + Send>>;

fn opening(cause: std::io::Error) -> Error {
    Error::Call { call: "opening an rtnetlink socket".into(), cause }
}

/// Changes to interfaces and addresses from now on. Needs a tokio runtime.
pub fn changes() -> Result<Changes, Error> {
    let groups = [MulticastGroup::Link, MulticastGroup::Ipv4Ifaddr, MulticastGroup::Ipv6Ifaddr];
    let (connection, handle, messages) = rtnetlink::new_multicast_connection(&groups).map_err(opening)?;
    tokio::spawn(connection);
    Ok(Box::pin(messages.map(move |(message, _)| {
        let _keeps_the_connection_open = &handle;
        match message.payload {
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewLink(link)) => {
                Change::Link(Box::new(Link::from_message(&link, Time::default())))
            }
            _ => Change::Other,
        }
    })))
}

/// A connection to the network namespace that it was opened in.
pub struct Netlink(pub(crate) Handle);

impl Netlink {
    /// Needs a tokio runtime.
    pub fn open() -> Result<Self, Error> {
        let (connection, handle, _) = rtnetlink::new_connection().map_err(opening)?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn links(&self, at: Time) -> Result<Vec<Link>, Error> {
        Ok(self.0.link().get().execute().map_ok(|message| Link::from_message(&message, at)).try_collect().await?)
    }

    /// One interface with its virtual functions; `None` if it is gone.
    pub async fn link(&self, index: u32, at: Time) -> Result<Option<Link>, Error> {
        let request =
            self.0.link().get().match_index(index).set_filter_mask(AddressFamily::Unspec, vec![LinkExtentMask::Vf]);
        match request.execute().try_next().await {
            Err(rtnetlink::Error::NetlinkError(error)) if error.raw_code().abs() == libc::ENODEV => Ok(None),
            message => Ok(message?.map(|message| Link::from_message(&message, at))),
        }
    }

    /// Every address, with the index of its interface.
    pub async fn addresses(&self) -> Result<Vec<(u32, IpNet)>, Error> {
        let messages: Vec<AddressMessage> = self.0.address().get().execute().try_collect().await?;
        Ok(messages.iter().filter_map(address).collect())
    }
}

#[cfg(test)]
mod tests {
    use netlink_packet_route::link::LinkVfInfo;

    use super::*;

    #[test]
    fn each_virtual_function_has_its_own_counters_and_one_without_any_has_none() {
        let counted = VfInfo::Stats(vec![VfStats::RxBytes(900), VfStats::TxBytes(70), VfStats::Multicast(3)]);
        let mut message = LinkMessage::default();
        message.attributes.push(LinkAttribute::VfInfoList(vec![LinkVfInfo(vec![counted]), LinkVfInfo(vec![])]));
        let functions = Link::from_message(&message, Time::default()).functions;
        let octets: Vec<_> = functions.iter().map(|vf| (vf.get(Field::InOctets), vf.get(Field::OutOctets))).collect();
        assert_eq!(octets, [(Some(900), Some(70)), (None, None)]);
    }
}
