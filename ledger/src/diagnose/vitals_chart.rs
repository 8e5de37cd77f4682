//! A host's cores, drops and resets by time, for drawing.

use std::cmp::Reverse;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kernel_marks;
use super::rules::Case;
use crate::model::host_health::{Profile, Rise, Signal, Strain};
use crate::model::owner::Owner;
use crate::model::time::{Span, Time};
use crate::samples::books::Books;

/// The most strains, rises, and drops of the kernel's; the worst are kept.
const MARKS: usize = 2000;
/// Signs of a reset that are closer than this are one reset.
const ONE_RESET: Duration = Duration::from_secs(15);

/// Seconds in which a core was hard pressed. The shares are of the worst of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CoreStrain {
    pub core: u32,
    #[serde(flatten)]
    pub span: Span,
    /// System time and soft interrupts.
    pub kernel: f64,
    pub steal: f64,
    /// How long the thread that polls for packets was ready and did not run, and its name.
    pub waited_seconds: f64,
    pub waiter: String,
    /// The queues whose interrupts it takes, such as `eth0 queue 5`.
    pub serves: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CounterMark {
    /// With its interface or port in front.
    pub counter: String,
    #[serde(flatten)]
    pub span: Span,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StallStack {
    /// Kernel functions, innermost first; none if the task was in its own code.
    pub frames: Vec<String>,
    pub samples: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StallTask {
    pub pid: u32,
    pub owner: Option<Owner>,
    pub samples: u32,
    pub stacks: Vec<StallStack>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stall {
    pub core: u32,
    #[serde(flatten)]
    pub span: Span,
    pub samples: u32,
    pub tasks: Vec<StallTask>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostVitals {
    #[serde(flatten)]
    pub span: Span,
    pub cores: u32,
    /// Outside these, a core with no strain was not hard pressed.
    pub unwatched: Vec<Span>,
    pub strains: Vec<CoreStrain>,
    pub rises: Vec<CounterMark>,
    pub resets: Vec<Time>,
    /// The longest first.
    pub stalls: Vec<Stall>,
}

fn stall(Profile { core, span, samples, tasks }: Profile) -> Stall {
    let task = |crate::model::host_health::Task { pid, owner, samples, stacks }| {
        let stacks = stacks
            .into_iter()
            .map(|crate::model::host_health::Stack { frames, samples }| StallStack { frames, samples });
        StallTask { pid, owner, samples, stacks: stacks.collect() }
    };
    Stall { core, span, samples, tasks: tasks.into_iter().map(task).collect() }
}

pub fn picture(books: &Books, host: &str, span: Span) -> HostVitals {
    let case = Case::from_books(books, host, span, Default::default());
    // What is not due yet was not watched, and is not missing either.
    let span = Span::new(
        span.start,
        case.pending.filter(|&from| from > span.start).map_or(span.end, |from| from.min(span.end)),
    );
    // Each window's own, since joining them keeps only the worst.
    let windows = || books.reports(host).map(|report| &report.vitals);
    let within = |own: Span| own.overlap(span).is_some();
    let strain = |one: &Strain| {
        let queues = case.vitals.nics.iter().flat_map(|nic| nic.serving.iter().map(move |serving| (nic, serving)));
        CoreStrain {
            core: one.core,
            span: one.span,
            kernel: f64::from(one.system.saturating_add(one.softirq).min(1000)) / 1000.0,
            steal: f64::from(one.steal.min(1000)) / 1000.0,
            waited_seconds: one.waited.as_secs_f64(),
            waiter: one.waiter.clone(),
            serves: queues
                .filter(|(_, own)| own.core == one.core)
                .map(|(nic, own)| format!("{} queue {}", nic.name, own.queue))
                .collect(),
        }
    };
    let mut strains: Vec<Strain> =
        windows().flat_map(|vitals| &vitals.strains).filter(|one| within(one.span)).cloned().collect();
    strains.sort_by_key(|one| (one.core, one.span));
    // One stall that a window's end cut in two.
    strains.dedup_by(|next, first| {
        let is_one =
            next.core == first.core && next.span.start <= first.span.end && next.system.abs_diff(first.system) < 100;
        if is_one {
            first.span = first.span.hull(next.span);
            (first.waited, first.in_kernel) =
                (first.waited.saturating_add(next.waited), first.in_kernel.saturating_add(next.in_kernel));
        }
        is_one
    });
    strains.sort_by_key(|one| Reverse((one.waited, one.in_kernel)));

    let of_nics = windows().flat_map(|vitals| &vitals.nics).map(|nic| (nic.name.as_str(), &nic.rises));
    let of_ports = case.ports.iter().map(|side| (side.port.as_str(), &side.rises));
    let places = of_nics.chain(of_ports).chain(windows().map(|vitals| ("", &vitals.rises)));
    let mut rises: Vec<(&str, &Rise)> =
        places.flat_map(|(place, rises)| rises.iter().map(move |rise| (place, rise))).collect();
    rises.retain(|(_, rise)| {
        within(rise.span) && (crate::model::host_health::fault::may_matter(rise) || rise.signal == Signal::TimedOut)
    });

    let logged = windows().flat_map(|vitals| &vitals.log).filter(|line| line.event.means_reset()).map(|line| line.at);
    let counted = rises.iter().filter(|(_, rise)| rise.signal.means_reset()).map(|(_, rise)| rise.span.end);
    let mut resets: Vec<Time> = logged.chain(counted).filter(|&at| span.contains(at)).collect();
    resets.sort();
    resets.dedup_by(|later, first| later.since(*first) < ONE_RESET);
    resets.truncate(MARKS);

    rises.sort_by_key(|(_, rise)| Reverse((rise.signal.means_reset(), rise.total)));
    rises.truncate(MARKS);
    let mark = |(place, rise): (&str, &Rise)| CounterMark {
        counter: format!("{place} {}", rise.counter).trim_start().into(),
        span: rise.span,
        total: rise.total,
    };
    let drawn: Vec<&Rise> = rises.iter().map(|(_, rise)| *rise).collect();
    let drops = windows().flat_map(|vitals| &vitals.drops).filter(|one| within(one.span));
    let mut marks = kernel_marks::marks(drops, &drawn);
    marks.sort_by_key(|mark| Reverse(mark.total));
    marks.truncate(MARKS);
    marks.extend(rises.into_iter().map(mark));
    marks.sort_by_key(|mark| mark.span);
    let mut stalls: Vec<Stall> =
        case.vitals.profiles.iter().filter(|one| within(one.span)).cloned().map(stall).collect();
    stalls.sort_by_key(|one| Reverse(one.samples));
    HostVitals {
        span,
        cores: case.vitals.cores,
        unwatched: case.holes(),
        strains: strains.iter().take(MARKS).map(strain).collect(),
        rises: marks,
        resets,
        stalls,
    }
}
