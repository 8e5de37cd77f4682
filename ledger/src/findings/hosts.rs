//! Hosts' causes as findings: one for each root cause, however many hosts have it.

use std::collections::{BTreeMap, BTreeSet};

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::diagnose::diagnosis::{CauseKind, Loss};
use crate::diagnose::fleet_correlation::{self, Host, Occurrence};
use crate::model::text::{count, fit};
use crate::model::time::Span;
use crate::samples::books::Books;

/// Each sighting with the host that shows it best. `hosts` are all that reported, with their latest causes.
pub fn sightings(books: &Books, hosts: &[Host], watch: &Watch) -> Vec<(Sighting, String, Span)> {
    let mut by_subject: BTreeMap<Subject, Vec<(&Host, &Occurrence)>> = BTreeMap::new();
    for (host, had) in hosts.iter().flat_map(|host| host.causes.iter().map(move |had| (host, had))) {
        let kind = if had.warning { FindingKind::HostAtRisk } else { FindingKind::HostCause };
        // Only a team with a policy of its own gets findings of its own.
        let team = host.facts.get("team").filter(|team| watch.policy.teams.contains_key(*team)).cloned();
        if had.start < watch.now {
            by_subject
                .entry(Subject { kind, cause: Some(had.root), team, ..Subject::default() })
                .or_default()
                .push((host, had));
        }
    }
    let sighting = |(subject, all): (Subject, Vec<(&Host, &Occurrence)>)| {
        let grave = watch.rules(&subject).severity(subject.kind, false);
        let is_reset = |had: &Occurrence| had.cause == CauseKind::DeviceReset && !had.warning;
        let part = |(host, had): &(&Host, &Occurrence)| Part {
            scopes: silence::of_host(books, &host.name),
            span: Span::new(had.start, had.end.min(watch.now)),
            severity: if had.warning || is_reset(had) || had.loss == Loss::Seen { grave } else { Severity::Info },
            sudden: is_reset(had),
        };
        let &(worst, harm) = all.iter().max_by_key(|(_, had)| (is_reset(had), had.loss == Loss::Seen, had.end))?;
        let root =
            worst.causes.iter().find(|had| (had.cause, had.warning) == (harm.root, harm.warning)).unwrap_or(harm);
        let earlier = watch.live(&subject).into_iter().flat_map(|finding| &finding.hosts);
        let names: BTreeSet<&String> = all.iter().map(|(host, _)| &host.name).chain(earlier).collect();
        let who = if names.len() == 1 { fit(&worst.name, 32) } else { count(names.len(), "host") };
        let shared = fleet_correlation::telling_fact(hosts, subject.cause)
            .map(|(key, value)| format!("; all have {} {}", fit(&key, 16), fit(&value, 40)));
        let reason = root.summary.split(", so ").next().unwrap_or_default();
        let why = format!("{}{}", fit(reason, 110), shared.unwrap_or_default());
        let headline = match harm.loss {
            _ if harm.warning => [format!("{who} AT RISK for "), format!(": {why}")],
            _ if is_reset(harm) => [format!("{who}: NIC RESET, over "), format!(": {why}")],
            Loss::Seen => [format!("{who} LOSING packets for "), format!(": {why}")],
            _ => [format!("{who} held up for "), format!(": {why}")],
        };
        let sighting = Sighting {
            parts: all.iter().map(part).collect(),
            subject,
            headline: Some(headline),
            ..Sighting::default()
        };
        let span = Span::new(root.start.min(harm.start), harm.end.min(watch.now));
        Some((
            sighting,
            worst.name.clone(),
            Span::new(span.start.max(span.end - crate::query::explain::HISTORY), span.end),
        ))
    };
    by_subject.into_iter().filter_map(sighting).collect()
}
