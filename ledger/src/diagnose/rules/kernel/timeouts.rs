//! TCP that waited in vain, or resent much. It is the victim of a cause on this host, the sign of a black hole for large packets, or
//! harm with no cause that can be seen from here.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use super::super::Inquiry;
use super::super::losses::SLACK;
use super::dropped::Dropped;
use crate::diagnose::diagnosis::{Cause, CauseKind, Hurt, Loss, Step};
use crate::model::host_health::KernelDrops;
use crate::model::host_health::fault::{Basis, FEWEST};
use crate::model::host_health::reasons::{self, Meaning};
use crate::model::text::{self, count};
use crate::model::time::Span;
use crate::model::traffic::total;

/// TCP waits twice as long each time, up to this. So it can time out for as long again after a fault has ended.
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);
/// Timeouts page only if there is one for this share of the packets. Any server has clients that vanish.
const GRAVE: f64 = 0.01;

fn is_a_timeout(drops: &KernelDrops) -> bool {
    use Meaning::*;
    matches!(drops.meaning(), Timeout | Resent | Stalled | Unanswered | BlackHole)
}

fn explains(cause: &Cause, timeouts: &KernelDrops, basis: Basis) -> bool {
    let reach =
        |span: &Span| Span::new(span.start - SLACK, span.end + span.duration().clamp(SLACK * 3, LONGEST_BACKOFF));
    let is_in_time =
        basis != Basis::Samples || cause.times.spans().iter().any(|span| reach(span).overlap(timeouts.span).is_some());
    let is_theirs = match cause.cause {
        // Each timeout takes at least one lost packet, of which a rule's first can go uncounted.
        CauseKind::FirewallDrop if !timeouts.traced => cause.dropped >= Some(timeouts.total / 2),
        _ if !timeouts.traced => true,
        CauseKind::SlowReader | CauseKind::CpuThrottling => cause.owner.is_some() && cause.owner == timeouts.owner,
        // Their peers are a gateway, or only the first of many.
        CauseKind::NeighbourFailure | CauseKind::ConntrackFull if !cause.minor => true,
        _ if cause.peers.is_empty() => true,
        _ => {
            timeouts.peer.is_some_and(|peer| cause.peers.contains(&peer))
                || (cause.owner.is_some() && cause.owner == timeouts.owner)
        }
    };
    cause.loss != Loss::None && !cause.spares_tcp && is_in_time && is_theirs
}

fn stalled(dropped: &Dropped) -> Vec<Hurt> {
    dropped.hurt(|own| match own.drops.iter().all(|one| one.meaning() == Meaning::Unanswered) {
        true => "got no answer when it tried to connect".into(),
        false => "had TCP stall on its way".into(),
    })
}

fn cause(dropped: &Dropped, kind: CauseKind, basis: Basis) -> Cause {
    Cause {
        // How many packets were lost on the way is not known.
        dropped: None,
        evidence: dropped.steps(basis, "after three timeouts in a row, TCP again resent", "segment"),
        ..dropped.cause(kind, basis)
    }
}

fn black_hole(inquiry: &mut Inquiry) {
    let basis = inquiry.case.basis;
    let small_fail = |one: &&&KernelDrops| [reasons::STALLED, reasons::UNANSWERED].contains(&one.reason.as_str());
    let unreachable: BTreeSet<IpAddr> = inquiry.drops.iter().filter(small_fail).filter_map(|one| one.peer).collect();
    let is_reached = |one: &KernelDrops| one.peer.is_none_or(|peer| !unreachable.contains(&peer));
    let mut dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::BlackHole && is_reached(one));
    if dropped.is_empty() {
        return;
    }
    let peers = dropped.peers();
    let to_the_same =
        |one: &KernelDrops| one.reason == reasons::STALLED_LARGE && one.peer.is_some_and(|peer| peers.contains(&peer));
    dropped.drops.extend(Dropped::all(inquiry, to_the_same).drops);
    let to = dropped.addresses().unwrap_or("a peer".into());
    let mut cause = cause(&dropped, CauseKind::MtuMismatch, basis);
    let text = "small segments got through and large ones did not, and TCP was not told what fits. A firewall that \
                passes only handshakes looks the same";
    cause.evidence.extend(cause.start.map(|at| Step::inferred(at, text)));
    let times = dropped.times().widen(SLACK * 3);
    let is_icmp = |one: &KernelDrops| matches!(one.protocol, 1 | 58) && !one.outbound;
    let icmp =
        Dropped::all(inquiry, |one| one.meaning() == Meaning::Filtered && is_icmp(one) && times.overlaps(one.span));
    cause.evidence.extend(icmp.steps(basis, "this host's firewall dropped", "packet"));
    let first = match icmp.is_empty() {
        true => "",
        false => "Let ICMP's \"fragmentation needed\" and \"packet too big\" through this host's firewall. ",
    };
    inquiry.hurt.extend(stalled(&dropped));
    inquiry.chains.push(vec![Cause {
        summary: format!("the path to {to} loses large packets in silence: most likely an MTU black hole"),
        effect: format!("TCP STALLED on its way{}", dropped.route()),
        // One peer that vanishes right after its handshake looks the same.
        minor: !dropped.drops.iter().any(|one| one.total >= FEWEST),
        remedy: format!(
            "{first}Find the size that passes with `ping -M do -s 1472 {}`, and mend the link with the smaller MTU or let its \
             ICMP through. Until then, set net.ipv4.tcp_mtu_probing to 1, or lower the route's mtu.",
            peers.first().map_or("ADDRESS".into(), IpAddr::to_string)
        ),
        ..cause
    }]);
}

fn unexplained(inquiry: &mut Inquiry) {
    let dropped = Dropped::faults(inquiry, is_a_timeout);
    if dropped.is_empty() {
        return;
    }
    let counted = |name: &str| total(dropped.drops.iter().filter(|one| one.reason == name).map(|one| one.total));
    let harm = match (counted("TcpExtTCPAbortOnTimeout"), counted("TcpExtTCPTimeouts")) {
        (0, 0) if dropped.drops.iter().all(|one| one.meaning() == Meaning::Resent) => {
            format!("TCP RESENT {}", count(counted("TcpRetransSegs"), "segment"))
        }
        (0, 0) => "TCP STALLED on its way".into(),
        (0, timeouts) => format!("TCP TIMED OUT {}", text::times(timeouts)),
        (given_up, _) => format!("{} TIMED OUT", count(given_up, "TCP connection")),
    };
    let path = dropped.peers().first().map(|peer| format!(" (mtr {peer})")).unwrap_or_default();
    let is_grave = |one: &&KernelDrops| one.meaning() != Meaning::Resent && one.worst >= FEWEST && one.share() >= GRAVE;
    inquiry.hurt.extend(stalled(&dropped));
    inquiry.chains.push(vec![Cause {
        summary: "unknown; nothing that was read here dropped them, so it is likely the path or the peer".into(),
        effect: format!("{harm}{}{}", dropped.route(), dropped.place()),
        minor: !dropped.drops.iter().any(is_grave),
        remedy: format!(
            "Check the peer and the path to it{path}, with packets of full size too: a full link, a firewall, a missing \
             route or a smaller MTU on the way does this."
        ),
        ..cause(&dropped, CauseKind::Unexplained, inquiry.case.basis)
    }]);
}

/// Takes the timeouts that a cause accounts for, and lists their owners among its victims.
fn set_aside(inquiry: &mut Inquiry) {
    let chains = std::mem::take(&mut inquiry.chains);
    let basis = inquiry.case.basis;
    let is_explained = |one: &KernelDrops| chains.iter().flatten().any(|cause| explains(cause, one, basis));
    let explained = Dropped::all(inquiry, |one| is_a_timeout(one) && is_explained(one));
    let is_news = |hurt: &Hurt| !inquiry.hurt.iter().any(|known| known.owner == hurt.owner);
    let victims: Vec<Hurt> = stalled(&explained).into_iter().filter(is_news).collect();
    inquiry.hurt.extend(victims);
    inquiry.chains = chains;
}

pub fn find(inquiry: &mut Inquiry) {
    set_aside(inquiry);
    black_hole(inquiry);
    set_aside(inquiry);
    unexplained(inquiry);
}
