//! Claims by protocol and port.

use std::collections::BTreeMap;

use ledger::answer::{ClaimRow, Direction, Grouping};
use ledger::attribute::grouping::Teams;
use ledger::collect::cardinality::{CLAIMS_FOR_PORTS, MAX_CLAIMS, Owners, fold};
use ledger::model::host_sample::{Claim, Peer};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::prefixes::{PeerMap, Prefixes};
use ledger::model::service_port::{ServicePort, TCP, UDP};
use ledger::model::traffic::Traffic;
use ledger::query::figures::Options;
use proptest::prelude::*;
use serde_json::json;

use crate::network::*;

fn by_port(network: &Network, samples: Vec<Sample>, link: &str) -> Direction {
    let options = Options { by: Some(Grouping::Port), ..Options::default() };
    network.explain_with(samples, link, windows(5, 25), &options).directions.remove(0)
}

fn listed(direction: &Direction) -> Vec<(String, u64)> {
    direction.claims.iter().map(|row| (ServicePort::label(row.port), row.bytes / MB)).collect()
}

fn three_users() -> Network {
    let flows = pull((NY, 0), (CHI, 0), 1001, 50 * MB).chain(push((NY, 0), (CHI, 0), 1002, 20 * MB));
    Network::new(flows.chain(pull((NY, 2), (CHI, 1), 1003, 10 * MB)))
}

#[test]
fn a_port_is_one_row_over_all_its_users_and_keeps_the_name_of_one_who_has_it_alone() {
    let network = three_users();
    let east = by_port(&network, network.samples(), "ny-chi");
    assert_eq!(listed(&east), [("TCP 22 (SSH)".into(), 600), ("TCP 2049 (NFS)".into(), 200)]);
    assert_eq!([east.claims[0].owner.uid, east.claims[1].owner.uid], [None, Some(1002)]);
    let own = by_port(&network, network.samples(), "chi0");
    assert_eq!(listed(&own), [("TCP 22 (SSH)".into(), 500), ("TCP 2049 (NFS)".into(), 200)]);

    let row = serde_json::to_value(&east.claims[1]).unwrap();
    assert_eq!(json!([row["protocol"], row["port"], row["usual_service"]]), json!(["tcp", 2049, "NFS"]));
    assert_eq!(serde_json::from_value::<ClaimRow>(row).unwrap(), east.claims[1]);
}

#[test]
fn an_older_agents_bytes_have_no_port_and_a_folded_owners_keep_theirs() {
    let network = three_users();
    let mut samples = network.samples();
    edit_claims(&mut samples, "chi1", |claim| claim.port = None);
    edit_host(&mut samples, "chi0", |report| report.owners.fill(Owner::of_kind(Kind::Other)));
    let east = by_port(&network, samples, "ny-chi");
    let expected = [("TCP 22 (SSH)", 500), ("TCP 2049 (NFS)", 200), ("port not recorded", 100)];
    assert_eq!(listed(&east), expected.map(|(port, bytes)| (port.into(), bytes)));
    let row = serde_json::to_value(&east.claims[2]).unwrap();
    assert_eq!(json!([row["protocol"], row["port"]]), json!([null, null]));
}

#[test]
fn a_port_is_not_new_for_want_of_earlier_ports() {
    let network = Network::new((0..WINDOWS).map(|window| Flow {
        from: (NY, 2),
        to: (CHI, 0),
        pulled: true,
        uid: 1001,
        window,
        bytes: MB,
    }));
    let usual = |samples| {
        let options = Options { by: Some(Grouping::Port), ..Options::default() };
        let row = &network.explain_with(samples, "ny-chi", windows(20, 25), &options).directions[0].claims[0];
        (row.new, row.usual_bps.is_some())
    };
    let mut upgraded = network.samples();
    edit_host(&mut upgraded, "chi0", |report| {
        let has_ports = report.sequence >= 18;
        report.interfaces[0].claims.iter_mut().for_each(|claim| claim.port = claim.port.filter(|_| has_ports));
    });
    assert_eq!([usual(network.samples()), usual(upgraded)], [(false, true), (false, false)]);
}

#[test]
fn an_account_that_is_large_only_over_all_its_ports_keeps_its_host() {
    use ledger::attribute::address_map::Far;
    use ledger::attribute::entries::{Entries, Entry, Part};
    let owner = Owner::of_kind(Kind::Process);
    let mut entries = Entries::default();
    for (host, uid) in [("chi0", 1), ("chi0", 2), ("chi1", 1)] {
        let entry = Entry {
            part: Part::Own,
            host,
            owner: &owner,
            received: true,
            role: Role::Opened,
            far: Far::Host("ny0"),
            port: Some(port_of(uid)),
            sites: ("", ""),
        };
        entries.push(entry, windows(0, 1), 60);
    }
    entries.join_the_small(100);
    let kept = entries.accounts.all.iter().map(|entry| (entry.host, entry.port.unwrap().port));
    assert_eq!(Vec::from_iter(kept), [("chi0", 22), ("chi0", 2049), ("", 22)]);
}

fn sent(port: u16, bytes: u64) -> Claim {
    let tx = Traffic { bytes, frames: 1, padding: 0 };
    Claim {
        peer: Peer::Address(address((NY, 0))),
        port: Some(ServicePort { protocol: TCP, port }),
        tx,
        ..Claim::default()
    }
}

#[test]
fn a_scan_leaves_the_largest_ports_and_one_claim_for_the_rest_of_its_protocol() {
    let mut owners = Owners::default();
    owners.intern(&Owner::of_kind(Kind::Process));
    let claims = (1..=5000).map(|port| sent(port, if port == 4000 { MB } else { 60 })).collect();
    let folded = fold(claims, &mut owners, |_| None);
    assert_eq!((folded.len(), &folded[0]), (CLAIMS_FOR_PORTS + 1, &sent(4000, MB)));
    let rest = &folded[CLAIMS_FOR_PORTS];
    assert_eq!((ServicePort::label(rest.port).as_str(), rest.tx.frames), ("TCP, port not known", 5000 - 64));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn ports_cost_no_peer_or_owner_its_name_and_none_gets_anothers_bytes(
        count in 0..6000u32, users in 1..300u32, peers in 1..3000u32, ports in 1..500u16, prefixes in 0..200u8,
    ) {
        let sites = (0..prefixes).map(|n| (format!("198.18.{n}.0/24").parse().unwrap(), format!("site{n}")));
        let map = PeerMap { prefixes: Prefixes::new(sites), ..PeerMap::default() };
        let made = |has_ports: bool| {
            let mut owners = Owners::default();
            let claim = |n: u32| Claim {
                owner: owners.intern(&Owner { uid: Some(n % users), ..Owner::of_kind(Kind::Process) }),
                role: Role::Opened,
                peer: Peer::Address(std::net::Ipv4Addr::from(0xc612_0000 + n % peers * 263 % 0x1_0000).into()),
                port: has_ports.then(|| ServicePort {
                    protocol: if n.is_multiple_of(7) { UDP } else { TCP },
                    port: 1 + u16::try_from(n).unwrap() % ports,
                }),
                ..sent(0, u64::from(n % 97) + 60)
            };
            let claims: Vec<Claim> = (0..count).map(claim).collect();
            (fold(claims.clone(), &mut owners, |address| map.fold(address).filter(|_| prefixes > 0)), claims)
        };
        let (with, raw) = made(true);
        let (without, _) = made(false);
        let names = |claims: &[Claim]| {
            let mut sums = BTreeMap::<_, Traffic>::new();
            claims.iter().for_each(|one| *sums.entry((one.owner, one.role, one.peer.clone())).or_default() += one.tx);
            sums
        };
        prop_assert_eq!(names(&with), names(&without));
        prop_assert!(with.len() <= MAX_CLAIMS.min(without.len() + CLAIMS_FOR_PORTS));
        let by_port = |claims: &[Claim]| {
            let mut sums = BTreeMap::<_, u64>::new();
            claims.iter().for_each(|one| *sums.entry(one.port).or_default() += one.tx.bytes);
            sums
        };
        let truth = by_port(&raw);
        for (port, bytes) in by_port(&with).into_iter().filter(|(port, _)| port.is_some_and(|own| own.port != 0)) {
            prop_assert!(bytes <= truth[&port]);
        }
    }

    #[test]
    fn stored_ports_add_up_to_the_owners_with_or_without_older_records(owners in 1..300u32, ports in 1..900u16) {
        use ledger::summary::owners::{Keep, Owners};
        let row = |n: u32, port| ClaimRow {
            owner: Owner { uid: Some(n % owners), ..Owner::of_kind(Kind::Process) },
            host: Some("chi0".into()),
            port,
            bytes: u64::from(n) + 1,
            owners: 1,
            ..ClaimRow::default()
        };
        let port = |n: u32| Some(ServicePort { protocol: TCP, port: 1 + u16::try_from(n).unwrap() % ports });
        let bare = || Owners::from((0..1000).map(|n| row(n, None)).collect::<Vec<_>>());
        let mut all = bare();
        all.fold(Keep::ByEachGrouping);
        all.mark_ports_unrecorded();
        all.merge(bare().with_ports((0..1000).map(|n| row(n, port(n))).collect()));
        for keep in [Keep::ByEachGrouping, Keep::SomeByEachGrouping] {
            all.fold(keep);
            let rows = all.rows(Some(Grouping::Port), &Teams::new());
            prop_assert_eq!(rows.iter().map(|(_, row)| row.bytes).sum::<u64>(), 2 * 500_500);
            let unrecorded = rows.iter().find(|(_, row)| row.port.is_none() && row.owner.kind != Kind::Other);
            prop_assert_eq!(unrecorded.map(|(_, row)| row.bytes), Some(500_500));
            prop_assert!(rows.len() <= 401);
        }
        let mut few = bare().with_ports((0..1000).map(|n| row(n, port(n))).collect());
        few.fold(Keep::Few);
        let rows = few.rows(Some(Grouping::Port), &Teams::new());
        prop_assert_eq!(Vec::from_iter(rows.iter().map(|(_, row)| (row.owner.kind, row.bytes))), [(Kind::Other, 500_500)]);
    }
}
