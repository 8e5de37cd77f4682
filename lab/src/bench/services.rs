//! How many of services' points the server takes in a second. They are invented.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use serde_json::json;

use crate::harness::product::Server;
use crate::harness::sandbox::Sandbox;
use crate::harness::usage;

const POINTS: usize = 1000;
const REQUESTS: usize = 1000;

fn request(host: usize) -> Result<ExportMetricsServiceRequest> {
    let attribute = |key: &str, value: String| json!({"key": key, "value": {"stringValue": value}});
    let point = |user: usize| {
        let attributes = [
            ("user", format!("u{user}")),
            ("direction", "transmit".into()),
            ("peer_site", "x".into()),
            ("dataset", format!("set{}", user % 7)),
        ];
        json!({"attributes": attributes.map(|(key, value)| attribute(key, value)), "timeUnixNano": crate::harness::waiting::now().nanos().to_string(), "asInt": "123456789"})
    };
    let sum = json!({"aggregationTemporality": 2, "isMonotonic": true, "dataPoints": (0..POINTS).map(point).collect::<Vec<_>>()});
    let resource =
        json!({"attributes": [attribute("host.name", format!("h{host}")), attribute("service.name", "mirror".into())]});
    Ok(serde_json::from_value(
        json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [{"name": "bytes", "sum": sum}]}]}]}),
    )?)
}

pub fn bench() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(
        &sandbox,
        "127.0.0.1:0",
        "[[site]]\nname = 'x'\n[[service]]\nname = 'mirror'\nuid = 1\n[[service.metric]]\nname = 'bytes'",
    )?;
    let requests = (0..20).map(request).collect::<Result<Vec<_>>>()?;
    let spent = || usage::cpu_of_cgroup(&sandbox.cgroup.join("outside"));
    let (before, started) = (spent()?, Instant::now());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut client = MetricsServiceClient::connect(server.url.clone()).await?;
        for request in requests.iter().cycle().take(REQUESTS) {
            client.export(request.clone()).await?;
        }
        anyhow::Ok(())
    })?;
    let (cpu, elapsed): (Duration, _) = (spent()? - before, started.elapsed());
    ensure!(server.json("status")?["services"][0]["accepted"] == POINTS * REQUESTS, "not every point was taken");
    let [of_cpu, of_time] = [cpu, elapsed].map(|time| (POINTS * REQUESTS) as f64 / time.as_secs_f64());
    println!("\nOTLP over gRPC, {REQUESTS} requests of {POINTS} invented points with four labels, one at a time");
    println!(
        "  {of_cpu:.0} points for each second of the server's and the database's CPU; {of_time:.0} for each second that passed"
    );
    Ok(())
}
