//! What one look sees, and what its decisions are made in the light of.

use std::collections::BTreeSet;
use std::time::Duration;

use super::members::Member;
use super::policy::{Policy, Rules};
use super::silence::{self, Silence};
use super::{Finding, FindingKind, Paging, Severity, Subject};
use crate::model::intervals::Intervals;
use crate::model::time::{Span, Time};
use crate::samples::books::{Books, Timing};
use crate::topology::{Link, Topology};

/// One link's, host's or switch's share in a sighting.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// All that it is in: its own scope first, then its switches' and sites'.
    pub scopes: Vec<String>,
    pub span: Span,
    pub severity: Severity,
    /// How bad it is, in any unit that its kind keeps to.
    pub size: f64,
    /// It pages without having to last.
    pub sudden: bool,
    /// It has lasted also if it keeps coming back with breaks no longer than this.
    pub pause: Duration,
    /// The scopes of the switches whose silence would account for it.
    pub yields_to: Vec<String>,
    /// When it began without a break, if that was before `span`.
    pub since: Option<Time>,
    /// It and the others of its subject are one outage, which is muted only if they all are.
    pub is_joint: bool,
    /// One of those that is not muted.
    pub muted_like: Option<Box<Self>>,
    /// The scope of the part that it goes with.
    pub follows: Option<String>,
}

impl Part {
    pub fn scope(&self) -> &str {
        &self.scopes[0]
    }

    pub fn name(&self) -> &str {
        self.scope().split_once(':').unwrap_or_default().1
    }

    /// One that the silence of any of its switches would account for.
    pub fn behind_switches(scopes: Vec<String>) -> Self {
        let yields_to = scopes.iter().filter(|scope| scope.starts_with("switch:")).cloned().collect();
        Self { scopes, yields_to, ..Self::default() }
    }

    pub fn is_a(&self, sort: &str) -> bool {
        silence::named(&self.scopes[..1], sort).next().is_some()
    }
}

/// A problem as the latest books show it, or as much of it as belongs in one finding.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub subject: Subject,
    /// The finding's.
    pub key: String,
    /// Those of one scope are together, in order of time.
    pub parts: Vec<Part>,
    /// `None` keeps the words that the finding has.
    pub headline: Option<[String; 2]>,
    /// The scopes of other findings that the headline names.
    pub mentions: BTreeSet<String>,
    /// The acceptance that makes it minor.
    pub accepted: Option<String>,
    /// The least that the books are out by.
    pub proven: u64,
    pub has_victims: bool,
}

/// A cached counter's rate is known only over this many of its ages.
const CACHE_AGES: u32 = 4;
/// A look that is late goes back at most this many times as far as others, or it would make the next one later still.
const LONGEST_LOOK: u32 = 4;

/// How far back a look goes, and how old evidence of something that still holds can be.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub look: Duration,
    pub fresh: Duration,
    pub window: Duration,
    /// The part of `fresh` that is for the slowest switch's cached counters.
    cached: Duration,
}

impl Pace {
    pub fn of(topology: &Topology, timing: Timing) -> Self {
        let cache_age = topology.switches.values().map(|switch| switch.habits.cache_age).max().unwrap_or_default();
        let window = timing.window;
        // Enough to prove a gap of 5% on a steady link.
        let look = (window * 18).max(cache_age * 12).max(timing.clock_error * 12);
        let cached = cache_age * CACHE_AGES;
        Self { look, fresh: window * 4 + cached + timing.clock_error * 2, window, cached }
    }

    /// For a look that comes `pause` after the one before, and must reach back to it.
    pub fn after(self, pause: Duration) -> Self {
        Self { look: (pause + self.fresh).clamp(self.look, self.look * LONGEST_LOOK), ..self }
    }

    /// As `fresh`, for what rests on no counter.
    pub(super) fn prompt(self) -> Duration {
        self.fresh - self.cached
    }

    pub fn span(self, books: &Books) -> Span {
        Span::new(books.now - self.look, books.now)
    }
}

/// An agent tries again within 10 s, and its spool then takes a while to come in.
pub const AGENTS_RETURN: Duration = Duration::from_secs(20);

/// What keeps a part from paging for a time.
pub(super) struct Mute<'a> {
    pub span: Span,
    pub sort: Paging,
    /// Of the silence or the finding.
    pub id: &'a str,
}

#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub now: Time,
    /// Since when the server has been listening. Before that, this look is at the past and sends nothing.
    pub started: Time,
    /// When no server was listening, or none could store what it heard.
    pub downtime: &'a Intervals,
    pub pace: Pace,
    pub topology: &'a Topology,
    pub policy: &'a Policy,
    pub silences: &'a [Silence],
    /// The live findings, and the latest closed ones, the oldest first.
    pub findings: &'a [Finding],
}

impl<'a> Watch<'a> {
    pub fn rules(&self, subject: &Subject) -> Rules {
        let link = subject.link.as_deref().map(|link| self.policy.name_for(self.topology, link));
        self.policy.rules(link.as_deref(), subject.team.as_deref()).of_kind(subject.kind)
    }

    /// How old evidence of it can be while it still holds. A slow switch elsewhere makes no difference.
    pub(super) fn fresh(&self, subject: &Subject) -> Duration {
        let Some(bundle) = subject.link.as_ref().and_then(|name| self.topology.find_bundle(name)) else {
            let is_prompt =
                matches!(subject.kind, FindingKind::Blind | FindingKind::Certificate | FindingKind::Database);
            return if is_prompt { self.pace.prompt() } else { self.pace.fresh };
        };
        let ports = bundle.members.iter().flat_map(Link::switch_ports);
        let ages = ports.filter_map(|port| Some(self.topology.switches.get(&port.device)?.habits.cache_age));
        self.pace.prompt() + ages.max().unwrap_or_default() * CACHE_AGES
    }

    /// How long something must have been absent to be over.
    pub(super) fn wait(&self, subject: &Subject) -> Duration {
        let clear_after = self.rules(subject).clear_after;
        if clear_after >= self.pace.fresh { clear_after } else { clear_after.max(self.fresh(subject)) }
    }

    pub(super) fn about(&self, subject: &Subject) -> impl Iterator<Item = &'a Finding> + use<'a> {
        let subject = subject.clone();
        self.findings.iter().filter(move |one| one.subject.is_like(&subject))
    }

    /// The latest live finding about it.
    pub fn live(&self, subject: &Subject) -> Option<&'a Finding> {
        self.about(subject).filter(|finding| finding.state.is_live()).last()
    }

    /// The live finding that it continues.
    pub fn finding(&self, sighting: &Sighting) -> Option<&'a Finding> {
        self.findings.iter().find(|finding| finding.key == sighting.key && finding.state.is_live())
    }

    /// In order of their starts.
    pub(super) fn mutes(&self, part: &Part) -> Vec<Mute<'a>> {
        let part = part.muted_like.as_deref().unwrap_or(part);
        let silences = self.silences.iter().filter(|silence| silence.mutes(&part.scopes));
        let mut mutes: Vec<Mute> =
            silences.map(|silence| Mute { span: silence.span(), sort: Paging::Silenced, id: &silence.id }).collect();
        let all = if part.yields_to.is_empty() { &[] } else { self.findings };
        for blind in all.iter().filter(|one| one.subject.kind == FindingKind::Blind && one.severity > Severity::Info) {
            // What begins after people have been told of the switch is news to them, but for a reset as it comes back.
            let accounts_for_it = |switch: &Member| {
                let told = switch.since + self.rules(&blind.subject).after;
                let told = told.min(blind.memory.acknowledged_at.unwrap_or(told));
                let since = part.since.unwrap_or(part.span.start);
                since <= told.max(switch.since + self.pace.fresh)
                    || (part.sudden && switch.until.since(since) <= self.pace.fresh)
            };
            if part.yields_to.iter().filter_map(|scope| blind.memory.members.get(scope)).any(accounts_for_it) {
                let mute =
                    |span: &Span| Mute { span: span.widen(self.pace.fresh), sort: Paging::Folded, id: &blind.id };
                mutes.extend(blind.spells.spans().iter().map(mute));
            }
        }
        mutes.sort_by_key(|mute| mute.span);
        mutes
    }

    /// Whether it is grave, and nothing mutes it.
    pub(super) fn is_pressing(&self, part: &Part) -> bool {
        let is_muting = |mute: &Mute| mute.span.contains(part.span.end) || mute.span.contains(self.now);
        part.severity > Severity::Info && !self.mutes(part).iter().any(is_muting)
    }

    /// The parts that a headline should be about: those that could page, or else all.
    pub(super) fn leading<'s>(&self, sighting: &'s Sighting) -> Vec<&'s Part> {
        let pressing: Vec<&Part> = sighting.parts.iter().filter(|part| self.is_pressing(part)).collect();
        if pressing.is_empty() { sighting.parts.iter().collect() } else { pressing }
    }

    /// When it began to press, if it does.
    pub(super) fn onset(&self, sighting: &Sighting) -> Option<Time> {
        let finding = self.finding(sighting);
        let onset = |part: &Part| {
            let member = finding.and_then(|finding| finding.memory.members.get(part.scope()));
            member.and_then(|member| member.pressing.hull()).unwrap_or(part.span).start
        };
        sighting.parts.iter().filter(|part| self.is_pressing(part)).map(onset).min()
    }

    /// Whether the data of a finding that lived through downtime may not be in yet.
    pub(super) fn is_catching_up(&self, finding: &Finding) -> bool {
        let patience = if finding.hosts.is_empty() { self.pace.fresh } else { self.pace.fresh + AGENTS_RETURN };
        let is_recent = |span: &Span| Span::new(span.start, span.end + patience).contains(self.now);
        self.downtime.spans().iter().any(|span| finding.opened_at <= span.start + self.pace.fresh && is_recent(span))
    }

    /// Whether a finding's evidence is worth working out in full: at first, when a page is near, and then less often.
    pub fn wants_evidence(&self, finding: Option<&Finding>) -> bool {
        finding.is_none_or(|finding| {
            let memory = &finding.memory;
            let after = self.rules(&finding.subject).after;
            let is_near = memory.told_at.is_none()
                && matches!(finding.paging, Paging::Brief | Paging::Late)
                && (memory.sudden.is_some() || memory.pressing.pressure(after) + self.pace.window * 3 >= after);
            let interval = (self.now.since(finding.opened_at) / 4).clamp(self.pace.window * 3, self.pace.window * 30);
            is_near
                || self.now.since(memory.examined_at)
                    >= if finding.may_page() { self.pace.window * 3 } else { interval }
        })
    }
}
