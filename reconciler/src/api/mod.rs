//! The HTTP API, under `/api/v1`.

mod books;
pub mod status;

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use books::Links;

use crate::serve::Server;
use crate::store::TooMuch;

/// Questions about the books that are worked on at once.
const CONCURRENT_QUESTIONS: usize = 4;

#[derive(Clone)]
struct Api {
    server: Arc<Server>,
    turns: Arc<Semaphore>,
}

/// The body of every answer that is not 200.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub error: String,
    /// For an unknown name, those that are like it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub near: Vec<String>,
}

struct Refusal(StatusCode, Problem);

impl Refusal {
    fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self(status, Problem { error: error.into(), near: Vec::new() })
    }

    fn bad(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad(rejection.body_text())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<TooMuch>() {
            Self::bad(error.to_string())
        } else if error.is::<sqlx::Error>() {
            Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the server cannot use its database ({error}); see its log"),
            )
        } else {
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
        }
    }
}

async fn ready(State(api): State<Api>) -> Result<&'static str, Refusal> {
    api.server.store.ping().await?;
    Ok("ready\n")
}

pub fn router(server: Arc<Server>) -> Router {
    let routes = "there is no such route; try /api/v1/explain, /api/v1/links or /api/v1/status";
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(status::metrics))
        .route("/api/v1/explain", get(books::explain))
        .route("/api/v1/links", get(books::links))
        .route("/api/v1/status", get(status::status))
        .fallback(async move || Refusal::new(StatusCode::NOT_FOUND, routes))
        .with_state(Api { server, turns: Arc::new(Semaphore::new(CONCURRENT_QUESTIONS)) })
}
