//! The link between a host and its switch: damaged frames, pauses, and what the switch's port dropped.

use super::losses::{Taken, near};
use super::{Inquiry, PortSide, queues, resets, victims};
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::fault::FEWEST;
use crate::model::host_health::fault::may_matter;
use crate::model::host_health::{Nic, Rise, Signal};
use crate::model::text::{self, count, percent};
use crate::model::time::Span;
use crate::model::traffic::total;

/// Ethernet allows one bit in 10^12 to be wrong, which is about one large frame in 10^8.
const TOLERABLE_DAMAGE: f64 = 1e-7;

fn at_the_port(port: Option<&PortSide>, signal: Signal) -> Taken<'_> {
    Taken(port.into_iter().flat_map(|port| &port.rises).filter(|rise| rise.signal == signal).collect())
}

fn damage(inquiry: &mut Inquiry, nic: &Nic) {
    let (case, name) = (inquiry.case, &nic.name);
    let port = case.port(name);
    let ends = [
        inquiry.losses.take(Some(name), |rise| rise.signal == Signal::Corrupted),
        at_the_port(port, Signal::Corrupted),
    ];
    let is_fault = |end: &Taken| {
        end.total() >= FEWEST
            && end.total() as f64 >= total(end.0.iter().map(|rise| rise.packets)) as f64 * TOLERABLE_DAMAGE
    };
    let damaged = total(ends.iter().map(Taken::total));
    if !ends.iter().any(is_fault) {
        inquiry.notes.extend(
            (damaged > 0).then(|| format!("{name}'s link damaged {}, too few to be a fault", count(damaged, "frame"))),
        );
        return;
    }
    let far = port.map_or("the switch", |port| &port.port);
    let mut evidence = ends[0].steps(case.basis, |signal| queues::words(nic, signal));
    evidence.extend(ends[1].steps(case.basis, |_| format!("{far} received damaged frames")));
    inquiry.chains.push(vec![Cause {
        summary: format!("the cable, an optic or a port between {name} and {far} is faulty"),
        effect: format!("{name}'s link DAMAGED {}", count(damaged, "frame")),
        interface: Some(name.clone()),
        dropped: Some(damaged),
        evidence,
        remedy: format!(
            "Check the light levels (ethtool -m {}) and the FEC setting, then clean or replace the cable and optics.",
            nic.typed_name()
        ),
        ..Cause::during(CauseKind::PhysicalErrors, ends.iter().flat_map(|end| &end.0).map(|rise| rise.span))
    }]);
}

fn pauses(inquiry: &mut Inquiry, nic: &Nic, signal: Signal, behind: &Taken) {
    let (case, name) = (inquiry.case, &nic.name);
    let paused = inquiry.losses.take(Some(name), |rise| rise.signal == signal);
    let storms = if signal == Signal::PauseReceived { resets::storms(case, nic) } else { Vec::new() };
    if paused.0.is_empty() && storms.is_empty() {
        return;
    }
    let mut evidence = paused.steps(case.basis, |signal| queues::words(nic, signal));
    evidence.extend(storms.first().map(|line| {
        let text = format!("a queue timed out, and the driver did not reset: \"{}\"", line.text);
        Step { queue: line.queue, ..Step::seen(line.at, text) }
    }));
    let effect = match paused.total() {
        0 => format!("{name} was PAUSED until a transmit queue timed out"),
        times => format!("{name}'s link was PAUSED {}", text::times(times)),
    };
    let logged = storms.iter().map(|line| Span::new(line.at - resets::WATCHDOG, line.at));
    evidence.extend(behind.steps(case.basis, |_| "the switch dropped what it could not hold meanwhile".into()));
    let (summary, remedy) = match signal {
        Signal::PauseReceived => (
            format!("the switch held {name} back with pause or PFC frames"),
            "The congestion is beyond this host: find the port that the switch is waiting for.",
        ),
        _ => (
            format!("{name} could not pass packets to the host fast enough, and paused the switch"),
            "Check the NIC's PCIe width and NUMA node, and enlarge its receive ring.",
        ),
    };
    let cause = Cause {
        summary,
        effect,
        interface: Some(name.clone()),
        loss: if behind.0.is_empty() { Loss::Possible } else { Loss::Seen },
        dropped: (!behind.0.is_empty()).then(|| behind.total()),
        evidence,
        remedy: remedy.into(),
        ..Cause::during(CauseKind::PauseFrames, paused.spans().chain(logged))
    };
    let backed_up = queues::qdisc_cause(inquiry, nic, |span| signal == Signal::PauseReceived && paused.is_near(span));
    inquiry.chains.push([cause].into_iter().chain(backed_up).collect());
}

fn congestion(inquiry: &mut Inquiry, nic: &Nic, port: &PortSide, lost: &Taken) {
    let (case, name) = (inquiry.case, &nic.name);
    let mut evidence = Vec::new();
    let receiver = victims::main_receiver(case, name, lost);
    if let Some((owner, share)) = receiver {
        let text = format!("{} received {} of the bytes around that time", super::describe(owner), percent(share));
        evidence.push(Step { process: Some(owner.what()), ..Step::inferred(lost.span().start, text) });
    }
    evidence.extend(lost.steps(case.basis, |_| format!("{} dropped packets on their way to {name}", port.port)));
    inquiry.chains.push(vec![Cause {
        summary: format!("more was sent to {name} than {} could pass or hold", port.port),
        effect: format!("the switch DROPPED {} for {name}", lost.packets()),
        interface: Some(name.clone()),
        dropped: Some(lost.total()),
        owner: receiver.map(|(owner, _)| owner.clone()),
        evidence,
        remedy: format!("Have fewer senders at once or pace them, or give the port more buffer. `reconcile explain {}` lists who received.", port.port),
        ..Cause::during(CauseKind::SwitchCongestion, lost.spans())
    }]);
}

pub fn find(inquiry: &mut Inquiry, nic: &Nic) {
    damage(inquiry, nic);
    let port = inquiry.case.port(&nic.name);
    let host_did = |signals: &[Signal], at: &Rise| {
        let same_time = nic.rises.iter().filter(|own| signals.contains(&own.signal) && near(own.span, at.span));
        total(same_time.map(|own| own.total))
    };
    // The far end of a veth is the port itself, so those drops are the host's own, and a device that is away takes
    // nothing from the switch.
    let was_reset = |at: &Rise| {
        inquiry.chains.iter().flatten().any(|cause| {
            cause.resets == Some(1)
                && cause.interface.as_ref() == Some(&nic.name)
                && cause.span().is_some_and(|span| near(span, at.span))
        })
    };
    let is_the_hosts = |at: &Rise| host_did(&[Signal::PeerDropped], at) >= at.total.div_ceil(2) || was_reset(at);
    let dropped =
        at_the_port(port, Signal::DroppedOut).0.into_iter().filter(|rise| may_matter(rise) && !is_the_hosts(rise));
    let open_pauses: Vec<_> = inquiry.losses.open(&nic.name).filter(|rise| rise.signal == Signal::PauseSent).collect();
    let (behind_pauses, rest) = dropped.partition(|at| open_pauses.iter().any(|pause| near(pause.span, at.span)));
    pauses(inquiry, nic, Signal::PauseSent, &Taken(behind_pauses));
    pauses(inquiry, nic, Signal::PauseReceived, &Taken::default());
    if let Some(port) = port.filter(|_| !Vec::<&Rise>::is_empty(&rest)) {
        congestion(inquiry, nic, port, &Taken(rest));
    }
}
