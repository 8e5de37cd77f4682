//! Over TLS an agent is heard only under its own name.

use std::fs;

use anyhow::Result;
use lab::harness::process::Launch;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::until;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{assert_refused, certify, psql};

fn server<'a>(sandbox: &'a Sandbox, more: &str) -> Result<Server<'a>> {
    certify(sandbox, "server")?;
    let tls = "[agent_tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'";
    Server::start_with(
        sandbox,
        &format!(
            "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nwindow = '1s'\n{more}\n{tls}\nclient_ca_file = 'known-ca.pem'"
        ),
    )
}

/// Its join token, if there is one, is in the file of its state folder's name with `.token`.
fn agent<'a>(sandbox: &'a Sandbox, server: &Server, name: &str, state: &str) -> Result<Launch<'a>> {
    let (run, folder) = (
        sandbox.launch(binary("reconcile-agent")?).args("run --counters-only --no-stacks --interface lo"),
        sandbox.folder.display(),
    );
    let token = sandbox.folder.join(format!("{state}.token"));
    let run = if token.exists() { run.arg("--join-token-file").arg(token) } else { run };
    Ok(run.args(&format!(
        "--name {name} --server {} --ca-file {folder}/server-ca.pem --state-dir {folder}/{state}",
        server.agents_url
    )))
}

fn await_problem(server: &Server, words: &str) -> Result<Value> {
    until(words, || {
        Ok(Some(server.json("status")?).filter(|status| status["agents"][0]["problems"].to_string().contains(words)))
    })
}

#[test]
fn an_agent_enrols_renews_its_credential_is_revoked_and_comes_back_with_a_newer_token() -> Result<()> {
    let sandbox = Sandbox::new()?;
    certify(&sandbox, "known")?;
    let server = server(&sandbox, "")?;
    let give = |state: &str, token: &str| fs::write(sandbox.folder.join(format!("{state}.token")), token);
    let token = server.ask("join-token --names gpu-*")?;
    ["one", "twin", "cpu"].into_iter().try_for_each(|state| give(state, &token))?;
    let mut one = agent(&sandbox, &server, "gpu-1", "one")?.start()?;
    server.await_sources(1)?;
    agent(&sandbox, &server, "gpu-2", "none")?.start()?.await_line("not enrolled")?;
    agent(&sandbox, &server, "cpu-1", "cpu")?.start()?.await_line("for other names")?;
    agent(&sandbox, &server, "gpu-1", "twin")?.start()?.await_line("a live agent has this name")?;
    await_problem(&server, "two live agents")?;

    let credential = || fs::read_to_string(sandbox.folder.join("one/credential"));
    let steal = |state: &str, secret: &str| {
        fs::create_dir(sandbox.folder.join(state))
            .and_then(|()| fs::write(sandbox.folder.join(state).join("credential"), secret))
    };
    let first = credential()?;
    steal("thief", &first)?;
    agent(&sandbox, &server, "gpu-3", "thief")?.start()?.await_line("not that of gpu-3")?;

    // It needs no join token for this.
    server.ask("join-tokens --end J-1")?;
    psql(&sandbox, "UPDATE credentials SET issued_at = issued_at - interval '1 day', changed_at = now()")?;
    until("the credential to be renewed", || Ok((credential()? != first).then_some(())))?;
    steal("old", &first)?;
    agent(&sandbox, &server, "gpu-1", "old")?.start()?.await_line("not that of gpu-1")?;
    assert!(!one.log().contains("cannot deliver"), "{}", one.log());

    give("one", &server.ask("join-token")?)?;
    server.ask("revoke gpu-1")?;
    one.await_line("this name was revoked")?;
    await_problem(&server, "it is revoked")?;
    give("one", &server.ask("join-token")?)?;
    until("it to report again", || Ok((one.log().matches("reporting to").count() == 2).then_some(())))?;

    let (status, audit) = (server.json("status")?, server.json("audit --agents")?.to_string());
    assert_eq!(status["agents_matched"], 1);
    assert!(audit.contains("join token J-3") && audit.contains("agent/revoke"), "{audit}");
    let kept = psql(&sandbox, "SELECT c::text FROM credentials c UNION ALL SELECT j::text FROM join_tokens j")?;
    let everywhere = [audit, kept, server.process.log(), one.log()].concat();
    assert!([token.trim(), &first, &credential()?].iter().all(|secret| !everywhere.contains(&secret[4..])));
    assert_refused(&server.try_ask("revoke gpu-9")?, 2, &["no host", "gpu-1"]);
    assert_refused(&server.try_ask("join-token --for 400d")?, 2, &["366 days"]);
    Ok(())
}

#[test]
fn a_host_that_lost_its_state_enrols_again_once_its_name_is_silent_and_a_certificate_is_for_one_name() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [certificate, key, _] = certify(&sandbox, "known")?;
    let server = server(&sandbox, "grace = '2s'")?;
    let certified = |name| {
        agent(&sandbox, &server, name, name)?.arg("--cert-file").arg(&certificate).arg("--key-file").arg(&key).start()
    };
    let mut known = certified("known")?;
    known.await_line("reporting to")?;
    certified("other")?.await_line("this certificate is not for other")?;
    server.ask("revoke known")?;
    known.await_line("was revoked")?;

    fs::write(sandbox.folder.join("spot.token"), format!("\u{feff}{}\r\n", server.ask("join-token")?))?;
    for _ in 0..2 {
        let mut spot = agent(&sandbox, &server, "spot", "spot")?.start()?;
        spot.await_line("reporting to")?;
        spot.signal(Signal::SIGKILL).and_then(|()| spot.end())?;
        fs::remove_dir_all(sandbox.folder.join("spot"))?;
    }
    assert_eq!(server.json("status")?["agents_matched"], 2);
    Ok(())
}

#[test]
fn two_agents_that_report_under_one_name_are_told_of() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let mut first = agent(&sandbox, &server, "twin", "first")?.start()?;
    first.await_line("reporting to")?;
    server.await_sources(1)?;
    first.stop()?;
    let _restarted = agent(&sandbox, &server, "twin", "first")?.start()?;
    server.await_sources(1)?;
    assert!(!server.ask("status")?.contains("two live"));
    let _second = agent(&sandbox, &server, "twin", "second")?.start()?;
    await_problem(&server, "two live agents use this name").map(drop)
}

#[test]
fn a_certificate_near_its_end_is_told_of_until_the_server_shows_another() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (key, mut ending) = (rcgen::KeyPair::generate()?, rcgen::CertificateParams::default());
    ending.not_after = (std::time::SystemTime::now() + std::time::Duration::from_hours(10 * 24 + 6)).into();
    fs::write(sandbox.folder.join("own.pem"), ending.self_signed(&key)?.pem())?;
    fs::write(sandbox.folder.join("own.key"), key.serialize_pem())?;
    let tls = "[agent_tls]\ncert_file = 'own.pem'\nkey_file = 'own.key'";
    let server = Server::start_with(&sandbox, &format!("listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n{tls}"))?;

    let shown = server.ask("status")?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("TO FIX") && shown.contains("it expires in 10 days; replace the file"), "{shown}");
    let (_, metrics) = lab::harness::http::Request::default().send(&format!("{}/metrics", server.url))?;
    let line = metrics.lines().find(|line| line.starts_with("reconcile_certificate_days_left{")).unwrap();
    assert!(line.contains("own.pem\"} 10."), "{line}");

    certify(&sandbox, "own")?;
    let renewed = until("the new certificate", || {
        Ok(Some(server.json("status")?["certificates"][0].take()).filter(|own| own["problem"].is_null()))
    })?;
    assert!(renewed["days_left"].as_f64() > Some(365.0), "{renewed}");
    Ok(())
}
