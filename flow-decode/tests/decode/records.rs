//! The fields of IPFIX and NetFlow v9 records.

use flow_decode::{Flow, Layer, Packet, Seen};

use crate::build::frames::{DESTINATION_V6, SOURCE_V6, ethernet, plain_ip};
use crate::build::ipfix::*;
use crate::{Collector, plain_packet};

fn collect(fields: &[Field]) -> Collector {
    Collector::of(&IPFIX.message(&[IPFIX.record(256, fields)]))
}

fn keyed(pairs: &[(u16, u64)]) -> Collector {
    collect(&[keys(), numbers(pairs)].concat())
}

#[test]
fn both_formats_give_the_same_flow() {
    let fields = [keys(), numbers(&[(1, 3000), (2, 2), (61, 1), (252, 30), (253, 40), (34, 100), (89, 64)])].concat();
    for heading in [IPFIX, V9] {
        let flow = Collector::of(&heading.message(&[heading.record(256, &fields)])).only_flow();
        assert_eq!((flow.input, flow.output, flow.physical), (Some(3), Some(4), [Some(30), Some(40)]));
        assert_eq!((flow.packet, flow.seen, flow.dropped), (Some(plain_packet()), Seen::Egress, false));
        assert_eq!((flow.bytes, flow.packets, flow.layer, flow.rate), (3000, 2, Layer::Ip, Some(100)));
    }
}

#[test]
fn what_a_record_lacks_is_missing() {
    let flow = collect(&[number(1, 50), number(10, 0), sized(14, 2, 0xFFFF), number(252, 0x3FFF_FFFF)]).only_flow();
    assert_eq!((flow.input, flow.output, flow.physical), (None, None, [None; 2]));
    assert_eq!((flow.packet, flow.seen, flow.rate, flow.packets), (None, Seen::Unknown, None, 0));
}

#[test]
fn numbers_come_in_every_size() {
    for size in 1..=8 {
        let value = 0x0102_0304_0506_0708 >> (64 - 8 * size);
        assert_eq!(collect(&[sized(1, size, value), sized(2, 3, 70000)]).bytes(), [value]);
    }
}

#[test]
fn fields_of_variable_length_and_of_other_enterprises_are_passed() {
    let record = |name: &[u8], bytes| [variable(82, name), of_enterprise(9, number(1, 7)), number(1, bytes)];
    let records = [record(b"", 1), record(b"eth0", 2), record(&[b'x'; 300], 3)];
    let sets = [IPFIX.template(256, &records[0]), data(256, &[&records[0], &records[1], &records[2]])];
    assert_eq!(Collector::of(&IPFIX.message(&sets)).bytes(), [1, 2, 3]);
}

#[test]
fn ipv6_addresses_are_taken_where_the_ipv4_ones_are_zero() {
    let v6 = [bytes(27, &SOURCE_V6.octets()), bytes(28, &DESTINATION_V6.octets())];
    let packet = collect(&[&numbers(&[(8, 0), (12, 0), (1, 50)])[..], &v6].concat()).only_flow().packet.unwrap();
    assert_eq!((packet.source, packet.destination), (SOURCE_V6.into(), DESTINATION_V6.into()));
}

#[test]
fn an_icmp_type_is_not_a_port() {
    let flow = collect(&numbers(&[(8, 1), (12, 2), (4, 1), (7, 0), (11, 0x0800), (1, 84)])).only_flow();
    assert_eq!(flow.packet.unwrap().ports, [0, 0]);
}

#[test]
fn the_forwarding_status_and_junipers_exceptions_tell_a_drop() {
    for (status, dropped) in [(0, false), (64, false), (128, true), (138, true), (195, false)] {
        assert_eq!(keyed(&[(1, 50), (89, status)]).only_flow().dropped, dropped);
    }
    for (code, dropped) in [(0, false), (5, true)] {
        let property = |value| of_enterprise(2636, sized(137, 2, value));
        assert_eq!(
            collect(&[property(1 << 10 | 9), property(2 << 10 | code), number(1, 50)]).only_flow().dropped,
            dropped
        );
    }
}

#[test]
fn of_several_counts_of_the_same_traffic_one_is_taken() {
    let amount = |pairs| {
        let flow = keyed(pairs).only_flow();
        (flow.bytes, flow.packets, flow.layer)
    };
    assert_eq!(amount(&[(85, 9000), (86, 9), (352, 1042), (23, 999), (1, 1028), (2, 1)]), (1028, 1, Layer::Ip));
    assert_eq!(amount(&[(352, 1042), (2, 1)]), (1042, 1, Layer::Ethernet));
    assert_eq!(amount(&[(1, 0), (2, 0), (23, 500), (24, 5)]), (500, 5, Layer::Ip));
}

#[test]
fn running_totals_and_events_are_counted_and_give_no_flow() {
    for (pairs, only_totals) in [(&[(85, 9000), (86, 9)][..], 1), (&[(85, 9000), (1, 0)], 0), (&[(233, 1)], 0)] {
        let collector = keyed(pairs);
        assert_eq!(collector.bytes(), [0; 0]);
        assert_eq!((collector.counts().only_totals, collector.counts().without_bytes), (only_totals, 1 - only_totals));
    }
}

#[test]
fn a_raw_frame_is_one_sampled_packet() {
    let section = variable(315, &ethernet(&[0x8100, 7, 0x0800], &plain_ip())[..100]);
    // Without and with the FCS.
    for length in [1046, 1050] {
        let flow = collect(&[number(312, length), section.clone()]).only_flow();
        assert_eq!((flow.packet, flow.packets), (Some(plain_packet()), 1));
        assert_eq!((flow.bytes, flow.layer, flow.tags), (1042, Layer::Ethernet, 1));
    }
    for section in [section, variable(313, &plain_ip()[..40])] {
        let flow = collect(&[section]).only_flow();
        assert_eq!((flow.packet, flow.bytes, flow.layer, flow.tags), (Some(plain_packet()), 1028, Layer::Ip, 0));
    }
}

#[test]
fn a_biflow_gives_a_second_flow_the_other_way() {
    let reverse = vec![of_enterprise(29305, number(1, 900)), of_enterprise(29305, number(2, 3))];
    let rfc_5103 = collect(&[keys(), numbers(&[(61, 0), (1, 100), (2, 1)]), reverse].concat());
    let asa = keyed(&[(61, 0), (231, 100), (298, 1), (232, 900), (299, 3)]);
    let plain = plain_packet();
    let packet = Some(Packet { source: plain.destination, destination: plain.source, ports: [53, 40000], ..plain });
    for collector in [rfc_5103, asa] {
        let first = collector.out.flows[0];
        assert_eq!((first.bytes, first.packets, first.packet), (100, 1, Some(plain)));
        let second =
            Flow { input: Some(4), output: Some(3), seen: Seen::Egress, packet, bytes: 900, packets: 3, ..first };
        assert_eq!(collector.out.flows, [first, second]);
    }
}

#[test]
fn a_silent_half_of_a_biflow_gives_no_flow() {
    assert_eq!(keyed(&[(231, 100), (232, 0)]).only_flow().input, Some(3));
    assert_eq!(keyed(&[(231, 0), (232, 100)]).only_flow().input, Some(4));
}
