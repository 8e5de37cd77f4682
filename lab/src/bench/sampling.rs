//! What it costs to look at a host every second: on a recording of a large one, and live beside node_exporter.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ledger::model::time::Time;
use nix::sched::{CloneFlags, setns};

use super::agent;
use crate::harness::sandbox::Sandbox;
use crate::harness::usage;
use crate::harness::waiting::{pause, until};
use crate::netns::rack;
use crate::stand_ins::replay::Replay;

const RECORDED_SECONDS: u32 = 600;
const LIVE_SECONDS: u32 = 60;
const CGROUPS: u32 = 240;
const EXPORTER: &str = "target/unpacked/usr/bin/prometheus-node-exporter";
/// Those that read what the agent reads.
const COLLECTORS: [&str; 8] = ["cpu", "softnet", "schedstat", "ethtool", "netdev", "qdisc", "netstat", "cgroups"];

/// mlx5's names: those of the port, and enough for each of 96 queues to make 20,000.
fn statistics() -> Vec<(String, u64)> {
    let port = [
        "rx_out_of_buffer",
        "rx_discards_phy",
        "rx_crc_errors_phy",
        "rx_pause_ctrl_phy",
        "tx_pause_ctrl_phy",
        "rx_buff_alloc_err",
    ];
    let of_queue =
        |n: usize| if n < 96 { format!("rx{n}_packets") } else { format!("tx{}_counter_{}", n % 96, n / 96) };
    port.map(String::from).into_iter().chain((0..).map(of_queue)).take(20_000).zip(1000..).collect()
}

pub fn recorded() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut replay =
        Replay::new(sandbox.folder.join("host"), ("mlx5_core", ""), statistics(), Time::from_secs(1_800_000_000))?;
    for (n, hierarchy) in (0..CGROUPS).flat_map(|n| [(n, "memory"), (n, "cpu")]) {
        let folder = format!("sys/fs/cgroup/{hierarchy}/kubepods/pod{}/container{n}", n / 4);
        let quota = if n % 4 == 0 { "200000\n" } else { "-1\n" };
        let files = [
            ("cgroup.procs", "4000\n"),
            ("cpu.cfs_quota_us", quota),
            ("cpu.cfs_period_us", "100000\n"),
            ("cpu.stat", "nr_periods 9\nnr_throttled 0\n"),
        ];
        files.iter().try_for_each(|(name, text)| replay.machine.write(&format!("{folder}/{name}"), text))?;
    }
    for _ in 0..RECORDED_SECONDS {
        for core in 0..96 {
            replay.add(&format!("rx{core}_packets"), 1000)?;
            replay.sample(core, 4000, &["copy_user", "tcp_recvmsg", "inet_recvmsg", "do_syscall_64"], 7)?;
        }
        replay.pass(1)?;
    }
    let (each, size) =
        (replay.cost / RECORDED_SECONDS, wire::host::pack(replay.reports.last().context("no report")?).len());
    println!("\nSampling a simulated host: 96 cores, 20,000 statistics, {CGROUPS} containers, {RECORDED_SECONDS} s");
    println!(
        "  {} us a second, {:.3}% of a core; {size} bytes in a healthy report",
        each.as_micros(),
        each.as_secs_f64() * 100.0
    );
    Ok(())
}

fn scrape(sandbox: &Sandbox) -> Result<String> {
    let fetch = || -> Result<String> {
        setns(File::open(sandbox.namespace_path("host"))?, CloneFlags::CLONE_NEWNET)?;
        let (mut stream, mut page) = (TcpStream::connect("127.0.0.1:9100")?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        Ok(stream.read_to_string(&mut page).map(|_| page)?)
    };
    std::thread::scope(|scope| scope.spawn(fetch).join().ok().context("the scrape panicked")?)
}

pub fn live() -> Result<()> {
    let sandbox = rack::build()?;
    let (agent, _server) = agent::agent(&sandbox)?;
    let program = std::fs::canonicalize(EXPORTER).context("node_exporter is not unpacked; run `make bench`")?;
    let options = "--web.listen-address 127.0.0.1:9100 --web.disable-exporter-metrics --collector.disable-defaults";
    let collectors = COLLECTORS.map(|name| format!("--collector.{name}")).join(" ");
    // Its ethtool collector finds the interfaces in /sys, which must therefore be the namespace's.
    let script = format!("mount -t sysfs none /sys; exec {} {options} {collectors}", program.display());
    let exporter = sandbox.launch("unshare").on("host").args("-m sh -ec").arg(script).start()?;
    let page = until("node_exporter to answer", || Ok(scrape(&sandbox).ok()))?;
    ensure!(
        page.contains("node_ethtool_") && page.contains("node_softnet_"),
        "node_exporter lacks its collectors: {}",
        exporter.log()
    );
    let read = || [usage::cpu_of_threads(agent.pid(), "watch"), usage::cpu(agent.pid()), usage::cpu(exporter.pid())];
    let before = read();
    for _ in 0..LIVE_SECONDS {
        scrape(&sandbox)?;
        pause(Duration::from_secs(1))?;
    }
    let after = read();
    let [ours, whole, theirs] = [0, 1, 2].map(|n| ((after[n] - before[n]) / LIVE_SECONDS).as_micros());
    println!("\nSampling this machine once a second, for {LIVE_SECONDS} s");
    println!(
        "  agent {ours} us a sample ({whole} for its whole process); node_exporter {theirs} us a scrape: {:.2}",
        ours as f64 / theirs as f64
    );
    Ok(())
}
