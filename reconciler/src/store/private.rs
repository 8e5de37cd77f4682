//! A PostgreSQL of the server's own, from the installed binaries, in its data folder.
//!
//! It listens only on a socket inside its folder, which only its user and root can enter. The folder is handed over
//! as an open descriptor, /proc/self/fd/N: that works however long the path is, and where an unprivileged user could
//! not pass through the folders above it.

use std::fs::{self, DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::programs;

const ROLE: &str = "reconcile";
const PORT: u16 = 5432;
/// A failed statement is not logged, since it may hold a fleet's reports. The WAL grows that far only under load.
const SETTINGS: [&str; 4] =
    ["listen_addresses=", "log_checkpoints=off", "log_min_error_statement=panic", "max_wal_size=4GB"];
/// Recovery after a crash can take a while.
const START_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Private {
    binaries: PathBuf,
    folder: PathBuf,
    handle: File,
    /// Whom to run as, if the server is root.
    account: Option<(u32, u32)>,
    log: PathBuf,
    child: Option<Child>,
    _lock: File,
}

pub fn is_installed() -> Result<()> {
    binaries(None).map(drop)
}

/// The folder with PostgreSQL's server programs: of version `wanted` if there are data already, or else the newest.
pub(super) fn binaries(wanted: Option<u32>) -> Result<PathBuf> {
    let versioned = programs::folders().filter_map(|folder| {
        let folder = folder.join("initdb").canonicalize().ok()?.parent()?.to_owned();
        Some((programs::version_of(&folder.join("postgres"))?, folder))
    });
    let usable = versioned.filter(|&(version, _)| wanted.map_or(version >= 15, |wanted| version == wanted));
    usable.max_by_key(|&(version, _)| version).map(|(_, folder)| folder).ok_or_else(|| match wanted {
        Some(version) => {
            anyhow!("the data are PostgreSQL {version}'s, which is not installed; apt-get install postgresql-{version}")
        }
        None => anyhow!("PostgreSQL 15 or later is not installed; apt-get install postgresql, or set database_url"),
    })
}

fn account(folder: &File) -> Result<Option<(u32, u32)>> {
    let found = folder.metadata()?;
    if !Uid::effective().is_root() || found.uid() != 0 {
        return Ok(Uid::effective().is_root().then_some((found.uid(), found.gid())));
    }
    let user = ["reconcile", "postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
    let user = user.context("PostgreSQL will not run as root; add an account for it: useradd --system reconcile")?;
    fchown(folder, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    Ok(Some((user.uid.as_raw(), user.gid.as_raw())))
}

fn path(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn inherited(folder: &Path) -> Result<File> {
    let handle = File::open(folder)?;
    fcntl(&handle, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(handle)
}

pub(super) fn options(socket: &str) -> PgConnectOptions {
    let options = PgConnectOptions::new_without_pgpass().ssl_mode(sqlx::postgres::PgSslMode::Disable);
    options.socket(socket).port(PORT).username(ROLE).database("postgres")
}

/// If a server runs the database in `data_dir`: its folder, and the socket's path while that is open.
pub(super) fn in_use(data_dir: &Path) -> Result<Option<(File, String)>> {
    let is_locked = File::open(data_dir.join("lock")).is_ok_and(|lock| lock.try_lock().is_err());
    let folder = is_locked.then(|| inherited(&data_dir.join("postgres"))).transpose()?;
    Ok(folder.map(|folder| (path(&folder), folder)).map(|(path, folder)| (folder, path)))
}

impl Private {
    /// Makes the database if it is new, and starts it. Call it on the main thread: the database ends with the caller's.
    pub async fn start(data_dir: &Path) -> Result<Self> {
        let folder = data_dir.join("postgres");
        let lock = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .and_then(|()| File::create(data_dir.join("lock")));
        let lock = lock.with_context(|| format!("cannot write to {}; pass another --data-dir", data_dir.display()))?;
        lock.try_lock().map_err(|_| {
            anyhow!("another server is using {}; stop it, or pass another --data-dir", data_dir.display())
        })?;
        let version = fs::read_to_string(folder.join("data/PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        let (binaries, handle) = (binaries(version)?, inherited(&folder)?);
        let (account, log) = (account(&handle)?, data_dir.join("postgres.log"));
        let mut private = Self { binaries, folder, handle, account, log, child: None, _lock: lock };
        if version.is_none() {
            private.initialise().await?;
        }
        private.launch().await?;
        Ok(private)
    }

    pub(super) fn path(&self) -> String {
        path(&self.handle)
    }

    pub fn options(&self) -> PgConnectOptions {
        options(&self.path())
    }

    #[allow(unsafe_code)]
    fn command(&self, program: &str) -> Result<Command> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new(self.binaries.join(program));
        // In a group of its own, so that Ctrl-C reaches the server first and its last samples are stored.
        command.env_clear().current_dir("/").process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        if let Some((uid, gid)) = self.account {
            command.uid(uid).gid(gid);
        }
        // SAFETY: prctl is async-signal-safe, and nothing is allocated between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGINT)?)) };
        Ok(command)
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let reason =
            log.lines().rev().take(20).find(|line| ["FATAL", "PANIC", "error:"].iter().any(|mark| line.contains(mark)));
        anyhow!("the private PostgreSQL {what} ({}); see {}", reason.unwrap_or("it gave no reason"), self.log.display())
    }

    /// Works under another name until it is done, so that an interrupted attempt is never taken for a database.
    async fn initialise(&self) -> Result<()> {
        tracing::info!("making a private PostgreSQL in {}", self.folder.display());
        fs::remove_dir_all(self.folder.join("new")).ok();
        let mut initdb = self.command("initdb")?;
        initdb.args(["--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--no-locale", "--data-checksums"]);
        if !initdb
            .args(["--no-instructions", "-U", ROLE, "-D", &format!("{}/new", self.path())])
            .status()
            .await?
            .success()
        {
            return Err(self.failure("could not be made"));
        }
        fs::rename(self.folder.join("new"), self.folder.join("data"))?;
        Ok(self.handle.sync_all()?)
    }

    /// Whether the database of a server that was killed is still on its way down.
    fn is_running(&self) -> bool {
        let pid_file = fs::read_to_string(self.folder.join("data/postmaster.pid")).unwrap_or_default();
        let identity = |path: PathBuf| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let working_in = pid_file.lines().next().and_then(|pid| identity(format!("/proc/{pid}/cwd").into()));
        working_in.is_some() && working_in == identity(self.folder.join("data"))
    }

    async fn launch(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.is_running() && started.elapsed() < Duration::from_secs(60) {
            sleep(Duration::from_millis(100)).await;
        }
        if !self.is_running() {
            // The process id in a stale lock file may have been reused, or be a zombie's. PostgreSQL passes over its own
            // parent's, and still checks by shared memory that no old backend is left.
            for stale in ["data/postmaster.pid", ".s.PGSQL.5432.lock"].map(|name| self.folder.join(name)) {
                if let Some((_, rest)) = fs::read_to_string(&stale).unwrap_or_default().split_once('\n') {
                    fs::write(&stale, format!("{}\n{rest}", std::process::id()))?;
                }
            }
        }
        let mut postgres = self.command("postgres")?;
        postgres.args(["-D", &format!("{}/data", self.path()), "-k", &self.path(), "-p", &PORT.to_string()]);
        let options = self.options();
        let child = self.child.insert(postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).spawn()?);
        while child.try_wait()?.is_none() {
            if let Ok(connection) = PgConnection::connect_with(&options).await {
                return Ok(connection.close().await?);
            }
            if started.elapsed() > START_TIMEOUT {
                bail!("the private PostgreSQL did not come up in 5 minutes; see {}", self.log.display());
            }
            sleep(Duration::from_millis(50)).await;
        }
        Err(self.failure("did not start"))
    }

    /// Starts the database again whenever it ends.
    pub async fn supervise(&mut self) -> std::convert::Infallible {
        loop {
            if let Some(child) = &mut self.child {
                child.wait().await.ok();
            }
            tracing::error!("{}; starting it again", self.failure("ended"));
            sleep(Duration::from_secs(1)).await;
            self.launch().await.ok();
        }
    }

    pub async fn stop(mut self) {
        if let Some(child) = &mut self.child
            && let Some(pid) = child.id()
        {
            // A fast shutdown: connections are closed and a checkpoint is written.
            kill(Pid::from_raw(pid.cast_signed()), Signal::SIGINT).ok();
            timeout(Duration::from_secs(60), child.wait()).await.ok();
        }
    }
}
