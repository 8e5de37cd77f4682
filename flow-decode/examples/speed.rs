//! Measures the time to decode one record of each format: `cargo run --release -p flow-decode --example speed`.

#[expect(dead_code, reason = "the tests use the other builders")]
#[path = "../tests/decode/build/mod.rs"]
mod build;

use std::time::Instant;

use build::frames::{in_tunnel, plain};
use build::ipfix::{EXPORT_SECONDS, Heading, IPFIX, V9, data, keys, numbers};
use build::sflow::{AGENT, Agent, SAMPLE, header_of, tagged};
use flow_decode::{Decoded, Decoder};

const DATAGRAMS: u32 = 2000;
const RECORDS: u32 = 18;

fn main() {
    let ms = u64::from(EXPORT_SECONDS) * 1000;
    measure("sFlow", &sflow(&plain()));
    measure("sFlow of VXLAN", &sflow(&in_tunnel(4789, &[8, 0, 0, 0, 0, 0, 9, 0], &plain())));
    measure("IPFIX", &records(IPFIX, [(152, ms - 9000), (153, ms)], RECORDS));
    measure("NetFlow v9", &records(V9, [(22, 86_391_000), (21, 86_400_000)], 1));
}

fn sflow(frame: &[u8]) -> Vec<Vec<u8>> {
    let sample = SAMPLE.with(&[tagged(1001, &[1, 0, 1, 0], &[]), header_of(frame)]);
    (0..DATAGRAMS).map(|sequence| Agent { sequence, ..AGENT }.datagram(&vec![sample.clone(); 7])).collect()
}

/// Records of 19 fields, with their rate in options.
fn records(heading: Heading, times: [(u16, u64); 2], step: u32) -> Vec<Vec<u8>> {
    let others = [(1, 3000), (2, 2), (48, 1), (61, 0), (89, 64), (5, 0), (6, 16), (15, 1), (16, 1), (17, 2)];
    let record = [keys(), numbers(&times), numbers(&others)].concat();
    let first = heading.message(&[heading.options(300, (1, 0), &[(48, 1), (50, 512)]), heading.template(256, &record)]);
    let set = [data(256, &[&record[..]; RECORDS as usize])];
    [first].into_iter().chain((0..DATAGRAMS).map(|index| heading.at(1 + index * step).message(&set))).collect()
}

/// The median of many passes, each with a new decoder.
fn measure(name: &str, datagrams: &[Vec<u8>]) {
    let mut out = Decoded::default();
    let pass = |_| {
        let mut decoder = Decoder::default();
        let mut flows = 0;
        let start = Instant::now();
        for datagram in datagrams {
            decoder.decode(datagram, 1_800_000_000_000, &mut out);
            flows += std::hint::black_box(&out).flows.len();
            out.clear();
        }
        start.elapsed().as_secs_f64() * 1e9 / flows as f64
    };
    let mut times: Vec<f64> = (0..201).map(pass).collect();
    times.sort_by(f64::total_cmp);
    println!("{name}: {:.0} ns a record", times[100]);
}
