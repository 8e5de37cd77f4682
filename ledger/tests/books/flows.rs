//! Flow samples: what they name, and when they must name nobody. The samples are evenly spaced, so figures are close.

use std::net::IpAddr;
use std::time::Duration;

use ledger::answer::flows::Agreement;
use ledger::answer::{Direction, Verdict};
use ledger::flows::gather::{Discarded, Gatherer, Interface, Sampled};
use ledger::model::flow_sample::{Conversation, Seen};
use ledger::model::host_sample::Peer;
use ledger::model::owner::{Kind, Owner};
use ledger::model::service_port::{ServicePort, TCP};
use ledger::model::time::{Span, Time};
use ledger::query::flow_reasons;
use ledger::topology::{Entry, PortRole};

use crate::network::*;

const RATE: u32 = 1000;
const EAST: u32 = 7;
const EAST2: u32 = 8;
const NAS: Host = (NY, 2);
const SINK: Host = (CHI, 2);

fn conversation(from: Host, to: Host) -> Conversation {
    let service = ServicePort { protocol: TCP, port: 2049 };
    Conversation { source: address(from), destination: address(to), service, tunnel: None }
}

/// What ny's switch samples as it comes in, each with when it is exported.
fn sampled(network: &Network) -> Vec<(Time, Sampled)> {
    let port = |host: Host| Some(if host.0 == NY { u32::from(host.1) + 1 } else { EAST });
    let each = |flow: &Flow| {
        let at = windows(flow.window, flow.window).start;
        let sampled = Sampled {
            span: Span::new(at, at),
            ports: [port(flow.from), port(flow.to)],
            seen: Seen::Ingress,
            conversation: Some(conversation(flow.from, flow.to)),
            packets: 1,
            bytes: 1000,
            rate: Some(RATE),
        };
        vec![(at, sampled); usize::try_from(flow.bytes / MB).unwrap()]
    };
    network.flows.iter().flat_map(each).collect()
}

fn interface(index: u32) -> Option<Interface> {
    let port = ["0", "1", "2", "", "", "", "east", "east2"][index as usize - 1];
    Some(Interface { port: port.into(), is_shared: index >= EAST })
}

/// By a server that listens during the windows `listening`.
fn gathered(records: &[(Time, Sampled)], listening: std::ops::Range<i64>) -> Sample {
    let mut gatherer = Gatherer::new(Duration::from_secs(10), windows(listening.start, 0).start);
    let take = |window: i64| {
        let span = windows(window, window + 1);
        records
            .iter()
            .filter(|(at, _)| (span.start..span.end).contains(at))
            .for_each(|(at, one)| gatherer.add(one, *at));
        gatherer.take(interface, 0.0, span.end)
    };
    Sample::Flows("ny-sw".into(), listening.flat_map(take).collect())
}

fn east(network: &Network, mut samples: Vec<Sample>, records: &[(Time, Sampled)]) -> Direction {
    samples.push(gathered(records, 0..WINDOWS));
    network.first_way(samples, "ny-chi")
}

fn changed(network: &Network, change: impl Fn(&mut Sampled)) -> Vec<(Time, Sampled)> {
    let mut records = sampled(network);
    records.iter_mut().for_each(|(_, one)| change(one));
    records
}

fn listed(direction: &Direction) -> Vec<(IpAddr, IpAddr, u64)> {
    direction.unclaimed_flows.iter().map(|one| (one.ends.source, one.ends.destination, one.amount.bytes / MB)).collect()
}

fn refusal(direction: &Direction) -> (Agreement, &str) {
    let check = direction.flow_check.as_ref().unwrap();
    assert_eq!((listed(direction), direction.verdict), (vec![], Verdict::Gap));
    (check.state, &check.reason)
}

/// A filer without an agent sends to a host with one, which claims that, and to another without.
fn with_a_gap() -> Network {
    let claimed = pull((NY, 0), (CHI, 0), 1001, 200 * MB).chain(pull(NAS, (CHI, 1), 1002, 100 * MB));
    Network::new(claimed.chain(push(NAS, SINK, 0, 300 * MB)).chain(push(NAS, (NY, 1), 0, 50 * MB)))
}

fn the_gap() -> Vec<(IpAddr, IpAddr, u64)> {
    vec![(address(NAS), address(SINK), 3000)]
}

#[test]
fn a_gap_is_named_with_its_error_and_no_claimed_or_local_pair_is() {
    let mut network = with_a_gap();
    let mut filer = declare("ny-sw:2", PortRole::Appliance, &[NAS]);
    if let Entry::Port(port) = &mut filer {
        port.name = Some("ny-nas3".into());
    }
    network.more.push(filer);
    // The switch exports from before the gap until after it.
    let local = |window| Flow { from: NAS, to: (NY, 1), pulled: false, uid: 0, window, bytes: MB };
    network.flows.extend([4, 26].map(local));
    let east = east(&network, network.samples(), &sampled(&network));
    let words: Vec<String> = east.unclaimed_flows.iter().map(|flow| flow.words()).collect();
    // 3,000 samples give 196 / sqrt(3000) = 3.6%.
    assert_eq!(words, ["198.18.1.12 (ny-nas3) to 198.18.2.12, TCP 2049 (NFS), 3 GB +/- 108 MB"]);
    assert_eq!(east.flow_check.unwrap().reason, "flow samples at ny-sw:east, 1 in 1,000, come to 100% of the counter");
}

#[test]
fn books_that_balance_list_flows_only_if_their_tolerance_holds_much_of_the_traffic() {
    let with = |claimed: u64| {
        let network = Network::new(pull((NY, 0), (CHI, 0), 1001, claimed).chain(push(NAS, SINK, 0, 3 * MB)));
        let east = east(&network, network.samples(), &sampled(&network));
        (east.verdict, listed(&east).len())
    };
    assert_eq!([with(6 * MB), with(600 * MB)], [(Verdict::Balanced, 1), (Verdict::Balanced, 0)]);
}

#[test]
fn a_probe_that_counts_every_packet_has_no_error_of_sampling() {
    let network = with_a_gap();
    let whole = changed(&network, |one| *one = Sampled { packets: 1000, bytes: MB, rate: Some(1), ..*one });
    let amount = east(&network, network.samples(), &whole).unclaimed_flows[0].amount;
    assert_eq!((amount.bytes, amount.error_bytes), (3000 * MB, 15 * MB));
}

#[test]
fn with_no_agents_at_all_every_sampled_link_has_its_top_talkers() {
    let network = Network {
        agents: Vec::new(),
        links: [with_a_gap().links, vec![link("nas", "ny2:eth0", "ny-sw:2")]].concat(),
        ..with_a_gap()
    };
    let mut samples = network.samples();
    samples.push(gathered(&sampled(&network), 0..WINDOWS));
    let [wan, host] = ["ny-chi", "nas"].map(|link| listed(&network.first_way(samples.clone(), link)));
    assert_eq!(wan.iter().map(|one| one.2).collect::<Vec<_>>(), [3000, 2000, 1000]);
    assert_eq!(host.iter().map(|one| one.2).collect::<Vec<_>>(), [3000, 1000, 500]);
}

#[test]
fn a_wrong_or_missing_rate_names_nobody_and_gives_the_rate_that_fits() {
    let network = with_a_gap();
    let with = |rate| east(&network, network.samples(), &changed(&network, |one| one.rate = rate));
    let (low, none) = (with(Some(250)), with(None));
    assert!(
        matches!(refusal(&low), (Agreement::Differs, why) if why.contains("given as 1 in 250") && why.contains("flow_sampling = 1000")),
        "{:?}",
        low.flow_check
    );
    assert!(
        matches!(refusal(&none), (Agreement::NoRate, why) if why.contains("fits 1 in 1,000")),
        "{:?}",
        none.flow_check
    );
}

#[test]
fn counts_that_the_switch_scaled_itself_are_named_with_the_error_of_its_samples() {
    let network = with_a_gap();
    let scaled = changed(&network, |one| *one = Sampled { packets: 1000, bytes: MB, rate: None, ..*one });
    let [scaled, plain] = [scaled, sampled(&network)].map(|records| east(&network, network.samples(), &records));
    assert_eq!((listed(&scaled), &scaled.unclaimed_flows), (the_gap(), &plain.unclaimed_flows));
}

#[test]
fn a_packet_that_is_sampled_in_and_out_counts_once_unless_nothing_tells_the_two_apart() {
    let network = with_a_gap();
    let twice = |first, second| {
        let records = [first, second].map(|seen| changed(&network, |one| one.seen = seen)).concat();
        east(&network, network.samples(), &records)
    };
    assert_eq!(listed(&twice(Seen::Ingress, Seen::Egress)), the_gap());
    assert!(refusal(&twice(Seen::Unknown, Seen::Unknown)).1.contains("sample each packet twice"));
}

#[test]
fn records_that_name_no_port_are_placed_by_their_addresses() {
    let mut network = with_a_gap();
    network.flows.extend(push(SINK, NAS, 0, 20 * MB));
    assert_eq!(listed(&east(&network, network.samples(), &changed(&network, |one| one.ports = [None; 2]))), the_gap());
}

#[test]
fn traffic_in_a_tunnel_is_named_by_its_inside_unless_an_agent_is_the_tunnels_end() {
    let network = with_a_gap();
    let records = changed(&network, |one| {
        let own = one.conversation.as_mut().unwrap();
        if own.source == address((NY, 0)) {
            let guests: [IpAddr; 2] = [[198, 19, 0, 1].into(), [198, 19, 0, 2].into()];
            *own = Conversation {
                source: guests[0],
                destination: guests[1],
                tunnel: Some([own.source, own.destination]),
                ..*own
            };
        } else {
            own.tunnel = Some([[198, 19, 1, 1].into(), [198, 19, 1, 2].into()]);
        }
    });
    assert_eq!(listed(&east(&network, network.samples(), &records)), the_gap());
}

#[test]
fn what_agents_claim_for_their_containers_addresses_is_not_listed() {
    let network = with_a_gap();
    let pods: [IpAddr; 2] = [[198, 18, NY, 200].into(), [198, 18, CHI, 200].into()];
    let records = changed(&network, |one| {
        let own = one.conversation.as_mut().unwrap();
        if own.source == address((NY, 0)) {
            [own.source, own.destination] = pods;
        }
    });
    let mut samples = network.samples();
    edit_claims(&mut samples, "ny0", |claim| claim.peer = Peer::Address(pods[1]));
    edit_claims(&mut samples, "chi0", |claim| claim.rx = Default::default());
    assert_eq!(listed(&east(&network, samples, &records)), the_gap());
}

#[test]
fn what_passes_an_agent_by_is_named_with_its_hosts() {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, 200 * MB).chain(pull((NY, 1), (CHI, 1), 1002, 100 * MB)));
    let mut samples = network.samples();
    for host in ["ny0", "chi0"] {
        edit_host(&mut samples, host, |report| report.owners.fill(Owner::of_kind(Kind::Bypass)));
        edit_claims(&mut samples, host, |claim| claim.peer = Peer::Unknown);
    }
    let east = east(&network, samples, &sampled(&network));
    let named: Vec<_> = east.unclaimed_flows.iter().map(|flow| flow.ends.named()).collect();
    assert_eq!(named, [["198.18.1.10 (ny0)", "198.18.2.10 (chi0)"]]);
}

#[test]
fn a_long_record_is_spread_over_its_time_and_makes_no_mismatch_before_it_comes() {
    let mut network =
        Network::new((0..WINDOWS).map(|window| Flow { window, ..push(NAS, SINK, 0, 300 * MB).next().unwrap() }));
    network.phase = 0;
    let record = |minute: i64| {
        let span = windows(minute * 6 + 3, minute * 6 + 9);
        (span.end, Sampled { span, packets: 1800, bytes: 1800 * 1000, ..sampled(&network)[0].1 })
    };
    let mut samples = network.samples();
    samples.push(gathered(&(0..4).map(record).collect::<Vec<_>>(), 0..WINDOWS));
    let [past, present] = [windows(6, 20), windows(15, 29)]
        .map(|span| network.explain_from(samples.clone(), "ny-chi", span).directions.remove(0));
    assert_eq!(listed(&past), [(address(NAS), address(SINK), 14 * 300)]);
    let amount = present.unclaimed_flows[0].amount;
    assert!(amount.bytes < 14 * 300 * MB && amount.bytes + amount.error_bytes >= 14 * 300 * MB, "{amount:?}");
}

#[test]
fn the_time_in_which_no_server_listened_is_no_mismatch() {
    let network = with_a_gap();
    let records = sampled(&network);
    let samples = [network.samples(), vec![gathered(&records, 0..12), gathered(&records, 18..WINDOWS)]].concat();
    let east = network.first_way(samples, "ny-chi");
    let check = east.flow_check.as_ref().unwrap();
    assert!(check.is_partial() && check.reason.contains("cover only"), "{check:?}");
    assert_holds_the_gap(&east);
}

#[track_caller]
fn assert_holds_the_gap(direction: &Direction) {
    let [flow] = &direction.unclaimed_flows[..] else { panic!("{:?}", direction.flow_check) };
    assert!(flow.amount.bytes < 2500 * MB && flow.amount.bytes + flow.amount.error_bytes >= 3000 * MB, "{flow:?}");
}

#[test]
fn an_export_that_pauses_or_stops_is_not_taken_for_a_wrong_rate_and_the_error_allows_for_it() {
    let network = with_a_gap();
    for pause in [windows(13, 17), windows(16, WINDOWS)] {
        let mut records = sampled(&network);
        records.retain(|(at, _)| !(pause.start..pause.end).contains(at));
        let east = east(&network, network.samples(), &records);
        assert_holds_the_gap(&east);
        assert!((0.5..0.7).contains(&east.flow_check.as_ref().unwrap().covered), "{:?}", east.flow_check);
    }
}

#[test]
fn a_host_is_named_from_the_window_in_which_its_agent_stopped() {
    let network = Network::new(push((NY, 0), SINK, 1001, 300 * MB));
    let mut samples = network.samples();
    samples.retain(|one| !matches!(one, Sample::Host(host, report) if host == "ny0" && report.sequence > 13));
    edit_host(&mut samples, "ny0", |report| report.last = report.sequence == 13);
    assert_eq!(listed(&east(&network, samples, &sampled(&network))), [(address((NY, 0)), address(SINK), 6 * 300)]);
}

#[test]
fn a_rate_that_has_been_put_right_is_not_blamed_again() {
    let network = with_a_gap();
    let mut records = sampled(&network);
    records.iter_mut().filter(|(at, _)| *at < windows(17, 18).start).for_each(|(_, one)| one.rate = Some(RATE * 3));
    let east = east(&network, network.samples(), &records);
    assert!(refusal(&east).1.contains("from before its sampling rate became 1 in 1,000"), "{:?}", east.flow_check);
    assert_eq!(flow_reasons::of_switch("ny-sw", east.flow_check.iter()), None);
}

#[test]
fn ports_whose_indexes_are_swapped_are_not_taken_for_a_wrong_rate() {
    let flows = push((NY, 0), SINK, 0, 100 * MB).chain(push(NAS, SINK, 0, 300 * MB));
    let links = [0, 2].map(|host| link(&format!("ny{host}"), &format!("ny{host}:eth0"), &format!("ny-sw:{host}")));
    let network = Network { links: links.into(), ..Network::new(flows) };
    let records = changed(&network, |one| one.ports[0] = one.ports[0].map(|index| 4 - index));
    let samples = [network.samples(), vec![gathered(&records, 0..WINDOWS)]].concat();
    let checks = ["ny0", "ny2"].map(|link| network.first_way(samples.clone(), link).flow_check.unwrap());
    let words = flow_reasons::of_switch("ny-sw", checks.iter()).unwrap();
    assert!(words.contains("at ny-sw:0 and less at ny-sw:2") && !words.contains("flow_sampling"), "{words}");
}

#[test]
fn a_wrong_rate_that_an_old_counter_could_hide_names_nobody() {
    let mut network = Network::new(push(NAS, SINK, 0, 300 * MB));
    network.habits.cache_age = Duration::from_secs(30);
    let samples = [network.samples(), vec![gathered(&changed(&network, |one| one.rate = Some(RATE * 2)), 0..WINDOWS)]];
    let east = network.explain_from(samples.concat(), "ny-chi", windows(14, 17)).directions.remove(0);
    assert_eq!(listed(&east), []);
    assert_ne!(east.flow_check.unwrap().state, Agreement::Agrees);
}

#[test]
fn the_owners_on_the_one_full_member_are_named() {
    let small: Vec<Flow> = push((NY, 1), (CHI, 1), 1002, 60 * MB).collect();
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 1000 * MB).chain(push(NAS, SINK, 0, 200 * MB)));
    let full = network.samples();
    network.flows.extend(small.clone());
    network.links.push(link("spare", "ny-sw:east2", "chi-sw:west2"));
    let hosts = network.samples().into_iter().filter(|one| matches!(one, Sample::Host(..)));
    let mut samples: Vec<Sample> =
        full.into_iter().filter(|one| matches!(one, Sample::Switch(..))).chain(hosts).collect();
    for mut sample in Network::new(small).samples() {
        if let Sample::Switch(_, report) = &mut sample {
            report.ports.iter_mut().for_each(|port| port.name.push('2'));
            samples.push(sample);
        }
    }
    let records = changed(&network, |one| one.ports[1] = Some(if one.ports[0] == Some(2) { EAST2 } else { EAST }));
    let east = east(&network, samples, &records);
    let on = |member: usize| east.members[member].while_full.iter().map(|one| one.words()).collect::<Vec<_>>();
    assert_eq!(on(0), ["u1001's unknown program on chi0", "198.18.1.12 to 198.18.2.12, TCP 2049 (NFS), unclaimed"]);
    assert_eq!((on(1), listed(&east)), (vec![], vec![(address(NAS), address(SINK), 2000)]));
}

#[test]
fn discards_have_their_reason_and_victims_and_are_never_scaled() {
    let network = with_a_gap();
    let mut gatherer = Gatherer::new(Duration::from_secs(10), Time::default());
    for (from, count) in [(NAS, 30), ((NY, 0), 10)] {
        let one = Discarded {
            ports: [Some(3), Some(EAST)],
            reason: "no buffer space".into(),
            conversation: Some(conversation(from, SINK)),
            bytes: 1000,
        };
        (0..count).for_each(|_| gatherer.add_discard(one.clone(), windows(12, 13).start));
    }
    let reports = Sample::Flows("ny-sw".into(), gatherer.take(interface, 0.0, windows(12, 13).end));
    let east = network.first_way([network.samples(), vec![reports]].concat(), "ny-chi");
    let [discard] = &east.discards[..] else { panic!("{:?}", east.discards) };
    assert_eq!(
        (discard.port.as_str(), discard.reason.as_str(), discard.packets),
        ("ny-sw:east", "no buffer space", 40)
    );
    let victims: Vec<_> = discard.victims.iter().map(|one| (one.ends.source_name.as_deref(), one.packets)).collect();
    assert_eq!((victims, east.flow_check), (vec![(None, 30), (Some("ny0"), 10)], None));
}

#[test]
fn a_scan_is_folded_and_a_sender_beside_it_is_still_named() {
    let network = Network::new(push(NAS, SINK, 0, 1000 * MB));
    let mut records = changed(&network, |one| *one = Sampled { rate: Some(RATE / 20), ..*one }).repeat(20);
    for (number, (_, one)) in (0u32..).zip(&mut records).filter(|(number, _)| number % 10 > 0) {
        one.conversation.as_mut().unwrap().destination =
            std::net::Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number)).into();
    }
    let Sample::Flows(_, reports) = gathered(&records, 0..WINDOWS) else { unreachable!() };
    let kept = reports.iter().flat_map(|report| &report.ports).flat_map(|(_, port)| &port.flows);
    assert_eq!(kept.map(|one| one.flows.len()).max(), Some(ledger::flows::gather::MANY));
    assert_eq!(listed(&east(&network, network.samples(), &records)), [(address(NAS), address(SINK), 1000)]);
}
