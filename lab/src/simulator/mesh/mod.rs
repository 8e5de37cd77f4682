//! A simulated network of any shape, with known truth: switches that route by cost, and flows that follow them.
//!
//! Its routing is its own, and owes nothing to the ledger's. Site `n` has 198.18.n.0/24.

mod paths;
mod reports;
pub mod trial;

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use ipnet::IpNet;
use ledger::model::owner::Owner;
use ledger::model::port_sample::Habits;
use ledger::model::time::{Span, Time};
use ledger::model::traffic::Framing;
use ledger::topology::{End, Entry, Link, Port, Route, Switch, Topology};
pub use reports::Played;

use super::curve::Curve;
use super::owner;

/// What the ports count of each frame beyond the agents' bytes.
const FRAMING: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub site: u8,
    pub is_host: bool,
    pub has_agent: bool,
    /// Its agent lists no peer's address.
    pub folds: bool,
    /// A switch gives its routes, this many seconds late.
    pub tells_routes: Option<f64>,
    /// A switch cannot be read.
    pub is_silent: bool,
    /// It is a guest behind this host's NAT.
    pub behind: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Cable {
    pub name: String,
    pub ends: [usize; 2],
    pub down: Vec<Range<f64>>,
    /// When the routers avoid it for what leaves each end.
    pub avoided: [Vec<Range<f64>>; 2],
    /// It is in no link of the topology. If it is a host's, no table or LLDP shows that yet.
    pub is_unknown: bool,
}

#[derive(Clone, Debug)]
pub struct Flow {
    pub from: usize,
    /// Whose user opened it.
    pub to: usize,
    pub curve: Curve,
    pub frame: u32,
    pub owner: Owner,
    /// It passes the kernel by, so agents know its bytes and not its peer, unless its owner is `via` RDMA.
    pub is_rdma: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Mesh {
    pub seed: u64,
    /// Seconds.
    pub length: f64,
    /// The switches refresh their counters this often; 0 is live.
    pub cache: f64,
    /// How long the routers take to learn that a link has failed, and that it is back.
    pub convergence: [f64; 2],
    /// Meanwhile senders go on into the failed link, as UDP does. Otherwise they wait, as TCP does.
    pub sends_blindly: bool,
    /// Bytes a frame that a tunnel adds between the switches of a site.
    pub tunnel: u32,
    /// The configuration has a `[[route]]` each way for every link between sites.
    pub has_routes: bool,
    /// The agents were told of their peers before any table was read.
    pub stale_maps: bool,
    pub sites: Vec<String>,
    pub nodes: Vec<Node>,
    pub cables: Vec<Cable>,
    pub flows: Vec<Flow>,
}

impl Mesh {
    pub fn new(seed: u64, length: f64) -> Self {
        Self { seed, length, cache: 2.0, convergence: [1.0, 8.0], ..Self::default() }
    }

    /// The place of the switch or the host of that name. A switch is made at its first mention, in the site that its
    /// name begins with.
    pub fn node(&mut self, name: &str) -> usize {
        let site = name.split('-').next().unwrap_or(name);
        if !self.sites.iter().any(|known| known == site) {
            self.sites.push(site.into());
        }
        self.nodes.iter().position(|node| node.name == name).unwrap_or_else(|| {
            let site = (0..).zip(&self.sites).find(|(_, known)| *known == site).map_or(0, |(number, _)| number);
            self.nodes.push(Node { name: name.into(), site, ..Node::default() });
            self.nodes.len() - 1
        })
    }

    /// It is called `A~B`, or between sites by their names.
    pub fn cable(&mut self, a: &str, b: &str) -> &mut Cable {
        let ends = [self.node(a), self.node(b)];
        let name = match ends.map(|end| &self.sites[usize::from(self.nodes[end].site)]) {
            [near, far] if near != far => format!("{near}-{far}"),
            _ => format!("{a}~{b}"),
        };
        self.cables.push_mut(Cable { name, ends, ..Cable::default() })
    }

    pub fn cable_named(&mut self, name: &str) -> &mut Cable {
        self.cables.iter_mut().find(|cable| cable.name == name).expect("the scenario names its own cables")
    }

    /// Cables each of `lower` to each of `upper`.
    pub fn join(&mut self, lower: &[&str], upper: &[&str]) {
        lower.iter().for_each(|low| upper.iter().for_each(|high| _ = self.cable(low, high)));
    }

    pub fn host(&mut self, name: &str, switch: &str, has_agent: bool) -> usize {
        let host = self.node(name);
        self.nodes[host] = Node { is_host: true, has_agent, ..self.nodes[host].clone() };
        self.cable(switch, name);
        host
    }

    /// `SITE-border`, `SITE-spine1` and `2`, and the leaves `SITE-leaf1` and on.
    pub fn leaf_and_spine(&mut self, site: &str, leaves: usize) {
        let spines = [1, 2].map(|number| format!("{site}-spine{number}"));
        let spines = spines.each_ref().map(String::as_str);
        self.join(&spines, &[&format!("{site}-border")]);
        (1..=leaves).for_each(|leaf| self.join(&[&format!("{site}-leaf{leaf}")], &spines));
    }

    /// `user` on `to` pulls from `from`.
    pub fn pull(&mut self, from: &str, to: &str, user: &str, curve: Curve) -> &mut Flow {
        let (from, to, owner) = (self.node(from), self.node(to), owner(user, "pull", None));
        self.flows.push_mut(Flow { from, to, curve, frame: 1514, owner, is_rdma: false })
    }

    pub fn time(&self, seconds: f64) -> Time {
        Time::from_secs(1_800_057_000) + Duration::from_secs_f64(seconds + 600.0)
    }

    pub fn span(&self, seconds: Range<f64>) -> Span {
        Span::new(self.time(seconds.start), self.time(seconds.end))
    }

    fn prefix(site: u8) -> IpNet {
        IpNet::new_assert([198, 18, site, 0].into(), 24)
    }

    pub fn address(&self, host: usize) -> IpAddr {
        [198, 18, self.nodes[host].site, u8::try_from(host + 1).unwrap_or(u8::MAX)].into()
    }

    /// That of `node` on a cable.
    fn port(&self, node: usize, cable: usize) -> Port {
        let name = if self.nodes[node].is_host { "eth0".into() } else { format!("Ethernet{}", cable + 1) };
        Port { device: self.nodes[node].name.clone(), name }
    }

    fn is_between_sites(&self, cable: &Cable) -> bool {
        self.nodes[cable.ends[0]].site != self.nodes[cable.ends[1]].site
    }

    /// With every cable that LLDP would tell of.
    pub fn topology(&self) -> Topology {
        let habits = Habits {
            cache_age: Duration::from_secs_f64(self.cache),
            framing: Framing { per_frame: FRAMING.cast_signed(), padded: false },
            wire_overhead: 0,
            nominal_speed: false,
            ..Habits::LINUX
        };
        let site_of = |node: usize| self.sites[usize::from(self.nodes[node].site)].clone();
        let site = |(number, name): (u8, &String)| Entry::Site {
            name: name.clone(),
            prefixes: vec![Self::prefix(number)],
            translated: Vec::new(),
        };
        let mut entries: Vec<Entry> = (0..).zip(&self.sites).map(site).collect();
        for (number, node) in self.nodes.iter().enumerate().filter(|(_, node)| !node.is_host) {
            entries.push(Entry::Switch(node.name.clone(), Switch { site: site_of(number), habits }));
        }
        for (number, cable) in self.cables.iter().enumerate().filter(|(_, cable)| !cable.is_unknown) {
            let end =
                |node: usize| if self.nodes[node].is_host { End::Host } else { End::Switch }(self.port(node, number));
            if cable.ends.iter().all(|&node| !self.nodes[node].is_host || self.nodes[node].has_agent) {
                entries.push(Entry::Link(Link {
                    name: cable.name.clone(),
                    ends: cable.ends.map(end),
                    ..Link::default()
                }));
            }
            let route = |[from, to]: [usize; 2]| Route {
                from: site_of(from),
                to: site_of(to),
                links: vec![cable.name.clone()],
            };
            let both_ways = [cable.ends, [cable.ends[1], cable.ends[0]]].map(route).map(Entry::Route);
            entries.extend(both_ways.into_iter().filter(|_| self.has_routes && self.is_between_sites(cable)));
        }
        Topology::of(entries)
    }
}
