//! `reconcile backup` and `reconcile restore`.

use std::path::PathBuf;

use anyhow::Result;
use ledger::model::text::{printable, volume};
use serde_json::json;
use terminal::{print, print_json};

use crate::config::Config;
use crate::store::backup::Database;

#[derive(clap::Args)]
pub struct Options {
    file: PathBuf,
    /// It says which database
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where the private PostgreSQL lives [default: as for serve]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Options {
    async fn with<T>(&self, must_exist: bool, work: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let (config, folder) =
            (Config::load(&self.config)?, self.data_dir.clone().unwrap_or_else(crate::server::default_data_dir));
        let database = Database::open(config.database_url.as_deref(), &folder, must_exist).await?;
        let outcome = work(&database).await;
        database.close().await;
        outcome
    }

    pub async fn back_up(&self, as_json: bool) -> Result<()> {
        let (bytes, file) =
            (self.with(true, async |own| own.back_up(&self.file).await).await?, self.file.to_string_lossy());
        let words =
            format!("Wrote {} to {}. The configuration and its keys are not in it.\n", volume(bytes), printable(&file));
        if as_json { print_json(&json!({ "file": file, "bytes": bytes })) } else { print(&words) }
    }

    pub async fn restore(&self, as_json: bool) -> Result<()> {
        self.with(false, async |own| own.restore(&self.file).await).await?;
        if as_json {
            print_json(&json!({ "file": self.file.to_string_lossy() }))
        } else {
            print("Restored. Start the server.\n")
        }
    }
}
