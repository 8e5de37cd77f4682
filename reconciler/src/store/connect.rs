//! Connections to PostgreSQL, direct or through a pooler that keeps sessions.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ledger::clocks::Ahead;
use ledger::leases::ServerId;
use rustls::CertificateError;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::time::timeout;

use super::timestamp::Stamp;
use crate::failure::describe;

const OLDEST_POSTGRES: u32 = 150_000;
const PATIENCE: Duration = Duration::from_secs(10);
/// With one for its seat, one for expiry and two for a backup, this fits PgBouncer's default pool of 20.
pub const POOLED: u32 = 16;

#[derive(Debug, thiserror::Error)]
#[error(
    "the pooler at {0} shares a session among its clients, so locks would not hold and two servers could both lead; set \
     pool_mode = session for this database, or put PostgreSQL's own address in database_url"
)]
pub struct SharedSessions(String);

/// A pooler refuses a connection that begins with a setting that it does not know, so only its name is sent.
pub fn plain(options: &PgConnectOptions) -> PgConnectOptions {
    options.clone().application_name("reconcile").extra_float_digits(None)
}

/// Agents delete what is acknowledged, so a commit must be on disk whatever the database's default.
/// A server that hangs must not hold its locks for ever, and no query here is worth compiling. With Citus, a new
/// connection to a worker costs more than any query here gains by it. And its prevention of deadlocks would make servers
/// take turns at whole tables, and deadlock over those, although their own locks keep them to different rows.
pub async fn settle(connection: &mut PgConnection) -> sqlx::Result<()> {
    let settings = "SET synchronous_commit = on; SET idle_in_transaction_session_timeout = '120s'; SET jit = off;
                    SET extra_float_digits = 2; SET citus.enable_deadlock_prevention = off;
                    SET citus.max_adaptive_executor_pool_size = 1; SET citus.node_connection_timeout = '5s'";
    sqlx::raw_sql(settings).execute(connection).await.map(drop)
}

/// The server that leads finds a dead one's connections by their name.
pub async fn settle_for(server: ServerId, connection: &mut PgConnection) -> sqlx::Result<()> {
    settle(connection).await?;
    sqlx::raw_sql(AssertSqlSafe(format!("SET application_name = 'reconcile {server}'")))
        .execute(connection)
        .await
        .map(drop)
}

/// It prepares nothing and sets nothing, so it leaves no trace in a session that others share.
pub async fn backend(connection: &mut PgConnection) -> sqlx::Result<i32> {
    sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(connection).await?.try_get(0)
}

/// `None` if the database was too slow to tell.
pub async fn clock_ahead(connection: &mut PgConnection) -> sqlx::Result<Option<Ahead>> {
    let asked = Instant::now();
    let Stamp(theirs) = sqlx::query_scalar("SELECT clock_timestamp()").fetch_one(connection).await?;
    Ok(Ahead::measure(theirs, terminal::now(), asked.elapsed()))
}

/// A pooler that lends a session for one transaction gives either the same to two clients, or several to one.
async fn keeps_sessions(first: &mut PgConnection, options: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut second = PgConnection::connect_with(options).await?;
    let own = backend(first).await?;
    let mut is_kept = true;
    for _ in 0..3 {
        is_kept &= backend(first).await? == own && backend(&mut second).await? != own;
    }
    second.close().await.ok();
    Ok(is_kept)
}

fn certificate_error(error: &sqlx::Error) -> Option<&CertificateError> {
    let sqlx::Error::Io(error) = error else { return None };
    let rustls::Error::InvalidCertificate(why) = error.get_ref()?.downcast_ref()? else { return None };
    Some(why)
}

fn is_out_of_date(why: &CertificateError) -> bool {
    matches!(why, CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. })
}

fn flaw(error: &sqlx::Error) -> Option<&webpki::Error> {
    let CertificateError::Other(why) = certificate_error(error)? else { return None };
    why.0.downcast_ref()
}

/// One connection, to a database that is fit for use.
pub async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    let options = plain(options);
    let host = options.get_socket().map_or(options.get_host().into(), |folder| folder.to_string_lossy());
    let place = format!("{host}:{}", options.get_port());
    let failed = |cause: String| {
        anyhow!("cannot connect to PostgreSQL at {place} ({cause}); check that it runs, and check database_url")
    };
    let connected = timeout(PATIENCE, PgConnection::connect_with(&options)).await;
    let mut first = match connected.map_err(|_| failed("no answer in 10 s".into()))? {
        Err(error) if matches!(flaw(&error), Some(webpki::Error::UnsupportedCertVersion)) => bail!(
            "the certificate of the PostgreSQL at {place} is of X.509 version 1, like the one that Citus makes for itself, and \
             cannot be used; put another in its ssl_cert_file and ssl_key_file, such as one from `openssl req -x509`"
        ),
        Err(error) if matches!(flaw(&error), Some(webpki::Error::CaUsedAsEndEntity)) => bail!(
            "the certificate of the PostgreSQL at {place} is marked as an authority's, and cannot be checked as a server's; \
             make another, and give `openssl req -x509` the option `-addext basicConstraints=CA:FALSE`"
        ),
        Err(sqlx::Error::Io(error)) if error.kind() == ErrorKind::NotFound && !host.starts_with('/') => {
            bail!("a certificate or key that database_url names is not there; give the whole path of its file")
        }
        Err(error) if certificate_error(&error).is_some_and(is_out_of_date) => bail!(
            "the certificate of the PostgreSQL at {place} has expired, or is not valid yet; renew it, or set this machine's clock"
        ),
        Err(error) if certificate_error(&error).is_some() => bail!(
            "the certificate of the PostgreSQL at {place} is not trusted ({error}); the sslrootcert in database_url must be \
             its own or its authority's, and it must have the name {host}"
        ),
        outcome => outcome.map_err(|error| failed(describe(&error)))?,
    };
    if first.server_version_num().is_some_and(|version| version < OLDEST_POSTGRES) {
        bail!("the PostgreSQL at {place} is too old; use version 15 or later");
    }
    match timeout(PATIENCE, keeps_sessions(&mut first, &options)).await {
        Ok(Ok(true)) => Ok(first),
        Ok(Ok(false)) => Err(SharedSessions(place).into()),
        Ok(Err(error)) => Err(failed(describe(&error))),
        Err(_) => bail!(
            "the database at {place} let us in, but did not answer on two connections in 10 s; if it is a pooler, \
             check that it reaches PostgreSQL, and give it a pool_size of 20 for each server"
        ),
    }
}
