//! Findings and silences follow a link that is given another name, and silences a switch.

use std::collections::BTreeMap;

use super::Finding;
use crate::model::time::Time;
use crate::topology::{Link, Port, Topology};

/// What each name has become.
#[derive(Default)]
pub struct Renames {
    links: BTreeMap<String, String>,
    switches: BTreeMap<String, String>,
}

/// A switch that is gone is the new one that has its port on one of its links.
fn successor(switch: &str, before: &Topology, now: &Topology) -> Option<String> {
    before.links_of(switch).find_map(|link| {
        let own = link.switch_ports().find(|port| port.device == switch)?;
        let is_it = |port: &&Port| port.name == own.name && !before.switches.contains_key(&port.device);
        let mut candidates = now.find(&link.name)?.switch_ports().filter(is_it);
        candidates.next().filter(|_| candidates.next().is_none()).map(|port| port.device.clone())
    })
}

impl Renames {
    /// A link is known by its ports. A bundle that is left with some of its members keeps its name.
    pub fn between(before: &Topology, now: &Topology) -> Self {
        let same = |link: &Link| link.switch_ports().find_map(|port| now.link_at(port));
        let gone = before.switches.keys().filter(|name| !now.switches.contains_key(*name));
        let mut renames = Self {
            switches: gone.filter_map(|name| Some((name.clone(), successor(name, before, now)?))).collect(),
            ..Self::default()
        };
        for bundle in before.bundles() {
            let successors = || bundle.members.iter().filter_map(same).map(|link| now.bundle_of(link).name);
            let has_its_own_name = bundle.members.iter().all(|link| link.name != bundle.name);
            if has_its_own_name && successors().all(|name| name != bundle.name) {
                renames.links.extend(successors().next().map(|name| (bundle.name.clone(), name)));
            }
            let links = bundle.members.iter().filter_map(|link| Some((&link.name, &same(link)?.name)));
            renames.links.extend(links.filter(|(old, new)| old != new).map(|(old, new)| (old.clone(), new.clone())));
        }
        renames
    }

    fn name(&self, name: &str) -> String {
        self.links.get(name).map_or(name, String::as_str).into()
    }

    fn scope(&self, scope: &str) -> String {
        scope.strip_prefix("link:").map_or_else(|| scope.into(), |name| format!("link:{}", self.name(name)))
    }

    /// A silence's new scope, if it has one.
    pub fn of_scope(&self, scope: &str) -> Option<String> {
        let (sort, name) = scope.split_once(':')?;
        let all = [("link", &self.links), ("switch", &self.switches)].into_iter().find(|(own, _)| *own == sort)?.1;
        Some(format!("{sort}:{}", all.get(name)?))
    }

    /// It keeps its key, by which PagerDuty knows it.
    pub fn of_finding(&self, mut finding: Finding, now: Time) -> Finding {
        if !finding.links.iter().chain(&finding.subject.link).any(|name| self.links.contains_key(name)) {
            return finding;
        }
        if let Some((old, new)) = finding.subject.link.as_ref().and_then(|name| self.links.get_key_value(name)) {
            finding.note(now, format!("its link {old} is now called {new}"));
            finding.subject.link = Some(new.clone());
        }
        finding.links = finding.links.iter().map(|name| self.name(name)).collect();
        let memory = &mut finding.memory;
        memory.members =
            std::mem::take(&mut memory.members).into_iter().map(|(scope, one)| (self.scope(&scope), one)).collect();
        for scopes in [&mut memory.places, &mut memory.mentions, &mut memory.stands_for] {
            *scopes = scopes.iter().map(|scope| self.scope(scope)).collect();
        }
        finding
    }
}
