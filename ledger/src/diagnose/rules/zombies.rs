//! Memory cgroups that were removed and never freed. Whoever reads memory statistics walks them all, in the kernel.

use std::time::Duration;

use super::holders::Holder;
use super::{Case, Inquiry, describe};
use crate::collect::naming::workload::Workload;
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::{Cgroups, Maker, Strain};
use crate::model::text::{brief, duration, number, times};
use crate::model::time::Span;

/// A walk over fewer than this is over in milliseconds.
const ENOUGH_TO_STALL: u64 = 1000;
/// With no stacks to go by, only this many make the leak the likely reason for a held core.
const ENOUGH_TO_SUSPECT: u64 = 10_000;

/// The functions that walk a tree of cgroups for its memory statistics, from Linux 4.x on.
fn walks_cgroups(function: &str) -> bool {
    let walkers = [
        "mem_cgroup_nr_lru_pages",
        "mem_cgroup_node_nr_lru_pages",
        "mem_cgroup_iter",
        "mem_cgroup_flush_stats",
        "mem_cgroup_css_rstat_flush",
        "memcg_stat_show",
        "memcg_numa_stat_show",
        "memory_stat_show",
        "memory_numa_stat_show",
        "cgroup_rstat_flush",
        "css_rstat_flush",
        "css_next_descendant_pre",
    ];
    walkers.iter().any(|walker| function.starts_with(walker))
}

/// The makers that made enough cgroups to account for the growth, and no fewer than half as many as the first.
fn culprits(count: &Cgroups) -> Vec<&Maker> {
    let most = count.makers.iter().map(|maker| maker.made).max().unwrap_or(0);
    let in_step = |maker: &&Maker| maker.made >= 3 && maker.made >= most / 2 && maker.made >= count.growth() / 4;
    count.makers.iter().filter(in_step).filter(|_| count.growth() > 0).collect()
}

/// The unit that a maker's cgroups are of or in, or else its path.
fn short_name(maker: &Maker) -> String {
    Workload::of(&maker.path).unit.filter(|unit| !unit.contains('*')).unwrap_or_else(|| maker.path.clone())
}

fn leak(count: &Cgroups) -> Cause {
    let (at, culprits) = (count.span.end, culprits(count));
    let mut evidence: Vec<Step> = Vec::new();
    for maker in &culprits {
        let every = count.span.duration() / u32::try_from(maker.made).unwrap_or(u32::MAX);
        let running = maker.owner.as_ref().map(|owner| format!(", running {}", describe(owner))).unwrap_or_default();
        let text = format!(
            "{} is made anew every {}{running}: {} in {}, in step with the leak",
            maker.path,
            brief(every),
            times(maker.made),
            duration(count.span.duration())
        );
        let process = maker.owner.as_ref().map(|owner| owner.what());
        evidence.push(Step { cgroup: Some(maker.path.clone()), process, ..Step::inferred(count.span.start, text) });
    }
    let growing = match count.growth() {
        0 => String::new(),
        _ if count.span.duration() >= Duration::from_secs(600) => {
            format!("; growing {} a day", number(count.growth_a_day()))
        }
        growth => format!("; {} more in {}", number(growth), duration(count.span.duration())),
    };
    let tracked = number(count.dying.saturating_add(count.alive));
    let text = format!("{tracked} memory cgroups tracked, {} alive{growing}", number(count.alive));
    evidence.push(Step { value: Some(count.dying), ..Step::seen(at, text) });
    if let Some(parent) = &count.parent {
        let text = format!("{} of the dying ones are under {parent}", number(count.dying_in_parent));
        evidence.push(Step {
            cgroup: Some(parent.clone()),
            value: Some(count.dying_in_parent),
            ..Step::seen(at, text)
        });
    }
    // A unit's name is what an operator can act on, and the scope of the container that it starts is not.
    let named = culprits.iter().find(|maker| short_name(maker) != maker.path).or(culprits.first());
    let stop = match (named, &count.parent) {
        (Some(maker), _) => format!("stop the restarts of {}", short_name(maker)),
        (None, Some(parent)) => format!("stop whatever makes and removes cgroups under {parent}"),
        (None, None) => {
            "find the unit or container that keeps restarting (systemctl list-units --state=activating)".into()
        }
    };
    let source = named.map(|maker| format!(" from {}", short_name(maker)));
    let source = source.or(count.parent.as_ref().map(|parent| format!(" under {parent}"))).unwrap_or_default();
    Cause {
        summary: format!("{} leaked memory cgroups{source}", number(count.dying)),
        effect: "memory cgroups are LEAKING".into(),
        owner: named.and_then(|maker| maker.owner.clone()),
        evidence,
        remedy: format!(
            "Now: {stop}, then drain and reboot; a reboot alone only starts the count again. For good: fix or remove it in the image."
        ),
        ..Cause::new(CauseKind::ZombieCgroups, Span::new(at - Duration::from_secs(1), at))
    }
}

/// The leak as the root of a stall, if the held core was walking it.
pub fn behind(case: &Case, stall: &Cause, strains: &[&Strain], holder: Option<&Holder>) -> Option<Cause> {
    let (span, core) = (stall.span()?, stall.core?);
    let count = case
        .vitals
        .cgroups
        .iter()
        .min_by_key(|count| (count.span.end > span.start, count.span.end.distance(span.start)))?;
    let mut cause = leak(count);
    match holder.filter(|holder| holder.has_symbols()) {
        Some(holder) if holder.was_in(walks_cgroups) && count.dying >= ENOUGH_TO_STALL => {}
        None if count.dying >= ENOUGH_TO_SUSPECT && strains.iter().any(|strain| strain.is_held()) => {
            let text =
                "no stacks were taken, but one read of memory statistics over this many holds a core for seconds";
            cause.evidence.push(Step::inferred(span.start, text));
        }
        _ => return None,
    }
    let who = holder.map_or("a reader of their statistics".into(), Holder::name);
    let interface = stall.interface.as_deref().unwrap_or("the interface");
    let summary = format!("{} made {who} hold core {core} in the kernel, so {interface} was not polled", cause.summary);
    Some(Cause { summary, core: Some(core), start: stall.start, end: stall.end, loss: stall.loss, ..cause })
}

pub fn warn(inquiry: &mut Inquiry) {
    let named = inquiry.chains.iter().flatten().any(|cause| cause.cause == CauseKind::ZombieCgroups);
    if let Some(count) = inquiry.case.vitals.cgroups.last().filter(|count| count.is_leak() && !named) {
        inquiry.warnings.push(Cause { loss: Loss::None, ..leak(count) });
    }
}
