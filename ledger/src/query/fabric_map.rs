//! One site's switches and cables, with what the links' answers say of each, for a drawing.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::link_list::{LinkGlance, Sort};
use crate::answer::{Condition, Direction, Explanation, Member};
use crate::topology::{End, Link, Topology};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DrawnSwitch {
    pub name: String,
    /// 0 for the borders, and one more for each tier below them.
    pub tier: usize,
    /// The name of the book that its uplinks are in.
    pub uplinks: Option<String>,
    /// It is not reporting now, so what is shown of its cables is from their other ends.
    pub silent: bool,
    /// Its links to hosts, and those of them that need attention.
    pub hosts: usize,
    pub hosts_in_trouble: usize,
}

/// One direction of one cable. What is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct CableLoad {
    pub condition: Condition,
    pub load: Option<f64>,
    pub dropped_frames: Option<u64>,
    /// It carried next to nothing, while the others of its book were busy.
    pub idle: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DrawnCable {
    pub link: String,
    /// The name of the book that it is in.
    pub book: String,
    /// A switch of the site; of two, the one in the lower tier.
    pub from: String,
    /// Another, or else `to_site`.
    pub to: Option<String>,
    pub to_site: Option<String>,
    /// From `from`, and back to it.
    pub out: CableLoad,
    pub back: CableLoad,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct FabricMap {
    /// Tier by tier, with those of one pair or pod together.
    pub switches: Vec<DrawnSwitch>,
    pub cables: Vec<DrawnCable>,
    /// Those of the cables, with what needs attention first.
    pub books: Vec<LinkGlance>,
}

/// That of the direction of `link` which starts at the end `from`.
fn load(answer: &Explanation, link: &Link, from: &End) -> CableLoad {
    let from = from.to_string();
    let mut members = answer.directions.iter().flat_map(|way| &way.members);
    let of_member = |&Member { condition, utilisation: load, dropped_frames, idle, .. }: &Member| CableLoad {
        condition,
        load,
        dropped_frames,
        idle,
    };
    let of_whole = |&Direction { condition, utilisation: load, dropped_frames, .. }: &Direction| CableLoad {
        condition,
        load,
        dropped_frames,
        idle: false,
    };
    let whole = answer.directions.iter().find(|way| way.members.is_empty() && way.from == from);
    members
        .find(|one| one.link == link.name && one.from == from)
        .map(of_member)
        .or(whole.map(of_whole))
        .unwrap_or_default()
}

impl FabricMap {
    pub fn of(topology: &Topology, site: &str, answers: &[Explanation]) -> Self {
        let fabric = &topology.fabric;
        let by_name: BTreeMap<&str, &Explanation> = answers.iter().map(|one| (one.link.as_str(), one)).collect();
        let tier = |switch: &str| fabric.group_of(switch).map_or(0, |group| fabric.groups[group].depth);
        let mut switches: BTreeMap<&str, DrawnSwitch> = BTreeMap::new();
        for (name, _) in topology.switches.iter().filter(|(_, switch)| switch.site == site) {
            let uplinks = fabric.group_of(name).and_then(|group| topology.name_of_uplinks(group));
            switches.insert(
                name,
                DrawnSwitch {
                    name: name.clone(),
                    tier: tier(name),
                    uplinks,
                    silent: false,
                    hosts: 0,
                    hosts_in_trouble: 0,
                },
            );
        }
        let (mut cables, mut books) = (Vec::new(), Vec::new());
        for bundle in topology.watched() {
            let answer = by_name.get(bundle.name.as_str()).copied();
            let known = cables.len();
            for link in &bundle.members {
                let own = |end: &End| match end {
                    End::Switch(port) if switches.contains_key(port.device.as_str()) => Some(port.device.clone()),
                    _ => None,
                };
                let [near, far] = {
                    let mut ends = link.ends.each_ref();
                    ends.sort_by_key(|end| std::cmp::Reverse(own(end).map(|switch| tier(&switch))));
                    ends
                };
                let (Some(from), to) = (own(near), own(far)) else { continue };
                if link.host().is_some() {
                    if let Some(switch) = switches.get_mut(from.as_str()) {
                        switch.hosts += 1;
                        switch.hosts_in_trouble += usize::from(answer.is_some_and(Explanation::needs_attention));
                    }
                    continue;
                }
                let [out, back] =
                    [near, far].map(|end| answer.map(|answer| load(answer, link, end)).unwrap_or_default());
                let to_site = topology.site_of_end(far).filter(|_| to.is_none()).map(String::from);
                cables.push(DrawnCable {
                    link: link.name.clone(),
                    book: bundle.name.clone(),
                    from,
                    to,
                    to_site,
                    out,
                    back,
                });
            }
            books.extend(answer.filter(|_| cables.len() > known));
        }
        Sort::Concern.arrange(&mut books);
        let mut switches: Vec<DrawnSwitch> = switches.into_values().collect();
        switches.sort_by_cached_key(|one| {
            let mut nesting =
                Vec::from_iter(fabric.group_of(&one.name).into_iter().flat_map(|group| fabric.around(group)));
            nesting.reverse();
            (one.tier, nesting)
        });
        Self { switches, cables, books: books.into_iter().map(|one| Sort::Concern.glance(one)).collect() }
    }
}
