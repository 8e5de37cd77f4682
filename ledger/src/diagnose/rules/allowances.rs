//! The limits that a cloud sets on an instance's network.
//!
//! Past the limits on bandwidth and packets, packets are queued or dropped, and the counters do not say which. Past
//! those on connections and link-local requests they are dropped.

use super::losses::Taken;
use super::{Case, Inquiry, describe, queues};
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::{Nic, Signal};
use crate::model::text::{count, number, percent};
use crate::model::time::Span;

/// Signs of loss must be this many times as frequent while the counter rose as at other times.
const STANDS_OUT: f64 = 3.0;

/// The host's TCP repairing loss in the same seconds, and much less in the others.
fn repairs(case: &Case, exceeded: &Taken, signal: Signal) -> Option<Step> {
    let all = case.vitals.rises.iter().filter(|rise| rise.signal == signal);
    let (during, apart): (Vec<_>, Vec<_>) = all.partition(|rise| exceeded.is_near(rise.span));
    let seconds =
        |spans: &[&crate::model::host_health::Rise]| spans.iter().map(|rise| rise.span.seconds()).sum::<f64>();
    let (during, busy) = (Taken(during), seconds(&exceeded.0));
    // A run that goes on far beyond those seconds is the host's usual state, unless its worst second towers over it.
    let usual = (Taken(apart).total() as f64 / (case.span.seconds() - busy).max(1.0))
        .max(if seconds(&during.0) > busy + 10.0 { during.total() as f64 / seconds(&during.0) } else { 0.0 });
    let worst = during.worst().filter(|worst| {
        worst.worst >= crate::model::host_health::fault::FEWEST && worst.worst as f64 >= usual * STANDS_OUT
    })?;
    let what = if signal == Signal::Retransmitted { "resent" } else { "received out of order" };
    let text = format!("TCP {what} {} in the same seconds, so some were dropped", count(during.total(), "segment"));
    Some(Step {
        counter: Some(worst.counter.clone()),
        value: Some(during.total()),
        ..Step::seen(during.span().start.max(exceeded.span().start), text)
    })
}

fn shaped(inquiry: &mut Inquiry, nic: &Nic, kind: CauseKind, signals: &[Signal]) {
    let (case, name, in_packets) = (inquiry.case, &nic.name, kind == CauseKind::PpsAllowance);
    let exceeded = inquiry.losses.take(Some(name), |rise| signals.contains(&rise.signal));
    let Some(worst) = exceeded.worst() else { return };
    let (inbound, outbound) =
        (worst.signal != Signal::BandwidthOutExceeded, worst.signal != Signal::BandwidthInExceeded);
    let limit = match (inbound, outbound) {
        (true, true) => "packets a second",
        (true, false) => "inbound bandwidth",
        _ => "outbound bandwidth",
    };
    let bursts = nic
        .bursts
        .iter()
        .filter(|burst| burst.in_packets == in_packets && if burst.outbound { outbound } else { inbound });
    let burst = bursts.filter(|burst| exceeded.is_near(burst.span)).max_by_key(|burst| burst.peak);
    let mut evidence: Vec<Step> = burst.map(|burst| queues::burst_step(nic, burst)).into_iter().collect();
    evidence.extend(exceeded.steps(case.basis, |_| "packets were queued or dropped".into()));
    if burst.is_none() {
        let text = "at a low average rate this is likely bursts: the limit applies over far less than a second";
        evidence.push(Step::inferred(exceeded.span().start, text));
    }
    evidence.extend(queues::spread_step(nic, exceeded.span()).filter(|_| in_packets));

    let timed = case.basis == Basis::Samples;
    let dropped = inquiry.losses.take(Some(name), |rise| {
        let same_way = (inbound && rise.signal == Signal::DroppedIn) || (outbound && rise.signal == Signal::DroppedOut);
        timed && same_way && exceeded.is_near(rise.span)
    });
    let mut proof = dropped.steps(case.basis, |_| "the device dropped packets in the same seconds".into());
    proof.extend(repairs(case, &exceeded, Signal::OutOfOrder).filter(|_| inbound));
    proof.extend(repairs(case, &exceeded, Signal::Retransmitted).filter(|_| outbound));
    let loss = if proof.is_empty() { Loss::Possible } else { Loss::Seen };
    evidence.extend(proof);

    let owner = burst.and_then(|burst| burst.owner.clone());
    let is_burst = burst.is_some_and(|burst| burst.peak / 2 >= burst.mean);
    let who = owner.as_ref().map_or("traffic".into(), describe);
    let packets = count(exceeded.total(), "packet");
    inquiry.chains.push(vec![Cause {
        summary: format!("{}{who} went over the instance's allowance of {limit}", if is_burst { "bursts of " } else { "" }),
        effect: match loss {
            Loss::Seen => format!("{name} had {packets} queued or dropped, and some were LOST"),
            _ => format!("{name} had {packets} QUEUED OR DROPPED; nothing shows that any was lost"),
        },
        interface: Some(name.clone()),
        loss,
        dropped: (!dropped.0.is_empty()).then(|| dropped.total()),
        owner,
        evidence,
        remedy: match in_packets {
            true => "Send fewer, larger packets and avoid IP fragments, spread flows over all queues, or take a larger instance.",
            false if inbound => "Pace the senders or lower the receiver's parallelism, or take an instance with more bandwidth.",
            false => "Pace the sender (the fq qdisc with maxrate, or SO_MAX_PACING_RATE), or take an instance with more bandwidth.",
        }
        .into(),
        ..Cause::during(kind, exceeded.spans())
    }]);
}

const CONNTRACK_REMEDY: &str = "Reuse connections, shorten the security group's idle timeouts, open its rules both ways so that \
                                flows are not tracked, or take a larger instance.";

fn refused(inquiry: &mut Inquiry, nic: &Nic, kind: CauseKind) -> bool {
    let (signal, summary, remedy) = match kind {
        CauseKind::ConntrackAllowance => {
            (Signal::ConntrackExceeded, "the instance's allowance of tracked connections ran out", CONNTRACK_REMEDY)
        }
        _ => (
            Signal::LinkLocalExceeded,
            "too many requests went to link-local services: DNS, instance metadata and time",
            "Cache DNS on the host (NodeLocal DNSCache, a lower ndots), and cache metadata and credentials.",
        ),
    };
    let exceeded = inquiry.losses.take(Some(&nic.name), |rise| rise.signal == signal);
    if exceeded.0.is_empty() {
        return false;
    }
    let mut evidence = Vec::new();
    if let Some(left) = nic.conntrack.filter(|left| kind == CauseKind::ConntrackAllowance && left.is_low()) {
        evidence
            .push(Step::seen(left.at, format!("as few as {} could still be tracked", count(left.least, "connection"))));
    }
    evidence.extend(exceeded.steps(inquiry.case.basis, |_| "packets were dropped".into()));
    inquiry.chains.push(vec![Cause {
        summary: summary.into(),
        effect: format!("{} had {} DROPPED", nic.name, count(exceeded.total(), "packet")),
        interface: Some(nic.name.clone()),
        dropped: Some(exceeded.total()),
        evidence,
        remedy: remedy.into(),
        ..Cause::during(kind, exceeded.spans())
    }]);
    true
}

pub fn find(inquiry: &mut Inquiry, nic: &Nic) {
    shaped(inquiry, nic, CauseKind::BandwidthAllowance, &[Signal::BandwidthInExceeded]);
    shaped(inquiry, nic, CauseKind::BandwidthAllowance, &[Signal::BandwidthOutExceeded]);
    shaped(inquiry, nic, CauseKind::PpsAllowance, &[Signal::PpsExceeded]);
    refused(inquiry, nic, CauseKind::LinklocalAllowance);
    let ran_out = refused(inquiry, nic, CauseKind::ConntrackAllowance);
    if let Some(left) = nic.conntrack.filter(|left| left.is_low() && !ran_out) {
        let fall = match left.most > left.least {
            true => {
                format!(", {} of the {} seen before", percent(left.least as f64 / left.most as f64), number(left.most))
            }
            false => String::new(),
        };
        let text = format!("conntrack_allowance_available is {}{fall}", number(left.least));
        inquiry.warnings.push(Cause {
            summary: format!("only {} more can be tracked on {}", count(left.least, "connection"), nic.name),
            effect: "the allowance of tracked connections is RUNNING OUT".into(),
            interface: Some(nic.name.clone()),
            loss: Loss::None,
            evidence: vec![Step { value: Some(left.least), ..Step::seen(left.at, text) }],
            remedy: CONNTRACK_REMEDY.into(),
            ..Cause::new(CauseKind::ConntrackAllowance, Span::new(left.at - super::losses::SLACK, left.at))
        });
    }
}
