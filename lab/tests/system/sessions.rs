//! A browser's cookie is a session that ends, and says why.

use std::fs;

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::access::{send, token};
use crate::{psql, reconcile};

/// The header that a browser would send after showing a token, or none to sign out.
fn sign_in(server: &Server, headers: &str, token: Option<&str>) -> Result<String> {
    let (status, reply) = send(server, "POST /api/v1/login", headers, &json!({ "token": token }).to_string())?;
    let set = reply.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
    assert!(status == 200 && set.contains("; HttpOnly; SameSite=Strict"), "{reply}");
    assert!(token.is_none_or(|token| !reply.contains(&token[4..])), "{reply}");
    Ok(format!("Cookie: {}\n", set.split_once(';').unwrap().0))
}

#[track_caller]
fn assert_ended(server: &Server, cookie: &str, why: &str) {
    let (status, reply) = send(server, "GET /api/v1/overview", cookie, "").unwrap();
    assert!(status == 401 && reply.contains(why), "{reply}");
}

fn is_in(server: &Server, cookie: &str) -> bool {
    send(server, "GET /api/v1/overview", cookie, "").unwrap().0 == 200
}

#[test]
fn a_session_outlasts_a_restart_and_ends_at_sign_out_after_12_hours_and_with_its_token() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [noc, noc_lines] = token(&sandbox, "noc --role operator")?;
    let [leaver, leaver_lines] = token(&sandbox, "leaver")?;
    let [guest, guest_lines] = token(&sandbox, "guest")?;
    let all = format!("{noc_lines}{leaver_lines}{guest_lines}");
    let server = Server::start(&sandbox, "127.0.0.1:0", &all)?;
    for name in ["reconcile_token", "reconcile_session"] {
        assert!(!is_in(&server, &format!("Cookie: {name}={noc}\n")));
    }

    let old = sign_in(&server, "", Some(&noc))?;
    psql(&sandbox, "UPDATE sessions SET started_at = started_at - interval '11 h'")?;
    assert!(is_in(&server, &old));
    psql(&sandbox, "UPDATE sessions SET started_at = started_at - interval '1 h'")?;
    assert_ended(&server, &old, "after 12 hours");
    psql(&sandbox, "UPDATE sessions SET started_at = started_at - interval '7 days'")?;

    let [kept, left, replaced, removed, expired] =
        [&noc, &noc, &noc, &leaver, &guest].map(|token| sign_in(&server, "", Some(token)).unwrap());
    assert!([&kept, &left, &replaced, &removed, &expired].iter().all(|cookie| is_in(&server, cookie)));
    let id = kept.trim().rsplit_once('=').unwrap().1;
    assert!(!psql(&sandbox, "SELECT s::text FROM sessions s")?.contains(&id[4..]));
    assert!(!is_in(&server, &format!("Authorization: Bearer {id}\n")));
    assert_eq!(send(&server, "POST /api/v1/test-page", &removed, "{}")?.0, 403);
    assert_ended(&server, &sign_in(&server, &left, None)?, "you signed out");
    assert_ended(&server, &left, "you signed out");
    assert!(is_in(&server, &sign_in(&server, &replaced, Some(&guest))?) && !is_in(&server, &replaced));

    server.process.stop()?;
    let expiring = format!("{noc_lines}{guest_lines}expires = '{}'", lab::harness::waiting::now());
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &expiring)?;
    assert!(is_in(&server, &kept));
    assert_ended(&server, &left, "you signed out");
    assert_ended(&server, &removed, "its token was removed");
    assert_ended(&server, &expired, "its token expired");
    let stale = "SELECT count(*) FROM sessions WHERE started_at < now() - interval '7 days'";
    until("the old session to be cleaned up", || Ok((psql(&sandbox, stale)? == "0").then_some(())))?;

    let swapped = Server::configuration(&sandbox, "127.0.0.1:0", &leaver_lines);
    fs::write(sandbox.folder.join("reconcile.toml"), swapped)?;
    server.process.signal(Signal::SIGHUP)?;
    server.process.await_line("reloaded the configuration")?;
    assert_ended(&server, &kept, "its token was removed");
    assert_ended(&server, &removed, "its token was removed");
    Ok(())
}

#[test]
fn a_backup_has_no_sessions() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [noc, lines] = token(&sandbox, "noc")?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &lines)?;
    let cookie = sign_in(&server, "", Some(&noc))?;
    let folder = sandbox.folder.display();
    let with_dump = |verb: &str| {
        let arguments = format!("{verb} {folder}/dump --config {folder}/reconcile.toml --data-dir {folder}/data");
        let ended = reconcile(&sandbox, &arguments).unwrap();
        assert!(ended.status.success(), "{ended:?}");
    };
    with_dump("backup");
    server.process.stop()?;
    fs::remove_dir_all(Server::data_dir(&sandbox))?;
    with_dump("restore");
    assert_ended(&Server::start(&sandbox, "127.0.0.1:0", &lines)?, &cookie, "no record of your login");
    Ok(())
}
