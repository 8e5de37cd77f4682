//! Links from LLDP. The configuration wins, and a neighbour that has gone quiet changes nothing.

pub mod addresses;
mod matching;

use std::collections::{BTreeMap, BTreeSet};

use matching::{Far, Matcher};
pub use matching::{FleetNames, Names};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::Dated;
use super::{End, Entry, Link, Port, PortRole, Topology};
use crate::model::host_sample::KnownInterface;
use crate::model::port_names;
use crate::model::port_sample::Neighbour;
use crate::model::text::near_matches;
use crate::model::time::Time;

/// What a switch says of one of its ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlet {
    pub description: Option<String>,
    /// Another name, by which it speaks LLDP.
    pub alias: Option<String>,
    pub lag: Option<String>,
    pub neighbours: Vec<Neighbour>,
}

/// Each switch's ports, by name.
pub type Outlets = BTreeMap<String, BTreeMap<String, Outlet>>;
/// Each agent's interfaces, by its name.
pub type Agents<'a> = BTreeMap<&'a str, &'a [KnownInterface]>;

/// What LLDP showed to be on a port from some time on. These are stored as JSON: add fields with defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cable {
    pub since: Time,
    pub at: Port,
    /// `Unknown` ends an earlier cable: something else is there now.
    pub far: End,
    /// The aggregates that its ends are members of.
    pub lags: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Disagreement {
    pub link: String,
    pub port: String,
    /// What the configuration says, what the switch says, and the fix.
    pub what: String,
}

/// The cables in force after all of `cables`, by the key of each end.
fn in_force<'a>(cables: impl Iterator<Item = &'a Cable>) -> BTreeMap<Port, &'a Cable> {
    let ends = |cable: &Cable| [Some(cable.at.key()), cable.far.key()].into_iter().flatten();
    let mut by_port: BTreeMap<Port, &Cable> = BTreeMap::new();
    for cable in cables {
        let replaced: Vec<&Cable> = ends(cable).filter_map(|end| by_port.get(&end).copied()).collect();
        replaced.into_iter().flat_map(ends).for_each(|end| _ = by_port.remove(&end));
        if cable.far != End::Unknown {
            by_port.extend(ends(cable).map(|end| (end, cable)));
        }
    }
    by_port
}

/// What the `cables` say against a link between two switches.
fn contradiction(link: &Link, cables: &BTreeMap<Port, &Cable>) -> Option<String> {
    let [End::Switch(a), End::Switch(b)] = &link.ends else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(own, expected)| {
        let cable = cables.get(&own.key())?;
        let far = if cable.at.key() == own.key() { cable.far.port()? } else { &cable.at };
        (far.device != expected.device).then(|| {
            format!("{own} is configured to reach {expected}, but LLDP says {far}; correct the link or the cabling")
        })
    })
}

/// Adds the links that `cables`, oldest first, show, and marks the configured ones that they contradict.
pub(super) fn apply<'a>(entries: &mut Vec<Entry>, cables: impl Iterator<Item = &'a Cable>) {
    let cables = in_force(cables);
    for entry in entries.iter_mut().filter(|_| !cables.is_empty()) {
        if let Entry::Link(link) = entry {
            link.miscabled = contradiction(link, &cables);
        }
    }
    let found = links(entries, cables);
    entries.extend(found.into_iter().map(Entry::Link));
}

fn links(configured: &[Entry], cables: BTreeMap<Port, &Cable>) -> Vec<Link> {
    let (mut switches, mut taken, mut names) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for entry in configured.iter().filter(|_| !cables.is_empty()) {
        match entry {
            Entry::Switch(name, _) => _ = switches.insert(name),
            Entry::Link(link) => {
                names.insert(&link.name);
                taken.extend(link.ends.iter().filter_map(End::key));
                let parent =
                    |port: &Port| Some(Port { name: port_names::parent(&port.name)?.into(), ..port.clone() }.key());
                taken.extend(link.switch_ports().filter_map(parent));
            }
            Entry::Port(port) if !matches!(port.role, PortRole::Agent | PortRole::Uplink) => {
                _ = taken.insert(port.at.key())
            }
            _ => {}
        }
    }
    let link = |(key, cable): (Port, &Cable)| {
        let name = if matches!(cable.far, End::Host(_)) { cable.far.to_string() } else { cable.at.to_string() };
        let ends = [End::Switch(cable.at.clone()), cable.far.clone()];
        let mut ports = ends.iter().filter_map(End::key).chain(cable.lags.iter().map(Port::key));
        let is_free = key == cable.at.key() && !names.contains(&name) && !ports.any(|port| taken.contains(&port));
        let link = Link { name, ends, discovered: true, ..Link::default() };
        (is_free && link.switch_ports().all(|port| switches.contains(&port.device))).then_some(link)
    };
    cables.into_iter().filter_map(link).collect()
}

/// What the switches' neighbours are at one time.
pub struct Heard<'a> {
    outlets: &'a Outlets,
    matcher: Matcher<'a>,
    far: BTreeMap<Port, Far>,
}

impl<'a> Heard<'a> {
    pub fn new(outlets: &'a Outlets, agents: &'a Agents) -> Self {
        let matcher = Matcher::new(outlets, agents);
        Self { outlets, far: matcher.all(), matcher }
    }

    fn lag(&self, port: &Port) -> Option<Port> {
        let name = self.outlets.get(&port.device)?.get(&port.name)?.lag.clone().filter(|lag| *lag != port.name)?;
        Some(Port { name, device: port.device.clone() })
    }

    /// What is new since the `known` cables.
    pub fn news(&self, known: &[Cable], now: Time) -> Vec<Cable> {
        let (known, mut news) = (in_force(known.iter()), Vec::new());
        for (at, far) in &self.far {
            let old = known.get(&at.key()).copied();
            let old_far =
                old.map(|old| if old.at.key() == at.key() { old.far.clone() } else { End::Switch(old.at.clone()) });
            let cable = |far: End| {
                let lags = [Some(at), far.port()].into_iter().flatten().filter_map(|port| self.lag(port)).collect();
                Cable { since: now, at: at.clone(), far, lags }
            };
            match far {
                // The other end, which comes first, tells of it.
                Far::End(End::Switch(other))
                    if other < at && self.far.get(other) == Some(&Far::End(End::Switch(at.clone()))) => {}
                Far::End(end) => {
                    let new = cable(end.clone());
                    let is_known = old_far.is_some_and(|old| old.key() == end.key())
                        && old.is_some_and(|old| new.lags.iter().all(|lag| old.lags.contains(lag)));
                    news.extend((!is_known).then_some(new));
                }
                Far::Vague => {
                    let device = old_far.as_ref().and_then(End::port).map(|port| port.device.as_str());
                    news.extend(
                        device.and_then(|device| self.matcher.stranger(at, device)).map(|_| cable(End::Unknown)),
                    );
                }
            }
        }
        news
    }

    /// Where the configured links are not as the switches say.
    pub fn disagreements(&self, configured: &Topology) -> Vec<Disagreement> {
        let mut found = Vec::new();
        for link in configured.links() {
            for (own, other) in [(0, 1), (1, 0)].map(|(own, other)| (&link.ends[own], &link.ends[other])) {
                let End::Switch(port) = own else { continue };
                let what = self.contradiction(port, other).or_else(|| {
                    let whole = self.aggregate_in(configured, port)?;
                    Some(format!(
                        "it is a member of {whole}, which is in a link too, so it is left out; remove one of the two"
                    ))
                });
                found.extend(what.map(|what| Disagreement { link: link.name.clone(), port: port.to_string(), what }));
            }
        }
        found
    }

    fn own_name(&self, port: &Port) -> Option<Port> {
        let name = port_names::find(&port.name, self.outlets.get(&port.device)?.keys().map(String::as_str))?;
        Some(Port { device: port.device.clone(), name: name.into() })
    }

    fn aggregate_in(&self, configured: &Topology, port: &Port) -> Option<Port> {
        self.lag(&self.own_name(port)?).filter(|lag| configured.link_at(lag).is_some())
    }

    fn contradiction(&self, port: &Port, configured: &End) -> Option<String> {
        let ports = self.outlets.get(&port.device).filter(|ports| !ports.is_empty())?;
        let Some(at) = self.own_name(port) else {
            let renamed = port_names::renamed(&port.name, ports.keys().map(String::as_str)).map(String::from);
            let near = renamed.or_else(|| near_matches(&port.name, ports.keys().cloned()).into_iter().next());
            let hint = near.map_or("`reconcile probe` lists its ports".into(), |near| format!("did you mean {near}?"));
            return Some(format!("the switch has no such port; {hint}"));
        };
        // A carrier's equipment may answer for a site.
        let expected = configured.port()?;
        let said = match self.far.get(&at)? {
            Far::End(end) => {
                let whole = end.port().and_then(|port| self.lag(port)).map(|lag| lag.key());
                let is_same = |key: Port| end.key() == Some(key.clone()) || whole == Some(key);
                Some(end.to_string()).filter(|_| !configured.key().is_some_and(is_same))
            }
            Far::Vague => self
                .matcher
                .stranger(&at, &expected.device)
                .filter(|_| matches!(configured, End::Host(_)))
                .map(String::from),
        }?;
        Some(format!("it is configured to reach {expected}, but LLDP says {said}; correct the link or the cabling"))
    }
}

/// Leaves out the links on members of an aggregate that is in a link itself, since their bytes would count twice.
pub fn without_members(entries: &mut Vec<Dated>, lags: &BTreeMap<Port, Port>) {
    let link = |dated: &Dated| {
        if let Entry::Link(link) = &dated.entry { link.switch_ports().map(Port::key).collect() } else { Vec::new() }
    };
    let linked: BTreeSet<Port> = entries.iter().flat_map(link).collect();
    let members: BTreeSet<Port> = lags
        .iter()
        .filter(|(member, lag)| member != lag && linked.contains(&lag.key()))
        .map(|(member, _)| member.key())
        .collect();
    entries.retain(|dated| !link(dated).iter().any(|port| members.contains(port)));
}
