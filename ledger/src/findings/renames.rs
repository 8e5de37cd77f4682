//! Findings and silences follow a link that is given another name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Finding;
use super::silence::Silence;
use crate::model::time::Time;
use crate::topology::Topology;

/// What each name that is no longer configured has become.
#[derive(Default)]
pub struct Renames(BTreeMap<String, String>);

/// Of the link or bundle that has the same port now.
fn new_name(name: &str, before: &Topology, now: &Topology) -> Option<String> {
    let single = before.find(name);
    let old = single.map(|link| link.clone().into()).or_else(|| before.find_bundle(name))?;
    let link = old.members.iter().flat_map(|link| link.switch_ports()).find_map(|port| now.link_at(port))?;
    Some(if single.is_some() { link.name.clone() } else { now.bundle_of(link).name })
}

impl Renames {
    pub fn of(findings: &[Finding], silences: &[Silence], now: &Topology, at: impl Fn(Time) -> Arc<Topology>) -> Self {
        let of_findings = findings.iter().flat_map(|one| {
            one.links.iter().chain(&one.subject.link).map(|name| (name.as_str(), one.end.max(one.opened_at)))
        });
        let of_silences = silences.iter().filter_map(|one| Some((one.scope.strip_prefix("link:")?, one.made_at)));
        let known: BTreeMap<&str, Time> = of_silences.chain(of_findings).collect();
        let gone = known.into_iter().filter(|(name, _)| now.find(name).is_none() && now.find_bundle(name).is_none());
        Self(gone.filter_map(|(name, when)| Some((name.into(), new_name(name, &at(when), now)?))).collect())
    }

    fn name(&self, name: &str) -> String {
        self.0.get(name).map_or(name, String::as_str).into()
    }

    fn scope(&self, scope: &str) -> String {
        scope.strip_prefix("link:").map_or_else(|| scope.into(), |name| format!("link:{}", self.name(name)))
    }

    pub fn of_silence(&self, silence: Silence) -> Silence {
        Silence { scope: self.scope(&silence.scope), ..silence }
    }

    /// It keeps its key, by which PagerDuty knows it.
    pub fn of_finding(&self, mut finding: Finding, now: Time) -> Finding {
        if !finding.links.iter().chain(&finding.subject.link).any(|name| self.0.contains_key(name)) {
            return finding;
        }
        if let Some((old, new)) = finding.subject.link.as_ref().and_then(|name| self.0.get_key_value(name)) {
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
