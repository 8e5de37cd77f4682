//! Asks the kernel, by sock_diag, which user owns the other end of a TCP connection on loopback.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{
    AF_INET, AF_INET6, IPPROTO_TCP, TCP_ESTABLISHED, TCP_FIN_WAIT1, TCP_FIN_WAIT2,
};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use tokio::net::TcpStream;

/// Its index in every network namespace. Naming it also finds a socket that is bound to it.
const LOOPBACK: u32 = 1;
const ANY_COOKIE: [u8; 8] = [0xff; 8];

/// The socket whose own address is `source`, and whose peer is `destination`; or else one that listens on `source`.
fn find(source: SocketAddr, destination: SocketAddr) -> io::Result<InetResponseHeader> {
    let socket_id = SocketId {
        source_address: source.ip().to_canonical(),
        source_port: source.port(),
        destination_address: destination.ip().to_canonical(),
        destination_port: destination.port(),
        interface_id: LOOPBACK,
        cookie: ANY_COOKIE,
    };
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        // This finds an IPv6 socket with a mapped address too.
        family: if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id,
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let socket = Socket::new(NETLINK_SOCK_DIAG)?;
    // Connected, it hears only the kernel, which has answered by the time that `send` returns.
    socket.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    socket.set_non_blocking(true)?;
    socket.send(&bytes, 0)?;
    let (reply, _) = socket.recv_from_full()?;
    match NetlinkMessage::deserialize(&reply).map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => Ok(found.header),
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

/// `None` unless a process still holds the other end.
pub fn of_peer(stream: &TcpStream) -> Option<u32> {
    let found = find(stream.peer_addr().ok()?, stream.local_addr().ok()?).ok()?;
    // A socket that was closed has no inode, and shows uid 0 whoever had it.
    let is_held = found.inode != 0;
    let is_connected = [TCP_ESTABLISHED, TCP_FIN_WAIT1, TCP_FIN_WAIT2].contains(&found.state);
    // After a reset the port is free, and what was found may be another user's connection.
    let is_the_same = stream.peer_addr().is_ok();
    (is_held && is_connected && is_the_same).then_some(found.uid)
}

/// Whether the kernel answers such questions, tried on a socket of our own that listens there.
pub fn check(listening: SocketAddr) -> io::Result<()> {
    find(listening, listening).map(drop)
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_socket_has_an_owner_only_until_it_is_closed() -> io::Result<()> {
        let own = Some(nix::unistd::Uid::effective().as_raw());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        check(listener.local_addr()?)?;
        let client = std::net::TcpStream::connect(listener.local_addr()?)?;
        let (accepted, _) = listener.accept().await?;
        assert_eq!(of_peer(&accepted), own);
        client.shutdown(Shutdown::Write)?;
        assert_eq!(of_peer(&accepted), own);
        drop(client);
        // A program that another test is starting holds a copy of the socket until its exec.
        for _ in (0..500).take_while(|_| of_peer(&accepted).is_some()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        assert_eq!(of_peer(&accepted), None);
        Ok(())
    }
}
