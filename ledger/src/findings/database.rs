//! A worker of the database that is down, or does not take reports. Its hosts and switches are then late.

use std::collections::BTreeMap;

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch};
use crate::model::text::fit;
use crate::model::time::{Span, Time};

#[derive(Clone, Debug)]
pub struct Outage {
    pub worker: String,
    pub start: Time,
    /// `None` while it is down. One that is up but takes no reports has the latest time that this was seen.
    pub finish: Option<Time>,
    pub reason: String,
}

impl Outage {
    /// It goes on, or its hosts may still be catching up.
    fn is_recent(&self, watch: &Watch) -> bool {
        self.finish.is_none_or(|finish| watch.now.since(finish) <= watch.pace.fresh)
    }
}

/// `outages` are in order of their starts.
pub fn sightings(outages: &[Outage], watch: &Watch) -> Vec<Sighting> {
    let mut by_worker: BTreeMap<&str, Vec<&Outage>> = BTreeMap::new();
    outages
        .iter()
        .filter(|one| one.start < watch.now)
        .for_each(|one| by_worker.entry(&one.worker).or_default().push(one));
    let mut sightings = Vec::new();
    for (worker, own) in by_worker {
        let subject = Subject { kind: FindingKind::Database, worker: Some(worker.into()), ..Subject::default() };
        let part = |one: &&Outage| Part {
            scopes: vec![format!("worker:{worker}")],
            span: Span::new(one.start, one.finish.map_or(watch.now, |finish| finish.min(watch.now))),
            severity: watch.rules(&subject).severity_or(subject.kind, Severity::Critical),
            ..Part::default()
        };
        let reason = own.iter().max_by_key(|one| one.finish.unwrap_or(Time::MAX)).map_or("", |one| &one.reason);
        let (takes, effect) = if own.iter().any(|one| one.is_recent(watch)) {
            ("takes", "The hosts and switches that it stores are late")
        } else {
            ("took", "It is back")
        };
        let headline = [
            format!("Reconcile's DATABASE worker {} {takes} no reports for ", fit(worker, 60)),
            format!(": {}. {effect}", fit(reason, 100)),
        ];
        let all = watch.divide(&subject, own.iter().map(part).collect());
        sightings.extend(all.into_iter().map(|sighting| Sighting { headline: Some(headline.clone()), ..sighting }));
    }
    sightings
}

/// The keys of the findings that must not be taken to be over: what would show them may be on a worker that is out.
pub fn out_of_sight(outages: &[Outage], watch: &Watch) -> Vec<String> {
    let is_hidden = |subject: &Subject| match subject.kind {
        FindingKind::Certificate => false,
        FindingKind::Database => {
            outages.iter().any(|one| one.start >= watch.now && subject.worker.as_ref() == Some(&one.worker))
        }
        _ => outages.iter().any(|one| one.is_recent(watch)),
    };
    let live = watch.findings.iter().filter(|one| one.state.is_live() && is_hidden(&one.subject));
    live.map(|one| one.subject.key()).collect()
}
