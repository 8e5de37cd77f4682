//! sFlow v5: the datagram, and what is followed for each sub-agent.

mod discard;
mod reasons;
mod sample;

use std::net::IpAddr;

use foldhash::HashMap;
pub use reasons::discard_reason;

use self::sample::{DataSource, Drops};
use crate::Decoded;
use crate::decoder::Sink;
use crate::limits::{DATA_SOURCES, IDLE_MS, SUB_AGENTS};
use crate::reader::Reader;
use crate::sequence::{Order, Sequence};
use crate::uptime::{Uptime, difference};

const FLOW_SAMPLE: u32 = 1;
const EXPANDED_FLOW_SAMPLE: u32 = 3;
const DISCARD_SAMPLE: u32 = 5;

#[derive(Default)]
pub struct Agents {
    agents: HashMap<AgentId, Agent>,
    /// The data sources of all of them.
    sources: usize,
    /// The drop counters of the datagram in hand. They count only if all of it is readable.
    drops: Vec<Drops>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct AgentId {
    address: Option<IpAddr>,
    sub_agent: u32,
}

struct Agent {
    sequence: Sequence,
    uptime: Uptime,
    drops: HashMap<DataSource, u32>,
}

impl Agents {
    /// `None` if the datagram is damaged, and then nothing of it is used.
    pub fn decode(&mut self, datagram: &[u8], sink: &mut Sink) -> Option<()> {
        let mut reader = Reader(datagram);
        reader.take(4)?;
        let address = match reader.u32()? {
            0 => None,
            1 => Some(reader.array::<4>()?.into()),
            2 => Some(reader.array::<16>()?.into()),
            _ => return None,
        };
        let id = AgentId { address, sub_agent: reader.u32()? };
        let number = reader.u32()?;
        let uptime = Uptime { ms: reader.u32()?, at_ms: sink.now_ms };

        let flows_before = sink.out.flows.len();
        let discards_before = sink.out.discards.len();
        let Some(without_bytes) = self.read_samples(reader, sink.now_ms, sink.out) else {
            sink.out.flows.truncate(flows_before);
            sink.out.discards.truncate(discards_before);
            return None;
        };
        sink.counts.records += self.drops.len() as u64;
        sink.counts.without_bytes += without_bytes;
        sink.counts.without_rate += sink.out.flows[flows_before..].iter().filter(|f| f.rate.is_none()).count() as u64;
        self.follow(id, number, uptime, sink);
        Some(())
    }

    pub fn release(&mut self, sink: &mut Sink) {
        let is_full = self.agents.len() >= SUB_AGENTS || self.sources >= DATA_SOURCES;
        self.agents.retain(|_, agent| {
            sink.counts.lost_datagrams += agent.sequence.settle(sink.now_ms);
            !is_full || sink.now_ms - agent.uptime.at_ms < IDLE_MS
        });
        self.sources = self.agents.values().map(|agent| agent.drops.len()).sum();
    }

    /// Gives the number of flow samples that had no length.
    fn read_samples(&mut self, mut reader: Reader, now_ms: i64, out: &mut Decoded) -> Option<u64> {
        self.drops.clear();
        let mut without_bytes = 0;
        for _ in 0..reader.u32()? {
            let kind = reader.u32()?;
            let body = Reader(reader.opaque()?);
            match kind {
                FLOW_SAMPLE | EXPANDED_FLOW_SAMPLE => {
                    let (flow, drops) = sample::read(body, kind == EXPANDED_FLOW_SAMPLE, now_ms)?;
                    self.drops.push(drops);
                    if flow.bytes == 0 {
                        without_bytes += 1;
                    } else {
                        out.flows.push(flow);
                    }
                }
                DISCARD_SAMPLE => {
                    let (discard, drops) = discard::read(body)?;
                    self.drops.push(drops);
                    out.discards.push(discard);
                }
                _ => {}
            }
        }
        Some(without_bytes)
    }

    fn follow(&mut self, id: AgentId, number: u32, uptime: Uptime, sink: &mut Sink) {
        if self.agents.len() >= SUB_AGENTS && !self.agents.contains_key(&id) {
            return;
        }
        let new = || Agent { sequence: Sequence::default(), uptime, drops: HashMap::default() };
        let agent = self.agents.entry(id).or_insert_with(new);
        let order = agent.sequence.order_of(number);
        let is_restart = matches!(order, Order::Ahead | Order::Stray) && uptime.shows_restart_since(agent.uptime);
        if is_restart {
            sink.counts.restarts += 1;
            sink.counts.lost_datagrams += agent.sequence.restart();
            self.sources -= agent.drops.len();
            agent.drops = HashMap::default();
        }
        sink.counts.lost_datagrams += agent.sequence.advance(number, Some(1), sink.now_ms);
        sink.counts.reordered_datagrams += u64::from(order == Order::Late);
        // The drop counters in an overtaken datagram are older than those already seen.
        if !is_restart && matches!(order, Order::Late | Order::Stray) {
            return;
        }
        agent.uptime = uptime;
        for drops in &self.drops {
            if let Some(last) = agent.drops.get_mut(&drops.source) {
                let new = u64::try_from(difference(drops.total, *last)).unwrap_or(0);
                *last = drops.total;
                if drops.source.of_discards {
                    sink.counts.unreported_discards += new;
                } else {
                    sink.counts.dropped_by_exporter += new;
                }
            } else if self.sources < DATA_SOURCES {
                self.sources += 1;
                agent.drops.insert(drops.source, drops.total);
            }
        }
    }
}
