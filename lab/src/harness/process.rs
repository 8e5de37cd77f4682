//! Starts programs inside a sandbox, and follows them.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use super::sandbox::Sandbox;
use super::waiting::until;

pub struct Launch<'a> {
    sandbox: &'a Sandbox,
    command: Command,
    node: Option<String>,
    cgroup: Option<String>,
    uid: u32,
    /// By default that of the same number as the user.
    gid: Option<u32>,
    /// Files or folders that the program sees in place of others.
    masks: Vec<(PathBuf, &'static str)>,
    /// In place of a file of its own.
    log: Option<File>,
}

impl<'a> Launch<'a> {
    pub(crate) fn new(sandbox: &'a Sandbox, program: PathBuf) -> Self {
        Self {
            sandbox,
            command: Command::new(program),
            node: None,
            cgroup: None,
            uid: 0,
            gid: None,
            masks: Vec::new(),
            log: None,
        }
    }

    /// In this node's namespace and cgroup.
    pub fn on(self, node: &str) -> Self {
        Self { node: Some(node.into()), ..self }
    }

    /// In this cgroup instead, which is made if need be. The path starts at the sandbox's.
    pub fn cgroup(self, path: &str) -> Self {
        Self { cgroup: Some(path.into()), ..self }
    }

    pub fn user(self, uid: u32) -> Self {
        Self { uid, ..self }
    }

    pub fn group(self, gid: u32) -> Self {
        Self { gid: Some(gid), ..self }
    }

    pub fn seeing(mut self, own: PathBuf, in_place_of: &'static str) -> Self {
        self.masks.push((own, in_place_of));
        self
    }

    /// Nothing can be written to its standard error.
    pub fn with_its_log_on_a_full_disk(self) -> Result<Self> {
        Ok(Self { log: Some(File::options().write(true).open("/dev/full")?), ..self })
    }

    /// Its standard error is a pipe that is full, and that nobody reads.
    pub fn with_its_log_stuck(self) -> Result<Self> {
        let path = self.sandbox.folder.join("stuck");
        if !path.exists() {
            nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU)?;
        }
        let log = File::options().read(true).write(true).open(&path)?;
        let mut filler = File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(&path)?;
        while filler.write(&[b'\n'; 4096]).is_ok() {}
        Ok(Self { log: Some(log), ..self })
    }

    /// Its clock is as far from the machine's as the file says, such as `+5m`, whenever it looks.
    pub fn with_the_clock_in(self, file: impl AsRef<OsStr>) -> Result<Self> {
        let mut paths = fs::read_dir("/usr/lib")?.flatten().map(|own| own.path().join("faketime/libfaketimeMT.so.1"));
        let library = paths.find(|path| path.exists()).context("apt-get install libfaketime")?;
        let launch = self.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", file);
        Ok(launch.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"))
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Split at spaces.
    pub fn args(mut self, arguments: &str) -> Self {
        self.command.args(arguments.split_whitespace());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    #[allow(unsafe_code)]
    pub fn start(mut self) -> Result<Running> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let cgroup = self.sandbox.cgroup.join(self.cgroup.as_deref().or(self.node.as_deref()).unwrap_or("outside"));
        fs::create_dir_all(&cgroup)?;
        let members = File::options().write(true).open(cgroup.join("cgroup.procs"))?;
        let namespace = self.node.map(|node| File::open(self.sandbox.namespace_path(&node))).transpose()?;
        let masks = self
            .masks
            .iter()
            .map(|(own, masked)| Ok((CString::new(own.as_os_str().as_encoded_bytes())?, CString::new(*masked)?)));
        let (masks, uid) = (masks.collect::<Result<Vec<_>>>()?, self.uid);
        let gid = self.gid.unwrap_or(uid);
        let enter = move || {
            (&members).write_all(b"0")?;
            namespace.iter().try_for_each(|namespace| setns(namespace, CloneFlags::CLONE_NEWNET))?;
            let none = None::<&str>;
            if !masks.is_empty() {
                unshare(CloneFlags::CLONE_NEWNS)?;
                mount(none, c"/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
            }
            masks.iter().try_for_each(|(own, masked)| {
                mount(Some(own.as_c_str()), masked.as_c_str(), none, MsFlags::MS_BIND, none)
            })?;
            setgroups(&[]).and(setgid(Gid::from_raw(gid))).and(setuid(Uid::from_raw(uid)))?;
            Ok(())
        };
        // SAFETY: the closure only makes system calls, on descriptors and strings that were prepared before the fork.
        unsafe { self.command.pre_exec(enter) };
        let log = self.sandbox.folder.join(format!("{}.log", COUNT.fetch_add(1, Ordering::Relaxed)));
        let (out, err) = (log.with_extension("out"), log.with_extension("err"));
        let name = format!("{:?}", self.command);
        // In a group of its own, so that Ctrl-C reaches only the lab, which then stops everything in order.
        self.command
            .process_group(0)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(File::create(&out)?)
            .stderr(File::create(&err)?);
        if let Some(log) = self.log {
            self.command.stderr(log);
        }
        let child = self.command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Running { child, name, out, err, heard: false })
    }

    /// Starts a program that says `ready` on standard error, and waits until it has.
    pub fn ready(self) -> Result<Running> {
        let mut running = self.start()?;
        running.await_line("ready")?;
        Ok(running)
    }
}

/// Killed if it is dropped while it runs.
pub struct Running {
    child: Child,
    name: String,
    out: PathBuf,
    err: PathBuf,
    /// Whether the caller has been told how it ended.
    heard: bool,
}

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

fn read(path: &PathBuf) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        read(&self.err)
    }

    /// Its standard output so far.
    pub fn printed(&self) -> String {
        read(&self.out)
    }

    /// What follows `marker` on the first whole line of standard error that has it.
    pub fn await_line(&mut self, marker: &str) -> Result<String> {
        until(&format!("\"{marker}\" from {}", self.name), || {
            let (ended, log) = (self.child.try_wait()?, self.log());
            let found = log
                .split_inclusive('\n')
                .find_map(|line| Some(line.strip_suffix('\n')?.split_once(marker)?.1.to_owned()));
            if let (Some(status), None) = (ended, &found) {
                self.heard = true;
                bail!("{} ended ({status}): {log}", self.name);
            }
            Ok(found)
        })
    }

    /// Lets a program that was started with `--hold` go on.
    pub fn release(&mut self) {
        self.child.stdin.take();
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.child.id().cast_signed()), signal)?;
        }
        Ok(())
    }

    pub fn end(&mut self) -> Result<Ended> {
        self.release();
        self.heard = true;
        let status = until(&format!("the end of {}", self.name), || Ok(self.child.try_wait()?))?;
        Ok(Ended { status, out: read(&self.out), err: self.log() })
    }

    /// Waits for it to succeed, and returns its standard output.
    pub fn finish(mut self) -> Result<String> {
        let Ended { status, out, err } = self.end()?;
        ensure!(status.success(), "{} failed ({status}): {err}", self.name);
        Ok(out)
    }

    pub fn json<T: serde::de::DeserializeOwned>(self) -> Result<T> {
        Ok(serde_json::from_str(&self.finish()?)?)
    }

    /// Asks it to stop, and waits for it to succeed.
    pub fn stop(mut self) -> Result<String> {
        self.signal(Signal::SIGINT)?;
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(Some(status)) = self.child.try_wait()
            && !self.heard
            && status.code().is_some_and(|code| code != 0)
        {
            eprintln!("{} had failed ({status}): {}", self.name, self.log().trim_end());
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
