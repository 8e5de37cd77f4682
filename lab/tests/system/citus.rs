//! The store on a Citus cluster. Without `RECONCILE_TEST_CITUS` these are skipped.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use lab::chaos::servers::{FAULTS, chaos};
use lab::harness::database::{Database, citus_programs};
use lab::harness::http::Request;
use lab::harness::process::Ended;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{since_epoch, until, until_within};

use crate::sharing::{Story, assert_same, three_answer_as_one};
use crate::storage::{report, upload};
use crate::{assert_refused, number};

/// A command that takes the configuration, with the cluster's own `pg_dump` and `pg_restore` at hand.
fn run(sandbox: &Sandbox, cluster: &Database, arguments: &str, configuration: &str) -> Result<Ended> {
    let path = sandbox.folder.join("command.toml");
    fs::write(&path, configuration)?;
    let programs = format!("{}:{}", cluster.programs.display(), std::env::var("PATH")?);
    let command = sandbox.launch(binary("reconcile")?).args(arguments).arg("--config").arg(path);
    command.env("PATH", programs).start()?.end()
}

#[track_caller]
fn assert_done(ended: Result<Ended>) -> String {
    let ended = ended.unwrap();
    assert!(ended.status.success(), "{ended:?}");
    ended.out
}

/// With hundreds of hosts, their number on each worker varies by chance by a twentieth.
#[track_caller]
fn assert_spread(cluster: &Database, table: &str) {
    let rows = cluster.rows_by_worker(table).unwrap();
    let (least, most) = (rows.iter().min().unwrap(), rows.iter().max().unwrap());
    assert!(rows.len() == cluster.workers().len() && *least > 0 && *most < least * 3 / 2, "{table}: {rows:?}");
}

#[test]
fn each_of_three_servers_on_two_workers_answers_as_one_alone_does() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let cluster = Database::citus(&home, &programs, 2)?;
    three_answer_as_one(&home, &cluster)?;
    assert_spread(&cluster, "sealed_reports");
    let groups = "SELECT count(DISTINCT colocationid) FROM pg_dist_partition WHERE logicalrelid::text LIKE '%reports%'";
    assert_eq!(cluster.sql(groups)?, "1");
    Ok(())
}

#[test]
fn a_history_moves_from_a_private_database_to_a_cluster_onto_a_new_worker_and_back_to_one() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let [private, home, single] = [(); 3].map(|()| Sandbox::new().unwrap());
    let story = Story::new();
    let expected = story.answers_of_one(&private)?;
    let [first, second] = ["first.dump", "second.dump"].map(|name| private.folder.join(name).display().to_string());
    let mut cluster = Database::citus(&home, &programs, 2)?;
    let data_dir = Server::data_dir(&private).display().to_string();
    assert_done(run(&private, &cluster, &format!("backup {first} --data-dir {data_dir}"), &story.configuration()));

    let configuration = cluster.setting() + &story.configuration();
    assert_done(run(&home, &cluster, &format!("restore {first}"), &configuration));
    let server = Server::start_with(&home, &configuration)?;
    assert_same(&story.answers(&server)?, &expected);
    let left =
        "SELECT sum(pg_relation_size(inhrelid)) FROM pg_inherits WHERE inhparent::regclass::text ~ 'reports|summaries'";
    assert_eq!(cluster.sql(&format!("{left} AND inhrelid IN (SELECT logicalrelid FROM pg_dist_partition)"))?, "0");
    assert!(assert_done(run(&home, &cluster, "doctor", &cluster.setting())).contains("Citus and 2 workers."));

    cluster.add_worker(&home)?;
    assert!(server.ask("status")?.contains("start a rebalance"));
    cluster.sql(
        "SELECT citus_rebalance_start(rebalance_strategy => 'by_shard_count', shard_transfer_mode => 'force_logical')",
    )?;
    let began = since_epoch().as_secs() - 100;
    let mut sent = 0;
    until_within(Duration::from_mins(15), "the shards to move", || {
        upload(&server, &format!("extra-{sent}"), vec![report(began, 10)])?;
        sent += 1;
        Ok((cluster.sql("SELECT state FROM pg_dist_background_job")? == "finished").then_some(()))
    })?;
    let claims = server.ask(&format!("export claims {began}..{}", began + 10))?;
    assert_eq!(claims.lines().count(), 1 + sent);
    let workers = server.json("status")?["workers"].as_array().unwrap().clone();
    assert!(workers.len() == 3 && workers.iter().all(|one| one["share"].as_f64() > Some(0.3)), "{workers:?}");
    assert_same(&story.answers(&server)?, &expected);

    assert_done(run(&home, &cluster, &format!("backup {second}"), &configuration));
    let one = Database::citus(&single, &programs, 0)?;
    let configuration = one.setting() + &story.configuration();
    assert_done(run(&single, &one, &format!("restore {second}"), &configuration));
    assert_eq!(one.sql("SELECT count(*) FROM pg_extension WHERE extname = 'citus'")?, "0");
    assert_same(&story.answers(&Server::start_with(&single, &configuration)?)?, &expected);
    Ok(())
}

#[test]
fn a_database_gets_workers_in_place_and_frees_an_old_hour_without_holding_up_reports() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let mut cluster = Database::citus(&home, &programs, 0)?;
    let now = since_epoch().as_secs();
    let server = Server::start(&home, "127.0.0.1:0", &cluster.setting())?;
    for host in 0..200 {
        upload(&server, &format!("h{host}"), vec![report(now - 5 * 3600, 10), report(now - 60, 10)])?;
    }
    server.process.stop()?;
    cluster.add_worker(&home)?;
    cluster.add_worker(&home)?;
    let server = Server::start(&home, "127.0.0.1:0", &cluster.setting())?;
    let export = format!("export claims {}..{now}", now - 6 * 3600);
    assert_eq!(server.ask(&export)?.lines().count(), 401);
    assert_spread(&cluster, "host_reports");
    server.process.stop()?;

    let reader = home.launch("psql").args("-XAtq -U reconcile -d postgres -h").arg(cluster.folder(0));
    let read = "BEGIN; SELECT count(*) FROM host_reports; DO 'BEGIN RAISE NOTICE ''reading''; END'";
    let mut reader = reader.arg("-c").arg(read).args("-f -").start()?;
    reader.await_line("reading")?;
    let server = Server::start(&home, "127.0.0.1:0", &format!("{}retention = '1h'", cluster.setting()))?;
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query ~ 'TRUNCAT[E]|DROP TABL[E]'";
    until("retention to try for its lock", || Ok((cluster.sql(waiting)? != "0").then_some(())))?;
    upload(&server, "late", vec![report(now - 50, 10)])?;
    let old = "SELECT sum(result::bigint) FROM run_command_on_all_nodes($$SELECT count(*) FROM pg_tables
        WHERE substring(tablename FROM '_(\\d{8}_\\d{4})') < to_char(now() AT TIME ZONE 'UTC' - interval '4 h', 'YYYYMMDD_HH24MI')$$)";
    assert_ne!(cluster.sql(old)?, "0");
    reader.release();
    until("the old hour to be dropped", || Ok((cluster.sql(old)? == "0").then_some(())))?;
    assert_eq!(server.ask(&export)?.lines().count(), 202);
    Ok(())
}

#[test]
fn with_a_worker_down_a_server_starts_and_takes_the_others_reports_and_nothing_partial_passes_for_whole() -> Result<()>
{
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let mut cluster = Database::citus(&home, &programs, 2)?;
    // It is no superuser.
    cluster.sql("CREATE ROLE books LOGIN; GRANT CREATE ON SCHEMA public TO books;")?;
    let setting = cluster.setting().replace("reconcile@", "books@");
    let now = since_epoch().as_secs();
    let server = Server::start(&home, "127.0.0.1:0", &setting)?;
    let hosts = || (0..20).map(|host| format!("h{host}"));
    hosts().try_for_each(|host| upload(&server, &host, vec![report(now - 60, 10)]).map(drop))?;
    server.process.stop()?;
    cluster.kill(&home, 2)?;

    let server = Server::start(&home, "127.0.0.1:0", &setting)?;
    let is_down =
        |server: &Server| server.json("status").ok().map(|status| !status["workers"][1]["down_since"].is_null());
    until("the worker to be missed", || Ok((is_down(&server) == Some(true)).then_some(())))?;
    let (taken, refused): (Vec<_>, Vec<_>) =
        hosts().partition(|host| upload(&server, host, vec![report(now - 50, 10)]).is_ok());
    assert_eq!(
        cluster.sql("SELECT count(*) FROM sources WHERE last_end - first_start = '20 s'")?,
        taken.len().to_string()
    );
    let export = format!("export claims {}..{now}", now - 100);
    assert_eq!(server.ask(&format!("{export} --source {}", taken[0]))?.lines().count(), 3);
    for question in [export.clone(), format!("host {}", refused[0])] {
        assert_refused(&server.try_ask(&question)?, 1, &["worker 198.18.50.12:5432, which is down"]);
    }
    let backup = format!("backup {}/books.dump", home.folder.display());
    assert_refused(&run(&home, &cluster, &backup, &setting)?, 1, &["198.18.50.12:5432 is down"]);
    let doctor = run(&home, &cluster, "doctor", &setting)?;
    assert!(!doctor.status.success() && doctor.out.contains("198.18.50.12:5432 cannot be used"), "{doctor:?}");

    cluster.restart(&home, 2)?;
    until("the worker to be found", || Ok((is_down(&server) == Some(false)).then_some(())))?;
    until("its hosts' reports", || {
        Ok(refused.iter().try_for_each(|host| upload(&server, host, vec![report(now - 50, 10)]).map(drop)).ok())
    })?;
    assert_eq!(server.ask(&export)?.lines().count(), 41);
    assert!(number(&server.json("status")?["database_bytes"]) > 0);
    Ok(())
}

#[test]
fn a_worker_that_is_up_but_takes_no_reports_is_named_with_the_reason() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let cluster = Database::citus(&home, &programs, 2)?;
    let server = Server::start(&home, "127.0.0.1:0", &cluster.setting())?;
    let now = since_epoch().as_secs();
    upload(&server, "h1", vec![report(now - 1, 1)])?;
    let await_findings = |words: &str| {
        until(words, || {
            Ok(Some(server.ask("findings --open")?).filter(|all| all.replace(char::is_whitespace, "").contains(words)))
        })
    };

    let holder = home.launch("psql").args("-XAtq -U reconcile -d postgres -h").arg(cluster.folder(0));
    let steps = ["BEGIN", "LOCK host_reports IN SHARE MODE", "DO 'BEGIN RAISE NOTICE ''locked''; END'"];
    let mut holder = steps.into_iter().fold(holder, |psql, step| psql.arg("-c").arg(step)).args("-f -").start()?;
    holder.await_line("locked")?;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| upload(&server, "h1", vec![report(now, 1)]));
        let found = await_findings("DATABASEworker");
        let status = server.ask("status");
        holder.release();
        found?;
        assert!(status?.split_whitespace().collect::<Vec<_>>().join(" ").contains("writes to it are waiting"));
        anyhow::Ok(waiting.join().unwrap()?)
    })?;
    assert_eq!(server.ask(&format!("export claims {}..{}", now - 5, now + 5))?.lines().count(), 3);

    // As on a full disk, no file can be written.
    let on_the_worker = |sql: &str| {
        home.launch("psql")
            .args("-Xq -U reconcile -d postgres -h")
            .arg(cluster.folder(2))
            .arg("-c")
            .arg(sql)
            .start()?
            .finish()
    };
    on_the_worker("ALTER SYSTEM SET temp_file_limit = 0")?;
    on_the_worker("SELECT pg_reload_conf()")?;
    let await_down = |reason: &str| {
        until("the worker to count as down", || {
            let worker = server.json("status")?["workers"][1].take();
            let is_why = worker["problems"][0].as_str().is_some_and(|why| why.contains(reason));
            Ok((!worker["down_since"].is_null() && is_why).then_some(()))
        })
    };
    let mend = |setting: &str| {
        on_the_worker(&format!("ALTER SYSTEM RESET {setting}"))?;
        on_the_worker("SELECT pg_reload_conf()")?;
        until("it to be back", || Ok(server.json("status")?["workers"][1]["down_since"].is_null().then_some(())))
    };
    await_down("temp_file_limit")?;
    mend("temp_file_limit")?;

    on_the_worker("ALTER SYSTEM SET default_transaction_read_only = on")?;
    on_the_worker("SELECT pg_reload_conf()")?;
    await_down("it is read-only")?;
    assert_eq!(server.json("hosts")?["provisional"], true);
    let doctor = run(&home, &cluster, "doctor", &cluster.setting())?;
    assert!(!doctor.status.success() && doctor.out.contains("read-only"), "{doctor:?}");
    mend("default_transaction_read_only")?;
    until_within(Duration::from_mins(3), "the finding to say that it is back", || {
        let all = server.ask("findings --open")?.replace(char::is_whitespace, "");
        Ok(all.contains("198.18.50.12:5432tooknoreports").then_some(()))
    })
}

#[test]
fn an_upload_that_repeats_reports_stores_only_its_new_ones() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let cluster = Database::citus(&home, &programs, 2)?;
    let server = Server::start(&home, "127.0.0.1:0", &cluster.setting())?;
    let now = since_epoch().as_secs();
    let reports = |count: u64| (0..count).map(|place| report(now - 100 + place * 10, 10)).collect();
    for count in [2, 2, 5] {
        upload(&server, "h1", reports(count))?;
        assert_eq!(cluster.sql("SELECT count(*) FROM host_reports")?, count.to_string());
    }
    Ok(())
}

#[test]
fn status_and_metrics_answer_from_the_first_moment_of_a_workers_outage() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let mut cluster = Database::citus(&home, &programs, 2)?;
    let server = Server::start(&home, "127.0.0.1:0", &cluster.setting())?;
    upload(&server, "h1", vec![report(since_epoch().as_secs() - 10, 10)])?;
    cluster.kill(&home, 2)?;
    until("the worker to count as down", || {
        let metrics = Request::default().send(&format!("{}/metrics", server.url))?.1;
        assert!(metrics.contains("reconcile_database_worker_up"), "{metrics}");
        Ok((!server.json("status")?["workers"][1]["down_since"].is_null()).then_some(()))
    })
}

#[test]
fn the_doctor_names_a_clusters_wrong_settings_and_a_worker_is_not_taken_for_the_coordinator() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let mut cluster = Database::citus(&home, &programs, 2)?;
    let worker = cluster.setting().replace("/postgres'", "/db1'");
    let doctor = run(&home, &cluster, "doctor", &worker)?;
    assert!(!doctor.status.success() && doctor.out.contains("names a worker"), "{doctor:?}");
    for command in ["serve", "backup /nowhere"] {
        assert_refused(
            &run(&home, &cluster, command, &format!("{worker}listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'"))?,
            1,
            &["names a worker"],
        );
    }
    cluster.kill(&home, 1)?;
    let settings = cluster.folder(1).join("data/postgresql.conf");
    fs::write(&settings, fs::read_to_string(&settings)? + "wal_level = replica\ntcp_user_timeout = 0\n")?;
    let access = cluster.folder(1).join("data/pg_hba.conf");
    fs::write(&access, "host all all 198.18.50.12/32 reject\n".to_owned() + &fs::read_to_string(&access)?)?;
    cluster.restart(&home, 1)?;
    let said = assert_done(run(&home, &cluster, "doctor --json", &cluster.setting()));
    for wanted in ["wal_level to logical", "tcp_user_timeout to 10000"] {
        assert!(said.contains(&format!("set {wanted} on 198.18.50.11:5432, or")), "{said}");
    }
    assert!(said.contains("cannot log in from 198.18.50.12:5432 to 198.18.50.11:5432, so"), "{said}");
    assert!(!said.contains("max_connections") && !said.contains("coordinator"), "{said}");

    // As after its standby has taken over at another address.
    cluster.sql("SELECT citus_set_coordinator_host('198.18.50.11', 1)")?;
    let said = assert_done(run(&home, &cluster, "doctor --json", &cluster.setting()));
    assert!(said.contains("coordinator at 198.18.50.11:1") && said.contains("citus_set_coordinator_host"), "{said}");
    Ok(())
}

#[test]
fn the_doctor_fails_a_worker_that_lacks_its_tables() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    let home = Sandbox::new()?;
    let cluster = Database::citus(&home, &programs, 2)?;
    Server::start(&home, "127.0.0.1:0", &cluster.setting())?.process.stop()?;
    assert_done(run(&home, &cluster, "doctor", &cluster.setting()));
    cluster.sql(
        "UPDATE pg_dist_placement SET groupid = (SELECT groupid FROM pg_dist_node WHERE nodename = '198.18.50.12')",
    )?;
    let doctor = run(&home, &cluster, "doctor --json", &cluster.setting())?;
    assert!(!doctor.status.success() && doctor.out.contains("198.18.50.12:5432 lacks tables"), "{doctor:?}");
    Ok(())
}

#[test]
fn when_servers_workers_and_the_coordinator_fail_each_report_is_stored_once_and_each_incident_pages_once() -> Result<()>
{
    let Some(programs) = citus_programs() else { return Ok(()) };
    chaos(Some(&programs), &FAULTS, 440).map(drop)
}
