//! The HTTP API, under `/api/v1`.

mod asked;
mod books;
pub mod hosts;
mod owners;
pub mod status;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use ledger::books::Books;
use ledger::text::{bounded, near_matches};
use ledger::time::{Span, Time};
use ledger::topology::Topology;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use books::Links;

use crate::serve::Server;
use crate::store::{Source, TooMuch};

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

    /// There is no `what` of that name among the `known`, which the command `listing` shows.
    fn unknown(what: &str, name: &str, known: impl Iterator<Item = String>, listing: &str) -> Self {
        let near = near_matches(name, known);
        let hint = if near.is_empty() {
            format!("`{listing}` lists them")
        } else {
            format!("did you mean {}?", near.join(", "))
        };
        Self(
            StatusCode::NOT_FOUND,
            Problem { error: format!("there is no {what} \"{}\"; {hint}", bounded(name)), near },
        )
    }
}

impl Api {
    /// The right to work on a question, until it is dropped.
    async fn turn(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = tokio::time::timeout(Duration::from_secs(5), Arc::clone(&self.turns).acquire_owned()).await;
        let busy =
            || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is busy with other questions; try again");
        turn.ok().and_then(Result::ok).ok_or_else(busy)
    }

    fn topology_at(&self, at: Time) -> Arc<Topology> {
        Arc::new(self.server.history.at(at))
    }

    /// Runs `work` on the books of `sources` around `span`, on a thread that may block.
    async fn with_books<T: Send + 'static>(
        &self,
        topology: &Arc<Topology>,
        sources: &[&Source],
        span: Span,
        now: Time,
        work: impl FnOnce(&Books) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.with_history(topology, sources, (span, Duration::ZERO), now, work).await
    }

    /// The same, with that much of the time before the span too, unless it would be too much to read.
    async fn with_history<T: Send + 'static>(
        &self,
        topology: &Arc<Topology>,
        sources: &[&Source],
        (span, history): (Span, Duration),
        now: Time,
        work: impl FnOnce(&Books) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (turn, topology, timing) = (self.turn().await?, Arc::clone(topology), self.server.config.timing);
        let (span, store) = (span.widen(Books::margin(&topology, timing)), &self.server.store);
        let packed = match store.reports(sources, Span::new(span.start - history, span.end)).await {
            Err(error) if error.is::<TooMuch>() && !history.is_zero() => store.reports(sources, span).await?,
            packed => packed?,
        };
        let done = tokio::task::spawn_blocking(move || {
            let (_turn, mut books) = (turn, Books::new(&topology, timing, now));
            packed.enter(&mut books).map(|()| work(&books))
        });
        Ok(done.await.map_err(anyhow::Error::from)??)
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
    let routes = "there is no such route; under /api/v1/ are explain, links, host, hosts, who, coverage and status";
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(status::metrics))
        .route("/api/v1/explain", get(books::explain))
        .route("/api/v1/links", get(books::links))
        .route("/api/v1/host", get(hosts::host))
        .route("/api/v1/hosts", get(hosts::hosts))
        .route("/api/v1/who", get(owners::who))
        .route("/api/v1/coverage", get(owners::coverage))
        .route("/api/v1/status", get(status::status))
        .fallback(async move || Refusal::new(StatusCode::NOT_FOUND, routes))
        .with_state(Api { server, turns: Arc::new(Semaphore::new(CONCURRENT_QUESTIONS)) })
}
