//! `reconcile-agent preview`: one upload, made as `run` makes it, and printed instead of sent.

use std::time::Duration;

use anyhow::{Context, Result};
use ledger::model::prefixes::PeerMap;
use ledger::model::text::printable;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use wire::{addresses, proto};

use crate::courier;
use crate::run::{Reporting, sample};

#[derive(clap::Args)]
pub struct Options {
    /// The window's length. Counting ends when the clock next reaches a multiple of it, so it may take less time
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = terminal::units::duration)]
    window: Duration,
    #[command(flatten)]
    reporting: Reporting,
}

/// Writes the fields that are bytes as the addresses that they are.
fn readable(key: &str, value: &mut Value) {
    let bytes = serde_json::from_value::<Vec<u8>>(value.clone()).ok().filter(|bytes| !bytes.is_empty());
    let text = bytes.and_then(|bytes| match key {
        "addresses" | "server" | "peer" | "Address" | "Group" => {
            addresses::decode(&bytes).ok().map(|own| own.to_string())
        }
        "PrefixWithAgents" | "PrefixWithoutAgents" => addresses::decode_prefix(&bytes).ok().map(|own| own.to_string()),
        "mac" => Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")),
        _ => None,
    });
    match (text, value) {
        (Some(text), value) => *value = text.into(),
        (None, Value::Array(all)) => all.iter_mut().for_each(|one| readable(key, one)),
        (None, Value::Object(all)) => all.iter_mut().for_each(|(key, one)| readable(key, one)),
        _ => {}
    }
}

/// A line for each field that has a value.
fn lines(path: &str, value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Object(all) => {
            all.iter().map(|(key, one)| lines(format!("{path}.{key}").trim_start_matches('.'), one)).collect()
        }
        Value::Array(all) if !all.iter().all(Value::is_number) || all.is_empty() => {
            all.iter().enumerate().map(|(place, one)| lines(&format!("{path}[{place}]"), one)).collect()
        }
        _ => printable(&format!("{path} = {value}")) + "\n",
    }
}

pub async fn preview(Options { window, reporting }: Options, json: bool) -> Result<()> {
    let (host, (out, mut sampled)) = (reporting.host()?, mpsc::channel(1));
    let begun = reporting.begin()?;
    let (_guidance, guided) = watch::channel(Some((PeerMap::default(), window.max(Duration::from_secs(1)))));
    let (done, first) = tokio::join!(sample(&reporting, begun, None, guided, out), async move { sampled.recv().await });
    let (packed, status) = done.and_then(|()| first.context("it was stopped before the first window ended"))?;
    let report: proto::HostReport = wire::unpack(&packed)?;
    let mut upload = serde_json::to_value(courier::upload(&host, Vec::new(), status, 0))?;
    upload["reports"] = serde_json::to_value([report])?;
    readable("", &mut upload);
    terminal::remark!("This is every field of one upload, whose report has {} bytes. Nothing was sent.", packed.len());
    if json { terminal::print_json(&upload) } else { terminal::print(&lines("", &upload)) }
}
