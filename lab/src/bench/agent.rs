//! The agent's cost beside nethogs's and beside no monitor, on the same traffic in one run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::sampling;
use crate::harness::process::Running;
use crate::harness::product::Server;
use crate::harness::sandbox::{Sandbox, binary};
use crate::harness::usage::{self, Program};
use crate::harness::waiting::pause;
use crate::netns::rack;

/// The agent's default window, and nethogs's refresh, so that each measurement holds one of either.
const WINDOW: Duration = Duration::from_secs(10);
const WARM_UP: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_secs(1);
const TURNS: usize = 5;

/// Its name, whether the NICs segment, and each end's node and arguments; the first waits for the second.
struct Load(&'static str, bool, [(&'static str, &'static str); 2]);

const BULK: [(&str, &str); 2] =
    [("peer", "tcp --listen 198.19.0.1:9000"), ("host", "tcp --connect 198.19.0.1:9000 --send 9000000000000")];
const LOADS: [Load; 5] = [
    Load("bulk TCP, NICs segment", true, BULK),
    Load("bulk TCP, kernel segments", false, BULK),
    Load(
        "64-byte UDP sent",
        true,
        [
            ("peer", "udp --listen 198.19.0.1:9000"),
            ("host", "udp --connect 198.19.0.1:9000 --size 64 --megabits 51.2 --send 9000000000"),
        ],
    ),
    Load(
        "64-byte UDP received",
        true,
        [
            ("host", "udp --listen 198.18.1.2:9000 --via addressed"),
            ("peer", "udp --connect 198.18.1.2:9000 --size 64 --megabits 51.2 --send 9000000000"),
        ],
    ),
    Load(
        "10,000 connections a second",
        true,
        [
            ("peer", "tcp --listen 0.0.0.0:9000 --repeat 1000000 --size 256"),
            (
                "host",
                "tcp --connect 198.19.0.1:9000 --spread 64 --repeat 1000000 --per-second 10000 --send 100 --size 256",
            ),
        ],
    ),
];

/// Shares of one core, and rates a second.
#[derive(Default)]
struct Cost {
    packets: f64,
    gigabits: f64,
    machine: f64,
    process: f64,
    /// Packets through tc, and all programs' runs and time.
    bpf: (u64, Program),
}

/// The time that all cores were busy.
fn machine_busy() -> Result<Duration> {
    let uptime = std::fs::read_to_string("/proc/uptime")?;
    let [up, idle] =
        [0, 1].map(|n| uptime.split_whitespace().nth(n).and_then(|seconds| seconds.parse::<f64>().ok()).unwrap_or(0.0));
    Ok(Duration::from_secs_f64(up * std::thread::available_parallelism()?.get() as f64 - idle))
}

fn measure(sandbox: &Sandbox, monitor: Option<u32>, length: Duration) -> Result<Cost> {
    let read = || -> Result<_> {
        let of_monitor =
            monitor.map_or((Duration::ZERO, BTreeMap::new()), |pid| (usage::cpu(pid), usage::programs(pid)));
        Ok((sandbox.counters("switch", "Ethernet1")?, machine_busy()?, of_monitor, Instant::now()))
    };
    let (port_before, busy_before, (cpu_before, programs_before), started) = read()?;
    pause(length)?;
    let (port, busy, (cpu, programs), ended) = read()?;
    let seconds = (ended - started).as_secs_f64();
    let rate = |unit: usize| (port[unit] + port[unit + 2] - port_before[unit] - port_before[unit + 2]) as f64 / seconds;
    let mut bpf = (0, Program::default());
    for (id, now) in programs {
        let before = programs_before.get(&id).copied().unwrap_or_default();
        bpf.0 += if now.at_tc { now.runs - before.runs } else { 0 };
        bpf.1.runs += now.runs - before.runs;
        bpf.1.nanos += now.nanos - before.nanos;
    }
    let share = |time: Duration| time.as_secs_f64() / seconds;
    Ok(Cost {
        packets: rate(1),
        gigabits: rate(0) * 8e-9,
        machine: share(busy.saturating_sub(busy_before)),
        process: share(cpu - cpu_before),
        bpf,
    })
}

fn under(
    load: &Load,
    monitor: impl FnOnce(&Sandbox) -> Result<(Option<u32>, Box<dyn std::any::Any>)>,
    length: Duration,
) -> Result<Cost> {
    let Load(_, offload, [first, second]) = load;
    let sandbox = rack::build()?;
    for (node, port) in [("host", "eth0"), ("switch", "Ethernet1"), ("switch", "Ethernet2"), ("peer", "eth0")]
        .into_iter()
        .filter(|_| *offload)
    {
        sandbox.sh(node, &format!("ethtool -K {port} tso on > /dev/null"))?;
    }
    let (pid, _monitor) = monitor(&sandbox)?;
    let start = |(node, arguments): &(&str, &str)| {
        sandbox.traffic(node, 1001, "load", &format!("{arguments} --for 20"))?.ready()
    };
    let ends = [start(first)?, start(second)?];
    pause(WARM_UP)?;
    let cost = measure(&sandbox, pid, length);
    // The sender first, so that neither end sees the other fail.
    ends.into_iter().rev().for_each(drop);
    cost
}

/// `reconcile-agent run` with its defaults, reporting to a real server.
pub(crate) fn agent(sandbox: &Sandbox) -> Result<(Running, Running)> {
    let settings = format!(
        "listen = \"127.0.0.1:0\"\nagent_listen = \"unix:{}/agents.sock\"\n[[site]]\nname = \"far\"\nprefixes = [\"198.19.0.0/16\"]",
        sandbox.folder.display()
    );
    let server = Server::start_with(sandbox, &settings)?;
    let mut agent = server.agent("host")?.start()?;
    agent.await_line("counting on")?;
    Ok((agent, server.process))
}

/// An agent with its defaults and no server: this one, or the release's.
pub(crate) fn lone_agent(sandbox: &Sandbox, program: &Path) -> Result<Running> {
    let launch = sandbox.launch(program).on("host").args("run --interface eth0 --name host --cgroup");
    let launch = launch.arg(sandbox.cgroup.join("host")).arg("--state-dir").arg(sandbox.folder.join("state"));
    let mut agent = launch.arg("--server").arg(format!("unix:{}/none", sandbox.folder.display())).start()?;
    agent.await_line("counting on")?;
    Ok(agent)
}

pub(crate) fn released() -> Result<PathBuf> {
    Sandbox::installed("released/unpacked/usr/bin/reconcile-agent").context("`scripts/released` builds the release")
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn judged(value: f64, most: f64) -> String {
    format!("{value:.3} (target {most}: {})", if value <= most { "met" } else { "MISSED" })
}

/// BPF's nanoseconds a packet, as timed, and its programs' runs a packet.
fn per_packet((packets, timed): (u64, Program)) -> [f64; 2] {
    [timed.nanos, timed.runs].map(|sum| sum as f64 / packets as f64)
}

/// The medians of turns that are taken one after another, since this machine's speed drifts: for empty programs, the
/// release, this agent, and this agent on a host that has a container.
fn in_turns(load: &Load) -> Result<[[f64; 2]; 4]> {
    let own = binary("reconcile-agent")?;
    let mut turns: [Vec<[f64; 2]>; 4] = Default::default();
    for _ in 0..TURNS {
        let empty = |sandbox: &Sandbox| Ok((Some(std::process::id()), Box::new(rack::foreign_tcx(sandbox)?) as _));
        turns[0].push(per_packet(under(load, empty, TURN)?.bpf));
        for (place, program) in [(1, &released()?), (2, &own), (3, &own)] {
            let start = |sandbox: &Sandbox| {
                if place == 3 {
                    sandbox.sh("host", "ip link add pod type veth")?;
                }
                lone_agent(sandbox, program).map(|agent| (Some(agent.pid()), Box::new(agent) as _))
            };
            turns[place].push(per_packet(under(load, start, TURN)?.bpf));
        }
    }
    Ok(turns.map(|all| [0, 1].map(|part| median(all.iter().map(|turn| turn[part]).collect()))))
}

fn compare(load: &Load) -> Result<()> {
    let alone = under(load, |_| Ok((None, Box::new(()))), WINDOW / 2)?;
    let start_nethogs = |sandbox: &Sandbox| {
        let nethogs = sandbox.launch("nethogs").on("host").args("-t -C -d 10 eth0").start();
        nethogs.context("apt-get install nethogs").map(|nethogs| (Some(nethogs.pid()), Box::new(nethogs) as _))
    };
    let nethogs = under(load, start_nethogs, WINDOW)?;
    let timer = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    let ours = under(load, |sandbox| agent(sandbox).map(|both| (Some(both.0.pid()), Box::new(both) as _)), WINDOW)?;
    let [[timing, _], released, own, with_container] = in_turns(load)?;
    drop(timer);

    println!("\n{}", load.0);
    for (name, cost) in [("no monitor", &alone), ("nethogs", &nethogs), ("agent", &ours)] {
        let (machine, process) = (cost.machine * 100.0, cost.process * 100.0);
        println!(
            "  {name:10} {:7.0} packets/s {:6.2} Gb/s   machine {machine:5.1}%   process {process:6.3}%",
            cost.packets, cost.gigabits
        );
    }
    println!("  BPF, in ns a packet; an empty program times at {timing:.0}");
    let net = |[nanos, runs]: [f64; 2]| nanos - runs * timing;
    for (name, turn) in [("the release", released), ("this agent", own), ("with a container", with_container)] {
        println!("    {name:16} {:4.0} ({:4.0} as timed, in {:.2} runs)", net(turn), turn[0], turn[1]);
    }
    println!(
        "    against the release: {}; as timed {:.3}",
        judged(net(own) / net(released), 0.5),
        own[0] / released[0]
    );
    let (packets, timed) = ours.bpf;
    let in_all = |nanos: f64| ours.process + nanos / WINDOW.as_nanos() as f64;
    let [as_timed, ratio] = [timed.nanos as f64, net(per_packet(ours.bpf)) * packets as f64]
        .map(|nanos| (in_all(nanos) / ours.packets) / (nethogs.process / nethogs.packets));
    let [most, most_as_timed] = if load.2 == BULK { [0.1, 0.15] } else { [1.0; 2] };
    println!("  agent and BPF against nethogs's process, packet for packet");
    println!("    {}; as timed {}", judged(ratio, most), judged(as_timed, most_as_timed));
    Ok(())
}

fn live_flows() -> Result<()> {
    let sandbox = rack::build()?;
    let (agent, _server) = agent(&sandbox)?;
    let (peak, _) = usage::resident(agent.pid()).context("the agent ended")?;
    let _peer =
        sandbox.traffic("peer", 0, "load", "tcp --listen 0.0.0.0:9000 --repeat 10000 --keep --for 60")?.ready()?;
    let flows = "tcp --connect 198.19.0.1:9000 --spread 10000 --repeat 10000 --keep --send 100 --for 60";
    let mut flows = sandbox.traffic("host", 1001, "load", flows)?.start()?;
    flows.await_line("all open")?;
    pause(WARM_UP)?;
    // This starts its record of the most that it had resident afresh.
    std::fs::write(format!("/proc/{}/clear_refs", agent.pid()), "5")?;
    let cost = measure(&sandbox, Some(agent.pid()), WINDOW * 3)?;
    let (mut maps, mut now) = (0, 0);
    for _ in 0..5 {
        maps = maps.max(usage::map_memory(agent.pid()));
        now = now.max(usage::resident(agent.pid()).context("the agent ended")?.1);
        pause(WINDOW / 5)?;
    }
    let (most, _) = usage::resident(agent.pid()).context("the agent ended")?;
    let [now, most, peak, maps] = [now, most, peak, maps].map(|bytes| bytes as f64 / 1e6);
    println!("\n10,000 live TCP flows to 10,000 peers, each sending once a second");
    println!(
        "  process {:.3}% of a core; {now:.1} MB resident ({most:.1} as a window closes, {peak:.1} while starting); {maps:.1} MB of maps",
        cost.process * 100.0
    );
    Ok(())
}

/// Runs the parts whose title holds `only`.
pub fn bench(only: &str) -> Result<()> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!("Linux {}, {} cores. Percentages are of one core.", kernel.trim(), std::thread::available_parallelism()?);
    LOADS.iter().filter(|load| load.0.contains(only)).try_for_each(compare)?;
    let parts = [
        ("live connections", live_flows as fn() -> _),
        ("what a program feels", crate::bench::felt::bench),
        ("tracing drops", crate::bench::drops::bench),
        ("sampling a recording", sampling::recorded),
        ("sampling live", sampling::live),
        ("switches: decoding", crate::bench::switches::decoding),
        ("switches: streams", crate::bench::switches::thousand),
        ("switches: routes", crate::bench::routes::bench),
        ("flows: intake", crate::bench::flows::intake),
        ("flows: a scan", crate::bench::flows::scan),
        ("services' points", crate::bench::services::bench),
        ("large fleet: a tenth", || crate::bench::fleet::bench(1000)),
        ("large fleet: whole", || crate::bench::fleet::bench(10_000)),
        ("several servers", || crate::bench::fleet::servers::bench(10_000)),
        ("each part: to 10,000 hosts", || crate::bench::fleet::parts::bench(&[1000, 10_000])),
        ("each part: to 100,000 hosts", || crate::bench::fleet::parts::bench(&[1000, 10_000, 100_000])),
        ("a fabric's books", || crate::bench::fleet::fabric::bench(10_000)),
    ];
    parts.into_iter().filter(|(title, _)| title.contains(only)).try_for_each(|(_, part)| part())
}
