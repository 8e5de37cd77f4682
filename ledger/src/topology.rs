//! Sites, switches and the links between them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use crate::peers::Prefixes;
use crate::ports::Habits;
use crate::traffic::Rate;

/// A switch's port or a host's interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Switch(Port),
    Host(Port),
    /// A place whose equipment cannot be read: a carrier, a cloud.
    Site(String),
    /// Whatever is at the other end of a port that is in no link.
    Unknown,
}

impl End {
    pub fn port(&self) -> Option<&Port> {
        match self {
            Self::Switch(port) | Self::Host(port) => Some(port),
            Self::Site(_) | Self::Unknown => None,
        }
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub name: String,
    pub ends: [End; 2],
    /// What it may carry each way, if that is not the port's speed.
    pub capacity: Option<Rate>,
    /// Bytes a frame that the port counts beyond the agent's, if that is not what the switch's profile says.
    pub framing: Option<i32>,
}

impl Link {
    /// A port that no configured link has.
    pub fn loose(end: End) -> Self {
        Self { name: end.to_string(), ends: [end, End::Unknown], capacity: None, framing: None }
    }

    /// The host's interface, if this is a host's link.
    pub fn host(&self) -> Option<&Port> {
        self.ends.iter().find_map(|end| if let End::Host(port) = end { Some(port) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    pub site: String,
    pub habits: Habits,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub prefixes: Prefixes,
    pub switches: BTreeMap<String, Switch>,
    links: Vec<Link>,
    by_port: BTreeMap<Port, usize>,
}

impl Topology {
    pub fn new(prefixes: Prefixes, switches: BTreeMap<String, Switch>, links: Vec<Link>) -> Self {
        let ports = links.iter().enumerate().flat_map(|(index, link)| {
            link.ends.iter().filter_map(move |end| end.port().map(|port| (port.clone(), index)))
        });
        Self { prefixes, switches, by_port: ports.collect(), links }
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    pub fn link_at(&self, port: &Port) -> Option<&Link> {
        self.by_port.get(port).map(|&index| &self.links[index])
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
