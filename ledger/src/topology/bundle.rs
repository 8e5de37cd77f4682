//! Parallel links. Nothing says which of them a flow takes, so their books are kept together.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fabric::{GroupId, joined};
use super::{End, Link, Port, PortRole, PortUse, Topology};

/// One or more links, each turned so that its first end is on the same side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub name: String,
    pub members: Vec<Link>,
}

impl From<Link> for Bundle {
    fn from(link: Link) -> Self {
        Self { name: link.name.clone(), members: vec![link] }
    }
}

impl Bundle {
    pub fn has(&self, name: &str) -> bool {
        self.name == name || self.members.iter().any(|link| link.name == name || link.bundle.as_deref() == Some(name))
    }

    pub fn switch_ports(&self) -> Vec<Port> {
        self.members.iter().flat_map(Link::switch_ports).cloned().collect()
    }

    /// The ports at each end, the same under every spelling. They are its identity, which outlasts any new name.
    pub fn port_keys(&self) -> [BTreeSet<String>; 2] {
        [0, 1].map(|end| self.members.iter().filter_map(|link| Some(link.ends[end].key()?.to_string())).collect())
    }

    /// The hosts and switches at its ends.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.members.iter().flat_map(|link| &link.ends).filter_map(End::port).map(|port| port.device.as_str())
    }

    pub fn is_a_hosts(&self) -> bool {
        self.members[0].host().is_some()
    }
}

impl Topology {
    /// The sites at a link's ends, if there are two.
    pub fn sites_of<'a>(&'a self, link: &'a Link) -> Option<[&'a str; 2]> {
        Some([self.site_of_end(&link.ends[0])?, self.site_of_end(&link.ends[1])?]).filter(|[a, b]| a != b)
    }

    fn pair<'a>(&'a self, link: &'a Link) -> Option<[&'a str; 2]> {
        self.sites_of(link).map(|[a, b]| [a.min(b), a.max(b)])
    }

    /// What the SQL views call a bundle between sites: its sites in order of their names, and the name that it was given.
    /// With whether its first end's site is the second there.
    pub fn label(&self, bundle: &Bundle) -> Option<(String, bool)> {
        let first = &bundle.members[0];
        let [a, b] = self.sites_of(first)?;
        Some((format!("{} {} {}", a.min(b), a.max(b), first.bundle.as_deref().unwrap_or_default()), a > b))
    }

    pub fn kind(&self, bundle: &Bundle) -> LinkKind {
        match &bundle.members[0] {
            link if link.host().is_some() => LinkKind::Host,
            link if self.sites_of(link).is_some() => LinkKind::Wan,
            _ => LinkKind::Other,
        }
    }

    /// Whether its books need the reports of hosts that are not at its ends: it is between sites, or a group's uplinks.
    pub fn is_shared(&self, bundle: &Bundle) -> bool {
        self.kind(bundle) == LinkKind::Wan || self.fabric.led_out_by(&bundle.members[0]).is_some()
    }

    /// The switches whose uplinks a bundle is, if it is any's.
    pub fn switches_under(&self, bundle: &Bundle) -> &[String] {
        self.fabric.led_out_by(&bundle.members[0]).map_or(&[], |group| &self.fabric.groups[group].top)
    }

    /// What is declared of a port that is in no link, if that is an appliance.
    pub fn appliance_on(&self, bundle: &Bundle) -> Option<&PortUse> {
        let [End::Switch(port), End::Unknown] = &bundle.members[0].ends else { return None };
        self.ports.get(port).filter(|declared| declared.role == PortRole::Appliance)
    }

    /// What one end of a bundle is called. That of a fabric's has all its switches, or all the ports of its one switch.
    pub fn end_name(&self, bundle: &Bundle, end: usize) -> String {
        if let Some(name) = self.appliance_on(bundle).and_then(|own| own.name.as_ref()).filter(|_| end == 1) {
            return name.clone();
        } else if self.fabric.led_out_by(&bundle.members[0]).is_none() {
            return bundle.members[0].ends[end].to_string();
        }
        let ports: Vec<&Port> = bundle.members.iter().filter_map(|link| link.ends[end].port()).collect();
        let switches: BTreeSet<&str> = ports.iter().map(|port| port.device.as_str()).collect();
        match &Vec::from_iter(switches)[..] {
            [only] => format!("{only}:{}", joined(&ports.iter().map(|port| &port.name).collect::<Vec<_>>())),
            several => joined(several),
        }
    }

    /// `None` for a whole site, which has none.
    pub fn name_of_uplinks(&self, group: GroupId) -> Option<String> {
        let group = &self.fabric.groups[group];
        let first = &self.links[*group.uplinks.first()?];
        Some(match &first.bundle {
            Some(given) if group.uplinks.iter().all(|&place| self.links[place].bundle == first.bundle) => given.clone(),
            _ if group.uplinks.len() == 1 => first.name.clone(),
            _ => format!("{}:uplinks", joined(&group.top)),
        })
    }

    /// A group's uplinks, facing as the first of them does.
    pub fn uplinks_of(&self, group: GroupId) -> Option<Bundle> {
        let (name, group) = (self.name_of_uplinks(group)?, &self.fabric.groups[group]);
        let mut members: Vec<Link> = group.uplinks.iter().map(|&place| self.links[place].clone()).collect();
        let starts_inside = |link: &Link| link.ends[0].port().is_some_and(|port| group.switches.contains(&port.device));
        let first = starts_inside(&members[0]);
        members.iter_mut().filter(|link| starts_inside(link) != first).for_each(|link| link.ends.reverse());
        Some(Bundle { name, members })
    }

    /// The names that a link inside a site can be known by: its book's, and those of the cables and bundles in that.
    pub fn names_in_book(&self, name: &str) -> Vec<String> {
        let book = self.find_bundle(name).filter(|bundle| !self.switches_under(bundle).is_empty());
        let own = |link: Link| [Some(link.name), link.bundle].into_iter().flatten();
        book.into_iter()
            .flat_map(|book| [book.name].into_iter().chain(book.members.into_iter().flat_map(own)))
            .collect()
    }

    /// The name of the bundle that a link is in. An uplink is in none but one that is configured.
    pub fn fails_as(&self, name: &str) -> String {
        match self.find(name) {
            Some(link) if self.fabric.led_out_by(link).is_some() => link.bundle.clone().unwrap_or(link.name.clone()),
            Some(link) => self.bundle_of(link).name,
            None => name.into(),
        }
    }

    /// The uplinks of every group.
    pub fn fabric_bundles(&self) -> impl Iterator<Item = Bundle> {
        (0..self.fabric.groups.len()).filter_map(|group| self.uplinks_of(group))
    }

    /// What an end is on: a host, a site, or within one site a switch.
    pub fn side_of<'a>(&'a self, link: &'a Link, end: usize) -> &'a str {
        match &link.ends[end] {
            End::Host(port) => &port.device,
            End::Switch(port) if link.host().is_none() && self.sites_of(link).is_none() => &port.device,
            end => self.site_of_end(end).unwrap_or_default(),
        }
    }

    fn join<'a>(&self, name: String, mut links: impl Iterator<Item = &'a Link>) -> Option<Bundle> {
        let first = links.next()?;
        let turned = |link: &Link| {
            let mut link = link.clone();
            if self.side_of(&link, 0) != self.side_of(first, 0) && self.side_of(&link, 1) != self.side_of(first, 1) {
                link.ends.reverse();
            }
            link
        };
        Some(Bundle { name, members: [first].into_iter().chain(links).map(turned).collect() })
    }

    /// All the uplinks of the group that `link` leads out of. For any other, the links that name the same bundle, or if
    /// it names none, the others between its two sites.
    pub fn bundle_of(&self, link: &Link) -> Bundle {
        if let Some(uplinks) = self.fabric.led_out_by(link).and_then(|group| self.uplinks_of(group)) {
            return uplinks;
        } else if link.bundle.is_none() && self.sites_of(link).is_none() {
            return link.clone().into();
        }
        let own = self.pair(link);
        let is_parallel =
            |other: &&Link| other.bundle == link.bundle && (link.bundle.is_some() || self.pair(other) == own);
        let members: Vec<&Link> =
            self.links.iter().filter(is_parallel).filter(|link| self.fabric.led_out_by(link).is_none()).collect();
        let names: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
        self.join(link.bundle.clone().unwrap_or(names.join("+")), members.into_iter()).unwrap_or(link.clone().into())
    }

    /// Every link, once.
    pub fn bundles(&self) -> impl Iterator<Item = Bundle> {
        self.bundles_of(self.links.iter())
    }

    fn bundles_of<'a>(&self, links: impl Iterator<Item = &'a Link>) -> impl Iterator<Item = Bundle> {
        let may_be_first = |link: &&Link| {
            self.fabric
                .led_out_by(link)
                .is_none_or(|group| self.links[self.fabric.groups[group].uplinks[0]].name == link.name)
        };
        links
            .filter(may_be_first)
            .map(|link| (link, self.bundle_of(link)))
            .filter(|(link, bundle)| bundle.members[0].name == link.name)
            .map(|(_, bundle)| bundle)
    }

    fn is_watched(&self, bundle: &Bundle) -> bool {
        let is_ignored = |link: &Link| link.switch_ports().any(|port| self.role(port) == Some(PortRole::Ignored));
        !bundle.members.iter().all(is_ignored)
    }

    /// All but those on ports that are to be ignored.
    pub fn watched(&self) -> impl Iterator<Item = Bundle> {
        self.bundles().filter(|bundle| self.is_watched(bundle))
    }

    pub fn watched_shared(&self) -> Vec<Bundle> {
        self.shared_bundles().filter(|bundle| self.is_watched(bundle)).collect()
    }

    pub fn watched_wan(&self) -> Vec<Bundle> {
        self.wan_bundles().filter(|bundle| self.is_watched(bundle)).collect()
    }

    /// Those [that many hosts share](Self::is_shared).
    pub fn shared_bundles(&self) -> impl Iterator<Item = Bundle> {
        self.wan_bundles().chain(self.fabric_bundles())
    }

    pub fn wan_bundles(&self) -> impl Iterator<Item = Bundle> {
        self.bundles_of(self.links.iter().filter(|link| link.host().is_none() && self.sites_of(link).is_some()))
    }

    /// What `other`, a bundle of another time, is here: the one on its ports, or else the one of its name. It is turned
    /// to face the same way.
    pub fn counterpart(&self, other: &Bundle) -> Option<Bundle> {
        let keys = other.port_keys();
        let shares_a_port = |bundle: &Bundle| {
            bundle.port_keys().iter().flatten().any(|port| keys.iter().any(|side| side.contains(port)))
        };
        let by_port = || {
            let ports = other.members.iter().flat_map(|link| &link.ends).filter_map(End::port);
            let link = ports.filter_map(|port| self.link_at(port)).next()?;
            Some(if other.is_a_hosts() && other.members.len() == 1 {
                link.clone().into()
            } else {
                self.bundle_of(link)
            })
        };
        let named = self.find_bundle(&other.name);
        let mut same = named.clone().filter(shares_a_port).or_else(by_port).or(named)?;
        let own = same.port_keys();
        let is_turned = if shares_a_port(&same) {
            !own[0].is_disjoint(&keys[1]) || !own[1].is_disjoint(&keys[0])
        } else {
            let device =
                |bundle: &Bundle, end: usize| bundle.members[0].ends[end].port().map(|port| port.device.clone());
            device(&same, 0) == device(other, 1) || device(&same, 1) == device(other, 0)
        };
        if is_turned {
            same.members.iter_mut().for_each(|link| link.ends.reverse());
        }
        Some(same)
    }

    /// By its own name, a member's, a port's, or that of the host whose links or the switch whose uplinks they are.
    pub fn find_bundle(&self, name: &str) -> Option<Bundle> {
        match self.find(name) {
            // An agent counts each leg of a bond by itself, so one leg has books of its own.
            Some(link) if link.host().is_some() => Some(link.clone().into()),
            Some(link) if link.bundle.is_none() && self.sites_of(link).is_some() => {
                Some(Bundle { name: link.name.clone(), ..self.bundle_of(link) })
            }
            Some(link) => Some(self.bundle_of(link)),
            None => self.uplinks_named(name).or_else(|| self.bundles().find(|bundle| bundle.has(name))).or_else(|| {
                self.join(
                    name.into(),
                    self.links.iter().filter(|link| link.host().is_some_and(|port| port.device == name)),
                )
            }),
        }
    }

    /// `SWITCH:uplinks` or `SWITCH`, with any one of the group's upper switches or all of them.
    fn uplinks_named(&self, name: &str) -> Option<Bundle> {
        let switches = name.strip_suffix(":uplinks").unwrap_or(name);
        let group = self.fabric.group_of(switches.split('+').next()?)?;
        self.uplinks_of(group).filter(|_| !switches.contains('+') || switches == joined(&self.fabric.groups[group].top))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    /// Between two sites.
    Wan,
    Host,
    #[default]
    #[serde(other)]
    Other,
}
