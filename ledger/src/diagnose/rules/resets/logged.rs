//! What the kernel's log says of one interface's resets.

use std::time::Duration;

use super::super::Case;
use crate::model::host_health::{Event, LogLine, Nic};
use crate::model::time::Time;

/// How long most drivers let a transmit queue stand still.
pub const WATCHDOG: Duration = Duration::from_secs(5);
/// The lines of one reset lie within this time of one another.
const ONE_RESET: Duration = Duration::from_secs(30);
/// Lines that are this close were printed together.
const TOGETHER: Duration = Duration::from_secs(2);

/// The driver's verdicts that a timeout came of pause frames.
pub fn storms<'a>(case: &'a Case, nic: &Nic) -> Vec<&'a LogLine> {
    case.vitals.log.iter().filter(|line| line.event == Event::PauseStorm && line.interface == nic.name).collect()
}

/// The interface's lines, without the timeouts that pause frames explain.
pub fn lines<'a>(case: &'a Case, nic: &Nic) -> Vec<&'a LogLine> {
    let mut storms: Vec<Time> = storms(case, nic).iter().map(|line| line.at).collect();
    storms.sort();
    let was_paused = |line: &LogLine| {
        let next = storms.get(storms.partition_point(|&at| at < line.at - TOGETHER));
        line.event == Event::TxTimeout && next.is_some_and(|at| at.distance(line.at) <= TOGETHER)
    };
    case.vitals.log.iter().filter(|line| line.interface == nic.name && !was_paused(line)).collect()
}

/// The watchdog's older wording, "NETDEV WATCHDOG: eth0 (igb): ...", is that of a warning that is given once a boot.
pub fn is_once_a_boot(line: &LogLine) -> bool {
    line.text.starts_with("NETDEV WATCHDOG: ") && line.text.contains("): transmit queue")
}

/// A reset whose end has not been logged.
#[derive(Clone, Copy)]
struct Open {
    last: Time,
    begun: bool,
    /// Since when the device may have been running again.
    revived: Option<Time>,
}

impl Open {
    fn takes(self, line: &LogLine) -> bool {
        let fails_anew = line.event.starts_a_reset() && self.revived.is_some_and(|at| line.at.distance(at) > TOGETHER);
        let begins_anew = self.begun && line.event == Event::ResetBegun;
        line.at.distance(self.last) <= ONE_RESET && !fails_anew && !begins_anew
    }
}

/// When each reset in the log began. A paste can start or end in the middle of one.
pub fn starts(lines: &[&LogLine]) -> Vec<Time> {
    let mut starts = Vec::new();
    let mut open: Option<Open> = None;
    for line in lines {
        if let Some(open) = open.as_mut().filter(|_| line.event == Event::LinkUp) {
            open.revived.get_or_insert(line.at);
        }
        if !line.event.means_reset() {
            continue;
        }
        let mut current = open.filter(|open| open.takes(line)).unwrap_or_else(|| {
            starts.push(line.at);
            Open { last: line.at, begun: false, revived: None }
        });
        current.last = line.at;
        if line.event == Event::ResetBegun {
            current.begun = true;
            current.revived = Some(line.at);
        }
        open = (line.event != Event::ResetDone).then_some(current);
    }
    starts
}
