//! What the latest check for findings saw, for the servers that did not make it.

use anyhow::Result;

use super::Store;

impl Store {
    pub async fn latest_check(&self) -> Result<Option<Vec<u8>>> {
        let body = sqlx::query_scalar("SELECT body FROM latest_check").fetch_optional(&self.pool).await?;
        Ok(body.flatten())
    }

    pub async fn set_latest_check(&self, body: &[u8]) -> Result<()> {
        sqlx::query("UPDATE latest_check SET body = $1").bind(body).execute(&self.pool).await?;
        Ok(())
    }
}
