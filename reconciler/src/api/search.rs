//! Whatever a few typed letters may mean.

use ledger::findings::number;
use ledger::model::text::bounded;
use ledger::model::time::Time;
use ledger::query::owner_usage::qualified;
use ledger::query::talkers;
use ledger::topology::Port;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Api, Refusal, asked};
use crate::store::Which;

const MOST: u8 = 12;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    text: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Hit {
    /// `finding`, `link`, `host`, `site`, `switch`, `port`, `address`, `prefix`, `user`, `program`, `job`, `pod`, `container` or `unit`.
    kind: String,
    name: String,
    /// What it was found by, if not by its name.
    detail: Option<String>,
    last_seen: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct Hits {
    /// The best first; at most twelve.
    hits: Vec<Hit>,
}

pub async fn search(api: Api, Question { text }: Question) -> Result<Hits, Refusal> {
    let (text, store, config) = (bounded(text.trim()), &api.server.store, &api.server.config);
    if text.is_empty() {
        return Err(Refusal::bad("give text: a part of a name or of an address"));
    }
    let (holds, topology, mut hits) = (asked::holding(Some(&text)), &api.server.topology, Vec::new());
    let hit = |kind: &str, name: String, detail| Hit { kind: kind.into(), name, detail, last_seen: None };
    let mut offer = |kind: &str, name: String, aliases: &mut dyn Iterator<Item = String>, last_seen| {
        let detail = if holds(&name) {
            Some(None)
        } else {
            aliases.filter(|alias| holds(alias)).min_by_key(String::len).map(Some)
        };
        hits.extend(detail.map(|detail| Hit { last_seen, ..hit(kind, name, detail) }));
    };
    for bundle in topology.bundles().filter(|bundle| !bundle.is_a_hosts()) {
        let ports =
            bundle.members.iter().flat_map(|link| link.switch_ports().map(Port::to_string).chain(link.circuit.clone()));
        offer("link", bundle.name.clone(), &mut ports.into_iter(), None);
    }
    for source in store.sources().await?.into_iter().filter(|source| source.is_host) {
        let Some(known) = source.enrolment else { continue };
        let mut addresses = known.interfaces.iter().flat_map(|own| &own.addresses).map(ToString::to_string);
        offer("host", source.name, &mut addresses, Some(known.reported.end));
    }
    let names =
        config.sites.iter().map(|name| ("site", name)).chain(topology.switches.keys().map(|name| ("switch", name)));
    names.for_each(|(kind, name)| offer(kind, name.clone(), &mut std::iter::empty(), None));
    for port in topology.ports.values() {
        let mut aliases = port.name.iter().cloned().chain(port.addresses.iter().map(ToString::to_string));
        offer("port", port.at.to_string(), &mut aliases, None);
    }
    for link in topology.links().iter().filter(|link| link.host().is_some() && text.contains(':')) {
        offer("link", link.name.clone(), &mut link.switch_ports().map(Port::to_string), None);
    }
    // Any port of a switch has books, in a link or not.
    let loose = Port::parse(&text).filter(|port| topology.switches.contains_key(&port.device));
    let loose = loose.filter(|port| topology.link_at(port).is_none() && !topology.ports.contains_key(port));
    let (sort, part) = qualified(&text).unzip();
    for (name, kind, last) in store.owner_names(part.unwrap_or(&text), MOST.into()).await? {
        hits.extend(
            sort.is_none_or(|sort| sort == kind).then(|| Hit { last_seen: Some(last), ..hit(&kind, name, None) }),
        );
    }
    if let Some(number) = number(&text).filter(|_| text.starts_with(['F', 'f'])) {
        let found = store.findings(Which::Numbered(number)).await?;
        hits.extend(found.into_iter().map(|finding| hit("finding", finding.id, None)));
    }
    let wanted = part.unwrap_or(&text).to_lowercase();
    hits.sort_by_cached_key(|hit| {
        let name = hit.detail.as_ref().unwrap_or(&hit.name).to_lowercase();
        (name != wanted, !name.starts_with(&wanted), hit.detail.is_some())
    });
    // Any address may have been talked to. The host or appliance that has it comes first.
    if let Some(Ok(address)) = talkers::parse(&text) {
        let (kind, name) = talkers::written(address);
        let is_exact = |hit: &&Hit| hit.detail.as_ref().unwrap_or(&hit.name).eq_ignore_ascii_case(&text);
        let place = hits.iter().take_while(is_exact).count().min(usize::from(MOST) / 2);
        hits.insert(place, hit(kind, name, None));
    }
    hits.truncate(usize::from(MOST) - usize::from(loose.is_some()));
    hits.extend(loose.map(|port| hit("port", port.to_string(), None)));
    Ok(Hits { hits })
}
