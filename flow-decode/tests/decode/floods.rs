//! The bounds on every table.

use flow_decode::limits::*;

use crate::build::frames::plain;
use crate::build::ipfix::*;
use crate::build::length;
use crate::build::sflow::{AGENT, Agent, SAMPLE, Sample};
use crate::{Collector, of_bytes};

/// A collector with one template in use, after twice as many templates as fit, in one domain or each in its own.
fn flooded(in_many_domains: bool) -> Collector {
    let mut collector = Collector::new();
    collector.send(IPFIX, &[IPFIX.record(256, &of_bytes(1))]);
    for index in 0..2 * TEMPLATES {
        let domain = if in_many_domains { length(index + 10) } else { 1 };
        collector.send(Heading { domain, ..IPFIX.at(1) }, &[IPFIX.template(length(1000 + index), &of_bytes(0))]);
    }
    assert_eq!(collector.counts().refused_templates, TEMPLATES as u64 + 1);
    collector
}

#[test]
fn a_flood_leaves_the_templates_in_use_and_their_numbering() {
    for in_many_domains in [false, true] {
        let mut collector = flooded(in_many_domains);
        collector.send(IPFIX.at(1), &[data(256, &[&of_bytes(2)])]);
        collector.send(IPFIX.at(9), &[IPFIX.record(256, &numbers(&[(34, 10), (1, 3)]))]);
        collector.wait(REORDER_MS);
        assert_eq!((collector.bytes(), collector.counts().lost_records), (vec![1, 2, 3], 7));
    }
}

#[test]
fn a_template_that_data_waits_for_gets_in_during_a_flood() {
    for in_many_domains in [false, true] {
        let mut collector = flooded(in_many_domains);
        collector.send(V9, &[data(256, &[&of_bytes(2)])]);
        collector.send(V9.at(1), &[V9.template(256, &of_bytes(0))]);
        assert_eq!(collector.bytes(), [1, 2]);
    }
}

#[test]
fn a_refused_template_is_not_saved_and_a_flood_ages_out() {
    let mut collector = flooded(true);
    let full = collector.decoder.changed_templates().unwrap();
    collector.send(V9, &[V9.template(256, &of_bytes(0))]);
    assert_eq!(collector.decoder.changed_templates(), None);
    collector.wait(UNUSED_MS);
    assert!(collector.decoder.changed_templates().unwrap().len() < full.len() / 100);
    collector.send(IPFIX.at(1), &[data(256, &[&of_bytes(2)]), IPFIX.record(257, &of_bytes(3))]);
    assert_eq!(collector.bytes(), [1, 2, 3]);
}

#[test]
fn a_template_with_too_many_fields_is_refused_and_ends_the_one_it_replaces() {
    let wide = IPFIX.template(256, &vec![number(999, 0); FIELDS + 1]);
    let collector = Collector::of(&IPFIX.message(&[IPFIX.record(256, &of_bytes(1)), wide, data(256, &[&of_bytes(2)])]));
    assert_eq!((collector.bytes(), collector.counts().refused_templates), (vec![1], 1));
}

#[test]
fn held_sets_are_bounded_in_number_and_in_bytes() {
    for (size, room) in [(8, HELD_SETS), (32_768, HELD_BYTES / 32_768)] {
        let mut collector = Collector::new();
        (0..room + 5).for_each(|index| collector.send(V9.at(length(index)), &[set(256, &vec![1; size])]));
        assert_eq!(collector.counts().without_template, 5);
    }
}

#[test]
fn flows_beyond_those_that_can_wait_pass_without_a_rate() {
    let record = [number(1, 50)];
    let mut collector = Collector::new();
    collector.send(V9, &[V9.template(256, &record), data(256, &vec![&record[..]; HELD_FLOWS + 5])]);
    assert_eq!(collector.rates(), [None; 5]);
    collector.wait(RATE_WAIT_MS);
    assert_eq!(collector.out.flows.len(), HELD_FLOWS + 5);
}

#[test]
fn a_flood_of_samplers_leaves_the_known_rates_and_ages_out() {
    let mut collector = Collector::new();
    let announce = |sampler| IPFIX.options(300, (302, sampler), &[(34, sampler + 1)]);
    let flow = |sampler| IPFIX.record(256, &numbers(&[(302, sampler), (1, 50)]));
    (0..RATES + 5).for_each(|index| collector.send(IPFIX.at(length(index)), &[announce(index as u64)]));
    collector.send(IPFIX.at(5000), &[flow(7)]);
    collector.wait(IDLE_MS);
    collector.send(IPFIX.at(5001), &[announce(9999), flow(9999)]);
    assert_eq!((collector.rates(), collector.counts().refused_rates), (vec![Some(8), Some(10_000)], 5));
}

#[test]
fn sub_agents_beyond_the_bound_are_decoded_but_not_followed() {
    let mut collector = Collector::new();
    for sequence in [1, 3] {
        for sub_agent in 0..length(SUB_AGENTS + 5) {
            collector.receive(&Agent { sub_agent, sequence, ..AGENT }.datagram(&[SAMPLE.of(&plain())]));
        }
    }
    collector.wait(REORDER_MS);
    assert_eq!(collector.out.flows.len(), 2 * (SUB_AGENTS + 5));
    assert_eq!(collector.counts().lost_datagrams, SUB_AGENTS as u64);
}

#[test]
fn data_sources_beyond_the_bound_are_not_followed() {
    let mut collector = Collector::new();
    for drops in [0, 1] {
        let sources = 0..length(DATA_SOURCES + 5);
        let samples: Vec<_> = sources.map(|source| Sample { source, drops, ..SAMPLE }.with(&[])).collect();
        collector.receive(&Agent { sequence: drops, ..AGENT }.datagram(&samples));
    }
    assert_eq!(collector.counts().dropped_by_exporter, DATA_SOURCES as u64);
}
