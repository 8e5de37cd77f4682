//! Backups, which are PostgreSQL's own dumps in its custom format.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;
use sqlx::Connection;
use sqlx::postgres::PgConnectOptions;
use terminal::BadInput;
use tokio::process::Command;

use super::clear_keys::clear_keys;
use super::private::{self, Private};
use super::{Lock, MIGRATIONS, cluster_checks, connect, programs};

/// A database as PostgreSQL's own programs reach it.
pub struct Database {
    pub(super) options: PgConnectOptions,
    /// Without its password, which any user could read off a command line.
    url: String,
    password: Option<String>,
    /// The private database, if it had to be started, or else the folder of the one that runs.
    started: Option<Private>,
    _folder: Option<File>,
}

/// Its major version.
pub(super) async fn version(options: &PgConnectOptions) -> Result<u32> {
    let number = connect(options).await?.server_version_num();
    Ok(number.context("the database does not say its version")? / 10_000)
}

impl Database {
    pub async fn open(url: Option<&str>, data_dir: &Path, must_exist: bool) -> Result<Self> {
        if let Some(text) = url {
            let mut url = Url::parse(text)?;
            let pairs = |text: &str| {
                Url::parse(&format!("x:?{text}")).map(|all| all.query_pairs().into_owned().collect::<Vec<_>>())
            };
            let (secret, rest): (Vec<&str>, Vec<&str>) =
                url.query().unwrap_or_default().split('&').partition(|pair| pair.starts_with("password="));
            let written = secret
                .first()
                .map(|&pair| pair.into())
                .or(url.password().map(|own| format!("password={}", own.replace('+', "%2B").replace('&', "%26"))));
            let (password, rest) = (pairs(&written.unwrap_or_default())?.pop().map(|(_, value)| value), rest.join("&"));
            url.set_query(Some(rest.as_str()).filter(|rest| !rest.is_empty()));
            url.set_password(None).ok();
            return Ok(Self { options: text.parse()?, url: url.into(), password, started: None, _folder: None });
        } else if must_exist && !data_dir.join("postgres/data").exists() {
            return Err(BadInput(format!(
                "there is no database in {} that this user can read; pass --data-dir",
                data_dir.display()
            ))
            .into());
        }
        let (started, folder, socket) = match private::in_use(data_dir)? {
            Some((folder, socket)) => (None, Some(folder), socket),
            None => Private::start(data_dir)
                .await
                .map(|private| (private.path(), private))
                .map(|(socket, own)| (Some(own), None, socket))?,
        };
        let url = format!("host={socket} port=5432 user=reconcile dbname=postgres");
        Ok(Self { options: private::options(&socket), url, password: None, started, _folder: folder })
    }

    pub async fn close(self) {
        if let Some(private) = self.started {
            private.stop().await;
        }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .arg("--no-password")
            .envs(self.password.iter().map(|password| ("PGPASSWORD", password)))
            .kill_on_drop(true);
        command
    }

    /// Whether it has routing keys as an earlier release left them.
    pub async fn has_clear_keys(&self) -> Result<bool> {
        Ok(clear_keys(&mut connect(&self.options).await?).await?.is_some_and(|keys| !keys.is_empty()))
    }

    /// Of one instant, while servers go on. The file appears only when it is whole. Returns its size.
    pub async fn back_up(&self, path: &Path) -> Result<u64> {
        let draft = path.with_added_extension("part");
        if path.symlink_metadata().is_ok() {
            return Err(BadInput(format!("{} is there already; name a new file", path.display())).into());
        }
        let mut dump = self.command(&programs::find("pg_dump", version(&self.options).await?, "the database")?);
        let is_ours = sqlx::query_scalar::<_, bool>("SELECT to_regclass('_sqlx_migrations') IS NOT NULL");
        let mut connection = connect(&self.options).await?;
        let workers = cluster_checks::workers(&mut connection).await?;
        if let Some((worker, Some(why))) = workers.iter().find(|(_, why)| why.is_some()) {
            bail!("the database's worker {worker} is down ({why}), and a backup would lack its reports");
        }
        let is_ours = is_ours.fetch_one(&mut connection).await?;
        ensure!(is_ours, "no server has used this database, so there is nothing to back up; check database_url");
        // Until the connection closes, no report moves where the dump would miss it.
        sqlx::query("SELECT pg_advisory_lock($1)").bind(Lock::Copying.key()).execute(&mut connection).await?;
        fs::remove_file(&draft).ok();
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let file = file.map_err(|error| BadInput(format!("cannot write {}: {error}", draft.display())))?;
        // Nearly all of it is compressed already.
        dump.args(["--format=custom", "--compress=1", "--no-owner", "--no-privileges", "--dbname", &self.url]);
        // A restore must not bring back a login that has ended since.
        dump.arg("--exclude-table-data=sessions");
        dump.args(["servers", "leases", "switch_neighbours"].map(|table| format!("--exclude-table-data={table}")));
        // That leaves out Citus, so that a cluster's backup can be restored into a single PostgreSQL too.
        dump.arg("--extension=plpgsql");
        run(dump.stdout(file.try_clone()?)).await.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        connection.ping().await.context("the connection to the database was lost during the backup; try again")?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        Ok(file.metadata()?.len())
    }

    /// Into an empty database, and all of it or nothing.
    pub async fn restore(&self, path: &Path) -> Result<()> {
        let open = || File::open(path).map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())));
        let version = version(&self.options).await?;
        let mut header = Vec::new();
        open()?.take(7).read_to_end(&mut header).ok();
        let program = match programs::reader_of(&header).filter(|needed| *needed > version) {
            Some(needed) => programs::find("pg_restore", needed, "the backup's format")?,
            None => programs::find("pg_restore", version, "the database")?,
        };
        let mut list = self.command(&program);
        let listed = run(list
            .args(["--data-only", "--table=_sqlx_migrations", "--file=-"])
            .stdin(open()?)
            .stdout(Stdio::piped()))
        .await;
        let stranger = |why: String| BadInput(format!("{} is no backup of Reconcile{why}", path.display()));
        let listed = listed.map_err(|error| stranger(format!(", or is cut short ({error})")))?;
        let newest = listed.lines().filter_map(|line| line.split_once('\t')?.0.parse::<i64>().ok()).max();
        let newest = newest.ok_or_else(|| stranger(String::new()))?;
        ensure!(
            MIGRATIONS.iter().any(|known| known.version == newest),
            "the backup was written by a newer release; upgrade reconcile"
        );
        cluster_checks::refuse_a_worker(&mut connect(&self.options).await?).await?;
        let tables = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()");
        if tables.fetch_one(&mut connect(&self.options).await?).await? > 0 {
            bail!("the database is not empty, and was left as it is; restore into a new --data-dir or a new database");
        }
        super::examine(&self.options).await.context("the database cannot be used")?;
        let mut restore = self.command(&program);
        restore.args(["--single-transaction", "--no-owner", "--no-privileges", "--dbname", &self.url]);
        let failed = || match programs::version_of(&program).filter(|used| *used > version) {
            Some(used) => format!(
                "nothing was restored; pg_restore {used} had to be used, so restore into PostgreSQL {used}, and not {version}"
            ),
            None => "nothing was restored".into(),
        };
        run(restore.stdin(open()?).stdout(Stdio::null())).await.with_context(failed).map(drop)
    }
}

/// What it printed, if that is piped.
async fn run(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let child = command
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| anyhow!("cannot run {name} ({error}); apt-get install postgresql-client"))?;
    let ended = child.wait_with_output().await?;
    ensure!(
        ended.status.success(),
        "{}",
        String::from_utf8_lossy(&ended.stderr).lines().next().unwrap_or("it was stopped")
    );
    Ok(String::from_utf8_lossy(&ended.stdout).into())
}
