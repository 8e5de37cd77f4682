//! What an agent is told of its peers, and what it keeps of them.

use std::net::{IpAddr, Ipv4Addr};

use ledger::attribute::fabric::seats::{Seats, interfaces};
use ledger::collect::asking::{Asking, MAX_ASKED};
use ledger::collect::cardinality::{MAX_CLAIMS, Owners, fold};
use ledger::model::host_sample::{Claim, KnownInterface, Peer, Rack};
use ledger::model::owner::{Kind, Owner};
use ledger::model::port_sample::Habits;
use ledger::model::time::Time;
use ledger::model::traffic::Traffic;
use ledger::samples::books::{Books, Timing};
use ledger::topology::{Entry, Switch, Topology};

use crate::network::link;

const RACK: u32 = 40;

fn address(host: u32) -> IpAddr {
    Ipv4Addr::from_bits(u32::from_be_bytes([198, 18, 0, 1]) + host).into()
}

/// Leaves under one spine, each with a rack of hosts that have agents.
fn fleet(hosts: u32) -> (Topology, Seats) {
    let switch = |name: String| Entry::Switch(name, Switch { site: "ny".into(), habits: Habits::LINUX });
    let cable = |a: String, b: String| Entry::Link(link(&b, &a, &b));
    let prefixes = vec!["198.18.0.0/15".parse().unwrap()];
    let mut entries =
        vec![Entry::Site { name: "ny".into(), prefixes, translated: Vec::new() }, switch("spine-sw".into())];
    for leaf in 0..hosts / RACK {
        entries.extend([switch(format!("{leaf}-sw")), cable(format!("{leaf}-sw:up"), format!("spine-sw:{leaf}"))]);
    }
    entries.extend((0..hosts).map(|host| cable(format!("{}-sw:{host}", host / RACK), format!("h{host}:eth0"))));
    let topology = Topology::of(entries);
    let known = |host| [KnownInterface { name: "eth0".into(), addresses: vec![address(host)], speed: None, mac: None }];
    let roster: Vec<_> = (0..hosts).map(|host| (format!("h{host}"), known(host))).collect();
    let agents: Vec<_> = roster.iter().flat_map(|(host, own)| interfaces(host, own)).collect();
    let seats = Seats::of(&Books::new(&topology, Timing::default(), Time::default()), &agents);
    (topology, seats)
}

#[test]
fn an_agent_is_told_only_of_the_peers_that_it_folds_and_keeps_its_own_leafs_apart() {
    let told = [2000, 8000].map(|hosts| {
        let ((topology, seats), mut asking, mut owners) = (fleet(hosts), Asking::default(), Owners::default());
        let owner = owners.intern(&Owner::of_kind(Kind::Process));
        // The hosts of its own leaf are the smallest of its peers.
        let claim = |peer: u32| {
            let tx = Traffic { bytes: peer.into(), frames: 1, padding: 0 };
            Claim { owner, peer: Peer::Address(address(peer)), tx, ..Claim::default() }
        };
        let (mut map, mut report) = (seats.map_for(&topology, "h0", &[]), Vec::new());
        for _ in 0..2 {
            report = fold((1..500).map(claim).collect(), &mut owners, |peer| asking.fold(Some(&map), peer));
            map = seats.map_for(&topology, "h0", &Vec::from_iter(asking.question()));
        }
        let beyond = |steps| {
            let is_so =
                |claim: &&Claim| matches!(&claim.peer, Peer::Folded { rack, .. } if *rack == Rack::Beyond(steps));
            report.iter().filter(is_so).map(|claim| claim.tx.bytes).sum::<u64>()
        };
        assert_eq!((report.len(), beyond(0), beyond(1)), (66, (1..40).sum(), (40..500 - 64).sum()));
        map.seats.len()
    });
    assert_eq!(told, [499 - 64; 2]);
}

#[test]
fn a_scan_of_the_whole_site_leaves_the_report_and_the_question_bounded() {
    let ((topology, seats), mut asking, mut owners) = (fleet(2000), Asking::default(), Owners::default());
    let (map, owner) = (seats.map_for(&topology, "h0", &[]), owners.intern(&Owner::of_kind(Kind::Process)));
    let tx = Traffic { bytes: 60, frames: 1, padding: 0 };
    let claims = (0..60_000).map(|peer| Claim { owner, peer: Peer::Address(address(peer)), tx, ..Claim::default() });
    let report = fold(claims.collect(), &mut owners, |peer| asking.fold(Some(&map), peer));
    assert_eq!(report.iter().map(|claim| claim.tx.bytes).sum::<u64>(), 3_600_000);
    assert!(report.len() <= MAX_CLAIMS && asking.question().count() == MAX_ASKED);
}
