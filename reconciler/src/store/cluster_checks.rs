//! Whether a Citus cluster is set up as it must be.

use anyhow::{Result, ensure};
use ledger::model::text::some_of;
use sqlx::{AssertSqlSafe, PgConnection};

use super::citus;
use super::workers::{ask_each, probe_each};

/// Each setting that every node needs: its name, an SQL condition on its `value`, what to set it to, and what goes wrong otherwise.
const SETTINGS: [[&str; 4]; 6] = [
    ["max_connections", "value::int >= 60", "40 for each server and 20 more", "servers will be turned away"],
    ["max_locks_per_transaction", "value::int >= 512", "1024", "moving or backing up many hours will fail"],
    ["wal_level", "value = 'logical'", "logical", "a worker cannot be added without stopping writes"],
    ["tcp_user_timeout", "value <> '0'", "10000", "a node that is cut off will hold locks for long"],
    ["tcp_keepalives_idle", "value::int BETWEEN 1 AND 60", "3", "a node that is cut off will hold locks for long"],
    // It is hidden from a user who is neither a superuser nor in pg_read_all_settings, and then passes.
    [
        "citus.node_conninfo",
        "value ~ 'tcp_user_timeout' AND value ~ 'keepalives_idle'",
        "'sslmode=require keepalives_idle=3 keepalives_interval=2 tcp_user_timeout=10000'",
        "queries will wait long for a node that is cut off",
    ],
];

#[derive(Default)]
pub struct Cluster {
    /// Each worker, and why it cannot be used if it cannot.
    pub workers: Vec<(String, Option<String>)>,
    /// The workers that are up, but lack tables that should be there.
    pub without_reports: Vec<String>,
    /// Each with the fix.
    pub warnings: Vec<String>,
}

/// A worker has tables of the same names as the coordinator's, which hold only a part or nothing.
pub(super) async fn refuse_a_worker(connection: &mut PgConnection) -> Result<()> {
    if citus::is_installed(connection).await? {
        let group: i32 = sqlx::query_scalar("SELECT groupid FROM pg_dist_local_group").fetch_one(connection).await?;
        ensure!(group == 0, "database_url names a worker of a Citus cluster; put the coordinator there");
    }
    Ok(())
}

async fn warnings(connection: &mut PgConnection) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for [name, is_right, wanted, harm] in SETTINGS {
        // Over a Unix socket a setting of TCP shows as 0, but for the value that it would be reset to.
        let is_wrong = format!(
            "SELECT count(*) FROM (SELECT reset_val AS value FROM pg_settings WHERE name = '{name}') AS own WHERE NOT ({is_right})"
        );
        let here: i64 = sqlx::query_scalar(AssertSqlSafe(is_wrong.as_str())).fetch_one(&mut *connection).await?;
        let there =
            ask_each(&mut *connection, &is_wrong).await?.into_iter().filter(|(_, said)| said.as_deref() == Ok("1"));
        let nodes: Vec<String> =
            (here > 0).then(|| "the coordinator".into()).into_iter().chain(there.map(|(worker, _)| worker)).collect();
        warnings
            .extend((!nodes.is_empty()).then(|| format!("set {name} to {wanted} on {}, or {harm}", some_of(&nodes))));
    }
    warnings.extend(apart(connection).await?);
    Ok(warnings)
}

/// Workers connect to each other and to the coordinator only when pieces are moved, which would then be tried for ever.
async fn apart(connection: &mut PgConnection) -> Result<Option<String>> {
    let select = "SELECT from_nodename || ':' || from_nodeport, to_nodename || ':' || to_nodeport
                  FROM citus_check_cluster_node_health() WHERE result IS NOT TRUE ORDER BY 1, 2";
    let apart: Vec<(String, String)> = sqlx::query_as(select).fetch_all(&mut *connection).await?;
    let own = "SELECT nodename || ':' || nodeport FROM pg_dist_node WHERE groupid = 0 AND noderole = 'primary'";
    let own: Option<String> = sqlx::query_scalar(own).fetch_optional(connection).await?;
    if let Some(own) = own.filter(|own| apart.contains(&(own.clone(), own.clone()))) {
        return Ok(Some(format!(
            "Citus cannot log in to the coordinator at {own}, so a worker cannot be added; if the coordinator has another \
             address now, give that to citus_set_coordinator_host, and otherwise check its .pgpass and pg_hba.conf"
        )));
    }
    let pairs: Vec<String> = apart.iter().map(|(from, to)| format!("{from} to {to}")).collect();
    Ok((!pairs.is_empty()).then(|| {
        format!(
            "Citus cannot log in from {}, so a worker cannot be added; check .pgpass on the first and pg_hba.conf on the second",
            some_of(&pairs)
        )
    }))
}

async fn without_reports(connection: &mut PgConnection) -> Result<Vec<String>> {
    let select = "SELECT DISTINCT nodename || ':' || nodeport
                  FROM pg_dist_partition, run_command_on_placements(logicalrelid, $$SELECT to_regclass('%s') IS NULL$$)
                  WHERE logicalrelid = to_regclass('host_reports') AND result = 't' ORDER BY 1";
    Ok(sqlx::query_scalar(select).fetch_all(connection).await?)
}

/// Each worker, and why it cannot be used if it cannot. A single PostgreSQL has none.
pub(super) async fn workers(connection: &mut PgConnection) -> Result<Vec<(String, Option<String>)>> {
    if !citus::is_installed(connection).await? {
        return Ok(Vec::new());
    }
    refuse_a_worker(connection).await?;
    super::connect::settle(connection).await?;
    Ok(probe_each(connection).await?.into_iter().map(|(name, said)| (name, said.err())).collect())
}

pub(super) async fn examine(connection: &mut PgConnection) -> Result<Cluster> {
    let workers = workers(connection).await?;
    if workers.is_empty() || workers.iter().any(|(_, why)| why.is_some()) {
        return Ok(Cluster { workers, ..Cluster::default() });
    }
    let without_reports = without_reports(connection).await?;
    Ok(Cluster { workers, without_reports, warnings: warnings(connection).await? })
}
