//! Connecting to a PostgreSQL over TLS, and what is said when that fails.

use std::fs;

use anyhow::Result;
use lab::harness::database::{COORDINATOR, Database};
use lab::harness::process::Ended;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};

use crate::assert_refused;

const NODE: &str = "db0";

/// Restarts it on 127.0.0.1, with a certificate that this command has written to server.crt.
fn certify(sandbox: &Sandbox, database: &mut Database, command: &str) -> Result<()> {
    let data = database.folder(COORDINATOR).join("data");
    sandbox.sh(NODE, &format!("cd {}; {command}; chown --reference=. server.key", data.display()))?;
    database.sql("ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET listen_addresses = '127.0.0.1';")?;
    database.kill(sandbox, COORDINATOR)?;
    database.restart(sandbox, COORDINATOR)
}

fn self_signed(more: &str) -> String {
    format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout server.key -out server.crt {more}")
}

/// As docs/scaling.md makes it.
fn for_the_name(name: &str) -> String {
    self_signed(&format!("-addext subjectAltName={name} -addext basicConstraints=CA:FALSE"))
}

fn run(sandbox: &Sandbox, command: &str, url: &str) -> Result<Ended> {
    let file = sandbox.folder.join("own.toml");
    fs::write(&file, Server::configuration(sandbox, "127.0.0.1:0", &format!("database_url = '{url}'")))?;
    sandbox.launch(binary("reconcile")?).on(NODE).args(command).arg("--config").arg(file).start()?.end()
}

#[test]
fn each_certificate_that_cannot_be_used_says_its_own_fix_and_the_manuals_is_taken() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut database = Database::single(&sandbox)?;
    let own = database.folder(COORDINATOR).join("data/server.crt").display().to_string();
    let backup = |options: &str| {
        let url = format!("postgres://reconcile@127.0.0.1/postgres?sslmode={options}");
        run(&sandbox, &format!("backup {}/dump", sandbox.folder.display()), &url)
    };
    let checked = format!("verify-full&sslrootcert={own}");
    // It is said only after a login.
    let connected = ["nothing to back up"];

    // OpenSSL makes version 1 when there are no extensions, and from 3.2 on only when it is told to.
    let version_1 = ["-config /dev/null -x509v1", "-config /dev/null"].map(self_signed).join(" || ");
    certify(&sandbox, &mut database, &version_1)?;
    assert_refused(&backup("require")?, 1, &["X.509 version 1", "ssl_cert_file"]);

    certify(&sandbox, &mut database, &for_the_name("DNS:another"))?;
    assert_refused(&backup("require")?, 1, &connected);
    assert_refused(&backup(&checked)?, 1, &["is not trusted", "must have the name 127.0.0.1"]);

    certify(&sandbox, &mut database, &for_the_name("IP:127.0.0.1"))?;
    assert_refused(&backup(&checked)?, 1, &connected);
    assert_refused(&backup("verify-full")?, 1, &["is not trusted", "sslrootcert"]);
    assert_refused(&backup("verify-full&sslrootcert=server.crt")?, 1, &["is not there", "whole path"]);

    fs::write(sandbox.folder.join("clock"), "+60d")?;
    let later = sandbox.launch(binary("reconcile")?).on(NODE).with_the_clock_in(sandbox.folder.join("clock"))?;
    assert_refused(&backup(&checked)?, 1, &connected);
    let later = later.args("backup /nowhere --config").arg(sandbox.folder.join("own.toml"));
    assert_refused(&later.start()?.end()?, 1, &["has expired", "renew it"]);

    certify(&sandbox, &mut database, &self_signed("-addext subjectAltName=IP:127.0.0.1"))?;
    let ended = backup(&checked)?;
    assert_refused(&ended, 1, &["basicConstraints=CA:FALSE"]);
    assert!(!ended.err.contains("version 1"), "{ended:?}");
    Ok(())
}

#[test]
fn what_the_database_refuses_is_said_once_and_without_a_line_of_its_source_code() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let database = Database::single(&sandbox)?;
    database.sql("CREATE TABLE sources (taken int)")?;
    let stranger = database.url().replace("reconcile@", "stranger@");
    for (url, words) in [(stranger, "role \"stranger\" does not exist"), (database.url(), "already exists")] {
        let ended = run(&sandbox, "serve", &url)?;
        assert_refused(&ended, 1, &[words]);
        assert!(ended.err.matches(words).count() == 1 && !ended.err.contains("at line"), "{ended:?}");
    }
    Ok(())
}
