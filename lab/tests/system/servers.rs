//! Several servers on one database.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{since_epoch, until};
use lab::stand_ins::pagerduty::Pager;
use nix::sys::signal::Signal;

use crate::storage::{report, upload};
use crate::{assert_refused, psql, reconcile};

/// A PostgreSQL that outlives any server, and the line of configuration for it.
pub fn database(sandbox: &Sandbox) -> Result<(Running, String)> {
    Server::start(sandbox, "127.0.0.1:0", "")?.process.stop()?;
    run_postgres(sandbox)
}

/// The same, on the database that the sandbox has already.
pub fn run_postgres(sandbox: &Sandbox) -> Result<(Running, String)> {
    let folder = Server::data_dir(sandbox).join("postgres");
    fs::set_permissions(Server::data_dir(sandbox), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let command = fs::read_to_string(folder.join("data/postmaster.opts"))?;
    let postgres = sandbox
        .launch(command.split(' ').next().unwrap())
        .user(fs::metadata(&folder)?.uid())
        .args("-c listen_addresses= -k");
    let mut postgres = postgres.arg(&folder).arg("-D").arg(folder.join("data")).start()?;
    postgres.await_line("ready to accept connections")?;
    Ok((postgres, format!("database_url = 'postgres://reconcile@localhost/postgres?host={}'\n", folder.display())))
}

#[test]
fn init_writes_the_database_that_it_is_given_and_refuses_what_is_none() -> Result<()> {
    let (home, own) = (Sandbox::new()?, Sandbox::new()?);
    let (_postgres, setting) = database(&home)?;
    let (folder, url) = (own.folder.display(), setting.split('\'').nth(1).unwrap());
    let refused = reconcile(&own, &format!("init --dir {folder} --database-url db.example.com:5432"))?;
    assert_refused(&refused, 2, &["postgres://"]);
    let made = reconcile(&own, &format!("init --dir {folder} --database-url {url}"))?;
    assert!(made.status.success(), "{made:?}");
    let backup = reconcile(&own, &format!("backup {folder}/dump --config {folder}/reconcile.toml"))?;
    assert!(backup.status.success() && fs::read(own.folder.join("dump"))?.starts_with(b"PGDMP"), "{backup:?}");
    Ok(())
}

#[test]
fn servers_on_cloned_machines_are_told_apart() -> Result<()> {
    let sandboxes = [Sandbox::new()?, Sandbox::new()?];
    let (_postgres, setting) = database(&sandboxes[0])?;
    let mut servers = Vec::new();
    for own in &sandboxes {
        servers.push(Server::start(own, "127.0.0.1:0", &setting)?);
    }
    psql(&sandboxes[0], "UPDATE servers SET name = 'clone:8470'")?;
    let status = servers[0].json("status")?;
    let [one, other] = [0, 1].map(|place| status["servers"][place]["name"].as_str().unwrap());
    assert!(one != other && one.starts_with("clone:8470#") && other.starts_with("clone:8470#"), "{status}");
    Ok(())
}

/// Its clock is `ahead`, until the file `clock` says otherwise.
fn with_a_clock<'a>(sandbox: &'a Sandbox, ahead: &str, setting: &str) -> Result<Server<'a>> {
    fs::write(sandbox.folder.join("clock"), ahead)?;
    let launch = sandbox.launch(binary("reconcile")?).with_the_clock_in(sandbox.folder.join("clock"))?;
    Server::start_as(sandbox, launch, None, &Server::configuration(sandbox, "127.0.0.1:0", setting))
}

fn says(server: &Server, words: &str) -> Result<()> {
    until(words, || Ok(server.json("status")?["servers"].to_string().contains(words).then_some(())))
}

#[test]
fn a_server_whose_clock_the_others_disagree_with_stops_and_one_that_is_alone_says_so() -> Result<()> {
    let [home, wrong, right] = [(); 3].map(|()| Sandbox::new().unwrap());
    let (_postgres, setting) = database(&home)?;
    // The server that made the database would have a vote for a few seconds more.
    psql(&home, "DELETE FROM servers")?;
    let mut first = with_a_clock(&wrong, "+5m", &setting)?;
    says(&first, "its clock is 5 min ahead of the database's")?;
    let second = Server::start(&right, "127.0.0.1:0", &setting)?;
    assert_refused(&first.process.end()?, 1, &["clock is 5 min ahead of the other servers'"]);
    until("the other to lead", || Ok((second.json("status")?["leading"] == true).then_some(())))
}

#[test]
fn a_server_with_a_wrong_date_removes_no_report_and_refuses_none_for_good() -> Result<()> {
    let (home, own, now) = (Sandbox::new()?, Sandbox::new()?, since_epoch().as_secs());
    let (_postgres, setting) = database(&home)?;
    let mut server = with_a_clock(&own, "+0", &setting)?;
    upload(&server, "h1", vec![report(now - 20, 10)])?;
    fs::write(own.folder.join("next"), "+8d")?;
    fs::rename(own.folder.join("next"), own.folder.join("clock"))?;
    let refusal = upload(&server, "h1", vec![report(now - 10, 10)]).unwrap_err().to_string();
    assert!(refusal.contains("not sure of its own clock"), "{refusal}");
    assert_refused(&server.process.end()?, 1, &["clock is 8 days ahead of the database's"]);
    let refusal = with_a_clock(&own, "+8d", &setting).err().expect("it started");
    assert!(format!("{refusal:#}").contains("clock is 8 days ahead of the database's"), "{refusal:#}");
    assert_eq!(psql(&home, "SELECT count(*) FROM host_reports")?, "1");
    Ok(())
}

#[test]
fn a_database_that_is_read_only_is_named_and_no_agent_is_blamed() -> Result<()> {
    let (home, own, now) = (Sandbox::new()?, Sandbox::new()?, since_epoch().as_secs());
    let (_postgres, setting) = database(&home)?;
    let server = Server::start(&own, "127.0.0.1:0", &setting)?;
    upload(&server, "h1", vec![report(now - 20, 10)])?;
    until("it to be missed", || Ok((server.json("status")?["agents"][0]["state"] == "silent").then_some(())))?;
    let set = |value| {
        psql(&home, &format!("ALTER SYSTEM SET default_transaction_read_only = {value}"))?;
        psql(&home, "SELECT pg_reload_conf()")
    };
    let is_ready = || {
        let curl = own.launch("curl").args("-s --noproxy *").arg(format!("{}/readyz", server.url));
        anyhow::Ok(curl.start()?.finish()? == "ready\n")
    };
    set("on")?;
    says(&server, "its database is read-only")?;
    assert!(server.json("status")?["agents"][0]["state"] == "waiting" && !is_ready()?);
    let run = |command| reconcile(&own, &format!("{command} --config {}/reconcile.toml", own.folder.display()));
    let doctor = run("doctor")?;
    assert!(!doctor.status.success() && doctor.out.contains("it is read-only"), "{doctor:?}");
    set("off")?;
    until("it to be ready", || Ok(is_ready()?.then_some(())))?;
    Ok(upload(&server, "h1", vec![report(now - 10, 10)]).map(drop)?)
}

#[test]
fn status_names_the_keys_in_which_two_servers_differ() -> Result<()> {
    let [home, first, second] = [(); 3].map(|()| Sandbox::new().unwrap());
    let (_postgres, setting) = database(&home)?;
    let one = Server::start(&first, "127.0.0.1:0", &setting)?;
    let _other =
        Server::start(&second, "127.0.0.1:0", &format!("{setting}retention = '2h'\n[[policy]]\ngap = 'info'"))?;
    says(&one, "in [[policy]], retention;")
}

#[test]
fn both_take_reports_and_when_the_leader_dies_the_other_closes_windows_and_pages_once() -> Result<()> {
    let ([home, first, second], pager) = ([(); 3].map(|()| Sandbox::new().unwrap()), Pager::start()?);
    let (_postgres, url) = database(&home)?;
    fs::write(home.folder.join("key"), "0123456789abcdef0123456789abcdef")?;
    // A switch that never answers is something to page for.
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let configuration = format!(
        "{url}[pagerduty]\nevents_url = '{}/v2/enqueue'\nrouting_key_file = '{}/key'\nafter = '8s'
         [[site]]\nname = 'ny'\n[[switch]]\nname = 'ny-sw'\nsite = 'ny'\ngnmi = '{}'\ntls = 'off'",
        pager.url,
        home.folder.display(),
        silent.local_addr()?,
    );
    let start = |sandbox| Server::start(sandbox, "127.0.0.1:0", &configuration);
    let (mut one, mut two, now) = (start(&first)?, start(&second)?, since_epoch().as_secs());
    assert_eq!([&one, &two].map(|server| server.json("status").unwrap()["leading"].clone()), [true, false]);
    upload(&one, "h1", vec![report(now - 100, 10), report(now - 90, 10)])?;
    upload(&two, "h1", vec![report(now - 90, 10), report(now - 80, 10)])?;
    assert_eq!([&one, &two].map(|server| server.ask("export claims").unwrap().lines().count()), [4, 4]);

    one.process.signal(Signal::SIGKILL).and_then(|()| one.process.end())?;
    let sent = || pager.desk().events.iter().map(|event| event["event_action"].clone()).collect::<Vec<_>>();
    upload(&two, "h1", vec![report(now - 3000, 10)])?;
    until("the page", || Ok((!sent().is_empty()).then_some(())))?;
    let closed = "SELECT count(*) FROM owner_slots WHERE name = '7' AND slot < now() - interval '45 min'";
    until("the window to be closed", || Ok((psql(&home, closed)? != "0").then_some(())))?;

    // One that hangs loses the lead too, and gives it up when it wakes.
    let one = start(&first)?;
    two.process.signal(Signal::SIGSTOP)?;
    let taken =
        until("the lead to pass", || Ok((one.json("status")?["leading"] == true).then(lab::harness::waiting::now)));
    two.process.signal(Signal::SIGCONT)?;
    let looked = format!("SELECT looked_at > '{}'::timestamptz + interval '3 s' FROM watch", taken?);
    until("it to give up", || {
        Ok((two.json("status")?["leading"] == false && psql(&home, &looked)? == "t").then_some(()))
    })?;
    assert_eq!(sent(), ["trigger"]);
    Ok(())
}

#[test]
fn reports_are_taken_while_an_old_hour_waits_for_a_reader_to_let_go() -> Result<()> {
    let (home, sandbox) = (Sandbox::new()?, Sandbox::new()?);
    let ((_postgres, url), now) = (database(&home)?, since_epoch().as_secs());
    let server = Server::start(&sandbox, "127.0.0.1:0", &url)?;
    upload(&server, "h1", vec![report(now - 5 * 3600, 10), report(now - 60, 10)])?;
    server.process.stop()?;

    let reader =
        home.launch("psql").args("-XAtq -U reconcile -d postgres -h").arg(Server::data_dir(&home).join("postgres"));
    let read = "BEGIN; SELECT count(*) FROM host_reports; DO 'BEGIN RAISE NOTICE ''reading''; END'";
    let mut reader = reader.arg("-c").arg(read).args("-f -").start()?;
    reader.await_line("reading")?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &format!("{url}retention = '1h'"))?;
    let pending = || psql(&home, "SELECT count(*) FROM pg_inherits WHERE inhdetachpending");
    until("the detach to wait", || Ok((pending()? == "1").then_some(())))?;
    upload(&server, "h2", vec![report(now - 50, 10)])?;
    assert_eq!(pending()?, "1");

    reader.release();
    let old = "SELECT count(*) FROM pg_tables WHERE substring(tablename FROM '_(\\d{8}_\\d{4})$') < to_char(now() AT TIME ZONE 'UTC' - interval '4 h', 'YYYYMMDD_HH24MI')";
    assert_ne!(psql(&home, "SELECT count(*) FROM host_reports")?, "0");
    until("the old hour to be dropped", || Ok((psql(&home, old)? == "0").then_some(())))?;
    assert_eq!(server.ask(&format!("export claims {}..{now}", now - 6 * 3600))?.lines().count(), 3);
    Ok(())
}
