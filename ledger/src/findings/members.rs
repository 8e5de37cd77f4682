//! Which finding each link, host or switch belongs in.
//!
//! A page or an acknowledgement *covers* the members that a finding has then, as bad as they are then. PagerDuty stays
//! quiet about an incident that somebody has taken, and may never tell us that they have, so anything new or worse
//! goes into a finding of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::paging::RECURRING;
use super::{Finding, FindingKind, Part, Severity, Sighting, State, Subject, Watch, silence};
use crate::model::intervals::Intervals;
use crate::model::time::{Span, Time};

/// Something is worse than what was acknowledged at this many times its size.
const WORSE: f64 = 4.0;

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub site: Option<String>,
    /// When it was last seen, and when it last was only minor.
    pub until: Time,
    pub minor_until: Time,
    /// When the data last could not say whether it held, if it was not over by then.
    pub unseen_at: Time,
    /// When its latest spell began.
    pub since: Time,
    /// When another finding's page last named it.
    pub named_until: Time,
    /// The worst that it has been, or once it is covered, that it was then.
    pub severity: Severity,
    pub size: f64,
    pub is_covered: bool,
    pub is_muted: bool,
    /// A later finding has it now.
    pub has_left: bool,
    /// When it was grave and nothing muted it.
    pub pressing: Intervals,
    /// As a [`Part`]'s.
    pub pause: Duration,
    pub sudden: Option<Span>,
}

/// Members of different standing are kept apart, so that a page does not take its age or its names from a minor one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Minor,
    Muted,
    Pressing,
}

impl Member {
    /// One that is all that `finding` is.
    pub(super) fn of_whole(finding: &Finding) -> Self {
        Self {
            until: finding.end,
            unseen_at: finding.memory.unseen_at.unwrap_or_default(),
            since: finding.start,
            severity: finding.severity,
            size: f64::MAX,
            is_covered: finding.is_sealed(),
            pressing: finding.memory.pressing.clone(),
            ..Self::default()
        }
    }

    pub(super) fn standing(&self) -> Standing {
        match self {
            _ if self.has_left || self.minor_until >= self.until => Standing::Minor,
            Self { is_muted: true, .. } => Standing::Muted,
            _ => Standing::Pressing,
        }
    }

    /// Until when it may have held.
    pub(super) fn last(&self) -> Time {
        self.until.max(self.unseen_at)
    }

    pub(super) fn is_current(&self, watch: &Watch) -> bool {
        watch.now.since(self.until) <= watch.pace.fresh.max(self.pause)
    }

    /// When the spell that `span` is part of began.
    pub(super) fn start_of(&self, span: Span, fresh: Duration) -> Time {
        let is_unbroken = span.start.since(self.last()) <= fresh;
        if is_unbroken && self.until > Time::default() { self.since.min(span.start) } else { span.start }
    }

    /// Whether it had only come and gone until `then`, and has stayed for `after` now.
    fn has_stopped_flapping(&self, then: Time, after: Duration) -> bool {
        let before = self.pressing.clipped(Span::new(Time::default(), then));
        before.len() >= RECURRING
            && before.iter().all(|span| span.duration() < after)
            && self.pressing.spans().last().is_some_and(|span| span.duration() >= after)
    }

    /// Whether `parts` are more of the same trouble, and not a return of it.
    pub(super) fn is_continued_by(&self, parts: &[Part], wait: Duration) -> bool {
        let next = parts.iter().find(|part| part.span.end > self.until);
        !self.has_left && next.is_none_or(|part| part.span.start.since(self.last()) < wait)
    }
}

/// All the parts of one scope, in order of time.
struct Case {
    parts: Vec<Part>,
    severity: Severity,
    size: f64,
    standing: Standing,
}

impl Case {
    fn of(mut parts: Vec<Part>, watch: &Watch) -> Self {
        parts.sort_by_key(|part| part.span);
        let severity = parts.iter().map(|part| part.severity).max().unwrap_or_default();
        let standing = match parts.iter().rfind(|part| part.severity > Severity::Info) {
            None => Standing::Minor,
            Some(latest) if watch.is_pressing(latest) => Standing::Pressing,
            Some(_) => Standing::Muted,
        };
        Self { severity, standing, size: parts.iter().map(|part| part.size).fold(0.0, f64::max), parts }
    }

    /// Leaves out the parts that end by `end`, and cuts the others to begin no earlier than `start`.
    fn trim(&mut self, start: Time, end: Time) {
        self.parts.retain(|part| part.span.end > end);
        self.parts.iter_mut().for_each(|part| part.span.start = part.span.start.max(start));
    }
}

impl Finding {
    /// Whether somebody has been told what it holds, or has taken that on.
    pub(super) fn is_sealed(&self) -> bool {
        self.memory.told_at.is_some() || self.state == State::Acknowledged
    }

    /// One more host is added to a page that nobody is known to have taken, while another of its site has that trouble.
    /// So is one more member of a bundle that is dropping.
    fn has_room_for(&self, case: &Case, watch: &Watch) -> bool {
        let part = &case.parts[0];
        let may_join = |scope: &str| scope.starts_with("host:") || self.subject.kind == FindingKind::Lossy;
        let is_its_like = |(scope, member): (&String, &Member)| {
            member.is_covered
                && !member.is_muted
                && may_join(scope)
                && member.site.as_deref() == silence::named(&part.scopes, "site").next()
                && (member.sudden.is_some() || watch.now.since(member.last()) <= watch.pace.fresh.max(member.pause))
        };
        self.state == State::Open
            && may_join(part.scope())
            && case.standing == Standing::Pressing
            && case.severity <= self.severity
            && self.memory.members.iter().any(is_its_like)
    }

    fn is_outgrown_by(&self, member: &Member, case: &Case, after: Duration) -> bool {
        let has_grown = self.state == State::Acknowledged && case.size > 0.0 && case.size / WORSE >= member.size;
        let stays_down = self.subject.kind == FindingKind::Down
            && self.memory.acknowledged_at.is_some_and(|then| member.has_stopped_flapping(then, after));
        case.severity > member.severity || ((has_grown || stays_down) && case.severity > Severity::Info)
    }
}

/// The findings about one subject, and what they get of this look.
struct Division<'a> {
    watch: &'a Watch<'a>,
    subject: &'a Subject,
    wait: Duration,
    findings: Vec<&'a Finding>,
    /// By key, with the highest standing of what each has been given.
    shares: BTreeMap<String, (Standing, Vec<Part>)>,
    /// The key that each scope went to last.
    homes: BTreeMap<String, String>,
}

impl<'a> Division<'a> {
    fn holding(&self, finding: &'a Finding, case: &Case) -> Option<&'a Member> {
        let member = finding.memory.members.get(case.parts.first()?.scope())?;
        let is_continued = member.is_continued_by(&case.parts, self.wait);
        (finding.state.is_live() && is_continued).then_some(member)
    }

    /// Evidence lingers in the look, and its edges move a little. What a finding has had and let go of is not news.
    fn forget_the_old(&self, case: &mut Case, scope: &str) {
        let (holders, others): (Vec<&Finding>, Vec<&Finding>) =
            self.findings.iter().partition(|finding| self.holding(finding, case).is_some());
        if let Some(had) = others.iter().filter_map(|one| Some(one.memory.members.get(scope)?.until)).max() {
            case.trim(had, if holders.is_empty() { had + self.watch.fresh(self.subject) } else { had });
        }
    }

    fn give(&mut self, key: &str, case: &Case) {
        let (standing, parts) = self.shares.entry(key.into()).or_insert((case.standing, Vec::new()));
        *standing = case.standing.max(*standing);
        parts.extend_from_slice(&case.parts);
        self.homes.insert(case.parts[0].scope().into(), key.into());
    }

    /// Gives it to each finding that has it already, up to the first that it has not outgrown. Returns it if there is none.
    fn continue_with(&mut self, mut case: Case) -> Option<Case> {
        for finding in self.findings.clone() {
            let Some(member) = self.holding(finding, &case) else { continue };
            let may_stay =
                !finding.is_sealed() || case.standing == Standing::Minor || finding.has_room_for(&case, self.watch);
            if member.is_covered || may_stay {
                self.give(&finding.key, &case);
                if !member.is_covered || !finding.is_outgrown_by(member, &case, self.watch.rules(self.subject).after) {
                    return None;
                }
                // Only now is it known to be worse.
                let since = member.until - self.watch.pace.window;
                case.trim(since, since);
            }
        }
        Some(case).filter(|case| !case.parts.is_empty())
    }

    fn new_key(&self) -> String {
        let base = self.subject.key();
        let is_taken = |key: &String| {
            self.shares.contains_key(key)
                || self.watch.findings.iter().any(|one| one.state.is_live() && one.key == *key)
        };
        let keys = (1..).map(|number| if number == 1 { base.clone() } else { format!("{base}#{number}") });
        keys.into_iter().find(|key| !is_taken(key)).unwrap_or(base)
    }

    /// `standings` are those of the live findings that are not sealed, and of the new ones.
    fn place(&mut self, case: &Case, standings: &mut Vec<(Standing, String)>) {
        let part = &case.parts[0];
        let with_its_leader = part.follows.as_ref().and_then(|leader| self.homes.get(leader));
        let has_room = |one: &&&Finding| one.state.is_live() && one.is_sealed() && one.has_room_for(case, self.watch);
        let is_outgrown = self.homes.contains_key(part.scope());
        let in_a_page = self.findings.iter().filter(|_| !is_outgrown).find(has_room).map(|one| &one.key);
        let with_its_like = standings.iter().find(|(standing, _)| *standing == case.standing).map(|(_, key)| key);
        let key = with_its_leader.or(in_a_page).or(with_its_like).cloned().unwrap_or_else(|| {
            let key = self.new_key();
            standings.push((case.standing, key.clone()));
            key
        });
        self.give(&key, case);
    }
}

impl Watch<'_> {
    /// A sighting for each finding that `parts` belong in, as yet without words.
    pub fn divide(&self, subject: &Subject, mut parts: Vec<Part>) -> Vec<Sighting> {
        let findings: Vec<&Finding> = self.about(subject).collect();
        for part in &mut parts {
            let start = |finding: &&Finding| {
                let member = finding.memory.members.get(part.scope())?;
                Some(member.start_of(part.span, self.pace.fresh))
            };
            part.since = findings.iter().filter_map(start).chain(part.since).min();
        }
        if let Some(loud) = parts.iter().rfind(|part| part.is_joint && self.is_pressing(part)).cloned() {
            parts.iter_mut().for_each(|part| part.muted_like = Some(Box::new(loud.clone())));
        }
        let mut by_scope: BTreeMap<String, Vec<Part>> = BTreeMap::new();
        for part in parts {
            by_scope.entry(part.scope().into()).or_default().push(part);
        }
        let mut division = Division {
            watch: self,
            subject,
            wait: self.wait(subject),
            findings,
            shares: BTreeMap::new(),
            homes: BTreeMap::new(),
        };
        let mut newcomers = Vec::new();
        for (scope, parts) in by_scope {
            let mut case = Case::of(parts, self);
            division.forget_the_old(&mut case, &scope);
            newcomers.extend(division.continue_with(Case::of(case.parts, self)));
        }
        let standing = |finding: &Finding| {
            let before = finding.memory.members.values().map(Member::standing).max();
            let now = division.shares.get(&finding.key).map(|(standing, _)| *standing);
            (before.max(now).unwrap_or(Standing::Minor), finding.key.clone())
        };
        let unsealed = division.findings.iter().copied().filter(|one| one.state.is_live() && !one.is_sealed());
        let mut standings = unsealed.map(standing).collect();
        newcomers.sort_by_key(|case| (case.parts[0].follows.is_some(), std::cmp::Reverse(case.standing)));
        newcomers.iter().for_each(|case| division.place(case, &mut standings));
        let sighting = |(key, (_, parts))| Sighting { subject: subject.clone(), key, parts, ..Sighting::default() };
        division.shares.into_iter().map(sighting).collect()
    }
}
