//! What a diagnosis could rule out, and what it could not see. Only what was read and stayed quiet is ruled out.

use std::time::Duration;

use super::Case;
use crate::diagnose::diagnosis::{Cause, CauseKind};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::fault::may_matter;
use crate::model::host_health::{Nic, Signal, Source};
use crate::model::text::{self, duration};

const ALLOWANCES: [(CauseKind, Signal, &str); 4] = [
    (CauseKind::BandwidthAllowance, Signal::BandwidthInExceeded, "bandwidth"),
    (CauseKind::PpsAllowance, Signal::PpsExceeded, "packets"),
    (CauseKind::ConntrackAllowance, Signal::ConntrackExceeded, "conntrack"),
    (CauseKind::LinklocalAllowance, Signal::LinkLocalExceeded, "link-local requests"),
];

pub fn ruled_out(case: &Case, causes: &[Cause], warnings: &[Cause]) -> Vec<String> {
    let (vitals, timed) = (&case.vitals, case.basis == Basis::Samples);
    if timed && vitals.watched.is_empty() {
        return Vec::new();
    }
    let absent = |kind| !causes.iter().chain(warnings).any(|cause| cause.cause == kind);
    let all_know = |signal| !vitals.nics.is_empty() && vitals.nics.iter().all(|nic| nic.known.has(signal));
    let quiet = |signals: &[Signal]| {
        !vitals.all_rises().any(|rise| signals.contains(&rise.signal) && (!timed || may_matter(rise)))
    };
    let saw = |source| vitals.seen.has(source);
    let offered = |signal| vitals.nics.iter().any(|nic| nic.known.has(signal));
    let spare: Vec<&str> =
        ALLOWANCES.iter().filter(|(kind, signal, _)| absent(*kind) && offered(*signal)).map(|a| a.2).collect();
    let allowances = if spare.len() == ALLOWANCES.len() {
        "the cloud's allowances".into()
    } else {
        format!("the allowances for {}", spare.join("/"))
    };
    let ring = [Signal::RingFull, Signal::NicBufferFull, Signal::PeerDropped];
    let sees_ring = !vitals.nics.is_empty() && vitals.nics.iter().all(|nic| nic.mapped && sees_ring(nic));
    let sees_resets = all_know(Signal::Reset) || (timed && saw(Source::KernelLog));
    let has_ports = !case.ports.is_empty() && case.ports.iter().all(|port| port.reported);
    [
        (absent(CauseKind::DeviceReset) && sees_resets, "a device reset"),
        (
            !absent(CauseKind::DeviceReset)
                && all_know(Signal::ResetForKeepAlive)
                && quiet(&[Signal::ResetForKeepAlive]),
            "keep-alive loss",
        ),
        (!spare.is_empty(), &allowances),
        (absent(CauseKind::CpuStarvation) && saw(Source::Cores) && saw(Source::PollWait), "CPU starvation"),
        (absent(CauseKind::ZombieCgroups) && saw(Source::MemoryCgroups), "leaked cgroups"),
        (sees_ring && quiet(&ring), "ring overflow"),
        (
            saw(Source::Softnet) && absent(CauseKind::BacklogOverflow) && quiet(&[Signal::BacklogDropped]),
            "backlog overflow",
        ),
        (all_know(Signal::QdiscDropped) && quiet(&[Signal::QdiscDropped]), "qdisc drops"),
        (saw(Source::Sockets) && absent(CauseKind::SlowReader) && absent(CauseKind::CpuThrottling), "slow readers"),
        (saw(Source::Throttling) && absent(CauseKind::CpuThrottling), "CPU throttling"),
        (all_know(Signal::Corrupted) && absent(CauseKind::PhysicalErrors), "damaged frames"),
        (all_know(Signal::PauseReceived) && quiet(&[Signal::PauseReceived, Signal::PauseSent]), "pause frames"),
        (has_ports && absent(CauseKind::SwitchCongestion), "congestion at the switch"),
    ]
    .into_iter()
    .filter(|(is_ruled_out, _)| *is_ruled_out)
    .map(|(_, words)| words.to_owned())
    .collect()
}

fn sees_ring(nic: &Nic) -> bool {
    nic.known.has(Signal::PeerDropped) || (nic.driver != "veth" && nic.known.has(Signal::RingFull))
}

fn blind_on(case: &Case, nic: &Nic, blind: &mut Vec<String>) {
    let (name, driver, timed) = (&nic.name, &nic.driver, case.basis == Basis::Samples);
    if case.basis == Basis::Log {
        return;
    }
    if !nic.mapped {
        let which = if driver.is_empty() {
            "driver was not recognised (name it with --driver)".into()
        } else {
            format!("driver, {driver}, is not known")
        };
        blind.push(format!("{name}'s {which}, so only standard link statistics were used"));
    } else if !sees_ring(nic) {
        blind.push(match (driver.as_str(), timed) {
            ("ena", false) => "receive ring drops: ENA shows them in `ip -s link`, not in `ethtool -S`".into(),
            ("veth", true) => format!("ring drops on {name}: its other end counts them, and reading that needs root"),
            _ => format!("ring drops on {name}: {driver} does not show them here"),
        });
    }
    if driver == "ena" && !nic.known.has(Signal::BandwidthInExceeded) {
        blind.push(format!("the cloud's allowances: {name} shows no counters for them; they need ENA 2.2.10 or later"));
    }
    if driver == "ena" && !nic.known.has(Signal::Reset) && !case.vitals.seen.has(Source::KernelLog) {
        blind.push(format!(
            "some resets of {name}, and their reasons: this ENA driver shows them only in the kernel's log"
        ));
    }
    if !nic.unread.is_empty() {
        let length: Duration = nic.unread.iter().map(|span| span.duration()).sum();
        let when = if timed {
            format!("for {}", duration(length.max(Duration::from_secs(1))))
        } else {
            "between the dumps".into()
        };
        blind.push(format!("some of {name}'s counters {when}: they were reset, or could not be read"));
    }
    if let Some(port) = case.port(name).filter(|port| !port.reported) {
        blind.push(format!("drops at {}: the switch reported none of its counters", port.port));
    }
}

pub fn blind(case: &Case) -> Vec<String> {
    let (vitals, mut blind) = (&case.vitals, Vec::new());
    let missing: Duration = case.holes().iter().map(|hole| hole.duration()).sum();
    match case.basis {
        Basis::Samples if vitals.watched.is_empty() => {
            return vec!["everything: no agent watched this host in the span".into()];
        }
        Basis::Samples if !missing.is_zero() => {
            blind.push(format!("{} of the span, when no agent watched", duration(missing)))
        }
        Basis::Samples => {}
        Basis::Lifetime => blind.push(
            "when: one dump holds lifetime totals, since the driver was loaded. Give two, taken before and after"
                .into(),
        ),
        Basis::TwoDumps => blind.push("when, between the two dumps, each counter rose".into()),
        Basis::Log => blind.push("the driver's counters: give the output of `ethtool -S` with --ethtool".into()),
    }
    vitals.nics.iter().for_each(|nic| blind_on(case, nic, &mut blind));
    if case.basis != Basis::Samples {
        blind.extend((!vitals.seen.has(Source::KernelLog)).then(|| "the kernel's log: give it with --dmesg".into()));
        blind.push(
            "cores, processes, cgroups, sockets and the switch: run `reconcile-agent diagnose` on the host".into(),
        );
        return blind;
    }
    let sources = [
        (Source::Cores, "the cores' time: /proc/stat could not be read"),
        (Source::Softnet, "the backlog: /proc/net/softnet_stat could not be read"),
        (Source::PollWait, "how long polling waited for a core: the kernel's threads are hidden from the agent"),
        (Source::Stacks, "who held a core: sampling stacks needs root or CAP_PERFMON"),
        (Source::KernelLog, "the kernel's log: reading it needs root or CAP_SYSLOG"),
        (Source::Sockets, "drops at sockets: /proc/net/snmp could not be read"),
        (Source::Throttling, "CPU throttling: no cgroup hierarchy with the cpu controller was found"),
        (Source::MemoryCgroups, "leaked cgroups: no hierarchy with the memory controller was found"),
        (Source::Peaks, "bursts, and who made them: the BPF counters are off, or need root"),
    ];
    blind.extend(sources.into_iter().filter(|(source, _)| !vitals.seen.has(*source)).map(|(_, words)| words.into()));
    let uncabled: Vec<&str> =
        vitals.nics.iter().filter(|nic| case.port(&nic.name).is_none()).map(|nic| nic.name.as_str()).collect();
    if vitals.nics.is_empty() {
        blind.push("interfaces: none was watched".into());
    } else if !uncabled.is_empty() {
        blind.push(format!("the switch's side of {}: no port is known for it", text::some_of(uncabled)));
    }
    blind
}
