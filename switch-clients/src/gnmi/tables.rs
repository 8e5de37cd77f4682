//! OpenConfig's forwarding tables: the AFT, ARP and IPv6 neighbours, and the MAC table.

use gnmi_proto::Notification;
use ledger::model::port_sample::mac;
use ledger::model::time::Time;

use super::tree::{Change, Trail, changes};
use crate::fib::{Fib, NextHop};
use crate::neighbours::Neighbours;
use crate::news::tidy;

pub const NEIGHBOUR_PATHS: [&str; 5] = [
    "interfaces/interface/subinterfaces/subinterface/ipv4/neighbors/neighbor/state/link-layer-address",
    "interfaces/interface/subinterfaces/subinterface/ipv6/neighbors/neighbor/state/link-layer-address",
    "interfaces/interface/routed-vlan/ipv4/neighbors/neighbor/state/link-layer-address",
    "interfaces/interface/routed-vlan/ipv6/neighbors/neighbor/state/link-layer-address",
    "network-instances/network-instance/fdb/mac-table/entries/entry/interface/interface-ref/state/interface",
];

/// The subscriptions that give the AFT, to be tried in turn. Switches differ in the name of the default instance, in
/// whether they take none, and in the parts that they have.
pub fn route_subscriptions() -> impl Iterator<Item = Vec<String>> {
    const PARTS: [&str; 5] = [
        "/ipv4-unicast/ipv4-entry",
        "/ipv6-unicast/ipv6-entry",
        "/next-hop-groups/next-hop-group",
        "/next-hops/next-hop",
        "/state-synced/state",
    ];
    let of_instance = |key: &'static str| {
        let path = move |part: &&str| format!("network-instances/network-instance{key}/afts{part}");
        [&PARTS[..], &PARTS[..4], &[""]].map(|parts| parts.iter().map(path).collect())
    };
    ["[name=*]", "[name=DEFAULT]", "[name=default]"].into_iter().flat_map(of_instance)
}

fn id(trail: Trail, element: &str, key: &str) -> Option<u64> {
    trail.key(element, key)?.parse().ok()
}

fn change_route(fib: &mut Fib, trail: Trail, change: &Change) -> Option<()> {
    let route = trail.key("ipv4-entry", "prefix").or_else(|| trail.key("ipv6-entry", "prefix"));
    match (change, route) {
        (Change::Leaf(group), _) if trail.ends_with(&["state", "next-hop-group"]) => {
            fib.set_route(route?.parse().ok()?, group.number()?);
        }
        (Change::Deleted, None) => fib.keep_routes(|own| own.addr().is_ipv4() != trail.has("ipv4-unicast")),
        (Change::Deleted, Some(route))
            if ["ipv4-entry", "ipv6-entry", "state", "next-hop-group"].iter().any(|last| trail.ends_with(&[last])) =>
        {
            fib.remove_route(route.parse().ok()?);
        }
        _ => {}
    }
    Some(())
}

fn change_group(fib: &mut Fib, trail: Trail, change: &Change) -> Option<()> {
    let (group, member) = (id(trail, "next-hop-group", "id"), id(trail, "next-hop", "index"));
    let is_all = trail.ends_with(&["next-hop-group"]) || trail.ends_with(&["next-hop-groups"]);
    match change {
        Change::Deleted if is_all => fib.remove_group(group),
        Change::Replaced if is_all => fib.group(group?).clear(),
        Change::Deleted | Change::Replaced if trail.ends_with(&["next-hops"]) => fib.group(group?).remove(None),
        Change::Deleted if trail.ends_with(&["next-hop"]) => fib.group(group?).remove(member),
        Change::Deleted if trail.ends_with(&["backup-active"]) => fib.group(group?).is_on_backup = false,
        Change::Leaf(value) if trail.ends_with(&["backup-active"]) => fib.group(group?).is_on_backup = value.is_true(),
        Change::Leaf(value) if trail.ends_with(&["backup-next-hop-group"]) => fib.group(group?).backup = value.number(),
        Change::Leaf(_) => fib.group(group?).add(member?),
        _ => {}
    }
    Some(())
}

fn change_next_hop(fib: &mut Fib, trail: Trail, change: &Change) -> Option<()> {
    let index = id(trail, "next-hop", "index");
    let is_all = trail.ends_with(&["next-hop"]) || trail.ends_with(&["next-hops"]);
    match change {
        Change::Deleted if is_all => fib.remove_next_hop(index),
        Change::Replaced if is_all => *fib.next_hop(index?) = NextHop::default(),
        Change::Deleted if trail.has("interface-ref") => fib.next_hop(index?).interface = None,
        Change::Leaf(name) if trail.ends_with(&["interface-ref", "state", "interface"]) => {
            fib.next_hop(index?).interface = Some(tidy(&name.text()));
        }
        Change::Leaf(address) if trail.ends_with(&["next-hop", "state", "ip-address"]) => {
            fib.next_hop(index?).address = address.text().parse().ok();
        }
        _ => {}
    }
    Some(())
}

/// Of the default instance alone.
pub fn add_routes(fib: &mut Fib, notification: Notification) {
    changes(notification, |trail, change| {
        let instance = trail.key("network-instance", "name");
        if !trail.has("afts") || instance.is_some_and(|name| !name.eq_ignore_ascii_case("default")) {
            return;
        }
        if trail.has("state-synced") {
            if let (Change::Leaf(value), true) = (change, trail.ends_with(&["ipv4-unicast"])) {
                fib.is_filling = !value.is_true();
            }
        } else if trail.has("ipv4-unicast") || trail.has("ipv6-unicast") {
            change_route(fib, trail, &change);
        } else if trail.has("next-hop-groups") {
            change_group(fib, trail, &change);
        } else if trail.has("next-hops") {
            change_next_hop(fib, trail, &change);
        } else if matches!(change, Change::Deleted) && trail.ends_with(&["afts"]) {
            fib.keep_routes(|_| false);
        }
    });
}

fn change_neighbour(neighbours: &mut Neighbours, trail: Trail, change: Change, at: Time) -> Option<()> {
    let address = || trail.key("neighbor", "ip")?.parse().ok();
    let learnt = || mac(trail.key("entry", "mac-address")?);
    match change {
        Change::Leaf(value) if trail.ends_with(&["state", "link-layer-address"]) => {
            neighbours.add_address(address()?, mac(&value.text())?, &tidy(trail.key("interface", "name")?), at);
        }
        Change::Leaf(port) if trail.ends_with(&["interface-ref", "state", "interface"]) => {
            neighbours.add_mac(learnt()?, &tidy(&port.text()), at);
        }
        Change::Deleted if trail.has("neighbor") => neighbours.remove_address(address()?),
        Change::Deleted => neighbours.remove_mac(learnt()?),
        _ => {}
    }
    Some(())
}

pub fn add_neighbours(neighbours: &mut Neighbours, notification: Notification, at: Time) {
    changes(notification, |trail, change| _ = change_neighbour(neighbours, trail, change, at));
}

#[cfg(test)]
mod tests;
