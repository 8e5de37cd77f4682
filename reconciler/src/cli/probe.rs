//! `reconcile probe`: one switch's counters, with no server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use ledger::counters::{self, Limit};
use ledger::ports::{Field, Habits, PortSample, latest};
use ledger::text::{self, fit, printable};
use ledger::traffic::Rate;
use serde::Serialize;
use switch_clients::gather::MAX_PORTS;
use switch_clients::gnmi::{self, Event, Failure, Login, Target, Tls};
use switch_clients::profile::Profile;
use terminal::{print, print_json, units};
use tokio::sync::mpsc;

/// Samples kept in one probe, over all ports.
const MAX_SAMPLES: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TlsMode {
    Verify,
    Off,
}

#[derive(Args)]
pub struct Options {
    /// The switch's gNMI address
    #[arg(long, value_name = "HOST:PORT", value_parser = gnmi::check_address)]
    gnmi: String,
    #[arg(long, value_name = "MODE", default_value = "verify")]
    tls: TlsMode,
    /// Trust this authority for the switch's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[arg(long, value_name = "NAME", requires = "password_file")]
    username: Option<String>,
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    /// How the switch counts [default: openconfig]
    #[arg(long, value_name = "NAME", value_parser = Profile::named)]
    profile: Option<&'static Profile>,
    /// How often to ask for samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = units::duration)]
    duration: Duration,
}

#[derive(Serialize)]
struct PortSummary {
    name: String,
    /// The last raw counters, as text because JSON's numbers cannot hold them all.
    in_octets: Option<String>,
    out_octets: Option<String>,
    in_bytes: Option<u64>,
    out_bytes: Option<u64>,
    speed_bps: Option<u64>,
    up: Option<bool>,
}

fn summarise(name: String, mut samples: Vec<PortSample>, habits: Habits) -> PortSummary {
    samples.sort_by_key(|sample| sample.at);
    let speed_bps = latest(&samples, Field::Speed);
    let limit = Limit { rate: habits.ceiling(speed_bps.map(Rate)), cache_age: habits.cache_age };
    let raw = |field| latest(&samples, field).map(|value| value.to_string());
    let rise = |field| counters::known_rise(&counters::stretches(counters::readings(&samples, field), limit));
    PortSummary {
        name,
        in_octets: raw(Field::InOctets),
        out_octets: raw(Field::OutOctets),
        in_bytes: rise(Field::InOctets),
        out_bytes: rise(Field::OutOctets),
        speed_bps,
        up: latest(&samples, Field::Up).map(|up| up == 1),
    }
}

fn render(address: &str, ports: &[PortSummary]) -> String {
    let mut rows =
        vec![["PORT", "STATE", "SPEED", "IN", "OUT", "IN COUNTER", "OUT COUNTER"].map(String::from).to_vec()];
    rows.extend(ports.iter().map(|port| {
        let cells = [
            Some(fit(&port.name, 20)),
            port.up.map(|up| if up { "up" } else { "down" }.into()),
            port.speed_bps.map(|speed| text::rate(Rate(speed))),
            port.in_bytes.map(text::volume),
            port.out_bytes.map(text::volume),
            port.in_octets.clone(),
            port.out_octets.clone(),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "unknown".into())).to_vec()
    }));
    format!(
        "{address}  {}; IN and OUT are the traffic during the probe\n\n{}",
        text::count(ports.len(), "port"),
        text::table(&rows, &[2, 3, 4, 5, 6])
    )
}

pub async fn probe(options: &Options, json: bool) -> Result<()> {
    let address = &options.gnmi;
    let tls = if options.tls == TlsMode::Off { Tls::Off } else { Tls::Verify { ca_file: options.ca_file.clone() } };
    let login = options.username.clone().zip(options.password_file.clone());
    let login = login.map(|(username, password_file)| Login { username, password_file });
    let (events, mut arriving) = mpsc::channel(1024);
    tokio::spawn(gnmi::follow(Target { address: address.clone(), tls, login, interval: options.interval }, events));

    let (mut ports, mut kept) = (BTreeMap::<String, Vec<PortSample>>::new(), 0);
    let (mut failure, mut end) =
        (None, std::pin::pin!(tokio::time::timeout(options.duration, terminal::stop_signal()?)));
    while kept < MAX_SAMPLES {
        let event = tokio::select! {
            _ = &mut end => break,
            Some(event) = arriving.recv() => event,
        };
        match event {
            Event::Down(failure) if ports.is_empty() && !matches!(failure, Failure::Ended(_) | Failure::Silent(_)) => {
                bail!("{address}: {failure}");
            }
            Event::Down(latest) if ports.is_empty() => failure = Some(latest),
            Event::Down(failure) => tracing::warn!("{address}: {}; connecting again", printable(&failure.to_string())),
            Event::Labels(_) => {}
            Event::Samples { ports: samples, .. } => {
                for (name, sample) in samples {
                    if ports.len() < MAX_PORTS || ports.contains_key(&name) {
                        ports.entry(name).or_default().push(sample);
                        kept += 1;
                    }
                }
            }
        }
    }
    if ports.is_empty() {
        bail!("{address}: {}", failure.unwrap_or(Failure::Silent(options.duration.as_secs())));
    } else if kept >= MAX_SAMPLES {
        tracing::warn!("stopped early, at the limit of {MAX_SAMPLES} samples");
    }
    let habits = options.profile.unwrap_or(Profile::standard()).habits();
    let ports: Vec<PortSummary> = ports.into_iter().map(|(name, samples)| summarise(name, samples, habits)).collect();
    if json { print_json(&serde_json::json!({ "ports": ports })) } else { print(&render(address, &ports)) }
}
