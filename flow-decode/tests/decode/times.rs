//! A record's times, on the receiver's clock.

use crate::build::ipfix::*;
use crate::{Collector, NOW, of_bytes};

const SECONDS: u64 = EXPORT_SECONDS as u64;
const MS: u64 = SECONDS * 1000;

fn timed(heading: Heading, times: &[(u16, u64)]) -> Vec<u8> {
    heading.record(256, &[of_bytes(1), numbers(times)].concat())
}

/// How long before its arrival the flow began and ended.
fn ages(heading: Heading, times: &[(u16, u64)]) -> [i64; 2] {
    let flow = Collector::of(&heading.message(&[timed(heading, times)])).only_flow();
    [NOW - flow.start_ms, NOW - flow.end_ms]
}

#[test]
fn every_way_to_give_times_gives_the_same_ages() {
    let ntp = |age: u64| (SECONDS + 2_208_988_800 - age) << 32;
    let ways = [
        &[(150, SECONDS - 9), (151, SECONDS - 2)][..],
        &[(152, MS - 9000), (153, MS - 2000)],
        &[(154, ntp(9)), (155, ntp(2))],
        &[(156, ntp(9)), (157, ntp(2))],
        &[(158, 9_000_000), (159, 2_000_000)],
        &[(22, 41_000), (21, 48_000), (160, MS - 50_000)],
        &[(152, MS - 9000), (161, 7000)],
        &[(153, MS - 2000), (162, 7_000_000)],
        &[(152, MS - 9000), (323, MS - 2000)],
    ];
    for times in ways {
        assert_eq!(ages(IPFIX, times), [9000, 2000], "{times:?}");
    }
    assert_eq!(ages(V9, &[(22, 86_391_000), (21, 86_398_000)]), [9000, 2000]);
    assert_eq!(ages(IPFIX, &[(156, ntp(9) | 1 << 31), (157, ntp(2) | 1 << 30)]), [8500, 1750]);
}

#[test]
fn uptime_may_wrap_during_a_flow() {
    let times = [(22, (1 << 32) - 6000), (21, 1000)];
    assert_eq!(ages(Heading { uptime_ms: 3000, ..V9 }, &times), [9000, 2000]);
    assert_eq!(ages(IPFIX, &[times[0], times[1], (160, MS - (1 << 32) - 3000)]), [9000, 2000]);
}

#[test]
fn the_time_of_the_start_may_come_in_options() {
    let sets = [IPFIX.options(300, (143, 1), &[(160, MS - 50_000)]), timed(IPFIX, &[(22, 41_000), (21, 48_000)])];
    assert_eq!(Collector::of(&IPFIX.message(&sets)).only_flow().end_ms, NOW - 2000);
}

#[test]
fn with_no_uptime_at_all_the_latest_record_stands_for_it() {
    let mut collector = Collector::new();
    collector.send(IPFIX, &[timed(IPFIX, &[(22, 41_000), (21, 48_000)])]);
    collector.wait(500);
    collector.send(IPFIX.at(1), &[timed(IPFIX, &[(22, 30_000), (21, 33_000)])]);
    let spans: Vec<_> = collector.out.flows.iter().map(|flow| [NOW - flow.start_ms, NOW - flow.end_ms]).collect();
    assert_eq!(spans, [[7000, 0], [18_000, 15_000]]);
}

#[test]
fn a_flow_never_ends_after_its_arrival_or_before_its_start() {
    assert_eq!(ages(IPFIX, &[]), [0, 0]);
    assert_eq!(ages(IPFIX, &[(152, 0), (153, 0)]), [0, 0]);
    assert_eq!(ages(IPFIX, &[(152, MS - 300), (153, MS + 700)]), [1000, 0]);
    assert_eq!(ages(IPFIX, &[(152, MS - 1000), (153, MS - 2000)]), [2000, 2000]);
}

#[test]
fn a_time_from_years_ago_is_not_believed() {
    let collector = Collector::of(&IPFIX.message(&[timed(IPFIX, &[(152, 5000), (153, 9000)])]));
    assert_eq!((collector.only_flow().start_ms, collector.counts().implausible_times), (NOW, 1));
}

#[test]
fn the_fraction_that_the_export_time_lacks_is_learnt() {
    let mut collector = Collector::new();
    for step in 0..30 {
        let elapsed_ms = 600 + step * 130;
        let heading = Heading { export_seconds: EXPORT_SECONDS + elapsed_ms / 1000, ..IPFIX.at(step) };
        collector.wait(130);
        collector.send(heading, &[timed(heading, &[(153, MS + u64::from(elapsed_ms) - 2000)])]);
    }
    let age = collector.now_ms - collector.out.flows[29].end_ms;
    assert!((1950..=2000).contains(&age), "{age}");
}
