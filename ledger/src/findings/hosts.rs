//! Hosts' causes as findings: one for each root cause however many hosts have it, and for a fault within a program, one for each program.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::attribute::grouping::Teams;
use crate::diagnose::diagnosis::{CauseKind, Loss};
use crate::diagnose::fleet_correlation::{self, Host, Instance, Occurrence};
use crate::model::text::{count, fit};
use crate::model::time::Span;
use crate::query::explain::HISTORY;
use crate::samples::books::Books;

/// Anybody can start programs under any number of names. Those past this many share one finding.
const PROGRAMS: usize = 200;
/// Drivers refresh their counters every second or two, so steady loss can have breaks this long.
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
/// A reset is this much worse than loss.
const RESET_SIZE: f64 = 10.0;

/// A sighting, with the host that shows it best and when.
pub struct HostSighting {
    pub sighting: Sighting,
    pub host: String,
    pub span: Span,
}

/// One instance of a cause on one host.
struct Case<'a> {
    host: &'a Host,
    had: &'a Occurrence,
    instance: Instance,
}

impl Case<'_> {
    fn is_reset(&self) -> bool {
        self.had.cause == CauseKind::DeviceReset && !self.had.warning
    }

    fn span(&self) -> Span {
        self.instance.times.hull().unwrap_or(Span::new(self.had.start, self.had.end))
    }

    fn parts(&self, books: &Books, subject: &Subject, watch: &Watch) -> Vec<Part> {
        let rules = watch.rules(subject);
        let severity = match subject.kind {
            FindingKind::HostAtRisk => rules.severity_or(subject.kind, Severity::Info),
            _ if !self.is_reset() && self.instance.loss != Loss::Seen => Severity::Info,
            _ if self.instance.root.is_a_programs() => rules.program_cause,
            _ if self.instance.minor => Severity::Info,
            _ => rules.severity_or(subject.kind, Severity::Critical),
        };
        let part = Part {
            severity,
            size: if self.is_reset() { RESET_SIZE } else { 1.0 },
            sudden: self.is_reset(),
            pause: (rules.after / 5).max(SHORTEST_PAUSE),
            ..Part::behind_switches(silence::of_host(books, &self.host.name))
        };
        let whole = [self.span()];
        let spans = if self.instance.times.is_empty() { &whole } else { self.instance.times.spans() };
        let begun = spans.iter().filter(|span| span.start < watch.now);
        begun.map(|span| Part { span: Span::new(span.start, span.end.min(watch.now)), ..part.clone() }).collect()
    }
}

/// Format 1 kept only the whole.
fn instances(had: &Occurrence) -> Vec<Instance> {
    let whole = Instance {
        root: had.root,
        loss: had.loss,
        times: Default::default(),
        owner: None,
        summary: had.summary.clone(),
        minor: false,
    };
    if had.instances.is_empty() { vec![whole] } else { had.instances.clone() }
}

fn by_subject<'a>(hosts: &'a [Host], teams: &Teams, watch: &Watch) -> BTreeMap<Subject, Vec<Case<'a>>> {
    let mut all: BTreeMap<Subject, Vec<Case>> = BTreeMap::new();
    let mut programs = BTreeSet::new();
    for (host, had) in hosts.iter().flat_map(|host| host.causes.iter().map(move |had| (host, had))) {
        for instance in instances(had) {
            let owner = instance.owner.as_ref().filter(|_| instance.root.is_a_programs());
            let program = owner.map(|owner| owner.of_user(owner.who()));
            let program = program.filter(|name| programs.contains(name) || programs.len() < PROGRAMS);
            programs.extend(program.clone());
            // Only a team with a policy of its own gets findings of its own.
            let of_user = owner.and_then(|owner| teams.get(owner.user.as_ref()?));
            let team =
                of_user.into_iter().chain(host.facts.get("team")).find(|team| watch.policy.teams.contains_key(*team));
            let kind = if had.warning { FindingKind::HostAtRisk } else { FindingKind::HostCause };
            let subject =
                Subject { kind, cause: Some(instance.root), program, team: team.cloned(), ..Subject::default() };
            all.entry(subject).or_default().push(Case { host, had, instance });
        }
    }
    all
}

fn with_words(sighting: Sighting, cases: &[Case], fleet: &[Host], watch: &Watch) -> Option<HostSighting> {
    // A cause lingers in the look, and a host whose trouble ended long before the others' is not part of theirs.
    let leading = watch.leading(&sighting);
    let latest = leading.iter().map(|part| part.span.end).max()?;
    let is_current = |part: &&&Part| part.sudden || latest.since(part.span.end) <= watch.pace.fresh.max(part.pause);
    let mut names: BTreeSet<&str> = leading.iter().filter(is_current).map(|part| part.name()).collect();
    let own = cases.iter().filter(|case| names.contains(case.host.name.as_str()));
    let weight = |case: &&Case| {
        (case.is_reset(), case.instance.loss == Loss::Seen, case.instance.times.length(), case.span().end)
    };
    let harm = own.max_by_key(weight)?;
    let is_its_root = |case: &&Case| case.host.name == harm.host.name && case.had.cause == harm.instance.root;
    let root = cases.iter().filter(is_its_root).max_by_key(weight).unwrap_or(harm);

    let earlier = watch.finding(&sighting).into_iter().flat_map(|finding| &finding.memory.members);
    names.extend(earlier.filter(|(_, one)| one.is_covered).filter_map(|(scope, _)| scope.strip_prefix("host:")));
    let who = if names.len() == 1 { fit(&harm.host.name, 32) } else { count(names.len(), "host") };
    let shared = fleet_correlation::telling_fact(fleet, sighting.subject.cause).filter(|_| names.len() > 1);
    let shared = shared.map(|(key, value)| format!("; all have {} {}", fit(&key, 16), fit(&value, 40)));
    let reason = root.instance.summary.split(", so ").next().unwrap_or_default();
    let why = format!(": {}{}", fit(reason, 110), shared.unwrap_or_default());
    let what = match harm.instance.loss {
        _ if harm.had.warning => format!("{who} AT RISK for "),
        _ if harm.is_reset() => format!("{who}: NIC RESET, over "),
        Loss::Seen => format!("{who} LOSING packets for "),
        _ => format!("{who} held up for "),
    };
    let end = harm.span().end.min(watch.now);
    let span = Span::new(root.span().start.min(harm.span().start).max(end - HISTORY), end);
    Some(HostSighting {
        host: harm.host.name.clone(),
        span,
        sighting: Sighting { headline: Some([what, why]), ..sighting },
    })
}

/// `fleet` are all the hosts that reported, with their latest causes.
pub fn sightings(books: &Books, fleet: &[Host], teams: &Teams, watch: &Watch) -> Vec<HostSighting> {
    let mut all = Vec::new();
    for (subject, cases) in by_subject(fleet, teams, watch) {
        let parts = cases.iter().flat_map(|case| case.parts(books, &subject, watch)).collect();
        all.extend(watch.divide(&subject, parts).into_iter().filter_map(|one| with_words(one, &cases, fleet, watch)));
    }
    all
}
