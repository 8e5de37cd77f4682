//! A finding from its first sighting to its end, and what is sent on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Finding, FindingKind, Happening, Pace, Paging, Part, Severity, Sighting, State, Watch, short, silence};
use crate::answer::{Explanation, Verdict};
use crate::model::intervals::Intervals;
use crate::model::text::{self, bounded};
use crate::model::time::{Span, Time};

/// A reset that is learnt of later than this is history, and wakes nobody.
pub const NEWS: Duration = Duration::from_mins(10);
/// A gap is looked at again for this long, in case late reports explain it.
pub const DOUBTED: Duration = Duration::from_hours(24);
/// The most hosts that a finding lists, and the most lines of its timeline.
const LISTED: usize = 10_000;
const REMEMBERED: usize = 100;
const UNWATCHED: &str = "not paged: no server was watching then";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Trigger,
    Acknowledge,
    Resolve,
}

impl Action {
    pub fn name(self) -> &'static str {
        ["trigger", "acknowledge", "resolve"][self as usize]
    }
}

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
        let action = match state {
            State::Open => None,
            State::Acknowledged => Some(Action::Acknowledge),
            State::Resolved | State::Retracted => Some(Action::Resolve),
        };
        action.filter(|_| was_live && self.paged_at.is_some())
    }

    /// The same, when a person does it.
    pub fn turn_by_hand(&mut self, state: State, now: Time, who: &str) -> Option<Action> {
        let (before, action) = (self.state, self.turn(state, now, who));
        self.timeline.last_mut().filter(|_| self.state != before).into_iter().for_each(|step| step.by_hand = true);
        action
    }

    pub fn examined(&mut self, now: Time, provisional: bool) {
        (self.memory.examined_at, self.memory.provisional) = (now, provisional);
    }

    /// When to see whether late data has undone its verdict. The waits grow.
    pub fn reconsider_at(&self, pace: Pace) -> Option<Time> {
        let age = self.memory.examined_at.since(self.end);
        let wait = if self.memory.provisional { age / 4 } else { age * 3 }.max(pace.fresh);
        let is_of_books = matches!(self.subject.kind, FindingKind::Gap | FindingKind::Overclaimed);
        (is_of_books && self.state != State::Retracted && age < DOUBTED)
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

    fn decide(&mut self, now: Time, paging: Paging, why: String) {
        if paging != self.paging && !matches!(paging, Paging::Brief | Paging::Minor) {
            self.note(now, &why);
        }
        (self.paging, self.why) = (paging, why);
    }
}

/// What keeps a part from paging, each with its time, its sort and its id.
fn mutes<'a>(part: &Part, kind: FindingKind, watch: &Watch<'a>) -> Vec<(Span, Paging, &'a str)> {
    let silences = watch.silences.iter().filter(|silence| silence.mutes(&part.scopes));
    let mut mutes: Vec<_> = silences.map(|silence| (silence.span(), Paging::Silenced, silence.id.as_str())).collect();
    // What befalls the hosts of a switch that has gone silent is that switch's trouble.
    if kind != FindingKind::Blind && silence::named(&part.scopes, "host").next().is_some() {
        let is_ours =
            |blind: &&Finding| silence::named(&part.scopes, "switch").any(|switch| blind.switches.contains(switch));
        for blind in watch.findings.iter().filter(|other| other.subject.kind == FindingKind::Blind).filter(is_ours) {
            mutes.extend(
                blind
                    .spells
                    .spans()
                    .iter()
                    .map(|span| (span.widen(watch.pace.fresh), Paging::Folded, blind.id.as_str())),
            );
        }
    }
    mutes.sort_by_key(|(span, ..)| *span);
    mutes
}

fn take_in(finding: &mut Finding, sighting: &Sighting, watch: &Watch) {
    let (kind, before) = (finding.subject.kind, finding.severity);
    let mut hindrance = sighting.accepted.as_ref().map(|id| (Paging::Accepted, format!("not paged: accepted by {id}")));
    for part in &sighting.parts {
        finding.spells.add(part.span);
        (finding.start, finding.end) = (finding.start.min(part.span.start), finding.end.max(part.span.end));
        finding.severity = finding.severity.max(part.severity);
        finding
            .hosts
            .extend(silence::named(&part.scopes[..1], "host").map(String::from).take(LISTED - finding.hosts.len()));
        finding.switches.extend(silence::named(&part.scopes[..1], "switch").map(String::from));
        if part.severity == Severity::Info {
            continue;
        }
        let (memory, mutes) = (&mut finding.memory, mutes(part, kind, watch));
        memory.grave_until = memory.grave_until.max(Some(part.span.end));
        let earliest = match kind {
            // Sources cannot report to a server that is not running.
            FindingKind::Blind => watch.started,
            // A proof starts where the books were surest, which can be long before they went wrong.
            FindingKind::Gap | FindingKind::Overclaimed => finding.opened_at - watch.pace.fresh,
            _ => part.span.start,
        };
        let heard = Span::new(part.span.start.max(earliest), part.span.end);
        let muted = mutes.iter().rfind(|(span, ..)| {
            if part.sudden { span.overlap(part.span).is_some() } else { span.contains(part.span.end) }
        });
        match muted {
            Some((_, Paging::Folded, id)) => hindrance = Some((Paging::Folded, format!("not paged: part of {id}"))),
            Some((_, sort, id)) => hindrance = Some((*sort, format!("not paged: silenced by {id}"))),
            None if part.sudden => memory.sudden = Some(memory.sudden.map_or(part.span, |all| all.hull(part.span))),
            None => {}
        }
        memory.pressing.extend(heard.without(mutes.iter().map(|(span, ..)| *span)));
    }
    if finding.severity > before && finding.opened_at < watch.now {
        finding.note(watch.now, format!("became {}", finding.severity.name()));
        finding.turn(State::Open, watch.now, "because it got worse");
    }
    finding.memory.had_victims |= sighting.has_victims;
    finding.memory.proven = finding.memory.proven.max(sighting.proven);
    if let Some(headline) = &sighting.headline {
        finding.memory.headline.clone_from(headline);
    }
    let [before, after] = &finding.memory.headline;
    let length =
        if finding.memory.sudden.is_some() { finding.end.since(finding.start) } else { finding.spells.length() };
    finding.summary = text::fit(&format!("{before}{}{after}", short(length)), 230);
    if finding.paged_at.is_none() && finding.paging != Paging::Late {
        let is_pressing = finding.memory.pressing.end() >= finding.memory.grave_until
            && finding.memory.grave_until >= Some(finding.end - watch.pace.fresh);
        let (paging, why) = match hindrance.filter(|_| !is_pressing) {
            Some(hindrance) => hindrance,
            None if finding.severity == Severity::Info => {
                (Paging::Minor, "not paged: the policy only records this".into())
            }
            None if kind == FindingKind::Blind && watch.now < watch.started => (Paging::Late, UNWATCHED.into()),
            // That stands until it pages.
            None if matches!(finding.paging, Paging::Folded | Paging::Acknowledged) => return,
            None => (
                Paging::Brief,
                format!("not paged: it has not lasted {}", text::duration(watch.rules(&finding.subject).after)),
            ),
        };
        finding.decide(watch.now, paging, why);
    }
}

/// Another finding with the same cause, which pages in this one's place.
fn greater<'a>(finding: &Finding, all: &'a [Finding], watch: &Watch) -> Option<&'a Finding> {
    let (own, is_current) =
        (&finding.subject, |other: &Finding| other.memory.pressing.end() >= Some(watch.now - watch.pace.fresh));
    all.iter().filter(|other| other.state.is_live() && other.key != finding.key).find(|other| {
        match (own.kind, other.subject.kind) {
            (FindingKind::Gap | FindingKind::Overclaimed | FindingKind::LossInTransit, FindingKind::Full) => {
                (&own.link, &own.from) == (&other.subject.link, &other.subject.from)
                    && (other.paged_at.is_some() || is_current(other))
            }
            (FindingKind::Blind, FindingKind::Blind) => {
                let onset =
                    |one: &Finding| one.memory.pressing.spans().last().map(|span| span.start).unwrap_or_default();
                other.paged_at.is_some() && onset(other).distance(onset(finding)) <= watch.pace.fresh
            }
            _ => false,
        }
    })
}

fn page(findings: &mut [Finding], place: usize, watch: &Watch) -> Option<Action> {
    let (finding, now) = (&findings[place], watch.now);
    let (rules, memory) = (watch.rules(&finding.subject), &finding.memory);
    let greater = greater(finding, findings, watch);
    // Once the finding that stood for it is over, it must last by itself: evidence of the two seldom ends together.
    let excused = memory.folded_until.filter(|_| greater.is_none()).unwrap_or_default();
    let own: Intervals =
        memory.pressing.spans().iter().map(|span| Span::new(span.start.max(excused), span.end)).collect();
    let has_lasted = own.end().is_some() && own.pressure(rules.after) >= rules.after;
    // A few windows' wait shows whether a switch is behind it, and which other hosts it befell.
    let has_struck = memory.sudden.is_some_and(|all| now.since(all.start) >= watch.pace.window * 5);
    if finding.paged_at.is_some() || !(has_lasted || has_struck) {
        return None;
    }
    let is_news = (has_lasted && memory.pressing.end() >= Some(now - watch.pace.fresh))
        || memory.sudden.is_some_and(|all| now.since(all.end) <= NEWS);
    let is_muted = matches!(finding.paging, Paging::Silenced | Paging::Accepted);
    let (paging, why) = match greater {
        _ if is_muted && !has_struck => return None,
        Some(other) => (Paging::Folded, format!("not paged: part of {}", other.id)),
        None if finding.state == State::Acknowledged => {
            (Paging::Acknowledged, "not paged: it was acknowledged first".into())
        }
        None if !is_news && matches!(finding.paging, Paging::Folded | Paging::Acknowledged) => return None,
        None if now < watch.started => (Paging::Late, UNWATCHED.into()),
        None if !is_news => (Paging::Late, "not paged: it was over by the time it was known".into()),
        None if rules.route.is_none() => {
            (Paging::WouldHavePaged, "would have paged, but there is no routing key".into())
        }
        None => (Paging::Paged, format!("paged as {}", finding.severity.name())),
    };
    let full = greater.filter(|other| other.subject.kind == FindingKind::Full);
    findings[place].memory.folded_until = full.map_or(memory.folded_until, |full| full.memory.pressing.end());
    findings[place].decide(now, paging, why);
    findings[place].paged_at = matches!(paging, Paging::Paged | Paging::WouldHavePaged).then_some(now);
    findings[place].paged_at.map(|_| Action::Trigger)
}

fn clear(finding: &mut Finding, watch: &Watch) -> Option<Action> {
    let (memory, wait) = (&finding.memory, watch.rules(&finding.subject).clear_after);
    // Whoever was paged is let go once it is no longer grave. What is left of it becomes a minor finding.
    let last = memory
        .grave_until
        .filter(|_| finding.paged_at.is_some())
        .unwrap_or(finding.end)
        .max(memory.unseen_at.unwrap_or_default());
    let is_about_to_page = finding.paged_at.is_none()
        && memory.sudden.is_some_and(|all| watch.now.since(all.start) < watch.pace.window * 5);
    (watch.now.since(last) >= wait.max(watch.pace.fresh) && !is_about_to_page)
        .then(|| finding.turn(State::Resolved, watch.now, &format!("after {} without it", text::duration(wait))))?
}

/// The findings after one look, and what is to be sent of which. `unseen` are the keys that the look could not judge.
pub fn advance(
    watch: &Watch,
    mut sightings: Vec<Sighting>,
    unseen: &BTreeSet<String>,
    mut new_id: impl FnMut() -> String,
) -> (Vec<Finding>, BTreeMap<usize, Action>) {
    let (mut findings, now) = (watch.findings.to_vec(), watch.now);
    let (mut live, mut closed) = (BTreeMap::new(), BTreeMap::<String, Time>::new());
    for (place, finding) in findings.iter().enumerate() {
        if finding.state.is_live() {
            live.insert(finding.key.clone(), place);
        } else {
            let covered = closed.entry(finding.key.clone()).or_default();
            *covered = finding.end.max(*covered);
        }
    }
    // Blindness first, since it can account for the others.
    sightings.sort_by_key(|sighting| sighting.subject.kind);
    for mut sighting in sightings {
        let key = sighting.subject.key();
        // Evidence lingers in the look, and its edges move a little. What a closed finding has had is not news.
        if let Some(&covered) = closed.get(&key) {
            sighting.parts.retain(|part| part.span.end > covered + watch.pace.fresh);
            sighting.parts.iter_mut().for_each(|part| part.span.start = part.span.start.max(covered));
        }
        let Some(Span { start, end }) = sighting.parts.first().map(|part| part.span) else { continue };
        let place = *live.entry(key.clone()).or_insert_with(|| {
            let timeline = vec![Happening { at: now, what: "opened".into(), by_hand: false }];
            findings.push(Finding {
                id: new_id(),
                key,
                subject: sighting.subject.clone(),
                start,
                end,
                opened_at: now,
                timeline,
                ..Finding::default()
            });
            findings.len() - 1
        });
        let mut finding = findings[place].clone();
        take_in(&mut finding, &sighting, &Watch { findings: &findings, ..*watch });
        findings[place] = finding;
    }
    let mut order: Vec<usize> = live.into_values().collect();
    order.sort_by_key(|&place| (findings[place].subject.kind, place));
    let mut actions = BTreeMap::new();
    for place in order {
        let finding = &mut findings[place];
        if unseen.contains(&finding.key) && now.since(finding.end) < DOUBTED {
            finding.memory.unseen_at = Some(now);
        }
        let action = page(&mut findings, place, watch).or_else(|| clear(&mut findings[place], watch));
        actions.extend(action.map(|action| (place, action)));
    }
    (findings, actions)
}
