//! The routes that services report to: JSON rows, and OTLP over HTTP and gRPC.

use std::io::Read;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse};
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tonic::Status;
use tonic::codec::CompressionEncoding;

use super::local::Caller;
use super::{Refusal, Root};
use crate::ingest::services::rows::Row;
use crate::ingest::services::{Intake, MAX_BYTES, Writer, otlp};
use crate::state::Server;

/// Requests that are worked on at once. Another is told to come again.
static TURNS: Semaphore = Semaphore::const_new(32);
const BUSY: &str = "the server is busy with other figures; try again";

fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn writer<'a>(server: &'a Server, caller: &'a Caller, headers: &HeaderMap) -> Result<Writer<'a>, Refusal> {
    Writer::of(&server.config.services, header(headers, &AUTHORIZATION), caller.account())
        .map_err(|why| Refusal::new(StatusCode::UNAUTHORIZED, why))
}

/// The body, unpacked, and which of `types` it is. A page of another site cannot send any of them unasked.
async fn read(headers: &HeaderMap, body: Body, types: &[&str]) -> Result<(Vec<u8>, usize), Refusal> {
    let (said, unsupported) = (header(headers, &CONTENT_TYPE).unwrap_or_default(), |why: String| {
        Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why)
    });
    let kind = types
        .iter()
        .position(|own| said.starts_with(own))
        .ok_or_else(|| unsupported(format!("send it with Content-Type: {}", types.join(" or "))))?;
    let too_large = || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a request has at most 16 MiB, and 30 s to come");
    let body = tokio::time::timeout(std::time::Duration::from_secs(30), axum::body::to_bytes(body, MAX_BYTES))
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(too_large)?;
    let mut plain = Vec::new();
    match header(headers, &CONTENT_ENCODING) {
        None | Some("identity") => plain = body.into(),
        Some("gzip") => {
            _ = flate2::read::GzDecoder::new(&body[..])
                .take(MAX_BYTES as u64 + 1)
                .read_to_end(&mut plain)
                .map_err(|_| Refusal::bad("its gzip cannot be read"))?
        }
        Some(_) => return Err(unsupported("the only encoding is gzip".into())),
    }
    if plain.len() > MAX_BYTES { Err(too_large()) } else { Ok((plain, kind)) }
}

fn unreadable(error: impl ToString) -> Refusal {
    Refusal::bad(format!("it cannot be read: {}", ledger::model::text::fit(&error.to_string(), 300)))
}

pub async fn usage(
    State(root): State<Root>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    let server = root.live.now();
    let writer = writer(&server, &caller, &headers)?;
    let services = &server.config.services;
    let unknown =
        || Refusal::unknown("service", &name, services.iter().map(|own| own.name.clone()), "reconcile status");
    let service = services.iter().find(|own| own.name == name).ok_or_else(unknown)?;
    if !writer.may_write(service) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, Writer::refusal(service)));
    }
    let _turn = TURNS.try_acquire().map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, BUSY))?;
    let (body, mut intake) = (read(&headers, body, &["application/json"]).await?.0, Intake::new(&server));
    let rows: Vec<Row> = serde_json::from_str(&ledger::model::text::decode(&body)).map_err(unreadable)?;
    for (row, number) in rows.iter().zip(1..) {
        let added = row.read().and_then(|(labels, point)| intake.add(&service.name, labels, point));
        added.map_err(|why| Refusal::bad(format!("row {number}: {why}; no row was kept")))?;
    }
    intake.store().await?;
    Ok(Json(json!({ "accepted": rows.len() })))
}

async fn over_http(
    State(root): State<Root>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    const TYPES: [&str; 2] = ["application/x-protobuf", "application/json"];
    let server = root.live.now();
    let writer = writer(&server, &caller, &headers)?;
    let _turn = TURNS.try_acquire().map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, BUSY))?;
    let (body, kind) = read(&headers, body, &TYPES).await?;
    let request = if kind == 0 {
        Message::decode(&body[..]).map_err(unreadable)
    } else {
        serde_json::from_slice(&body).map_err(unreadable)
    }?;
    let answer = otlp::take(&server, writer, &request).await?;
    Ok(if kind == 0 {
        ([(CONTENT_TYPE, TYPES[0])], answer.encode_to_vec()).into_response()
    } else {
        Json(answer).into_response()
    })
}

#[tonic::async_trait]
impl MetricsService for Root {
    async fn export(
        &self,
        request: tonic::Request<ExportMetricsServiceRequest>,
    ) -> Result<tonic::Response<ExportMetricsServiceResponse>, Status> {
        let (server, token) =
            (self.live.now(), request.metadata().get("authorization").map(|value| value.to_str().unwrap_or_default()));
        let local = request.extensions().get().and_then(Caller::account);
        let writer = Writer::of(&server.config.services, token, local).map_err(Status::unauthenticated)?;
        let _turn = TURNS.try_acquire().map_err(|_| Status::unavailable(BUSY))?;
        let answer = otlp::take(&server, writer, request.get_ref()).await;
        answer.map(tonic::Response::new).map_err(|_| Status::unavailable("the server cannot reach its database"))
    }
}

pub fn otlp_routes(root: &Root) -> Router<Root> {
    let grpc = MetricsServiceServer::new(root.clone())
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(MAX_BYTES);
    Router::new()
        .route("/v1/metrics", post(over_http))
        .route_service("/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", grpc)
}
