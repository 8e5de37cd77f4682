//! What is on a switch's port, and what a name is that was taken for something else.

use anyhow::Result;
use ledger::answer::Occupant;
use ledger::answer::device::{Device, Suspicion};
use ledger::findings::FindingKind;
use ledger::model::time::{MINUTE, SLOT, Span};
use ledger::summary::port_rates::PortRates;
use ledger::topology::{End, PortUse};

use super::{Api, Refusal};
use crate::query::link::Link;
use crate::render::argument;
use crate::store::Which;
use crate::store::packing::unpack;
use crate::store::summaries::Kind;

/// The findings whose suspects are read for one answer: the live ones, and then the latest.
const FINDINGS_READ: usize = 50;

impl Api {
    /// What was on the edge ports in the last whole minute of `span` that has been summarised.
    pub(super) async fn occupants(&self, span: Span) -> Result<Vec<Occupant>> {
        // A switch says what is on its ports only now and then, so the minute under way may not have that yet.
        let end = span.end.min(terminal::now()).floor(MINUTE);
        let minutes = self.server.store.fleet_summaries(Kind::Ports, Span::new(end - SLOT, end)).await?;
        let Some(last) = minutes.iter().max_by_key(|minute| minute.span.start) else { return Ok(Vec::new()) };
        Ok(unpack::<PortRates>(&last.body)?.ports.into_iter().map(|port| port.occupant).collect())
    }

    /// With the findings of `span` in which it is a suspect.
    pub(super) async fn device(&self, occupant: Occupant, span: Span) -> Result<Device> {
        let store = &self.server.store;
        let mut findings = store.findings(Which::During(span, None)).await?;
        findings.retain(|one| one.end > span.start || one.state.is_live());
        findings.retain(|one| matches!(one.subject.kind, FindingKind::Gap | FindingKind::Full));
        findings.sort_by_key(|one| !one.state.is_live());
        let mut suspect_in = Vec::new();
        for finding in findings.into_iter().take(FINDINGS_READ) {
            let answers = store.answers(&finding).await?;
            let answers = [answers.latest, answers.when_paged, answers.when_opened].into_iter().flatten();
            let directions = answers.filter_map(|one| one.explanation).flat_map(|answer| answer.directions);
            let mut own = directions.filter(|way| finding.subject.from.as_ref() == Some(&way.from));
            suspect_in.extend(own.find_map(|way| way.suspects(&occupant)).map(|confidence| Suspicion {
                is_live: finding.state.is_live(),
                finding: finding.id,
                summary: finding.summary,
                confidence,
            }));
        }
        Ok(Device { occupant, suspect_in })
    }

    /// `None` unless the link is one port at the edge of a site, and something is known of what is on it.
    pub(super) async fn device_on(&self, link: &Link, span: Span) -> Result<Option<Device>> {
        let [only] = &link.bundle.members[..] else { return Ok(None) };
        let is_at_the_edge = only.host().is_some() || only.ends.contains(&End::Unknown);
        let Some(port) = only.switch_ports().next().filter(|_| is_at_the_edge) else { return Ok(None) };
        let declared = link.topology.ports.get(port).map(Occupant::from);
        let bare = || Occupant { port: port.to_string(), ..Occupant::default() };
        let occupant = match only.host() {
            Some(host) => {
                let sources = self.server.recent_sources().await?;
                let has_agent = sources.iter().any(|source| source.is_host && source.name == host.device);
                Occupant { name: Some(host.device.clone()), has_agent, ..declared.unwrap_or_else(bare) }
            }
            None => {
                let seen = self.occupants(span).await?.into_iter().find(|one| one.port == port.to_string());
                seen.or(declared).unwrap_or_else(bare)
            }
        };
        let device = self.device(occupant, span).await?;
        Ok(Some(device).filter(|device| device.occupant != bare() || !device.suspect_in.is_empty()))
    }

    /// The ports that are declared to have a device of that name.
    pub(super) fn ports_of_device<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a PortUse> {
        self.server.topology.ports.values().filter(move |port| port.name.as_deref() == Some(name))
    }

    /// What `name` is and the command for it, to tell somebody who took it for something else.
    pub(super) async fn what_else(&self, name: &str) -> Result<Option<String>> {
        let server = &self.server;
        let sources = server.recent_sources().await?;
        let typed = argument(name);
        let commands = |port: &PortUse| format!("`reconcile explain {}`", argument(&port.at.to_string()));
        let ports: Vec<String> = self.ports_of_device(name).take(4).map(commands).collect();
        Ok(if sources.iter().any(|source| source.is_host && source.name == name) {
            Some(format!("it is a host: ask `reconcile host {typed}`"))
        } else if !ports.is_empty() {
            Some(format!("it is a device with no agent: ask {}", ports.join(" or ")))
        } else if server.topology.switches.contains_key(name) {
            Some(format!("it is a switch: ask `reconcile explain {typed}:PORT`, or `reconcile links`"))
        } else if server.topology.find_bundle(name).is_some() {
            Some(format!("it is a link: ask `reconcile explain {typed}`"))
        } else if server.config.teams.values().any(|team| team == name) {
            Some("it is a team: ask `reconcile usage SPAN --by team`".into())
        } else {
            None
        })
    }

    /// `refusal`, or if the name is that of something else than a `what`, one that says so.
    pub(super) async fn correct(&self, what: &str, name: &str, refusal: Refusal) -> Refusal {
        match self.what_else(name).await {
            Ok(Some(hint)) => Refusal::new(refusal.0, format!("there is no {what} \"{name}\"; {hint}")),
            _ => refusal,
        }
    }
}
