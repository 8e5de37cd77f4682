//! The commands that start a first agent on this installation.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use reqwest::Url;
use schemars::JsonSchema;
use serde::Serialize;
use x509_parser::pem::Pem;

use crate::config::AgentListen;
use crate::state::Server;

/// An address of 0.0.0.0 or [::] in them stands for the name by which the server is reached.
#[derive(Serialize, JsonSchema)]
pub struct FirstAgent {
    /// They leave the files that `on_host` needs in the current folder. Empty where agents need none.
    on_server: Vec<String>,
    on_host: String,
    /// No authority of the server's own signed its certificate for agents, so the host must trust that already.
    needs_own_trust: bool,
}

fn first_pem(path: &Path) -> Option<Pem> {
    Pem::iter_from_buffer(&std::fs::read(path).ok()?).next()?.ok()
}

/// The authority that `init` left beside a certificate, unless another certificate has taken its place.
fn authority_of(certificate: &Path) -> Option<PathBuf> {
    let path = certificate.with_file_name("ca.pem");
    let (own, authority) = (first_pem(certificate)?, first_pem(&path)?);
    (own.parse_x509().ok()?.issuer() == authority.parse_x509().ok()?.subject()).then_some(path)
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), String::from)
}

fn typed(path: &Path) -> String {
    quoted(&std::path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy())
}

/// A certificate is for the server's name, and not for the address that it listens on.
fn agents_url(server: &Server, address: SocketAddr) -> String {
    let by_name = || {
        let public = Url::parse(&server.config.telling.public_url).ok()?;
        let port = server.agent_url.rsplit_once(':')?.1;
        let is_local = server.config.listen.ip().is_loopback() && server.config.tls.is_none();
        Some(format!("https://{}:{port}", public.host_str().filter(|_| !is_local)?))
    };
    let is_reached_alike = address.ip().is_unspecified() || address.ip() == server.config.listen.ip();
    is_reached_alike.then(by_name).flatten().unwrap_or_else(|| server.agent_url.clone())
}

fn join_token(server: &Server) -> String {
    let config = &server.config;
    let mut command = format!("sudo reconcile join-token --server {}", quoted(&config.telling.public_url));
    let certificate = config.tls.as_ref().map(|tls| tls.cert_file.as_path());
    if let Some(authority) = certificate.and_then(authority_of) {
        command += &format!(" --server-ca-file {}", typed(&authority));
    }
    if server.needs_login {
        let admins = certificate.map(|path| path.with_file_name("admin.token")).filter(|path| path.exists());
        command += &format!(" --server-token-file {}", admins.as_deref().map_or("OPERATORS_TOKEN_FILE".into(), typed));
    }
    command + " > join.token"
}

impl FirstAgent {
    pub fn of(server: &Server) -> Self {
        let run = |url: &str| format!("sudo reconcile-agent run --server {}", quoted(url));
        let AgentListen::Tcp(address, Some(tls)) = &server.config.agent_listen else {
            return Self { on_server: Vec::new(), on_host: run(&server.agent_url), needs_own_trust: false };
        };
        let authority = authority_of(&tls.cert_file);
        let copy = authority.as_deref().map(|path| format!("sudo cp {} .", typed(path)));
        let trust = if authority.is_some() { " --ca-file ca.pem" } else { "" };
        Self {
            on_server: [join_token(server)].into_iter().chain(copy).collect(),
            on_host: format!("{}{trust} --join-token-file join.token", run(&agents_url(server, *address))),
            needs_own_trust: authority.is_none(),
        }
    }
}
