//! sFlow version 5, and its dropped packet notifications (sflow.org).

use super::{length, words};

#[derive(Clone, Copy)]
pub struct Agent {
    pub sub_agent: u32,
    pub sequence: u32,
    pub uptime_ms: u32,
}

pub const AGENT: Agent = Agent { sub_agent: 0, sequence: 1, uptime_ms: 86_400_000 };

impl Agent {
    pub fn datagram(self, samples: &[Vec<u8>]) -> Vec<u8> {
        [words(&[5, 1, 0x7F00_0001, self.sub_agent, self.sequence, self.uptime_ms]), list(samples)].concat()
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub source: u32,
    pub rate: u32,
    pub drops: u32,
    pub input: u32,
    pub output: u32,
}

pub const SAMPLE: Sample = Sample { source: 3, rate: 512, drops: 0, input: 3, output: 4 };

impl Sample {
    pub fn with(self, records: &[Vec<u8>]) -> Vec<u8> {
        tagged(1, &[1, self.source, self.rate, 9999, self.drops, self.input, self.output], &list(records))
    }

    pub fn of(self, frame: &[u8]) -> Vec<u8> {
        self.with(&[header_of(frame)])
    }
}

/// From ifIndex 3 towards ifIndex 4.
pub fn discard(reason: u32, drops: u32, records: &[Vec<u8>]) -> Vec<u8> {
    tagged(5, &[1, 0, 3, drops, 3, 4, reason], &list(records))
}

/// The first 128 bytes, with a length that includes the FCS.
pub fn header_of(frame: &[u8]) -> Vec<u8> {
    tagged(1, &[1, length(frame.len() + 4), 4], &opaque(&frame[..frame.len().min(128)]))
}

/// A sample or a record: its format, its length, some words, and the rest.
pub fn tagged(format: u32, start: &[u32], rest: &[u8]) -> Vec<u8> {
    [words(&[format]), opaque(&[&words(start)[..], rest].concat())].concat()
}

pub fn list(items: &[Vec<u8>]) -> Vec<u8> {
    [words(&[length(items.len())]), items.concat()].concat()
}

pub fn opaque(bytes: &[u8]) -> Vec<u8> {
    let mut out = [&words(&[length(bytes.len())])[..], bytes].concat();
    out.resize(out.len().next_multiple_of(4), 0);
    out
}
