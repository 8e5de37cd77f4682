//! The verdicts and suspects, tried on simulated fleets whose truth is known. `lab verdicts` prints the table.

use std::ops::Range;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ledger::answer::{Confidence, Explanation, Side, Verdict};
use ledger::query::figures::Options;
use ledger::query::in_memory::explain;
use ledger::samples::books::Books;

use super::curve::{Curve, between, log_normal};
use super::mesh::trial::{self, Outcome};
use super::watching::{Watcher, healthy};
use super::{CHI, Fleet, LINE, Loss, NY, Stage, WINDOW, owner};

/// The rules were tuned on seeds below this, and are judged on those from here on.
pub const FIRST_FRESH_SEED: u64 = 4_022_000;
const DAY: f64 = 86_400.0;
pub const TRAFFIC: [&str; 5] = ["bursty", "heavy-tailed", "steady", "full", "daily and cron"];
/// What a port counts beyond the agents' bytes, and what the link adds: no Ethernet header, nothing, the FCS, a VLAN
/// tag too, the preamble and gap too, and VXLAN.
const FRAMINGS: [(i32, i32); 6] = [(-14, 0), (0, 0), (4, 0), (8, 0), (24, 0), (4, 50)];

fn ask(fleet: &Fleet, books: &Books, time: Range<f64>, brief: bool) -> Explanation {
    let link = books.topology.find_bundle("ny-chi").expect("every fleet has it");
    explain(books, &link, fleet.span(time), &Options { brief, ..Options::default() })
}

/// Claimed traffic of one of the kinds in [`TRAFFIC`], which never passes `most`.
fn claimed(random: &mut Rng, kind: usize, time: Range<f64>, most: f64) -> Vec<Curve> {
    match kind {
        0 => vec![Curve::bursty(random, time, most, [8.0, 12.0], false)],
        1 => vec![Curve::heavy_tailed(random, time, most, 15.0)],
        2 => vec![Curve::constant(time, most.min(LINE / 2.0))],
        3 => vec![Curve::constant(time, most)],
        _ => vec![Curve::daily(random, time.clone(), most * 0.6), Curve::cron(random, time, most * 0.4, 900.0, 120.0)],
    }
}

/// A day on which every byte is some agent's to claim, and everything else goes wrong.
pub fn troubled_day(seed: u64) -> Fleet {
    let (random, mut fleet) = (&mut Rng::with_seed(seed), Fleet::new(seed, DAY));
    // Seven seeds in a row are one link's week.
    let link = usize::try_from(seed / 7 % 120).unwrap_or(0);
    (fleet.framing, fleet.encapsulation) = FRAMINGS[link % 6];
    fleet.cache = [1.0, 2.0, 5.0, 30.0][link / 30];
    let [store, filer, gpu, cache] =
        [("store", NY, true), ("filer", NY, false), ("gpu", CHI, true), ("cache", CHI, true)]
            .map(|(name, site, agent)| fleet.add(name, site, agent));
    fleet.devices[..2].iter_mut().for_each(|device| device.monitored = false);
    for curve in claimed(random, link / 6 % 5, 0.0..DAY, LINE) {
        fleet.flow(store, Some(gpu), curve.scaled(0.7), owner("u1001", "rsync", None));
        fleet.flow(filer, Some(cache), curve.scaled(0.3), owner("svc-mirror", "mirrord", None));
        fleet.flow(gpu, Some(store), curve.scaled(0.02), owner("u1001", "rsync", None));
    }
    fleet.flows.iter_mut().for_each(|flow| flow.frame = [1514, 1514, 590, 128][random.usize(..4)]);
    for (before, third) in [Stage::OnTheLink, Stage::Arrived, Stage::Received].into_iter().zip([0.0, 1.0, 2.0]) {
        let start = (third + random.f64() * 0.9) * DAY / 3.0;
        fleet.losses.push(Loss {
            before,
            share: between(random, 0.001..0.2),
            time: start..start + between(random, 20.0..1800.0),
        });
    }
    fleet.resets = [0, 1].map(|_| vec![between(random, 0.0..DAY)]);
    // One agent is silent for a while, and another's last reports are still on their way.
    let silent = between(random, 600.0..DAY - 7200.0);
    fleet.devices[gpu].missing.push(silent..silent + between(random, 30.0..3600.0));
    if random.bool() {
        fleet.devices[[store, gpu, cache][random.usize(..3)]].missing.push(DAY - between(random, 10.0..110.0)..DAY);
    }
    fleet
}

/// The verdicts on a day, each way: on all of it, which tries every pair of readings, and on the five minutes around
/// the start and end of each trouble and a few other times, asked both as they end and later.
pub fn verdicts_of_a_day(seed: u64) -> Vec<Verdict> {
    let (fleet, random) = (troubled_day(seed), &mut Rng::with_seed(!seed));
    let (topology, record) = (fleet.topology(), fleet.record());
    let troubles = fleet.losses.iter().map(|loss| &loss.time).chain(fleet.devices.iter().flat_map(|one| &one.missing));
    let mut moments: Vec<f64> = troubles.flat_map(|time| [time.start, time.end]).chain(fleet.resets.concat()).collect();
    moments.extend((0..3).map(|_| between(random, 0.0..DAY)));
    let mut questions = vec![(60.0..DAY, DAY + 1.0)];
    for moment in moments {
        let end = (moment + between(random, 0.0..300.0)).clamp(400.0, DAY);
        questions.extend([end + 1.0, (end + 300.0).min(DAY + 1.0)].map(|now| (end - 300.0..end, now)));
    }
    let answer =
        |(time, now): (Range<f64>, f64)| ask(&fleet, &record.books(&topology, time.start - 125.0..now), time, true);
    questions.into_iter().flat_map(|question| answer(question).directions).map(|direction| direction.verdict).collect()
}

/// Seconds from the start of a gap of this share of the link until a question about it is answered `gap`.
pub fn time_to_flag(seed: u64, kind: usize, cache: f64, share: f64) -> Option<f64> {
    let (random, longest) = (&mut Rng::with_seed(seed), (40.0 / share).max(200.0));
    let (onset, mut fleet) = (between(random, 300.0..310.0), Fleet { cache, ..Fleet::new(seed, 400.0 + longest) });
    let ends = [("store", NY, true), ("gpu", CHI, true), ("nas3", NY, false), ("nas1", CHI, false)]
        .map(|(name, site, agent)| fleet.add(name, site, agent));
    fleet.devices.iter_mut().for_each(|device| device.monitored = false);
    for curve in claimed(random, kind, 0.0..fleet.length, LINE * (1.0 - share)) {
        fleet.flow(ends[0], Some(ends[1]), curve, owner("u1001", "rsync", None));
    }
    fleet.flow(ends[2], Some(ends[3]), Curve::constant(onset..fleet.length, LINE * share), Default::default());
    let topology = fleet.topology();
    let mut books = fleet.books(&topology);
    // A window's reports are in a second after it ends.
    let moments: Vec<f64> =
        (31..).map(|window| f64::from(window) * WINDOW + 1.0).take_while(|&now| now < fleet.length).collect();
    let first = moments.partition_point(|&now| {
        books.now = fleet.time(now);
        ask(&fleet, &books, 30.0..now, true).directions[0].verdict != Verdict::Gap
    });
    moments.get(first).map(|now| now - onset)
}

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub ports: usize,
    pub senders: usize,
    pub varying: bool,
    pub monitored: bool,
    /// Innocent ports whose local traffic rises and falls with the gap, as when one cron line starts them all.
    pub in_step: usize,
    /// Seconds of samples from before it.
    pub history: f64,
}

impl Incident {
    pub const USUAL: Self =
        Self { ports: 2000, senders: 1, varying: true, monitored: true, in_step: 0, history: 600.0 };
}

/// A quarter of ports are idle, a quarter noisy, three tenths on and off, and a fifth run long constant jobs.
fn local_traffic(random: &mut Rng, time: Range<f64>) -> Curve {
    let peak = log_normal(random, 0.15, 0.8).min(2.5) * LINE;
    match random.u8(..20) {
        0..5 => Curve::default(),
        5..10 => Curve::noisy(random, time, peak),
        10..16 => Curve::bursty(random, time, peak, [60.0, 60.0], false),
        _ => Curve::bursty(random, time, peak, [1200.0, 1200.0], false),
    }
}

/// A gap of 20% to 60% of the link for its last ten minutes, beside bursty claimed traffic. The first devices sent it.
pub fn incident(seed: u64, case: Incident) -> (Fleet, Range<f64>) {
    let random = &mut Rng::with_seed(seed);
    let onset = case.history + between(random, 0.0..WINDOW);
    let (time, mut fleet) = (onset..onset + 600.0, Fleet::new(seed, case.history + 630.0));
    let (peak, all) = (between(random, 0.2..0.6) * LINE, 0.0..fleet.length);
    for number in 0..case.ports {
        fleet.add(&format!("ny-{number}"), NY, false);
        fleet.flow(number, None, local_traffic(random, all.clone()), Default::default());
    }
    let [store, gpu, sink] = [("store", NY, true), ("gpu", CHI, true), ("sink", CHI, false)]
        .map(|(name, site, agent)| fleet.add(name, site, agent));
    fleet.devices[sink].monitored = false;
    fleet.flow(
        store,
        Some(gpu),
        Curve::bursty(random, all, LINE - peak, [8.0, 12.0], false),
        owner("u1001", "rsync", None),
    );
    for sender in 0..case.senders {
        let (rate, until) = (peak / case.senders as f64, onset..fleet.length);
        let curve = if case.varying {
            Curve::bursty(random, until, rate, [60.0, 60.0], true)
        } else {
            Curve::constant(until, rate)
        };
        for other in (0..case.in_step).filter(|_| sender == 0) {
            fleet.flow(case.senders + other, None, curve.scaled(between(random, 0.7..1.4)), Default::default());
        }
        fleet.devices[sender].monitored = case.monitored;
        fleet.flow(sender, Some(sink), curve, Default::default());
    }
    (fleet, time)
}

/// Whether a true sender was first, a true one `strong`, and a wrong port `strong`.
pub fn trace(seed: u64, case: Incident) -> [bool; 3] {
    let (fleet, time) = incident(seed, case);
    let topology = fleet.topology();
    let answer = ask(&fleet, &fleet.books(&topology), time, false);
    let is_true = |port: &str| (0..case.senders).any(|sender| fleet.port(sender).to_string() == port);
    let suspects = &answer.directions[0].suspects;
    let strong =
        |truth| suspects.iter().any(|one| one.confidence == Confidence::Strong && is_true(&one.occupant.port) == truth);
    [
        suspects.iter().find(|one| one.side == Side::Sending).is_some_and(|first| is_true(&first.occupant.port)),
        strong(true),
        strong(false),
    ]
}

pub(super) fn on_all_cores<T: Send>(seeds: Range<u64>, trial: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let share = |core| seeds.clone().skip(core).step_by(cores).map(&trial).collect::<Vec<T>>();
        let threads: Vec<_> = (0..cores).map(|core| scope.spawn(move || share(core))).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

pub(super) fn mark(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn false_gaps(first: u64, weeks: u64) -> bool {
    let days = on_all_cores(first..first + weeks * 7, |seed| (seed, verdicts_of_a_day(seed)));
    let those = |wanted| {
        days.iter().filter(|(_, verdicts)| verdicts.contains(&wanted)).map(|(seed, _)| *seed).collect::<Vec<_>>()
    };
    let [gaps, over] = [Verdict::Gap, Verdict::Overclaimed].map(those);
    let all = || days.iter().flat_map(|(_, verdicts)| verdicts);
    let unknown = all().filter(|&&verdict| verdict == Verdict::Unknown).count() as f64 * 100.0 / all().count() as f64;
    println!("False gaps in {weeks} link-weeks with drops, resets, late and silent agents and six framings");
    let is_met = gaps.is_empty() && over.is_empty();
    println!("  days with a gap {}, overclaimed {} (target 0: {})", gaps.len(), over.len(), mark(is_met));
    println!("  {} verdicts, mostly on the times of trouble; {unknown:.1}% are unknown", all().count());
    for (what, seeds) in [("a gap", &gaps), ("overclaimed", &over)].into_iter().filter(|(_, seeds)| !seeds.is_empty()) {
        println!("  seeds with {what}: {:?}", &seeds[..seeds.len().min(10)]);
    }
    is_met
}

fn fabrics(first: u64, weeks: u64) -> bool {
    let days = (weeks * 7).div_ceil(trial::LINKS);
    let all = on_all_cores(first..first + days, |seed| trial::judge(&trial::troubled(seed, DAY + 600.0)));
    let [minutes, judged] =
        [|one: &Outcome| one.minutes, |one: &Outcome| one.judged].map(|part| all.iter().map(part).sum::<u64>());
    let gaps: usize = all.iter().map(|one| one.gaps.len()).sum();
    let overclaims: usize = all.iter().map(|one| one.overclaims.len()).sum();
    let share = judged as f64 * 100.0 / minutes as f64;
    println!("\n{} link-weeks of fabrics, with failovers, flapping and late routes", minutes / (7 * 24 * 60));
    let is_right = gaps + overclaims == 0;
    println!("  answers with a gap {gaps}, overclaimed {overclaims} (target 0: {})", mark(is_right));
    println!("  link-minutes with a verdict: {share:.2}% (target 95: {})", mark(share >= 95.0));
    let firsts = all.iter().flat_map(|day| day.gaps.first().into_iter().chain(day.overclaims.first()));
    firsts.for_each(|one| println!("  {one}"));
    is_right && share >= 95.0
}

fn detection(first: u64, trials: u64) -> bool {
    println!("\nSeconds to flag a gap, median/p95 of {trials} trials, with the wait for the window to close");
    println!("  {:15} {:>5} {:>11} {:>11} {:>11}", "link", "cache", "30%", "5%", "1%");
    let mut met = true;
    for (kind, cache) in (0..4).flat_map(|kind| [1.0, 2.0, 5.0].map(|cache| (kind, cache))) {
        let cells = [(0.3, 45.0), (0.05, 200.0), (0.01, 1800.0)].map(|(share, target)| {
            let mut times = on_all_cores(first..first + trials, |seed| {
                time_to_flag(seed, kind, cache, share).unwrap_or(f64::INFINITY)
            });
            times.sort_by(f64::total_cmp);
            let [median, p95] =
                [50, 95].map(|hundredths| times.get(times.len() * hundredths / 100).copied().unwrap_or(f64::NAN));
            met &= p95 <= target;
            format!("{median:.0}/{p95:.0}")
        });
        println!("  {:15} {cache:>5} {:>11} {:>11} {:>11}", TRAFFIC[kind], cells[0], cells[1], cells[2]);
    }
    println!("  {:21} {:>11} {:>11} {:>11}  {}", "target for p95", 45, 200, 1800, mark(met));
    met
}

fn suspects(first: u64, trials: u64) -> bool {
    println!("\nSuspects, in percent of {trials} ten-minute incidents, with targets in brackets");
    println!("  {:44} {:>11} {:>11} {:>12}", "senders, on 2,000 ports", "true first", "true strong", "wrong strong");
    let (usual, mut met) = (Incident::USUAL, true);
    let (constant, unseen) = (Incident { varying: false, ..usual }, Incident { monitored: false, ..usual });
    for (name, case, targets) in [
        ("one varying", usual, [Some(90.0), Some(75.0), Some(2.0)]),
        ("one constant", constant, [Some(55.0), None, Some(2.0)]),
        ("one varying, not monitored", unseen, [None, None, Some(8.0)]),
        ("one constant, not monitored", Incident { varying: false, ..unseen }, [None, None, Some(8.0)]),
        ("three varying", Incident { senders: 3, ..usual }, [Some(45.0), None, Some(5.0)]),
        ("one varying, seven local ports in step", Incident { in_step: 7, ..usual }, [None, None, Some(1.0)]),
        ("one varying, with one minute of history", Incident { history: 60.0, ..usual }, [None, None, Some(2.0)]),
        ("one varying, on 200 ports", Incident { ports: 200, ..usual }, [Some(90.0), Some(80.0), Some(2.0)]),
        ("one constant, on 200 ports", Incident { ports: 200, ..constant }, [Some(80.0), None, Some(2.0)]),
    ] {
        let results = on_all_cores(first..first + trials, |seed| trace(seed, case));
        let cells = [0, 1, 2].map(|n| {
            let rate = results.iter().filter(|result| result[n]).count() as f64 * 100.0 / trials as f64;
            let is_met = targets[n].is_none_or(|target| if n == 2 { rate <= target } else { rate >= target });
            met &= is_met;
            format!(
                "{rate:.1}{}{}",
                targets[n].map(|target| format!(" [{target}]")).unwrap_or_default(),
                if is_met { "" } else { "!" }
            )
        });
        println!("  {name:44} {:>11} {:>11} {:>12}", cells[0], cells[1], cells[2]);
    }
    println!("  {}", mark(met));
    met
}

fn pages(first: u64, weeks: u64) -> bool {
    let each = on_all_cores(first..first + weeks, |seed| {
        let watcher = Watcher::default().watch(&healthy(seed, 7), 30.0);
        [watcher.pages().len(), watcher.findings.len()]
    });
    let [pages, findings] = [0, 1].map(|n| each.iter().map(|week| week[n]).sum::<usize>());
    println!(
        "\nPages in {weeks} healthy weeks: {pages} (target 0: {}); {findings} findings were only recorded",
        mark(pages == 0)
    );
    pages == 0
}

/// Runs the parts whose name holds `only`, with this percentage of the usual trials.
pub fn table(only: &str, first_seed: u64, percent: u64) -> Result<()> {
    println!("All of this is simulated, from seed {first_seed} on.\n");
    let parts = [
        ("gaps", false_gaps as fn(u64, u64) -> bool, 1000),
        ("fabrics", fabrics, 1000),
        ("detection", detection, 200),
        ("suspects", suspects, 300),
        ("flows", super::flow_trials::table, 1000),
        ("growth", super::growth_trials::table, 1000),
        ("pages", pages, 20),
    ];
    let chosen = parts.into_iter().filter(|(name, ..)| name.contains(only));
    let missed: Vec<&str> = chosen
        .filter(|(_, part, trials)| !part(first_seed, (trials * percent).div_ceil(100)))
        .map(|(name, ..)| name)
        .collect();
    ensure!(missed.is_empty(), "targets were missed: {}", missed.join(", "));
    Ok(())
}
