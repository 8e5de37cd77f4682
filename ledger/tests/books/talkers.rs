//! Who talked to an address or a prefix.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use ledger::model::host_sample::Peer;
use ledger::model::owner::{Kind, Owner};
use ledger::model::prefixes::Prefixes;
use ledger::model::time::Span;
use ledger::query::owner_usage::Who;
use ledger::query::talkers::{Question, parse};
use ledger::summary::contacts::{Contact, Contacts, Summing, parts_with};
use ledger::summary::owners::StoredOwner;
use proptest::prelude::*;

use crate::network::*;

fn ask(network: &Network, samples: Vec<Sample>, name: &str, span: Span) -> Who {
    let topology = network.topology();
    let books = network.books(&topology, samples);
    let wanted = parse(name).unwrap().unwrap();
    let question = Question { wanted, span, books: &books, earlier: &topology.prefixes, from_rollups: false };
    let all = || Summing::of(&books, books.roster.keys().map(String::as_str), span, |_| true);
    let mut read = Summing::default();
    for (part, contacts) in all().into_parts() {
        if part.is_none_or(|part| parts_with(wanted).contains(&part)) {
            read.add(&contacts, |_| true);
        }
    }
    let answer = question.answer(&all().finish());
    assert_eq!(question.answer(&read.finish()), answer, "from its parts, and from all contacts");
    answer
}

/// Each user with the megabytes that it received and sent.
fn talkers(answer: &Who) -> Vec<(u32, u64, u64)> {
    let all = answer.traffic.as_ref().unwrap().talkers.iter();
    all.map(|one| (one.owner.uid.unwrap(), one.rx_bytes / MB, one.tx_bytes / MB)).collect()
}

/// ny2, which is 198.18.1.12, has no agent.
fn network() -> Network {
    let flows = pull((NY, 2), (CHI, 0), 1001, 50 * MB).chain(push((CHI, 1), (NY, 2), 1002, 20 * MB));
    Network::new(flows.chain(pull((NY, 0), (CHI, 0), 1003, 10 * MB)))
}

#[test]
fn an_address_has_its_own_talkers_and_a_prefix_those_of_all_its_addresses() {
    let network = network();
    let ask = |name| ask(&network, network.samples(), name, windows(5, 25));
    let one = ask("198.18.1.12");
    assert_eq!(talkers(&one), [(1001, 500, 0), (1002, 0, 200)]);
    let talk = one.traffic.as_ref().unwrap();
    assert_eq!(
        (talk.talkers[1].ports[0].port, &talk.talkers[1].hosts[..]),
        (Some(port_of(1002)), &["chi1".into()][..])
    );
    assert_eq!((talk.site.as_deref(), talk.folded_bytes), (Some("ny"), Some(0)));
    assert_eq!(one.not_checked, ["hosts without an agent"]);
    assert_eq!(talkers(&ask("198.18.0.0/23")), [(1001, 500, 0), (1002, 0, 200), (1003, 100, 0)]);
    let client = ask("198.18.2.10").traffic.unwrap();
    assert_eq!((client.device.as_deref(), client.talkers[0].served), (Some("chi0"), true));
    assert_eq!([ask("198.18.1.99"), ask("2001:db8::/32")].map(|none| none.traffic.unwrap().rx_bytes), [Some(0); 2]);
}

#[test]
fn a_folded_peer_names_nobody_for_an_address_but_counts_for_its_whole_prefix() {
    let network = Network { folding: vec![(CHI, 1)], ..network() };
    let ask = |name| ask(&network, network.samples(), name, windows(5, 25));
    let one = ask("198.18.1.12");
    assert_eq!(talkers(&one), [(1001, 500, 0)]);
    assert_eq!(one.traffic.unwrap().folded_bytes, Some(200 * MB));
    assert!(one.blind[0].contains("198.18.1.0/24") && one.blind[0].contains("chi1"), "{:?}", one.blind);
    assert_eq!(talkers(&ask("198.18.1.0/24"))[1], (1002, 0, 200));
    assert_eq!(ask("198.18.0.12").traffic.unwrap().folded_bytes, Some(0));
}

#[test]
fn missing_reports_and_unknown_peers_are_told_of_and_a_time_without_reports_is_not_zero() {
    let network = network();
    let mut samples = network.samples();
    samples.retain(|one| !matches!(one, Sample::Host(host, report) if host == "chi1" && report.sequence == 12));
    edit_claims(&mut samples, "chi0", |claim| claim.peer = Peer::Unknown);
    let answer = ask(&network, samples, "198.18.1.12", windows(5, 25));
    assert_eq!(answer.traffic.unwrap().unplaced_bytes, Some(600 * MB));
    assert!(answer.not_checked.contains(&"missing reports of chi1".into()), "{:?}", answer.not_checked);
    let before = ask(&network, network.samples(), "198.18.1.12", windows(-20, -10));
    assert_eq!((before.traffic.unwrap().rx_bytes, before.checked.len()), (None, 0));
}

#[test]
fn multicast_is_found_by_its_group_and_by_its_source_and_counts_once() {
    let network = Network::new(pull((NY, 2), (CHI, 0), 1001, 50 * MB));
    let mut samples = network.samples();
    let group = Peer::Group { group: [233, 252, 0, 1].into(), source: Some(address((NY, 2))) };
    edit_claims(&mut samples, "chi0", |claim| claim.peer = group.clone());
    for name in ["233.252.0.1", "198.18.1.12", "0.0.0.0/0"] {
        assert_eq!(talkers(&ask(&network, samples.clone(), name, windows(5, 25))), [(1001, 500, 0)], "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn bounding_keeps_every_byte_and_a_small_stranger_and_gives_no_address_anothers_bytes(
        count in 0..3000u32, peers in 1..2000u32, most in 4..500usize,
    ) {
        let site: IpNet = "198.18.0.0/16".parse().unwrap();
        let stranger: IpNet = "2001:db8::7/128".parse().unwrap();
        let contact = |peer, n: u32| Contact { peer, owner: Some(n % 50), host: Some(0), port: Some(port_of(n)), served: false };
        let own = |n: u32| (contact(IpNet::V4(Ipv4Addr::from(0xc612_0000 + n % peers).into()), n), [u64::from(n) + 100, 7]);
        let all = Contacts {
            owners: (0..50).map(|uid| StoredOwner(Owner { uid: Some(uid), ..Owner::of_kind(Kind::Process) })).collect(),
            hosts: vec!["chi0".into()],
            amounts: (0..count).map(own).chain([(contact(stranger, 3), [1, 0])]).collect(),
            ..Contacts::default()
        };
        let mut summing = Summing::default();
        summing.add(&all, |_| true);
        summing.bound(most, &Prefixes::new([(site, "ny".into())]));
        let kept = summing.finish();
        let within = |contacts: &Contacts, net: IpNet| -> u64 {
            contacts.amounts.iter().filter(|(one, _)| net.contains(&one.peer)).flat_map(|(_, both)| both).sum()
        };
        prop_assert!(kept.amounts.len() <= most * 3 + 1);
        prop_assert_eq!(within(&kept, site), within(&all, site));
        for (one, _) in &kept.amounts {
            prop_assert_eq!(within(&kept, one.peer), within(&all, one.peer));
        }
        let (found, _) = kept.amounts.iter().find(|(one, _)| one.peer == stranger).unwrap();
        prop_assert_eq!(kept.owners[found.owner.unwrap() as usize].0.uid, Some(3));
    }
}

#[test]
fn an_agent_that_was_stopped_is_named_as_not_seen() {
    let network = network();
    let mut samples = network.samples();
    samples.retain(|one| !matches!(one, Sample::Host(host, report) if host == "chi0" && report.sequence > 5));
    edit_host(&mut samples, "chi0", |report| report.last = report.sequence == 5);
    let answer = ask(&network, samples, "198.18.1.12", windows(10, 20));
    assert_eq!(answer.not_checked, ["stopped agents on chi0", "hosts without an agent"]);
}
