//! Sampling rates of IPFIX and NetFlow v9.

use flow_decode::limits::RATE_WAIT_MS;

use crate::build::ipfix::*;
use crate::{Collector, NOW};

const SYSTEM: (u16, u64) = (1, 0);

fn flow(heading: Heading, pairs: &[(u16, u64)]) -> Vec<u8> {
    heading.record(256, &numbers(&[pairs, &[(1, 50)]].concat()))
}

fn rates(heading: Heading, sets: &[Vec<u8>]) -> Vec<Option<u32>> {
    Collector::of(&heading.message(sets)).rates()
}

#[test]
fn a_rate_is_stated_in_several_ways_in_the_record_or_in_options() {
    let ways = [
        (&[(34, 100)][..], Some(100)),
        (&[(50, 100)], Some(100)),
        (&[(305, 1), (306, 99)], Some(100)),
        (&[(305, 2), (306, 198)], Some(100)),
        (&[(305, 1), (306, 0)], Some(1)),
        (&[(305, 1), (309, 1), (310, 100)], Some(100)),
        (&[(311, 0.01_f64.to_bits())], Some(100)),
        (&[(34, 0)], None),
        (&[(305, 1)], None),
        (&[(305, 0), (306, 99)], None),
        (&[(305, 1), (306, 0xFFFF_FFFF)], None),
    ];
    for (stated, rate) in ways {
        assert_eq!(rates(IPFIX, &[flow(IPFIX, stated)]), [rate], "{stated:?}");
        assert_eq!(rates(IPFIX, &[IPFIX.options(300, (149, 1), stated), flow(IPFIX, &[])]), [rate], "{stated:?}");
        assert_eq!(rates(V9, &[V9.options(300, SYSTEM, stated), flow(V9, &[])]), [rate], "{stated:?}");
    }
}

#[test]
fn the_records_own_rate_comes_first() {
    assert_eq!(rates(V9, &[V9.options(300, SYSTEM, &[(34, 100)]), flow(V9, &[(34, 7)])]), [Some(7)]);
}

#[test]
fn each_sampler_has_its_own_rate() {
    let v9 = [1, 2].map(|sampler| V9.options(300, SYSTEM, &[(48, sampler), (50, sampler * 100)])).concat();
    let ipfix = [1, 2].map(|selector| IPFIX.options(300, (302, selector), &[(34, selector * 100)])).concat();
    for (heading, options, key) in [(V9, v9, 48), (IPFIX, ipfix, 302)] {
        let flows = [2, 1, 3].map(|sampler| flow(heading, &[(key, sampler)])).concat();
        assert_eq!(rates(heading, &[options, flows, flow(heading, &[])]), [Some(200), Some(100), None, None]);
    }
}

#[test]
fn a_record_that_names_no_sampler_has_the_rate_of_the_only_one() {
    let options = IPFIX.options(300, (302, 1), &[(34, 64)]);
    assert_eq!(rates(IPFIX, &[options, flow(IPFIX, &[]), flow(IPFIX, &[(302, 0)])]), [Some(64), None]);
}

#[test]
fn the_interface_where_a_flow_was_seen_comes_before_the_system() {
    for (heading, interface, wide) in [(V9, 2, SYSTEM), (IPFIX, 10, (144, 1))] {
        let sets = [
            heading.options(300, (interface, 3), &[(34, 30)]),
            heading.options(300, (interface, 4), &[(34, 40)]),
            heading.options(301, wide, &[(34, 1000)]),
            flow(heading, &[(10, 3), (14, 4), (61, 0)]),
            flow(heading, &[(10, 3), (14, 4), (61, 1)]),
            flow(heading, &[(10, 5), (14, 4), (61, 0)]),
        ];
        assert_eq!(rates(heading, &sets), [Some(30), Some(40), Some(1000)]);
    }
}

#[test]
fn a_rate_may_be_for_one_template() {
    let other = IPFIX.record(257, &[number(1, 50)]);
    assert_eq!(rates(IPFIX, &[IPFIX.options(300, (145, 256), &[(34, 8)]), flow(IPFIX, &[]), other]), [Some(8), None]);
}

#[test]
fn options_under_another_source_id_count_while_they_agree() {
    let mut collector = Collector::new();
    let announce = |collector: &mut Collector, domain, rate| {
        collector.send(Heading { domain, ..V9 }, &[V9.options(300, SYSTEM, &[(48, 1), (50, rate)])]);
    };
    announce(&mut collector, 0, 100);
    collector.send(V9, &[flow(V9, &[(48, 1)])]);
    announce(&mut collector, 2, 200);
    collector.send(V9.at(1), &[flow(V9, &[(48, 1)])]);
    collector.wait(RATE_WAIT_MS);
    announce(&mut collector, 1, 300);
    collector.send(V9.at(2), &[flow(V9, &[(48, 1)])]);
    assert_eq!(collector.rates(), [Some(100), None, Some(300)]);
}

#[test]
fn one_domains_rate_is_not_anothers() {
    let mut collector = Collector::new();
    collector.send(Heading { domain: 2, ..IPFIX }, &[IPFIX.options(300, (149, 2), &[(34, 100)])]);
    collector.send(IPFIX, &[flow(IPFIX, &[])]);
    collector.wait(RATE_WAIT_MS);
    assert_eq!(collector.rates(), [None]);
}

#[test]
fn a_changed_rate_holds_from_then_on() {
    let sets = [100, 200].map(|rate| [V9.options(300, SYSTEM, &[(34, rate)]), flow(V9, &[])].concat());
    assert_eq!(rates(V9, &sets), [Some(100), Some(200)]);
}

#[test]
fn a_flow_waits_for_its_rate_and_keeps_its_time() {
    let mut collector = Collector::new();
    collector.send(V9, &[flow(V9, &[])]);
    collector.wait(RATE_WAIT_MS - 1);
    assert_eq!(collector.rates(), []);
    collector.send(V9.at(1), &[V9.options(300, SYSTEM, &[(34, 100)])]);
    let flow = collector.only_flow();
    assert_eq!((flow.rate, flow.end_ms, collector.counts().without_rate), (Some(100), NOW, 0));
}

#[test]
fn an_exporter_that_states_no_rate_is_waited_for_only_once() {
    let mut collector = Collector::new();
    collector.send(V9, &[flow(V9, &[])]);
    collector.now_ms += RATE_WAIT_MS;
    collector.send(V9.at(1), &[flow(V9, &[])]);
    assert_eq!((collector.rates(), collector.counts().without_rate), (vec![None, None], 2));
}
