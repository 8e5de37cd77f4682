//! A listener for HTTP/1.1 and HTTP/2, with TLS or without.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::{Listener, ListenerExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::config::Identity;

const HANDSHAKE: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

pub struct Web {
    listener: TcpListener,
    acceptor: Option<TlsAcceptor>,
}

/// Handshakes go on side by side, so that a client that stalls in one holds up no other.
struct Secured {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for Secured {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.listener), if self.handshakes.len() < MAX_HANDSHAKES => {
                    stream.set_nodelay(true).ok();
                    let handshake = tokio::time::timeout(HANDSHAKE, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => if let Ok(Some(accepted)) = done { return accepted },
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

fn acceptor(Identity { cert_file, key_file }: &Identity) -> Result<TlsAcceptor> {
    let unreadable = |path: &std::path::Path| format!("cannot read {}", path.display());
    let chain =
        CertificateDer::pem_file_iter(cert_file).and_then(Iterator::collect).with_context(|| unreadable(cert_file))?;
    let key = PrivateKeyDer::from_pem_file(key_file).with_context(|| unreadable(key_file))?;
    #[allow(deprecated)] // It takes the provider that `main` installed.
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.with_context(|| format!("cannot use {} with its key", cert_file.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl Web {
    pub fn new(listener: TcpListener, identity: Option<&Identity>) -> Result<Self> {
        Ok(Self { listener, acceptor: identity.map(acceptor).transpose()? })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("{}://{}", if self.acceptor.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    pub async fn serve(self, router: Router, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let Self { listener, acceptor } = self;
        let served = match acceptor {
            Some(acceptor) => {
                axum::serve(Secured { listener, acceptor, handshakes: JoinSet::new() }, router)
                    .with_graceful_shutdown(stop)
                    .await
            }
            None => {
                axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), router)
                    .with_graceful_shutdown(stop)
                    .await
            }
        };
        served.context("a listener failed")
    }
}
