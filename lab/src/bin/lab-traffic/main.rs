//! `lab-traffic`: one end of some traffic, in any of the ways that programs move bytes. It says what it moved.
//!
//! It speaks only to the ranges set aside for tests, and always ends by itself.

mod datagrams;
mod kernel;
mod relay;
mod streams;

use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use serde::Serialize;
use socket2::Socket;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Protocol {
    Tcp,
    Udp,
    /// ICMP echo from a datagram socket.
    Ping,
    RawPing,
    /// Frames of an experimental ethertype from a packet socket on eth0.
    Packet,
    /// No traffic: keep a core busy in this program's own code.
    Spin,
    /// The same, but inside the kernel.
    SpinInKernel,
    /// No socket: change every page of --file through a mapping.
    Mapped,
    /// No socket: hold the tap tap0, and pass its frames to and from eth0 in the network namespace --file, as a
    /// hypervisor does with its guest's. It then runs as --hand-uid.
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Via {
    /// send and recv.
    Plain,
    /// sendto and recvfrom, on a socket that is not connected.
    Addressed,
    Vectored,
    Sendfile,
    Splice,
    Uring,
    /// Non-blocking sends, trying again after each refusal.
    Nonblocking,
    /// Everything is peeked at before it is read.
    Peek,
    /// Reads, each after a wait in poll or in epoll.
    Poll,
    Epoll,
}

#[derive(Clone, Parser)]
struct Options {
    protocol: Protocol,
    /// The peer, whom this end approaches
    #[arg(long, value_parser = test_address)]
    connect: Option<SocketAddr>,
    /// The local address: without --connect, to wait on
    #[arg(long, visible_alias = "bind")]
    listen: Option<SocketAddr>,
    /// Bytes to send on each socket; without it, this end receives
    #[arg(long)]
    send: Option<u64>,
    #[arg(long, default_value = "plain")]
    via: Via,
    /// Bytes in each call or datagram
    #[arg(long)]
    size: Option<usize>,
    /// The most that each socket sends a second
    #[arg(long)]
    megabits: Option<f64>,
    /// Microseconds to sleep after each datagram that is read
    #[arg(long, default_value_t = 0)]
    sleep: u64,
    /// Microseconds of CPU time to spend on each
    #[arg(long, default_value_t = 0)]
    work: u64,
    /// Stop sending after this many seconds
    #[arg(long = "for", default_value_t = 120)]
    seconds: u32,
    /// Connections at once
    #[arg(long, default_value_t = 1)]
    streams: u32,
    /// Sockets one after another
    #[arg(long, default_value_t = 1)]
    repeat: u32,
    /// The most new sockets a second
    #[arg(long)]
    per_second: Option<u32>,
    /// Keep all the connections open, and send on each once a second
    #[arg(long)]
    keep: bool,
    /// Go round this many IPv4 addresses, from the peer's upwards
    #[arg(long, default_value_t = 1)]
    spread: u32,
    /// Go round this many ports, from the peer's upwards, as a scan does
    #[arg(long, default_value_t = 1)]
    ports: u16,
    /// Go on sending datagrams when the kernel refuses one
    #[arg(long)]
    persist: bool,
    /// Have the kernel cut each UDP send into datagrams of this size
    #[arg(long)]
    segment: Option<i32>,
    /// Put a destination options header on every IPv6 packet
    #[arg(long)]
    extension_header: bool,
    /// Exit as soon as the kernel has taken the bytes
    #[arg(long)]
    leave: bool,
    /// Close with a reset, which frees the ports at once
    #[arg(long)]
    reset: bool,
    /// With the socket open, wait for the end of standard input
    #[arg(long)]
    hold: bool,
    /// Hand the socket to this copy of the program, run as --hand-uid
    #[arg(long, requires = "hand_uid")]
    hand_to: Option<PathBuf>,
    #[arg(long)]
    hand_uid: Option<u32>,
    #[arg(long)]
    file: Option<PathBuf>,
    /// The socket is standard input
    #[arg(long)]
    inherited: bool,
    /// Do the work in a child with this process id
    #[arg(long)]
    pid: Option<i32>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Moved {
    payload_bytes: u64,
    wire_rx_bytes: u64,
    wire_tx_bytes: u64,
    rx_frames: u64,
    tx_frames: u64,
    sockets: u64,
}

impl std::ops::AddAssign for Moved {
    fn add_assign(&mut self, more: Self) {
        self.payload_bytes += more.payload_bytes;
        self.wire_rx_bytes += more.wire_rx_bytes;
        self.wire_tx_bytes += more.wire_tx_bytes;
        self.rx_frames += more.rx_frames;
        self.tx_frames += more.tx_frames;
        self.sockets += more.sockets;
    }
}

fn test_address(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    let allowed = match address.ip().to_canonical() {
        // 233.252.0.0/24 is the multicast range for tests.
        IpAddr::V4(v4) => v4.is_loopback() || matches!(v4.octets(), [198, 18 | 19, ..] | [233, 252, 0, _]),
        IpAddr::V6(v6) => v6.is_loopback() || matches!(v6.segments(), [0x2001, 0xdb8, ..]),
    };
    ensure!(allowed, "it is not on loopback or in a range for tests");
    Ok(address)
}

/// Holds a loop to a rate, and says when its time is up.
struct Pace {
    started: Instant,
    per_second: Option<f64>,
    length: Duration,
}

impl Pace {
    fn allows(&self, done: u64) -> bool {
        let due = self.per_second.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(done as f64 / rate));
        // In steps of a millisecond, so that sleeping does not cost more than sending.
        if let Some(early) = due.checked_sub(self.started.elapsed()).filter(|early| *early > Duration::from_millis(1)) {
            std::thread::sleep(early);
        }
        self.started.elapsed() < self.length
    }
}

impl Options {
    fn pace(&self, per_second: Option<f64>) -> Pace {
        Pace { started: Instant::now(), per_second, length: Duration::from_secs(self.seconds.into()) }
    }

    fn byte_pace(&self) -> Pace {
        self.pace(self.megabits.map(|megabits| megabits * 125_000.0))
    }

    /// The peer of the `n`th socket or datagram.
    fn peer(&self, n: u64) -> Result<SocketAddr> {
        let mut peer = self.connect.context("give --connect")?;
        if let IpAddr::V4(first) = peer.ip() {
            peer.set_ip(IpAddr::V4((first.to_bits() + u32::try_from(n % u64::from(self.spread))?).into()));
        }
        peer.set_port(peer.port().wrapping_add(u16::try_from(n % u64::from(self.ports))?));
        if self.spread > 1 && n < u64::from(self.spread) { test_address(&peer.to_string()) } else { Ok(peer) }
    }

    fn wait_if_held(&self) {
        if self.hold {
            eprintln!("holding");
            std::io::stdin().read_to_end(&mut Vec::new()).ok();
        }
    }

    /// Moves the bytes on an open socket, or has another user's program do so while this one keeps it open too.
    fn use_socket(&self, socket: &Socket) -> Result<Moved> {
        self.wait_if_held();
        if let Some((program, uid)) = self.hand_to.as_ref().zip(self.hand_uid) {
            let mut child = std::process::Command::new(program);
            let arguments = std::env::args().skip(1).filter(|argument| argument != "--hold");
            child.args(arguments).arg("--inherited").uid(uid).gid(uid).stdin(OwnedFd::from(socket.try_clone()?));
            ensure!(child.stdout(std::process::Stdio::null()).status()?.success(), "the socket's new user failed");
            Ok(Moved::default())
        } else if self.protocol == Protocol::Tcp {
            streams::transfer(socket, self)
        } else {
            datagrams::transfer(socket, self)
        }
    }
}

fn spin(options: &Options) -> Result<Moved> {
    let (pace, mut random, mut buffer) = (options.pace(None), std::fs::File::open("/dev/urandom")?, vec![0; 1 << 20]);
    while pace.allows(0) {
        if options.protocol == Protocol::SpinInKernel {
            random.read_exact(&mut buffer)?;
        }
    }
    Ok(Moved::default())
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(pid) = options.pid {
        kernel::continue_as(pid)?;
    }
    nix::unistd::alarm::set(options.seconds + 180);
    let moved = if options.inherited {
        let socket = Socket::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        Options { hand_to: None, ..options }.use_socket(&socket)?
    } else if matches!(options.protocol, Protocol::Spin | Protocol::SpinInKernel) {
        spin(&options)?
    } else if options.protocol == Protocol::Mapped {
        return Ok(kernel::change_pages(
            &std::fs::File::options().read(true).write(true).open(options.file.context("give --file")?)?,
        )?);
    } else if options.protocol == Protocol::Relay {
        return relay::run(&options);
    } else if options.protocol == Protocol::Tcp {
        streams::run(&options)?
    } else {
        datagrams::run(&options)?
    };
    println!("{}", serde_json::to_string(&moved)?);
    Ok(())
}
