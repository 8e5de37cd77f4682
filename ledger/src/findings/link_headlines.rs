//! The summary of a finding about one direction of a link, and the figures in it.

use super::{FindingKind, failovers};
use crate::answer::{ClaimRow, Condition, Confidence, Direction, Explanation, Side, Verdict};
use crate::model::text::{self, count, fit, percent};
use crate::model::time::Span;
use crate::model::traffic::Rate;
use crate::topology::{Link, LinkKind};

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

/// The largest flow, or else ", likely ny-nas3 (ny-leaf7:Et12, no agent)", if that is certain enough to act on.
fn suspect(direction: &Direction) -> String {
    if let Some(flow) = direction.leading_flow() {
        return format!(", {} {}", if direction.unclaimed_flows.len() > 1 { "largest" } else { "from" }, flow.words());
    }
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
    let failover = direction.failover().and_then(|one| Some((one.rate(), one.detour.down.as_ref()?)));
    let who = match largest {
        _ if let Some((rate, down)) = failover => {
            format!("it took {} from {}, which is down", text::rate(rate), fit(down, 40))
        }
        _ if !direction.missed_members().is_empty() => "the rest cannot carry its traffic".into(),
        _ if those(Condition::Ok) > 0 && those(Condition::Full) > 0 => {
            let largest = direction.members.iter().find_map(|member| member.while_full.first());
            let largest = largest.map(|one| format!("; largest there: {}", fit(&one.words(), 96))).unwrap_or_default();
            format!("only {} of {all} members; the load is uneven{largest}", those(Condition::Full))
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
    let moved = direction.burdens().next().filter(|_| failover.is_none()).map(|one| {
        format!("{} was rerouted here from {}", text::rate(one.rate()), fit(&one.detour.usual.join(" then "), 40))
    });
    [members, moved, Some(who), victims].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The rate of a gap or an overclaim while it was proven.
pub fn difference(direction: &Direction) -> Option<Rate> {
    let (proof, estimate) = (direction.proof?, direction.unclaimed_bytes.unwrap_or(0));
    let estimate = if direction.verdict == Verdict::Gap { estimate.max(0) } else { estimate.min(0) }.unsigned_abs();
    // The estimate is of the whole span, and may hold bytes from outside the proof.
    Some(
        Rate::of(proof.bytes, proof.span.duration())
            .max(Rate::of(estimate, Span::new(direction.start, direction.end).duration())),
    )
}

/// The share of the span from the first to the last of `spans`, by which a share of all of it is diluted.
fn dilution(direction: &Direction, spans: impl IntoIterator<Item = Span>) -> f64 {
    let whole = spans.into_iter().reduce(Span::hull);
    whole.map_or(1.0, |whole| (whole.seconds() / direction.seconds.max(0.001)).clamp(0.001, 1.0))
}

/// Of the frames that came to the sending port, from its first drops to its last.
pub fn dropped_share(direction: &Direction) -> f64 {
    let dropped = direction.dropped_frames.unwrap_or(0) as f64;
    let sent = direction.measured_frames.unwrap_or(0) as f64 * dilution(direction, direction.lossy.iter().copied());
    dropped / (dropped + sent).max(1.0)
}

/// Of the bytes that were sent while some were lost in transit.
pub fn lost_share(direction: &Direction) -> f64 {
    let transit = direction.transit.unwrap_or_default();
    let sent = direction.measured_bytes.unwrap_or(0) as f64 * dilution(direction, transit.during);
    (transit.lost_bytes as f64 / sent.max(1.0)).min(1.0)
}

/// "call carrier, circuit WAN-0042".
pub fn next_step(kind: LinkKind, circuit: Option<&String>) -> String {
    let circuit = circuit.map(|circuit| format!(", circuit {}", fit(circuit, 40))).unwrap_or_default();
    format!("{}{circuit}", if kind == LinkKind::Wan { "call carrier" } else { "check the optics" })
}

/// `member` is the one of a bundle that `direction` is of.
pub fn headline(kind: FindingKind, answer: &Explanation, direction: &Direction, member: Option<&Link>) -> [String; 2] {
    let link = member.filter(|_| !answer.uplinks_of.is_empty()).map_or(&answer.link, |link| &link.name);
    let name = format!("{} {}", fit(link, 64), fit(&direction.way().replace(' ', ""), 40));
    let rate = difference(direction).unwrap_or_default();
    let of_capacity =
        direction.capacity_bps.map(|all| format!(" ({} of capacity)", percent(rate.0 as f64 / all as f64)));
    let size = format!("{}{}", text::rate(rate), of_capacity.unwrap_or_default());
    match kind {
        FindingKind::Full => {
            let dropping = if direction.dropped_frames > Some(0) { ", dropping" } else { "" };
            [format!("{name} FULL "), format!("{dropping}: {}", filler(direction))]
        }
        FindingKind::Lossy => {
            let load = direction.utilisation.map(|load| format!(" at {} load", percent(load))).unwrap_or_default();
            let port = fit(&direction.from, 48);
            [format!("{name} LOSSY "), format!(": {port} drops {}{load}", percent(dropped_share(direction)))]
        }
        FindingKind::LossInTransit => {
            let lost = lost_share(direction);
            let load = direction.utilisation.map(|load| format!(" at {} load", percent(load))).unwrap_or_default();
            let step = next_step(answer.kind, member.map_or(answer.circuits.first(), |link| link.circuit.as_ref()));
            let on = member.map(|link| format!(" on member {}", fit(&link.name, 40))).unwrap_or_default();
            [format!("{name} losing {} in transit for ", percent(lost)), format!("{on}{load}: {step}")]
        }
        FindingKind::Gap => {
            let hint = match answer.kind {
                _ if direction.suggestion.is_some() => "; may be undeclared encapsulation".into(),
                _ if answer.is_shared() || direction.leading_flow().is_some() => suspect(direction),
                _ => String::new(),
            };
            [format!("{name} GAP "), format!(": {size} unclaimed{hint}")]
        }
        FindingKind::Rerouted => {
            let largest = failovers::moved_by_choice(&answer.link, direction).next();
            let moved = largest.map(|one| {
                let (rate, path) = (text::rate(one.rate()), fit(&one.detour.path(), 64));
                format!(": {rate} of {} goes by {path}", fit(&one.detour.way().replace(' ', ""), 40))
            });
            [format!("{name} REROUTED "), moved.unwrap_or_default()]
        }
        _ => [format!("{name} OVERCLAIMED "), format!(": agents claim {size} more than the port counts")],
    }
}
