//! Tells the formats apart, and passes over duplicates.

use std::hash::BuildHasher;

use crate::limits::RECENT_DATAGRAMS;
use crate::{Counts, Decoded, Format, ipfix, sflow};

/// Far beyond any clock, and small enough that sums of times cannot overflow.
pub(crate) const LATEST_MS: i64 = 1 << 60;

/// The state of one exporter.
#[derive(Default)]
pub struct Decoder {
    sflow: sflow::Agents,
    ipfix: ipfix::Exporter,
    recent: Recent,
    counts: Counts,
    released_ms: i64,
}

impl Decoder {
    /// A decoder that knows what [`Self::changed_templates`] gave. Unreadable bytes give an empty one.
    pub fn with_templates(saved: &[u8]) -> Self {
        Self { ipfix: ipfix::Exporter::restore(saved).unwrap_or_default(), ..Self::default() }
    }

    /// Appends to `out` what the datagram holds, and any earlier data whose wait has ended. `now_ms` is the
    /// receiver's Unix time. What is damaged is left out and counted.
    pub fn decode(&mut self, datagram: &[u8], now_ms: i64, out: &mut Decoded) {
        let now_ms = now_ms.clamp(-LATEST_MS, LATEST_MS);
        // Releasing visits every domain, which is too much for each datagram.
        if (now_ms - self.released_ms).abs() >= 100 {
            self.release(now_ms, out);
        }
        let counts = &mut self.counts;
        counts.datagrams += 1;
        let format = match datagram {
            [0, 0, 0, 5, ..] => Format::Sflow,
            [0, 9, ..] => Format::NetflowV9,
            [0, 10, ..] => Format::Ipfix,
            [0, 1 | 5 | 7 | 8, ..] | [0, 0, 0, 2 | 4, ..] => return counts.unsupported_version += 1,
            _ => return counts.damaged += 1,
        };
        let digest = self.recent.hasher.hash_one(datagram);
        if self.recent.digests.contains(&digest) {
            return counts.repeated_datagrams += 1;
        }
        let mut sink = Sink { now_ms, out, counts, is_damaged: false };
        let read = match format {
            Format::Sflow => self.sflow.decode(datagram, &mut sink),
            Format::Ipfix | Format::NetflowV9 => self.ipfix.decode(format, datagram, &mut sink),
        };
        sink.counts.damaged += u64::from(read.is_none() || sink.is_damaged);
        if read.is_some() {
            self.recent.add(digest);
        }
    }

    /// Ends the waits that have run out: appends the flows whose rate did not come, gives up the data whose template
    /// did not, and counts as lost what reordering can no longer explain. Call it about once a second.
    pub fn release(&mut self, now_ms: i64, out: &mut Decoded) {
        let now_ms = now_ms.clamp(-LATEST_MS, LATEST_MS);
        self.released_ms = now_ms;
        let mut sink = Sink { now_ms, out, counts: &mut self.counts, is_damaged: false };
        self.sflow.release(&mut sink);
        self.ipfix.release(&mut sink);
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Templates and sampling rates as opaque bytes, to keep over a restart of the collector. `Some` only if they
    /// changed since the last call.
    pub fn changed_templates(&mut self) -> Option<Vec<u8>> {
        self.ipfix.save_if_changed()
    }
}

/// The time of one call, and where its results go.
pub(crate) struct Sink<'a> {
    pub now_ms: i64,
    pub out: &'a mut Decoded,
    pub counts: &'a mut Counts,
    /// A part of the datagram was left out.
    pub is_damaged: bool,
}

impl Sink<'_> {
    pub fn push(&mut self, flow: crate::Flow) {
        self.counts.without_rate += u64::from(flow.rate.is_none());
        self.out.flows.push(flow);
    }
}

/// Digests of the last datagrams.
#[derive(Default)]
struct Recent {
    hasher: foldhash::quality::RandomState,
    digests: Vec<u64>,
    oldest: usize,
}

impl Recent {
    fn add(&mut self, digest: u64) {
        if self.digests.len() < RECENT_DATAGRAMS {
            self.digests.push(digest);
        } else {
            self.digests[self.oldest] = digest;
            self.oldest = (self.oldest + 1) % RECENT_DATAGRAMS;
        }
    }
}
