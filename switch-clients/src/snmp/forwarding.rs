//! Routes from IP-FORWARD-MIB, neighbours from IP-MIB, and the MAC table from Q-BRIDGE-MIB or BRIDGE-MIB.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_snmp::UdpClient;
use ipnet::IpNet;
use ledger::model::port_sample::Mac;

use super::names::Names;
use super::tables::{BRIDGE_PORTS, Cell, Datum, Table};
use super::walk::walk_each;
use crate::failure::Failure;
use crate::feed::Feed;
use crate::fib::{Fib, NextHop};
use crate::now;

/// inetCidrRouteIfIndex. Its index is the destination, its length, a policy and the next hop.
const ROUTES: &[u32] = &[1, 3, 6, 1, 2, 1, 4, 24, 7, 1, 7];
/// ipNetToPhysicalPhysAddress, and the older ipNetToMediaPhysAddress.
const NEIGHBOURS: &[u32] = &[1, 3, 6, 1, 2, 1, 4, 35, 1, 4];
const ARP: &[u32] = &[1, 3, 6, 1, 2, 1, 4, 22, 1, 2];
/// dot1qTpFdbPort and dot1dTpFdbPort, whose values are a bridge's ports.
const MACS: [&[u32]; 2] = [&[1, 3, 6, 1, 2, 1, 17, 7, 1, 2, 2, 1, 2], &[1, 3, 6, 1, 2, 1, 17, 4, 3, 1, 2]];

fn bytes<const N: usize>(arcs: &[u32]) -> Option<[u8; N]> {
    arcs.iter().map(|&arc| u8::try_from(arc).ok()).collect::<Option<Vec<u8>>>()?.try_into().ok()
}

/// An InetAddressType and an InetAddress, and what follows them. An address with a zone has four more bytes.
fn address(arcs: &[u32]) -> Option<(Option<IpAddr>, &[u32])> {
    let [kind, length, rest @ ..] = arcs else { return None };
    let (own, rest) = rest.split_at_checked(*length as usize)?;
    let address = match kind {
        1 | 3 => own.get(..4).and_then(bytes::<4>).map(IpAddr::from),
        2 | 4 => own.get(..16).and_then(bytes::<16>).map(IpAddr::from),
        _ => None,
    };
    Some((address, rest))
}

fn route(index: &[u32]) -> Option<(IpNet, Option<IpAddr>)> {
    let (destination, [length, policy, rest @ ..]) = address(index)? else { return None };
    let next_hop = address(rest.get(*policy as usize..)?).and_then(|(address, _)| address);
    Some((IpNet::new(destination?, u8::try_from(*length).ok()?).ok()?, next_hop.filter(|own| !own.is_unspecified())))
}

/// The parts of the table that hold the routes within `prefixes`, and each of those that hold them.
fn subtrees(prefixes: &[IpNet]) -> Vec<Vec<u32>> {
    let under = |net: IpNet, bits: u8| {
        let octets = wire::addresses::encode(net.network());
        let head = if net.addr().is_ipv4() { [1, 4] } else { [2, 16] };
        let own = octets.into_iter().take(usize::from(bits / 8)).map(u32::from);
        ROUTES.iter().copied().chain(head).chain(own).collect::<Vec<u32>>()
    };
    let within =
        prefixes.iter().filter(|prefix| prefix.prefix_len() >= 8).map(|&prefix| under(prefix, prefix.prefix_len()));
    let holding = prefixes.iter().flat_map(|&prefix| std::iter::successors(Some(prefix), IpNet::supernet));
    let all: BTreeSet<Vec<u32>> = within.chain(holding.map(|net| under(net, net.max_prefix_len()))).collect();
    let mut all = Vec::from_iter(all);
    all.dedup_by(|next, last| next.starts_with(last));
    all
}

/// `None` if it has no such table.
pub async fn routes(client: &UdpClient, ports: &Table, prefixes: &[IpNet]) -> Result<Option<Fib>, Failure> {
    let (names, subtrees) = (Names::of(ports).ports, subtrees(prefixes));
    let (mut fib, mut rows) = (Fib::for_prefixes(prefixes), 0);
    let each = |place: usize, index: &[u32], Cell { datum, .. }| {
        let index = [&subtrees[place][ROUTES.len()..], index].concat();
        if let (Some((route, address)), Datum::Number(number)) = (route(&index), datum) {
            let interface = u32::try_from(number).ok().and_then(|number| names.get(&number)).cloned();
            fib.add_route(route, NextHop { interface, address });
            rows += 1;
        }
    };
    walk_each(client, &Vec::from_iter(subtrees.iter().map(Vec::as_slice)), each).await?;
    fib.is_sent = true;
    Ok((rows > 0).then_some(fib))
}

pub async fn read_neighbours(client: &UdpClient, ports: &Table, feed: &Feed) -> Result<(), Failure> {
    let mut rows: [Vec<(Vec<u32>, Datum)>; 5] = Default::default();
    let columns = [NEIGHBOURS, ARP, MACS[0], MACS[1], BRIDGE_PORTS];
    walk_each(client, &columns, |place, index, cell| rows[place].push((index.into(), cell.datum))).await?;
    let [neighbours, arp, in_vlans, in_all, bridge_ports] = rows;
    let number = |datum: &Datum| if let Datum::Number(number) = datum { u32::try_from(*number).ok() } else { None };
    let names = Names::of(ports).ports;
    let bridge_ports: BTreeMap<u32, &String> =
        bridge_ports.iter().filter_map(|(index, datum)| Some((*index.first()?, names.get(&number(datum)?)?))).collect();
    let neighbours =
        neighbours.iter().map(|(index, mac)| (index, index.get(1..).and_then(address).and_then(|own| own.0), mac));
    let arp = arp.iter().map(|(index, mac)| (index, index.get(1..).and_then(bytes::<4>).map(IpAddr::from), mac));
    let (tables, at) = (&mut feed.lock().neighbours, now());
    for (index, address, mac) in arp.chain(neighbours) {
        let mac =
            if let Datum::Bytes(mac) = mac { Mac::try_from(&mac[..]).ok().filter(|mac| *mac != [0; 6]) } else { None };
        if let (Some(address), Some(mac)) = (address, mac) {
            // A VLAN's interface often has no counters, and so no name here.
            tables.add_address(address, mac, names.get(&index[0]).map_or("Vlan", String::as_str), at);
        }
    }
    for (index, port) in in_all.iter().chain(&in_vlans) {
        let mac = index.last_chunk::<6>().and_then(|arcs| bytes::<6>(arcs));
        if let Some((mac, port)) = mac.zip(number(port).and_then(|port| bridge_ports.get(&port))) {
            tables.add_mac(mac, port, at);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_starts_at_each_prefix_and_at_each_route_that_could_hold_it_and_never_takes_the_whole_table() {
        let prefixes = ["198.18.2.0/24", "0.0.0.0/0"].map(|text| text.parse().unwrap());
        let starts: Vec<Vec<u32>> = subtrees(&prefixes).into_iter().map(|all| all[ROUTES.len() + 2..].into()).collect();
        let expected: [&[u32]; 8] = [
            &[0, 0, 0, 0],
            &[128, 0, 0, 0],
            &[192, 0, 0, 0],
            &[196, 0, 0, 0],
            &[198, 0, 0, 0],
            &[198, 16, 0, 0],
            &[198, 18, 0, 0],
            &[198, 18, 2],
        ];
        assert_eq!(starts, expected);
    }

    #[test]
    fn an_index_gives_its_route_and_next_hop_and_a_cut_one_gives_nothing() {
        let index = [1, 4, 198, 18, 2, 0, 24, 2, 0, 0, 1, 4, 198, 19, 0, 2];
        assert_eq!(route(&index), Some(("198.18.2.0/24".parse().unwrap(), Some([198, 19, 0, 2].into()))));
        assert!((0..10).all(|length| route(&index[..length]).is_none()));
    }
}
