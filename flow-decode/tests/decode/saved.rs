//! Templates and rates over a restart of the collector.

use flow_decode::Decoder;

use crate::build::ipfix::*;
use crate::{Collector, of_bytes};

fn saved(heading: Heading) -> Vec<u8> {
    let mut collector = Collector::new();
    let options = heading.options(300, (if heading.version == 9 { 1 } else { 149 }, 1), &[(34, 64)]);
    let templates = [heading.template(256, &numbers(&[(1, 0), (2, 0)])), heading.template(257, &of_bytes(0))];
    collector.send(heading.at(5000), &[options, templates.concat()]);
    collector.decoder.changed_templates().unwrap()
}

/// A collector that starts an hour later, and the heading of an exporter that ran on.
fn restarted(heading: Heading) -> (Collector, Heading) {
    let mut collector = Collector::with(Decoder::with_templates(&saved(heading)));
    collector.wait(3_600_000);
    let uptime_ms = heading.uptime_ms + 3_600_000;
    (collector, Heading { uptime_ms, export_seconds: EXPORT_SECONDS + 3600, ..heading.at(900_000) })
}

fn one_record() -> Vec<u8> {
    data(256, &[&numbers(&[(1, 1500), (2, 1)])])
}

#[test]
fn saved_templates_and_rates_decode_at_once_and_the_pause_is_no_loss() {
    for heading in [IPFIX, V9] {
        let (mut collector, later) = restarted(heading);
        collector.send(later, &[one_record()]);
        assert_eq!((collector.bytes(), collector.rates()), (vec![1500], vec![Some(64)]));
        collector.wait(60_000);
        assert_eq!(collector.counts().lost_datagrams + collector.counts().lost_records, 0);
        assert_eq!(collector.decoder.changed_templates(), None);
    }
}

#[test]
fn only_a_change_is_saved() {
    let mut collector = Collector::new();
    let changes = [(0, 1, 64), (1, 1, 64), (2, 1, 128), (3, 23, 128), (4, 23, 128)].map(|(sequence, element, rate)| {
        let sets = [V9.template(256, &[number(element, 0)]), V9.options(300, (1, 0), &[(34, rate)])];
        collector.send(V9.at(sequence), &sets);
        collector.decoder.changed_templates().is_some()
    });
    assert_eq!(changes, [true, false, true, true, false]);
}

#[test]
fn they_are_dropped_if_the_exporter_restarted_meanwhile() {
    for heading in [IPFIX, V9] {
        let (mut collector, later) = restarted(heading);
        collector.send(Heading { uptime_ms: 1_800_000, ..later.at(2000) }, &[one_record()]);
        assert_eq!((collector.bytes(), collector.counts().stale_templates), (vec![], 3));
    }
}

#[test]
fn they_are_dropped_if_data_does_not_fit_and_the_data_waits() {
    let (mut collector, later) = restarted(IPFIX);
    let longer = numbers(&[(10, 3), (1, 700), (2, 1)]);
    collector.send(later, &[data(256, &[&longer])]);
    collector.send(later.at(900_001), &[IPFIX.template(256, &longer)]);
    assert_eq!((collector.bytes(), collector.counts().stale_templates, collector.counts().damaged), (vec![700], 3, 0));
}

#[test]
fn one_that_is_announced_differently_puts_the_others_in_doubt() {
    for (element, bytes) in [(34, vec![1500]), (50, vec![])] {
        let (mut collector, later) = restarted(IPFIX);
        collector.send(later, &[IPFIX.template(257, &numbers(&[(1, 0), (element, 0)])), one_record()]);
        assert_eq!(collector.bytes(), bytes);
    }
}

#[test]
fn bytes_that_are_cut_off_or_changed_anywhere_give_an_empty_decoder() {
    let saved = saved(IPFIX);
    for index in 0..saved.len() {
        let mut changed = saved.clone();
        changed[index] ^= 1;
        for bytes in [&changed, &saved[..index]] {
            let mut collector = Collector::with(Decoder::with_templates(bytes));
            collector.send(IPFIX.at(5001), &[one_record()]);
            collector.wait(60_000);
            assert_eq!(collector.counts().without_template, 1);
        }
    }
}
