//! Random faults, silences, acknowledgements, reloads, restarts and refusals by the pager.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use ledger::findings::delivery::{Event, Fate};
use ledger::findings::{Paging, State};

use crate::world::{Fault, HOSTS, Letter, What, World, time};

const LENGTH: i64 = 4 * 3600;
const AFTER: i64 = 300;
/// For a fault to last, and for a look to see that.
const TIME_TO_PAGE: i64 = AFTER + 60;
/// For a fault to be absent, and for a look to see that.
const CLEAR: i64 = 600 + 60;
/// Until a page that was refused is made again.
const RETRY: i64 = 600;

struct Run {
    world: World,
    /// When there was no routing key.
    keyless: Range<i64>,
    /// When, and the names that the finding held then.
    acknowledged: Vec<(i64, Vec<String>)>,
}

fn sometime(random: &mut Rng, lengths: Range<i64>) -> Range<i64> {
    let start = random.i64(0..LENGTH - lengths.end);
    start..start + random.i64(lengths)
}

fn run(seed: u64) -> Run {
    let random = &mut Rng::with_seed(seed);
    let mut world = World::new();
    let switches = ["ny-leaf1", "ny-leaf2", "ny-spine1", "chi-edge", "chi-leaf"].map(|name| (name, What::Silent));
    let links = [("ny-chi", What::Cut), ("east1", What::Cut), ("l2-s2", What::Lossy(0.05)), ("east2", What::Renamed)];
    for (name, what) in switches.into_iter().chain(links).chain(HOSTS[..5].iter().map(|&name| (name, What::Overflow))) {
        // Faults often begin together.
        let mut start = if random.bool() { 1800 + random.i64(0..60) } else { random.i64(0..LENGTH) };
        while start < LENGTH - 4000 {
            let end = start + if random.bool() { random.i64(2..AFTER - 60) } else { random.i64(AFTER..4000) };
            world = world.with(name, what, start..end);
            start = end + random.i64(1500..LENGTH);
        }
    }
    world = world.with("l1-s2", What::ShutDown, sometime(random, 60..4000));
    for _ in 0..random.usize(..4) {
        let scopes =
            ["switch:ny-leaf1", "switch:chi-leaf", "link:ny-chi", "link:east1", "host:ny-h1", "site:chi", "all"];
        world.silence(random.choice(scopes).unwrap(), sometime(random, 60..2000));
    }
    let mut some =
        |most, lengths: Range<i64>| (0..random.usize(..=most)).map(|_| sometime(random, lengths.clone())).collect();
    world.downtime = some(2, 10..1200);
    world.outages = some(2, 10..900);
    world.refusals = some(1, 10..900);
    let mut run = Run { world, keyless: 0..random.i64(0..3000), acknowledged: Vec::new() };
    for now in (0..LENGTH + 1500).step_by(60) {
        let world = run.world.run_until(now);
        world.policy.all.route = (!run.keyless.contains(&now)).then(|| "noc".into());
        if random.u8(..40) == 0 {
            world.policy.all.clear_after = Some(Duration::from_secs(random.u64(300..=600)));
        }
        let open = (0..world.findings.len()).filter(|&place| world.findings[place].state == State::Open);
        let is_running = !world.downtime.iter().any(|time| time.contains(&world.now));
        if let Some(place) = random.choice(open.collect::<Vec<_>>()).filter(|_| is_running && random.u8(..12) == 0) {
            let one = &world.findings[place];
            let stood_for = one.paged_for("switch").map(String::from);
            let names = one.links.iter().chain(&one.switches).chain(&one.hosts).cloned().chain(stood_for);
            run.acknowledged.push((world.now, names.collect()));
            world.acknowledge(place);
        }
    }
    run
}

impl Run {
    /// Whether it lasted for long enough at a stretch in which nothing kept it from paging.
    fn must_page(&self, fault: &Fault) -> bool {
        let world = &self.world;
        let scopes: &[&str] = match fault.name {
            "ny-chi" => &["site:chi", "switch:chi-edge"],
            name if name.starts_with("chi-") => &["site:chi"],
            _ => &[],
        };
        let covers =
            |scope: &str| scope == "all" || scopes.contains(&scope) || scope.split(':').nth(1) == Some(fault.name);
        let is_hindered = |at: i64| {
            let mut times = world.downtime.iter().chain(&world.outages).chain([&self.keyless]);
            times.any(|time| (time.start..time.end + 60).contains(&at))
                || world.refusals.iter().any(|time| (time.start..time.end + RETRY).contains(&at))
                || world.silences.iter().any(|one| covers(&one.scope) && one.span().contains(time(at)))
        };
        let holds_it =
            |(at, names): &&(i64, Vec<String>)| fault.time.contains(at) && names.iter().any(|name| name == fault.name);
        let end = self.acknowledged.iter().find(holds_it).map_or(fault.time.end, |(at, _)| *at);
        let seconds: Vec<bool> = (fault.time.start..end).map(is_hindered).collect();
        let longest = seconds.split(|&is_hindered| is_hindered).map(<[bool]>::len).max().unwrap_or(0);
        // One that is back before the server has seen it absent for long enough is still the one before.
        let is_a_return = |earlier: &Fault| {
            let hides_its_absence = |down: &Range<i64>| {
                down.start < earlier.time.end + CLEAR && (down.end..down.end + CLEAR).contains(&fault.time.start)
            };
            earlier.name == fault.name
                && earlier.time.end < fault.time.start
                && world.downtime.iter().any(hides_its_absence)
        };
        fault.what != What::ShutDown
            && !world.faults.iter().any(is_a_return)
            && i64::try_from(longest).unwrap() >= TIME_TO_PAGE
    }
}

fn is_about(letter: &Letter, fault: &Fault) -> bool {
    letter.event == Event::Trigger
        && letter.names.iter().any(|name| name == fault.name)
        && (fault.time.start..fault.time.end + 120).contains(&letter.made_at)
}

#[test]
#[allow(clippy::disallowed_methods)] // The seeds are the test's setting, not the ledger's.
fn each_fault_that_lasts_is_in_a_page_no_page_lacks_a_fault_and_the_record_is_what_was_received() {
    let mut checked = 0;
    let seeds = std::env::var("PAGER_SEEDS").unwrap_or_else(|_| "0..60".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let run = run(seed);
        let World { faults, received, findings, incidents, .. } = &run.world;
        for fault in faults.iter().filter(|fault| run.must_page(fault)) {
            // Nobody is woken by a host that is added to an open incident, and by anything else somebody is.
            let tells = |letter: &Letter| is_about(letter, fault) && (letter.rang || fault.what == What::Overflow);
            let own: Vec<_> = findings
                .iter()
                .filter(|one| format!("{:?}", [&one.links, &one.hosts, &one.switches]).contains(fault.name))
                .collect();
            assert!(received.iter().any(tells), "seed {seed}: {fault:?} never paged: {own:#?}");
            checked += 1;
        }
        let mut rung: Vec<&Fault> = Vec::new();
        for letter in received.iter().filter(|letter| letter.rang) {
            let has_lasted = |fault: &&Fault| letter.made_at.min(fault.time.end) - fault.time.start >= AFTER;
            let own: Vec<&Fault> = faults.iter().filter(|fault| is_about(letter, fault)).filter(has_lasted).collect();
            assert!(own.iter().any(|fault| fault.what != What::ShutDown), "seed {seed}: no fault is behind {letter:?}");
            let first_80: String = letter.summary.chars().take(80).collect();
            let is_named = |name: &String| first_80.contains(name) || first_80.contains(" hosts LOSING");
            assert!(letter.names.iter().any(is_named), "seed {seed}: {letter:?}");
            // A site that was only mentioned in another's page has one of its own if it outlasts that.
            let is_new = |fault: &&Fault| !rung.iter().any(|old| std::ptr::eq(*old, *fault));
            assert!(own.iter().any(is_new), "seed {seed}: {letter:?} is a second page");
            let finding = findings.iter().find(|one| one.id == letter.finding).unwrap();
            rung.extend(
                own.into_iter().filter(|fault| fault.what != What::Silent || finding.switches.contains(fault.name)),
            );
        }
        for finding in findings {
            let shown = finding.sent.iter().filter(|sent| sent.state == Fate::Delivered);
            let own = || received.iter().filter(|letter| letter.finding == finding.id);
            assert!(
                shown.map(|sent| (sent.action, &sent.summary)).eq(own().map(|one| (one.event, &one.summary))),
                "seed {seed}"
            );
            let was_paged = own().any(|letter| letter.event == Event::Trigger);
            assert_eq!(
                [finding.paging == Paging::Paged, finding.why.starts_with("paged")],
                [was_paged; 2],
                "seed {seed}"
            );
            let names = finding.links.iter().chain(&finding.switches).chain(&finding.hosts);
            let had_begun = |name: &String| {
                faults
                    .iter()
                    .any(|one| one.name == name && (time(one.time.start)..=time(one.time.end)).contains(&finding.start))
            };
            assert!(names.clone().any(had_begun) && !finding.state.is_live(), "seed {seed}: {finding:#?}");
        }
        assert!(incidents.is_empty(), "seed {seed}: {incidents:?} were never resolved");
    }
    eprintln!("{checked} faults had to page, and did");
    assert!(checked > 200, "only {checked} faults had to page");
}
