//! pmacct's probe on one port of a node: a real exporter of NetFlow v9.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::harness::process::Running;
use crate::harness::sandbox::Sandbox;

#[derive(Clone, Copy, Debug)]
pub enum Sampling {
    /// It takes one packet in this many at random, and says so in its options.
    OneIn(u32),
    /// It takes every packet, but says that it takes one in this many.
    Misstated(u32),
}

/// A record has the port's ifIndex as its input or as its output, and 0 as the other. Its direction is always 0.
pub struct Probe {
    /// One for each direction, each with a source id of its own.
    daemons: [Running; 2],
}

impl Probe {
    pub fn start(sandbox: &Sandbox, node: &str, port: &str, collector: &str, sampling: Sampling) -> Result<Self> {
        let rate = match sampling {
            Sampling::OneIn(rate) => format!("sampling_rate: {rate}"),
            Sampling::Misstated(rate) => format!("pmacctd_ext_sampling_rate: {rate}"),
        };
        let start = |direction: &str, source_id: u32| {
            let settings = [
                &format!("pcap_interface: {port}"),
                &format!("pcap_direction: {direction}"),
                "pcap_ifindex: sys",
                "plugins: nfprobe",
                "aggregate: src_host, dst_host, src_port, dst_port, proto, in_iface, out_iface",
                &format!("nfprobe_receiver: {collector}"),
                "nfprobe_version: 9",
                &format!("nfprobe_engine: {source_id}"),
                "nfprobe_timeouts: maxlife=1:expint=1:general=1:tcp=1:tcp.fin=1:tcp.rst=1:udp=1:icmp=1",
                &rate,
            ];
            let file = sandbox.folder.join(format!("{node}.{port}.{direction}.pmacct"));
            fs::write(&file, settings.join("\n") + "\n")?;
            let program = Sandbox::installed("unpacked/usr/sbin/pmacctd")?;
            sandbox.launch(program).on(node).arg("-f").arg(file).start()
        };
        let mut daemons = [start("in", 1)?, start("out", 2)?];
        for daemon in &mut daemons {
            daemon.await_line("link type is")?;
            daemon.await_line("Exporting flows to")?;
        }
        Ok(Self { daemons })
    }

    /// Each daemon exports from a child, which only an orderly end takes with it. The exit status says nothing:
    /// it is 1 whenever the daemon notices the child's end before its own.
    pub fn stop(self) -> Result<()> {
        for mut daemon in self.daemons {
            daemon.signal(Signal::SIGINT)?;
            daemon.end()?;
        }
        Ok(())
    }
}
