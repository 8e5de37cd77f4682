//! What tracing the kernel's drops costs: for each drop, under a flood, and for packets that get through.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::harness::process::Running;
use crate::harness::product;
use crate::harness::sandbox::Sandbox;
use crate::harness::usage::{self, Program};
use crate::harness::waiting::pause;
use crate::netns::{drops, faults, rack};

const LENGTH: Duration = Duration::from_secs(20);
const MOST_NANOS: f64 = 150.0;
/// Each send is cut into 64 datagrams on the cable, since a call for each would not reach a million a second.
const FLOOD: &str =
    "udp --connect 198.18.1.2:9000 --via addressed --size 1280 --segment 20 --send 900000000000 --for 120";

/// Its name, what is done to each datagram as it comes in, and more arguments for the senders.
const FLOODS: [(&str, &str, &str); 3] = [
    ("from one peer to a listener", "", ""),
    ("a scan of every port", "", "--ports 56000"),
    ("from 32,768 addresses at random", "ip saddr set numgen random mod 32768 offset 3323133952", ""),
];

/// The runs and the time of a process's programs that are `wanted`.
fn timed(pid: u32, wanted: fn(&Program) -> bool) -> [u64; 2] {
    usage::programs(pid)
        .values()
        .filter(|one| wanted(one))
        .fold([0, 0], |[runs, nanos], one| [runs + one.runs, nanos + one.nanos])
}

/// Two senders on the switch, for a host that drops all that they send.
fn flood(sandbox: &Sandbox, (_, rewrite, how): (&str, &str, &str)) -> Result<Vec<Running>> {
    drops::rule(sandbox, "host", "prerouting", "meta l4proto udp drop")?;
    if !rewrite.is_empty() {
        let chain = "add chain netdev lab in { type filter hook ingress device eth0 priority 0; }";
        sandbox.sh("host", &format!("nft 'add table netdev lab; {chain}; add rule netdev lab in {rewrite}'"))?;
    }
    let sender = || sandbox.traffic("switch", 0, "source", &format!("{FLOOD} {how}"))?.ready();
    Ok(vec![sender()?, sender()?, faults::reader(sandbox, "listener", "")?])
}

/// What the kernel's timing gives for a program that does nothing.
fn empty_program() -> Result<f64> {
    let sandbox = rack::build()?;
    let _empty = rack::foreign_tcx(&sandbox)?;
    let _flood = flood(&sandbox, FLOODS[0])?;
    pause(LENGTH / 10)?;
    let [runs, nanos] = timed(std::process::id(), |one| one.at_tc);
    Ok(nanos as f64 / runs as f64)
}

fn under_a_flood(kind: (&str, &str, &str), timing: f64) -> Result<f64> {
    let sandbox = rack::build()?;
    let (agent, server) = super::agent::agent(&sandbox)?;
    let memory = || usage::resident(agent.pid()).map(|(_, now)| (now + usage::map_memory(agent.pid())) as f64 / 1e6);
    pause(LENGTH / 10)?;
    let idle = memory().context("the agent ended")?;
    let _flood = flood(&sandbox, kind)?;
    let (started, [runs_before, nanos_before]) = (Instant::now(), timed(agent.pid(), |one| one.traces));
    let mut sizes = Vec::new();
    for _ in 0..4 {
        pause(LENGTH)?;
        sizes.push(format!("{:.1}", memory().context("the agent ended")?));
    }
    let [runs, nanos] = timed(agent.pid(), |one| one.traces);
    let rate = (runs - runs_before) as f64 / started.elapsed().as_secs_f64();
    let gross = (nanos - nanos_before) as f64 / (runs - runs_before) as f64;
    drop((agent, server));
    let mut preview = product::agent(&sandbox, "host", "preview --interface eth0")?.start()?;
    let report = preview.await_line("whose report has ")?;
    println!("  {}: {rate:.0} drops a second, {:.0} ns each ({gross:.0} as timed)", kind.0, gross - timing);
    println!(
        "    process and maps: {idle:.1} MB before, then {} MB; a report has {}",
        sizes.join(", "),
        report.split('.').next().unwrap_or_default()
    );
    Ok(gross - timing)
}

/// The runs of the tracing programs for each million packets that get through.
fn when_nothing_is_dropped() -> Result<()> {
    let sandbox = rack::build()?;
    let (agent, _server) = super::agent::agent(&sandbox)?;
    let _far = sandbox.traffic("peer", 0, "far", "tcp --listen 198.19.0.1:9000")?.ready()?;
    let _bulk = sandbox
        .traffic("host", 1001, "load", "tcp --connect 198.19.0.1:9000 --send 9000000000000 --for 60")?
        .ready()?;
    pause(LENGTH / 4)?;
    let [_, rx, _, tx] = sandbox.counters("switch", "Ethernet1")?;
    let [runs, _] = timed(agent.pid(), |one| one.traces);
    println!("  bulk TCP: the tracing programs ran {runs} times, on the whole machine, for {} packets", rx + tx);
    Ok(())
}

pub fn bench() -> Result<()> {
    let _timer = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    let timing = empty_program()?;
    println!("\nTracing drops. An empty program times at {timing:.0} ns");
    let costs = FLOODS.into_iter().map(|kind| under_a_flood(kind, timing)).collect::<Result<Vec<f64>>>()?;
    when_nothing_is_dropped()?;
    ensure!(costs.iter().all(|nanos| *nanos <= MOST_NANOS), "a drop costs more than {MOST_NANOS} ns");
    Ok(())
}
