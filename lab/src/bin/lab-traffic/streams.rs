//! TCP.

use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use io_uring::IoUring;
use nix::fcntl::{SpliceFFlags, splice};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{MsgFlags, recv};
use socket2::{Domain, Socket, Type};

use crate::kernel::Waiter;
use crate::{Moved, Options, Via, kernel};

/// A header with nothing but padding in it.
pub fn add_extension_header(socket: &Socket) -> std::io::Result<()> {
    kernel::set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_DSTOPTS, &[0, 0, 1, 4, 0, 0, 0, 0])
}

fn open(address: SocketAddr, options: &Options) -> Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if options.extension_header {
        add_extension_header(&socket)?;
    }
    if let Some(local) = options.listen {
        socket.set_reuse_address(true)?;
        socket.bind(&local.into())?;
    }
    Ok(socket)
}

/// Moves up to a buffer's worth each time it is called, in one of the ways of [`Via`].
struct Mover<'a> {
    socket: &'a Socket,
    via: Via,
    buffer: Vec<u8>,
    ring: Option<IoUring>,
    file: Option<File>,
    pipe: Option<(std::io::PipeReader, std::io::PipeWriter)>,
    waiter: Waiter<'a>,
}

impl<'a> Mover<'a> {
    fn new(socket: &'a Socket, via: Via, size: usize) -> Result<Self> {
        let waiter = Waiter::new(socket, via)?;
        let mut mover = Self { socket, via, buffer: vec![0; size], ring: None, file: None, pipe: None, waiter };
        match via {
            Via::Uring => mover.ring = Some(IoUring::new(4)?),
            Via::Splice => mover.pipe = Some(std::io::pipe()?),
            Via::Sendfile => {
                mover.file.insert(memfd_create(c"payload", MFdFlags::empty())?.into()).write_all(&mover.buffer)?
            }
            _ => {}
        }
        Ok(mover)
    }

    fn send(&mut self, most: usize) -> Result<usize> {
        let part = &mut self.buffer[..most];
        Ok(if let Some(ring) = &mut self.ring {
            kernel::through_ring(ring, self.socket, part, true)?
        } else if let Some(file) = &self.file {
            nix::sys::sendfile::sendfile(self.socket, file, Some(&mut 0), most)?
        } else if let Some((out, into)) = &mut self.pipe {
            let taken = into.write(&part[..most.min(32_768)])?;
            let mut left = taken;
            while left > 0 {
                left -= splice(&*out, None, self.socket, None, left, SpliceFFlags::empty())?;
            }
            taken
        } else if self.via == Via::Vectored {
            self.socket.send_vectored(&[IoSlice::new(&part[..most / 2]), IoSlice::new(&part[most / 2..])])?
        } else {
            match self.socket.send_with_flags(part, if self.via == Via::Nonblocking { libc::MSG_DONTWAIT } else { 0 }) {
                Err(full) if full.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(1));
                    0
                }
                sent => sent?,
            }
        })
    }

    fn receive(&mut self) -> std::io::Result<usize> {
        if let Some(ring) = &mut self.ring {
            return kernel::through_ring(ring, self.socket, &mut self.buffer, false);
        } else if let Some((out, into)) = &mut self.pipe {
            let moved = splice(self.socket, None, &*into, None, self.buffer.len(), SpliceFFlags::empty())?;
            return out.read_exact(&mut self.buffer[..moved]).map(|()| moved);
        } else if self.via == Via::Peek {
            recv(std::os::fd::AsRawFd::as_raw_fd(self.socket), &mut self.buffer, MsgFlags::MSG_PEEK)?;
        }
        self.waiter.wait()?;
        self.socket.read(&mut self.buffer)
    }
}

pub fn transfer(socket: &Socket, options: &Options) -> Result<Moved> {
    let size = options.size.unwrap_or(65_536);
    let (mut mover, pace, mut payload) = (Mover::new(socket, options.via, size)?, options.byte_pace(), 0);
    if options.inherited {
        eprintln!("reading");
    }
    if let Some(total) = options.send {
        while payload < total && pace.allows(payload) {
            payload += mover.send(usize::try_from(total - payload)?.min(size))? as u64;
        }
        if options.leave {
            return Ok(Moved { payload_bytes: payload, sockets: 1, ..Moved::default() });
        }
        socket.shutdown(Shutdown::Write)?;
    }
    // To the peer's close. For a sender that is the sign that everything has arrived.
    loop {
        match mover.receive() {
            Ok(0) => break,
            Ok(bytes) => payload += bytes as u64,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => break,
            Err(error) => return Err(error.into()),
        }
    }
    if options.reset {
        socket.set_linger(Some(Duration::ZERO))?;
    }
    // Ethernet, IP, and TCP with timestamps.
    let address = options.connect.or(options.listen).context("give --connect or --listen")?;
    let headers = 14 + if address.ip().to_canonical().is_ipv4() { 20 } else { 40 } + 32;
    let [(received, rx_frames), (sent, tx_frames)] = kernel::tcp_counts(socket)?;
    let (wire_rx_bytes, wire_tx_bytes) = (received + rx_frames * headers, sent + tx_frames * headers);
    Ok(Moved { payload_bytes: payload, wire_rx_bytes, wire_tx_bytes, rx_frames, tx_frames, sockets: 1 })
}

/// Sends on each socket once a second, if this end sends, until the time is up.
fn keep(sockets: &[Socket], options: &Options) -> Result<Moved> {
    eprintln!("all open");
    let (pace, message) =
        (options.pace(Some(sockets.len() as f64)), vec![0; usize::try_from(options.send.unwrap_or(0))?]);
    let mut moved = Moved { sockets: sockets.len() as u64, ..Moved::default() };
    for (socket, _) in sockets.iter().cycle().zip((0..).take_while(|&done| pace.allows(done))) {
        moved.payload_bytes += if message.is_empty() { 0 } else { socket.send(&message)? as u64 };
    }
    Ok(moved)
}

pub fn run(options: &Options) -> Result<Moved> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let listener =
        options.listen.filter(|_| options.connect.is_none()).map(|local| open(local, options)).transpose()?;
    listener.iter().try_for_each(|listener| listener.listen(4096))?;
    eprintln!("ready");
    let connection = |n: u64| -> Result<Socket> {
        if let Some(listener) = &listener {
            return Ok(listener.accept()?.0);
        }
        let peer = options.peer(n)?;
        let socket = open(peer, options)?;
        if options.ports > 1 {
            // A scan sends one SYN, and waits for nothing.
            socket.connect_timeout(&peer.into(), Duration::from_millis(1)).ok();
        } else {
            socket.connect(&peer.into())?;
        }
        Ok(socket)
    };
    let stream = || -> Result<Moved> {
        let (mut moved, mut kept, pace) =
            (Moved::default(), Vec::new(), options.pace(options.per_second.map(f64::from)));
        for n in (0..options.repeat.into()).take_while(|&done| pace.allows(done)) {
            let socket = connection(n)?;
            if options.keep {
                kept.push(socket);
            } else if options.ports == 1 {
                moved += options.use_socket(&socket)?;
            }
        }
        if options.keep { keep(&kept, options) } else { Ok(moved) }
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..options.streams).map(|_| scope.spawn(stream)).collect();
        let mut moved = stream()?;
        for other in others {
            moved += other.join().ok().context("a stream panicked")??;
        }
        Ok(moved)
    })
}
