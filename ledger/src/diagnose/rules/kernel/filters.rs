//! Netfilter: its table of connections, and its rules. Programs at tc, XDP and cgroups count as rules.

use super::super::losses::SLACK;
use super::super::{Inquiry, describe};
use super::dropped::{Dropped, is_fault};
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::reasons::Meaning;
use crate::model::host_health::{Event, KernelDrops, Level, Table};
use crate::model::intervals::Intervals;
use crate::model::text::{number, percent};
use crate::model::time::Span;

/// The drops of more programs than this are one cause.
const PROGRAMS_SHOWN: usize = 5;
const MORE_ROOM: &str = "Raise net.netfilter.nf_conntrack_max, shorten the nf_conntrack timeouts, or leave the busiest \
                         traffic untracked (notrack). `conntrack -L` shows who fills the table.";

fn level_step(level: &Level) -> Step {
    let place = level.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
    let text = format!("conntrack{place} held {} of its {} connections", number(level.used), number(level.limit));
    Step { counter: Some("nf_conntrack_count".into()), value: Some(level.used), ..Step::seen(level.at, text) }
}

fn warn(inquiry: &mut Inquiry, fullest: Option<&Level>, evicted: &Dropped) {
    let summary = match fullest {
        Some(level) => format!("it is {} full", percent((level.used as f64 / level.limit.max(1) as f64).min(1.0))),
        None if evicted.is_empty() => return,
        None => "it was full, and forgot connections to make room for new ones".into(),
    };
    let place = fullest.and_then(|level| level.namespace.as_ref()).map(|name| format!(" of {name}"));
    let mut evidence: Vec<Step> = fullest.map(level_step).into_iter().collect();
    evidence.extend(evicted.steps(inquiry.case.basis, "", ""));
    let spans = evicted.spans().chain(fullest.map(|level| Span::new(level.at - SLACK, level.at)));
    inquiry.warnings.push(Cause {
        summary: format!(
            "the kernel's table of tracked connections{} is running out: {summary}",
            place.unwrap_or_default()
        ),
        effect: "conntrack is NEARLY FULL".into(),
        loss: Loss::None,
        evidence,
        remedy: MORE_ROOM.into(),
        ..Cause::during(CauseKind::ConntrackFull, spans)
    });
}

pub fn conntrack(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    let high = || case.vitals.levels.iter().filter(|level| level.table == Table::Conntrack && level.is_high());
    let logged = case.vitals.log.iter().filter(|line| line.event == Event::ConntrackFull).map(|line| line.at);
    let crowded: Intervals =
        high().map(|level| level.at).chain(logged).map(|at| Span::new(at, at).widen(SLACK * 5)).collect();
    // The counter also rises for a few faults of one connection.
    let lacked_room = |one: &KernelDrops| one.traced || case.basis != Basis::Samples || crowded.overlaps(one.span);
    let dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::Untracked && lacked_room(one));
    let dropped = dropped.and_logged(case, Event::ConntrackFull);
    let evicted = Dropped::faults(inquiry, |one| one.meaning() == Meaning::Evicted);
    let fullest = high().max_by_key(|level| level.used);
    if dropped.is_empty() {
        return warn(inquiry, fullest, &evicted);
    }
    let cause = dropped.cause(CauseKind::ConntrackFull, case.basis);
    let cause = Cause {
        summary: "the kernel's table of tracked connections (conntrack) was full, so new ones were turned away".into(),
        minor: false,
        evidence: fullest.map(level_step).into_iter().chain(cause.evidence).collect(),
        remedy: MORE_ROOM.into(),
        ..cause
    };
    dropped.report(inquiry, cause);
}

/// What dropped them, and how to find it.
fn filter(reason: &str, interface: &str) -> (&'static str, String) {
    let check = |command: String| format!("Find what matches them with {command}, then allow them or stop the sender.");
    match reason {
        "NETFILTER_DROP" => ("a firewall rule", check("`nft list ruleset` or `iptables-save -c`".into())),
        "TC_INGRESS" => {
            ("a tc filter", check(format!("`tc -s filter show dev {interface} ingress` and `bpftool net`")))
        }
        "TC_EGRESS" => ("a tc filter", check(format!("`tc -s filter show dev {interface} egress` and `bpftool net`"))),
        "XDP" => ("an XDP program", check("`bpftool net`".into())),
        "BPF_CGROUP_EGRESS" => {
            ("a cgroup's filter", check("`bpftool cgroup tree` and the unit's IPAddressDeny".into()))
        }
        "SECURITY_HOOK" => ("a security module", check("the audit log".into())),
        _ => ("an Open vSwitch flow", check("`ovs-ofctl dump-flows`".into())),
    }
}

/// `nameless` stands for the victim if the drops have no owner.
pub fn blocked(inquiry: &mut Inquiry, dropped: &Dropped, nameless: &str) {
    let Some(most) = dropped.drops.iter().max_by_key(|one| one.total) else { return };
    let (what, remedy) = filter(&most.reason, most.interface.as_deref().unwrap_or("INTERFACE"));
    let victims = dropped.victims();
    let who = match &victims[..] {
        [] => nameless.into(),
        [(only, _)] => describe(only),
        several => format!("{} programs", several.len()),
    };
    let verb = if most.outbound { "sent" } else { "was waiting for" };
    let cause = dropped.cause(CauseKind::FirewallDrop, inquiry.case.basis);
    let cause = Cause {
        summary: format!("{what}{} dropped what {who} {verb}", dropped.place()),
        effect: format!("the firewall DROPPED {}{}", dropped.packets(), dropped.route()),
        // A rule is somebody's decision.
        minor: true,
        owner: cause.owner.filter(|_| victims.len() == 1),
        remedy,
        ..cause
    };
    dropped.report(inquiry, cause);
}

pub fn firewall(inquiry: &mut Inquiry) {
    let basis = inquiry.case.basis;
    let wanted = Dropped::all(inquiry, |one| one.meaning() == Meaning::Filtered && one.wanted);
    let by_owner = wanted.by_owner().into_iter();
    let (mut faults, slight): (Vec<Dropped>, Vec<Dropped>) =
        by_owner.partition(|own| own.drops.iter().any(|one| is_fault(one, basis)));
    inquiry.drops.extend(slight.into_iter().flat_map(|own| own.drops));
    let others = faults.split_off(PROGRAMS_SHOWN.min(faults.len())).into_iter().flat_map(|own| own.drops).collect();
    faults.push(Dropped { drops: others, ..Dropped::default() });
    faults.iter().for_each(|own| blocked(inquiry, own, "a program here"));
}
