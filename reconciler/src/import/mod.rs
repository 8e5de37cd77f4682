//! `reconcile import`: another inventory, written as configuration.

mod containerlab;
mod document;
mod gnmic;
mod inventory;
mod netbox;
mod notes;
mod prefixes;
mod reach;
mod roles;
mod sheet;
#[cfg(test)]
mod tests;
mod variables;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use ledger::model::text::{count, printable};
use terminal::{BadInput, print, print_json};

use crate::config::Config;
use crate::config::sources::{self, Source};
use inventory::Inventory;
use roles::Roles;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    from: From,
    /// The configuration that will include the result. Entries that it already has are left out, and the two are checked together
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write this file, which must be new or from an earlier import [default: standard output]
    #[arg(long, short, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The site for switches that have none in the inventory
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
    /// A table of switches or of links, with a heading for each column; or NetBox's export of devices or cables
    Csv {
        file: PathBuf,
        #[command(flatten)]
        roles: Roles,
    },
}

const MARK: &str = "# Written by `reconcile import`, which replaces it when it is run again.\n";
const MAX_TO_DO: usize = 20;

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

/// An empty result would replace an earlier one, and take its switches out of the configuration.
fn refuse_nothing(inventory: &Inventory) -> Result<(), BadInput> {
    if !inventory.found_nothing() {
        return Ok(());
    }
    let causes: String = inventory.notes.lines().iter().map(|note| format!("\n  {}", printable(note))).collect();
    Err(BadInput(format!("no switch and no link was found, so nothing is written{causes}")))
}

/// A table has either switches or links, and is imported to a file of its own.
fn refuse_other_kind(path: &Path, old: &str, new: &str) -> Result<(), BadInput> {
    let has = |text: &str, kind: &str| text.lines().any(|line| line == format!("[[{kind}]]"));
    for (lost, kept, words) in [("switch", "link", "switches"), ("link", "switch", "links")] {
        if has(old, lost) && !has(new, lost) && has(new, kept) {
            let path = path.display();
            return Err(BadInput(format!(
                "{path} has {words}, which this would remove; name another file, or delete it"
            )));
        }
    }
    Ok(())
}

/// The mistakes in the configuration with the result, which is last, or else the result's warnings; one of each kind.
fn still_to_do(all: &[Source]) -> Vec<String> {
    let result = all.last().map(|source| source.path.display().to_string());
    let mut mistakes = match Config::parse(all) {
        Ok(config) => config.warnings.into_iter().filter(|one| Some(&one.file) == result.as_ref()).collect(),
        Err(mistakes) => mistakes.0,
    };
    let mut causes = std::collections::BTreeSet::new();
    mistakes.retain(|one| causes.insert(one.cause.clone()));
    let more = mistakes.len().saturating_sub(MAX_TO_DO);
    let rest = (more > 0).then(|| format!("{more} more, which `reconcile check` lists"));
    let listed = mistakes.iter().take(MAX_TO_DO).map(ToString::to_string);
    listed.chain(rest).map(|one| format!("still to do: {one}")).collect()
}

pub async fn import(options: &Options, json: bool) -> Result<()> {
    let mut base = options.config.as_deref().map(sources::read).transpose()?.map(|(all, _)| all).unwrap_or_default();
    let replaced = options.output.as_ref().and_then(|path| path.canonicalize().ok());
    base.retain(|source| replaced.is_none() || source.path.canonicalize().ok() != replaced);
    let mut inventory = Inventory::beside(&base, options.site.clone());
    let read = |path: &PathBuf| sources::read_text(path).map(|text| Source { path: path.clone(), text });
    let environment = |name: &str| std::env::var(name).ok();
    match &options.from {
        From::Netbox(netbox) => netbox::read(netbox, &mut inventory).await?,
        From::Gnmic { file } => gnmic::read(&read(file)?, &environment, &mut inventory)?,
        From::Containerlab { file } => containerlab::read(&read(file)?, &environment, &mut inventory)?,
        From::Csv { file, roles } => sheet::read(&read(file)?, roles, &mut inventory)?,
    }
    refuse_nothing(&inventory)?;
    inventory.note_bare_sites();
    inventory.note_shared_addresses();
    let text = MARK.to_owned() + &inventory.toml();
    if let (From::Csv { .. }, Some(path)) = (&options.from, &replaced) {
        refuse_other_kind(path, &sources::read_text(path).unwrap_or_default(), &text)?;
    }
    let [sites, switches, links] = inventory.counts();
    let mut notes = inventory.notes.lines();
    // Links alone cannot be checked without their switches.
    if !base.is_empty() || switches > 0 {
        base.push(Source { path: options.output.clone().unwrap_or("the result".into()), text: text.clone() });
        notes.extend(still_to_do(&base));
    }
    options.output.iter().try_for_each(|path| write(path, &text))?;
    if json {
        return print_json(&serde_json::json!({
            "sites": sites,
            "switches": switches,
            "links": links,
            "notes": notes,
            "notes_in_full": inventory.notes.in_full(),
            "toml": text,
        }));
    }
    notes.extend(inventory.notes.are_cut_short().then(|| "--json lists all that each note is about".into()));
    notes.iter().for_each(|note| terminal::remark!("note: {}", printable(note)));
    terminal::remark!(
        "{}, {switches} {} and {}.",
        count(sites, "site"),
        if switches == 1 { "switch" } else { "switches" },
        count(links, "link")
    );
    if options.output.is_none() { print(&text) } else { Ok(()) }
}
