//! Who is asking on loopback while no login is needed, and what those who may not are told.

use axum::http::{HeaderMap, StatusCode};
use ledger::access::local::Account;

use super::Refusal;
use super::guard::{Login, PROXY};
use crate::config::logins::Role;
use crate::state::peer::{Peer, server_user};

/// With one of these, the connecting user is a proxy's, and not that of whoever asks.
const FORWARDING: [&str; 7] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", PROXY];

/// `guard::admit` puts one in each request's extensions.
#[derive(Clone)]
pub enum Caller {
    /// The server has logins, or the listener is not on loopback.
    NeedsLogin,
    User(Account),
    Proxied,
    Unidentified,
}

impl Caller {
    pub async fn of(peer: &Peer, headers: &HeaderMap) -> Self {
        if FORWARDING.iter().any(|name| headers.contains_key(*name)) {
            return Self::Proxied;
        }
        peer.account().await.map_or(Self::Unidentified, Self::User)
    }

    pub fn account(&self) -> Option<&Account> {
        if let Self::User(account) = self { Some(account) } else { None }
    }

    pub fn operator(&self) -> Result<Login, Refusal> {
        let why = match self {
            Self::User(account) if account.is_operator(server_user()) => {
                return Ok(Login { name: format!("{} (local)", account.label()), role: Role::Operator });
            }
            Self::User(account) => format!("the user {} is none of them", account.label()),
            Self::Proxied => "this request came through a proxy".into(),
            Self::NeedsLogin | Self::Unidentified => "it cannot tell which user is asking".into(),
        };
        let join = if self.account().is_some() { "add you to that group, or " } else { "" };
        Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            format!(
                "without a login this server lets in only root, its own user and members of its group, and {why}. \
                 Whoever runs it can {join}make you a token with `reconcile token NAME`"
            ),
        ))
    }
}
