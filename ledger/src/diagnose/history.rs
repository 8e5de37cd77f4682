//! A host's incidents over any time, from the causes that are on record for each five minutes.

use std::cmp::Reverse;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnosis::{Cause, CauseKind, Diagnosis, Loss, without_reasons};
use super::fleet_correlation::{Instance, Occurrence};
use super::incidents::{quiet, runs};
use super::rules::LEAD;
use super::watched::Watched;
use crate::model::host_health::Facts;
use crate::model::owner::Owner;
use crate::model::text::duration;
use crate::model::time::{HOUR, MINUTE, SLOT, Span, Time};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    #[serde(flatten)]
    pub span: Span,
    /// The root cause, and then what it led to.
    pub chain: Vec<CauseKind>,
    /// It had done no harm yet.
    pub warning: bool,
    pub minor: bool,
    pub loss: Loss,
    /// The root cause's.
    pub summary: String,
    pub owner: Option<Owner>,
    /// What the host was then.
    pub facts: Facts,
    /// The span to ask about for its diagnosis; of a long incident, the end.
    pub diagnose: Span,
}

/// The span to ask about for the diagnosis of what happened in `span`.
pub fn to_diagnose(span: Span, warning: bool) -> Span {
    // A warning is of the last state in a span, and what follows it may be a reboot.
    let (start, end) =
        if warning { (span.end - SLOT, span.end) } else { (span.start.max(span.end - HOUR) - LEAD, span.end + LEAD) };
    Span::new(start.floor(SECOND), end.ceil(SECOND))
}

/// One run of one cause.
struct Piece<'a> {
    span: Span,
    had: &'a Occurrence,
    instance: Option<&'a Instance>,
}

impl Piece<'_> {
    fn root(&self) -> CauseKind {
        self.instance.map_or(self.had.root, |one| one.root)
    }

    fn is_root(&self) -> bool {
        self.root() == self.had.cause
    }

    fn alone(&self) -> Incident {
        Incident {
            span: self.span,
            chain: if self.is_root() { vec![self.root()] } else { vec![self.root(), self.had.cause] },
            warning: self.had.warning,
            minor: self.instance.is_some_and(|one| one.minor),
            loss: self.instance.map_or(self.had.loss, |one| one.loss),
            summary: self.instance.map_or(&self.had.summary, |one| &one.summary).clone(),
            owner: self.instance.and_then(|one| one.owner.clone()),
            facts: Facts::new(),
            diagnose: self.span,
        }
    }

    fn is_part_of(&self, incident: &Incident) -> bool {
        let gap = if self.had.warning { SLOT + MINUTE } else { quiet(self.root()) };
        let owners = self.instance.and_then(|one| one.owner.as_ref()).zip(incident.owner.as_ref());
        let is_anothers = self.is_root() && !self.had.warning && owners.is_some_and(|(own, other)| own != other);
        (incident.chain[0], incident.warning) == (self.root(), self.had.warning)
            && self.span.widen(gap).overlap(incident.span).is_some()
            && !is_anothers
    }

    fn join(&self, incident: &mut Incident) {
        let own = self.alone();
        if self.is_root()
            && own.span.end + LEAD >= incident.span.end
            && (own.owner.is_some() || incident.owner.is_none())
        {
            incident.summary.clone_from(&own.summary);
            incident.owner.clone_from(&own.owner);
        }
        // A leak's own time is only that of a count, so the incident's is that of what it led to.
        let is_a_leak = |one: &Incident| !one.warning && one.chain == [CauseKind::ZombieCgroups];
        incident.span = match (is_a_leak(incident), is_a_leak(&own)) {
            (true, false) => own.span,
            (false, true) => incident.span,
            _ => incident.span.hull(own.span),
        };
        incident.minor &= own.minor;
        if own.loss == Loss::Seen {
            incident.loss = Loss::Seen;
        }
        if !incident.chain.contains(&self.had.cause) {
            incident.chain.push(self.had.cause);
            incident.chain[1..].sort();
        }
    }
}

fn pieces(had: &Occurrence) -> Vec<Piece<'_>> {
    let of = |instance: Option<&'_ Instance>| match instance.filter(|one| !one.times.is_empty()) {
        Some(one) => runs(&one.times, quiet(one.root)),
        None => vec![Span::new(had.start, had.end)],
    };
    // Format 1 kept only the whole.
    let instances = had.instances.iter().map(Some).chain(had.instances.is_empty().then_some(None));
    instances.flat_map(|instance| of(instance).into_iter().map(move |span| Piece { span, had, instance })).collect()
}

/// The incidents in one host's records, the latest first. `facts` gives what the host was up to a time.
pub fn incidents(records: &[Occurrence], facts: impl Fn(Time) -> Facts) -> Vec<Incident> {
    let mut pieces: Vec<Piece> = records.iter().flat_map(pieces).collect();
    pieces.sort_by_key(|piece| (piece.span.start, !piece.is_root()));
    let mut open: Vec<Incident> = Vec::new();
    let mut all: Vec<Incident> = Vec::new();
    for piece in pieces {
        let is_over = |one: &mut Incident| piece.span.start.since(one.span.end) > quiet(one.chain[0]).max(SLOT * 2);
        all.extend(open.extract_if(.., is_over));
        match open.iter_mut().rfind(|incident| piece.is_part_of(incident)) {
            Some(incident) => piece.join(incident),
            None => open.push(piece.alone()),
        }
    }
    all.append(&mut open);
    for incident in &mut all {
        incident.facts = facts(incident.span.end);
        incident.diagnose = to_diagnose(incident.span, incident.warning);
    }
    all.sort_by_key(|incident| (Reverse(incident.span.end), incident.warning));
    all
}

/// What the records say of a span whose samples are too many to read, or gone. It has no evidence, and rules nothing out.
pub fn diagnosis(incidents: &[Incident], span: Span, watched: Watched, is_cabled: bool) -> Diagnosis {
    let chain = |incident: &Incident| {
        let link = |(place, &kind): (usize, &CauseKind)| Cause {
            summary: incident.summary.clone(),
            leads_to: incident.chain.get(place + 1).copied(),
            loss: incident.loss,
            minor: incident.minor,
            owner: incident.owner.clone(),
            ..Cause::new(kind, incident.span)
        };
        incident.chain.iter().enumerate().map(link).collect::<Vec<_>>()
    };
    let missed =
        watched.is_partial().then(|| format!("{} of the span, when no agent watched", duration(watched.missed)));
    let uncabled = (!is_cabled).then(|| "the switch's side: no port is known for this host".into());
    let blind: Vec<String> = match watched.is_none() {
        true => vec!["everything: no agent watched this host in the span".into()],
        false => missed.into_iter().chain(watched.not_checked()).chain(uncabled).collect(),
    };
    Diagnosis {
        start: Some(span.start),
        end: Some(span.end),
        coverage: Some(watched.coverage()),
        causes: incidents.iter().filter(|one| !one.warning).flat_map(chain).collect(),
        warnings: incidents.iter().filter(|one| one.warning).flat_map(chain).collect(),
        not_checked: without_reasons(&blind),
        blind,
        ..Diagnosis::default()
    }
}
