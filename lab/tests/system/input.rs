//! Mistakes get one clear sentence, the fix and the right exit status.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use serde_json::Value;

use crate::{assert_refused, pair, reconcile};

/// An address on loopback that was just free.
fn closed_port() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

#[test]
fn bad_questions_are_refused_and_a_time_without_data_is_unknown() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let switch = |site: &str| {
        Ok(format!(
            "[[site]]\nname = \"{site}\"\n[[switch]]\nname = \"{site}-sw\"\nsite = \"{site}\"\ngnmi = \"{}\"\n",
            closed_port()?
        ))
    };
    let link = "[[link]]\nname = \"ny-chi\"\nends = [\"ny-sw:1\", \"chi-sw:1\"]";
    let server = Server::start(
        &sandbox,
        "127.0.0.1:0",
        &(["ny", "chi"].map(switch).into_iter().collect::<Result<String>>()? + link),
    )?;
    assert_refused(&server.try_ask("explain ny-chj now")?, 2, &["there is no link \"ny-chj\"; did you mean ny-chi"]);
    assert_refused(&server.try_ask("explain x\x1b[2J&link=ny-chi now")?, 2, &["x\\u{1b}[2J&link=ny-chi"]);
    assert_refused(&server.try_ask("explain ny-chi teatime")?, 2, &["14:05", "10m ago", "RFC 3339"]);
    assert_refused(&server.try_ask("coverage now --for 3d")?, 2, &["at most 25 h"]);
    assert_refused(&server.try_ask("links now --for 401d")?, 2, &["at most 400 days"]);
    assert_refused(&server.try_ask("explain ny-chi now --for 401d")?, 2, &["at most 400 days"]);
    for time in ["now", "yesterday 14:05", "2001-01-01T00:00:00Z", "2200-01-01 00:00"] {
        for way in server.json(&format!("explain ny-chi {time}"))?["directions"].as_array().unwrap() {
            assert_eq!(way["verdict"], "unknown");
            assert!(
                ["measured_bytes", "claimed_bytes", "unclaimed_bytes"].iter().all(|field| way[field] == Value::Null),
                "{way}"
            );
        }
    }
    assert!(server.ask("explain ny-chi 1h ago")?.contains("neither switch reported"));

    let get = |path: &str| -> Result<String> {
        let (mut stream, mut reply) = (TcpStream::connect(server.url.trim_start_matches("http://"))?, String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut reply)?;
        Ok(reply)
    };
    assert!(get("/healthz")?.ends_with("ok\n") && get("/readyz")?.ends_with("ready\n"));
    assert!(get("/metrics")?.contains("reconcile_sources{kind=\"switch\",state=\"reporting\"} 0"));
    assert!(get("/api/v1/explain?link=ny-chi&at=soon")?.starts_with("HTTP/1.0 400"));
    Ok(())
}

#[test]
fn an_absent_server_switch_or_database_and_a_mistaken_file_each_get_a_sentence() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (closed, file) = (closed_port()?, sandbox.folder.join("r.toml"));
    assert_refused(
        &reconcile(&sandbox, &format!("links --server http://{closed}"))?,
        1,
        &["cannot reach the server", "reconcile serve"],
    );
    assert_refused(
        &reconcile(&sandbox, &format!("probe --tls off --gnmi {closed}"))?,
        1,
        &["cannot connect", "check the address"],
    );
    let with = |command: &str, text: &str| {
        std::fs::write(&file, text).map(|()| reconcile(&sandbox, &format!("{command} --config {}", file.display())))?
    };
    for command in ["check", "serve"] {
        assert_refused(
            &with(command, "\nwindw = \"5s\"")?,
            2,
            &["r.toml:2: unknown key \"windw\"; did you mean window?"],
        );
    }
    let absent = format!(
        "listen = \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"\ndatabase_url = \"postgres://u:s3cret@{closed}/d\""
    );
    let ended = with("serve", &absent)?;
    assert_refused(&ended, 1, &["cannot connect to PostgreSQL", "database_url"]);
    assert!(!ended.err.contains("s3cret") && with("check", &absent)?.status.success());
    Ok(())
}

#[test]
fn the_agent_names_a_missing_privilege_kernel_feature_interface_or_cgroup() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let (copy, empty) = (sandbox.folder.join("reconcile-agent"), sandbox.folder.join("empty"));
    sandbox.launch("install").arg(binary("reconcile-agent")?).arg(&copy).start()?.finish()?;
    std::fs::create_dir(&empty)?;
    let agent = |arguments: &str| sandbox.launch(&copy).on("a").args(arguments);
    let top = || agent("top --interface eth0 --for 1s --cgroup").arg(sandbox.cgroup.join("a"));
    assert_refused(&top().user(1001).start()?.end()?, 1, &["not permitted", "run as root", "CAP_BPF"]);
    assert_refused(&top().seeing(empty, "/sys/kernel/btf").start()?.end()?, 1, &["no BTF", "CONFIG_DEBUG_INFO_BTF"]);
    assert_refused(&agent("top --interface eht0").start()?.end()?, 2, &["no interface named eht0; this host has eth0"]);
    assert_refused(&agent("top --interface eth0 --cgroup /etc").start()?.end()?, 2, &["not a folder of cgroup v2"]);
    assert_refused(&agent("run --server http://198.18.0.2:8471").start()?.end()?, 2, &["in the clear", "https://"]);
    assert_refused(&agent("run --server unix:/none --name a:b").start()?.end()?, 2, &["--name"]);

    // Statistics need no privilege, and follow a change in the number of queues.
    sandbox.sh(
        "a",
        "ip link add many numrxqueues 4 numtxqueues 4 type veth peer name other numrxqueues 4 numtxqueues 4",
    )?;
    for queues in [4, 1] {
        let theirs = sandbox.sh_output("a", &format!("ethtool -L many rx {queues} tx {queues}; ethtool -S many"))?;
        let ours = &agent("nics --interface many --json").user(1001).start()?.json::<Value>()?["interfaces"][0];
        let lines = ours["driver_statistics"]
            .as_array()
            .unwrap()
            .iter()
            .map(|s| format!("{}: {}", s["name"].as_str().unwrap(), s["value"]));
        assert_eq!(lines.collect::<Vec<_>>(), theirs.lines().skip(1).map(str::trim).collect::<Vec<_>>());
        assert_eq!((ours["driver"].as_str(), ours["speed_bps"].as_u64()), (Some("veth"), Some(10_000_000_000)));
    }
    Ok(())
}
