//! Encodes IPFIX, by RFC 7011 and IANA's list of information elements.

use super::packet::{Packet, TCP};
use crate::harness::waiting::since_epoch;

const TEMPLATE_SET: u16 = 2;
/// The lowest id that a template can have. Records are sent under this one.
pub const FIRST_TEMPLATE: u16 = 256;

/// Each element of a record, and its length.
const FIELDS: [[u16; 2]; 12] = [
    [8, 4],   // sourceIPv4Address
    [12, 4],  // destinationIPv4Address
    [7, 2],   // sourceTransportPort
    [11, 2],  // destinationTransportPort
    [4, 1],   // protocolIdentifier
    [10, 4],  // ingressInterface
    [14, 4],  // egressInterface
    [1, 8],   // octetDeltaCount
    [2, 8],   // packetDeltaCount
    [152, 8], // flowStartMilliseconds
    [153, 8], // flowEndMilliseconds
    [34, 4],  // samplingInterval
];

fn short(length: usize) -> u16 {
    u16::try_from(length).expect("a message is shorter than 64 KiB")
}

pub struct Exporter {
    domain: u32,
    records: u32,
}

impl Exporter {
    pub fn new(domain: u32) -> Self {
        Self { domain, records: 0 }
    }

    /// A message of one set. Its sequence number is the count of the data records before it.
    fn message(&self, set: u16, body: &[u8]) -> Vec<u8> {
        let seconds = u32::try_from(since_epoch().as_secs()).unwrap_or(u32::MAX);
        let mut message = Vec::with_capacity(20 + body.len());
        message.extend([10, short(20 + body.len())].map(u16::to_be_bytes).as_flattened());
        message.extend([seconds, self.records, self.domain].map(u32::to_be_bytes).as_flattened());
        message.extend([set, short(4 + body.len())].map(u16::to_be_bytes).as_flattened());
        message.extend(body);
        message
    }

    /// A message that defines the same template under each of these ids.
    pub fn templates(&self, ids: impl IntoIterator<Item = u16>) -> Vec<u8> {
        let template = |id| [[id, short(FIELDS.len())]].into_iter().chain(FIELDS).flatten();
        let body: Vec<u8> = ids.into_iter().flat_map(template).flat_map(u16::to_be_bytes).collect();
        self.message(TEMPLATE_SET, &body)
    }

    /// A message with a record for each packet, taken just now at one in `rate`.
    pub fn sampled(&mut self, rate: u32, packets: &[Packet]) -> Vec<u8> {
        let now = u64::try_from(since_epoch().as_millis()).unwrap_or(u64::MAX);
        let mut body = Vec::new();
        for packet in packets {
            body.extend(packet.source.ip().octets());
            body.extend(packet.destination.ip().octets());
            body.extend([packet.source.port(), packet.destination.port()].map(u16::to_be_bytes).as_flattened());
            body.push(TCP);
            body.extend([packet.input, packet.output].map(u32::to_be_bytes).as_flattened());
            body.extend([packet.ip_bytes.into(), 1, now, now].map(u64::to_be_bytes).as_flattened());
            body.extend(rate.to_be_bytes());
        }
        let message = self.message(FIRST_TEMPLATE, &body);
        self.records = self.records.wrapping_add(short(packets.len()).into());
        message
    }
}
