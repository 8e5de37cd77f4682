//! Faults on three servers and their database, under a simulated fleet that is large enough for them to share its shards.
//!
//! One switch never answers, which is one incident from start to end. Each outage of a worker is another. Nothing else is
//! wrong with the fleet, so any other page, and any gap, is false.

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ledger::model::time::{MINUTE, Span, Time};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{CLAIMS, check_crowd};
use crate::bench::fleet::agents::{Agent, Progress};
use crate::bench::fleet::model::{Model, Shape, WINDOW};
use crate::bench::fleet::switch;
use crate::harness::database::{COORDINATOR, Database, citus_programs};
use crate::harness::product::Server;
use crate::harness::relay::{Relay, Target};
use crate::harness::sandbox::Sandbox;
use crate::harness::usage;
use crate::harness::waiting::{now, pause, until, until_within};
use crate::stand_ins::pagerduty::Pager;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server that has this job.
    KillServer(&'static str),
    CutOffServer(&'static str),
    KillWorker,
    CutOffWorker,
    FreezeWorker,
    KillCoordinator,
    CutOffCoordinator,
}

impl Fault {
    fn is_of_a_worker(self) -> bool {
        matches!(self, Self::KillWorker | Self::CutOffWorker | Self::FreezeWorker)
    }
}

pub const FAULTS: [Fault; 9] = [
    Fault::KillServer("findings"),
    Fault::CutOffServer("merge"),
    Fault::KillCoordinator,
    Fault::KillServer("merge"),
    Fault::CutOffServer("findings"),
    Fault::CutOffCoordinator,
    Fault::KillWorker,
    Fault::CutOffWorker,
    Fault::FreezeWorker,
];

/// Minutes are summarised and findings looked for only now and then, and a backlog has to be caught up.
const PATIENCE: Duration = Duration::from_mins(6);

/// What the database may say to a server through these faults. Anything else shows a statement that it cannot run.
const EXPECTED: [&str; 4] = ["connection", "connect to", "the database system is", "EOF"];

struct Member<'a> {
    sandbox: &'a Sandbox,
    configuration: String,
    server: Server<'a>,
    to_database: Relay,
}

struct Lab<'a> {
    home: &'a Sandbox,
    database: Database,
    members: Vec<Member<'a>>,
    model: Arc<Model>,
    progress: Arc<Progress>,
    pager: Pager,
    /// The longest that a server's work took to move.
    slowest_move: Duration,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

impl Lab<'_> {
    fn status(&self, from: usize) -> Option<Value> {
        self.members[from].server.json("status").ok()
    }

    /// Until so many servers have all the work between them, and each of the fleet's switches is being read.
    fn await_shares(&self, from: usize, servers: usize) -> Result<Value> {
        until(&format!("{servers} servers to share the work"), || {
            let Some(status) = self.status(from) else { return Ok(None) };
            let all = list(&status["servers"]);
            let shards: Vec<u64> = all.iter().filter_map(|one| one["shards"].as_u64()).collect();
            let jobs = all.iter().flat_map(|one| list(&one["jobs"])).count();
            let streaming = list(&status["switches"]).iter().filter(|one| !one["neighbours"].is_null()).count();
            let is_shared = shards.len() == servers && shards.iter().sum::<u64>() == 256 && !shards.contains(&0);
            Ok((is_shared && jobs == 3 && streaming == self.model.switches()).then_some(status))
        })
    }

    fn holder_of(&self, job: &str) -> Result<usize> {
        let status = self.await_shares(0, 3)?;
        let holder = list(&status["servers"]).iter().find(|one| list(&one["jobs"]).contains(&job.into()));
        let port = holder.and_then(|one| one["name"].as_str()?.rsplit(':').next()).context("no server has the job")?;
        self.members.iter().position(|one| one.server.url.ends_with(&format!(":{port}"))).context("it is none of ours")
    }

    /// `end` ends the part that server plays.
    fn lose_server(&mut self, job: &str, end: impl FnOnce(&mut Member) -> Result<()>) -> Result<usize> {
        let place = self.holder_of(job)?;
        let began = Instant::now();
        end(&mut self.members[place])?;
        self.await_shares((place + 1) % 3, 2)?;
        println!("  its work had moved after {:.1} s", began.elapsed().as_secs_f64());
        self.slowest_move = self.slowest_move.max(began.elapsed());
        Ok(place)
    }

    fn events(&self, action: &str, words: &str) -> Vec<String> {
        let desk = self.pager.desk();
        let is_it = |event: &&Value| {
            let is_about = |one: &Value| one["payload"]["summary"].as_str().is_some_and(|text| text.contains(words));
            let same = desk.events.iter().filter(|other| other["dedup_key"] == event["dedup_key"]);
            event["event_action"] == action && same.into_iter().any(is_about)
        };
        let mut keys: Vec<String> =
            desk.events.iter().filter(is_it).map(|event| event["dedup_key"].to_string()).collect();
        keys.dedup();
        keys
    }

    /// Until the worker has paged, and for long enough that its hosts would have been given up for gone.
    fn sit_out(&self, pages_before: usize) -> Result<()> {
        let began = now();
        let has_paged = || Ok((self.events("trigger", "DATABASE worker").len() > pages_before).then_some(()));
        until_within(PATIENCE, "the worker's page", has_paged)?;
        let acknowledged = || self.progress.reports.load(Ordering::Relaxed);
        let before = acknowledged();
        pause(WINDOW * 3)?;
        let share = (acknowledged() - before) as f64 / (self.model.hosts * 3) as f64;
        ensure!((0.2..0.8).contains(&share), "with one of two workers down, {share:.2} of the reports were stored");
        self.await_check(began + MINUTE * 2)?;
        for member in &self.members {
            let links = member.server.json("links")?;
            let ways = || list(&links["links"]).iter().flat_map(|link| list(&link["directions"]));
            ensure!(ways().all(|way| way["verdict"] != "gap" && way["verdict"] != "overclaimed"), "{links}");
            ensure!(ways().any(|way| way["verdict"] == "balanced"), "no link is judged while a worker is down");
            let status = member.server.ask("status")?;
            ensure!(
                status.contains("DOWN") && status.contains("waiting") && !status.contains("it is silent"),
                "{status}"
            );
        }
        Ok(())
    }

    fn await_check(&self, after: Time) -> Result<()> {
        let has_looked = format!("SELECT looked_at > '{after}' FROM watch");
        until_within(PATIENCE, "a check for findings", || Ok((self.database.sql(&has_looked)? == "t").then_some(())))
    }

    fn stage(&mut self, fault: Fault) -> Result<()> {
        let pages = self.events("trigger", "DATABASE worker").len();
        let are_resolved = || Ok((self.events("resolve", "DATABASE worker").len() == pages).then_some(()));
        until_within(PATIENCE, "the last worker's incident to be resolved", are_resolved)?;
        let cut_all = |lab: &Self, is_cut| {
            lab.members.iter().for_each(|one| one.to_database.set_cut(is_cut));
            lab.database.workers().try_for_each(|worker| lab.database.set_cut_off(lab.home, worker, is_cut))
        };
        match fault {
            Fault::KillServer(job) => {
                let kill = |one: &mut Member| {
                    one.server.process.signal(Signal::SIGKILL).and_then(|()| one.server.process.end().map(drop))
                };
                let place = self.lose_server(job, kill)?;
                let member = &mut self.members[place];
                member.server = Server::start_with(member.sandbox, &member.configuration)?;
            }
            Fault::CutOffServer(job) => {
                let place = self.lose_server(job, |one| {
                    one.to_database.set_cut(true);
                    Ok(())
                })?;
                self.members[place].to_database.set_cut(false);
            }
            Fault::KillCoordinator => {
                self.database.kill(self.home, COORDINATOR)?;
                pause(WINDOW * 2)?;
                self.database.restart(self.home, COORDINATOR)?;
            }
            Fault::CutOffCoordinator => {
                cut_all(self, true).and_then(|()| pause(WINDOW * 4)).and(cut_all(self, false))?
            }
            Fault::KillWorker => {
                self.database.kill(self.home, 1)?;
                self.sit_out(pages)?;
                self.database.restart(self.home, 1)?;
            }
            Fault::FreezeWorker => {
                self.database.signal(self.home, 1, Signal::SIGSTOP)?;
                let outcome = self.sit_out(pages);
                self.database.signal(self.home, 1, Signal::SIGCONT).and(outcome)?;
            }
            Fault::CutOffWorker => {
                self.database.set_cut_off(self.home, 2, true)?;
                self.sit_out(pages)?;
                self.database.set_cut_off(self.home, 2, false)?;
            }
        }
        self.await_shares(0, 3)?;
        self.await_reports(now().floor(WINDOW))
    }

    fn await_reports(&self, end: Time) -> Result<()> {
        until_within(PATIENCE, "the agents to catch up", || {
            Ok(self.progress.have_all_reached(end, self.model.hosts).then_some(()))
        })
    }

    /// What the link between the sites carried, by each server, is what the model sent.
    fn check_books(&self, span: Span) -> Result<()> {
        let is_done = format!("SELECT NOT EXISTS (SELECT FROM minutes_due WHERE minute < '{}')", span.end);
        until_within(PATIENCE, "the minutes to be summarised", || {
            Ok((self.database.sql(&is_done)? == "t").then_some(()))
        })?;
        for member in &self.members {
            let answer = member.server.json(&format!("explain ny-chi {}..{}", span.start, span.end))?;
            let way = &answer["directions"][0];
            let sent_by = |key: &str| {
                let at: Time = serde_json::from_value(way[key].clone())?;
                anyhow::Ok(self.model.ports(self.model.leaves(), at)[0].1[1] as f64)
            };
            let truth = sent_by("end")? - sent_by("start")?;
            for key in ["measured_bytes", "claimed_bytes"] {
                let off = way[key].as_f64().map(|bytes| (bytes / truth - 1.0).abs());
                // A sample is dated a little after the stand-in read its counters, and a report is spread over its window.
                ensure!(off.is_some_and(|off| off < 0.01), "{key} is {off:?} off: {way}");
            }
            ensure!(way["verdict"] == "balanced", "{way}");
            let links = member.server.json(&format!("links {}..{}", span.start, span.end))?;
            let ways = list(&links["links"]).iter().flat_map(|link| list(&link["directions"]));
            let odd: Vec<&Value> = ways.filter(|way| way["verdict"] != "balanced").collect();
            ensure!(odd.is_empty(), "{} directions do not balance, such as {}", odd.len(), odd[0]);
        }
        Ok(())
    }

    fn check_pages(&self, outages: usize, since: Time) -> Result<()> {
        let are_resolved = || {
            let [opened, resolved] = ["trigger", "resolve"].map(|action| self.events(action, "DATABASE worker").len());
            Ok((resolved >= opened).then_some(()))
        };
        until_within(PATIENCE, "the workers' incidents to be resolved", are_resolved)?;
        let findings = self.members[0].server.json(&format!("findings {}..{}", since, now()))?;
        let mut by_kind: BTreeMap<&str, usize> = BTreeMap::new();
        for finding in list(&findings["findings"]).iter().filter(|one| one["severity"] != "info") {
            *by_kind.entry(finding["kind"].as_str().unwrap_or_default()).or_default() += 1;
        }
        ensure!(!by_kind.contains_key("gap") && !by_kind.contains_key("overclaimed"), "{findings:#}");
        ensure!(
            by_kind.get("database").copied().unwrap_or(0) == outages,
            "a worker was blamed for another fault: {findings:#}"
        );
        let history = self.pager.desk().history.clone();
        let opened = history.iter().filter(|what| **what == "opened").count();
        let counts = [self.events("trigger", "dead-sw").len(), self.events("resolve", "dead-sw").len(), opened];
        ensure!(counts == [1, 0, 1 + outages], "the pager's history is {history:?}, of {findings:#}");
        Ok(())
    }
}

/// On Citus with two workers if there are `citus` programs. Returns the longest that a server's work took to move.
pub fn chaos(citus: Option<&Path>, faults: &[Fault], hosts: usize) -> Result<Duration> {
    usage::allow_many_files()?;
    let home = &Sandbox::new()?;
    let sandboxes = [Sandbox::new()?, Sandbox::new()?, Sandbox::new()?];
    let runtime = Runtime::new()?;
    let database = citus.map_or_else(|| Database::single(home), |programs| Database::citus(home, programs, 2))?;
    let origin = now().floor(WINDOW);
    let model = Arc::new(Model { shape: Shape::Leaves, hosts, pulls: CLAIMS / 2, origin, gap: Default::default() });
    let switches = (0..model.switches()).map(|number| switch(&model, number)).collect::<Result<Vec<_>>>()?;
    let pager = Pager::start()?;
    let key = home.folder.join("key");
    fs::write(&key, "0123456789abcdef0123456789abcdef")?;
    let network = format!(
        "[pagerduty]\nevents_url = '{}/v2/enqueue'\nrouting_key_file = '{}'\nafter = '45s'\nclear_after = '20s'\n{}
         [[site]]\nname = 'oslo'\n[[switch]]\nname = 'dead-sw'\nsite = 'oslo'\ngnmi = '{}'\ntls = 'off'",
        pager.url,
        key.display(),
        model.configuration(|number| switches[number].address.clone())?,
        free_address()?,
    );
    let mut members = Vec::new();
    let mut for_agents = Vec::new();
    for sandbox in &sandboxes {
        let socket = database.folder(COORDINATOR).join(".s.PGSQL.5432");
        let to_database = Relay::start(runtime.handle(), Target::Socket(socket))?;
        let agents = free_address()?;
        let url = format!("postgres://reconcile@{}/postgres?sslmode=disable", to_database.address);
        let configuration =
            format!("database_url = '{url}'\nlisten = '127.0.0.1:0'\nagent_listen = '{agents}'\n{network}");
        members.push(Member {
            sandbox,
            server: Server::start_with(sandbox, &configuration)?,
            configuration,
            to_database,
        });
        for_agents.push(agents);
    }
    let balancer = Relay::start(runtime.handle(), Target::InTurn(for_agents))?;
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", balancer.address))?;
    let progress = Arc::new(Progress::default());
    let _within = runtime.enter();
    for host in 0..hosts {
        runtime.spawn(Agent::new(host, &endpoint).run(origin, Arc::clone(&model), Arc::clone(&progress)));
    }
    let mut lab = Lab { home, database, members, model, progress, pager, slowest_move: Duration::ZERO };
    lab.await_shares(0, 3)?;
    let start = now() + WINDOW * 2;
    let has_paged = || Ok((!lab.events("trigger", "dead-sw").is_empty()).then_some(()));
    until_within(PATIENCE, "the silent switch's page", has_paged)?;
    for &fault in faults {
        println!("{fault:?}");
        lab.stage(fault).with_context(|| format!("{fault:?}"))?;
    }
    let end = now().floor(WINDOW) + WINDOW * 2;
    lab.await_reports(end)?;
    lab.check_books(Span::new(start.ceil(MINUTE), end.ceil(MINUTE)))?;
    lab.await_check(end)?;
    let outages = faults.iter().filter(|fault| fault.is_of_a_worker()).count();
    // Before that the agents had not all begun to report.
    lab.check_pages(outages, start)?;
    for member in &lab.members {
        let log = member.server.process.log();
        let is_odd = |line: &&str| {
            line.contains("error returned from database") && !EXPECTED.iter().any(|words| line.contains(words))
        };
        ensure!(!log.lines().any(|line| is_odd(&line)), "{}", log.lines().find(is_odd).unwrap_or_default());
    }
    let sheet = lab.members[0].server.ask(&format!("export claims {origin}..{}", now()))?;
    println!(
        "Each of {} reports is stored once, after {} retries, and each of {} incidents paged once.",
        check_crowd(&sheet, &lab.model, end)?,
        lab.progress.failures.load(Ordering::Relaxed),
        1 + outages,
    );
    Ok(lab.slowest_move)
}

/// Every fault that the database at hand allows.
pub fn all(hosts: usize) -> Result<()> {
    ensure!(hosts > 0 && hosts.is_multiple_of(40), "the hosts are a multiple of 40");
    let citus = citus_programs();
    let is_possible = |fault: &Fault| citus.is_some() || !fault.is_of_a_worker();
    let slowest = chaos(citus.as_deref(), &Vec::from_iter(FAULTS.into_iter().filter(is_possible)), hosts)?;
    ensure!(slowest <= Duration::from_secs(30), "a server's work took {slowest:?} to move (target 30 s)");
    Ok(())
}
