//! The first request to a switch, and why it failed. An agent ignores many a bad request, so silence is looked into.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use async_snmp::message::V3Message;
use async_snmp::v3::ReportStatus;
use async_snmp::{Auth, Client, Error, ErrorStatus, Oid, Retry, UDP_RECEIVE_LIMITS, UdpClient, UsmConfig};
use ledger::model::text::fit;
use tokio::net::UdpSocket;

use super::Access;
use super::tables::SYSTEM_DESCRIPTION;
use crate::failure::Failure;
use crate::target::secret;

/// For each of a request's two tries.
const PATIENCE: Duration = Duration::from_secs(2);
/// For each question that looks into a silence.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
/// snmpUnavailableContexts and snmpUnknownContexts.
const NO_CONTEXT: [&[u32]; 2] = [&[1, 3, 6, 1, 6, 3, 12, 1, 4], &[1, 3, 6, 1, 6, 3, 12, 1, 5]];

const UNKNOWN_USER: &str =
    "it has no such SNMP user; check snmp_user, in which case matters, or create the user on the switch";
const WRONG_DIGEST: &str = "the SNMP authentication password or hash is wrong; check snmp_auth_file, and that snmp_auth is the user's hash on the switch (md5, sha, sha256 or another)";
const WRONG_PRIVACY: &str = "the SNMP privacy password or cipher is wrong; check snmp_privacy_file, and that snmp_privacy is the user's cipher on the switch";
const WRONG_LEVEL: &str = "the SNMP user has another security level on the switch; give it authentication there, and set snmp_privacy_file only if it has privacy too";
const NOT_ALLOWED: &str = "it denies access to this SNMP user or community; if the user's security level is authPriv, set snmp_privacy_file, and else give it a view to read, in the context that snmp_context names";
const UNKNOWN_CONTEXT: &str = "it has no such SNMP context, or none that this user may read; check snmp_context, or leave it out for the default one";
const WRONG_TIME: &str = "it rejects its own SNMP engine's time; set its engine id anew, and create the user again";
const IGNORED_USER: &str = "it speaks SNMP version 3, but gave no answer to this user; check snmp_user, snmp_auth_file, snmp_auth, and that its access list allows this host";

fn settings(text: &str) -> Failure {
    Failure::Settings(text.into())
}

impl From<Box<Error>> for Failure {
    fn from(error: Box<Error>) -> Self {
        let said = fit(&error.to_string(), 200);
        match error.exchange_source() {
            Error::Report { status, .. } => match &**status {
                ReportStatus::UnknownUserName { .. } => settings(UNKNOWN_USER),
                ReportStatus::WrongDigest { .. } => settings(WRONG_DIGEST),
                ReportStatus::DecryptionError { .. } => settings(WRONG_PRIVACY),
                ReportStatus::UnsupportedSecurityLevel { .. } => settings(WRONG_LEVEL),
                ReportStatus::NotInTimeWindow { .. } => settings(WRONG_TIME),
                ReportStatus::Other { oid, .. } if NO_CONTEXT.iter().any(|one| oid.arcs().starts_with(one)) => {
                    settings(UNKNOWN_CONTEXT)
                }
                _ => Self::Login(said),
            },
            Error::Auth { .. } => Self::Login(said),
            Error::Snmp { status: ErrorStatus::AuthorizationError | ErrorStatus::NoAccess, .. } => {
                settings(NOT_ALLOWED)
            }
            Error::Network { source, .. } => unreachable(source),
            Error::Timeout { .. } => Self::NoAnswer(format!("twice, for {} s each", PATIENCE.as_secs())),
            _ => Self::NoAnswer(said),
        }
    }
}

fn unreachable(error: &std::io::Error) -> Failure {
    if error.kind() == ErrorKind::ConnectionRefused {
        settings(
            "its UDP port is closed; check the port, which is usually 161, and that SNMP is enabled on this address or VRF",
        )
    } else {
        Failure::Settings(format!("cannot reach it ({error}); check the address, and this host's routes and firewall"))
    }
}

fn password(file: &Path) -> Result<String, Failure> {
    let short =
        || format!("the password in {} is too short; SNMP version 3 needs 8 characters or more", file.display());
    Some(secret(file)?).filter(|password| password.len() >= 8).ok_or_else(|| Failure::Settings(short()))
}

fn credentials(access: &Access) -> Result<Auth, Failure> {
    let (user, (protocol, file), privacy) = match access {
        Access::Community(file) => return Ok(Auth::v2c(secret(file)?)),
        Access::User { name, authentication, privacy, context } => {
            (UsmConfig::new(name.clone()).context_name(context.clone()), authentication, privacy)
        }
    };
    let user = match privacy {
        Some((cipher, key)) => user.auth_priv(*protocol, password(file)?, *cipher, password(key)?),
        None => user.auth(*protocol, password(file)?),
    };
    user.map(Auth::from).map_err(|error| Failure::Settings(format!("the SNMP user cannot be used: {error}")))
}

async fn resolve(address: &str) -> Result<SocketAddr, Failure> {
    let found = tokio::net::lookup_host(address).await.ok().and_then(|mut all| all.next());
    found.ok_or_else(|| {
        settings("its host name is not known; check the spelling and this host's DNS, or give its IP address")
    })
}

async fn client(peer: SocketAddr, access: &Access, patience: Duration, retry: Retry) -> Result<UdpClient, Failure> {
    // An agent cannot sign its report of a wrong user or password, and without this the library drops such reports.
    // Answers must still be signed.
    let builder = Client::builder(peer, credentials(access)?).allow_unauthenticated_v3_time_correction(true);
    Ok(builder.request_timeout(patience).retry(retry).connect().await?)
}

async fn ask(client: &UdpClient) -> Result<(), Box<Error>> {
    client.get_next(&Oid::from_slice(SYSTEM_DESCRIPTION)).await.map(drop)
}

fn is_silence(error: &Error) -> bool {
    matches!(error.exchange_source(), Error::Timeout { .. })
}

async fn is_answered(peer: SocketAddr, access: &Access) -> bool {
    let Ok(client) = client(peer, access, SHORT_PATIENCE, Retry::none()).await else { return false };
    !ask(&client).await.is_err_and(|error| is_silence(&error))
}

/// Asks for its engine's id, which needs no secret. Only a connected socket hears that a port is closed.
async fn is_an_agent(peer: SocketAddr) -> std::io::Result<bool> {
    let request = V3Message::discovery_request(fastrand::i32(1..), UDP_RECEIVE_LIMITS.advertised());
    let request = request.and_then(|request| request.encode()).map_err(std::io::Error::other)?;
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(peer).await?;
    socket.send(&request).await?;
    match tokio::time::timeout(SHORT_PATIENCE, socket.recv(&mut [0; 512])).await {
        Ok(received) => received.map(|_| true),
        Err(_) => socket.take_error()?.map_or(Ok(false), Err),
    }
}

/// Why an agent that is there ignores us. Nothing is asked at a lower security level than the configured one.
async fn why_ignored(peer: SocketAddr, access: &Access) -> Failure {
    let Access::User { privacy, context, .. } = access else {
        return settings(
            "an SNMP agent is there, but gave no answer to this community; check community_file, that version 2c is \
             enabled, and that the community's access list allows this host",
        );
    };
    let mut by_default = access.clone();
    if let Access::User { context, .. } = &mut by_default {
        context.clear();
    }
    if !context.is_empty() && is_answered(peer, &by_default).await {
        settings(UNKNOWN_CONTEXT)
    } else if privacy.is_some() {
        Failure::Settings(format!(
            "it speaks SNMP version 3, but ignores encrypted requests: most likely {WRONG_PRIVACY}, and else the \
             user's access list"
        ))
    } else {
        settings(IGNORED_USER)
    }
}

/// A client that the switch has answered.
pub(super) async fn open(address: &str, access: &Access) -> Result<UdpClient, Failure> {
    let peer = resolve(address).await?;
    let retry = Retry::fixed(1, Duration::ZERO).unwrap_or_else(|_| Retry::none());
    let client = client(peer, access, PATIENCE, retry).await?;
    let silence = match ask(&client).await {
        Ok(()) => return Ok(client),
        Err(error) if is_silence(&error) => error,
        Err(error) => return Err(error.into()),
    };
    match is_an_agent(peer).await {
        Err(error) => Err(unreachable(&error)),
        Ok(false) => Err(silence.into()),
        // It may have come back just now.
        Ok(true) if is_answered(peer, access).await => Ok(client),
        Ok(true) => Err(why_ignored(peer, access).await),
    }
}
