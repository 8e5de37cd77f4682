//! One simulated fleet, at real time, on one, two and three servers: how evenly they share the work, and what sharing costs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use ledger::model::time::SLOT;
use tokio::runtime::Runtime;
use tonic::transport::Endpoint;

use super::agents::{Agent, Progress};
use super::model::{Model, Shape, WINDOW};
use super::{elsewhere, switch};
use crate::harness::database::Database;
use crate::harness::product::Server;
use crate::harness::sandbox::Sandbox;
use crate::harness::usage::{self, Threads};
use crate::harness::waiting::{now, pause};

/// The servers' threads by their names, and what those do. All others look for findings and answer questions.
pub const PARTS: [(&str, &str); 5] =
    [("inflow", "ingest"), ("summarise", "shards"), ("merge", "merge"), ("fold", "fold"), ("seal", "seal")];

/// Each server's CPU, in cores.
fn run(hosts: usize, count: usize) -> Result<Vec<f64>> {
    let home = Sandbox::new()?;
    let sandboxes = (0..count).map(|_| Sandbox::new()).collect::<Result<Vec<_>>>()?;
    let database = Database::at_hand(&home)?;
    let model = Arc::new(Model {
        shape: Shape::Leaves,
        hosts,
        pulls: 15,
        origin: now().floor(WINDOW),
        gap: Default::default(),
    });
    let (switches, runtime) = elsewhere(|| {
        Ok(((0..model.switches()).map(|number| switch(&model, number)).collect::<Result<Vec<_>>>()?, Runtime::new()?))
    })?;
    let network = model.configuration(|number| switches[number].address.clone())?;
    let configuration =
        format!("{}listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n{network}", database.setting());
    let servers = sandboxes.iter().map(|own| Server::start_with(own, &configuration)).collect::<Result<Vec<_>>>()?;
    let progress = Arc::new(Progress::default());
    let _within = runtime.enter();
    for (host, server) in (0..hosts).zip(servers.iter().cycle()) {
        let agent = Agent::new(host, &Endpoint::from_shared(server.agents_url.clone())?);
        runtime.spawn(agent.run(now().floor(WINDOW), Arc::clone(&model), Arc::clone(&progress)));
    }
    // So that the five minutes that are folded, and the time that findings look at, are full.
    pause((now() + Duration::from_mins(3)).ceil(SLOT).since(now()).max(Duration::from_mins(3)))?;

    let mut threads: Vec<Threads> = servers.iter().map(|server| Threads::of(server.process.pid())).collect();
    let database_before = database.cpu();
    let reports_before = progress.reports.load(Ordering::Relaxed);
    let end = now() + SLOT;
    while now() < end {
        pause(Duration::from_secs(1))?;
        threads.iter_mut().for_each(Threads::sample);
    }
    let cores = |time: Duration| time.div_duration_f64(SLOT);
    let of_database: Vec<String> = database
        .cpu()
        .into_iter()
        .zip(database_before)
        .map(|(after, before)| format!("{:.3}", cores(after - before)))
        .collect();
    let reports = progress.reports.load(Ordering::Relaxed) - reports_before;
    println!("  {count} server(s), {reports} reports; the database's nodes take {} cores", of_database.join(", "));
    let status = servers[0].json("status")?;
    ensure!(status["lag"]["overdue_slots"] == 0 && reports >= hosts * 29, "the servers did not keep up");
    for (own, server) in threads.iter().zip(&servers) {
        let parts = PARTS.map(|(thread, part)| format!("{part} {:.3}", cores(own.named(thread))));
        let memory = usage::resident(server.process.pid()).map_or(0, |(peak, _)| peak / 1_000_000);
        println!("    {:.3} cores ({}), at most {memory} MB", cores(own.total()), parts.join(", "));
    }
    if !database.workers().is_empty() {
        let rows = database.rows_by_worker("host_reports")?;
        let spread = rows.iter().max().zip(rows.iter().min()).map_or(0.0, |(most, least)| *most as f64 / *least as f64);
        println!("    the workers have {rows:?} rows of reports: {:.1}% apart (target 15)", (spread - 1.0) * 100.0);
        ensure!(spread <= 1.15, "the workers' rows are uneven");
    }
    drop(_within);
    runtime.shutdown_background();
    Ok(threads.iter().map(|own| cores(own.total())).collect())
}

pub fn bench(hosts: usize) -> Result<()> {
    usage::allow_many_files()?;
    println!("\n{hosts} simulated hosts of 30 claims and {} ports, at 10 s, over 5 min", hosts * 5);
    let alone = run(hosts, 1)?[0];
    let mut is_met = true;
    for count in [2, 3] {
        let cores = run(hosts, count)?;
        let total: f64 = cores.iter().sum();
        let busiest = cores.iter().copied().fold(0.0, f64::max) / (total / count as f64);
        println!(
            "    the busiest has {busiest:.2} times an even share (target 1.25); all take {:.2} times what one does (target 1.3)",
            total / alone
        );
        is_met &= busiest <= 1.25 && total / alone <= 1.3;
    }
    ensure!(is_met, "a target is missed");
    Ok(())
}
