//! The HTTP API, under `/api/v1`, and the dashboard that uses it.

pub mod access;
mod asked;
mod books;
mod changes;
mod dashboard;
mod devices;
pub mod export;
pub mod export_flows;
mod findings;
mod first_agent;
mod flow_status;
mod guard;
pub mod hosts;
mod link_filter;
mod links;
mod local;
mod metrics;
mod overview;
mod owners;
mod reports;
mod routes;
mod search;
mod servers;
mod services;
mod session;
pub mod silences;
pub mod status;
mod talkers;
mod team_metrics;
mod test_pages;
mod timeline;
mod upkeep;
mod usage;

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRef, State};
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use ledger::model::text::{bounded, near_matches};
use ledger::model::time::{Span, Time};
use ledger::samples::books::Books;
use ledger::topology::Topology;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::failure::describe;
use crate::query::samples::Reading;
use crate::render::report::Format;
use crate::render::words;
use crate::state::{Live, Server};
use crate::store::{Source, TooMuch};

/// Questions about the books that are worked on at once.
const CONCURRENT_QUESTIONS: usize = 4;

#[derive(Clone)]
pub struct Api {
    server: Arc<Server>,
    turns: Arc<Semaphore>,
    who: Option<guard::Login>,
}

/// What each request's [`Api`] is made from.
#[derive(Clone)]
pub struct Root {
    live: Live,
    turns: Arc<Semaphore>,
    /// Its listener is on loopback.
    is_local: bool,
}

impl FromRef<Root> for Api {
    fn from_ref(root: &Root) -> Self {
        let who = guard::WHO.try_with(Clone::clone).ok().flatten();
        Self { server: root.live.now(), turns: Arc::clone(&root.turns), who }
    }
}

impl Root {
    /// Whether the connecting user decides, and no login.
    fn is_open(&self, server: &Server) -> bool {
        self.is_local && !server.needs_login
    }
}

/// The body of every answer that is not 200.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub error: String,
    /// For an unknown name, those that are like it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub near: Vec<String>,
}

pub struct Refusal(StatusCode, Problem);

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
    /// Who made a change: the login, and only where there is none whoever the request says.
    fn signed(&self, said: Option<String>) -> Option<String> {
        self.who.as_ref().map(|login| login.name.clone()).or(said)
    }

    /// The right to work on a question, until it is dropped.
    async fn turn(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = tokio::time::timeout(Duration::from_secs(5), Arc::clone(&self.turns).acquire_owned()).await;
        let busy =
            || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is busy with other questions; try again");
        turn.ok().and_then(Result::ok).ok_or_else(busy)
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
        self.read(Reading::of(topology, sources, span, now), work).await
    }

    async fn read<T: Send + 'static>(
        &self,
        reading: Reading<'_>,
        work: impl FnOnce(&Books) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.turn().await?;
        let work = move |books: &mut Books| {
            let _turn = turn;
            work(books)
        };
        Ok(self.server.with_books(reading, work).await?)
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

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        let is_ours = matches!(rejection.status(), StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNSUPPORTED_MEDIA_TYPE);
        Self::new(if is_ours { rejection.status() } else { StatusCode::BAD_REQUEST }, rejection.body_text())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<TooMuch>() {
            Self::bad(error.to_string())
        } else if error.is::<crate::store::WorkerDown>() {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
        } else if error.is::<sqlx::Error>() {
            Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the server cannot use its database ({}); see its log", describe(&*error)),
            )
        } else {
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, describe(&*error))
        }
    }
}

async fn ready(State(api): State<Api>) -> Result<&'static str, Refusal> {
    // It needs no login, so it gives no detail.
    let away = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot use its database; see its log");
    let is_ready = !api.server.is_database_read_only() && api.server.store.ping().await.is_ok();
    is_ready.then_some("ready\n").ok_or_else(away)
}

type Wrap<'a> = &'a dyn Fn(Router<Root>) -> Router<Root>;

fn routes(for_people: Wrap, for_all: Wrap) -> (Router<Root>, Value) {
    let routes = routes::Routes::new()
        .worded("explain", "Who used a link, and whether its books balance", books::explain, words::explain)
        .worded("usage", "Who used the links over a long span, and their part of the cost", usage::usage, words::usage)
        .worded("diff", "What changed on a link from one time to another", usage::diff, words::diff)
        .worded("growth", "Each link's busy-hour trend, and when it would be full", usage::growth, words::growth)
        .get("links", "Every link's load and verdict", links::links)
        .worded("host", "The cause of a host's drops and resets", hosts::host, words::host)
        .worded("hosts", "The hosts with their causes", hosts::hosts, words::hosts)
        .worded(
            "who",
            "A user's, program's, job's or pod's hosts, links and harm; or who talked to an address or prefix",
            owners::who,
            words::who,
        )
        .get("overview", "The data's age, the sources, and the links between sites as they are now", overview::overview)
        .get("fabric", "One site's switches and cables, with their load, drops and gaps", overview::fabric)
        .get("link-list", "Links a row each, sorted, filtered and in pages", overview::list)
        .get("timeline", "A link by time, stacked by owner", timeline::timeline)
        .get("host/vitals", "A host's cores, drops, resets and stacks by time", hosts::vitals)
        .get("search", "The links, ports, hosts, addresses, users and jobs that a text may mean", search::search)
        .get("changes", "What changed in the configuration, and what people did to findings", changes::changes)
        .get("coverage", "Where the next agents would name the most bytes", owners::coverage)
        .get("status", "How the server, its sources and its deliveries are doing", status::status)
        .worded(
            "findings",
            "The live findings, and those of a span; by default the last 24 hours",
            findings::list,
            words::findings,
        )
        .worded("finding", "One finding, with its answers then and now", findings::one, words::finding)
        .post("finding/acknowledge", "Acknowledge a finding", findings::acknowledge)
        .post("finding/resolve", "Resolve a finding", findings::resolve)
        .get("silences", "The silences and accepted gaps", silences::list)
        .post("silences", "Silence a scope, or accept a gap", silences::add)
        .post("finding/silence", "Silence each link, switch and host of a finding", silences::add_for_finding)
        .post("silence/end", "End a silence or an acceptance now", silences::end)
        .post("test-page", "Send a real page that resolves itself", test_pages::send)
        .get("test-pages", "The latest test pages, and what became of each", test_pages::list)
        .get("join-tokens", "The join tokens that have not expired", access::join_tokens)
        .post("join-tokens", "Make a token that enrols agents", access::add_join_token)
        .post("join-token/end", "End a join token now", access::end_join_token)
        .post("agent/revoke", "Refuse a host's credential and certificate", access::revoke)
        .get("audit", "Who changed what", access::audit)
        .get("reports", "The days that have a nightly report", reports::list)
        .worded("report", "The report on a day or any span", reports::report, words::report);
    let as_file = |routes: routes::Routes, format: Format| {
        let parameters = routes::parameters::<reports::FileQuestion>();
        let operation = json!({ "summary": "The report as a file", "parameters": parameters, "content": { format.media_type(): {} } });
        routes.raw(
            &format!("report.{}", format.ending()),
            "get",
            operation,
            get(move |api, question| reports::file(format, api, question)),
        )
    };
    let hook = json!({ "summary": "Take a signed V3 webhook from PagerDuty", "content": { "application/json": {} } });
    let routes = [Format::Text, Format::Html, Format::Csv].into_iter().fold(routes, as_file);
    let parameters = routes::parameters::<usage::Question>();
    let sheet = json!({ "summary": "Usage as CSV", "parameters": parameters, "content": { "text/csv": {} } });
    let routes = routes.raw("usage.csv", "get", sheet, get(usage::csv));
    let usage = json!({
        "summary": "Take a service's figures",
        "parameters": [{ "name": "name", "in": "path", "required": true, "schema": { "type": "string" } }],
        "requestBody": { "required": true, "content": routes::as_json(routes::asked::<Vec<crate::ingest::services::rows::Row>>()) },
        "content": { "application/json": {} },
    });
    let rows = json!({
        "summary": "Claims or samples, a row each",
        "parameters": routes::parameters::<export::Question>(),
        "content": { "text/csv": {}, "application/jsonl": {} },
    });
    let sign_in = json!({
        "summary": "Start or end a session of the dashboard, which is kept in a cookie",
        "requestBody": { "required": true, "content": routes::as_json(routes::asked::<session::SignIn>()) },
        "content": { "application/json": {} },
    });
    // Each layer covers the routes before it. Those after it show who sent them in ways of their own.
    let routes = routes.raw("export", "get", rows, get(export::export)).with(for_people);
    let routes = routes.raw("login", "post", sign_in, post(session::login).layer(DefaultBodyLimit::max(1024)));
    let routes = routes.raw("services/{name}/usage", "post", usage, post(services::usage)).with(for_all);
    routes.raw("pagerduty/webhook", "post", hook, post(findings::webhook)).finish()
}

pub fn openapi() -> Value {
    routes(&identity, &identity).1
}

/// For `service_listen`, which has only the routes that services write to.
pub fn services_router(live: Live) -> Router {
    let is_local = live.now().config.service_listen.as_ref().is_some_and(|(address, _)| address.ip().is_loopback());
    let root = Root { live, turns: Arc::new(Semaphore::new(0)), is_local };
    let routes = services::otlp_routes(&root).route("/api/v1/services/{name}/usage", post(services::usage));
    routes.layer(from_fn_with_state(root.clone(), guard::admit)).with_state(root)
}

pub fn router(live: Live) -> Router {
    let is_local = live.now().config.listen.ip().is_loopback();
    let root = Root { live, turns: Arc::new(Semaphore::new(CONCURRENT_QUESTIONS)), is_local };
    let for_people = |routes: Router<Root>| {
        routes.route("/metrics", get(metrics::metrics)).route_layer(from_fn_with_state(root.clone(), guard::authorise))
    };
    let missing =
        async || Refusal::new(StatusCode::NOT_FOUND, "there is no such route; /api/v1/openapi.json lists them");
    let for_all = |routes: Router<Root>| {
        routes
            .merge(services::otlp_routes(&root))
            .route("/api/v1/openapi.json", get(Json(openapi())))
            .route("/api/{*rest}", any(missing))
            .fallback(get(dashboard::serve))
            .layer(from_fn_with_state(root.clone(), guard::admit))
    };
    let routes = routes(&for_people, &for_all).0.route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    routes.layer(map_response(dashboard::guard)).with_state(root)
}
