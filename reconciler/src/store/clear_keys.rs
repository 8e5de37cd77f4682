//! The part of migration 12 that SQL cannot do: encrypts the routing keys that earlier releases kept in clear, and
//! erases the copies.

use anyhow::Result;
use sqlx::PgConnection;

use super::outbox::set_routing_key;
use super::vault::Vault;
use super::{Lock, Store};

const HAS_COLUMN: &str =
    "SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('outbox') AND attname = 'routing_key')";

/// A dropped column stays in the table's files until they are written anew. The empty table says that the rest of the
/// erasing is still to do, should the server stop before that.
const REWRITE: &str = "CLUSTER outbox USING outbox_pkey; CREATE TABLE keys_to_erase ()";

/// A switch fills the rest of a segment with zeros, but does nothing in one that is empty.
const NEXT_SEGMENT: &str = "SELECT pg_logical_emit_message(false, 'reconcile', ''), pg_switch_wal()";

/// The rows' ids with their keys; `None` once they have been converted.
pub(super) async fn clear_keys(connection: &mut PgConnection) -> Result<Option<Vec<(i64, String)>>> {
    if !sqlx::query_scalar::<_, bool>(HAS_COLUMN).fetch_one(&mut *connection).await? {
        return Ok(None);
    }
    let select = sqlx::query_as("SELECT id, routing_key FROM outbox WHERE routing_key IS NOT NULL").persistent(false);
    Ok(Some(select.fetch_all(connection).await?))
}

/// The planner's statistics and the write-ahead log have copies too. It takes a superuser.
async fn erase_copies(connection: &mut PgConnection) -> Result<()> {
    // A checkpoint keeps old segments to use again, with all that is in them, so each is then overwritten.
    for statement in ["VACUUM FULL pg_statistic", NEXT_SEGMENT, "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(&mut *connection).await?;
    }
    let segments: i64 = sqlx::query_scalar("SELECT count(*) FROM pg_ls_waldir()").fetch_one(&mut *connection).await?;
    for _ in 0..segments {
        sqlx::raw_sql(NEXT_SEGMENT).execute(&mut *connection).await?;
    }
    Ok(())
}

impl Store {
    /// It can be interrupted. Only in the private database does it touch more than Reconcile's own tables.
    pub async fn encrypt_clear_keys(&self, vault: &Vault, is_private: bool) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(Lock::Converting.key()).execute(&mut *transaction).await?;
        if let Some(keys) = clear_keys(&mut transaction).await? {
            sqlx::raw_sql("ALTER TABLE outbox DROP routing_key").execute(&mut *transaction).await?;
            for (id, key) in &keys {
                set_routing_key(&mut *transaction, *id, &vault.encrypt(key)).await?;
            }
            if !keys.is_empty() {
                tracing::info!("encrypting the routing keys in the database; earlier backups still have them in clear");
                sqlx::raw_sql(REWRITE).execute(&mut *transaction).await?;
            }
        }
        transaction.commit().await?;

        let mut connection = self.pool.acquire().await?;
        let is_due = sqlx::query_scalar("SELECT to_regclass('keys_to_erase') IS NOT NULL").persistent(false);
        if is_due.fetch_one(&mut *connection).await? {
            if is_private {
                erase_copies(&mut connection).await?;
            }
            sqlx::raw_sql("DROP TABLE IF EXISTS keys_to_erase").execute(&mut *connection).await?;
        }
        Ok(())
    }
}
