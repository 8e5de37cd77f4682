//! The port that switches dial in to. Its calls last for months, so it has none of the other listeners' time limits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::serve::Listener as Accept;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use switch_clients::tunnel::{Tunnels, Visitor, service};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::TunnelListen;
use crate::state::tls::{Files, Tls};

/// For the handshake, and then for one that is no switch to hear why it is refused.
const PATIENCE: Duration = Duration::from_secs(10);
/// A switch that has gone without a word is noticed by a ping that is not answered.
const PING: Duration = Duration::from_secs(30);
/// Connections that have not shown a switch's certificate. More are closed at once.
const MAX_STRANGERS: usize = 1024;
const MAX_CALLS: u32 = 32;

pub struct Listener {
    socket: TcpListener,
    pub tls: Arc<Tls>,
}

struct Arrival {
    stream: TcpStream,
    address: IpAddr,
    as_a_stranger: OwnedSemaphorePermit,
}

/// `None` for a port check, or whatever else says nothing.
fn advice(error: &std::io::Error) -> Option<&'static str> {
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidMessage(_) => "it does not speak TLS; enable TLS and a client certificate on its tunnel",
        rustls::Error::AlertReceived(_) => {
            "it does not trust this server's certificate; give it the authority that signed the cert_file of \
             [tunnel_tls], and have it dial a name or address that is on that certificate"
        }
        rustls::Error::InvalidCertificate(_) => {
            "the key of its certificate cannot be used; give it one of RSA with 2048 bits or more, or of P-256"
        }
        _ => "the TLS handshake failed; enable TLS 1.2 or 1.3 on it, with ECDHE and AES-GCM",
    })
}

async fn converse(tls: Arc<Tls>, tunnels: Arc<Tunnels>, Arrival { stream, address, as_a_stranger }: Arrival) {
    stream.set_nodelay(true).ok();
    let secured = match Box::pin(timeout(PATIENCE, tls.acceptor().accept(stream))).await {
        Ok(Ok(secured)) => secured,
        Ok(Err(error)) => return advice(&error).into_iter().for_each(|why| tunnels.refuse(address, why)),
        Err(_) => return,
    };
    let chain = secured.get_ref().1.peer_certificates().unwrap_or_default();
    let visitor = Arc::new(Visitor::new(address, chain, tls.client_authority().as_ref()));
    let _room = (!tunnels.knows(&visitor)).then_some(as_a_stranger);
    let mut http = Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(PING).max_concurrent_streams(MAX_CALLS);
    let calls = TowerToHyperService::new(service(Arc::clone(&tunnels), Arc::clone(&visitor)));
    let unwanted = async {
        sleep(PATIENCE).await;
        while tunnels.knows(&visitor) {
            sleep(PATIENCE).await;
        }
    };
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(secured), calls) => {}
        () = unwanted => {}
    }
}

impl Listener {
    pub fn bind(TunnelListen { address, tls }: &TunnelListen) -> Result<Self> {
        let files = Files { takes_any_client: true, ..super::listen::files_with_clients(tls.clone()) };
        Ok(Self { tls: Tls::load(files)?, socket: super::listen::tcp(*address, "tunnel_listen")? })
    }

    pub fn address(&self) -> Result<std::net::SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// Its connections end when this is dropped.
    pub async fn serve(mut self, tunnels: Arc<Tunnels>) -> std::convert::Infallible {
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                (stream, from) = Accept::accept(&mut self.socket) => {
                    if let Ok(as_a_stranger) = Arc::clone(&strangers).try_acquire_owned() {
                        let arrival = Arrival { stream, address: from.ip().to_canonical(), as_a_stranger };
                        connections.spawn(converse(Arc::clone(&self.tls), Arc::clone(&tunnels), arrival));
                    }
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }
}
