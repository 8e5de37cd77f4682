//! What a link's books show that is worth a finding.

use super::silence::{self, Silence};
use super::{FindingKind, Part, Severity, Sighting, Subject, Watch};
use crate::answer::{ClaimRow, Condition, Confidence, Direction, Explanation, Side, Verdict};
use crate::model::text::{self, count, fit, percent};
use crate::model::time::Span;
use crate::model::traffic::Rate;
use crate::topology::LinkKind;
use crate::topology::{Bundle, Topology};

/// "u1001 rsync job 884213 (new)".
fn owner(row: &ClaimRow) -> String {
    let names = [
        Some(fit(row.owner.who(), 24)),
        Some(if row.owners > 1 && row.owner.program.is_none() {
            count(row.owners, "workload")
        } else {
            fit(&row.owner.what(), 24)
        }),
        row.owner.workload().map(|name| fit(&name, 32)),
    ];
    let names: Vec<String> = names.into_iter().flatten().collect();
    format!(
        "{}{}",
        names.join(" "),
        if row.served {
            " (serving others)"
        } else if row.new {
            " (new)"
        } else {
            ""
        }
    )
}

/// ", likely ny-nas3 (ny-leaf7:Et12, no agent)", if that is certain enough to act on.
fn suspect(direction: &Direction) -> String {
    let strong = direction.suspects.iter().find(|one| one.confidence == Confidence::Strong);
    strong.map_or(", source not known".into(), |one| {
        let (verb, at) = (if one.side == Side::Sending { "likely" } else { "likely to" }, &one.occupant);
        let agent = if at.has_agent { "past its agent" } else { "no agent" };
        match &at.name {
            Some(name) => format!(", {verb} {} ({}, {agent})", fit(name, 32), fit(&at.port, 40)),
            None => format!(", {verb} {} ({agent})", fit(&at.port, 40)),
        }
    })
}

/// Who or what fills it. Nobody is named whom the books do not support.
fn filler(direction: &Direction) -> String {
    let those = |wanted| direction.members.iter().filter(|member| member.condition == wanted).count();
    let (down, all) = (those(Condition::Down), direction.members.len());
    let full = direction.while_full.clone().unwrap_or_default();
    let largest = direction.culprit().filter(|row| row.owner.is_named());
    let unclaimed = full.unclaimed_bytes();
    let who = match largest {
        _ if those(Condition::Ok) > 0 && those(Condition::Full) > 0 => {
            format!("only {} of {all} members; the load is uneven", those(Condition::Full))
        }
        _ if direction.verdict == Verdict::Gap && largest.is_none_or(|row| row.bytes < unclaimed) => {
            format!("{} unclaimed{}", percent(full.share(unclaimed)), suspect(direction))
        }
        _ if !matches!(direction.verdict, Verdict::Balanced | Verdict::Gap) => "owner not known".into(),
        Some(row) if full.share(row.bytes) >= 0.2 => format!("{} {}", percent(full.share(row.bytes)), owner(row)),
        _ => "no one owner has a fifth of it".into(),
    };
    let members = (down > 0).then(|| format!("{down} of {all} members down"));
    let victims =
        (!direction.squeezed.is_empty()).then(|| format!("{} squeezed", count(direction.squeezed.len(), "workload")));
    [members, Some(who), victims].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The rate of a gap or an overclaim while it was proven.
fn difference(direction: &Direction) -> Option<Rate> {
    let (proof, estimate) = (direction.proof?, direction.unclaimed_bytes.unwrap_or(0));
    let estimate = if direction.verdict == Verdict::Gap { estimate.max(0) } else { estimate.min(0) }.unsigned_abs();
    // The estimate is of the whole span, and may hold bytes from outside the proof.
    Some(
        Rate::of(proof.bytes, proof.span.duration())
            .max(Rate::of(estimate, Span::new(direction.start, direction.end).duration())),
    )
}

fn headline(kind: FindingKind, answer: &Explanation, direction: &Direction) -> [String; 2] {
    let name = format!("{} {}", fit(&answer.link, 32), fit(&direction.way().replace(' ', ""), 40));
    let rate = difference(direction).unwrap_or_default();
    let of_capacity =
        direction.capacity_bps.map(|all| format!(" ({} of capacity)", percent(rate.0 as f64 / all as f64)));
    let size = format!("{}{}", text::rate(rate), of_capacity.unwrap_or_default());
    match kind {
        FindingKind::Full => {
            let dropping = if direction.dropped_frames > Some(0) { ", dropping" } else { "" };
            [format!("{name} FULL "), format!("{dropping}: {}", filler(direction))]
        }
        FindingKind::LossInTransit => {
            let lost = direction.transit.unwrap_or_default().lost_bytes as f64
                / direction.measured_bytes.unwrap_or(0).max(1) as f64;
            let load = direction.utilisation.map(|load| format!(" at {} load", percent(load))).unwrap_or_default();
            let circuit =
                answer.circuits.first().map(|circuit| format!(", circuit {}", fit(circuit, 40))).unwrap_or_default();
            let step = if answer.kind == LinkKind::Wan { "call carrier" } else { "check the optics" };
            [format!("{name} losing {} in transit for ", percent(lost)), format!("{load}: {step}{circuit}")]
        }
        FindingKind::Gap => {
            let hint = match answer.kind {
                _ if direction.suggestion.is_some() => "; may be undeclared encapsulation".into(),
                LinkKind::Wan => suspect(direction),
                _ => String::new(),
            };
            [format!("{name} GAP "), format!(": {size} unclaimed{hint}")]
        }
        _ => [format!("{name} OVERCLAIMED "), format!(": agents claim {size} more than the port counts")],
    }
}

/// One link in the latest look.
pub struct Look<'a> {
    pub topology: &'a Topology,
    pub bundle: &'a Bundle,
    pub answer: &'a Explanation,
}

impl Look<'_> {
    fn subject(&self, watch: &Watch, kind: FindingKind, direction: &Direction) -> Subject {
        let names = [&self.bundle.name].into_iter().chain(self.bundle.members.iter().map(|link| &link.name));
        let of_ports = self
            .bundle
            .members
            .iter()
            .flat_map(|link| link.switch_ports())
            .filter_map(|port| self.topology.ports.get(port)?.team.as_ref());
        let team = names.filter_map(|name| watch.policy.owners.get(name)).chain(of_ports).next().cloned();
        Subject {
            kind,
            link: Some(self.bundle.name.clone()),
            from: Some(direction.from.clone()),
            team,
            ..Subject::default()
        }
    }

    /// What may be a finding, each with the number of its direction and when it held.
    fn signs(&self, watch: &Watch) -> Vec<(Subject, usize, Vec<Span>)> {
        let mut signs = Vec::new();
        for (way, direction) in self.answer.directions.iter().enumerate() {
            let books = match direction.verdict {
                Verdict::Gap => Some(FindingKind::Gap),
                Verdict::Overclaimed => Some(FindingKind::Overclaimed),
                _ => None,
            };
            // Sooner than the look as a whole counts as full, so that it is there to take in its gap and its loss.
            let has_filled = direction.condition != Condition::Down
                && direction.full.iter().any(|span| span.duration() >= watch.pace.window * 5 / 2);
            let all = [
                (has_filled || direction.condition == Condition::Full)
                    .then(|| (FindingKind::Full, direction.full.clone())),
                direction.transit.and_then(|transit| Some((FindingKind::LossInTransit, vec![transit.during?]))),
                books.zip(direction.proof).map(|(kind, proof)| (kind, vec![proof.span])),
            ];
            signs.extend(
                all.into_iter().flatten().map(|(kind, spans)| (self.subject(watch, kind, direction), way, spans)),
            );
        }
        signs
    }

    /// The span to explain in full, if any of this link's findings needs that now.
    pub fn to_examine(&self, watch: &Watch) -> Option<Span> {
        let since = |(subject, _, spans): (Subject, usize, Vec<Span>)| {
            let first = spans.first().filter(|_| watch.wants_evidence(&subject))?.start;
            Some(watch.live(&subject).map_or(first, |finding| finding.start))
        };
        // The latest problem's span, so that a gap that is always there does not blur who just filled the link.
        let start = self.signs(watch).into_iter().filter_map(since).max()?;
        Some(Span::new(start.max(watch.now - watch.pace.look * 5), watch.now))
    }

    /// `examined` is the answer for [`Self::to_examine`].
    pub fn sightings(&self, watch: &Watch, examined: Option<&Explanation>) -> Vec<Sighting> {
        let sighting = |(subject, way, spans): (Subject, usize, Vec<Span>)| {
            let (direction, rules, kind) = (&self.answer.directions[way], watch.rules(&subject), subject.kind);
            let detail = examined.map(|answer| (answer, &answer.directions[way]));
            // Victims are known only near the onset, so a finding that had them holds while the link stays full.
            let has_victims = detail.is_some_and(|(_, detail)| !detail.squeezed.is_empty())
                || watch.live(&subject).is_some_and(|finding| finding.memory.had_victims);
            if kind == FindingKind::Full && direction.dropped_frames <= Some(0) && !has_victims {
                return None;
            }
            let (scopes, rate) =
                (silence::of_link(self.topology, self.bundle), difference(direction).unwrap_or_default().0);
            let is_of_books = matches!(kind, FindingKind::Gap | FindingKind::Overclaimed);
            let accepts =
                |silence: &&Silence| is_of_books && silence.accepts(&scopes, &direction.from, rate, watch.now);
            let accepted = watch.silences.iter().find(accepts).map(|silence| silence.id.clone());
            let is_small =
                direction.capacity_bps.is_none_or(|capacity| rate as f64 <= capacity as f64 * rules.gap_share);
            let is_minor = is_of_books && (is_small || accepted.is_some());
            let severity =
                if is_minor { Severity::Info } else { rules.severity(kind, self.answer.kind == LinkKind::Wan) };
            let shows_it = |(_, detail): &(&Explanation, &Direction)| match kind {
                FindingKind::Full => true,
                FindingKind::LossInTransit => detail.transit.is_some_and(|transit| transit.lost_bytes > 0),
                _ => detail.verdict == direction.verdict,
            };
            let headline =
                detail.filter(shows_it).or(watch.live(&subject).is_none().then_some((self.answer, direction)));
            let parts =
                spans.into_iter().map(|span| Part { scopes: scopes.clone(), span, severity, sudden: false }).collect();
            Some(Sighting {
                subject,
                parts,
                headline: headline.map(|(answer, direction)| self::headline(kind, answer, direction)),
                accepted,
                has_victims,
                proven: direction.proof.map_or(0, |proof| proof.bytes),
            })
        };
        self.signs(watch).into_iter().filter_map(sighting).collect()
    }

    /// The keys of the findings that this look can neither confirm nor clear.
    pub fn unseen(&self, watch: &Watch) -> Vec<String> {
        let mut keys = Vec::new();
        for direction in &self.answer.directions {
            let is_stale = direction.measured_bytes.is_none() || watch.now.since(direction.end) > watch.pace.fresh;
            let kinds = [
                (FindingKind::Full, false),
                (FindingKind::LossInTransit, direction.transit.is_none()),
                (FindingKind::Gap, direction.verdict == Verdict::Unknown),
                (FindingKind::Overclaimed, direction.verdict == Verdict::Unknown),
            ];
            let unseen = kinds.into_iter().filter(|(_, unknown)| is_stale || *unknown);
            keys.extend(unseen.map(|(kind, _)| self.subject(watch, kind, direction).key()));
        }
        keys
    }
}
