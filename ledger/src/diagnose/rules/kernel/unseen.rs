//! Which of the kernel's own drops a diagnosis could rule out, and which it could not see.

use super::super::Case;
use crate::diagnose::diagnosis::{Cause, CauseKind};
use crate::model::host_health::fault::{Basis, FEWEST};
use crate::model::host_health::reasons::{Meaning, UNSORTED};
use crate::model::host_health::{Event, Signal, Source};
use crate::model::text::count;
use crate::model::traffic::total;

fn was_watched(case: &Case) -> bool {
    case.basis != Basis::Samples || !case.vitals.watched.is_empty()
}

pub fn ruled_out(case: &Case, causes: &[Cause], warnings: &[Cause]) -> Vec<String> {
    use {CauseKind as Kind, Meaning::*};
    let vitals = &case.vitals;
    let saw = |source| vitals.seen.has(source);
    let absent = |kind| !causes.iter().chain(warnings).any(|cause| cause.cause == kind);
    let stirred = |meaning| {
        vitals
            .drops
            .iter()
            .any(|one| one.meaning() == meaning && (one.may_matter() || (meaning != Filtered && one.total >= FEWEST)))
    };
    let is_traced = saw(Source::DropReasons);
    let is_counted = saw(Source::StackCounters);
    let has_martians = case.basis != Basis::Samples && vitals.log.iter().any(|line| line.event == Event::Martian);
    let rules = [
        (
            Kind::FirewallDrop,
            Filtered,
            is_traced && !vitals.drops.iter().any(|one| one.reason == UNSORTED),
            "firewall drops",
        ),
        (Kind::ConntrackFull, Untracked, saw(Source::Conntrack), "a full conntrack table"),
        (Kind::ReversePath, ReversePath, is_counted && !has_martians, "rp_filter drops"),
        (Kind::NoRoute, NoRoute, is_counted, "missing routes"),
        (Kind::NeighbourFailure, NoNeighbour, is_traced, "neighbour failures"),
        (Kind::BadChecksum, BadChecksum, is_counted, "bad checksums"),
        // Loss with no cause can be one.
        (Kind::MtuMismatch, TooBig, is_traced && absent(Kind::Unexplained) && absent(Kind::RdmaLoss), "MTU mismatches"),
        (Kind::MemoryPressure, NoMemory, is_counted, "memory pressure"),
    ];
    let quiet = rules.into_iter().filter(|&(kind, meaning, was_read, _)| was_read && absent(kind) && !stirred(meaning));
    let sees_links = !vitals.nics.is_empty() && vitals.nics.iter().all(|nic| nic.known.has(Signal::LinkLost));
    let was_steady =
        sees_links && absent(Kind::LinkFlap) && !vitals.all_rises().any(|rise| rise.signal == Signal::LinkLost);
    let all = quiet.map(|(.., words)| words).chain(was_steady.then_some("link flaps"));
    all.filter(|_| was_watched(case)).map(String::from).collect()
}

pub fn blind(case: &Case) -> Vec<String> {
    let saw = |source| case.vitals.seen.has(source);
    let mut blind = Vec::new();
    if case.basis != Basis::Samples {
        blind.extend(
            (!saw(Source::StackCounters)).then(|| "the kernel's own drops: give all that `nstat -asz` prints".into()),
        );
    } else if !saw(Source::StackCounters) && was_watched(case) {
        blind.push("the kernel's own drops: the agent is too old to read them, or /proc/net is hidden from it".into());
    } else if !saw(Source::DropReasons) && was_watched(case) {
        blind.push(
            "the firewall, neighbours that do not answer, MTU black holes, and whose packets the kernel dropped: tracing \
             drops is switched off, or needs root or CAP_BPF and CAP_PERFMON"
                .into(),
        );
    }
    let unsorted = total(case.vitals.drops.iter().filter(|one| one.reason == UNSORTED).map(|one| one.total));
    if unsorted > 0 {
        blind
            .push(format!("why the kernel dropped {}: they were of too many kinds at once", count(unsorted, "packet")));
    }
    blind
}
