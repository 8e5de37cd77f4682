//! The decoder, through its public interface.

mod build;
mod captures;
mod floods;
mod headers;
mod mutations;
mod rates;
mod records;
mod saved;
mod sequences;
mod sflow;
mod templates;
mod times;

use build::ipfix::{Field, Heading, numbers};
use flow_decode::{Counts, Decoded, Decoder, Flow, Packet};

/// Years away from the exporters' clocks.
const NOW: i64 = 1_800_000_000_000;

/// The packet that the builders make by default.
fn plain_packet() -> Packet {
    Packet { source: [192, 0, 2, 1].into(), destination: [192, 0, 2, 2].into(), protocol: 17, ports: [40000, 53] }
}

/// A record that needs no options, told from others by its bytes.
fn of_bytes(bytes: u64) -> Vec<Field> {
    numbers(&[(1, bytes), (34, 10)])
}

/// A decoder, its clock, and all that it has given out.
struct Collector {
    decoder: Decoder,
    now_ms: i64,
    out: Decoded,
}

impl Collector {
    fn new() -> Self {
        Self::with(Decoder::default())
    }

    fn with(decoder: Decoder) -> Self {
        Self { decoder, now_ms: NOW, out: Decoded::default() }
    }

    /// What a new decoder makes of one datagram, once every wait is over.
    fn of(datagram: &[u8]) -> Self {
        let mut collector = Self::new();
        collector.receive(datagram);
        collector.wait(60_000);
        collector
    }

    fn receive(&mut self, datagram: &[u8]) {
        self.decoder.decode(datagram, self.now_ms, &mut self.out);
    }

    fn send(&mut self, heading: Heading, sets: &[Vec<u8>]) {
        self.receive(&heading.message(sets));
    }

    fn wait(&mut self, ms: i64) {
        self.now_ms += ms;
        self.decoder.release(self.now_ms, &mut self.out);
    }

    fn counts(&self) -> Counts {
        self.decoder.counts()
    }

    fn bytes(&self) -> Vec<u64> {
        self.out.flows.iter().map(|flow| flow.bytes).collect()
    }

    fn rates(&self) -> Vec<Option<u32>> {
        self.out.flows.iter().map(|flow| flow.rate).collect()
    }

    #[track_caller]
    fn only_flow(&self) -> Flow {
        assert_eq!(self.out.flows.len(), 1, "{:?}", self.counts());
        self.out.flows[0]
    }
}

#[test]
fn other_versions_are_told_from_damage() {
    let mut collector = Collector::new();
    for datagram in [&[0, 5, 0, 1][..], &[0, 0, 0, 4], &[], &[0], b"hello", &[0, 10, 0, 16]] {
        collector.receive(datagram);
    }
    assert_eq!(collector.counts(), Counts { datagrams: 6, unsupported_version: 2, damaged: 4, ..Counts::default() });
}

#[test]
fn one_decoder_reads_all_three_formats_on_another_thread() {
    use build::ipfix::{IPFIX, V9};
    use build::sflow::{AGENT, SAMPLE};
    use flow_decode::Format;
    let mut collector = Collector::new();
    let reading = std::thread::spawn(move || {
        collector.receive(&AGENT.datagram(&[SAMPLE.of(&build::frames::plain())]));
        collector.send(IPFIX, &[IPFIX.record(256, &of_bytes(1))]);
        collector.send(V9, &[V9.record(256, &of_bytes(2))]);
        collector.out.flows.iter().map(|flow| flow.format).collect::<Vec<_>>()
    });
    assert_eq!(reading.join().unwrap(), [Format::Sflow, Format::Ipfix, Format::NetflowV9]);
}
