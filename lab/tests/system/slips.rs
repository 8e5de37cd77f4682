//! Slips of the hand and of the network: a change that is asked for twice, or whose answer is lost.

use std::io::Read;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use lab::harness::http::post_json;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::served::Served;
use lab::harness::waiting::{now, until};
use lab::simulator::feed;
use lab::stand_ins::pagerduty::Pager;
use serde_json::{Value, json};

use crate::{assert_refused, psql, reconcile};

/// Nothing listens at port 1, so Reconcile is blind at each site from the start.
fn dead_switches(sites: &[&str]) -> String {
    let switch = |site, end| {
        format!(
            "[[switch]]\nname = '{site}-{end}'\nsite = '{site}'\ngnmi = '127.0.0.{}:1'\ntls = 'off'\nprofile = 'linux'\n",
            1 + u32::from(end == "b")
        )
    };
    sites.iter().map(|site| format!("[[site]]\nname = '{site}'\n{}{}", switch(site, "a"), switch(site, "b"))).collect()
}

/// What each of eight requests at once was answered.
fn at_once(server: &Server, route: &str, body: impl Fn() -> Value + Sync) -> Vec<Value> {
    let url = format!("{}/api/v1/{route}", server.url);
    let ask = || {
        let (status, answer) = post_json(&url, None, &body()).unwrap();
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str(&answer).unwrap()
    };
    std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(ask)).map(|thread| thread.join().unwrap()).into())
}

#[test]
fn a_silence_or_an_acceptance_that_is_asked_for_again_is_the_same_one() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let link = "[[link]]\nname = 'wan'\nends = ['ny-a:Wan1', 'ny-b:Wan1']";
    let server = Server::start(&sandbox, "127.0.0.1:0", &(dead_switches(&["ny"]) + link))?;
    let made = at_once(&server, "silences", || json!({ "scope": "ny", "end": now() + Duration::from_hours(1) }));
    assert!(made.iter().all(|one| *one == made[0] && one["id"] == "S-1"), "{made:?}");
    for (question, id) in [
        ("silence ny-a --for 2h --reason upgrade", "S-2"),
        ("silence switch:ny-a --for 2h --reason upgrade", "S-2"),
        ("silence ny-a --for 3h --reason upgrade", "S-3"),
        ("accept wan --up-to 5M --for 90d", "S-4"),
        ("accept wan --up-to 5M --for 90d", "S-4"),
        ("accept wan --up-to 6M --for 90d", "S-5"),
    ] {
        assert_eq!(server.json(question)?["id"], id, "{question}");
    }
    assert_eq!(server.json("unsilence S-2")?, server.json("unsilence S-2")?);
    assert_eq!(server.json("silence ny-a --for 2h --reason upgrade")?["id"], "S-6");
    Ok(())
}

#[test]
fn a_silence_that_is_ended_before_its_start_has_no_backwards_span() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let tomorrow = now() + Duration::from_hours(24);
    server.ask(&format!("silence all --for 1h --start {tomorrow}"))?;
    assert!(server.ask("unsilence S-1")?.contains("before its start"));
    // As an earlier release left one.
    let body = json!({ "scope": "all", "start": tomorrow, "end": tomorrow + Duration::from_hours(1) });
    psql(&sandbox, &format!("INSERT INTO silences (ends_at, body) VALUES (now(), '{body}')"))?;
    let listed = server.json("silences")?;
    for silence in [&listed["silences"][0], &listed["silences"][1], &server.json("unsilence S-2")?] {
        assert!(silence["start"].is_string() && silence["start"] == silence["end"], "{silence}");
    }
    Ok(())
}

#[test]
fn a_test_page_that_is_asked_for_again_pages_once_unless_its_key_is_new() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    std::fs::write(sandbox.folder.join("key"), "a".repeat(32))?;
    let paging = format!("[pagerduty]\nevents_url = '{}/v2/enqueue'\nrouting_key_file = 'key'", pager.url);
    let server = Server::start(&sandbox, "127.0.0.1:0", &paging)?;
    assert!(server.ask("finding test")?.contains("None has been sent"));
    let answers = at_once(&server, "test-page", || json!({}));
    assert_eq!(answers.iter().filter(|answer| answer["repeated"] == false).count(), 1, "{answers:?}");
    until("the page", || Ok(server.ask("finding test")?.contains("pagerduty: delivered").then_some(())))?;
    assert_refused(&server.try_ask("test-page --team nobody")?, 2, &["no policy for the team"]);
    std::fs::write(sandbox.folder.join("key"), "b".repeat(32))?;
    assert_eq!(server.json("test-page")?["repeated"], false);
    assert_eq!(pager.desk().history.iter().filter(|&&step| step == "opened").count(), 2);
    Ok(())
}

#[test]
fn a_command_whose_answer_is_lost_says_that_it_may_have_been_done() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let question = format!("silence all --for 1h --server http://{}", listener.local_addr()?);
    let hang_up = std::thread::spawn(move || listener.accept()?.0.read(&mut [0; 4096]));
    assert_refused(&reconcile(&sandbox, &question)?, 1, &["not known whether that was done"]);
    hang_up.join().unwrap()?;
    assert_refused(&reconcile(&sandbox, "ack F-1 --server http://127.0.0.1:1")?, 1, &["cannot reach the server"]);
    Ok(())
}

#[test]
fn the_dashboard_forgives_slips_and_offers_a_viewer_no_change() -> Result<()> {
    let pager = Pager::start()?;
    let keys = tempfile::tempdir()?;
    let key_file = keys.path().join("key");
    std::fs::write(&key_file, "a".repeat(32))?;
    let mut configuration = format!(
        "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nwindow = '1s'
         [pagerduty]\nevents_url = '{}/v2/enqueue'\nrouting_key_file = {key_file:?}\nafter = '1s'\n{}",
        pager.url,
        dead_switches(&["ny", "chi"])
    );
    let tokens = ["operator", "viewer"].map(|role| {
        let token = wire::secret::make(wire::secret::LOGIN);
        let hash = hex::encode(wire::secret::hash(&token));
        configuration += &format!("[[token]]\nname = 'the-{role}'\nrole = '{role}'\nsha256 = '{hash}'\n");
        token
    });
    let served = Served::start(&configuration)?;
    // It was last seen two hours ago, has stayed open for lack of data, and somebody has just resolved it.
    let last_seen = now() - Duration::from_hours(2);
    let step = json!({ "at": now(), "what": "resolved by u1001", "by_hand": true });
    let old = json!({
        "id": "F-900", "key": "gap/old", "kind": "gap", "state": "resolved", "start": last_seen, "end": last_seen,
        "timeline": [step],
    });
    let insert = format!(
        "INSERT INTO findings (id, live, began_at, ended_at, body, memory)
         VALUES (900, false, '{last_seen}', '{last_seen}', '{old}', '{{}}')"
    );
    feed::psql(&served.data_dir(), &insert)?;
    let mut node = served.node("--test tests/slips.test.js")?;
    assert!(node.env("RECONCILE_TOKEN", &tokens[0]).env("VIEWER_TOKEN", &tokens[1]).status()?.success());
    Ok(())
}
