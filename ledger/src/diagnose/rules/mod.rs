//! Names the cause of a host's drops.
//!
//! Every rule starts from harm: a counter of lost packets, a reset, an allowance. Pressure with no harm is at most a
//! note. Each loss is taken by the first rule that explains it, so one fault is one cause, and what no rule takes is
//! `unexplained`.

mod allowances;
mod cabling;
mod case;
mod flaps;
mod holders;
mod kernel;
mod limits;
mod losses;
pub mod mounts;
mod queues;
mod rdma;
mod readers;
mod resets;
mod starvation;
mod victims;
mod zombies;

pub use case::{Case, LEAD, PortSide, Usage, incident_around};

use super::diagnosis::{Cause, Diagnosis, Hurt, without_reasons};
use crate::model::host_health::KernelDrops;
use crate::model::host_health::fault::Basis;
use crate::model::owner::Owner;
use crate::model::time::Span;
use losses::Losses;

/// A diagnosis in the making.
struct Inquiry<'a> {
    case: &'a Case,
    /// Those that no rule has taken yet.
    losses: Losses<'a>,
    drops: Vec<&'a KernelDrops>,
    /// Each is a root cause and what it led to.
    chains: Vec<Vec<Cause>>,
    warnings: Vec<Cause>,
    /// Those whose very packets were seen to be lost.
    hurt: Vec<Hurt>,
    notes: Vec<String>,
}

/// "u1001's rsync (job 7)".
pub fn describe(owner: &Owner) -> String {
    let user = owner.user.as_ref().filter(|_| owner.uid != Some(0)).map(|user| owner.of_user(user));
    let workload = owner.workload().filter(|workload| workload.strip_suffix(".service") != owner.program.as_deref());
    let workload = workload.map(|workload| format!(" ({workload})"));
    user.unwrap_or_else(|| owner.what()) + &workload.unwrap_or_default()
}

fn permille(share: u32) -> String {
    crate::model::text::percent(f64::from(share.min(1000)) / 1000.0)
}

fn hull(spans: impl IntoIterator<Item = Span>) -> Span {
    spans.into_iter().reduce(Span::hull).unwrap_or_default()
}

fn link_up(mut chain: Vec<Cause>) -> Vec<Cause> {
    for place in 1..chain.len() {
        chain[place - 1].leads_to = Some(chain[place].cause);
    }
    chain
}

pub fn diagnose(case: &Case) -> Diagnosis {
    let mut notes = case.notes.clone();
    let losses = Losses::of(case, &mut notes);
    let drops = case.vitals.drops.iter().collect();
    let mut inquiry =
        Inquiry { case, losses, drops, chains: Vec::new(), warnings: Vec::new(), hurt: Vec::new(), notes };
    for nic in &case.vitals.nics {
        let stall = starvation::find(&mut inquiry, nic);
        let reset = resets::find(&mut inquiry, nic, stall.as_ref());
        match (stall, reset) {
            (Some(stall), reset) if stall.reset_the_device => inquiry.chains.push(stall.chain(case, reset)),
            (stall, reset) => {
                inquiry.chains.extend(stall.map(|stall| stall.chain(case, None)));
                inquiry.chains.extend(reset.map(|reset| vec![reset]));
            }
        }
        flaps::find(&mut inquiry, nic);
        rdma::find_blocked(&mut inquiry, nic);
    }
    kernel::find(&mut inquiry);
    for nic in &case.vitals.nics {
        allowances::find(&mut inquiry, nic);
        queues::ring(&mut inquiry, nic);
        cabling::find(&mut inquiry, nic);
        rdma::find(&mut inquiry, nic);
        queues::qdisc(&mut inquiry, nic);
    }
    queues::backlog(&mut inquiry);
    readers::find(&mut inquiry);
    queues::unexplained(&mut inquiry);
    kernel::finish(&mut inquiry);
    zombies::warn(&mut inquiry);
    starvation::note_the_harmless(&mut inquiry);

    let Inquiry { mut chains, mut warnings, hurt, mut notes, .. } = inquiry;
    chains.sort_by_key(|chain| {
        let harm = chain
            .last()
            .map(|last| (last.resets.is_none(), last.minor, last.loss != crate::diagnose::diagnosis::Loss::Seen));
        (harm, std::cmp::Reverse(chain.iter().filter_map(|cause| cause.dropped).max()))
    });
    let mut causes: Vec<Cause> = chains.into_iter().flat_map(link_up).collect();
    let hurt = victims::find(case, &causes, hurt);
    let timed = case.basis == Basis::Samples;
    for cause in causes.iter_mut().chain(&mut warnings).filter(|_| !timed) {
        (cause.start, cause.end) = (None, None);
        cause.evidence.iter_mut().for_each(|step| step.at = None);
    }
    let mounts = mounts::judge(case);
    notes.extend(mounts.iter().map(|mount| mount.text.clone()));
    let blind = [kernel::blind(case), limits::blind(case)].concat();
    Diagnosis {
        mounts,
        peer_names: Default::default(),
        basis: case.basis,
        start: timed.then_some(case.span.start),
        end: timed.then_some(case.span.end),
        coverage: timed.then(|| case.coverage()),
        facts: case.facts.clone(),
        ruled_out: [limits::ruled_out, kernel::ruled_out]
            .iter()
            .flat_map(|rule| rule(case, &causes, &warnings))
            .collect(),
        not_checked: without_reasons(&blind),
        blind,
        causes,
        warnings,
        hurt,
        notes,
    }
}
