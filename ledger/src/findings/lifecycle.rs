//! A finding from its first sighting to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::delivery::Action;
use super::members::{Member, Standing};
use super::paging::{self, NEWS, UNWATCHED};
use super::silence::{self, Silence};
use super::{Finding, FindingKind, Happening, Pace, Paging, Part, Severity, Sighting, State, Watch, short};
use crate::answer::{Explanation, Verdict};
use crate::model::intervals::Intervals;
use crate::model::text::{self, bounded};
use crate::model::time::{Span, Time};

/// A gap is looked at again for this long, in case late reports explain it. A finding that cannot be seen is kept as long.
pub const DOUBTED: Duration = Duration::from_hours(24);
/// The most hosts that a finding lists, and the most lines of its timeline.
const LISTED: usize = 10_000;
const REMEMBERED: usize = 100;

impl Finding {
    pub fn note(&mut self, at: Time, what: impl Into<String>) {
        if self.timeline.len() >= REMEMBERED {
            self.timeline.remove(REMEMBERED / 2);
        }
        self.timeline.push(Happening { at, what: what.into(), by_hand: false });
    }

    /// Moves it to `state`, if that is a step that it can take. Returns what those who were paged must be told.
    pub fn turn(&mut self, state: State, now: Time, why: &str) -> Option<Action> {
        let was_live = self.state.is_live();
        if state == self.state || !(was_live || state == State::Retracted) {
            return None;
        }
        self.state = state;
        self.closed_at = self.closed_at.or((!state.is_live()).then_some(now));
        self.note(now, format!("{} {}", if state == State::Open { "open again" } else { state.name() }, bounded(why)));
        let was_told = was_live && self.memory.told_at.is_some();
        self.memory.acknowledged_at = (state == State::Acknowledged).then_some(now);
        let members = self.memory.members.values_mut();
        let action = match state {
            State::Open => {
                members.filter(|_| !was_told).for_each(|member| member.is_covered = false);
                None
            }
            State::Acknowledged => {
                members.for_each(|member| member.is_covered = true);
                Some(Action::Acknowledge)
            }
            State::Resolved | State::Retracted => {
                self.silenced_by.clear();
                Some(Action::Resolve)
            }
        };
        action.filter(|_| was_told)
    }

    /// The same, when a person does it.
    pub fn turn_by_hand(&mut self, state: State, now: Time, who: &str) -> Option<Action> {
        let before = self.state;
        let action = self.turn(state, now, who);
        self.timeline.last_mut().filter(|_| self.state != before).into_iter().for_each(|step| step.by_hand = true);
        action
    }

    pub fn examined(&mut self, now: Time, provisional: bool) {
        self.memory.examined_at = now;
        self.memory.provisional = provisional;
    }

    /// When to see whether late data has undone its verdict. The waits grow.
    pub fn reconsider_at(&self, pace: Pace) -> Option<Time> {
        let age = self.memory.examined_at.since(self.end);
        let wait = if self.memory.provisional { age / 4 } else { age * 3 }.max(pace.fresh);
        (self.subject.kind.is_of_books() && self.state != State::Retracted && age < DOUBTED)
            .then_some(self.memory.examined_at.max(self.end) + wait)
    }

    /// `answer` is its link's for `span`, which was all of its time when that was asked.
    pub fn reconsider(&mut self, answer: Option<&Explanation>, span: Span, now: Time) -> Option<Action> {
        self.examined(now, answer.is_some_and(|answer| answer.provisional));
        let own = answer?.directions.iter().find(|direction| Some(&direction.from) == self.subject.from.as_ref())?;
        // A verdict over less time proves less, so the bytes themselves must have found their owners.
        let is_closed = own.unclaimed_bytes.is_some_and(|left| left.unsigned_abs() <= self.memory.proven / 2);
        (own.verdict == Verdict::Balanced && is_closed && own.unmeasured.is_empty() && self.end <= span.end)
            .then(|| self.turn(State::Retracted, now, "because the books of that time now balance"))?
    }

    pub(super) fn decide(&mut self, now: Time, paging: Paging, why: String) {
        if paging != self.paging && !matches!(paging, Paging::Brief | Paging::Minor | Paging::Sending) {
            self.note(now, &why);
        }
        self.paging = paging;
        self.why = why;
    }

    /// Whether `why` is a reason that must outlast the silence or the finding that it names.
    pub(super) fn was_held_back(&self) -> bool {
        matches!(self.paging, Paging::Silenced | Paging::Accepted | Paging::Folded | Paging::Acknowledged)
    }

    fn list(&mut self, part: &Part) {
        let list = match () {
            () if part.is_a("host") => Some(&mut self.hosts),
            () if part.is_a("switch") => Some(&mut self.switches),
            () => part.is_a("link").then_some(&mut self.links),
        };
        list.filter(|list| list.len() < LISTED).into_iter().for_each(|list| _ = list.insert(part.name().into()));
        let is_a_place =
            |scope: &&String| !part.is_a("host") || scope.starts_with("site:") || scope.starts_with("switch:");
        self.memory.places.extend(part.scopes.iter().filter(is_a_place).cloned());
    }

    /// Takes in the parts of one member. Returns what muted the last of them.
    fn add(&mut self, parts: &[Part], watch: &Watch) -> Option<(Paging, String)> {
        self.list(&parts[0]);
        let wait = watch.wait(&self.subject);
        let memory = &mut self.memory;
        let member = memory.members.entry(parts[0].scope().into()).or_default();
        if !member.is_continued_by(parts, wait) {
            *member = Member::default();
        }
        member.site = silence::named(&parts[0].scopes, "site").next().map(String::from);
        let mut hindrance = None;
        for part in parts {
            let mut span = part.span;
            if self.subject.kind.is_of_books() || self.subject.kind == FindingKind::LossInTransit {
                // A proof starts where the books were surest, which can be long before they went wrong.
                memory.proof_start = Some(memory.proof_start.unwrap_or(span.start).min(span.start));
                let lag = if self.subject.kind.is_of_books() { watch.pace.fresh } else { watch.pace.window * 2 };
                span.start = span.start.max((self.opened_at - lag).min(span.end - watch.pace.window));
            }
            let is_after_a_hole = span.start > self.end && memory.unseen_at > Some(self.end);
            memory.holes += usize::from(is_after_a_hole && !self.spells.is_empty());
            self.spells.add(span);
            self.start = self.start.min(span.start);
            self.end = self.end.max(span.end);
            let severity = if member.is_covered { part.severity.min(member.severity) } else { part.severity };
            self.severity = self.severity.max(severity);
            member.severity = member.severity.max(severity);
            if span.end > member.until {
                member.since = member.start_of(span, watch.pace.fresh);
                member.until = span.end;
            }
            member.pause = member.pause.max(part.pause);
            if self.state != State::Acknowledged {
                member.size = member.size.max(part.size);
            }
            if severity == Severity::Info {
                continue;
            }
            // A host that is only passing through a paged finding does not keep it open.
            if member.is_covered || memory.told_at.is_none() {
                memory.grave_until = memory.grave_until.max(Some(span.end));
            }
            let mutes = watch.mutes(part);
            let muted = mutes.iter().rfind(|mute| {
                if part.sudden { mute.span.overlap(span).is_some() } else { mute.span.contains(span.end) }
            });
            hindrance = muted.map(|mute| {
                let how = if mute.sort == Paging::Folded { "part of" } else { "silenced by" };
                (mute.sort, format!("not paged: {how} {}", mute.id))
            });
            member.is_muted = muted.is_some() || !watch.is_pressing(part);
            if part.sudden && muted.is_none() {
                member.sudden = Some(member.sudden.map_or(span, |all| all.hull(span)));
                memory.sudden = Some(memory.sudden.map_or(span, |all| all.hull(span)));
            }
            let grave = Span::new(span.start.max(member.minor_until), span.end);
            let pressing = grave.without(mutes.iter().map(|mute| mute.span));
            member.pressing.extend(pressing.iter().copied());
            memory.pressing.extend(pressing);
        }
        if member.severity == Severity::Info || parts.iter().all(|part| part.severity == Severity::Info) {
            member.minor_until = member.until;
        }
        hindrance
    }

    /// "5m", or "40s of 5m" for something that comes and goes.
    fn length(&self) -> String {
        let members = &self.memory.members;
        if self.memory.sudden.is_some() {
            return short(self.end.since(self.start));
        }
        let leading = members.values().filter(|member| member.standing() == Standing::Pressing);
        let own: Intervals = leading.flat_map(|member| member.pressing.spans().iter().copied()).collect();
        let is_mixed = members.values().any(|member| member.standing() != Standing::Pressing);
        let times = if is_mixed && !own.is_empty() { &own } else { &self.spells };
        let whole = times.hull().unwrap_or_default().duration();
        if times.spans().len() > 1 && times.length() < whole * 4 / 5 {
            format!("{} of {}", short(times.length()), short(whole))
        } else {
            short(times.length())
        }
    }

    fn take_in(&mut self, sighting: &Sighting, watch: &Watch) {
        let before = self.severity;
        let mut hindrance =
            sighting.accepted.as_ref().map(|id| (Paging::Accepted, format!("not paged: accepted by {id}")));
        for parts in sighting.parts.chunk_by(|a, b| a.scope() == b.scope()) {
            hindrance = self.add(parts, watch).or(hindrance);
        }
        if self.severity > before && self.opened_at < watch.now {
            self.note(watch.now, format!("became {}", self.severity.name()));
        }
        self.memory.had_victims |= sighting.has_victims;
        self.memory.proven = self.memory.proven.max(sighting.proven);
        if let Some(headline) = &sighting.headline {
            self.memory.headline.clone_from(headline);
            self.memory.mentions.clone_from(&sighting.mentions);
        }
        let [before, after] = &self.memory.headline;
        self.summary = text::fit(&format!("{before}{}{after}", self.length()), 230);
        let is_still_accepted =
            self.paging == Paging::Accepted && self.paged_at.is_some() && sighting.accepted.is_some();
        if self.memory.told_at.is_some() || self.paging == Paging::Late || is_still_accepted {
            return;
        }
        let presses =
            |member: &Member| member.standing() == Standing::Pressing && member.until >= self.end - watch.pace.fresh;
        let (paging, why) = match hindrance.filter(|_| !self.memory.members.values().any(presses)) {
            Some(hindrance) => hindrance,
            None if self.severity == Severity::Info => {
                (Paging::Minor, "not paged: the policy only records this".into())
            }
            None if self.was_held_back() => return,
            None if self.subject.kind == FindingKind::Blind && watch.now < watch.started => {
                (Paging::Late, UNWATCHED.into())
            }
            None => {
                let after = text::duration(watch.rules(&self.subject).after);
                (Paging::Brief, format!("not paged: it has not lasted {after}"))
            }
        };
        self.decide(watch.now, paging, why);
    }

    /// An accepted gap goes on, so its finding does too. Only the page ends, and it can page again.
    fn accept(&mut self, id: &str, now: Time) -> Option<Action> {
        self.turn(State::Open, now, &format!("because {id} accepts it"));
        self.memory.told_at.take()?;
        for member in self.memory.members.values_mut() {
            member.is_covered = false;
            member.pressing = Intervals::default();
        }
        self.decide(now, Paging::Accepted, format!("accepted by {id}: the gap goes on, and its page is resolved"));
        Some(Action::Resolve)
    }

    /// The ids of those that cover any of it, while it is live.
    pub fn silences_over(&self, silences: &[Silence], now: Time) -> Vec<String> {
        let covers = |scope: &String| {
            let is_a_hosts = scope.strip_prefix("host:").is_some_and(|host| self.hosts.contains(host));
            scope == silence::EVERYTHING || is_a_hosts || self.memory.places.contains(scope)
        };
        let in_force = silences.iter().filter(|one| one.ceiling_bps.is_none() && one.span().contains(now));
        in_force.filter(|one| self.state.is_live() && covers(&one.scope)).map(|one| one.id.clone()).collect()
    }

    fn note_silences(&mut self, watch: &Watch) {
        let ids = self.silences_over(watch.silences, watch.now);
        let before = std::mem::replace(&mut self.silenced_by, ids.clone());
        for id in ids.iter().filter(|id| !before.contains(id)) {
            if self.memory.told_at.is_some() {
                let page = if self.has_paged() { "it had paged" } else { "its page was made" };
                self.note(watch.now, format!("silenced by {id}, after {page}"));
            }
        }
        for id in before.iter().filter(|id| !ids.contains(id)) {
            self.note(watch.now, format!("{id} ended"));
        }
    }

    /// The data cannot say whether it holds. A member that was over before that stays over.
    fn lose_sight(&mut self, watch: &Watch) {
        let known_until = self.end.max(self.memory.unseen_at.replace(watch.now).unwrap_or_default());
        let wait = watch.wait(&self.subject);
        for member in self.memory.members.values_mut().filter(|member| known_until.since(member.last()) < wait) {
            member.unseen_at = watch.now;
        }
    }

    fn is_configured(&self, watch: &Watch) -> bool {
        let topology = watch.topology;
        let has_its_end = |from: &String, link: &str| {
            let ends = |link: &crate::topology::Link| link.ends.iter().any(|end| end.to_string() == *from);
            topology.find_bundle(link).is_some_and(|bundle| {
                bundle.members.iter().any(ends) || (0..2).any(|end| topology.end_name(&bundle, end) == *from)
            })
        };
        match &self.subject.link {
            Some(link) if self.subject.switch.is_none() => match &self.subject.from {
                Some(from) => has_its_end(from, link),
                None => topology.find_bundle(link).is_some(),
            },
            _ => self.switches.is_empty() || self.switches.iter().any(|name| topology.switches.contains_key(name)),
        }
    }

    fn clear(&mut self, watch: &Watch) -> Option<Action> {
        let wait = watch.wait(&self.subject);
        let unseen_at = self.memory.unseen_at.unwrap_or_default();
        // Its evidence has left the look by then, and so cannot come back as news.
        let forgotten = watch.now - wait - NEWS.max(watch.pace.look) * 2;
        let latest = self.end;
        self.memory.members.retain(|_, member| member.last() > forgotten || member.until == latest);
        // Whoever was paged is let go once it is no longer grave. What is left of it becomes a minor finding.
        let last = self.memory.grave_until.filter(|_| self.memory.told_at.is_some()).unwrap_or(self.end);
        if watch.now.since(last.max(unseen_at)) < wait || self.is_about_to_page(watch) {
            return None;
        }
        let length = text::duration(wait);
        let why = match () {
            () if !self.is_configured(watch) => "because it is no longer in the configuration".into(),
            () if unseen_at.since(self.end) >= DOUBTED - wait => "because nothing has shown it for a day".into(),
            () if self.end > last + watch.pace.fresh => format!("after {length} without what it paged for"),
            () => format!("after {length} without it"),
        };
        self.turn(State::Resolved, watch.now, &why)
    }
}

fn open(sighting: &Sighting, id: String, now: Time) -> Finding {
    let end = sighting.parts.iter().map(|part| part.span.end).min().unwrap_or(now);
    Finding {
        id,
        key: sighting.key.clone(),
        subject: sighting.subject.clone(),
        start: end,
        end,
        opened_at: now,
        timeline: vec![Happening { at: now, what: "opened".into(), by_hand: false }],
        ..Finding::default()
    }
}

/// Marks each member that a later finding got in this look, and its own did not.
fn note_leavers(findings: &mut [Finding], given: &BTreeMap<usize, &Sighting>) {
    for (&place, sighting) in given {
        let is_a_sibling = |one: &Finding| one.state.is_live() && one.subject.is_like(&sighting.subject);
        for (earlier, finding) in findings[..place].iter_mut().enumerate().filter(|(_, one)| is_a_sibling(one)) {
            let kept: BTreeSet<&str> = given.get(&earlier).iter().flat_map(|own| &own.parts).map(Part::scope).collect();
            for part in sighting.parts.iter().filter(|part| !kept.contains(part.scope())) {
                finding.memory.members.get_mut(part.scope()).into_iter().for_each(|member| member.has_left = true);
            }
        }
    }
}

/// The findings as a look is to take them up. Time that neither it nor the look at `looked_at` covers ends none of them.
pub fn resume(watch: &Watch, looked_at: Time) -> Vec<Finding> {
    let mut findings = watch.findings.to_vec();
    // Two looks must overlap by this much to show that something went on through both.
    let start = watch.now - watch.pace.look + watch.pace.fresh;
    let is_in_doubt = |one: &&mut Finding| start > looked_at && one.state.is_live() && start.since(one.end) < DOUBTED;
    findings.iter_mut().filter(is_in_doubt).for_each(|finding| finding.lose_sight(&Watch { now: start, ..*watch }));
    findings
}

/// The findings after one look, and what is to be sent of which. `unseen` are the subjects' keys that the look could not judge.
pub fn advance(
    watch: &Watch,
    mut sightings: Vec<Sighting>,
    unseen: &BTreeSet<String>,
    mut new_id: impl FnMut() -> String,
) -> (Vec<Finding>, BTreeMap<usize, Action>) {
    let mut findings = watch.findings.to_vec();
    let live = findings.iter().enumerate().filter(|(_, finding)| finding.state.is_live());
    let mut live: BTreeMap<String, usize> = live.map(|(place, finding)| (finding.key.clone(), place)).collect();
    let mut actions = BTreeMap::new();
    let mut given = BTreeMap::new();
    // Blindness first, since it can account for the others.
    sightings.sort_by_key(|sighting| (sighting.subject.kind != FindingKind::Blind, sighting.subject.kind));
    for sighting in &sightings {
        let place = *live.entry(sighting.key.clone()).or_insert_with(|| {
            findings.push(open(sighting, new_id(), watch.now));
            findings.len() - 1
        });
        let mut finding = std::mem::take(&mut findings[place]);
        let accepted = sighting.accepted.as_ref().filter(|_| finding.is_sealed());
        actions.extend(accepted.and_then(|id| finding.accept(id, watch.now)).map(|action| (place, action)));
        finding.take_in(sighting, &Watch { findings: &findings, ..*watch });
        findings[place] = finding;
        given.insert(place, sighting);
    }
    note_leavers(&mut findings, &given);
    let mut order: Vec<usize> = live.into_values().collect();
    order.sort_by_key(|&place| (findings[place].subject.kind, place));
    for place in order {
        let finding = &mut findings[place];
        let is_unseen = unseen.contains(&finding.subject.key()) || watch.is_catching_up(finding);
        if is_unseen && watch.now.since(finding.end) < DOUBTED {
            finding.lose_sight(watch);
        }
        finding.note_silences(watch);
        let action = paging::decide(&mut findings, place, watch).or_else(|| findings[place].clear(watch));
        actions.extend(action.map(|action| (place, action)));
    }
    (findings, actions)
}
