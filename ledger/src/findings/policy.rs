//! What is worth telling people, and after how long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::shares::Sort;
use super::{FindingKind, Severity, Subject};
use crate::topology::Topology;

/// What one entry of the configuration sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub after: Option<Duration>,
    pub clear_after: Option<Duration>,
    pub gap_share: Option<f64>,
    pub severities: BTreeMap<FindingKind, Severity>,
    /// That of a host's cause that is within one program.
    pub program_cause: Option<Severity>,
    /// Where its pages go. The ledger only hands this back.
    pub route: Option<String>,
    pub runbook: Option<String>,
    /// The most of a link's capacity that one owner may hold, and for how long it may hold more.
    pub shares: BTreeMap<Sort, f64>,
    pub share_after: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub all: Settings,
    pub teams: BTreeMap<String, Settings>,
    pub links: BTreeMap<String, Settings>,
    /// Whose each link is.
    pub owners: BTreeMap<String, String>,
    /// The teams that have a webhook or a mail address.
    pub reachable: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub after: Duration,
    pub clear_after: Duration,
    /// A gap or an overclaim is minor up to this share of the capacity.
    pub gap_share: f64,
    severities: BTreeMap<FindingKind, Severity>,
    pub program_cause: Severity,
    pub route: Option<String>,
    pub runbook: Option<String>,
    pub shares: BTreeMap<Sort, f64>,
    share_after: Duration,
}

impl Rules {
    /// With the wait that this kind has.
    pub fn of_kind(self, kind: FindingKind) -> Self {
        Self { after: if kind == FindingKind::OverShare { self.share_after } else { self.after }, ..self }
    }

    /// That of a grave case of this kind: the policy's, or else the `usual` one.
    pub fn severity_or(&self, kind: FindingKind, usual: Severity) -> Severity {
        self.severities.get(&kind).copied().unwrap_or(usual)
    }
}

impl Policy {
    pub fn has_shares(&self) -> bool {
        self.links.values().chain(self.teams.values()).chain([&self.all]).any(|layer| !layer.shares.is_empty())
    }

    /// Why a finding that is for its owner's team pages nobody, and where it goes.
    pub(super) fn why_for_team(&self, subject: &Subject) -> String {
        match &subject.team {
            Some(team) if self.reachable.contains(team) => format!("not paged: it goes to team {team}"),
            Some(team) => format!("not paged: it is for team {team}, which has no webhook or mail address"),
            None => "not paged: it is for its owner's team, and the owner is in none".into(),
        }
    }

    /// The name that a link's settings are under. An uplink that has none takes its book's, and a book those of an uplink.
    pub fn name_for(&self, topology: &Topology, link: &str) -> String {
        let is_plain = self.links.is_empty() || topology.fabric.is_empty() || self.links.contains_key(link);
        let mut names = if is_plain { Vec::new() } else { topology.names_in_book(link) };
        names.truncate(if names.first().is_some_and(|book| book == link) { usize::MAX } else { 1 });
        names.into_iter().find(|name| self.links.contains_key(name)).unwrap_or(link.into())
    }

    /// The link's settings, then its team's, then those for all.
    pub fn rules(&self, link: Option<&str>, team: Option<&str>) -> Rules {
        let (link, team) = (link.and_then(|link| self.links.get(link)), team.and_then(|team| self.teams.get(team)));
        let layers = || link.into_iter().chain(team).chain([&self.all]);
        Rules {
            after: layers().find_map(|layer| layer.after).unwrap_or(Duration::from_mins(5)),
            clear_after: layers().find_map(|layer| layer.clear_after).unwrap_or(Duration::from_mins(10)),
            gap_share: layers().find_map(|layer| layer.gap_share).unwrap_or(0.05),
            severities: layers().rev().flat_map(|layer| layer.severities.clone()).collect(),
            program_cause: layers()
                .find_map(|layer| layer.program_cause.or(layer.severities.get(&FindingKind::HostCause).copied()))
                .unwrap_or(Severity::Info),
            route: layers().find_map(|layer| layer.route.clone()),
            runbook: layers().find_map(|layer| layer.runbook.clone()),
            shares: layers().rev().flat_map(|layer| layer.shares.clone()).collect(),
            share_after: layers().find_map(|layer| layer.share_after).unwrap_or(Duration::from_mins(2)),
        }
    }
}
