//! The pipeline against a plain, slow reading of all the samples at once. The other tests make that comparison too.

use ledger::answer::{Direction, Explanation, Verdict};
use ledger::model::time::Span;
use ledger::query::figures::{Asked, Options};
use ledger::query::in_memory::Pipeline;
use ledger::samples::books::Books;
use ledger::summary::link_samples::Links;
use ledger::summary::shards::SHARDS;
use ledger::summary::summarise::Summariser;
use ledger::topology::Bundle;
use serde_json::{Value, json};

use crate::network::*;

/// With no shards, no minutes and no merging.
pub fn oracle(books: &Books, bundle: &Bundle, span: Span, options: &Options) -> Explanation {
    let asked = Asked { topology: books.topology, bundle, timing: books.timing, now: books.now };
    let links = Links::of(books, span);
    asked.brief(&Summariser::of(&links.samples(bundle, true)).record(span), span, options)
}

/// What must not depend on the way to an answer.
pub fn figures(answer: &Explanation) -> Vec<Value> {
    let of = |way: &Direction| {
        let claims: Vec<_> = way.claims.iter().map(|row| json!([row.owner, row.host, row.port, row.bytes])).collect();
        let figures =
            [way.measured_bytes, way.claimed_bytes, way.named_bytes, way.uncertainty_bytes, way.dropped_frames];
        let flows: Vec<_> = way.unclaimed_flows.iter().map(|one| json!([one.ends, one.amount.bytes])).collect();
        json!([way.verdict, way.proof, way.condition, way.full, figures, claims, flows, answer.late_agents])
    };
    answer.directions.iter().map(of).collect()
}

pub fn explain_every_way(books: &Books, bundle: &Bundle, span: Span, options: &Options) -> Explanation {
    let [one, many] = [1, SHARDS].map(|shards| Pipeline::new(books, shards).explain(bundle, span, options));
    assert_eq!(many, one, "with many shards, and with one");
    assert_eq!(figures(&one), figures(&oracle(books, bundle, span, options)), "from minutes, and all at once");
    one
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
    let east = network.first_way(samples, "ny-chi");
    assert_eq!((east.verdict, charged(&east)), (Verdict::Balanced, vec![("ny0", 1001, 500 * MB)]));
}
