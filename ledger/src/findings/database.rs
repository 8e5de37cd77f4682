//! A worker of the database that is down. The reports that it keeps can be neither stored nor read.

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch};
use crate::model::text::fit;
use crate::model::time::{Span, Time};

/// `down` are the workers' addresses, each with when it was last up.
pub fn sightings(down: &[(String, Time)], watch: &Watch) -> Vec<Sighting> {
    let mut sightings = Vec::new();
    for (worker, since) in down.iter().filter(|(_, since)| *since < watch.now) {
        let subject = Subject { kind: FindingKind::Database, worker: Some(worker.clone()), ..Subject::default() };
        let part = Part {
            scopes: vec![format!("worker:{worker}")],
            span: Span::new(*since, watch.now),
            severity: watch.rules(&subject).severity_or(subject.kind, Severity::Critical),
            ..Part::default()
        };
        let headline = [
            format!("Reconcile's DATABASE worker {} is down for ", fit(worker, 60)),
            ": the hosts and switches that it stores are late, and their links cannot be judged".into(),
        ];
        let all = watch.divide(&subject, vec![part]);
        sightings.extend(all.into_iter().map(|sighting| Sighting { headline: Some(headline.clone()), ..sighting }));
    }
    sightings
}

/// The keys of the findings that must not be taken to be over, since what would show them may be on a worker that is down.
pub fn out_of_sight<'a>(watch: &'a Watch) -> impl Iterator<Item = String> + 'a {
    let needs_reports = |kind| !matches!(kind, FindingKind::Database | FindingKind::Certificate);
    let live = watch.findings.iter().filter(move |one| one.state.is_live() && needs_reports(one.subject.kind));
    live.map(|one| one.subject.key())
}
