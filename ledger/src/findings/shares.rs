//! Users, teams and jobs that hold more of a link than the policy allows them. These go to the team, and page nobody.

use std::collections::BTreeMap;

use super::links::Look;
use super::policy::Policy;
use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::answer::{ClaimRow, Direction, Grouping, Verdict};
use crate::attribute::grouping::Teams;
use crate::attribute::rows::Rows;
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::series::{Grid, Series, mean, whole};
use crate::model::text::{fit, percent, rate};
use crate::model::time::Span;
use crate::model::traffic::{Rate, total};
use crate::summary::link_samples::LinkSamples;
use crate::summary::summarise::Summariser;
use crate::topology::LinkKind;

/// What a share can be set for, the narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Job,
    User,
    Team,
}

impl Sort {
    /// With their keys in a policy.
    pub const KEYS: [(Self, &str); 3] =
        [(Self::Job, "job_share"), (Self::User, "user_share"), (Self::Team, "team_share")];
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    sort: Sort,
    team: Option<String>,
    user: Option<String>,
    job: Option<String>,
}

impl Holder {
    /// `None` if the owner is in no such thing.
    fn of(owner: &Owner, sort: Sort, teams: &Teams) -> Option<Self> {
        let team = owner.user.as_ref().and_then(|user| teams.get(user)).cloned();
        let user = owner.user.clone().filter(|_| sort <= Sort::User);
        let job = owner.job.clone().filter(|_| sort == Sort::Job);
        [&job, &user, &team][sort as usize].is_some().then_some(Self { sort, team, user, job })
    }

    /// "job 884213", "user u1001" or "team vision".
    fn name(&self) -> String {
        let (sort, name) = [("job", &self.job), ("user", &self.user), ("team", &self.team)][self.sort as usize];
        format!("{sort} {}", name.as_deref().unwrap_or_default())
    }

    /// Whether the traffic of one is part of the other's.
    fn overlaps(&self, other: &Self) -> bool {
        match self.sort.max(other.sort) {
            _ if self.sort == other.sort => false,
            Sort::Team => self.team == other.team,
            _ => self.user == other.user,
        }
    }
}

/// One that was over its share in this look.
struct Excess {
    holder: Holder,
    subject: Subject,
    during: Intervals,
    /// Of the capacity: what it may have, and what it had in that time.
    allowed: f64,
    held: f64,
}

/// One look at one link.
pub struct Holding<'a> {
    pub look: Look<'a>,
    pub teams: &'a Teams,
    pub watch: &'a Watch<'a>,
}

impl Policy {
    /// The smallest share that anybody is allowed. Those for all, or for a team, hold only between sites.
    fn least_share(&self, link: &str, kind: LinkKind) -> Option<f64> {
        let own = self.links.get(link).filter(|own| !own.shares.is_empty());
        let others = self.teams.values().chain([&self.all]).filter(|_| kind == LinkKind::Wan || own.is_some());
        own.into_iter().chain(others).flat_map(|layer| layer.shares.values().copied()).reduce(f64::min)
    }
}

impl Holding<'_> {
    fn may_exceed(&self, direction: &Direction) -> bool {
        let Watch { policy, topology, .. } = self.watch;
        let is_busy = |least: f64| direction.peak_utilisation.is_some_and(|peak| peak >= least * 0.9);
        // Where agents claim more than crossed, a claim is no ground to name anybody.
        direction.verdict != Verdict::Overclaimed
            && direction.claimed_bytes.is_some()
            && policy
                .least_share(&policy.name_for(topology, &self.look.bundle.name), self.look.answer.kind)
                .is_some_and(is_busy)
    }

    /// Whether its samples need be read.
    pub fn is_worth_reading(&self) -> bool {
        let is_busy = || self.look.answer.directions.iter().any(|way| self.may_exceed(way));
        self.watch.policy.has_shares() && (is_busy() || (0..2).any(|from| self.live(from).next().is_some()))
    }

    /// Those of the live findings on a direction, also from before the link was put in a bundle.
    fn live(&self, from: usize) -> impl Iterator<Item = &Subject> {
        let Look { bundle, answer } = self.look;
        let is_its_end = move |end: &String| {
            *end == answer.directions[from].from
                || bundle.members.iter().any(|link| link.ends[from].to_string() == *end)
        };
        let live = self.watch.findings.iter().filter(|one| one.state.is_live()).map(|one| &one.subject);
        live.filter(move |one| one.kind == FindingKind::OverShare && one.from.as_ref().is_some_and(is_its_end))
    }

    /// The keys of the live findings that may still hold: the link is not measured, or it carries as much as their
    /// owners may have under no name that can be trusted, as when an agent has stopped.
    pub fn unseen(&self, samples: &LinkSamples, span: Span) -> Vec<String> {
        if (0..2).all(|from| self.live(from).next().is_none()) {
            return Vec::new();
        }
        let record = Summariser::of(samples).record(Span::new(span.end - self.watch.pace.fresh, span.end));
        let mut keys = Vec::new();
        for (from, way) in record.ways.iter().enumerate() {
            let served = total(way.claimed.owners.ungrouped(None).map(|row| row.for_unknown_bytes));
            let nameless =
                Rate::of(way.usage.bytes.saturating_add(served).saturating_sub(way.claimed.bytes), way.usage.time);
            let share = way.usage.capacity.filter(|_| way.is_measured()).map(|all| nameless.0 as f64 / all as f64);
            let is_overclaimed = self.look.answer.directions[from].verdict == Verdict::Overclaimed;
            let may_hold = |subject: &&Subject| {
                let least = self.watch.rules(subject).shares.into_values().reduce(f64::min);
                least.is_some_and(|least| is_overclaimed || share.is_none_or(|share| share > least))
            };
            keys.extend(self.live(from).filter(may_hold).map(Subject::key));
        }
        keys
    }

    /// Its claims while it was over its share, the largest first.
    fn claims(&self, samples: &LinkSamples, from: usize, excess: &Excess) -> Vec<ClaimRow> {
        let rows = Rows { crossing: &samples.ways[from].crossing, by: None, teams: self.teams };
        let all = rows.grouped(excess.during.hull().unwrap_or_default()).into_iter().map(|(_, row)| row);
        all.filter(|row| Holder::of(&row.owner, excess.holder.sort, self.teams).as_ref() == Some(&excess.holder))
            .collect()
    }

    fn excesses(&self, samples: &LinkSamples, from: usize, span: Span) -> Vec<Excess> {
        let direction = &self.look.answer.directions[from];
        let Some(capacity) = direction.capacity_bps.filter(|_| self.may_exceed(direction)) else { return Vec::new() };
        let window = samples.timing.window;
        let grid = Grid::over(span, window, window, 240);
        let rows = Rows { crossing: &samples.ways[from].crossing, by: Some(Grouping::Job), teams: self.teams };
        let mut shares: BTreeMap<Holder, Series> = BTreeMap::new();
        for (key, rates) in rows.series(&grid) {
            for holder in Sort::KEYS.into_iter().filter_map(|(sort, _)| Holder::of(&key.owner, sort, self.teams)) {
                let own = shares.entry(holder).or_insert_with(|| vec![0.0; grid.len]);
                own.iter_mut().zip(&rates).for_each(|(own, rate)| *own += rate * 8.0 / capacity as f64);
            }
        }
        let excess = |(holder, shares): (Holder, Series)| {
            let subject = Subject {
                kind: FindingKind::OverShare,
                link: Some(self.look.bundle.name.clone()),
                from: Some(direction.from.clone()),
                team: holder.team.clone(),
                owner: Some(holder.name()),
                ..Subject::default()
            };
            let subject = self.live(from).find(|one| one.owner == subject.owner).cloned().unwrap_or(subject);
            let rules = self.watch.rules(&subject);
            let allowed = *rules.shares.get(&holder.sort)?;
            let over: Vec<usize> = (0..grid.len).filter(|&step| shares[step] > allowed).collect();
            let during: Intervals = over.iter().map(|&step| grid.span(step..step + 1)).collect();
            let held = mean(&Vec::from_iter(over.iter().map(|&step| shares[step])));
            // A burst is no finding. A longer wait than a look can see is timed by the finding itself.
            let has_lasted = during.length() >= rules.after.min(self.watch.pace.look * 2 / 3);
            let goes_on = !during.is_empty() && self.watch.live(&subject).is_some();
            (has_lasted || goes_on).then_some(Excess { holder, subject, during, allowed, held })
        };
        shares.into_iter().filter_map(excess).collect()
    }

    /// "ny-chi NY->CHI: job 884213 holds 62% for ", and " (limit 50%): 6.2 Gb/s, led by u1001's rsync".
    fn headline(&self, from: usize, excess: &Excess, claims: &[ClaimRow]) -> [String; 2] {
        let direction = &self.look.answer.directions[from];
        let largest = claims.first().map(|ClaimRow { owner, .. }| {
            let workload = owner.workload().filter(|_| excess.holder.sort != Sort::Job);
            let workload = workload.map(|name| format!(" ({name})")).unwrap_or_default();
            format!(", led by {}{workload}", owner.of_user(owner.who()))
        });
        let held = rate(Rate(whole(excess.held * direction.capacity_bps.unwrap_or(0) as f64)));
        let place = format!("{} {}", fit(&self.look.bundle.name, 32), direction.way().replace(" -> ", "->"));
        [
            format!("{place}: {} holds {} of the link for ", fit(&excess.holder.name(), 40), percent(excess.held)),
            format!(" (limit {}): {held}{}", percent(excess.allowed), largest.unwrap_or_default()),
        ]
    }

    /// `samples` are the link's, with their owners, in the look's `span`.
    pub fn sightings(&self, samples: &LinkSamples, span: Span) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        for from in 0..2 {
            // The same traffic is told of once: as it has been so far, or else by the narrowest name.
            let mut all = self.excesses(samples, from, span);
            all.sort_by_key(|one| (self.watch.live(&one.subject).is_none(), one.holder.sort));
            let mut told: Vec<&Holder> = Vec::new();
            for excess in &all {
                if told.iter().any(|holder| holder.overlaps(&excess.holder)) {
                    continue;
                }
                // It only answered a host whose agent would have named the one who asked.
                let claims = self.claims(samples, from, excess);
                if total(claims.iter().map(|row| row.for_unknown_bytes)) > total(claims.iter().map(|row| row.bytes)) / 2
                {
                    continue;
                }
                told.push(&excess.holder);
                let severity = self.watch.rules(&excess.subject).severity_or(FindingKind::OverShare, Severity::Warning);
                let scopes = silence::of_link(self.watch.topology, self.look.bundle);
                let part = |&span: &Span| Part { scopes: scopes.clone(), span, severity, ..Part::default() };
                let headline = self.headline(from, excess, &claims);
                let divided = self.watch.divide(&excess.subject, excess.during.spans().iter().map(part).collect());
                sightings.extend(divided.into_iter().map(|one| Sighting { headline: Some(headline.clone()), ..one }));
            }
        }
        sightings
    }
}
