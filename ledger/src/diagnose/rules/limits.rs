//! What a diagnosis could rule out, and what it could not see. Only what was read and stayed quiet is ruled out.

mod blind;

pub use blind::blind;

use super::Case;
use crate::diagnose::diagnosis::{Cause, CauseKind};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::fault::may_matter;
use crate::model::host_health::{Nic, Rise, Signal, Source};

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
    // A counter that is not understood may be counting any of a NIC's faults.
    let puzzles = |rise: &Rise| matches!(rise.signal, Signal::Unmapped | Signal::ErrorsIn | Signal::DroppedIn);
    let is_puzzling = |nic: &Nic| {
        nic.rises.iter().any(puzzles)
            && causes.iter().any(|one| one.cause == CauseKind::Unexplained && one.interface.as_ref() == Some(&nic.name))
    };
    let understood = !vitals.nics.is_empty() && vitals.nics.iter().all(|nic| nic.mapped && !is_puzzling(nic));
    let sees_ring = understood && vitals.nics.iter().all(sees_ring);
    let sees_resets = !vitals.nics.is_empty() && vitals.nics.iter().all(|nic| sees_resets(case, nic));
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
        (understood && all_know(Signal::Corrupted) && absent(CauseKind::PhysicalErrors), "damaged frames"),
        (
            all_know(Signal::PauseReceived)
                && absent(CauseKind::PauseFrames)
                && quiet(&[Signal::PauseReceived, Signal::PauseSent]),
            "pause frames",
        ),
        (offered(Signal::RdmaResent) && absent(CauseKind::RdmaLoss), "RDMA retransmissions"),
        (offered(Signal::RdmaMarked) && quiet(&[Signal::RdmaMarked, Signal::RdmaSlowed]), "RoCE congestion"),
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

/// Before Linux 6.8 the watchdog logs only the first timeout of a boot.
fn logs_every_timeout(case: &Case) -> bool {
    let release = case.facts.get("kernel").map_or("", String::as_str);
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(6), Some(8))
}

fn sees_resets(case: &Case, nic: &Nic) -> bool {
    // The other drivers that are known have a line of their own for a timeout, or no watchdog.
    let tells_itself = nic.mapped && !["iavf", "be2net"].contains(&nic.driver.as_str());
    let follows_the_log = case.basis == Basis::Samples && case.vitals.seen.has(Source::KernelLog);
    nic.known.has(Signal::Reset) || (follows_the_log && (tells_itself || logs_every_timeout(case)))
}
