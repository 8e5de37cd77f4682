//! Whether each worker of a Citus cluster is up, when it was not, and its size.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{MINUTE, Span, Time};
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor};

use super::citus::{self, Layout, WORKERS};
use super::due::{Redo, mark, marks};
use super::timestamp::Stamp;
use super::{Seat, Store};

/// The transactions that the coordinator has not told it the end of. Their rows may have been acknowledged, and are unseen.
const UNFINISHED: &str =
    "SELECT count(*) FROM pg_prepared_xacts WHERE gid LIKE 'citus%' AND database = current_database()
    AND prepared < greatest(pg_postmaster_start_time(), now() - interval '20 s')";

/// By then every server knows that a worker is back.
const TO_SPREAD: Duration = Duration::from_secs(4);

/// Without these a worker that is cut off holds each query that it has for a quarter of an hour or more.
const TIME_LIMITS: [&str; 2] = ["tcp_user_timeout", "keepalives_idle"];

pub struct Worker {
    pub name: String,
    /// The share of the hosts and switches whose reports it has.
    pub share: f64,
    /// When it was last measured.
    pub bytes: Option<u64>,
    pub down_since: Option<Time>,
}

/// Each worker's answer, or why it gave none.
async fn ask_each(executor: impl PgExecutor<'_>, query: &str) -> Result<BTreeMap<String, Result<String, String>>> {
    let ask = "SELECT nodename || ':' || nodeport, success, coalesce(result, '') FROM run_command_on_workers($1)";
    let rows: Vec<(String, bool, String)> = sqlx::query_as(ask).bind(query).fetch_all(executor).await?;
    Ok(rows.into_iter().map(|(worker, is_up, said)| (worker, if is_up { Ok(said) } else { Err(said) })).collect())
}

/// What is wrong with a cluster's settings, each with the fix.
async fn warnings(connection: &mut PgConnection) -> Result<Vec<String>> {
    if citus::workers(connection).await?.is_empty() {
        return Ok(Vec::new());
    }
    // It is hidden from a user who is neither a superuser nor in pg_read_all_settings.
    let settings = sqlx::query_scalar("SELECT setting FROM pg_settings WHERE name = 'citus.node_conninfo'");
    let settings: Option<String> = settings.fetch_optional(connection).await?;
    let lacks_limits = settings.is_some_and(|own| TIME_LIMITS.iter().any(|name| !own.contains(name)));
    Ok(Vec::from_iter(lacks_limits.then(|| {
        "a worker that is cut off would hold up the others; on the coordinator, add \"keepalives_idle=3 \
         keepalives_interval=2 tcp_user_timeout=10000\" to citus.node_conninfo"
            .into()
    })))
}

/// What `doctor` says of a cluster.
#[derive(Default)]
pub struct Cluster {
    /// Each worker, and why it does not answer if it does not.
    pub workers: Vec<(String, Option<String>)>,
    pub warnings: Vec<String>,
}

/// `None` without Citus.
pub(super) async fn examine(connection: &mut PgConnection) -> Result<Option<Cluster>> {
    if !citus::is_installed(connection).await? {
        return Ok(None);
    }
    super::connect::settle(connection).await?;
    let workers = ask_each(&mut *connection, "SELECT 1").await?.into_iter().map(|(name, said)| (name, said.err()));
    Ok(Some(Cluster { workers: workers.collect(), warnings: warnings(connection).await? }))
}

impl Store {
    pub fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.layout.borrow())
    }

    pub(super) async fn read_layout(&self, connection: &mut PgConnection) -> Result<()> {
        if self.has_citus {
            let new = Arc::new(Layout::read(connection).await?);
            self.layout.send_if_modified(|old| std::mem::replace(old, Arc::clone(&new)) != new);
        }
        Ok(())
    }

    /// On the seat's connection, since all the others may be waiting for a worker that has gone.
    pub async fn renew_layout(&self, seat: &mut Seat) -> Result<()> {
        self.read_layout(&mut seat.connection).await
    }

    /// Ends when a worker goes down. Work that began before then may wait for it for a long time.
    pub async fn worker_lost(&self) {
        let before = self.layout();
        let has_more = |now: &Arc<Layout>| now.down.iter().any(|one| !before.down.contains(one));
        self.layout.subscribe().wait_for(has_more).await.ok();
    }

    /// Asks each worker, and records those that have gone or come back. `last_up` is when all were last asked. The minutes
    /// of an outage and the `margin` before it are summarised again when it ends.
    pub async fn check_workers(&self, last_up: Time, margin: Duration) -> Result<()> {
        let answers = ask_each(&self.pool, UNFINISHED).await?;
        let all_answer = answers.values().all(Result::is_ok);
        if all_answer && answers.values().flatten().any(|count| count != "0") {
            // Only a superuser may. Citus also does it by itself, each minute.
            sqlx::query("SELECT recover_prepared_transactions()").execute(&self.pool).await.ok();
        }
        let layout = self.layout();
        // While another is down, a worker that is well can have a transaction that waits for that one.
        let is_down = |(worker, said): &(&String, &Result<String, String>)| {
            said.as_ref().map_or(true, |count| count != "0" && (all_answer || layout.check(worker).is_err()))
        };
        let down: Vec<&String> = answers.iter().filter(is_down).map(|(worker, _)| worker).collect();
        if down.is_empty() && layout.is_whole() {
            return Ok(());
        }
        let now = terminal::now();
        let mut transaction = self.pool.begin().await?;
        let begin = format!(
            "INSERT INTO worker_outages SELECT worker, $2, NULL, hashes FROM ({WORKERS}) AS nodes WHERE worker = ANY($1)
             ON CONFLICT DO NOTHING RETURNING worker"
        );
        let begin = sqlx::query_scalar(AssertSqlSafe(begin)).bind(&down).bind(Stamp(last_up));
        let gone: BTreeSet<String> = begin.fetch_all(&mut *transaction).await?.into_iter().collect();
        let end =
            "UPDATE worker_outages SET finish = $2 WHERE finish IS NULL AND worker <> ALL($1) RETURNING worker, start";
        let back: Vec<(String, Stamp)> =
            sqlx::query_as(end).bind(&down).bind(Stamp(now)).fetch_all(&mut *transaction).await?;
        for (_, Stamp(start)) in &back {
            let during = Span::new((*start - margin).floor(MINUTE), now + TO_SPREAD);
            mark(&mut *transaction, &marks(during, Redo::All).collect(), during.end).await?;
        }
        transaction.commit().await?;
        gone.iter().for_each(|worker| tracing::warn!("the database's worker {worker} is down"));
        back.iter().for_each(|(worker, _)| tracing::info!("the database's worker {worker} is back"));
        Ok(())
    }

    /// At any time from `since` on.
    pub async fn was_a_worker_down(&self, since: Time) -> Result<bool> {
        let select =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM worker_outages WHERE finish IS NULL OR finish > $1)");
        Ok(select.bind(Stamp(since)).fetch_one(&self.pool).await?)
    }

    pub async fn measure_workers(&self) -> Result<()> {
        let sizes = ask_each(&self.pool, "SELECT pg_database_size(current_database())").await?;
        let known = sizes.iter().filter_map(|(worker, said)| Some((worker, said.as_ref().ok()?.parse::<i64>().ok()?)));
        let (workers, bytes): (Vec<&String>, Vec<i64>) = known.unzip();
        let put = "INSERT INTO worker_sizes SELECT * FROM unnest($1, $2) ON CONFLICT (worker) DO UPDATE SET bytes = excluded.bytes";
        sqlx::query(put).bind(workers).bind(bytes).execute(&self.pool).await?;
        Ok(())
    }

    /// In order of their names. A single PostgreSQL has none.
    pub async fn workers(&self) -> Result<Vec<Worker>> {
        if !self.has_citus {
            return Ok(Vec::new());
        }
        let select = format!(
            "SELECT worker, (SELECT coalesce(sum(upper(part) - lower(part)), 0) FROM unnest(hashes) AS part)::float8 / 2 ^ 32,
                bytes, (SELECT start FROM worker_outages WHERE worker = nodes.worker AND finish IS NULL)
             FROM ({WORKERS}) AS nodes LEFT JOIN worker_sizes USING (worker) ORDER BY worker"
        );
        let rows = sqlx::query_as(AssertSqlSafe(select)).fetch_all(&self.pool).await?;
        let worker = |(name, share, bytes, since): (String, f64, Option<i64>, Option<Stamp>)| Worker {
            name,
            share,
            bytes: bytes.map(i64::unsigned_abs),
            down_since: since.map(|stamp| stamp.0),
        };
        Ok(rows.into_iter().map(worker).collect())
    }

    pub async fn cluster_warnings(&self) -> Result<Vec<String>> {
        if self.has_citus { warnings(&mut *self.pool.acquire().await?).await } else { Ok(Vec::new()) }
    }
}
