//! Services that say for whom they move bytes, with the real OpenTelemetry SDK and Prometheus client.

use std::fs;
use std::net::TcpListener;

use anyhow::Result;
use lab::demo::wan::Site;
use lab::harness::http::{Request, post_json};
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, since_epoch, until};
use lab::netns::network::{CHI_CACHE, CHI_GPU, CHI_NAS, NY_NAS, NY_STORE};
use serde_json::{Value, json};

use crate::{assert_within, certify, claimed, during, number, settled};

fn on_the_wire(payload: u64) -> u64 {
    // The origin writes 50,000 bytes at a time, which are 35 segments.
    payload + payload / 50_000 * 35 * 66
}

#[test]
fn a_mirror_and_a_cache_give_their_users_shares_and_one_that_leaves_traffic_out_is_a_finding() -> Result<()> {
    let (sandbox, port) = (Sandbox::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
    fs::write(sandbox.folder.join("mirror.token"), "s3cret\n")?;
    let services = format!(
        "[[service]]\nname = 'mirror'\nunit = 'mirror'\ntoken_file = 'mirror.token'\n[[service.metric]]\nname = 'fetched'
         [[service]]\nname = 'proxy'\nunit = 'proxy.service'\n[[service.metric]]\nname = 'fetched'
         [[service]]\nname = 'cache'\nunit = 'cache'\n[[service.scrape]]\nurl = 'http://127.0.0.1:{port}/metrics'\nhost = 'chi-cache1'
         [[service.metric]]\nname = 'fetched_bytes'\nuser = '{{who}}'\ndirection = 'receive'\npeer_site = 'ny'"
    );
    let site = Site::start_with(&sandbox, "127.0.0.1:0", &services)?;
    let (server, _origin) =
        (&site.server, sandbox.peer("service.py")?.on(NY_STORE.name).arg("origin").arg(NY_STORE.v4()).ready()?);
    let scraped = format!("http://127.0.0.1:{port}");
    let staged = [
        (
            "mirror",
            "grpc",
            &server.url,
            CHI_CACHE,
            "u1002=9000000 u1003=3000000",
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20s3cret"),
        ),
        (
            "proxy",
            "http",
            &server.url,
            CHI_GPU,
            "u1002=4000000 -=18000000 u1005=18000000",
            ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
        ),
        ("cache", "prometheus", &scraped, CHI_CACHE, "u1002=2000000 u1004=7000000", ("UNUSED", "")),
    ];
    let start = |(name, how, url, host, orders, (variable, value)): (
        &str,
        &str,
        &String,
        lab::netns::network::Host,
        &str,
        (&str, &str),
    )| {
        let launch = sandbox
            .peer("service.py")?
            .cgroup(&format!("{}/system.slice/{name}.service", host.name))
            .env(variable, value);
        let launch = launch
            .env("OTEL_SERVICE_NAME", name)
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
            .args(&format!("{how} {url} {}", host.name));
        launch.arg(sandbox.namespace_path(host.name)).arg(NY_STORE.v4()).args(orders).ready()
    };
    let mut running = staged.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    until("the cache to be scraped", || {
        Ok((server.json("status")?["services"][2]["unmapped"].as_u64() > Some(0)).then_some(()))
    })?;
    let (span, ()) = during(|| {
        running.iter_mut().for_each(lab::harness::process::Running::release);
        running.iter_mut().try_for_each(|own| own.await_line("done").map(drop))
    })?;
    lab::harness::waiting::pause(std::time::Duration::from_secs(2))?;
    let way = &settled(server, "ny-chi", &span)?["directions"][0];
    for (service, user, payload) in [
        ("mirror", "u1002", 9),
        ("mirror", "u1003", 3),
        ("proxy", "u1002", 4),
        ("proxy", "u1005", 18),
        ("cache", "u1002", 2),
        ("cache", "u1004", 7),
    ] {
        assert_within(
            1.0,
            &format!("{user} through {service}"),
            claimed(way, json!({"user": user, "through": service})),
            on_the_wire(payload * 1_000_000),
        );
    }
    assert_within(
        1.0,
        "what the proxy left out",
        claimed(way, json!({"unit": "proxy.service", "through": null})),
        on_the_wire(18_000_000),
    );
    assert_eq!((&way["verdict"], claimed(way, json!({}))), (&json!("balanced"), number(&way["claimed_bytes"])));
    let by_user = server.json(&format!("explain ny-chi {span} --by user"))?;
    assert_within(
        1.0,
        "u1002 in all",
        claimed(&by_user["directions"][0], json!({"user": "u1002"})),
        on_the_wire(15_000_000),
    );
    assert!(server.ask(&format!("who u1004 {span}"))?.contains("u1004 through python"));
    assert!(server.ask("report today")?.contains("u1005 through python"));

    let findings = server.json("findings")?["findings"].clone();
    let found: Vec<&Value> = findings.as_array().unwrap().iter().filter(|one| one["kind"] == "misreported").collect();
    assert!(
        found.len() == 1 && found[0]["summary"].as_str().unwrap().starts_with("proxy's logs are MISSING"),
        "{findings:#}"
    );
    let mirror = &server.json("status")?["services"][0];
    assert!(number(&mirror["unmapped"]) > 0 && mirror["problems"] == json!([]), "{mirror}");
    Ok(())
}

#[test]
fn between_hosts_without_agents_a_services_rows_close_the_gap_and_say_that_they_are_its_own() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start_with(&sandbox, "127.0.0.1:0", "[[service]]\nname = 'replica'\nsite = 'chi'")?;
    let (span, (start, end)) = during(|| {
        let _source = sandbox
            .traffic(
                NY_NAS.name,
                0,
                "replicate",
                &format!("tcp --listen {}:873 --send 20000000 --megabits 60", NY_NAS.v4()),
            )?
            .ready()?;
        let start = now();
        sandbox
            .traffic(CHI_NAS.name, 0, "replicate", &format!("tcp --connect {}:873", NY_NAS.v4()))?
            .start()?
            .finish()?;
        Ok((start, now()))
    })?;
    assert_eq!(settled(&site.server, "ny-chi", &span)?["directions"][0]["verdict"], "gap");
    for bytes in [5, 20_000_000, 20_000_000] {
        let row = json!([{"host": "chi-nas1", "user": "u1002", "direction": "receive", "peer_site": "ny", "start": start, "end": end, "bytes": bytes}]);
        assert_eq!(post_json(&format!("{}/api/v1/services/replica/usage", site.server.url), None, &row)?.0, 200);
    }
    let way = &settled(&site.server, "ny-chi", &span)?["directions"][0];
    assert_within(
        1.0,
        "self-reported",
        claimed(way, json!({"user": "u1002", "through": "replica", "self_reported": true})),
        number(&way["measured_bytes"]),
    );
    assert_eq!(way["verdict"], "balanced");
    assert!(site.server.ask(&format!("explain ny-chi {span}"))?.contains("u1002 through replica, self-reported"));
    Ok(())
}

#[test]
fn a_token_writes_only_its_own_figures_bad_rows_are_named_and_a_flood_of_names_is_folded() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [_, _, authority] = certify(&sandbox, "server")?;
    ["a", "b"].iter().try_for_each(|name| fs::write(sandbox.folder.join(name), format!("token-{name}")))?;
    let service = |name: &str| {
        format!(
            "[[service]]\nname = '{name}'\nuid = 1\ntoken_file = '{name}'\n[[service.metric]]\nname = 'bytes'\nhost = 'h'\ndirection = 'in'\n"
        )
    };
    let tls = "service_listen = '127.0.0.1:0'\n[service_tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'\n[[site]]\nname = 'ny'\n";
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &format!("{tls}{}{}", service("a"), service("b")))?;
    let (url, second) = (server.process.await_line("services can report to ")?, since_epoch().as_secs());
    let post = |path: &str, token: &str, body: Value| {
        let (bearer, authority) = (format!("Bearer token-{token}"), Some(fs::read(&authority)?));
        let headers = [("content-type", "application/json"), ("authorization", &bearer)];
        Request {
            headers: &headers[..if token.is_empty() { 1 } else { 2 }],
            body: Some(body.to_string().into()),
            authority,
        }
        .send(&format!("{url}{path}"))
    };
    let row = |changes: Value| {
        let mut row =
            json!({"host": "h", "user": "u", "direction": "receive", "start": second - 10, "end": second, "bytes": 1});
        row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        row
    };
    let usage = "/api/v1/services/a/usage";
    let statuses = ["a", "b", "", "c"].map(|token| post(usage, token, json!([row(json!({}))])).unwrap().0);
    assert_eq!((statuses, post("/api/v1/silences", "a", json!({}))?.0), ([200, 403, 403, 401], 404));
    for (changes, words) in [
        (json!({"direction": "up"}), "row 2: the direction"),
        (json!({"peer_site": "nyc"}), "row 2: there is no site"),
        (json!({"start": second + 1}), "row 2: it must end after it starts"),
        (json!({"end": second + 9999}), "in the future"),
        (json!({"start": "noon"}), "neither RFC 3339"),
        (json!({"host": "a\u{0}b"}), "its host"),
        (json!({"bytes": -1}), "cannot be read"),
        (json!({"usr": "u"}), "unknown field `usr`"),
    ] {
        let (status, said) = post(usage, "a", json!([row(json!({})), row(changes)]))?;
        assert!(status == 400 && said.contains(words), "{status} {said}");
    }
    assert_eq!(post(usage, "a", (1..6000).map(|user| row(json!({ "user": user }))).collect())?.0, 200);

    let point = json!({"timeUnixNano": now().nanos().to_string(), "asInt": "5"});
    let metric = |name: &str| json!({"name": name, "sum": {"aggregationTemporality": 2, "isMonotonic": true, "dataPoints": [point]}});
    let of = |service: &str| {
        let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": service}}]});
        json!({"resource": resource, "scopeMetrics": [{"metrics": [metric("bytes"), metric("other")]}]})
    };
    let (status, said) = post("/v1/metrics", "b", json!({"resourceMetrics": [of("a"), of("b")]}))?;
    assert!(status == 200 && said.contains("the figures of a need its own token"), "{said}");
    let services = server.json("status")?["services"].clone();
    let counts = [0, 1].map(|n| ["accepted", "unmapped", "folded"].map(|key| number(&services[n][key])));
    assert_eq!(counts, [[6000, 0, 1000], [1, 1, 0]]);
    Ok(())
}

#[test]
fn a_scrape_takes_a_histograms_sum_through_a_redirect_and_any_other_page_is_a_problem() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let _pages = sandbox.peer("pages.py")?.arg(port.to_string()).ready()?;
    let service = |metric: &str, paths: &[&str]| {
        let scrape = |path: &&str| format!("[[service.scrape]]\nurl = 'http://127.0.0.1:{port}/{path}'\nhost = 'h'\n");
        let scrapes: String = paths.iter().map(scrape).collect();
        let names = if metric == "served_bytes" { "dataset = 'wheels'" } else { "" };
        let mapping = format!("[[service.metric]]\nname = '{metric}'\ndirection = 'in'\n{names}");
        format!("[[service]]\nname = '{metric}'\nuid = 1\n{mapping}\n{scrapes}")
    };
    let services = [
        service("served_bytes", &["metrics"]),
        service("fetched_bytes", &["away", "loop", "login", "empty", "metrics/"]),
        service("cached_bytes", &["metrics/"]),
    ];
    let server = Server::start(&sandbox, "127.0.0.1:0", &services.concat())?;
    let services = until("each page to be scraped", || {
        let all = server.json("status")?["services"].clone();
        let counts = [&all[0]["accepted"], &all[1]["accepted"], &all[2]["refused"]].map(number);
        Ok((!counts.contains(&0) && all[1]["problems"].as_array().is_some_and(|own| own.len() == 5)).then_some(all))
    })?;
    assert_eq!(services[0]["problems"], json!([]));
    let elsewhere =
        format!("h (scrape 1) cannot be scraped: it redirects to http://localhost:{port}/metrics/; set url");
    for (place, words) in
        [&elsewhere, "/loop;", "not in Prometheus's format", "is empty", "names a user"].iter().enumerate()
    {
        assert!(services[1]["problems"][place].as_str().unwrap().contains(words), "{services:#}");
    }
    assert!(services[2]["accepted"] == 0 && services[2]["problems"].to_string().contains("gauge"), "{services:#}");
    Ok(())
}
