//! The server behind Debian's PgBouncer, and with PostgreSQL's programs of the wrong version.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{since_epoch, until};
use nix::sys::signal::Signal;

use crate::servers::database;
use crate::storage::{report, upload};
use crate::{assert_refused, psql, reconcile};

/// With its defaults but for `more`, on a socket. Its databases are named for their pool_mode.
fn pgbouncer(home: &Sandbox, name: &str, more: &str) -> Result<Running> {
    let postgres = Server::data_dir(home).join("postgres");
    let uid = fs::metadata(&postgres)?.uid();
    let folder = home.folder.join(name);
    fs::create_dir(&folder)?;
    std::os::unix::fs::chown(&folder, Some(uid), None)?;
    let database = |mode| format!("{mode} = host={} dbname=postgres pool_mode={mode}\n", postgres.display());
    let databases = ["session", "transaction", "statement"].map(database).concat();
    let own = folder.display();
    let settings = format!("unix_socket_dir = {own}\nauth_type = scram-sha-256\nauth_file = {own}/users\n{more}");
    fs::write(folder.join("users"), "\"reconcile\" \"s3cret\"\n")?;
    fs::write(folder.join("ini"), format!("[databases]\n{databases}[pgbouncer]\n{settings}\n"))?;
    // It refuses to run as root, and no other user may be able to reach the checkout.
    let program = folder.join("pgbouncer");
    home.launch("install").arg(Sandbox::installed("unpacked/usr/sbin/pgbouncer")?).arg(&program).start()?.finish()?;
    let mut running = home.launch(program).user(uid).arg(folder.join("ini")).start()?;
    running.await_line("process up")?;
    Ok(running)
}

fn through(home: &Sandbox, name: &str, mode: &str) -> String {
    format!(
        "database_url = 'postgres://reconcile:s3cret@localhost:6432/{mode}?host={}/{name}'\n",
        home.folder.display()
    )
}

#[test]
fn through_a_pooler_that_keeps_sessions_reports_are_stored_one_server_leads_and_a_backup_is_made() -> Result<()> {
    let [home, first, second] = [(); 3].map(|()| Sandbox::new().unwrap());
    let (_postgres, _) = database(&home)?;
    // A report must be on disk when it is acknowledged, whatever the database's default.
    psql(&home, "ALTER DATABASE postgres SET synchronous_commit = off")?;
    psql(&home, "ALTER TABLE sources ADD COLUMN committed text DEFAULT current_setting('synchronous_commit')")?;
    let _pooler = pgbouncer(&home, "pooler", "default_pool_size = 40")?;
    let start = |sandbox| Server::start(sandbox, "127.0.0.1:0", &through(&home, "pooler", "session"));
    let (mut one, two) = (start(&first)?, start(&second)?);
    let now = since_epoch().as_secs();
    assert_eq!([&one, &two].map(|server| server.json("status").unwrap()["leading"].clone()), [true, false]);
    upload(&one, "h1", vec![report(now - 100, 10), report(now - 90, 10)])?;
    assert_eq!(two.ask("export claims")?.lines().count(), 3);
    assert_eq!(psql(&home, "SELECT committed FROM sources")?, "on");

    let folder = second.folder.display();
    let made = reconcile(&second, &format!("backup {folder}/dump --config {folder}/reconcile.toml"))?;
    assert!(made.status.success() && fs::read(second.folder.join("dump"))?.starts_with(b"PGDMP"), "{made:?}");

    one.process.signal(Signal::SIGKILL).and_then(|()| one.process.end())?;
    until("the lead to pass", || Ok((two.json("status")?["leading"] == true).then_some(())))
}

#[test]
fn a_pooler_that_shares_sessions_is_refused_with_its_fix() -> Result<()> {
    let home = Sandbox::new()?;
    let (_postgres, _) = database(&home)?;
    let _poolers = [pgbouncer(&home, "usual", "")?, pgbouncer(&home, "in-turn", "server_round_robin = 1")?];
    let folder = home.folder.display();
    for (name, mode) in [("usual", "transaction"), ("usual", "statement"), ("in-turn", "transaction")] {
        fs::write(
            home.folder.join("pooled.toml"),
            Server::configuration(&home, "127.0.0.1:0", &through(&home, name, mode)),
        )?;
        for command in ["serve".into(), format!("backup {folder}/dump")] {
            let ended = reconcile(&home, &format!("{command} --config {folder}/pooled.toml"))?;
            assert_refused(&ended, 1, &["pooler", "pool_mode = session"]);
        }
        let doctor = reconcile(&home, &format!("doctor --config {folder}/pooled.toml"))?;
        assert!(!doctor.status.success() && doctor.out.contains("pool_mode"), "{doctor:?}");
    }
    Ok(())
}

#[test]
fn a_server_stops_with_the_fix_when_its_pooler_begins_to_share_sessions() -> Result<()> {
    let (home, own) = (Sandbox::new()?, Sandbox::new()?);
    let (_postgres, _) = database(&home)?;
    let mut pooler = pgbouncer(&home, "pooler", "")?;
    let mut server = Server::start(&own, "127.0.0.1:0", &through(&home, "pooler", "session"))?;
    let settings = home.folder.join("pooler/ini");
    fs::write(&settings, fs::read_to_string(&settings)?.replace("pool_mode=session", "pool_mode=transaction"))?;
    pooler.signal(Signal::SIGHUP)?;
    let ended = server.process.end()?;
    assert!(ended.status.code() == Some(1) && ended.err.contains("set pool_mode = session"), "{ended:?}");
    Ok(())
}

#[test]
fn a_database_that_is_not_ours_is_not_backed_up_and_one_that_takes_no_tables_gives_the_grant() -> Result<()> {
    let home = Sandbox::new()?;
    let (_postgres, _) = database(&home)?;
    psql(&home, "CREATE DATABASE other")?;
    psql(&home, "CREATE USER guest")?;
    let (folder, socket) = (home.folder.display(), Server::data_dir(&home).join("postgres"));
    let url = format!("database_url = 'postgres://guest@localhost/other?host={}'\n", socket.display());
    fs::write(home.folder.join("other.toml"), Server::configuration(&home, "127.0.0.1:0", &url))?;
    let run = |command: &str| reconcile(&home, &format!("{command} --config {folder}/other.toml"));
    assert_refused(&run(&format!("backup {folder}/dump"))?, 1, &["nothing to back up"]);
    assert_refused(&run("serve")?, 1, &["GRANT CREATE ON SCHEMA public TO guest"]);
    Ok(())
}

#[test]
fn programs_that_are_too_old_for_the_database_or_the_backup_give_the_package_to_install() -> Result<()> {
    let home = Sandbox::new()?;
    let (_postgres, url) = database(&home)?;
    let version = psql(&home, "SELECT current_setting('server_version_num')::int / 10000")?;
    fs::write(home.folder.join("own.toml"), url)?;
    let programs = home.folder.join("versions/14/bin");
    fs::create_dir_all(&programs)?;
    for (name, version) in [("pg_dump", "14.9"), ("pg_restore", "16.1")] {
        fs::write(programs.join(name), format!("#!/bin/sh\necho '{name} (PostgreSQL) {version}'\n"))?;
        fs::set_permissions(programs.join(name), Permissions::from_mode(0o755))?;
    }
    fs::write(home.folder.join("newer"), b"PGDMP\x01\x10\x00\x04\x08\x01")?;
    let folder = home.folder.display();
    let run = |command: String| {
        let launch = home.launch(binary("reconcile")?).seeing(home.folder.join("versions"), "/usr/lib/postgresql");
        launch.env("PATH", &programs).args(&format!("{command} --config {folder}/own.toml")).start()?.end()
    };
    let install = format!("apt-get install postgresql-client-{version}");
    assert_refused(&run(format!("backup {folder}/dump"))?, 1, &["the newest pg_dump here is 14", &install]);
    assert!(!home.folder.join("dump.part").exists());
    let doctor = run("doctor".into())?.out.replace('\n', " ");
    assert!(doctor.contains("but not backed up"), "{doctor}");
    assert_refused(
        &run(format!("restore {folder}/newer"))?,
        1,
        &["the newest pg_restore here is 16", "postgresql-client-1"],
    );
    Ok(())
}
