//! The calls that no safe wrapper offers.

#![allow(unsafe_code)]

use std::io::{Error, Result};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use io_uring::{IoUring, opcode, types};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::Socket;

use crate::Via;

fn checked(result: impl Into<i64>) -> Result<i64> {
    Some(result.into()).filter(|&result| result >= 0).ok_or_else(Error::last_os_error)
}

fn length<T>(value: &[T]) -> u32 {
    u32::try_from(size_of_val(value)).unwrap_or(u32::MAX)
}

pub fn set_option(socket: &Socket, level: i32, name: i32, value: &[u8]) -> Result<()> {
    // SAFETY: the kernel reads `value` for its stated length.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value.as_ptr().cast(), length(value)) })
        .map(drop)
}

/// A connection's payload bytes and segments: received, then sent with retransmissions.
pub fn tcp_counts(socket: &Socket) -> Result<[(u64, u64); 2]> {
    let mut info = [0u8; 208];
    let mut size = length(&info);
    // SAFETY: the kernel writes at most `size` bytes of struct tcp_info.
    checked(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &raw mut size)
    })?;
    let bytes = |at: usize| u64::from_ne_bytes(std::array::from_fn(|n| info[at + n]));
    let segments = |at: usize| u32::from_ne_bytes(std::array::from_fn(|n| info[at + n])).into();
    // bytes_received and segs_in; bytes_sent and segs_out.
    Ok([(bytes(128), segments(140)), (bytes(200), segments(136))])
}

pub fn bind_packet_socket(socket: &Socket, interface: u32) -> Result<()> {
    let address = [libc::sockaddr_ll {
        sll_family: libc::AF_PACKET.try_into().map_err(Error::other)?,
        sll_protocol: 0,
        sll_ifindex: interface.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }];
    // SAFETY: the kernel reads the address for its stated length.
    checked(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), length(&address)) }).map(drop)
}

/// One send or receive through io_uring.
pub fn through_ring(ring: &mut IoUring, socket: &Socket, buffer: &mut [u8], send: bool) -> Result<usize> {
    let (socket, size) = (types::Fd(socket.as_raw_fd()), length(buffer));
    let entry = if send {
        opcode::Send::new(socket, buffer.as_ptr(), size).build()
    } else {
        opcode::Recv::new(socket, buffer.as_mut_ptr(), size).build()
    };
    // SAFETY: the buffer is borrowed until the operation has completed, which is waited for below.
    unsafe { ring.submission().push(&entry) }.map_err(Error::other)?;
    loop {
        ring.submit_and_wait(1).ok();
        if let Some(done) = ring.completion().next() {
            return usize::try_from(done.result()).map_err(|_| Error::from_raw_os_error(-done.result()));
        }
    }
}

/// Returns in a child that has this process id. The parent waits for it and exits as it does.
pub fn continue_as(pid: i32) -> Result<()> {
    // struct clone_args, as far as set_tid and its size.
    let arguments: [u64; 10] = [0, 0, 0, 0, libc::SIGCHLD.unsigned_abs().into(), 0, 0, 0, (&raw const pid) as u64, 1];
    // SAFETY: with no flags this is a fork, and it is called before any other thread exists.
    if checked(unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) })? == 0 {
        return Ok(());
    }
    let ended = nix::sys::wait::wait()?;
    std::process::exit(if let nix::sys::wait::WaitStatus::Exited(_, code) = ended { code } else { 1 })
}

pub fn change_pages(file: &std::fs::File) -> Result<()> {
    let size = usize::try_from(file.metadata()?.len()).map_err(Error::other)?;
    // SAFETY: the mapping is new, as long as the file, and written only within that length. It ends with the process.
    unsafe {
        let start = libc::mmap(
            std::ptr::null_mut(),
            size,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        if start == libc::MAP_FAILED {
            return Err(Error::last_os_error());
        }
        (0..size).step_by(4096).for_each(|at| start.cast::<u8>().add(at).write_volatile(1));
    }
    file.sync_all()
}

/// Makes a tap in the thread's network namespace, or takes over the one with this name.
pub fn open_tap(name: &str) -> Result<std::fs::File> {
    let tap = std::fs::File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[libc::IFNAMSIZ..][..2]
        .copy_from_slice(&u16::try_from(libc::IFF_TAP | libc::IFF_NO_PI).map_err(Error::other)?.to_ne_bytes());
    // SAFETY: the kernel reads and writes one struct ifreq.
    checked(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })?;
    Ok(tap)
}

/// Waits for a socket's data outside the read, in the ways of [`Via`] that do.
pub enum Waiter<'a> {
    None,
    Poll(&'a Socket),
    Epoll(OwnedFd),
}

impl<'a> Waiter<'a> {
    pub fn new(socket: &'a Socket, via: Via) -> Result<Self> {
        if via != Via::Epoll {
            return Ok(if via == Via::Poll { Self::Poll(socket) } else { Self::None });
        }
        let mut event = libc::epoll_event { events: libc::EPOLLIN.cast_unsigned(), u64: 0 };
        // SAFETY: the new descriptor is nobody else's, and the kernel reads one event.
        unsafe {
            let epoll = libc::epoll_create1(0);
            let epoll = checked(epoll).map(|_| OwnedFd::from_raw_fd(epoll))?;
            checked(libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, socket.as_raw_fd(), &raw mut event))?;
            Ok(Self::Epoll(epoll))
        }
    }

    pub fn wait(&self) -> Result<()> {
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        match self {
            Self::None => Ok(()),
            Self::Poll(socket) => {
                Ok(poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE).map(drop)?)
            }
            Self::Epoll(epoll) => {
                // SAFETY: the kernel writes at most one event.
                checked(unsafe { libc::epoll_wait(epoll.as_raw_fd(), &raw mut event, 1, -1) }).map(drop)
            }
        }
    }
}
