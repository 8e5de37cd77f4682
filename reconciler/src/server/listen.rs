//! The sockets, which are opened before anything slow so that a taken address fails at once.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ledger::access::certificate::Validity;
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use wire::proto::ingest_server::IngestServer;

use super::tls::Web;
use crate::config::{AgentListen, AgentTls, Config};
use crate::ingest::agents::Service;

/// A whole fleet connects at once when a server comes back. The kernel may allow less.
const BACKLOG: u32 = 16_384;

pub struct Sockets {
    pub api: Web,
    pub agents: Agents,
    pub services: Option<Web>,
    pub certificates: Vec<(PathBuf, Validity)>,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

/// Removed when the server stops.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

pub struct Agents {
    socket: Socket,
    grpc: Server,
    address: String,
}

async fn tcp(address: SocketAddr, key: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| anyhow!("cannot listen on {address} ({error}); stop what is there, or change {key}"))
}

async fn unix(path: &Path) -> std::io::Result<UnixListener> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && UnixStream::connect(path).await.is_err()
    {
        fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    socket.listen(BACKLOG)
}

fn with_tls(grpc: Server, files: &AgentTls) -> Result<Server> {
    let read = |path: &PathBuf| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(read(&files.cert_file)?, read(&files.key_file)?));
    let tls = match &files.client_ca_file {
        Some(path) => tls.client_ca_root(Certificate::from_pem(read(path)?)).client_auth_optional(true),
        None => tls,
    };
    grpc.tls_config(tls.timeout(Duration::from_secs(30))).context("cannot use the files in [agent_tls]")
}

impl Sockets {
    pub async fn bind(config: &Config) -> Result<Self> {
        let api = Web::new(tcp(config.listen, "listen").await?, config.tls.as_ref())?;
        let grpc = Server::builder().max_concurrent_streams(4).http2_keepalive_interval(Some(Duration::from_secs(120)));
        let agents = match &config.agent_listen {
            AgentListen::Tcp(address, tls) => {
                let listener = tcp(*address, "agent_listen").await?;
                let address = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
                Agents { socket: Socket::Tcp(listener), grpc: tls.iter().try_fold(grpc, with_tls)?, address }
            }
            AgentListen::Unix(path) => {
                let address = format!("unix:{}", path.display());
                let listener = unix(path)
                    .await
                    .map_err(|error| anyhow!("cannot listen on {address} ({error}); change agent_listen"))?;
                Agents { socket: Socket::Unix(listener, SocketFile(path.clone())), grpc, address }
            }
        };
        let services = match &config.service_listen {
            Some((address, identity)) => Some(Web::new(tcp(*address, "service_listen").await?, identity.as_ref())?),
            None => None,
        };
        Ok(Self { api, agents, services, certificates: super::certificates::certificates(config)? })
    }
}

impl Agents {
    pub fn address(&self) -> String {
        self.address.clone()
    }

    pub async fn serve(self, service: IngestServer<Service>, stop: impl Future<Output = ()>) -> Result<()> {
        let served = match self.socket {
            Socket::Tcp(listener) => {
                self.grpc
                    .serve_with_incoming_shutdown(service, TcpIncoming::from(listener).with_nodelay(Some(true)), stop)
                    .await
            }
            Socket::Unix(listener, _file) => {
                self.grpc.serve_with_incoming_shutdown(service, UnixListenerStream::new(listener), stop).await
            }
        };
        served.context("the agents' listener failed")
    }
}
