//! Divides a fleet whose samples would not fit in memory into lots that do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::topology::LinkKind;
use crate::topology::{Bundle, End, Topology};

/// The reports that a lot has in a minute. With five minutes and their margins, that is some 60 MB.
const REPORTS: u128 = 1200;
/// A smaller fleet is never divided, however short its window.
const LEAST: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct Lot {
    /// Hosts and switches. Each is one lot's own.
    pub own: BTreeSet<String>,
    /// The links that are judged with it, which are none between sites, and the other lots' devices at their ends.
    pub bundles: Vec<Bundle>,
    pub others: BTreeSet<String>,
}

impl Lot {
    pub fn devices(&self, with_others: bool) -> impl Iterator<Item = &String> {
        self.own.iter().chain(self.others.iter().filter(move |_| with_others))
    }
}

/// The most hosts and switches of one lot.
pub fn size(window: Duration) -> usize {
    usize::try_from(REPORTS * window.as_millis() / 60_000).unwrap_or(usize::MAX).max(LEAST)
}

fn devices(bundle: &Bundle) -> impl Iterator<Item = &str> {
    bundle.members.iter().flat_map(|link| &link.ends).filter_map(End::port).map(|port| port.device.as_str())
}

/// Hosts are with the switch that they are cabled to, so that few devices are read twice.
pub fn lots<'a>(topology: &Topology, hosts: impl Iterator<Item = &'a str>, size: usize) -> Vec<Lot> {
    let bundles: Vec<Bundle> = topology.watched().filter(|bundle| topology.kind(bundle) != LinkKind::Wan).collect();
    let mut degrees: BTreeMap<&str, usize> = BTreeMap::new();
    bundles
        .iter()
        .filter(|one| !one.is_a_hosts())
        .flat_map(devices)
        .for_each(|name| *degrees.entry(name).or_default() += 1);
    let mut judged: BTreeMap<&str, Vec<&Bundle>> =
        topology.switches.keys().map(|name| (name.as_str(), Vec::new())).collect();
    hosts.for_each(|host| drop(judged.insert(host, Vec::new())));
    for bundle in &bundles {
        let host = bundle.members[0].host().map(|port| port.device.as_str());
        let leaf = host.or_else(|| devices(bundle).min_by_key(|name| degrees.get(name)));
        judged.entry(leaf.unwrap_or_default()).or_default().push(bundle);
    }
    let mut judged: Vec<(&str, Vec<&Bundle>)> = judged.into_iter().collect();
    judged.sort_by_cached_key(|&(name, ref own)| {
        let cabled = own.iter().filter(|one| one.is_a_hosts()).flat_map(|one| devices(one)).find(|far| *far != name);
        (cabled.unwrap_or(name), cabled.is_some())
    });
    let lot = |members: &[(&str, Vec<&Bundle>)]| {
        let own: BTreeSet<String> = members.iter().map(|&(name, _)| name.into()).collect();
        let bundles: Vec<Bundle> = members.iter().flat_map(|(_, own)| own.iter().copied().cloned()).collect();
        let others = bundles.iter().flat_map(devices).filter(|name| !own.contains(*name)).map(String::from).collect();
        Lot { own, bundles, others }
    };
    judged.chunks(size).map(lot).collect()
}

/// Lots for judging just these links.
pub fn of_bundles(bundles: &[Bundle], size: usize) -> Vec<Lot> {
    let lot = |bundles: &[Bundle]| Lot {
        own: BTreeSet::new(),
        others: bundles.iter().flat_map(devices).map(String::from).collect(),
        bundles: bundles.into(),
    };
    bundles.chunks(size.div_ceil(2)).map(lot).collect()
}
