//! `reconcile-agent nics`: what the kernel and the driver count for each interface.

use anyhow::Result;
use clap::Args;
use ledger::model::port_sample::Field;
use ledger::model::text::{self, printable};
use ledger::model::traffic::Rate;
use nic_stats::ethtool::Ethtool;
use nic_stats::links::{Link, Netlink};
use nic_stats::stacking;
use serde::Serialize;
use terminal::{now, print, print_json};

use crate::sampler::chosen;

const LINK_STATISTICS: [(&str, Field); 8] = [
    ("rx_bytes", Field::InOctets),
    ("tx_bytes", Field::OutOctets),
    ("rx_packets", Field::InPackets),
    ("tx_packets", Field::OutPackets),
    ("rx_dropped_or_missed", Field::InDiscards),
    ("tx_dropped", Field::OutDiscards),
    ("rx_errors", Field::InErrors),
    ("tx_errors", Field::OutErrors),
];

#[derive(Args)]
pub struct Options {
    /// Show this interface [default: every physical interface]
    #[arg(long = "interface", short, value_name = "IF")]
    interfaces: Vec<String>,
}

#[derive(Serialize)]
struct Statistic {
    name: String,
    value: u64,
}

#[derive(Serialize)]
struct Nic {
    name: String,
    driver: Option<String>,
    driver_version: Option<String>,
    speed_bps: Option<u64>,
    link_statistics: Vec<Statistic>,
    /// `None` if the driver would not give them.
    driver_statistics: Option<Vec<Statistic>>,
}

fn describe(link: &Link, ethtool: &Ethtool) -> Nic {
    let (driver, driver_version) = ethtool.driver(&link.name).ok().map(|driver| (driver.name, driver.version)).unzip();
    let of_link = |(name, field): (&str, Field)| Some(Statistic { name: name.into(), value: link.sample.get(field)? });
    let of_driver = ethtool.statistics(&link.name).inspect_err(|error| tracing::warn!("{error}")).ok();
    Nic {
        name: link.name.clone(),
        driver,
        driver_version,
        speed_bps: ethtool.speed(&link.name).map(|speed| speed.0),
        link_statistics: LINK_STATISTICS.into_iter().filter_map(of_link).collect(),
        driver_statistics: of_driver
            .map(|all| all.into_iter().map(|(name, value)| Statistic { name, value }).collect()),
    }
}

fn render(nic: &Nic) -> String {
    let driver = nic.driver.as_deref().unwrap_or("unknown");
    let speed = nic.speed_bps.map_or("speed unknown".into(), |speed| text::rate(Rate(speed)));
    let row = |source: &str, statistic: &Statistic| {
        vec![format!("  {source}"), printable(&statistic.name), statistic.value.to_string()]
    };
    let mut rows: Vec<_> = nic.link_statistics.iter().map(|statistic| row("link", statistic)).collect();
    rows.extend(nic.driver_statistics.iter().flatten().map(|statistic| row("driver", statistic)));
    let title = printable(&format!("{}  driver {driver}, {speed}; totals since its counters began", nic.name));
    format!("{title}\n{}", text::table(&rows, &[2]))
}

pub async fn nics(options: Options, json: bool) -> Result<()> {
    let (links, ethtool) = (Netlink::open()?.links(now()).await?, Ethtool::open()?);
    let physical = stacking::physical(&links);
    let chosen = chosen(&links, &options.interfaces, |link| physical.contains(&link.index))?;
    let nics: Vec<Nic> = chosen.into_iter().map(|link| describe(link, &ethtool)).collect();
    if json {
        return print_json(&serde_json::json!({ "interfaces": nics }));
    }
    let shown = nics.iter().map(render).collect::<Vec<_>>().join("\n");
    print(if nics.is_empty() { "There is no physical interface here; name one with --interface.\n" } else { &shown })
}
