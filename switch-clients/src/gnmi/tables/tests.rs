use std::time::Duration;

use gnmi_proto::typed_value::Value;
use gnmi_proto::{Path, Update};
use serde_json::json;

use super::*;

const AFTS: &str = "network-instances/network-instance[name=DEFAULT]/afts";

fn text(value: &str) -> Value {
    Value::StringVal(value.to_owned().into())
}

fn entry(path: &str, leaves: &[(&str, Value)]) -> Notification {
    let update = leaves.iter().map(|(leaf, value)| Update::of(Path::of(leaf), value.clone())).collect();
    Notification { prefix: Some(Path::of(path)), update, atomic: true, ..Notification::default() }
}

fn route(prefix: &str, group: u64) -> Notification {
    entry(
        &format!("{AFTS}/ipv4-unicast/ipv4-entry[prefix={prefix}]"),
        &[("state/next-hop-group", Value::UintVal(group))],
    )
}

fn group(id: u64, member: u64) -> Notification {
    let weight = format!("next-hops/next-hop[index={member}]/state/weight");
    entry(&format!("{AFTS}/next-hop-groups/next-hop-group[id={id}]"), &[(&weight, Value::UintVal(1))])
}

fn next_hop(index: u64, port: &str) -> Notification {
    entry(&format!("{AFTS}/next-hops/next-hop[index={index}]"), &[("interface-ref/state/interface", text(port))])
}

fn fib(prefixes: &[&str], all: impl IntoIterator<Item = Notification>) -> Fib {
    let mut fib = Fib::for_prefixes(&Vec::from_iter(prefixes.iter().map(|prefix| prefix.parse().unwrap())));
    all.into_iter().for_each(|one| add_routes(&mut fib, one));
    fib.is_sent = true;
    fib
}

fn shown(fib: &Fib) -> Vec<String> {
    let table = fib.table(|hop| Vec::from_iter(hop.interface.clone())).unwrap();
    table.into_iter().map(|(route, ports)| format!("{route} {}", Vec::from_iter(ports).join(" "))).collect()
}

#[test]
fn only_the_routes_that_hold_a_sites_prefix_or_lie_in_it_are_kept_whatever_comes_first() {
    let routes = ["0.0.0.0/0", "198.18.0.0/15", "198.18.2.0/24", "198.18.2.128/25", "198.18.3.0/24", "203.0.113.0/24"];
    let mut other = route("198.18.2.0/26", 1);
    other.prefix.as_mut().unwrap().elem[1].key[0].value = "red".into();
    let all = routes.map(|prefix| route(prefix, 1)).into_iter().chain([other, group(1, 7), next_hop(7, "Et49")]);
    let kept = ["0.0.0.0/0 Et49", "198.18.0.0/15 Et49", "198.18.2.0/24 Et49", "198.18.2.128/25 Et49"];
    assert_eq!(shown(&fib(&["198.18.2.0/24"], all)), kept);
}

#[test]
fn a_failover_that_changes_only_a_group_or_turns_to_its_backup_moves_its_routes() {
    let all = [next_hop(7, "Et49"), next_hop(8, "Et50"), group(1, 7), group(2, 7), route("198.18.2.0/24", 1)];
    let mut fib = fib(&["198.18.2.0/24"], all);
    add_routes(&mut fib, group(1, 8));
    assert_eq!(shown(&fib), ["198.18.2.0/24 Et50"]);
    let backup = [("backup-next-hop-group", Value::UintVal(2)), ("backup-active", Value::BoolVal(true))];
    add_routes(&mut fib, entry(&format!("{AFTS}/next-hop-groups/next-hop-group[id=1]/state"), &backup));
    assert_eq!(shown(&fib), ["198.18.2.0/24 Et49"]);
    let delete = vec![Path::of(&format!("{AFTS}/ipv4-unicast/ipv4-entry[prefix=198.18.2.0/24]"))];
    add_routes(&mut fib, Notification { delete, ..Notification::default() });
    assert_eq!(shown(&fib), [""; 0]);
}

#[test]
fn a_whole_table_as_json_gives_the_same_and_is_not_used_while_it_is_being_filled() {
    let afts = |is_synced: bool| {
        let members = [7, 8].map(|index| json!({ "index": index.to_string(), "state": { "weight": "1" } }));
        let hops = [(7, "Et49"), (8, "Et50")]
            .map(|(index, port)| json!({ "index": index, "interface-ref": { "state": { "interface": port } } }));
        let tree = json!({
            "openconfig-network-instance:ipv6-unicast": { "ipv6-entry": [{ "prefix": "2001:db8:2::/48", "state": { "next-hop-group": "1" } }] },
            "next-hop-groups": { "next-hop-group": [{ "id": "1", "next-hops": { "next-hop": members } }] },
            "next-hops": { "next-hop": hops },
            "state-synced": { "state": { "ipv4-unicast": is_synced } },
        });
        let update = vec![Update::of(Path::of(&AFTS.to_lowercase()), Value::JsonIetfVal(tree.to_string().into()))];
        Notification { update, ..Notification::default() }
    };
    assert_eq!(shown(&fib(&["2001:db8:2::/48"], [afts(true)])), ["2001:db8:2::/48 Et49 Et50"]);
    assert_eq!(fib(&["2001:db8:2::/48"], [afts(false)]).table(|_| Vec::new()), None);
}

#[test]
fn a_full_table_without_a_default_route_shows_the_way_to_the_internet_and_is_not_kept() {
    let others = (0..2000).map(|n| route(&format!("100.{}.{}.0/24", n / 256, n % 256), 1));
    let all =
        others.chain([group(1, 7), next_hop(7, "Et1"), route("198.19.0.0/30", 2), group(2, 8), next_hop(8, "Et49")]);
    assert_eq!(shown(&fib(&["0.0.0.0/0"], all)), ["0.0.0.0/0 Et1"]);
}

#[test]
fn neighbours_and_macs_are_read_and_one_from_a_tunnel_is_not_this_switchs() {
    let (mut neighbours, at) = (Neighbours::default(), Time::from_secs(100));
    let arp = "interfaces/interface[name=Vlan10]/routed-vlan/ipv4/neighbors/neighbor[ip=198.18.1.7]";
    let learnt = |mac: &str, port: &str| {
        let path = format!(
            "network-instances/network-instance[name=default]/fdb/mac-table/entries/entry[mac-address={mac}][vlan=10]"
        );
        entry(&path, &[("interface/interface-ref/state/interface", text(port))])
    };
    let all = [
        entry(arp, &[("state/link-layer-address", text("02:00:00:00:00:07"))]),
        learnt("02:00:00:00:00:07", "Ethernet3"),
        learnt("02:00:00:00:00:08", "Vxlan1"),
    ];
    all.into_iter().for_each(|one| add_neighbours(&mut neighbours, one, at));
    assert_eq!(neighbours.port_of([198, 18, 1, 7].into()), Some("Ethernet3"));
    assert_eq!(neighbours.tables(at, Duration::from_secs(9)).macs, [([2, 0, 0, 0, 0, 7], "Ethernet3".to_owned())]);
    assert_eq!(neighbours.tables(at + Duration::from_secs(10), Duration::from_secs(9)).arp, []);
}
