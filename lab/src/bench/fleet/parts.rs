//! What each part of the work costs as the fleet grows. Five minutes of a simulated fleet are replayed into two servers, as
//! fast as those can take them, which for a large fleet is slower than real time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use ledger::model::time::{MINUTE, SLOT, Span};
use tokio::runtime::Runtime;
use tonic::transport::Endpoint;

use super::agents::{Agent, Progress};
use super::elsewhere;
use super::model::{Model, Shape, windows};
use super::servers::PARTS;
use crate::harness::database::Database;
use crate::harness::product::Server;
use crate::harness::sandbox::Sandbox;
use crate::harness::usage::{self, Threads};
use crate::harness::waiting::{now, pause, until_within};
use crate::simulator::feed::{copy_in, is_summarised, rewind};

const PATIENCE: Duration = Duration::from_mins(60);
/// A part may cost this much more for each host in a larger fleet, before it counts as growing faster than the fleet.
const NOISE: f64 = 1.5;

/// Each part's name, and its CPU-seconds for a minute of the fleet.
type Costs = Vec<(String, f64)>;

/// Runs `work`, and returns what each server's threads took meanwhile.
fn while_measuring(servers: &[Server], work: impl FnOnce() -> Result<()>) -> Result<Vec<Threads>> {
    let mut threads: Vec<Threads> = servers.iter().map(|server| Threads::of(server.process.pid())).collect();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(250));
                threads.iter_mut().for_each(Threads::sample);
            }
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })?;
    Ok(threads)
}

fn upload(model: &Model, span: Span, servers: &[Server]) -> Result<()> {
    let endpoints =
        servers.iter().map(|one| Endpoint::from_shared(one.agents_url.clone())).collect::<Result<Vec<_>, _>>()?;
    let progress = Progress::default();
    let send = async |host: usize| {
        let reports: Vec<_> = windows(span).map(|start| wire::host::pack(&model.report(host, start))).collect();
        Agent::new(host, &endpoints[host % endpoints.len()]).deliver(&reports, &progress).await;
    };
    elsewhere(|| {
        Runtime::new()?.block_on(futures_util::stream::iter(0..model.hosts).for_each_concurrent(100, send));
        Ok(())
    })
}

fn measure(hosts: usize) -> Result<Costs> {
    let home = Sandbox::new()?;
    let sandboxes = [Sandbox::new()?, Sandbox::new()?];
    let database = Database::at_hand(&home)?;
    let origin = (now() - SLOT * 6).floor(SLOT);
    let span = Span::new(origin, origin + SLOT);
    let model = Arc::new(Model { shape: Shape::Leaves, hosts, pulls: 15, origin, gap: Default::default() });
    let network = model.configuration(|_| "127.0.0.1:1".into())?;
    let configuration = format!(
        "{}simulated = true\nlisten = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n{network}",
        database.setting()
    );
    let start = || sandboxes.iter().map(|own| Server::start_with(own, &configuration)).collect::<Result<Vec<_>>>();
    let wait = |what: &str, condition: &str| {
        until_within(PATIENCE, what, || {
            pause(Duration::from_secs(1)).and(Ok((database.sql(&format!("SELECT {condition}"))? == "t").then_some(())))
        })
    };
    let database_cpu = || database.cpu().into_iter().sum::<Duration>();
    let a_minute = |time: Duration| time.div_duration_f64(SLOT) * MINUTE.as_secs_f64();
    let of_threads = |all: &[Threads], name: &str| a_minute(all.iter().map(|own| own.named(name)).sum());

    // Nothing falls due while the reports come in, and no minute after them does.
    let servers = start()?;
    // On a cluster the servers first make a day's partitions, which is no part of a minute's cost.
    let ahead = if database.workers().is_empty() { 1 } else { 24 };
    wait(
        "the partitions",
        &format!("count(*) >= {ahead} FROM pg_inherits WHERE inhparent = 'host_reports'::regclass"),
    )?;
    database.sql(
        "UPDATE pipeline SET next_minute = now() + interval '1 day';
         ALTER TABLE minutes_due ALTER due_at DROP NOT NULL; DELETE FROM minutes_due;
         CREATE FUNCTION later() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.due_at = NULL; RETURN NEW; END';
         CREATE TRIGGER later BEFORE INSERT ON minutes_due FOR EACH ROW EXECUTE FUNCTION later();",
    )?;
    let before = database_cpu();
    let ingest = while_measuring(&servers, || upload(&model, span, &servers))?;
    let mut costs: Costs = vec![
        ("ingest".into(), of_threads(&ingest, "inflow")),
        ("database: ingest".into(), a_minute(database_cpu() - before)),
    ];
    for some in Vec::from_iter(0..model.switches()).chunks(200) {
        let of_switch =
            |&switch: &usize| windows(span).map(|start| model.switch_report(switch, start)).collect::<Vec<_>>();
        copy_in(&Server::data_dir(&home), some.iter().flat_map(of_switch))?;
    }
    drop(servers);

    let servers = start()?;
    pause(Duration::from_secs(5))?;
    let before = database_cpu();
    let pipeline = while_measuring(&servers, || {
        database.sql(&format!(
            "BEGIN; DROP TRIGGER later ON minutes_due; DELETE FROM minutes_due; INSERT INTO minutes_due (minute, shard, due_at)
             SELECT minute, -1, now() FROM generate_series('{}'::timestamptz, '{}', '1 min') AS minute; COMMIT;",
            span.start,
            span.end - MINUTE,
        ))?;
        wait("the summaries", &is_summarised(span.end))?;
        wait("the sealing", "NOT EXISTS (SELECT 1 FROM host_reports) AND NOT EXISTS (SELECT 1 FROM switch_reports)")
    })?;
    costs.extend(PARTS[1..].iter().map(|(thread, part)| ((*part).into(), of_threads(&pipeline, thread))));
    costs.push(("database: the rest".into(), a_minute(database_cpu() - before)));
    let peaks = servers.iter().filter_map(|one| usage::resident(one.process.pid())).map(|(peak, _)| peak / 1_000_000);
    println!("  {hosts} hosts: the two servers' memory was at most {:?} MB", Vec::from_iter(peaks));
    drop(servers);

    // A server checks the time that it has missed. The first of those checks is of the five minutes.
    database.sql("UPDATE watch SET looked_at = now()")?;
    let started = now();
    let server = Server::start_with(&sandboxes[0], &configuration)?;
    wait("a first check", &format!("looked_at > '{started}' FROM watch"))?;
    database.sql(&rewind(span.end - MINUTE * 2))?;
    let looked_at = || database.sql("SELECT looked_at FROM watch");
    let first = looked_at()?;
    let check = while_measuring(std::slice::from_ref(&server), || {
        while looked_at()? == first {
            pause(Duration::from_millis(50))?;
        }
        Ok(())
    })?;
    let others: Duration = PARTS.iter().map(|(thread, _)| check[0].named(thread)).sum();
    costs.push(("findings".into(), (check[0].total() - others).as_secs_f64()));
    let peak = usage::resident(server.process.pid()).map_or(0, |(peak, _)| peak / 1_000_000);
    println!("  {hosts} hosts: a server that looks for findings took at most {peak} MB");
    println!("  {hosts} hosts: {costs:.2?}");
    Ok(costs)
}

pub fn bench(fleets: &[usize]) -> Result<()> {
    usage::allow_many_files()?;
    println!("\nCPU-seconds for a minute of simulated hosts of 30 claims and 5 ports each, at 10 s");
    let all = fleets.iter().map(|&hosts| measure(hosts)).collect::<Result<Vec<Costs>>>()?;
    let mut too_steep = Vec::new();
    for (place, (part, _)) in all[0].iter().enumerate() {
        let each: Vec<f64> = all.iter().zip(fleets).map(|(costs, &hosts)| costs[place].1 / hosts as f64).collect();
        println!("  {part:20} {:8.2?}", Vec::from_iter(all.iter().map(|costs| costs[place].1)));
        too_steep.extend(each.windows(2).any(|pair| pair[1] > pair[0] * NOISE).then_some(part));
    }
    ensure!(too_steep.is_empty(), "these grow faster than the fleet: {too_steep:?}");
    Ok(())
}
