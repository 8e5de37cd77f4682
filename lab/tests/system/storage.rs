//! The private database, and what the server takes into it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::Result;
use lab::product::Server;
use lab::sandbox::Sandbox;
use lab::waiting::{since_epoch, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use wire::proto::{self, ingest_client::IngestClient};

use crate::{assert_refused, claimed, psql, reconcile};

fn postmaster(sandbox: &Sandbox) -> Option<i32> {
    fs::read_to_string(Server::data_dir(sandbox).join("postgres/data/postmaster.pid"))
        .ok()?
        .lines()
        .next()?
        .parse()
        .ok()
}

/// An invented report, in which uid 7 sends 1,000 bytes.
fn report(start: u64, seconds: u64) -> Vec<u8> {
    let claims = vec![proto::Claim { counts: vec![0, 0, 1000, 1], ..Default::default() }];
    wire::pack(&proto::HostReport {
        start: start.cast_signed() * 1_000_000_000,
        duration: seconds * 1_000_000_000,
        run: u64::MAX,
        owners: vec![proto::Owner { uid: Some(7), ..Default::default() }],
        interfaces: vec![proto::Interface { name: "eth0".into(), claims, ..Default::default() }],
        ..Default::default()
    })
}

fn upload(server: &Server, host: &str, reports: Vec<Vec<u8>>) -> Result<proto::UploadReply, tonic::Status> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut client = IngestClient::connect(server.agents_url.clone()).await.unwrap();
        Ok(client.upload(proto::UploadRequest { host: host.into(), reports, ..Default::default() }).await?.into_inner())
    })
}

#[test]
fn the_private_database_runs_unprivileged_in_a_closed_folder_comes_back_and_stops_with_the_server() -> Result<()> {
    let sandbox = Sandbox::new()?;
    fs::create_dir(Server::data_dir(&sandbox))?;
    fs::set_permissions(Server::data_dir(&sandbox), Permissions::from_mode(0o700))?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let first = postmaster(&sandbox).unwrap();
    assert_ne!(fs::metadata(format!("/proc/{first}"))?.uid(), 0);

    fs::write(sandbox.folder.join("second.toml"), "listen = \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"")?;
    let second = format!("serve --config {0}/second.toml --data-dir {0}/data", sandbox.folder.display());
    assert_refused(&reconcile(&sandbox, &second)?, 1, &["another server is using", "--data-dir"]);

    kill(Pid::from_raw(first), Signal::SIGKILL)?;
    let again = until("PostgreSQL to be started again", || {
        Ok(postmaster(&sandbox).filter(|&pid| pid != first && pid.unsigned_abs() != server.process.pid()))
    })?;
    until("the server to answer", || Ok(server.try_ask("status")?.status.success().then_some(())))?;
    server.process.stop()?;
    assert!(postmaster(&sandbox).is_none() && !fs::exists(format!("/proc/{again}"))?);
    Ok(())
}

#[test]
fn a_bad_report_is_refused_alone_a_repeat_changes_nothing_and_a_long_one_is_found_from_its_middle() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let now = since_epoch().as_secs();
    let (good, long) = (report(now - 9000, 10), report(now - 8000, 4000));
    let batch = vec![good.clone(), vec![1, 0xff], good, report(now - 30 * 86_400, 10), report(now + 9000, 10), long];
    for _ in 0..2 {
        let refused = upload(&server, "h1", batch.clone())?.refused;
        assert_eq!(refused.iter().map(|refusal| refusal.index).collect::<Vec<_>>(), [1, 3, 4]);
    }
    assert_eq!(psql(&sandbox, "SELECT count(*) FROM host_reports")?, "2");
    let sent = |from: u64, to: u64| {
        server
            .json(&format!("explain h1:eth0 {}..{}", now - from, now - to))
            .map(|a| claimed(&a["directions"][0], json!({"uid": 7})))
    };
    assert_eq!([sent(9000, 8990)?, sent(6000, 5000)?], [1000, 250]);

    let code = |host: &str, reports| upload(&server, host, reports).unwrap_err().code();
    assert_eq!(code("h1'; --", vec![]), tonic::Code::InvalidArgument);
    assert_eq!(code("h1", vec![vec![2]]), tonic::Code::Unimplemented);
    assert_eq!(code("h1", vec![vec![1; 5 << 20]]), tonic::Code::OutOfRange);
    Ok(())
}

#[test]
fn a_second_server_shares_a_database_by_url_and_expires_old_hours_but_a_newer_schema_is_refused() -> Result<()> {
    let (sandbox, other) = (Sandbox::new()?, Sandbox::new()?);
    let first = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let now = since_epoch().as_secs();
    upload(&first, "h1", vec![report(now - 5 * 3600, 10), report(now - 60, 10)])?;

    let url = format!(
        "database_url = \"postgres://reconcile@localhost/postgres?host={}/postgres\"",
        Server::data_dir(&sandbox).display()
    );
    let second = Server::start(&other, "127.0.0.1:0", &format!("{url}\nretention = \"1h\""))?;
    assert_eq!(second.json("status")?["agents"][0]["name"], "h1");
    until("the old hour to be dropped", || {
        Ok((psql(&sandbox, "SELECT count(*) FROM host_reports")? == "1").then_some(()))
    })?;
    second.process.stop()?;

    psql(&sandbox, "INSERT INTO _sqlx_migrations VALUES (9999, 'future', now(), true, '', 0)")?;
    assert!(
        Server::start(&other, "127.0.0.1:0", &url).err().unwrap().to_string().contains("written by a newer release")
    );
    Ok(())
}
