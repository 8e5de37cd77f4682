//! What an interface's RDMA device lost or was slowed by, beside what its switch port did, and whose jobs it hurt.

use std::collections::BTreeMap;

use super::kernel::{Dropped, blocked};
use super::losses::{Taken, near};
use super::{Case, Inquiry, describe};
use crate::diagnose::diagnosis::{Cause, CauseKind, Hurt, Loss, Step};
use crate::model::host_health::fault::FEWEST;
use crate::model::host_health::reasons::Meaning;
use crate::model::host_health::{KernelDrops, Nic, Rise, Signal};
use crate::model::owner::Owner;
use crate::model::service_port::{ROCE, UDP};
use crate::model::text::{count, some_of, times, volume};
use crate::model::traffic::{add, total};

const JOBS_SHOWN: usize = 8;
const LOST: [Signal; 3] = [Signal::RdmaResent, Signal::RdmaOutOfSequence, Signal::RdmaGaveUp];

fn words(nic: &Nic, signal: Signal) -> String {
    let name = &nic.name;
    match signal {
        Signal::RdmaMarked => format!("{name} received RDMA packets that a switch had marked as congested"),
        Signal::RdmaSlowed => format!("{name} was told of congestion, and slowed what it sends"),
        Signal::RdmaResent => format!("{name} sent RDMA packets again"),
        Signal::RdmaOutOfSequence => format!("{name} received RDMA packets out of sequence"),
        Signal::RdmaNoBuffer => format!("{name} received RDMA packets for which no buffer was posted"),
        Signal::RdmaPeerNotReady => format!("{name}'s RDMA peers had posted no buffer"),
        _ => format!("{name} gave up RDMA transfers that were not answered"),
    }
}

fn is_another_nic(case: &Case, nic: &Nic, name: &str) -> bool {
    name != nic.name && case.vitals.nics.iter().any(|other| other.name == name)
}

/// Those who used RDMA then, largest first. A device that has no interface, as EFA, is watched with the first one.
fn users<'a>(case: &'a Case, nic: &Nic, during: &Taken) -> Vec<(&'a Owner, u64)> {
    let mut sums: BTreeMap<&Owner, u64> = BTreeMap::new();
    for used in case.usage.iter().filter(|used| used.owner.is_rdma() && !is_another_nic(case, nic, &used.interface)) {
        if during.spans().any(|span| span.overlap(used.span).is_some()) {
            add(sums.entry(&used.owner).or_default(), total([used.rx.bytes, used.tx.bytes]));
        }
    }
    let mut users: Vec<_> = sums.into_iter().collect();
    users.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    users
}

fn note_the_hurt(inquiry: &mut Inquiry, nic: &Nic, during: &Taken) {
    let users = users(inquiry.case, nic, during);
    let doubt = if users.len() > 1 { "; the device does not tell which jobs were hurt" } else { "" };
    for (owner, bytes) in users.into_iter().take(JOBS_SHOWN) {
        let moved = format!("moved {} in and out by RDMA around that time{doubt}", volume(bytes));
        let hurt = match &owner.shared_by[..] {
            [] if owner.is_named() => Hurt { owner: Some(owner.clone()), text: moved },
            [] => continue,
            jobs => Hurt { owner: None, text: format!("{} together {moved}", jobs.join(", ")) },
        };
        if !inquiry.hurt.iter().any(|known| *known == hurt || (known.owner.is_some() && known.owner == hurt.owner)) {
            inquiry.hurt.push(hurt);
        }
    }
}

/// All that the device counted near `during`, however little, and what the link and its port did meanwhile.
fn evidence(case: &Case, nic: &Nic, during: &Taken) -> Vec<Step> {
    let beside = |rises: &[Rise], signal| {
        total(rises.iter().filter(|rise| rise.signal == signal && during.is_near(rise.span)).map(|rise| rise.total))
    };
    let own = Taken(nic.rises.iter().filter(|rise| rise.signal.is_rdma() && during.is_near(rise.span)).collect());
    let mut steps = own.steps(case.basis, |signal| words(nic, signal));
    let at = during.span().start;
    if nic.known.has(Signal::PauseReceived) {
        let [received, sent] = [Signal::PauseReceived, Signal::PauseSent]
            .map(|signal| count(beside(&nic.rises, signal), "pause or PFC frame"));
        steps.push(Step::seen(at, format!("meanwhile the switch sent {} {received}, and was sent {sent}", nic.name)));
    }
    if let Some(port) = case.port(&nic.name).filter(|port| port.reported) {
        let dropped = count(beside(&port.rises, Signal::DroppedOut), "packet");
        steps.push(Step::seen(at, format!("meanwhile the queues of {} dropped {dropped} for {}", port.port, nic.name)));
    }
    steps
}

fn follow(chain: &mut Vec<Cause>, cause: Cause) {
    let (summary, remedy) = (chain[0].summary.clone(), chain[0].remedy.clone());
    let minor = cause.minor && chain[0].minor;
    chain.push(Cause { summary, remedy, minor, ..cause });
}

/// After the cause on this link that explains it, if there is one of these kinds; else by itself.
fn add_after(inquiry: &mut Inquiry, nic: &Nic, roots: &[CauseKind], cause: Cause) {
    let explains = |chain: &&mut Vec<Cause>| match &chain[..] {
        [root] => {
            let is_then = root.span().zip(cause.span()).is_some_and(|(one, other)| near(one, other));
            roots.contains(&root.cause) && root.interface.as_ref() == Some(&nic.name) && is_then
        }
        _ => false,
    };
    match inquiry.chains.iter_mut().find(explains) {
        Some(chain) => follow(chain, cause),
        None => inquiry.chains.push(vec![cause]),
    }
}

fn loss_of(case: &Case, nic: &Nic, lost: &Taken) -> Cause {
    let name = &nic.name;
    let [resent, disordered, failed] = LOST.map(|signal| lost.of(signal).total());
    let effect = match (resent, disordered) {
        (0, 0) => format!("{name} GAVE UP {}", count(failed, "RDMA transfer")),
        (0, _) => format!("{name} received {} OUT OF SEQUENCE", count(disordered, "RDMA packet")),
        _ => format!("{name} had to RESEND RDMA packets {}", times(resent)),
    };
    // That alone is also what a job sees whose other end has crashed.
    let only_gave_up = resent == 0 && disordered == 0;
    let summary = match only_gave_up {
        true => "the other end of an RDMA connection stopped answering".into(),
        false => format!("RDMA packets were lost or reordered between {name} and its peers"),
    };
    Cause {
        summary,
        effect,
        interface: Some(name.clone()),
        minor: only_gave_up,
        spares_tcp: true,
        evidence: evidence(case, nic, lost),
        remedy:
            "Run `reconcile host` for the job's other hosts. Check that every switch between them has PFC and ECN set \
             for RDMA's priority, and an MTU as large as theirs."
                .into(),
        ..Cause::during(CauseKind::RdmaLoss, lost.spans())
    }
}

fn loss(inquiry: &mut Inquiry, nic: &Nic, lost: &Taken) {
    let cause = loss_of(inquiry.case, nic, lost);
    add_after(inquiry, nic, &[CauseKind::SwitchCongestion, CauseKind::PhysicalErrors, CauseKind::LinkFlap], cause);
}

fn congestion(inquiry: &mut Inquiry, nic: &Nic, marked: &Taken) {
    let name = &nic.name;
    let way =
        if marked.of(Signal::RdmaMarked).total() >= marked.of(Signal::RdmaSlowed).total() { "to" } else { "from" };
    let cause = Cause {
        summary: format!("a switch's queue on the way {way} {name} was filling"),
        effect: format!("RDMA {way} {name} was SLOWED by {}", count(marked.total(), "congestion mark")),
        interface: Some(name.clone()),
        loss: Loss::Possible,
        minor: true,
        spares_tcp: true,
        evidence: evidence(inquiry.case, nic, marked),
        remedy: "Have fewer senders to one host at once, or look for full uplinks with `reconcile links`.".into(),
        ..Cause::during(CauseKind::RdmaCongestion, marked.spans())
    };
    add_after(inquiry, nic, &[CauseKind::PauseFrames], cause);
}

fn slow_receiver(inquiry: &mut Inquiry, nic: &Nic, refused: &Taken) {
    let users = users(inquiry.case, nic, refused);
    let owner = if let [(only, _)] = users[..] { Some(only).filter(|only| only.is_named()) } else { None };
    let who = owner.map_or("a program that uses RDMA".into(), describe);
    inquiry.chains.push(vec![Cause {
        summary: format!("{who} did not post receive buffers fast enough"),
        effect: format!("{} REFUSED {}", nic.name, count(refused.total(), "RDMA packet")),
        dropped: Some(refused.total()),
        owner: owner.cloned(),
        spares_tcp: true,
        evidence: evidence(inquiry.case, nic, refused),
        remedy: "Have it post more receive buffers, or give the thread that posts them more CPU.".into(),
        ..Cause::during(CauseKind::SlowReader, refused.spans())
    }]);
}

/// Soft RoCE passes the host's own firewall. This comes before the rule for that, which would take its drops.
pub fn find_blocked(inquiry: &mut Inquiry, nic: &Nic) {
    let case = inquiry.case;
    let lost = Taken(inquiry.losses.open(&nic.name).filter(|rise| LOST.contains(&rise.signal)).collect());
    let dropped = Dropped::all(inquiry, |one: &KernelDrops| {
        (one.meaning(), one.protocol, one.port) == (Meaning::Filtered, UDP.into(), Some(ROCE.into()))
            && !one.interface.as_deref().is_some_and(|name| is_another_nic(case, nic, name))
            && lost.is_near(one.span)
    });
    let is_then = |rise: &Rise| LOST.contains(&rise.signal) && dropped.spans().any(|span| near(span, rise.span));
    let then = Taken(lost.0.into_iter().filter(|rise| is_then(rise)).collect());
    // A packet that is dropped raises each counter once at most.
    if LOST.iter().any(|&signal| dropped.total() < Some(then.of(signal).total() / 2)) {
        return inquiry.drops.extend(dropped.drops);
    }
    let lost = inquiry.losses.take(Some(&nic.name), is_then);
    blocked(inquiry, &dropped, "soft RoCE");
    if let Some(chain) = inquiry.chains.last_mut() {
        follow(chain, loss_of(case, nic, &lost));
    }
    note_the_hurt(inquiry, nic, &lost);
}

pub fn find(inquiry: &mut Inquiry, nic: &Nic) {
    let mut take = |signals: &[Signal]| inquiry.losses.take(Some(&nic.name), |rise| signals.contains(&rise.signal));
    let refused = take(&[Signal::RdmaNoBuffer]);
    let lost = take(&LOST);
    let marked = take(&[Signal::RdmaMarked, Signal::RdmaSlowed]);
    // What a receiver refuses is sent again, and what follows it arrives out of sequence.
    let not_ready = Taken(nic.rises.iter().filter(|rise| rise.signal == Signal::RdmaPeerNotReady).collect());
    let is_of_a_refusal = |rise: &Rise| {
        let mut refusals = refused.0.iter().chain(&not_ready.0).filter(|other| near(other.span, rise.span));
        rise.signal != Signal::RdmaGaveUp && refusals.any(|other| other.worst >= FEWEST)
    };
    let lost = Taken(lost.0.into_iter().filter(|rise| !is_of_a_refusal(rise)).collect());
    let marked = Taken(marked.0.into_iter().filter(|rise| !lost.is_near(rise.span)).collect());
    let rules = [(slow_receiver as fn(&mut Inquiry, &Nic, &Taken), &refused), (loss, &lost), (congestion, &marked)];
    for (rule, taken) in rules.into_iter().filter(|(_, taken)| !taken.0.is_empty()) {
        rule(inquiry, nic, taken);
        note_the_hurt(inquiry, nic, taken);
    }
    if not_ready.total() >= FEWEST {
        let (name, refusals) = (&nic.name, times(not_ready.total()));
        inquiry
            .notes
            .push(format!("{name}'s RDMA peers had no buffer ready {refusals}: a receiver on another host is slow"));
        note_the_hurt(inquiry, nic, &not_ready);
    }
    let is_its_loss =
        |cause: &&Cause| cause.cause == CauseKind::RdmaLoss && cause.interface.as_ref() == Some(&nic.name);
    let losses: Vec<_> = inquiry.chains.iter().flatten().filter(is_its_loss).filter_map(Cause::span).collect();
    let is_told = |rise: &Rise| {
        [&refused, &marked].iter().any(|taken| taken.is_near(rise.span))
            || losses.iter().any(|&span| near(span, rise.span))
            || is_of_a_refusal(rise)
    };
    let slight: std::collections::BTreeSet<&str> = nic
        .rises
        .iter()
        .filter(|rise| rise.signal.is_rdma() && !is_told(rise))
        .map(|rise| rise.counter.as_str())
        .collect();
    if !slight.is_empty() {
        inquiry.notes.push(format!("{}'s RDMA counted too little to be a fault, in {}", nic.name, some_of(slight)));
    }
}
