//! Real faults on the host of a [`rack`]. Each plays for a few seconds, and ends by itself.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::rack;
use crate::harness::process::Running;
use crate::harness::product::Server;
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::{pause, since_epoch};

const SECONDS: u32 = 3;

/// The last core that we may run on. The rest of the lab needs another.
pub fn spare_core() -> Result<usize> {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0))?;
    let cores: Vec<usize> =
        (0..nix::sched::CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap_or(false)).collect();
    cores.last().copied().filter(|_| cores.len() > 1).context("staging a stall takes two cores")
}

fn napi_threads() -> BTreeSet<String> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let threads = processes
        .filter(|one| fs::read_to_string(one.path().join("comm")).is_ok_and(|name| name.starts_with("napi/eth0-")));
    threads.filter_map(|one| one.file_name().into_string().ok()).collect()
}

/// Has the host's eth0 polled by a thread of its own on `core`, under one of `chrt`'s policies.
pub fn pin_polling(sandbox: &Sandbox, core: usize, policy: &str) -> Result<()> {
    let before = napi_threads();
    let threaded = "ethtool -K eth0 gro on > /dev/null; unshare -m sh -ec 'mount -t sysfs none /sys; echo 1 > /sys/class/net/eth0/threaded'";
    sandbox.sh("host", threaded)?;
    let ours: Vec<String> = napi_threads().difference(&before).cloned().collect();
    ensure!(!ours.is_empty(), "the kernel started no NAPI thread for the veth");
    ours.iter().try_for_each(|pid| {
        sandbox.sh("host", &format!("taskset -pc {core} {pid} > /dev/null; chrt --{policy} -p 0 {pid}"))
    })
}

/// A program named `name` that keeps `core` busy, started by `prefix`, such as `chrt --fifo 1`.
pub fn hog(sandbox: &Sandbox, core: usize, prefix: &str, name: &str, kind: &str) -> Result<Running> {
    let pinned = sandbox.launch("taskset").on("host").cgroup(&format!("host/system.slice/{name}.service"));
    pinned
        .args(&format!("-c {core} {prefix}"))
        .arg(sandbox.program(name)?)
        .args(&format!("{kind} --for {SECONDS}"))
        .start()
}

/// A reader on the host's UDP port 9000, as u1002. `habits` are `lab-traffic`'s arguments.
pub fn reader(sandbox: &Sandbox, name: &str, habits: &str) -> Result<Running> {
    sandbox.traffic("host", 1002, name, &format!("udp --listen 198.18.1.2:9000 --via addressed {habits}"))?.ready()
}

/// Datagrams for that port, from the peer.
pub fn stream(sandbox: &Sandbox, megabits: u32) -> Result<Running> {
    let arguments = format!(
        "udp --connect 198.18.1.2:9000 --via addressed --send 1000000000 --megabits {megabits} --for {SECONDS}"
    );
    sandbox.traffic("peer", 0, "source", &arguments)?.start()
}

/// Lets in what the healthy load needs, as a careful host's firewall would. Port 9005 has a listener, and is closed.
fn firewall(sandbox: &Sandbox) -> Result<()> {
    let rules = [
        "ct state invalid drop",
        "ct state established,related accept",
        "ip saddr 198.19.255.2 th dport 9001-9004 accept",
        "meta l4proto { tcp, udp } drop",
    ];
    rules.into_iter().try_for_each(|rule| super::drops::rule(sandbox, "host", "input", rule))
}

/// Bulk TCP both ways, a datagram stream, connections that close and that are cut short, scans that the firewall drops,
/// and a program spinning in and out of the kernel.
pub fn healthy_load(sandbox: &Sandbox, seconds: u32) -> Result<Vec<Running>> {
    firewall(sandbox)?;
    let bulk = "--streams 2 --send 900000000000000";
    let ends = [
        ("peer", "tcp --listen 198.19.0.1:9000 --streams 2".into()),
        ("host", format!("tcp --connect 198.19.0.1:9000 {bulk}")),
        ("host", "tcp --listen 198.18.1.2:9001 --streams 2".into()),
        ("peer", format!("tcp --connect 198.18.1.2:9001 {bulk}")),
        ("host", "udp --listen 198.18.1.2:9002 --via addressed".into()),
        ("peer", "udp --connect 198.18.1.2:9002 --via addressed --send 9000000000 --megabits 1".into()),
        ("host", "tcp --listen 198.18.1.2:9003 --repeat 1000000 --size 256".into()),
        ("peer", "tcp --connect 198.18.1.2:9003 --repeat 1000000 --per-second 50 --send 100 --size 256".into()),
        ("host", "tcp --listen 198.18.1.2:9004 --repeat 1000000 --send 100 --leave".into()),
        ("peer", "tcp --connect 198.18.1.2:9004 --repeat 1000000 --per-second 20 --send 20000 --leave".into()),
        ("host", "tcp --listen 0.0.0.0:9005".into()),
        ("peer", "tcp --bind 198.19.0.66:0 --connect 198.18.1.2:8900 --ports 200 --repeat 1000000 --per-second 100".into()),
        ("peer", "udp --bind 198.19.0.66:0 --connect 198.18.1.2:1 --ports 65000 --via addressed --size 20 --send 9000000000 --megabits 0.2".into()),
    ];
    let start = |(node, arguments): (&str, String)| {
        sandbox.traffic(node, 1001, "load", &format!("{arguments} --for {seconds}"))
    };
    let mut running = ends.into_iter().map(|end| start(end)?.ready()).collect::<Result<Vec<_>>>()?;
    for kind in ["spin", "spin-in-kernel"] {
        running.push(start(("host", kind.into()))?.start()?);
    }
    // They are ended in this order, each sender before its receiver.
    running.reverse();
    Ok(running)
}

/// Runs the healthy load under a real agent and server, and fails if `reconcile host` names a cause.
pub fn soak(seconds: u32) -> Result<()> {
    let sandbox = rack::build()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let mut agent = server.agent("host")?.start()?;
    agent.await_line("counting on")?;
    let (start, load) = (since_epoch().as_secs() + 1, healthy_load(&sandbox, seconds + 20)?);
    pause(Duration::from_secs((seconds + 1).into()))?;
    let question = format!("host host {start}..{}", start + u64::from(seconds));
    drop(load);
    agent.stop()?;
    let ([rx, _, tx, _], answer): (_, Value) = (sandbox.counters("switch", "Ethernet1")?, server.json(&question)?);
    println!(
        "{}\nThe link carried {:.1} Gb/s.",
        server.ask(&question)?,
        (rx + tx) as f64 * 8e-9 / f64::from(seconds + 1)
    );
    ensure!(answer["causes"] == Value::Array(Vec::new()), "a healthy host was given a cause");
    ensure!(answer["notes"].to_string().contains("the firewall dropped"), "the scans were not seen");
    ensure!(answer["coverage"] == 1.0, "the agent missed part of the time");
    Ok(())
}
