//! A stream of bytes to a switch, by TCP or through its tunnel, and what is at its other end.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::failure::Failure;
use crate::tunnel::{Identity, Tunnels};

/// For each step of connecting.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Pipe = Box<dyn Duplex>;

#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// To `HOST:PORT`.
    Direct(&'a str),
    Tunnel(&'a Tunnels, &'a Identity),
}

fn advice(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::ConnectionRefused => {
            "nothing listens on that port; check the address and port, and that gNMI is enabled in the address's VRF"
                .into()
        }
        ErrorKind::TimedOut => format!(
            "no answer in {} s; check the address, the switch's access list and any firewall on the way",
            PATIENCE.as_secs()
        ),
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::AddrNotAvailable => {
            "there is no route to it, or it is off; check the address and this server's routes".into()
        }
        ErrorKind::PermissionDenied => "this server's firewall forbids it; allow the connection".into(),
        _ => format!("{error}; check the address"),
    }
}

async fn by_tcp(address: &str) -> Result<Pipe, String> {
    let found = timeout(PATIENCE, lookup_host(address)).await.ok().and_then(Result::ok);
    let found: Vec<_> = found.ok_or("its name is not in DNS; correct the name, or give its address")?.collect();
    let connected = timeout(PATIENCE, TcpStream::connect(&found[..])).await;
    let stream = connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| advice(&error))?;
    stream.set_nodelay(true).ok();
    Ok(Box::new(stream))
}

impl Route<'_> {
    pub async fn open(self) -> Result<Pipe, Failure> {
        match self {
            Self::Direct(address) => by_tcp(address).await.map_err(Failure::Unreachable),
            Self::Tunnel(tunnels, switch) => Ok(Box::new(tunnels.open(switch).await?)),
        }
    }

    /// What its certificate should be for.
    pub fn host(&self) -> &str {
        match self {
            Self::Direct(address) => address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']),
            Self::Tunnel(_, Identity::Name(name)) => name,
            Self::Tunnel(..) => "localhost",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaks {
    Http2,
    Http1,
    Ssh,
    Other,
}

/// By its answer to HTTP/2's opening, which has no login in it.
pub async fn greet(mut pipe: Pipe) -> io::Result<Speaks> {
    let mut answer = [0; 5];
    let exchange = async {
        // One that has hung up may have said why.
        pipe.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.ok();
        pipe.flush().await.ok();
        pipe.read_exact(&mut answer).await
    };
    timeout(PATIENCE / 2, exchange).await??;
    Ok(match &answer {
        [0, _, _, 4, 0] => Speaks::Http2,
        b"HTTP/" | [b'<', ..] => Speaks::Http1,
        [b'S', b'S', b'H', b'-', _] => Speaks::Ssh,
        _ => Speaks::Other,
    })
}
