//! What some traffic is, and who talked to an address.

use anyhow::Result;
use lab::demo::wan::{Moved, Site};
use lab::harness::product::FILES_UID;
use lab::harness::sandbox::Sandbox;
use lab::netns::network::*;
use serde_json::{Value, json};

use crate::{assert_refused, assert_within, claimed, during, number, reconcile, settled};

/// A user on chi-gpu1 pulls from ny-store1. Returns the wire bytes that it got.
fn pull(sandbox: &Sandbox, uid: u32, program: &str, address: &str, bytes: u64) -> Result<u64> {
    let server = sandbox
        .traffic(NY_STORE.name, FILES_UID, "filed", &format!("tcp --listen {address} --send {bytes}"))?
        .ready()?;
    let client: Moved =
        sandbox.traffic(CHI_GPU.name, uid, program, &format!("tcp --connect {address}"))?.start()?.json()?;
    Ok(server.json::<Moved>()?.delivered_to(client))
}

#[test]
fn a_links_bytes_have_their_ports_and_an_address_has_those_who_talked_to_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    let server = &site.server;
    let [v4, v6] = [NY_STORE.v4(), NY_STORE.v6()];
    let (span, [from_database, from_web]) = during(|| {
        Ok([
            pull(&sandbox, 1001, "psql", &format!("{v4}:5432"), 20_000_000)?,
            pull(&sandbox, 1002, "fetch", &format!("{v6}:45000"), 10_000_000)?,
        ])
    })?;
    settled(server, "ny-chi", &span)?;

    for link in ["ny-chi", "chi-gpu1:eth0"] {
        let answer = settled(server, &format!("--by port {link}"), &span)?;
        let ways = answer["directions"].as_array().unwrap();
        ways.iter().for_each(|way| assert_eq!(claimed(way, json!({})), number(&way["claimed_bytes"])));
        let way = ways.iter().max_by_key(|way| number(&way["claimed_bytes"])).unwrap();
        let database = json!({"protocol": "tcp", "port": 5432, "usual_service": "PostgreSQL", "user": "u1001"});
        assert_within(0.5, "the database's port", claimed(way, database), from_database);
        assert_within(
            0.5,
            "a port without a name",
            claimed(way, json!({"port": 45_000, "usual_service": null})),
            from_web,
        );
    }
    let text = server.ask(&format!("explain ny-chi {span} --by port"))?;
    eprintln!("{text}");
    assert!(text.lines().any(|line| line.starts_with("TCP 5432 (PostgreSQL)") && line.contains("psql")), "{text}");

    let rows = server.ask(&format!("export claims {span} --source chi-gpu1 --format jsonl"))?;
    let rows = rows.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let exported = rows.iter().filter(|row| row["protocol"] == "tcp" && row["port"] == 5432);
    assert_within(0.5, "the export", exported.map(|row| number(&row["rx_bytes"])).sum(), from_database);

    let v6 = v6.trim_matches(['[', ']']);
    for (name, user, port, bytes) in [
        (v4.clone(), "u1001", 5432, from_database),
        (format!("{v4}/24"), "u1001", 5432, from_database),
        (v6.into(), "u1002", 45_000, from_web),
        (format!("{v6}/64"), "u1002", 45_000, from_web),
    ] {
        let answer = server.json(&format!("who {name} {span}"))?;
        let first = &answer["traffic"]["talkers"][0];
        assert_eq!(
            json!([first["user"], first["hosts"], first["ports"][0]["port"]]),
            json!([user, ["chi-gpu1"], port])
        );
        assert_within(0.5, &name, number(&first["rx_bytes"]), bytes);
    }
    let text = server.ask(&format!("who {v4} {span}"))?;
    eprintln!("{text}");
    assert!(
        ["u1001's psql on chi-gpu1", "ny-store1", "hosts that have no agent"].iter().all(|words| text.contains(words)),
        "{text}"
    );
    assert!(server.ask(&format!("who 2001:db8:ffff::1 {span}"))?.contains("No agent reported traffic with it"));
    assert_refused(
        &reconcile(&sandbox, &format!("who 198.18.0.0/33 --server {}", server.url))?,
        2,
        &["no address or prefix"],
    );
    Ok(())
}
