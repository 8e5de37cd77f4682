//! Offloads, stacked devices, and devices that come and go.

use anyhow::Result;
use lab::demo::wan::Moved;
use lab::netns::rack;
use serde_json::json;

use crate::{DATAGRAMS, FIELDS, Watch, exchange, port_counters, send_datagrams};

fn push_and_pull(sandbox: &lab::harness::sandbox::Sandbox, peer: &str) -> Result<()> {
    let (connect, listen) = (format!("tcp --connect {peer}:9000"), format!("tcp --listen {peer}:9000"));
    exchange(sandbox, 1001, &format!("{connect} --send 3000000"), &listen)?;
    exchange(sandbox, 1001, &connect, &format!("{listen} --send 3000000"))
}

#[test]
fn the_count_is_that_of_the_wire_with_gso_and_gro_on_or_off() -> Result<()> {
    let sandbox = rack::build()?;
    for state in ["on", "off"] {
        sandbox.sh(
            "host",
            &format!(
                "ethtool -K eth0 gso {state} gro {state}; ip link set eth0 gso_max_segs {}",
                if state == "on" { 65535 } else { 1 }
            ),
        )?;
        let watch = Watch::start(&sandbox, "")?;
        let far = sandbox.traffic("peer", 0, "far", "tcp --listen 198.19.0.1:9000")?.ready()?;
        let sent: Moved =
            sandbox.traffic("host", 1002, "mover", "tcp --connect 198.19.0.1:9000 --send 3000000")?.start()?.json()?;
        far.finish()?;
        push_and_pull(&sandbox, "[2001:db8:2::1]")?;
        let seen = watch.stop()?;
        seen.assert_exact();
        assert!(seen.claimed(json!({"uid": 1002}))[2].abs_diff(sent.wire_tx_bytes) < 3000);
    }
    Ok(())
}

#[test]
fn an_interface_is_followed_when_it_is_renamed_vanishes_and_appears_again() -> Result<()> {
    let sandbox = rack::build()?;
    let mut watch = Watch::on(&sandbox, &[], "--interface eth0")?;
    send_datagrams(&sandbox, 1001)?;
    sandbox.sh("host", "ip link set eth0 down; ip address flush eth0; ip link set eth0 name lan0")?;
    rack::address_host(&sandbox, "lan0")?;
    send_datagrams(&sandbox, 1002)?;
    lab::harness::waiting::pause(std::time::Duration::from_millis(2500))?;
    sandbox.sh("host", "ip link delete lan0")?;
    sandbox.cable(("host", "eth0"), ("switch", "Ethernet1"))?;
    rack::address_host(&sandbox, "eth0")?;
    rack::address_switch(&sandbox, "Ethernet1")?;
    watch.top.await_line("now also counting on eth0")?;
    send_datagrams(&sandbox, 1003)?;
    let seen = watch.stop()?;
    assert_eq!([1001, 1002, 1003].map(|uid| seen.claimed(json!({ "uid": uid }))), [DATAGRAMS; 3]);
    assert!(seen.summary["interfaces"]["lan0"]["tx_bytes"].as_u64() >= Some(DATAGRAMS[2]));
    Ok(())
}

#[test]
#[ignore = "needs bonding and 802.1Q"]
fn a_vlan_on_a_bond_counts_once_on_the_members() -> Result<()> {
    let sandbox = rack::unaddressed()?;
    sandbox.cable(("host", "eth1"), ("switch", "Ethernet3"))?;
    for (node, members) in [("host", "eth0 eth1"), ("switch", "Ethernet1 Ethernet3")] {
        sandbox.sh(
            node,
            &format!(
                "ip link add bond0 type bond mode balance-rr; echo 1 > /proc/sys/net/ipv6/conf/bond0/disable_ipv6
             for member in {members}; do ip link set $member down; ip link set $member master bond0; done
             ip link set bond0 up; ip link add link bond0 name bond0.7 type vlan id 7"
            ),
        )?;
    }
    rack::address_host(&sandbox, "bond0.7")?;
    rack::address_switch(&sandbox, "bond0.7")?;
    for options in ["", "--interface bond0.7 --interface bond0 --interface eth0"] {
        let watch = Watch::on(&sandbox, &["Ethernet1", "Ethernet3"], options)?;
        let each_port = || ["Ethernet1", "Ethernet3"].map(|port| port_counters(&sandbox, &[port]).unwrap());
        let before = each_port();
        push_and_pull(&sandbox, "198.19.0.1")?;
        let seen = watch.stop()?;
        seen.assert_exact();
        assert_eq!(seen.claimed(json!({"uid": 1001})), seen.port);
        let members = seen.summary["interfaces"].as_object().unwrap();
        assert_eq!(members.keys().collect::<Vec<_>>(), ["eth0", "eth1"]);
        // Taking turns shares out frames, not bytes: one member may get every short tail of a write.
        for ((member, before), after) in members.values().zip(before).zip(each_port()) {
            let claimed = FIELDS.map(|field| member[field].as_u64().unwrap());
            assert_eq!(claimed, std::array::from_fn(|n| after[n] - before[n]));
            assert!(claimed.iter().all(|&count| count > 0));
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs Geneve, GRE and IP in IP"]
fn traffic_inside_other_tunnels_has_its_owner() -> Result<()> {
    let sandbox = rack::build()?;
    for (n, kind) in (130..).zip(["geneve id 7", "gre local LOCAL", "ipip local LOCAL"]) {
        for (node, own, local, remote) in
            [("host", 1, "198.18.1.2", "198.19.255.2"), ("peer", 2, "198.19.255.2", "198.18.1.2")]
        {
            sandbox.sh(node, &format!(
                "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6; ip link add t{n} up mtu 1400 type {} remote {remote}
                 ip address add 198.19.{n}.{own}/24 dev t{n}",
                kind.replace("LOCAL", local)
            ))?;
        }
    }
    let watch = Watch::start(&sandbox, "")?;
    (130..133).try_for_each(|n| push_and_pull(&sandbox, &format!("198.19.{n}.2")))?;
    let seen = watch.stop()?;
    seen.assert_exact();
    let named = seen.claimed(json!({"uid": 1001}));
    assert!((named[0] + named[2]) * 1000 >= (seen.port[0] + seen.port[2]) * 999, "{:#}", seen.summary);
    Ok(())
}
