//! Queues inside the host that overflowed: the receive ring, the backlog and the qdisc. And loss with no reason.

mod unexplained;

pub use unexplained::unexplained;

use super::losses::Taken;
use super::{Inquiry, describe, permille, victims};
use crate::diagnose::diagnosis::{Cause, CauseKind, Step};
use crate::model::host_health::strain::SATURATED;
use crate::model::host_health::{Burst, Nic, Signal};
use crate::model::text::{self, brief, count, number, percent};
use crate::model::time::Span;
use crate::model::traffic::Rate;

/// What a signal's rise means.
pub fn words(nic: &Nic, signal: Signal) -> String {
    let name = &nic.name;
    match signal {
        Signal::RingFull => format!("{name}'s receive ring was full"),
        Signal::PeerDropped => format!("{name}'s receive ring was full, which a veth books at its other end"),
        Signal::NicBufferFull => format!("{name}'s own buffer was full"),
        Signal::NoMemory => format!("{name}'s driver found no memory for receive buffers"),
        Signal::BacklogDropped => "a core's backlog was full".into(),
        Signal::QdiscDropped => format!("{name}'s qdisc was full"),
        Signal::PauseSent => format!("{name} asked the switch to pause"),
        Signal::PauseReceived => format!("the switch told {name} to pause"),
        Signal::Corrupted => format!("{name} received damaged frames"),
        Signal::DroppedOut => format!("{name} dropped packets that it was to send"),
        Signal::Oversized => format!("{name} received frames that were longer than it takes"),
        Signal::BadChecksum => format!("{name} received packets with wrong checksums"),
        Signal::ErrorsIn => format!("{name} counted errors in receiving"),
        Signal::Unmapped => format!("{name} has a counter that is named like drops or errors"),
        _ => format!("{name} dropped received packets"),
    }
}

pub fn burst_step(nic: &Nic, burst: &Burst) -> Step {
    let rate = |rate| if burst.in_packets { format!("{} packets/s", number(rate)) } else { text::rate(Rate(rate)) };
    let load = nic.speed.filter(|_| !burst.in_packets && nic.driver != "veth");
    let load = load.map(|speed| format!(" ({} load)", percent(burst.mean as f64 / speed as f64))).unwrap_or_default();
    let share = if burst.share >= 995 { "all".into() } else { format!("at least {}", permille(burst.share)) };
    let whose = burst.owner.as_ref().map(|owner| format!("; {} had {share} of the peaks", describe(owner)));
    let text = format!(
        "{} {} {} over {}, in a second that averaged {}{load}{}",
        nic.name,
        if burst.outbound { "was given" } else { "received" },
        rate(burst.peak),
        brief(burst.slot),
        rate(burst.mean),
        whose.unwrap_or_default()
    );
    let process = burst.owner.as_ref().map(|owner| owner.what());
    Step { value: Some(burst.peak), process, ..Step::seen(burst.span.start, text) }
}

/// How many receive queues there are, and how evenly they were used.
pub fn spread_step(nic: &Nic, span: Span) -> Option<Step> {
    let queues = nic.queues?;
    let busiest = percent(queues.busiest_packets as f64 / queues.packets as f64);
    let text = match queues.count {
        1 => format!("{} has 1 receive queue", nic.name),
        all => format!(
            "{} has {}; queue {} took {busiest} of the packets",
            nic.name,
            count(all, "receive queue"),
            queues.busiest
        ),
    };
    Some(Step { queue: Some(queues.busiest), value: Some(queues.count.into()), ..Step::seen(span.start, text) })
}

fn peak_during<'a>(nic: &'a Nic, lost: &Taken, outbound: bool, in_packets: bool) -> Option<&'a Burst> {
    let same_kind = nic.bursts.iter().filter(|burst| (burst.outbound, burst.in_packets) == (outbound, in_packets));
    same_kind
        .filter(|burst| lost.0.iter().any(|rise| rise.span.overlap(burst.span).is_some()))
        .max_by_key(|burst| burst.peak)
}

pub fn ring(inquiry: &mut Inquiry, nic: &Nic) {
    let (case, name) = (inquiry.case, &nic.name);
    let signals = [Signal::RingFull, Signal::PeerDropped, Signal::NicBufferFull];
    let lost = inquiry.losses.take(Some(name), |rise| signals.contains(&rise.signal));
    if lost.0.is_empty() {
        return;
    }
    let serves = |core| nic.serving.is_empty() || nic.serving.iter().any(|serving| serving.core == core);
    let saturated =
        case.vitals.strains.iter().find(|s| s.softirq >= SATURATED && serves(s.core) && lost.is_near(s.span));
    let mut evidence: Vec<Step> =
        peak_during(nic, &lost, false, true).map(|burst| burst_step(nic, burst)).into_iter().collect();
    evidence.extend(spread_step(nic, lost.span()).filter(|_| nic.queues.is_some_and(|queues| queues.count > 1)));
    evidence.extend(saturated.map(|strain| {
        let (core, share, squeezed) = (strain.core, permille(strain.softirq), text::times(strain.squeezed));
        let text = format!("core {core} spent {share} of its time receiving, and ran out of budget {squeezed}");
        Step { core: Some(core), ..Step::seen(strain.span.start, text) }
    }));
    evidence.extend(lost.steps(case.basis, |signal| words(nic, signal)));
    let paused = inquiry.losses.take(Some(name), |rise| rise.signal == Signal::PauseSent && lost.is_near(rise.span));
    evidence.extend(paused.steps(case.basis, |signal| words(nic, signal)));
    let typed = nic.typed_name();
    let (why, remedy) = match saturated {
        Some(strain) => (
            format!("packets came faster than core {} could take them", strain.core),
            "Spread the flows over more queues (ethtool -L, -X) or more cores (RPS).".into(),
        ),
        None => (
            format!("packets came faster than the host took them from {name}"),
            format!(
                "Enlarge the ring (`ethtool -G {typed} rx 4096`; `ethtool -g {typed}` shows the most), spread the flows \
                 over more queues, and keep their cores free."
            ),
        ),
    };
    let arrived = Taken(nic.rises.iter().collect()).of(Signal::Arrived);
    let packets = match arrived.total() {
        0 => lost.packets(),
        all => format!("{} of {}", number(lost.total()), count(all, "packet")),
    };
    inquiry.chains.push(vec![Cause {
        summary: why,
        effect: format!("{name} DROPPED {packets}"),
        interface: Some(name.clone()),
        dropped: Some(lost.total()),
        core: saturated.map(|strain| strain.core),
        evidence,
        remedy,
        ..Cause::during(CauseKind::RingOverflow, lost.spans())
    }]);
}

/// The cause for what `nic`'s qdisc dropped, among the losses that are `wanted`.
pub fn qdisc_cause(inquiry: &mut Inquiry, nic: &Nic, wanted: impl Fn(Span) -> bool) -> Option<Cause> {
    let (case, name) = (inquiry.case, &nic.name);
    let lost = inquiry.losses.take(Some(name), |rise| rise.signal == Signal::QdiscDropped && wanted(rise.span));
    let qdisc = &lost.worst()?.counter;
    let burst = peak_during(nic, &lost, true, false);
    let mut evidence: Vec<Step> = burst.map(|burst| burst_step(nic, burst)).into_iter().collect();
    let mut owner = burst.and_then(|burst| burst.owner.clone());
    if let Some((sender, share)) = victims::main_sender(case, name, &lost).filter(|_| owner.is_none()) {
        let text = format!("{} sent {} of the bytes around that time", describe(sender), percent(share));
        evidence.push(Step { process: Some(sender.what()), ..Step::inferred(lost.span().start, text) });
        owner = Some(sender.clone());
    }
    let is_netem = qdisc.starts_with("netem");
    let counted = |signal| if is_netem { format!("{name}'s qdisc dropped them") } else { words(nic, signal) };
    evidence.extend(lost.steps(case.basis, counted));
    let who = owner.as_ref().map_or("the host".into(), describe);
    let (on_purpose, first) = match is_netem {
        true => (", or netem is set to lose packets", "Remove netem if it is left from a test. "),
        false => ("", ""),
    };
    Some(Cause {
        summary: format!("{who} sent faster than {name}'s qdisc drains ({qdisc}){on_purpose}"),
        effect: format!("{name} DROPPED {} on the way out", lost.packets()),
        interface: Some(name.clone()),
        dropped: Some(lost.total()),
        owner,
        evidence,
        remedy: format!(
            "{first}Pace the sender, or raise the qdisc's rate or length: see `tc -s qdisc show dev {}`.",
            nic.typed_name()
        ),
        ..Cause::during(CauseKind::QdiscDrop, lost.spans())
    })
}

pub fn qdisc(inquiry: &mut Inquiry, nic: &Nic) {
    let cause = qdisc_cause(inquiry, nic, |_| true);
    inquiry.chains.extend(cause.map(|cause| vec![cause]));
}

pub fn backlog(inquiry: &mut Inquiry) {
    let lost = inquiry.losses.take(None, |rise| rise.signal == Signal::BacklogDropped);
    let Some(worst) = lost.worst() else { return };
    let whose = worst.place.map_or("a core's".into(), |core| format!("core {core}'s"));
    let mut evidence = lost.steps(inquiry.case.basis, |_| format!("{whose} backlog was full"));
    evidence.iter_mut().for_each(|step| step.core = worst.place);
    inquiry.chains.push(vec![Cause {
        summary: format!("packets were put in {whose} backlog (by RPS, a veth or loopback) faster than it took them"),
        effect: format!("the kernel DROPPED {}", lost.packets()),
        dropped: Some(lost.total()),
        core: worst.place,
        evidence,
        remedy: "Raise net.core.netdev_max_backlog, or let RPS use more cores.".into(),
        ..Cause::during(CauseKind::BacklogOverflow, lost.spans())
    }]);
}
