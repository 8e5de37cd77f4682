//! Follows the routers' tables from site to site. Where a site has none, the configuration and the cables stand in.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::states::{State, states};
use super::{Pair, changes_of};
use crate::model::port_names;
use crate::model::port_sample::RouteTable;
use crate::model::text::some_of;
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::topology::routes::{Doubt, Hop, Map, Path};
use crate::topology::{OR, Port};

const MOST_PATHS: usize = 8;
/// Two routers' tables are not read at one instant, so a loop of fewer windows than this may never have been.
const SHORTEST_LOOP: usize = 3;

/// What tables, ports and the configuration say of one pair.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Told {
    pub path: Path,
    /// Where the tables give several.
    pub options: Vec<Vec<Hop>>,
    /// A table had a hand in it.
    pub is_read: bool,
}

pub struct Follower<'a, 'b> {
    books: &'a Books<'a>,
    map: &'b Map<'a>,
    /// By site: the addresses to look up. They are its agents', or else its prefixes.
    destinations: BTreeMap<&'a str, Vec<IpNet>>,
}

/// The ports of the longest route that holds all of `net`; without one, those of the routes to its parts.
fn ports(table: &RouteTable, net: IpNet) -> Vec<&String> {
    let holding = std::iter::successors(Some(net), IpNet::supernet).find_map(|outer| table.get_key_value(&outer));
    let is_a_host = net.prefix_len() == net.max_prefix_len();
    let parts = || table.iter().filter(|(own, _)| net.contains(*own)).flat_map(|(_, ports)| ports);
    match holding {
        Some((own, ports)) if is_a_host || *own == net || net.prefix_len() == 0 || parts().next().is_none() => {
            ports.iter().collect()
        }
        _ if is_a_host || net.prefix_len() == 0 => Vec::new(),
        _ => parts().collect(),
    }
}

/// The path of traffic that is spread over `options`.
pub fn spread(map: &Map, (from, to): Pair, options: &[Vec<Hop>]) -> Path {
    let all: BTreeSet<Hop> = options.iter().flatten().copied().collect();
    let (sure, maybe) = all.into_iter().partition(|hop| options.iter().all(|option| option.contains(hop)));
    let paths: Vec<String> = options.iter().map(|hops| format!("by {}", map.names(hops).join(" then "))).collect();
    let why = format!(
        "traffic from {from} to {to} goes {} at once, and nothing says whose takes which; prefer one of those routes",
        paths.join(" and ")
    );
    Path { sure, maybe, doubt: Some(Doubt::Spread(why)) }
}

fn reversed(hops: &[Hop]) -> Vec<Hop> {
    hops.iter().rev().map(|hop| Hop { from: 1 - hop.from, ..*hop }).collect()
}

impl<'a, 'b> Follower<'a, 'b> {
    pub fn new(books: &'a Books<'a>, map: &'b Map<'a>) -> Self {
        let prefixes = &books.topology.prefixes;
        let mut destinations: BTreeMap<&str, Vec<IpNet>> = BTreeMap::new();
        let known = books.roster.values().filter(|_| !books.routes.is_empty()).flat_map(|known| &known.interfaces);
        for &address in known.flat_map(|interface| &interface.addresses) {
            if let Some((_, site)) = prefixes.find(address).filter(|(prefix, _)| prefix.prefix_len() > 0) {
                destinations.entry(site).or_default().push(address.into());
            }
        }
        // Addresses that have the same route in every table need one lookup.
        let routed: BTreeSet<&IpNet> =
            books.routes.values().flat_map(BTreeMap::values).flat_map(BTreeMap::keys).collect();
        for all in destinations.values_mut() {
            let longest =
                |net: &IpNet| std::iter::successors(Some(*net), IpNet::supernet).find(|own| routed.contains(own));
            *all = BTreeMap::from_iter(all.iter().map(|net| (longest(net), *net))).into_values().collect();
        }
        let with_agents: BTreeSet<&str> = destinations.keys().copied().collect();
        for (prefix, site) in prefixes.iter().filter(|(_, site)| !with_agents.contains(site)) {
            destinations.entry(site).or_default().push(prefix);
        }
        Self { books, map, destinations }
    }

    pub fn pairs(&self) -> Vec<Pair<'a>> {
        let topology = self.books.topology;
        let of_links =
            topology.links().iter().filter(|link| link.host().is_none()).filter_map(|link| topology.sites_of(link));
        let named = self.destinations.keys().copied().filter(|place| !place.contains(OR));
        let sites: BTreeSet<&str> = of_links.flatten().chain(named).collect();
        sites.iter().flat_map(|&from| sites.iter().map(move |&to| (from, to))).filter(|(from, to)| from != to).collect()
    }

    fn has_switches(&self, site: &str) -> bool {
        self.books.topology.switches.values().any(|switch| switch.site == site)
    }

    /// The ports by which a hop leaves its site.
    fn ports_of(&self, hop: Hop) -> impl Iterator<Item = &'b Port> {
        let members = self.map.edges[hop.edge].bundle.iter().flat_map(|bundle| &bundle.members);
        members.filter_map(move |link| link.ends[hop.from].port())
    }

    /// The hops that a site's routers send the traffic for `to` into. `None` unless all of them have said.
    fn exits(&self, site: &str, to: &str, state: &State) -> Option<Vec<Hop>> {
        let mut exits = Vec::new();
        for hop in self.map.hops_from(site).filter(|hop| !state.closed[hop.edge]) {
            for port in self.ports_of(hop) {
                let table = state.tables.get(port.device.as_str())?;
                let own = port_names::key(&port.name);
                let is_own = |name: &String| {
                    [Some(name.as_str()), port_names::parent(name)]
                        .into_iter()
                        .flatten()
                        .any(|one| port_names::key(one) == own)
                };
                let is_taken = self.destinations.get(to)?.iter().flat_map(|&net| ports(table, net)).any(is_own);
                exits.extend((is_taken && !exits.contains(&hop)).then_some(hop));
            }
        }
        Some(exits).filter(|exits| !exits.is_empty())
    }

    fn going_round(&self, to: &str, hops: Vec<Hop>) -> Path {
        let back_at = self.map.sites_of(hops[hops.len() - 1])[1];
        let round = &hops[hops.iter().position(|&hop| self.map.sites_of(hop)[0] == back_at).unwrap_or(0)..];
        let ports = round.iter().filter_map(|&hop| self.ports_of(hop).next()).map(Port::to_string);
        let why = format!("the routes to {to} go round in a loop, out of {}; correct them there", some_of(ports));
        Path { maybe: hops, doubt: Some(Doubt::Loop(why)), ..Path::default() }
    }

    /// Adds each path that goes on from `so_far`. Returns whether a table was used.
    fn go_on(&self, pair @ (from, to): Pair, so_far: Vec<Hop>, state: &State, found: &mut Vec<Path>) -> bool {
        let map = self.map;
        let at = so_far.last().map_or(from, |&hop| map.sites_of(hop)[1]);
        let was_at = |site: &str| so_far.iter().any(|&hop| map.sites_of(hop)[0] == site);
        // A network that has no link of its own is behind the one that its routes lead to.
        if at == to || (at != from && !self.has_switches(at) && map.hops_from(to).next().is_none()) {
            found.push(so_far.into());
            return false;
        } else if was_at(at) {
            found.push(self.going_round(to, so_far));
            return true;
        } else if let Some(exits) = self.exits(at, to, state).filter(|_| !state.tables.is_empty()) {
            for hop in exits {
                if found.len() < MOST_PATHS {
                    self.go_on(pair, [&so_far[..], &[hop]].concat(), state, found);
                }
            }
            return true;
        }
        let open = |edge: usize| !state.closed[edge] && !map.edges[edge].sites.iter().any(|site| was_at(site));
        let rest = map.path(at, to, &open);
        match rest.sure.first().filter(|&&hop| map.sites_of(hop)[0] == at) {
            Some(&only) if !state.tables.is_empty() && map.configured(at, to).is_none() => {
                return self.go_on(pair, [&so_far[..], &[only]].concat(), state, found);
            }
            _ if rest.leads_nowhere() => {}
            _ => found.push(Path { sure: [so_far, rest.sure].concat(), ..rest }),
        }
        false
    }

    fn told(&self, pair @ (from, to): Pair, state: &State) -> Told {
        let mut found = Vec::new();
        let is_read = self.go_on(pair, Vec::new(), state, &mut found);
        let is_open = found.first().is_none_or(|path| path.doubt.is_some());
        // An outside network tells no routes. Its traffic is taken to come back the way that ours goes to it.
        if is_open && !state.tables.is_empty() && !self.has_switches(from) && self.has_switches(to) {
            let there = self.told((to, from), state);
            if there.is_read && there.path.doubt.is_none() {
                return Told { path: reversed(&there.path.sure).into(), ..there };
            }
        }
        if found.is_empty() {
            return Told { path: self.map.path(from, to, &|edge| !state.closed[edge]), ..Told::default() };
        } else if let Some(place) = found.iter().position(|path| path.doubt.is_some() || found.len() == 1) {
            let mut path = found.swap_remove(place);
            if !found.is_empty() {
                let others = found.into_iter().flat_map(|other| other.sure.into_iter().chain(other.maybe));
                path.maybe.extend(others.chain(std::mem::take(&mut path.sure)));
            }
            return Told { path, options: Vec::new(), is_read };
        }
        let options: Vec<Vec<Hop>> = found.into_iter().map(|path| path.sure).collect();
        Told { path: spread(self.map, pair, &options), options, is_read }
    }

    /// Each with the number of the window from which it holds.
    pub fn over_time(&self, pair: Pair, states: &[State]) -> Vec<(usize, Told)> {
        let distinct = changes_of(states);
        let mut all: Vec<(usize, Told)> =
            distinct.into_iter().map(|(since, state)| (since, self.told(pair, state))).collect();
        all.dedup_by(|next, last| next.1.path == last.1.path);
        let ends: Vec<usize> = all.iter().skip(1).map(|(since, _)| *since).chain([states.len()]).collect();
        let mut ends = ends.into_iter();
        all.retain(|(since, told)| {
            let is_brief = ends.next().is_some_and(|end| *since > 0 && end - since < SHORTEST_LOOP);
            !(is_brief && matches!(told.path.doubt, Some(Doubt::Loop(_))))
        });
        all
    }
}

/// Where the routers' tables in `window` go round, or differ from a `[[route]]` whose links are up: the two sites, and
/// what is wrong.
pub fn contradictions(books: &Books, window: Span) -> Vec<(String, String)> {
    let map = Map::of(books.topology);
    let (follower, state) = (Follower::new(books, &map), states(books, &map, &[window]).remove(0));
    let of_pair = |pair @ (from, to): Pair| {
        let told = Some(follower.told(pair, &state)).filter(|told| told.is_read)?;
        let configured = map.configured(from, to).filter(|hops| hops.iter().all(|hop| !state.closed[hop.edge]));
        let what = match (told.path.doubt, configured) {
            (Some(Doubt::Loop(why)), _) => why,
            // Each of two borders may prefer its own link, and be sent only what it should.
            (Some(Doubt::Spread(why)), Some(hops)) if !told.options.contains(&hops) => why,
            (None, Some(hops)) if map.names(&hops) != map.names(&told.path.sure) => format!(
                "its [[route]] says {}, but the switches route it by {}, and they are believed; correct or remove the [[route]]",
                map.names(&hops).join(" then "),
                map.names(&told.path.sure).join(" then ")
            ),
            _ => return None,
        };
        Some((format!("{from} -> {to}"), what))
    };
    follower.pairs().into_iter().filter(|_| !state.tables.is_empty()).filter_map(of_pair).collect()
}
