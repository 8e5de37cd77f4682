//! One direction of a link between sites, or of uplinks inside one, over the report's span.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::teams::{self, TeamRow};
use crate::answer::flows::{Agreement, Flow};
use crate::answer::{Condition, Direction, Explanation, Grouping, Verdict};
use crate::attribute::grouping::Teams;
use crate::model::intervals::Intervals;
use crate::model::owner::Kind;
use crate::model::time::{SLOT, Span, Time};
use crate::model::traffic::{Rate, total};
use crate::query::reasons;
use crate::summary::record::{Record, Slot, Way};
use crate::usage::percentile;

/// The users, teams and flows that are listed.
const TOP: usize = 5;
/// The most points of a chart.
const POINTS: u32 = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub name: String,
    /// NFS or the service's program, if nearly all of a user's bytes went through it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
    /// The virtual machine, if nearly all of a user's bytes were one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<String>,
    pub bytes: u64,
}

/// What is not known is `None`. Time that was not measured is left out of every figure, and never counts as idle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WanWay {
    pub link: String,
    pub from: String,
    pub to: String,
    /// Such as `NY -> CHI`.
    pub way: String,
    pub capacity_bps: Option<u64>,
    pub verdict: Verdict,
    pub measured_seconds: f64,
    pub measured_bytes: Option<u64>,
    pub claimed_bytes: Option<u64>,
    pub named_bytes: Option<u64>,
    pub unclaimed_bytes: Option<i64>,
    pub dropped_frames: Option<u64>,
    pub full_seconds: Option<f64>,
    /// When it was down other than by its configuration, as far as it was seen; and for how long it was by that.
    pub down_seconds: Option<f64>,
    pub down: Vec<Span>,
    pub shut_down_seconds: f64,
    /// It had not been seen to come up again by the end of the span.
    pub still_down: bool,
    pub still_shut_down: bool,
    /// Of five-minute rates; and the same a week earlier.
    pub p95_bps: Option<u64>,
    pub last_week_p95_bps: Option<u64>,
    pub top_users: Vec<Share>,
    pub top_teams: Vec<Share>,
    /// Every team, and then what is no team's. They add up to `measured_bytes`, or without that to `claimed_bytes`.
    pub teams: Vec<TeamRow>,
    /// The largest of the hosts that were served while their agents were not running.
    pub agents_not_running: Vec<String>,
    /// The largest user in the time when it was full, with the bytes of that time.
    pub top_user_while_full: Option<Share>,
    /// NFS and the services, by what they moved for users.
    #[serde(default)]
    pub top_services: Vec<Share>,
    /// The largest, by flow samples; and why those name nobody, or cover only a part of the span.
    pub unclaimed_flows: Vec<Flow>,
    pub flow_problem: Option<String>,
    /// Mean rates in equal steps from `chart_start`: all that was measured, and the part of it that is a gap.
    pub chart_start: Time,
    pub chart_step_seconds: f64,
    pub chart_bps: Vec<Option<u64>>,
    pub chart_gap_bps: Vec<u64>,
}

fn top(way: &Way, by: Grouping, teams: &Teams) -> Vec<Share> {
    let is_wanted = |owner: &crate::model::owner::Owner| {
        if by == Grouping::Service { owner.through.is_some() } else { owner.kind == Kind::Process }
    };
    let share = |(_, row): (_, crate::answer::ClaimRow)| {
        let through = row.owner.carrier().filter(|_| by == Grouping::User).map(String::from);
        let guest = row.owner.guest.as_deref().filter(|_| by == Grouping::User).map(String::from);
        let name = match by {
            Grouping::Team => row.team,
            Grouping::Service => row.owner.carrier().map(String::from),
            _ => row.owner.user,
        };
        let bytes = row.bytes.saturating_sub(row.for_unknown_bytes);
        Some(Share { name: name?, through, guest, bytes }).filter(|_| bytes > 0)
    };
    let rows = way.claimed.owners.rows(Some(by), teams).into_iter().filter(|(_, row)| is_wanted(&row.owner));
    let mut shares: Vec<Share> = rows.filter_map(share).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares.truncate(TOP);
    shares
}

/// What is known of one link.
#[derive(Clone, Copy)]
pub struct LinkSources<'a> {
    /// As far as it has passed.
    pub span: Span,
    /// With its owners by user and by service, and its answer.
    pub record: &'a Record,
    pub answer: &'a Explanation,
    pub last_week: &'a Record,
    pub teams: &'a Teams,
    /// The time from one sample to the next.
    pub window: Duration,
}

pub fn wan_ways(LinkSources { span, record, answer, last_week, teams, window }: LinkSources) -> Vec<WanWay> {
    let chart_start = span.start.floor(SLOT);
    let slots = |length: Duration| u32::try_from(length.as_secs().div_ceil(SLOT.as_secs())).unwrap_or(u32::MAX);
    // A record begins at the last sample before its span.
    let inside = |times: &[Span]| -> Intervals { times.iter().filter_map(|time| time.overlap(span)).collect() };
    let all = slots(span.end.since(chart_start));
    let per_point = all.div_ceil(POINTS).max(1);
    let of = |(n, direction): (usize, &Direction)| {
        let way = &record.ways[n];
        let mut points: Vec<Vec<&Slot>> = vec![Vec::new(); all.div_ceil(per_point) as usize];
        for (start, slot) in &way.slots {
            let point = points.get_mut((slots(start.since(chart_start)) / per_point) as usize);
            point.into_iter().for_each(|point| point.push(slot));
        }
        let mean = |slots: &Vec<&Slot>, part: fn(&Slot) -> u64| {
            let time: Duration = slots.iter().map(|slot| slot.time).sum();
            (!time.is_zero()).then(|| Rate::of(total(slots.iter().map(|slot| part(slot))), time).0)
        };
        let [down, shut_down] = [&direction.down, &direction.shut_down].map(|times| inside(times));
        let lasts = |times: &Intervals| {
            times.end().is_some_and(|end| down.end() == Some(end) && way.usage.measured.end() < Some(end + window))
        };
        let is_load_known = direction.utilisation.is_some()
            && (direction.condition != Condition::Unknown || !direction.full.is_empty());
        let filler = direction.while_full.as_ref().and_then(|full| full.largest_user.as_ref());
        let (_, not_running) = reasons::agents_not_running(&[way]).unwrap_or_default();
        let failed = down.without(&shut_down);
        let is_seen = direction.measured_bytes.is_some() || !down.is_empty();
        let problem = direction.flow_check.as_ref().filter(|check| {
            matches!(check.state, Agreement::Differs | Agreement::NoRate)
                || (check.is_partial() && !direction.unclaimed_flows.is_empty())
        });
        WanWay {
            down_seconds: is_seen.then(|| failed.length().as_secs_f64()),
            down: failed.spans().into(),
            shut_down_seconds: shut_down.length().as_secs_f64(),
            still_down: lasts(&failed),
            still_shut_down: lasts(&shut_down),
            link: answer.link.clone(),
            from: direction.from.clone(),
            to: direction.to.clone(),
            way: direction.way(),
            capacity_bps: direction.capacity_bps,
            verdict: direction.verdict,
            measured_seconds: direction.measured_bytes.map_or(0.0, |_| direction.seconds),
            measured_bytes: direction.measured_bytes,
            claimed_bytes: direction.claimed_bytes,
            named_bytes: direction.named_bytes,
            unclaimed_bytes: direction.unclaimed_bytes,
            dropped_frames: direction.dropped_frames,
            full_seconds: is_load_known.then(|| inside(&direction.full).length().as_secs_f64()),
            p95_bps: percentile::of_way(way),
            last_week_p95_bps: percentile::of_way(&last_week.ways[n]),
            top_users: top(way, Grouping::User, teams),
            top_teams: top(way, Grouping::Team, teams),
            teams: teams::rows(way, direction, teams),
            agents_not_running: not_running.into_iter().take(TOP).map(String::from).collect(),
            top_user_while_full: filler.and_then(|row| {
                let through = row.owner.carrier().map(String::from);
                Some(Share {
                    name: row.owner.user.clone()?,
                    through,
                    guest: row.owner.guest.as_deref().map(String::from),
                    bytes: row.bytes,
                })
            }),
            top_services: top(way, Grouping::Service, teams),
            unclaimed_flows: direction.unclaimed_flows.iter().take(TOP).cloned().collect(),
            flow_problem: problem.map(|check| check.reason.clone()),
            chart_start,
            chart_step_seconds: (SLOT * per_point).as_secs_f64(),
            chart_bps: points.iter().map(|slots| mean(slots, |slot| slot.bytes)).collect(),
            chart_gap_bps: points.iter().map(|slots| mean(slots, |slot| slot.gap).unwrap_or(0)).collect(),
        }
    };
    answer.directions.iter().enumerate().map(of).collect()
}

impl WanWay {
    /// What shares are of.
    pub fn whole_bytes(&self) -> Option<u64> {
        self.measured_bytes.max(self.claimed_bytes)
    }

    /// The same, of the time when it was full.
    pub fn bytes_while_full(&self) -> u64 {
        total(self.teams.iter().filter_map(|row| u64::try_from(row.while_full_bytes?).ok()))
    }

    /// Higher for what is worse: by its time full, then its drops, then its gap. `None` if it had none of these.
    pub fn trouble(&self) -> Option<impl Ord + use<>> {
        let gap = self.unclaimed_bytes.filter(|_| self.verdict == Verdict::Gap).map(|bytes| bytes.max(1));
        let full = self.full_seconds.map(crate::model::series::whole);
        Some((full.unwrap_or(0), self.dropped_frames.unwrap_or(0), gap)).filter(|all| *all != (0, 0, None))
    }
}
