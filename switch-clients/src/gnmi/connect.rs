//! How to be let in by gNMI, and why that failed.

use std::path::PathBuf;

use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, Endpoint};

use super::dial::{PATIENCE, Pipe, Route, Speaks, greet};
use super::tls::{Mishap, Tls, Trust};
use crate::failure::{Failure, root_cause};
use crate::target::secret;
use crate::tunnel::Identity;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password_file: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    /// The switch dials out, and is known by this.
    pub tunnel: Option<Identity>,
}

fn unreachable(why: &str) -> Failure {
    Failure::Unreachable(why.into())
}

pub fn web_server() -> Failure {
    unreachable("this port is a web server's; give the switch's gNMI port")
}

fn wrong_service(speaks: Speaks) -> Option<Failure> {
    match speaks {
        Speaks::Ssh => Some(unreachable("this port is for SSH or NETCONF; give the switch's gNMI port")),
        Speaks::Http1 => Some(web_server()),
        Speaks::Http2 | Speaks::Other => None,
    }
}

fn mute() -> Failure {
    unreachable(
        "it takes the connection, but answers neither with TLS nor without; check the port, that gNMI is running, and \
         the switch's access list and limit on connections",
    )
}

async fn secure(tls: &Tls, route: Route<'_>) -> Result<Pipe, Mishap> {
    let pipe = route.open().await.map_err(Mishap::Known)?;
    timeout(PATIENCE, tls.secure(pipe, route.host())).await.unwrap_or(Err(Mishap::Unclear))
}

async fn without_tls(route: Route<'_>) -> Result<Speaks, Failure> {
    Ok(greet(route.open().await?).await.unwrap_or(Speaks::Other))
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

    async fn pipe(&self, route: Route<'_>) -> Result<Pipe, Failure> {
        let Some(tls) = &self.tls else { return route.open().await };
        match secure(tls, route).await {
            Ok(pipe) => Ok(pipe),
            Err(Mishap::Known(failure)) => Err(failure),
            Err(Mishap::Unclear) => Err(match without_tls(route).await? {
                Speaks::Http2 => unreachable("the switch has TLS off; enable it there, or set tls = \"off\""),
                other => wrong_service(other).unwrap_or_else(mute),
            }),
        }
    }

    /// It is for one connection: once that has ended, every call fails.
    pub(super) async fn connect(&self, route: Route<'_>) -> Result<Channel, Failure> {
        let mut pipe = Some(Box::pin(self.pipe(route)).await?);
        let connector = tower::service_fn(move |_| {
            std::future::ready(pipe.take().map(TokioIo::new).ok_or(std::io::Error::other("it was closed")))
        });
        let authority = if let Route::Direct(address) = route { address } else { "localhost" };
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let unfit = |error: &dyn ToString| Failure::Settings(error.to_string());
        let origin = format!("{scheme}://{authority}").parse().map_err(|error| unfit(&error))?;
        // No HTTP/2 pings: some switches drop a client for them. The session watches for silence instead.
        let endpoint = Endpoint::from_static("http://localhost").origin(origin).buffer_size(8);
        endpoint.connect_with_connector(connector).await.map_err(|error| Failure::Lost(root_cause(&error)))
    }

    /// For a connection that gave no answer to its first call. `Ok` if a new one finds nothing wrong.
    pub(super) async fn diagnose(&self, route: Route<'_>) -> Result<(), Failure> {
        let Some(tls) = &self.tls else {
            let speaks = without_tls(route).await?;
            if speaks == Speaks::Http2 {
                return Ok(());
            }
            let curious = Tls { trust: Trust::Anyone, name: Some("localhost".into()), identity: None };
            return Err(match secure(&curious, route).await {
                Err(Mishap::Unclear) => wrong_service(speaks).unwrap_or_else(mute),
                _ => unreachable(
                    "the switch wants TLS, which is off here; remove tls = \"off\", and set ca_file or fingerprint",
                ),
            });
        };
        // In TLS 1.3 a client learns only after the handshake that its certificate, or its lack of one, was refused.
        match greet(self.pipe(route).await?).await {
            Ok(Speaks::Http2) => Ok(()),
            Ok(other) => Err(wrong_service(other).unwrap_or_else(mute)),
            Err(error) if error.kind() == std::io::ErrorKind::TimedOut => Err(mute()),
            Err(error) => Err(if let Mishap::Known(failure) = tls.explain(&error) { failure } else { tls.unwelcome() }),
        }
    }
}
