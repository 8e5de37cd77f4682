//! Four users in one encrypted tunnel, two each way. Each one's truth is what it sent, in the tunnel's published format.

use anyhow::Result;
use lab::demo::wan::Moved;
use lab::harness::process::Running;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use lab::netns::rack;
use serde_json::json;

use crate::{Watch, assert_within_a_hundredth};

/// Each end's node, its address on the wire, and the one inside the tunnel.
const ENDS: [(&str, &str, &str); 2] =
    [("host", "198.18.1.2", "198.19.128.1"), ("peer", "198.19.255.2", "198.19.128.2")];
const DATAGRAMS: u64 = 1000;
const PAYLOAD: u64 = 200;
const MTU: u64 = 1408;
const STREAM: u64 = 1_500_000;

/// `on_the_wire` gives the frame that an IP packet of some length becomes.
fn share(sandbox: &Sandbox, watch: Watch, tunnel: &str, inner: [&str; 2], on_the_wire: fn(u64) -> u64) -> Result<()> {
    let [own, far] = inner;
    let small = format!("--send {} --size {PAYLOAD} --megabits 0.8", DATAGRAMS * PAYLOAD);
    let large = format!("--send {STREAM} --megabits 6");
    // The first packet waits for the keys.
    let far_end = sandbox.traffic("peer", 0, "far", &format!("tcp --listen {far}:8999"))?.ready()?;
    sandbox.traffic("host", 1000, "first", &format!("tcp --connect {far}:8999 --send 1"))?.start()?.finish()?;
    far_end.finish()?;
    let _readers = [
        sandbox.traffic("peer", 0, "far", &format!("udp --listen {far}:9001"))?.ready()?,
        sandbox.traffic("host", 1003, "mover", &format!("udp --listen {own}:9003"))?.ready()?,
    ];
    let taker = sandbox.traffic("peer", 0, "far", &format!("tcp --listen {far}:9002"))?.ready()?;
    let giver = sandbox.traffic("peer", 0, "far", &format!("tcp --listen {far}:9004 {large}"))?.ready()?;
    let pusher = sandbox.traffic("host", 1002, "mover", &format!("tcp --connect {far}:9002 {large}"))?.start()?;
    let others = [
        sandbox.traffic("host", 1001, "mover", &format!("udp --connect {far}:9001 {small}"))?.start()?,
        sandbox.traffic("peer", 0, "far", &format!("udp --connect {own}:9003 {small}"))?.start()?,
        sandbox.traffic("host", 1004, "mover", &format!("tcp --connect {far}:9004"))?.start()?,
        taker,
    ];
    let [pushed, pulled] = [pusher.json::<Moved>()?, giver.json()?].map(|moved| {
        // Nearly all its packets are full, and those need no padding.
        let (bytes, frames) = (moved.wire_tx_bytes - 14 * moved.tx_frames, moved.tx_frames);
        bytes + frames * (on_the_wire(MTU) - MTU)
    });
    others.into_iter().try_for_each(|end| end.finish().map(drop))?;
    let seen = watch.stop()?;
    seen.assert_exact();
    let datagrams = DATAGRAMS * on_the_wire(PAYLOAD + 28);
    for (uid, way, truth) in [(1001, 2, datagrams), (1002, 2, pushed), (1003, 0, datagrams), (1004, 0, pulled)] {
        let claimed = seen.claimed(json!({"uid": uid, "program": "mover", "tunnel": tunnel}))[way];
        assert_within_a_hundredth(claimed, truth, &format!("{uid} in {tunnel}"), &seen);
    }
    Ok(())
}

/// It pads to 16 bytes, and adds a header and a tag of 16 each, with UDP, IP and Ethernet.
fn in_wireguard(packet: u64) -> u64 {
    packet.next_multiple_of(16) + 32 + 8 + 20 + 14
}

/// AES-GCM's ESP pads to 4 bytes with a trailer of 2, and adds a header and a vector of 8 each and a tag of 16.
fn in_esp(payload: u64) -> u64 {
    (payload + 2).next_multiple_of(4) + 32 + 20 + 14
}

fn quiet_rack() -> Result<Sandbox> {
    let sandbox = rack::build()?;
    ENDS.iter().try_for_each(|(node, ..)| sandbox.sh(node, "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6"))?;
    Ok(sandbox)
}

fn pair_wireguard(sandbox: &Sandbox, devices: [&str; 2]) -> Result<()> {
    let key = |node: &str| format!("{}/{node}.key", sandbox.folder.display());
    ENDS.iter().try_for_each(|(node, ..)| sandbox.sh(node, &format!("umask 077; wg genkey > {}", key(node))))?;
    for side in 0..2 {
        let ((node, _, inner), (other, outer, far), device) = (ENDS[side], ENDS[1 - side], devices[side]);
        sandbox.sh(node, &format!(
            "wg set {device} listen-port 51820 private-key {} peer $(wg pubkey < {}) endpoint {outer}:51820 allowed-ips {far}/32
             ip address add {inner}/24 dev {device}; ip link set {device} mtu {MTU} up",
            key(node),
            key(other)
        ))?;
    }
    Ok(())
}

const INNER: [&str; 2] = [ENDS[0].2, ENDS[1].2];

#[test]
fn the_users_of_a_tun_device_have_what_its_program_sent_for_them() -> Result<()> {
    let sandbox = quiet_rack()?;
    let watch = Watch::start(&sandbox, "")?;
    // Their control sockets are in one folder for the whole machine.
    let devices = ["h", "p"].map(|end| format!("wg{}{end}", std::process::id()));
    let start = |side: usize| -> Result<Running> {
        let program =
            sandbox.launch("wireguard-go").on(ENDS[side].0).arg("--foreground").arg(&devices[side]).start()?;
        until("wireguard-go", || Ok(sandbox.sh(ENDS[side].0, &format!("wg show {}", devices[side])).ok()))?;
        Ok(program)
    };
    let programs = [start(0)?, start(1)?];
    pair_wireguard(&sandbox, [&devices[0], &devices[1]])?;
    share(&sandbox, watch, &devices[0], INNER, in_wireguard)?;
    programs.into_iter().try_for_each(|program| program.stop().map(drop))
}

#[test]
#[ignore = "needs the kernel's WireGuard"]
fn the_users_of_the_kernels_wireguard_have_their_own() -> Result<()> {
    let sandbox = quiet_rack()?;
    let watch = Watch::start(&sandbox, "")?;
    ENDS.iter().try_for_each(|(node, ..)| sandbox.sh(node, "ip link add wg0 type wireguard"))?;
    pair_wireguard(&sandbox, ["wg0"; 2])?;
    share(&sandbox, watch, "wg0", INNER, in_wireguard)
}

/// `both` is added to each state and policy.
fn pair_ipsec(sandbox: &Sandbox, mode: &str, both: &str) -> Result<()> {
    let key = format!("aead 'rfc4106(gcm(aes))' 0x{} 128", "5a".repeat(20));
    for (side, (host, ..)) in ENDS.iter().enumerate() {
        let mut script = String::new();
        for (direction, from) in [("out", side), ("in", 1 - side)] {
            let ((_, source, inner_source), (_, destination, inner_destination)) = (ENDS[from], ENDS[1 - from]);
            let ends = format!("src {source} dst {destination} proto esp");
            let selector = match mode {
                "tunnel" => format!("src {inner_source} dst {inner_destination}"),
                _ => format!("src {source} dst {destination}"),
            };
            script += &format!(
                "ip xfrm state add {ends} spi {} mode {mode} {key} {both}
                 ip xfrm policy add {selector} dir {direction} {both} tmpl {ends} mode {mode}\n",
                256 + from
            );
        }
        sandbox.sh(host, &script)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs ESP"]
fn the_users_of_ipsec_have_their_own_and_what_is_decrypted_is_not_counted_again() -> Result<()> {
    for way in ["by policy", "by a device", "transport"] {
        let sandbox = quiet_rack()?;
        let watch = Watch::start(&sandbox, "")?;
        for (node, _, inner) in ENDS {
            match way {
                "by policy" => sandbox.sh(node, &format!("ip address add {inner}/24 dev eth0"))?,
                "by a device" => sandbox.sh(node, &format!(
                    "ip link add ipsec0 up mtu 1400 type xfrm dev eth0 if_id 7; ip address add {inner}/24 dev ipsec0"
                ))?,
                _ => {}
            }
        }
        if way == "transport" {
            pair_ipsec(&sandbox, "transport", "")?;
            share(&sandbox, watch, "IPsec", [ENDS[0].1, ENDS[1].1], |packet| in_esp(packet - 20))?;
        } else {
            pair_ipsec(&sandbox, "tunnel", if way == "by a device" { "if_id 7" } else { "" })?;
            share(&sandbox, watch, "IPsec", INNER, in_esp)?;
        }
    }
    Ok(())
}
