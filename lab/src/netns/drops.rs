//! Real faults in the stack of a [`rack`](super::rack)'s host, each with the one cause that it must get.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::faults::reader;
use crate::harness::process::Running;
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::pause;

/// The address that the peer sends from.
const PEER: &str = "198.19.255.2";
const FAR: &str = "198.19.0.1";

pub struct Scene {
    pub name: &'static str,
    pub cause: &'static str,
    /// The address and the program that the answer must name, where the kernel knows them.
    pub peer: Option<&'static str>,
    pub victim: Option<&'static str>,
    /// What is wrong before anyone watches: a node, and a script for it.
    pub before: Option<(&'static str, &'static str)>,
    pub play: fn(&Sandbox) -> Result<()>,
}

/// One rule, in a chain of its own at `hook`.
pub fn rule(sandbox: &Sandbox, node: &str, hook: &str, rule: &str) -> Result<()> {
    let chain = format!("add chain inet lab {hook} {{ type filter hook {hook} priority 0; }}");
    sandbox.sh(node, &format!("nft 'add table inet lab; {chain}; add rule inet lab {hook} {rule}'"))
}

/// Datagrams for four seconds, whatever comes of them.
fn datagrams(sandbox: &Sandbox, node: &str, to: &str, how: &str) -> Result<()> {
    let arguments = format!("udp --connect {to} --via addressed --persist --send 1000000000 --for 4 {how}");
    sandbox.traffic(node, 1001, "sender", &arguments)?.start()?.finish().map(drop)
}

fn to_a_reader(sandbox: &Sandbox, how: &str) -> Result<()> {
    let _reader = reader(sandbox, "listener", "")?;
    datagrams(sandbox, "peer", "198.18.1.2:9000", how)
}

/// A connection from the host that keeps sending. The sender comes first, so that it is ended first.
fn upload(sandbox: &Sandbox) -> Result<[Running; 2]> {
    let far = sandbox.traffic("peer", 0, "far", &format!("tcp --listen {FAR}:9000"))?.ready()?;
    let arguments = format!("tcp --connect {FAR}:9000 --send 1000000000 --megabits 4");
    Ok([sandbox.traffic("host", 1001, "sender", &arguments)?.ready()?, far])
}

/// Until the host's TCP has timed out four times more, which under emulation takes longer.
fn await_timeouts(sandbox: &Sandbox) -> Result<()> {
    let timeouts = || -> Result<u64> {
        let line = sandbox.sh_output("host", "nstat -asz TcpExtTCPTimeouts | awk '/Tcp/ { print $2 }'")?;
        Ok(line.trim().parse()?)
    };
    let before = timeouts()?;
    crate::harness::waiting::until("TCP to time out", || {
        pause(Duration::from_millis(300))?;
        Ok((timeouts()? >= before + 4).then_some(()))
    })
}

fn filtered_in(sandbox: &Sandbox) -> Result<()> {
    rule(sandbox, "host", "input", "udp dport 9000 drop")?;
    to_a_reader(sandbox, "--megabits 1")
}

fn filtered_out(sandbox: &Sandbox) -> Result<()> {
    rule(sandbox, "host", "output", "tcp dport 9000 drop")?;
    let _ends = upload(sandbox)?;
    await_timeouts(sandbox)
}

fn filtered_while_open(sandbox: &Sandbox) -> Result<()> {
    let _server = sandbox.traffic("host", 1002, "listener", "tcp --listen 198.18.1.2:9000")?.ready()?;
    let _client =
        sandbox.traffic("peer", 0, "far", "tcp --connect 198.18.1.2:9000 --send 1000000000 --megabits 4")?.ready()?;
    pause(Duration::from_secs(1))?;
    rule(sandbox, "host", "input", "tcp dport 9000 drop")?;
    pause(Duration::from_secs(5))
}

fn routed_elsewhere(sandbox: &Sandbox) -> Result<()> {
    let script = format!(
        "ip link add spare up type veth; ip route add {PEER} dev spare; echo 1 > /proc/sys/net/ipv4/conf/eth0/rp_filter
         echo 0 > /proc/sys/net/ipv4/conf/all/rp_filter"
    );
    sandbox.sh("host", &script)?;
    to_a_reader(sandbox, "--megabits 1")
}

fn sending(sandbox: &Sandbox) -> Result<()> {
    datagrams(sandbox, "host", &format!("{FAR}:9000"), "--megabits 1")
}

fn sending_by_ipv6(sandbox: &Sandbox) -> Result<()> {
    datagrams(sandbox, "host", "[2001:db8:2::9]:9000", "--megabits 1")
}

fn without_a_route(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("host", "ip route delete default")?;
    sending(sandbox)
}

fn with_nowhere_to_forward(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("switch", "ip route add 198.18.7.0/24 via 198.18.1.2")?;
    sandbox.sh(
        "host",
        "echo 1 > /proc/sys/net/ipv4/ip_forward; ip route delete default; ip route add 198.19.0.0/16 via 198.18.1.1",
    )?;
    datagrams(sandbox, "peer", "198.18.7.7:9000", "--megabits 1")
}

fn behind_a_dead_gateway(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("host", "ip route replace default via 198.18.1.77")?;
    sending(sandbox)
}

fn with_wrong_checksums(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("peer", "ethtool -K eth0 tx off > /dev/null")?;
    rule(sandbox, "switch", "forward", "udp dport 9000 udp checksum set 1")?;
    to_a_reader(sandbox, "--megabits 1")
}

fn too_long_for_the_host(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("host", "ip link set eth0 mtu 1300")?;
    to_a_reader(sandbox, "--megabits 1 --size 1400")
}

fn too_long_for_the_switch(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("host", "ip link set eth0 mtu 9000")?;
    datagrams(sandbox, "host", &format!("{FAR}:9000"), "--megabits 4 --size 4000")
}

fn into_a_black_hole(sandbox: &Sandbox) -> Result<()> {
    rule(sandbox, "switch", "forward", "meta length gt 1300 drop")?;
    let _ends = upload(sandbox)?;
    await_timeouts(sandbox)
}

fn cut_off_on_the_way(sandbox: &Sandbox) -> Result<()> {
    let _ends = upload(sandbox)?;
    pause(Duration::from_secs(2))?;
    rule(sandbox, "switch", "forward", "drop")?;
    await_timeouts(sandbox)
}

/// The switch's port goes down three times, under a steady stream.
pub fn flapping(sandbox: &Sandbox) -> Result<()> {
    let arguments = format!("udp --connect {FAR}:9000 --via addressed --persist --send 1000000000 --megabits 1");
    let _stream = sandbox.traffic("host", 1001, "sender", &arguments)?.ready()?;
    sandbox.sh(
        "switch",
        "for time in 1 2 3; do ip link set Ethernet1 down; sleep 1; ip link set Ethernet1 up; sleep 1; done",
    )
}

const fn scene(name: &'static str, cause: &'static str, play: fn(&Sandbox) -> Result<()>) -> Scene {
    Scene { name, cause, peer: None, victim: None, before: None, play }
}

impl Scene {
    const fn after(self, node: &'static str, script: &'static str) -> Self {
        Self { before: Some((node, script)), ..self }
    }

    const fn between(self, victim: &'static str, peer: &'static str) -> Self {
        Self { victim: Some(victim), peer: Some(peer), ..self }
    }
}

/// These stay within the rack's namespaces.
pub const SCENES: [Scene; 17] = [
    scene("filtered-in", "firewall_drop", filtered_in).between("listener", PEER),
    scene("filtered-out", "firewall_drop", filtered_out).between("sender", FAR),
    scene("filtered-while-open", "firewall_drop", filtered_while_open).between("listener", PEER),
    scene("routed-elsewhere", "reverse_path", routed_elsewhere).between("listener", PEER),
    scene("no-route", "no_route", without_a_route).between("sender", FAR),
    Scene { peer: Some("198.18.7.7"), ..scene("nowhere-to-forward", "no_route", with_nowhere_to_forward) },
    scene("dead-gateway", "neighbour_failure", behind_a_dead_gateway).between("sender", "198.18.1.77"),
    scene("dead-ipv6-gateway", "neighbour_failure", sending_by_ipv6)
        .after("host", "ip route replace default via 2001:db8:1::77")
        .between("sender", "2001:db8:1::77"),
    scene("blackhole-route", "no_route", sending)
        .after("host", "ip route add blackhole 198.19.0.0/24")
        .between("sender", FAR),
    scene("unreachable-ipv6", "no_route", sending_by_ipv6)
        .after("host", "ip route add unreachable 2001:db8:2::/64")
        .between("sender", "2001:db8:2::9"),
    scene("unplugged", "link_flap", |_| pause(Duration::from_secs(2)))
        .after("switch", "ip link set Ethernet1 down; sleep 1"),
    scene("wrong-checksums", "bad_checksum", with_wrong_checksums).between("listener", PEER),
    scene("too-long-in", "mtu_mismatch", too_long_for_the_host),
    scene("too-long-out", "mtu_mismatch", too_long_for_the_switch),
    scene("black-hole", "mtu_mismatch", into_a_black_hole).between("sender", FAR),
    scene("cut-off", "unexplained", cut_off_on_the_way).between("sender", FAR),
    scene("flapping", "link_flap", flapping),
];

/// A reader whose cgroup allows its sockets less memory than their buffers take. Needs the memory controller on cgroup v1.
pub const SHORT_OF_MEMORY: Scene = scene("short-of-memory", "memory_pressure", |sandbox| {
    let limited = sandbox.cgroup_v1("memory")?.context("the memory controller is not on cgroup v1")?.join("limited");
    fs::write(limited.join("memory.kmem.tcp.limit_in_bytes"), "32768")?;
    let script =
        format!("echo 0 > {}/cgroup.procs; exec \"$0\" udp --listen 198.18.1.2:9000 --sleep 50000", limited.display());
    let _reader = sandbox.launch("sh").on("host").arg("-ec").arg(script).arg(sandbox.program("listener")?).ready()?;
    datagrams(sandbox, "peer", "198.18.1.2:9000", "--megabits 1")
})
.between("listener", PEER);

/// A setting of the whole machine, which is put back when this is dropped.
pub struct Setting(String, String);

impl Setting {
    /// Refused anywhere but in the guests of `lab/kernels/run`.
    pub fn change(name: &str, value: &str) -> Result<Self> {
        ensure!(std::env::var_os("LAB_GUEST").is_some(), "{name} is the whole machine's; run this by lab/kernels/run");
        let path = format!("/proc/sys/net/{name}");
        let before = fs::read_to_string(&path)?;
        fs::write(&path, value)?;
        Ok(Self(path, before))
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.0, &self.1).ok();
    }
}

/// Keeps `count` connections from the peer to the host open and tracked.
pub fn tracked_connections(sandbox: &Sandbox, count: u32) -> Result<[Running; 2]> {
    rule(sandbox, "host", "input", "ct state established accept")?;
    let server = sandbox
        .traffic("host", 0, "crowd", &format!("tcp --listen 198.18.1.2:9001 --repeat {count} --keep"))?
        .ready()?;
    let mut client = sandbox
        .traffic("peer", 0, "far", &format!("tcp --connect 198.18.1.2:9001 --repeat {count} --keep"))?
        .start()?;
    client.await_line("all open")?;
    Ok([client, server])
}

fn with_conntrack_full(sandbox: &Sandbox) -> Result<()> {
    let _crowd = tracked_connections(sandbox, 100)?;
    let _limit = Setting::change("netfilter/nf_conntrack_max", "100")?;
    to_a_reader(sandbox, "--megabits 1")?;
    pause(Duration::from_secs(2))
}

fn with_neighbours_full(sandbox: &Sandbox) -> Result<()> {
    sandbox.sh("host", "ip route add 198.18.64.0/21 dev eth0")?;
    let _limit = Setting::change("ipv4/neigh/default/gc_thresh3", "32")?;
    datagrams(sandbox, "host", "198.18.64.1:9000", "--megabits 1 --spread 400")
}

fn with_tcp_out_of_memory(sandbox: &Sandbox) -> Result<()> {
    // The peer shares the limit, so it sends what it already holds: its buffers fill while the switch holds them back.
    let _server =
        sandbox.traffic("host", 1002, "listener", "tcp --listen 198.18.1.2:9000 --streams 8 --hold")?.ready()?;
    sandbox.sh("switch", "tc qdisc add dev Ethernet1 root tbf rate 500kbit burst 8k limit 2m")?;
    let _client =
        sandbox.traffic("peer", 0, "far", "tcp --connect 198.18.1.2:9000 --streams 8 --send 100000000")?.ready()?;
    pause(Duration::from_secs(2))?;
    let _limit = Setting::change("ipv4/tcp_mem", "1 2 3")?;
    pause(Duration::from_secs(6))
}

/// These change the whole machine's settings.
pub const SCENES_OF_A_GUEST: [Scene; 3] = [
    scene("conntrack-full", "conntrack_full", with_conntrack_full).between("listener", PEER),
    Scene { victim: Some("sender"), ..scene("neighbours-full", "neighbour_failure", with_neighbours_full) },
    scene("tcp-memory", "memory_pressure", with_tcp_out_of_memory),
];
