//! Sites, switches and the links between them.

mod bundle;
pub mod discovery;
pub mod fabric;
pub mod history;
pub mod routes;
mod service;
pub mod unjudged;
mod uplinks;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

pub use bundle::{Bundle, LinkKind};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::service::Service;
use crate::model::port_names;
use crate::model::port_sample::Habits;
use crate::model::prefixes::Prefixes;
use crate::model::traffic::Rate;

/// A switch's port or a host's interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port {
    pub device: String,
    pub name: String,
}

impl Port {
    /// Splits `device:port` at the first colon.
    pub fn parse(text: &str) -> Option<Self> {
        let (device, name) = text.split_once(':').filter(|(device, name)| !device.is_empty() && !name.is_empty())?;
        Some(Self { device: device.into(), name: name.into() })
    }

    /// The same for every spelling of a switch's port.
    pub fn key(&self) -> Self {
        Self { device: self.device.clone(), name: port_names::key(&self.name) }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Switch(Port),
    Host(Port),
    /// A place whose equipment cannot be read: a carrier, a cloud.
    Site(String),
    /// Whatever is at the other end of a port that is in no link.
    #[default]
    Unknown,
}

impl End {
    pub fn port(&self) -> Option<&Port> {
        match self {
            Self::Switch(port) | Self::Host(port) => Some(port),
            Self::Site(_) | Self::Unknown => None,
        }
    }

    /// The same for every spelling of its port. A host's interface has only one.
    pub fn key(&self) -> Option<Port> {
        if let Self::Switch(port) = self { Some(port.key()) } else { self.port().cloned() }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch(port) | Self::Host(port) => port.fmt(f),
            Self::Site(site) => f.write_str(site),
            Self::Unknown => f.write_str("network"),
        }
    }
}

/// One cable or circuit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub name: String,
    pub ends: [End; 2],
    /// What it may carry each way, if that is not the port's speed.
    pub capacity: Option<Rate>,
    /// Bytes a frame that the port counts beyond the agent's, if that is not what the switch's profile says.
    pub framing: Option<i32>,
    /// Bytes a frame that the switches add on this link, on top of that.
    pub encapsulation: i32,
    pub bundle: Option<String>,
    /// The carrier's name for it.
    pub circuit: Option<String>,
    /// LLDP told of it, and no configuration did.
    #[serde(skip)]
    pub discovered: bool,
    /// What LLDP shows on its ports instead, and the fix.
    #[serde(skip)]
    pub miscabled: Option<String>,
}

impl Link {
    /// How a switch with those habits counts this link's frames.
    pub fn as_counted_with(&self, habits: Habits) -> Habits {
        let mut habits = self.framing.map_or(habits, |per_frame| habits.counting(per_frame));
        habits.framing.per_frame += self.encapsulation;
        habits
    }

    /// A port that no configured link has.
    pub fn loose(end: End) -> Self {
        Self { name: end.to_string(), ends: [end, End::Unknown], ..Self::default() }
    }

    /// The host's interface, if this is a host's link.
    pub fn host(&self) -> Option<&Port> {
        self.ends.iter().find_map(|end| if let End::Host(port) = end { Some(port) } else { None })
    }

    pub fn switch_ports(&self) -> impl Iterator<Item = &Port> {
        self.ends.iter().filter_map(|end| if let End::Switch(port) = end { Some(port) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub site: String,
    pub habits: Habits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PortRole {
    /// Its host must have an agent, so bytes that none claims are a gap.
    Agent,
    /// Its device cannot have one.
    Appliance,
    /// It leads to another switch, so its bytes are those of other ports.
    Uplink,
    /// It is given copies of other ports' traffic.
    Mirror,
    Ignored,
}

/// What is declared of a switch's port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortUse {
    pub at: Port,
    pub role: PortRole,
    /// Of the device on it, and whom to ask about that.
    pub name: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub team: Option<String>,
}

/// The links that traffic from one site to another takes, in order. The way back can differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub from: String,
    pub to: String,
    pub links: Vec<String>,
}

/// One thing that a configuration says. These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Site {
        name: String,
        prefixes: Vec<IpNet>,
        /// Addresses of NAT and load balancers, which stand for the site's hosts.
        translated: Vec<IpNet>,
    },
    /// A subnet that several sites share.
    Stretched {
        prefix: IpNet,
        sites: Vec<String>,
    },
    /// An outside network that is reached through the links of another, as a cloud is through the Internet's.
    Behind {
        site: String,
        front: String,
    },
    Switch(String, Switch),
    Link(Link),
    Port(PortUse),
    Route(Route),
    Service(Service),
}

/// Joins the sites of a stretched subnet into the name of its *place*, which is otherwise one site's name.
pub const OR: &str = "+";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// Each prefix's place. An appliance's addresses are prefixes of their own, so that agents keep them apart.
    pub prefixes: Prefixes,
    pub translated: Prefixes,
    pub switches: BTreeMap<String, Switch>,
    pub ports: BTreeMap<Port, PortUse>,
    pub routes: Vec<Route>,
    pub services: Vec<Service>,
    /// For each site that is behind another, that one.
    pub behind: BTreeMap<String, String>,
    pub fabric: fabric::Fabric,
    links: Vec<Link>,
    /// Each device's ports in order, each with the place of its link.
    by_device: foldhash::HashMap<String, Vec<(String, usize)>>,
    /// How each switch's port is spelt here, by its key.
    spellings: BTreeMap<Port, String>,
}

impl Topology {
    fn new(prefixes: Prefixes, switches: BTreeMap<String, Switch>, links: Vec<Link>) -> Self {
        let ports = links.iter().enumerate().flat_map(|(index, link)| {
            link.ends.iter().filter_map(move |end| end.port().map(|port| (port.clone(), index)))
        });
        let spellings = links.iter().flat_map(Link::switch_ports).map(|port| (port.key(), port.name.clone())).collect();
        let mut by_device = foldhash::HashMap::<String, Vec<_>>::default();
        for (Port { device, name }, index) in ports.collect::<BTreeMap<_, _>>() {
            by_device.entry(device).or_insert_with(|| Vec::with_capacity(1)).push((name, index));
        }
        Self { prefixes, switches, by_device, spellings, links, ..Self::default() }
    }

    pub fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let (mut places, mut translations, mut links, mut routes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut switches, mut ports, mut services) = (BTreeMap::<String, Switch>::new(), BTreeMap::new(), Vec::new());
        let mut behind = BTreeMap::new();
        for entry in entries {
            match entry {
                Entry::Behind { site, front } => drop(behind.insert(site, front)),
                Entry::Site { name, prefixes, translated } => {
                    places.extend(prefixes.iter().chain(&translated).map(|&prefix| (prefix, name.clone())));
                    translations.extend(translated.into_iter().map(|prefix| (prefix, name.clone())));
                }
                Entry::Stretched { prefix, sites } => places.push((prefix, sites.join(OR))),
                Entry::Switch(name, switch) => drop(switches.insert(name, switch)),
                Entry::Link(link) => links.push(link),
                Entry::Port(port) => drop(ports.insert(port.at.clone(), port)),
                Entry::Route(route) => routes.push(route),
                Entry::Service(service) => services.push(service),
            }
        }
        for PortUse { at, addresses, .. } in ports.values() {
            let site = switches.get(&at.device).map(|switch| &switch.site);
            places.extend(addresses.iter().filter_map(|&address| Some((address.into(), site?.clone()))));
        }
        let mut topology = Self {
            translated: Prefixes::new(translations),
            routes,
            services,
            behind,
            ..Self::new(Prefixes::new(places), switches, links)
        };
        for mut declared in ports.into_values() {
            declared.at.name = topology.spellings.entry(declared.at.key()).or_insert(declared.at.name).clone();
            topology.ports.insert(declared.at.clone(), declared);
        }
        topology.fabric = fabric::Fabric::of(&topology);
        topology
    }

    /// The name under which a switch's port is here, if it is.
    pub fn spelling(&self, switch: &str, name: &str) -> Option<&str> {
        self.spellings.get(&Port { device: switch.into(), name: port_names::key(name) }).map(String::as_str)
    }

    pub fn role(&self, port: &Port) -> Option<PortRole> {
        self.ports.get(port).map(|declared| declared.role)
    }

    /// Whether these bytes are a service's, or a share of those.
    pub fn is_a_services(&self, owner: &crate::model::owner::Owner) -> bool {
        !self.services.is_empty() && (owner.is_served() || self.services.iter().any(|service| service.is(owner)))
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    pub fn link_at(&self, port: &Port) -> Option<&Link> {
        let ports = self.by_device.get(&port.device)?;
        let place = |name: &str| ports.binary_search_by(|(own, _)| own.as_str().cmp(name)).ok();
        let place = place(&port.name).or_else(|| place(self.spelling(&port.device, &port.name)?))?;
        Some(&self.links[ports[place].1])
    }

    /// The links that have a port of this switch or an interface of this host.
    pub fn links_of<'a>(&'a self, device: &'a str) -> impl Iterator<Item = &'a Link> {
        self.by_device.get(device).into_iter().flatten().map(|&(_, index)| &self.links[index])
    }

    /// The link with this name, or with this `device:port` at one end.
    pub fn find(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name).or_else(|| self.link_at(&Port::parse(name)?))
    }

    pub fn site_of_end<'a>(&'a self, end: &'a End) -> Option<&'a str> {
        match end {
            End::Switch(port) => self.switches.get(&port.device).map(|switch| switch.site.as_str()),
            End::Site(site) => Some(site),
            End::Host(_) | End::Unknown => None,
        }
    }

    /// A host's interface is where its cable ends, or else where its addresses are.
    pub fn site_of_interface(&self, port: &Port, addresses: &[IpAddr]) -> Option<&str> {
        let cabled = self.link_at(port).and_then(|link| link.ends.iter().find_map(|end| self.site_of_end(end)));
        let by_address = addresses.iter().filter_map(|&address| self.prefixes.find(address));
        cabled.or_else(|| by_address.min_by_key(|(prefix, _)| prefix.prefix_len() == 0).map(|(_, site)| site))
    }
}
