//! Runs Reconcile's own programs in a sandbox, as a user would.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ledger::model::host_sample::HostReport;
use serde_json::Value;
use wire::proto::UploadRequest;
use wire::proto::ingest_client::IngestClient;

use super::database::{Database, citus_programs, is_citus_wanted};
use super::process::{Ended, Launch, Running};
use super::sandbox::{Sandbox, binary, callers_group};
use super::waiting::until;

/// The lab's users, whom only its agents know of.
const ACCOUNTS: [(&str, u32); 5] =
    [("root", 0), ("svc-mirror", 990), ("svc-files", 991), ("u1001", 1001), ("u1002", 1002)];
pub const MIRROR_UID: u32 = 990;
pub const FILES_UID: u32 = 991;

/// `reconcile-agent SUBCOMMAND` on a node, naming that node's processes.
pub fn agent<'a>(sandbox: &'a Sandbox, node: &str, subcommand: &str) -> Result<Launch<'a>> {
    let passwd = sandbox.folder.join("passwd");
    if !passwd.exists() {
        fs::write(&passwd, ACCOUNTS.map(|(name, uid)| format!("{name}:x:{uid}:{uid}::/:/bin/false\n")).concat())?;
    }
    let launch = sandbox.launch(binary("reconcile-agent")?).on(node).seeing(passwd, "/etc/passwd").args(subcommand);
    Ok(launch.arg("--cgroup").arg(sandbox.cgroup.join(node)))
}

/// Tries again for as long as the server asks for a slower pace.
pub async fn patiently<T>(mut send: impl AsyncFnMut() -> Result<T, tonic::Status>) -> Result<T, tonic::Status> {
    loop {
        match send().await {
            Err(busy) if busy.code() == tonic::Code::ResourceExhausted => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            outcome => return outcome,
        }
    }
}

pub fn upload(agents_url: &str, host: &str, reports: impl IntoIterator<Item = HostReport>) -> Result<()> {
    let packed: Vec<Vec<u8>> = reports.into_iter().map(|report| wire::host::pack(&report)).collect();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut client = IngestClient::connect(agents_url.to_owned()).await?;
        for batch in packed.chunks(wire::MAX_REPORTS_PER_UPLOAD) {
            let request = UploadRequest { host: host.into(), reports: batch.into(), ..Default::default() };
            let refused = patiently(async || client.upload(request.clone()).await).await?.into_inner().refused;
            ensure!(refused.is_empty(), "the server refused {refused:?}");
        }
        Ok(())
    })
}

pub struct Server<'a> {
    sandbox: &'a Sandbox,
    /// Whose loopback it listens on, if not the caller's.
    node: Option<&'a str>,
    pub process: Running,
    pub url: String,
    pub agents_url: String,
    /// The two other servers, when a test is run again on Citus.
    _beside: Vec<Running>,
}

impl<'a> Server<'a> {
    /// With one-second windows, agents on a Unix socket and a private PostgreSQL. `rest` continues the configuration.
    pub fn start(sandbox: &'a Sandbox, listen: &str, rest: &str) -> Result<Self> {
        Self::start_with(sandbox, &Self::configuration(sandbox, listen, rest))
    }

    pub fn configuration(sandbox: &Sandbox, listen: &str, rest: &str) -> String {
        let socket = sandbox.folder.join("agents.sock");
        format!("listen = \"{listen}\"\nagent_listen = \"unix:{}\"\nwindow = \"1s\"\n{rest}", socket.display())
    }

    pub fn start_with(sandbox: &'a Sandbox, configuration: &str) -> Result<Self> {
        Self::start_on(sandbox, None, configuration)
    }

    pub fn start_on(sandbox: &'a Sandbox, node: Option<&'a str>, configuration: &str) -> Result<Self> {
        let start = |configuration: &str| {
            let launch = sandbox.launch(binary("reconcile")?).group(callers_group().unwrap_or(0));
            Self::start_as(sandbox, launch, node, configuration)
        };
        let Some(programs) = is_citus_wanted().then(citus_programs).flatten() else { return start(configuration) };
        let cluster = match sandbox.cluster.get() {
            Some(cluster) => cluster,
            None => Database::citus(sandbox, &programs, 2).map(|new| sandbox.cluster.get_or_init(|| new))?,
        };
        // The one that is asked does not lead.
        let configuration = cluster.setting() + "database_size = '1TB'\n" + configuration;
        let beside = vec![start(&configuration)?.process, start(&configuration)?.process];
        Ok(Self { _beside: beside, ..start(&configuration)? })
    }

    /// `launch` is of the server's program, as some user.
    pub fn start_as(sandbox: &'a Sandbox, launch: Launch, node: Option<&'a str>, configuration: &str) -> Result<Self> {
        let path = sandbox.folder.join("reconcile.toml");
        fs::write(&path, configuration)?;
        let serve = node.into_iter().fold(launch, Launch::on).args("serve --config").arg(path);
        let mut process = serve.arg("--data-dir").arg(Self::data_dir(sandbox)).start()?;
        let line = process.await_line("listening on ")?;
        let (url, agents_url) = line.split_once(", and for agents on ").context("the server named no addresses")?;
        Ok(Self { sandbox, node, process, url: url.into(), agents_url: agents_url.into(), _beside: Vec::new() })
    }

    /// As [`Self::start`] takes it, for a server that was started on any port of loopback.
    pub fn reload(&mut self, rest: &str) -> Result<()> {
        fs::write(self.sandbox.folder.join("reconcile.toml"), Self::configuration(self.sandbox, "127.0.0.1:0", rest))?;
        self.process.signal(nix::sys::signal::Signal::SIGHUP)
    }

    pub fn data_dir(sandbox: &Sandbox) -> PathBuf {
        sandbox.folder.join("data")
    }

    /// An agent on a node's `eth0`, not yet started.
    pub fn agent(&self, node: &str) -> Result<Launch<'a>> {
        self.agent_on(node, "eth0")
    }

    pub fn agent_on(&self, node: &str, interface: &str) -> Result<Launch<'a>> {
        let launch = agent(self.sandbox, node, "run")?.arg("--interface").arg(interface).arg("--name").arg(node);
        Ok(launch
            .arg("--server")
            .arg(&self.agents_url)
            .arg("--state-dir")
            .arg(self.sandbox.folder.join(format!("{node}.state"))))
    }

    /// Sends reports as an agent would.
    pub fn upload(&self, host: &str, reports: impl IntoIterator<Item = HostReport>) -> Result<()> {
        upload(&self.agents_url, host, reports)
    }

    /// Runs `reconcile ARGUMENTS` against this server, whatever comes of it.
    pub fn try_ask(&self, arguments: &str) -> Result<Ended> {
        self.question(arguments)?.end()
    }

    pub fn ask(&self, arguments: &str) -> Result<String> {
        self.question(arguments)?.finish()
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        self.question(&format!("{arguments} --json"))?.json()
    }

    fn question(&self, arguments: &str) -> Result<Running> {
        self.node
            .into_iter()
            .fold(self.sandbox.launch(binary("reconcile")?), Launch::on)
            .args(arguments)
            .env("RECONCILE_SERVER", &self.url)
            .start()
    }

    /// Waits until this many switches and agents are reporting.
    pub fn await_sources(&self, count: usize) -> Result<()> {
        until("the switches and agents to report", || {
            let status = self.json("status")?;
            let all = ["switches", "agents"].into_iter().filter_map(|kind| status[kind].as_array()).flatten();
            Ok((all.filter(|source| source["state"] == "reporting").count() >= count).then_some(()))
        })
    }
}
