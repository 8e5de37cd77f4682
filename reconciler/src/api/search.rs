//! Gathers what exists, for the search box. The ledger says what of it a text means.

use std::collections::BTreeSet;

use ledger::answer::Occupant;
use ledger::model::text::fit;
use ledger::model::time::Span;
use ledger::query::search::{Hits, Known, Search, Term};
use ledger::topology::{Bundle, Port, Topology};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, Refusal};
use crate::store::{Source, Which};

/// The characters of a pasted line that are read.
const LONGEST: usize = 500;
/// The owners' names that are read for one name, and the words of a line that are looked up among them.
const OWNERS: i64 = 100;
const WORDS: usize = 12;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    text: String,
}

fn link(topology: &Topology, bundle: &Bundle) -> Known {
    let ports = bundle.switch_ports();
    let mut aliases: Vec<String> = Vec::new();
    if bundle.is_a_hosts() {
        aliases.extend(bundle.members.iter().filter_map(|link| link.host()).map(Port::to_string));
    } else {
        aliases.extend(ports.iter().map(Port::to_string));
        aliases.extend(bundle.members.iter().flat_map(|link| link.circuit.iter().chain([&link.name])).cloned());
        let ways = topology.sites_of(&bundle.members[0]).into_iter().flat_map(|[a, b]| [[a, b], [b, a]]);
        aliases.extend(ways.flat_map(|way| [way.join("->"), way.join("-")]));
    }
    Known { ports, aliases, only_whole: bundle.is_a_hosts(), ..Known::new("link", &bundle.name) }
}

fn host(source: &Source) -> Option<Known> {
    let known = source.enrolment.as_ref().filter(|_| source.is_host)?;
    Some(Known {
        addresses: known.interfaces.iter().flat_map(|own| &own.addresses).copied().collect(),
        macs: known.interfaces.iter().filter_map(|own| own.mac).collect(),
        last_seen: Some(known.reported.end),
        ..Known::new("host", &source.name)
    })
}

fn port(Occupant { port, name, team, addresses, .. }: Occupant) -> Known {
    let aliases = name.into_iter().chain(team).collect();
    Known { aliases, addresses, ports: Vec::from_iter(Port::parse(&port)), ..Known::new("port", &port) }
}

impl Api {
    /// Those that are declared; and of those in no link, the ones at the edge and those of a switch that the text names.
    async fn ports_for(&self, search: &Search) -> Result<Vec<Known>, Refusal> {
        let topology = &self.server.topology;
        let now = terminal::now();
        let mut seen = self.occupants(Span::new(now, now)).await?;
        for switch in topology.switches.keys().filter(|switch| search.terms().any(|term| term.is_on(switch))).take(2) {
            let reported = self.reported_ports(topology, switch, None).await?;
            seen.extend(reported.iter().map(|own| Occupant { port: own.to_string(), ..Occupant::default() }));
        }
        let mut listed: BTreeSet<Port> = topology.ports.keys().map(Port::key).collect();
        seen.retain(|one| {
            Port::parse(&one.port).is_some_and(|at| topology.link_at(&at).is_none() && listed.insert(at.key()))
        });
        Ok(topology.ports.values().map(Occupant::from).chain(seen).map(port).collect())
    }

    async fn owners_holding(&self, text: &str) -> Result<impl Iterator<Item = Known> + use<>, Refusal> {
        let names = self.server.store.owner_names(text, OWNERS).await?.into_iter();
        Ok(names.map(|(name, kind, last)| Known { last_seen: Some(last), ..Known::new(&kind, &name) }))
    }

    /// All but the owners, who are too many. Of two that fit alike, the earlier is offered first.
    async fn known_for(&self, search: &Search) -> Result<Vec<Known>, Refusal> {
        let server = &self.server;
        let topology = &server.topology;
        let teams: BTreeSet<&String> = server.config.teams.values().collect();
        let mut known: Vec<Known> = topology.bundles().map(|bundle| link(topology, &bundle)).collect();
        known.extend(server.recent_sources().await?.iter().filter_map(host));
        known.extend(server.config.sites.iter().map(|name| Known::new("site", name)));
        known.extend(topology.switches.keys().map(|name| Known::new("switch", name)));
        known.extend(teams.into_iter().map(|name| Known::new("team", name)));
        known.extend(self.ports_for(search).await?);
        for number in search.terms().filter_map(Term::finding).collect::<BTreeSet<_>>() {
            let found = server.store.findings(Which::Numbered(number)).await?;
            known.extend(found.iter().map(|finding| Known::new("finding", &finding.id)));
        }
        Ok(known)
    }
}

pub async fn search(api: Api, Question { text }: Question) -> Result<Hits, Refusal> {
    let search = Search::read(&fit(&text.replace(char::is_whitespace, " "), LONGEST));
    let search = search.ok_or_else(|| Refusal::bad("give text: a part of a name or of an address"))?;
    let mut known = api.known_for(&search).await?;
    for term in &search.whole {
        known.extend(api.owners_holding(&term.name).await?);
    }
    let hits = search.as_a_whole(&known);
    if !hits.is_empty() {
        return Ok(Hits { hits, near: Vec::new() });
    }
    let start: String = search.whole[0].name.chars().take(2).collect();
    for text in search.words.iter().take(WORDS).map(|term| &term.name).chain([&start]) {
        known.extend(api.owners_holding(text).await?);
    }
    Ok(search.otherwise(&known))
}
