//! What the agent adds to a program's own calls, with the kernel's timing of BPF off.
//!
//! One thread is both ends, so its core is saturated and every cost of a packet falls into its calls. It takes short
//! turns on hosts with no agent, with empty programs, with the release and with this agent, and each figure is a median.

use std::any::Any;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Instant;

use anyhow::{Context, Result};

use super::agent::{lone_agent, median, released};
use crate::harness::sandbox::{Sandbox, binary};
use crate::netns::rack;

const TURNS: usize = 2000;
/// The calls in a turn. So many datagrams fit in a socket's buffer.
const CALLS: u32 = 100;
const WRITE: usize = 32 << 10;

/// A host, with sockets to its switch: its own first.
struct Host {
    datagrams: [UdpSocket; 2],
    streams: [TcpStream; 2],
    _monitor: Box<dyn Any>,
    _sandbox: Sandbox,
}

/// A socket stays in the cgroup in which it was made.
fn as_the_host<T: Send>(sandbox: &Sandbox, open: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let join = |cgroup: &std::path::Path| std::fs::write(cgroup.join("cgroup.procs"), "0");
    let own = sandbox.cgroup.parent().context("the lab's cgroup is beneath our own")?;
    join(&sandbox.cgroup.join("host"))?;
    let opened = sandbox.within("host", open);
    join(own)?;
    opened
}

impl Host {
    fn with(monitor: impl FnOnce(&Sandbox) -> Result<Box<dyn Any>>) -> Result<Self> {
        let sandbox = rack::build()?;
        sandbox.sh("host", "ethtool -K eth0 tso on > /dev/null")?;
        let monitor = monitor(&sandbox)?;
        let (switch, host) = ("198.18.1.1:9000", "198.18.1.2:9000");
        let (far, listener) =
            sandbox.within("switch", || Ok((UdpSocket::bind(switch)?, TcpListener::bind(switch)?)))?;
        let (own, stream) = as_the_host(&sandbox, || Ok((UdpSocket::bind(host)?, TcpStream::connect(switch)?)))?;
        own.connect(switch)?;
        far.connect(host)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            datagrams: [own, far],
            streams: [stream, listener.accept()?.0],
            _monitor: monitor,
            _sandbox: sandbox,
        })
    }

    /// Nanoseconds for each: a datagram sent, one received with its far end's sending, and a write with its reading.
    fn turn(&mut self, buffer: &mut [u8]) -> Result<[f64; 3]> {
        let timed = |call: &mut dyn FnMut() -> std::io::Result<()>| -> Result<f64> {
            let started = Instant::now();
            (0..CALLS).try_for_each(|_| call())?;
            Ok(started.elapsed().as_nanos() as f64 / f64::from(CALLS))
        };
        let ([own, far], [writer, reader]) = (&self.datagrams, &mut self.streams);
        let sending = timed(&mut || own.send(&[0; 64]).map(drop))?;
        timed(&mut || far.recv(buffer).map(drop))?;
        let receiving = timed(&mut || far.send(&[0; 64]).and_then(|_| own.recv_from(buffer)).map(drop))?;
        let writing = timed(&mut || writer.write_all(buffer).and_then(|()| reader.read_exact(buffer)))?;
        Ok([sending, receiving, writing])
    }
}

pub fn bench() -> Result<()> {
    let agent = |program| Host::with(move |sandbox| Ok(Box::new(lone_agent(sandbox, program)?)));
    let (released, own) = (released()?, binary("reconcile-agent")?);
    let mut hosts = [
        ("no agent", Host::with(|_| Ok(Box::new(())))?, Vec::new()),
        ("empty programs", Host::with(|sandbox| Ok(Box::new(rack::empty_programs(sandbox)?)))?, Vec::new()),
        ("the release", agent(&released)?, Vec::new()),
        ("this agent", agent(&own)?, Vec::new()),
    ];
    let mut buffer = vec![0; WRITE];
    for _ in 0..TURNS {
        for (_, host, turns) in &mut hosts {
            turns.push(host.turn(&mut buffer)?);
        }
    }
    let bare = hosts[0].2.clone();
    let whole = [0, 1, 2].map(|kind| median(bare.iter().map(|turn| turn[kind]).collect()));
    println!("\nWhat a program feels on a saturated core: ns added, and throughput lost");
    println!("  {:14} {:>20} {:>20} {:>20}", "", "64-byte UDP sent", "64-byte UDP received", "32 KiB TCP write");
    println!("  {:14} {:17.0} ns {:17.0} ns {:17.0} ns", hosts[0].0, whole[0], whole[1], whole[2]);
    for (name, _, turns) in &hosts[1..] {
        let [sent, received, written] = [0, 1, 2].map(|kind| {
            let added = median(turns.iter().zip(&bare).map(|(turn, bare)| turn[kind] - bare[kind]).collect());
            format!("{added:+.0} ns {:5.1}%", 100.0 * added / (whole[kind] + added))
        });
        println!("  {name:14} {sent:>20} {received:>20} {written:>20}");
    }
    Ok(())
}
