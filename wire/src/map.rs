//! The map that the server hands to agents.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::model::host_sample::Rack;
use ledger::model::prefixes::{PeerMap, Prefixes, Seat};
use ledger::samples::books::MAX_WINDOW;
use prost::Message;

use crate::proto::rack::Place;
use crate::{Error, addresses, proto};

pub fn encode(map: &PeerMap, window: Duration, version: u64) -> proto::PeerMap {
    let mut sites: BTreeMap<&str, proto::Site> = BTreeMap::new();
    let mut racks: BTreeMap<&Rack, Vec<Vec<u8>>> = BTreeMap::new();
    let (mut agents, mut others) = (Vec::new(), Vec::new());
    for (prefix, site) in map.prefixes.iter() {
        sites.entry(site).or_default().prefixes.push(addresses::encode_prefix(prefix));
    }
    for (&address, seat) in &map.seats {
        let list = match &seat.site {
            _ if !seat.has_agent => &mut others,
            Some(site) => &mut sites.entry(site).or_default().agents,
            None => &mut agents,
        };
        list.push(addresses::encode(address));
        racks.entry(&seat.rack).or_default().push(addresses::encode(address));
    }
    let rack = |(rack, addresses): (&Rack, _)| {
        let place = match rack {
            Rack::Unknown => return None,
            Rack::Under(switch) => Place::Under(switch.as_ref().into()),
            Rack::Beyond(steps) => Place::Beyond((*steps).into()),
        };
        Some(proto::Rack { place: Some(place), addresses })
    };
    proto::PeerMap {
        version,
        window_ms: u32::try_from(window.as_millis()).unwrap_or(u32::MAX),
        sites: sites.into_iter().map(|(name, site)| proto::Site { name: name.into(), ..site }).collect(),
        agents,
        others,
        unlisted: map.unlisted.iter().copied().map(addresses::encode_prefix).collect(),
        racks: racks.into_iter().filter_map(rack).collect(),
    }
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
    let (mut prefixes, mut seats) = (Vec::new(), BTreeMap::new());
    let lists = [(&map.others, false, None), (&map.agents, true, None)];
    for (list, has_agent, site) in
        lists.into_iter().chain(map.sites.iter().map(|own| (&own.agents, true, Some(&own.name))))
    {
        for address in list {
            seats.insert(addresses::decode(address)?, Seat { has_agent, site: site.cloned(), rack: Rack::Unknown });
        }
    }
    for site in &map.sites {
        for prefix in &site.prefixes {
            prefixes.push((addresses::decode_prefix(prefix)?, site.name.clone()));
        }
    }
    for proto::Rack { place, addresses: all } in &map.racks {
        for address in all {
            seats.entry(addresses::decode(address)?).or_default().rack = match place {
                Some(Place::Under(switch)) => Rack::Under(switch.as_str().into()),
                Some(Place::Beyond(steps)) => Rack::Beyond((*steps).try_into().unwrap_or(u8::MAX)),
                None => Rack::Unknown,
            };
        }
    }
    let unlisted = map.unlisted.iter().map(|prefix| addresses::decode_prefix(prefix)).collect::<Result<_, _>>()?;
    Ok((PeerMap { prefixes: Prefixes::new(prefixes), seats, unlisted }, window))
}
