//! What a diagnosis could not see. Each line is "what: why", and the answer's first lines show the "what".

use std::time::Duration;

use super::{Case, sees_resets, sees_ring};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::{Nic, Set, Signal, Source};
use crate::model::text::{duration, some_of};

const LIVE_SOURCES: [(Source, &str); 9] = [
    (Source::Cores, "the cores' time: /proc/stat could not be read"),
    (Source::Softnet, "the backlog: /proc/net/softnet_stat could not be read"),
    (Source::PollWait, "polling delays: the kernel's threads are hidden from the agent"),
    (Source::Stacks, "who held a core: sampling stacks needs root or CAP_PERFMON"),
    (Source::KernelLog, "the kernel's log: reading it needs root or CAP_SYSLOG"),
    (Source::Sockets, "drops at sockets: /proc/net/snmp could not be read"),
    (Source::Throttling, "CPU throttling: no cgroup hierarchy with the cpu controller was found"),
    (Source::MemoryCgroups, "leaked cgroups: no hierarchy with the memory controller was found"),
    (Source::Peaks, "bursts: the BPF counters are off, or need root"),
];

/// One line for all the interfaces that `lacks` holds for.
fn for_some(case: &Case, lacks: impl Fn(&Nic) -> bool, line: impl Fn(String) -> String) -> Option<String> {
    let names: Vec<&str> = case.vitals.nics.iter().filter(|nic| lacks(nic)).map(|nic| nic.name.as_str()).collect();
    (!names.is_empty()).then(|| line(some_of(names)))
}

fn ring(case: &Case, nic: &Nic) -> String {
    let why = match (nic.driver.as_str(), case.basis == Basis::Samples) {
        ("ena", false) => "Amazon's ENA driver shows them in `ip -s -s link`, and none does in `ethtool -S`".into(),
        ("ena", true) => "this ENA driver does not tell them from its other drops".into(),
        ("veth", true) => "its other end counts them, and reading that needs root".into(),
        ("virtio_net", _) => "only newer virtio devices count them, in netlink's queue statistics".into(),
        (driver, true) => format!("{driver} does not show them here"),
        (driver, false) => format!("this text has no counter of {driver}'s for them"),
    };
    format!("ring drops on {}: {why}", nic.name)
}

fn on_interface(case: &Case, nic: &Nic, blind: &mut Vec<String>) {
    let Nic { name, driver, .. } = nic;
    if !nic.mapped && !driver.is_empty() {
        blind.push(format!(
            "{name}'s driver counters: the driver, {driver}, is not known, so they are judged only by their names"
        ));
    } else if nic.mapped && !sees_ring(nic) {
        blind.push(ring(case, nic));
    }
    if driver == "ena" && !nic.known.has(Signal::BandwidthInExceeded) {
        blind.push(format!("the cloud's allowances: {name} shows no counters for them; they need ENA 2.2.10 or later"));
    }
    if driver == "ena" && !nic.known.has(Signal::Reset) && !case.vitals.seen.has(Source::KernelLog) {
        blind.push(format!("some resets of {name}: this ENA driver shows them, and why, only in the kernel's log"));
    }
    if !nic.unread.is_empty() {
        let length: Duration = nic.unread.iter().map(|span| span.duration()).sum();
        let when = match case.basis {
            Basis::Samples => format!("for {}", duration(length.max(Duration::from_secs(1)))),
            _ => "between the dumps".into(),
        };
        blind.push(format!("some of {name}'s counters {when}: they were reset, or could not be read"));
    }
    if let Some(port) = case.port(name).filter(|port| !port.reported) {
        blind.push(format!("drops at {}: the switch reported none of its counters", port.port));
    }
}

fn has_counters(nic: &Nic) -> bool {
    nic.known != Set::default() || !nic.unread.is_empty() || nic.mapped
}

fn pasted(case: &Case) -> Vec<String> {
    let mut blind: Vec<String> = vec![
        match case.basis {
            Basis::Lifetime => "when it happened: one reading holds lifetime totals. Give two, taken before and after",
            Basis::TwoDumps => "the exact time: two readings do not tell when between them a counter rose",
            _ => "the NIC's counters: give the output of `ethtool -S` and `ip -s -s link`",
        }
        .into(),
    ];
    if case.basis != Basis::Log {
        let give = "give the output of `ethtool -S` and `ip -s -s link`";
        blind.extend(case.vitals.nics.is_empty().then(|| format!("the NIC's counters: {give}")));
        blind.extend(for_some(
            case,
            |nic| !has_counters(nic),
            |names| format!("the counters of {names}: the text has none that is known; {give}"),
        ));
        blind.extend(for_some(
            case,
            |nic| has_counters(nic) && nic.driver.is_empty(),
            |names| {
                format!(
                    "the driver counters of {names}: the driver was not recognised, so any are judged only by their \
                     names. Give all of `ethtool -S`, or name it with --driver"
                )
            },
        ));
        case.vitals.nics.iter().filter(|nic| has_counters(nic)).for_each(|nic| on_interface(case, nic, &mut blind));
    }
    let wanted = [
        (Source::KernelLog, "the kernel's log: give the output of `dmesg`"),
        (Source::Softnet, "the backlog: give /proc/net/softnet_stat"),
    ];
    blind.extend(wanted.into_iter().filter(|(source, _)| !case.vitals.seen.has(*source)).map(|(_, line)| line.into()));
    blind.push("cores, programs, the firewall and the switch: run `reconcile-agent diagnose` on the host".into());
    blind
}

pub fn blind(case: &Case) -> Vec<String> {
    let vitals = &case.vitals;
    if case.basis != Basis::Samples {
        return pasted(case);
    } else if vitals.watched.is_empty() {
        return vec!["everything: no agent watched this host in the span".into()];
    }
    let mut blind = Vec::new();
    let missing: Duration = case.holes().iter().map(|hole| hole.duration()).sum();
    blind.extend((!missing.is_zero()).then(|| format!("{} of the span: no agent watched then", duration(missing))));
    vitals.nics.iter().for_each(|nic| on_interface(case, nic, &mut blind));
    blind.extend(for_some(
        case,
        |nic| !nic.mapped && nic.driver.is_empty(),
        |names| format!("the driver counters of {names}: the driver was not recognised"),
    ));
    blind.extend(for_some(
        case,
        |nic| vitals.seen.has(Source::KernelLog) && !sees_resets(case, nic),
        |names| format!("transmit timeouts of {names}: before Linux 6.8 only the first of a boot is logged"),
    ));
    blind.extend(LIVE_SOURCES.into_iter().filter(|(source, _)| !vitals.seen.has(*source)).map(|(_, line)| line.into()));
    blind.extend(vitals.nics.is_empty().then(|| "interfaces: none was watched".into()));
    blind.extend(for_some(
        case,
        |nic| case.port(&nic.name).is_none(),
        |names| format!("the switch's side of {names}: no port is known for it"),
    ));
    blind
}
