//! A few of the simulator's trials, and a simulated fleet in the real server. `lab verdicts` runs them all.

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::since_epoch;
use lab::simulator::export::Export;
use lab::simulator::flow_trials;
use lab::simulator::trials::{Incident, incident, time_to_flag, trace, verdicts_of_a_day};
use ledger::answer::{Explanation, Verdict};
use ledger::model::time::Time;
use ledger::query::figures::Options;
use ledger::query::in_memory::explain;

#[test]
fn a_troubled_day_has_no_false_gap_or_overclaim() {
    // In 63 a silent agent comes back on a bursty link, where its clock and its sender's differ.
    // In the four from 2,000,000 a port is dropping as the question is asked, and its counter is older than the link's.
    // In the next two an agent has just come back, and is awaited in one minute but not in the one before.
    // In the last a dropping port meets a burst that its counter does not show yet.
    for seed in [63, 20, 700, 2_000_487, 2_001_545, 2_003_265, 2_005_778, 4_000_826, 4_001_603, 4_010_007] {
        let verdicts = verdicts_of_a_day(seed);
        assert!(verdicts.iter().all(|verdict| matches!(verdict, Verdict::Balanced | Verdict::Unknown)), "{seed}");
        assert!(verdicts.iter().filter(|&&verdict| verdict == Verdict::Balanced).count() * 4 > verdicts.len() * 3);
    }
}

#[test]
fn a_gap_is_flagged_in_time_on_each_kind_of_link() {
    for (kind, (share, seconds)) in (0..4).flat_map(|kind| [(kind, (0.3, 45.0)), (kind, (0.05, 200.0))]) {
        assert!(time_to_flag(1, kind, 2.0, share).is_some_and(|took| took <= seconds), "{kind} {share}");
    }
}

#[test]
fn a_varying_sender_is_named_and_nobody_is_when_it_is_not_monitored() {
    let case = Incident { ports: 200, ..Incident::USUAL };
    for seed in 0..3 {
        assert_eq!(trace(seed, case), [true, true, false]);
        assert_eq!(trace(seed, Incident { monitored: false, ..case }), [false; 3]);
    }
}

#[test]
fn sampled_senders_are_named_within_their_errors_and_nobody_is_by_a_wrong_rate() {
    let all: Vec<_> = (0..12).map(|seed| flow_trials::trial(seed, seed % 2 == 0, Export::SFLOW)).collect();
    let [named, held] = [all.iter().map(|one| one.named).sum::<usize>(), all.iter().map(|one| one.held).sum()];
    assert!(named >= 60 && held * 100 >= named * 90, "{held} of {named}");
    assert!(all.iter().all(|one| one.wrong + one.missed + one.differed == 0), "{all:?}");
    let wrong = flow_trials::trial(0, true, Export { stated: Some(8192), ..Export::SFLOW });
    assert_eq!((wrong.named, wrong.wrong, wrong.differed), (0, 0, 1));
}

#[test]
fn the_real_server_says_of_a_simulated_fleet_what_the_ledger_does() -> Result<()> {
    let (mut fleet, time) = incident(1, Incident { ports: 200, ..Incident::USUAL });
    fleet.start = Time::from_secs(since_epoch().as_secs().cast_signed() / 10 * 10 - 3600);
    fleet.devices[0].appliance = true;
    let sandbox = Sandbox::new()?;
    let server = Server::start_with(&sandbox, &fleet.configuration()?)?;
    fleet.feed(&sandbox, &server)?;
    let span = fleet.span(time.start.floor()..time.end.floor());
    let served: Explanation =
        serde_json::from_value(server.json(&format!("explain ny-chi {}..{}", span.start, span.end))?)?;
    let topology = fleet.topology();
    let direct = explain(&fleet.books(&topology), &topology.find_bundle("ny-chi").unwrap(), span, &Options::default());
    let [served, direct] = [served, direct].map(|mut answer| answer.directions.remove(0));
    assert_eq!((served.verdict, served.measured_bytes), (Verdict::Gap, direct.measured_bytes));
    // Times are stored to the microsecond, which moves the split of the windows on the span's edges.
    crate::assert_within(0.0001, "the claims", served.claimed_bytes.unwrap(), direct.claimed_bytes.unwrap());
    assert_eq!(
        (served.suspects[0].occupant.port.as_str(), served.suspects[0].occupant.team.as_deref()),
        ("ny-sw:Ethernet1", Some("storage"))
    );
    Ok(())
}
