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
    /// The configuration file, which says which database to use
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where the private PostgreSQL lives [default: as for serve]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Written {
    file: String,
    bytes: u64,
    /// In clear. No server of this release has started on the database yet.
    has_routing_keys: bool,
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
        let work = async |own: &Database| {
            Ok(Written {
                file: self.file.to_string_lossy().into(),
                has_routing_keys: own.has_clear_keys().await?,
                bytes: own.back_up(&self.file).await?,
            })
        };
        let written = self.with(true, work).await?;
        if as_json {
            return print_json(&written);
        }
        let secrets = if written.has_routing_keys {
            "The configuration is not in it.\nIt has PagerDuty's routing keys in clear, as an earlier release stored them. \
             Keep it secret."
        } else {
            "The configuration and its keys are not in it."
        };
        print(&format!("Wrote {} to {}. {secrets}\n", volume(written.bytes), printable(&written.file)))
    }

    pub async fn restore(&self, as_json: bool) -> Result<()> {
        // Before a private database is made for it.
        let unreadable = |error| terminal::BadInput(format!("cannot read {}: {error}", self.file.display()));
        std::fs::File::open(&self.file).map_err(unreadable)?;
        self.with(false, async |own| own.restore(&self.file).await).await?;
        if as_json {
            print_json(&json!({ "file": self.file.to_string_lossy() }))
        } else {
            print(
                "Restored. Start the server.\nIt does not know of incidents that were opened after the backup: resolve those in PagerDuty.\n",
            )
        }
    }
}
