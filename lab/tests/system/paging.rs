//! Pages from the real server, at a stand-in for PagerDuty.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::Result;
use lab::demo::wan::{COPY, FILERS, MIRROR, Site};
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, until};
use lab::netns::network::*;
use lab::stand_ins::pagerduty::Pager;
use nix::sys::signal::Signal;
use ring::hmac;
use serde_json::{Value, json};

use crate::assert_refused;

pub const KEY: &str = "0123456789abcdef0123456789abcdef";

pub fn telling(sandbox: &Sandbox, pager: &Pager, more: &str) -> Result<String> {
    for (name, text) in
        [("key", format!("{KEY}\r\n")), ("secret", "s3cret\n".into()), ("wrong-key", "tooshort-s3cret".into())]
    {
        std::fs::write(sandbox.folder.join(name), text)?;
    }
    let url = &pager.url;
    Ok(format!(
        "[pagerduty]\nevents_url = \"{url}/v2/enqueue\"\nrouting_key_file = \"key\"\nwebhook_secret_file = \"secret\"\nafter = \"8s\"\nclear_after = \"5s\"
         [webhook]\nurl = \"{url}/hook\"\n[heartbeat]\nurl = \"{url}/beat\"\nevery = \"1s\"\n{more}"
    ))
}

pub fn await_history(pager: &Pager, length: usize) -> Result<()> {
    until("PagerDuty to hear", || Ok((pager.desk().history.len() >= length).then_some(())))
}

pub fn of_kind(server: &Server, kind: &str) -> Result<Option<Value>> {
    Ok(server.json("findings")?["findings"].as_array().unwrap().iter().find(|one| one["kind"] == kind).cloned())
}

/// Returns the status.
pub fn post_webhook(server: &Server, body: &[u8], secret: &str) -> Result<u16> {
    let signature = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body));
    let mut stream = std::net::TcpStream::connect(server.url.trim_start_matches("http://"))?;
    let head = format!(
        "POST /api/v1/pagerduty/webhook HTTP/1.1\r\nHost: localhost\r\nX-PagerDuty-Signature: v1=00,v1={signature}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    // A body that is too large is refused before all of it has been taken.
    stream.write_all(&[head.as_bytes(), body].concat()).ok();
    let mut line = [0; 12];
    stream.read_exact(&mut line)?;
    Ok(str::from_utf8(&line[9..])?.parse()?)
}

#[test]
fn the_wan_incident_is_one_trigger_and_one_resolve() -> Result<()> {
    let (sandbox, pager) = (Sandbox::new()?, Pager::start()?);
    let site = Site::start_with(
        &sandbox,
        "127.0.0.1:0",
        &telling(&sandbox, &pager, "[[policy]]\nlink = \"ny-chi\"\nrunbook = \"https://wiki.example/wan\"")?,
    )?;
    let _mirror = MIRROR.start(&sandbox)?;
    pause(Duration::from_secs(6))?;
    let _incident = (COPY.start(&sandbox)?, FILERS.start(&sandbox)?);
    await_history(&pager, 2)?;
    until("every finding to close", || Ok((site.server.json("findings --open")?["total"] == 0).then_some(())))?;

    let events = pager.desk().events.clone();
    assert_eq!(
        events.iter().map(|event| &event["event_action"]).collect::<Vec<_>>(),
        ["trigger", "resolve"],
        "{events:#?}"
    );
    let (page, full) = (&events[0]["payload"], of_kind(&site.server, "full")?.unwrap());
    let (summary, id) = (page["summary"].as_str().unwrap(), full["id"].as_str().unwrap());
    assert!(
        summary.starts_with("ny-chi NY->CHI FULL")
            && summary[..80].contains("u1001 rsync job 884213")
            && summary.len() < 160,
        "{summary}"
    );
    assert_eq!(
        [&events[0]["dedup_key"], &page["severity"], &full["state"]],
        ["reconcile/full/ny-chi/ny-sw:Ethernet49", "critical", "resolved"]
    );
    assert_eq!(
        [&events[0]["links"][0]["href"], &events[0]["links"][1]["href"]],
        [&format!("{}/findings/{id}", site.server.url), "https://wiki.example/wan"]
    );
    assert!(page["custom_details"]["explain"].as_str().unwrap().contains("SQUEEZED"));
    let again =
        site.server.json(page["custom_details"]["command"].as_str().unwrap().trim_start_matches("reconcile "))?;
    assert!(
        again["directions"][0]["claims"][0]["user"] == "u1001"
            && again["findings"].as_array().unwrap().contains(&full["id"])
    );
    assert_eq!(of_kind(&site.server, "gap")?.unwrap()["paging"], "folded");

    let whole = site.server.json(&format!("finding {id}"))?;
    assert!(
        whole["when_opened"]["explanation"]["end"].as_str() < whole["latest"]["explanation"]["end"].as_str()
            && whole["when_paged"].is_object()
    );
    let hooks: Vec<Value> =
        pager.desk().others.iter().filter(|(path, _)| path == "/hook").map(|(_, body)| body["event"].clone()).collect();
    assert!(hooks == ["trigger", "resolve"] && pager.desk().others.iter().any(|(path, _)| path == "/beat"));
    for question in ["findings", &format!("finding {id}"), "status", "report today"] {
        let text = site.server.ask(question)?;
        eprintln!("{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
    Ok(())
}

#[test]
fn it_is_the_same_across_throttling_errors_an_outage_a_lost_answer_a_kill_and_a_new_routing_key() -> Result<()> {
    let (sandbox, pager) = (Sandbox::new()?, Pager::start()?);
    let Site { mut server, network, agents: _agents } =
        Site::start_with(&sandbox, "127.0.0.1:0", &telling(&sandbox, &pager, "")?)?;
    pager.desk().failures = [429, 500].into();
    pager.desk().loses_an_answer = true;
    let _mirror = MIRROR.start(&sandbox)?;
    pause(Duration::from_secs(3))?;
    let _incident = (COPY.start(&sandbox)?, FILERS.start(&sandbox)?);
    await_history(&pager, 1)?;
    // PagerDuty has the trigger, and the server does not know that.
    pager.desk().is_down = true;
    server.process.signal(Signal::SIGKILL)?;
    server.process.end()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &(network.configuration()? + &telling(&sandbox, &pager, "")?))?;
    std::fs::write(sandbox.folder.join("key"), KEY.replace('0', "z"))?;
    until("the finding to be resolved", || Ok(of_kind(&server, "full")?.filter(|full| full["state"] == "resolved")))?;
    assert!(server.ask("status")?.contains("2 waiting"));
    pager.desk().is_down = false;
    until("the outbox to empty", || Ok((server.json("status")?["deliveries"][0]["waiting"] == 0).then_some(())))?;
    let desk = pager.desk();
    assert_eq!((&desk.history[..], &desk.refusals[..]), (&["opened", "resolved"][..], &[][..]), "{:#?}", desk.events);
    assert!(desk.events.iter().map(|event| &event["event_action"]).eq(["trigger", "trigger", "resolve"]));
    Ok(())
}

#[test]
fn people_and_signed_webhooks_move_a_finding_and_nothing_else_does() -> Result<()> {
    let (sandbox, pager) = (Sandbox::new()?, Pager::start()?);
    // Nothing listens at port 1, so Reconcile is blind from the start.
    let dead = "[[site]]\nname = \"ny\"\n[[switch]]\nname = \"ny-sw\"\nsite = \"ny\"\ngnmi = \"127.0.0.1:1\"\ntls = \"off\"\nprofile = \"linux\"\n";
    let bad_team = "[[policy]]\nteam = \"lost\"\nrouting_key_file = \"wrong-key\"";
    let server = Server::start(&sandbox, "127.0.0.1:0", &format!("{dead}{}", telling(&sandbox, &pager, bad_team)?))?;
    let refused = server.try_ask("test-page --team lost")?;
    assert!(
        refused.status.code() == Some(1)
            && refused.out.contains("pagerduty: NOT delivered")
            && refused.out.contains("400"),
        "{refused:?}"
    );
    await_history(&pager, 1)?;
    let (status, page) = (server.ask("status")?, pager.desk().events[0].clone());
    assert!(status.contains("1 refused") && status.contains("400 Bad Request"), "{status}");
    assert!(page["payload"]["summary"].as_str().unwrap().starts_with("Reconcile is BLIND in ny for "), "{page}");

    let state = |id: &str| server.json(&format!("finding {id}")).map(|finding| finding["state"].clone());
    let event = |id: &str, kind: &str, data: Value| {
        json!({ "event": { "id": id, "event_type": kind, "agent": null, "data": data } }).to_string().into_bytes()
    };
    let (by_key, by_title) = (
        json!({ "incident_key": page["dedup_key"] }),
        json!({ "incident_key": null, "title": page["payload"]["summary"] }),
    );
    let resolve = event("0", "incident.resolved", by_key.clone());
    let padded = [&resolve[..], &vec![b' '; 300_000]].concat();
    for (body, secret, status) in [
        (&resolve[..], "forged", 401),
        (&padded, "s3cret", 413),
        (&resolve[..40], "s3cret", 400),
        (&event("1", "pagey.ping", json!("?")), "s3cret", 200),
        (&event("2", "incident.resolved", json!({ "incident_key": "another" })), "s3cret", 200),
    ] {
        assert_eq!((post_webhook(&server, body, secret)?, state("F-1")?), (status, json!("open")));
    }
    let acknowledge = event("3", "incident.acknowledged", by_key.clone());
    for (body, wanted) in [
        (&acknowledge, "acknowledged"),
        (&event("4", "incident.unacknowledged", by_key), "open"),
        (&acknowledge, "open"),
    ] {
        assert_eq!((post_webhook(&server, body, "s3cret")?, state("F-1")?), (200, json!(wanted)));
    }
    assert!(server.ask("ack f-1")?.starts_with("F-1 is acknowledged"));
    await_history(&pager, 2)?;

    // Under a silence, what is left of it is recorded and not sent. The old incident's news does not touch that.
    assert!(server.ask("silence ny-sw --for 1h --reason upgrade")?.starts_with("S-1 silences switch:ny-sw"));
    assert_eq!(
        (post_webhook(&server, &event("5", "incident.resolved", by_title.clone()), "s3cret")?, state("F-1")?),
        (200, json!("resolved"))
    );
    until("a silenced finding", || {
        Ok(of_kind(&server, "blind")?.filter(|one| one["id"] == "F-2" && one["paging"] == "silenced"))
    })?;
    server.ask("unsilence S-1")?;
    await_history(&pager, 4)?;
    assert_eq!(
        (post_webhook(&server, &event("6", "incident.resolved", by_title), "s3cret")?, state("F-2")?),
        (200, json!("open"))
    );
    assert_eq!(pager.desk().history, ["opened", "acknowledged", "resolved", "opened"]);

    assert!(server.ask("test-page")?.starts_with("pagerduty: delivered") && server.ask("silences")?.contains("ended"));
    for (question, words) in [
        ("ack F-1", "already resolved"),
        ("finding F-99", "no finding"),
        ("silence ny-ws --for 1h", "did you mean ny-sw"),
        ("silence all --for 31d", "at most 30 days"),
        ("silence all", "--for"),
    ] {
        assert_refused(&server.try_ask(question)?, 2, &[words]);
    }
    let shown = server.process.log() + &server.ask("status")? + &refused.out;
    assert!(!shown.contains(KEY) && !shown.contains("s3cret"), "{shown}");
    Ok(())
}

#[test]
fn a_gap_that_late_reports_explain_is_retracted() -> Result<()> {
    let (sandbox, pager) = (Sandbox::new()?, Pager::start()?);
    let more = telling(&sandbox, &pager, "[[policy]]\nblind = \"info\"")?;
    let network = Network::build(&sandbox)?;
    let configuration = format!("grace = \"2s\"\n{}{more}", network.configuration()?);
    let server = Server::start(&sandbox, "127.0.0.1:0", &configuration)?;
    // Its agent spools to itself, since the server is not where it looks.
    let socket = sandbox.folder.join("elsewhere.sock");
    let agent = lab::harness::product::agent(&sandbox, CHI_GPU.name, "run")?
        .args("--interface eth0 --name chi-gpu1 --state-dir")
        .arg(sandbox.folder.join("state"));
    std::os::unix::fs::symlink("agents.sock", &socket)?;
    let _agent = agent.arg("--server").arg(format!("unix:{}", socket.display())).start()?;
    server.await_sources(4)?;
    std::fs::remove_file(&socket)?;
    server.process.stop()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &configuration)?;
    let _sink = sandbox.traffic(CHI_GPU.name, 1001, "sink", "udp --listen 0.0.0.0:9000 --via addressed")?.ready()?;
    pause(Duration::from_secs(3))?;
    sandbox
        .traffic(
            NY_NAS.name,
            0,
            "stream",
            &format!("udp --connect {}:9000 --send 999999999 --megabits 40 --for 14", CHI_GPU.v4()),
        )?
        .start()?
        .finish()?;
    await_history(&pager, 1)?;
    std::os::unix::fs::symlink("agents.sock", &socket)?;
    let gap =
        until("the gap to be retracted", || Ok(of_kind(&server, "gap")?.filter(|gap| gap["state"] == "retracted")))?;
    await_history(&pager, 2)?;
    let whole = server.json(&format!("finding {}", gap["id"].as_str().unwrap()))?;
    let verdicts = ["when_opened", "latest"].map(|when| &whole[when]["explanation"]["directions"][0]["verdict"]);
    assert!(verdicts == ["gap", "balanced"] && pager.desk().history == ["opened", "resolved"], "{verdicts:?}");
    Ok(())
}
