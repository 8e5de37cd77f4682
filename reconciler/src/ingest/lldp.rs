//! Keeps what the switches say of themselves and of their neighbours.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use ledger::topology::discovery::addresses::{Locator, Shown};
use ledger::topology::discovery::{Agents, Heard, Outlets};
use terminal::now;

use crate::state::Server;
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

/// Stores what is new, and sets `is_new` if there is any. Gives each port its addresses, for its next report.
pub async fn learn(server: &Arc<Server>, locator: &Arc<Mutex<Locator>>, is_new: &mut bool) -> Result<()> {
    let (feeds, mut outlets) = (server.feeds.borrow().clone(), Outlets::new());
    let mut tables = BTreeMap::new();
    for (name, feed) in feeds.clone() {
        let (detected, interval, is_settled, ports) = {
            let mut received = feed.lock();
            tables.insert(name.clone(), received.tables(now()));
            (received.health.detected, received.health.interval, received.is_settled(now()), received.ports.outlets())
        };
        let old = server.traits.get(&name).cloned().unwrap_or_default();
        let mut new = Traits {
            profile: detected.map(|profile| profile.name.clone()).or(old.profile.clone()),
            interval: interval.or(old.interval).filter(|&interval| interval > server.config.timing.window),
            lags: if is_settled { Default::default() } else { old.lags.clone() },
        };
        new.lags.extend(ports.iter().filter_map(|(port, outlet)| Some((port.clone(), outlet.lag.clone()?))));
        if new != old {
            *is_new = true;
            server.store.set_traits(&name, &new).await?;
        }
        outlets.insert(name, ports);
    }
    let has_neighbours = outlets.values().flat_map(|ports| ports.values()).any(|outlet| !outlet.neighbours.is_empty());
    let has_neighbours = has_neighbours || tables.values().any(|own| !own.macs.is_empty());
    let locator = Arc::clone(locator);
    let (sources, own) = (if has_neighbours { server.store.sources().await? } else { Vec::new() }, Arc::clone(server));
    let compare = move || {
        let agents = agents(&sources);
        let shown = Shown { topology: &own.topology, outlets: &outlets, tables: &tables, agents: &agents };
        let mut addresses = locator.lock().unwrap_or_else(PoisonError::into_inner).locate(shown, now());
        feeds
            .iter()
            .for_each(|(name, feed)| feed.lock().ports.set_addresses(addresses.remove(name).unwrap_or_default()));
        let heard = Heard::new(&outlets, &agents);
        (heard.news(&own.history.cables, now()), heard.disagreements(&own.config.topology))
    };
    let (cables, disagreements) = tokio::task::spawn_blocking(compare).await?;
    server.disagreements.send_replace(disagreements);
    if server.config.discover && !cables.is_empty() {
        *is_new = true;
        server.store.add_cables(&cables).await?;
        tracing::info!("LLDP tells of a change on {}", ledger::model::text::count(cables.len(), "port"));
    }
    Ok(())
}
