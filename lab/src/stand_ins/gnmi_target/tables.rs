//! The kernel's routes as openconfig-aft has them, its neighbours as openconfig-if-ip does, and its bridges' MACs.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::TryStreamExt;
use gnmi_proto::typed_value::Value;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{LinkAttribute, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteNextHopFlags};
use rtnetlink::{Error, Handle};

use super::Tree;
use crate::stand_ins::scripted::text;

const INSTANCE: &str = "network-instances/network-instance[name=DEFAULT]";

async fn names(handle: &Handle) -> Result<HashMap<u32, String>, Error> {
    let name = |link: LinkMessage| {
        let own = |one| if let LinkAttribute::IfName(name) = one { Some((link.header.index, name)) } else { None };
        link.attributes.into_iter().find_map(own)
    };
    Ok(handle.link().get().execute().try_collect::<Vec<_>>().await?.into_iter().filter_map(name).collect())
}

fn address(own: &RouteAddress) -> Option<IpAddr> {
    match *own {
        RouteAddress::Inet(v4) => Some(v4.into()),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    }
}

fn gateway(attributes: &[RouteAttribute]) -> Option<IpAddr> {
    attributes.iter().find_map(|one| if let RouteAttribute::Gateway(own) = one { address(own) } else { None })
}

/// The same for the same contents, as a router's are.
fn id(contents: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    hasher.finish() >> 32
}

fn add_route(tree: &mut Tree, names: &HashMap<u32, String>, route: &RouteMessage) -> Option<()> {
    let (family, mut network): (_, IpAddr) = match route.header.address_family {
        AddressFamily::Inet => ("ipv4", Ipv4Addr::UNSPECIFIED.into()),
        AddressFamily::Inet6 => ("ipv6", Ipv6Addr::UNSPECIFIED.into()),
        _ => return None,
    };
    let mut hops = Vec::new();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(own) => network = address(own)?,
            RouteAttribute::Oif(port) => hops.push((*port, gateway(&route.attributes))),
            RouteAttribute::MultiPath(all) => {
                let alive = all.iter().filter(|hop| !hop.flags.contains(RouteNextHopFlags::Dead));
                hops.extend(alive.map(|hop| (hop.interface_index, gateway(&hop.attributes))));
            }
            _ => {}
        }
    }
    let (group, mut members) = (id(&hops), Vec::new());
    for hop @ (port, gateway) in hops {
        let port = ("interface-ref/state/interface".into(), text(names.get(&port)?));
        let gateway = gateway.map(|own| ("state/ip-address".into(), text(own.to_string())));
        tree.insert(
            format!("{INSTANCE}/afts/next-hops/next-hop[index={}]", id(hop)),
            [port].into_iter().chain(gateway).collect(),
        );
        members.push((format!("next-hops/next-hop[index={}]/state/weight", id(hop)), Value::UintVal(1)));
    }
    tree.insert(format!("{INSTANCE}/afts/next-hop-groups/next-hop-group[id={group}]"), members);
    let prefix = format!("{network}/{}", route.header.destination_prefix_length);
    let entry = format!("{INSTANCE}/afts/{family}-unicast/{family}-entry[prefix={prefix}]");
    // The kernel lists the better of two routes to one prefix first.
    tree.entry(entry)
        .or_insert(vec![("state/prefix".into(), text(prefix)), ("state/next-hop-group".into(), Value::UintVal(group))]);
    Some(())
}

pub async fn routes(handle: &Handle) -> Result<Tree, Error> {
    let (mut tree, names) = (Tree::new(), names(handle).await?);
    let all: Vec<RouteMessage> = handle.route().get(RouteMessage::default()).execute().try_collect().await?;
    for route in all.iter().filter(|route| route.header.table == RouteHeader::RT_TABLE_MAIN) {
        add_route(&mut tree, &names, route);
    }
    Ok(tree)
}

fn add_neighbour(tree: &mut Tree, names: &HashMap<u32, String>, neighbour: &NeighbourMessage) -> Option<()> {
    let (mut ip, mut mac) = (None, None);
    for attribute in &neighbour.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => ip = Some(("ipv4", v4.to_string())),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => ip = Some(("ipv6", v6.to_string())),
            NeighbourAttribute::LinkLayerAddress(bytes) => {
                mac = Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"));
            }
            _ => {}
        }
    }
    let (port, mac) = (names.get(&neighbour.header.ifindex)?, mac?);
    let (entry, leaf, value) = match (ip, neighbour.header.state) {
        (_, NeighbourState::Noarp) | (None, NeighbourState::Permanent) => return None,
        (None, _) => {
            let entry = format!("{INSTANCE}/fdb/mac-table/entries/entry[mac-address={mac}][vlan=1]");
            (entry, "interface/interface-ref/state/interface", port.clone())
        }
        (Some((family, ip)), _) => {
            let part = if port.starts_with("Ethernet") { "subinterfaces/subinterface[index=0]" } else { "routed-vlan" };
            let entry = format!("interfaces/interface[name={port}]/{part}/{family}/neighbors/neighbor[ip={ip}]");
            (entry, "state/link-layer-address", mac)
        }
    };
    tree.insert(entry, vec![(leaf.into(), text(value))]);
    Some(())
}

pub async fn neighbours(handle: &Handle) -> Result<Tree, Error> {
    let (mut tree, names) = (Tree::new(), names(handle).await?);
    for family in [AddressFamily::Unspec, AddressFamily::Bridge] {
        let all: Vec<_> = handle.neighbours().get().set_address_family(family).execute().try_collect().await?;
        all.iter().for_each(|neighbour| _ = add_neighbour(&mut tree, &names, neighbour));
    }
    Ok(tree)
}
