//! The names and errors from flow samples, tried on simulated fleets whose truth is known.

use fastrand::Rng;
use ledger::answer::Direction;
use ledger::answer::flows::Agreement;
use ledger::query::figures::Options;
use ledger::query::in_memory::explain;

use super::curve::{Curve, between, log_normal};
use super::export::Export;
use super::trials::{mark, on_all_cores};
use super::{CHI, Fleet, LINE, NY, owner};

const SENDERS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The senders without agents that were listed, and those of them whose truth was within the stated error.
    pub named: usize,
    pub held: usize,
    /// Those that sent 50 samples' worth and were not listed.
    pub missed: usize,
    /// Pairs that were listed though they sent nothing across the link, or were claimed.
    pub wrong: usize,
    pub differed: usize,
}

/// Senders without agents, of very different sizes and with mixed frames, beside claimed, local and reverse traffic.
pub fn fleet(seed: u64, is_steady: bool) -> Fleet {
    let random = &mut Rng::with_seed(seed);
    let mut fleet = Fleet { cache: [0.0, 2.0, 5.0, 30.0][random.usize(..4)], ..Fleet::new(seed, 600.0) };
    let all = 0.0..fleet.length;
    let [store, gpu] = [("store", NY), ("gpu", CHI)].map(|(name, site)| fleet.add(name, site, true));
    let sink = fleet.add("sink", CHI, false);
    let rsync = || owner("u1001", "rsync", None);
    fleet.flow(store, Some(gpu), Curve::bursty(random, all.clone(), LINE * 0.2, [8.0, 12.0], false), rsync());
    fleet.flow(store, Some(sink), Curve::noisy(random, all.clone(), LINE * 0.05), rsync());
    for number in 0..SENDERS {
        let sender = fleet.add(&format!("nas{number}"), NY, false);
        let rate = log_normal(random, 0.025, 1.2).min(0.1) * LINE;
        let curve = if is_steady {
            Curve::constant(all.clone(), rate)
        } else {
            Curve::bursty(random, all.clone(), rate, [60.0, 40.0], false)
        };
        for (share, frame) in [(0.97, [1514, 1514, 9014, 590][random.usize(..4)]), (0.03, 200)] {
            fleet.flow(sender, Some(sink), curve.scaled(share), Default::default());
            fleet.flows.last_mut().into_iter().for_each(|flow| flow.frame = frame);
        }
        fleet.flow(sender, Some(gpu), Curve::noisy(random, all.clone(), LINE * 0.01), rsync());
        fleet.flow(sender, None, Curve::noisy(random, all.clone(), LINE * 0.05), Default::default());
        fleet.flow(sink, Some(sender), curve.scaled(0.1), Default::default());
    }
    fleet
}

/// Of about five minutes from ny to chi. Only ny's switch exports.
pub fn ask(fleet: &Fleet, export: Export) -> Direction {
    let topology = fleet.topology();
    let mut books = fleet.books(&topology);
    books.add_flows("ny-sw", fleet.flow_reports(NY, export));
    let start = between(&mut Rng::with_seed(!fleet.seed), 120.0..180.0);
    let link = topology.find_bundle("ny-chi").expect("every fleet has it");
    let options = Options { brief: true, ..Options::default() };
    explain(&books, &link, fleet.span(start..start + 300.0), &options).directions.remove(0)
}

pub fn trial(seed: u64, is_steady: bool, export: Export) -> Outcome {
    let fleet = fleet(seed, is_steady);
    let answer = ask(&fleet, export);
    let time = [answer.start, answer.end].map(|at| at.since(fleet.start).as_secs_f64());
    let mut truth = std::collections::BTreeMap::<_, [u64; 2]>::new();
    let is_unclaimed = |device: usize| !fleet.devices[device].has_agent;
    for flow in fleet.flows.iter().filter(|flow| fleet.crosses(flow, NY)) {
        let (ends, bytes) = (fleet.conversation(flow), fleet.carried(flow, time));
        if is_unclaimed(flow.from) && flow.to.is_some_and(is_unclaimed) && bytes > 0 {
            let sums = truth.entry((ends.source, ends.destination)).or_default();
            *sums = [
                sums[0] + bytes,
                sums[1].max(bytes / u64::from(flow.frame) / u64::from(export.rate) * u64::from(flow.frame > 200)),
            ];
        }
    }
    let differs = answer.flow_check.is_some_and(|check| matches!(check.state, Agreement::Differs | Agreement::NoRate));
    let mut outcome = Outcome { differed: differs.into(), ..Outcome::default() };
    for flow in &answer.unclaimed_flows {
        let Some([bytes, _]) = truth.remove(&(flow.ends.source, flow.ends.destination)) else {
            eprintln!("  seed {seed} names {}", flow.words());
            outcome.wrong += 1;
            continue;
        };
        outcome.named += 1;
        outcome.held += usize::from(bytes.abs_diff(flow.amount.bytes) <= flow.amount.error_bytes);
    }
    outcome.missed = truth.values().filter(|[_, samples]| *samples >= 50).count();
    outcome
}

fn sum(all: &[Outcome], part: fn(&Outcome) -> usize) -> usize {
    all.iter().map(part).sum()
}

pub fn table(first: u64, trials: u64) -> bool {
    println!("\nFlows named in {trials} five-minute gaps of {SENDERS} senders, sampled 1 in 16,384");
    println!("  {:46} {:>6} {:>11} {:>6} {:>6} {:>8}", "export", "named", "in error %", "missed", "wrong", "differed");
    let sflow = Export::SFLOW;
    let records = Export { timeout: Some(10.0), ..sflow };
    let mut met = true;
    for (name, is_steady, export, target) in [
        ("sFlow, steady senders", true, sflow, 93.0..=97.0),
        ("sFlow, senders on and off", false, sflow, 93.0..=97.0),
        ("sFlow, in and out", false, Export { both_ways: true, ..sflow }, 93.0..=97.0),
        ("records every 10 s", false, records, 93.0..=97.0),
        (
            "the same, scaled by the switch, with no rate",
            false,
            Export { scales: true, stated: None, ..records },
            93.0..=97.0,
        ),
        ("records every 60 s", false, Export { timeout: Some(60.0), ..sflow }, 93.0..=97.0),
    ] {
        let all = on_all_cores(first..first + trials, |seed| trial(seed, is_steady, export));
        let [named, held, missed, wrong, differed] = [
            sum(&all, |one| one.named),
            sum(&all, |one| one.held),
            sum(&all, |one| one.missed),
            sum(&all, |one| one.wrong),
            sum(&all, |one| one.differed),
        ];
        let share = held as f64 * 100.0 / named as f64;
        met &= target.contains(&share) && wrong == 0;
        println!("  {name:46} {named:>6} {share:>11.1} {missed:>6} {wrong:>6} {differed:>8}");
    }
    println!("  targets: 93% to 97% within the error, and none wrong: {}", mark(met));
    let mut none_named = true;
    for (name, export) in [
        ("it says half its rate", Export { stated: Some(sflow.rate / 2), ..sflow }),
        ("it says twice its rate", Export { stated: Some(sflow.rate * 2), ..sflow }),
        ("it says no rate", Export { stated: None, ..records }),
        ("a third of its datagrams are lost", Export { lost: 1.0 / 3.0, ..sflow }),
    ] {
        let all = on_all_cores(first..first + trials, |seed| trial(seed, false, export));
        let named = sum(&all, |one| one.named + one.wrong);
        none_named &= named == 0;
        println!("  {name:46} {named:>6} {:>34}", sum(&all, |one| one.differed));
    }
    println!("  target: nobody named: {}", mark(none_named));
    met && none_named
}
