//! Has Citus spread the large tables over its workers, and asks it where each row is. All else stays on the coordinator.
//!
//! Reports are distributed by their source, so that all of a source's are together, and summaries by their shard.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ledger::model::time::Time;
use ledger::summary::shards::SHARDS;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::Lock;
use super::timestamp::Stamp;

/// Each with its distribution column, and the table that it is colocated with.
const DISTRIBUTED: [[&str; 3]; 6] = [
    ["host_reports", "source", "none"],
    ["switch_reports", "source", "host_reports"],
    ["long_reports", "source", "host_reports"],
    ["sealed_reports", "source", "host_reports"],
    ["flow_reports", "source", "host_reports"],
    ["summaries", "shard", "none"],
];

/// Citus deadlocks with itself if it attaches a partition that has an index on an expression over several connections.
pub(super) const ONE_AT_A_TIME: &str = "SET LOCAL citus.multi_shard_modify_mode = 'sequential'";

/// Each worker's name, and the hashes of the sources that it has, as a multirange.
pub(super) const WORKERS: &str = "
    SELECT nodename || ':' || nodeport AS worker, coalesce((
        SELECT range_agg(int8range(shardminvalue::bigint, shardmaxvalue::bigint, '[]'))
        FROM pg_dist_shard JOIN pg_dist_placement AS placed USING (shardid)
        WHERE logicalrelid = to_regclass('host_reports') AND placed.groupid = node.groupid
    ), '{}') AS hashes
    FROM pg_dist_node AS node WHERE isactive AND noderole = 'primary' AND groupid <> 0";

const PLACES: &str = "
    SELECT logicalrelid = 'summaries'::regclass, shardminvalue::integer, nodename || ':' || nodeport
    FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)
    WHERE logicalrelid IN ('host_reports'::regclass, 'summaries'::regclass) ORDER BY 2";

#[derive(Debug, thiserror::Error)]
#[error("this needs data on the database's worker {0}, which is down; `reconcile status` says why")]
pub struct WorkerDown(pub String);

/// Where the rows are. For a single PostgreSQL it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The lowest hash of each part of the reports, in order, with its worker.
    parts: Vec<(i32, String)>,
    /// The worker that has each shard's summaries.
    shards: Vec<String>,
    /// Each with when it was last up.
    pub down: Vec<(String, Time)>,
}

fn part_of(parts: &[(i32, String)], hash: i32) -> usize {
    parts.partition_point(|(lowest, _)| *lowest <= hash).saturating_sub(1)
}

impl Layout {
    pub fn is_distributed(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.down.is_empty()
    }

    /// Sources in one part are in one table of a worker.
    pub(super) fn part_of(&self, hash: i32) -> usize {
        part_of(&self.parts, hash)
    }

    pub(super) fn worker_of(&self, hash: i32) -> &str {
        self.parts.get(self.part_of(hash)).map_or("", |(_, worker)| worker)
    }

    pub fn check(&self, worker: &str) -> Result<(), WorkerDown> {
        if self.down.iter().any(|(own, _)| own == worker) { Err(WorkerDown(worker.into())) } else { Ok(()) }
    }

    pub fn check_all(&self) -> Result<(), WorkerDown> {
        self.down.iter().try_for_each(|(worker, _)| self.check(worker))
    }

    pub(super) fn check_shard(&self, shard: i16) -> Result<(), WorkerDown> {
        let worker = usize::try_from(shard).ok().and_then(|place| self.shards.get(place));
        worker.map_or(Ok(()), |worker| self.check(worker))
    }

    /// Whether that shard's summaries can be read and written.
    pub fn has_shard(&self, shard: i16) -> bool {
        self.check_shard(shard).is_ok()
    }

    pub(super) async fn read(connection: &mut PgConnection) -> Result<Self> {
        let places: Vec<(bool, i32, String)> = sqlx::query_as(PLACES).fetch_all(&mut *connection).await?;
        let of = |summaries: bool| -> Vec<(i32, String)> {
            let own = places.iter().filter(|(is_summary, ..)| *is_summary == summaries);
            own.map(|(_, lowest, worker)| (*lowest, worker.clone())).collect()
        };
        let of_summaries = of(true);
        let hashes = sqlx::query_scalar("SELECT hashint2(shard::smallint) FROM generate_series(0, $1 - 1) AS shard");
        let hashes: Vec<i32> = hashes.bind(i32::from(SHARDS)).fetch_all(&mut *connection).await?;
        let worker = |hash| Some(of_summaries.get(part_of(&of_summaries, hash))?.1.clone());
        let down = sqlx::query_as("SELECT worker, start FROM worker_outages WHERE finish IS NULL ORDER BY worker");
        let down: Vec<(String, Stamp)> = down.fetch_all(connection).await?;
        Ok(Self {
            parts: of(false),
            shards: hashes.into_iter().filter_map(worker).collect(),
            down: down.into_iter().map(|(worker, Stamp(since))| (worker, since)).collect(),
        })
    }
}

pub(super) async fn is_installed(connection: &mut PgConnection) -> Result<bool> {
    let select = sqlx::query_scalar("SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')");
    Ok(select.fetch_one(connection).await?)
}

async fn workers(connection: &mut PgConnection) -> Result<Vec<String>> {
    let select = format!("SELECT worker FROM ({WORKERS}) AS nodes ORDER BY worker");
    Ok(sqlx::query_scalar(AssertSqlSafe(select)).fetch_all(connection).await?)
}

/// Moves the tables that are still on the coordinator to its workers, if it has any: all of them, or none.
pub(super) async fn distribute(connection: &mut PgConnection) -> Result<()> {
    let mut transaction = connection.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(Lock::Making.key()).execute(&mut *transaction).await?;
    let done = sqlx::query_scalar("SELECT logicalrelid::text FROM pg_dist_partition WHERE partmethod = 'h'");
    let done: BTreeSet<String> = done.fetch_all(&mut *transaction).await?.into_iter().collect();
    let left: Vec<_> = DISTRIBUTED.into_iter().filter(|[table, ..]| !done.contains(*table)).collect();
    let workers = workers(&mut transaction).await?;
    if !left.is_empty() && !workers.is_empty() {
        tracing::info!("moving the reports to the database's workers: {}", workers.join(", "));
        sqlx::raw_sql(ONE_AT_A_TIME).execute(&mut *transaction).await?;
        for [table, column, beside] in left {
            let distribute = "SELECT create_distributed_table($1::regclass, $2, colocate_with => $3),
                              truncate_local_data_after_distributing_table($1::regclass)";
            let distributed = sqlx::query(distribute).bind(table).bind(column).bind(beside);
            distributed.execute(&mut *transaction).await.with_context(|| format!("cannot move {table}"))?;
        }
    }
    Ok(transaction.commit().await?)
}
