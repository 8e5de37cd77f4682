//! The connection to the server.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use terminal::BadInput;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};
use wire::proto::ingest_client::IngestClient;
use wire::proto::{EnrolRequest, UploadReply, UploadRequest};

/// The largest map that is accepted: several hundred thousand agents' addresses.
const MAX_REPLY: usize = 16 << 20;

#[derive(Args, Clone)]
#[group(id = "upload")]
pub struct Options {
    /// The server's agent_listen address: https://HOST:PORT, http://ADDRESS:PORT on loopback, or unix:PATH
    #[arg(long, value_name = "URL", env = "RECONCILE_AGENT_SERVER")]
    pub server: String,
    /// Trust this CA for the server's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "RECONCILE_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Enrol with the token in this file, from `reconcile join-token`
    #[arg(long, value_name = "FILE", env = "RECONCILE_JOIN_TOKEN_FILE")]
    pub join_token_file: Option<PathBuf>,
    /// Use this client certificate, issued for this host's name, instead of enrolling
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The private key for --cert-file
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Server {
    endpoint: Endpoint,
    client: IngestClient<Channel>,
}

fn endpoint(options: &Options) -> Result<Endpoint> {
    let url = &options.server;
    let bad = || {
        BadInput(format!(
            "{url} is not a server's address; write https://HOST:8471, http://127.0.0.1:8471 or unix:PATH"
        ))
    };
    let endpoint = Endpoint::from_shared(url.clone()).map_err(|_| bad())?;
    if url.strip_prefix("unix:").is_some_and(|path| !path.is_empty()) {
        return Ok(endpoint);
    }
    let host = endpoint.uri().host().ok_or_else(bad)?.trim_matches(['[', ']']).to_owned();
    if url.starts_with("https://") {
        let read = |path: &PathBuf| {
            let bytes = std::fs::read(path).map_err(|e| BadInput(format!("cannot read {}: {e}", path.display())));
            bytes.map(|bytes| ledger::model::text::decode(&bytes).into_owned())
        };
        let mut tls = ClientTlsConfig::new().domain_name(host);
        tls = match &options.ca_file {
            Some(path) => tls.ca_certificate(Certificate::from_pem(read(path)?)),
            None => tls.with_native_roots(),
        };
        if let Some((certificate, key)) = options.cert_file.as_ref().zip(options.key_file.as_ref()) {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        endpoint.tls_config(tls).context("cannot use the certificates")
    } else if !url.starts_with("http://") {
        Err(bad().into())
    } else if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        Ok(endpoint)
    } else {
        Err(BadInput(format!("{url} would send users' names in the clear; use https://, or http:// on loopback"))
            .into())
    }
}

impl Server {
    /// Checks the options. Connects when first used, and again after any failure.
    pub fn new(options: &Options) -> Result<Self> {
        let endpoint = endpoint(options)?.connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(30));
        let endpoint =
            endpoint.http2_keep_alive_interval(Duration::from_secs(20)).keep_alive_timeout(Duration::from_secs(10));
        Ok(Self::at(endpoint))
    }

    fn at(endpoint: Endpoint) -> Self {
        Self { client: IngestClient::new(endpoint.connect_lazy()).max_decoding_message_size(MAX_REPLY), endpoint }
    }

    /// With a connection of its own, which closes when it is dropped. A server's buffers for a connection keep the size
    /// that a large upload gave them.
    pub fn apart(&self) -> Self {
        Self::at(self.endpoint.clone())
    }

    pub async fn upload(&mut self, request: UploadRequest, credential: Option<String>) -> Result<UploadReply, Failure> {
        let mut request = Request::new(request);
        if let Some(value) = credential.and_then(|own| format!("Bearer {own}").parse().ok()) {
            request.metadata_mut().insert("authorization", value);
        }
        Ok(self.client.upload(request).await?.into_inner())
    }

    pub async fn enrol(&mut self, request: EnrolRequest) -> Result<(), Failure> {
        Ok(self.client.enrol(request).await.map(drop)?)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    cause: String,
    /// The server was reached, and does not know this agent.
    pub is_denial: bool,
}

/// For a failure to connect, by rustls's words for it.
fn fix_for(cause: &str) -> &'static str {
    let fixes = [
        ("not valid for name", "give --server a name that the certificate has"),
        ("certificate expired", "check this host's clock, and renew the server's certificate"),
        ("not valid yet", "check this host's clock"),
        ("invalid peer certificate", "give --ca-file, or RECONCILE_CA_FILE, a copy of this server's ca.pem"),
        ("corrupt message", "this port has no TLS; give the server [agent_tls]"),
    ];
    let known = fixes.into_iter().find(|(sign, _)| cause.contains(sign));
    known.map_or("check that `reconcile serve` has this address as agent_listen", |(_, fix)| fix)
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let cause = std::iter::successors(std::error::Error::source(&status), |cause| cause.source()).last();
        let cause = match cause.map(ToString::to_string) {
            Some(cause) => format!("{cause}; {}", fix_for(&cause)),
            None if status.message().contains("HTTP status code") => {
                format!("{}; this may be the dashboard's port: give --server that of agent_listen", status.message())
            }
            None => status.message().to_owned(),
        };
        Self { cause, is_denial: matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) }
    }
}

#[cfg(test)]
mod tests {
    use super::fix_for;

    #[test]
    fn a_timeout_is_not_taken_for_an_expired_certificate() {
        assert!(fix_for("Timeout expired").contains("agent_listen"));
        assert!(fix_for("invalid peer certificate: certificate expired: verification time 2").contains("renew"));
    }
}
