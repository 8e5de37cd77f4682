//! A stand-in for PagerDuty's Events API v2, on loopback. It enforces the documented limits, and fails when told to.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{any, post};
use axum::{Json, Router};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Desk {
    /// The answers to give before any event is taken again. 200 and 302 are a proxy's sign-in page.
    pub failures: VecDeque<u16>,
    /// No request gets an answer.
    pub is_down: bool,
    /// The next event is taken, but its sender never hears so.
    pub loses_an_answer: bool,
    /// Every event that was taken, and what came of them: `opened`, `acknowledged` or `resolved`.
    pub events: Vec<Value>,
    pub history: Vec<&'static str>,
    /// Why events were refused.
    pub refusals: Vec<String>,
    /// Requests to any other path, with their bodies.
    pub others: Vec<(String, Value)>,
    pub attempts: usize,
    open: BTreeSet<(String, String)>,
    calls: Vec<(String, Instant)>,
}

type Shared = Arc<Mutex<Desk>>;

fn lock(desk: &Shared) -> MutexGuard<'_, Desk> {
    desk.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fault(event: &Value, size: usize) -> Option<&'static str> {
    let length = |pointer: &str| event.pointer(pointer).and_then(Value::as_str).map_or(0, |text| text.chars().count());
    let is_one_of = |pointer: &str, words: &[&str]| {
        event.pointer(pointer).and_then(Value::as_str).is_some_and(|word| words.contains(&word))
    };
    let is_trigger = event["event_action"] == "trigger";
    let faults = [
        (size > 512_000, "the body is too large"),
        (length("/routing_key") != 32, "Length of 'routing_key' is incorrect"),
        (!is_one_of("/event_action", &["trigger", "acknowledge", "resolve"]), "event_action"),
        (length("/dedup_key") > 255 || (!is_trigger && length("/dedup_key") == 0), "dedup_key"),
        (is_trigger && !(1..=1024).contains(&length("/payload/summary")), "summary"),
        (is_trigger && length("/payload/source") == 0, "source"),
        (is_trigger && !is_one_of("/payload/severity", &["critical", "error", "warning", "info"]), "severity"),
    ];
    faults.into_iter().find(|(is_so, _)| *is_so).map(|(_, why)| why)
}

impl Desk {
    /// `None` for no answer at all.
    fn take(&mut self, body: &[u8]) -> Option<(u16, Value)> {
        self.attempts += 1;
        if self.is_down {
            return None;
        } else if let Some(status) = self.failures.pop_front() {
            return Some((status, json!({ "status": "try later" })));
        }
        let event: Value = serde_json::from_slice(body).unwrap_or_default();
        let [routing_key, key] =
            ["routing_key", "dedup_key"].map(|name| event[name].as_str().unwrap_or_default().to_owned());
        self.calls.retain(|(_, at)| at.elapsed() < Duration::from_secs(60));
        self.calls.push((routing_key.clone(), Instant::now()));
        if self.calls.iter().filter(|(own, _)| *own == routing_key).count() > 120 {
            self.refusals.push("too many".into());
            return Some((429, json!({ "status": "throttle exceeded" })));
        } else if let Some(why) = fault(&event, body.len()) {
            self.refusals.push(why.into());
            return Some((400, json!({ "status": "invalid event", "errors": [why], "routing_key": routing_key })));
        }
        // An acknowledge or a resolve with another routing key is taken, and does nothing.
        let alert = (routing_key, key.clone());
        self.history.extend(match event["event_action"].as_str() {
            Some("trigger") => self.open.insert(alert).then_some("opened"),
            Some("acknowledge") => self.open.contains(&alert).then_some("acknowledged"),
            _ => self.open.remove(&alert).then_some("resolved"),
        });
        self.events.push(event);
        (!std::mem::take(&mut self.loses_an_answer)).then(|| (202, json!({ "status": "success", "dedup_key": key })))
    }
}

async fn enqueue(State(desk): State<Shared>, body: Bytes) -> Response {
    // Unwinding drops the connection, as a network would.
    let answer = lock(&desk).take(&body);
    let (status, body) = answer.unwrap_or_else(|| std::panic::resume_unwind(Box::new(())));
    match StatusCode::from_u16(status).unwrap_or_default() {
        status @ (StatusCode::OK | StatusCode::FOUND) => (status, Html("<html>Please sign in</html>")).into_response(),
        status => (status, Json(body)).into_response(),
    }
}

pub struct Pager {
    /// Events go to `/v2/enqueue` under it.
    pub url: String,
    desk: Shared,
    _runtime: tokio::runtime::Runtime,
}

impl Pager {
    pub fn start() -> Result<Self> {
        let (runtime, desk) =
            (tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?, Shared::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let other = async |State(desk): State<Shared>, uri: Uri, body: Bytes| {
            lock(&desk).others.push((uri.path().into(), serde_json::from_slice(&body).unwrap_or_default()));
        };
        let router =
            Router::new().route("/v2/enqueue", post(enqueue)).fallback(any(other)).layer(DefaultBodyLimit::disable());
        let (url, router) = (format!("http://{}", listener.local_addr()?), router.with_state(Arc::clone(&desk)));
        runtime.spawn(async { axum::serve(listener, router).await });
        Ok(Self { url, desk, _runtime: runtime })
    }

    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        lock(&self.desk)
    }
}
