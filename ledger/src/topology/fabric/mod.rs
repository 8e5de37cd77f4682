//! The fabric inside each site: its switches in nested groups, such as a leaf, an MLAG pair or a pod.
//!
//! All that goes between a group's hosts and anything else takes one of its uplinks, and nothing says which. So a
//! group's uplinks keep one book.

mod tiers;

use std::collections::{BTreeMap, BTreeSet};

use tiers::{Cabling, Tiers};

use super::routes::NoRoute;
use super::{Link, PortRole, Topology};
use crate::model::port_names;
use crate::model::text::some_of;

/// A group's place among [`Fabric::groups`].
pub type GroupId = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub site: String,
    /// Those that have its uplinks. For a whole site, the borders.
    pub top: Vec<String>,
    /// With those of the groups within it.
    pub switches: BTreeSet<String>,
    /// `None` for a whole site, which has no uplinks.
    pub parent: Option<GroupId>,
    pub depth: usize,
    /// The places of the links.
    pub(super) uplinks: Vec<usize>,
    /// Why its uplinks can keep no book.
    pub fault: Option<NoRoute>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fabric {
    /// Each after its parent. Only the sites that have links inside are here.
    pub groups: Vec<Group>,
    /// The smallest that each switch is in.
    by_switch: foldhash::HashMap<String, GroupId>,
    /// By each link's name: the group that it leads out of, or why it is no group's uplink.
    by_link: foldhash::HashMap<String, Result<GroupId, NoRoute>>,
}

/// "a", "a+b", or for more than two "a+3".
pub fn joined<T: AsRef<str>>(names: &[T]) -> String {
    match names {
        [first, _, _, ..] => format!("{}+{}", first.as_ref(), names.len() - 1),
        few => few.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("+"),
    }
}

/// A link between two switches of one site.
struct Cable<'a> {
    place: usize,
    link: &'a Link,
    ends: [&'a str; 2],
}

struct Site<'a> {
    name: &'a str,
    cabling: Cabling<'a>,
    cables: Vec<Cable<'a>>,
    tiers: Tiers<'a>,
}

impl<'a> Site<'a> {
    fn of(topology: &'a Topology, name: &'a str, cables: Vec<Cable<'a>>) -> Self {
        let mut cabling = Cabling::default();
        for (switch, _) in topology.switches.iter().filter(|(_, switch)| switch.site == name) {
            cabling.neighbours.entry(switch).or_default();
            let mut own = topology.links_of(switch).filter(|link| topology.carries_traffic(link));
            cabling.borders.extend(own.any(|link| topology.sites_of(link).is_some()).then_some(switch.as_str()));
            cabling.with_hosts.extend(topology.has_hosts(switch).then_some(switch.as_str()));
        }
        for declared in topology.ports.values().filter(|one| matches!(one.role, PortRole::Agent | PortRole::Appliance))
        {
            let switch = declared.at.device.as_str();
            cabling.with_hosts.extend(cabling.neighbours.contains_key(switch).then_some(switch));
        }
        for Cable { link, ends, .. } in cables.iter().filter(|cable| cable.ends[0] != cable.ends[1]) {
            for (end, port) in link.switch_ports().enumerate() {
                cabling.neighbours.entry(ends[end]).or_default().insert(ends[1 - end]);
                cabling.declared_above.extend((topology.role(port) == Some(PortRole::Uplink)).then_some(ends[1 - end]));
            }
        }
        Self { name, tiers: cabling.tiers(), cabling, cables }
    }

    fn beside(&self, switch: &'a str) -> Vec<&'a str> {
        self.cabling.reach([switch], |other| self.tiers[other] == self.tiers[switch]).into_keys().collect()
    }

    /// More than two leaves that are cabled to each other.
    fn chain(&self, switch: &'a str) -> Option<NoRoute> {
        let beside = self.beside(switch);
        let leaves: Vec<&str> = beside.iter().copied().filter(|one| self.cabling.with_hosts.contains(one)).collect();
        let is_among = |cable: &&Cable| cable.ends.iter().all(|end| leaves.contains(end));
        let cables = || some_of(self.cables.iter().filter(is_among).map(|cable| &cable.link.name));
        (leaves.len() > 2 && leaves.len() == beside.len()).then(|| {
            NoRoute::Fault(format!(
                "{} are cabled to each other ({}), which makes a loop; remove the cables that join no MLAG pair",
                some_of(&leaves),
                cables()
            ))
        })
    }

    /// Of a cable whose ends are in one tier.
    fn why_no_uplink(&self, &Cable { ends: [a, b], .. }: &Cable<'a>) -> NoRoute {
        if a == b {
            return NoRoute::Fault(format!("both its ends are on {a}, which makes a loop; remove the cable"));
        } else if let Some(chain) = self.chain(a) {
            return chain;
        } else if self.beside(a).len() == 2
            && self.cabling.with_hosts.contains(a) == self.cabling.with_hosts.contains(b)
        {
            return NoRoute::PeerLink([a, b].map(String::from));
        }
        let [leaf, spine] = if self.cabling.with_hosts.contains(a) { [a, b] } else { [b, a] };
        let above = self.cabling.neighbours[leaf].iter().filter(|other| self.tiers[**other] < self.tiers[leaf]);
        match some_of(above) {
            above if above.is_empty() => NoRoute::PeerLink([a, b].map(String::from)),
            above => NoRoute::Fault(format!(
                "{leaf} is cabled both to {spine} and to {above}, which is a tier higher; move the cable that is in the wrong tier"
            )),
        }
    }
}

impl Fabric {
    pub(super) fn of(topology: &Topology) -> Self {
        let mut by_site: BTreeMap<&str, Vec<Cable>> = BTreeMap::new();
        for (place, link) in topology.links().iter().enumerate().filter(|(_, link)| link.host().is_none()) {
            let ports: Vec<&str> = link.switch_ports().map(|port| port.device.as_str()).collect();
            let sites = link.ends.each_ref().map(|end| topology.site_of_end(end));
            if let (Ok(ends), [Some(site), Some(other)]) = (<[&str; 2]>::try_from(ports), sites)
                && site == other
                && topology.carries_traffic(link)
            {
                by_site.entry(site).or_default().push(Cable { place, link, ends });
            }
        }
        let mut fabric = Self::default();
        for (name, cables) in by_site {
            fabric.add_site(&Site::of(topology, name, cables));
        }
        fabric
    }

    fn add_group(&mut self, site: &Site, switches: &Tiers, parent: Option<GroupId>) {
        let depth = parent.map_or(0, |parent| self.groups[parent].depth + 1);
        let top: Vec<&str> = switches.keys().copied().filter(|switch| site.tiers[switch] == depth).collect();
        self.by_switch.extend(switches.keys().map(|&switch| (switch.into(), self.groups.len())));
        let fault = site.tiers.keys().filter(|switch| top.contains(switch)).find_map(|switch| site.chain(switch));
        self.groups.push(Group {
            site: site.name.into(),
            top: top.into_iter().map(String::from).collect(),
            switches: switches.keys().map(|&switch| switch.into()).collect(),
            uplinks: Vec::new(),
            parent,
            depth,
            fault,
        });
    }

    fn add_site(&mut self, site: &Site) {
        self.add_group(site, &site.tiers, None);
        for tier in 1..=site.tiers.values().copied().max().unwrap_or(0) {
            for (&switch, _) in site.tiers.iter().filter(|(_, own)| **own == tier) {
                let around = self.by_switch[switch];
                if self.groups[around].depth < tier {
                    self.add_group(
                        site,
                        &site.cabling.reach([switch], |other| site.tiers[other] >= tier),
                        Some(around),
                    );
                }
            }
        }
        for cable in &site.cables {
            let [a, b] = cable.ends;
            let role = if site.tiers[a] == site.tiers[b] {
                Err(site.why_no_uplink(cable))
            } else {
                let group = self.by_switch[if site.tiers[a] > site.tiers[b] { a } else { b }];
                self.groups[group].uplinks.push(cable.place);
                Ok(group)
            };
            self.by_link.insert(cable.link.name.clone(), role);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The smallest group that a switch is in.
    pub fn group_of(&self, switch: &str) -> Option<GroupId> {
        self.by_switch.get(switch).copied()
    }

    /// The group that is all of a site.
    pub fn whole(&self, site: &str) -> Option<GroupId> {
        self.groups.iter().position(|group| group.parent.is_none() && group.site == site)
    }

    /// The group that a link leads out of, or why it is no group's uplink. `None` if it is no part of a fabric.
    pub fn role(&self, link: &Link) -> Option<&Result<GroupId, NoRoute>> {
        self.by_link.get(&link.name)
    }

    pub fn led_out_by(&self, link: &Link) -> Option<GroupId> {
        self.role(link)?.as_ref().ok().copied()
    }

    /// A group and those around it, from the inside out.
    pub fn around(&self, group: GroupId) -> impl Iterator<Item = GroupId> {
        std::iter::successors(Some(group), |&group| self.groups[group].parent)
    }

    pub fn holds(&self, outer: GroupId, inner: GroupId) -> bool {
        self.around(inner).any(|group| group == outer)
    }

    /// How many groups the way from `own` to `other` leads out of.
    pub fn steps_out(&self, own: GroupId, other: GroupId) -> u8 {
        u8::try_from(self.around(own).take_while(|&group| !self.holds(group, other)).count()).unwrap_or(u8::MAX)
    }
}

impl Topology {
    /// Not those on management ports, or on ports that are mirrors or to be ignored.
    fn carries_traffic(&self, link: &Link) -> bool {
        link.switch_ports().all(|port| {
            !port_names::is_management(&port.name)
                && !matches!(self.role(port), Some(PortRole::Mirror | PortRole::Ignored))
        })
    }
}
