//! The benchmark of a large simulated fleet, on the real server and PostgreSQL: agents over gRPC with TLS and
//! credentials, and switches over gNMI.

pub mod agents;
pub mod fabric;
mod history;
pub mod model;
pub mod parts;
mod questions;
pub mod servers;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use agents::{Agent, Progress};
use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use ledger::model::time::SLOT;
use ledger::model::time::{Span, Time};
use model::{Model, Shape, WINDOW, windows};
use tokio::runtime::Runtime;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use super::switches;
use crate::harness::sandbox::binary;
use crate::harness::served::Served;
use crate::harness::usage;
use crate::harness::waiting::{now, pause};
use crate::simulator::feed::{copy_in, is_summarised, psql};
use crate::stand_ins::scripted::{Passes, Scripted};

/// The hosts of the first leaf, which are asked about, have a longer backlog than the others.
const ASKED: usize = 20;

struct Run {
    model: Arc<Model>,
    served: Served,
    runtime: Runtime,
    agents: Vec<Agent>,
    progress: Arc<Progress>,
    /// From where every host's backlog starts to where the live reports do.
    backlog: Span,
    _kept: (Vec<Scripted>, tempfile::TempDir),
}

pub fn switch(model: &Arc<Model>, switch: usize) -> Result<Scripted> {
    let model = Arc::clone(model);
    Scripted::start("openconfig-interfaces", None, move |_, path| {
        switches::of_port(path, "", [0; 4], "")?;
        let (model, path) = (Arc::clone(&model), path.to_owned());
        let pass = move |_| {
            let ports = model.ports(switch, now()).into_iter();
            ports.filter_map(|(name, counters)| switches::of_port(&path, &name, counters, "SPEED_100GB")).collect()
        };
        Some(Box::new(pass) as Passes)
    })
}

/// The threads that `start` makes stand for other machines, so they give way to the server on this one.
pub(super) fn elsewhere<T: Send>(start: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let lowly = || {
        // On Linux it changes only this thread, and those that it starts.
        rustix::process::nice(10)?;
        start()
    };
    std::thread::scope(|scope| scope.spawn(lowly).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// The rows as PostgreSQL's binary COPY takes them.
fn write_for_copy(path: &Path, backlogs: &[Vec<Vec<u8>>]) -> Result<()> {
    let mut file = std::io::BufWriter::new(std::fs::File::create(path)?);
    file.write_all(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0")?;
    for (source, body) in
        backlogs.iter().zip(0i32..).flat_map(|(all, source)| all.iter().map(move |body| (source, body)))
    {
        let micros = |at: Time| (at.nanos() / 1000 - 946_684_800_000_000).to_be_bytes();
        let [start, end] = wire::span_of(body).map(|span| [span.start, span.end].map(micros))?;
        file.write_all(&6i16.to_be_bytes())?;
        for field in [&start[..], &end, &start, &end, &source.to_be_bytes(), body] {
            file.write_all(&i32::try_from(field.len())?.to_be_bytes())?;
            file.write_all(field)?;
        }
    }
    Ok(file.write_all(&[0xff; 2]).and_then(|()| file.flush())?)
}

impl Run {
    /// `more` continues the configuration, and the backlog is from `since` until now.
    fn start(model: &Arc<Model>, more: &str, since: Time) -> Result<Self> {
        let keys = tempfile::tempdir()?;
        let mut init = std::process::Command::new(binary("reconcile")?);
        ensure!(init.args(["init", "--dir"]).arg(keys.path()).output()?.status.success());
        let (targets, runtime) = elsewhere(|| {
            Ok((
                (0..model.switches()).map(|number| switch(model, number)).collect::<Result<Vec<_>>>()?,
                Runtime::new()?,
            ))
        })?;
        let head = "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n[agent_tls]";
        let (folder, network) = (keys.path().display(), model.configuration(|number| targets[number].address.clone())?);
        let served = Served::start(&format!(
            "{head}\ncert_file = '{folder}/server.pem'\nkey_file = '{folder}/server.key'\n{network}{more}"
        ))?;
        println!("  the server is process {}, at {}, in {}", served.pid(), served.url, served.folder.path().display());
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(std::fs::read(keys.path().join("ca.pem"))?));
        let endpoint = Endpoint::from_shared(served.agents_url.clone())?.tls_config(tls)?;
        let agents = runtime.block_on(async { (0..model.hosts).map(|host| Agent::new(host, &endpoint)).collect() });
        let (model, backlog) = (Arc::clone(model), Span::new(since, now().floor(WINDOW) + WINDOW));
        Ok(Self { model, served, runtime, agents, progress: Arc::default(), backlog, _kept: (targets, keys) })
    }

    fn sql(&self, script: &str) -> Result<String> {
        Ok(psql(&self.served.data_dir(), script)?.trim().into())
    }

    fn await_sql(&self, what: &str, condition: &str) -> Result<()> {
        let started = Instant::now();
        while self.sql(&format!("SELECT {condition}"))? != "t" {
            ensure!(started.elapsed() < Duration::from_mins(20), "gave up waiting for {what}");
            pause(Duration::from_secs(1))?;
        }
        Ok(())
    }

    /// Of the server with its database, and of the database alone.
    fn cpu(&self) -> Result<[Duration; 2]> {
        let postmaster = std::fs::read_to_string(self.served.data_dir().join("postgres/data/postmaster.pid"))?;
        Ok([self.served.pid(), postmaster.lines().next().unwrap_or_default().parse()?].map(usage::cpu_of_family))
    }

    /// The peak is that since the last call.
    fn memory(&self, when: &str) -> Result<()> {
        let [peak, now] = usage::resident(self.served.pid()).map(<[u64; 2]>::from).context("the server ended")?;
        println!(
            "  the server's memory {when}: {} MB, and at most {} MB (target 1,000)",
            now / 1_000_000,
            peak / 1_000_000
        );
        Ok(std::fs::write(format!("/proc/{}/clear_refs", self.served.pid()), "5")?)
    }

    /// Every agent connects and enrols at the same moment.
    fn join(&mut self) -> Result<()> {
        let token = self.served.json("join-token")?["token"].as_str().context("there is no token")?.to_owned();
        let (started, token) = (Instant::now(), &token);
        let enrol = async |agent: &mut Agent| {
            while agent.enrol(token).await.is_err() && started.elapsed() < Duration::from_mins(5) {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(500..5000))).await;
            }
        };
        self.runtime.block_on(futures_util::future::join_all(self.agents.iter_mut().map(enrol)));
        println!("  all agents connect and enrol at once: {:.1} s", started.elapsed().as_secs_f64());
        for agent in &self.agents {
            self.runtime.spawn(agent.clone().run(
                self.backlog.end,
                Arc::clone(&self.model),
                Arc::clone(&self.progress),
            ));
        }
        while !self.progress.have_all_reached(self.backlog.end + WINDOW, self.agents.len()) {
            ensure!(started.elapsed() < Duration::from_mins(5), "some agents cannot report");
            pause(Duration::from_secs(1))?;
        }
        self.memory("with all connected")
    }

    /// Returns how long the ingest alone took.
    fn replay(&mut self, backlogs: &[Vec<Vec<u8>>]) -> Result<Duration> {
        let (model, span, data_dir) = (&self.model, self.backlog, self.served.data_dir());
        // The server makes the partitions for the first host's reports, and the switches' are copied into them.
        self.runtime.block_on(async {
            for batch in backlogs[0].chunks(wire::MAX_REPORTS_PER_UPLOAD) {
                self.agents[0].upload(batch.into()).await?;
            }
            anyhow::Ok(())
        })?;
        let since = |switch| if switch == 0 { model.origin } else { span.start - SLOT / 2 };
        let each =
            |switch| windows(Span::new(since(switch), span.end)).map(move |start| model.switch_report(switch, start));
        copy_in(&data_dir, (0..model.switches()).flat_map(each))?;
        self.await_sql("the earlier slots", &is_summarised(span.end - SLOT * 2))?;

        let (started, before, progress) = (Instant::now(), self.cpu()?, &self.progress);
        let send = async |(agent, backlog): (&mut Agent, &Vec<Vec<u8>>)| {
            for batch in backlog.rchunks(wire::MAX_REPORTS_PER_UPLOAD) {
                agent.deliver(batch, progress).await;
            }
        };
        self.runtime
            .block_on(futures_util::stream::iter(self.agents.iter_mut().zip(backlogs)).for_each_concurrent(40, send));
        let (stored, whole) = (started.elapsed(), Span::new(span.start, span.end.floor(SLOT)));
        self.await_sql("the slots to close", &is_summarised(whole.end))?;
        let (closed, cpu) = (started.elapsed().as_secs_f64(), (self.cpu()?[0] - before[0]).as_secs_f64());
        println!(
            "  a backlog of {:.0} min, beside live reports: stored in {:.0} s; {:.0} min closed in {closed:.0} s and {cpu:.0} s of CPU, {:.1} times real time",
            span.seconds() / 60.0,
            stored.as_secs_f64(),
            whole.seconds() / 60.0,
            whole.seconds() / closed,
        );
        self.memory("after that").map(|()| stored)
    }

    /// Five minutes hold one of everything that the server does.
    fn steady(&self) -> Result<()> {
        let sealed = (now() - SLOT * 3).floor(SLOT);
        self.await_sql(
            "the backlog to be sealed",
            &format!("NOT EXISTS (SELECT FROM host_reports WHERE window_start < '{sealed}')"),
        )?;
        let count = || [&self.progress.reports, &self.progress.failures].map(|count| count.load(Ordering::Relaxed));
        let (before, counted) = (self.cpu()?, count());
        pause(SLOT)?;
        let (after, [reports, failures]) = (self.cpu()?, [0, 1].map(|n| count()[n] - counted[n]));
        let [all, database] = [0, 1].map(|n| (after[n] - before[n]).as_secs_f64() / SLOT.as_secs_f64());
        println!(
            "  5 min at real time, {reports} reports and {failures} retries: {all:.2} of a core, {database:.2} of it PostgreSQL's"
        );
        self.memory("at real time")?;
        let (of_hosts, slot) =
            ("FROM sealed_reports JOIN sources ON id = source WHERE kind = 'host'", self.backlog.start + SLOT);
        let sizes = self.sql(&format!(
            "SELECT round(sum(pg_column_size(body)) / sum(reports)::numeric * (
                (SELECT sum(pg_total_relation_size(inhrelid)) FROM pg_inherits WHERE inhparent = 'sealed_reports'::regclass)
                / (SELECT sum(pg_column_size(body)) FROM sealed_reports))),
                (SELECT round(avg(length(body))) FROM host_reports WHERE window_start = '{}'),
                round((SELECT sum(pg_column_size(body)) FROM (
 SELECT start, body FROM summaries WHERE seconds <= 300 UNION ALL SELECT start, body || owners FROM link_minutes
) AS derived WHERE start >= '{slot}' AND start < '{}') / {}.0)
             {of_hosts}",
            (now() - SLOT).floor(WINDOW),
            slot + SLOT,
            self.agents.len() * 30,
        ))?;
        let [sealed, sent, derived] = sizes.split('|').collect::<Vec<_>>()[..] else {
            anyhow::bail!("no sizes in {sizes}")
        };
        println!(
            "  a report of {sent} bytes takes {sealed} on disk with its index (target 600), and what is derived from it {derived} more"
        );
        let growth = self.served.json("status")?["disk"]["growth_bytes_per_day"].as_f64().unwrap_or(f64::NAN);
        println!("  `status` gives the growth as {:.1} GB a day", growth / 1e9);
        Ok(())
    }

    fn bare_copy(&self, backlogs: &[Vec<Vec<u8>>], ours: Duration) -> Result<()> {
        let path = self.served.folder.path().join("rows");
        write_for_copy(&path, backlogs)?;
        self.sql("CREATE TABLE bare (LIKE host_reports INCLUDING INDEXES); CHECKPOINT")?;
        let started = Instant::now();
        self.sql(&format!(
            "\\copy bare (window_start, window_end, run, sequence, source, body) FROM '{}' (FORMAT binary)",
            path.display()
        ))?;
        let bare = started.elapsed().as_secs_f64();
        println!(
            "  a bare COPY of the backlog's rows: {bare:.1} s, so storing them took {:.1} times as long",
            ours.as_secs_f64() / bare
        );
        Ok(())
    }
}

pub fn bench(hosts: usize) -> Result<()> {
    usage::allow_many_files()?;
    let origin = (now() - Duration::from_mins(65)).floor(SLOT);
    let model = Arc::new(Model { shape: Shape::Leaves, hosts, pulls: 15, origin, gap: Default::default() });
    let (switches, users) = (model.switches(), model.users_of_the_link());
    println!(
        "\n{hosts} simulated hosts of 30 claims, {users} of them on the link, and {} ports on {switches} switches, at 10 s",
        hosts * 5
    );
    let start = (now() - Duration::from_mins(25)).floor(SLOT);
    let backlog =
        |host, span: Span| windows(span).map(|start| wire::host::pack(&model.report(host, start))).collect::<Vec<_>>();
    let made = now().floor(WINDOW);
    let mut backlogs: Vec<_> =
        (0..hosts).map(|host| backlog(host, Span::new(if host < ASKED { origin } else { start }, made))).collect();

    let mut run = Run::start(&model, "", start)?;
    let end = run.backlog.end;
    backlogs.iter_mut().enumerate().for_each(|(host, all)| all.extend(backlog(host, Span::new(made, end))));
    run.join()?;
    let stored = run.replay(&backlogs)?;
    run.steady()?;
    history::fill(&run.served.data_dir(), start + SLOT)?;
    let outcome = questions::ask(&run.served, &run.model, start + SLOT * 2, end);
    run.memory("after the questions")?;
    let outcome = outcome.and(if hosts >= 10_000 { run.served.run_node("scripts/measure.js") } else { Ok(()) });
    std::mem::replace(&mut run.runtime, Runtime::new()?).shutdown_background();
    run.bare_copy(&backlogs, stored).and(outcome)
}
