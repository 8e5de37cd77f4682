//! The kernel's drops that have no cause of their own: those of other causes, those known only by name, and the slight.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::super::losses::near;
use super::super::{Inquiry, describe};
use super::dropped::Dropped;
use crate::diagnose::diagnosis::{Cause, CauseKind};
use crate::model::host_health::fault::{Basis, FEWEST};
use crate::model::host_health::reasons::{self, Meaning};
use crate::model::host_health::{Event, KernelDrops};
use crate::model::text::{number, some_of};

const LOOK_IT_UP: &str = "No rule knows this reason. The kernel's include/net/dropreason-core.h and \
                          Documentation/networking/snmp_counter.rst say what each means.";

fn is_on(drops: &KernelDrops, interface: &str) -> bool {
    drops.namespace.is_none() && drops.interface.as_deref() == Some(interface)
}

/// A watched interface's qdisc has a counter, and the tracer only says whose packets they were.
pub fn queues(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    for nic in &case.vitals.nics {
        let traced = Dropped::all(inquiry, |one| one.meaning() == Meaning::QueueFull && is_on(one, &nic.name));
        let is_its_own =
            |cause: &&Cause| cause.cause == CauseKind::QdiscDrop && cause.interface.as_ref() == Some(&nic.name);
        let Some(counted) = inquiry.chains.iter().flatten().find(is_its_own) else { continue };
        if traced.total() > counted.dropped {
            let note = format!(
                "{}'s qdisc counts an aggregate of segments as one packet, and its senders lost each",
                nic.name
            );
            inquiry.notes.push(note);
        }
        inquiry.hurt.extend(traced.lost());
    }
    let dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::QueueFull);
    let Some(most) = dropped.drops.iter().max_by_key(|one| one.total) else { return };
    let name = most.interface.as_deref().unwrap_or("INTERFACE");
    let cause = Cause {
        summary: format!("more was sent than the qdisc of {name}{} drains", dropped.place()),
        remedy: format!("Pace the sender, or raise the qdisc's rate or length: see `tc -s qdisc show dev {name}`."),
        // Such a qdisc is as a rule there to hold a container or a tunnel to its rate.
        minor: true,
        ..dropped.cause(CauseKind::QdiscDrop, case.basis)
    };
    dropped.report(inquiry, cause);
}

pub fn busy_sockets(inquiry: &mut Inquiry) {
    let dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::SocketBusy);
    if !dropped.is_empty() {
        let cause = dropped.cause(CauseKind::SlowReader, inquiry.case.basis);
        let who = cause.owner.as_ref().map_or("a program".into(), describe);
        let cause = Cause {
            summary: format!("{who} did not take its TCP segments fast enough"),
            remedy: "Make it read sooner, and keep its core free. A larger net.ipv4.tcp_rmem rides out short pauses."
                .into(),
            ..cause
        };
        dropped.report(inquiry, cause);
    }
}

/// A reason that no rule knows is shown by its name, and pages nobody.
pub fn by_name(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    let is_unknown = |one: &KernelDrops| matches!(one.meaning(), Meaning::Other | Meaning::NoRoom);
    // What an interface's own counters hold is the same loss, and the tracer has its reason.
    let mut chains = std::mem::take(&mut inquiry.chains);
    for cause in
        chains.iter_mut().flatten().filter(|cause| cause.dropped.is_some() && !super::knows_its_victims(cause.cause))
    {
        let Some((interface, span)) = cause.interface.clone().zip(cause.span()) else { continue };
        let same = Dropped::all(inquiry, |one| is_unknown(one) && is_on(one, &interface) && near(one.span, span));
        if cause.cause == CauseKind::Unexplained
            && same.total().unwrap_or(0) >= cause.dropped.unwrap_or(0) / 2
            && !same.is_empty()
        {
            cause.summary = format!("unknown; the kernel's word for it is {}", names(&same));
            cause.remedy = advice(&same).map_or(cause.remedy.clone(), String::from);
            cause.evidence.extend(same.steps(case.basis, "the kernel dropped", "packet"));
        } else if same.total() > cause.dropped.map(|dropped| dropped.saturating_mul(2)) {
            inquiry.drops.extend(same.drops);
        }
    }
    inquiry.chains = chains;
    let is_other_conntrack = |one: &KernelDrops| one.meaning() == Meaning::Untracked && one.worst >= FEWEST;
    let dropped =
        Dropped::faults(inquiry, |one| is_unknown(one) || is_other_conntrack(one)).and_logged(case, Event::OtherDrop);
    if dropped.is_empty() {
        return;
    }
    let summary = match dropped.drops.is_empty() {
        true => "unknown; the kernel's log has the only word of it".into(),
        false => format!("unknown; the kernel's word for it is {}", names(&dropped)),
    };
    let cause = Cause {
        summary,
        minor: true,
        remedy: advice(&dropped).unwrap_or(LOOK_IT_UP).into(),
        ..dropped.cause(CauseKind::Unexplained, case.basis)
    };
    dropped.report(inquiry, cause);
}

/// Each name with its count, the most first. The tracer's names are the more telling.
fn counts(dropped: &Dropped) -> Vec<(String, u64)> {
    let mut sums: BTreeMap<(bool, String), u64> = BTreeMap::new();
    for one in &dropped.drops {
        let sum = sums.entry((one.traced, one.name())).or_default();
        *sum = sum.saturating_add(one.total);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|((traced, _), total)| Reverse((*traced, *total)));
    sums.into_iter().map(|((_, name), total)| (name, total)).collect()
}

fn advice(dropped: &Dropped) -> Option<&'static str> {
    counts(dropped).first().and_then(|(name, _)| reasons::advice(name))
}

fn names(dropped: &Dropped) -> String {
    some_of(counts(dropped).into_iter().map(|(name, _)| name))
}

pub fn note(inquiry: &mut Inquiry) {
    let filtered = Dropped::all(inquiry, |one| one.meaning() == Meaning::Filtered && !one.wanted);
    if !filtered.is_empty() {
        let packets = filtered.packets();
        inquiry.notes.push(format!(
            "the firewall dropped {packets}{}: scans, or what no program here was waiting for",
            filtered.route()
        ));
    }
    let unheard = Dropped::all(inquiry, |one| one.meaning() == Meaning::NoSocket);
    if unheard.total() >= Some(FEWEST) && inquiry.case.basis != Basis::Lifetime {
        inquiry.notes.push(format!("{}{} came to a port that nothing listens on", unheard.packets(), unheard.route()));
    }
    let slight = Dropped::all(inquiry, |_| true);
    let shown = counts(&slight).into_iter().map(|(name, total)| format!("{name} {}", number(total)));
    if !slight.is_empty() {
        inquiry
            .notes
            .push(format!("the kernel also counted, too few or too briefly to be a fault: {}", some_of(shown)));
    }
}
