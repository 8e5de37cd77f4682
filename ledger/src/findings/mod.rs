//! Findings: each real problem once, with a life of its own, and the decision to tell people of it.
//!
//! Every few seconds the latest books are turned into [`Sighting`]s, by [`links`], [`hosts`], [`services`] and [`no_data`]. [`lifecycle`]
//! folds those into the findings, and says what is to be sent.

pub mod evaluate;
pub mod hosts;
pub mod lifecycle;
pub mod links;
pub mod no_data;
pub mod policy;
pub mod services;
pub mod silence;

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Explanation;
use crate::diagnose::diagnosis::{CauseKind, Diagnosis};
use crate::model::intervals::Intervals;
use crate::model::text;
use crate::model::time::{Span, Time};
use crate::samples::books::{Books, Timing};
use crate::topology::Topology;
use policy::{Policy, Rules};
use silence::Silence;

/// The gravest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Blind,
    Full,
    LossInTransit,
    HostCause,
    Gap,
    Overclaimed,
    HostAtRisk,
    /// A service's own figures differ from the kernel's.
    Misreported,
    /// From a newer release.
    #[default]
    #[serde(other)]
    Other,
}

impl FindingKind {
    pub const ALL: [Self; 8] = [
        Self::Blind,
        Self::Full,
        Self::LossInTransit,
        Self::HostCause,
        Self::Gap,
        Self::Overclaimed,
        Self::HostAtRisk,
        Self::Misreported,
    ];

    pub fn name(self) -> &'static str {
        ["blind", "full", "loss_in_transit", "host_cause", "gap", "overclaimed", "host_at_risk", "misreported", "other"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Recorded, and never sent.
    #[default]
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["info", "warning", "critical"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Open,
    Acknowledged,
    Resolved,
    /// Later data showed that there was no such problem.
    Retracted,
}

impl State {
    pub fn name(self) -> &'static str {
        ["open", "acknowledged", "resolved", "retracted"][self as usize]
    }

    pub fn is_live(self) -> bool {
        matches!(self, Self::Open | Self::Acknowledged)
    }
}

/// Whether it paged, or why not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Paging {
    Paged,
    /// There is no routing key.
    WouldHavePaged,
    /// It has not lasted long enough.
    Brief,
    Silenced,
    Accepted,
    /// Another finding has the same cause.
    Folded,
    /// It was over by the time that it was known.
    Late,
    /// Somebody took it on before it was due.
    Acknowledged,
    #[default]
    #[serde(other)]
    Minor,
}

/// What a finding is about. It never names the culprit, who can change while it lasts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    pub kind: FindingKind,
    pub link: Option<String>,
    /// The end that the direction starts at.
    pub from: Option<String>,
    pub cause: Option<CauseKind>,
    pub site: Option<String>,
    pub service: Option<String>,
    /// Whose policy applies.
    pub team: Option<String>,
}

impl Subject {
    pub fn key(&self) -> String {
        let team = self.team.as_deref().filter(|_| self.link.is_none());
        let parts = [
            self.link.as_deref(),
            self.from.as_deref(),
            self.cause.map(CauseKind::name),
            self.site.as_deref(),
            self.service.as_deref(),
            team,
        ];
        [self.kind.name()].into_iter().chain(parts.into_iter().flatten()).collect::<Vec<_>>().join("/")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Happening {
    pub at: Time,
    pub what: String,
    /// A person did it, here or in PagerDuty.
    #[serde(default)]
    pub by_hand: bool,
}

/// The answer behind a finding: about its link, or about its worst host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Evidence {
    pub at: Time,
    pub summary: String,
    pub explanation: Option<Explanation>,
    pub host: Option<String>,
    pub diagnosis: Option<Diagnosis>,
}

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    /// Such as `F-2291`.
    pub id: String,
    pub key: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub state: State,
    /// The gravest that it has been.
    pub severity: Severity,
    /// One line, whose first 80 characters are enough to decide on.
    pub summary: String,
    /// When the problem began, and when it was last seen.
    pub start: Time,
    pub end: Time,
    pub opened_at: Time,
    pub closed_at: Option<Time>,
    pub paging: Paging,
    /// `paging` in words.
    pub why: String,
    /// When it was sent, or would have been.
    pub paged_at: Option<Time>,
    pub hosts: BTreeSet<String>,
    pub switches: BTreeSet<String>,
    /// When it held.
    pub spells: Intervals,
    pub timeline: Vec<Happening>,
    #[serde(skip)]
    pub memory: Memory,
}

/// What the next decision needs of the earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The summary before and after how long it has lasted.
    headline: [String; 2],
    /// When it was last grave enough to page for, and the times when it was and nothing muted it.
    grave_until: Option<Time>,
    pressing: Intervals,
    /// From the first to the last event that pages without having to last.
    sudden: Option<Span>,
    /// When the data last could not say whether it held.
    unseen_at: Option<Time>,
    /// When its evidence was last renewed, and whether agents then owed reports.
    examined_at: Time,
    provisional: bool,
    /// The most bytes that any one look proved its books to be out by.
    proven: u64,
    had_victims: bool,
    /// Until when a full link, which paged in its place, could account for it.
    folded_until: Option<Time>,
}

/// The number in `F-12`, `f12` or `12`.
pub fn number(id: &str) -> Option<i64> {
    let digits = id.trim().trim_start_matches(['F', 'f']).trim_start_matches('-');
    digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// One link's, host's or switch's share in a sighting.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// All that it is in: its own scope first, then its switches' and sites'.
    pub scopes: Vec<String>,
    pub span: Span,
    pub severity: Severity,
    pub sudden: bool,
}

/// A problem as the latest books show it.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub subject: Subject,
    pub parts: Vec<Part>,
    /// `None` keeps the words that the finding has.
    pub headline: Option<[String; 2]>,
    /// The acceptance that makes it minor.
    pub accepted: Option<String>,
    /// The least that the books are out by.
    pub proven: u64,
    pub has_victims: bool,
}

/// How far back a look goes, and how old evidence of something that still holds can be.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub look: Duration,
    pub fresh: Duration,
    pub window: Duration,
}

impl Pace {
    pub fn of(topology: &Topology, timing: Timing) -> Self {
        let cache_age = topology.switches.values().map(|switch| switch.habits.cache_age).max().unwrap_or_default();
        // Enough to prove a gap of 5% on a steady link. A cached counter's rate is known only over several ages.
        let (window, look) = (timing.window, (timing.window * 18).max(cache_age * 12).max(timing.clock_error * 12));
        Self { look, fresh: window * 4 + cache_age * 4 + timing.clock_error * 2, window }
    }

    pub fn span(self, books: &Books) -> Span {
        Span::new(books.now - self.look, books.now)
    }
}

/// What a decision is made in the light of.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub now: Time,
    /// Since when the server has been listening. Before that, this look is at the past and sends nothing.
    pub started: Time,
    pub pace: Pace,
    pub policy: &'a Policy,
    pub silences: &'a [Silence],
    /// The live findings, and the latest closed ones.
    pub findings: &'a [Finding],
}

impl Watch<'_> {
    pub fn rules(&self, subject: &Subject) -> Rules {
        self.policy.rules(subject.link.as_deref(), subject.team.as_deref())
    }

    pub fn live(&self, subject: &Subject) -> Option<&Finding> {
        self.findings.iter().find(|finding| {
            finding.state.is_live() && finding.subject.kind == subject.kind && finding.key == subject.key()
        })
    }

    /// Whether it holds anything that a closed finding has not had already.
    pub fn is_news(&self, sighting: &Sighting) -> bool {
        let key = sighting.subject.key();
        let closed = self.findings.iter().filter(|finding| !finding.state.is_live() && finding.key == key);
        let covered = closed.map(|finding| finding.end + self.pace.fresh).max();
        sighting.parts.iter().any(|part| Some(part.span.end) > covered)
    }

    /// Whether a sighting's evidence is worth working out in full: at first, when a page is near, and then less often.
    pub fn wants_evidence(&self, subject: &Subject) -> bool {
        self.live(subject).is_none_or(|finding| {
            let (after, age) = (self.rules(subject).after, self.now.since(finding.opened_at));
            let is_near = matches!(finding.paging, Paging::Brief | Paging::Late)
                && (finding.memory.sudden.is_some()
                    || finding.memory.pressing.pressure(after) + self.pace.window * 3 >= after);
            is_near
                || self.now.since(finding.memory.examined_at)
                    >= (age / 4).clamp(self.pace.window * 3, self.pace.window * 30)
        })
    }
}

/// "45s", "5m" or "3h10m", where every character counts.
fn short(length: Duration) -> String {
    text::duration(length).replace(" min", "m").replace(" days", "d").replace(' ', "")
}
