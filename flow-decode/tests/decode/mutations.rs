//! Damaged headers, datagrams and saved state, from a fixed seed. `FLOW_MUTATIONS` sets the number of rounds.

use fastrand::Rng;
use flow_decode::{Decoded, Decoder};

use crate::build::frames::*;
use crate::build::ipfix::*;
use crate::build::sflow::{AGENT, SAMPLE, discard, header_of, opaque, tagged};
use crate::build::words;
use crate::{Collector, NOW, of_bytes};

fn rounds() -> usize {
    std::env::var("FLOW_MUTATIONS").map_or(20_000, |rounds| rounds.parse().expect("FLOW_MUTATIONS is not a number"))
}

fn mutated(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut bytes = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..5) {
        if bytes.is_empty() {
            break;
        }
        let at = random.usize(..bytes.len());
        match random.u8(..12) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            2 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xFF),
            3 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0),
            4..8 => bytes[at] ^= 1 << random.u8(..8),
            _ => bytes[at] = random.u8(..),
        }
    }
    bytes
}

fn frames() -> Vec<Vec<u8>> {
    let extensions = [vec![44, 0, 1, 4, 0, 0, 0, 0], words(&[17 << 24, 7]), udp(53, &[])].concat();
    let v6 = ethernet(&[0x88A8, 7, 0x8100, 8, 0x86DD], &ipv6(0, &extensions));
    let v4 = ethernet(&[0x0800], &ipv4(6, 0, &[9; 20]));
    vec![
        in_tunnel(4789, &[8, 0, 0, 0, 0, 0, 9, 0], &v6),
        in_tunnel(6081, &[1, 0, 0x65, 0x58, 0, 0, 9, 0, 1, 1, 1, 0], &v4),
        ethernet(&[0x8847], &[words(&[0x40, 0x140, 0]), v4.clone()].concat()),
        ethernet(&[50, 0xAAAA, 0x0300, 0, 0x0800], &ipv4(17, 0, &udp(53, &[]))),
        v4,
        v6,
    ]
}

fn datagrams() -> Vec<Vec<u8>> {
    let ms = u64::from(EXPORT_SECONDS) * 1000;
    let records = [
        [keys(), of_bytes(50), numbers(&[(22, 1000), (21, 2000), (160, ms - 3000), (232, 9)])].concat(),
        numbers(&[(1, 50), (48, 1), (152, ms), (155, u64::MAX), (161, 5), (158, 7), (151, 9)]),
        vec![number(312, 200), variable(315, &frames()[0]), of_enterprise(29305, number(1, 9))],
    ];
    let details = [header_of(&frames()[1]), tagged(1037, &[1], &[opaque(b"edge"), words(&[1])].concat())];
    let mut seeds = vec![AGENT.datagram(&[SAMPLE.of(&frames()[0]), discard(258, 0, &details)])];
    for heading in [IPFIX, V9] {
        seeds.push(heading.message(&[heading.options(300, (1, 0), &[(48, 1), (305, 1), (306, 9), (311, 1 << 62)])]));
        for (id, record) in (256..).zip(&records) {
            seeds.push(heading.at(1).message(&[heading.record(id, record)]));
            seeds.push(heading.at(5000).message(&[data(id, &[record, record])]));
        }
    }
    seeds
}

fn assert_sound(out: &Decoded, latest_ms: i64) {
    for flow in &out.flows {
        assert!(flow.start_ms <= flow.end_ms && flow.end_ms <= latest_ms, "{flow:?}");
        assert!(flow.bytes > 0 && flow.rate != Some(0) && flow.input != Some(0) && flow.output != Some(0), "{flow:?}");
    }
    for detail in out.discards.iter().filter_map(|discard| discard.detail.as_ref()) {
        assert!(detail.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{detail:?}");
    }
}

#[test]
fn whatever_a_header_holds_its_sample_counts() {
    let mut random = Rng::with_seed(1);
    let frames = frames();
    for _ in 0..rounds() {
        let header = mutated(&frames, &mut random);
        let record = tagged(1, &[1, 1504, 4], &opaque(&header));
        let flow = Collector::of(&AGENT.datagram(&[SAMPLE.with(&[record])])).only_flow();
        assert_eq!(flow.bytes + 4 * u64::from(flow.tags), 1500, "{header:?}");
        assert!(flow.inner.is_none() || flow.packet.is_some_and(|packet| packet.protocol == 17), "{header:?}");
    }
}

#[test]
fn damaged_datagrams_give_only_sound_flows_and_a_state_that_can_be_saved() {
    let mut random = Rng::with_seed(2);
    let datagrams = datagrams();
    let mut collector = Collector::new();
    let mut flows = 0;
    for round in 1..=rounds() {
        collector.now_ms += random.i64(0..300);
        collector.receive(&mutated(&datagrams, &mut random));
        assert_sound(&collector.out, collector.now_ms);
        flows += collector.out.flows.len();
        collector.out.clear();
        if round % 5000 == 0 {
            collector.decoder = Decoder::with_templates(&collector.decoder.changed_templates().unwrap());
        }
    }
    assert!(flows > rounds() / 20, "only {flows} flows got through");
}

#[test]
fn damaged_state_with_a_right_checksum_and_any_clock_give_only_sound_flows() {
    let mut random = Rng::with_seed(3);
    let datagrams = datagrams();
    let mut collector = Collector::new();
    datagrams.iter().for_each(|datagram| collector.receive(datagram));
    let mut saved = collector.decoder.changed_templates().unwrap();
    saved.truncate(saved.len() - 4);
    let seeds = [saved];
    for _ in 0..rounds() / 10 {
        let mut bytes = mutated(&seeds, &mut random);
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let mut collector = Collector::with(Decoder::with_templates(&bytes));
        for _ in 0..5 {
            collector.now_ms = random.choice([i64::MIN, -1, 0, NOW, i64::MAX]).unwrap();
            collector.receive(random.choice(&datagrams).unwrap());
        }
        assert_sound(&collector.out, i64::MAX);
    }
}
