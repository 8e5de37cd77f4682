//! The paths between sites, as far as the cables and the configuration tell them.
//!
//! A path is inferred only where two sites have just one. Otherwise it is the configured one, or in doubt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Bundle, Route, Topology};

/// The most paths between two sites that are tried, and their most links.
const MOST_PATHS: usize = 16;
const LONGEST: usize = 6;

/// Why the traffic on a link cannot be told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoRoute {
    #[error("this port is in no link, so nothing says whose traffic crosses it; add a [[link]] for it")]
    Loose,
    #[error("it is inside site {0}, and was no part of its fabric at the time")]
    WithinSite(String),
    /// With the shortest of the paths, as a guess for the operator to correct.
    #[error("there is more than one path between {} and {}, and no route says which is taken; add {}", .0.from, .0.to, .0.lines().replace('\n', " "))]
    Ambiguous(Route),
    #[error("it joins {} and {} side by side, as an MLAG peer link does, and nothing says whose traffic takes it; if they are no pair, remove the cable", .0[0], .0[1])]
    PeerLink([String; 2]),
    /// What is wrong and where, and the fix.
    #[error("{0}")]
    Fault(String),
}

impl Route {
    /// As it is written in the configuration.
    pub fn lines(&self) -> String {
        format!("[[route]]\nfrom = {:?}\nto = {:?}\nlinks = {:?}", self.from, self.to, self.links)
    }
}

/// One direction of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub edge: usize,
    /// The end that it starts at.
    pub from: usize,
}

/// Where the traffic from one site to another goes. With no hops at all it cannot arrive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path {
    pub sure: Vec<Hop>,
    /// Those that it may take, and why that is not known.
    pub maybe: Vec<Hop>,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    NoRoute,
    /// It is spread over several paths. With that in words.
    Spread(String),
    /// It goes round, and so can fill those links by itself.
    Loop(String),
}

impl From<Vec<Hop>> for Path {
    fn from(sure: Vec<Hop>) -> Self {
        Self { sure, ..Self::default() }
    }
}

impl Path {
    pub fn leads_nowhere(&self) -> bool {
        self.sure.is_empty() && self.maybe.is_empty()
    }
}

pub struct Edge {
    /// `None` joins a site to the one that it is behind.
    pub bundle: Option<Bundle>,
    pub sites: [String; 2],
}

/// The sites, and what joins them.
pub struct Map<'a> {
    topology: &'a Topology,
    pub edges: Vec<Edge>,
    /// The site that has a default route for its prefix. Others' traffic goes through it only if it has no other way.
    outside: BTreeSet<&'a str>,
}

impl<'a> Map<'a> {
    pub fn of(topology: &'a Topology) -> Self {
        let with_sites = |bundle: Bundle| {
            Some(Edge { sites: topology.sites_of(&bundle.members[0])?.map(String::from), bundle: Some(bundle) })
        };
        let behind =
            topology.behind.iter().map(|(site, front)| Edge { bundle: None, sites: [front.clone(), site.clone()] });
        let has_switches = |site: &str| topology.switches.values().any(|switch| switch.site == site);
        let outside = topology.prefixes.iter().filter(|(prefix, site)| prefix.prefix_len() == 0 && !has_switches(site));
        Self {
            edges: topology.wan_bundles().filter_map(with_sites).chain(behind).collect(),
            outside: outside.map(|(_, site)| site).collect(),
            topology,
        }
    }

    pub fn edge_of(&self, link: &str) -> Option<usize> {
        self.edges.iter().position(|edge| edge.bundle.as_ref().is_some_and(|bundle| bundle.has(link)))
    }

    /// The site that a hop starts at, and the one that it leads to.
    pub fn sites_of(&self, Hop { edge, from }: Hop) -> [&str; 2] {
        [from, 1 - from].map(|end| self.edges[edge].sites[end].as_str())
    }

    /// Those that have an edge.
    pub fn sites(&self) -> BTreeSet<&str> {
        self.edges.iter().flat_map(|edge| &edge.sites).map(String::as_str).collect()
    }

    pub fn hops_from<'b>(&'b self, site: &'b str) -> impl Iterator<Item = Hop> + 'b {
        let hop =
            move |(edge, own): (usize, &Edge)| Some(Hop { edge, from: own.sites.iter().position(|end| end == site)? });
        self.edges.iter().enumerate().filter_map(hop)
    }

    /// The names of their links.
    pub fn names(&self, hops: &[Hop]) -> Vec<String> {
        hops.iter().filter_map(|hop| Some(self.edges[hop.edge].bundle.as_ref()?.name.clone())).collect()
    }

    /// Each site that can be reached by the edges that are `open`, with a shortest way there.
    fn reach<'b>(&'b self, from: &'b str, open: impl Fn(usize) -> bool) -> BTreeMap<&'b str, Vec<Hop>> {
        let (mut found, mut next) = (BTreeMap::from([(from, Vec::new())]), VecDeque::from([from]));
        while let Some(site) = next.pop_front() {
            for hop in self.hops_from(site).filter(|hop| open(hop.edge)) {
                let other = self.sites_of(hop)[1];
                if !found.contains_key(other) {
                    found.insert(other, [&found[site][..], &[hop]].concat());
                    next.push_back(other);
                }
            }
        }
        found
    }

    /// Of the edges that are `open`, those that traffic between these two sites may take.
    fn usable(&self, from: &str, to: &str, open: &dyn Fn(usize) -> bool) -> Vec<bool> {
        let front = |site: &str| self.topology.behind.get(site).cloned().unwrap_or(site.into());
        let ends = [front(from), front(to)];
        let is_inside = |edge: usize| {
            self.edges[edge].sites.iter().all(|site| !self.outside.contains(site.as_str()) || ends.contains(site))
        };
        let has_a_way_inside = self.reach(from, |edge| open(edge) && is_inside(edge)).contains_key(to);
        (0..self.edges.len()).map(|edge| open(edge) && (is_inside(edge) || !has_a_way_inside)).collect()
    }

    /// For each edge, whether it is `usable` and its sites are joined without it too.
    fn in_a_ring(&self, usable: &[bool]) -> Vec<bool> {
        let is_in = |(edge, Edge { sites: [a, b], .. }): (usize, &Edge)| {
            usable[edge] && self.reach(a, |other| other != edge && usable[other]).contains_key(b.as_str())
        };
        self.edges.iter().enumerate().map(is_in).collect()
    }

    /// The hops that traffic can move between: those of each ring, or of each set of rings that touch.
    pub fn rings(&self) -> Vec<Vec<Hop>> {
        let in_a_ring = self.in_a_ring(&vec![true; self.edges.len()]);
        let ring = |site| {
            let sites = self.reach(site, |edge| in_a_ring[edge]).into_keys();
            Vec::from_iter(sites.flat_map(|site| self.hops_from(site)).filter(|hop| in_a_ring[hop.edge]))
        };
        let rings: BTreeSet<Vec<Hop>> = self.sites().into_iter().map(ring).collect();
        rings.into_iter().filter(|ring| !ring.is_empty()).collect()
    }

    /// By the edges that are `open` alone.
    pub fn inferred(&self, from: &str, to: &str, open: &dyn Fn(usize) -> bool) -> Path {
        let usable = self.usable(from, to, open);
        let Some(shortest) = self.reach(from, |edge| usable[edge]).remove(to) else { return Path::default() };
        let is_avoidable = |hop: &Hop| self.reach(from, |edge| usable[edge] && edge != hop.edge).contains_key(to);
        let mut path = Path::default();
        let in_a_ring = std::cell::LazyCell::new(|| self.in_a_ring(&usable));
        for stretch in shortest.chunk_by(|a, b| is_avoidable(a) && is_avoidable(b)) {
            if !is_avoidable(&stretch[0]) {
                path.sure.extend(stretch);
                continue;
            }
            let (entry, exit) = (self.sites_of(stretch[0])[0], self.sites_of(stretch[stretch.len() - 1])[1]);
            let sites = self.reach(entry, |edge| in_a_ring[edge]).into_keys().filter(|site| *site != exit);
            // Nothing goes back to where it came into a ring, or on from where it leaves it.
            let hops = sites.flat_map(|site| self.hops_from(site)).filter(|hop| in_a_ring[hop.edge]);
            path.maybe.extend(hops.filter(|&hop| self.sites_of(hop)[1] != entry));
            path.doubt = Some(Doubt::NoRoute);
        }
        path
    }

    /// That of a `[[route]]`.
    pub fn configured(&self, from: &str, to: &str) -> Option<Vec<Hop>> {
        let route = |from: &str, to: &str| {
            self.hops(self.topology.routes.iter().find(|route| route.from == from && route.to == to)?).ok()
        };
        let [near, far] = [from, to].map(|site| self.topology.behind.get(site).map_or(site, String::as_str));
        route(from, to).or_else(|| route(near, far))
    }

    /// The configured path while all of it is `open`, and otherwise the inferred one.
    pub fn path(&self, from: &str, to: &str, open: &dyn Fn(usize) -> bool) -> Path {
        let configured = self.configured(from, to).filter(|hops| hops.iter().all(|hop| open(hop.edge)));
        configured.map_or_else(|| self.inferred(from, to, open), Path::from)
    }

    /// The shortest path, if no other is as short.
    pub fn shortest(&self, from: &str, to: &str) -> Option<Vec<Hop>> {
        let usable = self.usable(from, to, &|_| true);
        let best = self.reach(from, |edge| usable[edge]).remove(to)?;
        let has_a_rival = |hop: &Hop| {
            let without = self.reach(from, |edge| usable[edge] && edge != hop.edge);
            without.get(to).is_some_and(|other| other.len() == best.len())
        };
        (!best.iter().any(has_a_rival)).then_some(best)
    }

    /// The paths that pass no site twice, the shortest first.
    pub fn all_paths(&self, from: &str, to: &str) -> Vec<Vec<Hop>> {
        let (mut found, mut begun) = (Vec::new(), VecDeque::from([Vec::<Hop>::new()]));
        while let Some(path) = begun.pop_front().filter(|_| found.len() < MOST_PATHS) {
            let at = path.last().map_or(from, |&hop| self.sites_of(hop)[1]);
            if at == to {
                found.push(path);
            } else if path.len() < LONGEST && begun.len() < MOST_PATHS * MOST_PATHS {
                let is_new = |hop: &Hop| path.iter().all(|&old| self.sites_of(old)[0] != self.sites_of(*hop)[1]);
                begun.extend(self.hops_from(at).filter(is_new).map(|hop| [&path[..], &[hop]].concat()));
            }
        }
        found
    }

    /// A route's hops, or what is wrong with it.
    pub fn hops(&self, route: &Route) -> Result<Vec<Hop>, String> {
        let [start, end] = [&route.from, &route.to].map(|site| self.topology.behind.get(site).unwrap_or(site));
        let (mut at, mut hops) = (start, Vec::<Hop>::new());
        for name in &route.links {
            let edge = self.edge_of(name).ok_or_else(|| format!("{name} is not a link between two sites"))?;
            let sites @ [a, b] = &self.edges[edge].sites;
            // Several members of one bundle are one hop.
            if hops.last().is_none_or(|last| last.edge != edge) {
                let from = sites.iter().position(|site| site == at);
                let from = from.ok_or_else(|| format!("{name} joins {a} and {b}, but the route has come to {at}"))?;
                hops.push(Hop { edge, from });
                at = &sites[1 - from];
            }
        }
        if at == end {
            Ok(hops)
        } else {
            let hint = format!("; if {0} is reached through {at}, give {0} `behind = \"{at}\"`", route.to);
            let has_links = self.hops_from(end).next().is_some();
            Err(format!("the route ends at {at}, and not at {}{}", route.to, if has_links { "" } else { &hint }))
        }
    }

    pub fn guess(&self, from: &str, to: &str) -> Route {
        let usable = self.usable(from, to, &|_| true);
        let path = self.reach(from, |edge| usable[edge]).remove(to).unwrap_or_default();
        let name = |hop: Hop| {
            let first = &self.edges[hop.edge].bundle.as_ref()?.members[0];
            Some(first.bundle.clone().unwrap_or(first.name.clone()))
        };
        Route { from: from.into(), to: to.into(), links: path.into_iter().filter_map(name).collect() }
    }
}
