//! Which port of a bridge each of the host's neighbours is on.

use std::collections::HashMap;
use std::net::IpAddr;

use futures_util::TryStreamExt;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};

use crate::Error;
use crate::links::Netlink;

fn mac(entry: &NeighbourMessage) -> Option<&[u8]> {
    entry
        .attributes
        .iter()
        .find_map(|one| if let NeighbourAttribute::LinkLayerAddress(mac) = one { Some(&mac[..]) } else { None })
}

fn address(entry: &NeighbourMessage) -> Option<IpAddr> {
    entry.attributes.iter().find_map(|one| match one {
        NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => Some((*address).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => Some((*address).into()),
        _ => None,
    })
}

fn bridge(entry: &NeighbourMessage) -> Option<u32> {
    entry
        .attributes
        .iter()
        .find_map(|one| if let NeighbourAttribute::Controller(index) = one { Some(*index) } else { None })
}

impl Netlink {
    async fn neighbours(&self, family: AddressFamily) -> Result<Vec<NeighbourMessage>, Error> {
        let mut request = self.0.neighbours().get();
        request.message_mut().header.family = family;
        Ok(request.execute().try_collect().await?)
    }

    /// The port's index, by the bridge's and the neighbour's address.
    pub async fn bridge_ports(&self) -> Result<HashMap<(u32, IpAddr), u32>, Error> {
        let learned = self.neighbours(AddressFamily::Bridge).await?;
        let ports: HashMap<_, _> =
            learned.iter().filter_map(|entry| Some(((bridge(entry)?, mac(entry)?), entry.header.ifindex))).collect();
        let port = |entry: &NeighbourMessage| {
            let bridge = entry.header.ifindex;
            Some(((bridge, address(entry)?), *ports.get(&(bridge, mac(entry)?))?))
        };
        Ok(self.neighbours(AddressFamily::Unspec).await?.iter().filter_map(port).collect())
    }
}
