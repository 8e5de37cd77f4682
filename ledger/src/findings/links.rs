//! What one direction of a link shows that is worth a finding.

use std::borrow::Cow;
use std::time::Duration;

use super::link_headlines::{difference, dropped_share, headline, lost_share};
use super::policy::Rules;
use super::silence::{self, Silence};
use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, failovers};
use crate::answer::{Condition, Direction, Explanation, Verdict};
use crate::model::intervals::Intervals;
use crate::model::time::{Span, Time};
use crate::topology::{Bundle, Link, LinkKind};

/// A link that drops this share of its frames harms those who use it, even in bursts.
pub(super) const HARMFUL: f64 = 0.01;

/// One link in the latest look.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub bundle: &'a Bundle,
    pub answer: &'a Explanation,
}

/// What may be a finding.
struct Sign<'a> {
    subject: Subject,
    /// The number of its direction.
    way: usize,
    /// When it held of each member that it can be put down to, or else of the whole.
    spans: Vec<(Option<&'a Link>, Vec<Span>)>,
    hull: Span,
}

/// With the port, the load and the loss of one member.
fn of_member<'a>(direction: &'a Direction, link: Option<&Link>) -> Cow<'a, Direction> {
    let Some(member) = link.and_then(|link| direction.members.iter().find(|one| one.link == link.name)) else {
        return Cow::Borrowed(direction);
    };
    let own = member.clone();
    Cow::Owned(Direction {
        from: own.from,
        to: own.to,
        condition: own.condition,
        measured_bytes: own.measured_bytes,
        measured_frames: own.measured_frames,
        utilisation: own.utilisation,
        dropped_frames: own.dropped_frames,
        full: own.full,
        lossy: own.lossy,
        transit: own.transit,
        ..direction.clone()
    })
}

/// What is lost for each frame or byte that gets through. A share would have no room to grow.
pub(super) fn size_of_loss(share: f64) -> f64 {
    let share = share.clamp(HARMFUL, 0.8);
    share / (1.0 - share)
}

/// Sooner than the look as a whole counts as full, so that it is there to take in its gap and its loss.
fn full_times(direction: &Direction, watch: &Watch) -> Vec<Span> {
    let has_filled = direction.full.iter().any(|span| span.duration() >= watch.pace.window * 5 / 2);
    if has_filled || direction.condition == Condition::Full { direction.full.clone() } else { Vec::new() }
}

/// The drops that are not those of a full link or of one that is down. One that has just filled is given time to show it.
fn lossy_times(direction: &Direction, watch: &Watch) -> Vec<Span> {
    let full = full_times(direction, watch);
    let filling = direction.full.last().filter(|span| span.end >= direction.end);
    let explained: Intervals = full.iter().chain(filling).chain(&direction.down).copied().collect();
    let lossy: Intervals = direction.lossy.iter().copied().collect();
    lossy.without(&explained.widen(watch.pace.window * 2)).spans().into()
}

impl<'a> Look<'a> {
    pub(super) fn subject(&self, watch: &Watch, kind: FindingKind, from: Option<&Direction>) -> Subject {
        let names = [&self.bundle.name].into_iter().chain(self.bundle.members.iter().map(|link| &link.name));
        let ports = self.bundle.members.iter().flat_map(|link| link.switch_ports());
        let of_ports = ports.filter_map(|port| watch.topology.ports.get(port)?.team.as_ref());
        Subject {
            kind,
            link: Some(self.bundle.name.clone()),
            from: from.map(|direction| direction.from.clone()),
            team: names.filter_map(|name| watch.policy.owners.get(name)).chain(of_ports).next().cloned(),
            ..Subject::default()
        }
    }

    /// The times of each member that has any, or else those of the whole.
    fn by_member(
        &self,
        direction: &Direction,
        times: impl Fn(&Direction) -> Vec<Span>,
    ) -> Vec<(Option<&'a Link>, Vec<Span>)> {
        let has_lost = |link: &&Link| {
            let member = direction.members.iter().find(|one| one.link == link.name);
            member.is_some_and(|one| !one.lossy.is_empty() || one.transit.is_some_and(|own| own.during.is_some()))
        };
        let each = self.bundle.members.iter().filter(has_lost);
        let each = each.map(|link| (Some(link), times(&of_member(direction, Some(link)))));
        let each: Vec<_> = each.filter(|(_, spans)| !spans.is_empty()).collect();
        if each.is_empty() { vec![(None, times(direction))] } else { each }
    }

    fn signs(&self, watch: &Watch) -> Vec<Sign<'a>> {
        let mut signs = Vec::new();
        for (way, direction) in self.answer.directions.iter().enumerate() {
            let proven = |verdict| direction.proof.filter(|_| direction.verdict == verdict).map(|proof| proof.span);
            // Drops on the way to a host with an agent are one of its causes.
            let is_a_hosts = self.answer.kind == LinkKind::Host && self.answer.agents > 0;
            let lossy = |own: &Direction| if is_a_hosts { Vec::new() } else { lossy_times(own, watch) };
            let in_transit = |own: &Direction| Vec::from_iter(own.transit.and_then(|transit| transit.during));
            let all = [
                (FindingKind::Lossy, self.by_member(direction, lossy)),
                (FindingKind::Full, vec![(None, full_times(direction, watch))]),
                (FindingKind::LossInTransit, self.by_member(direction, in_transit)),
                (FindingKind::Gap, vec![(None, Vec::from_iter(proven(Verdict::Gap)))]),
                (FindingKind::Overclaimed, vec![(None, Vec::from_iter(proven(Verdict::Overclaimed)))]),
                (FindingKind::Rerouted, vec![(None, failovers::times_rerouted(&self.answer.link, direction))]),
            ];
            for (kind, spans) in all {
                if let Some(hull) = spans.iter().flat_map(|(_, own)| own).copied().reduce(Span::hull) {
                    signs.push(Sign { subject: self.subject(watch, kind, Some(direction)), way, spans, hull });
                }
            }
        }
        signs
    }

    /// A silence covers a whole bundle only if it covers each member that is up.
    fn scopes_of_all(&self, direction: &Direction, watch: &Watch) -> Vec<String> {
        let is_down = |link: &Link| {
            let last = direction.members.iter().find(|one| one.link == link.name).and_then(|one| one.down.last());
            last.is_some_and(|span| watch.now.since(span.end) <= watch.pace.fresh)
        };
        let mut scopes = silence::of_link(watch.topology, self.bundle);
        for link in self.bundle.members.iter().filter(|link| !is_down(link)) {
            let own = silence::of_member(watch.topology, self.bundle, link);
            scopes.retain(|scope| own.contains(scope));
        }
        scopes
    }

    /// Whether its answer reaches back to when it had other members.
    pub fn was_regrouped(&self) -> bool {
        let mut then = self.answer.directions.iter().flat_map(|way| &way.members);
        then.any(|member| self.bundle.members.iter().all(|link| link.name != member.link))
    }

    /// The span to explain in full, if any of this link's findings needs that now.
    pub fn to_examine(&self, watch: &Watch) -> Option<Span> {
        let since = |Sign { subject, hull, .. }: Sign| {
            let finding = watch.live(&subject);
            let is_old = |one: &super::Finding| one.end + watch.fresh(&subject) >= hull.end;
            let is_over = finding.is_none() && watch.about(&subject).any(is_old);
            (!is_over && watch.wants_evidence(finding))
                .then(|| finding.map_or(hull.start, |finding| finding.evidence_span().start))
        };
        // The latest problem's span, so that a gap that is always there does not blur who just filled the link.
        let start = self.signs(watch).into_iter().filter_map(since).max()?;
        Some(Span::new(start.max(watch.now - watch.pace.look * 5), watch.now))
    }

    fn severity(&self, kind: FindingKind, direction: &Direction, rules: &Rules) -> Severity {
        let is_wan = self.answer.kind == LinkKind::Wan;
        let is_harmful = self.answer.kind == LinkKind::Other && dropped_share(direction) >= HARMFUL;
        let usual = match kind {
            FindingKind::Full if is_wan => Severity::Critical,
            FindingKind::Lossy if is_wan || is_harmful => Severity::Critical,
            FindingKind::LossInTransit => Severity::Critical,
            // Every rack with a device that can have no agent has one.
            FindingKind::Gap if self.answer.uplinks_of.is_empty() => Severity::Warning,
            _ => Severity::Info,
        };
        rules.severity_or(kind, usual)
    }

    /// What all the parts of one member or of the whole have in common, and the acceptance that makes it minor.
    fn part(&self, sign: &Sign, member: Option<&Link>, watch: &Watch) -> (Part, Option<String>) {
        let direction = &*of_member(&self.answer.directions[sign.way], member);
        let kind = sign.subject.kind;
        let rules = watch.rules(&sign.subject);
        let scopes = match member {
            Some(link) => silence::of_member(watch.topology, self.bundle, link),
            None if kind.is_of_books() => silence::of_link(watch.topology, self.bundle),
            None => self.scopes_of_all(direction, watch),
        };
        let severity = self.severity(kind, direction, &rules);
        if kind.is_of_books() {
            let rate = difference(direction).unwrap_or_default().0;
            let share = direction.capacity_bps.map_or(0.0, |capacity| rate as f64 / capacity.max(1) as f64);
            let times = [watch.now, sign.hull.end];
            let accepts = |one: &&Silence| times.iter().any(|&at| one.accepts(&scopes, &direction.from, rate, at));
            let accepted = watch.silences.iter().find(accepts).map(|silence| silence.id.clone());
            let severity = if share <= rules.gap_share || accepted.is_some() { Severity::Info } else { severity };
            return (Part { scopes, severity, size: share.max(HARMFUL), ..Part::default() }, accepted);
        }
        let loss = if kind == FindingKind::LossInTransit { lost_share(direction) } else { dropped_share(direction) };
        let pause = match kind {
            FindingKind::Lossy | FindingKind::Full if loss >= HARMFUL => rules.after,
            FindingKind::Rerouted => rules.after,
            FindingKind::Lossy => (rules.after / 5).max(watch.pace.window * 2),
            _ => Duration::ZERO,
        };
        (Part { scopes, severity, size: size_of_loss(loss), pause, ..Part::default() }, None)
    }

    /// Where its finding must end for now, if no more has been lost in transit since. The proof of one brief loss
    /// stretches for as long as that is in the look.
    fn stalled_at(&self, subject: &Subject, direction: &Direction, watch: &Watch) -> Option<Time> {
        let transit = direction.transit.filter(|_| subject.kind == FindingKind::LossInTransit)?;
        let finding = watch.live(subject).filter(|one| watch.now.since(one.opened_at) < watch.pace.look)?;
        let longer = transit.during?.end.since(finding.end).div_duration_f64(finding.end.since(finding.start));
        (transit.lost_bytes as f64 <= finding.memory.proven as f64 * (1.0 + longer / 2.0)).then_some(finding.end)
    }

    /// `examined` is the answer for [`Self::to_examine`].
    pub fn sightings(&self, watch: &Watch, examined: Option<&Explanation>) -> Vec<Sighting> {
        let mut all = Vec::new();
        for sign in self.signs(watch) {
            let direction = &self.answer.directions[sign.way];
            let kind = sign.subject.kind;
            let detail = examined.map(|answer| (answer, &answer.directions[sign.way]));
            // Victims are known only near the onset, so a finding that had them holds while the link stays full.
            let has_victims = detail.is_some_and(|(_, detail)| !detail.squeezed.is_empty())
                || watch.live(&sign.subject).is_some_and(|finding| finding.memory.had_victims);
            if kind == FindingKind::Full && direction.dropped_frames <= Some(0) && !has_victims {
                continue;
            }
            let shows_it = |detail: &Direction| match kind {
                FindingKind::Full => true,
                FindingKind::Rerouted => !failovers::times_rerouted(&self.answer.link, detail).is_empty(),
                FindingKind::Lossy => !detail.lossy.is_empty(),
                FindingKind::LossInTransit => detail.transit.is_some_and(|transit| transit.lost_bytes > 0),
                _ => detail.verdict == direction.verdict,
            };
            let stalled_at = self.stalled_at(&sign.subject, direction, watch);
            let until = Span::new(Time::MIN, stalled_at.unwrap_or(Time::MAX));
            let proven = match direction.transit.filter(|_| kind == FindingKind::LossInTransit) {
                Some(transit) => stalled_at.map_or(transit.lost_bytes, |_| 0),
                None => direction.proof.map_or(0, |proof| proof.bytes),
            };
            let mut parts = Vec::new();
            let mut accepted = None;
            for (member, spans) in &sign.spans {
                let part;
                (part, accepted) = self.part(&sign, *member, watch);
                parts.extend(
                    spans.iter().filter_map(|span| span.overlap(until)).map(|span| Part { span, ..part.clone() }),
                );
            }
            for sighting in watch.divide(&sign.subject, parts) {
                let is_new = watch.finding(&sighting).is_none();
                let worst = watch.leading(&sighting).into_iter().max_by(|a, b| {
                    let [is_a_now, is_b_now] = [a, b].map(|one| sign.hull.end.since(one.span.end) <= watch.pace.window);
                    is_a_now.cmp(&is_b_now).then(a.size.total_cmp(&b.size))
                });
                let mut members = sign.spans.iter().filter_map(|(member, _)| *member);
                let member = members.find(|link| worst.is_some_and(|part| part.name() == link.name));
                let source = detail.map(|(answer, detail)| (answer, of_member(detail, member)));
                let source = source.filter(|(_, detail)| shows_it(detail));
                // An answer that reaches far past the end of a crowd no longer shows what made it.
                let is_over = watch.now.since(sign.hull.end) > watch.pace.fresh;
                let is_told =
                    watch.finding(&sighting).is_some_and(|one| kind == FindingKind::Full && !one.memory.provisional);
                let source = source.filter(|_| !(is_over && is_told));
                let source = source.or(is_new.then(|| (self.answer, of_member(direction, member))));
                all.push(Sighting {
                    headline: source.map(|(answer, direction)| headline(kind, answer, &direction, member)),
                    accepted: accepted.clone(),
                    has_victims,
                    proven,
                    ..sighting
                });
            }
        }
        all
    }

    /// The keys of the subjects that this look can neither confirm nor clear.
    pub fn unseen(&self, watch: &Watch) -> Vec<String> {
        let fresh = watch.fresh(&self.subject(watch, FindingKind::Down, None));
        let is_stale = |way: &Direction| way.measured_bytes.is_none() || watch.now.since(way.end) > fresh;
        let mut keys = Vec::new();
        for direction in &self.answer.directions {
            // Only the sending port knows what it dropped, and the far one may be measuring in its place.
            let is_unheard = direction.dropped_frames.is_none() && direction.measured_at.is_some();
            let in_transit = self.subject(watch, FindingKind::LossInTransit, Some(direction));
            let is_stalled = self.stalled_at(&in_transit, direction, watch).is_some();
            let kinds = [
                (FindingKind::Full, is_unheard && direction.condition == Condition::Full),
                (FindingKind::Lossy, is_unheard),
                (FindingKind::LossInTransit, direction.transit.is_none() || is_stalled),
                (FindingKind::Gap, direction.verdict == Verdict::Unknown),
                (FindingKind::Overclaimed, direction.verdict == Verdict::Unknown),
                (FindingKind::Rerouted, direction.claimed_bytes.is_none()),
            ];
            let unseen = kinds.into_iter().filter(|(_, unknown)| is_stale(direction) || *unknown);
            keys.extend(unseen.map(|(kind, _)| self.subject(watch, kind, Some(direction)).key()));
        }
        let is_down = |way: &Direction| way.down.last().is_some_and(|span| watch.now.since(span.end) <= fresh);
        let is_unmeasured = self.answer.directions.iter().all(is_stale);
        let kinds = [
            (FindingKind::Down, is_unmeasured),
            (FindingKind::Degraded, is_unmeasured || self.answer.directions.iter().any(is_down)),
        ];
        keys.extend(
            kinds.into_iter().filter(|(_, unseen)| *unseen).map(|(kind, _)| self.subject(watch, kind, None).key()),
        );
        keys
    }
}
