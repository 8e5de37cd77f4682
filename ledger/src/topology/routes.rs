//! Which sites' traffic crosses a link.
//!
//! A route is inferred only where the sites have one path between them. Otherwise it is the configured one, or unknown.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Bundle, OR, Route, Topology};

/// Why the traffic on a link cannot be told from the topology.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoRoute {
    #[error("this port is in no link, so nothing says whose traffic crosses it; add a [[link]] for it")]
    Loose,
    #[error("both ends are in site {0}, and claims are only placed by site")]
    WithinSite(String),
    /// With the shortest of the paths, as a guess for the operator to correct.
    #[error("there is more than one path between {} and {}, and no route says which is taken; add {}", .0.from, .0.to, .0.lines().replace('\n', " "))]
    Ambiguous(Route),
}

impl Route {
    /// As it is written in the configuration.
    pub fn lines(&self) -> String {
        format!("[[route]]\nfrom = {:?}\nto = {:?}\nlinks = {:?}", self.from, self.to, self.links)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crosses {
    Yes,
    /// One of the places is a subnet whose sites differ in this.
    Perhaps,
    /// The two sites have several paths and no route.
    Unrouted,
    No,
}

/// The pairs of sites whose traffic takes one direction of a bundle.
#[derive(Debug, Default)]
pub struct Way {
    pairs: BTreeMap<String, BTreeMap<String, Crosses>>,
    pub senders: BTreeSet<String>,
    pub receivers: BTreeSet<String>,
}

impl Way {
    pub fn crosses(&self, from: &str, to: &str) -> Crosses {
        let between = |from, to| self.pairs.get(from).and_then(|onward| onward.get(to)).copied().unwrap_or(Crosses::No);
        if !from.contains(OR) && !to.contains(OR) {
            return between(from, to);
        }
        let all = from.split(OR).flat_map(|from| to.split(OR).map(move |to| between(from, to)));
        all.reduce(|one, other| if one == other { one } else { Crosses::Perhaps }).unwrap_or(Crosses::No)
    }

    pub fn sends(&self, place: &str) -> bool {
        place.split(OR).any(|site| self.senders.contains(site))
    }

    pub fn receives(&self, place: &str) -> bool {
        place.split(OR).any(|site| self.receivers.contains(site))
    }
}

/// The sites, and the bundles between them.
pub struct Map<'a> {
    routes: &'a [Route],
    edges: Vec<(Bundle, [String; 2])>,
}

impl<'a> Map<'a> {
    pub fn of(topology: &'a Topology) -> Self {
        let with_sites = |bundle: Bundle| Some((topology.sites_of(&bundle.members[0])?.map(String::from), bundle));
        Self {
            routes: &topology.routes,
            edges: topology.wan_bundles().filter_map(with_sites).map(|(sites, bundle)| (bundle, sites)).collect(),
        }
    }

    /// Each site that can be reached by the edges that are `open`, with the edges of a shortest way there.
    fn reach<'b>(&'b self, from: &'b str, open: impl Fn(usize) -> bool) -> BTreeMap<&'b str, Vec<usize>> {
        let (mut found, mut next) = (BTreeMap::from([(from, Vec::new())]), VecDeque::from([from]));
        while let Some(site) = next.pop_front() {
            for (edge, (_, [a, b])) in self.edges.iter().enumerate().filter(|(edge, _)| open(*edge)) {
                let Some(other) =
                    [(a, b), (b, a)].into_iter().find(|(near, _)| *near == site).map(|(_, far)| far.as_str())
                else {
                    continue;
                };
                if !found.contains_key(other) {
                    found.insert(other, [&found[site][..], &[edge]].concat());
                    next.push_back(other);
                }
            }
        }
        found
    }

    fn is_the_only_way(&self, edge: usize) -> bool {
        let [a, b] = &self.edges[edge].1;
        !self.reach(a, |other| other != edge).contains_key(b.as_str())
    }

    /// Each edge of a route with the site that it is entered from, or what is wrong with the route.
    pub fn hops<'b>(&'b self, route: &'b Route) -> Result<Vec<(usize, &'b str)>, String> {
        let (mut at, mut hops) = (route.from.as_str(), Vec::new());
        for name in &route.links {
            let edge = self.edges.iter().position(|(bundle, _)| bundle.has(name));
            let edge = edge.ok_or_else(|| format!("{name} is not a link between two sites"))?;
            let [a, b] = &self.edges[edge].1;
            // Several members of one bundle are one hop.
            if hops.last().is_none_or(|&(last, _)| last != edge) {
                let far = [(a, b), (b, a)].into_iter().find(|(near, _)| *near == at).map(|(_, far)| far.as_str());
                hops.push((edge, at));
                at = far.ok_or_else(|| format!("{name} joins {a} and {b}, but the route has come to {at}"))?;
            }
        }
        if at == route.to { Ok(hops) } else { Err(format!("the route ends at {at}, and not at {}", route.to)) }
    }

    pub fn guess(&self, from: &str, to: &str) -> Route {
        let path = self.reach(from, |_| true).remove(to).unwrap_or_default();
        let name = |edge: usize| {
            let first = &self.edges[edge].0.members[0];
            first.bundle.clone().unwrap_or(first.name.clone())
        };
        Route { from: from.into(), to: to.into(), links: path.into_iter().map(name).collect() }
    }

    /// The traffic that enters `bundle` at its end `from`.
    pub fn way(&self, topology: &Topology, bundle: &Bundle, from: usize) -> Result<Way, NoRoute> {
        let first = &bundle.members[0];
        let Some((sites, edge)) =
            topology.sites_of(first).zip(self.edges.iter().position(|(known, _)| known.has(&first.name)))
        else {
            let site = topology.site_of_end(&first.ends[0]).filter(|_| topology.site_of_end(&first.ends[1]).is_some());
            return Err(site.map_or(NoRoute::Loose, |site| NoRoute::WithinSite(site.into())));
        };
        let (near, far) = (sites[from], sites[1 - from]);
        let is_only = self.is_the_only_way(edge);
        // The rings that this edge is part of. Without them the sites fall into groups, whose traffic may take it.
        let ring = self.reach(near, |other| !is_only && !self.is_the_only_way(other));
        let is_cut =
            |other: usize| other == edge || self.edges[other].1.iter().all(|site| ring.contains_key(site.as_str()));
        let (mut way, all) = (Way::default(), self.reach(near, |_| true));
        for &sender in all.keys() {
            let group = self.reach(sender, |other| !is_cut(other));
            for &receiver in all.keys().filter(|&&receiver| receiver != sender) {
                let route = self.routes.iter().find(|route| route.from == sender && route.to == receiver);
                let crosses = match route.and_then(|route| self.hops(route).ok()) {
                    Some(hops) if hops.contains(&(edge, near)) => Crosses::Yes,
                    Some(_) => continue,
                    // Nothing goes into a link that leads back to where it came from, or away from where it is going.
                    None if group.contains_key(receiver) || group.contains_key(far) => continue,
                    None if is_only => Crosses::Yes,
                    None if self.reach(receiver, |other| !is_cut(other)).contains_key(near) => continue,
                    None if (sender, receiver) == (near, far) => return Err(NoRoute::Ambiguous(self.guess(near, far))),
                    None => Crosses::Unrouted,
                };
                way.pairs.entry(sender.into()).or_default().insert(receiver.into(), crosses);
                way.senders.insert(sender.into());
                way.receivers.insert(receiver.into());
            }
        }
        Ok(way)
    }
}
