//! Which switch or agent an LLDP neighbour is, and which of its ports. Where that is in doubt it is none.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Agents, Outlet, Outlets};
use crate::model::port_names;
use crate::model::port_sample::{Mac, Neighbour, mac};
use crate::only;
use crate::topology::{End, Port};

/// Names as LLDP may give them: in any case, and with or without their domain.
pub struct Names<'a>(HashMap<String, Vec<&'a str>>);

fn short(name: &str) -> String {
    // NX-OS puts its serial number in brackets after its name.
    name.split(['.', '(']).next().unwrap_or(name).to_lowercase()
}

fn is_alike(own: &str, heard: &str) -> bool {
    short(own) == short(heard) && (own.eq_ignore_ascii_case(heard) || !own.contains('.') || !heard.contains('.'))
}

fn choose<'a>(names: impl Iterator<Item = &'a str> + Clone, heard: &str) -> Option<&'a str> {
    let alike = names.filter(|own| is_alike(own, heard));
    alike.clone().find(|own| *own == heard).or(only(alike))
}

impl<'a> Names<'a> {
    pub fn of(names: impl Iterator<Item = &'a str>) -> Self {
        let mut by_short: HashMap<String, Vec<&str>> = HashMap::new();
        names.for_each(|name| by_short.entry(short(name)).or_default().push(name));
        Self(by_short)
    }

    pub fn find(&self, name: &str) -> Option<&'a str> {
        choose(self.0.get(&short(name))?.iter().copied(), name)
    }

    /// Among these and the fleet's together.
    pub fn find_with(&self, fleet: &'a FleetNames, name: &str) -> Option<&'a str> {
        let own = self.0.get(&short(name)).map_or(&[][..], Vec::as_slice);
        choose(own.iter().copied().chain(fleet.like(name).filter(|other| !own.contains(other))), name)
    }
}

/// The names of all the fleet's hosts. They are indexed once, so that no shard has to read them all.
#[derive(Debug, Default)]
pub struct FleetNames(HashMap<String, Vec<String>>);

impl FleetNames {
    /// `names` has each once.
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let owned = |(short, all): (String, Vec<&str>)| (short, all.into_iter().map(String::from).collect());
        Self(Names::of(names).0.into_iter().map(owned).collect())
    }

    fn like(&self, name: &str) -> impl Iterator<Item = &str> + Clone + use<'_> {
        self.0.get(&short(name)).into_iter().flatten().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.like(name).any(|own| own == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Far {
    End(End),
    /// Something is there, but not one port that is known.
    Vague,
}

pub struct Matcher<'a> {
    outlets: &'a Outlets,
    agents: &'a Agents<'a>,
    switches: Names<'a>,
    hosts: Names<'a>,
    macs: HashMap<Mac, BTreeSet<&'a str>>,
}

impl<'a> Matcher<'a> {
    pub fn new(outlets: &'a Outlets, agents: &'a Agents) -> Self {
        let mut macs: HashMap<Mac, BTreeSet<&str>> = HashMap::new();
        for (host, interfaces) in agents {
            interfaces.iter().filter_map(|own| own.mac).for_each(|mac| _ = macs.entry(mac).or_default().insert(host));
        }
        let (switches, hosts) = (Names::of(outlets.keys().map(String::as_str)), Names::of(agents.keys().copied()));
        Self { outlets, agents, switches, hosts, macs }
    }

    fn switch(&self, neighbour: &Neighbour) -> Option<&'a str> {
        self.switches.find(neighbour.system.as_deref()?)
    }

    fn host(&self, neighbour: &Neighbour) -> Option<&'a str> {
        let by_mac =
            [&neighbour.port, &neighbour.chassis].into_iter().find_map(|id| self.macs.get(&mac(id.as_deref()?)?));
        match (neighbour.system.as_deref().and_then(|name| self.hosts.find(name)), by_mac) {
            (Some(named), Some(owners)) => Some(named).filter(|named| owners.contains(named)),
            (None, Some(owners)) => only(owners.iter().copied()),
            (named, None) => named,
        }
    }

    fn interface(&self, neighbour: &Neighbour) -> Option<End> {
        let host = self.host(neighbour)?;
        let interfaces = self.agents[host].iter();
        let named = |name: &Option<String>| interfaces.clone().find(|own| Some(&own.name) == name.as_ref());
        let by_mac = neighbour
            .port
            .as_deref()
            .and_then(mac)
            .and_then(|mac| only(interfaces.clone().filter(|own| own.mac == Some(mac))));
        let own = by_mac.or(named(&neighbour.port)).or(named(&neighbour.port_description))?;
        Some(End::Host(Port { device: host.into(), name: own.name.clone() }))
    }

    /// A switch's ports that have `other` for a neighbour.
    fn facing(&self, switch: &str, other: &str) -> impl Iterator<Item = &'a str> {
        let faces = move |outlet: &Outlet| outlet.neighbours.iter().any(|one| self.switch(one) == Some(other));
        self.outlets[switch].iter().filter(move |(_, outlet)| faces(outlet)).map(|(name, _)| name.as_str())
    }

    fn switch_port(&self, at: &Port, neighbour: &Neighbour) -> Option<End> {
        let switch = self.switch(neighbour).filter(|switch| *switch != at.device)?;
        let ports = &self.outlets[switch];
        let named = |name: &Option<String>| {
            let name = name.as_deref()?;
            // Junos may speak for a port from its unit 0.
            port_names::find(port_names::parent(name).unwrap_or(name), ports.keys().map(String::as_str))
        };
        // SONiC speaks for a port by its vendor alias, which may be the name of another.
        let aliased = || {
            let wanted = neighbour.port.as_ref()?;
            only(ports.iter().filter(|(_, outlet)| outlet.alias.as_ref() == Some(wanted)))
                .map(|(name, _)| name.as_str())
        };
        let described = || {
            let wanted = neighbour.port_description.as_ref()?;
            only(ports.iter().filter(|(_, outlet)| outlet.description.as_ref() == Some(wanted)))
                .map(|(name, _)| name.as_str())
        };
        // An id may be an index, or cut short. Two switches that each hear the other on one port need none.
        let mutual = || only(self.facing(&at.device, switch)).and(only(self.facing(switch, &at.device)));
        let by_id = aliased().or_else(|| named(&neighbour.port));
        let name = by_id.or_else(described).or_else(mutual).or_else(|| named(&neighbour.port_description))?;
        Some(End::Switch(Port { device: switch.into(), name: name.into() }))
    }

    fn far(&self, at: &Port, neighbours: &[Neighbour]) -> Far {
        let end =
            |one: &Neighbour| if self.switch(one).is_some() { self.switch_port(at, one) } else { self.interface(one) };
        let ends: Vec<(Option<End>, &Neighbour)> = neighbours.iter().map(|one| (end(one), one)).collect();
        // A NIC's firmware may speak beside its host, without a name. One more that has a name is another device.
        let is_shared = ends.iter().any(|(end, one)| end.is_none() && one.system.is_some());
        only(ends.into_iter().filter_map(|(end, _)| end).collect::<BTreeSet<End>>())
            .filter(|_| !is_shared)
            .map_or(Far::Vague, Far::End)
    }

    /// For every port that has a neighbour.
    pub fn all(&self) -> BTreeMap<Port, Far> {
        let mut all = BTreeMap::new();
        for (device, ports) in self.outlets {
            let hearing = ports.iter().filter(|(_, outlet)| !outlet.neighbours.is_empty());
            // An aggregate can have any name, and may repeat what its members hear.
            let aggregates: BTreeSet<&String> =
                hearing.clone().filter_map(|(name, outlet)| outlet.lag.as_ref().filter(|lag| *lag != name)).collect();
            for (name, outlet) in
                hearing.filter(|(name, _)| !port_names::is_logical(name) && !aggregates.contains(name))
            {
                let at = Port { device: device.clone(), name: name.clone() };
                let far = self.far(&at, &outlet.neighbours);
                all.insert(at, far);
            }
        }
        // A port has one cable. If several claim it, something between them passes LLDP on.
        let mut partners: BTreeMap<Port, BTreeSet<Port>> = BTreeMap::new();
        let other = |far: &Far| if let Far::End(end) = far { end.port().cloned() } else { None };
        for (at, other) in all.iter().filter_map(|(at, far)| Some((at, other(far)?))) {
            partners.entry(at.clone()).or_default().insert(other.clone());
            partners.entry(other).or_default().insert(at.clone());
        }
        for (at, far) in &mut all {
            if other(far).is_some_and(|other| partners[at].len() > 1 || partners[&other].len() > 1) {
                *far = Far::Vague;
            }
        }
        all
    }

    /// The name of what is on a port, if that is surely not `device`.
    pub fn stranger(&self, at: &Port, device: &str) -> Option<&'a str> {
        let neighbours = &self.outlets.get(&at.device)?.get(&at.name)?.neighbours;
        let may_be = |one: &Neighbour| {
            self.host(one) == Some(device) || one.system.as_ref().is_some_and(|name| is_alike(device, name))
        };
        neighbours.iter().find_map(|one| one.system.as_deref()).filter(|_| !neighbours.iter().any(may_be))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_finds_the_host_that_the_whole_fleet_would_whichever_names_it_has_itself() {
        let all = ["db1.ny.example", "db1.chi.example", "Web1", "gpu1.ny.example"];
        let fleet = FleetNames::of(all.into_iter());
        let heard = ["db1", "DB1.chi.example", "web1.ny.example", "gpu1", "gpu1.chi.example", "nas1"];
        let meant = [None, Some(all[1]), Some(all[2]), Some(all[3]), None, None];
        for count in 0..=all.len() {
            let own = Names::of(all[..count].iter().copied());
            assert_eq!(heard.map(|name| own.find_with(&fleet, name)), meant, "with {count} of its own");
        }
        assert_eq!(["Web1", "web1", "gpu1"].map(|name| fleet.contains(name)), [true, false, false]);
    }
}
