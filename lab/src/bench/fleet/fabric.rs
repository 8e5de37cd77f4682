//! What the books of a fabric cost: one fleet, with its links between switches and then without them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ledger::model::time::SLOT;
use tokio::runtime::Runtime;

use super::Run;
use super::model::{Model, Shape};
use crate::harness::usage;
use crate::harness::waiting::{now, pause};

/// Until a look for findings has all the minutes that it reads.
const WARMING: Duration = Duration::from_mins(3);

/// In cores, with the database's.
fn cost(model: &Arc<Model>, links: &str) -> Result<f64> {
    let mut run = Run::start(model, links, now())?;
    run.join()?;
    pause(WARMING)?;
    let before = run.cpu()?;
    pause(SLOT)?;
    let after = run.cpu()?;
    let [all, database] = [0, 1].map(|n| (after[n] - before[n]).as_secs_f64() / SLOT.as_secs_f64());
    println!("  5 min at real time: {all:.3} of a core, {database:.3} of it PostgreSQL's");
    run.memory("at real time")?;
    let answer = run.served.json("links --kind fabric --rows 0 3m ago --for 1m")?;
    println!("  the verdicts inside the sites: {}", answer["verdicts"]);
    let books = if links.is_empty() { 0 } else { model.leaves() + 2 };
    std::mem::replace(&mut run.runtime, Runtime::new()?).shutdown_background();
    ensure!(answer["verdicts"]["balanced"] == books, "not every leaf's books balance");
    Ok(all)
}

pub fn bench(hosts: usize) -> Result<()> {
    usage::allow_many_files()?;
    let model = Arc::new(Model {
        shape: Shape::Spines,
        hosts,
        pulls: 15,
        origin: now().floor(SLOT) - SLOT,
        gap: Default::default(),
    });
    println!("\n{hosts} simulated hosts of 30 claims on {} leaves, with the fabric's books", model.leaves());
    let with = cost(&model, &model.fabric_links())?;
    println!("The same without them");
    let without = cost(&model, "")?;
    println!("  {:.2} times the CPU (target 1.25)", with / without);
    Ok(())
}
