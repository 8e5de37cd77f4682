//! A cut, a failover, a return and a one-way reroute, on real packets through FRR's routers.

use std::time::Duration;

use anyhow::Result;
use lab::demo::story::TRAINING;
use lab::demo::wan::{COPY, Pull, Site};
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, since_epoch, until};
use lab::netns::fabric::*;
use serde_json::{Value, json};

use crate::fabric::{pull_all, way_from};
use crate::{assert_within, claimed, during, number, settled};

const POLICY: &str = "[[policy]]\nafter = \"8s\"\nclear_after = \"5s\"\n";
/// Each direction that the traffic from ny to chi can take, by its link and its sending port.
const WAYS: [(&str, &str, &str); 3] = [
    ("ny-chi", "ny-border", "Ethernet49"),
    ("oslo-ny", "ny-border", "Ethernet50"),
    ("oslo-chi", "oslo-border", "Ethernet50"),
];

fn seconds(length: u64) -> Result<()> {
    pause(Duration::from_secs(length))
}

fn all(value: &Value) -> &Vec<Value> {
    value.as_array().unwrap()
}

/// Runs `work`, in which only u1001 sends from ny to chi, and checks its bytes on each link against the kernel's counters.
fn follow(sandbox: &Sandbox, site: &Site<Fabric>, work: impl FnOnce() -> Result<()>) -> Result<String> {
    let counters =
        || WAYS.iter().map(|(_, switch, port)| Ok(sandbox.counters(switch, port)?[2])).collect::<Result<Vec<_>>>();
    let copy = Pull { pace: "--megabits 10 --for 26", streams: 4, port: 8000, ..COPY.between(NY_STORE, CHI_GPU) };
    let before = counters()?;
    let (span, [whole]) = during(|| pull_all(sandbox, [copy], work))?;
    for (((link, switch, _), after), before) in WAYS.iter().zip(counters()?).zip(before) {
        let answer = settled(&site.server, link, &span)?;
        let (way, carried) = (way_from(&answer, switch), after - before);
        assert!(carried > whole / 8 && way["verdict"] == "balanced", "{carried} of {whole}: {answer:#}");
        assert_within(2.0, &format!("u1001 on {link}"), claimed(way, json!({"user": "u1001"})), carried);
    }
    Ok(span)
}

/// How often ny's port of ny-chi went down or came up, by the samples that were stored since `start`.
fn transitions(site: &Site<Fabric>, start: u64) -> Result<u64> {
    let rows = site.server.ask(&format!("export samples {start}..{} --source ny-border", since_epoch().as_secs()))?;
    let own = rows.lines().filter(|row| row.contains(",Ethernet49,"));
    let counts: Vec<u64> = own.filter_map(|row| row.rsplit(',').next()?.parse().ok()).collect();
    Ok(counts[counts.len() - 1] - counts[0])
}

fn play(gives_routes: bool) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::on_a_fabric(&sandbox, "127.0.0.1:0", gives_routes, &(usual_routes() + POLICY))?;
    let (server, fabric, began) = (&site.server, &site.network, since_epoch().as_secs());
    let findings = || Ok::<_, anyhow::Error>(all(&server.json("findings")?["findings"]).clone());
    let status = server.ask("status")?;
    assert!(
        status.contains(if gives_routes { "Routes are read from ny-border," } else { "ny-border gives no routes" }),
        "{status}"
    );

    let one_way = follow(&sandbox, &site, || {
        seconds(5)?;
        fabric.set_cost("ny-chi", "ny", 1000)?;
        fabric.await_route("ny", CHI_GPU, "oslo-ny")?;
        seconds(12)?;
        let problems = server.json("status")?["route_problems"].to_string();
        assert_eq!(
            problems.contains("says ny-chi, but the switches route it by oslo-ny then oslo-chi"),
            gives_routes,
            "{problems}"
        );
        fabric.set_cost("ny-chi", "ny", 10)
    })?;
    let answer = server.json(&format!("explain ny-chi {one_way}"))?;
    assert_eq!(way_from(&answer, "ny")["rerouted"][0]["taken"], json!(["oslo-ny", "oslo-chi"]), "{answer:#}");
    assert_eq!(way_from(&answer, "chi")["rerouted"], json!([]));
    let found = findings()?;
    assert!(
        !found.is_empty()
            && found.iter().all(|one| [&one["kind"], &one["severity"], &one["link"]] == ["rerouted", "info", "ny-chi"]),
        "{found:#?}"
    );

    let training = Pull { pace: "--megabits 60 --for 26", ..TRAINING };
    let copy = Pull { pace: "--megabits 10 --for 26", ..COPY.between(NY_STORE, CHI_GPU) };
    let (cut, _) = during(|| {
        pull_all(&sandbox, [training, copy], || seconds(8).and_then(|()| fabric.set_carrier("ny-chi", false)))
    })?;
    let pages =
        || Ok::<_, anyhow::Error>(findings()?.into_iter().filter(|one| !one["paged_at"].is_null()).collect::<Vec<_>>());
    let id = until("the page", || Ok(pages()?.pop()))?["id"].as_str().unwrap().to_owned();
    let finding = server.ask(&format!("finding {id}"))?.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["ny-chi DOWN", "moved to oslo-ny then oslo-chi, overloading oslo-ny and squeezing u1002"] {
        assert!(finding.contains(words), "{words} is not in {finding}");
    }
    let dead = settled(server, "ny-chi", &cut)?;
    let diff = server.json(&format!("diff ny-chi {one_way} {cut}"))?;
    let routes = way_from(&diff, "ny")["routes"].to_string();
    for words in
        ["went by oslo-ny then oslo-chi in place of this link, as ny-chi was down", "later time, the link was down"]
    {
        assert!(routes.contains(words), "{words} is not in {routes}");
    }
    let moved = &way_from(&dead, "ny")["rerouted"][0];
    assert_eq!(
        [&moved["down"], &moved["overloaded"][0], &moved["squeezed"][0]["user"]],
        ["ny-chi", "oslo-ny", "u1002"],
        "{dead:#}"
    );
    let leg = settled(server, "oslo-chi", &cut)?;
    assert_within(2.0, "what moved", number(&moved["bytes"]), number(&way_from(&leg, "oslo")["measured_bytes"]));
    let told = server.ask(&format!("explain oslo-ny {cut}"))?;
    assert!(told.contains("Restore ny-chi") && !told.contains("limit or stop"), "{told}");

    follow(&sandbox, &site, || {
        seconds(8)?;
        fabric.set_carrier("ny-chi", true)?;
        fabric.await_route("ny", CHI_GPU, "ny-chi")
    })?;
    assert_eq!(transitions(&site, began)?, 2);
    assert_eq!(pages()?.len(), 1, "{:#?}", pages()?);
    assert!(findings()?.iter().all(|one| one["kind"] != "gap" && one["kind"] != "overclaimed"), "{:#?}", findings()?);
    for start in (began..since_epoch().as_secs() - 5).step_by(5) {
        for link in all(&server.json(&format!("links {start}..{}", start + 10))?["links"]) {
            let is_out = |way: &Value| way["verdict"] == "gap" || way["verdict"] == "overclaimed";
            assert!(!all(&link["directions"]).iter().any(is_out), "{} s in: {link:#}", start - began);
        }
    }
    Ok(())
}

#[test]
fn with_routes_read_a_failover_is_one_page_and_each_users_bytes_are_where_they_went() -> Result<()> {
    play(true)
}

#[test]
fn without_them_the_same_follows_from_the_ports() -> Result<()> {
    play(false)
}
