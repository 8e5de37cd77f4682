//! The map that the server hands to agents.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use ledger::model::prefixes::{PeerMap, Prefixes};
use ledger::samples::books::MAX_WINDOW;
use prost::Message;

use crate::{Error, addresses, proto};

/// The version follows from the contents, so servers agree on it without sharing anything.
pub fn encode(map: &PeerMap, window: Duration) -> proto::PeerMap {
    let mut sites: BTreeMap<&str, proto::Site> = BTreeMap::new();
    let mut agents = Vec::new();
    for (prefix, site) in map.prefixes.iter() {
        sites.entry(site).or_default().prefixes.push(addresses::encode_prefix(prefix));
    }
    for (&address, site) in &map.agents {
        let list = site.as_ref().map_or(&mut agents, |site| &mut sites.entry(site).or_default().agents);
        list.push(addresses::encode(address));
    }
    let sites = sites.into_iter().map(|(name, site)| proto::Site { name: name.into(), ..site }).collect();
    let window_ms = u32::try_from(window.as_millis()).unwrap_or(u32::MAX);
    let map = proto::PeerMap { version: 0, window_ms, sites, agents };
    let mut hasher = DefaultHasher::new();
    map.encode_to_vec().hash(&mut hasher);
    proto::PeerMap { version: hasher.finish().max(1), ..map }
}

/// As it is in an `UploadReply`.
pub fn unpack(bytes: &[u8]) -> Result<proto::PeerMap, Error> {
    Ok(proto::PeerMap::decode(bytes)?)
}

pub fn decode(map: &proto::PeerMap) -> Result<(PeerMap, Duration), Error> {
    let window = Duration::from_millis(map.window_ms.into());
    if !(Duration::from_secs(1)..=MAX_WINDOW).contains(&window) {
        return Err(Error::Invalid("the window is not from 1 s to 60 s"));
    }
    let (mut prefixes, mut agents) = (Vec::new(), BTreeMap::new());
    for address in &map.agents {
        agents.insert(addresses::decode(address)?, None);
    }
    for site in &map.sites {
        for prefix in &site.prefixes {
            prefixes.push((addresses::decode_prefix(prefix)?, site.name.clone()));
        }
        for address in &site.agents {
            agents.insert(addresses::decode(address)?, Some(site.name.clone()));
        }
    }
    Ok((PeerMap { prefixes: Prefixes::new(prefixes), agents }, window))
}
