//! Whether a finding pages now.

use std::time::Duration;

use super::delivery::Action;
use super::members::{Member, Standing};
use super::{Finding, FindingKind, Paging, State, Watch};
use crate::model::intervals::Intervals;
use crate::model::text;
use crate::model::time::{MINUTE, Span, Time};

/// A reset that is learnt of later than this is history, and wakes nobody.
pub const NEWS: Duration = Duration::from_mins(10);
/// Something that comes back this often is recurring, and a link that goes down this often is flapping.
pub const RECURRING: usize = 3;
pub(super) const UNWATCHED: &str = "not paged: no server was watching then";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    No,
    /// It lasted, but is over.
    Late,
    Now,
}

impl Member {
    /// Only the part of `pressing` after `excused` counts.
    fn due(&self, pressing: &Intervals, after: Duration, excused: Time, watch: &Watch) -> Due {
        // A few windows' wait shows whether a switch is behind it, and which other hosts it befell.
        if let Some(all) = self.sudden.filter(|all| watch.now.since(all.start) >= watch.pace.window * 5) {
            if watch.now.since(all.end) <= NEWS && !self.has_left {
                return Due::Now;
            } else if self.pressing.end() <= Some(all.end) {
                return Due::Late;
            }
        }
        let own: Intervals = pressing.clipped(Span::new(excused, Time::MAX)).into_iter().collect();
        let run = own.last_run(self.pause);
        let recurs = run.len() >= RECURRING && run[run.len() - 1].end.since(run[0].start) >= after;
        match own.end() {
            Some(_) if self.standing() != Standing::Pressing => Due::No,
            Some(end) if recurs || own.pressure(after) >= after => {
                if watch.now.since(end) <= watch.pace.fresh {
                    Due::Now
                } else {
                    Due::Late
                }
            }
            _ => Due::No,
        }
    }
}

impl Finding {
    /// Drops that move between a bundle's members, as flows do, last for as long as any has them.
    fn due(&self, member: &Member, after: Duration, excused: Time, watch: &Watch) -> Due {
        let is_pooled = self.subject.kind == FindingKind::Lossy && member.is_current(watch);
        member.due(if is_pooled { &self.memory.pressing } else { &member.pressing }, after, excused, watch)
    }

    /// Whether it is pressing, and nobody has been told.
    pub(super) fn may_page(&self) -> bool {
        !self.is_sealed()
            && self.paging != Paging::Folded
            && self.memory.members.values().any(|member| member.standing() == Standing::Pressing)
    }

    pub(super) fn is_about_to_page(&self, watch: &Watch) -> bool {
        let is_waiting = |all: Span| watch.now.since(all.start) < watch.pace.window * 5 + MINUTE.min(watch.pace.look);
        self.memory.members.values().any(|member| !member.is_covered && member.sudden.is_some_and(is_waiting))
    }

    fn is_current(&self, watch: &Watch) -> bool {
        self.memory.pressing.end() >= Some(watch.now - watch.pace.fresh)
    }

    /// Whether what is wrong with its link accounts for `other`.
    fn explains(&self, other: &Self) -> bool {
        use FindingKind::*;
        let is_same_way = self.subject.from == other.subject.from;
        let came_before = |at: Option<Time>| at.is_none_or(|at| other.opened_at <= at);
        self.subject.link.is_some()
            && self.subject.link == other.subject.link
            && self.subject.switch == other.subject.switch
            && match (self.subject.kind, other.subject.kind) {
                (Down, Full | Lossy | LossInTransit | Degraded | Gap | Overclaimed | Rerouted) => true,
                (Full, Lossy) if other.links == self.links => is_same_way,
                (Full, Lossy | LossInTransit | Gap | Overclaimed) => {
                    is_same_way && came_before(self.memory.acknowledged_at)
                }
                // Its page says how many members were down then.
                (Full, Degraded) => came_before(self.memory.told_at),
                _ => false,
            }
    }

    /// Whether its page names `scope`, a member of `other`; or will, if it is a link that is down and pages first.
    fn stands_in_for(&self, other: &Self, scope: &str, watch: &Watch) -> bool {
        let names = match self.memory.told_at {
            _ if self.moved_traffic_onto(other, watch) => return self.is_current(watch),
            Some(_) if Some(other.opened_at) <= self.paged_at => &self.memory.stands_for,
            None if self.subject.kind == FindingKind::Down && self.may_page() && self.is_current(watch) => {
                &self.memory.mentions
            }
            _ => return false,
        };
        let site = other.subject.site.as_ref().filter(|_| scope.starts_with("host:"));
        matches!(other.subject.kind, FindingKind::Blind | FindingKind::Lossy | FindingKind::Unmeasured)
            && (names.contains(scope) || site.is_some_and(|site| names.contains(&format!("site:{site}"))))
    }

    /// Covers all that its summary is about.
    fn tell(&mut self, watch: &Watch) {
        for member in self.memory.members.values_mut().filter(|member| member.standing() == Standing::Pressing) {
            member.is_covered |= member.is_current(watch) || member.sudden.is_some();
        }
        let covered = self.memory.members.values().filter(|member| member.is_covered);
        self.memory.grave_until = covered.filter_map(|member| member.pressing.end()).max();
        self.memory.told_at = Some(watch.now);
    }

    fn page(&mut self, watch: &Watch) {
        self.tell(watch);
        self.paged_at = Some(watch.now);
        self.memory.stands_for = self.memory.mentions.clone();
        match watch.rules(&self.subject).route {
            _ if self.subject.kind == FindingKind::OverShare => {
                self.decide(watch.now, Paging::ForTeam, watch.policy.why_for_team(&self.subject));
            }
            Some(_) => self.decide(watch.now, Paging::Sending, "not paged yet: PagerDuty has not taken it".into()),
            None => {
                self.decide(watch.now, Paging::WouldHavePaged, "would have paged, but there is no routing key".into())
            }
        }
    }

    /// What is to be sent of one that people have been told of.
    fn follow_up(&mut self, told_at: Time, watch: &Watch) -> Option<Action> {
        let rules = watch.rules(&self.subject);
        let all = self.memory.members.values();
        let mut due = all.filter(|member| self.due(member, rules.after, Time::default(), watch) == Due::Now).peekable();
        if self.state != State::Open || watch.now < watch.started || due.peek().is_none() {
            return None;
        }
        let has_newcomer = due.any(|member| !member.is_covered);
        let is_owed = match self.paging {
            Paging::WouldHavePaged => true,
            Paging::Refused => self.memory.retry_at.is_none_or(|at| at <= watch.now),
            _ => false,
        };
        let is_update_owed = self.paging == Paging::Paged && self.memory.retry_at.is_some_and(|at| at <= watch.now);
        if is_owed && rules.route.is_some() {
            self.page(watch);
            Some(Action::Again)
        } else if is_update_owed || (has_newcomer && watch.now.since(told_at) >= (rules.after / 5).min(MINUTE)) {
            self.memory.retry_at.take_if(|_| is_update_owed);
            self.tell(watch);
            let covered = self.memory.members.values().filter(|member| member.is_covered).count();
            let sort = if self.hosts.is_empty() { "member" } else { "host" };
            self.note(watch.now, format!("the page is brought up to date: {}", text::count(covered, sort)));
            Some(Action::Update)
        } else if self.learn_of_detours() {
            self.note(watch.now, "the page is brought up to date: its traffic has overloaded another link");
            Some(Action::Update)
        } else {
            None
        }
    }
}

/// What is to be sent of the finding in that place, if it is to page.
pub(super) fn decide(findings: &mut [Finding], place: usize, watch: &Watch) -> Option<Action> {
    if let Some(told_at) = findings[place].memory.told_at {
        return findings[place].follow_up(told_at, watch);
    }
    let finding = &findings[place];
    // It has never been grave.
    let onset = finding.memory.pressing.hull().or(finding.memory.sudden)?.start;
    let after = watch.rules(&finding.subject).after;
    let others = || findings.iter().filter(|other| other.state.is_live() && other.id != finding.id);

    // One that has paged excuses the time that it lasted. One that may yet page is waited for, but not for ever.
    let greater = || others().filter(|other| other.explains(finding));
    let until = |other: &Finding| if other.is_current(watch) { Some(watch.now) } else { other.memory.pressing.end() };
    let excuse =
        greater().filter(|other| other.is_sealed() && until(other) > Some(onset)).max_by_key(|other| until(other));
    let excused = finding.memory.folded_until.max(excuse.and_then(until));
    let is_patient = watch.now.since(onset) < after * 2 + watch.pace.fresh;
    let awaited = greater().find(|other| is_patient && other.may_page() && other.is_current(watch));

    let mut stand_in = excuse.filter(|other| other.is_current(watch)).or(awaited);
    let mut has_lasted = false;
    let mut is_news = false;
    let mut named = Vec::new();
    for (scope, member) in &finding.memory.members {
        if finding.due(member, after, Time::default(), watch) != Due::No {
            let named_by = others().find(|other| other.stands_in_for(finding, scope, watch));
            stand_in = stand_in.or(named_by);
            has_lasted = true;
            named.extend(named_by.map(|_| scope.clone()));
            // It must be seen to outlive the page that named it.
            let excused = excused.unwrap_or_default().max(member.named_until - after);
            is_news |= named_by.is_none() && finding.due(member, after, excused, watch) == Due::Now;
        }
    }
    let is_news = is_news && awaited.is_none();
    let is_explained = stand_in.is_some_and(Finding::is_sealed) && finding.paging == Paging::Brief;
    let reason = match stand_in {
        _ if !has_lasted && !is_explained => None,
        Some(other) if !is_news => Some((Paging::Folded, format!("not paged: part of {}", other.id))),
        _ if finding.state == State::Acknowledged => {
            Some((Paging::Acknowledged, "not paged: it was acknowledged first".into()))
        }
        _ if !is_news && finding.was_held_back() => None,
        _ if watch.now < watch.started => Some((Paging::Late, UNWATCHED.into())),
        _ if !is_news => Some((Paging::Late, "not paged: it was over by the time it was known".into())),
        _ => {
            findings[place].page(watch);
            return Some(Action::Trigger);
        }
    };
    let memory = &mut findings[place].memory;
    memory.folded_until = excused;
    for scope in named {
        memory.members.entry(scope).and_modify(|member| member.named_until = watch.now);
    }
    reason.into_iter().for_each(|(paging, why)| findings[place].decide(watch.now, paging, why));
    None
}
