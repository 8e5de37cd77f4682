//! The routes and their OpenAPI document, both made from the handlers' own types.

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::Uri;
use axum::routing::{self, MethodRouter};
use axum::{Json, Router};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use ledger::model::text::bounded;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Api, Problem, Refusal, Root};
use crate::render::words::Words;

/// For a route that takes nothing.
#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(serde::Deserialize, JsonSchema)]
struct Wording {
    /// A time zone, such as `America/Chicago`, in which to add the answer in words.
    words: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Worded{A}")]
struct Worded<A> {
    #[serde(flatten)]
    answer: A,
    #[serde(skip_serializing_if = "Option::is_none")]
    words: Option<Words>,
}

pub fn zone(name: &str) -> Result<TimeZone, Refusal> {
    // Browsers use old names of zones, which some systems leave out.
    let found = TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name));
    found
        .map_err(|_| Refusal::bad(format!("\"{}\" is not a zone; write it like America/Chicago or UTC", bounded(name))))
}

/// The question, and the zone that its words are wanted in.
fn apart<Q: DeserializeOwned>(uri: &Uri) -> Result<(Q, Option<TimeZone>), Refusal> {
    let rest: Vec<&str> =
        uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("words=")).collect();
    let rest: Uri = format!("/?{}", rest.join("&")).parse().map_err(|_| Refusal::bad("the query cannot be read"))?;
    Ok((Query::try_from_uri(&rest)?.0, Query::<Wording>::try_from_uri(uri)?.0.words.as_deref().map(zone).transpose()?))
}

pub struct Routes {
    router: Router<Root>,
    paths: Map<String, Value>,
    answers: SchemaGenerator,
}

pub fn as_json(schema: impl Serialize) -> Value {
    json!({ "application/json": { "schema": schema } })
}

pub fn asked<Q: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<Q>().to_value()
}

pub fn parameters<Q: JsonSchema>() -> Value {
    let schema = asked::<Q>();
    let is_required = |name: &String| schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .map(|(name, own)| json!({ "name": name, "in": "query", "required": is_required(name), "schema": own }))
        .collect()
}

impl Routes {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .for_serialize()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: Map::new(), answers: settings.into_generator() }
    }

    /// `operation` has its summary, what it takes, and under `content` what it gives.
    pub fn raw(mut self, name: &str, method: &str, mut operation: Value, handler: MethodRouter<Root>) -> Self {
        let (path, problem) = (format!("/api/v1/{name}"), as_json(self.answers.subschema_for::<Problem>()));
        let content = operation.as_object_mut().and_then(|members| members.remove("content"));
        operation["responses"] = json!({
            "200": { "description": "The answer", "content": content },
            "default": { "description": "Why there is none", "content": problem },
        });
        self.paths.entry(&path).or_insert(json!({}))[method] = operation;
        Self { router: self.router.route(&path, handler), ..self }
    }

    pub fn get<Q, A, F>(mut self, name: &str, summary: &str, handler: fn(Api, Q) -> F) -> Self
    where
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        A: Serialize + JsonSchema,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
    {
        let operation = json!({ "summary": summary, "parameters": parameters::<Q>(), "content": as_json(self.answers.subschema_for::<A>()) });
        let handle = move |State(api): State<Api>, question: Result<Query<Q>, QueryRejection>| async move {
            handler(api, question?.0).await.map(Json)
        };
        self.raw(name, "get", operation, routing::get(handle))
    }

    /// The same, and with `words=ZONE` the answer has the command line's words for it too.
    pub fn worded<Q, A, F>(
        mut self,
        name: &str,
        summary: &str,
        handler: fn(Api, Q) -> F,
        say: fn(&A, &TimeZone) -> Words,
    ) -> Self
    where
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        A: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
    {
        let all: Vec<Value> = [parameters::<Q>(), parameters::<Wording>()]
            .iter()
            .filter_map(Value::as_array)
            .flatten()
            .cloned()
            .collect();
        let operation = json!({ "summary": summary, "parameters": all, "content": as_json(self.answers.subschema_for::<Worded<A>>()) });
        let handle = move |State(api): State<Api>, uri: Uri| async move {
            let (question, zone) = apart(&uri)?;
            let answer = handler(api, question).await?;
            Ok::<_, Refusal>(Json(Worded { words: zone.map(|zone| say(&answer, &zone)), answer }))
        };
        self.raw(name, "get", operation, routing::get(handle))
    }

    /// Only JSON is taken, which a page of another site cannot send unasked.
    pub fn post<Q, A, F>(mut self, name: &str, summary: &str, handler: fn(Api, Q) -> F) -> Self
    where
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        A: Serialize + JsonSchema,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
    {
        let body = json!({ "required": true, "content": as_json(asked::<Q>()) });
        let operation =
            json!({ "summary": summary, "requestBody": body, "content": as_json(self.answers.subschema_for::<A>()) });
        let handle = move |State(api): State<Api>, request: Result<Json<Q>, JsonRejection>| async move {
            handler(api, request?.0).await.map(Json)
        };
        self.raw(name, "post", operation, routing::post(handle))
    }

    pub fn with(self, change: impl Fn(Router<Root>) -> Router<Root>) -> Self {
        Self { router: change(self.router), ..self }
    }

    pub fn finish(mut self) -> (Router<Root>, Value) {
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Reconcile", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": { "schemas": self.answers.take_definitions(true) },
        });
        (self.router, document)
    }
}
