//! A real server's findings through faults, acknowledgements, reloads, restarts and refusals, at a stand-in for PagerDuty.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use gnmi_proto::typed_value::Value::UintVal;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, until};
use lab::stand_ins::pagerduty::Pager;
use lab::stand_ins::scripted::{Passes, Scripted, notification};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::paging::{KEY, await_history, post_webhook, telling};

struct Switch {
    name: String,
    target: Scripted,
    is_dead: Arc<AtomicBool>,
}

impl Switch {
    fn start(name: &str) -> Result<Self> {
        let is_dead = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_dead);
        let target = Scripted::start("openconfig-interfaces", None, move |_, path| {
            let is_dead = Arc::clone(&flag);
            let pass = move |number: u64| {
                let counters = [("in-octets", UintVal(number)), ("out-octets", UintVal(number))];
                let said = notification("interfaces/interface[name=Ethernet1]/state/counters", counters);
                if is_dead.load(Ordering::Relaxed) { Vec::new() } else { vec![said] }
            };
            path.ends_with("counters").then(|| Box::new(pass) as Passes)
        })?;
        Ok(Self { name: name.into(), target, is_dead })
    }

    fn kill(&self) {
        self.is_dead.store(true, Ordering::Relaxed);
    }
}

fn network(switches: &[Switch]) -> String {
    let switch = |Switch { name, target, .. }: &Switch| {
        let site = name.split('-').next().unwrap();
        let address = &target.address;
        format!(
            "[[switch]]\nname = \"{name}\"\nsite = \"{site}\"\ngnmi = \"{address}\"\ntls = \"off\"\nprofile = \"linux\"\n"
        )
    };
    "[[site]]\nname = \"ny\"\n[[site]]\nname = \"chi\"\n".to_owned() + &switches.iter().map(switch).collect::<String>()
}

fn findings(server: &Server) -> Result<Vec<Value>> {
    Ok(server.json("findings")?["findings"].as_array().unwrap().clone())
}

fn await_paging(server: &Server, switch: &str, paging: &str) -> Result<Value> {
    let is_it = |one: &Value| one["switches"] == json!([switch]) && one["paging"] == paging;
    until(&format!("{switch} to be {paging}"), || Ok(findings(server)?.into_iter().find(is_it)))
}

fn triggers(pager: &Pager) -> Vec<String> {
    let events = &pager.desk().events;
    events.iter().filter_map(|event| Some(event["payload"]["summary"].as_str()?.to_owned())).collect()
}

#[test]
fn in_a_seeded_order_of_mishaps_each_dead_switch_pages_once_and_the_record_is_what_arrived() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let more = telling(&sandbox, &pager, "")?.replace("after = \"8s\"", "after = \"5s\"");
    let mut switches = (0..6).map(|number| Switch::start(&format!("ny-sw{number}"))).collect::<Result<Vec<_>>>()?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &(network(&switches) + &more))?;
    server.await_sources(switches.len())?;
    let mut mishaps = ["acknowledge", "silence", "reload", "restart", "refuse", "outage"];
    Rng::with_seed(16).shuffle(&mut mishaps);
    for (number, mishap) in mishaps.into_iter().enumerate() {
        let name = switches[number].name.clone();
        match mishap {
            "refuse" => std::fs::write(sandbox.folder.join("key"), "too-short")?,
            "outage" => pager.desk().is_down = true,
            _ => {}
        }
        switches[number].kill();
        if let Some((_, paging)) = [("refuse", "refused"), ("outage", "sending")].iter().find(|(own, _)| *own == mishap)
        {
            let id = await_paging(&server, &name, paging)?["id"].as_str().unwrap().to_owned();
            let whole = server.json(&format!("finding {id}"))?;
            assert!(
                whole["when_paged"].is_null() && whole["why"].as_str().unwrap().starts_with("not paged"),
                "{whole}"
            );
            std::fs::write(sandbox.folder.join("key"), KEY)?;
            pager.desk().is_down = false;
        }
        let id = await_paging(&server, &name, "paged")?["id"].as_str().unwrap().to_owned();
        match mishap {
            "acknowledge" => drop(server.ask(&format!("ack {id}"))?),
            "silence" => {
                server.ask(&format!("silence {name} --for 1h"))?;
                assert_eq!(server.json(&format!("finding {id}"))?["silenced_by"], json!(["S-1"]));
            }
            "reload" => {
                switches.push(Switch::start("chi-new")?);
                server.reload(&(network(&switches) + &more))?;
            }
            "restart" => {
                server.process.signal(Signal::SIGKILL)?;
                server.process.end()?;
                pause(Duration::from_secs(12))?;
                server = Server::start(&sandbox, "127.0.0.1:0", &(network(&switches) + &more))?;
            }
            _ => {}
        }
    }
    switches.iter().for_each(|switch| switch.is_dead.store(false, Ordering::Relaxed));
    let is_done = |one: &Value| one["state"] == "resolved" && !one["sent"].to_string().contains("\"waiting\"");
    let all = until("all to be resolved", || Ok(Some(findings(&server)?).filter(|all| all.iter().all(is_done))))?;

    let pages = triggers(&pager);
    assert!(pages.len() == 6 && all.len() == 6, "{pages:#?} {}", server.ask("findings")?);
    for (page, switch) in pages.iter().zip(&switches) {
        assert!(page[..page.len().min(80)].contains(&format!("switch {} silent", switch.name)), "{page}");
        let finding = all.iter().find(|one| one["switches"] == json!([switch.name])).unwrap();
        let id = finding["id"].as_str().unwrap();
        let said = server.json(&format!("finding {id}"))?["when_paged"]["summary"].clone();
        assert_eq!(format!("{} [{id}]", said.as_str().unwrap()), *page);
        let sent = finding["sent"].as_array().unwrap().iter();
        let shown = sent.filter(|one| one["target"] == "pagerduty" && one["state"] == "delivered");
        let desk = pager.desk();
        let key = format!("reconcile/{}", finding["key"].as_str().unwrap());
        let arrived = desk.events.iter().filter(|event| event["dedup_key"] == key);
        assert!(shown.map(|one| &one["action"]).eq(arrived.map(|event| &event["event_action"])), "{finding}");
    }
    assert_eq!(pager.desk().history.iter().filter(|step| **step == "resolved").count(), 6);
    Ok(())
}

#[test]
fn a_finding_pages_when_the_key_is_added_and_outlives_a_merge_of_its_incident() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let switches = [Switch::start("ny-sw")?];
    switches[0].kill();
    let with_key = network(&switches) + &telling(&sandbox, &pager, "")?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &with_key.replace("routing_key_file = \"key\"", ""))?;
    await_paging(&server, "ny-sw", "would_have_paged")?;
    server.reload(&with_key)?;
    await_history(&pager, 1)?;
    assert_eq!(await_paging(&server, "ny-sw", "paged")?["id"], "F-1");

    let post = |number: &str, kind: &str, data: Value| {
        let event = json!({ "event": { "id": number, "event_type": kind, "agent": null, "data": data } });
        assert_eq!(post_webhook(&server, event.to_string().as_bytes(), "s3cret")?, 200);
        server.json("finding F-1")
    };
    let reason = json!({ "type": "merge_resolve_reason", "incident": { "id": "Q2", "type": "incident_reference" } });
    let merged =
        post("1", "incident.resolved", json!({ "id": "Q1", "title": triggers(&pager)[0], "resolve_reason": reason }))?;
    assert!(merged["state"] == "open" && merged["timeline"].to_string().contains("merged"), "{merged}");
    let taken = post(
        "2",
        "incident.acknowledged",
        json!({ "id": "Q2", "title": "another service's", "resolve_reason": null }),
    )?;
    assert_eq!(taken["state"], "acknowledged");
    switches[0].is_dead.store(false, Ordering::Relaxed);
    await_history(&pager, 2)?;
    assert_eq!(pager.desk().history, ["opened", "resolved"]);
    let hooks =
        || pager.desk().others.iter().filter(|(path, body)| path == "/hook" && body["event"] == "trigger").count();
    assert_eq!(hooks(), 1);
    Ok(())
}

#[test]
fn a_proxys_answer_is_no_delivery_old_news_moves_nothing_and_a_refused_resolve_is_to_be_fixed() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    pager.desk().failures = [200, 302].into();
    let switches = [Switch::start("ny-sw")?];
    switches[0].kill();
    let configuration = network(&switches) + &telling(&sandbox, &pager, "")?;
    std::fs::write(sandbox.folder.join("key"), format!("ROUTING_KEY={KEY}"))?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &configuration)?;
    let to_fix = |server: &Server, words: &str| {
        let said = || anyhow::Ok(server.ask("status")?.split_whitespace().collect::<Vec<_>>().join(" "));
        until(words, || Ok(said()?.contains(words).then_some(())))
    };
    assert!(server.process.log().contains("must hold the routing key alone"));
    to_fix(&server, "must hold the routing key alone")?;
    std::fs::write(sandbox.folder.join("key"), KEY)?;
    await_paging(&server, "ny-sw", "paged")?;
    assert_eq!(pager.desk().attempts, 3);

    let page = triggers(&pager).remove(0);
    let post = |kind: &str, second: u8, title: &str, secret: &str| {
        let at = format!("2030-01-01T00:00:{second:02}Z");
        let event = json!({ "id": at, "event_type": format!("incident.{kind}"), "occurred_at": at, "data": { "title": title } });
        post_webhook(&server, json!({ "event": event }).to_string().as_bytes(), secret)?;
        anyhow::Ok(server.json("finding F-1")?["state"].clone())
    };
    assert_eq!(post("acknowledged", 1, &page, "mistyped")?, "open");
    to_fix(&server, "check webhook_secret_file")?;
    assert_eq!(post("acknowledged", 1, &page, "s3cret")?, "acknowledged");
    assert_eq!(post("unacknowledged", 3, &page, "s3cret")?, "open");
    assert_eq!(post("acknowledged", 2, &page, "s3cret")?, "open");
    assert_eq!(post("resolved", 4, "ny-chi DOWN 5m, from before a restore [F-1]", "s3cret")?, "open");
    assert!(!server.ask("status")?.contains("webhook_secret_file"));

    pager.desk().failures = [400].into();
    switches[0].is_dead.store(false, Ordering::Relaxed);
    to_fix(&server, "resolve the incident in PagerDuty")?;
    std::fs::write(sandbox.folder.join("reconcile.toml"), "[[typo")?;
    server.process.signal(Signal::SIGHUP)?;
    server.process.await_line("the new one was refused")?;
    assert!(server.ask("audit")?.contains("the old configuration stands"));
    Ok(())
}
