//! Join tokens, revoking agents, and the audit log.

use std::time::Duration;

use axum::http::StatusCode;
use ledger::model::text::bounded;
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;
use wire::secret;

use super::routes::Nothing;
use super::{Api, Refusal, asked};
use crate::answers::access::{Audit, JoinTokens, NewJoinToken, Revoked};
use crate::store::JoinToken;

const MOST: i64 = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// A glob, such as `gpu-*`.
    pub names: String,
    pub expires_at: Time,
}

pub async fn add_join_token(api: Api, Terms { names, expires_at }: Terms) -> Result<NewJoinToken, Refusal> {
    let (now, token) = (now(), secret::make(secret::JOIN));
    if expires_at <= now || expires_at.since(now) > Duration::from_hours(366 * 24 + 1) {
        return Err(Refusal::bad("a join token expires after now, and within 366 days"));
    } else if wire::check_name(&names.replace(['*', '?'], "x")).is_err() || glob::Pattern::new(&names).is_err() {
        return Err(Refusal::bad("write names as a host's name with * or ? in it, such as gpu-*"));
    }
    Ok(NewJoinToken {
        terms: api.server.store.add_join_token(secret::hash(&token), &names, now, expires_at).await?,
        token,
    })
}

pub async fn join_tokens(api: Api, _: Nothing) -> Result<JoinTokens, Refusal> {
    Ok(JoinTokens { join_tokens: api.server.store.join_tokens(now()).await? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Named {
    id: String,
}

pub async fn end_join_token(api: Api, Named { id }: Named) -> Result<JoinToken, Refusal> {
    let number = id.trim().trim_start_matches(['J', 'j']).trim_start_matches('-').parse().unwrap_or(0);
    api.server.store.end_join_token(number, now()).await?.ok_or_else(|| {
        let why = format!("there is no join token \"{}\"; `reconcile join-tokens` lists them", bounded(&id));
        Refusal::new(StatusCode::NOT_FOUND, why)
    })
}

pub async fn revoke(api: Api, Revoked { host }: Revoked) -> Result<Revoked, Refusal> {
    let (store, name) = (&api.server.store, host.replace('\0', ""));
    if !api.server.config.agent_listen.needs_credentials() {
        return Err(Refusal::bad(
            "without [agent_tls] agents have no credentials; the user that one runs as decides whether it may report",
        ));
    } else if store.credential(&name).await?.is_none() {
        super::hosts::named(&store.sources().await?, &host)?;
    }
    store.revoke(&name, now()).await?;
    api.server.gate.forget(&name);
    Ok(Revoked { host })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// Without these, the last 30 days.
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    /// Also each agent's enrolment.
    #[serde(default)]
    agents: bool,
}

pub async fn audit(api: Api, Question { at, start, end, agents }: Question) -> Result<Audit, Refusal> {
    let span = match at.or(start).or(end) {
        None => Span::new(now() - Duration::from_hours(30 * 24), now()),
        Some(_) => asked::long_span(at, start, end, now())?,
    };
    Ok(Audit { span, entries: api.server.store.deeds(span, agents, MOST).await? })
}
