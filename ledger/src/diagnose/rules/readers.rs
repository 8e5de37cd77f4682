//! Sockets that overflowed because their program did not read: by its own slowness, or held back by its CPU quota.

use std::collections::BTreeMap;

use super::losses::{SLACK, near};
use super::{Inquiry, describe, hull, starvation};
use crate::diagnose::diagnosis::{Cause, CauseKind, Step};
use crate::model::host_health::fault::{Basis, FEWEST};
use crate::model::host_health::{SocketDrops, Throttle};
use crate::model::text::{count, number};
use crate::model::traffic::total;

/// More readers than this are summed up in a note.
const READERS_SHOWN: usize = 5;

fn throttle_step(throttles: &[&Throttle]) -> Option<Step> {
    let first = throttles.first()?;
    let own = || throttles.iter().filter(|throttle| throttle.cgroup == first.cgroup);
    let (stopped, periods) = (total(own().map(|t| t.throttled)), total(own().map(|t| t.periods)));
    let text = format!(
        "{} used up its quota of {} of a core, and was stopped, in {} of {}",
        first.cgroup,
        crate::model::text::percent(f64::from(first.quota) / 1000.0),
        number(stopped),
        count(periods, "period")
    );
    Some(Step { cgroup: Some(first.cgroup.clone()), value: Some(stopped), ..Step::seen(first.span.start, text) })
}

fn cause(inquiry: &Inquiry, drops: &[&SocketDrops]) -> Option<Cause> {
    let worst = drops.iter().max_by_key(|drops| drops.total)?;
    let (dropped, span) = (total(drops.iter().map(|drops| drops.total)), hull(drops.iter().map(|drops| drops.span)));
    let holds_back = |throttle: &&Throttle| {
        throttle.is_heavy() && drops.iter().any(|drops| throttle.limits(drops) && near(throttle.span, drops.span))
    };
    let throttle = throttle_step(&inquiry.case.vitals.throttles.iter().filter(holds_back).collect::<Vec<_>>());
    let nameless = if inquiry.case.basis == Basis::Samples { "a program that was not found" } else { "a program" };
    let who = worst.owner.as_ref().map_or(nameless.into(), describe);
    let (unit, socket, verb) = if worst.listener {
        ("connection attempt", "TCP listener", "accept")
    } else {
        ("datagram", "UDP socket", "read")
    };
    let port = worst.port.map(|port| format!(" on port {port}")).unwrap_or_default();
    let pid = worst.pid.map(|pid| format!(", pid {pid},")).unwrap_or_default();
    let text = format!("the {socket}{port} of {who}{pid} was full, and dropped {}", count(dropped, unit));
    // The kernel counts overflows of listeners for the namespace, so the one that was full is only the likely one.
    let step = if worst.listener && worst.owner.is_some() {
        Step::inferred(span.start, text)
    } else {
        Step::seen(span.start, text)
    };
    let step =
        Step { value: Some(dropped), process: worst.owner.as_ref().map(|owner| owner.what()), pid: worst.pid, ..step };
    let (kind, summary, remedy) = match throttle.as_ref().and_then(|step| step.cgroup.as_ref()) {
        Some(cgroup) => (
            CauseKind::CpuThrottling,
            format!("{who} was stopped by its CPU quota, and could not {verb} in time"),
            format!("Raise or remove the CPU limit of {cgroup}."),
        ),
        None if worst.listener => (
            CauseKind::SlowReader,
            format!("{who} did not accept connections fast enough"),
            "Make it accept sooner, or raise its listen backlog and net.core.somaxconn.".into(),
        ),
        None => (
            CauseKind::SlowReader,
            format!("{who} did not read its socket fast enough"),
            "Make it read sooner or on more threads. A larger SO_RCVBUF, with net.core.rmem_max, rides out short pauses.".into(),
        ),
    };
    Some(Cause {
        summary,
        effect: format!("a {socket}{port} DROPPED {}", count(dropped, unit)),
        dropped: Some(dropped),
        spares_tcp: !worst.listener && kind == CauseKind::SlowReader,
        owner: worst.owner.clone(),
        evidence: throttle.into_iter().chain([step]).collect(),
        remedy,
        ..Cause::during(kind, drops.iter().map(|drops| drops.span))
    })
}

/// A reader that drops only while its interface is starved is that stall's victim, and not slow.
fn is_part_of(reader: &Cause, stall: &Cause) -> bool {
    let within =
        reader.span().zip(stall.span()).is_some_and(|(own, stall)| own.hull(stall.widen(SLACK)) == stall.widen(SLACK));
    (reader.cause, stall.cause) == (CauseKind::SlowReader, CauseKind::CpuStarvation) && within
}

pub fn find(inquiry: &mut Inquiry) {
    let mut readers: BTreeMap<_, Vec<&SocketDrops>> = BTreeMap::new();
    for drops in &inquiry.case.vitals.sockets {
        readers.entry((&drops.owner, drops.listener)).or_default().push(drops);
    }
    let size = |drops: &[&SocketDrops]| total(drops.iter().map(|drops| drops.total));
    let named = total(readers.iter().filter(|((owner, _), _)| owner.is_some()).map(|(_, drops)| size(drops)));
    // A socket that closes takes its last second's count with it, which then has no name.
    let fewest = if inquiry.case.basis == Basis::Lifetime { FEWEST * 100 } else { FEWEST };
    // A thin stream counts once it has lost some in second after second.
    let is_enough = |drops: &&SocketDrops| drops.worst >= fewest || drops.total >= fewest * 2;
    let is_fault =
        |drops: &Vec<&SocketDrops>| drops.iter().any(is_enough) && (drops[0].owner.is_some() || size(drops) > named);
    let (mut faults, mut rest): (Vec<_>, Vec<_>) = readers.into_values().partition(is_fault);
    faults.sort_by_key(|drops| std::cmp::Reverse(size(drops)));
    rest.extend(faults.drain(READERS_SHOWN.min(faults.len())..));
    let causes: Vec<_> = faults.iter().filter_map(|drops| Some((cause(inquiry, drops)?, drops))).collect();
    let others = total(rest.iter().map(|drops| size(drops)));
    if others > 0 {
        let which = if causes.is_empty() { "full sockets" } else { "other sockets, or ones since closed," };
        inquiry.notes.push(format!("{which} dropped {}", count(others, "packet")));
    }
    let Inquiry { case, notes, .. } = inquiry;
    if !causes.iter().any(|(cause, _)| cause.cause == CauseKind::CpuThrottling) {
        let within = case
            .vitals
            .throttles
            .iter()
            .filter(|throttle| throttle.is_heavy() && throttle.span.overlap(case.span).is_some());
        let worst = within.max_by_key(|throttle| throttle.throttled).and_then(|worst| throttle_step(&[worst]));
        notes.extend(worst.map(|step| format!("{}; no socket of it dropped", step.text)));
    }
    for (cause, drops) in causes {
        if !inquiry.chains.iter().flatten().any(|stall| is_part_of(&cause, stall)) {
            let stall = starvation::behind_reader(inquiry.case, &cause, drops);
            let stall = stall.filter(|stall| is_part_of(&cause, &stall.cause));
            inquiry.chains.extend(stall.map(|stall| stall.chain(inquiry.case, None)));
        }
        match inquiry.chains.iter_mut().flatten().find(|stall| is_part_of(&cause, stall)) {
            Some(stall) => {
                let text = "a poll that comes late hands over its packets all at once";
                stall.evidence.extend(cause.start.map(|at| Step::inferred(at, text)).into_iter().chain(cause.evidence));
            }
            None => inquiry.chains.push(vec![cause]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::{Case, diagnose};
    use super::*;
    use crate::model::host_health::{Nic, Strain};
    use crate::model::time::{Span, Time};

    /// The causes of a socket's drops, where polling waited from 100 to 103 s and from 200 to 203 s.
    fn causes(waiter: &str, drops: &[(i64, i64)]) -> Vec<(CauseKind, Option<u32>, Option<u64>)> {
        let span = |(start, end)| Span::new(Time::from_secs(start), Time::from_secs(end));
        let mut case = Case { span: span((0, 300)), ..Case::default() };
        let wait = Strain { core: 1, waited: Duration::from_secs(2), waiter: waiter.into(), ..Strain::default() };
        case.vitals.nics = vec![Nic { name: "eth0".into(), threaded: true, ..Nic::default() }];
        case.vitals.strains = [(100, 103), (200, 203)].map(|at| Strain { span: span(at), ..wait.clone() }).into();
        let dropping = |&at| SocketDrops { span: span(at), total: 100, worst: 100, ..SocketDrops::default() };
        case.vitals.sockets = drops.iter().map(dropping).collect();
        diagnose(&case).causes.iter().map(|cause| (cause.cause, cause.core, cause.dropped)).collect()
    }

    #[test]
    fn a_thin_stream_that_keeps_losing_is_a_slow_readers() {
        let answer = |total| {
            let span = Span::new(Time::from_secs(0), Time::from_secs(7));
            let mut case = Case { span, ..Case::default() };
            case.vitals.sockets = vec![SocketDrops { span, total, worst: 7, ..SocketDrops::default() }];
            diagnose(&case).causes.iter().map(|cause| cause.cause).collect::<Vec<_>>()
        };
        assert_eq!([46, 8].map(answer), [vec![CauseKind::SlowReader], vec![]]);
    }

    #[test]
    fn a_socket_that_overflows_only_while_polling_waits_is_not_a_slow_readers() {
        let ours = "napi/eth0-9";
        assert_eq!(causes(ours, &[(101, 102)]), [(CauseKind::CpuStarvation, Some(1), Some(100))]);
        assert_eq!(causes(ours, &[(101, 102), (201, 202)]), [(CauseKind::CpuStarvation, Some(1), Some(200))]);
        assert_eq!(causes(ours, &[(101, 102), (150, 151)]), [(CauseKind::SlowReader, None, Some(200))]);
        assert_eq!(causes(ours, &[(90, 102)]), [(CauseKind::SlowReader, None, Some(100))]);
        assert_eq!(causes("napi/eth1-9", &[(101, 102)]), [(CauseKind::SlowReader, None, Some(100))]);
    }
}
