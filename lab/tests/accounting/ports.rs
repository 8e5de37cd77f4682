//! Which end's port is kept, and what a scan costs. `mix` has the port of every way of moving bytes.

use anyhow::Result;
use lab::harness::sandbox::Sandbox;
use lab::netns::network::FORWARD;
use lab::netns::rack;
use ledger::model::service_port::{ServicePort, UDP};
use serde_json::json;

use crate::{DATAGRAMS, Watch, exchange, send_datagrams};

fn run(sandbox: &Sandbox, node: &str, uid: u32, arguments: &str) -> Result<()> {
    sandbox.traffic(node, uid, "sender", arguments)?.start()?.finish().map(drop)
}

#[test]
fn the_listening_end_has_the_port_even_if_that_is_the_higher_one() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "--by port")?;
    exchange(
        &sandbox,
        1001,
        "tcp --bind 198.18.1.2:5432 --connect 198.19.0.1:45000 --send 100000",
        "tcp --listen 198.19.0.1:45000",
    )?;
    exchange(
        &sandbox,
        1002,
        "tcp --listen [2001:db8:1::2]:46000",
        "tcp --bind [2001:db8:2::1]:443 --connect [2001:db8:1::2]:46000 --send 100000",
    )?;
    exchange(
        &sandbox,
        1003,
        "tcp --listen 198.18.1.2:8080 --repeat 50",
        "tcp --connect 198.18.1.2:8080 --send 100 --repeat 50",
    )?;
    // A server that speaks first, to a client's port.
    exchange(
        &sandbox,
        1004,
        "udp --bind 198.18.1.2:7000 --connect 198.19.0.1:47000 --send 1200",
        "udp --listen 198.19.0.1:47000",
    )?;
    let seen = watch.stop()?;
    seen.assert_exact();
    for (uid, protocol, port) in
        [(1001, "tcp", 45_000), (1002, "tcp", 46_000), (1003, "tcp", 8080), (1004, "udp", 7000)]
    {
        let own = seen.claimed(json!({"uid": uid, "protocol": protocol, "port": port}));
        assert!(own[3] > 0 && own == seen.claimed(json!({"uid": uid})), "{uid}: {:#}", seen.summary);
    }
    assert_eq!(seen.claimed(json!({"usual_service": "HTTP"})), seen.claimed(json!({"uid": 1003})));
    Ok(())
}

#[test]
fn forwarded_packets_have_the_port_that_the_ledger_would_choose() -> Result<()> {
    let sandbox = rack::build()?;
    // They come in and go out again by the same cable, and the switch then drops them.
    sandbox.sh(
        "host",
        &format!("{FORWARD}; cd /proc/sys/net/ipv4/conf; echo 0 | tee all/send_redirects eth0/send_redirects"),
    )?;
    sandbox.sh("switch", "ip route add 198.18.9.0/24 via 198.18.1.2; ip rule add iif Ethernet1 blackhole")?;
    let watch = Watch::start(&sandbox, "--by port")?;
    let pairs =
        [[41_000, 53], [900, 2049], [1025, 4791], [7001, 55_000], [40_000, 51_820], [7002, 51_820], [40_001, 55_001]];
    for [from, to] in pairs {
        run(&sandbox, "peer", 0, &format!("udp --bind 198.19.0.1:{from} --connect 198.18.9.9:{to} --send 1200"))?;
    }
    let seen = watch.stop()?;
    for pair in pairs {
        let port = ServicePort::between(UDP, pair).known_port();
        let own = seen.claimed(json!({"kind": "forwarded", "protocol": "udp", "port": port}));
        assert_eq!(own, [1242, 1, 1242, 1], "{pair:?}: {:#}", seen.summary);
    }
    Ok(())
}

#[test]
fn a_scan_in_either_direction_fills_no_table_and_costs_no_owner_its_name() -> Result<()> {
    const SCAN: &str = "--via addressed --ports 3000 --send 30000 --size 10 --persist";
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "--by port --count-entries 128")?;
    run(&sandbox, "peer", 0, &format!("udp --connect 198.18.1.2:10000 {SCAN}"))?;
    send_datagrams(&sandbox, 1001)?;
    run(&sandbox, "host", 1002, &format!("udp --connect 198.19.0.1:10000 {SCAN}"))?;
    send_datagrams(&sandbox, 1003)?;
    let seen = watch.stop()?;
    seen.assert_exact();
    assert_eq!(seen.claimed(json!({"kind": "overflow"})), [0; 4]);
    assert_eq!(seen.claimed(json!({"kind": "kernel", "protocol": "udp"}))[1], 3000);
    assert_eq!(seen.claimed(json!({"uid": 1001, "port": 9000})), DATAGRAMS);
    assert_eq!(seen.claimed(json!({"uid": 1002, "protocol": "udp"}))[3], 3000);
    assert!(seen.claimed(json!({"uid": 1002, "port": null}))[3] > 0, "the scan found room: {:#}", seen.summary);
    assert_eq!(seen.claimed(json!({"uid": 1003})), DATAGRAMS);
    Ok(())
}
