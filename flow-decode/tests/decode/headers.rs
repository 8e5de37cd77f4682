//! Sampled headers.

use flow_decode::{Flow, Packet};

use crate::build::frames::*;
use crate::build::sflow::{AGENT, SAMPLE, opaque, tagged};
use crate::build::words;
use crate::{Collector, plain_packet};

fn sampled(frame: &[u8]) -> Flow {
    Collector::of(&AGENT.datagram(&[SAMPLE.of(frame)])).only_flow()
}

fn packet_v6(protocol: u8, ports: [u16; 2]) -> Option<Packet> {
    Some(Packet { source: SOURCE_V6.into(), destination: DESTINATION_V6.into(), protocol, ports })
}

#[test]
fn vlan_tags_are_passed_and_taken_off_the_length() {
    for (types, tags) in [(&[0x8100, 7, 0x0800][..], 1), (&[0x88A8, 7, 0x8100, 8, 0x0800], 2)] {
        let flow = sampled(&ethernet(types, &plain_ip()));
        assert_eq!((flow.packet, flow.bytes, flow.tags), (Some(plain_packet()), 1042, tags));
    }
}

#[test]
fn ip_is_found_under_mpls_labels_a_pseudowire_and_snap() {
    let labels = words(&[0x0001_0040, 0x0002_0140]);
    let frames = [
        ethernet(&[0x8847], &[labels.clone(), plain_ip()].concat()),
        ethernet(&[0x8847], &[labels, vec![0; 4], plain()].concat()),
        ethernet(&[1036, 0xAAAA, 0x0300, 0, 0x0800], &plain_ip()),
    ];
    for frame in frames {
        let flow = sampled(&frame);
        assert_eq!((flow.packet, flow.bytes), (Some(plain_packet()), frame.len() as u64));
    }
}

#[test]
fn ipv4_options_are_passed() {
    let mut ip = ipv4(17, 0, &[vec![1; 8], udp(53, &[])].concat());
    ip[0] = 0x47;
    assert_eq!(sampled(&ethernet(&[0x0800], &ip)).packet, Some(plain_packet()));
}

#[test]
fn ipv6_extension_headers_are_passed() {
    let hop_by_hop = vec![43, 0, 1, 4, 0, 0, 0, 0];
    let routing = [vec![60, 2], vec![0; 22]].concat();
    let destination_options = vec![17, 0, 1, 4, 0, 0, 0, 0];
    let ip = ipv6(0, &[hop_by_hop, routing, destination_options, udp(53, &[])].concat());
    assert_eq!(sampled(&ethernet(&[0x86DD], &ip)).packet, packet_v6(17, [40000, 53]));
}

#[test]
fn only_the_first_fragment_has_ports() {
    for (offset, ports) in [(0, [40000, 53]), (185, [0, 0])] {
        let v4 = ipv4(17, 0x2000 | offset, &udp(53, &[0; 40]));
        assert_eq!(sampled(&ethernet(&[0x0800], &v4)).packet, Some(Packet { ports, ..plain_packet() }));
        let fragment = words(&[17 << 24 | u32::from(offset) << 3 | 1, 7]);
        let v6 = ipv6(44, &[fragment, udp(53, &[0; 40])].concat());
        assert_eq!(sampled(&ethernet(&[0x86DD], &v6)).packet, packet_v6(17, ports));
    }
}

#[test]
fn neither_icmp_nor_padding_is_read_as_ports() {
    let icmp = ethernet(&[0x0800], &ipv4(1, 0, &[8, 0, 1, 2, 3, 4, 5, 6]));
    assert_eq!(sampled(&icmp).packet, Some(Packet { protocol: 1, ports: [0; 2], ..plain_packet() }));
    let padded = ethernet(&[0x0800], &[ipv4(17, 0, &[]), vec![0xEE; 26]].concat());
    assert_eq!(sampled(&padded).packet, Some(Packet { ports: [0; 2], ..plain_packet() }));
}

#[test]
fn the_packet_inside_vxlan_and_geneve_is_read() {
    let inner = ethernet(&[0x86DD], &ipv6(17, &udp(53, &[])));
    let geneve_with_an_option = [1, 0, 0x65, 0x58, 0, 0, 9, 0, 1, 1, 1, 0];
    for (port, header) in [(4789, &[8, 0, 0, 0, 0, 0, 9, 0][..]), (6081, &geneve_with_an_option)] {
        let flow = sampled(&in_tunnel(port, header, &inner));
        assert_eq!(flow.packet, Some(Packet { ports: [40000, port], ..plain_packet() }));
        assert_eq!(flow.inner, packet_v6(17, [40000, 53]));
    }
    assert_eq!(sampled(&in_tunnel(4789, &[0; 8], &inner)).inner, None);
    assert_eq!(sampled(&in_tunnel(53, &[8, 0, 0, 0, 0, 0, 9, 0], &inner)).inner, None);
}

#[test]
fn a_frame_that_is_not_ip_still_counts_its_bytes() {
    for frame in [ethernet(&[0x0806], &plain_ip()), ethernet(&[0x86DD], &plain_ip())] {
        let flow = sampled(&frame);
        assert_eq!((flow.packet, flow.bytes), (None, 1042));
    }
}

#[test]
fn a_header_cut_off_anywhere_gives_only_what_it_holds() {
    for cut in 0..60 {
        let record = tagged(1, &[1, 1046, 4], &opaque(&plain()[..cut]));
        let flow = Collector::of(&AGENT.datagram(&[SAMPLE.with(&[record])])).only_flow();
        let expected = match cut {
            ..34 => None,
            34..38 => Some(Packet { ports: [0; 2], ..plain_packet() }),
            _ => Some(plain_packet()),
        };
        assert_eq!((flow.packet, flow.bytes), (expected, 1042), "cut at {cut}");
    }
}
