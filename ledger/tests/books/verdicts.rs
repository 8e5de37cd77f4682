use std::time::Duration;

use ledger::answer::{Condition, Verdict};
use ledger::model::host_sample::Peer;
use ledger::model::owner::Kind;
use ledger::model::port_sample::Field;
use ledger::model::time::Time;
use ledger::model::traffic::Framing;
use ledger::query::in_memory::Pipeline;

use crate::network::*;

fn without_reports(network: &Network, silent: &str, from: i64) -> Vec<Sample> {
    let mut samples = network.samples();
    samples
        .retain(|s| !matches!(s, Sample::Host(host, r) if host == silent && r.span.start >= windows(from, from).start));
    samples
}

#[test]
fn pulls_and_pushes_are_charged_once_to_whoever_opened_with_peers_exact_or_folded() {
    for folding in [vec![], vec![(NY, 0)], vec![(CHI, 0), (CHI, 1), (NY, 0), (NY, 1)]] {
        let flows = pull((NY, 0), (CHI, 0), 1001, 50 * MB).chain(push((NY, 1), (CHI, 1), 1002, 30 * MB));
        let east = &Network { folding, ..Network::new(flows) }.explain("ny-chi").directions[0];
        assert_eq!((east.verdict, east.measured_bytes), (Verdict::Balanced, Some(800 * MB)));
        assert_eq!(charged(east), [("chi0", 1001, 500 * MB), ("ny1", 1002, 300 * MB)]);
    }
}

#[test]
fn with_one_agent_its_own_figure_is_the_claim() {
    let flows = pull((NY, 2), (CHI, 0), 1001, 50 * MB).chain(pull((NY, 0), (CHI, 2), 1002, 30 * MB));
    let answer = Network::new(flows).explain("ny-chi");
    assert_eq!(charged(&answer.directions[0]), [("chi0", 1001, 500 * MB), ("ny0", SERVER_UID, 300 * MB)]);
}

#[test]
fn a_sender_whose_bytes_were_dropped_takes_nothing_of_another_senders_share() {
    let network = Network::new(push((NY, 0), (CHI, 0), 1001, 10 * MB).chain(push((NY, 1), (CHI, 1), 1002, 20 * MB)));
    let mut samples = network.samples();
    for sample in &mut samples {
        if let Sample::Host(host, report) = sample {
            report.interfaces[0].claims.iter_mut().filter(|_| host == "ny0").for_each(|claim| claim.tx.bytes *= 9);
        }
    }
    let answer = network.explain_from(samples, "ny-chi", windows(5, 25));
    assert_eq!(charged(&answer.directions[0]), [("ny1", 1002, 200 * MB), ("ny0", 1001, 100 * MB)]);
}

#[test]
fn traffic_between_hosts_without_agents_is_a_gap_of_its_size() {
    let flows = pull((NY, 0), (CHI, 0), 1001, 50 * MB).chain(push((NY, 2), (CHI, 2), 1002, 40 * MB));
    let answer = Network::new(flows).explain("ny-chi");
    let [east, west] = &answer.directions[..] else { panic!() };
    assert_eq!(
        (east.verdict, east.unclaimed_bytes, east.uncertainty_bytes),
        (Verdict::Gap, Some(400_000_000), Some(0))
    );
    assert_eq!(west.verdict, Verdict::Balanced);
}

#[test]
fn transit_traffic_is_on_both_links_and_local_traffic_on_neither() {
    let network = Network::new(pull((OSLO, 0), (CHI, 0), 1001, 50 * MB).chain(pull((CHI, 1), (CHI, 0), 1002, MB)));
    for link in ["oslo-ny", "ny-chi"] {
        assert_eq!(charged(&network.explain(link).directions[0]), [("chi0", 1001, 500 * MB)]);
    }
    assert_eq!(charged(&network.explain("chi0").directions[0]), [("chi0", 1001, 500 * MB), ("chi0", 1002, 10 * MB)]);
}

#[test]
fn a_time_without_samples_is_unknown_and_not_zero() {
    let network = Network::new([]);
    for direction in network.explain_from(network.samples(), "ny-chi", windows(-100, -50)).directions {
        assert_eq!((direction.verdict, direction.condition), (Verdict::Unknown, Condition::Unknown));
        assert_eq!((direction.measured_bytes, direction.claimed_bytes, direction.unclaimed_bytes), (None, None, None));
    }
}

#[test]
fn silent_switches_leave_the_claims_unchecked_and_one_switch_is_enough() {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, 50 * MB));
    let explain = |silent: &[&str]| {
        let mut samples = network.samples();
        samples.retain(|sample| !matches!(sample, Sample::Switch(name, _) if silent.contains(&name.as_str())));
        network.explain_from(samples, "ny-chi", windows(5, 25)).directions.remove(0)
    };
    let blind = explain(&["ny-sw", "chi-sw"]);
    assert_eq!((blind.verdict, blind.measured_bytes, blind.claimed_bytes), (Verdict::Unknown, None, Some(500 * MB)));
    let half = explain(&["ny-sw"]);
    assert_eq!((half.verdict, half.measured_at.as_deref()), (Verdict::Balanced, Some("chi-sw:west")));
}

#[test]
fn a_host_that_never_had_an_agent_is_no_gap_on_its_own_link() {
    let down = Network::new(pull((CHI, 0), (CHI, 2), 1001, 50 * MB)).explain("chi2").directions.remove(0);
    assert_eq!((down.verdict, down.measured_bytes, down.claimed_bytes), (Verdict::Unknown, Some(500 * MB), None));
    assert_eq!(down.reason, "no agent reported for chi2:eth0");
}

#[test]
fn a_late_agent_makes_the_span_unknown_until_its_grace_is_over() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 50 * MB));
    let samples = without_reports(&network, "chi0", 8);
    let waiting = network.explain_from(samples.clone(), "ny-chi", windows(5, 25));
    assert_eq!((waiting.directions[0].verdict, waiting.provisional), (Verdict::Unknown, true));
    assert!(waiting.directions[0].claims.is_empty(), "the file server must not be blamed meanwhile");

    network.now = Time::from_secs(1000);
    let later = network.explain_from(samples, "ny-chi", windows(5, 25));
    assert_eq!((later.directions[0].verdict, later.provisional), (Verdict::Balanced, true));
    assert_eq!(charged(&later.directions[0]), [("ny0", SERVER_UID, 500 * MB)]);
}

#[test]
fn a_gap_larger_than_the_late_host_could_carry_is_still_a_gap() {
    let network = Network::new(push((NY, 2), (CHI, 2), 1002, 900 * MB));
    let answer = network.explain_from(without_reports(&network, "chi0", 8), "ny-chi", windows(5, 25));
    assert_eq!((answer.directions[0].verdict, answer.late_agents), (Verdict::Gap, vec!["chi0".to_owned()]));
}

#[test]
fn an_agent_that_said_goodbye_is_not_waited_for() {
    let network = Network::new([]);
    let mut samples = without_reports(&network, "chi0", 8);
    for sample in &mut samples {
        if let Sample::Host(host, report) = sample {
            report.last = host == "chi0" && report.sequence == 7;
        }
    }
    assert!(!network.explain_from(samples, "ny-chi", windows(5, 25)).provisional);
}

#[test]
fn claims_are_converted_to_the_ports_framing_and_a_wrong_framing_shows() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 900 * MB));
    network.habits.framing = Framing { per_frame: 54, padded: true };
    assert_eq!(network.explain("ny-chi").directions[0].unclaimed_bytes, Some(0));
    for (framing, verdict) in [(4, Verdict::Gap), (104, Verdict::Overclaimed)] {
        network.links[1].framing = Some(framing);
        assert_eq!(network.explain("ny-chi").directions[0].verdict, verdict);
    }
}

#[test]
fn a_counter_reset_is_left_out_of_both_sides_of_the_books() {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, 50 * MB));
    let mut samples = network.samples();
    samples.retain(|sample| !matches!(sample, Sample::Switch(name, _) if name == "chi-sw"));
    edit_port(&mut samples, "ny-sw:east", |window, sample| {
        let lifetime = if window < 15 { 9_000_000_000_000 } else { 0 };
        sample.set(Field::OutOctets, sample.get(Field::OutOctets).unwrap() + lifetime);
    });
    let east = network.explain_from(samples, "ny-chi", windows(5, 25)).directions.remove(0);
    assert_eq!((east.verdict, east.measured_bytes, east.unmeasured.len()), (Verdict::Balanced, Some(450 * MB), 1));
    assert_eq!(east.claimed_bytes, Some(450 * MB));
}

#[test]
fn drops_after_the_link_are_not_a_gap() {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, 150 * MB));
    let mut samples = network.samples();
    for sample in &mut samples {
        if let Sample::Host(host, report) = sample {
            report.interfaces[0]
                .claims
                .iter_mut()
                .filter(|_| host == "chi0")
                .for_each(|claim| claim.rx.bytes -= 15 * MB);
        }
    }
    let verdict =
        |samples: &[Sample]| network.explain_from(samples.to_vec(), "ny-chi", windows(5, 25)).directions[0].verdict;
    assert_eq!(verdict(&samples), Verdict::Gap);
    edit_port(&mut samples, "chi-sw:0", |window, sample| {
        sample.set(Field::OutDiscards, (window.clamp(9, 19) - 9) * 10_000);
        sample.set(Field::Mtu, 1500);
    });
    assert_eq!(verdict(&samples), Verdict::Balanced);
}

#[test]
fn bytes_whose_peer_is_unknown_withhold_a_gap_that_they_could_explain() {
    let network = Network::new(pull((NY, 2), (CHI, 0), 1001, 50 * MB));
    let mut samples = network.samples();
    for sample in &mut samples {
        if let Sample::Host(_, report) = sample {
            report.interfaces[0].claims.iter_mut().for_each(|claim| claim.peer = Peer::Unknown);
        }
    }
    let east = network.explain_from(samples, "ny-chi", windows(5, 25)).directions.remove(0);
    assert_eq!(east.verdict, Verdict::Unknown);
    assert_eq!(east.not_seen, ["500 MB had no known peer or was only passed on, and may have crossed this link"]);
}

#[test]
fn a_full_link_balances_and_its_incident_is_found_from_an_instant() {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, LINE));
    let east = network.explain("ny-chi").directions.remove(0);
    assert_eq!((east.verdict, east.condition), (Verdict::Balanced, Condition::Full));

    let topology = network.topology();
    let books = network.books(&topology, network.samples());
    let around = |at| {
        let answer = Pipeline::new(&books, 1).explain_instant(
            &topology.find_bundle("ny-chi").unwrap(),
            Time::from_secs(at),
            &Default::default(),
        );
        answer.incident.then_some(ledger::model::time::Span::new(answer.start, answer.end))
    };
    let incident = around(150).unwrap();
    assert!(
        incident.overlap(windows(10, 20)) == Some(windows(10, 20)) && incident.duration() < Duration::from_secs(130)
    );
    assert_eq!(around(20), None);
}

#[test]
fn owners_beyond_the_listed_rows_are_kept_in_a_last_row() {
    let east =
        Network::new((1..=6).flat_map(|n| pull((NY, 0), (CHI, 0), 1000 + n, u64::from(n) * MB))).explain("ny-chi");
    let last = east.directions[0].claims.last().unwrap();
    assert_eq!((last.owner.kind, last.bytes, last.owners), (Kind::Other, 30 * MB, 2));
}

#[test]
fn multicast_counts_once_however_many_hosts_receive_it() {
    let network = Network::new(push((NY, 0), (CHI, 0), 1001, 50 * MB));
    let (group, mut samples) = ("233.252.0.1".parse().unwrap(), network.samples());
    let mut second_receiver = Vec::new();
    for sample in &mut samples {
        let Sample::Host(host, report) = sample else { continue };
        let source = (host == "chi0").then(|| address((NY, 0)));
        report.interfaces[0].claims.iter_mut().for_each(|claim| claim.peer = Peer::Group { group, source });
        if source.is_some() {
            let mut copy = report.clone();
            copy.interfaces[0].addresses = vec![address((CHI, 2))];
            second_receiver.push(Sample::Host("chi2".into(), copy));
        }
    }
    samples.extend(second_receiver);
    let east = network.explain_from(samples, "ny-chi", windows(5, 25)).directions.remove(0);
    assert_eq!((east.verdict, east.claimed_bytes), (Verdict::Balanced, Some(500 * MB)));
}

#[test]
fn a_peak_is_not_under_the_mean_when_a_cached_counter_blurs_the_start_of_a_load() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, LINE / 2));
    network.habits.cache_age = Duration::from_secs(10);
    let way = network.explain_from(network.samples(), "ny-chi", windows(11, 13)).directions.remove(0);
    assert!(way.utilisation > Some(0.3) && way.peak_utilisation >= way.utilisation, "{way:?}");
}
