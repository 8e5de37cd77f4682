//! `reconcile import`: another inventory, written as configuration.

mod containerlab;
mod gnmic;
mod inventory;
mod netbox;
mod sheet;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use ledger::model::text::{count, printable};
use terminal::{BadInput, print, print_json};

use crate::config::sources::{self, Source};
use crate::config::{Config, Mistake, Mistakes};
use inventory::Inventory;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    from: From,
    /// The configuration that will include the result: what it has is left out, and the two are checked together
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write this file, which must be new or from an earlier import [default: standard output]
    #[arg(long, short, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The site of the switches that name none
    #[arg(long, global = true, value_name = "NAME")]
    site: Option<String>,
}

#[derive(Subcommand)]
enum From {
    /// NetBox's active switches, their sites' prefixes and the links between them
    Netbox(netbox::Options),
    /// A gnmic configuration or targets file
    Gnmic { file: PathBuf },
    /// A containerlab topology
    Containerlab { file: PathBuf },
    /// A table of switches or of links, with a heading for each column
    Csv { file: PathBuf },
}

const MARK: &str = "# Written by `reconcile import`, which replaces it when it is run again.\n";

fn yaml(source: &Source) -> Result<serde_json::Value, Mistakes> {
    serde_saphyr::from_str(&source.text).map_err(|error| {
        let line = error.location().and_then(|place| place.line().try_into().ok()).unwrap_or(1);
        // The parser's own words may quote the line, and a password with it.
        Mistakes(vec![Mistake {
            file: source.path.display().to_string(),
            line,
            cause: "this is not valid YAML, or repeats a key".into(),
        }])
    })
}

/// All at once, so that a reload never finds half of it.
fn write(path: &Path, text: &str) -> Result<()> {
    if path.exists() && !sources::read_text(path).is_ok_and(|old| old.is_empty() || old.starts_with(MARK.trim_end())) {
        return Err(BadInput(format!(
            "{} is not from an import, so it is left alone; name another file",
            path.display()
        ))
        .into());
    }
    let temporary = path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
    let written = std::fs::File::create(&temporary)
        .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.and_then(|()| std::fs::rename(&temporary, path)).with_context(|| format!("cannot write {}", path.display()))
}

pub async fn import(options: &Options, json: bool) -> Result<()> {
    let mut base = options.config.as_deref().map(sources::read).transpose()?.map(|(all, _)| all).unwrap_or_default();
    let replaced = options.output.as_ref().and_then(|path| path.canonicalize().ok());
    base.retain(|source| replaced.is_none() || source.path.canonicalize().ok() != replaced);
    let mut inventory = Inventory::beside(&base, options.site.clone());
    let read = |path: &PathBuf| sources::read_text(path).map(|text| Source { path: path.clone(), text });
    match &options.from {
        From::Netbox(netbox) => netbox::read(netbox, &mut inventory).await?,
        From::Gnmic { file } => gnmic::read(&read(file)?, &mut inventory)?,
        From::Containerlab { file } => containerlab::read(&read(file)?, &mut inventory)?,
        From::Csv { file } => sheet::read(&read(file)?, &mut inventory)?,
    }
    inventory.note_bare_sites();
    let (text, [sites, switches, links], mut notes) =
        (MARK.to_owned() + &inventory.toml(), inventory.counts(), inventory.notes());
    // Links alone cannot be checked without their switches.
    if !base.is_empty() || switches > 0 {
        base.push(Source { path: options.output.clone().unwrap_or("the result".into()), text: text.clone() });
        let mistakes = Config::parse(&base).err().map(|mistakes| mistakes.0).unwrap_or_default();
        let mut causes = std::collections::BTreeSet::new();
        notes.extend(
            mistakes.iter().filter(|one| causes.insert(&one.cause)).take(20).map(|one| format!("still to do: {one}")),
        );
    }
    options.output.iter().try_for_each(|path| write(path, &text))?;
    if json {
        return print_json(
            &serde_json::json!({ "sites": sites, "switches": switches, "links": links, "notes": notes, "toml": text }),
        );
    }
    notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
    eprintln!(
        "{}, {switches} {} and {}.",
        count(sites, "site"),
        if switches == 1 { "switch" } else { "switches" },
        count(links, "link")
    );
    if options.output.is_none() { print(&text) } else { Ok(()) }
}
