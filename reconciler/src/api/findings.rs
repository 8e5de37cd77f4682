//! Findings, and what people and PagerDuty do to them.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::State as Shared;
use axum::http::{HeaderMap, StatusCode};
use ledger::findings::{Finding, State, number};
use ledger::model::text::{bounded, fit};
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use terminal::now;

use super::{Api, Refusal, asked};
use crate::answers::findings::{FindingAnswer, Findings};
use crate::jobs::record;
use crate::notify::pagerduty;
use crate::query::samples::fleet;
use crate::store::Which;

const MAX_LISTED: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    link: Option<String>,
    host: Option<String>,
    /// Only those that are open or acknowledged.
    #[serde(default)]
    live: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Named {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    id: String,
    by: Option<String>,
}

fn missing(id: &str) -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        format!("there is no finding \"{}\"; `reconcile findings` lists them", bounded(id)),
    )
}

pub async fn list(api: Api, Question { at, start, end, link, host, live }: Question) -> Result<Findings, Refusal> {
    let now = now();
    let span = match (at, start, end) {
        (None, None, None) => Span::new(now - Duration::from_hours(24), now),
        _ => asked::span_of_any_length(at, start, end, now)?,
    };
    let link = link.map(|name| api.server.names_of(&name.replace('\0', "")));
    let mut findings = api.server.store.findings(Which::During(span, link.as_deref())).await?;
    findings.retain(|one| (!live || one.state.is_live()) && host.as_ref().is_none_or(|host| one.hosts.contains(host)));
    findings.sort_by_key(|one| {
        one.state.is_live().then_some((std::cmp::Reverse(one.severity), one.subject.kind)).ok_or(())
    });
    let total = findings.len();
    findings.truncate(MAX_LISTED);
    let silences = api.server.store.silences(now).await?;
    findings.iter_mut().for_each(|one| one.silenced_by = one.silences_over(&silences, now));
    Ok(Findings { start: span.start, end: span.end, total, findings })
}

pub async fn one(api: Api, Named { id }: Named) -> Result<FindingAnswer, Refusal> {
    let store = &api.server.store;
    let mut finding =
        store.findings(Which::Numbered(number(&id).unwrap_or(0))).await?.pop().ok_or_else(|| missing(&id))?;
    finding.silenced_by = finding.silences_over(&store.silences(now()).await?, now());
    let mut answers = store.answers(&finding).await?;
    let sources = api.server.recent_sources().await?;
    let topology = api.server.topology_at(finding.end);
    let fleet = fleet(&sources, &topology, finding.evidence_span());
    for evidence in [&mut answers.when_opened, &mut answers.when_paged, &mut answers.latest].into_iter().flatten() {
        evidence.explanation.iter_mut().for_each(|answer| fleet.name_peers(answer));
        evidence.diagnosis.iter_mut().for_each(|diagnosis| fleet.name_peers_of_causes(diagnosis));
    }
    Ok(FindingAnswer { command: crate::render::command(&finding, answers.latest.as_ref()), finding, answers })
}

async fn turn(api: Api, Step { id, by }: Step, state: State) -> Result<Finding, Refusal> {
    let mut desk = api.server.store.desk().await?;
    let mut finding =
        desk.findings(Which::Numbered(number(&id).unwrap_or(0))).await?.pop().ok_or_else(|| missing(&id))?;
    if !finding.state.is_live() && state.is_live() {
        return Err(Refusal::bad(format!("{} is already {}", finding.id, finding.state.name())));
    }
    let action = finding.turn_by_hand(
        state,
        now(),
        &format!("by {}", api.signed(by).map_or("hand".into(), |name| fit(&name, 64))),
    );
    api.server.record(&mut desk, &mut finding, record::Step { action, ..Default::default() }).await?;
    desk.commit().await?;
    api.server.posted.notify_waiters();
    Ok(finding)
}

pub async fn acknowledge(api: Api, step: Step) -> Result<Finding, Refusal> {
    turn(api, step, State::Acknowledged).await
}

pub async fn resolve(api: Api, step: Step) -> Result<Finding, Refusal> {
    turn(api, step, State::Resolved).await
}

/// PagerDuty stops sending after three answers of 4xx, so whatever it has signed and can be read gets 200.
pub async fn webhook(Shared(api): Shared<Api>, headers: HeaderMap, body: Body) -> Result<Json<Value>, Refusal> {
    let off = || Refusal::new(StatusCode::NOT_FOUND, "webhooks are off; set webhook_secret_file under [pagerduty]");
    let secret =
        crate::config::secrets::secret(api.server.config.telling.webhook_secret_file.as_ref().ok_or_else(off)?)
            .map_err(|why| {
                tracing::warn!("cannot check a webhook: {why}");
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot read its secret; see its log")
            })?;
    let body = tokio::time::timeout(Duration::from_secs(10), to_bytes(body, pagerduty::MAX_WEBHOOK)).await;
    let body = body
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a webhook is at most 256 KiB, sent within 10 s"))?;
    let mut signatures = headers.get_all("x-pagerduty-signature").iter().filter_map(|value| value.to_str().ok());
    let is_signed = signatures.any(|header| pagerduty::is_signed(&secret, header, &body));
    let error = "the latest was refused, as its signature does not match; check webhook_secret_file";
    let error_before = api.server.webhook_error.send_replace((!is_signed).then(|| error.into()));
    if !is_signed {
        if error_before.is_none() {
            tracing::warn!("PagerDuty's webhooks: {error}");
        }
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the signature does not match"));
    }
    let pagerduty::Webhook { event } =
        serde_json::from_slice(&body).map_err(|_| Refusal::bad("this is not a V3 webhook"))?;
    let (Some(state), now) = (event.state(), now()) else { return Ok(Json(json!({ "finding": null }))) };
    let mut desk = api.server.store.desk().await?;
    let mut changed = None;
    if desk.is_first_hearing(&ledger::model::text::printable(&bounded(&event.id)), now).await? {
        for mut finding in desk.findings(Which::Watched(now)).await?.into_iter().filter(|one| event.is_about(one)) {
            if !finding.hear(event.occurred_at) && state != State::Resolved {
                continue;
            }
            let mut action = None;
            match event.merge() {
                Some(into) => finding.note_merge(into, &event.by(), now),
                None => action = finding.turn_by_hand(state, now, &event.by()),
            }
            // A resolve is still queued, behind any trigger that is yet to be sent again.
            let step = record::Step { action, is_known_to_pagerduty: state != State::Resolved, evidence: None };
            api.server.record(&mut desk, &mut finding, step).await?;
            changed.get_or_insert(finding.id);
        }
    }
    desk.commit().await?;
    api.server.posted.notify_waiters();
    Ok(Json(json!({ "finding": changed })))
}
