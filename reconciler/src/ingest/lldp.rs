//! Keeps what the switches say of themselves and of their neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::Time;
use ledger::topology::discovery::addresses::{Locator, Shown, Tables};
use ledger::topology::discovery::{Agents, Heard, Outlet, Outlets};
use serde::{Deserialize, Serialize};
use switch_clients::feed::Feed;
use terminal::now;

use crate::state::Server;
use crate::store::packing::{pack_json, unpack_json};
use crate::store::{Source, Traits};

/// An agent that has been gone for longer may have left its name or its NIC to another.
const PRESENT: Duration = Duration::from_mins(10);

fn agents(sources: &[Source]) -> Agents<'_> {
    let hosts = sources
        .iter()
        .filter(|source| source.is_host)
        .filter_map(|source| Some((source.name.as_str(), source.enrolment.as_ref()?)));
    hosts
        .filter(|(_, known)| now().since(known.reported.end) < PRESENT)
        .map(|(name, known)| (name, &known.interfaces[..]))
        .collect()
}

/// Matching takes longer in a larger fleet, so the pause between two rounds of it is longer too: 1 min at 10,000 sources.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(6);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

/// What one switch says is on its ports.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Neighbours {
    ports: BTreeMap<String, Outlet>,
    tables: Tables,
}

#[derive(Default)]
pub struct Discovery {
    locator: Locator,
    /// Of every switch: as this server reads it, or as the one that does has stored it.
    neighbours: BTreeMap<String, Neighbours>,
    /// The versions that were read from the database, and the switches whose own it has as they are now.
    versions: BTreeMap<String, i64>,
    stored: BTreeSet<String>,
    next_round: Time,
}

/// Stores what has changed of the switches that this server reads. Returns whether anything has.
pub async fn store_traits(server: &Server) -> Result<bool> {
    let mut is_new = false;
    let feeds = server.feeds.borrow().clone();
    for (name, feed) in feeds {
        let (detected, interval, is_settled, ports) = {
            let received = feed.lock();
            (received.health.detected, received.health.interval, received.is_settled(now()), received.ports.outlets())
        };
        let old = server.traits.get(&name).cloned().unwrap_or_default();
        let mut new = Traits {
            profile: detected.map(|profile| profile.name.clone()).or(old.profile.clone()),
            interval: interval.or(old.interval).filter(|&interval| interval > server.config.timing.window),
            lags: if is_settled { Default::default() } else { old.lags.clone() },
        };
        new.lags.extend(ports.into_iter().filter_map(|(port, outlet)| Some((port, outlet.lag?))));
        if new != old {
            is_new = true;
            server.store.set_traits(&name, &new).await?;
        }
    }
    Ok(is_new)
}

impl Discovery {
    /// Also if the clock has been set back.
    pub fn is_due(&self) -> bool {
        now() >= self.next_round || self.next_round.since(now()) > LONGEST_PAUSE
    }

    /// A cable's two ends, or a device's address and its port, can be on switches that different servers read.
    async fn exchange(&mut self, server: &Server, feeds: &BTreeMap<String, Arc<Feed>>) -> Result<()> {
        if !server.is_alone() {
            for (name, version, body) in server.store.new_neighbours(&self.versions).await? {
                self.versions.insert(name.clone(), version);
                if let Some(theirs) = unpack_json(&body).ok().filter(|_| !feeds.contains_key(&name)) {
                    self.neighbours.insert(name, theirs);
                }
            }
        }
        self.stored.retain(|name| feeds.contains_key(name) && !server.is_alone());
        self.neighbours.retain(|name, _| server.topology.switches.contains_key(name));
        for (name, feed) in feeds {
            let own = {
                let mut received = feed.lock();
                Neighbours { tables: received.tables(now()), ports: received.ports.outlets() }
            };
            if !server.is_alone() && (self.neighbours.get(name) != Some(&own) || !self.stored.contains(name)) {
                server.store.set_neighbours(name, &pack_json(&own)?).await?;
                self.stored.insert(name.clone());
            }
            self.neighbours.insert(name.clone(), own);
        }
        Ok(())
    }

    /// Gives each port of this server's switches its addresses, for its next report. The server that leads also stores the
    /// cables that are new.
    pub async fn learn(&mut self, server: &Arc<Server>) -> Result<()> {
        let pause = PAUSE_FOR_EACH * u32::try_from(server.fleet_size().await?)?;
        self.next_round = now() + pause.min(LONGEST_PAUSE);
        let feeds = server.feeds.borrow().clone();
        self.exchange(server, &feeds).await?;
        let has_any =
            |own: &Neighbours| !own.tables.macs.is_empty() || own.ports.values().any(|one| !one.neighbours.is_empty());
        let sources = if self.neighbours.values().any(has_any) { server.sources().await? } else { Arc::default() };
        let own = Arc::clone(server);
        let mut locator = std::mem::take(&mut self.locator);
        let split = |(name, own): (&String, &Neighbours)| {
            ((name.clone(), own.ports.clone()), (name.clone(), own.tables.clone()))
        };
        let (outlets, tables): (Outlets, BTreeMap<_, _>) = self.neighbours.iter().map(split).unzip();
        let compare = move || {
            let agents = agents(&sources);
            let shown = Shown { topology: &own.topology, outlets: &outlets, tables: &tables, agents: &agents };
            let mut addresses = locator.locate(shown, now());
            for (name, feed) in feeds {
                feed.lock().ports.set_addresses(addresses.remove(&name).unwrap_or_default());
            }
            let heard = own.is_leading().then(|| Heard::new(&outlets, &agents));
            let found =
                heard.map(|all| (all.news(&own.history.cables, now()), all.disagreements(&own.config.topology)));
            (locator, found.unwrap_or_default())
        };
        let (locator, (cables, disagreements)) = tokio::task::spawn_blocking(compare).await?;
        self.locator = locator;
        server.disagreements.send_replace(disagreements);
        if server.config.discover && !cables.is_empty() {
            server.store.add_cables(&cables).await?;
            tracing::info!("LLDP tells of a change on {}", ledger::model::text::count(cables.len(), "port"));
        }
        Ok(())
    }
}
