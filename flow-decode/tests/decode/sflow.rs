//! sFlow's samples.

use flow_decode::limits::DETAIL_CHARACTERS;
use flow_decode::{Counts, Discard, Flow, Format, Layer, Seen, discard_reason};

use crate::build::frames::{DESTINATION_V6, SOURCE_V6, plain, plain_ip};
use crate::build::sflow::*;
use crate::build::words;
use crate::{Collector, NOW, plain_packet};

fn flow_of(sample: Vec<u8>) -> Flow {
    Collector::of(&AGENT.datagram(&[sample])).only_flow()
}

#[test]
fn a_flow_sample_is_one_packet_at_the_time_of_its_arrival() {
    let expected = Flow {
        format: Format::Sflow,
        start_ms: NOW,
        end_ms: NOW,
        input: Some(3),
        output: Some(4),
        physical: [None; 2],
        seen: Seen::Ingress,
        dropped: false,
        packet: Some(plain_packet()),
        inner: None,
        packets: 1,
        bytes: 1042,
        layer: Layer::Ethernet,
        tags: 0,
        rate: Some(512),
    };
    assert_eq!(flow_of(SAMPLE.of(&plain())), expected);
}

#[test]
fn the_data_source_says_where_the_packet_was_seen() {
    for (source, seen) in [(3, Seen::Ingress), (4, Seen::Egress), (5, Seen::Unknown), (2 << 24 | 3, Seen::Unknown)] {
        assert_eq!(flow_of(Sample { source, ..SAMPLE }.of(&plain())).seen, seen);
    }
}

#[test]
fn only_a_single_interface_is_a_port() {
    for (output, dropped) in [(0, false), (0x3FFF_FFFF, false), (0x8000_0007, false), (0x4000_0102, true)] {
        let flow = flow_of(Sample { output, ..SAMPLE }.of(&plain()));
        assert_eq!((flow.output, flow.dropped), (None, dropped));
    }
}

#[test]
fn an_expanded_sample_has_wide_indexes() {
    let wide = 0x4500_0001;
    let flow = flow_of(tagged(3, &[1, 0, wide, 64, 0, 0, 0, wide, 1, 258], &list(&[header_of(&plain())])));
    assert_eq!((flow.input, flow.output, flow.seen), (Some(wide), None, Seen::Ingress));
    assert_eq!((flow.dropped, flow.rate), (true, Some(64)));
}

#[test]
fn a_rate_of_zero_is_no_rate() {
    let collector = Collector::of(&AGENT.datagram(&[Sample { rate: 0, ..SAMPLE }.of(&plain())]));
    assert_eq!((collector.rates(), collector.counts().without_rate), (vec![None], 1));
}

#[test]
fn the_fcs_is_taken_off_only_where_the_agent_counted_it() {
    for (length, stripped, tags) in [(1046, 4, 0), (1046, 0, 0), (1042, 0, 0), (1050, 8, 1), (1042, 914, 0)] {
        let flow = flow_of(SAMPLE.with(&[tagged(1, &[1, length, stripped], &opaque(&plain()[..128]))]));
        assert_eq!((flow.bytes, flow.tags), (1042, tags), "{length} less {stripped}");
    }
}

#[test]
fn a_sample_without_an_ethernet_header_counts_ip_bytes() {
    let raw = tagged(1, &[11, 1046, 18], &opaque(&plain_ip()[..64]));
    let fields = tagged(3, &[1028, 17, 0xC000_0201, 0xC000_0202, 40000, 53, 0, 0], &[]);
    for record in [raw, fields] {
        let flow = flow_of(SAMPLE.with(&[record]));
        assert_eq!((flow.packet, flow.bytes, flow.layer), (Some(plain_packet()), 1028, Layer::Ip));
    }
}

#[test]
fn ipv6_fields_and_ethernet_fields_make_one_flow() {
    let rest = [&SOURCE_V6.octets()[..], &DESTINATION_V6.octets(), &words(&[1, 2, 0, 0])].concat();
    let flow = flow_of(SAMPLE.with(&[tagged(4, &[100, 6], &rest), tagged(2, &[118, 0, 0, 0, 0, 0x86DD], &[])]));
    let packet = flow.packet.unwrap();
    assert_eq!((packet.source, packet.destination, packet.ports), (SOURCE_V6.into(), DESTINATION_V6.into(), [1, 2]));
    assert_eq!((flow.bytes, flow.layer), (114, Layer::Ethernet));
}

#[test]
fn counters_and_what_is_unknown_are_passed_over() {
    let flow = SAMPLE.with(&[tagged(1001, &[1, 0, 1, 0], &[]), tagged(9 << 12 | 1, &[7], &[]), header_of(&plain())]);
    let counters = tagged(2, &[1, 3], &list(&[tagged(1, &[0; 22], &[])]));
    let collector = Collector::of(&AGENT.datagram(&[counters, tagged(9 << 12 | 1, &[7], &[]), flow, SAMPLE.with(&[])]));
    assert_eq!(collector.bytes(), [1042]);
    assert_eq!(collector.counts(), Counts { datagrams: 1, records: 2, without_bytes: 1, ..Counts::default() });
}

#[test]
fn a_datagram_cut_off_anywhere_gives_nothing() {
    let datagram = AGENT.datagram(&[SAMPLE.of(&plain()), discard(259, 0, &[]), SAMPLE.of(&plain())]);
    for cut in 0..datagram.len() {
        let collector = Collector::of(&datagram[..cut]);
        assert_eq!(collector.out, Default::default());
        assert_eq!(collector.counts(), Counts { datagrams: 1, damaged: 1, ..Counts::default() });
    }
}

#[test]
fn a_discard_has_its_reason_and_its_packet_and_is_no_flow() {
    let out = Collector::of(&AGENT.datagram(&[discard(259, 0, &[header_of(&plain()), tagged(1036, &[5], &[])])])).out;
    let detail = Some("queue 5".into());
    let packet = Some(plain_packet());
    assert_eq!(out.discards, [Discard { input: Some(3), output: Some(4), reason: 259, detail, packet, bytes: 1042 }]);
    assert_eq!(out.flows, []);
    assert_eq!([259, 257, 9999].map(discard_reason), [Some("no buffer space"), Some("TTL exceeded"), None]);
}

#[test]
fn a_discards_detail_is_short_and_printable() {
    let detail_of =
        |records: &[Vec<u8>]| Collector::of(&AGENT.datagram(&[discard(258, 0, records)])).out.discards.remove(0).detail;
    let acl = tagged(1037, &[7], &[opaque(b"edge"), words(&[1])].concat());
    assert_eq!(detail_of(&[acl]).unwrap(), "ingress ACL edge");
    let trap = tagged(1041, &[], &[opaque(b"l3_drops"), opaque(b"blackhole_route")].concat());
    assert_eq!(detail_of(&[trap]).unwrap(), "trap l3_drops/blackhole_route");
    let linux = [tagged(1038, &[], &opaque(b"a\x1b[2J\xff")), tagged(1042, &[], &opaque(b"NO_SOCKET\0"))];
    assert_eq!(detail_of(&linux).unwrap(), "function a?[2J?, Linux reason NO_SOCKET");
    assert_eq!(detail_of(&[tagged(1038, &[], &opaque(&[b'x'; 900]))]).unwrap().len(), DETAIL_CHARACTERS);
    assert_eq!(detail_of(&[tagged(1038, &[900], &[])]), None);
}

#[test]
fn the_agents_drop_counters_are_followed_for_each_source() {
    let mut collector = Collector::new();
    // The third datagram is overtaken by the fourth.
    for (sequence, drops) in [(1, 100), (2, 103), (4, 110), (3, 105), (5, 110)] {
        let steady = Sample { source: 4, drops: 7, ..SAMPLE }.of(&plain());
        let samples = [Sample { drops, ..SAMPLE }.of(&plain()), steady, discard(259, drops * 2, &[])];
        collector.receive(&Agent { sequence, ..AGENT }.datagram(&samples));
    }
    assert_eq!((collector.counts().dropped_by_exporter, collector.counts().unreported_discards), (10, 20));
}
