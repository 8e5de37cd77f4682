//! Ports with invented listings. Soft RoCE is also tested on real packets, in the lab.

use super::*;
use crate::collect::classify::{Addresses, Count, Ends, StandIn};
use crate::model::host_sample::Rack;

const FULL: u64 = 4096 + 58;

fn queue_pair(number: u32, job: u32, peer: Option<u8>, sent: u32) -> QueuePair {
    let owner = Owner {
        uid: Some(1000 + job),
        user: Some(format!("u{}", 1000 + job)),
        job: Some(job.to_string()),
        program: Some(format!("rank{}", number % 2)),
        ..Owner::of_kind(Kind::Process)
    };
    let peer = peer.map(|last| [198, 18, 0, last].into());
    let sequence = Some([0, sent & 0xff_ffff]);
    QueuePair { number, thread: Some(job), remote: Some(17), owner: Some(owner), peer, sequence }
}

fn sent(bytes: u64) -> [Traffic; 2] {
    [Traffic::default(), Traffic { bytes, frames: bytes / FULL, padding: 0 }]
}

fn listing(queue_pairs: &[QueuePair]) -> Option<Listing> {
    Some(Listing { queue_pairs: queue_pairs.into(), ..Listing::default() })
}

fn claims(listings: Vec<Option<Listing>>, bytes: u64) -> Vec<(String, String, u64)> {
    claims_with(&[], listings, bytes)
}

/// The first listing opens the window, and then some are made ready. Peers below 100 are in one rack.
fn claims_with(readied: &[QueuePair], listings: Vec<Option<Listing>>, bytes: u64) -> Vec<(String, String, u64)> {
    let mut port = Port::default();
    for (place, listing) in listings.into_iter().enumerate() {
        port.glance(listing);
        if place == 0 {
            port.open();
            readied.iter().for_each(|own| port.ready(QueuePair { sequence: None, ..own.clone() }));
        }
    }
    claims_of(&mut port, bytes)
}

fn claims_of(port: &mut Port, bytes: u64) -> Vec<(String, String, u64)> {
    let mut owners = Owners::default();
    let mut fold = |address: IpAddr| {
        let rack = Rack::Beyond((address > IpAddr::from([198, 18, 0, 99])).into());
        Some(Peer::Folded { prefix: "198.18.0.0/24".parse().unwrap(), has_agent: true, site: None, rack })
    };
    let claims = port.claims(Moved { traffic: sent(bytes), mtu: Some(9000), fold: &mut fold }, &mut owners);
    assert_eq!(claims.iter().map(|claim| claim.tx.bytes).sum::<u64>(), bytes);
    let row = |claim: &Claim| {
        let peer = match claim.peer {
            Peer::Address(address) => address.to_string(),
            Peer::Folded { .. } => "one rack".into(),
            _ => "unknown".into(),
        };
        (owners.list()[claim.owner].workload().unwrap_or_default(), peer, claim.tx.bytes)
    };
    claims.iter().map(row).collect()
}

fn row(name: &str, peer: &str, bytes: u64) -> (String, String, u64) {
    (name.into(), peer.into(), bytes)
}

#[test]
fn one_job_has_all_the_bytes_though_an_idle_one_holds_the_device_too() {
    let at = |sent| listing(&[queue_pair(1, 7, None, sent), queue_pair(2, 7, None, sent), queue_pair(3, 8, None, 5)]);
    assert_eq!(claims(vec![at(0), at(50)], 9000), [row("job 7", "unknown", 9000)]);
}

#[test]
fn jobs_that_shared_a_device_are_listed_with_no_figure_even_one_that_came_and_went() {
    let first = |sent| queue_pair(1, 7, Some(9), sent);
    let listings = vec![listing(&[first(0)]), listing(&[first(1), queue_pair(2, 8, Some(9), 0)]), listing(&[first(2)])];
    assert_eq!(claims(listings, 9000), [row("shared by job 7 (u1007), job 8 (u1008)", "198.18.0.9", 9000)]);
}

#[test]
fn a_job_that_no_listing_had_keeps_its_bytes_from_the_one_that_holds_the_device() {
    let (holder, brief) = (|sent| listing(&[queue_pair(1, 7, Some(9), sent)]), [queue_pair(2, 8, Some(9), 0)]);
    let expected = [row("shared by job 7 (u1007), job 8 (u1008)", "198.18.0.9", 9000)];
    assert_eq!(claims_with(&brief, vec![holder(0), holder(5)], 9000), expected);
    assert_eq!(claims_with(&brief, vec![listing(&[]), listing(&[])], 9000), [row("job 8", "198.18.0.9", 9000)]);
}

#[test]
fn a_job_that_goes_between_a_windows_end_and_its_listing_has_its_last_bytes_in_the_next_window_only() {
    let mut port = Port::default();
    let [gone, going, brief] = [6, 7, 8].map(|job| queue_pair(job, job, Some(9), 0));
    port.glance(listing(&[gone, going.clone()]));
    port.glance(listing(&[going]));
    port.end();
    port.ready(brief);
    port.glance(listing(&[]));
    for expected in [row("shared by job 7 (u1007), job 8 (u1008)", "198.18.0.9", 9000), row("", "unknown", 9000)] {
        port.open();
        port.end();
        port.glance(listing(&[]));
        assert_eq!(claims_of(&mut port, 9000), [expected]);
    }
}

#[test]
fn a_listing_loses_neither_the_peer_nor_the_owner_that_were_traced() {
    let ending = QueuePair { owner: None, ..queue_pair(1, 7, None, 5) };
    let claims = claims_with(&[queue_pair(1, 7, Some(9), 0)], vec![listing(&[]), listing(&[ending])], 9000);
    assert_eq!(claims, [row("job 7", "198.18.0.9", 9000)]);
}

#[test]
fn a_queue_pair_that_is_connected_again_gives_neither_peer_the_others_bytes() {
    let both = [9, 200].map(|peer| queue_pair(1, 7, Some(peer), 0));
    let listings = vec![listing(&[]), listing(&[queue_pair(1, 7, None, 5)])];
    assert_eq!(claims_with(&both, listings, 9000), [row("job 7", "unknown", 9000)]);
}

#[test]
fn nobody_is_named_for_a_window_with_more_queue_pairs_than_are_kept() {
    let mut all: Vec<_> = (0..).take(MOST_SEEN).map(|number| queue_pair(number, 7, Some(9), 0)).collect();
    all.push(queue_pair(1, 8, Some(9), 0));
    assert_eq!(claims_with(&all, vec![listing(&[]), listing(&[])], 9000), [row("", "unknown", 9000)]);
}

#[test]
fn nobody_is_named_for_a_window_with_a_listing_that_failed() {
    let at = |sent| listing(&[queue_pair(1, 7, Some(9), sent)]);
    assert_eq!(claims(vec![at(0), None, at(50)], 9000), [row("", "unknown", 9000)]);
}

#[test]
fn the_drivers_counters_give_each_job_its_own_and_what_they_leave_is_of_the_unbound() {
    let at = |bytes: u64| {
        let counter = |number, bytes| (number, BoundCounter { queue_pairs: vec![number], totals: sent(bytes) });
        let all = [1, 2, 3].map(|number| queue_pair(number, number + 6, None, bytes.try_into().unwrap()));
        Some(Listing { counters: [counter(1, bytes), counter(2, 3 * bytes)].into(), ..listing(&all)? })
    };
    let expected = [row("job 7", "unknown", 1000), row("job 8", "unknown", 3000), row("job 9", "unknown", 500)];
    assert_eq!(claims(vec![at(200), at(1200)], 4500), expected);
}

#[test]
fn peers_are_divided_by_sequence_numbers_only_if_those_account_for_the_bytes() {
    let window = |far, bytes| {
        let at =
            |sent: u32| listing(&[queue_pair(1, 7, Some(9), 0xff_fff0 + sent), queue_pair(2, 7, Some(far), 3 * sent)]);
        claims(vec![at(0), at(1000)], bytes)
    };
    let divided = [row("job 7", "198.18.0.9", 1000 * FULL), row("job 7", "198.18.0.200", 3000 * FULL)];
    assert_eq!(window(200, 4000 * FULL), divided);
    for short_or_wrapped in [4000 * 100, (4000 + (1 << 24)) * FULL] {
        assert_eq!(window(200, short_or_wrapped), [row("job 7", "unknown", short_or_wrapped)]);
        assert_eq!(window(10, short_or_wrapped), [row("job 7", "one rack", short_or_wrapped)]);
    }
}

#[test]
fn soft_devices_on_one_interface_give_no_job_the_bytes_of_another_with_the_same_number() {
    let named = |second: Option<Listing>| {
        let mut ports = [Port::default(), Port::default()];
        ports[0].glance(listing(&[queue_pair(17, 7, Some(9), 0)]));
        ports[1].glance(second);
        let host = Addresses { own: vec!["198.18.0.1/24".parse().unwrap()], ..Addresses::default() };
        let mut counts = [9, 10].map(|peer| Count {
            stand_in: Some(StandIn::LocalQueuePair(17)),
            ends: Ends::Ip { local: [198, 18, 0, 1].into(), peer: [198, 18, 0, peer].into() },
            ..Count::default()
        });
        let mut owners = Owners::default();
        name_packets(ports.iter_mut().collect(), &mut counts, &host, &mut owners);
        counts.map(|count| count.owner.and_then(|owner| owners.list()[owner].job.clone()).unwrap_or_default())
    };
    assert_eq!(named(listing(&[queue_pair(17, 8, Some(10), 0)])), ["7", "8"]);
    assert_eq!(named(listing(&[queue_pair(17, 8, Some(9), 0)])), ["", ""]);
    assert_eq!(named(None), ["", ""]);
}
