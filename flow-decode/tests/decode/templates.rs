//! Templates: whose they are, and how long they hold.

use flow_decode::limits::TEMPLATE_WAIT_MS;

use crate::build::ipfix::*;
use crate::build::shorts;
use crate::{Collector, NOW, of_bytes};

#[test]
fn each_domain_and_format_has_its_own_templates() {
    let turned = numbers(&[(34, 10), (1, 2)]);
    for other in [Heading { domain: 2, ..IPFIX }, V9] {
        let mut collector = Collector::new();
        collector.send(IPFIX, &[IPFIX.template(256, &of_bytes(0))]);
        collector.send(other, &[other.template(256, &turned)]);
        collector.send(IPFIX, &[data(256, &[&of_bytes(1)])]);
        collector.send(other, &[data(256, &[&turned])]);
        assert_eq!(collector.bytes(), [1, 2]);
    }
}

#[test]
fn a_redefinition_holds_from_its_place_in_the_message() {
    let sets = [IPFIX.record(256, &of_bytes(1)), IPFIX.record(256, &numbers(&[(34, 10), (1, 2)]))];
    assert_eq!(Collector::of(&IPFIX.message(&sets)).bytes(), [1, 2]);
}

#[test]
fn a_withdrawn_template_decodes_no_more() {
    // One template, all templates, and all options templates.
    for (set_id, id, left) in [(2, 256, &[2][..]), (2, 2, &[]), (3, 3, &[1, 2])] {
        let sets = [
            IPFIX.template(256, &of_bytes(0)),
            IPFIX.template(257, &of_bytes(0)),
            set(set_id, &shorts(&[id, 0])),
            data(256, &[&of_bytes(1)]),
            data(257, &[&of_bytes(2)]),
        ];
        let collector = Collector::of(&IPFIX.message(&sets));
        assert_eq!(collector.bytes(), left);
        assert_eq!(collector.counts().without_template, 2 - left.len() as u64);
    }
}

#[test]
fn data_waits_for_its_template_keeps_its_time_and_is_no_loss() {
    for (heading, first) in [(IPFIX, 0), (V9, 1)] {
        let mut collector = Collector::new();
        collector.send(heading.at(first), &[data(256, &[&of_bytes(1)])]);
        collector.wait(3000);
        collector.send(heading, &[heading.template(256, &of_bytes(0))]);
        assert_eq!(collector.only_flow().end_ms, NOW);
        collector.send(heading.at(first + 1), &[data(256, &[&of_bytes(2)])]);
        collector.wait(60_000);
        let counts = collector.counts();
        assert_eq!((counts.records, counts.without_template, counts.lost_datagrams + counts.lost_records), (2, 0, 0));
    }
}

#[test]
fn data_whose_template_comes_too_late_is_given_up() {
    let mut collector = Collector::new();
    collector.send(IPFIX, &[data(256, &[&of_bytes(1)])]);
    collector.now_ms += TEMPLATE_WAIT_MS;
    collector.send(IPFIX.at(1), &[IPFIX.record(256, &of_bytes(2))]);
    assert_eq!((collector.bytes(), collector.counts().without_template), (vec![2], 1));
}

#[test]
fn a_set_that_does_not_fit_its_template_is_damage() {
    let named = [variable(82, b"eth0"), number(1, 50)];
    let mut collector = Collector::new();
    collector.send(IPFIX, &[IPFIX.template(256, &of_bytes(0)), IPFIX.template(257, &named)]);
    collector.send(IPFIX, &[set(256, &[7; 13]), set(257, &[200; 20]), data(256, &[&of_bytes(1)])]);
    collector.wait(60_000);
    assert_eq!((collector.bytes(), collector.counts().damaged), (vec![1], 1));
}

#[test]
fn a_message_cut_off_anywhere_gives_nothing_and_teaches_nothing() {
    let message = IPFIX.message(&[IPFIX.record(256, &of_bytes(1)), data(256, &[&of_bytes(2)])]);
    for cut in 0..message.len() {
        let mut collector = Collector::of(&message[..cut]);
        assert_eq!((collector.bytes(), collector.counts().damaged), (vec![], 1));
        assert_eq!(collector.decoder.changed_templates(), None);
    }
}

#[test]
fn a_template_of_no_length_is_damage() {
    let collector = Collector::of(&IPFIX.message(&[IPFIX.template(256, &[bytes(1, &[])]), set(256, &[1; 8])]));
    assert_eq!((collector.bytes(), collector.counts().damaged), (vec![], 1));
}

#[test]
fn zeros_after_the_sets_and_further_messages_are_no_damage() {
    let filled = [V9.message(&[V9.record(256, &of_bytes(1))]), vec![0; 900]].concat();
    assert_eq!(Collector::of(&filled).bytes(), [1]);
    let two = [1, 2].map(|bytes| IPFIX.message(&[IPFIX.record(256, &of_bytes(bytes))])).concat();
    assert_eq!(Collector::of(&two).bytes(), [1, 2]);
}
