//! What peers and devices are called, and whether a link is said to be down still.

use ledger::answer::{Confidence, Direction, Occupant};
use ledger::diagnose::incidents;
use ledger::model::host_health::{Nic, Vitals};
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::time::Time;
use ledger::query::figures::Options;
use ledger::query::in_memory::explain;
use ledger::query::peer_names::Fleet;
use ledger::samples::books::Enrolment;
use ledger::topology::{Bundle, End, Entry, Link, Port, PortRole, PortUse};

use crate::network::*;

/// The peer of chi0's largest claim, from its own samples, when `others` are the rest of the fleet.
fn peer_among(others: impl Fn(&Enrolment) -> Vec<(&'static str, Enrolment)>) -> String {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, 50 * MB));
    let topology = network.topology();
    let books = network.books(&topology, network.samples());
    let own = books.part(&["chi0", "chi-sw"].into(), windows(0, WINDOWS), windows(0, WINDOWS));
    let mut answer = explain(&own, &topology.find_bundle("chi0").unwrap(), windows(5, 25), &Options::default());
    let others = others(&books.roster["ny0"]);
    let hosts = others.iter().map(|(name, known)| (*name, known)).collect();
    Fleet { hosts, topology: &topology, span: windows(5, 25) }.name_peers(&mut answer);
    answer.directions[0].claims[0].peers[0].peer.clone()
}

#[test]
fn a_peer_is_named_only_if_one_host_had_its_address_at_the_time() {
    let bare = address((NY, 0)).to_string();
    let later = |known: &Enrolment| Enrolment { reported: windows(1000, 2000), ..known.clone() };
    assert_eq!(peer_among(|_| Vec::new()), bare);
    assert_eq!(peer_among(|known| vec![("ny0", known.clone())]), "ny0");
    assert_eq!(peer_among(|known| vec![("ny0", known.clone()), ("heir", later(known))]), "ny0");
    assert_eq!(peer_among(|known| vec![("heir", later(known))]), bare);
    assert_eq!(peer_among(|known| vec![("ny0", known.clone()), ("twin", known.clone())]), bare);
}

#[test]
fn an_appliances_port_has_its_name_at_the_far_end_and_asks_for_no_link() {
    let mut network = Network::new(push((NY, 2), (CHI, 2), 1001, 50 * MB));
    let at = Port::parse("ny-sw:2").unwrap();
    let name = Some("nas".into());
    network.more.push(Entry::Port(PortUse {
        at: at.clone(),
        role: PortRole::Appliance,
        name,
        addresses: vec![],
        team: None,
    }));
    let topology = network.topology();
    let books = network.books(&topology, network.samples());
    let answer = explain(&books, &Bundle::from(Link::loose(End::Switch(at))), windows(5, 25), &Options::default());
    let sent = &answer.directions[1];
    assert_eq!([&sent.from, &sent.reason], ["nas", "this is an appliance, which has no agent"]);
}

#[test]
fn a_gap_is_laid_only_to_its_suspects() {
    let east = Network::new(push((NY, 2), (CHI, 2), 1001, 50 * MB)).explain("ny-chi").directions.remove(0);
    let on = |port: &str| east.suspects(&Occupant { port: port.into(), ..Occupant::default() });
    assert_eq!(["ny-sw:2", "ny-sw:1"].map(on), [Some(Confidence::Strong), None]);
}

#[test]
fn a_link_ends_down_only_if_it_is_down_at_the_last_sample() {
    let down_in = |time: std::ops::Range<u64>| -> Direction {
        let network = Network::new([]);
        let mut samples = network.samples();
        edit_port(&mut samples, "ny-sw:east", |window, sample| sample.set(Field::Up, (!time.contains(&window)).into()));
        network.first_way(samples, "ny-chi")
    };
    assert_eq!([10..30, 10..24, 0..0].map(|time| down_in(time).ends_down), [true, false, false]);
}

#[test]
fn a_hosts_link_is_down_while_its_latest_report_says_so_and_was_down_afterwards() {
    let effect = |down_until: u64, now: i64| {
        let network = Network { now: Time::from_secs(now), ..Network::new([]) };
        let mut samples = network.samples();
        edit_host(&mut samples, "ny0", |report| {
            let is_up = report.sequence >= down_until;
            report.interfaces[0].samples = vec![PortSample::new(report.span.end).with(Field::Up, is_up.into())];
            let nics = vec![Nic { name: "eth0".into(), ..Nic::default() }];
            report.vitals = Vitals { watched: vec![report.span], nics, ..Vitals::default() };
        });
        let topology = network.topology();
        let books = network.books(&topology, samples);
        incidents::diagnose(&books, "ny0", windows(5, WINDOWS), Default::default()).causes.remove(0).effect
    };
    assert_eq!(effect(99, 305), "eth0's link is DOWN; it has not come back");
    assert_eq!([effect(29, 305), effect(99, 5000)], ["eth0's link was DOWN"; 2]);
}
