//! Guests on taps, and routers. `lab-traffic relay` stands in for the hypervisor, and a namespace for its guest.

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::sandbox::Sandbox;
use lab::netns::network::FORWARD;
use lab::netns::rack;
use serde_json::{Value, json};

use crate::{Seen, Watch, assert_within_a_hundredth, count_at_the_switch, counted_at_the_switch};

const QEMU_UID: u32 = 64_055;
const LIBVIRTS_CGROUP: &str = "host/machine.slice/machine-qemu\\x2d1\\x2dweb1.scope";
const QUIET: &str = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6";
const BYTES: u32 = 1_000_000;

/// The host has its addresses on the bridge br0, with its NIC.
pub fn bridged_host() -> Result<Sandbox> {
    let sandbox = rack::unaddressed()?;
    sandbox.sh("host", "ip link add br0 type bridge mcast_snooping 0; ip link set eth0 master br0")?;
    rack::address_host(&sandbox, "br0")?;
    rack::address_switch(&sandbox, "Ethernet1")?;
    sandbox.sh("host", &format!("{FORWARD}; {QUIET}"))?;
    Ok(sandbox)
}

/// What the host receives from its one peer, and what it sends there.
pub fn count_both_ways(sandbox: &Sandbox) -> Result<()> {
    count_at_the_switch(sandbox, &["ip saddr 198.19.0.1".into(), "ip daddr 198.19.0.1".into()])
}

#[track_caller]
pub fn assert_all_is(owner: Value, seen: &Seen, sandbox: &Sandbox) {
    seen.assert_exact();
    let ([rx, _, tx, _], truth) = (seen.claimed(owner.clone()), counted_at_the_switch(sandbox).unwrap());
    assert_within_a_hundredth(rx, truth[0], &format!("{owner} received"), seen);
    assert_within_a_hundredth(tx, truth[1], &format!("{owner} sent"), seen);
}

/// `join` puts tap0 to use on `node`, and the guest has host 9 of `network`.
fn boot(sandbox: &Sandbox, node: &str, join: &str, network: u8) -> Result<Running> {
    sandbox.add_node("guest")?;
    sandbox.sh("guest", QUIET)?;
    let relay = format!("relay --hand-uid {QEMU_UID} --file {}", sandbox.namespace_path("guest").display());
    let qemu = sandbox.traffic(node, 0, "qemu-kvm", &relay)?.cgroup(LIBVIRTS_CGROUP).ready()?;
    sandbox.sh(node, &format!("{join}; ip link set tap0 up"))?;
    address(sandbox, "guest", network)?;
    Ok(qemu)
}

fn address(sandbox: &Sandbox, node: &str, network: u8) -> Result<()> {
    let own = format!("ip link set eth0 up; ip address add 198.18.{network}.9/24 dev eth0");
    sandbox.sh(node, &format!("{own}; ip route add default via 198.18.{network}.1"))
}

fn add_a_host_beyond_the_guest(sandbox: &Sandbox) -> Result<()> {
    sandbox.add_node("beyond")?;
    sandbox.sh("beyond", QUIET)?;
    sandbox.cable(("guest", "eth1"), ("beyond", "eth0"))?;
    sandbox.sh("guest", &format!("{FORWARD}; ip address add 198.18.7.1/24 dev eth1"))?;
    sandbox.sh("switch", "ip route add 198.18.7.0/24 via 198.18.1.9")?;
    address(sandbox, "beyond", 7)
}

fn push_and_pull(sandbox: &Sandbox, node: &str) -> Result<()> {
    for (own, far) in [(format!("--send {BYTES}"), String::new()), (String::new(), format!("--send {BYTES}"))] {
        let far = sandbox.traffic("peer", 0, "far", &format!("tcp --listen 198.19.0.1:9000 {far}"))?.ready()?;
        sandbox.traffic(node, 0, "inside", &format!("tcp --connect 198.19.0.1:9000 {own}"))?.start()?.finish()?;
        far.finish()?;
    }
    Ok(())
}

#[test]
fn a_guest_is_named_by_its_taps_process_whether_it_is_bridged_routed_or_behind_nat() -> Result<()> {
    let behind_nat = "ip link add virbr0 up type bridge mcast_snooping 0; ip link set tap0 master virbr0
        ip address add 198.18.3.1/24 dev virbr0; nft add table nat
        nft 'add chain nat out { type nat hook postrouting priority 100; }; add rule nat out ip saddr 198.18.3.9 masquerade'";
    for (join, network) in
        [("ip link set tap0 master br0", 1), ("ip address add 198.18.2.1/24 dev tap0", 2), (behind_nat, 3)]
    {
        let address = format!("198.18.{network}.9");
        let sandbox = bridged_host()?;
        sandbox.sh("switch", "ip route add 198.18.2.0/24 via 198.18.1.2")?;
        count_both_ways(&sandbox)?;
        let watch = Watch::start(&sandbox, "")?;
        let _qemu = boot(&sandbox, "host", join, network)?;
        push_and_pull(&sandbox, "guest")?;
        let owner = json!({"uid": QEMU_UID, "program": "qemu-kvm", "guest": "web1", "guest_address": address});
        assert_all_is(owner, &watch.stop()?, &sandbox);
    }
    Ok(())
}

#[test]
fn a_guest_with_no_tap_here_has_its_address_and_what_it_only_routes_has_no_name() -> Result<()> {
    let sandbox = bridged_host()?;
    // As in KubeVirt, the tap is in a pod.
    sandbox.add_node("pod")?;
    sandbox.sh("pod", QUIET)?;
    sandbox.cable(("host", "veth0"), ("pod", "eth0"))?;
    sandbox.sh("host", "ip link set veth0 master br0")?;
    let join =
        "ip link add br0 up type bridge mcast_snooping 0; ip link set eth0 master br0; ip link set tap0 master br0";
    let _qemu = boot(&sandbox, "pod", join, 1)?;
    add_a_host_beyond_the_guest(&sandbox)?;
    count_both_ways(&sandbox)?;
    for (node, options, guest) in
        [("guest", "", json!("198.18.1.9")), ("beyond", "", Value::Null), ("guest", "--without guests", Value::Null)]
    {
        sandbox.sh("switch", "nft delete table inet truth")?;
        count_both_ways(&sandbox)?;
        let watch = Watch::start(&sandbox, options)?;
        push_and_pull(&sandbox, node)?;
        assert_all_is(json!({"kind": "forwarded", "guest": guest, "guest_address": guest}), &watch.stop()?, &sandbox);
    }
    Ok(())
}

#[test]
fn what_a_guest_routes_for_others_is_forwarded() -> Result<()> {
    let sandbox = bridged_host()?;
    let _qemu = boot(&sandbox, "host", "ip link set tap0 master br0", 1)?;
    add_a_host_beyond_the_guest(&sandbox)?;
    count_both_ways(&sandbox)?;
    let watch = Watch::start(&sandbox, "")?;
    push_and_pull(&sandbox, "beyond")?;
    assert_all_is(json!({"kind": "forwarded", "program": "by guest web1", "guest": null}), &watch.stop()?, &sandbox);
    Ok(())
}
