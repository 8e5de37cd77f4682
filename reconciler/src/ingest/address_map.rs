//! Keeps the map that agents fold their small peers by.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::model::host_sample::HookState;
use ledger::model::prefixes::PeerMap;
use ledger::topology::Port;
use prost::Message;
use terminal::now;
use tokio::sync::watch;

use crate::state::{Live, Server};
use crate::store::Source;

/// An agent that runs on counters alone cannot say what it received from whom.
fn sees_peers(source: &Source) -> bool {
    source
        .status
        .hooks
        .iter()
        .map(wire::host::decode_hook)
        .any(|hook| hook.name == "packets" && hook.state == HookState::Active)
}

/// Every agent gets each new map, which grows with the fleet too. So the pause between two does: 2 min at 10,000.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(12);

pub struct Encoded {
    version: u64,
    bytes: Vec<u8>,
    addresses: usize,
}

impl Encoded {
    pub fn for_holder_of(&self, version: u64) -> Option<Vec<u8>> {
        (version != self.version).then(|| self.bytes.clone())
    }
}

pub async fn current(server: &Server) -> Result<Encoded> {
    let (topology, timing) = (&server.topology, server.config.timing);
    let mut map = PeerMap { prefixes: topology.prefixes.clone(), ..PeerMap::default() };
    let sources = server.sources().await?;
    for source in sources.iter().filter(|source| source.is_host && sees_peers(source)) {
        let awaited =
            source.enrolment.iter().filter(|known| !known.stopped && known.reported.end + timing.grace > now());
        for interface in awaited.flat_map(|known| &known.interfaces) {
            let port = Port { device: source.name.clone(), name: interface.name.clone() };
            let site = topology.site_of_interface(&port, &interface.addresses);
            for &address in &interface.addresses {
                map.agents.insert(
                    address,
                    site.filter(|&site| topology.prefixes.site(address) != Some(site)).map(String::from),
                );
            }
        }
    }
    let encoded = wire::map::encode(&map, timing.window);
    Ok(Encoded { version: encoded.version, bytes: encoded.encode_to_vec(), addresses: map.agents.len() })
}

pub async fn keep_current(live: &Live, publish: watch::Sender<Arc<Encoded>>) {
    loop {
        let pause = PAUSE_FOR_EACH * u32::try_from(publish.borrow().addresses).unwrap_or(u32::MAX);
        tokio::time::sleep(pause.clamp(live.now().config.timing.window / 2, Duration::from_mins(10))).await;
        // While the database is away the last map stands; ingest says what is wrong.
        if let Ok(map) = current(&live.now()).await {
            publish.send_replace(Arc::new(map));
        }
    }
}
