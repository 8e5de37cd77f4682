//! What changed on one link from one time to another: who is new, who grew, who shrank and who left.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{Amounts, By, Name, add_claims};
use super::new_agents::{BeforeAgents, NewAgents};
use crate::answer::{Condition, Direction, Rerouted, Verdict};
use crate::attribute::grouping::Teams;
use crate::model::owner::Kind;
use crate::model::text::{self, percent, some_of};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, add, signed, total};
use crate::query::figures::{Asked, Options};
use crate::query::reasons;
use crate::summary::record::{Record, Way};
use crate::topology::history::Change;

/// An owner is new if it had under one part in this many of its later rate, and has left if it is the other way round.
const NEGLIGIBLE: u64 = 20;
/// A change counts from one part in this many of the owner's rate, and of the direction's.
const OF_ITS_OWN: u64 = 10;
const OF_ALL: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "DiffChange")]
pub enum How {
    New,
    Grew,
    Shrank,
    Left,
    /// Its change may be only in what agents saw: see the doubts.
    Unsure,
    /// For the last row, which holds all that is not listed.
    Rest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DiffRow")]
pub struct Row {
    #[serde(flatten)]
    pub name: Name,
    pub team: Option<String>,
    pub change: How,
    pub before_bytes: u64,
    pub after_bytes: u64,
    /// Over the time that was measured.
    pub before_bps: u64,
    pub after_bps: u64,
    pub change_bps: i64,
}

/// One direction at one of the two times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DiffSide")]
pub struct Side {
    pub measured_bytes: Option<u64>,
    pub measured_bps: Option<u64>,
    pub unclaimed_bytes: Option<i64>,
    pub unclaimed_bps: Option<i64>,
    pub capacity_bps: Option<u64>,
    pub verdict: Verdict,
    pub condition: Condition,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DiffDirection")]
pub struct Compared {
    pub from: String,
    pub to: String,
    /// Such as `NY -> CHI`.
    pub way: String,
    pub before: Side,
    pub after: Side,
    /// Why the owners cannot be compared, if they cannot. There are then no rows.
    pub unknown: Option<String>,
    /// The largest change first. With the unclaimed bytes they add up to the measured ones, at each time.
    pub rows: Vec<Row>,
    /// What differs in the paths that traffic took, and in the link's capacity and members.
    pub routes: Vec<String>,
    /// What may make the rows misleading.
    pub doubts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    pub link: String,
    pub by: By,
    pub before: Span,
    pub after: Span,
    pub directions: Vec<Compared>,
    /// Of the configuration, from the start of the one time to the end of the other.
    pub changes: Vec<Change>,
    pub provisional: bool,
    pub simulated: bool,
}

/// A link's record at one of the two times, with its owners by the grouping in question.
pub struct Then<'a> {
    pub span: Span,
    pub record: &'a Record,
}

pub struct Question<'a> {
    pub by: By,
    pub teams: &'a Teams,
    /// Since the earlier time began.
    pub new_agents: &'a NewAgents,
    pub rows: usize,
}

/// One direction at one time.
struct Seen<'a> {
    when: &'static str,
    record: &'a Record,
    way: &'a Way,
    direction: Direction,
    amounts: Amounts,
    before_agents: BeforeAgents,
    /// The most that an owner can have had who is not among them.
    hidden: u64,
}

impl<'a> Seen<'a> {
    fn of(when: &'static str, asked: Asked, then: &Then<'a>, from: usize, question: &Question) -> Self {
        let way = &then.record.ways[from];
        let direction = asked.totals(then.record, from, then.span, &Options::default());
        let mut amounts = Amounts::default();
        add_claims(&mut amounts, way, question.by, question.teams);
        let hidden = amounts.get(&Name::others()).map_or(0, |&rest| amounts.values().copied().fold(rest, u64::min));
        for row in &direction.claims {
            add(amounts.entry(Name::of(row, question.by)).or_default(), row.bytes);
        }
        let before_agents = BeforeAgents::of(way, then.span.start, question.by, question.teams, question.new_agents);
        Self { when, record: then.record, way, direction, amounts, before_agents, hidden }
    }

    fn bytes(&self, name: &Name) -> u64 {
        self.amounts.get(name).copied().unwrap_or(0)
    }

    fn rate(&self, bytes: u64) -> u64 {
        Rate::of(bytes, self.way.usage.time).0
    }

    /// Whether it surely had next to nothing beside a rate of `other`.
    fn lacks(&self, name: &Name, other: u64) -> bool {
        self.rate(self.amounts.get(name).copied().unwrap_or(self.hidden)) < other / NEGLIGIBLE
    }

    /// Whether an owner's rate of `missing`, which it had at the `other` time, may be here under no name or a server's.
    fn may_hide(&self, missing: u64, other: &Self) -> bool {
        let rise = |bytes: fn(&Self) -> u64| self.rate(bytes(self)).saturating_sub(other.rate(bytes(other)));
        let served = [rise(|seen| seen.way.agents_not_running().0), rise(|seen| seen.before_agents.bytes())];
        let unclaimed =
            rise(|seen| seen.direction.unclaimed_bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(0));
        // In books that balance, what is unclaimed is taken for timing unless it is just about what went missing.
        let is_timing = self.direction.verdict == Verdict::Balanced && unclaimed > missing / 3 * 4;
        total(served).saturating_add(if is_timing { 0 } else { unclaimed }) > missing / 4 * 3
    }

    /// The rate that is under its name only because the hosts that asked had no agent yet.
    fn served(&self, name: &Name) -> u64 {
        self.rate(self.before_agents.amounts.get(name).copied().unwrap_or(0))
    }

    fn side(&self) -> Side {
        let Direction { measured_bytes, unclaimed_bytes, capacity_bps, verdict, condition, .. } = self.direction;
        Side {
            measured_bytes,
            measured_bps: measured_bytes.map(|bytes| self.rate(bytes)),
            unclaimed_bytes,
            unclaimed_bps: unclaimed_bytes.map(|bytes| signed(self.rate(bytes.unsigned_abs()).into()) * bytes.signum()),
            capacity_bps,
            verdict,
            condition,
        }
    }

    /// An owner who is absent must have been seen to be.
    fn why_unknown(&self, by: By) -> Option<String> {
        let when = self.when;
        let with_ports = self.way.claimed.owners.ungrouped(Some(by.grouping())).filter(|row| row.port.is_some());
        if !self.way.is_measured() {
            Some(format!("the link was not measured at the {when} time"))
        } else if self.way.no_route.is_some() || self.direction.claimed_bytes.is_none() {
            Some(format!("its owners at the {when} time are not known: {}", self.direction.reason))
        } else if self.way.claimed.reported.is_empty() {
            Some(format!("no agent reported at the {when} time"))
        } else if by == By::Port && total(with_ports.map(|row| row.bytes)) < self.way.claimed.bytes / 10 * 9 {
            Some(format!("ports were not recorded at the {when} time"))
        } else {
            None
        }
    }

    fn doubts(&self, span: Span) -> Vec<String> {
        let when = self.when;
        let Direction { verdict, unclaimed_bytes, measured_bytes, unmeasured, .. } = &self.direction;
        let share = unclaimed_bytes.unwrap_or(0).unsigned_abs() as f64 / measured_bytes.unwrap_or(0).max(1) as f64;
        let absent: BTreeSet<&String> = self.record.late.iter().chain(self.record.distrusted.keys()).collect();
        let hole = unmeasured.iter().filter_map(|hole| hole.overlap(span)).map(Span::duration).sum();
        let at_the_time = |doubt: String| format!("At the {when} time, {doubt}");
        let all = [
            reasons::unknown_askers(&[self.way]).map(|words| at_the_time(words + ".")),
            self.before_agents.doubt(self.way.usage.bytes).map(at_the_time),
            (!absent.is_empty()).then(|| {
                format!(
                    "Reports of {} are missing at the {when} time, so their users' rates may be too low.",
                    some_of(absent)
                )
            }),
            (*verdict == Verdict::Gap || (*verdict == Verdict::Unknown && share > 0.05))
                .then(|| format!("{} has no known owner at the {when} time, and may be anybody's.", percent(share))),
            (*verdict == Verdict::Overclaimed)
                .then(|| format!("Agents claim {} more than was measured at the {when} time.", percent(share))),
            (!unmeasured.is_empty() && self.way.is_measured())
                .then(|| format!("{} of the {when} time was not measured, and is left out.", text::duration(hole))),
        ];
        all.into_iter().flatten().collect()
    }

    fn members_down(&self) -> BTreeSet<&String> {
        self.direction.members.iter().filter(|member| !member.down.is_empty()).map(|member| &member.link).collect()
    }
}

fn detour(one: &Rerouted) -> String {
    let Rerouted { detour, .. } = one;
    let traffic = format!("{} of {}", text::rate(one.rate()), detour.way());
    let why = detour.down.as_ref().map(|link| format!(", as {link} was down")).unwrap_or_default();
    if detour.is_added {
        format!("{traffic} came here in place of {}{why}", detour.usual.join(" then "))
    } else {
        format!("{traffic} went by {} in place of this link{why}", detour.path())
    }
}

fn routes(before: &Seen, after: &Seen) -> Vec<String> {
    let mut lines = Vec::new();
    for (own, other) in [(after, before), (before, after)].into_iter().filter(|(_, other)| other.way.is_measured()) {
        let only = format!("Only at the {} time", own.when);
        let is_its_own = |one: &&Rerouted| other.direction.rerouted.iter().all(|same| same.detour != one.detour);
        lines.extend(own.direction.rerouted.iter().filter(is_its_own).map(|one| format!("{only}, {}.", detour(one))));
        if !own.direction.down.is_empty() && other.direction.down.is_empty() {
            let length = own.direction.down.iter().map(|span| span.duration()).sum();
            lines.push(format!("{only}, the link was down for {}.", text::duration(length)));
        } else {
            let down = own.members_down();
            lines.extend(down.difference(&other.members_down()).map(|link| format!("{only}, {link} was down.")));
        }
    }
    let capacities = before.direction.capacity_bps.zip(after.direction.capacity_bps);
    if let Some((old, new)) = capacities.filter(|(old, new)| old != new) {
        lines.push(format!("The capacity went from {} to {}.", text::rate(Rate(old)), text::rate(Rate(new))));
    }
    lines
}

fn rows(before: &Seen, after: &Seen, question: &Question) -> Vec<Row> {
    let row = |name: Name, change, [before_bytes, after_bytes]: [u64; 2]| {
        let before_bps = before.rate(before_bytes);
        let after_bps = after.rate(after_bytes);
        let change_bps = signed(i128::from(after_bps) - i128::from(before_bps));
        let team = name.team(question.by, question.teams);
        Row { name, team, change, before_bytes, after_bytes, before_bps, after_bps, change_bps }
    };
    let notable = before.rate(before.way.usage.bytes).max(after.rate(after.way.usage.bytes)) / OF_ALL;
    let changed = |name: &Name| {
        let bytes = [before.bytes(name), after.bytes(name)];
        let old = before.rate(bytes[0]);
        let new = after.rate(bytes[1]);
        let [more, less] = if new > old { [after, before] } else { [before, after] };
        let size = old.abs_diff(new);
        let is_an_agents_doing = *name == Name::unknown_asker()
            || more.served(name).saturating_sub(less.served(name)) > size / 4 * 3
            || (less.lacks(name, old.max(new)) && less.may_hide(size, more));
        let change = match () {
            () if name.kind == Kind::Other || size <= notable.max(old.max(new) / OF_ITS_OWN) => {
                return None;
            }
            () if is_an_agents_doing => How::Unsure,
            () if before.lacks(name, new) => How::New,
            () if after.lacks(name, old) => How::Left,
            () if new > old => How::Grew,
            () => How::Shrank,
        };
        Some(row(name.clone(), change, bytes))
    };
    let names: BTreeSet<&Name> = before.amounts.keys().chain(after.amounts.keys()).collect();
    let mut rows: Vec<Row> = names.into_iter().filter_map(changed).collect();
    rows.sort_by_key(|row| Reverse(row.change_bps.unsigned_abs()));
    rows.truncate(question.rows);
    let left =
        |seen: &Seen| total(seen.amounts.values().copied()) - total(rows.iter().map(|row| seen.bytes(&row.name)));
    let rest = [left(before), left(after)];
    rows.extend((rest != [0, 0]).then(|| row(Name::others(), How::Rest, rest)));
    rows
}

/// `changes` are those of the link's configuration, at any time.
pub fn diff(asked: Asked, before: &Then, after: &Then, changes: &[Change], question: &Question) -> Diff {
    let compare = |from: usize| {
        let old = Seen::of("earlier", asked, before, from, question);
        let new = Seen::of("later", asked, after, from, question);
        let unknown = old.why_unknown(question.by).or_else(|| new.why_unknown(question.by));
        let is_known = unknown.is_none();
        Compared {
            from: new.direction.from.clone(),
            to: new.direction.to.clone(),
            way: new.direction.way(),
            before: old.side(),
            after: new.side(),
            rows: if is_known { rows(&old, &new, question) } else { Vec::new() },
            routes: routes(&old, &new),
            doubts: if is_known { [old.doubts(before.span), new.doubts(after.span)].concat() } else { Vec::new() },
            unknown,
        }
    };
    let is_between = |at: Time| before.span.hull(after.span).contains(at);
    Diff {
        link: asked.bundle.name.clone(),
        by: question.by,
        before: before.span,
        after: after.span,
        directions: [0, 1].map(compare).into(),
        changes: changes.iter().filter(|change| is_between(change.at)).cloned().collect(),
        provisional: !before.record.late.is_empty() || !after.record.late.is_empty(),
        simulated: false,
    }
}
