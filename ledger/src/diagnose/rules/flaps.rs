//! A link that went down, and what was lost while it was.

use std::time::Duration;

use super::kernel::Dropped;
use super::losses::{SLACK, Taken, reading};
use super::{Case, Inquiry};
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::reasons::Meaning;
use crate::model::host_health::{Event, KernelDrops, LogLine, Nic, Rise, Signal};
use crate::model::intervals::Intervals;
use crate::model::text;
use crate::model::time::{Span, Time};
use crate::samples::books::MAX_WINDOW;

/// A device that is reset has its link back within this.
const RESET_REACH: Duration = Duration::from_secs(15);
/// A link also goes down as a host starts, and as its settings are made.
const USUAL_IN_A_LIFETIME: u64 = 4;

/// The lines in which the link went down. A driver and a bond can each tell of the same loss.
fn logged<'a>(case: &'a Case, nic: &Nic) -> (Vec<&'a LogLine>, bool) {
    let mut losses = Vec::new();
    let mut is_down = false;
    for line in case.vitals.log.iter().filter(|line| line.interface == nic.name) {
        // A text that was searched for "Down" has no lines between them.
        let is_anew = !is_down
            || losses.last().is_some_and(|last: &&LogLine| last.at.distance(line.at) > SLACK || last.text == line.text);
        match line.event {
            Event::LinkDown => {
                losses.extend(is_anew.then_some(line));
                is_down = true;
            }
            Event::LinkUp => is_down = false,
            _ => {}
        }
    }
    (losses, is_down)
}

fn switchs_side(case: &Case, nic: &Nic, start: Span) -> Option<Step> {
    let port = case.port(&nic.name)?;
    let changes = Taken(port.rises.iter().collect()).of(Signal::LinkLost);
    Some(match changes.total() {
        0 if port.counts_changes => Step::seen(start.end, format!("{} has counted no change of its link", port.port)),
        0 => return None,
        total => Step {
            value: Some(total),
            ..Step::seen(
                changes.span().start,
                format!("{} saw its link go down or up {}", port.port, text::times(total)),
            )
        },
    })
}

/// Takes what is dropped when an interface is away: its queue is emptied, and its routes and neighbours are gone.
fn lost_meanwhile<'a>(inquiry: &mut Inquiry<'a>, nic: &Nic, times: &Intervals) -> Dropped<'a> {
    let follows = |one: &KernelDrops| match one.meaning() {
        Meaning::NoRoute | Meaning::NoNeighbour => true,
        Meaning::QueueFull => one.interface.as_ref() == Some(&nic.name),
        // A veth drops in one place both what is too long and what its other end is down for.
        Meaning::TooBig => one.interface.as_ref() == Some(&nic.name) && one.function.is_some(),
        _ => false,
    };
    Dropped::all(inquiry, |one| follows(one) && times.overlaps(one.span))
}

/// Whether it was down in the latest report that can have come. Those of the last few seconds may be on their way.
fn is_down_now(case: &Case, down: &Intervals) -> bool {
    let is_at_the_end = |end: Time| case.vitals.watched.iter().all(|watched| watched.end <= end);
    let is_fresh = |end: Time| case.pending.is_some_and(|present| present.since(end) <= MAX_WINDOW);
    down.end().is_some_and(|end| is_at_the_end(end) && is_fresh(end))
}

/// A link that was down all along. Any host has spare ports, so it is a fault only if the host had no other, or tried to
/// reach a neighbour on it.
fn stayed_down<'a>(inquiry: &mut Inquiry<'a>, nic: &'a Nic, down: &Intervals) {
    let (case, name) = (inquiry.case, nic.name.as_str());
    let is_down_too = |other: &Nic| {
        other.name == "lo"
            || case.down.get(&other.name).is_some_and(|own| down.spans().iter().any(|span| own.overlaps(*span)))
    };
    let is_cut_off = case.vitals.nics.iter().all(is_down_too);
    let is_on_it = |one: &KernelDrops| one.meaning() == Meaning::NoNeighbour && one.interface.as_deref() == Some(name);
    let mut lost = match is_cut_off {
        true => lost_meanwhile(inquiry, nic, &down.widen(SLACK)),
        false => Dropped::faults(inquiry, |one| is_on_it(one) && down.overlaps(one.span)),
    };
    if !is_cut_off && lost.is_empty() {
        return inquiry.notes.push(format!("{name} had no link"));
    }
    take_counted(inquiry, nic, &down.widen(SLACK), &mut lost);
    let mut evidence = vec![Step::seen(down.hull().unwrap_or(case.span).start, format!("{name} had no link"))];
    evidence.extend(lost.steps(case.basis, "meanwhile the kernel dropped", "packet"));
    let far_end = case.port(name).map_or("the switch", |port| &port.port);
    let cause = Cause {
        summary: format!("{name} or its port on {far_end} is shut down, or the cable or an optic is out"),
        effect: if is_down_now(case, down) {
            format!("{name}'s link is DOWN; it has not come back")
        } else {
            format!("{name}'s link was DOWN")
        },
        interface: Some(name.into()),
        loss: if lost.is_empty() { Loss::Possible } else { Loss::Seen },
        dropped: lost.total(),
        // The link has a finding of its own.
        minor: true,
        evidence,
        remedy: format!(
            "If `ip link show {}` lacks UP, set it up. If it says NO-CARRIER, check {far_end}, the cable and the optics.",
            nic.typed_name()
        ),
        ..Cause::during(CauseKind::LinkFlap, down.spans().iter().copied())
    };
    lost.report(inquiry, cause);
}

/// Adds what the interface counted as dropped on the way out in `times`.
fn take_counted<'a>(inquiry: &mut Inquiry<'a>, nic: &'a Nic, times: &Intervals, lost: &mut Dropped<'a>) {
    let timed = inquiry.case.basis == Basis::Samples;
    let is_of_the_link =
        |rise: &Rise| matches!(rise.signal, Signal::DroppedOut | Signal::QdiscDropped | Signal::PeerDropped);
    let own = inquiry.losses.take(Some(&nic.name), |rise| timed && is_of_the_link(rise) && times.overlaps(rise.span));
    lost.counted.extend((!own.0.is_empty()).then_some((nic.name.as_str(), own)));
}

pub fn find<'a>(inquiry: &mut Inquiry<'a>, nic: &'a Nic) {
    let case = inquiry.case;
    let name = nic.name.as_str();
    let timed = case.basis == Basis::Samples;
    let of_resets = || {
        inquiry
            .chains
            .iter()
            .flatten()
            .filter(|cause| cause.resets.is_some() && cause.interface.as_deref() == Some(name))
    };
    let resets: u64 = of_resets().filter_map(|cause| cause.resets).sum();
    let moments = case.vitals.log.iter().filter(|line| line.interface == name && line.event.means_reset());
    let counted_resets = nic.rises.iter().filter(|rise| timed && rise.signal.means_reset()).map(|rise| rise.span);
    let resetting: Intervals = moments
        .map(|line| Span::new(line.at, line.at))
        .chain(counted_resets)
        .map(|span| span.widen(RESET_REACH))
        .collect();
    let of_a_reset = lost_meanwhile(inquiry, nic, &resetting);
    inquiry.hurt.extend(of_a_reset.lost());

    let is_a_flap = |span: Span| !resetting.overlaps(span);
    let counted =
        Taken(nic.rises.iter().filter(|rise| rise.signal == Signal::LinkLost && is_a_flap(rise.span)).collect());
    let (mut lines, is_still_down) = logged(case, nic);
    lines.retain(|line| is_a_flap(Span::new(line.at - SLACK, line.at)));
    let by_counter = counted.total().saturating_sub(if timed { 0 } else { resets });
    let flaps = by_counter.max(lines.len() as u64);
    // A host logs a port with no cable in it as down, while its others come up.
    let mut came_up = case.vitals.log.iter().filter(|line| line.event == Event::LinkUp).peekable();
    let is_spare = !timed && lines.len() == 1 && came_up.peek().is_some() && came_up.all(|line| line.interface != name);
    if is_spare && by_counter == 0 {
        return inquiry.notes.push(format!("{name} had no link"));
    }
    let is_a_fault = match case.basis {
        Basis::Samples => flaps > 0,
        Basis::TwoDumps if by_counter > 0 => true,
        _ => by_counter > USUAL_IN_A_LIFETIME || lines.len() > 1 || (is_still_down && !lines.is_empty()),
    };
    let down = case.down.get(name).cloned().unwrap_or_default();
    if !is_a_fault {
        if !down.is_empty() && resets == 0 {
            stayed_down(inquiry, nic, &down);
        }
        let note = || format!("{name} lost its link {}, as it can when a host starts", text::times(flaps));
        return inquiry.notes.extend((flaps > 0).then(note));
    }

    let logged_spans = lines.iter().map(|line| Span::new(line.at - SLACK, line.at));
    let times: Intervals = counted.spans().chain(logged_spans).chain(down.spans().iter().copied()).collect();
    let around = times.widen(SLACK * 2);
    let mut lost = lost_meanwhile(inquiry, nic, &around);
    take_counted(inquiry, nic, &around, &mut lost);

    let whole = times.hull().unwrap_or(case.span);
    let still = if is_down_now(case, &down) { "; it is still down" } else { "" };
    let mut signs = vec![format!("{name} lost its link {}", text::times(flaps))];
    signs.extend(counted.worst().map(|rise| reading(case.basis, &rise.counter, counted.total())));
    signs.extend(lines.first().map(|line| format!("\"{}\"", line.text)));
    let mut evidence = vec![Step { value: Some(flaps), ..Step::seen(whole.start, signs.join("; ")) }];
    evidence.extend(switchs_side(case, nic, whole));
    evidence.extend(lost.steps(case.basis, "meanwhile the kernel dropped", "packet"));
    let far_end = case.port(name).map_or("the switch", |port| &port.port);
    let cause = Cause {
        summary: format!(
            "the link between {name} and {far_end} did not stay up: a cable, an optic or a port, or somebody's change"
        ),
        effect: format!("{name}'s link went DOWN {}{still}", text::times(flaps)),
        interface: Some(name.into()),
        loss: if flaps > 1 || !lost.is_empty() { Loss::Seen } else { Loss::Possible },
        dropped: lost.total(),
        flaps: Some(flaps),
        // A link that went down once and stays so has a finding of its own.
        minor: flaps == 1,
        evidence,
        remedy: format!(
            "Unless somebody set it down, read the log of {far_end}, check the light levels (`ethtool -m {}`), and reseat or replace the cable and \
             optics.",
            nic.typed_name()
        ),
        ..Cause::during(CauseKind::LinkFlap, times.spans().iter().copied())
    };
    lost.report(inquiry, cause);
}
