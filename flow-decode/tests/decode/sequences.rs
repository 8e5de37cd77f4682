//! Loss, reordering, duplicates and restarts.

use flow_decode::Counts;
use flow_decode::limits::{REORDER_DATAGRAMS, REORDER_MS};

use crate::build::frames::plain;
use crate::build::ipfix::*;
use crate::build::sflow::{AGENT, Agent, SAMPLE};
use crate::{Collector, of_bytes};

fn sflow(sequence: u32, uptime_ms: u32) -> Vec<u8> {
    Agent { sequence, uptime_ms, ..AGENT }.datagram(&[SAMPLE.of(&plain())])
}

fn v9(sequence: u32, uptime_ms: u32) -> Vec<u8> {
    Heading { sequence, uptime_ms, ..V9 }.message(&[V9.record(256, &of_bytes(1))])
}

fn ipfix(sequence: u32, records: usize) -> Vec<u8> {
    IPFIX.at(sequence).message(&[IPFIX.template(256, &of_bytes(0)), data(256, &vec![&of_bytes(1)[..]; records])])
}

fn counts_of(datagrams: impl IntoIterator<Item = Vec<u8>>) -> Counts {
    let mut collector = Collector::new();
    datagrams.into_iter().for_each(|datagram| collector.receive(&datagram));
    collector.wait(REORDER_MS);
    collector.counts()
}

#[test]
fn only_a_gap_that_stays_open_is_lost_datagrams() {
    let cases = [
        (&[5, 6, 9, 10][..], 2),
        (&[5, 8, 6, 7, 9], 0),
        (&[5, 10, 7, 11], 3),
        (&[u32::MAX - 1, u32::MAX, 0, 1], 0),
        (&[u32::MAX, 1], 1),
        (&[500, 501, 20, 502, 503], 0),
        (&[5, 1 << 30, (1 << 30) + 2], 1),
    ];
    for (numbers, lost) in cases {
        for build in [sflow, v9] {
            let counts = counts_of(numbers.iter().map(|number| build(*number, 9_000_000)));
            assert_eq!((counts.lost_datagrams, counts.records), (lost, numbers.len() as u64), "{numbers:?}");
        }
    }
}

#[test]
fn a_busy_stream_shows_its_loss_without_waiting() {
    let mut collector = Collector::new();
    collector.receive(&sflow(0, 1000));
    (5..).zip(0..=REORDER_DATAGRAMS).for_each(|(number, _)| collector.receive(&sflow(number, 1000)));
    assert_eq!(collector.counts().lost_datagrams, 4);
}

#[test]
fn ipfix_loses_records() {
    assert_eq!(counts_of([ipfix(0, 3), ipfix(3, 2), ipfix(12, 4), ipfix(16, 1)]).lost_records, 7);
    let reordered = counts_of([ipfix(0, 3), ipfix(5, 4), ipfix(3, 2), ipfix(9, 1)]);
    assert_eq!((reordered.lost_records, reordered.reordered_datagrams), (0, 1));
}

#[test]
fn options_use_up_ipfix_numbers_and_unknown_data_hides_them() {
    let options = IPFIX.at(3).message(&[IPFIX.options(300, (149, 1), &[(34, 10)])]);
    let unknown = IPFIX.at(4).message(&[set(999, &[1; 40])]);
    assert_eq!(counts_of([ipfix(0, 3), options, unknown, ipfix(9, 1)]).lost_records, 0);
}

#[test]
fn an_exporter_that_counts_a_messages_own_records_loses_nothing() {
    assert_eq!(counts_of([ipfix(3, 3), ipfix(12, 9), ipfix(13, 1), ipfix(20, 7)]).lost_records, 0);
}

#[test]
fn sub_agents_and_domains_number_apart() {
    let agents = (0..6).map(|n| Agent { sub_agent: n % 2, sequence: n % 2 * 700 + n / 2, ..AGENT }.datagram(&[]));
    let domains = (0..6).map(|n| Heading { domain: n % 2, ..V9.at(n % 2 * 700 + n / 2) }.message(&[]));
    assert_eq!(counts_of(agents.chain(domains)), Counts { datagrams: 12, ..Counts::default() });
}

#[test]
fn a_duplicate_counts_once() {
    for pair in [[sflow(1, 50), sflow(2, 50)], [v9(1, 50), v9(2, 50)], [ipfix(0, 1), ipfix(1, 1)]] {
        let counts = counts_of([pair.clone(), pair].concat());
        assert_eq!(counts, Counts { datagrams: 4, records: 2, repeated_datagrams: 2, ..Counts::default() });
    }
}

#[test]
fn a_restart_is_no_loss() {
    for build in [sflow, v9] {
        // The second one's new number would pass for a gap.
        for before in [5000, u32::MAX - 100] {
            let counts = counts_of([build(before, 3_000_000_000), build(1, 40_000), build(2, 40_001)]);
            assert_eq!((counts.restarts, counts.lost_datagrams, counts.records), (1, 0, 3));
        }
    }
}

#[test]
fn neither_a_wrapped_uptime_nor_an_old_datagram_is_a_restart() {
    for build in [sflow, v9] {
        assert_eq!(counts_of([build(1, u32::MAX - 100), build(3, 200)]).restarts, 0);
        assert_eq!(counts_of([build(900, 90_000_000), build(700, 89_900_000)]).restarts, 0);
    }
}

#[test]
fn after_a_restart_data_waits_for_the_new_templates() {
    let turned = numbers(&[(34, 10), (1, 3)]);
    for heading in [IPFIX, V9] {
        let mut collector = Collector::new();
        collector.send(heading.at(5000), &[heading.record(256, &of_bytes(1))]);
        collector.send(heading.at(5001), &[data(256, &[&of_bytes(2)])]);
        collector.wait(90_000);
        let restarted = Heading { uptime_ms: 30_000, export_seconds: EXPORT_SECONDS + 90, ..heading };
        collector.send(restarted.at(1), &[data(256, &[&turned])]);
        collector.send(restarted.at(2), &[heading.template(256, &turned)]);
        collector.wait(60_000);
        let counts = collector.counts();
        assert_eq!(collector.bytes(), [1, 2, 3]);
        assert_eq!((counts.restarts, counts.lost_datagrams + counts.lost_records), (1, 0));
    }
}

#[test]
fn an_exporter_that_never_numbers_keeps_its_templates() {
    let mut collector = Collector::new();
    collector.send(IPFIX, &[IPFIX.template(256, &of_bytes(0))]);
    for bytes in 1..=3 {
        let heading = Heading { export_seconds: EXPORT_SECONDS + bytes, ..IPFIX };
        collector.send(heading, &[data(256, &[&of_bytes(bytes.into())])]);
    }
    assert_eq!(collector.bytes(), [1, 2, 3]);
}
