//! The private database, and what the server takes into it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{since_epoch, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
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
pub fn report(start: u64, seconds: u64) -> Vec<u8> {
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

pub fn upload(server: &Server, host: &str, reports: Vec<Vec<u8>>) -> Result<proto::UploadReply, tonic::Status> {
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
    assert_eq!(
        psql(&sandbox, "SELECT count(*) FROM host_reports UNION ALL SELECT count(*) FROM long_reports")?,
        "1\n1"
    );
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
    assert_eq!(code("h1", vec![vec![1]; 257]), tonic::Code::InvalidArgument);
    let mut crowded: proto::HostReport = wire::unpack(&report(now - 60, 10))?;
    crowded.interfaces[0].claims.resize(2049, proto::Claim::default());
    assert!(upload(&server, "h1", vec![wire::pack(&crowded)])?.refused[0].reason.contains("2048 claims"));
    Ok(())
}

#[test]
fn an_upload_in_format_1_is_understood_and_its_hole_is_shown() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let mut request =
        proto::UploadRequest::decode(&include_bytes!("../../../fixtures/format-1/upload-request.bin")[..])?;
    // Only its times are moved, since a server takes nothing older than its retention.
    let (mut report, start): (proto::HostReport, _) =
        (wire::unpack(&request.reports[0])?, lab::harness::waiting::now().nanos() - 60_000_000_000);
    let hole = &mut request.status.as_mut().unwrap().holes[0];
    (report.start, hole.start, hole.end) = (start, start - (hole.end - hole.start), start);
    request.reports[0] = wire::pack(&report);
    let reply = tokio::runtime::Runtime::new()?.block_on(async {
        anyhow::Ok(IngestClient::connect(server.agents_url.clone()).await?.upload(request).await?)
    })?;
    assert!(reply.get_ref().refused.is_empty());
    for question in ["status", "host gpu-17 now"] {
        assert!(server.ask(question)?.contains("its spool gave up 6 reports between"), "{question}");
    }
    assert!(server.ask("export claims --source gpu-17")?.lines().count() > 1);
    Ok(())
}

#[test]
fn a_host_that_floods_and_a_crowd_of_questions_are_refused_and_nothing_breaks() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "")?;
    let codes = tokio::runtime::Runtime::new()?.block_on(async {
        let mut clients = Vec::new();
        for _ in 0..100 {
            clients.extend(vec![IngestClient::connect(server.agents_url.clone()).await?; 4]);
        }
        let request = || proto::UploadRequest { host: "h1".into(), ..Default::default() };
        let all = futures_util::future::join_all(clients.iter_mut().map(|client| client.upload(request()))).await;
        anyhow::Ok(all.into_iter().map(|outcome| outcome.err().map(|status| status.code())).collect::<Vec<_>>())
    })?;
    assert!(
        codes.contains(&Some(tonic::Code::ResourceExhausted))
            && codes.iter().filter(|code| code.is_none()).count() >= 100
    );

    // While it holds this lock, no question about the books can end.
    let mut holder = sandbox
        .launch("psql")
        .args("-XAtq -U reconcile -d postgres -h")
        .arg(Server::data_dir(&sandbox).join("postgres"));
    holder = holder.args("-c").arg("BEGIN; LOCK sources; DO 'BEGIN RAISE NOTICE ''locked''; END'").args("-f -");
    let mut holder = holder.start()?;
    holder.await_line("locked")?;
    let ask =
        || sandbox.launch(lab::harness::sandbox::binary("reconcile")?).args("links --server").arg(&server.url).start();
    let mut asking = (0..5).map(|_| ask()).collect::<Result<Vec<_>>>()?;
    until("one to be refused", || {
        Ok(asking.iter().any(|one| one.log().contains("busy with other questions")).then_some(()))
    })?;
    holder.release();
    assert_eq!(asking.iter_mut().map(|one| one.end().unwrap()).filter(|ended| ended.status.success()).count(), 4);
    Ok(())
}

#[test]
fn a_backup_of_a_running_server_restores_whole_and_only_into_an_empty_database_of_its_release() -> Result<()> {
    let (sandbox, other) = (Sandbox::new()?, Sandbox::new()?);
    let (server, now) = (Server::start(&sandbox, "127.0.0.1:0", "")?, since_epoch().as_secs());
    upload(&server, "h1", vec![report(now - 9000, 10), report(now - 8000, 4000), report(now - 60, 10)])?;
    server.ask("silence all --for 1h --reason backup")?;
    let (own, questions) =
        (sandbox.folder.display(), [format!("export claims {}..{now}", now - 9999), "silences".into(), "audit".into()]);
    let answers = |server: &Server| questions.each_ref().map(|question| server.ask(question).unwrap());
    let run = |words: &str, to: &Sandbox| {
        reconcile(
            &sandbox,
            &format!("{words} --config {own}/reconcile.toml --data-dir {}", Server::data_dir(to).display()),
        )
    };
    let before = answers(&server);
    assert!(run(&format!("backup {own}/whole"), &sandbox)?.status.success());
    assert_eq!((fs::metadata(sandbox.folder.join("whole"))?.mode() & 0o777, before[0].lines().count()), (0o600, 4));
    assert_refused(&run(&format!("backup {own}/whole"), &sandbox)?, 2, &["is there already"]);
    assert_refused(&run(&format!("restore {own}/whole"), &sandbox)?, 1, &["not empty"]);
    assert_refused(&run(&format!("backup {own}/none"), &other)?, 2, &["there is no database"]);

    psql(&sandbox, "INSERT INTO _sqlx_migrations VALUES (9999, 'future', now(), true, '', 0)")?;
    server.process.stop()?;
    let dumped = |name: &str| -> Result<String> {
        assert!(run(&format!("backup {own}/{name}"), &sandbox)?.status.success());
        let all = sandbox.launch("pg_restore").args(&format!("--file - {own}/{name}")).start()?.finish()?;
        Ok(all.lines().filter(|line| !line.contains("restrict ")).collect())
    };
    let newer = dumped("newer")?;
    assert!(
        Server::start(&sandbox, "127.0.0.1:0", "").err().unwrap().to_string().contains("written by a newer release")
    );
    assert!(dumped("again")? == newer, "a database that is refused is untouched");

    let whole = fs::read(sandbox.folder.join("whole"))?;
    fs::write(sandbox.folder.join("torn"), &whole[..whole.len() - 200])?;
    assert_refused(&run(&format!("restore {own}/newer"), &other)?, 1, &["newer release"]);
    assert_refused(&run(&format!("restore {own}/reconcile.toml"), &other)?, 2, &["no backup of Reconcile"]);
    assert!(!run(&format!("restore {own}/torn"), &other)?.status.success());
    assert!(run(&format!("restore {own}/whole"), &other)?.status.success());
    assert_eq!(answers(&Server::start(&other, "127.0.0.1:0", "")?), before);
    Ok(())
}
