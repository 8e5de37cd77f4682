//! NFS's and services' users divide a claim, and never change it.

use std::collections::BTreeMap;

use ledger::answer::Direction;
use ledger::answer::Grouping;
use ledger::attribute::services::{Batch, Labels, Point};
use ledger::collect::cardinality::Owners;
use ledger::collect::classify::{Count, Ends};
use ledger::collect::nfs::{Account, Calls};
use ledger::model::owner::{Kind, NFS, Owner, Role};
use ledger::model::pro_rata::{Segments, divide};
use ledger::model::time::{Span, Time};
use ledger::model::traffic::Traffic;
use ledger::query::figures::Options;
use ledger::query::in_memory::Pipeline;
use ledger::topology::Service;
use ledger::topology::{Entry, Topology};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::network::*;
use crate::pipeline;

const MIRROR: u32 = 990;
/// Of payload, each window.
const PAYLOAD: u64 = 144_800_000;

fn labels(host: &str, received: bool, user: &str, site: Option<&str>) -> Labels {
    Labels {
        host: host.into(),
        received,
        user: Some(user.into()),
        peer_site: site.map(String::from),
        ..Labels::default()
    }
}

fn batch(labels: Labels, series: u64, points: impl IntoIterator<Item = (Span, u64, bool)>) -> Batch {
    let points =
        points.into_iter().map(|(span, bytes, cumulative)| Point { labels: 0, series, span, bytes, cumulative });
    Batch { labels: vec![labels], points: points.collect() }
}

/// A mirror on chi0 pulls from ny0 all the time. These are the books of ny to chi, over the middle of it.
fn divided(batches: Vec<Batch>, by: Option<Grouping>, edit: impl Fn(&mut Network)) -> Direction {
    let wire = Segments::of(false, None).wrap(PAYLOAD);
    let mut network = Network::new((0..WINDOWS).map(|window| Flow {
        from: (NY, 0),
        to: (CHI, 0),
        pulled: true,
        uid: MIRROR,
        window,
        bytes: wire.bytes,
    }));
    // Whole windows, so that no row's share of one is rounded.
    network.phase = 0;
    edit(&mut network);
    let service = |name: &str, uid| {
        Entry::Service(Service { name: name.into(), uid: Some(uid), site: Some("chi".into()), ..Service::default() })
    };
    let (topology, mut samples) =
        (Topology::of(network.entries().into_iter().chain([service("mirror", MIRROR)])), network.samples());
    for host in network.agents.iter().map(|&host| name(host)) {
        edit_claims(&mut samples, &host, |claim| {
            [&mut claim.rx, &mut claim.tx].into_iter().for_each(|own| own.frames = own.bytes / 1514)
        });
    }
    for sample in &mut samples {
        if let Sample::Host(_, report) = sample {
            report.owners.iter_mut().for_each(|owner| owner.program = Some("mirrord".into()));
        }
    }
    let batches: Vec<_> = batches.into_iter().map(|batch| ("mirror".into(), batch)).collect();
    let mut books = network.books(&topology, samples);
    let (bundle, options) = (topology.find_bundle("ny-chi").unwrap(), Options { by, ..Options::default() });
    let mut sharded = Pipeline::new(&books, 256);
    sharded.services = &batches;
    let mut twin = sharded.explain(&bundle, windows(10, 20), &options);
    books.divide_services(&batches, Time::default());
    let answer = pipeline::oracle(&books, &bundle, windows(10, 20), &options);
    // A figure that spans minutes is rounded in each.
    let rows = answer.directions.iter().flat_map(|way| &way.claims);
    for (row, own) in rows.zip(twin.directions.iter_mut().flat_map(|way| &mut way.claims)) {
        own.bytes = if own.bytes.abs_diff(row.bytes) <= 2 * batches.len() as u64 { row.bytes } else { own.bytes };
    }
    assert_eq!(pipeline::figures(&twin), pipeline::figures(&answer), "from minutes, and all at once");
    answer.directions.into_iter().find(|way| way.to_site.as_deref() == Some("chi")).unwrap()
}

/// Each user's percentage, with the service's own under "".
fn shares(batches: Vec<Batch>) -> Vec<(String, u64)> {
    let way = divided(batches, None, |_| ());
    assert_eq!(way.claimed_bytes, divided(Vec::new(), None, |_| ()).claimed_bytes);
    let share = |row: &ledger::answer::ClaimRow| {
        (
            row.owner.user.clone().filter(|_| row.owner.through.is_some()).unwrap_or_default(),
            (row.bytes * 100 + 50_000_000) / way.claimed_bytes.unwrap(),
        )
    };
    way.claims.iter().map(share).filter(|(_, percent)| *percent > 0).collect()
}

fn named(expected: &[(&str, u64)]) -> Vec<(String, u64)> {
    expected.iter().map(|&(user, percent)| (user.into(), percent)).collect()
}

#[test]
fn a_figure_that_is_counted_in_the_next_minute_still_names_its_user() {
    for first in 10..16 {
        let counted = (windows(first + 5, first + 6), PAYLOAD * 2, false);
        let figure = batch(labels("chi0", true, "ada", Some("ny")), 1, [counted]);
        let way = divided(vec![figure], None, |all| all.flows.retain(|flow| (first..first + 2).contains(&flow.window)));
        assert_eq!((way.claims[0].owner.user.as_deref(), Some(way.claims[0].bytes)), (Some("ada"), way.claimed_bytes));
    }
}

fn steady(user: &str, percent: u64) -> Batch {
    batch(
        labels("chi0", true, user, Some("ny")),
        user.len() as u64,
        (0..5).map(|n| (windows(n * 6, n * 6 + 6), PAYLOAD * 6 * percent / 100, false)),
    )
}

#[test]
fn what_a_service_does_not_account_for_stays_its_own_and_what_it_overstates_is_left_out() {
    assert_eq!(shares(vec![steady("a", 60), steady("bb", 30)]), named(&[("a", 60), ("bb", 30), ("", 10)]));
    assert_eq!(shares(vec![steady("a", 600), steady("bb", 200)]), named(&[("a", 75), ("bb", 25)]));
    assert_eq!(divided(vec![steady("a", 60), steady("bb", 30)], Some(Grouping::Service), |_| ()).claims.len(), 1);
}

#[test]
fn a_row_that_is_sent_again_replaces_the_first() {
    assert_eq!(shares(vec![steady("a", 90), steady("a", 70), steady("a", 70)]), named(&[("a", 70), ("", 30)]));
}

#[test]
fn a_counter_is_followed_through_repeats_disorder_and_a_restart() {
    let point = |began: i64, at: i64| (windows(began, at), PAYLOAD * (at - began).cast_unsigned() * 8 / 10, true);
    let counter = |points: Vec<_>| batch(labels("chi0.example", true, "a", None), 1, points);
    let batches = vec![
        counter(vec![point(14, 22), point(14, 16)]),
        counter(vec![point(-9000, 8), point(-9000, 14), point(-9000, 14), point(-9000, 11)]),
    ];
    assert_eq!(shares(batches), named(&[("a", 80), ("", 20)]));
    // Without its start, a fall leaves that time with the service.
    let bare = [(8, 800), (14, 1400), (16, 100), (22, 700)]
        .map(|(at, hundredths)| (windows(at, at), PAYLOAD * hundredths / 100, true));
    assert_eq!(shares(vec![counter(bare.into())]), named(&[("a", 80), ("", 20)]));
}

#[test]
fn figures_for_another_site_or_the_other_way_name_nobody_here() {
    for wrong in [
        labels("chi0", true, "a", Some("oslo")),
        labels("chi0", false, "a", Some("ny")),
        labels("chi1", true, "a", Some("ny")),
    ] {
        assert_eq!(shares(vec![Batch { labels: vec![wrong], ..steady("a", 100) }]), named(&[("", 100)]));
    }
}

#[test]
fn a_service_without_an_agent_claims_only_what_no_agent_does() {
    let own = |agents: &'static [Host]| {
        let way = divided(vec![steady("a", 100)], None, |network| network.agents = agents.into());
        (way.claimed_bytes.unwrap() * 100 / way.measured_bytes.unwrap(), way.claims[0].owner.self_reported)
    };
    assert!(
        matches!([own(&[(NY, 1)]), own(&[(NY, 0)])], [(99..=100, true), (99..=101, false)]),
        "{:?}",
        [own(&[(NY, 1)]), own(&[(NY, 0)])]
    );
}

type Sums = BTreeMap<(Option<u32>, Option<String>), u64>;

/// Adds a window to `sums`. `sockets` are each an interface, a server and the payload received; all calls are to server 0.
fn nfs_window(sums: &mut Sums, sockets: &[(u32, u8, u64)], calls: Vec<(u32, Option<&str>, &mut Account)>) {
    let (mut owners, mut counts) = (Owners::default(), BTreeMap::<u32, Vec<Count>>::new());
    let owner = Some(owners.intern(&Owner { program: Some(NFS.into()), ..Owner::of_kind(Kind::Kernel) }));
    for &(interface, server, payload) in sockets {
        let (ends, rx) = (
            Ends::Ip { local: address((CHI, 0)), peer: address((NY, server)) },
            Segments::of(false, None).wrap(payload),
        );
        let count = Count { owner, role: Role::Opened, ends, rx, ..Count::default() };
        counts.entry(interface).or_default().push(count);
    }
    let one = |(uid, export, account): (u32, Option<&str>, _)| {
        let owner = Owner { uid: Some(uid), dataset: export.map(String::from), ..Owner::of_kind(Kind::Process) };
        Calls { owner: Some(owner), server: address((NY, 0)), account }
    };
    ledger::collect::nfs::divide(&mut counts, &mut owners, &mut calls.into_iter().map(one).collect::<Vec<_>>(), |_| {
        None
    });
    for count in counts.values().flatten() {
        let owner = &owners.list()[count.owner.unwrap()];
        *sums.entry((owner.uid, owner.dataset.clone())).or_insert(0) += count.rx.bytes;
    }
}

fn account(ended: u64, awaited: i64) -> Account {
    let mut account = Account::default();
    account.enter([ended, 0], [awaited, 0]);
    account.cut();
    account
}

#[test]
fn nfs_goes_to_its_users_over_all_its_connections_and_another_servers_calls_take_none_of_it() {
    let (mut sums, [mut a, mut b, mut c]) = (Sums::new(), [3_000_000, 750_000, 1_250_000].map(|own| account(own, 0)));
    let sockets = [(1, 0, 1_448_000), (1, 0, 1_448_000), (1, 1, 1448), (2, 0, 2_896_000)];
    nfs_window(&mut sums, &sockets, vec![(1, Some("nas:/a"), &mut a), (1, None, &mut b), (2, None, &mut c)]);
    assert_eq!(
        Vec::from_iter(sums),
        [((None, None), 1514), ((Some(1), Some("nas:/a".into())), 4_542_000), ((Some(2), None), 1_514_000)]
    );
}

#[test]
fn a_call_that_spans_two_windows_is_not_charged_to_whoever_ended_in_the_first() {
    for ends_while_the_counts_are_read in [false, true] {
        let (mut sums, mut quick, mut slow) = (Sums::new(), account(1_448_000, 0), account(0, 1_448_000));
        let end = |now: bool, slow: &mut Account| now.then(|| slow.enter([1_448_000, 0], [-1_448_000, 0]));
        end(ends_while_the_counts_are_read, &mut slow);
        nfs_window(&mut sums, &[(1, 0, 2_172_000)], vec![(1, None, &mut quick), (2, None, &mut slow)]);
        end(!ends_while_the_counts_are_read, &mut slow);
        slow.cut();
        nfs_window(&mut sums, &[(1, 0, 2_172_000)], vec![(2, None, &mut slow), (3, None, &mut account(1_448_000, 0))]);
        assert_eq!(Vec::from_iter(sums.into_values()), [1_514_000; 3]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_parts_of_any_traffic_add_up_to_it(both in any::<[[u32; 3]; 2]>(), small in 0..32u32, payloads in vec(any::<[u64; 2]>(), 0..5), shift in 0..64u32) {
        let both = both.map(|[bytes, frames, padding]| Traffic { bytes: bytes.into(), frames: (frames >> small).into(), padding: padding.into() });
        let payloads: Vec<_> = payloads.into_iter().map(|own| own.map(|bytes| bytes >> shift)).collect();
        let mut sums = [Traffic::default(); 2];
        divide(both, &payloads, Segments::of(false, None)).into_iter().for_each(|part| (0..2).for_each(|way| sums[way] += part[way]));
        prop_assert_eq!(sums, both);
    }

    #[test]
    fn however_calls_lie_across_windows_each_user_has_their_own_in_the_end(
        calls in vec((0..3usize, 0..4usize, [0..300u64, 0..300, 0..300].prop_map(|own| own.map(|n| n.saturating_sub(150) * 1448)), 0..3usize), 1..6)
    ) {
        let (mut sums, mut accounts, mut truth) = (Sums::new(), [Account::default(); 3], [0; 3]);
        for window in 0..10 {
            let mut seen = 0;
            for &(user, begins, parts, lingers) in &calls {
                let size = parts.iter().sum::<u64>();
                seen += parts.get(usize::wrapping_sub(window, begins)).unwrap_or(&0);
                if window == begins {
                    accounts[user].enter([0; 2], [size.cast_signed(), 0]);
                } else if window == begins + 2 + lingers {
                    accounts[user].enter([size, 0], [-size.cast_signed(), 0]);
                    truth[user] += size / 1448 * 1514;
                }
            }
            accounts.iter_mut().for_each(|own| _ = own.cut());
            let sockets = Vec::from_iter((seen > 0).then_some((1, 0, seen)));
            nfs_window(&mut sums, &sockets, (0..).zip(&mut accounts).map(|(uid, own)| (uid, None, own)).collect());
        }
        for (uid, truth) in (0..).zip(truth) {
            let given = sums.get(&(Some(uid), None)).copied().unwrap_or(0);
            // Each window rounds the headers to whole frames.
            prop_assert!(given.abs_diff(truth) <= 10 * 66, "{uid}: {given} against {truth}");
        }
    }

    #[test]
    fn nothing_that_a_service_with_an_agent_says_changes_the_sum(points in vec((0..3u64, 0..30i64, 0..12i64, any::<u64>(), 0..64u32, any::<bool>()), 0..12)) {
        let one = |(user, start, length, bytes, shift, cumulative): (u64, i64, i64, u64, u32, bool)| {
            batch(labels("chi0", true, &user.to_string(), (user > 0).then_some("ny")), user, [(windows(start, start + length), bytes >> shift, cumulative)])
        };
        shares(points.into_iter().map(one).collect());
    }
}
