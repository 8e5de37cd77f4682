//! Resets of a device. One reset raises several counters and logs several lines, and is still one.

use std::time::Duration;

use super::losses::{Taken, near, reading};
use super::starvation::Stall;
use super::{Inquiry, hull};
use crate::diagnose::diagnosis::{Cause, CauseKind, Step};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::{Event, LogLine, Nic, Signal};
use crate::model::text::{brief, count};
use crate::model::time::{Span, Time};
use crate::model::traffic::total;

/// The lines of one reset lie within this time.
const ONE_RESET: Duration = Duration::from_secs(30);

/// When each reset in the log began. A paste can start or end in the middle of one.
fn logged(lines: &[&LogLine]) -> Vec<Time> {
    let (mut resets, mut open): (Vec<Time>, Option<(Time, bool)>) = (Vec::new(), None);
    for line in lines.iter().filter(|line| line.event.means_reset()) {
        let begins = line.event == Event::ResetBegun;
        let current = open.filter(|&(since, begun)| line.at.distance(since) <= ONE_RESET && !(begun && begins));
        if current.is_none() {
            resets.push(line.at);
        }
        open = (line.event != Event::ResetDone).then(|| (line.at, begins || current.is_some_and(|(_, begun)| begun)));
    }
    resets
}

/// Why, and what to do, by the most telling sign.
fn reason(counted: &Taken, lines: &[&LogLine]) -> (&'static str, &'static str) {
    const MOVE: &str = "This points at the device or the hypervisor. Update the driver; if it recurs, stop and start the \
                        instance or replace the NIC, and give the vendor the log.";
    let shows = |signal, event: Option<Event>| {
        counted.0.iter().any(|rise| rise.signal == signal) || lines.iter().any(|line| Some(line.event) == event)
    };
    if shows(Signal::ResetForKeepAlive, Some(Event::KeepAliveLost)) {
        ("the device sent no keep-alive, or the whole machine was paused", MOVE)
    } else if shows(Signal::ResetByDevice, None) {
        ("the device asked to be reset", MOVE)
    } else if shows(Signal::ResetForInterrupts, Some(Event::InterruptLost)) {
        ("the device's interrupts did not arrive", MOVE)
    } else if shows(Signal::ResetForFault, Some(Event::DeviceFault)) {
        ("the driver found the device in a state that cannot be", MOVE)
    } else if shows(Signal::ResetForCompletions, Some(Event::TxLost))
        || shows(Signal::TxTimeout, Some(Event::TxTimeout))
    {
        let remedy = "A stalled core does this more often than a dead device. Look for lockups in the kernel's log, and \
                      run the agent on the host to catch the next one.";
        ("transmissions did not complete; whether a core or the device stalled was not seen", remedy)
    } else {
        ("the driver gave no reason", "Read the kernel's log around the reset, and update the driver.")
    }
}

fn note_restarts(inquiry: &mut Inquiry, nic: &Nic) {
    let rose = |signal| Taken(nic.rises.iter().collect()).of(signal).total();
    // Every interface has been brought up once.
    let ups = rose(Signal::BroughtUp).saturating_sub((inquiry.case.basis == Basis::Lifetime).into());
    if ups > 0 {
        inquiry.notes.push(format!(
            "{} was taken down and up {}. A change of its settings does that, and so does a reset that only the \
             kernel's log would show",
            nic.name,
            count(ups, "time")
        ));
    }
}

pub fn find(inquiry: &mut Inquiry, nic: &Nic, stall: Option<&Stall>) -> Option<Cause> {
    let (case, name) = (inquiry.case, &nic.name);
    let counted = inquiry.losses.take(Some(name), |rise| rise.signal.means_reset());
    let lines: Vec<&LogLine> = case.vitals.log.iter().filter(|line| line.interface == *name).collect();
    let starts = logged(&lines);
    let rose = |signal| counted.of(signal).total();
    let by_reason = total(Signal::RESET_REASONS.map(rose));
    let resets = [rose(Signal::Reset), by_reason, rose(Signal::TxTimeout), starts.len() as u64].into_iter().max()?;
    if resets == 0 {
        note_restarts(inquiry, nic);
        let overdue = total(lines.iter().filter(|line| line.event == Event::TxOverdue).map(|line| line.lines.into()));
        if overdue > 0 && stall.is_none() {
            inquiry
                .notes
                .push(format!("{name} logged {}, and no reset followed", count(overdue, "overdue transmission")));
        }
        return None;
    }
    let of_reset = || lines.iter().filter(|line| line.event.means_reset());
    let own = match starts.is_empty() {
        true => counted.span(),
        false => hull(of_reset().map(|line| Span::new(line.at - line.stuck, line.at))),
    };
    let stall = stall.filter(|stall| stall.reset_the_device);
    let span = hull(
        [own].into_iter().chain(stall.and_then(|stall| stall.cause.span()).map(|span| Span::new(span.start, own.end))),
    );
    let at = starts.first().copied().unwrap_or(counted.span().start);

    let mut signs: Vec<String> = vec![count(resets, "reset")];
    let signals = [Signal::Reset, Signal::TxTimeout].into_iter().chain(Signal::RESET_REASONS);
    signs.extend(
        signals.filter_map(|signal| Some(reading(case.basis, &counted.of(signal).worst()?.counter, rose(signal)))),
    );
    let telling =
        lines.iter().find(|line| !matches!(line.event, Event::TxOverdue | Event::PollStarved | Event::ResetDone));
    signs.extend(telling.map(|line| format!("\"{}\"", line.text)));
    let queue = telling.and_then(|line| line.queue);
    let mut evidence = vec![Step { value: Some(resets), queue, ..Step::seen(at, signs.join("; ")) }];
    let done = of_reset().next_back().filter(|line| line.event == Event::ResetDone);
    evidence.extend(done.map(|line| Step::seen(line.at, "the reset was completed, and the device ran again")));
    // What a device drops while it is away is part of its reset.
    let during = |rise: &crate::model::host_health::Rise| {
        rise.signal.follows_a_stall()
            || matches!(rise.signal, Signal::DroppedIn | Signal::DroppedOut | Signal::QdiscDropped)
    };
    let moments: Vec<Span> = counted
        .0
        .iter()
        .map(|rise| rise.span)
        .chain(of_reset().map(|line| Span::new(line.at - line.stuck, line.at)))
        .collect();
    let timed = case.basis == Basis::Samples;
    let lost = inquiry
        .losses
        .take(Some(name), |rise| timed && during(rise) && moments.iter().any(|&moment| near(moment, rise.span)));
    evidence.extend(lost.steps(case.basis, |_| "dropped meanwhile".into()));

    let (why, remedy) = match stall {
        Some(_) => (
            "its transmissions stalled while it was not polled",
            "Remove the stall; the device itself is not at fault.",
        ),
        None => reason(&counted, &lines),
    };
    let times = if resets == 1 { String::new() } else { format!(" {resets} times") };
    let outage = Some(span.duration()).filter(|_| timed && resets == 1 && done.is_some());
    let outage = outage.map(|length| format!("; traffic was stalled or lost for {}", brief(length)));
    // Most drivers reset when the watchdog fires, but some only log it.
    let is_certain = nic.driver == "ena"
        || by_reason > 0
        || rose(Signal::Reset) > 0
        || lines.iter().any(|line| matches!(line.event, Event::ResetBegun | Event::ResetDone));
    let (what, verb) =
        if is_certain { ("was RESET", "reset") } else { ("TIMED OUT", "watchdog fired, as a rule to reset") };
    Some(Cause {
        summary: format!("the driver{} {verb} {name}: {why}", if is_certain { "" } else { "'s" }),
        effect: format!("{name} {what}{times}{}", outage.unwrap_or_default()),
        interface: Some(name.clone()),
        dropped: (!lost.0.is_empty()).then(|| lost.total()),
        resets: Some(resets),
        evidence,
        remedy: remedy.into(),
        ..Cause::new(CauseKind::DeviceReset, span)
    })
}
