//! The server's configuration file.

mod links;
mod names;
mod network;
mod reader;
mod server;
mod sites;
mod switches;
pub mod telling;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ledger::books::Timing;
use ledger::grouping::Teams;
use ledger::topology::history::Dated;
use ledger::topology::{Entry, Topology};
use serde::Serialize;
use switch_clients::gnmi::Target;
use terminal::BadInput;

const MAX_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct AgentTls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Agents must show a certificate from this authority.
    pub client_ca_file: PathBuf,
}

#[derive(Clone, Debug)]
pub enum AgentListen {
    Tcp(SocketAddr, Option<AgentTls>),
    Unix(PathBuf),
}

#[derive(Clone, Debug)]
pub struct SwitchSource {
    pub name: String,
    pub profile: &'static str,
    pub target: Target,
}

pub struct Config {
    pub listen: SocketAddr,
    pub agent_listen: AgentListen,
    pub database_url: Option<String>,
    pub retention: Duration,
    pub timing: Timing,
    pub sites: Vec<String>,
    pub switches: Vec<SwitchSource>,
    /// The network as it is now, and the entries that say so.
    pub topology: Topology,
    pub entries: Vec<Dated>,
    pub teams: Teams,
    pub telling: telling::Telling,
    /// The data is made up: no switch is read, and every page and report says so.
    pub simulated: bool,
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
        f.write_str(&ledger::text::printable(&format!("{}:{}: {}", self.file, self.line, self.cause)))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Mistakes(pub Vec<Mistake>);

impl Config {
    /// Fails with [`Mistakes`], or with [`BadInput`] if the file cannot be read.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))? as u64 > MAX_BYTES {
            return Err(BadInput(format!("{} is larger than 32 MiB", path.display())).into());
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line =
                1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            Mistakes(vec![Mistake {
                file: path.display().to_string(),
                line,
                cause: "this is not UTF-8; save the file as UTF-8".into(),
            }])
        })?;
        Ok(Self::parse(path, &text)?)
    }

    /// Takes in what `table` says, from the time that it gives.
    fn add(&mut self, table: &mut reader::Table, entry: Entry) {
        self.entries.push(Dated { entry, since: table.time("since") });
    }

    /// Relative paths in `text` are taken from the folder of `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Mistakes> {
        let file = reader::File::new(path, text);
        let document = file.parse()?;
        if document.get_ref().is_empty() {
            file.warn(1, "the file sets nothing, so only agents on this host will be heard");
        }
        let mut top = file.top(document.get_ref());
        let mut config = server::read(&mut top);
        network::read(&mut top, &mut config);
        telling::read(&mut top, &mut config);
        drop(top);
        config.warnings = file.finish()?;
        Ok(config)
    }
}
