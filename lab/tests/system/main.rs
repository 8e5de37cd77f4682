//! The whole product on real packets, with a real PostgreSQL. Needs root.

mod access;
mod books;
mod captures;
mod certificates;
mod citus;
mod cleanup;
mod connecting;
mod connections;
mod dashboard;
mod database_logins;
mod delivery;
mod enrolment;
mod fabric;
mod failover;
mod findings;
mod first_agent;
mod flows;
mod gnmi;
mod hosts;
mod import;
mod incidents;
mod input;
mod inventory;
mod large;
mod local_users;
mod makers;
mod meshes;
mod mishaps;
mod outages;
mod packages;
mod pager_life;
mod paging;
mod pipeline;
mod poolers;
mod ports;
mod reports;
mod secrets;
mod servers;
mod services;
mod sessions;
mod shared_switches;
mod sharing;
mod simulated;
mod slips;
mod snmp;
mod storage;
mod tunnels;
mod usage;
mod verdicts;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use lab::harness::process::Ended;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{pause, since_epoch, until};
use serde_json::Value;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

#[track_caller]
fn assert_within(percent: f64, what: &str, found: u64, truth: u64) {
    let off = found.abs_diff(truth) as f64 * 100.0 / truth as f64;
    eprintln!("{what}: {found} against {truth}, off by {off:.4}%");
    assert!(off <= percent, "{what}: {found} is {off:.3}% from {truth}");
}

#[track_caller]
fn assert_refused(ended: &Ended, status: i32, words: &[&str]) {
    assert_eq!(ended.status.code(), Some(status), "{ended:?}");
    assert!(words.iter().all(|word| ended.err.contains(word)), "{words:?} are not all in: {}", ended.err);
    assert!(ended.out.is_empty() && !ended.err.contains("panicked"), "{ended:?}");
}

fn reconcile(sandbox: &Sandbox, arguments: &str) -> Result<Ended> {
    sandbox.launch(binary("reconcile")?).args(arguments).start()?.end()
}

/// A folder of public captures from outside the project. Without them the test is skipped, except in CI.
fn captures(name: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data")).join(name);
    if !folder.is_dir() {
        assert!(std::env::var_os("CI").is_none(), "the captures are missing from {}", folder.display());
        eprintln!("skipped: there are no captures in {}", folder.display());
    }
    folder.canonicalize().ok()
}

/// A port in what `probe --json` printed.
#[track_caller]
fn port<'a>(probed: &'a Value, name: &str) -> &'a Value {
    probed["ports"]
        .as_array()
        .unwrap()
        .iter()
        .find(|port| port["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {probed}"))
}

fn probe(sandbox: &Sandbox, arguments: &str) -> Result<Value> {
    sandbox.launch(binary("reconcile")?).args("probe --json").args(arguments).start()?.json()
}

/// Runs `work` with quiet before and after, and returns its span as `A..B`.
fn during<T>(work: impl FnOnce() -> Result<T>) -> Result<(String, T)> {
    let start = since_epoch().as_secs() + 1;
    pause(Duration::from_secs(start + 1).saturating_sub(since_epoch()))?;
    let result = work()?;
    let end = since_epoch().as_secs() + 2;
    pause(Duration::from_secs(end).saturating_sub(since_epoch()))?;
    Ok((format!("{start}..{end}"), result))
}

/// The answer, once it covers all of `span` and no agent is late.
fn settled(server: &Server, link: &str, span: &str) -> Result<Value> {
    let end: i64 = span.split_once("..").unwrap().1.parse()?;
    let is_past = |way: &Value| {
        !way["measured_bytes"].is_null()
            && way["end"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() >= end
    };
    until(&format!("the books of {link} to close"), || {
        // A span ends at the last sample in it, so only a longer one shows that no other is to come.
        let longer = server.json(&format!("explain {link} {}..{}", end - 5, end + 60))?;
        let answer = server.json(&format!("explain {link} {span}"))?;
        let complete = answer["provisional"] == false && longer["directions"].as_array().unwrap().iter().all(is_past);
        Ok(complete.then_some(answer))
    })
}

/// The bytes of the claims that have all of `fields`.
fn claimed(direction: &Value, fields: Value) -> u64 {
    let matches = |claim: &&Value| fields.as_object().unwrap().iter().all(|(key, value)| claim[key] == *value);
    direction["claims"].as_array().unwrap().iter().filter(matches).map(|claim| number(&claim["bytes"])).sum()
}

/// Writes NAME.pem and NAME.key, for NAME and 127.0.0.1, signed by a new authority in NAME-ca.pem. Returns the three paths.
fn certify(sandbox: &Sandbox, name: &str) -> Result<[PathBuf; 3]> {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, format!("{name} authority"));
    let (authority, key) =
        (rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate()?)?, rcgen::KeyPair::generate()?);
    let certificate = rcgen::CertificateParams::new(["127.0.0.1".into(), name.into()])?.signed_by(&key, &authority)?;
    let paths = [".pem", ".key", "-ca.pem"].map(|ending| sandbox.folder.join(format!("{name}{ending}")));
    paths
        .iter()
        .zip([certificate.pem(), key.serialize_pem(), authority.pem()])
        .try_for_each(|(path, text)| std::fs::write(path, text))?;
    Ok(paths)
}

/// Nodes `a` (198.18.0.1, on eth0) and `b` (198.18.0.2, on Ethernet1), which say nothing unasked.
fn pair(sandbox: &Sandbox) -> Result<()> {
    for node in ["a", "b"] {
        sandbox.add_node(node)?;
        sandbox.sh(node, "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")?;
    }
    sandbox.cable(("a", "eth0"), ("b", "Ethernet1"))?;
    sandbox.sh(
        "a",
        "ip link set eth0 address 02:00:00:00:00:01; ip address add 198.18.0.1/24 dev eth0
                     ip neighbour add 198.18.0.2 lladdr 02:00:00:00:00:02 dev eth0",
    )?;
    sandbox.sh(
        "b",
        "ip link set Ethernet1 address 02:00:00:00:00:02; ip address add 198.18.0.2/24 dev Ethernet1
                     ip neighbour add 198.18.0.1 lladdr 02:00:00:00:00:01 dev Ethernet1",
    )
}

/// Sends 1,000 datagrams of 1,242 bytes on the wire from `a` to `b`.
fn send_1_242_000_bytes(sandbox: &Sandbox, uid: u32) -> Result<()> {
    let _sink = sandbox.traffic("b", 0, "sink", "udp --listen 198.18.0.2:9000")?.ready()?;
    sandbox
        .traffic("a", uid, "sender", "udp --connect 198.18.0.2:9000 --send 1200000 --megabits 100")?
        .start()?
        .finish()
        .map(drop)
}

/// Runs SQL in the private database.
fn psql(sandbox: &Sandbox, query: &str) -> Result<String> {
    let psql = sandbox.launch("psql").args("-XAtq -v ON_ERROR_STOP=1 -U reconcile -d postgres -h");
    Ok(psql.arg(Server::data_dir(sandbox).join("postgres")).arg("-c").arg(query).start()?.finish()?.trim().into())
}
