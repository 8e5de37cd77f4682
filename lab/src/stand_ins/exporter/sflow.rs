//! Encodes sFlow version 5, and the discards of "sFlow Dropped Packet Notification Structures".

use std::net::Ipv4Addr;
use std::time::Instant;

use super::packet::Packet;

/// Two of the specification's `drop_reason`.
pub const ACL: u32 = 258;
pub const NO_BUFFER_SPACE: u32 = 259;

const FLOW_SAMPLE: u32 = 1;
const DISCARDED_PACKET: u32 = 5;
const SAMPLED_HEADER: u32 = 1;
const ETHERNET: u32 = 1;
const FRAME_CHECK_BYTES: u32 = 4;

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

fn count<T>(items: &[T]) -> u32 {
    u32::try_from(items.len()).expect("a datagram is shorter than 64 KiB")
}

/// XDR's opaque data: its length, then its bytes, padded to whole words.
fn opaque(bytes: &[u8]) -> Vec<u8> {
    let mut encoded = [&count(bytes).to_be_bytes(), bytes].concat();
    encoded.resize(encoded.len().next_multiple_of(4), 0);
    encoded
}

/// A sample of this format: its `fields`, then a list of one record, the packet's header.
fn sample(format: u32, fields: &[u32], packet: &Packet) -> Vec<u8> {
    let frame_length = u32::from(packet.frame_bytes()) + FRAME_CHECK_BYTES;
    let header = [words(&[ETHERNET, frame_length, FRAME_CHECK_BYTES]), opaque(&packet.header())].concat();
    let body = [words(fields), words(&[1, SAMPLED_HEADER]), opaque(&header)].concat();
    [words(&[format]), opaque(&body)].concat()
}

/// An agent with one data source, ifIndex 0, which stands for all of its ports.
pub struct Agent {
    address: Ipv4Addr,
    started: Instant,
    datagrams: u32,
    samples: u32,
    discards: u32,
}

impl Agent {
    pub fn new(address: Ipv4Addr) -> Self {
        Self { address, started: Instant::now(), datagrams: 0, samples: 0, discards: 0 }
    }

    fn datagram(&mut self, samples: &[Vec<u8>]) -> Vec<u8> {
        self.datagrams += 1;
        let uptime = u32::try_from(self.started.elapsed().as_millis()).unwrap_or(u32::MAX);
        // The version, an IPv4 address, and sub-agent 0.
        [words(&[5, 1, self.address.to_bits(), 0, self.datagrams, uptime, count(samples)]), samples.concat()].concat()
    }

    /// A datagram of flow samples, each taken at one in `rate`.
    pub fn sampled(&mut self, rate: u32, packets: &[Packet]) -> Vec<u8> {
        let encode = |packet: &Packet| {
            self.samples += 1;
            let pool = self.samples.wrapping_mul(rate);
            sample(FLOW_SAMPLE, &[self.samples, 0, rate, pool, 0, packet.input, packet.output], packet)
        };
        let samples: Vec<Vec<u8>> = packets.iter().map(encode).collect();
        self.datagram(&samples)
    }

    /// A datagram that tells of each of these packets as dropped. One with an output was dropped on its way out.
    pub fn discarded(&mut self, reason: u32, packets: &[Packet]) -> Vec<u8> {
        let encode = |packet: &Packet| {
            self.discards += 1;
            // Here the source's class and index are a word each. No notice was lost to a rate limit.
            sample(DISCARDED_PACKET, &[self.discards, 0, 0, 0, packet.input, packet.output, reason], packet)
        };
        let samples: Vec<Vec<u8>> = packets.iter().map(encode).collect();
        self.datagram(&samples)
    }
}
