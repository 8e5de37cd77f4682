//! A real server with a private PostgreSQL in a temporary folder. Unlike a sandbox, it needs no privilege.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::sandbox::{binary, callers_group};
use super::waiting::until;

pub struct Served {
    process: Child,
    pub url: String,
    pub agents_url: String,
    pub folder: TempDir,
}

/// Node.js in `web/`, told where a server and the command are.
pub fn node(url: &str, arguments: &str) -> Result<Command> {
    let mut node = Command::new("node");
    node.args(arguments.split(' ')).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../web"));
    node.env("RECONCILE_SERVER", url).env("RECONCILE", binary("reconcile")?);
    Ok(node)
}

impl Served {
    #[allow(unsafe_code)]
    pub fn start(configuration: &str) -> Result<Self> {
        let folder =
            tempfile::Builder::new().prefix("reconcile-tour-").permissions(Permissions::from_mode(0o755)).tempdir()?;
        let [config, log, data] = ["reconcile.toml", "log", "data"].map(|name| folder.path().join(name));
        fs::write(&config, configuration)?;
        let mut serve = Command::new(binary("reconcile")?);
        serve
            .args(["serve", "--config"])
            .arg(config)
            .arg("--data-dir")
            .arg(data)
            .stderr(File::create(&log)?)
            .process_group(0);
        if let Some(gid) = callers_group() {
            serve.gid(gid);
        }
        // SAFETY: the closure makes one system call, so that the server does not outlive a lab that is killed.
        unsafe { serve.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let mut served = Self { process: serve.spawn()?, url: String::new(), agents_url: String::new(), folder };
        (served.url, served.agents_url) = until("the server to listen", || {
            let (has_ended, said) = (served.process.try_wait()?.is_some(), fs::read_to_string(&log)?);
            ensure!(!has_ended, "the server ended: {said}");
            let addresses = said.split_inclusive('\n').find_map(|line| {
                line.strip_suffix('\n')?.split_once("listening on ")?.1.split_once(", and for agents on ")
            });
            Ok(addresses.map(|(url, agents)| (url.into(), agents.into())))
        })?;
        Ok(served)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.printed(arguments)?)?)
    }

    /// What the command prints with `--json`.
    pub fn printed(&self, arguments: &str) -> Result<Vec<u8>> {
        let mut ask = Command::new(binary("reconcile")?);
        let ended = ask.args(arguments.split(' ')).args(["--json", "--server", &self.url]).output()?;
        ensure!(ended.status.success(), "reconcile {arguments}: {}", String::from_utf8_lossy(&ended.stderr));
        Ok(ended.stdout)
    }

    pub fn node(&self, arguments: &str) -> Result<Command> {
        node(&self.url, arguments)
    }

    pub fn run_node(&self, arguments: &str) -> Result<()> {
        let status = self.node(arguments)?.status().context("cannot run node; apt-get install nodejs")?;
        ensure!(status.success(), "node {arguments} failed");
        Ok(())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGTERM).ok();
            self.process.wait().ok();
        }
    }
}
