//! Reads the kernel's sums, one window at a time.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use aya::maps::{Array, Map, MapData, MapError, PerCpuArray, PerCpuHashMap, PerCpuValues};
use aya::{Ebpf, Pod};
use foldhash::HashMap;

use crate::directory::lock;
use crate::layout::{Control, Count, LANES, RECENT_SUMS, RecentSum, TUNNEL_PORTS, Tally};
use crate::{Error, syscalls};

/// Received, then sent.
type Overflow = [u64; 6];
/// One core's cache of sums, in words.
type Recent = [u64; RECENT_SUMS * size_of::<RecentSum>() / 8];

pub struct Tables {
    pub control: Control,
    control_map: Array<MapData, [u8; size_of::<Control>()]>,
    counts: [MapData; 2],
    recent: PerCpuArray<MapData, Recent>,
    used: Array<MapData, [u64; 3]>,
    overflow: PerCpuHashMap<MapData, u32, Overflow>,
    overflow_seen: HashMap<u32, Overflow>,
    /// A copy of `control.lanes`, for the reader of the peaks.
    lanes: Arc<Mutex<[u32; LANES]>>,
}

pub fn failed(error: impl StdError + 'static) -> Error {
    Error::kernel("read or write the agent's tables", &error)
}

pub fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T, Error> {
    T::try_from(ebpf.take_map(name).ok_or_else(|| failed(MapError::InvalidName { name: name.into() }))?).map_err(failed)
}

/// Makes a small table hold `wanted` and nothing else, as far as it has room.
pub fn replace<K: Pod + Ord, V: Pod>(table: &mut aya::maps::HashMap<MapData, K, V>, wanted: &BTreeMap<K, V>) {
    let gone: Vec<K> = table.keys().flatten().filter(|key| !wanted.contains_key(key)).collect();
    gone.iter().for_each(|key| drop(table.remove(key)));
    wanted.iter().for_each(|(key, value)| drop(table.insert(key, value, 0)));
}

fn add(sum: &mut Tally, more: Tally) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
}

impl Tables {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self, Error> {
        let mut counts = |name: &str| match ebpf.take_map(name) {
            Some(Map::HashMap(map))
                if map
                    .info()
                    .is_ok_and(|info| (info.key_size(), info.value_size() as usize) == (8, size_of::<Count>())) =>
            {
                Ok(map)
            }
            _ => Err(failed(MapError::InvalidName { name: name.into() })),
        };
        Ok(Self {
            counts: [counts("counts_even")?, counts("counts_odd")?],
            control: Control::default(),
            control_map: take(ebpf, ".data.control")?,
            recent: take(ebpf, "recent_sums")?,
            used: take(ebpf, "counts_used")?,
            overflow: take(ebpf, "overflow")?,
            overflow_seen: HashMap::default(),
            lanes: Arc::default(),
        })
    }

    pub fn lanes(&self) -> Arc<Mutex<[u32; LANES]>> {
        Arc::clone(&self.lanes)
    }

    pub fn write_control(&mut self) -> Result<(), Error> {
        *lock(&self.lanes) = self.control.lanes;
        // The programs set this one.
        let now: Control = bytemuck::cast(self.control_map.get(&0, 0).map_err(failed)?);
        self.control.has_ipsec = now.has_ipsec;
        self.control_map.set(0, bytemuck::cast::<_, [u8; size_of::<Control>()]>(self.control), 0).map_err(failed)
    }

    /// The ports of the host's own tunnels come first, then the usual ones as far as there is room.
    pub fn set_tunnel_ports(&mut self, vxlan: &[u16], geneve: &[u16]) -> Result<(), Error> {
        let list = |own: &[u16], usual: &[u16]| -> [u16; TUNNEL_PORTS] {
            let ports = [own, usual].concat();
            std::array::from_fn(|n| ports[n % ports.len()].to_be())
        };
        self.control.vxlan_ports = list(vxlan, &[4789, 8472]);
        self.control.geneve_ports = list(geneve, &[6081]);
        self.write_control()
    }

    pub fn add_interface(&mut self, index: u32) -> Result<(), Error> {
        if !self.overflow_seen.contains_key(&index) {
            let cores = aya::util::nr_cpus().map_err(|(_, error)| failed(error))?;
            let zeros = PerCpuValues::try_from(vec![Overflow::default(); cores]).map_err(failed)?;
            self.overflow.insert(index, zeros, 0).map_err(failed)?;
            self.overflow_seen.insert(index, Overflow::default());
            if let Some(free) = self.control.lanes.iter_mut().find(|lane| **lane == 0) {
                *free = index;
                self.write_control()?;
            }
        }
        Ok(())
    }

    pub fn forget_interfaces(&mut self, keep: impl Fn(u32) -> bool) -> Result<(), Error> {
        self.overflow_seen.retain(|index, _| keep(*index) || self.overflow.remove(index).is_err());
        let lanes = self.control.lanes.map(|index| if self.overflow_seen.contains_key(&index) { index } else { 0 });
        if std::mem::replace(&mut self.control.lanes, lanes) == lanes { Ok(()) } else { self.write_control() }
    }

    /// Points the programs at the other table. What they counted until now is this window's.
    pub fn close_window(&mut self) -> Result<(), Error> {
        self.control.epoch = self.control.epoch.wrapping_add(1);
        self.write_control()
    }

    /// Empties the cores' caches of one table, and gives what they held for each of its keys.
    fn take_recent(&mut self, table: u32) -> Result<HashMap<u64, [Tally; 2]>, Error> {
        let cores = self.recent.get(&table, 0).map_err(failed)?;
        let mut sums: HashMap<u64, [Tally; 2]> = HashMap::default();
        for recent in
            cores.iter().flat_map(|core| bytemuck::cast_slice::<_, RecentSum>(core)).filter(|own| own.key != 0)
        {
            let [rx, tx] = sums.entry(recent.key).or_default();
            add(rx, recent.rx);
            add(tx, recent.tx);
        }
        let empty = PerCpuValues::try_from(vec![[0; _]; cores.len()]).map_err(failed)?;
        self.recent.set(table, empty, 0).map_err(failed)?;
        Ok(sums)
    }

    /// Empties the table of the window that was closed last.
    pub fn drain(&mut self, mut each: impl FnMut(&Count)) -> Result<(), Error> {
        syscalls::wait_for_programs();
        let closed = (self.control.epoch & 1) ^ 1;
        let recent = self.take_recent(closed)?;
        let with_recent = |key, count: &Count| {
            let (mut count, [rx, tx]) = (*count, recent.get(&key).copied().unwrap_or_default());
            add(&mut count.rx, rx);
            add(&mut count.tx, tx);
            each(&count);
        };
        syscalls::drain(self.counts[closed as usize].fd().as_fd(), with_recent).map_err(failed)?;
        self.used.set(closed, [0; 3], 0).map_err(failed)
    }

    /// What each interface received and sent, since the last call, that found no room in the table.
    pub fn overflowed(&mut self) -> Result<Vec<(u32, Tally, Tally)>, Error> {
        let mut amounts = Vec::new();
        for (&index, seen) in &mut self.overflow_seen {
            let cores = self.overflow.get(&index, 0).map_err(failed)?;
            let now: Overflow = std::array::from_fn(|n| cores.iter().fold(0u64, |sum, core| sum.wrapping_add(core[n])));
            let [rx, tx] = [0, 3].map(|side| std::array::from_fn(|n| now[side + n].wrapping_sub(seen[side + n])));
            if std::mem::replace(seen, now) != now {
                amounts.push((index, rx, tx));
            }
        }
        Ok(amounts)
    }
}
