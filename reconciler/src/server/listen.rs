//! The sockets, which are opened before anything slow so that a taken address fails at once.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::Router;
use axum::serve::Listener as Accept;
use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket, UnixStream};
use tokio::task::JoinSet;

use super::connection::{self, Stream, Terms};
use super::{socket_owner, tunnel};
use crate::config::{AgentListen, AgentTls, Config, Identity};
use crate::ingest::flows;
use crate::state::Stopping;
use crate::state::tls::{Files, Tls};

/// A whole fleet connects at once when a server comes back. The kernel may allow less.
const BACKLOG: u32 = 16_384;

pub struct Sockets {
    pub api: Listener,
    pub agents: Listener,
    pub services: Option<Listener>,
    pub tunnels: Option<tunnel::Listener>,
    pub flows: Option<flows::socket::Socket>,
}

pub struct Listener {
    socket: Socket,
    tls: Option<Arc<Tls>>,
    http: Builder<TokioExecutor>,
    /// What to give a client.
    pub url: String,
}

enum Socket {
    Tcp { listener: TcpListener, is_loopback: bool },
    Unix { listener: UnixListener, _file: SocketFile },
}

/// Removed when the server stops.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

pub(super) fn tcp(address: SocketAddr, key: &str) -> Result<TcpListener> {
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

fn web_files(Identity { cert_file, key_file }: Identity) -> Files {
    Files { cert_file, key_file, client_ca_file: None, takes_any_client: false }
}

pub(super) fn files_with_clients(AgentTls { cert_file, key_file, client_ca_file }: AgentTls) -> Files {
    Files { cert_file, key_file, client_ca_file, takes_any_client: false }
}

impl Sockets {
    pub async fn bind(config: &Config) -> Result<Self> {
        let api = Listener::on_tcp(config.listen, "listen", config.tls.clone().map(web_files))?;
        let mut agents = match &config.agent_listen {
            AgentListen::Tcp(address, tls) => {
                Listener::on_tcp(*address, "agent_listen", tls.clone().map(files_with_clients))?
            }
            AgentListen::Unix(path) => Listener::on_unix(path).await?,
        };
        agents.http = agents.http.http2_only();
        agents.http.http2().max_concurrent_streams(4);
        let services = config.service_listen.clone();
        let services = services.map(|(address, tls)| Listener::on_tcp(address, "service_listen", tls.map(web_files)));
        let tunnels = config.tunnel_listen.as_ref().map(tunnel::Listener::bind);
        let flows = config.flow_listen.map(flows::socket::Socket::bind).transpose()?;
        Ok(Self { api, agents, services: services.transpose()?, tunnels: tunnels.transpose()?, flows })
    }

    pub fn tls(&self) -> Vec<Arc<Tls>> {
        let listeners = [&self.api, &self.agents].into_iter().chain(&self.services);
        let of_tunnels = self.tunnels.iter().map(|one| Arc::clone(&one.tls));
        listeners.filter_map(|one| one.tls.clone()).chain(of_tunnels).collect()
    }
}

struct Accepted {
    stream: Box<dyn Stream>,
    /// The owner of the other end.
    uid: Option<u32>,
}

impl Socket {
    /// axum's `accept` waits and tries again when the process has no descriptor to spare.
    async fn accept(&mut self) -> Accepted {
        match self {
            Self::Tcp { listener, is_loopback } => {
                let (stream, _) = Accept::accept(listener).await;
                stream.set_nodelay(true).ok();
                let uid = is_loopback.then(|| socket_owner::of_peer(&stream)).flatten();
                Accepted { stream: Box::new(stream), uid }
            }
            Self::Unix { listener, .. } => Accepted { stream: Box::new(Accept::accept(listener).await.0), uid: None },
        }
    }
}

impl Listener {
    fn on_tcp(address: SocketAddr, key: &str, files: Option<Files>) -> Result<Self> {
        let listener = tcp(address, key)?;
        let address = listener.local_addr()?;
        let is_loopback = address.ip().is_loopback();
        if is_loopback && let Err(error) = socket_owner::check(address) {
            tracing::warn!(
                "the kernel does not say which user connects to {address} ({error}), so nobody gets in there without \
                 a login; load the module tcp_diag, and allow the server AF_NETLINK"
            );
        }
        Ok(Self {
            socket: Socket::Tcp { listener, is_loopback },
            url: format!("{}://{address}", if files.is_some() { "https" } else { "http" }),
            tls: files.map(Tls::load).transpose()?,
            http: Builder::new(TokioExecutor::new()),
        })
    }

    async fn on_unix(path: &Path) -> Result<Self> {
        let url = format!("unix:{}", path.display());
        let listener =
            unix(path).await.map_err(|error| anyhow!("cannot listen on {url} ({error}); change agent_listen"))?;
        let socket = Socket::Unix { listener, _file: SocketFile(path.into()) };
        Ok(Self { socket, url, tls: None, http: Builder::new(TokioExecutor::new()) })
    }

    /// Ends when the server is stopping and the requests under way have been answered.
    pub async fn serve(self, router: Router, stopping: Stopping) -> Result<()> {
        let Self { mut socket, tls, http, .. } = self;
        let terms = Arc::new(Terms { http, tls, router, stopping: stopping.clone() });
        let mut connections = JoinSet::new();
        let mut stop = std::pin::pin!(stopping.begun());
        loop {
            tokio::select! {
                Accepted { stream, uid } = socket.accept() => {
                    connections.spawn(connection::serve(Arc::clone(&terms), stream, uid));
                }
                Some(_) = connections.join_next() => {}
                () = &mut stop => break,
            }
        }
        drop(socket);
        while connections.join_next().await.is_some() {}
        Ok(())
    }
}
