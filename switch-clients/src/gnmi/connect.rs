//! Where a switch is, and how to be let in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gnmi_proto::g_nmi_client::GNmiClient;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};

use super::Failure;

/// A whole chassis can come in one notification; gRPC's usual 4 MiB is too little.
const MAX_MESSAGE: usize = 32 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tls {
    Off,
    /// Against this authority, or else the system's.
    Verify {
        ca_file: Option<PathBuf>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    /// Read at each connection, so that it can be changed.
    pub password_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// `host:port`.
    pub address: String,
    pub tls: Tls,
    pub login: Option<Login>,
    pub interval: Duration,
}

pub fn check_address(address: &str) -> Result<String, String> {
    let uri = format!("http://{address}").parse::<Uri>().ok();
    let plain = !address.contains(['/', '@', '?', '#']);
    let whole = uri.is_some_and(|uri| {
        uri.port_u16().is_some_and(|port| port > 0) && uri.host().is_some_and(|host| !host.is_empty())
    });
    if plain && whole {
        Ok(address.into())
    } else {
        Err(format!("\"{address}\" is not HOST:PORT, such as 198.18.0.11:6030 or [2001:db8::1]:6030"))
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    std::fs::read_to_string(path).map_err(|error| Failure::Settings(format!("cannot read {}: {error}", path.display())))
}

impl Target {
    /// The login, as it goes with each call.
    pub(super) fn metadata(&self) -> Result<MetadataMap, Failure> {
        let mut metadata = MetadataMap::new();
        if let Some(login) = &self.login {
            let password = read(&login.password_file)?;
            for (key, value) in
                [("username", login.username.as_str()), ("password", password.trim_end_matches(['\r', '\n']))]
            {
                let unfit = |_| Failure::Settings(format!("the {key} has a character that gRPC cannot send"));
                let mut value: tonic::metadata::AsciiMetadataValue = value.parse().map_err(unfit)?;
                value.set_sensitive(true);
                metadata.insert(key, value);
            }
        }
        Ok(metadata)
    }

    pub(super) async fn connect(&self) -> Result<GNmiClient<Channel>, Failure> {
        let unreachable = |error: tonic::transport::Error| Failure::Unreachable(super::session::root_cause(&error));
        let scheme = if self.tls == Tls::Off { "http" } else { "https" };
        // No HTTP/2 pings: some switches drop a client for them. The session watches for silence instead.
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address)).map_err(unreachable)?;
        if let Tls::Verify { ca_file } = &self.tls {
            let tls =
                ClientTlsConfig::new().domain_name(endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']));
            let tls = match ca_file {
                Some(path) => tls.ca_certificate(Certificate::from_pem(read(path)?)),
                None => tls.with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(unreachable)?;
        }
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await;
        let channel = connected.map_err(|_| Failure::Unreachable("no answer in 5 s".into()))?.map_err(unreachable)?;
        Ok(GNmiClient::new(channel).max_decoding_message_size(MAX_MESSAGE))
    }
}
