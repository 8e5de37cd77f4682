//! Keeps the map that agents fold their small peers by.

use std::sync::Arc;

use anyhow::Result;
use ledger::peers::PeerMap;
use ledger::report::HookState;
use ledger::topology::Port;
use terminal::now;
use tokio::sync::watch;
use wire::proto;

use super::{Live, Server};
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

pub async fn current(server: &Server) -> Result<proto::PeerMap> {
    let (topology, timing) = (&server.topology, server.config.timing);
    let mut map = PeerMap { prefixes: topology.prefixes.clone(), ..PeerMap::default() };
    for source in server.store.sources().await?.iter().filter(|source| source.is_host && sees_peers(source)) {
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
    Ok(wire::map::encode(&map, timing.window))
}

pub async fn keep_current(live: &Live, publish: watch::Sender<Arc<proto::PeerMap>>) {
    loop {
        tokio::time::sleep(live.now().config.timing.window / 2).await;
        // While the database is away the last map stands; ingest says what is wrong.
        if let Ok(map) = current(&live.now()).await {
            publish.send_replace(Arc::new(map));
        }
    }
}
