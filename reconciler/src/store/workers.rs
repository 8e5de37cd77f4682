//! Whether each worker of a Citus cluster is up, when it was not, and its size.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::findings::database::Outage;
use ledger::model::text::printable;
use ledger::model::time::{MINUTE, Span, Time};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgExecutor};

use super::citus::{Layout, WORKERS};
use super::due::{Redo, mark, marks};
use super::timestamp::Stamp;
use super::write::column;
use super::{Seat, Store, WorkerDown};
use crate::failure::describe;

/// Counts the transactions that the coordinator has not told the worker the end of. Their rows may have been acknowledged,
/// and are unseen. The series is too long for its memory and goes to a file, so that a full disk fails it.
const PROBE: &str = "
    SELECT CASE WHEN current_setting('transaction_read_only')::boolean THEN 'it is read-only' ELSE count(*)::text END
    FROM pg_prepared_xacts WHERE gid LIKE 'citus%' AND database = current_database()
        AND prepared < greatest(pg_postmaster_start_time(), now() - interval '20 s')
    HAVING (SELECT count(*) FROM set_config('work_mem', '64kB', true) AS limited, generate_series(length(limited), 10000)) > 0";

/// Citus tells a client only that it failed to connect, and writes the reason in the coordinator's log.
pub const CHECK_THE_WORKER: &str = "see its log and the coordinator's, and whether it runs, can be written to, lets this \
                                    user in from the coordinator, and has disk and connections left";

/// By then every server knows that a worker is back.
const TO_SPREAD: Duration = Duration::from_secs(4);

pub struct Worker {
    pub name: String,
    /// The share of the hosts and switches whose reports it has.
    pub share: f64,
    /// When it was last measured.
    pub bytes: Option<u64>,
}

/// Each worker's answer, or why it gave none.
pub(super) async fn ask_each(
    executor: impl PgExecutor<'_>,
    query: &str,
) -> Result<BTreeMap<String, Result<String, String>>> {
    let ask = "SELECT nodename || ':' || nodeport, success, coalesce(result, '') FROM run_command_on_workers($1)";
    let rows: Vec<(String, bool, String)> = sqlx::query_as(ask).bind(query).fetch_all(executor).await?;
    Ok(rows
        .into_iter()
        .map(|(worker, is_up, said)| (worker, if is_up { Ok(said) } else { Err(printable(&said)) }))
        .collect())
}

/// For each worker, how many of its transactions are unfinished, or why it cannot be used.
pub(super) async fn probe_each(executor: impl PgExecutor<'_>) -> Result<BTreeMap<String, Result<u64, String>>> {
    let count = |said: String| said.parse().map_err(|_| said);
    Ok(ask_each(executor, PROBE).await?.into_iter().map(|(worker, said)| (worker, said.and_then(count))).collect())
}

/// Returns the workers of the rows that were written.
async fn record(executor: impl PgExecutor<'_>, outages: &[Outage], on_conflict: &str) -> Result<Vec<String>> {
    let insert = format!(
        "INSERT INTO worker_outages SELECT DISTINCT ON (worker, start) worker, start, finish, reason, hashes
         FROM unnest($1, $2, $3, $4) AS new (worker, start, finish, reason) JOIN ({WORKERS}) AS nodes USING (worker)
         ON CONFLICT {on_conflict} RETURNING worker"
    );
    let insert = sqlx::query_scalar(AssertSqlSafe(insert))
        .bind(column(outages, |one| one.worker.as_str()))
        .bind(column(outages, |one| Stamp(one.start)))
        .bind(column(outages, |one| one.finish.map(Stamp)))
        .bind(column(outages, |one| one.reason.as_str()));
    Ok(insert.fetch_all(executor).await?)
}

impl Seat {
    /// Of workers that are up, and have not taken this server's reports until now.
    pub async fn note_stalls(&mut self, stalls: &[Outage]) -> Result<()> {
        let extend = "(worker, start) DO UPDATE SET finish = excluded.finish, reason = excluded.reason WHERE worker_outages.finish IS NOT NULL";
        record(&mut self.connection, stalls, extend).await.map(drop)
    }
}

/// A connection of its own, since all of the pool's may be waiting for the worker that has gone.
pub struct Probe(PgConnection);

impl Probe {
    /// Asks each worker, and records those that have gone or come back. `last_up` is when all were last asked. The minutes
    /// of an outage and the `margin` before it are summarised again when it ends.
    pub async fn check(&mut self, layout: &Layout, last_up: Time, margin: Duration) -> Result<()> {
        let answers = probe_each(&mut self.0).await?;
        let all_answer = answers.values().all(Result::is_ok);
        if all_answer && answers.values().flatten().any(|&count| count > 0) {
            // Only a superuser may. Citus also does it by itself, each minute.
            sqlx::query("SELECT recover_prepared_transactions()").execute(&mut self.0).await.ok();
        }
        let outage = |(worker, said): (String, Result<u64, String>)| {
            // While another is down, a worker that is well can have a transaction that waits for that one.
            let is_unfinished = |count: u64| count > 0 && (all_answer || layout.check(&worker).is_err());
            let reason = match said {
                Ok(count) => {
                    is_unfinished(count).then(|| "it has transactions that Citus has yet to recover".into())?
                }
                Err(why) => why,
            };
            Some(Outage { worker, start: last_up, finish: None, reason })
        };
        let members: Vec<String> = answers.keys().cloned().collect();
        let down: Vec<Outage> = answers.into_iter().filter_map(outage).collect();
        if down.is_empty() && layout.is_whole() {
            return Ok(());
        }
        let now = terminal::now();
        let mut transaction = self.0.begin().await?;
        let gone = record(&mut *transaction, &down, "DO NOTHING").await?;
        let end =
            "UPDATE worker_outages SET finish = $2 WHERE finish IS NULL AND worker <> ALL($1) RETURNING worker, start";
        let end = sqlx::query_as(end).bind(column(&down, |one| one.worker.as_str())).bind(Stamp(now));
        let back: Vec<(String, Stamp)> = end.fetch_all(&mut *transaction).await?;
        for (_, Stamp(start)) in &back {
            let during = Span::new((*start - margin).floor(MINUTE), now + TO_SPREAD);
            mark(&mut *transaction, &marks(during, Redo::All).collect(), during.end).await?;
        }
        transaction.commit().await?;
        for Outage { worker, reason, .. } in down.iter().filter(|one| gone.contains(&one.worker)) {
            tracing::warn!("the database's worker {worker} is down: {reason}");
        }
        for (worker, _) in &back {
            let fate = if members.contains(worker) { "is back" } else { "is no longer in the cluster" };
            tracing::info!("the database's worker {worker} {fate}");
        }
        Ok(())
    }

    pub async fn measure(&mut self) -> Result<()> {
        let sizes = ask_each(&mut self.0, "SELECT pg_database_size(current_database())").await?;
        let known = sizes.iter().filter_map(|(worker, said)| Some((worker, said.as_ref().ok()?.parse::<i64>().ok()?)));
        let (workers, bytes): (Vec<&String>, Vec<i64>) = known.unzip();
        let put = "INSERT INTO worker_sizes SELECT * FROM unnest($1, $2) ON CONFLICT (worker) DO UPDATE SET bytes = excluded.bytes";
        sqlx::query(put).bind(workers).bind(bytes).execute(&mut self.0).await?;
        Ok(())
    }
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

    /// Gives `work` up if a worker goes down meanwhile, since it may wait for that worker for as long as it is.
    pub async fn unless_a_worker_goes<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut layout = self.layout.subscribe();
        let before = Arc::clone(&layout.borrow_and_update());
        let gone = async {
            while layout.changed().await.is_ok() {
                if let Some((worker, _)) = layout.borrow().down.iter().find(|one| !before.down.contains(one)) {
                    return Some(WorkerDown(worker.clone()));
                }
            }
            None
        };
        tokio::select! {
            outcome = work => outcome,
            Some(worker) = gone => Err(worker.into()),
        }
    }

    /// For a part of `status` or `/metrics`, which must answer while a worker fails. `None` if it could not be had from a cluster.
    pub async fn if_workers_answer<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        match self.unless_a_worker_goes(work).await {
            Err(error) if self.layout().is_distributed() && (error.is::<WorkerDown>() || error.is::<sqlx::Error>()) => {
                tracing::warn!("a part of the status is left out: {}", describe(&*error));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub async fn probe(&self) -> Result<Probe> {
        let mut connection = super::connect(&self.pool.connect_options()).await?;
        super::connect::settle_for(self.server_id, &mut connection).await?;
        Ok(Probe(connection))
    }

    /// Those that go on, or ended after `since`; in order of their starts.
    pub async fn outages(&self, since: Time) -> Result<Vec<Outage>> {
        let select = "SELECT worker, start, finish, reason FROM worker_outages WHERE finish IS NULL OR finish > $1 ORDER BY start";
        let rows = sqlx::query_as(select).bind(Stamp(since)).fetch_all(&self.pool).await?;
        let outage = |(worker, Stamp(start), finish, reason): (_, _, Option<Stamp>, _)| Outage {
            worker,
            start,
            finish: finish.map(|stamp| stamp.0),
            reason,
        };
        Ok(rows.into_iter().map(outage).collect())
    }

    /// In order of their names. A single PostgreSQL has none.
    pub async fn workers(&self) -> Result<Vec<Worker>> {
        if !self.has_citus {
            return Ok(Vec::new());
        }
        let select = format!(
            "SELECT worker, (SELECT coalesce(sum(upper(part) - lower(part)), 0) FROM unnest(hashes) AS part)::float8 / 2 ^ 32,
                bytes
             FROM ({WORKERS}) AS nodes LEFT JOIN worker_sizes USING (worker) ORDER BY worker"
        );
        let rows = sqlx::query_as(AssertSqlSafe(select)).fetch_all(&self.pool).await?;
        let worker = |(name, share, bytes): (String, f64, Option<i64>)| Worker {
            name,
            share,
            bytes: bytes.map(i64::unsigned_abs),
        };
        Ok(rows.into_iter().map(worker).collect())
    }
}
