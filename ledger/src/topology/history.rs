//! Last week is explained with last week's cabling.
//!
//! A configuration applies from when it was adopted. An entry with `since` applies from that time instead, in place of
//! whatever was said of the same thing then. Cables that LLDP told of fill in what the configuration leaves out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::discovery::{self, Cable};
use super::{Bundle, Entry, Link, Port, Topology};
use crate::model::time::{Span, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dated {
    pub entry: Entry,
    pub since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub adopted: Time,
    pub entries: Vec<Dated>,
}

/// Both oldest first.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The first also stands for the time before it.
    pub versions: Vec<Version>,
    pub cables: Vec<Cable>,
}

impl From<Vec<Version>> for History {
    fn from(versions: Vec<Version>) -> Self {
        Self { versions, cables: Vec::new() }
    }
}

impl Entry {
    /// What it is about, in words.
    fn subject(&self) -> String {
        match self {
            Self::Site { name, .. } => format!("site {name}"),
            Self::Stretched { prefix, .. } => format!("subnet {prefix}"),
            Self::Behind { site, .. } => format!("the way to site {site}"),
            Self::Switch(name, _) => format!("switch {name}"),
            Self::Link(link) => format!("link {}", link.name),
            Self::Port(port) => format!("port {}", port.at),
            Self::Route(route) => format!("route {} -> {}", route.from, route.to),
            Self::Service(service) => format!("service {}", service.name),
        }
    }

    /// Gives way to `newer`. Returns whether anything is left of it.
    fn yield_to(&mut self, newer: &Self) -> bool {
        match (&mut *self, newer) {
            (Self::Link(old), Self::Link(new)) => {
                old.name != new.name
                    && !old.ends.iter().any(|end| {
                        end.key().is_some_and(|key| new.ends.iter().any(|new| new.key().as_ref() == Some(&key)))
                    })
            }
            (Self::Site { name, prefixes, .. }, Self::Site { name: other, prefixes: moved, .. }) => {
                prefixes.retain(|prefix| {
                    !moved.iter().any(|new| new.contains(prefix) && (new.prefix_len() > 0 || new == prefix))
                });
                name != other
            }
            (old, new) => std::mem::discriminant(old) != std::mem::discriminant(new) || old.subject() != new.subject(),
        }
    }

    fn bears_on(&self, bundle: &Bundle, topology: &Topology) -> bool {
        let is_ours =
            |port: &Port| bundle.members.iter().any(|link| link.ends.iter().any(|end| end.port() == Some(port)));
        let is_wan = topology.sites_of(&bundle.members[0]).is_some();
        // An uplink that has been removed is no member now.
        let group = topology.fabric.led_out_by(&bundle.members[0]).map(|group| &topology.fabric.groups[group]);
        let was_an_uplink = |link: &Link| {
            let is_on_top = |port: &Port| group.is_some_and(|group| group.top.contains(&port.device));
            link.switch_ports().count() == 2
                && link.switch_ports().any(is_on_top)
                && link.switch_ports().all(|port| topology.link_at(port).is_none())
        };
        match self {
            Self::Link(link) => {
                link.ends.iter().filter_map(|end| end.port()).any(is_ours)
                    || (is_wan && topology.sites_of(link).is_some())
                    || was_an_uplink(link)
            }
            Self::Switch(name, _) => {
                bundle.members.iter().flat_map(|link| link.switch_ports()).any(|port| port.device == *name)
            }
            Self::Port(port) => is_ours(&port.at),
            Self::Site { .. } | Self::Stretched { .. } | Self::Behind { .. } | Self::Route(_) | Self::Service(_) => {
                is_wan
            }
        }
    }
}

impl History {
    fn entries_at(&self, at: Time) -> Vec<Entry> {
        let current = self.versions.iter().rposition(|version| version.adopted <= at).unwrap_or(0);
        let Some(version) = self.versions.get(current) else { return Vec::new() };
        let is_due = |dated: &&Dated| dated.since.is_none_or(|since| since <= at);
        let mut entries: Vec<Entry> = version.entries.iter().filter(is_due).map(|dated| dated.entry.clone()).collect();
        // Until an entry's time comes, what it replaces stands.
        for Dated { entry: coming, .. } in version.entries.iter().filter(|dated| !is_due(dated)) {
            let earlier = self.versions[..current].iter().rev().flat_map(|version| &version.entries).filter(is_due);
            entries.extend(earlier.map(|dated| &dated.entry).find(|old| !(*old).clone().yield_to(coming)).cloned());
        }
        let later = self.versions[current + 1..].iter().flat_map(|version| &version.entries);
        for Dated { entry, .. } in later.filter(|dated| dated.since.is_some()).filter(is_due) {
            if !entries.contains(entry) {
                entries.retain_mut(|old| old.yield_to(entry));
                entries.push(entry.clone());
            }
        }
        discovery::apply(&mut entries, self.cables.iter().filter(|cable| cable.since <= at));
        entries
    }

    pub fn at(&self, at: Time) -> Topology {
        Topology::of(self.entries_at(at))
    }

    /// The instants within `span` at which the topology may change.
    pub fn turns(&self, span: Span) -> BTreeSet<Time> {
        let dates = self.versions.iter().flat_map(|version| &version.entries).filter_map(|dated| dated.since);
        self.versions
            .iter()
            .skip(1)
            .map(|version| version.adopted)
            .chain(dates)
            .chain(self.cables.iter().map(|cable| cable.since))
            .filter(|&at| span.start < at && at < span.end)
            .collect()
    }

    /// What changed within `span` that bears on the books of `bundle`, which is in `topology`.
    pub fn changes(&self, bundle: &Bundle, topology: &Topology, span: Span) -> Vec<Change> {
        self.changes_to(span, |entry| entry.bears_on(bundle, topology)).into_iter().map(|(change, _)| change).collect()
    }

    pub fn all_changes(&self, span: Span) -> Vec<Change> {
        self.changes_to(span, |_| true).into_iter().map(|(change, _)| change).collect()
    }

    /// Each with its entry before and after.
    pub fn changes_to(&self, span: Span, matters: impl Fn(&Entry) -> bool) -> Vec<(Change, [Option<Entry>; 2])> {
        let relevant = |at| -> BTreeMap<String, Entry> {
            self.entries_at(at).into_iter().filter(&matters).map(|entry| (entry.subject(), entry)).collect()
        };
        let (mut changes, turns) = (Vec::new(), self.turns(span));
        let mut after = turns.first().map(|&first| relevant(first - Duration::from_nanos(1))).unwrap_or_default();
        for at in turns {
            let before = std::mem::replace(&mut after, relevant(at));
            for subject in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let how = match (before.get(subject), after.get(subject)) {
                    (old, new) if old == new => continue,
                    (None, Some(Entry::Link(link))) if link.discovered => "found by LLDP",
                    (None, _) => "added",
                    (_, None) => "removed",
                    _ => "changed",
                };
                let entries = [&before, &after].map(|entries| entries.get(subject).cloned());
                changes.push((Change { at, what: format!("{subject} was {how}") }, entries));
            }
        }
        changes
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub at: Time,
    pub what: String,
}
