//! How to be let in by gNMI.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::pin::{Fingerprint, Pin};
use crate::failure::{Failure, root_cause};
use crate::target::{read, secret};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The one in this file, or else the system's.
    Authority(Option<PathBuf>),
    Pinned(Fingerprint),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub trust: Trust,
    /// The name on the switch's certificate, if that is not its address.
    pub name: Option<String>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password_file: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

async fn open(endpoint: Result<Endpoint, tonic::transport::Error>) -> Result<Channel, Failure> {
    let endpoint = endpoint
        .map_err(|error| Failure::Settings(format!("the TLS settings cannot be used ({})", root_cause(&error))))?;
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await;
    connected
        .map_err(|_| "no answer in 5 s".into())
        .and_then(|channel| channel.map_err(|error| root_cause(&error)))
        .map_err(Failure::Unreachable)
}

impl Tls {
    async fn open(&self, endpoint: Endpoint) -> Result<Channel, Failure> {
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        // Some switches speak HTTP/2 without saying so in the handshake.
        let mut config = ClientTlsConfig::new().domain_name(self.name.as_deref().unwrap_or(host)).assume_http2(true);
        if let Some((certificate, key)) = &self.identity {
            config = config.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        let pinned = |pin: &Arc<Pin>| endpoint.clone().tls_config_with_verifier(config.clone(), Arc::<Pin>::clone(pin));
        let verified = match &self.trust {
            Trust::Pinned(wanted) => pinned(&Arc::new(Pin { wanted: Some(wanted.clone()), ..Pin::default() })),
            Trust::Authority(Some(path)) => {
                endpoint.clone().tls_config(config.clone().ca_certificate(Certificate::from_pem(read(path)?)))
            }
            Trust::Authority(None) => endpoint.clone().tls_config(config.clone().with_native_roots()),
        };
        match open(verified).await {
            Err(Failure::Unreachable(why)) if why.contains("certificate") => {
                let pin = Arc::default();
                open(pinned(&pin)).await.ok();
                Err(match pin.shown.get() {
                    Some(shown) => Failure::Certificate { why, fingerprint: shown.to_string() },
                    None => Failure::Unreachable(why),
                })
            }
            opened => opened,
        }
    }
}

impl Access {
    /// The login, as it goes with each call.
    pub(super) fn metadata(&self) -> Result<MetadataMap, Failure> {
        let mut metadata = MetadataMap::new();
        if let Some(login) = &self.login {
            for (key, value) in [("username", &login.username), ("password", &secret(&login.password_file)?)] {
                let unfit = |_| Failure::Settings(format!("the {key} has a character that gRPC cannot send"));
                let mut value: AsciiMetadataValue = value.parse().map_err(unfit)?;
                value.set_sensitive(true);
                metadata.insert(key, value);
            }
        }
        Ok(metadata)
    }

    pub(super) async fn connect(&self, address: &str) -> Result<Channel, Failure> {
        // No HTTP/2 pings: some switches drop a client for them. The session watches for silence instead.
        let endpoint =
            Endpoint::from_shared(format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" }));
        let endpoint = endpoint.map_err(|error| Failure::Settings(root_cause(&error)))?;
        match &self.tls {
            Some(tls) => tls.open(endpoint).await,
            None => open(Ok(endpoint)).await,
        }
    }
}
