//! Reads the rings of `bpf/peaks.h`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use aya::maps::{MapData, PerCpuArray};
use ledger::model::host_health::Burst;
use ledger::model::host_health::peak::{self, Tally};
use ledger::model::time::Span;
use nix::time::{ClockId, clock_getres};

use crate::accountant::Registry;
use crate::directory::lock;
use crate::layout::{self, LANES, SLOTS, Slot, Who};

const WORDS: usize = SLOTS * size_of::<Slot>() / 8;

pub(crate) fn jiffy() -> Duration {
    clock_getres(ClockId::CLOCK_MONOTONIC_COARSE).map_or(Duration::from_millis(4), Duration::from)
}

/// The power of two jiffies that comes closest to 10 ms without passing it by much, and that length.
pub(crate) fn slot() -> (u8, Duration) {
    let jiffy = jiffy();
    let shift = (0..8).find(|&shift| jiffy * (1 << shift) > Duration::from_millis(7)).unwrap_or(0);
    (shift, jiffy * (1 << shift))
}

pub struct Peaks {
    rings: PerCpuArray<MapData, [u64; WORDS]>,
    lanes: Arc<Mutex<[u32; LANES]>>,
    registry: Arc<Registry>,
    /// The last slot that was read in each lane.
    read: [u64; LANES],
}

impl Peaks {
    pub(crate) fn new(
        rings: PerCpuArray<MapData, [u64; WORDS]>,
        lanes: Arc<Mutex<[u32; LANES]>>,
        registry: Arc<Registry>,
    ) -> Self {
        Self { rings, lanes, registry, read: [0; LANES] }
    }

    /// The peaks of an interface during `span`, which has just ended: each way, in bits and in packets.
    ///
    /// `None` if they are not kept for it.
    pub fn read(&mut self, interface: u32, span: Span) -> Option<Vec<Burst>> {
        let lane = lock(&self.lanes).iter().position(|&index| index == interface)?;
        let (length, mut bursts, mut leaders) = (slot().1, Vec::new(), Vec::new());
        let in_span = u64::try_from(span.duration().as_micros().div_ceil(length.as_micros())).ok()?.min(SLOTS as u64);
        self.registry.catch_up();
        let rings = [2 * lane, 2 * lane + 1].map(|key| self.rings.get(&u32::try_from(key).ok()?, 0).ok());
        let slots = |side: usize| {
            rings[side].iter().flat_map(|cores| cores.iter()).flat_map(|words| bytemuck::cast_slice::<_, Slot>(words))
        };
        // The latest packet either way tells the time in slots.
        let latest = slots(0).chain(slots(1)).map(|slot| slot.number).max()?;
        // The slot that was last read may have filled further since.
        let before = std::mem::replace(&mut self.read[lane], latest);
        let first = before.max(latest.saturating_sub(in_span));
        for (side, outbound) in [(0, false), (1, true)] {
            let fresh: Vec<&Slot> = slots(side).filter(|slot| latest > before && slot.number >= first).collect();
            for (unit, size) in [(0, 8), (1, 1)] {
                let tally = |slot: &&Slot| {
                    let vote = slot.votes[unit];
                    Tally {
                        slot: slot.number,
                        amount: u64::from(vote.total) * size,
                        leader: vote.owner,
                        lead: u64::from(vote.lead) * size,
                    }
                };
                let Some((burst, leader)) = peak::find(&fresh.iter().map(tally).collect::<Vec<_>>(), length, span)
                else {
                    continue;
                };
                leaders.extend(leader.map(|word| (bursts.len(), layout::decode_owner(word).0)));
                bursts.push(Burst { outbound, in_packets: unit == 1, ..burst });
            }
        }
        let (places, leaders): (Vec<usize>, Vec<Who>) = leaders.into_iter().unzip();
        let mut places = places.into_iter();
        self.registry.names.resolve(&leaders, |owner| {
            if let Some(place) = places.next() {
                bursts[place].owner = Some(owner);
            }
        });
        Some(bursts)
    }
}
