//! Faults in a seeded order, on two real agents, a crowd of simulated ones, the server and its PostgreSQL.
//!
//! The agent `a` has its spool damaged, and may lose what was never acknowledged. The agent `b` and the crowd must lose
//! nothing. The clock of `b` is stepped by libfaketime, since the machine's own is not the lab's to set.

pub mod fuzz;
pub mod servers;
mod witness;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ledger::model::time::Time;
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use serde_json::Value;
use witness::{Cut, Witness};

use crate::bench::fleet::agents::{Agent, Progress};
use crate::bench::fleet::model::{Model, Shape, WINDOW};
use crate::harness::process::Running;
use crate::harness::product::{self, Server};
use crate::harness::sandbox::Sandbox;
use crate::harness::usage;
use crate::harness::waiting::{now, pause, until};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillAgents,
    KillServer,
    KillPostgres,
    Partition(Cut),
    FullDatabaseDisk,
    FullSpoolDisk,
    DamagedSpool,
    LostStateFolder,
    ClockSteps,
}

const FAULTS: [Fault; 10] = [
    Fault::KillAgents,
    Fault::KillServer,
    Fault::KillPostgres,
    Fault::Partition(Cut::Requests),
    Fault::Partition(Cut::Replies),
    Fault::FullDatabaseDisk,
    Fault::FullSpoolDisk,
    Fault::DamagedSpool,
    Fault::LostStateFolder,
    Fault::ClockSteps,
];
const HOSTS: [&str; 2] = ["a", "b"];
const CLAIMS: usize = 4;

/// A disk in memory, which takes only what is on it.
fn disk(folder: &Path, flags: MsFlags, size: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    Ok(mount(Some("tmpfs"), folder, Some("tmpfs"), flags, Some(format!("size={size},mode=755").as_str()))?)
}

/// While `work` runs, no file on it can grow by a page.
fn while_full(folder: &Path, work: impl FnOnce() -> Result<()>) -> Result<()> {
    until("the disk to be full", || {
        let stat = nix::sys::statvfs::statvfs(folder)?;
        let used = (stat.blocks() - stat.blocks_free()).max(1) * stat.fragment_size();
        Ok(disk(folder, MsFlags::MS_REMOUNT, &used.to_string()).ok())
    })?;
    // Whatever is freed meanwhile is taken again.
    let ballast = folder.join("ballast");
    let outcome = work().and(fs::write(&ballast, [0; 1 << 20]).err().map(drop).context("the disk was not full"));
    fs::remove_file(ballast).ok();
    disk(folder, MsFlags::MS_REMOUNT, "8g").and(outcome)
}

struct Lab<'a> {
    sandbox: &'a Sandbox,
    configuration: String,
    server: Server<'a>,
    agents: Vec<Running>,
    witness: Witness,
    random: Rng,
}

fn agent(sandbox: &Sandbox, host: &str) -> Result<Running> {
    let folder = sandbox.folder.display();
    let mut agent = product::agent(sandbox, host, "run")?.args("--no-stacks --interface eth0 --name").arg(host);
    if host == "b" {
        agent = agent.with_the_clock_in(format!("{folder}/clock"))?;
    }
    agent.arg(format!("--server=unix:{folder}/witness.sock")).arg(format!("--state-dir={folder}/{host}/state")).start()
}

impl Lab<'_> {
    fn a_while(&mut self) -> Result<()> {
        pause(Duration::from_millis(self.random.u64(1100..2500)))
    }

    fn set_clock(&self, offset: &str) -> Result<()> {
        let [draft, path] = ["clock.new", "clock"].map(|name| self.sandbox.folder.join(name));
        Ok(fs::write(&draft, offset).and_then(|()| fs::rename(draft, path))?)
    }

    /// Kills an agent that has reports waiting, and starts it again after `meanwhile`.
    fn kill_agent(&mut self, place: usize, meanwhile: impl FnOnce(&Path, &mut Rng) -> Result<()>) -> Result<()> {
        self.witness.record().cut = Cut::Requests;
        pause(Duration::from_secs(1)).and_then(|()| self.a_while())?;
        self.agents[place].signal(Signal::SIGKILL).and_then(|()| self.agents[place].end())?;
        meanwhile(&self.sandbox.folder.join(HOSTS[place]).join("state"), &mut self.random)?;
        self.agents[place] = agent(self.sandbox, HOSTS[place])?;
        self.witness.record().cut = Cut::None;
        Ok(())
    }

    fn stage(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::KillAgents => self.kill_agent(1, |_, _| Ok(())),
            Fault::KillServer => {
                self.server.process.signal(Signal::SIGKILL).and_then(|()| self.server.process.end())?;
                self.a_while()?;
                Server::start_with(self.sandbox, &self.configuration).map(|server| self.server = server)
            }
            Fault::KillPostgres => {
                let lock = fs::read_to_string(Server::data_dir(self.sandbox).join("postgres/data/postmaster.pid"))?;
                let pid: u32 = lock.lines().next().unwrap_or_default().parse()?;
                let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
                for pid in children.split_whitespace().flat_map(str::parse).chain([pid.cast_signed()]) {
                    kill(nix::unistd::Pid::from_raw(pid), Signal::SIGKILL).ok();
                }
                self.a_while()
            }
            Fault::Partition(cut) => {
                self.witness.record().cut = cut;
                self.a_while().map(|()| self.witness.record().cut = Cut::None)
            }
            Fault::FullDatabaseDisk => {
                let (log, server) = (self.server.process.log().len(), &self.server.process);
                let has_failed = || Ok(server.log()[log..].contains("cannot store agents' reports").then_some(()));
                while_full(&Server::data_dir(self.sandbox), || until("the database to refuse reports", has_failed))
            }
            Fault::FullSpoolDisk => {
                let (log, agent) = (self.agents[0].log().len(), &self.agents[0]);
                let has_failed = || Ok(agent.log()[log..].contains("cannot write to the spool").then_some(()));
                while_full(&self.sandbox.folder.join("a"), || until("the spool to refuse a report", has_failed))
            }
            Fault::DamagedSpool => self.kill_agent(0, |state, random| {
                for path in fs::read_dir(state.join("spool"))?.flatten().map(|entry| entry.path()) {
                    let mut bytes = fs::read(&path)?;
                    let at = random.usize(8..bytes.len().max(9));
                    bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 0x40);
                    fs::write(path, &bytes[..bytes.len().saturating_sub(random.usize(1..50))])?;
                }
                Ok(())
            }),
            Fault::LostStateFolder => self.kill_agent(0, |state, _| Ok(fs::remove_dir_all(state)?)),
            Fault::ClockSteps => ["+40", "-40", "+0"]
                .into_iter()
                .try_for_each(|offset| self.set_clock(offset).and_then(|()| self.a_while())),
        }
    }

    fn await_flow(&self) -> Result<()> {
        let (before, since) = (self.witness.record().told.clone(), now());
        let has_moved = |host: &str| {
            let count = before.get(host).map_or(0, |(count, _)| *count);
            self.witness.record().told.get(host).is_some_and(|&(now, latest)| now > count && latest > since)
        };
        until("reports to flow again", || Ok(HOSTS.into_iter().all(has_moved).then_some(())))
    }

    fn export(&self, what: &str, since: Time) -> Result<String> {
        let minutes = Duration::from_mins(2);
        self.server.ask(&format!("export {what} {}..{}", since - minutes, now() + minutes))
    }
}

/// Every window up to `end` of each of the crowd, once.
fn check_crowd(sheet: &str, model: &Model, end: Time) -> Result<usize> {
    let rows: Vec<&str> = sheet.lines().filter(|row| row.contains(",host-")).collect();
    let ended =
        |row: &&str| row.split(',').nth(1).and_then(|at| serde_json::from_value::<Time>(at.into()).ok()) <= Some(end);
    let windows = usize::try_from(end.since(model.origin).as_secs() / WINDOW.as_secs())?;
    let (due, wanted) = (rows.iter().copied().filter(ended).count(), model.hosts * windows * CLAIMS);
    ensure!(rows.iter().collect::<BTreeSet<_>>().len() == rows.len(), "a report of the crowd is stored twice");
    ensure!(due == wanted, "the crowd made {wanted} claims, and {due} are stored");
    Ok(due / CLAIMS)
}

pub fn chaos(seed: u64, rounds: u32, crowd: usize) -> Result<()> {
    ensure!(crowd > 0 && crowd.is_multiple_of(40), "the crowd is a multiple of 40");
    usage::allow_many_files()?;
    let (sandbox, runtime) = (&Sandbox::new()?, tokio::runtime::Runtime::new()?);
    HOSTS.into_iter().try_for_each(|host| sandbox.add_node(host))?;
    sandbox.cable(("a", "eth0"), ("b", "eth0"))?;
    HOSTS
        .into_iter()
        .zip(1..)
        .try_for_each(|(host, n)| sandbox.sh(host, &format!("ip address add 198.18.0.{n}/24 dev eth0")))?;
    [Server::data_dir(sandbox), sandbox.folder.join("a")]
        .iter()
        .try_for_each(|folder| disk(folder, MsFlags::empty(), "8g"))?;
    fs::write(sandbox.folder.join("clock"), "+0")?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let configuration = format!("listen = '127.0.0.1:0'\nagent_listen = '{address}'\nwindow = '1s'");
    let (server, _within) = (Server::start_with(sandbox, &configuration)?, runtime.enter());
    let endpoint = tonic::transport::Endpoint::from_shared(server.agents_url.clone())?;
    let (witness, agents) =
        (Witness::start(&sandbox.folder.join("witness.sock"), &endpoint)?, HOSTS.map(|host| agent(sandbox, host)));
    let mut lab = Lab {
        sandbox,
        configuration,
        server,
        agents: agents.into_iter().collect::<Result<_>>()?,
        witness,
        random: Rng::with_seed(seed),
    };

    let model = Arc::new(Model {
        shape: Shape::Leaves,
        hosts: crowd,
        pulls: CLAIMS / 2,
        origin: now().floor(WINDOW),
        gap: Default::default(),
    });
    let progress = Arc::new(Progress::default());
    for host in 0..crowd {
        runtime.spawn(Agent::new(host, &endpoint).run(model.origin, Arc::clone(&model), Arc::clone(&progress)));
    }
    let seconds = rounds * 240;
    let _sink = sandbox.traffic("b", 0, "sink", &format!("udp --listen 198.18.0.2:9000 --for {seconds}"))?.ready()?;
    let _source = sandbox
        .traffic(
            "a",
            1001,
            "source",
            &format!("udp --connect 198.18.0.2:9000 --megabits 0.5 --send 9000000000 --for {seconds}"),
        )?
        .start()?;
    lab.await_flow()?;
    for round in 1..=rounds {
        let mut faults = FAULTS;
        lab.random.shuffle(&mut faults);
        for fault in faults {
            lab.stage(fault).with_context(|| format!("seed {seed}, round {round}: {fault:?}"))?;
            let ended = Instant::now();
            lab.await_flow().with_context(|| format!("seed {seed}, round {round}: after {fault:?}"))?;
            println!("{fault:?}: reports flow again after {:.1} s", ended.elapsed().as_secs_f64());
        }
    }
    let end = now().floor(WINDOW);
    until("the crowd to catch up", || Ok(progress.have_all_reached(end, crowd).then_some(())))?;
    until("b's backlog", || Ok((lab.witness.record().missing("b") == 0).then_some(())))?;
    std::mem::take(&mut lab.agents).into_iter().try_for_each(|agent| agent.stop().map(drop))?;
    for host in HOSTS {
        let rows = |what: &str| -> Result<Vec<Value>> {
            let lines = lab.export(&format!("{what} --json --source {host}"), model.origin)?;
            Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
        };
        let (claims, samples) = (rows("claims")?, rows("samples")?);
        ensure!(claims.iter().any(|row| row["uid"] == 1001 || row["program"] == "sink"), "{host} claimed no traffic");
        lab.witness.record().check(host, &claims, &samples)?;
    }
    let (of_crowd, record) = (check_crowd(&lab.export("claims", model.origin)?, &model, end)?, lab.witness.record());
    ensure!(record.repeats > 0, "no report was sent twice");
    println!(
        "Each stored once: {} reports of the real agents, with {} sent again, and {of_crowd} of {crowd} simulated ones, after {} retries.",
        record.told.values().map(|(count, _)| count).sum::<usize>(),
        record.repeats,
        progress.failures.load(Ordering::Relaxed),
    );
    Ok(())
}
