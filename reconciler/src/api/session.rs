//! A browser's login: a random id in a cookie, which the database ties to the token that was shown.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use ledger::access::session::{Ending, REMEMBERED};
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;
use wire::secret;

use super::guard::{self, Login};
use super::{Api, Refusal};
use crate::failure::describe;
use crate::state::Server;
use crate::store::StoredSession;

const COOKIE: &str = "reconcile_session";
/// Takes the id's place for a few minutes, so that each of the browser's tabs can say why it is locked.
const SIGNED_OUT: &str = "signed-out";
const SIGNED_OUT_SECONDS: u64 = 600;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// Null signs out.
    token: Option<String>,
}

pub fn cookie(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|all| all.split(';')).find_map(|one| one.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}

/// Whoever asks is not yet known, so it gives no detail.
fn away(error: anyhow::Error) -> Refusal {
    tracing::warn!("cannot check a browser's login: {}", describe(&*error));
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot use its database; see its log")
}

pub async fn resume(server: &Server, cookie: &str) -> Result<Login, Refusal> {
    let ended = |why: Ending| Refusal::new(StatusCode::UNAUTHORIZED, why.to_string());
    if !secret::is_of(secret::SESSION, cookie) {
        return Err(ended(if cookie == SIGNED_OUT { Ending::SignedOut } else { Ending::Unknown }));
    }
    let stored = server.store.session(secret::hash(cookie)).await.map_err(away)?;
    let StoredSession { token, session } = stored.ok_or_else(|| ended(Ending::Unknown))?;
    let token = server.config.logins.tokens.iter().find(|known| known.hash == token);
    match session.ending(token.and_then(|token| token.expires), now()) {
        Some(why) => Err(ended(why)),
        None => token.map(Login::from).ok_or_else(|| ended(Ending::TokenRemoved)),
    }
}

/// Ends the browser's session, and with a token starts another. No script can read the cookie, and no other site can
/// have it sent.
pub async fn login(
    State(api): State<Api>,
    headers: HeaderMap,
    request: Result<Json<SignIn>, JsonRejection>,
) -> Result<impl IntoResponse, Refusal> {
    let config = &api.server.config;
    let store = &api.server.store;
    let token = request?.0.token.map(|token| guard::by_token(&config.logins, &token)).transpose()?;
    if let Some(old) = cookie(&headers).filter(|old| secret::is_of(secret::SESSION, old)) {
        store.sign_out(secret::hash(old), now()).await.map_err(away)?;
    }
    let kept = match token {
        Some(token) => {
            let id = secret::make(secret::SESSION);
            store.start_session(secret::hash(&id), token.hash, now()).await.map_err(away)?;
            format!("{id}; Max-Age={}", REMEMBERED.as_secs())
        }
        None => format!("{SIGNED_OUT}; Max-Age={SIGNED_OUT_SECONDS}"),
    };
    let is_secure = config.tls.is_some()
        || headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie =
        format!("{COOKIE}={kept}; Path=/; HttpOnly; SameSite=Strict{}", if is_secure { "; Secure" } else { "" });
    Ok(([(header::SET_COOKIE, cookie)], Json(serde_json::json!({ "login": token.map(Login::from) }))))
}
