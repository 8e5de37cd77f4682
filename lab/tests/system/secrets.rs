//! No secret is in the database, in a backup, or in clear anywhere in the data folder.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use lab::stand_ins::pagerduty::Pager;
use serde_json::{Value, json};

use crate::{assert_refused, psql, reconcile, servers};

const KEY: &str = "R0FIRSTKEYFIRSTKEYFIRSTKEY012345";
const NEW_KEY: &str = "R0OTHERKEYOTHERKEYOTHERKEY012345";

/// Nothing listens at port 1, so it pages from the start.
fn paging(pager: &Pager) -> String {
    format!(
        "[pagerduty]\nevents_url = '{}/v2/enqueue'\nrouting_key_file = 'key'\nafter = '1s'
         [[site]]\nname = 'ny'\n[[switch]]\nname = 'ny-sw'\nsite = 'ny'\ngnmi = '127.0.0.1:1'\ntls = 'off'\nprofile = 'linux'\n",
        pager.url
    )
}

fn start<'a>(sandbox: &'a Sandbox, configuration: &str, key: &str) -> Result<Server<'a>> {
    fs::write(sandbox.folder.join("key"), key)?;
    Server::start(sandbox, "127.0.0.1:0", configuration)
}

fn await_page(server: &Server) -> Result<()> {
    until("the page", || Ok(server.json("status")?["deliveries"][0]["last_delivered"].is_string().then_some(())))
}

fn await_resolve(pager: &Pager) -> Result<Value> {
    until("the resolve", || Ok(pager.desk().events.iter().find(|event| event["event_action"] == "resolve").cloned()))
}

/// `reconcile backup FILE` or `reconcile restore FILE`, on the sandbox's own database.
fn on_database(sandbox: &Sandbox, words: &str) -> Result<String> {
    let own = sandbox.folder.display();
    fs::write(sandbox.folder.join("empty.toml"), "")?;
    let ended = reconcile(sandbox, &format!("{words} --config {own}/empty.toml --data-dir {own}/data"))?;
    assert!(ended.status.success(), "{ended:?}");
    Ok(ended.out)
}

/// Its server must have stopped, so that all is on disk.
fn assert_nowhere(sandbox: &Sandbox, secrets: &[&str]) -> Result<()> {
    let dump = sandbox.folder.join("searched.dump");
    assert!(on_database(sandbox, &format!("backup {}", dump.display()))?.contains("its keys are not in it"));
    let restored = sandbox.launch("pg_restore").args("--file -").arg(dump).start()?.finish()?;
    for secret in secrets {
        assert!(!restored.contains(secret) && !restored.contains(&hex::encode(secret)), "{secret} is in the backup");
        let found = sandbox.launch("grep").args("-rlF").arg(secret).arg(Server::data_dir(sandbox)).start()?.end()?;
        assert_eq!(found.status.code(), Some(1), "{secret} is in {}", found.out);
    }
    Ok(())
}

#[test]
fn a_restored_backup_has_no_key_and_resolves_with_the_same_key_file_or_says_why_it_cannot() -> Result<()> {
    let first = Sandbox::new()?;
    let pager = Pager::start()?;
    let server = start(&first, &paging(&pager), KEY)?;
    await_page(&server)?;
    server.process.stop()?;
    let secret_file = Server::data_dir(&first).join("outbox.secret");
    assert_eq!(fs::metadata(&secret_file)?.mode() & 0o777, 0o600);
    assert_nowhere(&first, &[KEY])?;
    let restore = format!("restore {}/searched.dump", first.folder.display());

    let with_neither = Sandbox::new()?;
    on_database(&with_neither, &restore)?;
    let server = start(&with_neither, &paging(&pager), NEW_KEY)?;
    server.ask("resolve F-1")?;
    // The switch is still silent, and the resolve that was given up does not hold up the next page.
    until("the next page", || Ok((pager.desk().history == ["opened", "opened"]).then_some(())))?;
    let error = server.json("status")?["deliveries"][0]["error"].to_string();
    assert!(error.contains("in no key file now") && error.contains("resolve the incident in PagerDuty"), "{error}");
    server.process.stop()?;

    let with_the_key = Sandbox::new()?;
    on_database(&with_the_key, &restore)?;
    let server = start(&with_the_key, &paging(&pager), KEY)?;
    server.ask("resolve F-1")?;
    assert_eq!(await_resolve(&pager)?["routing_key"], KEY);
    Ok(())
}

#[test]
fn with_a_database_url_a_resolve_goes_with_its_triggers_key_whether_or_not_the_data_folder_can_be_written() -> Result<()>
{
    for is_writable in [true, false] {
        let home = Sandbox::new()?;
        let sandbox = Sandbox::new()?;
        let pager = Pager::start()?;
        let (_postgres, url) = servers::database(&home)?;
        if !is_writable {
            fs::write(Server::data_dir(&sandbox), "a file, where the folder should be")?;
        }
        let configuration = url + &paging(&pager);
        let server = start(&sandbox, &configuration, KEY)?;
        await_page(&server)?;
        assert_eq!(server.process.log().contains("pass a --data-dir that the server can write to"), !is_writable);
        server.process.stop()?;
        let server = start(&sandbox, &configuration, if is_writable { NEW_KEY } else { KEY })?;
        server.ask("resolve F-1")?;
        assert_eq!(await_resolve(&pager)?["routing_key"], KEY);
    }
    Ok(())
}

#[test]
fn keys_that_format_1_kept_in_clear_still_resolve_and_leave_no_copy() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    on_database(&sandbox, concat!("restore ", env!("CARGO_MANIFEST_DIR"), "/../fixtures/format-1/database.dump"))?;
    let (mut postgres, _) = servers::run_postgres(&sandbox)?;
    let resolve = json!({ "event_action": "resolve", "dedup_key": "reconcile/old/1" });
    let route = sandbox.folder.join("key").display().to_string();
    // With several rows the planner's statistics have the key too, and the switches leave it in old segments of the log.
    let old_rows = format!(
        "INSERT INTO outbox (target, key, action, route, routing_key, body, made_at, next_at, done_at)
            SELECT 'pagerduty', 'reconcile/old/' || n, 'trigger', '{route}', '{KEY}', '{{}}', now(), now(), now()
            FROM generate_series(1, 5) AS n;
        SELECT pg_switch_wal(); ANALYZE outbox; SELECT pg_switch_wal();
        INSERT INTO outbox (target, key, action, route, body, made_at, next_at)
            VALUES ('pagerduty', 'reconcile/old/1', 'resolve', '{route}', '{resolve}', now(), now())"
    );
    psql(&sandbox, &old_rows)?;
    postgres.signal(nix::sys::signal::Signal::SIGINT)?;
    postgres.end()?;
    let old = format!("{}/old.dump", sandbox.folder.display());
    assert!(on_database(&sandbox, &format!("backup {old}"))?.contains("routing keys in clear"));
    let restored = Sandbox::new()?;
    on_database(&restored, &format!("restore {old}"))?;

    for sandbox in [&sandbox, &restored] {
        let server = start(sandbox, &paging(&pager), NEW_KEY)?;
        assert_eq!(await_resolve(&pager)?["routing_key"], KEY);
        server.process.stop()?;
        assert_nowhere(sandbox, &[KEY])?;
        pager.desk().events.clear();
    }
    Ok(())
}

#[test]
fn a_secret_that_a_far_end_repeats_or_a_person_mistypes_is_not_stored() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let hook = format!("http://{}/services/PATHSECRET01?sig=QUERY%2FSECRET02", listener.local_addr()?);
    fs::write(sandbox.folder.join("hook"), hook)?;
    let far_end = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        BufReader::new(&stream).read_line(&mut String::new())?;
        let body = r"no hook \/services\/PATHSECRET01 with the signature QUERY/SECRET02";
        write!(stream, "HTTP/1.1 404 Not Found\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        // To close it with the request unread would reset it.
        anyhow::Ok(stream)
    });
    let server = Server::start(&sandbox, "127.0.0.1:0", "[webhook]\nurl_file = 'hook'")?;
    assert!(server.try_ask("test-page")?.out.contains("404 Not Found: no hook"));
    far_end.join().unwrap()?;
    let token = server.ask("join-token")?.trim().to_owned();
    assert_refused(&server.try_ask(&format!("join-tokens --end {token}"))?, 2, &["no join token"]);
    server.process.stop()?;
    assert_nowhere(&sandbox, &["PATHSECRET01", "SECRET02", &token])?;

    let path = sandbox.folder.join("slip.toml");
    for slip in [
        format!("[pagerduty]\nrouting_key_file = '{KEY}'"),
        "[webhook]\nurl_file = 'https://hooks.example/PATHSECRET01'".into(),
    ] {
        fs::write(&path, slip)?;
        let checked = reconcile(&sandbox, &format!("check --config {}", path.display()))?;
        assert!(!checked.status.success() && (checked.out + &checked.err).contains("put the secret in a file"));
    }
    Ok(())
}
