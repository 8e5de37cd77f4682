//! A core that did not poll an interface when it should have, and the harm that came of it.

mod complaints;

use std::collections::BTreeMap;
use std::time::Duration;

use super::holders::Holder;
use super::losses::{SLACK, Taken, near, reading};
use super::{Case, Inquiry, hull, permille, queues, zombies};
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss, Step};
use crate::model::host_health::strain::{LONG_WAIT, polls};
use crate::model::host_health::{Event, LogLine, Nic, Rise, Signal, SocketDrops, Source, Strain};
use crate::model::text::{self, brief};
use crate::model::time::Span;
use complaints::{Complaint, complaints, lines, longest_gap};

/// A stall shorter than this cannot be what made a driver lose patience.
const LONG_STALL: Duration = Duration::from_secs(2);
/// A soft lockup is logged after 20 s or more, and so can come well after the driver's complaint.
const LOCKUP_REACH: Duration = Duration::from_secs(60);
const CORES_SHOWN: usize = 3;

pub struct Stall<'a> {
    pub cause: Cause,
    pub reset_the_device: bool,
    /// The worst core's.
    strains: Vec<&'a Strain>,
    holder: Option<Holder<'a>>,
}

impl Stall<'_> {
    pub fn chain(self, case: &Case, reset: Option<Cause>) -> Vec<Cause> {
        let root = zombies::behind(case, &self.cause, &self.strains, self.holder.as_ref());
        root.into_iter().chain([self.cause]).chain(reset).collect()
    }
}

fn queues_on(nic: &Nic, core: u32) -> Vec<u32> {
    nic.serving.iter().filter(|serving| serving.core == core).map(|serving| serving.queue).collect()
}

/// Whether `strain` kept the interface from being polled; `queue` is the one that suffered, if that is known.
fn starves(case: &Case, nic: &Nic, strain: &Strain, queue: Option<u32>, driver_says_so: bool) -> bool {
    if strain.waiter.starts_with("napi/") || nic.threaded {
        return polls(&strain.waiter, &nic.name) && strain.waited >= LONG_WAIT;
    }
    let (own, is_mapped) = (queues_on(nic, strain.core), |queue: &u32| nic.serving.iter().any(|s| s.queue == *queue));
    let serves = queue.filter(is_mapped).map_or(!own.is_empty(), |queue| own.contains(&queue));
    // A core can be all system time and still take its interrupts, so that alone proves nothing.
    let unpolled = driver_says_so || strain.processed == 0 || !case.vitals.seen.has(Source::PollWait);
    (strain.is_stall() && (serves || nic.serving.is_empty())) || (strain.is_held() && unpolled && serves)
}

/// Whether the stalls were long enough for most of `rise` to have happened during them.
fn accounts_for(stalls: &[&Strain], rise: &Rise) -> bool {
    let shared = stalls.iter().filter_map(|strain| strain.reach().widen(SLACK).overlap(rise.span));
    let seconds: u64 = shared.map(|span| span.duration().as_secs() + 1).sum();
    rise.worst.saturating_mul(seconds) >= rise.total.div_ceil(2).max(1)
}

fn core_steps(case: &Case, nic: &Nic, strains: &[&Strain], steps: &mut Vec<Step>) {
    let Some(worst) = strains.iter().max_by_key(|strain| (strain.waited, strain.in_kernel)) else { return };
    let (core, at) = (worst.core, hull(strains.iter().map(|strain| strain.reach())).start);
    let sum = |part: fn(&Strain) -> Duration| strains.iter().map(|strain| part(strain)).sum::<Duration>();
    let host = format!("whole host: {} busy", permille(worst.host_busy));
    let state = if worst.is_mostly_kernel() {
        format!("at {} system time for {}", permille(worst.system), brief(sum(|strain| strain.in_kernel)))
    } else if worst.is_stolen() {
        format!("lost {} of its time to the hypervisor", permille(worst.steal))
    } else {
        "was taken by other work".into()
    };
    steps.push(Step { core: Some(core), ..Step::seen(at, format!("core {core} {state} ({host})")) });
    steps.extend(Holder::of(&case.vitals, strains).map(|holder| holder.step(worst)));
    let (own, name, waited) = (queues_on(nic, core), &nic.name, sum(|strain| strain.waited));
    let serves = match &own[..] {
        [] => None,
        [queue] => Some(format!("core {core} serves {name} queue {queue}")),
        several => {
            Some(format!("core {core} serves {name} queues {}", text::some_of(several.iter().map(u32::to_string))))
        }
    };
    let wait = format!("{} was ready to poll and waited {} for it", worst.waiter, brief(waited));
    let step = match (serves, waited >= LONG_WAIT) {
        (_, true) if polls(&worst.waiter, name) => Step::seen(at, format!("core {core} polls {name}; {wait}")),
        (Some(serves), true) => Step::seen(at, format!("{serves}; {wait}")),
        (None, true) => Step::inferred(at, format!("core {core} may serve {name}; {wait}")),
        (Some(serves), false) => Step::inferred(at, format!("{serves}, which was then not polled")),
        (None, false) => Step::inferred(at, format!("core {core} may serve {name}, which was then not polled")),
    };
    steps.push(Step { core: Some(core), queue: own.first().copied().filter(|_| own.len() == 1), ..step });
}

fn driver_steps(case: &Case, nic: &Nic, lockups: &[&LogLine], steps: &mut Vec<Step>) {
    for line in lockups.iter().take(CORES_SHOWN) {
        let (core, process, pid) = (line.core, line.process.clone(), line.pid);
        steps.push(Step { core, process, pid, ..Step::seen(line.at, format!("\"{}\"", line.text)) });
    }
    let lines = lines(case, nic);
    let first = |event| lines.iter().copied().find(|line| line.event == event);
    if let Some(line) = longest_gap(case, nic).filter(|_| first(Event::PollStarved).is_none()) {
        let queue = line.queue.map_or("a queue".into(), |queue| format!("queue {queue}"));
        let text = format!(
            "a transmission was overdue, and {queue} was not polled for {}: \"{}\"",
            brief(line.stuck),
            line.text
        );
        steps.push(Step { queue: line.queue, ..Step::seen(line.at, text) });
        steps.push(Step::inferred(line.at, "the core that polls it was busy with something else"));
    } else if let Some(line) = first(Event::PollStarved).or(first(Event::TxOverdue)) {
        steps.push(Step { queue: line.queue, ..Step::seen(line.at, format!("\"{}\"", line.text)) });
    }
    let counted = Taken(nic.rises.iter().collect()).of(Signal::ResetForStarvation);
    if let Some(rise) = counted.worst().filter(|_| first(Event::PollStarved).is_none()) {
        let text = format!(
            "the driver's poll was due and did not run: {}",
            reading(case.basis, &rise.counter, counted.total())
        );
        steps.push(Step {
            counter: Some(rise.counter.clone()),
            value: Some(counted.total()),
            ..Step::seen(rise.span.end, text)
        });
    }
    if let Some(line) = lockups.first().filter(|_| counted.0.is_empty() && first(Event::PollStarved).is_none()) {
        steps.push(Step::inferred(line.at, format!("the stuck core kept {} from being polled", nic.name)));
    }
}

fn remedy(nic: &Nic, worst: Option<&Strain>, holder: Option<&Holder>) -> String {
    match (worst, holder) {
        (Some(strain), _) if strain.is_stolen() => {
            "The hypervisor took the core. Move to a dedicated or larger instance, or one that is not burstable.".into()
        }
        (Some(strain), holder) => format!(
            "Keep {} off core {} (a cpuset or taskset), or move {}'s {} to a free core.",
            holder.map_or("other work".into(), |holder| holder.name().trim_end_matches(',').to_owned()),
            strain.core,
            nic.name,
            if nic.threaded { "NAPI thread" } else { "interrupts" },
        ),
        (None, _) => {
            "Find what holds a core in the kernel for seconds: run `reconcile-agent run` or `diagnose` on the \
                      host, which names the core and the process. Check /proc/cgroups for leaked memory cgroups."
                .into()
        }
    }
}

/// "cruncher held core 1", with `aside` after the core.
fn taken(strain: &Strain, holder: Option<&Holder>, aside: &str) -> String {
    if strain.is_stolen() {
        return format!("the hypervisor took core {}{aside}", strain.core);
    }
    let who = holder.map_or("other work".into(), Holder::name);
    format!("{who} held core {}{aside}{}", strain.core, if strain.is_mostly_kernel() { " in the kernel" } else { "" })
}

pub fn find<'a>(inquiry: &mut Inquiry<'a>, nic: &'a Nic) -> Option<Stall<'a>> {
    let (case, mut blamed) = (inquiry.case, Vec::<&Strain>::new());
    let strains = || case.vitals.strains.iter();
    let mut explains = |rise: &Rise| {
        let stalls: Vec<&Strain> = match rise.signal {
            Signal::BacklogDropped => strains()
                .filter(|s| s.is_stall() && Some(s.core) == rise.place && !s.waiter.starts_with("napi/"))
                .collect(),
            Signal::RingFull | Signal::NicBufferFull | Signal::PeerDropped | Signal::DroppedIn => {
                strains().filter(|strain| starves(case, nic, strain, rise.place, false)).collect()
            }
            _ => return false,
        };
        let stalls: Vec<&Strain> = stalls.into_iter().filter(|strain| near(strain.reach(), rise.span)).collect();
        let explained = accounts_for(&stalls, rise);
        blamed.extend(stalls.into_iter().filter(|_| explained));
        explained
    };
    let mut lost = inquiry.losses.take(Some(&nic.name), &mut explains);
    lost.0.extend(inquiry.losses.take(None, &mut explains).0);

    let (mut lockups, mut complained, mut reset_the_device) = (Vec::<&LogLine>::new(), Vec::new(), false);
    let all_lockups: Vec<&LogLine> = case.vitals.log.iter().filter(|line| line.event == Event::SoftLockup).collect();
    for Complaint { before, queue, says_starved, is_reset } in complaints(case, nic) {
        let long = |strain: &Strain| says_starved || strain.reach().duration() >= LONG_STALL;
        let fits = |strain: &&Strain| {
            near(strain.reach(), before) && long(strain) && starves(case, nic, strain, queue, says_starved)
        };
        let stuck = |line: &&LogLine| before.widen(LOCKUP_REACH).contains(line.at);
        let found = (blamed.len(), lockups.len());
        blamed.extend(strains().filter(fits));
        lockups.extend(all_lockups.iter().copied().filter(stuck));
        if says_starved || found != (blamed.len(), lockups.len()) {
            complained.push(Span::new(before.end - SLACK, before.end));
            reset_the_device |= is_reset;
        }
    }
    if lost.0.is_empty() && complained.is_empty() {
        return None;
    }
    blamed.sort();
    blamed.dedup();
    lockups.sort();
    lockups.dedup();
    let mut cores: BTreeMap<u32, Vec<&Strain>> = BTreeMap::new();
    blamed.iter().for_each(|strain| cores.entry(strain.core).or_default().push(strain));
    let mut cores: Vec<Vec<&Strain>> = cores.into_values().collect();
    let weight = |strains: &[&Strain]| strains.iter().map(|s| (s.waited, s.in_kernel)).max().unwrap_or_default();
    cores.sort_by_key(|strains| std::cmp::Reverse(weight(strains)));

    let mut evidence = Vec::new();
    cores.iter().take(CORES_SHOWN).for_each(|strains| core_steps(case, nic, strains, &mut evidence));
    driver_steps(case, nic, &lockups, &mut evidence);
    evidence.extend(lost.steps(case.basis, |signal| queues::words(nic, signal)));
    // Where no thread was seen waiting and several cores were held, any of them may be the one.
    let guessed = cores.len() > 1 && weight(&cores[0]).0 < LONG_WAIT;
    let stalled = cores.len();
    let strains = cores.into_iter().next().filter(|_| !guessed).unwrap_or_default();
    let worst = strains.iter().copied().max_by_key(|strain| (strain.waited, strain.in_kernel));
    let (holder, name) = (Holder::of(&case.vitals, &strains), &nic.name);
    let lockup = lockups.first().filter(|_| worst.is_none() && lockups.iter().all(|line| line.core == lockups[0].core));
    let others = if stalled > 1 { format!(" (the worst of {stalled})") } else { String::new() };
    let why = match (worst, &holder, lockup) {
        (Some(strain), holder, _) => taken(strain, holder.as_ref(), &others),
        (None, _, Some(LogLine { core: Some(core), process: Some(process), .. })) => {
            format!("{process} locked up core {core}")
        }
        _ if guessed => format!("one of {stalled} cores was held in the kernel"),
        _ => "a core was too busy, though nothing shows which".into(),
    };
    let spans = blamed.iter().map(|strain| strain.reach()).chain(lost.0.iter().map(|rise| rise.span)).chain(complained);
    let dropped = (!lost.0.is_empty()).then(|| lost.total());
    let cause = Cause {
        summary: format!("{why}, so {name} was not polled"),
        effect: if dropped.is_some() {
            format!("{name} DROPPED {}", lost.packets())
        } else {
            format!("{name} STALLED")
        },
        interface: Some(name.clone()),
        loss: if dropped.is_some() || reset_the_device { Loss::Seen } else { Loss::Possible },
        dropped,
        core: worst.map(|strain| strain.core).or(lockup.and_then(|line| line.core)),
        owner: holder.as_ref().and_then(|holder| holder.owner.cloned()),
        evidence,
        remedy: remedy(nic, worst, holder.as_ref()),
        ..Cause::during(CauseKind::CpuStarvation, spans)
    };
    Some(Stall { cause, reset_the_device, strains, holder })
}

/// The waits of one core's polling that hold all of a `reader`'s `drops`: late polls can fill a socket and spare the ring.
pub fn behind_reader<'a>(case: &'a Case, reader: &Cause, drops: &[&SocketDrops]) -> Option<Stall<'a>> {
    let holds = |strain: &Strain, drops: &SocketDrops| {
        let reach = strain.reach().widen(SLACK);
        reach.hull(drops.span) == reach
    };
    let mut waits: BTreeMap<(usize, u32), Vec<&Strain>> = BTreeMap::new();
    for strain in case.vitals.strains.iter().filter(|strain| strain.waited >= LONG_WAIT) {
        let starved = case.vitals.nics.iter().position(|nic| starves(case, nic, strain, None, false));
        if let Some(nic) = starved.filter(|_| drops.iter().any(|drops| holds(strain, drops))) {
            waits.entry((nic, strain.core)).or_default().push(strain);
        }
    }
    waits.retain(|_, strains| drops.iter().all(|drops| strains.iter().any(|strain| holds(strain, drops))));
    let waited = |strains: &[&Strain]| strains.iter().map(|strain| strain.waited).sum::<Duration>();
    let ((nic, core), strains) = waits.into_iter().max_by_key(|(_, strains)| waited(strains))?;
    let (nic, holder) = (&case.vitals.nics[nic], Holder::of(&case.vitals, &strains));
    let worst = strains.iter().copied().max_by_key(|strain| strain.waited)?;
    let mut evidence = Vec::new();
    core_steps(case, nic, &strains, &mut evidence);
    let cause = Cause {
        summary: format!("{}, so {} was polled late", taken(worst, holder.as_ref(), ""), nic.name),
        effect: reader.effect.clone(),
        interface: Some(nic.name.clone()),
        dropped: reader.dropped,
        core: Some(core),
        owner: holder.as_ref().and_then(|holder| holder.owner.cloned()),
        evidence,
        remedy: remedy(nic, Some(worst), holder.as_ref()),
        ..Cause::during(CauseKind::CpuStarvation, strains.iter().map(|strain| strain.reach()))
    };
    Some(Stall { cause, reset_the_device: false, strains, holder })
}

/// A stall that lost nothing is no cause, but it is worth a line.
pub fn note_the_harmless(inquiry: &mut Inquiry) {
    if inquiry.chains.iter().flatten().any(|cause| cause.cause == CauseKind::CpuStarvation) {
        return;
    }
    let Case { vitals, span, .. } = inquiry.case;
    let ours = |strain: &&Strain| {
        !strain.waiter.starts_with("napi/") || vitals.nics.iter().any(|nic| polls(&strain.waiter, &nic.name))
    };
    let stalls =
        vitals.strains.iter().filter(|strain| strain.waited >= LONG_WAIT && strain.span.overlap(*span).is_some());
    if let Some(Strain { core, waiter, waited, .. }) = stalls.filter(ours).max_by_key(|strain| strain.waited) {
        inquiry.notes.push(format!("{waiter} waited {} for core {core}, and no loss was counted", brief(*waited)));
    }
    let lockup = vitals.log.iter().find(|line| line.event == Event::SoftLockup);
    inquiry
        .notes
        .extend(lockup.map(|line| format!("the log has \"{}\", with no harm to an interface near it", line.text)));
}
