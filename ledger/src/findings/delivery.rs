//! What was sent of a finding, and what came of it. It says `paged` only once PagerDuty has taken the page.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, Paging};
use crate::model::text::fit;
use crate::model::time::Time;

/// A page that was refused is made again after this long, if its fault lasts.
const RETRY: Duration = Duration::from_mins(10);
const REMEMBERED: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Trigger,
    /// A trigger that PagerDuty alone has not had.
    Again,
    /// A trigger that adds to the open incident, and wakes nobody.
    Update,
    Acknowledge,
    Resolve,
}

/// As PagerDuty and the webhook know an [`Action`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SentAction")]
pub enum Event {
    Trigger,
    Acknowledge,
    Resolve,
}

impl Action {
    pub fn event(self) -> Event {
        match self {
            Self::Trigger | Self::Again | Self::Update => Event::Trigger,
            Self::Acknowledge => Event::Acknowledge,
            Self::Resolve => Event::Resolve,
        }
    }
}

impl Event {
    pub fn name(self) -> &'static str {
        ["trigger", "acknowledge", "resolve"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SentTarget")]
pub enum Target {
    PagerDuty,
    Webhook,
    /// Those of the team that it is about.
    #[serde(rename = "team_webhook")]
    TeamWebhook,
    #[serde(rename = "team_mail")]
    TeamMail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SentState")]
pub enum Fate {
    Waiting,
    Delivered,
    Refused,
}

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SentEvent")]
pub struct Sent {
    pub at: Time,
    pub target: Target,
    pub action: Event,
    /// The finding's, as it was then.
    pub summary: String,
    pub state: Fate,
    pub done_at: Option<Time>,
    /// Why it was refused, or why the latest try failed.
    pub error: Option<String>,
}

impl Finding {
    /// Notes that `action` is to go to those of `targets` that should have it, and returns them.
    pub fn post(&mut self, action: Action, targets: &[Target], now: Time) -> Vec<Target> {
        if matches!(action, Action::Trigger | Action::Again) {
            self.memory.is_at_pagerduty = self.paging == Paging::Sending;
            self.memory.merged_into = None;
        }
        let is_wanted = |target: &Target| match target {
            Target::PagerDuty => {
                self.memory.is_at_pagerduty && (self.paging != Paging::Refused || action == Action::Resolve)
            }
            Target::Webhook | Target::TeamWebhook | Target::TeamMail => action != Action::Again,
        };
        let targets: Vec<Target> = targets.iter().copied().filter(is_wanted).collect();
        self.memory.is_at_pagerduty &= action != Action::Resolve;
        for &target in &targets {
            let done = self.sent.iter().skip(REMEMBERED / 2).position(|sent| sent.state != Fate::Waiting);
            done.filter(|_| self.sent.len() >= REMEMBERED)
                .into_iter()
                .for_each(|at| drop(self.sent.remove(REMEMBERED / 2 + at)));
            self.sent.push(Sent {
                at: now,
                target,
                action: action.event(),
                summary: self.summary.clone(),
                state: Fate::Waiting,
                done_at: None,
                error: None,
            });
        }
        targets
    }

    /// Notes what came of a try at the first that waits for `target`, since they go in order.
    pub fn settle(&mut self, target: Target, fate: Fate, error: Option<&str>, now: Time) {
        let Some(sent) = self.sent.iter_mut().find(|sent| sent.target == target && sent.state == Fate::Waiting) else {
            return;
        };
        sent.state = fate;
        sent.done_at = (fate != Fate::Waiting).then_some(now);
        sent.error = error.map(String::from);
        let is_the_page = target == Target::PagerDuty && sent.action == Event::Trigger;
        if is_the_page && fate != Fate::Waiting {
            self.memory.retry_at = (fate == Fate::Refused).then_some(now + RETRY);
        }
        if !is_the_page || !matches!(self.paging, Paging::Sending | Paging::Refused) {
            return;
        }
        let error = fit(error.unwrap_or_default(), 200);
        match fate {
            Fate::Delivered => self.decide(now, Paging::Paged, format!("paged as {}", self.severity.name())),
            Fate::Waiting => {
                self.decide(now, Paging::Sending, format!("not paged yet: PagerDuty has not taken it; {error}"))
            }
            Fate::Refused => {
                self.decide(now, Paging::Refused, format!("not paged: PagerDuty refused it; {error}"));
            }
        }
    }

    /// For when whatever got its page refused may have been mended.
    pub fn retry_now(&mut self) {
        self.memory.retry_at = None;
    }

    /// The names of this sort, such as `host`, that its page covers.
    pub fn paged_for<'a>(&'a self, sort: &'a str) -> impl Iterator<Item = &'a str> {
        let own = self.memory.members.iter().filter(|(_, member)| member.is_covered).map(|(scope, _)| scope);
        own.chain(&self.memory.stands_for).filter_map(move |scope| scope.strip_prefix(sort)?.strip_prefix(':'))
    }

    /// Whether PagerDuty ever took a page of it.
    pub fn has_paged(&self) -> bool {
        self.paging == Paging::Paged || self.delivered().any(|sent| sent.target == Target::PagerDuty)
    }

    /// The triggers that arrived.
    pub fn delivered(&self) -> impl Iterator<Item = &Sent> {
        self.sent.iter().filter(|sent| sent.action == Event::Trigger && sent.state == Fate::Delivered)
    }

    /// Whether an incident of it may be open in PagerDuty.
    pub fn is_at_pagerduty(&self) -> bool {
        self.state.is_live() && self.memory.is_at_pagerduty
    }

    /// PagerDuty's id of the incident that has its alert now, after a merge.
    pub fn merged_into(&self) -> Option<&str> {
        self.memory.merged_into.as_deref()
    }

    /// Notes an event of PagerDuty's, which can come out of order. Returns whether none that is later has come.
    pub fn hear(&mut self, occurred_at: Option<Time>) -> bool {
        self.memory.heard_of = self.memory.heard_of.max(occurred_at);
        occurred_at.is_none_or(|at| Some(at) == self.memory.heard_of)
    }

    pub fn note_merge(&mut self, into: Option<String>, how: &str, now: Time) {
        self.memory.merged_into = into;
        self.note(now, format!("its incident was merged into another {how}; it stays {}", self.state.name()));
    }
}
