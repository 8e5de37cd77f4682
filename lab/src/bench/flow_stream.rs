//! A seeded stream of invented flow samples from one switch, sent to loopback at a steady rate.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::harness::waiting::pause;
use crate::stand_ins::exporter::packet::Packet;
use crate::stand_ins::exporter::{ipfix, sflow};

/// The switch's ports have the ifIndexes from 1 to this. The last two are its uplinks.
pub const PORTS: u32 = 50;
pub const CONVERSATIONS: u32 = 2000;
const SAMPLING: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Sflow,
    Ipfix,
}

impl Protocol {
    /// As many as fit in a datagram of 1,400 bytes.
    pub fn samples_a_datagram(self) -> u32 {
        match self {
            Self::Sflow => 7,
            Self::Ipfix => 24,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.write_str(match self {
            Self::Sflow => "sFlow",
            Self::Ipfix => "IPFIX",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    /// A few of the conversations have most of the packets.
    Usual,
    /// One host sends each packet to an address that it has not tried before.
    Scan,
}

#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub protocol: Protocol,
    pub traffic: Traffic,
    pub samples: u32,
    pub length: Duration,
}

fn address(first: [u8; 4], offset: u32, port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits(u32::from_be_bytes(first) + offset), port)
}

fn usual(random: &mut fastrand::Rng) -> Packet {
    let busiest = random.u32(1..=CONVERSATIONS);
    let conversation = random.u32(0..busiest);
    Packet {
        source: address([198, 18, 0, 1], conversation % 480, random.u16(40_000..40_004)),
        destination: address([198, 19, 0, 1], conversation, [22, 443, 873, 2049][conversation as usize % 4]),
        ip_bytes: if random.u8(..4) == 0 { random.u16(52..1500) } else { 1500 },
        input: 1 + conversation % (PORTS - 2),
        output: PORTS - conversation % 2,
    }
}

/// The address is only written in the sample: nothing is sent to it.
fn probe(number: u32) -> Packet {
    Packet {
        source: address([198, 18, 0, 1], 0, 40_000),
        destination: address([10, 0, 0, 0], number, 22),
        ip_bytes: 60,
        input: 1,
        output: PORTS - number % 2,
    }
}

impl Stream {
    /// Returns how long it took, which is more than its length if this machine cannot keep up.
    pub fn send(&self, collector: SocketAddr) -> Result<Duration> {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.connect(collector)?;
        let mut random = fastrand::Rng::with_seed(1);
        let mut agent = sflow::Agent::new(Ipv4Addr::LOCALHOST);
        let mut exporter = ipfix::Exporter::new(1);
        if matches!(self.protocol, Protocol::Ipfix) {
            socket.send(&exporter.templates([ipfix::FIRST_TEMPLATE]))?;
        }
        let batch = self.protocol.samples_a_datagram();
        let started = Instant::now();
        for first in (0..self.samples).step_by(batch as usize) {
            let due = self.length.mul_f64(f64::from(first) / f64::from(self.samples));
            // In steps of a millisecond, so that sleeping does not cost more than sending.
            if let Some(early) = due.checked_sub(started.elapsed()).filter(|early| early.as_millis() > 0) {
                pause(early)?;
            }
            let packet = |number| if self.traffic == Traffic::Scan { probe(number) } else { usual(&mut random) };
            let packets: Vec<Packet> = (first..self.samples.min(first + batch)).map(packet).collect();
            socket.send(&match self.protocol {
                Protocol::Sflow => agent.sampled(SAMPLING, &packets),
                Protocol::Ipfix => exporter.sampled(SAMPLING, &packets),
            })?;
        }
        pause(self.length.saturating_sub(started.elapsed()))?;
        Ok(started.elapsed())
    }
}
