//! Every way of moving bytes at once. Each case has its own user, program and peer address; its truth is what the
//! switch's firewall counted for that address.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::sandbox::Sandbox;
use lab::netns::network::FORWARD;
use lab::netns::rack;
use serde_json::{Value, json};

use crate::Watch;

/// The program's name, its node, its arguments and the peer's. P4 and P6 stand for the case's address and port at
/// the peer, and PORT for that port alone.
type Case = (&'static str, &'static str, &'static str, &'static str);

const TAKE: &str = "tcp --listen P4";
const GIVE: &str = "tcp --listen P4 --send 6000000";
const SINK: &str = "udp --listen P4";

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("write", "host", "tcp --connect P4 --send 6000000", TAKE),
    ("writev", "host", "tcp --connect P4 --send 6000000 --via vectored", TAKE),
    ("sendfile", "host", "tcp --connect P4 --send 6000000 --via sendfile", TAKE),
    ("splice-out", "host", "tcp --connect P4 --send 6000000 --via splice", TAKE),
    ("uring-out", "host", "tcp --connect P4 --send 6000000 --via uring", TAKE),
    ("refused-sends", "host", "tcp --connect P4 --send 8000000 --via nonblocking", "tcp --listen P4 --hold"),
    ("exits-early", "host", "tcp --connect P4 --send 100000 --leave", "tcp --listen P4 --hold"),
    ("read", "host", "tcp --connect P4", GIVE),
    ("peek", "host", "tcp --connect P4 --via peek", "tcp --listen P4 --send 6000000 --size 1000"),
    ("splice-in", "host", "tcp --connect P4 --via splice", GIVE),
    ("uring-in", "host", "tcp --connect P4 --via uring", GIVE),
    ("server", "host", "tcp --listen 198.18.1.2:PORT --repeat 50", "tcp --bind A4:0 --connect 198.18.1.2:PORT --send 1000 --repeat 50"),
    ("v6", "host", "tcp --connect P6", "tcp --listen P6 --send 6000000"),
    ("v4-mapped", "host", "tcp --connect [::ffff:A4]:PORT", GIVE),
    ("v6-options-out", "host", "tcp --connect P6 --send 6000000 --extension-header", "tcp --listen P6"),
    ("v6-options-in", "host", "udp --listen [::]:PORT", "udp --bind P6 --connect [2001:db8:1::2]:PORT --send 600000 --extension-header"),
    ("udp", "host", "udp --connect P4 --send 600000", SINK),
    ("udp-unconnected", "host", "udp --connect P6 --send 60000 --size 10 --via addressed", "udp --listen P6"),
    ("udp-gso", "host", "udp --connect P4 --send 600000 --size 12100 --segment 1200", SINK),
    ("udp-only-reads", "host", "udp --listen 0.0.0.0:PORT", "udp --bind P4 --connect 198.18.1.2:PORT --send 600000"),
    ("fragments-out", "host", "udp --connect P4 --send 600000 --size 6000", SINK),
    ("fragments-in", "host", "udp --listen 0.0.0.0:PORT", "udp --bind P4 --connect 198.18.1.2:PORT --send 600000 --size 6000"),
    ("fragments6-out", "host", "udp --connect P6 --send 600000 --size 6000", "udp --listen P6"),
    ("fragments6-in", "host", "udp --listen [::]:PORT", "udp --bind P6 --connect [2001:db8:1::2]:PORT --send 600000 --size 6000"),
    ("ping", "host", "ping --connect P4 --send 120000", ""),
    ("ping6", "host", "ping --connect P6 --send 120000", ""),
    ("raw-ping", "host", "raw-ping --connect P4 --send 120000", ""),
    ("packet-socket", "host", "packet --send 120000", ""),
    ("multicast-out", "host", "udp --connect GROUP:PORT --send 600000", ""),
    ("multicast-in", "host", "udp --listen GROUP:PORT", "udp --bind 198.18.1.1:0 --connect GROUP:PORT --send 600000"),
    ("old-sender", "host", "tcp --connect P4 --send 6000000 --hold", TAKE),
    ("old-reader", "host", "tcp --connect P4", "tcp --listen P4 --send 6000000 --hold"),
    ("old-listener", "host", "tcp --listen 0.0.0.0:PORT", "tcp --bind P4 --connect 198.18.1.2:PORT --send 6000000"),
    ("old-udp", "nat", "udp --listen 0.0.0.0:PORT", "udp --bind P4 --connect 198.18.1.2:PORT --send 600000"),
    ("handed-sender", "host", "tcp --listen 0.0.0.0:PORT --send 6000000 HAND", "tcp --bind P4 --connect 198.18.1.2:PORT"),
    ("handed-reader", "host", "tcp --listen 0.0.0.0:PORT HAND", "tcp --bind P4 --connect 198.18.1.2:PORT --send 16000000 --megabits 80 --hold"),
    ("handed-udp", "host", "udp --listen 0.0.0.0:PORT --via addressed HAND", "udp --bind P4 --connect 198.18.1.2:PORT --send 1200000 --megabits 2"),
    ("bridged", "bridged", "tcp --connect P4", GIVE),
    ("routed-in", "routed", "tcp --connect P4", GIVE),
    ("routed-out", "routed", "udp --connect P4 --send 600000 --size 3000", SINK),
    ("routed-reads", "routed", "udp --listen 0.0.0.0:PORT", "udp --bind P4 --connect 198.18.2.2:PORT --send 600000"),
    ("nat-in", "nat", "tcp --connect P4", GIVE),
    ("nat-out", "nat", "tcp --connect P4 --send 6000000", TAKE),
    ("nat6-out", "nat", "udp --connect P6 --send 600000", "udp --listen P6"),
    ("nat-ping", "nat", "ping --connect P4 --send 120000", ""),
    ("nat-server", "nat", "tcp --listen 0.0.0.0:PORT --send 6000000", "tcp --bind P4 --connect 198.18.1.2:PORT"),
    ("nat-only-reads", "nat", "udp --listen 0.0.0.0:PORT", "udp --bind P4 --connect 198.18.1.2:PORT --send 600000"),
    ("vxlan-out", "host", "tcp --connect INNER:PORT --send 6000000", "tcp --listen INNER:PORT"),
    ("vxlan-in", "routed", "tcp --connect INNER:PORT", "tcp --listen INNER:PORT --send 6000000"),
    ("short-lived", "host", "tcp --connect P4 --send 10000 --leave", "tcp --listen P4 --repeat 100"),
];

fn uid(n: usize) -> u32 {
    // Raw sockets, packet sockets and sending IPv6 options need root.
    if ["raw-ping", "packet-socket", "v6-options-out"].contains(&CASES[n].0) {
        0
    } else {
        2000 + u32::try_from(n).unwrap()
    }
}

fn expand(sandbox: &Sandbox, n: usize, text: &str) -> Result<String> {
    let (own, hand) = (n + 1, format!("--hand-to {} --hand-uid {}", sandbox.program(CASES[n].0)?.display(), uid(n)));
    let text = text.replace("P4", "A4:PORT").replace("P6", "[A6]:PORT").replace("PORT", &(9000 + own).to_string());
    let text = text
        .replace("A4", &format!("198.19.0.{own}"))
        .replace("A6", &format!("2001:db8:2::{own}"))
        .replace("GROUP", &format!("233.252.0.{own}"));
    Ok(text.replace("INNER", &format!("198.19.{}.2", 128 + own)).replace("HAND", &hand))
}

/// The host's NIC is in a bridge, and it has a container on the bridge, a routed one and one behind NAT.
fn build() -> Result<Sandbox> {
    let sandbox = rack::unaddressed()?;
    let pings = "echo 0 65535 > /proc/sys/net/ipv4/ping_group_range";
    sandbox.sh("host", &format!("{FORWARD}; {pings}; ethtool -K eth0 gro on; ip link add br0 type bridge mcast_snooping 0; ip link set eth0 master br0"))?;
    rack::address_host(&sandbox, "br0")?;
    rack::address_switch(&sandbox, "Ethernet1")?;
    for (node, net) in [("bridged", 1), ("routed", 2), ("nat", 3)] {
        sandbox.add_node(node)?;
        let join = if net == 1 {
            "ip link set bridged master br0".into()
        } else {
            format!("ip address add 198.18.{net}.1/24 dev {node}; ip address add 2001:db8:{net}0::1/64 dev {node}")
        };
        sandbox.sh(
            "host",
            &format!("ip link add {node} up type veth peer name eth0 netns {}; {join}", sandbox.namespace(node)),
        )?;
        let own = if net == 1 { 3 } else { 2 };
        sandbox.sh(
            node,
            &format!(
                "{pings}; echo 1 > /proc/sys/net/ipv6/conf/eth0/mldv2_unsolicited_report_interval; ip link set eth0 up
             ip address add 198.18.{net}.{own}/24 dev eth0; ip route add default via 198.18.{net}.1
             ip address add 2001:db8:{net}0::2/64 dev eth0; ip route add default via 2001:db8:{net}0::1"
            ),
        )?;
    }
    let (mut published, mut rules, mut tunnels) = (String::new(), String::new(), [String::new(), String::new()]);
    for (n, (name, node, arguments, _)) in CASES.iter().enumerate() {
        let add = |text: &mut String, line: &str| expand(&sandbox, n, line).map(|line| writeln!(text, "{line}"));
        if *node == "nat" && arguments.contains("--listen") {
            add(&mut published, "ip daddr 198.18.1.2 meta l4proto { tcp, udp } th dport PORT dnat ip to 198.18.3.2")??;
        }
        for (chain, side) in [("rx", "saddr"), ("tx", "daddr")] {
            add(&mut rules, &format!("add counter inet truth {chain}{n}"))??;
            for address in [format!("ip {side} A4"), format!("ip6 {side} A6"), "ip daddr GROUP".into()] {
                add(&mut rules, &format!("add rule inet truth {chain} {address} counter name {chain}{n}"))??;
            }
        }
        for (side, ends) in ["local 198.18.1.2 remote A4", "local A4 remote 198.18.1.2"]
            .into_iter()
            .enumerate()
            .filter(|_| name.starts_with("vxlan"))
        {
            let (net, port) = (129 + n, if *node == "host" { 4789 } else { 4800 });
            add(
                &mut tunnels[side],
                &format!(
                    "ip link add vx{n} up mtu 1450 type vxlan id {n} {ends} dstport {port}; ip address add 198.19.{net}.{}/24 dev vx{n}",
                    side + 1
                ),
            )??;
            if side == 1 && *node == "routed" {
                add(
                    &mut tunnels[1],
                    &format!("ip rule add from INNER table 7; ip route add default via 198.19.{net}.1 table 7"),
                )??;
            }
        }
    }
    let no_v6 = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6";
    sandbox.sh("peer", &format!("{no_v6}\n{}", tunnels[1]))?;
    sandbox.sh("host", &format!(
        "{no_v6}\n{}nft -f - <<END\ntable inet nat {{
            chain in {{ type nat hook prerouting priority -100;\n{published}}}
            chain out {{ type nat hook postrouting priority 100; ip saddr 198.18.3.2 masquerade; ip6 saddr 2001:db8:30::2 masquerade; }}
         }}\nEND",
        tunnels[0]
    ))?;
    sandbox.sh(
        "switch",
        &format!(
            "ip route add 198.18.2.0/24 via 198.18.1.2; nft -f - <<END\ntable inet truth {{
            chain rx {{ type filter hook postrouting priority 0; oifname != Ethernet1 accept; }}
            chain tx {{ type filter hook prerouting priority 0; iifname != Ethernet1 accept; }}
         }}\n{rules}END"
        ),
    )?;
    Ok(sandbox)
}

/// A case's two ends, as far as they have been started.
#[derive(Default)]
struct Ends {
    own: Option<Running>,
    far: Option<Running>,
}

/// The first to start must outlive the last, which under emulation starts minutes later.
fn lasting(sandbox: &Sandbox, n: usize, arguments: &str) -> Result<String> {
    Ok(format!("{} --for 600", expand(sandbox, n, arguments)?))
}

fn start_own(sandbox: &Sandbox, n: usize) -> Result<Running> {
    let (name, node, arguments, _) = CASES[n];
    let arguments = lasting(sandbox, n, arguments)?;
    let launch = match name {
        "short-lived" => {
            let script = format!("for n in $(seq 100); do {} {arguments}; done", sandbox.program(name)?.display());
            sandbox.launch("sh").on(node).user(uid(n)).arg("-ec").arg(script)
        }
        _ if name.starts_with("handed") => sandbox.traffic(node, 0, "superserver", &arguments)?,
        _ => sandbox.traffic(node, uid(n), name, &arguments)?,
    };
    let mut own = launch.cgroup(&format!("host/{node}")).ready()?;
    if name == "handed-udp" {
        own.await_line("reading")?;
    }
    Ok(own)
}

fn start_far(sandbox: &Sandbox, n: usize) -> Result<Option<Running>> {
    let (name, .., arguments) = CASES[n];
    let node = if name == "multicast-in" { "switch" } else { "peer" };
    (!arguments.is_empty())
        .then(|| sandbox.traffic(node, 0, "far", &lasting(sandbox, n, arguments)?)?.ready())
        .transpose()
}

/// Returns the bytes that had the right user and program, and all that the port counted.
fn play(options: &str) -> Result<(u64, u64, Vec<String>)> {
    let sandbox = build()?;
    let mut all: Vec<Ends> = CASES.iter().map(|_| Ends::default()).collect();
    let listens = |n: usize| CASES[n].2.contains("--listen");
    let start_first = |n: usize, ends: &mut Ends| -> Result<()> {
        ends.far = if listens(n) { None } else { start_far(&sandbox, n)? };
        ends.own = Some(start_own(&sandbox, n)?);
        Ok(())
    };
    let old = |n: usize| CASES[n].0.starts_with("old");
    all.iter_mut().enumerate().filter(|(n, _)| old(*n)).try_for_each(|(n, ends)| start_first(n, ends))?;
    crate::quiet(&sandbox, &["Ethernet1"])?;
    sandbox.sh("switch", "nft reset counters > /dev/null")?;

    let watch = Watch::start(&sandbox, &format!("--by port {options}"))?;
    for (n, ends) in all.iter_mut().enumerate() {
        if !old(n) {
            start_first(n, ends)?;
        }
        if listens(n) {
            ends.far = start_far(&sandbox, n)?;
        }
    }
    for ((name, ..), Ends { own, far }) in CASES.iter().zip(&mut all) {
        let own = own.as_mut().unwrap();
        match *name {
            "handed-reader" => drop(own.await_line("reading")?),
            "exits-early" => assert!(own.end()?.status.success()),
            _ => own.release(),
        }
        far.iter_mut().for_each(Running::release);
    }
    // Those that only read datagrams never end by themselves.
    let mut readers = Vec::new();
    for ((.., own_arguments, far_arguments), Ends { own, far }) in CASES.iter().zip(all) {
        for (end, arguments) in [(own, own_arguments), (far, far_arguments)] {
            if arguments.starts_with("udp --listen") {
                readers.extend(end)
            } else {
                end.map(Running::finish).transpose()?;
            }
        }
    }
    let seen = watch.stop()?;
    let total = seen.claimed(json!({}));
    eprintln!("claims {total:?}, port {:?}; readers hook: {}", seen.port, seen.hook("readers", "active"));
    for (claimed, counted) in total.into_iter().zip(seen.port) {
        assert!(claimed.abs_diff(counted) * 10_000 <= counted, "{claimed} is not within 0.01% of {counted}");
    }

    let counters: Value = serde_json::from_str(&sandbox.sh_output("switch", "nft -j list counters")?)?;
    let counters = counters["nftables"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| &item["counter"])
        .filter(|counter| counter.is_object());
    let truths: HashMap<&str, u64> = counters
        .map(|c| (c["name"].as_str().unwrap(), c["bytes"].as_u64().unwrap() + 14 * c["packets"].as_u64().unwrap()))
        .collect();
    let (mut right, mut poor) = (0, Vec::new());
    for (n, (name, ..)) in CASES.iter().enumerate() {
        let truth = if *name == "packet-socket" {
            [0, 120_000]
        } else {
            ["rx", "tx"].map(|side| truths[&*format!("{side}{n}")])
        };
        let [rx, _, tx, _] = seen.claimed(json!({"kind": "process", "uid": uid(n), "program": name}));
        assert!(truth[0] + truth[1] > 50_000, "{name} moved nothing");
        right += rx.min(truth[0]) + tx.min(truth[1]);
        let (protocol, port) = match CASES[n].2.split(' ').next().unwrap() {
            "packet" => (None, None),
            "ping" | "raw-ping" => (Some(if *name == "ping6" { "icmpv6" } else { "icmp" }), None),
            protocol => (Some(protocol), Some(9001 + n)),
        };
        let on_its_port = seen.claimed(json!({"uid": uid(n), "program": name, "protocol": protocol, "port": port}));
        assert_eq!([on_its_port[0], on_its_port[2]], [rx, tx], "{name} has other ports: {:#}", seen.summary);
        if [rx, tx] != truth {
            eprintln!("{name}: claimed {:?}, truth {truth:?}", [rx, tx]);
        }
        if (rx.abs_diff(truth[0]) + tx.abs_diff(truth[1])) * 100 > truth[0] + truth[1] {
            poor.push(format!("{name}: claimed {:?}, truth {truth:?}", [rx, tx]));
        }
    }
    let all = seen.port[0] + seen.port[2];
    eprintln!("{right} of {all} bytes ({:.4}%) have the right user and program", right as f64 * 100.0 / all as f64);
    Ok((right, all, poor))
}

#[test]
fn claims_match_the_port_and_have_the_right_user_and_program() -> Result<()> {
    let (right, all, poor) = play("")?;
    assert!(poor.is_empty(), "more than 1% off: {poor:#?}");
    assert!(right * 1000 >= all * 999);
    Ok(())
}

#[test]
fn a_flow_table_of_16_entries_still_matches_the_port_and_names_nearly_everything() -> Result<()> {
    let (right, all, poor) = play("--flow-entries 16")?;
    assert!(right * 100 >= all * 95, "{poor:#?}");
    Ok(())
}
