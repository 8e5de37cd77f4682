//! Names the traffic that no agent claims, from the flow samples of a record that agree with their counter.

use std::collections::BTreeSet;
use std::time::Duration;

use super::flow_reasons;
use crate::answer::flows::{Agreement, Amount, Discard, Ends, Flow, FlowCheck, Mismatch, OnMember, Victim};
use crate::answer::{Direction, Verdict};
use crate::flows::check::{Comparison, IN_A_SPAN};
use crate::flows::points::{Spot, Talker};
use crate::flows::record::{FlowRecord, PointRecord};
use crate::model::flow_sample::Conversation;
use crate::model::ranking::{Ranked, Ranking};
use crate::model::series::whole;
use crate::summary::record::Way;

const LISTED: usize = 20;
const ON_A_MEMBER: usize = 5;
/// With fewer samples an error does not hold.
const TO_NAME: f64 = 10.0;
/// A conversation is listed if it has this share of the link's bytes.
const WORTH_NAMING: f64 = 0.001;
/// Books that balance have their flows listed if this share is unclaimed.
const WORTH_A_LIST: f64 = 0.05;
/// The minutes that differ from the counter may have this share of the bytes. They are left out.
const OFF_AT_TIMES: f64 = 0.1;
/// No figure is better than this: framing is known no more exactly.
const LEAST_ERROR: f64 = 0.005;

fn agreement(point: &PointRecord) -> Agreement {
    let PointRecord { agreeing, differing, .. } = point;
    let size = |one: &Comparison| one.counted.max(one.sampled.bytes);
    if size(differing) > (size(differing) + size(agreeing)) * OFF_AT_TIMES || !agreeing.agrees(IN_A_SPAN) {
        if point.rate.is_none() { Agreement::NoRate } else { Agreement::Differs }
    } else if !agreeing.is_telling() {
        Agreement::TooFew
    } else {
        Agreement::Agrees
    }
}

type Point<'a> = (&'a Spot, &'a PointRecord);

/// One for each member, of those that agree: the ones that cover the most, and then the most trusted.
fn chosen(record: &FlowRecord) -> Vec<Point<'_>> {
    let mut points: Vec<Point> = record.points.iter().filter(|(_, one)| agreement(one) == Agreement::Agrees).collect();
    let longest = points.iter().map(|(_, one)| one.covered.seconds).fold(0.0, f64::max);
    points.sort_by_key(|(_, one)| (one.covered.seconds < longest * 0.9, one.members.len()));
    let mut shown = BTreeSet::new();
    points.retain(|(_, one)| {
        let is_new = one.members.iter().all(|member| !shown.contains(member));
        shown.extend(one.members.iter().filter(|_| is_new));
        is_new
    });
    points
}

/// The ports of which no view agrees and some view differs, each with the view that has the most samples.
fn mismatched(record: &FlowRecord) -> Vec<Point<'_>> {
    let is_in_order =
        |port: &str| record.points.iter().any(|(spot, one)| spot.port == port && agreement(one) == Agreement::Agrees);
    let differs = |(spot, one): &Point| agreement(one) != Agreement::TooFew && !is_in_order(&spot.port);
    let mut points: Vec<Point> = record.points.iter().filter(differs).collect();
    let bytes = |one: &PointRecord| one.agreeing.sampled.bytes + one.differing.sampled.bytes;
    points.sort_by(|a, b| a.0.port.cmp(&b.0.port).then(bytes(b.1).total_cmp(&bytes(a.1))));
    points.dedup_by_key(|(spot, _)| &spot.port);
    points
}

fn mismatch((spot, point): Point) -> Mismatch {
    let mut shown = point.differing;
    if shown.seconds == 0.0 {
        shown = point.agreeing;
    }
    let then = shown.sampled.frames / shown.sampled.samples;
    let is_another = |rate: u32| (then / f64::from(rate) - 1.0).abs() > 0.1;
    let new_rate = point.rate.filter(|&rate| is_another(rate));
    let reason = flow_reasons::mismatch(spot, point, &shown, new_rate);
    Mismatch {
        port: spot.port.clone(),
        state: agreement(point),
        ratio: shown.ratio(),
        reason,
        is_past: new_rate.is_some(),
    }
}

fn ends(record: &FlowRecord, one: &Conversation) -> Ends {
    Ends {
        source: one.source,
        destination: one.destination,
        source_name: record.names.get(&one.source).cloned(),
        destination_name: record.names.get(&one.destination).cloned(),
        protocol: one.service.protocol_name(),
        port: one.service.known_port(),
        service: one.service.to_string(),
    }
}

/// The share by which all of some points' figures may be out, other than by chance.
fn common_error(points: &[Point], window: Duration) -> f64 {
    let sampled: f64 = points.iter().map(|(_, one)| one.covered.sampled.bytes).sum();
    let unexplained: f64 = points.iter().map(|(_, one)| one.agreeing.unexplained(1.96)).sum();
    // A record that runs over an end of the span is spread evenly, which its packets need not have been.
    let spread = |(_, one): &Point| {
        let length = one.exporting.length.saturating_sub(window * 2);
        (length.as_secs_f64() / one.covered.seconds).min(1.0) / 4.0
    };
    (unexplained / sampled.max(1.0)).hypot(points.iter().map(spread).fold(LEAST_ERROR, f64::max))
}

/// The share of a link's bytes that the samples of `points` are of.
fn covered(way: &Way, points: &[Point]) -> f64 {
    let shown = |(_, one): &Point| {
        let members = way.members.iter().filter(|member| one.members.contains(&member.ends[0]));
        let measured = members.filter_map(|member| member.bytes).reduce(u64::saturating_add).unwrap_or(way.usage.bytes);
        // The port that was sampled need not be the one that measured, and their counters are read at other moments.
        let is_throughout = one.covered.seconds >= way.usage.time.as_secs_f64() * 0.995;
        (if is_throughout { measured as f64 } else { one.covered.counted }) - one.awaited()
    };
    (points.iter().map(shown).sum::<f64>() / way.usage.bytes.max(1) as f64).clamp(f64::MIN_POSITIVE, 1.0)
}

/// Those with enough samples, largest first. Each may have twice its part of the bytes that were not `covered`.
fn amounts(
    talkers: &Ranking<Talker>,
    common_error: f64,
    covered: f64,
    all: f64,
) -> impl Iterator<Item = (&Talker, Amount)> {
    let amount = move |Ranked { estimate, folded, .. }: &Ranked<Talker>| {
        let unseen = (1.0 - covered) * all.min(estimate.bytes * 2.0 / covered);
        let by_chance = estimate.error().hypot(estimate.bytes * common_error);
        Amount { bytes: whole(estimate.bytes), error_bytes: whole(by_chance + folded + unseen) }
    };
    talkers.ranked().into_iter().filter(|one| one.estimate.samples >= TO_NAME).map(move |one| (one.key, amount(&one)))
}

/// If they add up to more than was unclaimed, agents claim some of them under other addresses. Only a flow that is larger
/// than that excess is then sure to have a part in the gap.
fn hold_to_the_gap(flows: &mut Vec<Flow>, room: u64) {
    let sum: u64 = flows.iter().map(|flow| flow.amount.bytes).sum();
    let error = flows.iter().map(|flow| flow.amount.error_bytes as f64).fold(0.0, f64::hypot);
    if sum.saturating_sub(room) > whole(error * 2.0) {
        let excess = sum - room;
        flows.retain(|flow| flow.amount.bytes.saturating_sub(flow.amount.error_bytes) > excess);
        for Flow { amount, .. } in flows {
            *amount = Amount { bytes: amount.bytes - excess / 2, error_bytes: amount.error_bytes + excess / 2 };
        }
    }
}

fn unclaimed(direction: &Direction, way: &Way, points: &[Point], window: Duration) -> Vec<Flow> {
    let has_claims = way.claimed.bytes > 0;
    // The tolerance is a share of the capacity, so on a quiet link it can hold much of the traffic.
    let surely = direction.unclaimed_bytes.unwrap_or(0) as f64 - direction.uncertainty_bytes.unwrap_or(0) as f64;
    let is_tolerated = direction.verdict == Verdict::Balanced && surely > way.usage.bytes as f64 * WORTH_A_LIST;
    if has_claims && !is_tolerated && !matches!(direction.verdict, Verdict::Gap | Verdict::Unknown) {
        return Vec::new();
    }
    let mut talkers = Ranking::default();
    points.iter().for_each(|(_, one)| talkers.merge(&one.talkers, 1.0));
    let least = whole(way.usage.bytes as f64 * WORTH_NAMING);
    let flow = |(talker, amount): (&Talker, Amount)| Some(Flow { ends: ends(&way.flows, talker.unclaimed()?), amount });
    let all = amounts(&talkers, common_error(points, window), covered(way, points), way.usage.bytes as f64);
    let all = all.filter(|(_, amount)| amount.bytes >= least);
    let mut flows: Vec<Flow> = all.filter_map(flow).collect();
    if has_claims {
        let allowed: f64 = points.iter().map(|(_, one)| one.covered.dropped).sum();
        let room =
            way.usage.bytes.saturating_add(direction.uncertainty_bytes.unwrap_or(0)).saturating_add(whole(allowed));
        hold_to_the_gap(&mut flows, room.saturating_sub(way.claimed.bytes));
    }
    flows.truncate(LISTED);
    flows
}

fn on_member(record: &FlowRecord, point: Point, window: Duration) -> Vec<OnMember> {
    let one = |(talker, amount): (&Talker, Amount)| match talker {
        Talker::Unclaimed(own) => OnMember { unclaimed: Some(ends(record, own)), amount, ..OnMember::default() },
        Talker::Claimed(own) => OnMember {
            host: Some(own.host.clone()),
            user: own.user.clone(),
            program: own.program.clone(),
            workload: own.workload.clone(),
            unclaimed: None,
            amount,
        },
    };
    amounts(&point.1.while_full, common_error(&[point], window), 1.0, 0.0).take(ON_A_MEMBER).map(one).collect()
}

fn discards(record: &FlowRecord) -> Vec<Discard> {
    let discard = |((port, reason), victims): (&(String, String), &Ranking<Conversation>)| {
        let victim =
            |one: Ranked<Conversation>| Victim { ends: ends(record, one.key), packets: whole(one.estimate.samples) };
        let mut listed: Vec<Victim> = victims.ranked().into_iter().map(victim).collect();
        listed.sort_by_key(|victim| std::cmp::Reverse(victim.packets));
        listed.truncate(ON_A_MEMBER);
        Discard { port: port.clone(), reason: reason.clone(), packets: whole(victims.total().samples), victims: listed }
    };
    let mut all: Vec<Discard> = record.discards.iter().map(discard).collect();
    all.sort_by_key(|one| std::cmp::Reverse(one.packets));
    all.truncate(LISTED);
    all
}

/// `direction` has its verdict and its members.
pub(super) fn add(direction: &mut Direction, way: &Way, window: Duration) {
    let record = &way.flows;
    direction.discards = discards(record);
    let is_sampled = |one: &PointRecord| one.covered.sampled.samples + one.differing.sampled.samples > 0.0;
    if !record.points.values().any(is_sampled) {
        return;
    }
    let (points, mismatched) = (chosen(record), mismatched(record));
    let is_shown = |member: &String| points.iter().any(|(_, one)| one.members.contains(member));
    let fault = mismatched.iter().find(|(_, one)| !one.members.iter().all(is_shown)).copied().map(mismatch);
    let mut check = FlowCheck {
        state: Agreement::TooFew,
        ratio: None,
        reason: flow_reasons::too_few(record),
        sampled_at: Vec::new(),
        covered: 0.0,
        mismatches: mismatched.iter().copied().map(mismatch).collect(),
    };
    if let Some(Mismatch { state, ratio, reason, .. }) = fault {
        check = FlowCheck { state, ratio, reason, ..check };
    } else if !points.is_empty() {
        let sum = |of: fn(&PointRecord) -> f64| points.iter().map(|(_, one)| of(one)).sum::<f64>();
        let ratio = sum(|one| one.agreeing.sampled.bytes) / sum(|one| one.agreeing.counted).max(1.0);
        check.state = Agreement::Agrees;
        check.ratio = Some(ratio);
        check.covered = covered(way, &points);
        check.sampled_at = points.iter().map(|(spot, _)| spot.port.clone()).collect();
        check.reason = flow_reasons::agreement(&check, ratio, points[0].1);
        direction.unclaimed_flows = unclaimed(direction, way, &points, window);
        for member in &mut direction.members {
            let own = points.iter().find(|(_, one)| one.members.contains(&member.from));
            member.while_full = own.map(|&point| on_member(record, point, window)).unwrap_or_default();
        }
    }
    direction.flow_check = Some(check);
}
