//! UDP, ICMP echo and raw frames.

use std::io::Read;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};
use socket2::{Domain, Socket, Type};

use crate::{Moved, Options, Protocol, Via, kernel, streams};

/// Set aside by the IEEE for local experiments.
const ETHERTYPE: [u8; 2] = [0x88, 0xb5];

fn open(options: &Options, n: u64) -> Result<Socket> {
    if options.protocol == Protocol::Packet {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        kernel::bind_packet_socket(&socket, nix::net::if_::if_nametoindex("eth0")?)?;
        return Ok(socket);
    }
    let address = options.connect.or(options.listen).context("give --connect or --listen")?;
    let icmp = Some(if address.is_ipv4() { socket2::Protocol::ICMPV4 } else { socket2::Protocol::ICMPV6 });
    let (kind, protocol) = match options.protocol {
        Protocol::Ping => (Type::DGRAM, icmp),
        Protocol::RawPing => (Type::RAW, icmp),
        _ => (Type::DGRAM, None),
    };
    let socket = Socket::new(Domain::for_address(address), kind, protocol)?;
    if let Some(local) = options.listen {
        socket.bind(&local.into())?;
        if let IpAddr::V4(group) = local.ip()
            && group.is_multicast()
        {
            socket.join_multicast_v4(&group, &Ipv4Addr::UNSPECIFIED)?;
        }
    }
    if let Some(size) = options.segment {
        kernel::set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, &size.to_ne_bytes())?;
    }
    if options.extension_header {
        streams::add_extension_header(&socket)?;
    }
    if options.connect.is_some() && options.via != Via::Addressed {
        socket.connect(&options.peer(n)?.into())?;
    }
    Ok(socket)
}

fn message(options: &Options) -> Vec<u8> {
    let mut message = vec![0; options.size.unwrap_or(1200)];
    match options.protocol {
        Protocol::Packet => {
            message[..14].copy_from_slice(&[&[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2][..], &ETHERTYPE].concat())
        }
        // An echo request with id 1. The kernel fills in the checksum for all but a raw IPv4 socket.
        Protocol::Ping | Protocol::RawPing if options.connect.is_some_and(|peer| peer.is_ipv6()) => message[0] = 128,
        Protocol::Ping | Protocol::RawPing => message[..6].copy_from_slice(&[8, 0, 0xf7, 0xfe, 0, 1]),
        _ => {}
    }
    message
}

fn dawdle(options: &Options) -> Result<()> {
    let used = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
    if options.work > 0 {
        let done = used()? + Duration::from_micros(options.work);
        while used()? < done {}
    }
    std::thread::sleep(Duration::from_micros(options.sleep));
    Ok(())
}

/// A receiver runs until it is stopped or its time is up.
pub fn transfer(mut socket: &Socket, options: &Options) -> Result<Moved> {
    let (pace, mut moved) = (options.byte_pace(), Moved { sockets: 1, ..Moved::default() });
    let Some(total) = options.send else {
        let (mut buffer, mut unread) = (vec![0; 65_536], vec![MaybeUninit::uninit(); 65_536]);
        socket.set_read_timeout(Some(Duration::from_millis(200)))?;
        let waiter = kernel::Waiter::new(socket, options.via)?;
        eprintln!("reading");
        while pace.allows(0) {
            waiter.wait()?;
            let read = if options.via == Via::Addressed {
                socket.recv_from(&mut unread).map(|(bytes, _)| bytes)
            } else {
                socket.read(&mut buffer)
            };
            moved.payload_bytes += read.unwrap_or(0) as u64;
            dawdle(options)?;
        }
        return Ok(moved);
    };
    let message = message(options);
    for n in 0.. {
        if moved.payload_bytes >= total || !pace.allows(moved.payload_bytes) {
            break;
        }
        let sent = if options.via == Via::Addressed {
            socket.send_to(&message, &options.peer(n)?.into())
        } else {
            socket.send(&message)
        };
        moved.payload_bytes += if options.persist { message.len() } else { sent? } as u64;
        if matches!(options.protocol, Protocol::Ping | Protocol::RawPing) {
            socket.recv(&mut [MaybeUninit::uninit(); 64])?;
        }
    }
    Ok(moved)
}

pub fn run(options: &Options) -> Result<Moved> {
    let (mut moved, pace) = (Moved::default(), options.pace(options.per_second.map(f64::from)));
    for n in (0..options.repeat.into()).take_while(|&done| pace.allows(done)) {
        let socket = open(options, n)?;
        if n == 0 {
            eprintln!("ready");
        }
        moved += options.use_socket(&socket)?;
    }
    Ok(moved)
}
