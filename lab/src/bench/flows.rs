//! What flow samples cost the server, beside nfdump's collectors on the same stream. The samples are invented.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use gnmi_proto::typed_value::Value;

use super::flow_stream::{CONVERSATIONS, PORTS, Protocol, Stream, Traffic};
use super::switches::of_port;
use crate::harness::product::Server;
use crate::harness::sandbox::{Sandbox, binary};
use crate::harness::usage;
use crate::harness::waiting::pause;
use crate::simulator::feed::psql;
use crate::stand_ins::scripted::{Passes, Scripted, notification};

/// A debug build is given a twentieth of the samples, which only shows that the benchmark works.
const MILLION: u32 = if cfg!(debug_assertions) { 50_000 } else { 1_000_000 };
const LENGTH: Duration = Duration::from_secs(20);
/// Two of the server's windows, in which it stores the last samples.
const STORING: Duration = Duration::from_secs(20);

/// What a collector made of a stream.
struct Intake {
    /// By its own count.
    samples: u64,
    cpu: Duration,
    sending: Duration,
    peak_memory: u64,
    disk: u64,
}

impl Intake {
    fn per_cpu_second(&self) -> f64 {
        self.samples as f64 / self.cpu.as_secs_f64()
    }

    fn describe(&self, stream: &Stream) -> String {
        format!(
            "{} of {} arrived in {:.1} s; {:.0} for each second of CPU; at most {:.0} MB of memory; {:.2} MB more on disk",
            self.samples,
            stream.samples,
            self.sending.as_secs_f64(),
            self.per_cpu_second(),
            self.peak_memory as f64 / 1e6,
            self.disk as f64 / 1e6,
        )
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(UdpSocket::bind("127.0.0.1:0")?.local_addr()?)
}

/// The gNMI side of the switch that the stream is from.
pub fn switch() -> Result<Scripted> {
    let pass = |path: &str, number: u64| -> Vec<_> {
        let port = |index: u32| {
            let name = format!("Ethernet{index}");
            let ifindex = [("state/ifindex", Value::UintVal(index.into()))];
            if path.ends_with("/ifindex") {
                Some(notification(&format!("interfaces/interface[name={name}]"), ifindex))
            } else {
                of_port(path, &name, [number * 1_000_000; 4], "SPEED_100GB")
            }
        };
        (1..=PORTS).filter_map(port).collect()
    };
    Scripted::start("openconfig-interfaces", None, move |_, path| {
        let path = path.to_owned();
        (!pass(&path, 0).is_empty()).then(|| Box::new(move |number| pass(&path, number)) as Passes)
    })
}

/// A new server with the usual settings. Its CPU time includes its database's, and its memory does not.
fn ours(stream: &Stream) -> Result<Intake> {
    let sandbox = Sandbox::new()?;
    let switch = switch()?;
    let collector = free_address()?;
    let configuration = format!(
        "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nflow_listen = '{collector}'\n[[site]]\nname = 'x'
         [[switch]]\nname = 'sw'\nsite = 'x'\ntls = 'off'\ngnmi = '{}'",
        switch.address
    );
    let server =
        Server::start_as(&sandbox, sandbox.launch(binary("reconcile")?).cgroup("server"), None, &configuration)?;
    server.await_sources(1)?;
    let cpu = || usage::cpu_of_cgroup(&sandbox.cgroup.join("server"));
    let disk = || -> Result<u64> {
        Ok(psql(&Server::data_dir(&sandbox), "SELECT pg_database_size(current_database())")?.trim().parse()?)
    };

    let disk_before = disk()?;
    let cpu_before = cpu()?;
    let sending = stream.send(collector)?;
    pause(STORING)?;
    let cpu = cpu()? - cpu_before;
    let (peak_memory, _) = usage::resident(server.process.pid()).context("the server ended")?;
    let status = server.json("status")?;
    let samples = status["flows"]["exporters"][0]["records"].as_u64().unwrap_or(0);
    Ok(Intake { samples, cpu, sending, peak_memory, disk: disk()?.saturating_sub(disk_before) })
}

/// sfcapd or nfcapd, which write every sample to a file and do not compress it.
fn nfdump(stream: &Stream) -> Result<Intake> {
    let sandbox = Sandbox::new()?;
    let program = |name: &str| anyhow::Ok(sandbox.launch(Sandbox::installed(&format!("unpacked/usr/bin/{name}"))?));
    let folder = sandbox.folder.join("flows");
    fs::create_dir(&folder)?;
    let collector = free_address()?;
    let name = match stream.protocol {
        Protocol::Sflow => "sfcapd",
        Protocol::Ipfix => "nfcapd",
    };
    let options = format!("-4 -b {} -p {} -B 8388608 -w", collector.ip(), collector.port());
    let mut daemon = program(name)?.cgroup("nfdump").args(&options).arg(&folder).start()?;
    daemon.await_line("Startup")?;
    let cpu = || usage::cpu_of_cgroup(&sandbox.cgroup.join("nfdump"));

    let cpu_before = cpu()?;
    let sending = stream.send(collector)?;
    pause(Duration::from_secs(1))?;
    let (peak_memory, _) = usage::resident(daemon.pid()).with_context(|| format!("{name} ended"))?;
    daemon.stop()?;
    let cpu = cpu()? - cpu_before;
    let summary = program("nfdump")?.args("-I -R").arg(&folder).start()?.finish()?;
    let samples = summary.lines().find_map(|line| line.strip_prefix("Flows: ")?.parse().ok());
    let disk = fs::read_dir(&folder)?.map(|file| Ok(file?.metadata()?.len())).sum::<Result<u64>>()?;
    Ok(Intake { samples: samples.context("nfdump counts no flows")?, cpu, sending, peak_memory, disk })
}

pub fn intake() -> Result<()> {
    println!("\nFlow samples of {CONVERSATIONS} invented conversations on {PORTS} ports, over loopback");
    let idle = ours(&Stream { protocol: Protocol::Sflow, traffic: Traffic::Usual, samples: 0, length: LENGTH })?.cpu;
    println!("  with no samples, the server and its database take {:.2} s of CPU in as long", idle.as_secs_f64());
    for protocol in [Protocol::Sflow, Protocol::Ipfix] {
        let stream = Stream { protocol, traffic: Traffic::Usual, samples: 4 * MILLION, length: LENGTH };
        let rate = f64::from(stream.samples) / LENGTH.as_secs_f64();
        println!("  {protocol}, {rate:.0} samples a second, {} in a datagram", protocol.samples_a_datagram());
        let ours = ours(&stream)?;
        println!("    the server and its database: {}", ours.describe(&stream));
        let theirs = nfdump(&stream)?;
        println!("    nfdump's collector: {}", theirs.describe(&stream));
        println!(
            "    {:.2} times nfdump's samples for each second of CPU; {:.2} times if that idle work is taken off",
            ours.per_cpu_second() / theirs.per_cpu_second(),
            Intake { cpu: ours.cpu.saturating_sub(idle), ..ours }.per_cpu_second() / theirs.per_cpu_second()
        );
    }
    Ok(())
}

pub fn scan() -> Result<()> {
    println!("\nA scan in sFlow, where every sample has a new address; each line is of a new server");
    let runs = [
        ("no samples", Traffic::Usual, 0),
        ("the usual conversations", Traffic::Usual, MILLION),
        ("a scan", Traffic::Scan, MILLION),
        ("a scan four times as wide", Traffic::Scan, 4 * MILLION),
    ];
    for (title, traffic, samples) in runs {
        let stream = Stream { protocol: Protocol::Sflow, traffic, samples, length: LENGTH };
        println!("  {title}: {}", ours(&stream)?.describe(&stream));
    }
    Ok(())
}
