//! Reports reach the database once, whatever is stopped or killed on the way.

use std::time::Duration;

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{pause, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{claimed, during, pair, psql, send_1_242_000_bytes, settled};

#[test]
fn what_is_counted_while_the_server_is_dead_survives_the_agents_death_and_arrives_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let mut agent = server.agent("a")?.start()?;
    server.await_sources(1)?;
    let (span, ()) = during(|| {
        send_1_242_000_bytes(&sandbox, 1001)?;
        pause(Duration::from_millis(1500))?;
        server.process.signal(Signal::SIGKILL)?;
        send_1_242_000_bytes(&sandbox, 1002)
    })?;
    agent.await_line("Reports wait in the spool")?;
    agent.signal(Signal::SIGKILL)?;
    agent.end()?;
    send_1_242_000_bytes(&sandbox, 1003)?;

    // The new agent sends the whole of the last segment again, acknowledged or not.
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let _agent = server.agent("a")?.start()?;
    server.await_sources(1)?;
    // Nothing says when in the time without an agent the last bytes were sent, so the span holds all of it.
    let (restarted, ()) = during(|| Ok(()))?;
    let whole = format!("{}..{}", span.split_once("..").unwrap().0, restarted.split_once("..").unwrap().1);
    let sent = &settled(&server, "a:eth0", &whole)?["directions"][0];
    let claims =
        [json!({"uid": 1001}), json!({"uid": 1002}), json!({"kind": "unseen"})].map(|fields| claimed(sent, fields));
    assert_eq!((claims, &sent["unclaimed_bytes"]), ([1_242_000; 3], &json!(0)), "{sent:#}");
    Ok(())
}

#[test]
fn nothing_is_acknowledged_while_the_database_refuses_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let mut agent = server.agent("a")?.start()?;
    server.await_sources(1)?;
    // A deferred trigger fails at the commit, after the statement has returned its row.
    psql(
        &sandbox,
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
         CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON sources INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()",
    )?;
    let (span, ()) = during(|| send_1_242_000_bytes(&sandbox, 1001))?;
    agent.await_line("cannot reach its database")?;
    psql(&sandbox, "DROP TRIGGER refuse ON sources")?;
    assert_eq!(claimed(&settled(&server, "a:eth0", &span)?["directions"][0], json!({"uid": 1001})), 1_242_000);

    agent.stop()?;
    assert_eq!(server.json("status")?["agents"][0]["state"], "stopped");
    assert_eq!(std::fs::read_dir(sandbox.folder.join("a.state/spool"))?.count(), 0);
    Ok(())
}

#[test]
fn a_log_that_cannot_be_written_stops_no_agent_and_changes_no_exit_status() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let agent = server.agent("a")?.with_its_log_on_a_full_disk()?.start()?;
    server.await_sources(1)?;
    let (span, ()) = during(|| send_1_242_000_bytes(&sandbox, 1001))?;
    assert_eq!(claimed(&settled(&server, "a:eth0", &span)?["directions"][0], json!({"uid": 1001})), 1_242_000);
    agent.stop()?;

    for (program, mistake) in
        [("reconcile", "check --config /absent.toml"), ("reconcile-agent", "top --interface absent0")]
    {
        let launch = || anyhow::Ok(sandbox.launch(binary(program)?).on("a").args(mistake));
        let (told, untold) = (launch()?.start()?.end()?, launch()?.with_its_log_on_a_full_disk()?.start()?.end()?);
        assert!(
            told.err.contains("absent") && !told.status.success() && untold.status == told.status,
            "{told:?} {untold:?}"
        );
    }
    Ok(())
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_the_server_nor_an_agent() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    server.process.signal(Signal::SIGTERM).and_then(|()| server.process.end())?;
    let at_the_same_port = Server::configuration(&sandbox, server.url.trim_start_matches("http://"), "");
    std::fs::write(sandbox.folder.join("reconcile.toml"), at_the_same_port)?;
    let again = sandbox.launch(binary("reconcile")?).args("serve --config").arg(sandbox.folder.join("reconcile.toml"));
    server.process = again.arg("--data-dir").arg(Server::data_dir(&sandbox)).with_its_log_stuck()?.start()?;
    until("it to answer", || Ok(server.json("status").ok()))?;
    let _agent = server.agent("a")?.with_its_log_stuck()?.start()?;
    server.await_sources(1)?;
    let (span, ()) = during(|| send_1_242_000_bytes(&sandbox, 1001))?;
    assert_eq!(claimed(&settled(&server, "a:eth0", &span)?["directions"][0], json!({"uid": 1001})), 1_242_000);
    Ok(())
}

#[test]
fn an_agent_with_no_hooks_books_the_nics_counters_as_unseen_and_one_with_them_reports_its_cost() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let _agents = [
        server.agent("a")?.args("--counters-only").start()?,
        server.agent_on("b", "Ethernet1")?.args("--without readers").start()?,
    ];
    server.await_sources(2)?;
    let (span, ()) = during(|| send_1_242_000_bytes(&sandbox, 1001))?;
    let sent = &settled(&server, "a:eth0", &span)?["directions"][0];
    assert_eq!((claimed(sent, json!({"kind": "unseen"})), &sent["named_bytes"]), (1_242_000, &json!(0)));

    let (shown, hooked) = (server.ask("status")?, &server.json("status")?["agents"][1]);
    assert!(shown.contains("counters only") && shown.contains("no readers"), "{shown}");
    assert!(
        ["process_cpu", "resident_bytes", "map_bytes"].iter().all(|cost| hooked[cost].as_f64() > Some(0.0)),
        "{hooked:#}"
    );
    assert!(hooked["bpf_cpu"].is_number());
    Ok(())
}

#[test]
fn through_every_fault_each_acknowledged_report_is_stored_once() -> Result<()> {
    lab::chaos::chaos(1, 1, 120)
}

#[test]
fn the_agent_does_all_that_root_does_with_the_capabilities_of_its_unit() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let unit = include_str!("../../../packaging/reconcile-agent.service");
    let granted = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let granted = granted.to_lowercase().replace("cap_", "+").replace(' ', ",");
    let copy = sandbox.folder.join("reconcile-agent");
    sandbox.launch("install").arg(binary("reconcile-agent")?).arg(&copy).start()?.finish()?;
    // Older than the agent, and another user's.
    let _sink = sandbox.traffic("b", 0, "sink", "udp --listen 198.18.0.2:9000")?.ready()?;
    let _source =
        sandbox.traffic("a", 1001, "sender", "udp --connect 198.18.0.2:9000 --send 90000000 --megabits 1")?.start()?;
    let preview = |lowered: &str| -> Result<Value> {
        let launch = sandbox.launch("setpriv").on("a").args(lowered).arg(&copy);
        launch.args("preview --json --for 3s --interface eth0 --cgroup").arg(sandbox.cgroup.join("a")).start()?.json()
    };
    let lowered =
        format!("--reuid 990 --regid 990 --clear-groups --no-new-privs --inh-caps {granted} --ambient-caps {granted}");
    let (as_root, as_user) = (preview("--no-new-privs")?, preview(&lowered)?);
    let states = |upload: &Value| {
        upload["status"]["hooks"].as_array().unwrap().iter().map(|one| one["state"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(states(&as_user), states(&as_root), "{as_user:#}");
    let report = &as_user["reports"][0];
    assert_eq!(report["vitals"]["seen"], as_root["reports"][0]["vitals"]["seen"]);
    assert!(
        report["owners"].as_array().unwrap().iter().any(|one| one["uid"] == 1001 && one["program"] == "sender"),
        "{report:#}"
    );
    assert_eq!(report["interfaces"][0]["addresses"], json!(["198.18.0.1"]));
    assert!(!as_user.to_string().contains("megabits"), "no command line leaves the host");
    Ok(())
}

#[test]
fn one_unconnected_socket_has_bytes_for_each_of_its_peers_and_small_peers_fold_without_loss() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    sandbox.sh("a", "ip route add 198.19.0.0/16 via 198.18.0.2")?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "[[site]]\nname = \"far\"\nprefixes = [\"198.19.0.0/16\"]")?;
    let _agent = server.agent("a")?.start()?;
    server.await_sources(1)?;
    let spray = |uid: u32, peers: u32, datagrams: u32| {
        let arguments =
            format!("udp --connect 198.19.0.1:9000 --via addressed --spread {peers} --send {}", datagrams * 1200);
        sandbox.traffic("a", uid, "spray", &arguments)?.start()?.finish()
    };
    let (span, _) = during(|| spray(1001, 2, 200).and_then(|_| spray(1002, 2000, 2000)))?;
    let claims = &settled(&server, "a:eth0", &span)?["directions"][0]["claims"];
    let each = json!([{"peer": "198.19.0.1", "bytes": 124_200}, {"peer": "198.19.0.2", "bytes": 124_200}]);
    assert_eq!([&claims[1]["uid"], &claims[1]["peers"]], [&json!(1001), &each]);
    assert_eq!([&claims[0]["bytes"], &claims[0]["peers"][0]["peer"]], [&json!(2_484_000), &json!("198.19.0.0/16")]);
    Ok(())
}
