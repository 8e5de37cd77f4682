//! A stand-in for NetBox 4.6's REST API, on loopback: its tokens, filters, pages and cable traces.

mod records;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use serde_json::{Value, json};

use records::Records;

pub const TOKENS: [&str; 2] = ["nbt_key.secret", "0123abcd"];
/// NetBox's `MAX_PAGE_SIZE`, which wins over the `limit` that is asked for.
const LONGEST_PAGE: usize = 4;

type Parameters = Vec<(String, String)>;

fn refusal(status: StatusCode, detail: &str) -> Response {
    (status, Json(json!({ "detail": detail }))).into_response()
}

fn stranger(headers: &HeaderMap) -> Option<Response> {
    let known = [format!("Bearer {}", TOKENS[0]), format!("Token {}", TOKENS[1])];
    let is_known = headers.get("authorization").is_some_and(|shown| known.iter().any(|token| shown == token));
    (!is_known).then(|| refusal(StatusCode::FORBIDDEN, "Invalid v1 token"))
}

/// A filter's values are alternatives, and a filter that NetBox does not know is passed over.
fn passes(record: &Value, parameters: &Parameters) -> bool {
    let fields = HashMap::from([
        ("status", record["status"]["value"].as_str().unwrap_or_default().to_owned()),
        ("device_id", record["device"]["id"].to_string()),
        ("cabled", (!record["cable"].is_null()).to_string()),
    ]);
    fields.iter().all(|(filter, own)| {
        let mut wanted = parameters.iter().filter(|(key, _)| key == filter).peekable();
        wanted.peek().is_none() || wanted.any(|(_, value)| value == own)
    })
}

async fn list(
    State(records): State<Arc<Records>>,
    Path((app, what)): Path<(String, String)>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
) -> Response {
    let Some(mut all) = records.list(&format!("{app}/{what}")) else { return StatusCode::NOT_FOUND.into_response() };
    all.retain(|record| passes(record, &parameters));
    let number = |name: &str| parameters.iter().find(|(key, _)| key == name).and_then(|(_, text)| text.parse().ok());
    let limit = number("limit").filter(|&limit| limit > 0).unwrap_or(LONGEST_PAGE).min(LONGEST_PAGE);
    let offset = number("offset").unwrap_or(0);
    let kept = parameters.iter().filter(|(key, _)| key != "limit" && key != "offset");
    let kept: String = kept.map(|(key, value)| format!("{key}={value}&")).collect();
    // Behind a proxy, NetBox names a host that its clients cannot reach.
    let next = format!("http://127.0.0.1:1/api/{app}/{what}/?{kept}limit={limit}&offset={}", offset + limit);
    let results: Vec<&Value> = all.iter().skip(offset).take(limit).collect();
    let page = json!({"count": all.len(), "next": (offset + limit < all.len()).then_some(next), "results": results});
    stranger(&headers).unwrap_or_else(|| Json(page).into_response())
}

async fn trace(State(records): State<Arc<Records>>, Path(id): Path<usize>, headers: HeaderMap) -> Response {
    stranger(&headers).unwrap_or_else(|| match records.trace(id) {
        Some(segments) => Json(segments).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "No Interface matches the given query."),
    })
}

/// Serves an inventory like `fixtures/import/netbox.toml` for as long as the runtime lasts, and returns its address.
/// `/moved/` redirects there.
pub async fn start(inventory: &str) -> Result<String> {
    let api = Router::new()
        .route("/netbox/api/{app}/{what}/", routing::get(list))
        .route("/netbox/api/dcim/interfaces/{id}/trace/", routing::get(trace))
        .route("/moved/{*rest}", routing::get(async || axum::response::Redirect::permanent("/netbox/")))
        .with_state(Arc::new(Records::new(toml::from_str(inventory)?)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/netbox/", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, api).await });
    Ok(url)
}
