//! A NIC's port, from invented listings. Soft RoCE is tested on real packets, in the lab.

use super::*;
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
    QueuePair { number, remote: Some(17), owner: Some(owner), peer, sequence: Some([0, sent & 0xff_ffff]) }
}

fn sent(bytes: u64) -> [Traffic; 2] {
    [Traffic::default(), Traffic { bytes, frames: bytes / FULL, padding: 0 }]
}

fn listing(queue_pairs: &[QueuePair]) -> Option<Listing> {
    Some(Listing { queue_pairs: queue_pairs.into(), ..Listing::default() })
}

/// The first listing opens the window. Peers below 100 are in one rack.
fn claims(listings: Vec<Option<Listing>>, bytes: u64) -> Vec<(String, String, u64)> {
    let (mut port, mut owners) = (Port::default(), Owners::default());
    for (place, listing) in listings.into_iter().enumerate() {
        port.glance(listing);
        (place == 0).then(|| port.open());
    }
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
