//! Resets of a device. One reset raises several counters and logs several lines, and is still one.

mod logged;

pub use logged::{WATCHDOG, lines, storms};

use super::losses::{Taken, near, reading};
use super::starvation::Stall;
use super::{Inquiry, hull};
use crate::diagnose::diagnosis::{Cause, CauseKind, Step};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::{Event, LogLine, Nic, Signal};
use crate::model::text::{self, brief, count};
use crate::model::time::Span;
use crate::model::traffic::total;

/// Why, and what to do, by the most telling sign.
fn reason(counted: &Taken, lines: &[&LogLine]) -> (&'static str, &'static str) {
    const MOVE: &str = "This points at the device or the hypervisor. Update the driver; if it recurs, stop and start the \
                        instance or replace the NIC, and give the vendor the log.";
    let shows = |signal, event: Option<Event>| {
        counted.0.iter().any(|rise| rise.signal == signal) || lines.iter().any(|line| Some(line.event) == event)
    };
    let first = lines.iter().find(|line| line.event.means_reset());
    let lost_link_first = lines.iter().filter(|line| line.event == Event::LinkDown).any(|down| match first {
        Some(first) => down.at < first.at && first.at.distance(down.at) <= WATCHDOG,
        None => counted.is_near(Span::new(down.at, down.at + WATCHDOG)),
    });
    if shows(Signal::ResetForKeepAlive, Some(Event::KeepAliveLost)) {
        ("the device sent no keep-alive, or the whole machine was paused", MOVE)
    } else if shows(Signal::ResetByDevice, Some(Event::ResetAsked)) {
        ("the device asked to be reset", MOVE)
    } else if shows(Signal::ResetForInterrupts, Some(Event::InterruptLost)) {
        ("the device's interrupts did not arrive", MOVE)
    } else if shows(Signal::ResetForFault, Some(Event::DeviceFault)) {
        ("the device reported a fault, or gave the driver bad completions or descriptors", MOVE)
    } else if lost_link_first {
        ("its link went down while packets waited to be sent", "Find why the link went down: see the switch's log.")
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
            text::times(ups)
        ));
    }
    let rings = Taken(nic.rises.iter().collect()).of(Signal::RingRestarted);
    if let Some(worst) = rings.worst() {
        inquiry.notes.push(format!(
            "{} restarted single receive rings ({}). That is no reset of the device: it follows a bad buffer, and a \
             program that binds memory to a queue does it on purpose",
            nic.name,
            reading(inquiry.case.basis, &worst.counter, rings.total())
        ));
    }
}

pub fn find(inquiry: &mut Inquiry, nic: &Nic, stall: Option<&Stall>) -> Option<Cause> {
    let (case, name) = (inquiry.case, &nic.name);
    let counted = inquiry.losses.take(Some(name), |rise| rise.signal.means_reset());
    let lines = lines(case, nic);
    let starts = logged::starts(&lines);
    let rose = |signal| counted.of(signal).total();
    let by_reason = total(Signal::RESET_REASONS.map(rose));
    let paused = total(storms(case, nic).iter().map(|line| line.lines.into()));
    let timeouts = rose(Signal::TxTimeout).saturating_sub(paused);
    let resets = [rose(Signal::Reset), by_reason, timeouts, starts.len() as u64].into_iter().max()?;
    if resets == 0 {
        note_restarts(inquiry, nic);
        let overdue = || lines.iter().filter(|line| line.event == Event::TxOverdue);
        if let Some(first) = overdue().next().filter(|_| stall.is_none()) {
            let overdue = count(total(overdue().map(|line| line.lines.into())), "overdue transmission");
            let queue = first.queue.map(|queue| format!(", the first on queue {queue}")).unwrap_or_default();
            inquiry.notes.push(format!("{name} logged {overdue}{queue}, and no reset followed"));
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

    // Most drivers reset when the watchdog fires, but some only log it.
    let is_certain = nic.driver == "ena"
        || by_reason > 0
        || rose(Signal::Reset) > 0
        || of_reset().any(|line| !line.event.starts_a_reset() || line.event == Event::ResetAsked);
    let is_a_fault = !is_certain && timeouts == 0 && of_reset().all(|line| line.event == Event::DeviceFault);
    let noun = match (is_certain, is_a_fault) {
        (true, _) => "reset",
        (false, true) => "fault",
        (false, false) => "timeout",
    };
    let may_be_more = counted.0.is_empty() && of_reset().all(|line| logged::is_once_a_boot(line));
    let mut signs: Vec<String> = vec![format!("{}{}", if may_be_more { "at least " } else { "" }, count(resets, noun))];
    let signals = [Signal::Reset, Signal::TxTimeout].into_iter().chain(Signal::RESET_REASONS);
    signs.extend(
        signals.filter_map(|signal| Some(reading(case.basis, &counted.of(signal).worst()?.counter, rose(signal)))),
    );
    let tells = |line: &&&LogLine| {
        line.event == Event::InterruptLost || line.event == Event::ResetBegun || line.event.starts_a_reset()
    };
    let telling = lines.iter().find(tells);
    signs.extend(telling.map(|line| format!("\"{}\"", line.text)));
    let like_it = lines.iter().filter(|line| telling.is_some_and(|telling| telling.event == line.event));
    let like_it = total(like_it.map(|line| line.lines.into()));
    signs.extend((!is_certain && like_it > resets).then(|| format!("logged {}", text::times(like_it))));
    let queue = telling.and_then(|line| line.queue);
    let mut evidence = vec![Step { value: Some(resets), queue, ..Step::seen(at, signs.join("; ")) }];
    let done = of_reset().next_back().filter(|line| line.event == Event::ResetDone);
    evidence.extend(done.map(|line| Step::seen(line.at, "the reset was completed, and the device ran again")));
    let failed = of_reset().next_back().filter(|line| line.event == Event::ResetFailed);
    evidence.extend(failed.map(|line| Step::seen(line.at, format!("the reset failed: \"{}\"", line.text))));
    if may_be_more {
        let text = "this kernel logs only the first timeout of a boot, so there may have been more";
        evidence.push(Step::inferred(at, text));
    }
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
    let times = match (may_be_more, resets) {
        (false, 1) => String::new(),
        (true, _) => format!(" at least {}", text::times(resets)),
        (false, _) => format!(" {}", text::times(resets)),
    };
    let outage = Some(span.duration()).filter(|_| timed && resets == 1 && done.is_some());
    let outage = outage.map(|length| format!("; traffic was stalled or lost for {}", brief(length)));
    let outage = failed.map(|_| "; the reset FAILED, so it is down".to_owned()).or(outage);
    let (what, summary) = match (is_certain, is_a_fault) {
        (true, _) => ("was RESET", format!("the driver reset {name}: {why}")),
        (false, true) => {
            ("reported a FAULT", format!("{name}'s hardware or firmware failed, which as a rule ends in a reset"))
        }
        (false, false) => ("TIMED OUT", format!("the driver's watchdog fired, as a rule to reset {name}: {why}")),
    };
    let revive = if failed.is_some() { "Reload the driver or restart the host to bring it back. " } else { "" };
    Some(Cause {
        summary,
        effect: format!("{name} {what}{times}{}", outage.unwrap_or_default()),
        interface: Some(name.clone()),
        dropped: (!lost.0.is_empty()).then(|| lost.total()),
        resets: Some(resets),
        evidence,
        remedy: format!("{revive}{remedy}"),
        ..Cause::new(CauseKind::DeviceReset, span)
    })
}
