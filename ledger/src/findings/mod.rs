//! Findings: each real problem once, with a life of its own, and the decision to tell people of it.
//!
//! Every few seconds [`evaluate`] turns the latest books into [`Sighting`]s. [`members`] says which finding each link, host
//! or switch belongs in, [`lifecycle`] folds them in, [`paging`] decides what is to be sent, and [`delivery`] keeps what came of it.

mod cables;
pub mod certificates;
pub mod database;
pub mod delivery;
pub mod evaluate;
pub mod failovers;
pub mod hosts;
pub mod lifecycle;
mod link_headlines;
mod link_states;
pub mod links;
pub mod members;
pub mod no_data;
pub mod outages;
pub mod paging;
pub mod policy;
pub mod renames;
pub mod repeats;
pub mod services;
pub mod shares;
pub mod silence;
pub mod unmeasured;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use delivery::Sent;
use members::Member;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use watch::{Pace, Part, Sighting, Watch};

use crate::answer::Explanation;
use crate::diagnose::diagnosis::{CauseKind, Diagnosis};
use crate::model::intervals::Intervals;
use crate::model::text;
use crate::model::time::{Span, Time};

/// The gravest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// Also when it flaps.
    Down,
    Blind,
    Full,
    Lossy,
    LossInTransit,
    /// Some members of a bundle are down.
    Degraded,
    HostCause,
    /// A switch does not report the port of a configured link.
    Unmeasured,
    /// A listener's is about to expire.
    Certificate,
    Gap,
    Overclaimed,
    /// Traffic has left a link that is up for another path.
    Rerouted,
    HostAtRisk,
    /// A service's own figures differ from the kernel's.
    Misreported,
    /// A user, team or job holds more of a link than the policy allows.
    OverShare,
    /// One of its workers is down.
    Database,
    /// From a newer release.
    #[default]
    #[serde(other)]
    Other,
}

impl FindingKind {
    pub const NAMES: [(Self, &str); 16] = [
        (Self::Down, "down"),
        (Self::Blind, "blind"),
        (Self::Full, "full"),
        (Self::Lossy, "lossy"),
        (Self::LossInTransit, "loss_in_transit"),
        (Self::Degraded, "degraded"),
        (Self::HostCause, "host_cause"),
        (Self::Unmeasured, "unmeasured"),
        (Self::Certificate, "certificate"),
        (Self::Gap, "gap"),
        (Self::Overclaimed, "overclaimed"),
        (Self::Rerouted, "rerouted"),
        (Self::HostAtRisk, "host_at_risk"),
        (Self::Misreported, "misreported"),
        (Self::OverShare, "over_share"),
        (Self::Database, "database"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.get(self as usize).map_or("other", |(_, name)| name)
    }

    pub fn is_of_books(self) -> bool {
        matches!(self, Self::Gap | Self::Overclaimed)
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
    /// PagerDuty took the page.
    Paged,
    /// It has not taken it yet.
    Sending,
    Refused,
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
    /// It is for its owner's team, and never for the on-call.
    ForTeam,
    #[default]
    #[serde(other)]
    Minor,
}

/// What a finding is about. It never names a fault's culprit, who can change while it lasts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    pub kind: FindingKind,
    pub link: Option<String>,
    /// The end that the direction starts at.
    pub from: Option<String>,
    pub cause: Option<CauseKind>,
    pub site: Option<String>,
    pub service: Option<String>,
    /// The one that all its links are on. Then `link` is only the first of them.
    pub switch: Option<String>,
    /// For a fault within one program: "u1001's rsync".
    pub program: Option<String>,
    /// A certificate's.
    pub file: Option<String>,
    /// Whose policy applies.
    pub team: Option<String>,
    /// Who is over their share: "user u1001", "team vision" or "job 884213".
    pub owner: Option<String>,
    /// The address of a worker of the database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

impl Subject {
    /// Whether they have the same key.
    fn is_like(&self, other: &Self) -> bool {
        (self.kind, &self.switch, &self.from, &self.site) == (other.kind, &other.switch, &other.from, &other.site)
            && (self.switch.is_some() || self.link == other.link)
            && self.key() == other.key()
    }

    pub fn key(&self) -> String {
        let team = self.team.as_deref().filter(|_| self.link.is_none());
        let switch = self.switch.as_ref().map(|name| format!("switch:{name}"));
        let parts = [
            switch.as_deref().or(self.link.as_deref()),
            self.from.as_deref(),
            self.cause.map(CauseKind::name),
            self.site.as_deref(),
            self.service.as_deref(),
            self.program.as_deref(),
            self.file.as_deref(),
            self.owner.as_deref(),
            self.worker.as_deref(),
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
    /// Its subject's when it opened, with `#2` and so on while another live finding has that.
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
    /// When its latest page was made, or would have been.
    pub paged_at: Option<Time>,
    /// All that was to go to PagerDuty, the webhook and its team, and what came of it.
    pub sent: Vec<Sent>,
    /// The silences that cover any of it now.
    pub silenced_by: Vec<String>,
    pub links: BTreeSet<String>,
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
    /// Its links, hosts and switches, by their scopes.
    members: BTreeMap<String, Member>,
    /// The sites, switches and links that those are in.
    places: BTreeSet<String>,
    /// When it was last grave enough to page for, and the times when it was and nothing muted it.
    grave_until: Option<Time>,
    pressing: Intervals,
    /// From the first to the last event that pages without having to last.
    sudden: Option<Span>,
    /// When the data last could not say whether it held, and how many of the breaks in its spells are such times.
    unseen_at: Option<Time>,
    holes: usize,
    /// When its evidence was last renewed, and whether agents then owed reports.
    examined_at: Time,
    provisional: bool,
    /// The most bytes that any one look proved its books to be out by, and where the first proof began.
    proven: u64,
    proof_start: Option<Time>,
    had_victims: bool,
    /// Until when another finding, which paged in its place, could account for it.
    folded_until: Option<Time>,
    /// What its summary names of other findings: now, and when it paged.
    mentions: BTreeSet<String>,
    stands_for: BTreeSet<String>,
    /// When people were last told of it, unless they have been told since that it is over.
    told_at: Option<Time>,
    /// Whether PagerDuty is to be told what becomes of it.
    is_at_pagerduty: bool,
    /// When to make a page or an update again that was refused.
    retry_at: Option<Time>,
    acknowledged_at: Option<Time>,
    /// PagerDuty's id of the incident that its own was merged into.
    merged_into: Option<String>,
    /// When PagerDuty says that the latest of its events about it happened.
    heard_of: Option<Time>,
}

impl Finding {
    /// As it was stored. Format 1 kept no members, so those are then all that it lists.
    pub fn with_memory(mut self, memory: Memory) -> Self {
        self.memory = memory;
        if self.memory.members.is_empty() && self.sent.is_empty() && self.memory.places.is_empty() {
            self.links.extend(self.subject.link.clone());
            self.memory.told_at = self.paged_at;
            self.memory.is_at_pagerduty = self.paging == Paging::Paged;
            let lists = [("link", &self.links), ("host", &self.hosts), ("switch", &self.switches)];
            let scopes = lists.into_iter().flat_map(|(sort, all)| all.iter().map(move |name| format!("{sort}:{name}")));
            let member = Member::of_whole(&self);
            self.memory.members = scopes.map(|scope| (scope, member.clone())).collect();
        }
        self
    }

    /// Its summary, with the time for which it held in `span` in place of its whole length.
    pub fn summary_within(&self, span: Span) -> String {
        let [before, after] = &self.memory.headline;
        let inside: Intervals = self.spells.clipped(span).into_iter().collect();
        let Some(hull) = inside.hull().filter(|_| inside != self.spells && !before.is_empty()) else {
            return self.summary.clone();
        };
        let length = if self.memory.sudden.is_some() { hull.duration() } else { inside.length() };
        text::fit(&format!("{before}{}{after}", short(length)), 230)
    }

    /// Whether its summary names the finding of that site.
    pub fn mentions_site(&self, site: &str) -> bool {
        self.memory.mentions.contains(&format!("site:{site}"))
    }

    /// All of the time that its evidence is from, which for a proof can begin before it does.
    pub fn evidence_span(&self) -> Span {
        Span::new(self.memory.proof_start.unwrap_or(self.start), self.end)
    }
}

/// The number in `F-12`, `f12` or `12`.
pub fn number(id: &str) -> Option<i64> {
    let digits = id.trim().trim_start_matches(['F', 'f']).trim_start_matches('-');
    digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// "45s", "5m" or "3h10m", where every character counts.
fn short(length: Duration) -> String {
    text::duration(length).replace(" min", "m").replace(" days", "d").replace(' ', "")
}
