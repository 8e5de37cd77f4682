//! The UDP port that switches export flows to. A thread of its own reads it, since a datagram that waits is soon lost.

use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, getsockopt, recvmsg, setsockopt, sockopt};

use crate::state::exporters::Exporters;

/// For a switch that empties its cache at once. The kernel gives no more than net.core.rmem_max, other than to root.
const BUFFER: usize = 32 << 20;
/// After it has emptied the socket the thread rests, since waking costs more than reading many datagrams. It does so for as
/// long as a quarter of the buffer lasts at this rate, or for `LONGEST_REST`.
const BYTES_A_SECOND: f64 = 250e6;
const LONGEST_REST: Duration = Duration::from_millis(20);

pub struct Socket(UdpSocket);

fn sender(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|own| own.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|own| own.ip().to_canonical()))
}

impl Socket {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let socket = UdpSocket::bind(address).map_err(|error| {
            anyhow!("cannot listen on {address} ({error}); stop what is there, or change flow_listen")
        })?;
        setsockopt(&socket, sockopt::RcvBufForce, &BUFFER)
            .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &BUFFER))?;
        setsockopt(&socket, sockopt::RxqOvfl, &1)?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        Ok(Self(socket))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.0.local_addr()?)
    }

    fn keep_reading(&self, exporters: &Weak<Exporters>, rest: Duration) {
        let mut datagram = vec![0; 1 << 16];
        let mut control = nix::cmsg_space!(u32);
        let mut flags = MsgFlags::empty();
        while let Some(exporters) = exporters.upgrade() {
            let mut parts = [IoSliceMut::new(&mut datagram)];
            let Ok(message) = recvmsg::<SockaddrStorage>(self.0.as_raw_fd(), &mut parts, Some(&mut control), flags)
            else {
                std::thread::sleep(rest);
                flags = MsgFlags::empty();
                continue;
            };
            flags = MsgFlags::MSG_DONTWAIT;
            let dropped = |one| if let ControlMessageOwned::RxqOvfl(count) = one { Some(count) } else { None };
            let overflowed = message.cmsgs().into_iter().flatten().find_map(dropped).unwrap_or(0);
            let length = message.bytes;
            if let Some(from) = message.address.as_ref().and_then(sender) {
                exporters.receive(from, &datagram[..length], overflowed, terminal::now());
            }
        }
    }

    /// Until `exporters` is dropped.
    pub fn serve(self, exporters: &Arc<Exporters>) -> Result<()> {
        let exporters = Arc::downgrade(exporters);
        let buffer = getsockopt(&self.0, sockopt::RcvBuf)?;
        let rest = Duration::from_secs_f64(buffer as f64 / 4.0 / BYTES_A_SECOND).min(LONGEST_REST);
        std::thread::Builder::new().name("flows".into()).spawn(move || self.keep_reading(&exporters, rest))?;
        Ok(())
    }
}
