//! Packets with no way on or no right to have come: routes, neighbours and checksums.

use std::net::IpAddr;

use super::super::Inquiry;
use super::dropped::Dropped;
use crate::diagnose::diagnosis::{Cause, CauseKind, Step};
use crate::model::host_health::drops::REPEATED;
use crate::model::host_health::fault::Basis;
use crate::model::host_health::reasons::{Meaning, ROUTE_REJECTED};
use crate::model::host_health::{Event, Signal, Table};
use crate::model::text::{count, number, some_of};

/// For a command: the first of the peers, or a word in its place.
fn example(peers: &[IpAddr]) -> String {
    peers.first().map_or("ADDRESS".into(), IpAddr::to_string)
}

/// The sender in "martian source TO from FROM, on dev eth0".
fn martian(line: &str) -> Option<IpAddr> {
    line.split_once(" from ")?.1.split([',', ' ']).next()?.parse().ok()
}

fn reverse_path(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    let counted = Dropped::faults(inquiry, |one| one.meaning() == Meaning::ReversePath);
    // An agent has the counter, which is exact. The log has a line for any stray packet from the internet.
    let is_enough = |lines: u64| case.basis != Basis::Samples && lines >= REPEATED;
    let lines = case.vitals.log.iter().filter(|line| line.event == Event::Martian).map(|line| u64::from(line.lines));
    let lines = lines.sum();
    if counted.is_empty() && !is_enough(lines) {
        let note =
            || format!("the log tells of {} from a martian source, too few to be a fault", count(lines, "packet"));
        return inquiry.notes.extend((lines > 0 && case.basis != Basis::Samples).then(note));
    }
    let dropped = counted.and_logged(case, Event::Martian);
    let mut cause = dropped.cause(CauseKind::ReversePath, case.basis);
    if cause.peers.is_empty() {
        cause.peers = dropped.lines.iter().filter_map(|line| martian(&line.text)).collect();
        cause.peers.sort();
        cause.peers.dedup();
        cause.peers.truncate(8);
    }
    let sender = Some(some_of(cause.peers.iter().map(IpAddr::to_string))).filter(|peers| !peers.is_empty());
    let interface = cause.interface.as_deref().unwrap_or("the interface that they came on");
    let cause = Cause {
        summary: format!(
            "the route back to {} is not through {interface}, so rp_filter refused them",
            sender.as_deref().unwrap_or("their sender")
        ),
        // What no program waits for can be forged, which is what the filter is there to stop.
        minor: cause.minor || dropped.drops.iter().any(|one| one.traced) && !dropped.drops.iter().any(|one| one.wanted),
        remedy: format!(
            "Check `ip route get {}`. Add the route back or, if the paths are meant to differ, set rp_filter to 2 (loose) \
             for the interface.",
            example(&cause.peers)
        ),
        ..cause
    };
    dropped.report(inquiry, cause);
}

fn no_route(inquiry: &mut Inquiry) {
    let dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::NoRoute);
    if dropped.is_empty() {
        return;
    }
    let cause = dropped.cause(CauseKind::NoRoute, inquiry.case.basis);
    let peers = dropped.addresses().unwrap_or("their destination".into());
    // A program that looks up a name probes for a route to each IPv6 address, and then uses IPv4.
    let may_be_probes =
        dropped.drops.iter().all(|one| one.reason == "Ip6OutNoRoutes" || one.peer.is_some_and(|peer| peer.is_ipv6()));
    let why = match dropped.drops.iter().any(|one| one.reason == ROUTE_REJECTED) {
        true => "a blackhole, prohibit or unreachable route refused what was sent",
        false => "there was no route",
    };
    let cause = Cause {
        summary: format!("{why}{} to {peers}", dropped.place()),
        minor: cause.minor || may_be_probes,
        remedy: format!(
            "Check `ip route get {}`, and restore the route or whatever should have set it.",
            example(&cause.peers)
        ),
        ..cause
    };
    dropped.report(inquiry, cause);
}

fn neighbours(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    let full = Dropped::faults(inquiry, |one| one.meaning() == Meaning::NeighbourTableFull);
    let mut dropped = full.and_logged(case, Event::NeighbourTableFull);
    let is_full = !dropped.is_empty();
    dropped.drops.extend(Dropped::faults(inquiry, |one| one.meaning() == Meaning::NoNeighbour).drops);
    if dropped.is_empty() {
        return;
    }
    let mut cause = dropped.cause(CauseKind::NeighbourFailure, case.basis);
    if is_full {
        let levels = case.vitals.levels.iter().filter(|level| level.table == Table::Neighbours && level.limit > 0);
        cause.evidence.extend(levels.max_by_key(|level| level.used).map(|level| {
            Step::seen(
                level.at,
                format!("the table had {} entries, and gc_thresh3 is {}", number(level.used), number(level.limit)),
            )
        }));
        cause.summary = "the kernel's table of neighbours (ARP and IPv6) was full".into();
        cause.minor = false;
        cause.remedy =
            "Raise gc_thresh1, gc_thresh2 and gc_thresh3 under net.ipv4.neigh.default and net.ipv6.neigh.default, \
                        or stop what sweeps the subnet."
                .into();
    } else {
        let asked = if cause.peers.first().is_some_and(IpAddr::is_ipv6) { "neighbour discovery" } else { "ARP" };
        let on = cause.interface.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        cause.summary = format!("{} did not answer {asked}{on}", dropped.addresses().unwrap_or("a neighbour".into()));
        cause.remedy =
            "Check that the neighbour is up, has that address and is in this VLAN. `ip neighbour` shows it as FAILED or \
                        INCOMPLETE."
                .into();
    }
    dropped.report(inquiry, cause);
}

fn checksums(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    let dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::BadChecksum);
    let dropped = dropped.and_counted(inquiry, Signal::BadChecksum).and_logged(case, Event::BadChecksum);
    if dropped.is_empty() {
        return;
    }
    let from = dropped.addresses().map(|peers| format!(" from {peers}")).unwrap_or_default();
    let cause = Cause {
        summary: format!("packets{from} came with a wrong checksum"),
        remedy:
            "Suspect checksum offload first, at the sender or in a tunnel: try `ethtool -K INTERFACE tx off` there. \
                 Otherwise a device on the path damages packets, and gives their frames a new CRC."
                .into(),
        ..dropped.cause(CauseKind::BadChecksum, case.basis)
    };
    dropped.report(inquiry, cause);
}

pub fn find(inquiry: &mut Inquiry) {
    reverse_path(inquiry);
    no_route(inquiry);
    neighbours(inquiry);
    checksums(inquiry);
}
