//! A driver's complaints about transmission, in its log or its counters, and whether they blame polling.

use std::time::Duration;

use super::super::{Case, resets};
use crate::model::host_health::{Event, LogLine, Nic, Signal};
use crate::model::time::Span;

/// A driver complains of a transmission five or ten seconds after it was due.
const PATIENCE: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Complaint {
    pub before: Span,
    pub queue: Option<u32>,
    pub says_starved: bool,
    pub is_reset: bool,
}

pub fn lines<'a>(case: &'a Case, nic: &Nic) -> Vec<&'a LogLine> {
    let about_sending = [Event::TxOverdue, Event::TxLost, Event::TxTimeout, Event::PollStarved];
    resets::lines(case, nic).into_iter().filter(|line| about_sending.contains(&line.event)).collect()
}

/// The lines that say that their queue was not polled in all the time that the transmission waited.
fn gaps<'a>(case: &'a Case, nic: &Nic) -> Vec<&'a LogLine> {
    // Nor is a queue polled when its interrupt is lost, or when the whole machine is paused.
    let mut excuses = resets::lines(case, nic);
    excuses.retain(|line| matches!(line.event, Event::InterruptLost | Event::KeepAliveLost));
    let is_excused = |line: &LogLine| excuses.iter().any(|excuse| excuse.at.distance(line.at) <= PATIENCE);
    lines(case, nic).into_iter().filter(|line| line.stuck >= resets::WATCHDOG && !is_excused(line)).collect()
}

pub fn longest_gap<'a>(case: &'a Case, nic: &Nic) -> Option<&'a LogLine> {
    gaps(case, nic).into_iter().max_by_key(|line| line.stuck)
}

pub fn complaints(case: &Case, nic: &Nic) -> Vec<Complaint> {
    let mut gaps: Vec<_> = gaps(case, nic).iter().map(|line| line.at).collect();
    gaps.sort();
    let follows_a_gap = |line: &LogLine| {
        gaps[..gaps.partition_point(|&at| at <= line.at)].last().is_some_and(|at| at.distance(line.at) <= PATIENCE)
    };
    let logged = lines(case, nic).into_iter().map(|line| Complaint {
        before: Span::new(line.at - PATIENCE, line.at),
        queue: line.queue,
        says_starved: line.event == Event::PollStarved || follows_a_gap(line),
        is_reset: line.event != Event::TxOverdue,
    });
    let about_sending = [Signal::ResetForStarvation, Signal::ResetForCompletions, Signal::TxTimeout];
    let counted = nic.rises.iter().filter(|rise| about_sending.contains(&rise.signal)).map(|rise| Complaint {
        before: Span::new(rise.span.start - PATIENCE, rise.span.end),
        queue: None,
        says_starved: rise.signal == Signal::ResetForStarvation,
        is_reset: true,
    });
    let mut all: Vec<Complaint> = logged.chain(counted).collect();
    all.sort_by_key(|one| (one.before.end, *one));
    all.dedup();
    // One line names the queue and the next gives the verdict: together they are one complaint.
    let completed = |one: &Complaint| {
        let from = all.partition_point(|other| other.before.end < one.before.end - PATIENCE / 2);
        let same = || all[from..].iter().take_while(|other| other.before.end <= one.before.end + PATIENCE / 2);
        let queue = one.queue.or_else(|| same().find_map(|other| other.queue));
        Complaint { queue, says_starved: same().any(|other| other.says_starved), ..*one }
    };
    all.iter().map(completed).collect()
}
