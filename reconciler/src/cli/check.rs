//! `reconcile check`.

use std::path::Path;

use anyhow::Result;
use ledger::model::text::{count, printable};
use serde_json::json;
use terminal::{print, print_json};

use crate::config::{Config, Mistakes};

pub fn check(path: &Path, json: bool) -> Result<()> {
    let config = match Config::load(path) {
        Ok(config) => config,
        Err(error) => {
            if let Some(Mistakes(mistakes)) = error.downcast_ref().filter(|_| json) {
                print_json(&json!({ "ok": false, "mistakes": mistakes }))?;
            }
            return Err(error);
        }
    };
    let (sites, switches, links) = (config.sites.len(), config.switches.len(), config.topology.links().len());
    if json {
        let warnings = &config.warnings;
        return print_json(
            &json!({ "ok": true, "mistakes": [], "warnings": warnings, "sites": sites, "switches": switches, "links": links }),
        );
    }
    config.warnings.iter().for_each(|warning| terminal::remark!("warning: {warning}"));
    let switches = count(switches, "switch");
    print(&format!(
        "{} is valid: {}, {switches}, {}.\n",
        printable(&path.to_string_lossy()),
        count(sites, "site"),
        count(links, "link")
    ))
}
