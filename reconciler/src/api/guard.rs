//! What every request passes first: where it comes from, who sent it, whether they may, and the audit log.

use std::net::IpAddr;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use ledger::model::text::fit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use wire::secret;

use super::local::Caller;
use super::{Refusal, Root, session};
use crate::config::logins::{Logins, Role, SignOn, Token};
use crate::state::Server;
use crate::state::peer::Peer;

pub const PROXY: &str = "x-reconcile-proxy";
const MAX_CHANGE: usize = 16 << 10;
/// Requests under way. Another is refused at once.
static ROOM: Semaphore = Semaphore::const_new(256);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Login {
    pub name: String,
    pub role: Role,
}

impl From<&Token> for Login {
    fn from(token: &Token) -> Self {
        Self { name: token.name.clone(), role: token.role }
    }
}

tokio::task_local! {
    /// Whose request is being worked on; `None` where no login is needed.
    pub static WHO: Option<Login>;
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

fn authority(request: &Request) -> Option<&str> {
    text(request.headers(), header::HOST).or(request.uri().authority().map(Authority::as_str))
}

/// A page of another site can point its own name at this address, but cannot send another name than its own.
fn is_ours(server: &Server, authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else { return false };
    let (host, public) = (authority.host().to_lowercase(), reqwest::Url::parse(&server.config.telling.public_url));
    host == "localhost"
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || public.is_ok_and(|url| url.host_str() == Some(&host))
}

/// Whether a page of another origin made the request. Following a link from one to a page or a file is allowed.
fn is_foreign(server: &Server, request: &Request) -> bool {
    let headers = request.headers();
    let is_a_link = request.method() == Method::GET && text(headers, "sec-fetch-dest") == Some("document");
    match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN)) {
        (Some(site), _) => !(matches!(site, "same-origin" | "none") || is_a_link),
        (None, Some(origin)) => {
            origin != server.config.telling.public_url
                && origin.split_once("://").map(|(_, rest)| rest) != authority(request)
        }
        (None, None) => false,
    }
}

pub fn by_token<'a>(logins: &'a Logins, token: &str) -> Result<&'a Token, Refusal> {
    let (hash, refuse) = (secret::hash(token.trim()), |why: &str| Refusal::new(StatusCode::UNAUTHORIZED, why));
    let known =
        logins.tokens.iter().find(|known| known.hash == hash).ok_or_else(|| refuse("that token is not known"))?;
    if known.expires.is_some_and(|at| at <= terminal::now()) {
        return Err(refuse("that token has expired; make another with `reconcile token NAME`"));
    }
    Ok(known)
}

fn by_proxy(proxy: &SignOn, shown: &str, headers: &HeaderMap) -> Result<Login, Refusal> {
    let refuse = |why: &str| Refusal::new(StatusCode::UNAUTHORIZED, why);
    let own = crate::config::secrets::secret(&proxy.secret_file)
        .inspect_err(|why| tracing::warn!("cannot check the proxy: {why}"));
    if !own.is_ok_and(|own| own.len() >= 16 && secret::hash(&own) == secret::hash(shown)) {
        return Err(refuse("the proxy's secret does not match, or has fewer than 16 characters"));
    }
    // If the proxy adds to what its client sent, nothing says which is its own.
    let only = |name| text(headers, name).filter(|_| headers.get_all(name).iter().count() == 1).map(str::trim);
    let user = only(&proxy.user_header)
        .filter(|user| !user.is_empty())
        .ok_or_else(|| refuse("the proxy named no one user"))?;
    let groups: Vec<&str> =
        proxy.groups_header.iter().filter_map(only).flat_map(|all| all.split(',')).map(str::trim).collect();
    let fits = |entry: &String| entry.strip_prefix("group:").map_or(entry == user, |group| groups.contains(&group));
    Ok(Login {
        name: fit(user, 64),
        role: if proxy.operators.iter().any(fits) { Role::Operator } else { Role::Viewer },
    })
}

async fn identify(server: &Server, headers: &HeaderMap) -> Result<Login, Refusal> {
    let logins = &server.config.logins;
    let refuse = |why: &str| Refusal::new(StatusCode::UNAUTHORIZED, why);
    let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    // A proxy may pass on a bearer token of its own.
    let proxy = logins.sign_on.as_ref().zip(text(headers, PROXY));
    if let Some((proxy, shown)) = proxy.filter(|_| !bearer.is_some_and(|token| token.starts_with(secret::LOGIN))) {
        by_proxy(proxy, shown, headers)
    } else if !logins.are_given() {
        Err(refuse(Logins::NONE_LEFT))
    } else if let Some(token) = bearer {
        by_token(logins, token).map(Login::from)
    } else if let Some(cookie) = session::cookie(headers) {
        session::resume(server, cookie).await
    } else if headers.contains_key("sec-fetch-site") {
        Err(refuse("this server needs a login"))
    } else {
        Err(refuse("this server needs a login; set RECONCILE_TOKEN, or pass --server-token-file"))
    }
}

/// For every route, but one whose requests are signed.
pub async fn admit(
    State(root): State<Root>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let server = root.live.now();
    let _room = ROOM
        .try_acquire()
        .map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is busy; try again"))?;
    if root.is_open(&server) && authority(&request).is_some_and(|name| !is_ours(&server, name)) {
        let why = "without a login the server answers only to localhost, to addresses, and to the name in public_url";
        return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, why));
    } else if is_foreign(&server, &request) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other sites' pages are refused"));
    }
    let caller = if root.is_open(&server) { Caller::of(&peer, request.headers()).await } else { Caller::NeedsLogin };
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

/// For the routes of people and scripts. Any that is not read by GET is a change.
pub async fn authorise(
    State(root): State<Root>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let server = root.live.now();
    let needs_login = matches!(caller, Caller::NeedsLogin);
    if !needs_login && request.uri().path() == "/metrics" && request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let login = if needs_login { identify(&server, request.headers()).await? } else { caller.operator()? };
    let who = needs_login.then(|| login.clone());
    if matches!(*request.method(), Method::GET | Method::HEAD) {
        return Ok(WHO.scope(who, next.run(request)).await);
    }
    let (head, body) = request.into_parts();
    let body =
        tokio::time::timeout(Duration::from_secs(10), to_bytes(body, MAX_CHANGE)).await.ok().and_then(Result::ok);
    let body = body
        .ok_or_else(|| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a change has at most 16 KiB, sent within 10 s"))?;
    let name = &login.name;
    let (action, detail) = (head.uri.path().trim_start_matches("/api/v1/"), fit(&String::from_utf8_lossy(&body), 1000));
    let is_refused = login.role < Role::Operator;
    let row = server.store.audit([name, action, &detail], is_refused.then_some(403)).await?;
    if is_refused {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            format!("{name} is a viewer, and only an operator can change things"),
        ));
    }
    let response = WHO.scope(who, next.run(Request::from_parts(head, Body::from(body)))).await;
    server.store.audit_outcome(row, response.status().as_u16()).await.ok();
    Ok(response)
}
