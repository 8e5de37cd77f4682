//! Packets that were dropped for lack of memory: of any to receive into, or of what TCP and UDP may use.

use super::super::Inquiry;
use super::super::losses::SLACK;
use super::dropped::Dropped;
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::reasons::Meaning;
use crate::model::host_health::{Event, KernelDrops, Level, Signal, Table};
use crate::model::intervals::Intervals;
use crate::model::service_port::UDP;
use crate::model::text::number;
use crate::model::time::Span;

const MORE_FOR_TCP: &str = "Raise net.ipv4.tcp_mem, or find the sockets that hold the memory with `ss -tm`.";

fn is_udps(drops: &KernelDrops) -> bool {
    drops.reason.ends_with("MemErrors") || (drops.reason == "PROTO_MEM" && drops.protocol == u32::from(UDP))
}

fn level_step(level: &Level) -> Step {
    let limit = if level.limit > 0 { format!(", from {} on", number(level.limit)) } else { String::new() };
    let text = format!("TCP held {} pages, and tcp_mem put it under pressure{limit}", number(level.used));
    Step { value: Some(level.used), ..Step::seen(level.at, text) }
}

fn report(inquiry: &mut Inquiry, dropped: &Dropped, signs: Vec<Step>, summary: &str, remedy: &str) {
    if !dropped.is_empty() {
        let cause = dropped.cause(CauseKind::MemoryPressure, inquiry.case.basis);
        let evidence = signs.into_iter().chain(cause.evidence).collect();
        dropped
            .report(inquiry, Cause { summary: summary.into(), remedy: remedy.into(), minor: false, evidence, ..cause });
    }
}

fn of_tcp(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    let entered = Dropped::all(inquiry, |one| one.meaning() == Meaning::Pressure);
    let levels = || case.vitals.levels.iter().filter(|level| level.table == Table::TcpMemory);
    let logged = case.vitals.log.iter().filter(|line| line.event == Event::TcpOutOfMemory).map(|line| line.at);
    let moments = levels().map(|level| level.at).chain(logged).map(|at| Span::new(at - SLACK, at));
    let pressed: Intervals = entered.spans().chain(moments).collect();
    // With no pressure, a segment that finds no room is only more than its own socket takes.
    let around = pressed.widen(SLACK * 5);
    let is_for_pressure = |one: &KernelDrops| one.meaning() == Meaning::NoRoom && around.overlaps(one.span);
    let is_enough = |one: &KernelDrops| case.basis != Basis::Lifetime || one.total >= 10;
    let dropped =
        Dropped::all(inquiry, |one| (is_for_pressure(one) || one.reason == "TcpExtTCPAbortOnMemory") && is_enough(one));
    let dropped = dropped.and_logged(case, Event::TcpOutOfMemory);
    let mut signs: Vec<Step> = levels().max_by_key(|level| level.used).map(level_step).into_iter().collect();
    signs.extend(entered.steps(case.basis, "", ""));
    if dropped.is_empty() && !signs.is_empty() {
        inquiry.warnings.push(Cause {
            summary: "TCP is near the memory that tcp_mem allows it, and shrinks its sockets' buffers".into(),
            effect: "TCP is SHORT OF MEMORY".into(),
            loss: Loss::None,
            evidence: signs,
            remedy: MORE_FOR_TCP.into(),
            ..Cause::during(CauseKind::MemoryPressure, pressed.spans().iter().copied())
        });
    } else {
        report(inquiry, &dropped, signs, "TCP had used up the memory that tcp_mem allows it", MORE_FOR_TCP);
    }
}

pub fn find(inquiry: &mut Inquiry) {
    let of_udp = Dropped::faults(inquiry, is_udps);
    let remedy = "Raise net.ipv4.udp_mem or the memory limit of the reader's cgroup, or find the sockets that hold the \
                  memory with `ss -um`.";
    report(
        inquiry,
        &of_udp,
        Vec::new(),
        "UDP had used up the memory that udp_mem, or the reader's cgroup, allows it",
        remedy,
    );
    of_tcp(inquiry);
    let failed = Dropped::faults(inquiry, |one| one.meaning() == Meaning::NoMemory && one.traced);
    let failed = failed.and_counted(inquiry, Signal::NoMemory).and_logged(inquiry.case, Event::NoMemoryToReceive);
    let remedy = "Raise vm.min_free_kbytes to 1 to 3% of memory.";
    report(inquiry, &failed, Vec::new(), "there was no memory for receive buffers", remedy);
}
