//! Parallel links. Nothing says which of them a flow takes, so their books are kept together.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{End, Link, Port, PortRole, Topology};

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

    pub fn kind(&self, bundle: &Bundle) -> LinkKind {
        match &bundle.members[0] {
            link if link.host().is_some() => LinkKind::Host,
            link if self.sites_of(link).is_some() => LinkKind::Wan,
            _ => LinkKind::Other,
        }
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

    /// The links that name the same bundle as `link`, or if it names none, the others between its two sites.
    pub fn bundle_of(&self, link: &Link) -> Bundle {
        if link.bundle.is_none() && self.sites_of(link).is_none() {
            return link.clone().into();
        }
        let own = self.pair(link);
        let is_parallel =
            |other: &&Link| other.bundle == link.bundle && (link.bundle.is_some() || self.pair(other) == own);
        let members: Vec<&Link> = self.links.iter().filter(is_parallel).collect();
        let names: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
        self.join(link.bundle.clone().unwrap_or(names.join("+")), members.into_iter()).unwrap_or(link.clone().into())
    }

    /// Every link, once.
    pub fn bundles(&self) -> impl Iterator<Item = Bundle> {
        self.bundles_of(self.links.iter())
    }

    fn bundles_of<'a>(&self, links: impl Iterator<Item = &'a Link>) -> impl Iterator<Item = Bundle> {
        links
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

    pub fn watched_wan(&self) -> Vec<Bundle> {
        self.wan_bundles().filter(|bundle| self.is_watched(bundle)).collect()
    }

    pub fn wan_bundles(&self) -> impl Iterator<Item = Bundle> {
        self.bundles_of(self.links.iter().filter(|link| link.host().is_none() && self.sites_of(link).is_some()))
    }

    /// By its own name, a member's, a port's, or that of the host whose links they all are.
    pub fn find_bundle(&self, name: &str) -> Option<Bundle> {
        match self.find(name) {
            // An agent counts each leg of a bond by itself, so one leg has books of its own.
            Some(link) if link.host().is_some() => Some(link.clone().into()),
            Some(link) if link.bundle.is_none() => Some(Bundle { name: link.name.clone(), ..self.bundle_of(link) }),
            Some(link) => Some(self.bundle_of(link)),
            None => self.bundles().find(|bundle| bundle.name == name).or_else(|| {
                self.join(
                    name.into(),
                    self.links.iter().filter(|link| link.host().is_some_and(|port| port.device == name)),
                )
            }),
        }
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
