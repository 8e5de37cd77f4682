//! The way that a large fleet takes to an answer. The other tests go this way too, and expect the same books.

use std::collections::BTreeSet;

use ledger::answer::{Direction, Explanation, Verdict};
use ledger::query::explain::{Options, explain};
use ledger::samples::books::Books;
use ledger::summary::digest::sieve::Sieve;
use ledger::summary::digest::{Digested, minutes};
use ledger::topology::{Port, Topology};
use serde_json::{Value, json};

use crate::network::*;

fn device(sample: &Sample) -> &String {
    let (Sample::Host(name, _) | Sample::Switch(name, _)) = sample;
    name
}

/// Each device is a lot by itself. The books have digests in place of the hosts' reports, and only the ports that
/// a server would read.
pub fn books<'a>(
    network: &Network,
    topology: &'a Topology,
    samples: &[Sample],
    prepare: impl Fn(&mut Books),
) -> Books<'a> {
    let of = |is_wanted: &dyn Fn(&Sample) -> bool| {
        network.books(topology, samples.iter().filter(|one| is_wanted(one)).cloned().collect())
    };
    let (roster, span, mut surprises) = (of(&|_| true).roster, windows(0, WINDOWS), Vec::new());
    let mut sieve = loop {
        let mut kept = of(&|_| false);
        kept.roster = roster.clone();
        let mut sieve = Sieve::new(kept, span, wire::host::CODEC, &surprises);
        for name in samples.iter().map(device).collect::<BTreeSet<_>>() {
            let mut lot = of(&|one| device(one) == name);
            lot.elsewhere = BTreeSet::from_iter(roster.keys().cloned()).into();
            sieve.take(lot, &[name.clone()].into());
        }
        if sieve.surprises.is_empty() {
            break sieve;
        }
        surprises.append(&mut sieve.surprises);
    };
    let mut digested = Digested::default();
    for (_, edges, links) in minutes(span).map(|minute| sieve.digest(minute, &prepare)) {
        digested.edges.push(edges);
        links.into_iter().for_each(|(link, digest)| digested.links.entry(link).or_default().push(digest));
    }
    let openings = digested.coverage(span).openings.into_iter().filter_map(|one| Port::parse(&one.occupant.port));
    let read: BTreeSet<Port> =
        topology.wan_bundles().flat_map(|bundle| bundle.switch_ports()).chain(openings).collect();
    let mut books = network.books(topology, Vec::new());
    for sample in samples {
        if let Sample::Switch(device, mut report) = sample.clone() {
            report.ports.retain(|port| read.contains(&Port { device: device.clone(), name: port.name.clone() }));
            books.add_switch(&device, report);
        }
    }
    books.digested = digested;
    books
}

/// What digests keep exactly.
pub fn kept(answer: &Explanation) -> Vec<Value> {
    let of = |way: &Direction| {
        let claims: Vec<_> = way.claims.iter().map(|row| json!([row.owner, row.host, row.bytes])).collect();
        let suspects = way.suspects.iter().filter(|one| !one.occupant.has_agent);
        let suspects: Vec<_> = suspects.map(|one| json!([one.occupant.port, one.confidence])).collect();
        let figures = [way.measured_bytes, way.claimed_bytes, way.named_bytes, way.uncertainty_bytes];
        json!([way.verdict, way.condition, figures, claims, suspects, answer.late_agents])
    };
    answer.directions.iter().map(of).collect()
}

#[test]
fn a_peer_whose_address_of_another_site_comes_late_is_still_seen_to_cross() {
    let mut network = Network::new(push((NY, 0), (CHI, 0), 1001, 50 * MB));
    network.links.push(link("ny0", "ny-sw:0", "ny0:eth0"));
    let (moved, mut samples) = (address((NY, 9)), network.samples());
    edit_claims(&mut samples, "ny0", |claim| claim.peer = ledger::model::host_sample::Peer::Address(moved));
    // The roster has the addresses of the first report.
    edit_host(&mut samples, "chi0", |report| {
        report.interfaces[0].addresses.extend((report.sequence > 5).then_some(moved));
    });
    let topology = network.topology();
    let (books, bundle) = (books(&network, &topology, &samples, |_| ()), topology.find_bundle("ny-chi").unwrap());
    let east = explain(&books, &bundle, windows(5, 25), &Options::default()).directions.remove(0);
    assert_eq!((east.verdict, charged(&east)), (Verdict::Balanced, vec![("ny0", 1001, 500 * MB)]));
}
