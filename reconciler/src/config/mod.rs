//! The server's configuration file.

mod access;
mod digests;
pub mod flows;
mod links;
pub mod logins;
mod lookalikes;
pub mod mapping;
mod names;
mod network;
mod reader;
pub mod secrets;
mod server;
pub mod services;
mod sites;
pub mod sources;
mod switches;
pub mod teams;
pub mod telling;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use digests::Digests;
use ledger::attribute::grouping::Teams;
use ledger::model::port_sample::Habits;
use ledger::samples::books::Timing;
use ledger::topology::history::Dated;
use ledger::topology::{Bundle, Entry, Topology};
use ledger::usage::cost::Money;
use serde::Serialize;
pub use server::database_url;
use switch_clients::profile::Profile;
use switch_clients::target::Target;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentTls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// An agent, in place of enrolling, or a switch may show a certificate for its name from this authority.
    pub client_ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AgentListen {
    Tcp(SocketAddr, Option<AgentTls>),
    Unix(PathBuf),
}

impl AgentListen {
    /// Without TLS it is on this machine alone, and the connecting user or the socket's file mode decides.
    pub fn needs_credentials(&self) -> bool {
        matches!(self, Self::Tcp(_, Some(_)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TunnelListen {
    pub address: SocketAddr,
    pub tls: AgentTls,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SwitchSource {
    pub name: String,
    pub target: Target,
    /// Whether it may be asked for its routes, and its ARP and MAC tables.
    pub read_tables: bool,
    /// Bytes a frame that it counts beyond the agents', in place of its profile's.
    pub framing: Option<i32>,
    pub flows: flows::FlowExport,
}

impl SwitchSource {
    pub fn habits(&self, detected: Option<&'static Profile>) -> Habits {
        let habits = self.target.habits(detected);
        self.framing.map_or(habits, |per_frame| habits.counting(per_frame))
    }
}

pub struct Config {
    pub listen: SocketAddr,
    pub tls: Option<Identity>,
    pub logins: logins::Logins,
    pub agent_listen: AgentListen,
    pub service_listen: Option<(SocketAddr, Option<Identity>)>,
    pub tunnel_listen: Option<TunnelListen>,
    pub flow_listen: Option<SocketAddr>,
    pub database_url: Option<String>,
    /// The bytes that the database may take, where its disk cannot be seen.
    pub database_size: Option<u64>,
    pub retention: Duration,
    pub timing: Timing,
    pub sites: Vec<String>,
    pub switches: Vec<SwitchSource>,
    pub services: Vec<services::ServiceSource>,
    /// The network as the file has it, and the entries that say so.
    pub topology: Topology,
    pub entries: Vec<Dated>,
    /// Whether links are also taken from LLDP.
    pub discover: bool,
    pub teams: Teams,
    pub telling: telling::Telling,
    /// The data is made up: no switch is read, and every page and report says so.
    pub simulated: bool,
    pub digests: Digests,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<Mistake>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mistake {
    pub file: String,
    pub line: usize,
    pub cause: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ledger::model::text::printable(&format!("{}:{}: {}", self.file, self.line, self.cause)))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Mistakes(pub Vec<Mistake>);

impl Config {
    /// Fails with [`Mistakes`], or with [`terminal::BadInput`] if the file cannot be read.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let (sources, mistakes) = sources::read(path)?;
        Ok(if mistakes.is_empty() { Self::parse(&sources) } else { Err(Mistakes(mistakes)) }?)
    }

    /// What the switches that dial out are known by.
    pub fn tunnels(&self) -> BTreeSet<switch_clients::tunnel::Identity> {
        self.switches.iter().filter_map(|switch| switch.target.tunnel().cloned()).collect()
    }

    /// Of those members of a bundle, of any time, whose ports are in a link that has a price now.
    pub fn monthly_cost(&self, bundle: &Bundle) -> Option<Money> {
        let price = |member: &ledger::topology::Link| {
            let link = member.switch_ports().find_map(|port| self.topology.link_at(port))?;
            self.telling.monthly_costs.get(&link.name).copied()
        };
        Money::sum(bundle.members.iter().map(price))
    }

    /// Takes in what `table` says, from the time that it gives.
    fn add(&mut self, table: &mut reader::Table, entry: Entry) {
        self.entries.push(Dated { entry, since: table.time("since") });
    }

    /// The first is the main file.
    pub fn parse(sources: &[sources::Source]) -> Result<Self, Mistakes> {
        let file = reader::File::new(sources);
        let documents = file.parse()?;
        if documents[0].get_ref().is_empty() {
            file.warn(1, "the file sets nothing, so only agents on this host will be heard");
        }
        let mut top = file.top(&documents);
        top.list("include", |_| Ok(()));
        let mut config = server::read(&mut top);
        network::read(&mut top, &mut config);
        teams::read(&mut top, &mut config);
        telling::read(&mut top, &mut config);
        drop(top);
        config.digests = Digests::of(&documents);
        config.warnings = file.finish()?;
        Ok(config)
    }
}
