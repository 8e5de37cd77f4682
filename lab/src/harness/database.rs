//! A database that outlives any server: a single PostgreSQL, or a Citus cluster with each node in a namespace of its own.
//!
//! Either is reached at the socket where a private one would be, so that what runs SQL there works on all three.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::process::{Launch, Running};
use super::product::Server;
use super::sandbox::Sandbox;
use super::waiting::until;
use crate::simulator::feed::psql;

const NOBODY: u32 = 65534;
pub const COORDINATOR: usize = 0;

/// Those of the Compose file, but for TLS and the memory.
const CITUS_SETTINGS: &str = "
listen_addresses = '*'
shared_preload_libraries = 'citus'
citus.enable_statistics_collection = off
citus.node_conninfo = 'sslmode=disable keepalives_idle=3 keepalives_interval=2 tcp_user_timeout=10000'
wal_level = logical
max_locks_per_transaction = 1024
tcp_keepalives_idle = 3
tcp_keepalives_interval = 2
tcp_user_timeout = 10000
";

thread_local!(static IS_WANTED: Cell<bool> = const { Cell::new(false) });

/// The folder of PostgreSQL's programs that has Citus. Without it, says that the test is skipped.
pub fn citus_programs() -> Option<PathBuf> {
    let folder = std::env::var_os("RECONCILE_TEST_CITUS").filter(|folder| !folder.is_empty());
    if folder.is_none() {
        // Past the test harness, which would hide it.
        let notice = b"skipped: RECONCILE_TEST_CITUS names no folder of PostgreSQL's programs with Citus\n";
        std::io::Write::write_all(&mut std::io::stderr(), notice).ok();
    }
    folder.map(PathBuf::from)
}

/// Runs tests that start one server with its private database. Each gets three servers and a cluster instead.
pub fn on_citus(tests: &[fn() -> Result<()>]) -> Result<()> {
    IS_WANTED.set(citus_programs().is_some());
    let outcome = tests.iter().filter(|_| IS_WANTED.get()).try_for_each(|test| test());
    IS_WANTED.set(false);
    outcome
}

pub(super) fn is_citus_wanted() -> bool {
    IS_WANTED.get()
}

fn installed_programs() -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").context("apt-get install postgresql")?;
    let folders = versions.flatten().map(|version| version.path().join("bin"));
    folders.filter(|folder| folder.join("initdb").exists()).max().context("apt-get install postgresql")
}

pub struct Database {
    pub programs: PathBuf,
    data_dir: PathBuf,
    has_citus: bool,
    /// The coordinator first.
    nodes: Vec<Running>,
}

fn node_name(node: usize) -> String {
    format!("db{node}")
}

pub fn address(node: usize) -> String {
    format!("198.18.50.{}", 10 + node)
}

impl Database {
    pub fn single(sandbox: &Sandbox) -> Result<Self> {
        Self::with_one_node(sandbox, installed_programs()?, false)
    }

    /// With no workers it is a single PostgreSQL that has the extension loaded.
    pub fn citus(sandbox: &Sandbox, programs: &Path, workers: usize) -> Result<Self> {
        let mut cluster = Self::with_one_node(sandbox, programs.into(), true)?;
        (0..workers).try_for_each(|_| cluster.add_worker(sandbox))?;
        Ok(cluster)
    }

    /// Citus with two workers if there are programs for it, and otherwise a single PostgreSQL.
    pub fn at_hand(sandbox: &Sandbox) -> Result<Self> {
        citus_programs().map_or_else(|| Self::single(sandbox), |programs| Self::citus(sandbox, &programs, 2))
    }

    fn with_one_node(sandbox: &Sandbox, programs: PathBuf, has_citus: bool) -> Result<Self> {
        let data_dir = Server::data_dir(sandbox);
        fs::create_dir_all(&data_dir)?;
        fs::set_permissions(&data_dir, Permissions::from_mode(0o755))?;
        let mut database = Self { programs, data_dir, has_citus, nodes: Vec::new() };
        sandbox.add_node(&node_name(COORDINATOR))?;
        let bridge = format!("ip link add br0 up type bridge; ip address add {}/24 dev br0", address(COORDINATOR));
        sandbox.sh(&node_name(COORDINATOR), &bridge)?;
        database.add_node(sandbox)?;
        Ok(database)
    }

    /// Where its socket is.
    pub fn folder(&self, node: usize) -> PathBuf {
        self.data_dir.join(if node == COORDINATOR { "postgres".into() } else { node_name(node) })
    }

    fn program<'a>(&self, sandbox: &'a Sandbox, node: usize, name: &str) -> Launch<'a> {
        sandbox.launch(self.programs.join(name)).on(&node_name(node)).user(NOBODY).env("HOME", self.folder(node))
    }

    fn run(&self, sandbox: &Sandbox, node: usize) -> Result<Running> {
        let folder = self.folder(node);
        let postgres =
            self.program(sandbox, node, "postgres").arg("-k").arg(&folder).arg("-D").arg(folder.join("data"));
        let mut postgres = postgres.start()?;
        postgres.await_line("ready to accept connections")?;
        Ok(postgres)
    }

    fn add_node(&mut self, sandbox: &Sandbox) -> Result<()> {
        let node = self.nodes.len();
        let data = self.folder(node).join("data");
        fs::create_dir(self.folder(node))?;
        chown(self.folder(node), Some(NOBODY), Some(NOBODY))?;
        let initdb =
            self.program(sandbox, node, "initdb").args("-U reconcile -A trust -E UTF8 --locale C --no-sync -D");
        initdb.arg(&data).start()?.finish()?;
        let append = |name, more: &str| fs::write(data.join(name), fs::read_to_string(data.join(name))? + more);
        append("postgresql.conf", if self.has_citus { CITUS_SETTINGS } else { "listen_addresses = ''\n" })?;
        append("postgresql.conf", "shared_buffers = 256MB\nmax_wal_size = 4GB\n")?;
        append("pg_hba.conf", "host all all 198.18.50.0/24 trust\n")?;
        self.nodes.push(self.run(sandbox, node)?);
        Ok(())
    }

    /// It has no data until the cluster is rebalanced.
    pub fn add_worker(&mut self, sandbox: &Sandbox) -> Result<()> {
        let node = self.nodes.len();
        let name = node_name(node);
        sandbox.add_node(&name)?;
        sandbox.cable((&node_name(COORDINATOR), &name), (&name, "eth0"))?;
        sandbox.sh(&node_name(COORDINATOR), &format!("ip link set {name} master br0"))?;
        sandbox.sh(&name, &format!("ip address add {}/24 dev eth0", address(node)))?;
        self.add_node(sandbox)?;
        let psql = sandbox.launch("psql").args("-Xq -U reconcile -d postgres -h").arg(self.folder(node));
        psql.arg("-c").arg("CREATE EXTENSION citus").start()?.finish()?;
        let [coordinator, worker] = [COORDINATOR, node].map(address);
        if node == 1 {
            self.sql(&format!("CREATE EXTENSION citus; SELECT citus_set_coordinator_host('{coordinator}', 5432);"))?;
        }
        self.sql(&format!("SELECT citus_add_node('{worker}', 5432)")).map(drop)
    }

    pub fn workers(&self) -> std::ops::Range<usize> {
        1..self.nodes.len()
    }

    pub fn url(&self) -> String {
        format!("postgres://reconcile@localhost/postgres?host={}", self.folder(COORDINATOR).display())
    }

    /// For the start of a configuration.
    pub fn setting(&self) -> String {
        format!("database_url = '{}'\n", self.url())
    }

    pub fn sql(&self, script: &str) -> Result<String> {
        Ok(psql(&self.data_dir, script)?.trim().into())
    }

    /// The rows of one of the distributed tables on each worker.
    pub fn rows_by_worker(&self, table: &str) -> Result<Vec<u64>> {
        let rows = self.sql(&format!(
            "SELECT sum(result::bigint) FROM run_command_on_placements('{table}', 'SELECT count(*) FROM %s') GROUP BY nodename"
        ))?;
        Ok(rows.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// Of each node so far.
    pub fn cpu(&self) -> Vec<Duration> {
        self.nodes.iter().map(|node| super::usage::cpu_of_family(node.pid())).collect()
    }

    /// To all its processes at once. Returns whether it has any.
    pub fn signal(&self, sandbox: &Sandbox, node: usize, signal: Signal) -> Result<bool> {
        let members = fs::read_to_string(sandbox.cgroup.join(node_name(node)).join("cgroup.procs"))?;
        members.lines().flat_map(str::parse).for_each(|pid| _ = kill(Pid::from_raw(pid), signal));
        Ok(!members.is_empty())
    }

    /// As when its machine loses power.
    pub fn kill(&mut self, sandbox: &Sandbox, node: usize) -> Result<()> {
        until("the database's processes to end", || Ok((!self.signal(sandbox, node, Signal::SIGKILL)?).then_some(())))?;
        self.nodes[node].end().map(drop)
    }

    pub fn restart(&mut self, sandbox: &Sandbox, node: usize) -> Result<()> {
        self.nodes[node] = self.run(sandbox, node)?;
        Ok(())
    }

    /// While it is cut off, what passes between that worker and the others is lost without a word.
    pub fn set_cut_off(&self, sandbox: &Sandbox, worker: usize, is_cut_off: bool) -> Result<()> {
        let state = if is_cut_off { "nomaster" } else { "master br0" };
        sandbox.sh(&node_name(COORDINATOR), &format!("ip link set {} {state}", node_name(worker)))
    }
}
